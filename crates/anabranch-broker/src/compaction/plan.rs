//! Decides whether a partition is due for a pass, and takes down what the pass must know of it.
//!
//! This module reads the log's indexes but no batch, and has no clock of its own.

use std::ops::Range;
use std::sync::Arc;

use anabranch_log::{Log, ReadError};
use anabranch_protocol::Offset;
use anabranch_protocol::batch::Batch;
use foldhash::HashSet;

use crate::config::TopicSettings;
use crate::lane::{CleaningLimits, CleaningStep, Replica};

/// A partition whose topic asks for compaction.
#[derive(Clone)]
pub(super) struct Subject {
    pub(super) topic: Arc<str>,
    pub(super) index: i32,
    pub(super) settings: Arc<TopicSettings>,
    pub(super) is_internal: bool,
    pub(super) replica: Arc<Replica>,
}

/// A partition that is due.
pub(super) struct Due {
    pub(super) subject: Subject,
    /// The records that no pass has seen, and that this one may. It also goes over all before them.
    pub(super) dirty: Range<Offset>,
    /// The share of the bytes that is dirty, or 1 if a deadline has passed.
    pub(super) urgency: f64,
    /// Below this, all is compacted on this node, and the replicas have agreed to forget tombstones and markers.
    pub(super) horizon: Offset,
    /// Whether a leader has compacted some of the dirty records already.
    pub(super) is_late: bool,
    /// The edition of the log that all this was read from.
    pub(super) edition: u64,
}

/// What a partition's replicated state says of the batches below its last stable offset.
pub(super) struct Facts {
    /// See [`Due::horizon`].
    pub(super) horizon: Offset,
    /// The base offset of each producer's last batch, and of its last marker.
    pub(super) last_batches: HashSet<Offset>,
    /// The producer, marker and first offset of each aborted transaction, in that order.
    aborted: Vec<(i64, Offset, Offset)>,
}

impl Subject {
    /// What the lane must be told of this partition, if anything.
    pub(super) fn next_step(&self, log: &Log, now_ms: i64) -> Option<CleaningStep> {
        let limits = CleaningLimits {
            open_ms_max: self.settings.segment_ms.min(self.settings.max_compaction_lag_ms),
            open_bytes_max: self.settings.segment_bytes as u64,
            delete_retention_ms: self.settings.delete_retention_ms,
        };
        let compacted_below = Offset(log.compacted(self.replica.key).below_offset);
        self.replica.lock().next_cleaning_step(self.replica.key, compacted_below, limits, now_ms)
    }

    /// Nothing from `horizon_max` on is to be forgotten, whatever the lane allows. Blocks.
    pub(super) fn due(&self, log: &Log, horizon_max: Option<Offset>, now_ms: i64) -> Result<Option<Due>, ReadError> {
        let (key, settings, edition) = (self.replica.key, &self.settings, log.edition());
        let compacted = log.compacted(key);
        let mut state = self.replica.lock();
        let from = state.watermarks.start.0.max(compacted.below_offset);
        let mut below = state.cleaning.closed_below().min(state.watermarks.stable).0.max(from);
        let agreed = state.forget_compacted(Offset(compacted.below_offset));
        let horizon = horizon_max.map_or(agreed, |max| agreed.min(max));
        let is_behind = state.cleaning.compacted_below() > from;
        drop(state);

        if below > from && settings.min_compaction_lag_ms > 0 {
            let young_from_ms = (now_ms - settings.min_compaction_lag_ms).saturating_add(1);
            let first_young = log.first_at_or_after(key, young_from_ms, from)?;
            below = first_young.map_or(below, |batch| batch.extent.base_offset.clamp(from, below));
        }
        let due = |below, urgency| {
            let (dirty, is_late) = (Offset(from)..Offset(below), is_behind && below > from);
            Due { subject: self.clone(), dirty, urgency, horizon, is_late, edition }
        };
        if below > from {
            let is_late = |time_ms: i64| now_ms.saturating_sub(time_ms) >= settings.max_compaction_lag_ms;
            if log.locate(key, from, below, 0)?.first().is_some_and(|oldest| is_late(oldest.extent.max_timestamp)) {
                return Ok(Some(due(below, 1.0)));
            }
            let (clean_bytes, all_bytes) = (log.span_below(key, from)?.bytes, log.span_below(key, below)?.bytes);
            let ratio = all_bytes.saturating_sub(clean_bytes) as f64 / all_bytes.max(1) as f64;
            if ratio > settings.min_cleanable_dirty_ratio || is_behind {
                return Ok(Some(due(below, ratio)));
            }
        }
        // A pass for what has expired takes no dirty records, or their tombstones would call for the next, and so on.
        Ok(compacted.revisit_offset.filter(|&offset| offset < horizon.0).map(|_| due(from, 0.0)))
    }

    /// Each transaction with a record in `dirty` has ended, and no aborted record is left before it.
    pub(super) fn facts(&self, dirty: Range<Offset>, horizon: Offset) -> Facts {
        let state = self.replica.lock();
        let mut aborted: Vec<_> =
            state.aborted_in(dirty).iter().map(|it| (it.producer.0, it.marker, it.first)).collect();
        let last_batches = state.last_batches().collect();
        drop(state);
        aborted.sort_unstable();
        Facts { horizon, last_batches, aborted }
    }
}

impl Due {
    /// The most keys that the dirty records can have.
    pub(super) fn records(&self) -> u64 {
        (self.dirty.end.0 - self.dirty.start.0) as u64
    }
}

impl Facts {
    /// Whether `batch` holds records of an aborted transaction.
    pub(super) fn is_aborted(&self, batch: &Batch) -> bool {
        let (id, offset) = (batch.producer_id().0, batch.base_offset());
        let next_to_end = self.aborted.partition_point(|&(producer, marker, _)| (producer, marker) < (id, offset));
        let holds_it = |&(producer, _, first): &(i64, Offset, Offset)| producer == id && first <= offset;
        batch.is_transactional() && self.aborted.get(next_to_end).is_some_and(holds_it)
    }
}
