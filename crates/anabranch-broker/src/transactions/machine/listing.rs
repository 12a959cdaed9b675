//! What admin tools are told of transactional ids.

use anabranch_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use anabranch_protocol::messages::list_transactions_response::TransactionState as Listed;
use anabranch_protocol::{ErrorCode, ProducerId};
use foldhash::HashSet;

use super::TransactionMachine;

/// Which ids to list. An empty set lets all through.
#[derive(Default)]
pub(crate) struct Filter {
    pub(crate) states: HashSet<String>,
    pub(crate) producers: HashSet<ProducerId>,
    pub(crate) older_than_ms: Option<i64>,
}

impl TransactionMachine {
    pub(crate) fn describe(&self, id: &str) -> Result<TransactionState, ErrorCode> {
        let known = self.current(id).ok_or(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND)?;
        let topics = known.partitions.iter();
        Ok(TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id: id.to_owned(),
            transaction_state: known.phase.name().to_owned(),
            transaction_timeout_ms: known.timeout_ms,
            transaction_start_time_ms: known.started_ms,
            producer_id: known.producer.id,
            producer_epoch: known.producer.epoch,
            topics: topics
                .map(|(topic, indexes)| TopicData { topic: topic.clone(), partitions: Vec::from_iter(indexes.clone()) })
                .collect(),
        })
    }

    pub(crate) fn list(&self, filter: &Filter, now_ms: i64) -> Vec<Listed> {
        let listed = |id: &String| {
            let known = self.current(id)?;
            let (producer_id, state) = (known.producer.id, known.phase.name());
            let passes = (filter.states.is_empty() || filter.states.contains(state))
                && (filter.producers.is_empty() || filter.producers.contains(&producer_id))
                && filter.older_than_ms.is_none_or(|age_ms| now_ms.saturating_sub(known.started_ms) > age_ms);
            passes.then(|| Listed { transactional_id: id.clone(), producer_id, transaction_state: state.to_owned() })
        };
        self.stored.keys().filter_map(listed).collect()
    }
}
