//! Shows that a lane's replicas have given the same offsets.
//!
//! At one entry each replica takes a digest of its partitions. A later entry carries the leader's, for the others to
//! compare with their own.
//!
//! **Invariant:** what goes into a digest, and how, changes only with the version of the rules.

use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use siphasher::sip::SipHasher13;

use super::{Replica, Watermarks};
use crate::replication::Comparison;

#[derive(Clone, Copy, Message)]
pub(super) struct Digest {
    /// Pairs the two entries.
    #[prost(fixed64, tag = 1)]
    pub(super) round: u64,
    /// The leader's, in the second of them.
    #[prost(fixed64, optional, tag = 2)]
    pub(super) value: Option<u64>,
}

/// A replica's part in the last round. It is in no checkpoint: one that missed the first entry sits the round out.
#[derive(Default)]
pub(super) struct Digests(Mutex<Taken>);

#[derive(Default)]
struct Taken {
    own: Option<Digest>,
    comparison: Option<Comparison>,
}

impl Digests {
    pub(super) fn apply<'a>(&self, digest: Digest, replicas: impl Iterator<Item = &'a Arc<Replica>>) {
        if digest.value.is_none() {
            let value = Some(replicas.map(|replica| of(replica)).fold(0, u64::wrapping_add));
            self.0.lock().own = Some(Digest { value, ..digest });
        } else if let Some(own) = self.own(digest.round) {
            self.0.lock().comparison = Some(Comparison { round: digest.round, agrees: own.value == digest.value });
        }
    }

    pub(super) fn own(&self, round: u64) -> Option<Digest> {
        self.0.lock().own.filter(|own| own.round == round)
    }

    /// Of the last round in which it took part.
    pub(super) fn comparison(&self) -> Option<Comparison> {
        self.0.lock().comparison
    }
}

fn of(replica: &Replica) -> u64 {
    let Watermarks { start, stable, end } = replica.lock().watermarks;
    SipHasher13::new().hash([replica.key.0 as i64, start.0, stable.0, end.0].map(i64::to_le_bytes).as_flattened())
}
