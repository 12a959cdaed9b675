//! Accepts connections and moves frames over them. It does not know what a request means.

mod admission;
mod budget;
mod connection;
mod inbox;
mod outbox;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admission::Admission;
use self::budget::Budget;
pub(crate) use self::budget::ReplyBudget;
pub(crate) use self::outbox::{Reply, Transfer};
use crate::api::Peer;
use crate::config::Address;
use crate::node::Node;

const BACKLOG_MAX: u32 = 4096;
/// Accepting fails when the process is out of files, and would fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct BoundListener {
    pub(crate) socket: TcpListener,
    pub(crate) local: SocketAddr,
    /// What clients that come in here are told to connect to.
    pub(crate) advertised: Address,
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
    let budget = Budget::new(usize::try_from(node.settings().queued_max_request_bytes).ok());
    let server = Server { node, budget, admission: Admission::default(), connections: TaskTracker::new(), stop };
    let accepting = futures_util::future::join_all(listeners.into_iter().map(|listener| server.accept(listener)));
    server.stop.run_until_cancelled(accepting).await;
    server.connections.close();
    server.connections.wait().await;
}

struct Server {
    node: Arc<Node>,
    budget: Budget,
    admission: Admission,
    connections: TaskTracker,
    stop: CancellationToken,
}

impl Server {
    async fn accept(&self, listener: BoundListener) {
        loop {
            let (stream, address) = match listener.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, listener = %listener.local, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let Some(seat) = self.admission.admit(address.ip(), &self.node) else { continue };
            let peer = Peer::new(self.node.clone(), address, listener.advertised.clone(), self.stop.child_token());
            let serving = connection::serve(stream, Arc::new(peer), self.budget.clone());
            self.connections.spawn(async move {
                serving.await;
                drop(seat);
            });
        }
    }
}
