//! A fetch session with one broker of the source, so that a request and its answer name only the partitions that moved.

use std::ops::RangeInclusive;

use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use anabranch_protocol::messages::{FetchRequest, FetchResponse};
use anabranch_protocol::{ErrorCode, TopicId};

use super::Target;
use super::flow::Flow;
use crate::metadata::link_spec::ClientOptions;

/// Version 5 is the first to give the log's start.
const BY_NAME: RangeInclusive<i16> = 5..=12;
/// The broker then checks the topic's id at every fetch.
const BY_ID: RangeInclusive<i16> = 5..=17;
const OPENING_EPOCH: i32 = 0;

#[derive(Default)]
pub(super) struct Session {
    id: i32,
    epoch: i32,
    /// Without a session the broker serves partitions in the order asked, so each request starts elsewhere.
    rotation: usize,
}

impl Session {
    /// The next request names every partition, and replaces the session.
    pub(super) fn reopen(&mut self) {
        self.epoch = OPENING_EPOCH;
    }

    /// It reads uncommitted records, since one open transaction would otherwise hold back all behind it.
    pub(super) fn request<'a>(
        &mut self,
        flows: impl Iterator<Item = (&'a Target, &'a mut Flow)>,
        options: &ClientOptions,
        bytes_max: u32,
    ) -> (RangeInclusive<i16>, FetchRequest) {
        let (mut topics, mut has_ids) = (Vec::<FetchTopic>::new(), true);
        for (Target { key: (name, index), shadow, .. }, flow) in flows {
            let (topic_id, fetch_offset) = (shadow.source_topic_id.get(), flow.fetch_offset());
            has_ids &= topic_id != TopicId::NONE;
            if flow.told.replace(fetch_offset) == Some(fetch_offset) && self.epoch != OPENING_EPOCH {
                continue;
            }
            let partition = FetchPartition {
                partition: *index,
                current_leader_epoch: flow.leader_epoch,
                fetch_offset,
                partition_max_bytes: options.fetch_partition_max_bytes as i32,
                ..Default::default()
            };
            match topics.last_mut().filter(|last| last.topic == **name) {
                Some(topic) => topic.partitions.push(partition),
                None => topics.push(FetchTopic { topic: name.to_string(), topic_id, partitions: vec![partition] }),
            }
        }
        if self.epoch == OPENING_EPOCH && !topics.is_empty() {
            let (turn, count) = (self.rotation, topics.len());
            topics.rotate_left(turn % count);
            for FetchTopic { partitions, .. } in &mut topics {
                let places = turn / count % partitions.len();
                partitions.rotate_left(places);
            }
            self.rotation = turn.wrapping_add(1);
        }
        let request = FetchRequest {
            max_wait_ms: options.fetch_wait_max_ms as i32,
            min_bytes: options.fetch_min_bytes.min(bytes_max) as i32,
            max_bytes: bytes_max as i32,
            session_id: self.id,
            session_epoch: self.epoch,
            topics,
            ..Default::default()
        };
        (if has_ids { BY_ID } else { BY_NAME }, request)
    }

    /// Says whether `response` has anything to read. An error is one that a new session would not cure.
    pub(super) fn note(&mut self, response: &FetchResponse) -> Result<bool, ErrorCode> {
        match response.error_code {
            ErrorCode::NONE => {
                self.id = response.session_id;
                self.epoch = if self.id == 0 { OPENING_EPOCH } else { self.epoch.checked_add(1).unwrap_or(1) };
                Ok(true)
            }
            ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH
                if self.epoch != OPENING_EPOCH =>
            {
                self.reopen();
                Ok(false)
            }
            code => Err(code),
        }
    }
}
