//! The settings of one consumer group, and the types of the broker's settings for all of them.
//!
//! **Invariant:** a group's value lies within the broker's bounds, also if those have changed since it was set.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::Settings;
use super::table::{Key, table};
use super::value::{Expected, Kind, Value, list_items};

table! {
    /// What a group's own settings and the broker's defaults come to.
    #[derive(Clone, Copy, Debug)]
    struct GroupSettings {}
    fields {
        /// A member that sends no heartbeat for this long is removed.
        session_timeout_ms: i32 = "consumer.session.timeout.ms", 45_000, 1..,
            inherits(&["group.consumer.session.timeout.ms"]);
        /// How often members are told to send a heartbeat.
        heartbeat_interval_ms: i32 = "consumer.heartbeat.interval.ms", 5000, 1..,
            inherits(&["group.consumer.heartbeat.interval.ms"]);
        /// The least time between two assignments.
        assignment_interval_ms: i32 = "consumer.assignment.interval.ms", 1000, 0..,
            inherits(&["group.consumer.assignment.interval.ms"]);
    }
    no fields {}
}

impl GroupSettings {
    pub(crate) fn resolve(broker: &Settings, own: &BTreeMap<String, String>) -> Self {
        let mut settings = Self::unbounded(broker, own);
        for (_, value, bounds) in settings.bounded_values(broker) {
            *value = (*value).min(*bounds.end()).max(*bounds.start());
        }
        settings
    }

    /// Says which setting is out of bounds or contradicts another, if any. `prefix` turns its name into the broker's.
    pub(super) fn conflict(broker: &Settings, own: &BTreeMap<String, String>, prefix: &str) -> Option<String> {
        let mut settings = Self::unbounded(broker, own);
        for (name, value, bounds) in settings.bounded_values(broker) {
            if !bounds.contains(value) {
                let (min, max) = bounds.into_inner();
                return Some(format!(
                    "{prefix}consumer.{name} ({value}) is not between group.consumer.min.{name} ({min}) and \
                     group.consumer.max.{name} ({max})"
                ));
            }
        }
        let Self { session_timeout_ms: session, heartbeat_interval_ms: heartbeat, .. } = settings;
        (heartbeat >= session).then(|| {
            format!(
                "{prefix}consumer.heartbeat.interval.ms ({heartbeat}) is not below \
                 {prefix}consumer.session.timeout.ms ({session})"
            )
        })
    }

    fn unbounded(broker: &Settings, own: &BTreeMap<String, String>) -> Self {
        let mut settings = Self {
            session_timeout_ms: broker.group_consumer_session_timeout_ms,
            heartbeat_interval_ms: broker.group_consumer_heartbeat_interval_ms,
            assignment_interval_ms: broker.group_consumer_assignment_interval_ms,
        };
        own.iter().for_each(|(name, text)| settings.apply(name, text));
        settings
    }

    fn bounded_values(&mut self, broker: &Settings) -> [(&'static str, &mut i32, RangeInclusive<i32>); 3] {
        [
            (
                "session.timeout.ms",
                &mut self.session_timeout_ms,
                broker.group_consumer_min_session_timeout_ms..=broker.group_consumer_max_session_timeout_ms,
            ),
            (
                "heartbeat.interval.ms",
                &mut self.heartbeat_interval_ms,
                broker.group_consumer_min_heartbeat_interval_ms..=broker.group_consumer_max_heartbeat_interval_ms,
            ),
            (
                "assignment.interval.ms",
                &mut self.assignment_interval_ms,
                broker.group_consumer_min_assignment_interval_ms..=broker.group_consumer_max_assignment_interval_ms,
            ),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}

/// Never empty.
#[derive(Clone, Debug)]
pub(crate) struct Assignors(pub(super) Vec<Assignor>);

impl Assignors {
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Assignor> {
        self.0.iter().copied()
    }
}

impl Value for Assignors {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        let parse = |name| match name {
            "uniform" | "org.apache.kafka.coordinator.group.assignor.UniformAssignor" => Some(Assignor::Uniform),
            "range" | "org.apache.kafka.coordinator.group.assignor.RangeAssignor" => Some(Assignor::Range),
            _ => None,
        };
        let assignors = list_items(text).map(parse).collect::<Option<Vec<_>>>().filter(|list| !list.is_empty());
        assignors.map(Self).ok_or_else(|| "a list of uniform and range, since no class can be loaded".into())
    }

    fn show(&self) -> Option<String> {
        Some(self.iter().map(Assignor::name).collect::<Vec<_>>().join(","))
    }
}

/// In which directions a group with members may change its protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MigrationPolicy {
    pub(crate) upgrades: bool,
    pub(crate) downgrades: bool,
}

impl MigrationPolicy {
    pub(super) const BIDIRECTIONAL: Self = Self { upgrades: true, downgrades: true };
    const NAMED: [(&str, Self); 4] = [
        ("bidirectional", Self::BIDIRECTIONAL),
        ("upgrade", Self { upgrades: true, downgrades: false }),
        ("downgrade", Self { upgrades: false, downgrades: true }),
        ("disabled", Self { upgrades: false, downgrades: false }),
    ];
}

impl Value for MigrationPolicy {
    const KIND: Kind = Kind::String;

    fn parse(text: &str) -> Result<Self, Expected> {
        let found = Self::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found
            .map(|(_, policy)| policy)
            .ok_or_else(|| format!("one of {}", Self::NAMED.map(|(name, _)| name).join(", ")))
    }

    fn show(&self) -> Option<String> {
        Self::NAMED.into_iter().find(|(_, policy)| policy == self).map(|(name, _)| name.into())
    }
}
