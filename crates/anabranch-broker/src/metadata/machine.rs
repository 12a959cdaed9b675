//! Applies the metadata log, and publishes each image that results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use prost::Message;
use tokio::sync::watch;

use super::record::{Command, Fact, Record};
use super::{Image, TopicState};
use crate::cluster::VERSIONS;
use crate::replication::{Change, Committed, Machine, Payload, Unreadable};

/// The command was applied, or dropped because another came first.
pub(super) struct Decided;

/// In the place of the last change that was applied: a snapshot has skipped entries, and any may have been among them.
pub(super) const UNKNOWN_CHANGE: u64 = u64::MAX;

pub(super) struct MetadataMachine {
    image: watch::Sender<Arc<Image>>,
    /// The same for readers that take no lock. Empty while it changes.
    pub(super) settled: Arc<ArcSwapOption<Image>>,
    /// What the image was before any record.
    empty: Arc<Image>,
    changes: BTreeMap<Bytes, Option<Bytes>>,
    process: u64,
    /// The last change of that process to be applied.
    applied_change: Arc<AtomicU64>,
}

impl MetadataMachine {
    pub(super) fn new(image: watch::Sender<Arc<Image>>, process: u64, applied_change: Arc<AtomicU64>) -> Self {
        let empty = image.borrow().clone();
        Self { image, settled: Arc::default(), empty, changes: BTreeMap::new(), process, applied_change }
    }

    pub(super) fn obey(&mut self, mut command: Payload) -> Result<(), Unreadable> {
        let Command { based_on, records, process, change, versions_skipped } = Command::decode(command.take_all()?)?;
        if based_on != self.image.borrow().version() {
            return Ok(());
        }
        let mut facts = records.into_iter().map(known).collect::<Result<Vec<_>, _>>()?;
        facts.push(Fact::Version(based_on + 1 + versions_skipped));
        for fact in &facts {
            let value = (!fact.is_removal()).then(|| Record { fact: Some(fact.clone()) }.encode_to_vec().into());
            self.changes.insert(fact.key(), value);
        }
        if process == self.process {
            self.applied_change.store(change, Ordering::Release);
        }
        self.publish(facts);
        Ok(())
    }

    fn publish(&self, facts: impl IntoIterator<Item = Fact>) {
        self.modify(|image| {
            let image = Arc::make_mut(image);
            facts.into_iter().for_each(|fact| image.replay(fact));
        });
    }

    fn modify(&self, modify: impl FnOnce(&mut Arc<Image>)) {
        self.image.send_modify(|image| {
            // Or the image would always be shared, and each change would copy it.
            self.settled.store(None);
            modify(image);
            self.settled.store(Some(image.clone()));
        });
    }
}

fn known(record: Record) -> Result<Fact, Unreadable> {
    match record.fact.ok_or_else(|| Unreadable("a metadata record is of an unknown kind".into()))? {
        // To pass over an ACL that denies would open what was closed.
        Fact::Acl(acl) => acl.acl().map(|_| Fact::Acl(acl)).map_err(Unreadable),
        Fact::Link(link) => link.link().map(|_| Fact::Link(link)).map_err(Unreadable),
        // It would be taken for active, and a topic that takes writes would become a copy again.
        Fact::ShadowTopic(topic) if TopicState::try_from(topic.state).is_err() => {
            Err(Unreadable(format!("a shadow topic is in the unknown state {}", topic.state)))
        }
        // What follows may have fields that this release would drop, and then checkpoint without them.
        Fact::Operations(operations) if operations.cluster_version > *VERSIONS.end() => {
            let (found, known) = (operations.cluster_version, *VERSIONS.end());
            Err(Unreadable(format!("the cluster is at version {found}, and this release runs up to version {known}")))
        }
        fact => Ok(fact),
    }
}

impl Machine for MetadataMachine {
    type Outcome = Decided;

    fn restore(&mut self, value: Bytes) -> Result<(), Unreadable> {
        self.publish([known(Record::decode(value)?)?]);
        Ok(())
    }

    fn replace(&mut self, values: Vec<Bytes>) -> Result<(), Unreadable> {
        let mut image = Image::clone(&self.empty);
        for value in values {
            image.replay(known(Record::decode(value)?)?);
        }
        image.succeed(&self.image.borrow());
        self.changes.clear();
        self.applied_change.store(UNKNOWN_CHANGE, Ordering::Release);
        self.modify(|former| *former = Arc::new(image));
        Ok(())
    }

    fn apply(&mut self, entry: Committed) -> Result<Decided, Unreadable> {
        self.obey(entry.payload).map(|()| Decided)
    }

    fn changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::{Member, MemberKind, Members};
    use crate::config::Settings;
    use crate::metadata::ShadowTopic;
    use crate::metadata::operations::Operations;
    use crate::metadata::policy::RoleRecord;

    fn role(member: &str) -> Bytes {
        let members = Members::from([Member { kind: MemberKind::User, name: member.into() }]);
        Record { fact: Some(Fact::Role(RoleRecord::new("admins", &members, ""))) }.encode_to_vec().into()
    }

    #[test]
    fn what_only_a_later_release_writes_is_refused() {
        let mut operations = Operations::default();
        operations.cluster_version = *VERSIONS.end() + 1;
        let topic = ShadowTopic { state: 99, ..ShadowTopic::default() };
        for fact in [None, Some(Fact::Operations(operations)), Some(Fact::ShadowTopic(topic))] {
            assert!(known(Record { fact }).is_err());
        }
    }

    #[test]
    fn a_snapshot_gives_the_policy_a_version_that_no_connection_has_seen() {
        let (publisher, image) = watch::channel(Arc::new(Image::new(Settings::default())));
        let mut machine = MetadataMachine::new(publisher, 0, Arc::default());
        machine.restore(role("alice")).unwrap();
        for member in ["bob", "carol"] {
            let before = image.borrow().policy().version;
            machine.replace(vec![role(member)]).unwrap();
            assert!(image.borrow().policy().version > before);
        }
    }
}
