//! What a leader knows of its followers' promises to elect nobody else.
//!
//! Raft keeps such a time too, but credits a receipt to later appends without entries, which may never have arrived.
//!
//! **Invariant:** a promise counts from before the message that was answered was sent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use parking_lot::Mutex;

use super::{RaftId, Term};

#[derive(Default)]
pub(super) struct Promises(Mutex<BTreeMap<RaftId, (Term, Instant)>>);

impl Promises {
    /// `follower` has taken this replica for the leader of `term`, on a message that was sent at `sent`.
    pub(super) fn note(&self, follower: RaftId, term: Term, sent: Instant) {
        let mut promises = self.0.lock();
        promises.retain(|_, (promised_in, _)| *promised_in >= term);
        let last = promises.entry(follower).or_insert((term, sent));
        *last = (term, sent).max(*last);
    }

    /// Since when a majority of each set of voters is bound. The leader, `own`, is bound as of `now`.
    pub(super) fn since(&self, sets: &[BTreeSet<RaftId>], own: RaftId, term: Term, now: Instant) -> Option<Instant> {
        let promises = self.0.lock();
        let promised = |voter: &RaftId| match promises.get(voter) {
            _ if *voter == own => Some(now),
            Some(&(promised_in, at)) if promised_in == term => Some(at),
            _ => None,
        };
        let of_majority = |voters: &BTreeSet<RaftId>| {
            let mut times: Vec<_> = voters.iter().map(promised).collect();
            times.sort_unstable();
            times.into_iter().nth_back(voters.len() / 2)?
        };
        sets.iter().map(of_majority).min()?
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anabranch_protocol::NodeId;

    use super::*;

    #[test]
    fn a_lease_runs_from_the_oldest_promise_that_a_majority_of_each_set_needs() {
        let (promises, start) = (Promises::default(), Instant::now());
        let (id, at) = (|node| RaftId { node: NodeId(node), directory: 1 }, |s| start + Duration::from_secs(s));
        let since = |sets: &[&[i32]], term| {
            let sets: Vec<_> = sets.iter().map(|set| set.iter().copied().map(id).collect()).collect();
            promises.since(&sets, id(0), Term(term), at(9))
        };
        assert_eq!(since(&[&[0, 1, 2]], 1), None);
        for (follower, sent) in [(1, 5), (1, 4), (2, 2), (3, 1)] {
            promises.note(id(follower), Term(1), at(sent));
        }
        assert_eq!(since(&[&[0, 1, 2]], 1), Some(at(5)));
        assert_eq!(since(&[&[0, 1, 2, 3]], 1), Some(at(2)));
        assert_eq!(since(&[&[0, 1, 2], &[2, 3, 4]], 1), Some(at(1)));
        assert_eq!(since(&[&[0, 1, 2], &[3, 4, 5]], 1), None);
        assert_eq!(since(&[&[0, 1, 2]], 2), None);
    }
}
