//! The admin API: whether the node is ready, and its metrics.
//!
//! **Invariant:** it answers from before recovery starts until the node has stopped, and is ready only while Kafka
//! clients are served.

mod http;
mod scrape;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::RwLock;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::node::Node;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A running admin server. Dropping it stops it in the background.
pub(crate) struct Admin {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    /// The node, once it has recovered, and what says that it is stopping.
    serving: RwLock<Option<(Arc<Node>, CancellationToken)>>,
    /// A scrape walks every partition, so they take turns.
    scrape_turn: Mutex<()>,
}

impl Admin {
    pub(crate) fn start(socket: TcpListener) -> Self {
        let shared = Arc::new(Shared::default());
        let router = Router::new()
            .route("/v1/status/ready", get(ready))
            .route("/metrics", get(metrics))
            .fallback(async || failure(StatusCode::NOT_FOUND, "the routes are /v1/status/ready and /metrics"))
            .method_not_allowed_fallback(async || failure(StatusCode::METHOD_NOT_ALLOWED, "this route takes GET"))
            .with_state(shared.clone());
        Self { shared, task: AbortOnDropHandle::new(tokio::spawn(http::serve(socket, router))) }
    }

    /// Reports `node` as ready, until `stopping` is cancelled.
    pub(crate) fn serve(&self, node: Arc<Node>, stopping: CancellationToken) {
        *self.shared.serving.write() = Some((node, stopping));
    }

    /// Returns once the port is free.
    pub(crate) async fn stop(self) {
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

async fn ready(State(shared): State<Arc<Shared>>) -> Response {
    match shared.ready_node() {
        Ok(_) => Json(json!({ "status": "ready" })).into_response(),
        Err(status) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": status }))).into_response(),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let _turn = shared.scrape_turn.lock().await;
    match scrape::text(shared.ready_node().ok()).await {
        Ok(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => failure(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"),
    }
}

fn failure(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "message": message, "code": status.as_u16() }))).into_response()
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
        let _admin = Admin::start(socket);
        for (path, status, body) in [("/v1/status/ready", 503, "booting"), ("/metrics", 200, "\nanabranch_ready 0\n")] {
            let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_string(&mut response).await.unwrap();
            assert!(response.starts_with(&format!("HTTP/1.1 {status} ")) && response.contains(body), "{response}");
        }
    }
}
