//! What is known of one transactional id: who holds it, and how far its transaction has got.
//!
//! **Invariant:** no producer is given the epoch `i16::MAX`, so the markers that fence it always have one to carry.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::{ErrorCode, ProducerId};

use super::Place;
use crate::lane::Incarnation;

/// What an id costs beyond its strings, and a topic or a partition of its transaction.
const ID_BYTES: usize = 384;
const TOPIC_BYTES: usize = 128;
const PARTITION_BYTES: usize = 16;

/// The start of a transaction that has not begun.
pub(super) const NO_TIME: i64 = -1;

/// Which protocol a request speaks, by its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The producer adds partitions before it writes, and keeps its epoch.
    Old,
    /// KIP-890: a write adds its partition, and each transaction has its own epoch.
    New,
}

impl Protocol {
    /// The protocol of a request at `version`, if the new one starts at `since`.
    pub(crate) fn at(version: i16, since: i16) -> Self {
        if version >= since { Self::New } else { Self::Old }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Empty,
    Ongoing,
    /// Decided, but some markers may be missing.
    Ending {
        commits: bool,
    },
    Ended {
        commits: bool,
    },
}

impl Phase {
    /// Kafka's names. A state's position is its number in a record, and the last two are never stored.
    pub(crate) const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];

    pub(super) fn number(self) -> i8 {
        match self {
            Self::Empty => 0,
            Self::Ongoing => 1,
            Self::Ending { commits } => 3 - i8::from(commits),
            Self::Ended { commits } => 5 - i8::from(commits),
        }
    }

    pub(super) fn from_number(number: i8) -> Option<Self> {
        match number {
            0 => Some(Self::Empty),
            1 => Some(Self::Ongoing),
            2 | 3 => Some(Self::Ending { commits: number == 2 }),
            4 | 5 => Some(Self::Ended { commits: number == 4 }),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES[self.number() as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transaction {
    /// While it is ending, this is what its markers carry.
    pub(super) producer: Incarnation,
    /// What the same producer was before, and may still think it is: its answer was lost, or its transaction timed out.
    pub(super) former: Option<Incarnation>,
    /// The id that takes over once this ending is done, since the epochs are used up.
    pub(super) next_id: Option<ProducerId>,
    pub(super) protocol: Protocol,
    pub(super) phase: Phase,
    pub(super) partitions: BTreeMap<String, BTreeSet<i32>>,
    pub(super) timeout_ms: i32,
    pub(super) started_ms: i64,
    pub(super) updated_ms: i64,
}

impl Transaction {
    pub(super) fn empty(producer: Incarnation, former: Option<Incarnation>, timeout_ms: i32, now_ms: i64) -> Self {
        Self {
            producer,
            former,
            next_id: None,
            protocol: Protocol::Old,
            phase: Phase::Empty,
            partitions: BTreeMap::new(),
            timeout_ms,
            started_ms: NO_TIME,
            updated_ms: now_ms,
        }
    }

    /// Who may begin the next transaction.
    pub(super) fn holder(&self) -> Incarnation {
        self.next_id.map_or(self.producer, |id| Incarnation { id, epoch: 0 })
    }

    pub(super) fn check_holder(&self, asking: Incarnation) -> Result<(), ErrorCode> {
        let holder = self.holder();
        if asking.id != holder.id {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        } else if asking.epoch != holder.epoch || asking.epoch == i16::MAX {
            Err(ErrorCode::PRODUCER_FENCED)
        } else {
            Ok(())
        }
    }

    pub(super) fn includes(&self, (topic, index): &Place) -> bool {
        self.phase == Phase::Ongoing && self.partitions.get(topic).is_some_and(|indexes| indexes.contains(index))
    }

    pub(super) fn places(&self) -> Vec<Place> {
        self.partitions
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.clone(), index)))
            .collect()
    }

    /// Aborts it, with an epoch that shuts its producer out.
    pub(super) fn fenced(&self, former: Option<Incarnation>, now_ms: i64) -> Self {
        let producer = Incarnation { epoch: self.producer.epoch.saturating_add(1), ..self.producer };
        Self { producer, former, phase: Phase::Ending { commits: false }, updated_ms: now_ms, ..self.clone() }
    }

    /// What it is once all its markers are written.
    pub(super) fn marked(&self) -> Self {
        let phase = Phase::Ended { commits: self.phase == Phase::Ending { commits: true } };
        Self { producer: self.holder(), next_id: None, phase, partitions: BTreeMap::new(), ..*self }
    }

    pub(super) fn size_bytes(&self, id: &str) -> usize {
        let topics = self.partitions.iter();
        let bytes = topics.map(|(topic, indexes)| TOPIC_BYTES + topic.len() + PARTITION_BYTES * indexes.len());
        ID_BYTES + id.len() + bytes.sum::<usize>()
    }
}
