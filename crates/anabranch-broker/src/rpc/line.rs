//! The caller's end of a connection that carries many calls at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Frame, Reader, RpcError, Wire, Writer};

/// The code of a response whose body is the reason why there is no answer.
pub(super) const REFUSED: u16 = 1;
const QUEUED_MAX: usize = 1024;

type Awaited = Mutex<HashMap<u32, oneshot::Sender<Frame>>>;

pub(super) struct Line {
    requests: mpsc::Sender<Frame>,
    awaited: Arc<Awaited>,
    next_id: AtomicU32,
    closed: CancellationToken,
    _close_on_drop: DropGuard,
}

impl Line {
    /// It lasts until the connection breaks, `closed` is cancelled or it is dropped.
    pub(super) fn new(wire: Wire, closed: CancellationToken) -> Self {
        let ((requests, queued), awaited) = (mpsc::channel(QUEUED_MAX), Arc::<Awaited>::default());
        tokio::spawn({
            let (awaited, closed) = (awaited.clone(), closed.clone());
            async move {
                tokio::select! {
                    _ = write(wire.writer, queued) => {}
                    () = read(wire.reader, &awaited) => {}
                    () = closed.cancelled() => {}
                }
                closed.cancel();
            }
        });
        Self { requests, awaited, next_id: AtomicU32::new(0), _close_on_drop: closed.clone().drop_guard(), closed }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub(super) async fn call(&self, service: u16, body: Bytes) -> Result<Bytes, RpcError> {
        let (id, (answer, answered)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.awaited.lock().insert(id, answer);
        let _forget = Forget { awaited: &self.awaited, id };
        let exchange = async {
            self.requests.send(Frame { id, code: service, body }).await.ok()?;
            answered.await.ok()
        };
        match self.closed.run_until_cancelled(exchange).await.flatten().ok_or_else(RpcError::closed)? {
            Frame { code: REFUSED, body, .. } => Err(RpcError::Refused(String::from_utf8_lossy(&body).into())),
            Frame { code: 0, body, .. } => Ok(body),
            Frame { code, .. } => Err(RpcError::Malformed(format!("a response has the unknown code {code}"))),
        }
    }
}

/// Frees a call's place, also when its caller has given up.
struct Forget<'a> {
    awaited: &'a Awaited,
    id: u32,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.awaited.lock().remove(&self.id);
    }
}

async fn write(mut writer: Writer, mut queued: mpsc::Receiver<Frame>) -> Result<(), RpcError> {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, QUEUED_MAX).await > 0 {
        frames.drain(..).for_each(|Frame { id, code, body }| writer.queue(id, code, vec![body]));
        writer.flush().await?;
    }
    Ok(())
}

async fn read(mut reader: Reader, awaited: &Awaited) {
    while let Ok(frame) = reader.frame().await {
        if let Some(answer) = awaited.lock().remove(&frame.id) {
            // The caller may have given up this moment.
            let _ = answer.send(frame);
        }
    }
}
