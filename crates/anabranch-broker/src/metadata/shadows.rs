//! Shadow links, and what each has made of its topics. A field number keeps its meaning for ever.
//!
//! **Invariant:** a topic's [`ShadowTopic`] lasts as long as the topic, so its fork points outlive the link.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anabranch_protocol::TopicId;
use prost::{Enumeration, Message};
use serde::Serialize;
use utoipa::ToSchema;

use super::link_spec::Spec;
use super::record::{Fact, TopicRecord};
use super::{Draft, Topic};
use crate::lane::{Fork, Parting};
use crate::stored::StoredTopicId;

/// Producer ids fall in ranges of this many, and a cluster moves to one that its sources do not use.
pub(crate) const PRODUCER_ID_RANGE: i64 = 1 << 40;
/// Wide enough that two clusters do not meet, and narrow enough for thousands of takeovers.
const PRODUCER_ID_LEAP_MAX: i64 = 1 << 48;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub(crate) spec: Arc<Spec>,
    /// That of the first cluster that answered.
    pub(crate) source_cluster_id: Option<String>,
    pub(crate) created_ms: i64,
    pub(crate) paused: bool,
    /// All its topics were told to take writes, so it makes no more.
    pub(crate) ending: bool,
    /// The source's topics that the filters select and that cannot be made here, each with the reason.
    pub(crate) refused: BTreeMap<String, String>,
}

