//! Chooses a record's partition from its key.

use std::fmt;
use std::sync::Arc;

/// Maps keys to partitions. Records for which it makes no choice stick to one partition for a batch's worth of bytes,
/// and then move on to the next.
#[derive(Clone)]
pub struct Partitioner(Kind);

type Choose = dyn Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync;

#[derive(Clone)]
enum Kind {
    Murmur2,
    Crc32,
    Custom(Arc<Choose>),
}

impl Partitioner {
    /// The default: a key goes where Java's producer and franz-go put it (`partitioner=murmur2_random`).
    pub fn murmur2() -> Self {
        Self(Kind::Murmur2)
    }

    /// A key goes where librdkafka puts it by default (`partitioner=consistent_random`).
    pub fn crc32() -> Self {
        Self(Kind::Crc32)
    }

    /// Calls `choose` with the topic, the encoded key and the number of partitions. It runs under the producer's lock,
    /// so it must be quick and must not use that producer.
    pub fn custom(choose: impl Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync + 'static) -> Self {
        Self(Kind::Custom(Arc::new(choose)))
    }

    /// `partitions` is above zero.
    #[inline]
    pub(super) fn choose(&self, topic: &str, key: Option<&[u8]>, partitions: i32) -> Option<i32> {
        match &self.0 {
            Kind::Murmur2 => key.map(|key| (murmur2(key) & i32::MAX) % partitions),
            Kind::Crc32 => {
                let key = key.filter(|key| !key.is_empty())?;
                Some((crc32fast::hash(key) % partitions as u32) as i32)
            }
            Kind::Custom(choose) => choose(topic, key, partitions),
        }
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::Murmur2 => "Murmur2",
            Kind::Crc32 => "Crc32",
            Kind::Custom(_) => "Custom",
        })
    }
}

/// Austin Appleby's 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = SEED ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let tail = tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ tail).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    (hash ^ (hash >> 15)) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_what_java_gives() {
        let hashes = ["", "a", "ab", "abc", "abcd", "foobar", "żółw€"].map(|key| murmur2(key.as_bytes()));
        assert_eq!(hashes, [275646681, -1563381124, 316155434, 479470107, -1323649548, -790332482, 2119445241]);
    }

    #[test]
    fn only_murmur2_takes_an_empty_key_for_a_key() {
        assert_eq!(Partitioner::crc32().choose("t", Some(b"123456789"), 1000), Some((0xcbf4_3926_u32 % 1000) as i32));
        assert_eq!(Partitioner::crc32().choose("t", Some(b""), 1), None);
        assert_eq!(Partitioner::murmur2().choose("t", Some(b""), 1), Some(0));
        assert_eq!(Partitioner::murmur2().choose("t", None, 1), None);
    }
}
