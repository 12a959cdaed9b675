//! Turns the decisions on one Kafka request into events.

use std::any::Any;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::{ApiKey, ErrorCode};
use parking_lot::Mutex;

use super::event::{self, Activity, ApiCall};
use super::queue::Share;
use super::subjects::Subjects;
use super::{Audit, caller, excludes, share};
use crate::access::{Identity, Resource};
use crate::config::{EventType, snake_name};
use crate::metadata::Image;

pub(crate) struct Trail {
    /// As the request found it, so that one which turns auditing off is recorded in full.
    image: Arc<Image>,
    key: ApiKey,
    /// Whether what is allowed is recorded, and not only what is denied.
    records_all: bool,
    /// For a management request, whose events stay apart and in order. Those of others merge with their like.
    management: Option<Box<Mutex<Management>>>,
}

#[derive(Default)]
struct Management {
    subjects: Subjects,
    /// A draft of the metadata may be decided again, and checks the same rights then.
    decided: HashMap<(Operation, ResourceType, String, bool), Result<(), ErrorCode>>,
}

impl Trail {
    /// `None` while auditing is off.
    pub(crate) fn new(image: &Arc<Image>, key: ApiKey) -> Option<Self> {
        image.settings().audit_enabled.then(|| {
            let kind = event_type(key);
            Self {
                image: image.clone(),
                key,
                records_all: image.settings().audit_event_types.0.contains(&kind),
                management: (kind == EventType::Management).then(Box::default),
            }
        })
    }

    /// Notes what the request asks for, to go into the events of the rights that it is allowed.
    pub(crate) fn read(&self, request: &dyn Any) {
        if let Some(management) = self.management.as_ref().filter(|_| self.records_all) {
            management.lock().subjects = Subjects::of(request);
        }
    }

    /// An error means that the request must be refused with it.
    pub(crate) fn record(
        &self,
        audit: &Audit,
        (identity, address, client_id): (&Identity, SocketAddr, &str),
        operation: Operation,
        on: Resource,
        allowed: bool,
    ) -> Result<(), ErrorCode> {
        // Metadata is a description, except where it creates a topic.
        let manages = || operation == Operation::Create && self.wants(EventType::Management);
        if allowed && !self.records_all && !manages() {
            return Ok(());
        }
        let (settings, user) = (self.image.settings(), &identity.user);
        let is_excluded_topic = |name| settings.audit_excluded_topics.0.iter().any(|excluded| excluded == name);
        if excludes(settings, user) || matches!(on, Resource::Topic(name) if is_excluded_topic(name)) {
            return Ok(());
        }
        let caller = caller(&self.image, Some(user), true, address, client_id);
        let call = ApiCall {
            service: event::KAFKA_SERVICE,
            operation: &self.key.api().map(snake_name).unwrap_or_default(),
            activity: Activity::of_operation(operation),
            right: format!("{operation} on {}", on.kind()),
            resource: (&on.kind().name().to_lowercase(), on.name()),
            allowed,
        };
        let share = match (share(&self.image, &caller, allowed), event_type(self.key)) {
            // An operator's applications must not use up the room that the operator needs.
            (Share::Operator, EventType::Produce | EventType::Consume | EventType::Heartbeat) => Share::Ordinary,
            (share, _) => share,
        };
        let record = |subjects: &[_]| {
            let events = event::api_call(settings.node_id, &caller, &call, subjects);
            audit.record(settings, events, share, self.management.is_none())
        };
        let Some(management) = &self.management else { return record(&[]) };
        let Management { subjects, decided } = &mut *management.lock();
        let first_time = || record(&if allowed { subjects.take(on) } else { Vec::new() });
        *decided.entry((operation, on.kind(), on.name().into(), allowed)).or_insert_with(first_time)
    }

    fn wants(&self, kind: EventType) -> bool {
        self.image.settings().audit_event_types.0.contains(&kind)
    }
}

/// An API that is not listed counts as management, so a new one is audited until someone decides otherwise.
fn event_type(key: ApiKey) -> EventType {
    match key {
        ApiKey::PRODUCE | ApiKey::INIT_PRODUCER_ID | ApiKey::ADD_PARTITIONS_TO_TXN | ApiKey::END_TXN => {
            EventType::Produce
        }
        ApiKey::FETCH
        | ApiKey::LIST_OFFSETS
        | ApiKey::JOIN_GROUP
        | ApiKey::SYNC_GROUP
        | ApiKey::LEAVE_GROUP
        | ApiKey::OFFSET_COMMIT
        | ApiKey::OFFSET_FETCH
        | ApiKey::ADD_OFFSETS_TO_TXN
        | ApiKey::TXN_OFFSET_COMMIT => EventType::Consume,
        ApiKey::HEARTBEAT | ApiKey::CONSUMER_GROUP_HEARTBEAT => EventType::Heartbeat,
        ApiKey::METADATA
        | ApiKey::FIND_COORDINATOR
        | ApiKey::OFFSET_FOR_LEADER_EPOCH
        | ApiKey::CONSUMER_GROUP_DESCRIBE
        | ApiKey::DESCRIBE_ACLS
        | ApiKey::DESCRIBE_CLIENT_QUOTAS
        | ApiKey::DESCRIBE_CLUSTER
        | ApiKey::DESCRIBE_CONFIGS
        | ApiKey::DESCRIBE_GROUPS
        | ApiKey::DESCRIBE_LOG_DIRS
        | ApiKey::DESCRIBE_PRODUCERS
        | ApiKey::DESCRIBE_QUORUM
        | ApiKey::DESCRIBE_TOPIC_PARTITIONS
        | ApiKey::DESCRIBE_TRANSACTIONS
        | ApiKey::DESCRIBE_USER_SCRAM_CREDENTIALS
        | ApiKey::LIST_CONFIG_RESOURCES
        | ApiKey::LIST_GROUPS
        | ApiKey::LIST_PARTITION_REASSIGNMENTS
        | ApiKey::LIST_TRANSACTIONS => EventType::Describe,
        _ => EventType::Management,
    }
}
