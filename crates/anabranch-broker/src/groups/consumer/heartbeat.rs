//! ConsumerGroupHeartbeat: the one request with which a member joins, subscribes, acknowledges, stays and leaves.
//!
//! **Invariant:** a member with a regular expression takes no step until that has been matched for this member, with
//! its own rights, since the metadata last changed.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use anabranch_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::Consumer;
use super::admission::{Admission, PROFILES_BYTES_MAX};
use super::holding::{Grants, Holding, Partitions, Progress, by_topic};
use super::members::{Member, names_bytes};
use super::record::Profile;
use crate::config::Settings;
use crate::coordinator::Room;
use crate::decisions::ItemError;
use crate::groups::Step;
use crate::metadata::Image;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that will be back, and keeps its seat meanwhile.
const AWAY: i32 = -2;
const UNCHANGED_TIMEOUT: i32 = -1;
/// A member that waits for partitions, or for an assignment, is told to ask again this soon.
const WAITING_INTERVAL_MS: i32 = 500;

/// A request, with what only the connection knows.
pub(crate) struct Heartbeat {
    pub(crate) request: ConsumerGroupHeartbeatRequest,
    pub(crate) client_id: String,
    pub(crate) client_host: String,
}

/// The topics that a regular expression matches and one member may describe.
pub(crate) struct Matches {
    pub(crate) regex: String,
    pub(crate) metadata_version: u64,
    /// Sorted.
    pub(crate) topics: Vec<String>,
}

/// Why a heartbeat has changed nothing.
#[derive(Debug)]
pub(crate) enum Refusal {
    Failed(ItemError),
    /// It has to come again with the [`Matches`] of this regular expression.
    Unmatched(String),
}

impl<E: Into<ItemError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Heartbeat {
    pub(crate) fn is_joining(&self) -> bool {
        self.request.member_epoch == JOINING
    }

    pub(in crate::groups) fn is_leaving(&self) -> bool {
        matches!(self.request.member_epoch, LEAVING | AWAY)
    }

