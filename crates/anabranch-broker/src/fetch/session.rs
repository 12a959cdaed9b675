//! Fetch sessions (KIP-227): the broker remembers what a consumer wants and what it was told, so both send only changes.
//!
//! This module knows nothing of the log or the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::ErrorCode;
use foldhash::{HashMap, HashSet};

use super::{TopicRef, Wanted};
use crate::lane::Watermarks;

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
/// A session that was used more recently keeps its slot against a newcomer.
const IDLE_BEFORE_EVICTION: Duration = Duration::from_secs(120);
/// The partitions of all sessions together.
const PARTITIONS_MAX: usize = 1 << 20;

type PartitionRef = (TopicRef, i32);

pub(crate) struct SessionRequest {
    pub(crate) id: i32,
    pub(crate) epoch: i32,
    pub(crate) names_by_id: bool,
    pub(crate) wanted: Vec<Wanted>,
    pub(crate) forgotten: Vec<PartitionRef>,
}

/// One fetch's view of its session.
pub(crate) struct Turn {
    /// 0 if there is no session.
    pub(crate) id: i32,
    /// Every partition to fetch, in the order in which they get to fill the response.
    pub(crate) wanted: Arc<Vec<Wanted>>,
}

struct Session {
    next_epoch: i32,
    names_by_id: bool,
    last_used: Instant,
    wanted: Arc<Vec<Wanted>>,
    /// For each of `wanted`, what the consumer was last told.
    told: Vec<Option<Watermarks>>,
}

pub(crate) struct Sessions {
    sessions: HashMap<i32, Session>,
    sessions_max: usize,
    partition_count: usize,
}

impl Sessions {
    pub(super) fn new(sessions_max: usize) -> Self {
        Self { sessions: HashMap::default(), sessions_max, partition_count: 0 }
    }

