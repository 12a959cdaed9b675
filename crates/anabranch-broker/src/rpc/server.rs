//! Takes the connections of other nodes, and answers their calls and streams.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::greeting::HANDSHAKE_WAIT_MAX;
use super::line::REFUSED;
use super::{Frame, Greeting, Peers, RpcError, Services, Wire};

const CONNECTIONS_MAX: usize = 8192;
/// Of those, how many may still be in their handshake.
const STRANGERS_MAX: usize = 512;
/// On one connection. Further ones wait in its socket.
const CALLS_IN_HAND_MAX: usize = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// After this much silence the system checks whether a peer is still there.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
/// A node that is turned away tries again several times a second.
const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

/// Serves until `stop`, and returns once the port and every connection are closed.
pub(crate) async fn serve(socket: TcpListener, peers: Arc<Peers>, stop: CancellationToken) {
    let (mut connections, strangers) = (JoinSet::new(), Arc::new(Semaphore::new(STRANGERS_MAX)));
    let complained = Arc::new(Mutex::new(None));
    while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
        while connections.try_join_next().is_some() {}
        match (accepted, strangers.clone().try_acquire_owned()) {
            (Ok((tcp, from)), Ok(seat)) if connections.len() < CONNECTIONS_MAX => {
                connections.spawn(attend(peers.clone(), tcp, from, seat, complained.clone()));
            }
            (Ok((_, from)), _) => complain(&complained, from, &RpcError::Refused("too many connections".into())),
            (Err(error), _) => {
                tracing::warn!(%error, "cannot accept a connection on the RPC port");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
    connections.shutdown().await;
}

async fn attend(
    peers: Arc<Peers>,
    tcp: TcpStream,
    from: SocketAddr,
    seat: OwnedSemaphorePermit,
    complained: Arc<Mutex<Option<Instant>>>,
) {
    let (wire, caller) = match timeout(HANDSHAKE_WAIT_MAX, admit(&peers, tcp)).await.unwrap_or(Err(RpcError::TimedOut))
    {
        Ok(Some(admitted)) => admitted,
        Ok(None) => return,
        Err(error) => return complain(&complained, from, &error),
    };
    drop(seat);
    let services = peers.services.wait().await;
    let serving = async {
        match caller.stream {
            Some(service) => services.stream(service, wire).await,
            None => answer_calls(services, wire).await,
        }
    };
    let ended = tokio::select! {
        biased;
        () = peers.until_fenced(caller.id()) => return,
        ended = serving => ended,
    };
    if let Err(error) = ended {
        tracing::debug!(peer = %caller.id(), %error, "a peer's connection ended");
    }
}

/// `None` if there is nothing to say after the greetings.
async fn admit(peers: &Peers, tcp: TcpStream) -> Result<Option<(Wire, Greeting)>, RpcError> {
    tcp.set_nodelay(true)?;
    // Without it, a connection to a machine that is gone only stays a while longer.
    let _ = sockopt::set_socket_keepalive(&tcp, true).and(sockopt::set_tcp_keepidle(&tcp, KEEPALIVE_IDLE));
    let mut wire = match &peers.security {
        Some(security) => Wire::new(security.acceptor.accept(tcp).await?),
        None => Wire::new(tcp),
    };
    let (caller, mut answer) = (Greeting::receive(&mut wire).await?, peers.greeting());
    let fence = peers.compare_fences(&caller).filter(|_| caller.to.is_some());
    answer.refusal = answer.objection_to(&caller).or(fence);
    answer.send(&mut wire).await?;
    if answer.charter.is_none() {
        if caller.charter.is_some() && caller.to == Some(answer.id().node.0) {
            *peers.suitor.lock() = Some(caller.address);
        }
        return Ok(None);
    }
    if let Some(refusal) = answer.refusal {
        return Err(RpcError::Refused(refusal));
    }
    if caller.to.is_none() {
        return Ok(None);
    }
    peers.hear(&caller);
    Ok(Some((wire, caller)))
}

async fn answer_calls(services: &Services, Wire { reader, mut writer }: Wire) -> Result<(), RpcError> {
    let broken = CancellationToken::new();
    let requests = stream::unfold((reader, broken.clone().drop_guard()), |(mut reader, guard)| async move {
        Some((reader.frame().await.ok()?, (reader, guard)))
    });
    let answer = |Frame { id, code, body }| services.call(code, body).map(move |outcome| (id, outcome));
    let answers = requests.map(answer).buffer_unordered(CALLS_IN_HAND_MAX).ready_chunks(CALLS_IN_HAND_MAX);
    let mut answers = answers.take_until(broken.cancelled_owned()).boxed();
    while let Some(ready) = answers.next().await {
        for (id, outcome) in ready {
            match outcome {
                Ok(body) => writer.queue(id, 0, vec![body]),
                Err(RpcError::Refused(why)) => writer.queue(id, REFUSED, vec![why.into()]),
                Err(error) => writer.queue(id, REFUSED, vec![error.to_string().into()]),
            }
        }
        writer.flush().await?;
    }
    Ok(())
}

fn complain(complained: &Mutex<Option<Instant>>, from: SocketAddr, error: &RpcError) {
    let mut last = complained.lock();
    if last.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) {
        *last = Some(Instant::now());
        tracing::warn!(%from, %error, "turned a connection away from the RPC port");
    }
}
