//! The members of a consumer group, with the tallies that keep a heartbeat cheap however large the group is.
//!
//! **Invariant:** each tally equals what a walk over the members would count, and each stored part that has changed
//! is noted as unsaved. So those parts change only through [`Members`].

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Deref;
use std::time::Instant;

use foldhash::HashMap;

use super::holding::{Holding, Partition, Partitions};
use super::record::Profile;
use crate::groups::roll::{Enrolled, Roll};

/// What a member, a name and a partition cost beyond their strings and bytes.
const MEMBER_BYTES: usize = 512;
const NAME_BYTES: usize = 32;
const PARTITION_BYTES: usize = 64;

impl Profile {
    /// A topic that is both named and matched comes twice.
    pub(super) fn topics(&self) -> impl Iterator<Item = &String> {
        self.named_topics.iter().chain(&self.matched_topics)
    }

    pub(super) fn subscribes_to(&self, topic: &str) -> bool {
        let has = |topics: &[String]| topics.binary_search_by(|name| name.as_str().cmp(topic)).is_ok();
        has(&self.named_topics) || has(&self.matched_topics)
    }

    pub(super) fn set_named_topics(&mut self, mut topics: Vec<String>) {
        topics.sort_unstable();
        topics.dedup();
        self.named_topics = topics;
    }

    pub(super) fn size_bytes(&self) -> usize {
        let optional = [&self.instance_id, &self.rack_id, &self.assignor].into_iter().flatten();
        let names = [&self.client_id, &self.client_host, &self.regex].into_iter().chain(optional).chain(self.topics());
        let protocols = self.classic.iter().flat_map(|terms| &terms.protocols);
        let protocol_bytes = protocols.map(|protocol| 2 * NAME_BYTES + protocol.name.len() + protocol.metadata.len());
        MEMBER_BYTES + names_bytes(names) + protocol_bytes.sum::<usize>()
    }
}

pub(super) fn names_bytes<'a>(names: impl IntoIterator<Item = &'a String>) -> usize {
    names.into_iter().map(|name| NAME_BYTES + name.len()).sum()
}

/// What is known of a member in memory alone.
#[derive(Clone, Copy, Default)]
pub(super) struct Presence {
    pub(super) session_ends_at: Option<Instant>,
    /// When it is removed unless it has revoked its partitions or, as a classic member, rejoined or synced.
    pub(super) must_act_by: Option<Instant>,
    /// The version of the metadata against which its regular expression was matched.
    pub(super) matched_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) profile: Profile,
    pub(super) target: Partitions,
    pub(super) holding: Holding,
    pub(super) presence: Presence,
}

impl Member {
    pub(super) fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.presence.session_ends_at.into_iter().chain(self.presence.must_act_by).min()
    }
}

impl Enrolled for Member {
    fn instance_id(&self) -> Option<&str> {
        self.profile.instance_id.as_deref()
    }
}

/// The records of a member, in the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Profile,
    Target,
    Holding,
}

#[derive(Default)]
pub(super) struct Members {
    roll: Roll<Member>,
    subscriptions_by_topic: BTreeMap<String, usize>,
    /// Above 1 only for what a classic group's own assignor gave to several members.
    holders: HashMap<Partition, usize>,
    classic_count: usize,
    profile_bytes: usize,
    partition_count: usize,
    unsaved: BTreeSet<(Part, String)>,
}

impl Deref for Members {
    type Target = Roll<Member>;

    fn deref(&self) -> &Roll<Member> {
        &self.roll
    }
}

impl Members {
    pub(super) fn are_all_classic(&self) -> bool {
        self.classic_count == self.len()
    }

    pub(super) fn profile_bytes(&self) -> usize {
        self.profile_bytes
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.profile_bytes + self.partition_count * PARTITION_BYTES
    }

    pub(super) fn presence_mut(&mut self, id: &str) -> Option<&mut Presence> {
        self.roll.get_mut(id).map(|member| &mut member.presence)
    }

    /// Sorted. They need not exist.
    pub(super) fn subscribed_topics(&self) -> impl Iterator<Item = &String> {
        self.subscriptions_by_topic.keys()
    }

    pub(super) fn subscribe_to(&self, topic: &str) -> bool {
        self.subscriptions_by_topic.contains_key(topic)
    }

    /// Whether nobody but `member` holds the partition.
    pub(super) fn is_free_for(&self, member: &Member, partition: &Partition) -> bool {
        self.holders.get(partition).is_none_or(|count| *count == 1 && member.holding.held_since(partition).is_some())
    }

    pub(super) fn insert(&mut self, id: &str, member: Member) {
        self.remove(id);
        self.set_profile(id, member.profile);
        self.set_target(id, member.target);
        self.set_holding(id, member.holding);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let (target, holding) = (self.set_target(id, Partitions::new())?, self.set_holding(id, Holding::default())?);
        let member = self.roll.remove(id)?;
        self.uncount(id, &member.profile);
        self.mark_unsaved(Part::Profile, id);
        Some(Member { target, holding, ..member })
    }

    /// Adds the member if it is new.
    pub(super) fn set_profile(&mut self, id: &str, profile: Profile) {
        let mut member = self.roll.remove(id).inspect(|member| self.uncount(id, &member.profile)).unwrap_or_default();
        for topic in profile.topics() {
            *self.subscriptions_by_topic.entry(topic.clone()).or_default() += 1;
        }
        self.classic_count += usize::from(profile.classic.is_some());
        self.profile_bytes += id.len() + profile.size_bytes();
        member.profile = profile;
        self.roll.insert(id.to_owned(), member);
        self.mark_unsaved(Part::Profile, id);
    }

    fn uncount(&mut self, id: &str, profile: &Profile) {
        for topic in profile.topics() {
            match self.subscriptions_by_topic.get_mut(topic) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.subscriptions_by_topic.remove(topic)),
            }
        }
        self.classic_count -= usize::from(profile.classic.is_some());
        self.profile_bytes -= id.len() + profile.size_bytes();
    }

    /// Returns the one that it had.
    pub(super) fn set_target(&mut self, id: &str, target: Partitions) -> Option<Partitions> {
        let member = self.roll.get_mut(id)?;
        self.partition_count = self.partition_count - member.target.len() + target.len();
        self.unsaved.insert((Part::Target, id.to_owned()));
        Some(mem::replace(&mut member.target, target))
    }

    /// Returns the one that it had.
    pub(super) fn set_holding(&mut self, id: &str, holding: Holding) -> Option<Holding> {
        let member = self.roll.get_mut(id)?;
        for partition in member.holding.partitions() {
            self.partition_count -= 1;
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
        for partition in holding.partitions() {
            self.partition_count += 1;
            *self.holders.entry(*partition).or_default() += 1;
        }
        self.unsaved.insert((Part::Holding, id.to_owned()));
        Some(mem::replace(&mut member.holding, holding))
    }

    pub(super) fn mark_unsaved(&mut self, part: Part, id: &str) {
        self.unsaved.insert((part, id.to_owned()));
    }

    pub(super) fn take_unsaved(&mut self) -> BTreeSet<(Part, String)> {
        mem::take(&mut self.unsaved)
    }
}
