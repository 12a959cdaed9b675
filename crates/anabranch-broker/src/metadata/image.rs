//! The metadata at one moment, with the settings that follow from it on this node.
//!
//! **Invariant:** what it says changes only by [`Image::replay`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use anabranch_protocol::{NodeId, ProducerId, TopicId};
use foldhash::HashMap;

use super::operations::Operations;
use super::record::{Fact, TopicRecord};
use super::roster::Roster;
use super::shadows::Shadows;
use super::{LaneId, LaneInfo, Move, NodeInfo, policy};
use crate::access::Policy;
use crate::config::{AUDIT_TOPIC, GroupSettings, Settings, TopicSettings};
use crate::login::Users;
use crate::metrics::Traffic;
use crate::raft_id::RaftId;
use crate::throttle::Quotas;

/// Settings as a user gave them.
pub(crate) type Configs = BTreeMap<String, String>;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state"];
static NO_CONFIGS: Configs = Configs::new();

#[derive(Clone, Debug)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    /// The topic's own settings.
    pub(crate) configs: Configs,
    /// What those and this broker's defaults come to.
    pub(crate) settings: TopicSettings,
    /// The lane of each partition.
    pub(crate) lanes: Vec<LaneId>,
    /// Each partition's leader epoch is its lane's term plus this. On one lane it only rises.
    pub(crate) epoch_bases: Vec<i64>,
    /// The partitions that are on their way to another lane.
    pub(crate) moves: BTreeMap<i32, Move>,
    /// The partitions whose replicas a user chose.
    pub(crate) pinned: BTreeSet<i32>,
    /// This node's counters, which last as long as the topic.
    pub(crate) traffic: Arc<Traffic>,
}

impl Topic {
    pub(crate) fn partition_count(&self) -> i32 {
        self.lanes.len() as i32
    }

    /// The lane of partition `index`, if the topic has such a partition.
    pub(crate) fn lane(&self, index: i32) -> Option<LaneId> {
        self.lanes.get(usize::try_from(index).ok()?).copied()
    }

    pub(crate) fn epoch_base(&self, index: i32) -> Option<i64> {
        self.epoch_bases.get(usize::try_from(index).ok()?).copied()
    }

    /// Whether it is a coordinator's or the audit log, which clients may read but not write.
    pub(crate) fn is_internal(&self) -> bool {
        Self::is_internal_name(&self.name)
    }

    pub(crate) fn is_internal_name(name: &str) -> bool {
        INTERNAL_TOPICS.contains(&name) || name == AUDIT_TOPIC
    }

    pub(crate) fn is_audit_log(&self) -> bool {
        &*self.name == AUDIT_TOPIC
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Image {
    version: u64,
    settings: Arc<Settings>,
    topics_by_name: BTreeMap<Arc<str>, Arc<Topic>>,
    topics_by_id: HashMap<TopicId, Arc<Topic>>,
    partition_count: usize,
    nodes: Arc<BTreeMap<NodeId, NodeInfo>>,
    pub(super) roster: Arc<Roster>,
    lanes: BTreeMap<LaneId, LaneInfo>,
    next_lane: LaneId,
    broker_configs: BTreeMap<Option<NodeId>, Configs>,
    group_configs: Arc<BTreeMap<String, Configs>>,
    next_producer_id: ProducerId,
    pub(super) operations: Operations,
    policy: Arc<Policy>,
    quotas: Arc<Quotas>,
    shadows: Arc<Shadows>,
    users: Arc<Users>,
}

impl Image {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            version: 0,
            policy: policy::initial(&settings),
            users: Arc::default(),
            settings: Arc::new(settings),
            topics_by_name: BTreeMap::new(),
            topics_by_id: HashMap::default(),
            partition_count: 0,
            quotas: Arc::default(),
            shadows: Arc::default(),
            nodes: Arc::default(),
            roster: Arc::default(),
            lanes: BTreeMap::new(),
            next_lane: LaneId(0),
            broker_configs: BTreeMap::new(),
            group_configs: Arc::default(),
            next_producer_id: ProducerId(0),
            operations: Operations::default(),
        }
    }

