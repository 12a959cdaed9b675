//! A group's members under either protocol, found by their ids, or by the instance ids of those that are static.
//!
//! **Invariant:** an instance id leads to a member that has it, so a member's must not change while it is listed.

use std::collections::BTreeMap;

use anabranch_protocol::ErrorCode;
use foldhash::HashMap;

pub(super) trait Enrolled {
    /// Only a static member has one.
    fn instance_id(&self) -> Option<&str>;
}

pub(super) struct Roll<M> {
    by_id: BTreeMap<String, Box<M>>,
    id_by_instance: HashMap<String, String>,
}

impl<M> Default for Roll<M> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), id_by_instance: HashMap::default() }
    }
}

impl<M: Enrolled> Roll<M> {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn get(&self, id: &str) -> Option<&M> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut M> {
        self.by_id.get_mut(id).map(Box::as_mut)
    }

    pub(super) fn id_of_instance(&self, instance_id: &str) -> Option<&str> {
        self.id_by_instance.get(instance_id).map(String::as_str)
    }

    /// The member that a request says it is from, unless another has taken over its instance id.
    pub(super) fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&M, ErrorCode> {
        match instance_id.map(|instance_id| self.id_of_instance(instance_id)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some(holder)) if holder != id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => self.get(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// In the order of the ids.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &M)> {
        self.by_id.iter().map(|(id, member)| (id, &**member))
    }

    pub(super) fn ids_where(&self, matches: impl Fn(&M) -> bool) -> Vec<String> {
        self.iter().filter(|&(_, member)| matches(member)).map(|(id, _)| id.clone()).collect()
    }

    /// No member may have this id yet.
    pub(super) fn insert(&mut self, id: String, member: M) {
        if let Some(instance_id) = member.instance_id() {
            self.id_by_instance.insert(instance_id.to_owned(), id.clone());
        }
        self.by_id.insert(id, Box::new(member));
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<M> {
        let member = *self.by_id.remove(id)?;
        if let Some(instance_id) = member.instance_id().filter(|it| self.id_of_instance(it) == Some(id)) {
            self.id_by_instance.remove(instance_id);
        }
        Some(member)
    }
}
