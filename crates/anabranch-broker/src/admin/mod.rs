//! The admin API: readiness, metrics, brokers, users and roles under Redpanda's routes, and recovery and shadow links.
//!
//! **Invariant:** it answers from before recovery starts until the node has stopped, and is ready only while Kafka
//! clients are served.

mod brokers;
mod cluster_metrics;
mod decommission;
mod guard;
mod health;
mod http;
mod input;
mod recovery;
#[cfg(test)]
mod reference;
mod refusal;
mod roles;
mod router;
mod scrape;
mod shadow_links;
mod shadow_metrics;
mod status;
mod users;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Settings, TlsSettings};
use crate::node::Node;
use crate::tls::{Acceptor, TlsError};

/// A running admin server. Dropping it stops it in the background.
pub(crate) struct Admin {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    /// The node, until it is ready. Without a majority it never is, and only a recovery can help it.
    joining: RwLock<Option<Arc<Node>>>,
    /// The node, once it has recovered, and what says that it is stopping.
    serving: RwLock<Option<(Arc<Node>, CancellationToken)>>,
    /// A scrape walks every partition, so they take turns.
    scrape_turn: Mutex<()>,
}

/// The port's TLS, if the settings ask for it.
pub(crate) async fn tls(settings: &Settings) -> Result<Option<Acceptor>, TlsError> {
    if settings.admin_keystore_files.is_empty() {
        return Ok(None);
    }
    Acceptor::open(TlsSettings::serving(settings.admin_keystore_files.clone())).await.map(Some)
}

impl Admin {
    pub(crate) fn start(socket: TcpListener, tls: Option<Acceptor>) -> Self {
        let shared = Arc::new(Shared::default());
        let task = tokio::spawn(http::serve(socket, tls, router::router(&shared)));
        Self { shared, task: AbortOnDropHandle::new(task) }
    }

    /// Takes orders to recover the cluster from now on.
    pub(crate) fn await_recovery(&self, node: Arc<Node>) {
        *self.shared.joining.write() = Some(node);
    }

    /// Reports `node` as ready, until `stopping` is cancelled.
    pub(crate) fn serve(&self, node: Arc<Node>, stopping: CancellationToken) {
        *self.shared.serving.write() = Some((node, stopping));
        self.shared.joining.write().take();
    }

    /// Returns once the port is free.
    pub(crate) async fn stop(self) {
        self.shared.joining.write().take();
        self.shared.serving.write().take();
        self.task.abort();
        // The only error is that of the abort.
        let _ = self.task.await;
    }
}

impl Shared {
    fn ready_node(&self) -> Result<Arc<Node>, &'static str> {
        match &*self.serving.read() {
            None => Err("booting"),
            Some((_, stopping)) if stopping.is_cancelled() => Err("stopping"),
            Some((node, _)) => Ok(node.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn before_recovery_ends_it_answers_but_is_not_ready() {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let _admin = Admin::start(socket, None);
        for (path, status, body) in [
            ("/v1/status/ready", 503, "booting"),
            ("/v1/security/users", 503, "booting"),
            ("/metrics", 200, "\nanabranch_ready 0\n"),
        ] {
            let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut response).await.unwrap();
            assert!(response.starts_with(&format!("HTTP/1.1 {status} ")) && response.contains(body), "{response}");
        }
    }
}