    /// Checks what does not depend on the group.
    pub(in crate::groups) fn validate(&self, settings: &Settings) -> Result<(), ItemError> {
        let request = &self.request;
        let is_blank = |text: &String| text.trim().is_empty();
        let is_joining = self.is_joining();
        let rules = [
            (is_blank(&request.member_id), "the member id is empty"),
            (is_blank(&request.group_id), "the group id is empty"),
            (request.instance_id.as_ref().is_some_and(is_blank), "the instance id is empty"),
            (request.rack_id.as_ref().is_some_and(is_blank), "the rack is empty"),
            (request.member_epoch < AWAY, "the member epoch is below -2"),
            (request.member_epoch == AWAY && request.instance_id.is_none(), "epoch -2 needs an instance id"),
            (is_joining && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT, "a join needs a rebalance timeout"),
            (
                is_joining && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()),
                "a join needs an empty list of partitions",
            ),
            (is_joining && !self.states_subscription(), "a join needs topic names or a regular expression"),
        ];
        if let Some((_, fault)) = rules.into_iter().find(|(is_broken, _)| *is_broken) {
            return Err(ItemError::invalid_request(fault));
        }
        let offered = || settings.group_consumer_assignors.iter().map(|assignor| assignor.name());
        match &request.server_assignor {
            Some(name) if !offered().any(|offered| offered == name) => {
                let offered = offered().collect::<Vec<_>>().join(", ");
                let message = format!("the broker's assignors are {offered}, not {name:?}");
                Err(ItemError::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message))
            }
            _ => Ok(()),
        }
    }

    fn states_subscription(&self) -> bool {
        self.request.subscribed_topic_names.is_some() || self.request.subscribed_topic_regex.is_some()
    }

    /// A client sends every field when it is not sure what the broker knows, and is then told everything too.
    fn is_full(&self) -> bool {
        let request = &self.request;
        self.states_subscription()
            && request.rebalance_timeout_ms != UNCHANGED_TIMEOUT
            && request.topic_partitions.is_some()
    }

    fn owned(&self) -> Option<Partitions> {
        let topics = self.request.topic_partitions.as_ref()?.iter();
        Some(topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index))).collect())
    }

    /// Whether it is the usual heartbeat, which says nothing new about its member.
    fn leaves_alone(&self, profile: &Profile) -> bool {
        let request = &self.request;
        !self.states_subscription()
            && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT
            && (request.rack_id.is_none() && request.server_assignor.is_none() && profile.classic.is_none())
            && (&self.client_id, &self.client_host) == (&profile.client_id, &profile.client_host)
    }

    /// What a request leaves out stays as it was.
    fn revise(&self, mut profile: Profile, matches: Option<&Matches>) -> Profile {
        let request = &self.request;
        if let Some(topics) = &request.subscribed_topic_names {
            profile.set_named_topics(topics.clone());
        }
        if request.rebalance_timeout_ms != UNCHANGED_TIMEOUT {
            profile.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        let regex = request.subscribed_topic_regex.clone().unwrap_or(profile.regex);
        Profile {
            instance_id: request.instance_id.clone().or(profile.instance_id),
            rack_id: request.rack_id.clone().or(profile.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            assignor: request.server_assignor.clone().or(profile.assignor),
            classic: None,
            matched_topics: match matches {
                _ if regex.is_empty() => Vec::new(),
                Some(matches) => matches.topics.clone(),
                None => profile.matched_topics,
            },
            regex,
            ..profile
        }
    }
}

impl Consumer {
    pub(in crate::groups) fn admit_heartbeat(
        &self,
        heartbeat: &Heartbeat,
        matches: Option<&Matches>,
        image: &Image,
        room: Room,
    ) -> Result<Admission, Refusal> {
        let request = &heartbeat.request;
        let predecessor = self.check_seat(heartbeat)?;
        let member = self.members.get(predecessor.unwrap_or(&request.member_id));
        let old = member.map(|member| &member.profile);

        let regex = request.subscribed_topic_regex.as_ref().or(old.map(|profile| &profile.regex));
        if let Some(regex) = regex.filter(|regex| !regex.is_empty()) {
            let is_current =
                |member: &Member| member.profile.regex == *regex && member.presence.matched_at == Some(image.version());
            let is_matched = match matches {
                Some(matches) => matches.regex == *regex,
                None => !heartbeat.is_joining() && member.is_some_and(is_current),
            };
            if !is_matched {
                return Err(Refusal::Unmatched(regex.clone()));
            }
        }
        if matches.is_none() && old.is_some_and(|profile| heartbeat.leaves_alone(profile)) {
            return Ok(Admission { predecessor: None, profile: None });
        }
        let profile = heartbeat.revise(old.cloned().unwrap_or_default(), matches);
        Ok(self.admit(&request.member_id, predecessor, profile, image, room)?)
    }

    /// Checks who the member is and its epoch. Gives the static member whose seat it takes, if any.
    fn check_seat(&self, heartbeat: &Heartbeat) -> Result<Option<&str>, ItemError> {
        let ConsumerGroupHeartbeatRequest { member_id, member_epoch, instance_id, .. } = &heartbeat.request;
        if heartbeat.is_joining() {
            let holder = instance_id.as_ref().and_then(|instance_id| self.members.id_of_instance(instance_id));
            return match holder.and_then(|id| self.members.get(id)) {
                Some(member) if member.holding.epoch == AWAY || member.is_classic() => Ok(holder),
                Some(_) if holder != Some(member_id) => {
                    let message = "another member has this instance id, and has not left";
                    Err(ItemError::new(ErrorCode::UNRELEASED_INSTANCE_ID, message))
                }
                _ => Ok(None),
            };
        }
        let holding = &self.member(member_id, instance_id.as_deref())?.holding;
        let only_lost_its_answer = || {
            let owns_no_more = |owned: Partitions| owned.iter().all(|it| holding.assigned.contains_key(it));
            *member_epoch == holding.previous_epoch && heartbeat.owned().is_some_and(owns_no_more)
        };
        if *member_epoch == holding.epoch || (holding.epoch != AWAY && only_lost_its_answer()) {
            return Ok(None);
        }
        let message = format!("the member's epoch is {}, not {member_epoch}: it must rejoin", holding.epoch);
        Err(ItemError::new(ErrorCode::FENCED_MEMBER_EPOCH, message))
    }

    pub(in crate::groups) fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        admission: Admission,
        matches: Option<&Matches>,
        image: &Image,
        step: &mut Step,
    ) -> ConsumerGroupHeartbeatResponse {
        let member_id = &heartbeat.request.member_id;
        let known_epoch = self.members.get(member_id).map(|member| member.holding.epoch);
        if let Some(matches) = matches {
            self.share_new_matches(member_id, matches, step.room);
        }
        let is_changed = self.enter(member_id, admission, heartbeat.owned().as_ref(), image, step.now);
        if let Some((matches, presence)) = matches.zip(self.members.presence_mut(member_id)) {
            presence.matched_at = Some(matches.metadata_version);
        }
        self.save(step);

        let mut response = answer(member_id, JOINING);
        if let Some(Member { holding, .. }) = self.members.get(member_id) {
            let is_behind = known_epoch != Some(heartbeat.request.member_epoch);
            response.member_epoch = holding.epoch;
            response.assignment = (is_changed || is_behind || heartbeat.is_full()).then(|| assignment(holding));
            response.heartbeat_interval_ms = image.group_settings(&self.id).heartbeat_interval_ms;
            if self.is_assigning() || holding.progress == Progress::Waiting {
                response.heartbeat_interval_ms = response.heartbeat_interval_ms.min(WAITING_INTERVAL_MS);
            }
        }
        response
    }

    /// Presumes that a topic which is new to one member's regular expression is new to all members with the same one,
    /// so that it is shared out once. Each of them is matched with its own rights before it is given anything.
    fn share_new_matches(&mut self, member_id: &str, matches: &Matches, room: Room) {
        let Some(finder) = self.members.get(member_id).filter(|it| it.profile.regex == matches.regex) else { return };
        let is_new = |topic: &&String| finder.profile.matched_topics.binary_search(topic).is_err();
        let new: Vec<_> = matches.topics.iter().filter(is_new).cloned().collect();
        if new.is_empty() || room == Room::None {
            return;
        }
        let mut peers = self.members.ids_where(|member| {
            member.profile.regex == matches.regex && member.presence.matched_at < Some(matches.metadata_version)
        });
        if self.members.profile_bytes() + peers.len() * names_bytes(&new) > PROFILES_BYTES_MAX {
            return;
        }
        peers.retain(|peer| peer != member_id);
        for peer in peers {
            let Some(mut profile) = self.members.get(&peer).map(|member| member.profile.clone()) else { continue };
            profile.matched_topics.extend_from_slice(&new);
            profile.matched_topics.sort();
            profile.matched_topics.dedup();
            self.members.set_profile(&peer, profile);
        }
    }

    pub(in crate::groups) fn leave(
        &mut self,
        heartbeat: &Heartbeat,
        image: &Image,
        step: &mut Step,
    ) -> Result<ConsumerGroupHeartbeatResponse, ErrorCode> {
        let ConsumerGroupHeartbeatRequest { member_id, member_epoch, instance_id, .. } = &heartbeat.request;
        let member = self.member(member_id, instance_id.as_deref())?;
        if *member_epoch == AWAY {
            // Its successor starts from epoch 0, and may commit for all of them at once.
            let assigned: Grants = member.holding.assigned.keys().map(|partition| (*partition, 0)).collect();
            self.members.set_holding(member_id, Holding { epoch: AWAY, assigned, ..Holding::default() });
            self.note_action(member_id);
            self.save(step);
        } else {
            self.members.remove(member_id);
            self.note_departures(image, step);
        }
        Ok(answer(member_id, *member_epoch))
    }
}

fn answer(member_id: &str, member_epoch: i32) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse {
        member_id: Some(member_id.to_owned()),
        member_epoch,
        assignment: None,
        ..Default::default()
    }
}

fn assignment(holding: &Holding) -> Assignment {
    let topics = by_topic(holding.assigned.keys()).into_iter();
    Assignment {
        topic_partitions: topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions }).collect(),
    }
}
