//! What the application asked for, matched against what the cluster has: topics, their leaders, and topic errors.
//!
//! **Invariant:** an item yields an error only when its state changes to unknown or to unauthorized.
//! **Invariant:** only a fetch can show that a topic is readable, so metadata never undoes what a fetch found.
//!
//! This module knows nothing of groups: any membership protocol takes its topics from [`Subscription::usable`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex::bytes::{Regex, RegexBuilder};

use super::{ConsumeError, SubscribeError};
use crate::cluster::TopicMetadata;
use crate::partition::is_topic_name;
use crate::{ErrorCode, LeaderEpoch, NodeId, TopicId, TopicPartition};

const PATTERN_COMPILED_BYTES_MAX: usize = 1 << 20;
/// How long a topic that a pattern no longer finds is remembered. It may only be hidden by a lagging broker.
const VANISHED_KEPT_FOR: Duration = Duration::from_secs(600);
/// A broker that is asked to create a topic calls it unknown until it is done.
const CREATION_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    Unknown,
    Unauthorized,
    Valid,
}

/// One name or pattern.
#[derive(Clone, Debug)]
pub(super) struct Item {
    text: Arc<str>,
    pattern: Option<Regex>,
    access: Option<Access>,
    /// It was unauthorized and may now be described, but no fetch has shown yet that it may be read.
    unproven: bool,
    first_asked: Option<Instant>,
}

impl Item {
    pub(super) fn parse(text: &str) -> Result<Self, SubscribeError> {
        if !text.starts_with('^') {
            return Self::name(text);
        }
        let pattern = RegexBuilder::new(text).unicode(false).size_limit(PATTERN_COMPILED_BYTES_MAX).build();
        let pattern = pattern.map_err(|error| {
            // The message draws the pattern over several lines, and ends with the cause.
            let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
            SubscribeError::InvalidPattern { pattern: text.to_owned(), cause }
        })?;
        Ok(Self::new(text, Some(pattern)))
    }

    pub(super) fn name(name: &str) -> Result<Self, SubscribeError> {
        if !is_topic_name(name) {
            return Err(SubscribeError::InvalidName { name: name.to_owned() });
        }
        Ok(Self::new(name, None))
    }

    fn new(text: &str, pattern: Option<Regex>) -> Self {
        Self { text: text.into(), pattern, access: None, unproven: false, first_asked: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Leader {
    pub(super) node: Option<NodeId>,
    pub(super) epoch: Option<LeaderEpoch>,
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) id: Option<TopicId>,
    /// By partition. It outlives the topic's disappearance, and so do the positions of a consumer without a group.
    leaders: Vec<Leader>,
    /// It replaced a topic of the same name while this consumer watched, so all of it is new.
    pub(super) recreated: bool,
    described: Access,
    /// What the latest fetch found.
    readable: Option<bool>,
    named: bool,
    matched_by: Vec<usize>,
    seen: Instant,
}

impl Topic {
    pub(super) fn is_described(&self) -> bool {
        self.described == Access::Valid
    }

    pub(super) fn is_usable(&self) -> bool {
        self.access() == Access::Valid
    }

    pub(super) fn leader(&self, partition: i32) -> Option<Leader> {
        self.leaders.get(usize::try_from(partition).ok()?).copied()
    }

    fn is_wanted(&self) -> bool {
        self.named || !self.matched_by.is_empty()
    }

    fn access(&self) -> Access {
        if self.is_described() && self.readable == Some(false) { Access::Unauthorized } else { self.described }
    }

    /// Returns whether this is another topic than before.
    fn describe(&mut self, metadata: &TopicMetadata, now: Instant) -> bool {
        let replaced = matches!((self.id, metadata.id), (Some(old), Some(new)) if old != new);
        if replaced {
            (self.leaders, self.readable, self.recreated) = (Vec::new(), None, true);
        }
        (self.id, self.described, self.seen) = (metadata.id.or(self.id), Access::Valid, now);
        // A lagging broker may know fewer partitions, or older leaders.
        self.leaders.resize(self.leaders.len().max(metadata.partitions.len()), Leader::default());
        for partition in &metadata.partitions {
            let new = Leader { node: partition.leader, epoch: partition.leader_epoch };
            let Some(old) = usize::try_from(partition.index).ok().and_then(|at| self.leaders.get_mut(at)) else {
                continue;
            };
            // Without an id, a lower epoch may as well belong to a recreated topic.
            if new.epoch >= old.epoch || new.epoch.is_none() || metadata.id.is_none() {
                *old = new;
            }
        }
        replaced
    }
}

/// The metadata that a subscription needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Query {
    /// Patterns need the list of all topics. That list leaves out forbidden ones, so names are still asked for by name.
    pub(super) all: bool,
    pub(super) names: Vec<Arc<str>>,
    /// Topics of other members, which the group's leader must count but never create.
    pub(super) watched: Vec<Arc<str>>,
    revision: u64,
}

#[derive(Debug, Default)]
pub(super) struct Subscription {
    items: Vec<Item>,
    watched: BTreeSet<Arc<str>>,
    topics: BTreeMap<Arc<str>, Topic>,
    /// Counts changes to what must be asked.
    revision: u64,
    answered_revision: u64,
    creates_topics: bool,
    errors: Vec<ConsumeError>,
}

impl Subscription {
    pub(super) fn new(creates_topics: bool) -> Self {
        Self { creates_topics, ..Self::default() }
    }

