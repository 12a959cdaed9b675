//! Knows where the other nodes are, and keeps connections to them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anabranch_protocol::NodeId;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use tokio::net::TcpStream;
use tokio::sync::{SetOnce, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::greeting::HANDSHAKE_WAIT_MAX;
use super::line::Line;
use super::{Call, Charter, Greeting, Introduction, RpcError, Services, Wire};
use crate::raft_id::{RaftId, StoredId};
use crate::tls::{Acceptor, Connector};

/// A failure to connect is given to all who ask within this time.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// Bounds what callers can make a node remember.
const NODES_MAX: usize = 4096;

/// Both sides of mutual TLS.
pub(crate) struct Security {
    pub(crate) acceptor: Acceptor,
    pub(crate) connector: Connector,
}

pub(crate) struct Peers {
    own: Introduction,
    process: u64,
    pub(super) security: Option<Security>,
    charter: OnceLock<Charter>,
    pub(super) services: SetOnce<Services>,
    known: RwLock<HashMap<NodeId, Arc<Peer>>>,
    /// Where a member of some cluster called from, while this node was in none.
    pub(super) suitor: Mutex<Option<String>>,
    /// The data directories with which no call or stream is made or taken. This node's own may be among them.
    fenced: watch::Sender<BTreeSet<RaftId>>,
}

struct Peer {
    id: RaftId,
    address: String,
    /// The parent of every connection's token.
    hung_up: Mutex<CancellationToken>,
    /// For ordinary calls, and for urgent ones.
    lines: [tokio::sync::Mutex<Option<Dialled>>; 2],
}

type Dialled = Result<Arc<Line>, (Instant, RpcError)>;

impl Peers {
    pub(crate) fn new(own: Introduction, security: Option<Security>) -> Self {
        let (charter, services, known, suitor, fenced) = Default::default();
        Self { own, process: fastrand::u64(..), security, charter, services, known, suitor, fenced }
    }

    pub(crate) fn own(&self) -> &Introduction {
        &self.own
    }

    pub(crate) fn process(&self) -> u64 {
        self.process
    }

    /// From now on this node talks to the members of that cluster. Only the first call counts.
    pub(crate) fn enter(&self, charter: Charter) {
        self.charter.get_or_init(|| charter);
    }

    /// Starts to answer. Only the first call counts.
    pub(crate) fn offer(&self, services: Services) {
        let _ = self.services.set(services);
    }

    pub(crate) fn suitor(&self) -> Option<String> {
        self.suitor.lock().clone()
    }

    /// Notes where a node is, in place of whatever was known.
    pub(crate) fn locate(&self, id: RaftId, address: &str) {
        let mut known = self.known.write();
        let is_known = known.get(&id.node).is_some_and(|peer| peer.id == id && peer.address == address);
        if id.node != self.own.id.node && !is_known && known.len() < NODES_MAX {
            let (hung_up, lines) = Default::default();
            let former = known.insert(id.node, Arc::new(Peer { id, address: address.into(), hung_up, lines }));
            former.inspect(|peer| peer.hung_up.lock().cancel());
        }
    }

    /// Notes where a node says that it is, unless another directory has its id or its last address still answers.
    pub(crate) fn hear(&self, greeting: &Greeting) {
        let is_taken =
            |peer: Arc<Peer>| peer.id != greeting.id() || peer.lines.iter().any(|it| open_line(it).is_some());
        if !self.peer(greeting.id().node).is_ok_and(is_taken) {
            self.locate(greeting.id(), &greeting.address);
        }
    }

    /// The nodes whose addresses are known, which this one is not among.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        self.known.read().keys().copied().collect()
    }

    pub(crate) fn address_of(&self, node: NodeId) -> Option<String> {
        self.peer(node).ok().map(|peer| peer.address.clone())
    }

    /// Closes the connections to a node that has gone silent, so that nothing waits on them and new ones are tried.
    pub(crate) fn hang_up(&self, node: NodeId) {
        if let Ok(peer) = self.peer(node) {
            std::mem::take(&mut *peer.hung_up.lock()).cancel();
        }
    }

    /// Ends all connections with `ids`, and refuses new ones.
    pub(crate) fn fence(&self, ids: impl IntoIterator<Item = RaftId>) {
        for id in ids {
            if self.fenced.send_if_modified(|fenced| fenced.insert(id)) {
                self.hang_up(id.node);
            }
        }
    }

    pub(crate) fn fenced(&self) -> BTreeSet<RaftId> {
        self.fenced.borrow().clone()
    }

    pub(crate) fn is_fenced(&self, id: RaftId) -> bool {
        self.fenced.borrow().contains(&id)
    }

    pub(crate) async fn until_fenced(&self, id: RaftId) {
        // The sender lives as long as `self`.
        let _ = self.fenced.subscribe().wait_for(|fenced| fenced.contains(&id)).await;
    }

    /// Takes another node's word that this one is fenced, and says why that one is refused, if it is fenced itself.
    pub(super) fn compare_fences(&self, other: &Greeting) -> Option<String> {
        if self.is_fenced(other.id()) {
            return Some(format!("a recovery gave the data directory of node {} up for lost", other.id().node));
        }
        self.fence(other.fenced.iter().map(|&id| id.into()).filter(|id| *id == self.own.id));
        None
    }

    /// `node` may be this one.
    pub(crate) async fn call<C: Call>(self: &Arc<Self>, node: NodeId, request: &C) -> Result<C::Response, RpcError> {
        let body = request.encode_to_vec().into();
        let exchange = async {
            if node == self.own.id.node {
                return self.services.wait().await.call(C::SERVICE, body).await;
            }
            self.line(node, C::IS_URGENT).await?.call(C::SERVICE, body).await
        };
        Ok(C::Response::decode(timeout(C::WAIT_MAX, exchange).await??)?)
    }

    /// A connection of its own to `service` on another node, and a token that is cancelled if that node goes silent.
    pub(crate) async fn stream(&self, node: NodeId, service: u16) -> Result<(Wire, CancellationToken), RpcError> {
        self.connect(&*self.peer(node)?, Some(service)).await
    }

    /// Asks who is at `address`, of whichever cluster.
    pub(crate) async fn probe(&self, address: &str) -> Result<Greeting, RpcError> {
        self.greet(address, self.greeting()).await.map(|(_, answer)| answer)
    }

    pub(super) fn greeting(&self) -> Greeting {
        let mut greeting = Greeting::new(&self.own, self.process, self.charter.get());
        greeting.fenced.extend(self.fenced().into_iter().map(StoredId::from));
        greeting
    }

    fn peer(&self, node: NodeId) -> Result<Arc<Peer>, RpcError> {
        let unknown = || RpcError::Unreachable(format!("the address of node {node} is not known"));
        self.known.read().get(&node).cloned().ok_or_else(unknown)
    }

    async fn line(self: &Arc<Self>, node: NodeId, is_urgent: bool) -> Result<Arc<Line>, RpcError> {
        let (peers, peer) = (self.clone(), self.peer(node)?);
        if let Some(line) = open_line(&peer.lines[usize::from(is_urgent)]) {
            return Ok(line);
        }
        // In a task of its own, or a caller that is not polled for a while would keep the lock from all others.
        tokio::spawn(async move { peers.dial(&peer, is_urgent).await }).await.map_err(|_| RpcError::closed())?
    }

    async fn dial(&self, peer: &Peer, is_urgent: bool) -> Result<Arc<Line>, RpcError> {
        let mut dialled = peer.lines[usize::from(is_urgent)].lock().await;
        match &*dialled {
            Some(Ok(line)) if line.is_open() => return Ok(line.clone()),
            Some(Err((at, error))) if at.elapsed() < REDIAL_PAUSE => return Err(error.clone()),
            _ => {}
        }
        let line = self.connect(peer, None).await.map(|(wire, closed)| Arc::new(Line::new(wire, closed)));
        *dialled = Some(line.clone().map_err(|error| (Instant::now(), error)));
        line
    }

    async fn connect(&self, peer: &Peer, stream: Option<u16>) -> Result<(Wire, CancellationToken), RpcError> {
        let (mut greeting, closed) = (self.greeting(), peer.hung_up.lock().child_token());
        (greeting.to, greeting.stream) = (Some(peer.id.node.0), stream.map(u32::from));
        let greeted = closed.run_until_cancelled(self.greet(&peer.address, greeting)).await;
        Ok((greeted.ok_or(RpcError::TimedOut)??.0, closed))
    }

    async fn greet(&self, address: &str, greeting: Greeting) -> Result<(Wire, Greeting), RpcError> {
        let handshake = async {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            let mut wire = match &self.security {
                Some(security) => Wire::new(security.connector.connect(address, tcp).await?),
                None => Wire::new(tcp),
            };
            greeting.send(&mut wire).await?;
            let mut answer = Greeting::receive(&mut wire).await?;
            let fence = self.compare_fences(&answer).filter(|_| greeting.to.is_some());
            answer.refusal.take().or(fence).map_or(Ok((wire, answer)), |refusal| Err(RpcError::Refused(refusal)))
        };
        // Boxed, or every call's future would have room for a handshake.
        Box::pin(timeout(HANDSHAKE_WAIT_MAX, handshake)).await?
    }
}

fn open_line(dialled: &tokio::sync::Mutex<Option<Dialled>>) -> Option<Arc<Line>> {
    dialled.try_lock().ok()?.as_ref()?.as_ref().ok().filter(|line| line.is_open()).cloned()
}
