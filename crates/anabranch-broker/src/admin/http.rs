//! Serves a router over HTTP/1, with or without TLS, one request for each connection.
//!
//! **Invariant:** connections are bounded in number, memory and time, so no client can hold the port for long.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::tls::Acceptor;

const CONNECTIONS_MAX: usize = 128;
const HEAD_BYTES_MAX: usize = 16 << 10;
/// For the TLS handshake, and again for the request's head.
const HEAD_WAIT_MAX: Duration = Duration::from_secs(5);
const CONNECTION_AGE_MAX: Duration = Duration::from_secs(30);
/// An accept fails when the process is out of descriptors, which an immediate retry would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs until it is dropped, which closes every connection. Beyond the limit, clients wait in the socket's backlog.
pub(super) async fn serve(listener: TcpListener, tls: Option<Acceptor>, router: Router) {
    let (mut connections, tls) = (JoinSet::new(), tls.map(Arc::new));
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                Ok((stream, client)) => drop(connections.spawn(attend(stream, client, tls.clone(), router.clone()))),
                Err(error) => {
                    tracing::debug!(%error, "cannot accept an admin connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// The routes find the client's address among the request's extensions.
async fn attend(stream: TcpStream, client: SocketAddr, tls: Option<Arc<Acceptor>>, router: Router) {
    let router = router.layer(Extension(client));
    let exchange = async {
        match tls {
            Some(tls) => answer(timeout(HEAD_WAIT_MAX, tls.accept(stream)).await??, router).await,
            None => answer(stream, router).await,
        }
    };
    match timeout(CONNECTION_AGE_MAX, exchange).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!(%client, %error, "an admin connection failed"),
        Err(_) => tracing::debug!(%client, "closed an admin connection that took too long"),
    }
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(HEAD_BYTES_MAX)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WAIT_MAX)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    Ok(connection.await?)
}
