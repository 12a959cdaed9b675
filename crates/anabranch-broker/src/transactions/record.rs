//! The records of `__transaction_state`.
//!
//! **Invariant:** keys and values have Kafka's layouts, so its formatter reads them. A key is led by the kind of its
//! record, and a value by its version.

use anabranch_protocol::{DecodeError, EncodeError, Field, Message, ProducerId, Reader, message};
use bytes::Bytes;

use super::transaction::{Phase, Protocol, Transaction};
use crate::coordinator;
use crate::lane::Incarnation;

const KIND: i16 = 0;
const VALUE_VERSION: i16 = 1;
const NEW_PROTOCOL: i16 = 2;

message! {
    struct Key [versions 0..=0] {
        id: String [0..],
    }

    struct Value [versions 0..=1, flexible 1] {
        producer_id: ProducerId [0..],
        producer_epoch: i16 [0..],
        timeout_ms: i32 [0..],
        phase: i8 [0..],
        topics: Option<Vec<ValueTopic>> [0.., null 0..],
        updated_ms: i64 [0..],
        started_ms: i64 [0..],
        former_id: ProducerId [1.., tag 0] = ProducerId::NONE,
        next_id: ProducerId [1.., tag 1] = ProducerId::NONE,
        protocol: i16 [1.., tag 2],
        /// Kafka keeps this only in memory, and so fences a producer whose retry spans a restart. It skips this tag.
        former_epoch: i16 [1.., tag 100] = -1,
    }

    struct ValueTopic {
        name: String [0..],
        partitions: Vec<i32> [0..],
    }
}

/// A transactional id and all that is known of it, or `None` to forget it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record(pub(super) String, pub(super) Option<Transaction>);

impl coordinator::Record for Record {
    fn encode(&self) -> Result<(Bytes, Option<Bytes>), EncodeError> {
        let value = self.1.as_ref().map(|transaction| Value::of(transaction).encode_versioned(VALUE_VERSION));
        Ok((Key { id: self.0.clone() }.encode_versioned(KIND)?, value.transpose()?))
    }

    fn decode(key: Bytes, value: Option<Bytes>) -> Result<Option<Self>, DecodeError> {
        let mut key = Reader::new(key);
        if i16::read(&mut key)? != KIND {
            return Ok(None);
        }
        let Key { id } = Key::read_from(&mut key, 0)?;
        Ok(match coordinator::decode_value::<Value>(value)? {
            Some(value) => value.into_transaction().map(|transaction| Self(id, Some(transaction))),
            None => Some(Self(id, None)),
        })
    }
}

impl Value {
    fn of(transaction: &Transaction) -> Self {
        let Transaction { producer, phase, timeout_ms, started_ms, updated_ms, .. } = *transaction;
        let former = transaction.former.unwrap_or(Incarnation::NONE);
        let topics = transaction.partitions.iter();
        let topics = topics
            .map(|(name, indexes)| ValueTopic { name: name.clone(), partitions: Vec::from_iter(indexes.clone()) });
        Self {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            timeout_ms,
            phase: phase.number(),
            topics: (phase != Phase::Empty).then(|| topics.collect()),
            updated_ms,
            started_ms,
            former_id: if former.id == producer.id { ProducerId::NONE } else { former.id },
            next_id: transaction.next_id.unwrap_or(ProducerId::NONE),
            protocol: if transaction.protocol == Protocol::New { NEW_PROTOCOL } else { 0 },
            former_epoch: former.epoch,
        }
    }

    /// `None` for a state that this release never stores.
    fn into_transaction(self) -> Option<Transaction> {
        let former = Incarnation { id: self.former_id.known().unwrap_or(self.producer_id), epoch: self.former_epoch };
        let topics = self.topics.into_iter().flatten();
        Some(Transaction {
            producer: Incarnation { id: self.producer_id, epoch: self.producer_epoch },
            former: (former.epoch >= 0).then_some(former),
            next_id: self.next_id.known(),
            protocol: Protocol::at(self.protocol, NEW_PROTOCOL),
            phase: Phase::from_number(self.phase)?,
            partitions: topics.map(|topic| (topic.name, topic.partitions.into_iter().collect())).collect(),
            timeout_ms: self.timeout_ms,
            started_ms: self.started_ms,
            updated_ms: self.updated_ms,
        })
    }
}