    /// Items that were there before keep their state, so their errors do not repeat.
    pub(super) fn replace(&mut self, items: Vec<Item>) {
        let mut old: BTreeMap<_, _> = self.items.drain(..).map(|item| (item.text.clone(), item)).collect();
        let mut seen = BTreeSet::new();
        let distinct = items.into_iter().filter(|item| seen.insert(item.text.clone()));
        self.items = distinct.map(|item| old.remove(&item.text).unwrap_or(item)).collect();
        self.revision += 1;
        let (names, patterns) = (self.names(), patterns(&self.items));
        for (name, topic) in &mut self.topics {
            topic.named = names.contains(name);
            topic.matched_by = matching(&patterns, name, name.starts_with("__") && topic.matched_by.is_empty());
        }
        self.topics.retain(|name, topic| topic.is_wanted() || self.watched.contains(name));
    }

    /// Also follows these topics, and asks afresh even if they are the same as before.
    pub(super) fn watch(&mut self, topics: BTreeSet<Arc<str>>) {
        self.revision += u64::from(!topics.is_empty());
        self.watched = topics;
    }

    fn names(&self) -> BTreeSet<Arc<str>> {
        self.items.iter().filter(|item| item.pattern.is_none()).map(|item| item.text.clone()).collect()
    }

    pub(super) fn query(&self) -> Query {
        let (all, names) = (self.items.iter().any(|item| item.pattern.is_some()), self.names());
        let watched = self.watched.difference(&names).filter(|_| !all).cloned().collect();
        Query { all, names: names.into_iter().collect(), watched, revision: self.revision }
    }

    /// Whether the cluster has answered since the last change.
    pub(super) fn is_answered(&self) -> bool {
        self.answered_revision == self.revision
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Whether every item is either usable or reported.
    pub(super) fn is_judged(&self) -> bool {
        self.is_answered() && self.items.iter().all(|item| item.access.is_some()) && !self.lacks_partitions()
    }

    fn lacks_partitions(&self) -> bool {
        self.topics.values().any(|topic| topic.is_described() && topic.leaders.is_empty())
    }

    pub(super) fn lacks_topics(&self) -> bool {
        self.items.iter().any(|item| item.access != Some(Access::Valid)) || self.lacks_partitions()
    }

    /// Applies the answer to a query. Where a topic comes twice, the later entry counts.
    pub(super) fn apply(&mut self, query: &Query, answer: &[TopicMetadata], now: Instant) {
        if query.revision != self.revision {
            return;
        }
        self.answered_revision = query.revision;
        let answer: BTreeMap<_, _> = answer.iter().map(|topic| (&topic.name, topic)).collect();
        let (names, patterns) = (self.names(), patterns(&self.items));
        for (&name, metadata) in &answer {
            let (named, matched_by) = (names.contains(name), matching(&patterns, name, metadata.internal));
            if !named && matched_by.is_empty() && !self.watched.contains(name) {
                continue;
            }
            let topic = self.topics.entry(name.clone()).or_insert_with(|| Topic {
                id: None,
                leaders: Vec::new(),
                recreated: false,
                described: Access::Unknown,
                readable: None,
                named,
                matched_by: Vec::new(),
                seen: now,
            });
            (topic.named, topic.matched_by) = (named, matched_by);
            match metadata.error {
                None if topic.describe(metadata, now) && topic.is_wanted() => {
                    self.errors.push(ConsumeError::TopicRecreated { topic: name.to_string() });
                }
                None => {}
                Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => topic.described = Access::Unauthorized,
                Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::INVALID_TOPIC_EXCEPTION) => {
                    topic.described = Access::Unknown;
                }
                // It exists, but cannot be described yet.
                Some(_) => topic.described = Access::Valid,
            }
        }
        self.topics.retain(|name, topic| {
            if !answer.contains_key(name) {
                topic.described = Access::Unknown;
            }
            if !topic.is_described() {
                topic.readable = None;
            }
            let recent = topic.is_described() || now < topic.seen + VANISHED_KEPT_FOR;
            topic.named || self.watched.contains(name) || (topic.is_wanted() && recent)
        });
        self.judge(now);
    }