    /// Counts the changes so far.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// This node's settings, with the dynamic ones.
    pub(crate) fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics_by_name.get(name)
    }

    pub(crate) fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics_by_id.get(&id)
    }

    /// Every topic, by name.
    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics_by_name.values()
    }

    /// The topics whose names do not come before `first`, by name.
    pub(crate) fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.topics_by_name.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, topic)| topic)
    }

    /// The partitions of all topics.
    pub(crate) fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Every node of the cluster, alive or not.
    pub(crate) fn nodes(&self) -> &BTreeMap<NodeId, NodeInfo> {
        &self.nodes
    }

    pub(crate) fn raft_id(&self, node: NodeId) -> Option<RaftId> {
        self.nodes.get(&node).map(NodeInfo::raft_id)
    }

    pub(crate) fn lanes(&self) -> &BTreeMap<LaneId, LaneInfo> {
        &self.lanes
    }

    /// Every lower id is that of a lane, or of one that was removed.
    pub(crate) fn next_lane(&self) -> LaneId {
        self.next_lane
    }

    /// The nodes that should hold the partitions of `lane`.
    pub(crate) fn replicas(&self, lane: LaneId) -> &[NodeId] {
        self.lanes.get(&lane).map_or(&[], |lane| &lane.replicas)
    }

    /// The dynamic settings of one broker, or with `None` the defaults of all.
    pub(crate) fn broker_configs(&self, node: Option<NodeId>) -> &Configs {
        self.broker_configs.get(&node).unwrap_or(&NO_CONFIGS)
    }

    /// A group's own settings. The group need not exist.
    pub(crate) fn group_configs(&self, group: &str) -> &Configs {
        self.group_configs.get(group).unwrap_or(&NO_CONFIGS)
    }

    pub(crate) fn group_settings(&self, group: &str) -> GroupSettings {
        GroupSettings::resolve(&self.settings, self.group_configs(group))
    }

    /// The groups that have settings of their own.
    pub(crate) fn configured_groups(&self) -> impl ExactSizeIterator<Item = &String> {
        self.group_configs.keys()
    }

    /// The ACLs and roles.
    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub(crate) fn users(&self) -> &Arc<Users> {
        &self.users
    }

    pub(crate) fn shadows(&self) -> &Shadows {
        &self.shadows
    }

    pub(crate) fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    pub(super) fn replay(&mut self, fact: Fact) {
        match fact {
            Fact::Version(version) => self.version = version,
            Fact::Topic(TopicRecord { id, name, configs, lanes, epoch_bases, moves, pinned }) => {
                let traffic = self.remove_topic(id.get()).map(|topic| topic.traffic.clone()).unwrap_or_default();
                let settings = TopicSettings::resolve(&self.settings, &configs);
                let lanes = lanes.into_iter().map(LaneId).collect();
                let (id, name, pinned) = (id.get(), name.into(), pinned.into_iter().collect());
                self.insert_topic(Topic { id, name, configs, settings, lanes, epoch_bases, moves, pinned, traffic });
            }
            Fact::TopicDeleted(id) => drop(self.remove_topic(id.get())),
            Fact::Node(info) => drop(Arc::make_mut(&mut self.nodes).insert(info.raft_id().node, info)),
            Fact::Lane(lane) => drop(self.lanes.insert(LaneId(lane.id), lane.into_lane())),
            Fact::NodeRemoved(node) => drop(Arc::make_mut(&mut self.nodes).remove(&NodeId(node))),
            Fact::Roster(roster) => self.roster = Arc::new(roster),
            Fact::LaneRemoved(id) => drop(self.lanes.remove(&LaneId(id))),
            Fact::NextLane(id) => self.next_lane = LaneId(id),
            Fact::BrokerConfigs(record) => {
                self.broker_configs.insert(record.node.map(NodeId), record.configs);
                self.resolve_settings();
            }
            Fact::Quota(quota) => Arc::make_mut(&mut self.quotas).set(quota.entity(), quota.rates()),
            Fact::GroupConfigs(record) => {
                let groups = Arc::make_mut(&mut self.group_configs);
                groups.remove(&record.group);
                groups.extend((!record.configs.is_empty()).then_some((record.group, record.configs)));
            }
            Fact::Link(record) => Arc::make_mut(&mut self.shadows).set_link(&record),
            Fact::LinkDeleted(name) => Arc::make_mut(&mut self.shadows).remove_link(&name),
            Fact::ShadowTopic(topic) => Arc::make_mut(&mut self.shadows).set_topic(topic),
            Fact::ShadowTopicDeleted(id) => Arc::make_mut(&mut self.shadows).remove_topic(id.get()),
            Fact::Operations(operations) => self.operations = operations,
            Fact::NextProducerId(id) => self.next_producer_id = ProducerId(id),
            Fact::Acl(record) => record.add_to(self.policy_mut()),
            Fact::AclDeleted(record) => record.remove_from(self.policy_mut()),
            Fact::Role(role) => role.set_in(self.policy_mut()),
            Fact::RoleDeleted(name) => policy::remove_role(self.policy_mut(), &name),
            Fact::Superuser(principal) => drop(self.policy_mut().superusers.insert(principal)),
            Fact::User(user) => Arc::make_mut(&mut self.users).set(&user.name, user.credentials()),
            Fact::UserDeleted(name) => Arc::make_mut(&mut self.users).set(&name, Vec::new()),
            Fact::DecoyKey(key) => Arc::make_mut(&mut self.users).set_decoy_key(key),
        }
    }

    /// For an image that was replayed from nothing, and takes the place of `former`. Connections keep what they know of
    /// their rights for as long as the policy's version is the same.
    pub(super) fn succeed(&mut self, former: &Self) {
        Arc::make_mut(&mut self.policy).version = former.policy.version + 1;
    }

    fn policy_mut(&mut self) -> &mut Policy {
        let policy = Arc::make_mut(&mut self.policy);
        policy.version += 1;
        policy
    }

    fn resolve_settings(&mut self) {
        let own = self.broker_configs(Some(self.settings.node_id));
        self.settings = Arc::new(self.settings.with_overrides(self.broker_configs(None), own));
        self.partition_count = 0;
        for topic in std::mem::take(&mut self.topics_by_name).into_values() {
            let settings = TopicSettings::resolve(&self.settings, &topic.configs);
            self.insert_topic(Topic { settings, ..Topic::clone(&topic) });
        }
    }

    fn insert_topic(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.partition_count += topic.lanes.len();
        self.topics_by_name.insert(topic.name.clone(), topic.clone());
        self.topics_by_id.insert(topic.id, topic);
    }

    fn remove_topic(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = self.topics_by_id.remove(&id)?;
        self.partition_count -= topic.lanes.len();
        self.topics_by_name.remove(&topic.name)
    }
}
