//! Accepts connections and moves frames over them. It does not know what a request means.

mod admission;
mod budget;
mod buffers;
mod connection;
mod entrance;
mod inbox;
mod outbox;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admission::Admission;
use self::budget::Budget;
use self::connection::Terms;
pub(crate) use self::entrance::Entrance;
use self::inbox::Allowance;
use crate::api::Peer;
use crate::config::Address;
use crate::node::Node;

const BACKLOG_MAX: u32 = 4096;
/// Accepting fails when the process is out of files, and would fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The memory for the large requests of all who have not logged in, so that they cannot use up that of the others.
const STRANGERS_BYTES_MAX: usize = 32 << 20;

pub(crate) struct BoundListener {
    pub(crate) socket: TcpListener,
    pub(crate) local: SocketAddr,
    pub(crate) entrance: Entrance,
}

/// Listens on the first of the host's addresses that takes it, IPv4 first.
pub(crate) async fn listen(address: &Address) -> io::Result<(TcpListener, SocketAddr)> {
    let mut candidates: Vec<_> = tokio::net::lookup_host((&*address.host, address.port)).await?.collect();
    candidates.sort_by_key(SocketAddr::is_ipv6);
    let mut result = Err(io::Error::other("the name has no address"));
    for candidate in candidates {
        let socket = if candidate.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        result = socket.bind(candidate).and_then(|()| socket.listen(BACKLOG_MAX));
        if !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable) {
            break;
        }
    }
    result.and_then(|listener| listener.local_addr().map(|local| (listener, local)))
}

/// Serves until `stop`, and returns once every connection has ended.
pub(crate) async fn serve(node: Arc<Node>, listeners: Vec<BoundListener>, stop: CancellationToken) {
    let settings = node.settings();
    let allowance = Allowance {
        frame_bytes_max: settings.socket_request_max_bytes,
        setting: "socket.request.max.bytes",
        budget: Budget::new(usize::try_from(settings.queued_max_request_bytes).ok()),
    };
    let server = Arc::new(Server {
        node,
        allowance,
        strangers: Budget::new(Some(STRANGERS_BYTES_MAX)),
        admission: Admission::default(),
        connections: TaskTracker::new(),
        stop,
    });
    let accepting = futures_util::future::join_all(listeners.into_iter().map(|listener| server.accept(listener)));
    server.stop.run_until_cancelled(accepting).await;
    server.connections.close();
    server.connections.wait().await;
}

struct Server {
    node: Arc<Node>,
    allowance: Allowance,
    strangers: Budget,
    admission: Admission,
    connections: TaskTracker,
    stop: CancellationToken,
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: BoundListener) {
        let BoundListener { socket, local, entrance } = listener;
        let entrance = Arc::new(entrance);
        loop {
            let (stream, address) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, listener = %local, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let Some(seat) = self.admission.admit(address.ip(), &self.node) else { continue };
            let (server, entrance) = (self.clone(), entrance.clone());
            self.connections.spawn(async move {
                server.attend(&entrance, stream, address).await;
                drop(seat);
            });
        }
    }

    async fn attend(&self, entrance: &Entrance, stream: TcpStream, address: SocketAddr) {
        let login_by = Instant::now() + Duration::from_millis(self.node.settings().connections_max_login_ms.into());
        let leaving = self.stop.child_token();
        let admitting = timeout_at(login_by, entrance.admit(&self.node, stream, address));
        let (socket, identity) = match leaving.run_until_cancelled(admitting).await {
            Some(Ok(Some(admitted))) => admitted,
            Some(Err(_)) => return tracing::info!(%address, "a TLS handshake outlasted connections.max.login.ms"),
            _ => return,
        };
        let sasl = entrance.session(address);
        let until_login = sasl.as_ref().map(|session| {
            let frame_bytes_max = session.offer.settings.request_bytes_max.min(self.allowance.frame_bytes_max);
            let (setting, budget) = ("sasl.server.max.receive.size, before a login", self.strangers.clone());
            (Allowance { frame_bytes_max, setting, budget }, login_by)
        });
        let peer = Peer::new(self.node.clone(), address, entrance.name.clone(), leaving, identity, sasl);
        connection::serve(socket, Arc::new(peer), Terms { allowance: self.allowance.clone(), until_login }).await;
    }
}
