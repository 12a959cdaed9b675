//! What is stored of a classic group, and how the group carries on from it.
//!
//! **Invariant:** a group restored from its checkpoint gives its members the same generation and assignments, so a
//! restart of the broker costs no rebalance.

use anabranch_protocol::Message;
use anabranch_protocol::messages::ConsumerProtocolSubscription;
use bytes::Bytes;
use foldhash::HashSet;

use super::members::{Identity, Member, Terms};
use super::{CONSUMER, Classic, Phase, Rules, Step};
use crate::groups::record::{Checkpoint, CheckpointMember, GroupKey, NO_TIME, Record};

impl Classic {
    pub(in crate::groups) fn write_checkpoint(&self, step: &mut Step) {
        let members = self.members.iter().map(|(id, member)| CheckpointMember {
            member_id: id.clone(),
            instance_id: member.identity().instance_id.clone(),
            client_id: member.identity().client_id.clone(),
            client_host: member.identity().client_host.clone(),
            rebalance_timeout_ms: member.terms().rebalance_timeout_ms,
            session_timeout_ms: member.terms().session_timeout_ms,
            metadata: member.metadata(self.protocol.as_deref()),
            assignment: member.assignment().clone(),
        });
        let checkpoint = Checkpoint {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since_ms: self.phase_since_ms.unwrap_or(step.now.unix_ms),
            members: members.collect(),
        };
        step.write(Record::Group(GroupKey { group: self.id.clone() }, Some(checkpoint)));
    }

    /// Until they rejoin, restored members support only the protocol that was chosen.
    pub(in crate::groups) fn restore(id: String, checkpoint: Checkpoint) -> Self {
        let mut group = Self {
            phase: if checkpoint.members.is_empty() { Phase::Empty } else { Phase::Stable },
            phase_since_ms: (checkpoint.state_since_ms != NO_TIME).then_some(checkpoint.state_since_ms),
            generation: checkpoint.generation,
            protocol_type: checkpoint.protocol_type,
            protocol: checkpoint.protocol,
            leader: checkpoint.leader,
            ..Self::new(id)
        };
        for stored in checkpoint.members {
            let CheckpointMember { instance_id, client_id, client_host, session_timeout_ms, .. } = stored;
            let protocol = (group.protocol.as_deref().unwrap_or_default(), &stored.metadata[..]);
            let rebalance_timeout_ms =
                if stored.rebalance_timeout_ms == -1 { session_timeout_ms } else { stored.rebalance_timeout_ms };
            let terms = Terms::new([protocol], session_timeout_ms, rebalance_timeout_ms);
            let identity = Identity { instance_id, client_id, client_host };
            group
                .members
                .insert(stored.member_id, Member::new(identity, terms, Bytes::copy_from_slice(&stored.assignment)));
        }
        group
    }

    /// Gives each restored member a full session in which to find this coordinator.
    pub(in crate::groups) fn resume(&mut self, rules: &Rules, step: &mut Step) {
        self.subscribed_topics = self.read_subscriptions();
        for member_id in self.members.ids_where(|_| true) {
            self.renew_session(&member_id, step.now.instant);
        }
        if self.members.len() > rules.members_max {
            self.rebalance("the group is larger than group.max.size", step);
        } else if self.leader.is_none() {
            self.rebalance("the group has come from the consumer protocol", step);
        }
    }

    pub(super) fn read_subscriptions(&self) -> Option<HashSet<String>> {
        if self.protocol_type != CONSUMER {
            return None;
        }
        let mut topics = HashSet::default();
        for (_, member) in self.members.iter() {
            // Every version begins like the first, and some clients mislabel theirs, so only the first is read.
            let metadata = member.metadata(self.protocol.as_deref());
            let after_version = metadata.slice_ref(metadata.get(size_of::<i16>()..)?);
            topics.extend(ConsumerProtocolSubscription::decode(after_version, 0).ok()?.topics);
        }
        Some(topics)
    }
}
