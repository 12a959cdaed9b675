//! Where each field of a batch's header lies.

use crate::{LeaderEpoch, Offset};

pub(super) const BASE_OFFSET: usize = 0;
pub(super) const LENGTH: usize = 8;
pub(super) const LEADER_EPOCH: usize = 12;
pub(super) const MAGIC: usize = 16;
pub(super) const CRC: usize = 17;
pub(super) const ATTRIBUTES: usize = 21;
/// The low byte of the attributes; the high one is unused.
pub(super) const FLAGS: usize = 22;
pub(super) const LAST_OFFSET_DELTA: usize = 23;
pub(super) const BASE_TIMESTAMP: usize = 27;
pub(super) const MAX_TIMESTAMP: usize = 35;
pub(super) const PRODUCER_ID: usize = 43;
pub(super) const PRODUCER_EPOCH: usize = 51;
pub(super) const BASE_SEQUENCE: usize = 53;
pub(super) const RECORD_COUNT: usize = 57;

/// The length of a batch with no records.
pub const HEADER_LEN: usize = 61;
/// The length of [`prefix`].
pub const PREFIX_LEN: usize = MAGIC;
/// The length field counts only what follows it.
pub(super) const UNCOUNTED_LEN: usize = LEADER_EPOCH;

pub(super) const MAGIC_CURRENT: i8 = 2;
pub(super) const CODEC_MASK: u8 = 0b111;
pub(super) const APPEND_TIME: u8 = 1 << 3;
pub(super) const TRANSACTIONAL: u8 = 1 << 4;
pub(super) const CONTROL: u8 = 1 << 5;
pub(super) const DELETE_HORIZON: u8 = 1 << 6;

/// The first bytes of a batch that is `len` long in all. They lie outside the CRC, so a broker supplies them on the way
/// out and leaves what it stored alone.
pub fn prefix(base_offset: Offset, len: usize, leader_epoch: LeaderEpoch) -> [u8; PREFIX_LEN] {
    let mut prefix = [0; PREFIX_LEN];
    set(&mut prefix, BASE_OFFSET, base_offset.0.to_be_bytes());
    set(&mut prefix, LENGTH, (len.saturating_sub(UNCOUNTED_LEN) as i32).to_be_bytes());
    set(&mut prefix, LEADER_EPOCH, leader_epoch.0.to_be_bytes());
    prefix
}

#[inline]
pub(super) fn field<const LEN: usize>(batch: &[u8], start: usize) -> [u8; LEN] {
    let mut field = [0; LEN];
    field.copy_from_slice(&batch[start..start + LEN]);
    field
}

#[inline]
pub(super) fn set<const LEN: usize>(batch: &mut [u8], start: usize, field: [u8; LEN]) {
    batch[start..start + LEN].copy_from_slice(&field);
}

pub(super) fn crc(batch: &[u8]) -> u32 {
    anabranch_checksum::crc32c(&batch[ATTRIBUTES..])
}
