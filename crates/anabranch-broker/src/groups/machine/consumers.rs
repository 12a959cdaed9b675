//! What the machine does for consumer groups alone: their two requests, and their records.

use std::mem;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::ConsumerGroupHeartbeatResponse;
use anabranch_protocol::messages::consumer_group_describe_response::DescribedGroup;

use super::GroupMachine;
use crate::groups::consumer::ConsumerRecord;
use crate::groups::membership::Membership;
use crate::groups::{Heartbeat, Matches, Refusal, Step};

impl GroupMachine {
    pub(crate) fn consumer_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        matches: Option<&Matches>,
        step: &mut Step,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        heartbeat.validate(self.rules.image().settings())?;
        let id = &heartbeat.request.group_id;
        let is_new = !self.groups.contains_key(id);
        self.create(id);
        let result =
            self.update(id, |group, rules| group.membership.consumer_heartbeat(heartbeat, matches, rules, step));
        let result = result.unwrap_or_else(|| Err(ErrorCode::GROUP_ID_NOT_FOUND.into()));
        if is_new && result.is_err() {
            self.remove(id);
        }
        result
    }

    pub(crate) fn describe_consumers(&self, ids: &[String]) -> Vec<Result<DescribedGroup, ErrorCode>> {
        let (mut allowance, image) = (self.allowance(), self.rules.image());
        let describe = |id: &String| match self.groups.get(id).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => allowance.spend(group.size_bytes()).map(|()| group.describe(&image)),
            _ => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        };
        ids.iter().map(describe).collect()
    }

    pub(super) fn replay_consumer(&mut self, record: ConsumerRecord) {
        if self.is_loading {
            let id = record.group().to_owned();
            let loading = self.loading_consumers.entry(id.clone()).or_default();
            loading.replay(record);
            if loading.is_empty() {
                self.loading_consumers.remove(&id);
            }
        } else if matches!(record, ConsumerRecord::Epoch(_, None)) && self.is_consumer_group(record.group()) {
            self.remove(record.group());
        }
    }

    pub(super) fn finish_loading_consumers(&mut self, step: &mut Step) {
        for (id, loading) in mem::take(&mut self.loading_consumers) {
            if let Some(consumer) = loading.finish(&id, step) {
                self.create(&id);
                self.update(&id, |group, _| group.membership = Membership::Consumer(consumer));
            }
        }
    }
}
