//! Changes to a batch's header or codec, with the length and the CRC made right at the end.

use std::io;

use super::{Batch, HEADER_LEN, RecordData, layout};
use crate::{Compression, LeaderEpoch, Offset, ProducerId};

/// A batch that is being changed. [`freeze`](Self::freeze) gives it its length and CRC.
#[derive(Clone, Debug)]
pub struct BatchMut(Vec<u8>);

impl BatchMut {
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub(super) fn assemble(header: &[u8], records: &[u8], codec: Compression, level: Option<i32>) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(HEADER_LEN + records.len() / 2);
        bytes.extend_from_slice(header);
        bytes[layout::FLAGS] = bytes[layout::FLAGS] & !layout::CODEC_MASK | codec as u8;
        codec.compress(records, level, &mut bytes)?;
        bytes.shrink_to_fit();
        Ok(Self(bytes))
    }

    /// `batch` in another codec, holding `records`: its own, decompressed, or [some](RecordData::retain) of them.
    pub fn recompress(batch: &Batch, records: &RecordData, codec: Compression, level: Option<i32>) -> io::Result<Self> {
        let mut batch = Self::assemble(&batch.bytes()[..HEADER_LEN], records.bytes(), codec, level)?;
        batch.set(layout::RECORD_COUNT, records.record_count().to_be_bytes());
        Ok(batch)
    }

    /// Sets the offset from which the records count.
    pub fn set_base_offset(&mut self, offset: Offset) -> &mut Self {
        self.set(layout::BASE_OFFSET, offset.0.to_be_bytes())
    }

    /// Sets the epoch of the leader that appended it.
    pub fn set_leader_epoch(&mut self, epoch: LeaderEpoch) -> &mut Self {
        self.set(layout::LEADER_EPOCH, epoch.0.to_be_bytes())
    }

    /// Sets the last offset that it covers, as a distance from the base offset.
    pub fn set_last_offset_delta(&mut self, delta: i32) -> &mut Self {
        self.set(layout::LAST_OFFSET_DELTA, delta.to_be_bytes())
    }

    /// Sets its producer, and that producer's sequence number for the first record.
    pub fn set_producer(&mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> &mut Self {
        self.set(layout::PRODUCER_ID, id.0.to_be_bytes())
            .set(layout::PRODUCER_EPOCH, epoch.to_be_bytes())
            .set(layout::BASE_SEQUENCE, base_sequence.to_be_bytes())
    }

    /// Sets the latest time of its records.
    pub fn set_max_timestamp(&mut self, timestamp: i64) -> &mut Self {
        self.set(layout::MAX_TIMESTAMP, timestamp.to_be_bytes())
    }

    /// Lets each record have the time that its producer gave it.
    pub fn set_create_time(&mut self) -> &mut Self {
        self.0[layout::FLAGS] &= !layout::APPEND_TIME;
        self
    }

    /// Gives every record the broker's time.
    pub fn set_append_time(&mut self, timestamp: i64) -> &mut Self {
        self.raise(layout::APPEND_TIME).set_max_timestamp(timestamp)
    }

    /// Makes it part of its producer's transaction.
    pub fn set_transactional(&mut self) -> &mut Self {
        self.raise(layout::TRANSACTIONAL)
    }

    /// Makes it a marker.
    pub fn set_control(&mut self) -> &mut Self {
        self.raise(layout::CONTROL)
    }

    /// Notes from when compaction may remove a marker. That takes the place of the base timestamp, so the marker's own
    /// time becomes an append time.
    pub fn set_delete_horizon(&mut self, timestamp: i64) -> &mut Self {
        self.raise(layout::DELETE_HORIZON | layout::APPEND_TIME).set(layout::BASE_TIMESTAMP, timestamp.to_be_bytes())
    }

    /// The finished batch.
    pub fn freeze(mut self) -> Batch {
        let (length, crc) = ((self.0.len() - layout::UNCOUNTED_LEN) as i32, layout::crc(&self.0));
        self.set(layout::LENGTH, length.to_be_bytes()).set(layout::CRC, crc.to_be_bytes());
        Batch(self.0.into())
    }

    fn raise(&mut self, flag: u8) -> &mut Self {
        self.0[layout::FLAGS] |= flag;
        self
    }

    fn set<const LEN: usize>(&mut self, start: usize, field: [u8; LEN]) -> &mut Self {
        layout::set(&mut self.0, start, field);
        self
    }
}
