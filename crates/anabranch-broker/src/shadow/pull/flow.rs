//! One partition while it is being fetched: where it stands, and what to make of the source's answer. No I/O.
//!
//! **Invariant:** the batches that it lets through have sound checksums, ascend, and leave out nothing that came.

use anabranch_protocol::batch::{Batch, BatchError, Batches};
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use bytes::Bytes;

use super::Target;
use crate::lane::{Fetched, Fingerprint};

/// Far from where arithmetic on offsets would overflow.
const OFFSET_MAX: Offset = Offset(1 << 62);

/// Why a partition does not go on.
#[derive(Debug)]
pub(super) enum Halt {
    Retry(String),
    /// It is a fault if it lasts.
    Suspect(String),
    /// To go on would make the copy differ from its source.
    Fault(String),
}

impl Halt {
    pub(super) fn refused(code: ErrorCode) -> Self {
        Self::Retry(format!("the source answers {code}"))
    }
}

pub(super) struct Flow {
    /// The offset after all that has been handed to the lane.
    pub(super) next: Offset,
    /// The source's, when it was checked.
    pub(super) leader_epoch: LeaderEpoch,
    /// The lane has not heard of that epoch, above which a takeover must go even if nothing is written in it.
    has_new_epoch: bool,
    /// The source's epoch of the last batch, when it was checked.
    pub(super) copied_epoch: LeaderEpoch,
    /// The offset that the source's fetch session has for it.
    pub(super) told: Option<Offset>,
    pub(super) source_end: Option<Offset>,
    source_start: Offset,
    /// The last batch of the copy, until the source has shown it again. A source that is restored from a backup gives
    /// the same epochs to other records.
    witness: Option<Fingerprint>,
    /// The copy has no place in its source yet.
    begins: bool,
    /// It is to begin wherever the source does.
    floats: bool,
    has_batches: bool,
    /// Compaction has removed something since the check.
    saw_gap: bool,
}

/// What a lane is to do with an answer.
pub(super) struct Taken {
    pub(super) fetched: Fetched,
    pub(super) batches: Vec<Bytes>,
    pub(super) records: u64,
    /// A transaction that is then still open below this has lost its marker to the source's compaction.
    pub(super) stable_min: Offset,
}

impl Flow {
    pub(super) fn resume(target: &Target, leader_epoch: LeaderEpoch) -> Self {
        let state = target.partition.state();
        let (begins, watermarks) = (state.may_begin_anywhere(), state.watermarks);
        let start = target.shadow.starts.get(target.key.1 as usize).copied().map(Offset).filter(|_| begins);
        let is_last = |batch: &Fingerprint| batch.last_offset + 1 == watermarks.end.0;
        Self {
            next: start.unwrap_or(watermarks.end),
            leader_epoch,
            has_new_epoch: leader_epoch.0 > state.shadowing.source_epoch_max,
            copied_epoch: state.shadowing.last_source_epoch(),
            told: None,
            source_end: None,
            source_start: watermarks.start,
            witness: state.shadowing.last_batch.filter(is_last).filter(|_| watermarks.start < watermarks.end),
            begins,
            floats: begins && start.is_none(),
            has_batches: state.has_held_batches(),
            saw_gap: false,
        }
    }

    pub(super) fn fetch_offset(&self) -> Offset {
        self.witness.map_or(self.next, |witness| Offset(witness.last_offset))
    }

    pub(super) fn is_caught_up(&self) -> bool {
        self.witness.is_none() && self.source_end.is_some_and(|end| end <= self.next)
    }

    /// After OFFSET_OUT_OF_RANGE, given the source's start and end.
    pub(super) fn relocate(&mut self, start: Offset, end: Offset) -> Result<(), Halt> {
        let next = self.next;
        if start > next && self.floats {
            self.next = start;
        } else if start > next {
            self.source_end = Some(end);
            return Err(Halt::Fault(format!(
                "the source deleted offsets {next} to {} before they were copied",
                start.0 - 1
            )));
        } else if end < next {
            return Err(Halt::Fault(format!(
                "the source's log was truncated: it ends at {end}, and the copy at {next}"
            )));
        } else if start > self.fetch_offset() {
            self.witness = None;
        } else {
            return Err(Halt::refused(ErrorCode::OFFSET_OUT_OF_RANGE));
        }
        Ok(())
    }

