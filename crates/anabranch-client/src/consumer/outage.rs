//! Turns failures that last into one error for the application, so that the consumer never stalls in silence.
//!
//! **Invariant:** an outage is reported once. Partitions of one topic that fail together share that report.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ConsumeError;
use crate::{NodeId, RequestError, TopicPartition};

/// How long failures that may pass by themselves, as in a change of leader, go unreported.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// An outage with no failure for this long is over, though nothing succeeded: its subject is no longer in use.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Cluster,
    Broker(NodeId),
    Group,
    CommittedOffsets,
    Commits,
    Topic(Arc<str>),
    Partition(TopicPartition),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Broker(node) => write!(f, "broker {node}"),
            Self::Group => f.write_str("the group"),
            Self::CommittedOffsets => f.write_str("reading the group's offsets"),
            Self::Commits => f.write_str("committing"),
            Self::Topic(topic) => write!(f, "topic {topic:?}"),
            Self::Partition(partition) => write!(f, "partition {partition}"),
        }
    }
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    latest: Instant,
    reported: bool,
}

#[derive(Debug, Default)]
pub(super) struct Outages(BTreeMap<Subject, Outage>);

impl Outages {
    pub(super) fn fail(&mut self, subject: Subject, cause: &RequestError, now: Instant) -> Option<ConsumeError> {
        tracing::debug!(%subject, %cause, "a request failed");
        let outage = self.0.entry(subject.clone()).or_insert(Outage { since: now, latest: now, reported: false });
        outage.latest = now;
        let may_pass = cause.is_retriable() && !matches!(cause, RequestError::TimedOut { .. });
        if outage.reported || (may_pass && now < outage.since + PATIENCE) {
            return None;
        }
        outage.reported = true;
        if let Subject::Partition(partition) = &subject {
            let bound = |index| Subject::Partition(TopicPartition::new(partition.shared_topic().clone(), index));
            if self.0.range(bound(i32::MIN)..=bound(i32::MAX)).any(|(other, state)| state.reported && *other != subject)
            {
                return None;
            }
        }
        Some(ConsumeError::Unavailable { what: subject.to_string(), cause: cause.clone() })
    }

    pub(super) fn recover(&mut self, subject: &Subject) {
        if self.0.remove(subject).is_some_and(|outage| outage.reported) {
            tracing::info!(%subject, "available again");
        }
    }

    pub(super) fn forget_idle(&mut self, now: Instant) {
        self.0.retain(|_, outage| now < outage.latest + FORGOTTEN_AFTER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorCode;

    #[test]
    fn a_lasting_outage_is_reported_once_and_again_after_a_recovery() {
        let (mut outages, start) = (Outages::default(), Instant::now());
        let cause = RequestError::refused(ErrorCode::LEADER_NOT_AVAILABLE);
        let subject = |index| Subject::Partition(TopicPartition::new("a", index));
        let fail = |outages: &mut Outages, index, at| outages.fail(subject(index), &cause, start + at).is_some();
        assert!(!fail(&mut outages, 0, Duration::ZERO) && !fail(&mut outages, 1, Duration::ZERO));
        assert!(fail(&mut outages, 0, PATIENCE));
        assert!(!fail(&mut outages, 1, PATIENCE) && !fail(&mut outages, 0, PATIENCE * 2));
        (0..2).for_each(|index| outages.recover(&subject(index)));
        assert!(!fail(&mut outages, 0, PATIENCE * 2));
        assert!(fail(&mut outages, 0, PATIENCE * 3));
    }

    #[test]
    fn what_waiting_cannot_mend_is_reported_at_once() {
        let cause = RequestError::refused(ErrorCode::GROUP_AUTHORIZATION_FAILED);
        let report = Outages::default().fail(Subject::Group, &cause, Instant::now());
        assert_eq!(report, Some(ConsumeError::Unavailable { what: "the group".into(), cause }));
    }
}
