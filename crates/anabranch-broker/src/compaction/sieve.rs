//! The second half of a pass: decides, batch by batch from the partition's start, what stays. No I/O.
//!
//! **Invariant:** a record that stays keeps its offset, time, headers and codec, and a batch its first and last offset.
//! **Invariant:** a pass's last batch stays, even empty, so that a consumer in a gap finds a batch that takes it past.
//! **Invariant:** a tombstone goes only in a later pass than the values that it hides, and a marker than its records.

use std::sync::Arc;

use anabranch_log::{Extent, Filter, Sifted};
use anabranch_protocol::batch::{Batch, BatchMut, Record, RecordData, TimestampType};
use anabranch_protocol::{Compression, Offset, ProducerId};
use bytes::Bytes;
use foldhash::HashSet;

use super::keys::KeyMap;
use super::plan::Facts;
use crate::config::TopicSettings;
use crate::produce::stored_codec;
use crate::stored::DECOMPRESSED_BYTES_MAX;

type Failure = Box<dyn std::error::Error>;

pub(super) struct Sieve {
    keys: KeyMap,
    facts: Facts,
    below: Offset,
    settings: Arc<TopicSettings>,
    now_ms: i64,
    /// The producers whose transaction has a batch that stays, and a marker still to come.
    unmarked: HashSet<ProducerId>,
    /// The time of the last batch that stays.
    previous_timestamp: i64,
}

impl Filter for Sieve {
    fn sift(&mut self, extent: &Extent, batch: Bytes) -> Result<Sifted, String> {
        let batch = Batch::parse(batch).map_err(|error| error.to_string())?;
        let dropped =
            Sifted { batch: None, max_timestamp: extent.max_timestamp, revisit_offset: None, walked_bytes: 0 };
        let sifted = if batch.is_control() {
            self.sift_marker(batch, dropped)
        } else {
            self.sift_records(&batch, dropped).map_err(|error| error.to_string())?
        };
        if sifted.batch.is_some() {
            self.previous_timestamp = sifted.max_timestamp;
        }
        Ok(sifted)
    }
}

impl Sieve {
    /// For the batches below `below`, whose last offsets by key are `keys`.
    pub(super) fn new(keys: KeyMap, facts: Facts, below: Offset, settings: Arc<TopicSettings>, now_ms: i64) -> Self {
        Self { keys, facts, below, settings, now_ms, unmarked: HashSet::default(), previous_timestamp: i64::MAX }
    }

    /// Whether it is the last of the pass or of its producer.
    fn is_last(&self, batch: &Batch) -> bool {
        batch.last_offset().next() >= self.below || self.facts.last_batches.contains(&batch.base_offset())
    }

    /// A reader that has seen a transaction's records must find their marker. So one that is left without records is
    /// stamped, and stays for `delete.retention.ms` more.
    fn sift_marker(&mut self, marker: Batch, sifted: Sifted) -> Sifted {
        if self.unmarked.remove(&marker.producer_id()) || self.is_last(&marker) {
            return Sifted { batch: Some(marker.into_bytes()), ..sifted };
        }
        let marker = match marker.delete_horizon() {
            Some(time_ms) if time_ms <= self.now_ms && marker.base_offset() < self.facts.horizon => return sifted,
            Some(_) => marker,
            None => {
                let mut stamped = marker.edit();
                stamped.set_delete_horizon(self.now_ms.saturating_add(self.settings.delete_retention_ms));
                stamped.freeze()
            }
        };
        // Once the horizon has passed this pass, the stamp has run out too.
        let revisit_offset = (self.facts.horizon < self.below).then_some(self.below.0 - 1);
        Sifted { batch: Some(marker.into_bytes()), revisit_offset, ..sifted }
    }

    fn sift_records(&mut self, batch: &Batch, mut sifted: Sifted) -> Result<Sifted, Failure> {
        let (is_aborted, mut latest) = (self.facts.is_aborted(batch), None);
        let records = batch.decompress(DECOMPRESSED_BYTES_MAX)?;
        let kept = records.retain(|record| {
            let stays = !is_aborted && self.stays(record);
            if stays {
                latest = latest.max(Some(record.timestamp));
                sifted.revisit_offset = sifted.revisit_offset.or(record.value.is_none().then_some(record.offset.0));
            }
            stays
        })?;
        sifted.walked_bytes = records.bytes().len();

        match latest {
            // A batch with no time of its own is found by the time at which it came.
            Some(latest) if latest < 0 => {}
            Some(latest) => sifted.max_timestamp = latest,
            // A search for the latest time must never pick an empty batch over a record before it.
            None if self.is_last(batch) => {
                sifted.max_timestamp = sifted.max_timestamp.min(self.previous_timestamp);
            }
            None => return Ok(sifted),
        }
        if batch.is_transactional() {
            self.unmarked.insert(batch.producer_id());
        }
        let is_whole = kept.record_count() == records.record_count();
        sifted.batch = Some(if is_whole { batch.bytes().clone() } else { self.rebuild(batch, &kept, latest)? });
        Ok(sifted)
    }

    /// A record with no key is from before the topic was compacted, and goes as it does in Kafka.
    fn stays(&self, record: &Record) -> bool {
        let is_superseded =
            |key| !self.keys.is_empty() && self.keys.supersedes(self.keys.fingerprint(key), record.offset);
        let has_expired = record.value.is_none() && record.offset < self.facts.horizon;
        !has_expired && record.key.is_some_and(|key| !is_superseded(key))
    }

    fn rebuild(&self, batch: &Batch, kept: &RecordData, latest: Option<i64>) -> Result<Bytes, Failure> {
        let codec = if kept.record_count() == 0 { Compression::None } else { batch.compression()? };
        let level = stored_codec(&self.settings).filter(|(wanted, _)| *wanted == codec).and_then(|(_, level)| level);
        let mut rebuilt = BatchMut::recompress(batch, kept, codec, level)?;
        if let Some(latest) = latest.filter(|_| batch.timestamp_type() == TimestampType::CreateTime) {
            rebuilt.set_max_timestamp(latest);
        }
        Ok(rebuilt.freeze().into_bytes())
    }
}
