//! A loopback proxy in front of a one-node cluster, which counts traffic and causes faults.
//!
//! **Invariant:** it puts its own address wherever the broker names itself, so no traffic goes round it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anabranch_client::{Client, ClientBuilder};
use anabranch_protocol::messages::{ApiVersionsResponse, FindCoordinatorResponse, MetadataResponse};
use anabranch_protocol::{ApiKey, Message};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Pass,
    /// Closes every connection, open or new.
    Refuse,
    /// Holds requests and responses until the mode changes.
    Hang,
}

/// What to do with a response.
pub(crate) enum Verdict {
    Pass,
    /// Sends this body in its place.
    Replace(Bytes),
    /// Closes the connection in its place.
    Cut,
}

type Hook = Box<dyn FnMut(ApiKey, i16, Bytes) -> Verdict + Send>;

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    _listener: JoinSet<()>,
}

struct Shared {
    address: SocketAddr,
    broker: String,
    mode: watch::Sender<Mode>,
    cuts: watch::Sender<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bytes_from_broker: u64,
    requests: HashMap<ApiKey, u64>,
    caps: HashMap<ApiKey, i16>,
    hides_features: bool,
    hook: Option<Hook>,
}

/// The API and version of each request that awaits its answer, by correlation id.
type Asked = Mutex<HashMap<Bytes, (ApiKey, i16)>>;

impl Proxy {
    pub(crate) async fn start(broker: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("its address");
        let (mode, cuts, state) = Default::default();
        let shared = Arc::new(Shared { address, broker: broker.to_owned(), mode, cuts, state });
        let mut task = JoinSet::new();
        let accepting = shared.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(accepting.clone().serve(client));
            }
        });
        Self { shared, _listener: task }
    }

    pub(crate) fn address(&self) -> String {
        self.shared.address.to_string()
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        Client::builder().bootstrap(&self.address())
    }

    pub(crate) async fn client(&self) -> Client {
        self.builder().connect().await.expect("a connection through the proxy")
    }

    pub(crate) fn bytes_from_broker(&self) -> u64 {
        self.shared.state.lock().bytes_from_broker
    }

    /// How many requests of this API have come, held ones included.
    pub(crate) fn requests(&self, key: ApiKey) -> u64 {
        self.shared.state.lock().requests.get(&key).copied().unwrap_or_default()
    }

    /// Closes the connections that are open.
    pub(crate) fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.shared.mode.send_replace(mode);
        if mode == Mode::Refuse {
            self.cut();
        }
    }

    /// Tells new connections that these are the broker's newest versions. Below its oldest, an API is not listed.
    pub(crate) fn cap_versions(&self, caps: &[(ApiKey, i16)]) {
        self.shared.state.lock().caps.extend(caps.iter().copied());
    }

    /// Tells new connections that the cluster has no feature levels, and so not the transactions of KIP-890.
    pub(crate) fn hide_features(&self) {
        self.shared.state.lock().hides_features = true;
    }

    /// Calls `hook` with the API, the version and the body of each response from now on.
    pub(crate) fn on_response(&self, hook: impl FnMut(ApiKey, i16, Bytes) -> Verdict + Send + 'static) {
        self.shared.state.lock().hook = Some(Box::new(hook));
    }
}

/// A response's body after `change`.
pub(crate) fn edited<M: Message>(body: Bytes, version: i16, change: impl FnOnce(&mut M)) -> Bytes {
    let mut message = M::decode(body, version).expect("a response that decodes");
    change(&mut message);
    message.encode(version).expect("a response that encodes")
}

impl Shared {
    async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut cuts = self.cuts.subscribe();
        if *self.mode.borrow() == Mode::Refuse {
            return Ok(());
        }
        let mut broker = TcpStream::connect(&self.broker).await?;
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        let asked = Asked::default();
        tokio::select! {
            biased;
            _ = cuts.changed() => Ok(()),
            ended = self.pass_requests(from_client, to_broker, &asked) => ended,
            ended = self.pass_responses(from_broker, to_client, &asked) => ended,
        }
    }

    async fn pass_requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, asked: &Asked) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut from).await?;
            let field = |start: usize| i16::from_be_bytes([frame[start], frame[start + 1]]);
            let (key, version) = (ApiKey(field(0)), field(2));
            asked.lock().insert(Bytes::copy_from_slice(&frame[4..8]), (key, version));
            *self.state.lock().requests.entry(key).or_default() += 1;
            self.write_frame(&mut to, &[], &frame).await?;
        }
    }

    async fn pass_responses(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, asked: &Asked) -> io::Result<()> {
        loop {
            let mut body = read_frame(&mut from).await?;
            self.state.lock().bytes_from_broker += 4 + body.len() as u64;
            let (key, version) = asked.lock().remove(&body[..4]).expect("a request for each response");
            let has_tags = key != ApiKey::API_VERSIONS && key.api().is_some_and(|api| api.is_flexible(version));
            let header = body.split_to(4 + usize::from(has_tags));
            let body = self.rewrite(key, version, body);
            let verdict = self.state.lock().hook.as_mut().map(|hook| hook(key, version, body.clone()));
            match verdict {
                None | Some(Verdict::Pass) => self.write_frame(&mut to, &header, &body).await?,
                Some(Verdict::Replace(body)) => self.write_frame(&mut to, &header, &body).await?,
                Some(Verdict::Cut) => return Ok(()),
            }
        }
    }

    fn rewrite(&self, key: ApiKey, version: i16, body: Bytes) -> Bytes {
        let own = || (self.address.ip().to_string(), i32::from(self.address.port()));
        match key {
            ApiKey::METADATA => edited(body, version, |response: &mut MetadataResponse| {
                response.brokers.iter_mut().for_each(|broker| (broker.host, broker.port) = own());
            }),
            ApiKey::FIND_COORDINATOR => edited(body, version, |response: &mut FindCoordinatorResponse| {
                (response.host, response.port) = own();
                response.coordinators.iter_mut().for_each(|found| (found.host, found.port) = own());
            }),
            // A refusal comes in version 0, whatever was asked.
            ApiKey::API_VERSIONS if body.starts_with(&[0, 0]) => {
                edited(body, version, |response: &mut ApiVersionsResponse| {
                    let State { caps, hides_features, .. } = &*self.state.lock();
                    response.finalized_features.retain(|_| !hides_features);
                    response.api_keys.retain_mut(|api| {
                        api.max_version = api.max_version.min(*caps.get(&ApiKey(api.api_key)).unwrap_or(&i16::MAX));
                        api.min_version <= api.max_version
                    });
                })
            }
            _ => body,
        }
    }

    async fn write_frame(&self, to: &mut WriteHalf<'_>, header: &[u8], body: &[u8]) -> io::Result<()> {
        self.mode.subscribe().wait_for(|mode| *mode != Mode::Hang).await.map_err(io::Error::other)?;
        let length = ((header.len() + body.len()) as u32).to_be_bytes();
        to.write_all(&[&length, header, body].concat()).await
    }
}

async fn read_frame(from: &mut ReadHalf<'_>) -> io::Result<Bytes> {
    let mut frame = vec![0; from.read_u32().await? as usize];
    from.read_exact(&mut frame).await?;
    Ok(frame.into())
}
