//! CRC-32C, by whichever of two crates is faster here. This is internal to Anabranch, and any release may change it.
//!
//! With AVX-512's carry-less multiplication `crc-fast` takes half the time of `crc32c`, and without it nearly twice.

use crc_fast::{CrcAlgorithm, Digest};

/// Fewer bytes do not repay the making of a [`Digest`].
const WIDE_BYTES_MIN: usize = 512;

/// The checksum of `bytes`.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    if has_wide_multiplication() { crc_fast::crc32_iscsi(bytes) } else { crc32c::crc32c(bytes) }
}

/// The checksum of `parts`, end to end.
pub fn crc32c_of_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    parts.into_iter().fold(0, |crc, part| match part.len() >= WIDE_BYTES_MIN && has_wide_multiplication() {
        true => append_wide(crc, part),
        false => crc32c::crc32c_append(crc, part),
    })
}

fn append_wide(crc: u32, bytes: &[u8]) -> u32 {
    // A finished checksum is the inverse of the state that gave it.
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(target_arch = "x86_64")]
fn has_wide_multiplication() -> bool {
    is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx512vl")
}

#[cfg(not(target_arch = "x86_64"))]
fn has_wide_multiplication() -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_check_value_of_its_standard() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        assert_eq!(crc32c_of_parts([&b"1234"[..], b"", b"56789"]), 0xe306_9283);
    }

    /// What one machine writes, another must accept.
    #[test]
    fn both_crates_agree_at_any_length_alignment_and_split() {
        let mut random = fastrand::Rng::with_seed(1);
        let all: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(70_000).collect();
        for len in (0..2100).chain([4095, 4096, 65_536, 69_001]) {
            let bytes = &all[random.usize(..64)..][..len];
            let ((head, tail), expected) = (bytes.split_at(random.usize(..=len)), crc32c::crc32c(bytes));
            assert_eq!(crc32c(bytes), expected, "{len}");
            assert_eq!(crc32c_of_parts([head, tail]), expected, "{len}");
            assert_eq!(append_wide(append_wide(0, head), tail), expected, "{len}");
        }
    }
}
