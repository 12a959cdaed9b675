//! The node's group coordinator: it sends each request to the machine that holds its group.
//!
//! **Invariant:** a request is queued when its future is first polled, so requests take effect in that order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::messages::describe_groups_response::DescribedGroup;
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::list_groups_response::ListedGroup;
use anabranch_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use anabranch_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use anabranch_protocol::messages::offset_fetch_response::OffsetFetchResponseTopics;
use anabranch_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupResponse, ListGroupsRequest, OffsetCommitRequest,
    SyncGroupRequest, SyncGroupResponse, consumer_group_describe_response,
};
use anabranch_protocol::{ErrorCode, TopicId};
use futures_util::future::join_all;
use tokio::sync::watch;

use super::machine::{GroupCopy, GroupMachine, GroupSummary};
use super::{Heartbeat, Join, Matches, Refusal, Rules};
use crate::coordinator::{Coordinator, Journal, Limits, Part, Reply};
use crate::lane::{Incarnation, Marker, Verified};
use crate::metadata::{Image, Metadata};

/// The memory that all groups and offsets of a node may take.
const STATE_BYTES_MAX: usize = 1 << 30;
const LOAD_WAIT_MAX: Duration = Duration::from_secs(2);

pub(crate) struct Groups {
    pub(super) coordinator: Coordinator<GroupMachine>,
}

impl Groups {
    pub(crate) fn new(journal: Arc<dyn Journal>, metadata: watch::Receiver<Arc<Image>>) -> Self {
        let settings = metadata.borrow().settings().clone();
        let rules = Rules {
            initial_rebalance_delay: Duration::from_millis(settings.group_initial_rebalance_delay_ms.into()),
            session_timeouts_ms: settings.group_min_session_timeout_ms..=settings.group_max_session_timeout_ms,
            members_max: settings.group_max_size,
            offset_metadata_len_max: settings.offset_metadata_max_bytes,
            offset_retention_ms: i64::from(settings.offsets_retention_minutes) * 60_000,
            metadata,
        };
        let limits = Limits {
            write_wait_max: Duration::from_millis(settings.offsets_commit_timeout_ms.into()),
            load_wait_max: LOAD_WAIT_MAX,
            state_bytes_max: STATE_BYTES_MAX,
        };
        Self { coordinator: Coordinator::new(journal, limits, move || GroupMachine::new(rules.clone())) }
    }

    pub(crate) async fn join(&self, join: Join) -> Result<JoinGroupResponse, ErrorCode> {
        let id = named(&join.request.group_id)?.to_owned();
        self.coordinator.run_deferred(&id, |groups, step, responder| groups.join(join, responder, step)).await
    }

    pub(crate) async fn sync(&self, request: SyncGroupRequest) -> Result<SyncGroupResponse, ErrorCode> {
        let id = named(&request.group_id)?.to_owned();
        self.coordinator.run_deferred(&id, move |groups, step, responder| groups.sync(&request, responder, step)).await
    }

    pub(crate) async fn heartbeat(&self, request: HeartbeatRequest) -> Result<(), ErrorCode> {
        let id = named(&request.group_id)?.to_owned();
        self.coordinator.run(&id, move |groups, step| groups.heartbeat(&request, step)).await?
    }

    pub(crate) async fn consumer_heartbeat(
        &self,
        heartbeat: Arc<Heartbeat>,
        matches: Option<Matches>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = heartbeat.request.group_id.clone();
        self.coordinator
            .run(&id, move |groups, step| groups.consumer_heartbeat(&heartbeat, matches.as_ref(), step))
            .await?
    }

    /// Gives one code for each of `leavers`.
    pub(crate) async fn leave(&self, id: &str, leavers: Vec<MemberIdentity>) -> Result<Vec<ErrorCode>, ErrorCode> {
        let group = named(id)?.to_owned();
        self.coordinator.run(id, move |groups, step| groups.leave(&group, &leavers, step)).await
    }

    /// Gives one code for each partition. Each topic must exist, and have both its name and its id.
    pub(crate) async fn commit(
        &self,
        request: OffsetCommitRequest,
        knows_member_epochs: bool,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let id = request.group_id.clone();
        self.coordinator.run(&id, move |groups, step| groups.commit(request, knows_member_epochs, step)).await?
    }

    /// The same for offsets that count only once `producer`'s transaction commits.
    pub(crate) async fn commit_in_transaction(
        &self,
        request: OffsetCommitRequest,
        producer: Incarnation,
        verified: Verified,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let id = request.group_id.clone();
        let committed = self.coordinator.run(&id, move |groups, step| {
            step.part = Some(Part::Writes(producer, verified));
            groups.commit(request, true, step)
        });
        committed.await?
    }

