//! Keeps an idempotent producer's order across a refusal that it will retry, such as a full disk's or a follower's.
//!
//! A partition that knows the producer sees the gap itself. One that does not would take whichever batch came first.
//!
//! **Invariant:** no batch of such a producer is let through while an earlier one of its epoch stands refused here.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ProducerId, TopicId};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use crate::lane::{AppendError, SequenceError};

/// Past this, a producer has only the protection that Kafka gives it.
const REFUSALS_MAX: usize = 100_000;
/// By then, what was in flight behind a refused batch has long arrived.
const REMEMBERED_MS: i64 = 300_000;
/// A leader that moves leaves refusals behind for all that time, and every idempotent batch meanwhile takes a lock.
const SHARDS: usize = 32;

#[derive(Default)]
pub(crate) struct Refusals {
    hasher: RandomState,
    shards: Box<[Shard; SHARDS]>,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    /// Spares the usual case the lock.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The first sequence number that was refused, by topic, partition, producer and epoch.
    awaited: HashMap<(TopicId, i32, ProducerId, i16), i32>,
    last_refusal_ms: i64,
}

impl Refusals {
    /// Refuses `batch` if there is no room for it, or if it would overtake one that was refused. That one may since have
    /// been written through another node, but then the producer `is_known` to the partition.
    pub(crate) fn admit(
        &self,
        (topic, index): (TopicId, i32),
        batch: &Batch,
        has_room: bool,
        is_known: impl FnOnce() -> bool,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        let mut verdict = if has_room { Ok(()) } else { Err(AppendError::DiskFull) };
        if batch.producer_id().known().is_none() {
            return verdict;
        }
        let (key, sent) = ((topic, index, batch.producer_id(), batch.producer_epoch()), batch.base_sequence());
        let shard = &self.shards[self.hasher.hash_one(key) as usize % SHARDS];
        if has_room && !shard.any.load(Ordering::Acquire) {
            return verdict;
        }
        let mut state = shard.state.lock();
        if now_ms - state.last_refusal_ms > REMEMBERED_MS {
            state.awaited = HashMap::default();
        }
        // Sequence numbers wrap at 2^31, so the nearer way round says which is later.
        let overtaken = state.awaited.get(&key).copied().filter(|first| sent.wrapping_sub(*first) << 1 > 0);
        match (has_room, overtaken.filter(|_| !is_known())) {
            (true, Some(expected)) => verdict = Err(SequenceError::OutOfOrder { sent, expected }.into()),
            (true, None) => drop(state.awaited.remove(&key)),
            (false, None) if state.awaited.len() < REFUSALS_MAX / SHARDS => drop(state.awaited.insert(key, sent)),
            (false, _) => {}
        }
        if !has_room {
            state.last_refusal_ms = now_ms;
        }
        shard.any.store(!state.awaited.is_empty(), Ordering::Release);
        verdict
    }

    /// Notes that `batch` was refused for another reason that its producer will retry.
    pub(crate) fn note(&self, place: (TopicId, i32), batch: &Batch, now_ms: i64) {
        let _refused = self.admit(place, batch, false, || false, now_ms);
    }
}

#[cfg(test)]
mod tests {
    use anabranch_protocol::Compression;
    use anabranch_protocol::batch::BatchBuilder;

    use super::*;

    #[test]
    fn nothing_overtakes_a_refused_batch_until_it_is_sent_again_or_forgotten() {
        const KNOWN: i64 = 3;
        let refusals = Refusals::default();
        let send = |producer, sequence, has_room, now_ms| {
            let mut builder = BatchBuilder::new();
            builder.push(0, None, None, &[]);
            let mut batch = builder.finish(Compression::None, None).unwrap();
            batch.set_producer(ProducerId(producer), 0, sequence);
            refusals.admit((TopicId::NONE, 0), &batch.freeze(), has_room, || producer == KNOWN, now_ms)
        };
        let overtakes = |sent, expected| Err(SequenceError::OutOfOrder { sent, expected }.into());
        assert_eq!([send(1, 0, false, 0), send(1, 1, false, 0)], [Err(AppendError::DiskFull); 2]);
        assert_eq!(refusals.shards.iter().filter(|shard| shard.any.load(Ordering::Acquire)).count(), 1);
        assert_eq!([send(1, 2, true, 0), send(1, 1, true, 0)], [overtakes(2, 0), overtakes(1, 0)]);
        assert_eq!([send(2, 7, true, 0), send(1, 0, true, 0), send(1, 1, true, 0)], [Ok(()); 3]);

        assert_eq!([send(KNOWN, 0, false, 0), send(KNOWN, 9, true, 0)], [Err(AppendError::DiskFull), Ok(())]);

        assert_eq!(send(1, i32::MAX, false, 0), Err(AppendError::DiskFull));
        assert_eq!(send(1, 0, true, REMEMBERED_MS), overtakes(0, i32::MAX));
        assert_eq!(send(1, 0, true, REMEMBERED_MS + 1), Ok(()));
    }
}