    /// Notes whether a fetch was allowed. Call [`Self::judge`] once the whole response is noted, if this returns true.
    pub(super) fn note_read(&mut self, name: &str, allowed: bool) -> bool {
        let Some(topic) = self.topics.get_mut(name).filter(|topic| topic.is_described()) else { return false };
        let changed = topic.readable.replace(allowed) != Some(allowed);
        if changed && !allowed {
            tracing::warn!(topic = name, "this topic may be described but not read");
        }
        changed
    }

    /// Brings each item's state up to date, with an error for each change that calls for one.
    pub(super) fn judge(&mut self, now: Instant) {
        if !self.is_answered() {
            return;
        }
        for (at, item) in self.items.iter_mut().enumerate() {
            let topics: Vec<&Topic> = match item.pattern {
                None => self.topics.get(&item.text).into_iter().collect(),
                Some(_) => self.topics.values().filter(|topic| topic.matched_by.contains(&at)).collect(),
            };
            let any = |access| topics.iter().any(|topic| topic.access() == access);
            let access =
                [Access::Valid, Access::Unauthorized].into_iter().find(|&it| any(it)).unwrap_or(Access::Unknown);
            let first_asked = *item.first_asked.get_or_insert(now);
            let being_created = self.creates_topics && item.pattern.is_none() && now < first_asked + CREATION_WAIT;
            if access == Access::Unknown && item.access.is_none() && being_created {
                continue;
            }
            let before = item.access.replace(access);
            let never_was_readable = item.unproven && topics.iter().any(|topic| topic.readable == Some(false));
            item.unproven = access == Access::Valid
                && (item.unproven || before == Some(Access::Unauthorized))
                && topics.iter().all(|topic| topic.readable != Some(true));
            let item = item.text.to_string();
            match access {
                _ if before == Some(access) => {}
                Access::Unknown => self.errors.push(ConsumeError::UnknownTopic { item }),
                Access::Unauthorized if never_was_readable => {}
                Access::Unauthorized => self.errors.push(ConsumeError::TopicAuthorizationFailed { item }),
                Access::Valid => {}
            }
        }
    }

    pub(super) fn take_errors(&mut self) -> Vec<ConsumeError> {
        std::mem::take(&mut self.errors)
    }

    pub(super) fn topic(&self, name: &str) -> Option<&Topic> {
        self.topics.get(name)
    }

    pub(super) fn wants(&self, name: &str) -> bool {
        self.topics.get(name).is_some_and(Topic::is_wanted)
    }

    /// The topics to tell a group about. One that may not be read stays, since only fetching it shows a change.
    pub(super) fn usable(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.iter().filter(|(_, topic)| topic.is_wanted() && topic.is_described()).map(|(name, _)| name)
    }

    /// The topics that are asked for and have an id.
    pub(super) fn identified(&self) -> impl Iterator<Item = (&Arc<str>, TopicId)> {
        self.topics.iter().filter(|(_, topic)| topic.is_wanted()).filter_map(|(name, topic)| Some((name, topic.id?)))
    }

    /// The id and partition count of each watched topic that exists.
    pub(super) fn watched(&self) -> impl Iterator<Item = (&Arc<str>, Option<TopicId>, i32)> {
        let existing = |name| Some((name, self.topics.get(name).filter(|topic| topic.is_described())?));
        self.watched.iter().filter_map(existing).map(|(name, topic)| (name, topic.id, topic.leaders.len() as i32))
    }

    /// Every partition that is asked for, in order.
    pub(super) fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().filter(|(_, topic)| topic.is_wanted()).flat_map(|(name, topic)| {
            (0..topic.leaders.len() as i32).map(|index| TopicPartition::new(name.clone(), index))
        })
    }
}

fn patterns(items: &[Item]) -> Vec<(usize, &Regex)> {
    items.iter().enumerate().filter_map(|(at, item)| Some((at, item.pattern.as_ref()?))).collect()
}

