//! A fetch session with one broker (KIP-227): after a first full request, only what changed is sent.
//!
//! **Invariant:** while `epoch` is above 0, the broker's copy of the session equals `wanted`.

use std::collections::BTreeMap;

use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use anabranch_protocol::messages::{FetchRequest, FetchResponse};

use crate::partition::by_topic;
use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, TopicPartition};

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// What is asked of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) topic_id: Option<TopicId>,
    pub(super) leader_epoch: Option<LeaderEpoch>,
    pub(super) offset: Offset,
    pub(super) bytes_max: usize,
}

#[derive(Debug, Default)]
pub(super) struct Session {
    /// 0 if the broker keeps none.
    id: i32,
    epoch: i32,
    /// What the latest request asked for, in full.
    pub(super) wanted: BTreeMap<TopicPartition, Wanted>,
}

impl Session {
    pub(super) fn is_unchanged(&self, wanted: &[(TopicPartition, Wanted)]) -> bool {
        wanted.len() == self.wanted.len() && wanted.iter().all(|(partition, it)| self.wanted.get(partition) == Some(it))
    }

    /// Makes the next request a full one, to which the broker answers for every partition.
    pub(super) fn reopen(&mut self) {
        self.epoch = OPENING_EPOCH;
    }

    /// The request for `wanted`, in that order. Its limits are for the caller to fill in.
    pub(super) fn request(&mut self, wanted: Vec<(TopicPartition, Wanted)>) -> FetchRequest {
        let before = std::mem::replace(&mut self.wanted, wanted.iter().cloned().collect());
        // A session knows its topics either all by id or all by name, and an id never changes.
        let lacks_ids = |all: &BTreeMap<TopicPartition, Wanted>| all.values().any(|it| it.topic_id.is_none());
        let has_other_id =
            |(partition, it): &(_, Wanted)| before.get(partition).is_some_and(|old| old.topic_id != it.topic_id);
        if lacks_ids(&before) != lacks_ids(&self.wanted) || wanted.iter().any(has_other_id) {
            self.reopen();
        }
        let is_full = self.epoch == OPENING_EPOCH;

        let changed = wanted.iter().filter(|(partition, it)| is_full || before.get(partition) != Some(it));
        let topics = by_topic(changed.map(|(partition, it)| (partition, (partition.partition(), it))));
        let topics = topics.into_iter().map(|(topic, partitions)| FetchTopic {
            topic,
            topic_id: partitions[0].1.topic_id.unwrap_or_default(),
            partitions: partitions.into_iter().map(|(index, it)| fetch_partition(index, it)).collect(),
        });
        let dropped = before.iter().filter(|(partition, _)| !is_full && !self.wanted.contains_key(partition));
        let forgotten = by_topic(dropped.map(|(partition, it)| (partition, (partition.partition(), it))));
        let forgotten = forgotten.into_iter().map(|(topic, partitions)| ForgottenTopic {
            topic,
            topic_id: partitions[0].1.topic_id.unwrap_or_default(),
            partitions: partitions.into_iter().map(|(index, _)| index).collect(),
        });
        FetchRequest {
            session_id: self.id,
            session_epoch: self.epoch,
            topics: topics.collect(),
            forgotten_topics_data: forgotten.collect(),
            ..FetchRequest::default()
        }
    }

    pub(super) fn handle(&mut self, response: &FetchResponse) {
        (self.id, self.epoch) = match response.error_code {
            ErrorCode::NONE if response.session_id != 0 => {
                (response.session_id, self.epoch.checked_add(1).unwrap_or(1))
            }
            ErrorCode::NONE | ErrorCode::FETCH_SESSION_ID_NOT_FOUND => (0, OPENING_EPOCH),
            _ => (self.id, OPENING_EPOCH),
        };
    }

    /// The request that frees the broker's slot, if it keeps one.
    pub(super) fn close(&mut self) -> Option<FetchRequest> {
        let session_id = std::mem::take(self).id;
        (session_id != 0).then(|| FetchRequest { session_id, session_epoch: CLOSING_EPOCH, ..FetchRequest::default() })
    }
}

fn fetch_partition(partition: i32, wanted: &Wanted) -> FetchPartition {
    FetchPartition {
        partition,
        current_leader_epoch: wanted.leader_epoch.unwrap_or(LeaderEpoch::NONE),
        fetch_offset: wanted.offset,
        partition_max_bytes: wanted.bytes_max as i32,
        ..FetchPartition::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_are_sent_until_the_broker_loses_the_session() {
        let mut session = Session::default();
        let mut fetch = |offsets: &[(i32, i64)], error_code, session_id| {
            let wanted = |offset| Wanted { topic_id: None, leader_epoch: None, offset: Offset(offset), bytes_max: 1 };
            let request =
                session.request(offsets.iter().map(|&(at, it)| (TopicPartition::new("a", at), wanted(it))).collect());
            session.handle(&FetchResponse { error_code, session_id, ..Default::default() });
            let sent: Vec<_> = request.topics.iter().flat_map(|it| &it.partitions).map(|it| it.partition).collect();
            let forgotten: Vec<_> = request.forgotten_topics_data.iter().flat_map(|it| &it.partitions).collect();
            format!("{}/{} {sent:?} {forgotten:?}", request.session_id, request.session_epoch)
        };
        assert_eq!(fetch(&[(0, 0), (1, 0), (2, 0)], ErrorCode::NONE, 7), "0/0 [0, 1, 2] []");
        assert_eq!(fetch(&[(0, 0), (1, 5)], ErrorCode::NONE, 7), "7/1 [1] [2]");
        assert_eq!(fetch(&[(0, 0), (1, 5)], ErrorCode::INVALID_FETCH_SESSION_EPOCH, 0), "7/2 [] []");
        assert_eq!(fetch(&[(0, 0), (1, 5)], ErrorCode::NONE, 8), "7/0 [0, 1] []");
        assert_eq!(fetch(&[(0, 0)], ErrorCode::FETCH_SESSION_ID_NOT_FOUND, 0), "8/1 [] [1]");
        assert_eq!(fetch(&[(0, 0)], ErrorCode::NONE, 0), "0/0 [0] []");
        assert_eq!(fetch(&[(0, 0)], ErrorCode::NONE, 9), "0/0 [0] []");
        assert_eq!(session.close().map(|request| (request.session_id, request.session_epoch)), Some((9, -1)));
    }
}