    /// Stores what a shadow link has read at its source, where that differs. Gives the groups that failed, and why.
    pub(crate) async fn copy_offsets(&self, copies: Vec<GroupCopy>, metadata: &Metadata) -> Vec<(String, ErrorCode)> {
        let ids: Vec<_> = copies.iter().map(|copy| copy.group.clone()).collect();
        let planned = self.coordinator.run_each(
            copies,
            |copy| &copy.group,
            |groups, step, copies| copies.into_iter().map(|copy| groups.plan_copy(copy, step)).collect(),
        );
        let (mut plans, mut failed) = (Vec::new(), Vec::new());
        for (id, planned) in ids.into_iter().zip(planned.await) {
            match planned {
                Ok(plan) => plans.extend((!plan.changes.is_empty()).then_some(plan)),
                Err(code) => failed.push((id, code)),
            }
        }
        if !plans.is_empty() {
            metadata.catch_up().await;
        }
        let ids: Vec<_> = plans.iter().map(|plan| plan.group.clone()).collect();
        let copied = plans.into_iter().map(|plan| {
            let id = plan.group.clone();
            self.coordinator.run(&id, move |groups, step| groups.copy(plan, step))
        });
        let outcomes = ids.into_iter().zip(join_all(copied).await);
        failed.extend(outcomes.filter_map(|(id, outcome)| Some((id, outcome.flatten().err()?))));
        failed
    }

    /// Queues `marker` at once for one partition of `__consumer_offsets`.
    pub(crate) fn end_transaction(&self, partition: i32, marker: Marker, verified: Verified) -> Reply<()> {
        self.coordinator.run_on(Some(partition), move |_, step| step.part = Some(Part::Ends(marker, verified)))
    }

    /// Takes the offsets in one partition of `__consumer_offsets` back to `limits`, by topic and partition.
    pub(crate) fn clamp(&self, partition: i32, limits: BTreeMap<String, Vec<i64>>) -> Reply<()> {
        self.coordinator.run_on(Some(partition), move |groups, step| groups.clamp(&limits, step))
    }

    /// Each topic must have its name.
    pub(crate) async fn fetch(
        &self,
        requests: Vec<OffsetFetchRequestGroup>,
        require_stable: bool,
        image: Arc<Image>,
    ) -> Vec<Result<Vec<OffsetFetchResponseTopics>, ErrorCode>> {
        let id_of_topic = move |name: &str| image.topic(name).map_or(TopicId::NONE, |topic| topic.id);
        let fetched = self.coordinator.run_each(
            requests,
            |request| &request.group_id,
            move |groups, _, requests| match require_stable {
                true => groups.fetch_stable(requests, id_of_topic),
                false => groups.fetch(requests, id_of_topic),
            },
        );
        fetched.await.into_iter().map(Result::flatten).collect()
    }

    /// Gives one code for each topic.
    pub(crate) async fn delete_offsets(
        &self,
        id: &str,
        topics: Vec<OffsetDeleteRequestTopic>,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let group = named(id)?.to_owned();
        self.coordinator.run(id, move |groups, step| groups.delete_offsets(&group, &topics, step)).await?
    }

    /// No id may occur twice.
    pub(crate) async fn delete(&self, ids: Vec<String>) -> Vec<Result<ErrorCode, ErrorCode>> {
        let deleted = self.coordinator.run_each(
            ids,
            |id| id,
            |groups, step, ids| ids.iter().map(|id| groups.delete_group(id, step)).collect(),
        );
        deleted.await
    }

    pub(crate) async fn describe(&self, ids: Vec<String>) -> Vec<Result<DescribedGroup, ErrorCode>> {
        let described = self.coordinator.run_each(ids, |id| id, |groups, _, ids| groups.describe(&ids));
        described.await.into_iter().map(Result::flatten).collect()
    }

    pub(crate) async fn describe_consumers(
        &self,
        ids: Vec<String>,
    ) -> Vec<Result<consumer_group_describe_response::DescribedGroup, ErrorCode>> {
        let described = self.coordinator.run_each(ids, |id| id, |groups, _, ids| groups.describe_consumers(&ids));
        described.await.into_iter().map(Result::flatten).collect()
    }

    /// The groups that this node coordinates. It fails rather than leave out those that are still loading.
    pub(crate) async fn list(&self, filters: ListGroupsRequest) -> Result<Vec<ListedGroup>, ErrorCode> {
        let filters = Arc::new(filters);
        let list =
            move |groups: &mut GroupMachine, _: &mut _| groups.list(&filters.states_filter, &filters.types_filter);
        self.coordinator.gather(list).await
    }

    /// The state and offsets of each group that this node coordinates, from memory.
    pub(crate) async fn summarize(&self) -> Vec<GroupSummary> {
        let summaries = join_all(self.coordinator.run_everywhere(|groups, _| groups.summarize())).await;
        summaries.into_iter().flatten().flatten().collect()
    }
}

/// A group with members needs a name. One that only holds offsets does not, for old clients' sake.
fn named(id: &str) -> Result<&str, ErrorCode> {
    if id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(id) }
}
