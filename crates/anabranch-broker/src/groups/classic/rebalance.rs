//! How a classic group moves from one generation to the next, and what each of its deadlines does.
//!
//! **Invariant:** after `handle_timeout`, no deadline lies in the past unless the call itself has just set it.

use std::time::{Duration, Instant};

use anabranch_protocol::ErrorCode;

use super::members::Member;
use super::{Classic, Gathering, Phase, Rules, Step};

/// Keeps a group from spinning when its members are all absent and their rebalance timeout is zero.
const ABSENT_MEMBERS_WAIT_MIN: Duration = Duration::from_secs(1);

impl Classic {
    /// Opens an empty group's first rebalance. It is delayed, so that consumers which start together share it.
    pub(super) fn start_gathering(&mut self, rules: &Rules, step: &mut Step) {
        let time_left = self.members.rebalance_timeout().saturating_sub(rules.initial_rebalance_delay);
        self.prepare(rules.initial_rebalance_delay, Some(Gathering { someone_arrived: false, time_left }), step);
    }

    /// Reacts to a change of membership: starts a rebalance, or finishes the current one if it can.
    pub(super) fn rebalance(&mut self, reason: &'static str, step: &mut Step) {
        if self.phase == Phase::Completing {
            self.withdraw_assignments(ErrorCode::REBALANCE_IN_PROGRESS, step);
        }
        if matches!(self.phase, Phase::Completing | Phase::Stable) {
            tracing::debug!(group = ?self.id, generation = self.generation, reason, "rebalancing");
            self.sync_deadline = None;
            self.prepare(self.members.rebalance_timeout(), None, step);
        }
        self.complete_join_if_all_joined(step);
    }

    fn prepare(&mut self, wait: Duration, gathering: Option<Gathering>, step: &Step) {
        let deadline = step.now.instant + wait;
        self.enter(Phase::Preparing { deadline, gathering }, step);
        self.wake_by(deadline);
    }

    pub(super) fn enter(&mut self, phase: Phase, step: &Step) {
        self.phase = phase;
        self.phase_since_ms = Some(step.now.unix_ms);
    }

    pub(super) fn complete_join_if_all_joined(&mut self, step: &mut Step) {
        if matches!(self.phase, Phase::Preparing { gathering: None, .. }) && self.have_all_joined() {
            self.complete_join(step);
        }
    }

    fn have_all_joined(&self) -> bool {
        self.members.joining() == self.members.len() && self.pending.is_empty()
    }

    /// Starts the next generation with whoever has joined. Absent static members stay until their sessions end.
    fn complete_join(&mut self, step: &mut Step) {
        let is_absent = |member: &Member| !member.is_joining() && member.identity().instance_id.is_none();
        for member_id in self.members.ids_where(is_absent) {
            tracing::info!(group = ?self.id, member = ?member_id, "removing a member that did not rejoin in time");
            self.remove_member(&member_id, step);
        }
        let joined = self.members.ids_where(Member::is_joining);
        if joined.is_empty() && !self.members.is_empty() {
            // Only absent static members remain, and nobody is there to lead them.
            return self.prepare(self.members.rebalance_timeout().max(ABSENT_MEMBERS_WAIT_MIN), None, step);
        }
        if !self.leader.as_ref().is_some_and(|leader| joined.contains(leader)) {
            self.leader = joined.first().cloned();
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol().map(str::to_owned);
        self.subscribed_topics = self.read_subscriptions();
        if self.members.is_empty() {
            tracing::info!(group = ?self.id, generation = self.generation, "the group is empty");
            self.enter(Phase::Empty, step);
            return self.write_checkpoint(step);
        }

        self.enter(Phase::Completing, step);
        for member_id in self.members.ids_where(|_| true) {
            if let Some(responder) = self.members.replace_join(&member_id, None) {
                step.respond(responder, self.generation_for(&member_id));
            }
            self.renew_session(&member_id, step.now.instant);
            if let Some(member) = self.members.get_mut(&member_id) {
                member.is_new = false;
                member.owes_sync = true;
            }
        }
        let sync_deadline = step.now.instant + self.members.rebalance_timeout();
        self.sync_deadline = Some(sync_deadline);
        self.wake_by(sync_deadline);
    }

    pub(in crate::groups) fn handle_timeout(&mut self, rules: &Rules, step: &mut Step) {
        self.expire_sessions(step);
        self.expire_pending(step);
        self.expire_syncs(step);
        self.expire_join(rules, step);
        self.wake_at = self.deadlines().min();
    }

    fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let join_deadline = match self.phase {
            Phase::Preparing { deadline, .. } => Some(deadline),
            _ => None,
        };
        let sessions = self.members.iter().filter_map(|(_, member)| member.expires_at);
        sessions.chain(self.pending.values().copied()).chain(self.sync_deadline).chain(join_deadline)
    }

    fn expire_sessions(&mut self, step: &mut Step) {
        let now = step.now.instant;
        let mut someone_expired = false;
        for member_id in self.members.ids_where(|member| member.expires_at.is_some_and(|at| at <= now)) {
            let Some(member) = self.members.get_mut(&member_id) else { continue };
            if !member.is_new && (member.is_joining() || member.sync.is_some()) {
                // Its connection is held up by us, so it cannot send heartbeats. The answer renews its session.
                member.expires_at = None;
                continue;
            }
            tracing::info!(group = ?self.id, member = ?member_id, "removing a member whose session has expired");
            self.remove_member(&member_id, step);
            someone_expired = true;
        }
        if someone_expired {
            self.rebalance("a member's session expired", step);
        }
    }

    fn expire_pending(&mut self, step: &mut Step) {
        let lapsed = self.pending.iter().filter(|(_, expires_at)| **expires_at <= step.now.instant);
        for member_id in lapsed.map(|(member_id, _)| member_id.clone()).collect::<Vec<_>>() {
            self.remove_pending(&member_id);
        }
        self.complete_join_if_all_joined(step);
    }

    fn expire_syncs(&mut self, step: &mut Step) {
        if self.sync_deadline.take_if(|deadline| *deadline <= step.now.instant).is_none() {
            return;
        }
        let late = self.members.ids_where(|member| member.owes_sync);
        for member_id in &late {
            tracing::info!(group = ?self.id, member = ?member_id, "removing a member that did not sync in time");
            self.remove_member(member_id, step);
        }
        if !late.is_empty() {
            self.rebalance("a member did not sync", step);
        }
    }

    fn expire_join(&mut self, rules: &Rules, step: &mut Step) {
        match self.phase {
            Phase::Preparing { deadline, .. } if deadline > step.now.instant => {}
            Phase::Preparing { gathering: Some(Gathering { someone_arrived: true, time_left }), .. }
                if !time_left.is_zero() =>
            {
                let wait = rules.initial_rebalance_delay.min(time_left);
                self.prepare(wait, Some(Gathering { someone_arrived: false, time_left: time_left - wait }), step);
            }
            Phase::Preparing { .. } => self.complete_join(step),
            Phase::Empty | Phase::Completing | Phase::Stable => {}
        }
    }
}
