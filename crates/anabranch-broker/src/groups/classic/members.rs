//! The members of a classic group, with the tallies that keep a join cheap however large the group is.
//!
//! **Invariant:** each tally equals what a walk over the members would count. So what they depend on (a member's
//! protocols, assignment and waiting join) changes only through [`Members`].

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::coordinator::Responder;
use crate::groups::roll::{Enrolled, Roll};

/// What a member, or one of its protocols, costs beyond its strings and bytes.
pub(super) const ENTRY_BYTES: usize = 256;

/// A way to assign work that a member supports. Its metadata means something only to the members.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Protocol {
    pub(super) name: String,
    pub(super) metadata: Bytes,
}

/// What a member states anew each time that it joins.
#[derive(Debug)]
pub(super) struct Terms {
    /// The favourite first. No name occurs twice.
    protocols: Vec<Protocol>,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
}

impl Terms {
    pub(super) fn new<'a>(
        protocols: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32,
    ) -> Self {
        let mut seen = HashSet::default();
        let protocols = protocols.into_iter().filter(|(name, _)| seen.insert(*name));
        // A copy, since a slice would keep the whole request or batch alive.
        let own =
            |(name, metadata): (&str, _)| Protocol { name: name.into(), metadata: Bytes::copy_from_slice(metadata) };
        Self { protocols: protocols.map(own).collect(), session_timeout_ms, rebalance_timeout_ms }
    }

    pub(super) fn protocols(&self) -> &[Protocol] {
        &self.protocols
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.protocols.iter().map(|protocol| ENTRY_BYTES + protocol.name.len() + protocol.metadata.len()).sum()
    }
}

/// Who a member is, apart from its id.
#[derive(Debug)]
pub(super) struct Identity {
    /// Set for a static member, which keeps its place across its own restarts.
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) client_host: String,
}

pub(super) struct Member {
    identity: Identity,
    terms: Terms,
    assignment: Bytes,
    join: Option<Responder<JoinGroupResponse>>,
    pub(super) sync: Option<Responder<SyncGroupResponse>>,
    /// When its session ends. None while the session is suspended because the member waits for the group.
    pub(super) expires_at: Option<Instant>,
    /// It has never been told of a generation.
    pub(super) is_new: bool,
    /// It was told of this generation and has not yet asked for its assignment.
    pub(super) owes_sync: bool,
}

impl Member {
    pub(super) fn new(identity: Identity, terms: Terms, assignment: Bytes) -> Self {
        Self { identity, terms, assignment, join: None, sync: None, expires_at: None, is_new: false, owes_sync: false }
    }

    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(super) fn terms(&self) -> &Terms {
        &self.terms
    }

    pub(super) fn assignment(&self) -> &Bytes {
        &self.assignment
    }

    pub(super) fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.terms.protocols.iter().find(|known| Some(known.name.as_str()) == protocol);
        found.map(|known| known.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn is_joining(&self) -> bool {
        self.join.is_some()
    }

    /// The requests that a member which has left the group was still waiting on.
    pub(super) fn take_requests(
        &mut self,
    ) -> (Option<Responder<JoinGroupResponse>>, Option<Responder<SyncGroupResponse>>) {
        (self.join.take(), self.sync.take())
    }

    fn size_bytes(&self, id: &str) -> usize {
        let Identity { instance_id, client_id, client_host } = &self.identity;
        let names = id.len() + instance_id.as_ref().map_or(0, String::len) + client_id.len() + client_host.len();
        ENTRY_BYTES + names + self.terms.size_bytes() + self.assignment.len()
    }
}

impl Enrolled for Member {
    fn instance_id(&self) -> Option<&str> {
        self.identity.instance_id.as_deref()
    }
}

/// A client's timeout as a duration. Kafka lets a negative one expire at once.
pub(in crate::groups) fn millis(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}

#[derive(Default)]
pub(super) struct Members {
    roll: Roll<Member>,
    supporters_by_protocol: HashMap<String, usize>,
    joining: usize,
    size_bytes: usize,
}

impl Deref for Members {
    type Target = Roll<Member>;

    fn deref(&self) -> &Roll<Member> {
        &self.roll
    }
}

impl Members {
    /// How many members wait for the answer to a join.
    pub(super) fn joining(&self) -> usize {
        self.joining
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.roll.get_mut(id)
    }

    pub(super) fn insert(&mut self, id: String, member: Member) {
        self.remove(&id);
        for protocol in &member.terms.protocols {
            *self.supporters_by_protocol.entry(protocol.name.clone()).or_default() += 1;
        }
        self.joining += usize::from(member.is_joining());
        self.size_bytes += member.size_bytes(&id);
        self.roll.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.roll.remove(id)?;
        for protocol in &member.terms.protocols {
            match self.supporters_by_protocol.get_mut(&protocol.name) {
                Some(supporters) if *supporters > 1 => *supporters -= 1,
                _ => drop(self.supporters_by_protocol.remove(&protocol.name)),
            }
        }
        self.joining -= usize::from(member.is_joining());
        self.size_bytes -= member.size_bytes(id);
        Some(member)
    }

    pub(super) fn set_terms(&mut self, id: &str, terms: Terms) {
        if let Some(member) = self.remove(id) {
            self.insert(id.to_owned(), Member { terms, ..member });
        }
    }

    pub(super) fn set_assignment(&mut self, id: &str, assignment: Bytes) {
        if let Some(member) = self.roll.get_mut(id) {
            self.size_bytes = self.size_bytes - member.assignment.len() + assignment.len();
            member.assignment = assignment;
        }
    }

    /// Sets or clears the join that a member waits on, and returns the one that it waited on before.
    pub(super) fn replace_join(
        &mut self,
        id: &str,
        join: Option<Responder<JoinGroupResponse>>,
    ) -> Option<Responder<JoinGroupResponse>> {
        let member = self.roll.get_mut(id)?;
        self.joining = self.joining - usize::from(member.is_joining()) + usize::from(join.is_some());
        std::mem::replace(&mut member.join, join)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.supporters_by_protocol.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all support. A tie goes to the first by name.
    pub(super) fn elect_protocol(&self) -> Option<&str> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for (_, member) in self.roll.iter() {
            let favourite = member.terms.protocols.iter().find(|protocol| self.all_support(&protocol.name))?;
            *votes.entry(&favourite.name).or_default() += 1;
        }
        votes.into_iter().rev().max_by_key(|(_, votes)| *votes).map(|(name, _)| name)
    }

    /// How long the slowest member may take to rejoin.
    pub(super) fn rebalance_timeout(&self) -> Duration {
        millis(self.roll.iter().map(|(_, member)| member.terms.rebalance_timeout_ms).max().unwrap_or(0))
    }
}
