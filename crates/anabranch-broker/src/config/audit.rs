//! The values of the settings that choose what the audit log records.

use super::value::{Expected, Kind, Rule, Value, names, words};

pub(crate) const AUDIT_TOPIC: &str = "_redpanda.audit_log";

words! {
    /// The kinds into which events fall, for an operator to choose among.
    EventType {
        Management = "management",
        Produce = "produce",
        Consume = "consume",
        Describe = "describe",
        Heartbeat = "heartbeat",
        Authenticate = "authenticate",
        Admin = "admin"
    }
}

words! {
    /// What becomes of a request whose event cannot be recorded.
    FailurePolicy { Reject = "reject", Permit = "permit" }
}

/// A list that may also be given as JSON, as Redpanda takes it.
#[derive(Clone, Debug)]
pub(crate) struct Listed<T>(pub(crate) Vec<T>);

impl<T: Value> Value for Listed<T> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        names(text)?.iter().map(|name| T::parse(name)).collect::<Result<_, _>>().map(Self)
    }

    fn show(&self) -> Option<String> {
        let items: Vec<_> = self.0.iter().filter_map(T::show).collect();
        let needs_quotes = items.iter().any(|item| item.contains([',', '[']));
        Some(if needs_quotes { serde_json::Value::from(items).to_string() } else { items.join(",") })
    }
}

pub(super) struct NotTheAuditTopic;

impl Rule<Listed<String>> for NotTheAuditTopic {
    fn check(&self, topics: &Listed<String>) -> Result<(), Expected> {
        let is_listed = topics.0.iter().any(|topic| topic == AUDIT_TOPIC);
        if is_listed { Err(format!("topics other than {AUDIT_TOPIC}")) } else { Ok(()) }
    }
}
