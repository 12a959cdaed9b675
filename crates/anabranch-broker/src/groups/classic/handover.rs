//! What a classic group leaves to the consumer group that takes its place.

use anabranch_protocol::ErrorCode;
use bytes::Bytes;

use super::members::Protocol;
use super::{Classic, Step, join_refusal};
use crate::groups::consumer::{ClassicProtocol, ClassicTerms, Profile};

impl Classic {
    pub(in crate::groups) fn generation(&self) -> i32 {
        self.generation
    }

    /// Each member's id, profile and assignment. Those that wait for their first generation own nothing and may not
    /// know their id, so they are left to join anew.
    pub(in crate::groups) fn hand_over(&self) -> impl Iterator<Item = (&String, Profile, Bytes)> {
        self.members.iter().filter(|(_, member)| !member.is_new).map(|(id, member)| {
            let (identity, terms) = (member.identity(), member.terms());
            let convert = |it: &Protocol| ClassicProtocol { name: it.name.clone(), metadata: it.metadata.clone() };
            let protocols = terms.protocols().iter().map(convert).collect();
            let profile = Profile {
                instance_id: identity.instance_id.clone(),
                client_id: identity.client_id.clone(),
                client_host: identity.client_host.clone(),
                rebalance_timeout_ms: terms.rebalance_timeout_ms,
                classic: Some(ClassicTerms { session_timeout_ms: terms.session_timeout_ms, protocols }),
                ..Profile::default()
            };
            (id, profile, member.assignment().clone())
        })
    }

    /// Tells every request that waits to start over.
    pub(in crate::groups) fn dismiss(&mut self, step: &mut Step) {
        self.withdraw_assignments(ErrorCode::REBALANCE_IN_PROGRESS, step);
        for member_id in self.members.ids_where(|_| true) {
            if let Some(join) = self.members.replace_join(&member_id, None) {
                step.respond(join, join_refusal(ErrorCode::REBALANCE_IN_PROGRESS, &member_id));
            }
        }
    }
}
