//! What producers need besides a partition: ids, and the checks that a batch must pass before it is stored.

mod gathering;
mod ids;
mod order;
pub(crate) mod patience;
mod validation;

use std::sync::Arc;

use anabranch_protocol::batch::Batch;
use bytes::Bytes;
use tokio::sync::Semaphore;

pub(crate) use self::gathering::Gathering;
pub(crate) use self::ids::ProducerIds;
pub(crate) use self::order::Refusals;
use self::validation::{Checked, Failure};
pub(crate) use self::validation::{Rejection, stored_codec};
use crate::blocking;
use crate::metadata::Topic;

/// How much one request decompresses on a thread that serves connections before it gives others a turn. A batch that
/// is larger goes to another thread.
const INLINE_BYTES_MAX: usize = 2 << 20;

/// How many faulty records one response names. A few compressed bytes can hold thousands.
const RECORD_ERRORS_MAX: usize = 1000;

/// Each may take `max.decompressed.batch.bytes` of memory.
static LARGE_BATCHES: Semaphore = Semaphore::const_new(2);

/// Checks the batches of one request.
pub(crate) struct Inspector {
    now_ms: i64,
    decompressed_bytes_max: usize,
    inline_bytes: usize,
    record_errors_left: usize,
}

impl Inspector {
    pub(crate) fn new(now_ms: i64, decompressed_bytes_max: usize) -> Self {
        Self { now_ms, decompressed_bytes_max, inline_bytes: 0, record_errors_left: RECORD_ERRORS_MAX }
    }

    /// The batch in `records` as `topic` stores it.
    pub(crate) async fn inspect(&mut self, records: Bytes, topic: &Arc<Topic>) -> Result<Batch, Rejection> {
        if self.inline_bytes >= INLINE_BYTES_MAX {
            self.inline_bytes = 0;
            tokio::task::yield_now().await;
        }
        let (now_ms, bytes_max) = (self.now_ms, self.decompressed_bytes_max);
        let batch = validation::sole_batch(records, &topic.settings)?;
        let result = match validation::check(&batch, &topic.settings, now_ms, bytes_max.min(INLINE_BYTES_MAX)) {
            Err(Failure::DecompressesPast(_)) if bytes_max > INLINE_BYTES_MAX => {
                let (topic, turn) = (topic.clone(), LARGE_BATCHES.acquire().await);
                blocking::run(move || (validation::check(&batch, &topic.settings, now_ms, bytes_max), drop(turn)).0)
                    .await
            }
            result => result,
        };
        self.inline_bytes += result.as_ref().map_or(INLINE_BYTES_MAX, |checked| checked.walked_bytes);
        result.map(|Checked { batch, .. }| batch).map_err(|failure| {
            let mut rejection = Rejection::from(failure);
            rejection.records.truncate(self.record_errors_left);
            rejection.records.shrink_to_fit();
            self.record_errors_left -= rejection.records.len();
            rejection
        })
    }
}
