//! A change to the metadata that is being decided. It reads as the image that it would give.
//!
//! A draft places partitions on lanes. Whether a user may make a change is for its caller to check.

use std::num::NonZero;
use std::ops::{Deref, Range};
use std::sync::{Arc, LazyLock};

use anabranch_protocol::{NodeId, TopicId};

use super::policy::RoleRecord;
use super::quota::QuotaRecord;
use super::record::{BrokerConfigsRecord, Command, Fact, GroupConfigsRecord, LaneRecord, Record, TopicRecord};
use super::users::UserRecord;
use super::{Configs, Image, LaneId, Topic};
use crate::access::{Acl, Identity, Members};
use crate::config::TopicSettings;
use crate::login::Credential;
use crate::throttle::{Entity, Rates};

/// A lane applies on one thread, which keeps about this many cores busy with requests.
const CORES_PER_LANE: usize = 4;
/// Of each durability. More lanes mean more, and smaller, syncs.
const LANES_MAX: usize = 8;

static LANES_WANTED: LazyLock<usize> = LazyLock::new(|| {
    (std::thread::available_parallelism().map_or(1, NonZero::get) / CORES_PER_LANE).clamp(1, LANES_MAX)
});

pub(crate) struct Draft {
    image: Arc<Image>,
    records: Vec<Record>,
}

impl Deref for Draft {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

impl Draft {
    pub(crate) fn new(image: Arc<Image>) -> Self {
        Self { image, records: Vec::new() }
    }

    pub(super) fn into_command(self) -> Option<Command> {
        (!self.records.is_empty()).then(|| Command { based_on: self.version(), records: self.records })
    }

    /// Creates a topic, unless one has that name already. Returns the id of whichever has it now.
    pub(crate) fn create_topic(&mut self, name: &str, partitions: i32, configs: Configs) -> TopicId {
        if let Some(topic) = self.topic(name) {
            return topic.id;
        }
        let (id, cached) = (TopicId::random(), TopicSettings::resolve(self.settings(), &configs).write_caching);
        let lanes = self.place(partitions, cached);
        self.write(Fact::Topic(TopicRecord { id: id.into(), name: name.into(), configs, lanes }));
        id
    }

    pub(crate) fn delete_topic(&mut self, topic: &Topic) {
        self.remove_shadow_topic(topic.id);
        self.write(Fact::TopicDeleted(topic.id.into()));
    }

    /// Grows `topic`, as the draft has it now, to `total` partitions.
    pub(crate) fn add_partitions(&mut self, topic: &Topic, total: i32) {
        let mut record = TopicRecord::from(topic);
        record.lanes.extend(self.place(total - topic.partition_count(), topic.settings.write_caching));
        self.write(Fact::Topic(record));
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

    pub(crate) fn add_acl(&mut self, acl: &Acl) {
        self.write(Fact::Acl(acl.into()));
    }

    pub(crate) fn remove_acl(&mut self, acl: &Acl) {
        self.write(Fact::AclDeleted(acl.into()));
    }

    pub(crate) fn set_role(&mut self, name: &str, members: &Members) {
        self.write(Fact::Role(RoleRecord::new(name, members)));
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

    pub(crate) fn mark_founded(&mut self, id: LaneId) {
        if let Some(lane) = self.lanes().get(&id).filter(|lane| !lane.founded) {
            let replicas = lane.replicas.iter().map(|node| node.0).collect();
            self.write(Fact::Lane(LaneRecord { id: id.0, replicas, cached: lane.cached, founded: true }));
        }
    }

    /// A lane for each of `count` new partitions, in turn, making lanes as they are needed.
    fn place(&mut self, count: i32, cached: bool) -> Vec<u32> {
        let mut ring: Vec<_> = self.lanes().iter().filter(|(_, it)| it.cached == cached).map(|(id, _)| id.0).collect();
        let wanted = ring.len().max(*LANES_WANTED);
        let turns = (self.partition_count()..).take(count.max(0) as usize);
        let lane_for = |turn: usize| {
            if turn % wanted >= ring.len() {
                let id = self.lanes().last_key_value().map_or(0, |(last, _)| last.0 + 1);
                let replicas = vec![self.settings().node_id.0];
                self.write(Fact::Lane(LaneRecord { id, replicas, cached, founded: false }));
                ring.push(id);
            }
            ring[(turn % wanted).min(ring.len() - 1)]
        };
        turns.map(lane_for).collect()
    }

    pub(super) fn write(&mut self, fact: Fact) {
        Arc::make_mut(&mut self.image).replay(fact.clone());
        self.records.push(Record { fact: Some(fact) });
    }
}

/// Lets a test make images without a log.
#[cfg(test)]
impl Draft {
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
        Self { id: topic.id.into(), name: topic.name.to_string(), configs: topic.configs.clone(), lanes }
    }
}
