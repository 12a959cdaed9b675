//! What a management request asks for, beyond the resource that it needs a right to.
//!
//! **Invariant:** a field of a request reaches the audit log only by being named here, and none that is a secret is.

use std::any::Any;
use std::collections::HashMap;

use anabranch_protocol::acl::{ANY, MATCH, Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::alter_client_quotas_request::{EntityData, EntryData};
use anabranch_protocol::messages::{
    AlterClientQuotasRequest, AlterConfigsRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    CreatePartitionsRequest, CreateTopicsRequest, DeleteAclsRequest, DeleteRecordsRequest,
    IncrementalAlterConfigsRequest,
};
use serde_json::{Value, json};

use super::event::{subject, text};
use crate::access::Resource;
use crate::config::Scope;
use crate::reconfigure::guarded_as;
use crate::throttle::QuotaKey;

/// Subjects take many times the memory of their request. Past this many, a request's are only counted.
const SUBJECTS_MAX: usize = 20_000;
const MASK: &str = "******";

#[derive(Default)]
pub(super) struct Subjects {
    /// By the resource under whose right they fall, with how many more were left out.
    noted: HashMap<(ResourceType, String), (Vec<Value>, usize)>,
    count: usize,
    pub(super) validate_only: bool,
}

impl Subjects {
    pub(super) fn of(request: &dyn Any) -> Self {
        let mut subjects = Self::default();
        subjects.note_topics(request);
        subjects.note_settings(request);
        subjects.note_security(request);
        subjects
    }

    pub(super) fn take(&mut self, resource: Resource) -> Vec<Value> {
        let (mut noted, omitted) = self.noted.remove(&(resource.kind(), resource.name().into())).unwrap_or_default();
        noted.extend((omitted > 0).then(|| subject("omitted", "", json!({ "count": omitted }))));
        noted.extend(self.validate_only.then(|| subject("option", "validate_only", json!({}))));
        noted
    }

    fn note(&mut self, under: Resource, subject: impl FnOnce() -> Value) {
        let (noted, omitted) = self.noted.entry((under.kind(), under.name().into())).or_default();
        self.count += 1;
        if self.count > SUBJECTS_MAX { *omitted += 1 } else { noted.push(subject()) }
    }

    fn note_topics(&mut self, request: &dyn Any) {
        if let Some(request) = request.downcast_ref::<CreateTopicsRequest>() {
            self.validate_only = request.validate_only;
            for topic in &request.topics {
                for config in &topic.configs {
                    self.note_setting(Resource::Topic(&topic.name), "", "set", &config.name, config.value.as_deref());
                }
            }
        } else if let Some(request) = request.downcast_ref::<CreatePartitionsRequest>() {
            self.validate_only = request.validate_only;
            for topic in &request.topics {
                let data = || json!({ "count": topic.count });
                self.note(Resource::Topic(&topic.name), || subject("partitions", "create partitions", data()));
            }
        } else if let Some(request) = request.downcast_ref::<DeleteRecordsRequest>() {
            for topic in &request.topics {
                for asked in &topic.partitions {
                    let data = || json!({ "partition": asked.partition_index, "before_offset": asked.offset.0 });
                    self.note(Resource::Topic(&topic.name), || subject("records", "delete records", data()));
                }
            }
        }
    }

    fn note_settings(&mut self, request: &dyn Any) {
        if let Some(request) = request.downcast_ref::<AlterConfigsRequest>() {
            self.validate_only = request.validate_only;
            for asked in &request.resources {
                let (under, owner) = (guarded_as(asked.resource_type, &asked.resource_name), &asked.resource_name);
                for config in &asked.configs {
                    self.note_setting(under, owner, "set", &config.name, config.value.as_deref());
                }
            }
        } else if let Some(request) = request.downcast_ref::<IncrementalAlterConfigsRequest>() {
            self.validate_only = request.validate_only;
            for asked in &request.resources {
                let (under, owner) = (guarded_as(asked.resource_type, &asked.resource_name), &asked.resource_name);
                for config in &asked.configs {
                    let action = ["set", "delete", "append", "subtract"].get(config.config_operation as usize);
                    self.note_setting(
                        under,
                        owner,
                        action.unwrap_or(&"unknown"),
                        &config.name,
                        config.value.as_deref(),
                    );
                }
            }
        } else if let Some(request) = request.downcast_ref::<AlterClientQuotasRequest>() {
            self.validate_only = request.validate_only;
            for entry in &request.entries {
                self.note(Resource::Cluster, || subject("quota", "alter quotas", quotas(entry)));
            }
        }
    }

    fn note_setting(&mut self, under: Resource, owner: &str, action: &str, name: &str, value: Option<&str>) {
        self.note(under, || {
            let scope = if under == Resource::Cluster { Scope::Cluster } else { Scope::Topic };
            // Any other name could be that of a password.
            let value = value.map(|value| text(if scope.is_changeable(name) { value } else { MASK }));
            let mut data = json!({ "action": action, "value": value });
            if let (Resource::Cluster, Ok(broker)) = (under, owner.parse::<i32>()) {
                data["broker"] = broker.into();
            }
            subject("setting", name, data)
        });
    }

    fn note_security(&mut self, request: &dyn Any) {
        if let Some(request) = request.downcast_ref::<CreateAclsRequest>() {
            for it in &request.creations {
                let codes = [it.resource_type, it.resource_pattern_type, it.operation, it.permission_type];
                let texts = [&it.resource_name, &it.principal, &it.host].map(|text| Some(text.as_str()));
                self.note(Resource::Cluster, || subject("acl_binding", "create acl", acl(codes, texts)));
            }
        } else if let Some(request) = request.downcast_ref::<DeleteAclsRequest>() {
            for it in &request.filters {
                let codes = [it.resource_type_filter, it.pattern_type_filter, it.operation, it.permission_type];
                let texts = [&it.resource_name_filter, &it.principal_filter, &it.host_filter].map(Option::as_deref);
                self.note(Resource::Cluster, || subject("acl_binding_filter", "delete acl", acl(codes, texts)));
            }
        } else if let Some(request) = request.downcast_ref::<AlterUserScramCredentialsRequest>() {
            let deleted = request.deletions.iter().map(|it| ("delete", &it.name, it.mechanism));
            let set = request.upsertions.iter().map(|it| ("set", &it.name, it.mechanism));
            for (action, name, mechanism) in deleted.chain(set) {
                let mechanism = ["unknown", "SCRAM-SHA-256", "SCRAM-SHA-512"].get(mechanism as usize);
                let data = || json!({ "action": action, "mechanism": mechanism });
                self.note(Resource::Cluster, || subject("user", name, data()));
            }
        }
    }
}

/// An ACL, or a filter in which a null matches any.
fn acl(codes: [i8; 4], [name, principal, host]: [Option<&str>; 3]) -> Value {
    let word =
        |code: i8, name: Option<&str>| name.unwrap_or(if code == ANY { "any" } else { "unknown" }).to_lowercase();
    let pattern_type =
        PatternType::from_code(codes[1]).map(PatternType::name).or((codes[1] == MATCH).then_some("match"));
    json!({
        "resource_type": word(codes[0], ResourceType::from_code(codes[0]).map(ResourceType::name)),
        "resource_name": name.map(text),
        "pattern_type": word(codes[1], pattern_type),
        "acl_principal": principal.map(text),
        "acl_host": host.map(text),
        "acl_operation": word(codes[2], Operation::from_code(codes[2]).map(Operation::name)),
        "acl_permission": word(codes[3], Permission::from_code(codes[3]).map(Permission::name)),
    })
}

/// The entity, in which a null is the default, and the new values, in which a null removes.
fn quotas(entry: &EntryData) -> Value {
    // An entity with more parts than a user and a client id is refused, and so is any other key.
    let part =
        |part: &EntityData| json!({ "type": text(&part.entity_type), "name": part.entity_name.as_deref().map(text) });
    let change = |key: QuotaKey| {
        let op = entry.ops.iter().find(|op| op.key == key.name())?;
        Some((key.name(), (!op.remove).then_some(op.value)))
    };
    let values: Value = QuotaKey::ALL.into_iter().filter_map(change).collect();
    json!({ "entity": Vec::from_iter(entry.entity.iter().take(2).map(part)), "values": values })
}