    pub(crate) fn begin(&mut self, request: SessionRequest, now: Instant) -> Result<Turn, ErrorCode> {
        let SessionRequest { id, epoch, names_by_id, wanted, forgotten } = request;
        if matches!(epoch, OPENING_EPOCH | CLOSING_EPOCH) {
            self.remove(id);
            let mut session =
                Session { next_epoch: 1, names_by_id, last_used: now, wanted: Arc::default(), told: vec![] };
            session.update(wanted, Vec::new());
            let wanted = session.wanted.clone();
            let id = if epoch == OPENING_EPOCH && !wanted.is_empty() { self.insert(session, now) } else { NO_SESSION };
            return Ok(Turn { id, wanted });
        }
        let session = self.sessions.get_mut(&id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.names_by_id != names_by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        self.partition_count -= session.wanted.len();
        session.update(wanted, forgotten);
        self.partition_count += session.wanted.len();
        (session.next_epoch, session.last_used) = (epoch.checked_add(1).unwrap_or(1), now);
        let wanted = session.wanted.clone();
        if self.partition_count > PARTITIONS_MAX {
            self.remove(id);
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        if wanted.is_empty() {
            self.remove(id);
            return Ok(Turn { id: NO_SESSION, wanted });
        }
        Ok(Turn { id, wanted })
    }

    /// Says for each of the turn's partitions whether the response must mention it. `results` has, for each, its
    /// watermarks unless it failed, and whether it has anything else to tell.
    pub(crate) fn finish(&mut self, turn: &Turn, results: &[(Option<Watermarks>, bool)]) -> Vec<bool> {
        let session = self.sessions.get_mut(&turn.id).filter(|session| Arc::ptr_eq(&session.wanted, &turn.wanted));
        let Some(session) = session else { return vec![true; results.len()] };
        let is_news = |(told, &(watermarks, has_more)): (&mut Option<Watermarks>, _)| {
            std::mem::replace(told, watermarks) != watermarks || watermarks.is_none() || has_more
        };
        let mentioned = session.told.iter_mut().zip(results).map(is_news).collect();
        // Those that were served go last, so that a busy partition cannot fill every response.
        if !results.is_sorted_by_key(|&(_, has_more)| has_more) {
            let mut order: Vec<_> = (0..results.len()).collect();
            order.sort_by_key(|&place| results[place].1);
            session.wanted = Arc::new(order.iter().map(|&place| turn.wanted[place].clone()).collect());
            session.told = order.iter().map(|&place| session.told[place]).collect();
        }
        mentioned
    }

    fn insert(&mut self, session: Session, now: Instant) -> i32 {
        while self.sessions.len() >= self.sessions_max || self.partition_count + session.wanted.len() > PARTITIONS_MAX {
            let stalest = self.sessions.iter().min_by_key(|(_, session)| session.last_used);
            match stalest.filter(|(_, session)| now >= session.last_used + IDLE_BEFORE_EVICTION) {
                Some((&id, _)) => self.remove(id),
                None => return NO_SESSION,
            }
        }
        loop {
            let id = fastrand::i32(1..);
            if !self.sessions.contains_key(&id) {
                self.partition_count += session.wanted.len();
                self.sessions.insert(id, session);
                return id;
            }
        }
    }

    fn remove(&mut self, id: i32) {
        self.partition_count -= self.sessions.remove(&id).map_or(0, |session| session.wanted.len());
    }
}

impl Session {
    /// A partition that is named twice keeps its first place and its last wish.
    fn update(&mut self, changed: Vec<Wanted>, forgotten: Vec<PartitionRef>) {
        let key = |wanted: &Wanted| (wanted.topic.clone(), wanted.index);
        if !changed.is_empty() {
            let all = Arc::make_mut(&mut self.wanted);
            let mut places: HashMap<_, _> = all.iter().map(key).zip(0..).collect();
            for wanted in changed {
                match *places.entry(key(&wanted)).or_insert(all.len()) {
                    place if place < all.len() => all[place] = wanted,
                    _ => all.push(wanted),
                }
            }
            self.told.resize(all.len(), None);
        }
        if !forgotten.is_empty() {
            let forgotten: HashSet<_> = forgotten.into_iter().collect();
            let kept = self.wanted.iter().zip(&self.told).filter(|(wanted, _)| !forgotten.contains(&key(wanted)));
            let (wanted, told) = kept.map(|(wanted, told)| (wanted.clone(), *told)).unzip();
            (self.wanted, self.told) = (Arc::new(wanted), told);
        }
    }
}

#[cfg(test)]
mod tests {
    use anabranch_protocol::{LeaderEpoch, Offset};

    use super::*;

    fn request(id: i32, epoch: i32, indexes: std::ops::Range<i32>) -> SessionRequest {
        let (topic, none) = (TopicRef::Name("t".into()), LeaderEpoch::NONE);
        let template =
            Wanted { topic, index: 0, offset: Offset(0), bytes_max: 1, leader_epoch: none, last_fetched_epoch: none };
        let wanted = indexes.map(|index| Wanted { index, ..template.clone() }).collect();
        SessionRequest { id, epoch, names_by_id: false, wanted, forgotten: Vec::new() }
    }

    #[test]
    fn a_newcomer_gets_the_last_slot_only_once_its_holder_has_gone_idle() {
        let (mut sessions, start) = (Sessions::new(1), Instant::now());
        let first = sessions.begin(request(0, 0, 0..2), start).unwrap().id;
        let just_before = start + IDLE_BEFORE_EVICTION - Duration::from_millis(1);
        let refused = sessions.begin(request(0, 0, 0..3), just_before).unwrap();
        assert_eq!((refused.id, refused.wanted.len()), (NO_SESSION, 3));

        let later = start + IDLE_BEFORE_EVICTION;
        assert_ne!(sessions.begin(request(0, 0, 0..3), later).unwrap().id, NO_SESSION);
        assert_eq!(sessions.begin(request(first, 1, 0..0), later).err(), Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
        assert_eq!(sessions.partition_count, 3);
    }

    #[test]
    fn partitions_that_were_served_go_last_and_keep_what_they_were_told() {
        let (mut sessions, now) = (Sessions::new(1), Instant::now());
        let ends_at = |end| Some(Watermarks { start: Offset(0), stable: Offset(end), end: Offset(end) });
        let turn = sessions.begin(request(0, 0, 0..3), now).unwrap();
        assert_eq!(sessions.finish(&turn, &[(ends_at(5), true), (ends_at(6), false), (ends_at(7), false)]), [true; 3]);

        let turn = sessions.begin(request(turn.id, 1, 0..0), now).unwrap();
        assert_eq!(Vec::from_iter(turn.wanted.iter().map(|wanted| wanted.index)), [1, 2, 0]);
        let results = [(ends_at(6), false), (ends_at(8), false), (ends_at(5), false)];
        assert_eq!(sessions.finish(&turn, &results), [false, true, false]);
    }
}
