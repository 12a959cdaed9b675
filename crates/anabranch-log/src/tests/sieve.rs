//! A filter for tests, which tells the model what it did once that is durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::model::{Batch, Fetched, Model};
use crate::{Allowance, CompactError, Extent, Filter, Log, PartitionKey, Pass, Sifted};

pub(super) const UNLIMITED: Allowance = Allowance { bytes_max: u64::MAX, bytes_per_second_max: f64::MAX };

/// A batch's prefix, magic and checksum.
const BODY_AT: usize = 21;

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Kept,
    /// Kept, to be revisited.
    Noted,
    Halved,
    Dropped,
    Refused,
}

/// What batches have become, by partition, base offset and epoch.
type Verdicts = BTreeMap<(PartitionKey, i64, i32), Option<Fetched>>;

#[derive(Default)]
pub(super) struct Ledger {
    durable: Verdicts,
    /// Of the piece that is under way.
    pending: Verdicts,
    /// Of a piece that failed with the log, so that only a restart tells whether it counts.
    in_doubt: Verdicts,
    pub(super) is_busy: bool,
    pub(super) unfinished: Vec<Pass>,
    pub(super) errors: Vec<CompactError>,
}

#[derive(Clone, Default)]
pub(super) struct Sieves(pub(super) Arc<Mutex<Ledger>>);

struct Sieve<F> {
    key: PartitionKey,
    fate: F,
    sieves: Sieves,
    next_offset: i64,
}

impl<F: FnMut(&Extent) -> Fate + Send> Filter for Sieve<F> {
    fn sift(&mut self, extent: &Extent, batch: Bytes) -> Result<Sifted, String> {
        assert!(extent.base_offset >= self.next_offset && batch[..16] == extent.prefix());
        self.next_offset = extent.last_offset() + 1;
        let fate = (self.fate)(extent);
        let kept = match fate {
            Fate::Kept | Fate::Noted => Some(Fetched::new(*extent, batch)),
            Fate::Halved => {
                let half = Batch::new(0, &batch[BODY_AT..BODY_AT.midpoint(batch.len())]).bytes;
                let extent = Extent { len: half.len() as u32, max_timestamp: extent.max_timestamp - 1, ..*extent };
                Some(Fetched::new(extent, [&extent.prefix()[..], &half[16..]].concat().into()))
            }
            Fate::Dropped => None,
            Fate::Refused => return Err("it is refused".into()),
        };
        self.sieves.0.lock().pending.insert((self.key, extent.base_offset, extent.leader_epoch), kept.clone());
        Ok(Sifted {
            max_timestamp: kept.as_ref().map_or(0, |kept| kept.extent.max_timestamp),
            batch: kept.map(|kept| kept.bytes),
            revisit_offset: matches!(fate, Fate::Noted).then_some(extent.base_offset),
            walked_bytes: 0,
        })
    }
}

impl Sieves {
    pub(super) fn pass(&self, key: u64, below: i64, fate: impl FnMut(&Extent) -> Fate + Send + 'static) -> Pass {
        let key = PartitionKey(key);
        Pass::new(key, below, Sieve { key, fate, sieves: self.clone(), next_offset: 0 })
    }

    pub(super) fn submit(&self, log: &Log, passes: Vec<Pass>, allowance: Allowance) {
        let ledger = self.0.clone();
        ledger.lock().is_busy = true;
        log.compact(passes, allowance, move |result| {
            let ledger = &mut *ledger.lock();
            let pending = std::mem::take(&mut ledger.pending);
            ledger.is_busy = false;
            match result {
                Ok(unfinished) => {
                    ledger.durable.extend(pending);
                    ledger.unfinished = unfinished;
                }
                Err(error) => {
                    ledger.in_doubt = if pending.is_empty() { std::mem::take(&mut ledger.in_doubt) } else { pending };
                    ledger.errors.push(error);
                }
            }
        });
    }

    /// Makes `model` show the pieces that are durable.
    pub(super) fn amend(&self, model: &mut Model) {
        let ledger = self.0.lock();
        for (&key, partition) in model.partitions.iter_mut().filter(|_| !ledger.durable.is_empty()) {
            let verdict = |batch: Fetched| {
                ledger
                    .durable
                    .get(&(key, batch.extent.base_offset, batch.extent.leader_epoch))
                    .cloned()
                    .unwrap_or(Some(batch))
            };
            partition.live = partition.live.drain(..).filter_map(verdict).collect();
        }
    }

    pub(super) fn has_doubts(&self) -> bool {
        !self.0.lock().in_doubt.is_empty()
    }

    /// After a restart: forgets the passes. If the log `differs` from the model, the piece in doubt must have counted.
    pub(super) fn restart(&self, differs: bool) {
        let ledger = &mut *self.0.lock();
        assert!(!ledger.is_busy, "a compaction was never answered");
        ledger.unfinished.clear();
        let in_doubt = std::mem::take(&mut ledger.in_doubt);
        ledger.durable.extend(in_doubt.into_iter().filter(|_| differs));
    }
}
