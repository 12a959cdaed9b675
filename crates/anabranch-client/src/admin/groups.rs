//! Lists, describes and deletes groups.

use anabranch_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DeleteGroupsRequest, DescribeGroupsRequest,
    ListGroupsRequest, describe_groups_response,
};
use anabranch_protocol::{ErrorCode, Message, NodeId};
use futures_util::future::try_join_all;

use super::{Admin, AdminError, only};
use crate::cluster::{CoordinatorKey, Topics};
use crate::partition::of_topic;
use crate::{RequestError, TopicPartition};

const CONSUMER_PROTOCOL: &str = "consumer";

/// A group in a list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its id.
    pub id: String,
    /// The broker that coordinates it.
    pub coordinator: NodeId,
    /// Its state, such as `Stable` or `Empty`, from Kafka 2.6 on.
    pub state: Option<String>,
    /// Its protocol, such as `classic` or `consumer`, from Kafka 3.8 on.
    pub group_type: Option<String>,
    /// What its members are, such as `consumer` or `connect`. It is empty if the group only ever held offsets.
    pub protocol_type: String,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its id.
    pub id: String,
    /// The broker that coordinates it.
    pub coordinator: NodeId,
    /// Its state, such as `Stable` or `Empty`.
    pub state: String,
    /// Its protocol: `classic`, or `consumer` for that of KIP-848.
    pub group_type: String,
    /// What its members are, such as `consumer` or `connect`. It is empty if the group only ever held offsets.
    pub protocol_type: String,
    /// How partitions are shared out, such as `range`. It is empty unless the group has settled on one.
    pub assignor: String,
    /// Its members, by id.
    pub members: Vec<GroupMember>,
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that the coordinator gave it.
    pub id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// Its partitions, in order. `None` if it is not a consumer, or its assignment cannot be read.
    pub assignment: Option<Vec<TopicPartition>>,
}

impl Admin {
    /// Every group that this client may describe, by id. It fails rather than leave out one broker's groups.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>, AdminError> {
        self.run("list the groups".to_owned(), || async {
            let brokers = self.client.cluster().metadata(Topics::Named(&[])).await?.brokers;
            let mut groups = try_join_all(brokers.iter().map(|broker| self.list_groups_at(broker.id))).await?.concat();
            groups.sort_by(|a, b| a.id.cmp(&b.id));
            groups.dedup_by(|a, b| a.id == b.id);
            Ok(groups)
        })
        .await
    }

    /// One group, of the classic or of the newer consumer protocol. A missing one is `GROUP_ID_NOT_FOUND`.
    pub async fn describe_group(&self, group: &str) -> Result<GroupInfo, AdminError> {
        self.run(format!("describe group {group:?}"), || async {
            let coordinator = self.client.cluster().coordinator(CoordinatorKey::Group(group)).await?;
            let mut info = match self.describe_classic_group(coordinator, group).await? {
                Some(info) => info,
                None => self.describe_consumer_group(coordinator, group).await?,
            };
            info.members.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(info)
        })
        .await
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<(), AdminError> {
        let request = |_| DeleteGroupsRequest { groups_names: vec![group.to_owned()] };
        self.run(format!("delete group {group:?}"), || async {
            let result = only(self.coordinator(group).await?.call(0..=3, request).await?.results)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await
    }

    async fn list_groups_at(&self, coordinator: NodeId) -> Result<Vec<GroupListing>, RequestError> {
        let response = self.link(coordinator).call(0..=5, |_| ListGroupsRequest::default()).await?;
        RequestError::check(response.error_code)?;
        let listings = response.groups.into_iter().map(|group| GroupListing {
            id: group.group_id,
            coordinator,
            state: Some(group.group_state).filter(|state| !state.is_empty()),
            group_type: Some(group.group_type.to_ascii_lowercase()).filter(|name| !name.is_empty()),
            protocol_type: group.protocol_type,
        });
        Ok(listings.collect())
    }

    async fn describe_classic_group(
        &self,
        coordinator: NodeId,
        group: &str,
    ) -> Result<Option<GroupInfo>, RequestError> {
        let request = |_| DescribeGroupsRequest { groups: vec![group.to_owned()], ..Default::default() };
        let found = only(self.link(coordinator).call(0..=6, request).await?.groups)?;
        // Before version 6 a missing group is described as dead.
        if found.error_code == ErrorCode::GROUP_ID_NOT_FOUND
            || (!found.error_code.is_error() && found.group_state == "Dead")
        {
            return Ok(None);
        }
        RequestError::check_with(found.error_code, found.error_message)?;
        let are_consumers = found.protocol_type == CONSUMER_PROTOCOL;
        Ok(Some(GroupInfo {
            id: found.group_id,
            coordinator,
            state: found.group_state,
            group_type: "classic".to_owned(),
            protocol_type: found.protocol_type,
            assignor: found.protocol_data,
            members: found.members.into_iter().map(|member| classic_member(member, are_consumers)).collect(),
        }))
    }

    async fn describe_consumer_group(&self, coordinator: NodeId, group: &str) -> Result<GroupInfo, RequestError> {
        let request = |_| ConsumerGroupDescribeRequest { group_ids: vec![group.to_owned()], ..Default::default() };
        let missing = RequestError::refused(ErrorCode::GROUP_ID_NOT_FOUND);
        let found = match self.link(coordinator).call(0..=1, request).await {
            Err(RequestError::Unsupported { .. }) => return Err(missing),
            response => only(response?.groups)?,
        };
        if matches!(found.error_code, ErrorCode::UNSUPPORTED_VERSION | ErrorCode::GROUP_ID_NOT_FOUND) {
            return Err(missing);
        }
        RequestError::check_with(found.error_code, found.error_message)?;
        let members = found.members.into_iter().map(|member| {
            let topics = member.assignment.topic_partitions.into_iter();
            GroupMember {
                id: member.member_id,
                instance_id: member.instance_id,
                client_id: member.client_id,
                host: member.client_host,
                assignment: Some(flatten(topics.map(|topic| (topic.topic_name, topic.partitions)))),
            }
        });
        Ok(GroupInfo {
            id: found.group_id,
            coordinator,
            state: found.group_state,
            group_type: "consumer".to_owned(),
            protocol_type: CONSUMER_PROTOCOL.to_owned(),
            assignor: found.assignor_name,
            members: members.collect(),
        })
    }
}

fn classic_member(member: describe_groups_response::DescribedGroupMember, is_consumer: bool) -> GroupMember {
    let assignment = match member.member_assignment {
        _ if !is_consumer => None,
        bytes if bytes.is_empty() => Some(Vec::new()),
        bytes => ConsumerProtocolAssignment::decode_versioned(bytes).ok().map(|(assignment, _)| {
            flatten(assignment.assigned_partitions.into_iter().map(|topic| (topic.topic, topic.partitions)))
        }),
    };
    GroupMember {
        id: member.member_id,
        instance_id: member.group_instance_id,
        client_id: member.client_id,
        host: member.client_host,
        assignment,
    }
}

fn flatten(topics: impl Iterator<Item = (String, Vec<i32>)>) -> Vec<TopicPartition> {
    let mut partitions: Vec<_> = topics.flat_map(|(topic, indexes)| of_topic(topic, indexes)).collect();
    partitions.sort();
    partitions
}
