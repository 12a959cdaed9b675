//! The events that wait to be written, in the order in which they came.
//!
//! **Invariant:** an event takes room from when it is pushed until it is written.

use std::collections::HashMap;
use std::sync::Arc;

/// What an event costs beyond its text.
const OVERHEAD_BYTES: usize = 128;

/// How full the queue may be for an event to get in. Strangers cannot lock users out, nor users the operator, who has
/// to log in and free the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Share {
    /// A denial or a failed login.
    Refused,
    Ordinary,
    Operator,
}

impl Share {
    pub(super) fn of(self, queue_bytes: usize) -> usize {
        match self {
            Self::Refused => queue_bytes / 2,
            Self::Ordinary => queue_bytes / 4 * 3,
            Self::Operator => queue_bytes,
        }
    }
}

/// An event that happened once or more.
#[derive(Debug)]
pub(super) struct Entry {
    /// A JSON object, without its times.
    pub(super) event: Arc<str>,
    pub(super) count: u64,
    pub(super) first_ms: i64,
    pub(super) last_ms: i64,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Vec<Entry>,
    /// Where in `waiting` the events are that may be merged with their like.
    places: HashMap<Arc<str>, usize>,
    bytes: usize,
    is_closed: bool,
}

impl Queue {
    /// Takes all of `events`, unless it would then hold more than `bytes_max`.
    pub(super) fn push(&mut self, events: Vec<String>, merges: bool, bytes_max: usize, now_ms: i64) -> bool {
        let is_new = |event: &&String| !merges || !self.places.contains_key(event.as_str());
        let needed: usize = events.iter().filter(is_new).map(|event| cost(event)).sum();
        if self.is_closed || (needed > 0 && self.bytes + needed > bytes_max) {
            return false;
        }
        for event in events {
            if let Some(&place) = self.places.get(event.as_str()).filter(|_| merges) {
                self.waiting[place].count += 1;
                self.waiting[place].last_ms = now_ms;
                continue;
            }
            let event = Arc::<str>::from(event);
            if merges {
                self.places.insert(event.clone(), self.waiting.len());
            }
            self.bytes += cost(&event);
            self.waiting.push(Entry { event, count: 1, first_ms: now_ms, last_ms: now_ms });
        }
        true
    }

    pub(super) fn take(&mut self) -> Vec<Entry> {
        self.places = HashMap::new();
        std::mem::take(&mut self.waiting)
    }

    /// Frees the room of an entry that was taken.
    pub(super) fn release(&mut self, entry: &Entry) {
        self.bytes -= cost(&entry.event);
    }

    /// From now on it takes nothing, since nothing would write it.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn cost(event: &str) -> usize {
    event.len() + OVERHEAD_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO: usize = 2 * (1 + OVERHEAD_BYTES);

    fn events(names: &str) -> Vec<String> {
        names.chars().map(String::from).collect()
    }

    #[test]
    fn room_is_all_or_none_and_comes_back_only_once_written() {
        let mut queue = Queue::default();
        assert!(!queue.push(events("abc"), false, TWO, 1));
        assert!(queue.push(events("aa"), false, TWO, 1));
        let taken = queue.take();
        assert_eq!((taken.len(), queue.push(events("b"), false, TWO, 2)), (2, false));
        queue.release(&taken[0]);
        assert!(queue.push(events("b"), false, TWO, 3));
        queue.close();
        assert!(!queue.push(events("c"), false, usize::MAX, 4));
    }

    #[test]
    fn a_repeat_is_counted_even_when_full_but_never_into_what_was_taken() {
        let mut queue = Queue::default();
        assert!(queue.push(events("ab"), true, TWO, 1) && queue.push(events("a"), true, TWO, 5));
        let taken: Vec<_> = queue.take().iter().map(|it| (it.count, it.first_ms, it.last_ms)).collect();
        assert_eq!(taken, [(2, 1, 5), (1, 1, 1)]);
        assert!(!queue.push(events("a"), true, TWO, 6));
    }
}
