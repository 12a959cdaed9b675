//! Changes the settings of a topic, a group or brokers, for both AlterConfigs and IncrementalAlterConfigs.

use anabranch_protocol::{ErrorCode, NodeId};
use foldhash::HashSet;

use crate::config::{ChangeError, Edit, Scope, TopicSettings};
use crate::decisions::ItemError;
use crate::metadata::{Configs, Draft, Image, Topic};
use crate::{access, topics};

/// A group's settings need no group, and outlast it, so nothing else bounds them.
const CONFIGURED_GROUPS_MAX: usize = 10_000;

/// What a request about settings refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    ThisBroker,
    /// The defaults of every broker.
    Cluster,
}

impl<'a> Resource<'a> {
    pub(crate) const TOPIC: i8 = 2;
    pub(crate) const BROKER: i8 = 4;
    pub(crate) const GROUP: i8 = 32;
    /// Kafka's other kinds, of which none exists here.
    const ABSENT: [(i8, &'static str); 2] = [(8, "loggers"), (16, "client metrics")];

    pub(crate) fn is_type(kind: i8) -> bool {
        matches!(kind, Self::TOPIC | Self::BROKER | Self::GROUP)
            || Self::ABSENT.iter().any(|(absent, _)| *absent == kind)
    }

    pub(crate) fn parse(kind: i8, name: &'a str, this_node: NodeId) -> Result<Self, ItemError> {
        match kind {
            Self::TOPIC => topics::validate_name(name).map(|()| Self::Topic(name)),
            Self::GROUP if name.is_empty() => Err(ItemError::invalid_request("the group's name is empty")),
            Self::GROUP => Ok(Self::Group(name)),
            Self::BROKER if name.is_empty() => Ok(Self::Cluster),
            Self::BROKER if name.parse() == Ok(this_node.0) => Ok(Self::ThisBroker),
            Self::BROKER => Err(ItemError::invalid_request(format!("this is broker {this_node}, not {name:?}"))),
            _ => Err(ItemError::invalid_request(match Self::ABSENT.iter().find(|(absent, _)| *absent == kind) {
                Some((_, what)) => format!("this broker keeps no settings for {what}"),
                None => format!("there is no type of resource {kind}"),
            })),
        }
    }
}

/// What a client needs a right to, in order to see or change the settings of a resource of this type and name.
pub(crate) fn guarded_as(kind: i8, name: &str) -> access::Resource<'_> {
    match kind {
        Resource::TOPIC => access::Resource::Topic(name),
        Resource::GROUP => access::Resource::Group(name),
        _ => access::Resource::Cluster,
    }
}

/// What the edits are applied to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Nothing,
    CurrentSettings,
}

pub(crate) fn alter(
    draft: &mut Draft,
    kind: i8,
    name: &str,
    base: Base,
    edits: &[(String, Edit)],
) -> Result<(), ItemError> {
    let mut seen = HashSet::default();
    if let Some((key, _)) = edits.iter().find(|(key, _)| !seen.insert(key)) {
        return Err(ItemError::invalid_request(format!("the setting {key:?} comes more than once")));
    }
    if kind == Resource::TOPIC && name.is_empty() {
        return Err(ItemError::invalid_request("the defaults of topics are settings of the brokers"));
    }
    let this_node = draft.settings().node_id;
    let edited = |image: &Image, scope, current: &Configs| {
        let start = if base == Base::Nothing { &Configs::new() } else { current };
        let configs = image.settings().edited(scope, start, edits).map_err(|error| refusal(scope, &error))?;
        Ok::<_, ItemError>((configs != *current).then_some(configs))
    };
    let (scope, node) = match Resource::parse(kind, name, this_node)? {
        Resource::Topic(name) => {
            let topic = topics::find(draft, name)?;
            if topic.is_audit_log() {
                let message = "the audit log's retention is set at a broker's start, by audit_log_retention_ms";
                return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
            }
            if let Some(configs) = edited(draft, Scope::Topic, &topic.configs)? {
                check_transition(&topic, &TopicSettings::resolve(draft.settings(), &configs))?;
                topics::refuse_settings(draft, &topic, &configs)?;
                draft.set_topic_configs(&topic, configs);
            }
            return Ok(());
        }
        Resource::Group(name) => {
            if let Some(configs) = edited(draft, Scope::Group, draft.group_configs(name))? {
                if draft.group_configs(name).is_empty() && draft.configured_groups().len() >= CONFIGURED_GROUPS_MAX {
                    let message = format!("{CONFIGURED_GROUPS_MAX} groups have settings of their own already");
                    return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
                }
                draft.set_group_configs(name, configs);
            }
            return Ok(());
        }
        Resource::ThisBroker => (Scope::ThisBroker, Some(this_node)),
        Resource::Cluster => (Scope::Cluster, None),
    };
    if let Some(configs) = edited(draft, scope, draft.broker_configs(node))? {
        let ignored: Vec<_> = configs.keys().filter(|key| !scope.honours(key)).collect();
        if !ignored.is_empty() {
            tracing::warn!(settings = ?ignored, "ignoring dynamic settings that have no effect here");
        }
        draft.set_broker_configs(node, configs);
    }
    Ok(())
}

/// The edit that sets `key` by way of `edit`, which needs a value.
pub(crate) fn with_value(
    key: &str,
    value: Option<&str>,
    edit: fn(String) -> Edit,
) -> Result<(String, Edit), ItemError> {
    let value = value.ok_or_else(|| ItemError::invalid_request(format!("the setting {key:?} has no value")))?;
    Ok((key.into(), edit(value.into())))
}

fn check_transition(topic: &Topic, next: &TopicSettings) -> Result<(), ItemError> {
    if topic.is_internal() && next.read_only {
        let message = format!("{:?} is internal: its coordinator must be able to write", topic.name);
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    if topic.is_internal() && next.cleanup_policy.delete {
        let message = format!("{:?} is internal: retention would delete its coordinator's state", topic.name);
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

fn refusal(scope: Scope, error: &ChangeError) -> ItemError {
    let code = match (scope, error) {
        (Scope::Topic | Scope::Group, _) | (_, ChangeError::NotAList(_) | ChangeError::TooLong(_)) => {
            ErrorCode::INVALID_CONFIG
        }
        _ => ErrorCode::INVALID_REQUEST,
    };
    ItemError::new(code, error)
}
