//! Fetch sessions (KIP-227): the broker remembers what a consumer wants and what it was told, so both send only changes.
//!
//! **Invariant:** the lock that all sessions share is held for no work on their partitions, and no session is locked
//! under it. A fetch in a session that neither grows nor shrinks only reads under it.
//!
//! This module knows nothing of the log or the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::ErrorCode;
use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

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
    session: Option<Arc<Mutex<Session>>>,
}

struct Session {
    next_epoch: i32,
    names_by_id: bool,
    wanted: Arc<Vec<Wanted>>,
    /// For each of `wanted`, what the consumer was last told.
    told: Vec<Option<Watermarks>>,
}

pub(crate) struct Sessions {
    table: RwLock<Table>,
}

struct Table {
    slots: HashMap<i32, Slot>,
    slots_max: usize,
    partition_count: usize,
    /// No session can be evicted sooner. It spares a full table a search, under its lock, for every newcomer's fetch.
    all_in_use_until: Option<Instant>,
}

struct Slot {
    session: Arc<Mutex<Session>>,
    last_used: Mutex<Instant>,
    partition_count: usize,
}

impl Sessions {
    pub(super) fn new(slots_max: usize) -> Self {
        let table = Table { slots: HashMap::default(), slots_max, partition_count: 0, all_in_use_until: None };
        Self { table: RwLock::new(table) }
    }

    pub(crate) fn begin(&self, request: SessionRequest, now: Instant) -> Result<Turn, ErrorCode> {
        if matches!(request.epoch, OPENING_EPOCH | CLOSING_EPOCH) {
            return Ok(self.begin_anew(request, now));
        }
        let SessionRequest { id, epoch, names_by_id, wanted, forgotten } = request;
        let shared = self.table.read().touch(id, now).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        let mut session = shared.lock();
        if session.next_epoch != epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.names_by_id != names_by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let count_before = session.wanted.len();
        session.update(wanted, forgotten);
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        let wanted = session.wanted.clone();
        if wanted.is_empty() {
            self.table.write().remove(id);
            return Ok(Turn::without_session(wanted));
        }
        if wanted.len() != count_before && !self.table.write().resize(id, wanted.len()) {
            return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        }
        drop(session);
        Ok(Turn { id, wanted, session: Some(shared) })
    }

    fn begin_anew(&self, request: SessionRequest, now: Instant) -> Turn {
        let SessionRequest { id, epoch, names_by_id, wanted, .. } = request;
        if id != NO_SESSION {
            self.table.write().remove(id);
        }
        let mut session = Session { next_epoch: 1, names_by_id, wanted: Arc::default(), told: vec![] };
        session.update(wanted, Vec::new());
        let wanted = session.wanted.clone();
        if epoch == CLOSING_EPOCH || wanted.is_empty() || self.table.read().surely_refuses(wanted.len(), now) {
            return Turn::without_session(wanted);
        }
        let session = Arc::new(Mutex::new(session));
        let slot = Slot { session: session.clone(), last_used: Mutex::new(now), partition_count: wanted.len() };
        let id = self.table.write().insert(slot, now);
        Turn { id, wanted, session: (id != NO_SESSION).then_some(session) }
    }
}

impl Turn {
    fn without_session(wanted: Arc<Vec<Wanted>>) -> Self {
        Self { id: NO_SESSION, wanted, session: None }
    }

    /// Says for each of its partitions whether the response must mention it. `results` has, for each, its watermarks
    /// unless it failed, and whether it has anything else to tell.
    pub(crate) fn finish(&self, results: &[(Option<Watermarks>, bool)]) -> Vec<bool> {
        let session = self.session.as_ref().map(|session| session.lock());
        let session = session.filter(|session| Arc::ptr_eq(&session.wanted, &self.wanted));
        let Some(mut session) = session else { return vec![true; results.len()] };
        let is_news = |(told, &(watermarks, has_more)): (&mut Option<Watermarks>, _)| {
            std::mem::replace(told, watermarks) != watermarks || watermarks.is_none() || has_more
        };
        let mentioned = session.told.iter_mut().zip(results).map(is_news).collect();
        // Those that were served go last, so that a busy partition cannot fill every response.
        if !results.is_sorted_by_key(|&(_, has_more)| has_more) {
            let mut order: Vec<_> = (0..results.len()).collect();
            order.sort_by_key(|&place| results[place].1);
            session.wanted = Arc::new(order.iter().map(|&place| self.wanted[place].clone()).collect());
            session.told = order.iter().map(|&place| session.told[place]).collect();
        }
        mentioned
    }
}

