//! A change to the metadata that is being decided. It reads as the image that it would give.
//!
//! Whether a user may make a change is for its caller to check.

use std::ops::{Deref, Range};
use std::sync::Arc;

use anabranch_protocol::{NodeId, TopicId};

use super::nodes::LaneRecord;
use super::policy::{AclRecord, RoleRecord};
use super::quota::QuotaRecord;
use super::record::{BrokerConfigsRecord, Command, Fact, GroupConfigsRecord, Record, TopicRecord};
use super::users::UserRecord;
use super::{Conditions, Configs, Image, LaneId, LaneInfo, NodeInfo, Topic};
use crate::access::{Acl, Identity, Members};
use crate::config::TopicSettings;
use crate::login::Credential;
use crate::throttle::{Entity, Rates};

pub(crate) struct Draft {
    image: Arc<Image>,
    pub(super) conditions: Arc<Conditions>,
    records: Vec<Record>,
}

impl Deref for Draft {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

impl Draft {
    pub(super) fn under(image: Arc<Image>, conditions: Arc<Conditions>) -> Self {
        Self { image, conditions, records: Vec::new() }
    }

    pub(super) fn into_command(self, process: u64, change: u64) -> Option<Command> {
        let (based_on, records) = (self.version(), self.records);
        (!records.is_empty()).then_some(Command { based_on, records, process, change, versions_skipped: 0 })
    }

    /// Creates a topic with the default number of copies, unless one has that name. Returns the id of whichever has it.
    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32, configs: Configs) -> TopicId {
        let replicas = self.spread(partitions.max(0) as usize, self.default_copies());
        self.create_topic_on(name, &replicas, configs)
    }

    /// The same, with these replicas for each partition.
    pub(crate) fn create_topic_on(&mut self, name: &str, replicas: &[Vec<NodeId>], configs: Configs) -> TopicId {
        if let Some(topic) = self.topic(name) {
            return topic.id;
        }
        let (id, cached) = (TopicId::random(), TopicSettings::resolve(self.settings(), &configs).write_caching);
        let empty = TopicRecord { id: id.into(), name: name.into(), configs, ..TopicRecord::default() };
        self.extend(empty, replicas, cached);
        id
    }

    pub(crate) fn delete_topic(&mut self, topic: &Topic) {
        self.remove_shadow_topic(topic.id);
        self.write(Fact::TopicDeleted(topic.id.into()));
    }

    /// Grows `topic`, as the draft has it now, to `total` partitions with as many copies as its first has.
    pub(crate) fn add_partitions(&mut self, topic: &Topic, total: i32) {
        let copies = topic.destination(0).map_or(1, |lane| self.replicas(lane).len());
        self.add_partitions_on(topic, &self.spread((total - topic.partition_count()).max(0) as usize, copies));
    }

    /// The same, with these replicas for each new partition.
    pub(crate) fn add_partitions_on(&mut self, topic: &Topic, replicas: &[Vec<NodeId>]) {
        self.extend(topic.into(), replicas, topic.settings.write_caching);
    }

    /// Replaces the own settings of `topic`, as the draft has it now.
    pub(crate) fn set_topic_configs(&mut self, topic: &Topic, configs: Configs) {
        self.write(Fact::Topic(TopicRecord { configs, ..topic.into() }));
    }

    /// Replaces the dynamic settings of one broker, or with `None` the defaults of all.
    pub(crate) fn set_broker_configs(&mut self, node: Option<NodeId>, configs: Configs) {
        self.write(Fact::BrokerConfigs(BrokerConfigsRecord { node: node.map(|node| node.0), configs }));
    }

    pub(crate) fn set_group_configs(&mut self, group: &str, configs: Configs) {
        self.write(Fact::GroupConfigs(GroupConfigsRecord { group: group.into(), configs }));
    }

    /// Takes producer ids that nobody will be given again.
    pub(crate) fn take_producer_ids(&mut self, count: i64) -> Range<i64> {
        let first = self.next_producer_id().0;
        self.write(Fact::NextProducerId(first + count));
        first..first + count
    }

    /// `link` is the shadow link that may delete it again, or empty.
    pub(crate) fn add_acl(&mut self, acl: &Acl, link: &str) {
        self.write(Fact::Acl(AclRecord::new(acl, link)));
    }

    pub(crate) fn remove_acl(&mut self, acl: &Acl) {
        self.write(Fact::AclDeleted(acl.into()));
    }

    /// `link` is the shadow link that copies it, or empty.
    pub(crate) fn set_role(&mut self, name: &str, members: &Members, link: &str) {
        self.write(Fact::Role(RoleRecord::new(name, members, link)));
    }

    pub(crate) fn remove_role(&mut self, name: &str) {
        self.write(Fact::RoleDeleted(name.into()));
    }

    pub(crate) fn add_superuser(&mut self, identity: &Identity) {
        self.write(Fact::Superuser(identity.principal()));
    }

    /// Replaces all the quotas of `entity`.
    pub(crate) fn set_quotas(&mut self, entity: &Entity, rates: Rates) {
        self.write(Fact::Quota(QuotaRecord::new(entity, rates)));
    }

    pub(crate) fn set_user(&mut self, name: &str, credentials: &[Credential]) {
        self.write(Fact::User(UserRecord::new(name, credentials)));
    }

    pub(crate) fn remove_user(&mut self, name: &str) {
        self.write(Fact::UserDeleted(name.into()));
    }

    pub(crate) fn set_decoy_key(&mut self, key: String) {
        self.write(Fact::DecoyKey(key));
    }

    pub(crate) fn set_node(&mut self, info: NodeInfo) {
        self.write(Fact::Node(info));
    }

    pub(crate) fn set_lane(&mut self, id: LaneId, lane: &LaneInfo) {
        self.write(Fact::Lane(LaneRecord::new(id, lane)));
    }

    pub(crate) fn mark_founded(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes().get(&id).filter(|lane| !lane.is_founded()) {
            self.set_lane(id, &LaneInfo { founders: Vec::new(), ..lane.clone() });
        }
    }

    fn extend(&mut self, mut topic: TopicRecord, replicas: &[Vec<NodeId>], cached: bool) {
        for lane in self.place(replicas, cached) {
            topic.lanes.push(lane.0);
            topic.epoch_bases.push(self.first_epoch_base(lane));
        }
        self.write(Fact::Topic(topic));
    }

    pub(super) fn write(&mut self, fact: Fact) {
        Arc::make_mut(&mut self.image).replay(fact.clone());
        self.records.push(Record { fact: Some(fact) });
    }
}

/// Lets a test make images without a log.
#[cfg(test)]
impl Draft {
    pub(crate) fn new(image: Arc<Image>) -> Self {
        Self::under(image, Arc::default())
    }

    pub(crate) fn blank(settings: crate::config::Settings) -> Self {
        Self::new(Arc::new(Image::new(settings)))
    }

    pub(crate) fn into_image(mut self) -> Arc<Image> {
        self.write(Fact::Version(self.version() + 1));
        self.image
    }
}

impl From<&Topic> for TopicRecord {
    fn from(topic: &Topic) -> Self {
        let lanes = topic.lanes.iter().map(|lane| lane.0).collect();
        let (configs, epoch_bases) = (topic.configs.clone(), topic.epoch_bases.clone());
        let (moves, pinned) = (topic.moves.clone(), topic.pinned.iter().copied().collect());
        Self { id: topic.id.into(), name: topic.name.to_string(), configs, lanes, epoch_bases, moves, pinned }
    }
}
