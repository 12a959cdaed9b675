//! Finds a record by its time. The index knows each batch's latest time; the answer is then looked for inside it.

use anabranch_log::{Located, Log, PartitionKey};
use anabranch_protocol::batch::{Batch, BatchError};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use bytes::BytesMut;
use tokio::sync::Semaphore;

use super::{Partition, storage_error};
use crate::blocking;
use crate::stored::DECOMPRESSED_BYTES_MAX;

/// Each may hold a batch of `max.decompressed.batch.bytes`.
static SEARCHES: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Found {
    pub(crate) offset: Offset,
    pub(crate) timestamp: i64,
    pub(crate) leader_epoch: LeaderEpoch,
}

impl Partition {
    /// The first record whose time is `timestamp` or later.
    pub(crate) async fn first_at_or_after(&self, timestamp: i64) -> Result<Option<Found>, ErrorCode> {
        self.search(move |search| search.first_at_or_after(timestamp)).await
    }

    /// The first of the records that have the latest time.
    pub(crate) async fn with_max_timestamp(&self) -> Result<Option<Found>, ErrorCode> {
        self.search(Search::with_max_timestamp).await
    }

    async fn search<T: Send + 'static>(&self, find: impl FnOnce(&Search) -> T + Send + 'static) -> T {
        let turn = SEARCHES.acquire().await;
        let search = Search { log: self.lane.log().clone(), key: self.replica.key, start: self.watermarks().start };
        blocking::run(move || (find(&search), drop(turn)).0).await
    }
}

struct Search {
    log: Log,
    key: PartitionKey,
    start: Offset,
}

impl Search {
    fn first_at_or_after(&self, timestamp: i64) -> Result<Option<Found>, ErrorCode> {
        let mut from = self.start.0;
        // A batch may disappoint: its late records can lie below the start, or it may carry no time of its own.
        while let Some(batch) = self.log.first_at_or_after(self.key, timestamp, from).map_err(storage_error)? {
            if let Some(found) = self.best_in(&batch, |best, next| best.is_none() && next >= timestamp)? {
                return Ok(Some(found));
            }
            from = batch.extent.last_offset() + 1;
        }
        Ok(None)
    }

    fn with_max_timestamp(&self) -> Result<Option<Found>, ErrorCode> {
        let (mut from, mut best) = (self.start.0, None::<Found>);
        while let Some(batch) = self.log.with_max_timestamp(self.key, from).map_err(storage_error)? {
            let found = self.best_in(&batch, |best, next| next > best.unwrap_or(-1))?;
            best = found.filter(|found| best.is_none_or(|best| found.timestamp > best.timestamp)).or(best);
            if best.is_some_and(|best| best.timestamp >= batch.extent.max_timestamp) {
                break;
            }
            from = batch.extent.last_offset() + 1;
        }
        Ok(best)
    }

    /// The last of the batch's live records to have a time that `beats` the best before it.
    fn best_in(&self, located: &Located, beats: impl Fn(Option<i64>, i64) -> bool) -> Result<Option<Found>, ErrorCode> {
        let mut bytes = BytesMut::new();
        anabranch_log::read(std::slice::from_ref(located), &mut bytes).map_err(storage_error)?;
        let walk = || -> Result<Option<Found>, BatchError> {
            let (batch, mut best) = (Batch::parse(bytes.freeze())?, None::<Found>);
            for record in &batch.decompress(DECOMPRESSED_BYTES_MAX)? {
                let record = record?;
                if record.offset >= self.start && beats(best.map(|best| best.timestamp), record.timestamp) {
                    let leader_epoch = batch.leader_epoch();
                    best = Some(Found { offset: record.offset, timestamp: record.timestamp, leader_epoch });
                }
            }
            Ok(best)
        };
        walk().map_err(|_| ErrorCode::CORRUPT_MESSAGE)
    }
}