impl Table {
    fn touch(&self, id: i32, now: Instant) -> Option<Arc<Mutex<Session>>> {
        let slot = self.slots.get(&id)?;
        *slot.last_used.lock() = now;
        Some(slot.session.clone())
    }

    fn has_room_for(&self, partition_count: usize) -> bool {
        self.slots.len() < self.slots_max && self.partition_count + partition_count <= PARTITIONS_MAX
    }

    fn surely_refuses(&self, partition_count: usize, now: Instant) -> bool {
        !self.has_room_for(partition_count) && self.all_in_use_until.is_some_and(|until| now < until)
    }

    fn insert(&mut self, slot: Slot, now: Instant) -> i32 {
        while !self.has_room_for(slot.partition_count) {
            let stalest = self.slots.iter_mut().map(|(&id, slot)| (*slot.last_used.get_mut(), id)).min();
            let Some((last_used, id)) = stalest else { return NO_SESSION };
            if now < last_used + IDLE_BEFORE_EVICTION {
                self.all_in_use_until = Some(last_used + IDLE_BEFORE_EVICTION);
                return NO_SESSION;
            }
            self.remove(id);
        }
        loop {
            let id = fastrand::i32(1..);
            if !self.slots.contains_key(&id) {
                self.partition_count += slot.partition_count;
                self.slots.insert(id, slot);
                return id;
            }
        }
    }

    /// Says whether the session goes on. One that has grown past the limit is removed.
    fn resize(&mut self, id: i32, partition_count: usize) -> bool {
        let Some(slot) = self.slots.get_mut(&id) else { return false };
        self.partition_count -= std::mem::replace(&mut slot.partition_count, partition_count);
        self.partition_count += partition_count;
        let fits = self.partition_count <= PARTITIONS_MAX;
        if !fits {
            self.remove(id);
        }
        fits
    }

    fn remove(&mut self, id: i32) {
        self.partition_count -= self.slots.remove(&id).map_or(0, |slot| slot.partition_count);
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
        let (sessions, start) = (Sessions::new(1), Instant::now());
        let first = sessions.begin(request(0, 0, 0..2), start).unwrap().id;
        let just_before = start + IDLE_BEFORE_EVICTION - Duration::from_millis(1);
        let refused = sessions.begin(request(0, 0, 0..3), just_before).unwrap();
        assert_eq!((refused.id, refused.wanted.len()), (NO_SESSION, 3));
        assert!(sessions.table.read().surely_refuses(3, just_before));

        let later = start + IDLE_BEFORE_EVICTION;
        assert_ne!(sessions.begin(request(0, 0, 0..3), later).unwrap().id, NO_SESSION);
        assert_eq!(sessions.begin(request(first, 1, 0..0), later).err(), Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
        assert_eq!(sessions.table.write().partition_count, 3);
    }

    #[test]
    fn a_session_counts_for_the_partitions_that_it_has_and_ends_past_the_limit() {
        let (sessions, now) = (Sessions::new(1), Instant::now());
        let count = || sessions.table.write().partition_count;
        let id = sessions.begin(request(0, 0, 0..2), now).unwrap().id;
        sessions.begin(request(id, 1, 1..5), now).unwrap();
        assert_eq!(count(), 5);
        let forgotten = vec![(TopicRef::Name("t".into()), 0)];
        sessions.begin(SessionRequest { forgotten, ..request(id, 2, 0..0) }, now).unwrap();
        assert_eq!(count(), 4);

        // As if other sessions had all the rest.
        sessions.table.write().partition_count = PARTITIONS_MAX;
        assert_eq!(sessions.begin(request(id, 3, 5..6), now).err(), Some(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
        assert_eq!(count(), PARTITIONS_MAX - 4);
    }

    #[test]
    fn partitions_that_were_served_go_last_and_keep_what_they_were_told() {
        let (sessions, now) = (Sessions::new(1), Instant::now());
        let ends_at = |end| Some(Watermarks { start: Offset(0), stable: Offset(end), end: Offset(end) });
        let turn = sessions.begin(request(0, 0, 0..3), now).unwrap();
        assert_eq!(turn.finish(&[(ends_at(5), true), (ends_at(6), false), (ends_at(7), false)]), [true; 3]);

        let turn = sessions.begin(request(turn.id, 1, 0..0), now).unwrap();
        assert_eq!(Vec::from_iter(turn.wanted.iter().map(|wanted| wanted.index)), [1, 2, 0]);
        let results = [(ends_at(6), false), (ends_at(8), false), (ends_at(5), false)];
        assert_eq!(turn.finish(&results), [false, true, false]);
    }
}
