//! What a heartbeat and a classic JoinGroup have in common: a member takes its seat, and moves towards its target.
//!
//! **Invariant:** all that can refuse a request is checked before anything changes.

use anabranch_protocol::ErrorCode;

use super::Consumer;
use super::holding::{Partitions, Progress};
use super::record::Profile;
use crate::coordinator::{Now, Room};
use crate::decisions::ItemError;
use crate::metadata::Image;

/// The most that one member's subscription and metadata may take. It bounds a record.
const PROFILE_BYTES_MAX: usize = 8 << 20;
/// The same for all members of a group.
pub(super) const PROFILES_BYTES_MAX: usize = 64 << 20;

/// A request that has passed its checks.
pub(in crate::groups) struct Admission {
    /// A static member's former self, whose seat it takes.
    pub(super) predecessor: Option<String>,
    /// Unless it stays as it is.
    pub(super) profile: Option<Profile>,
}

impl Consumer {
    /// Checks that there is room for `profile` in the seat of `member_id`, or of its predecessor.
    pub(super) fn admit(
        &self,
        member_id: &str,
        predecessor: Option<&str>,
        profile: Profile,
        image: &Image,
        room: Room,
    ) -> Result<Admission, ItemError> {
        if predecessor.is_some_and(|id| id != member_id) && self.members.get(member_id).is_some() {
            return Err(ItemError::invalid_request("the member id and the instance id belong to different members"));
        }
        let old = self.members.get(predecessor.unwrap_or(member_id)).map(|member| &member.profile);
        let members_max = image.settings().group_consumer_max_size;
        if old.is_none() && self.members.len() >= members_max {
            let message = format!("the group has the {members_max} members that group.consumer.max.size allows");
            return Err(ItemError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
        }
        let (old_bytes, new_bytes) = (old.map(Profile::size_bytes), profile.size_bytes());
        let growth = new_bytes.saturating_sub(old_bytes.unwrap_or(0));
        let used_bytes = self.key_bytes() + self.members.profile_bytes();
        let fits = new_bytes <= PROFILE_BYTES_MAX && used_bytes + growth <= PROFILES_BYTES_MAX;
        if growth > 0 && !(fits && room.allows(old_bytes, new_bytes)) {
            let message = "the subscription, the group or all groups would take too much memory";
            tracing::warn!(group = ?self.id, "refused a member: {message}");
            return Err(ItemError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
        }
        let is_changed = old != Some(&profile);
        Ok(Admission { predecessor: predecessor.map(str::to_owned), profile: is_changed.then_some(profile) })
    }

    /// Seats the member, and takes its next step. Returns whether its assignment has changed.
    pub(super) fn enter(
        &mut self,
        member_id: &str,
        admission: Admission,
        owned: Option<&Partitions>,
        image: &Image,
        now: Now,
    ) -> bool {
        if let Some(mut member) = admission.predecessor.and_then(|id| self.members.remove(&id)) {
            (member.holding.epoch, member.holding.previous_epoch) = (0, 0);
            self.members.insert(member_id, member);
        }
        let is_target_void = admission.profile.is_some_and(|profile| self.revise(member_id, profile, image));
        self.follow_topics(image);
        if is_target_void || self.is_assignment_due(image, now) {
            self.assign(image, now);
        }
        self.renew_session(member_id, image, now.instant);
        self.advance(member_id, owned, now)
    }

    /// Returns whether the member's target has a topic that it no longer subscribes to.
    fn revise(&mut self, member_id: &str, profile: Profile, image: &Image) -> bool {
        let blank = Profile::default();
        let member = self.members.get(member_id);
        let old = member.map_or(&blank, |member| &member.profile);
        let resubscribes = (&old.named_topics, &old.regex, &old.matched_topics)
            != (&profile.named_topics, &profile.regex, &profile.matched_topics);
        let mut targeted = member.into_iter().flat_map(|it| &it.target).filter_map(|(id, _)| image.topic_by_id(*id));
        let is_target_void = resubscribes && targeted.any(|topic| !profile.subscribes_to(&topic.name));
        let old_assignor = (old.assignor != profile.assignor).then(|| self.assignor(image));
        self.members.set_profile(member_id, profile);
        if resubscribes || old_assignor.is_some_and(|old| old != self.assignor(image)) {
            self.raise_epoch(image);
        }
        is_target_void
    }

    fn advance(&mut self, member_id: &str, owned: Option<&Partitions>, now: Now) -> bool {
        let Some(member) = self.members.get(member_id) else { return false };
        let is_free = |partition: &_| self.members.is_free_for(member, partition);
        let Some(next) = member.holding.advance(&member.target, self.assignment.epoch, owned, is_free) else {
            return false;
        };
        let is_changed = !next.assigned.keys().eq(member.holding.assigned.keys());
        let must_revoke = next.progress == Progress::Revoking;
        self.members.set_holding(member_id, next);
        self.note_action(member_id);
        if must_revoke {
            self.expect_action(member_id, now.instant);
        }
        is_changed
    }
}