    /// `None` if the lane need not hear of it. What is wrong behind some sound batches is met by the next fetch.
    pub(super) fn take(&mut self, answer: PartitionData, is_compacted: bool) -> Result<Option<Taken>, Halt> {
        answer.error_code.into_result().map_err(Halt::refused)?;
        self.source_end = Some(answer.high_watermark);
        let (from, mut batches, mut records) = (self.next, Vec::new(), 0);
        for batch in Batches::new(answer.records.unwrap_or_default().into_bytes()) {
            match self.admit(batch, is_compacted) {
                Ok(Some(batch)) => {
                    records += batch.record_count().max(0) as u64;
                    batches.push(batch.into_bytes());
                }
                Ok(None) => {}
                Err(halt) if batches.is_empty() => return Err(halt),
                Err(_) => break,
            }
        }
        // Until the witness has been seen, this may be another log, whose start must not trim ours.
        let has_news = (answer.log_start_offset > self.source_start || self.has_new_epoch) && self.witness.is_none();
        if batches.is_empty() && !self.begins && !has_news {
            return Ok(None);
        }
        self.source_start = self.source_start.max(answer.log_start_offset);
        let fetched = Fetched {
            from: from.0,
            source_start: self.source_start.0,
            source_end: answer.high_watermark.max(self.next).0,
            source_epoch: self.leader_epoch.0,
            begins: std::mem::take(&mut self.begins),
        };
        (self.floats, self.has_new_epoch) = (false, false);
        let has_all = self.next >= answer.high_watermark.max(answer.last_stable_offset);
        let stable_min = if self.saw_gap && has_all { answer.last_stable_offset } else { Offset::NONE };
        Ok(Some(Taken { fetched, batches, records, stable_min }))
    }

    /// `None` for a batch that the copy has already.
    fn admit(&mut self, batch: Result<Batch, BatchError>, is_compacted: bool) -> Result<Option<Batch>, Halt> {
        let next = self.next;
        let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(|error| match error {
            BatchError::UnsupportedMagic(magic @ (0 | 1)) => Halt::Fault(format!(
                "the records at offset {next} have message format {magic}, from before Kafka 0.11, and cannot be copied"
            )),
            error => Halt::Suspect(format!("the source's batch at offset {next} is damaged: {error}")),
        })?;
        let (base, last) = (batch.base_offset(), batch.last_offset());
        if base < Offset(0) || last < base || last > OFFSET_MAX {
            return Err(Halt::Fault(format!("the source's batch after offset {next} claims offsets {base} to {last}")));
        }
        let differs = || {
            Halt::Fault(format!(
                "the source's log was truncated: its batch at offset {base} is not the one that was copied"
            ))
        };
        if let Some(witness) = self.witness.filter(|witness| last.0 >= witness.last_offset) {
            let (shown, may_be_cleaned) = (Fingerprint::of(&batch), is_compacted || batch.delete_horizon().is_some());
            let is_same = shown == witness || (may_be_cleaned && are_alike(shown, witness));
            if base < next && !is_same {
                return Err(differs());
            }
            self.witness = None;
        }
        if last < next {
            return Ok(None);
        }
        if base < next && self.has_batches {
            return Err(differs());
        }
        self.saw_gap |= base > next || batch.record_count() == 0;
        (self.next, self.has_batches) = (last.next(), true);
        Ok(Some(batch))
    }
}

/// Whether they can be one batch, of which either may have been compacted. That keeps its first and last offset, and
/// its latest time too unless a record goes.
fn are_alike(one: Fingerprint, other: Fingerprint) -> bool {
    let is_whole = |it: Fingerprint| i64::from(it.record_count) > it.last_offset - it.base_offset;
    (one.base_offset, one.last_offset) == (other.base_offset, other.last_offset)
        && (one.max_timestamp == other.max_timestamp || !is_whole(one) || !is_whole(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compaction_excuses_a_thinner_batch_but_not_other_offsets_or_a_whole_one_of_another_time() {
        let copied = Fingerprint { base_offset: 4, last_offset: 6, record_count: 3, crc: 1, max_timestamp: 1000 };
        for (shown, is_alike) in [
            (Fingerprint { crc: 2, ..copied }, true),
            (Fingerprint { record_count: 2, max_timestamp: 999, ..copied }, true),
            (Fingerprint { max_timestamp: 2000, ..copied }, false),
            (Fingerprint { base_offset: 5, record_count: 2, ..copied }, false),
        ] {
            assert_eq!((are_alike(shown, copied), are_alike(copied, shown)), (is_alike, is_alike), "{shown:?}");
        }
    }
}
