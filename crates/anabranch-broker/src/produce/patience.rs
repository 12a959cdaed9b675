//! How long a Produce request waits for its batches.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

/// For a request that names no timeout. As in Kafka, that is any but one with `acks=all`.
const WAIT_DEFAULT: Duration = Duration::from_secs(60);

/// The bytes of batches that are still queued though their requests are answered, and so count against no other limit.
static OVERDUE_BYTES: Semaphore = Semaphore::const_new(128 << 20);

pub(crate) fn deadline(timeout_ms: Option<i32>) -> Instant {
    let named = timeout_ms.filter(|&timeout_ms| timeout_ms > 0).map(|it| Duration::from_millis(it as u64));
    Instant::now() + named.unwrap_or(WAIT_DEFAULT)
}

/// The outcome of `storing` batches of `bytes`, or `None` at `deadline`, unless too much is overdue already.
pub(crate) async fn within<T: 'static>(
    deadline: Instant,
    bytes: usize,
    mut storing: BoxFuture<'static, T>,
) -> Option<T> {
    if let Ok(outcome) = timeout_at(deadline, &mut storing).await {
        return Some(outcome);
    }
    let Ok(room) = OVERDUE_BYTES.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX)) else {
        return Some(storing.await);
    };
    tokio::spawn(async move {
        storing.await;
        drop(room);
    });
    None
}