/// The places of the patterns that match. An internal topic must be asked for by name.
fn matching(patterns: &[(usize, &Regex)], name: &str, internal: bool) -> Vec<usize> {
    patterns.iter().filter(|(_, pattern)| !internal && pattern.is_match(name.as_bytes())).map(|(at, _)| *at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::PartitionInfo;

    /// `name` exists, `name!` is forbidden, `name?` is unknown and `name'` has another id.
    fn metadata(word: &str) -> TopicMetadata {
        let error = match word.chars().last() {
            Some('!') => Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Some('?') => Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            _ => None,
        };
        let id = Some(TopicId(anabranch_protocol::Uuid::from_u128(1 + u128::from(word.ends_with('\'')))));
        let (leader, replicas) = (Some(NodeId(0)), Vec::new());
        let partition =
            PartitionInfo { index: 0, leader, leader_epoch: None, in_sync: vec![], offline: vec![], replicas };
        let name: Arc<str> = word.trim_end_matches(['!', '?', '\'']).into();
        TopicMetadata { internal: name.starts_with("__"), name, error, id, partitions: vec![partition] }
    }

    #[track_caller]
    fn check(transcript: &str) {
        let (mut subscription, now) = (Subscription::new(false), Instant::now());
        for line in transcript.trim().lines() {
            let (step, expected) = line.split_once("=>").unwrap();
            let mut words = step.split_whitespace();
            match words.next().unwrap() {
                "subscribe" => subscription.replace(words.map(|word| Item::parse(word).unwrap()).collect()),
                "metadata" => subscription.apply(&subscription.query(), &words.map(metadata).collect::<Vec<_>>(), now),
                verb => {
                    words.for_each(|topic| _ = subscription.note_read(topic, verb == "read"));
                    subscription.judge(now);
                }
            }
            let errors = subscription.take_errors().into_iter().map(|error| match error {
                ConsumeError::UnknownTopic { item } => format!("unknown {item}"),
                ConsumeError::TopicAuthorizationFailed { item } => format!("forbidden {item}"),
                ConsumeError::TopicRecreated { topic } => format!("recreated {topic}"),
                other => panic!("{other}"),
            });
            let seen: Vec<_> = errors.chain(subscription.usable().map(ToString::to_string)).collect();
            assert_eq!(seen.join(", "), expected.trim(), "{line}");
        }
    }

    #[test]
    fn an_error_comes_once_for_each_change_of_state() {
        check(
            "
            subscribe a b b =>
            metadata a b?   => unknown b, a
            metadata a b?   => a
            subscribe b a   => a
            metadata a b?   => a
            metadata a b!   => forbidden b, a
            metadata a b!   => a
            metadata a b?   => unknown b, a
            metadata a b    => a, b
            metadata a b?   => unknown b, a
            metadata a b'   => recreated b, a, b",
        );
    }

    #[test]
    fn a_forbidden_name_stays_forbidden_beside_patterns() {
        check(
            "
            subscribe secret ^a ^z ^.*offsets =>
            metadata a1 b __offsets secret!   => forbidden secret, unknown ^z, unknown ^.*offsets, a1
            metadata a1 z1 secret!            => a1, z1
            metadata z1 secret!               => unknown ^a, z1",
        );
    }

    #[test]
    fn metadata_does_not_undo_a_refused_read() {
        check(
            "
            subscribe a ^b   =>
            metadata a b1 b2 => a, b1, b2
            refuse a b1      => forbidden a, a, b1, b2
            metadata a b1 b2 => a, b1, b2
            refuse a b2      => forbidden ^b, a, b1, b2
            read a           => a, b1, b2
            refuse a         => forbidden a, a, b1, b2",
        );
    }

    #[test]
    fn leave_to_describe_but_not_to_read_is_no_change() {
        check(
            "
            subscribe a =>
            metadata a! => forbidden a
            metadata a  => a
            refuse a    => a
            metadata a! =>
            metadata a  => a
            read a      => a
            metadata a! => forbidden a",
        );
    }

    #[test]
    fn malformed_items_are_refused_in_one_line() {
        for name in ["", ".", "a b", "a*", "é", &"a".repeat(250)] {
            assert_eq!(Item::parse(name).unwrap_err(), SubscribeError::InvalidName { name: name.to_owned() });
        }
        assert_eq!(Item::parse("^a(").unwrap_err().to_string(), r#""^a(" is not a regular expression: unclosed group"#);
        assert!(Item::parse("^((a{1000}){1000}){1000}").is_err());
        assert!(Item::parse(r"^(?i)\w+\.\d").is_ok());
    }
}