impl Link {
    pub(crate) fn new(spec: Spec, created_ms: i64) -> Self {
        let (spec, refused) = (Arc::new(spec), BTreeMap::new());
        Self { spec, source_cluster_id: None, created_ms, paused: false, ending: false, refused }
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum TopicState {
    Active = 0,
    Paused = 1,
    Faulted = 2,
    FailingOver = 3,
    FailedOver = 4,
    Promoting = 5,
    Promoted = 6,
    FailingBack = 7,
}

impl TopicState {
    pub(crate) const ALL: [Self; 8] = [
        Self::Active,
        Self::Paused,
        Self::Faulted,
        Self::FailingOver,
        Self::FailedOver,
        Self::Promoting,
        Self::Promoted,
        Self::FailingBack,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["ACTIVE", "PAUSED", "FAULTED", "FAILING_OVER", "FAILED_OVER", "PROMOTING", "PROMOTED", "FAILING_BACK"]
            [self as usize]
    }
}

/// A topic that is, or was, the copy of one at a source.
#[derive(Clone, Message)]
pub(crate) struct ShadowTopic {
    #[prost(message, required, tag = 1)]
    pub(crate) id: StoredTopicId,
    /// Empty once the link is deleted.
    #[prost(string, tag = 2)]
    pub(crate) link: String,
    #[prost(string, tag = 3)]
    pub(crate) source_cluster_id: String,
    /// All zeros if the source gives its topics no ids.
    #[prost(message, required, tag = 4)]
    pub(crate) source_topic_id: StoredTopicId,
    /// The version of the metadata in which it became a copy. A topic can become one again, and lanes tell those apart.
    #[prost(uint64, tag = 5)]
    pub(crate) generation: u64,
    #[prost(enumeration = "TopicState", tag = 6)]
    pub(crate) state: i32,
    /// Why it is faulted, or what a promotion, or the calling off of one, waits for.
    #[prost(string, tag = 7)]
    pub(crate) reason: String,
    /// Where the first partitions' copies begin. The others begin at the source's start.
    #[prost(int64, repeated, tag = 8)]
    pub(crate) starts: Vec<i64>,
    /// A promotion has drained it, and cannot be called off.
    #[prost(bool, tag = 9)]
    pub(crate) drained: bool,
    /// A promotion has made the source's topic read-only.
    #[prost(bool, tag = 10)]
    pub(crate) source_fenced: bool,
    /// One for each partition, once it takes writes.
    #[prost(message, repeated, tag = 11)]
    pub(crate) forks: Vec<Fork>,
    /// How far behind it was when it failed over.
    #[prost(int64, tag = 12)]
    pub(crate) last_lag_ms: i64,
    /// How many offsets the source has been seen to add since the promotion.
    #[prost(int64, tag = 13)]
    pub(crate) late_records: i64,
    /// The source's topic took writes before the promotion, and must again if that is called off.
    #[prost(bool, tag = 14)]
    pub(crate) owns_fence: bool,
    /// If it was its source's source.
    #[prost(message, optional, tag = 30)]
    pub(crate) failback: Option<Failback>,
    /// A failover called that failback off.
    #[prost(bool, tag = 31)]
    pub(crate) is_unreconciled: bool,
}

#[derive(Clone, Message)]
pub(crate) struct Failback {
    /// That of the source's topic when it was the copy. It tells one of its forks from another.
    #[prost(uint64, tag = 1)]
    pub(crate) source_generation: u64,
    #[prost(message, repeated, tag = 2)]
    pub(crate) partings: Vec<Parting>,
    /// One for each partition, once all stranded records are kept.
    #[prost(message, repeated, tag = 3)]
    pub(crate) rescues: Vec<Rescue>,
}

impl Failback {
    /// A partition that the copy never had shares nothing with it.
    pub(crate) fn parting(&self, index: i32) -> Parting {
        self.partings.get(index as usize).cloned().unwrap_or_default()
    }
}

/// What a failback found in one partition.
#[derive(Clone, Copy, Message)]
pub(crate) struct Rescue {
    #[prost(int64, tag = 1)]
    pub(crate) shared_below: i64,
    #[prost(int64, tag = 2)]
    pub(crate) end: i64,
    #[prost(uint64, tag = 3)]
    pub(crate) records: u64,
    /// It cannot go on from its fork.
    #[prost(bool, tag = 4)]
    pub(crate) is_anew: bool,
}

impl ShadowTopic {
    pub(crate) fn takes_writes(&self) -> bool {
        matches!(self.state(), TopicState::FailedOver | TopicState::Promoted)
    }

    /// Whether its partitions are to stop being copies, or have.
    pub(crate) fn is_released(&self) -> bool {
        self.takes_writes() || self.drained || self.state() == TopicState::FailingOver
    }

    /// Whether records, settings and groups' offsets are to be copied now.
    pub(crate) fn is_following(&self) -> bool {
        matches!(self.state(), TopicState::Active | TopicState::Promoting) && !self.drained
    }

    /// Whether its promotion was called off, and its source may still be read-only.
    pub(crate) fn has_stray_fence(&self) -> bool {
        self.owns_fence && matches!(self.state(), TopicState::Active | TopicState::Paused)
    }

    pub(crate) fn in_state(&self, state: TopicState, reason: impl ToString) -> Self {
        Self { state: state.into(), reason: reason.to_string(), ..self.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Shadows {
    links: BTreeMap<String, Arc<Link>>,
    topics: BTreeMap<TopicId, Arc<ShadowTopic>>,
}

impl Shadows {
    pub(crate) fn link(&self, name: &str) -> Option<&Arc<Link>> {
        self.links.get(name)
    }

    pub(crate) fn links(&self) -> impl ExactSizeIterator<Item = &Arc<Link>> {
        self.links.values()
    }

    pub(crate) fn topic(&self, id: TopicId) -> Option<&Arc<ShadowTopic>> {
        self.topics.get(&id)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<ShadowTopic>> {
        self.topics.values()
    }

    /// Whether nothing has replaced `seen` since it was taken from an image.
    pub(crate) fn is_current(&self, seen: &Arc<ShadowTopic>) -> bool {
        self.topic(seen.id.get()).is_some_and(|current| Arc::ptr_eq(current, seen))
    }

    /// Whether the topic is a copy, which only its link may change.
    pub(crate) fn is_copy(&self, id: TopicId) -> bool {
        self.topic(id).is_some_and(|topic| !topic.takes_writes())
    }

    pub(crate) fn is_failing_back(&self, id: TopicId) -> bool {
        self.topic(id).is_some_and(|topic| topic.state() == TopicState::FailingBack)
    }

    pub(super) fn set_link(&mut self, record: &LinkRecord) {
        self.links.extend(record.link().map(|link| (record.name.clone(), Arc::new(link))));
    }

    pub(super) fn remove_link(&mut self, name: &str) {
        self.links.remove(name);
    }

    pub(super) fn set_topic(&mut self, topic: ShadowTopic) {
        self.topics.insert(topic.id.get(), Arc::new(topic));
    }

    pub(super) fn remove_topic(&mut self, id: TopicId) {
        self.topics.remove(&id);
    }
}

impl Draft {
    pub(crate) fn set_link(&mut self, link: &Link) {
        self.write(Fact::Link(link.into()));
    }

    /// The ACLs that it made stay, and are no longer any link's.
    pub(crate) fn remove_link(&mut self, name: &str) {
        let made: Vec<_> = self.policy().acls_made_by(name).cloned().collect();
        made.iter().for_each(|acl| self.add_acl(acl, ""));
        self.write(Fact::LinkDeleted(name.into()));
    }

    pub(crate) fn set_shadow_topic(&mut self, topic: ShadowTopic) {
        self.write(Fact::ShadowTopic(topic));
    }

    pub(super) fn remove_shadow_topic(&mut self, id: TopicId) {
        if self.shadows().topic(id).is_some() {
            self.write(Fact::ShadowTopicDeleted(id.into()));
        }
    }

    /// Raises the leader epoch of each partition of `topic`, as the draft has it now, by so much.
    pub(crate) fn raise_epochs(&mut self, topic: &Topic, rises: impl Iterator<Item = i64>) {
        let mut record = TopicRecord::from(topic);
        record.epoch_bases.iter_mut().zip(rises).for_each(|(base, rise)| *base += rise);
        self.write(Fact::Topic(record));
    }

    /// Draws producer ids from at least a range above `seen_max`. The place is random, since another cluster may have
    /// left the same ids behind, and its own show only once they are in a copied batch.
    pub(crate) fn leave_producer_ids(&mut self, seen_max: i64) {
        let floor = seen_max + PRODUCER_ID_RANGE;
        if self.next_producer_id().0 < floor {
            self.write(Fact::NextProducerId(floor + fastrand::i64(0..PRODUCER_ID_LEAP_MAX)));
        }
    }
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub(super) struct LinkRecord {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    /// JSON in the shape of a link's file, without the secrets.
    #[prost(string, tag = 2)]
    spec: String,
    #[prost(btree_map = "string, string", tag = 3)]
    secrets: BTreeMap<String, String>,
    #[prost(string, optional, tag = 4)]
    source_cluster_id: Option<String>,
    #[prost(int64, tag = 5)]
    created_ms: i64,
    #[prost(bool, tag = 6)]
    paused: bool,
    #[prost(bool, tag = 7)]
    ending: bool,
    #[prost(btree_map = "string, string", tag = 8)]
    refused: BTreeMap<String, String>,
}

impl LinkRecord {
    pub(super) fn link(&self) -> Result<Link, String> {
        let mut spec: Spec = serde_json::from_str(&self.spec)
            .map_err(|error| format!("the link {} is unreadable: {error}", self.name))?;
        for (name, secret) in spec.secrets_mut() {
            *secret = self.secrets.get(name).cloned().unwrap_or_default();
        }
        let Self { source_cluster_id, created_ms, paused, ending, refused, .. } = self.clone();
        Ok(Link { spec: Arc::new(spec), source_cluster_id, created_ms, paused, ending, refused })
    }
}

impl From<&Link> for LinkRecord {
    fn from(link: &Link) -> Self {
        let Link { spec, source_cluster_id, created_ms, paused, ending, refused } = link.clone();
        let mut spec = Spec::clone(&spec);
        let secrets = spec.secrets_mut().into_iter().map(|(name, secret)| (name.into(), secret.clone())).collect();
        let json = serde_json::json!(spec).to_string();
        Self { name: spec.name, spec: json, secrets, source_cluster_id, created_ms, paused, ending, refused }
    }
}

impl fmt::Debug for LinkRecord {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LinkRecord").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::link_spec::{Login, Pem, ScramMechanism, Secret};

    /// As release 0.1.0 stores it. The link in that release's directory has no login and no TLS.
    const RELEASED_SPEC: &str = r#"{
        "name": "dr",
        "client_options": {
            "authentication_configuration": {
                "scram_configuration": {"username": "link", "password": "(hidden)", "scram_mechanism": "SCRAM_SHA_512"}
            },
            "tls_settings": {
                "enabled": true, "tls_pem_settings": {"ca": "(hidden)", "key": "(hidden)", "cert": "(hidden)"}
            },
            "bootstrap_servers": ["source:9092"], "source_cluster_id": "", "connection_timeout_ms": 5000,
            "fetch_max_bytes": 8388608, "fetch_min_bytes": 1, "fetch_partition_max_bytes": 4194304,
            "fetch_wait_max_ms": 50, "max_bytes_per_second": 0, "metadata_max_age_ms": 10000, "retry_backoff_ms": 10
        },
        "topic_metadata_sync_options": {
            "interval": "50ms", "paused": false, "auto_create_shadow_topic_filters": [], "exclude_default": false,
            "start_at_timestamp": "2026-01-31T00:00:00Z", "synced_shadow_topic_properties": []
        },
        "consumer_offset_sync_options": {"interval": "30s", "paused": false, "group_filters": []},
        "security_sync_options": {"interval": "30s", "paused": false, "acl_filters": []},
        "role_sync_options": {"interval": "30s", "paused": false, "role_name_filters": []}
    }"#;

    #[test]
    fn a_released_link_opens_with_its_secrets() {
        let secrets = ["password", "ca", "key", "cert"].map(|name| (name.into(), format!("the {name}"))).into();
        let record = LinkRecord { name: "dr".into(), spec: RELEASED_SPEC.into(), secrets, ..Default::default() };
        let client = record.link().unwrap().spec.client.clone();

        let secret = |text: &str| Secret(text.into());
        let (username, scram_mechanism) = ("link".into(), ScramMechanism::Sha512);
        assert_eq!(client.login, Some(Login::Scram { username, password: secret("the password"), scram_mechanism }));
        let pem = Pem { ca: secret("the ca"), key: secret("the key"), cert: secret("the cert") };
        assert_eq!(client.tls.unwrap().pem, pem);
    }
}
