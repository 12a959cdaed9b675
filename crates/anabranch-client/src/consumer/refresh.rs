//! When to ask the cluster for metadata.

use std::time::{Duration, Instant};

use super::outage::Subject;
use super::subscription::{Query, Topic};
use super::turn::{Call, Outcome, Retry, Turn};
use crate::RequestError;
use crate::cluster::TopicMetadata;

/// A missing or forbidden topic is asked for again after a quarter of the time that it has been so, within these bounds.
const LACKING_INTERVAL_MIN: Duration = Duration::from_millis(250);
const LACKING_INTERVAL_MAX: Duration = Duration::from_secs(5);
const AGE_MIN: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Refresh {
    is_in_flight: bool,
    answered_at: Option<Instant>,
    lacking_since: Option<Instant>,
    /// Backs off from failures, and from doubts that an answer did not dispel.
    retry: Retry,
    has_failed: bool,
}

impl Refresh {
    pub(super) fn drive(&mut self, turn: &mut Turn) {
        if self.is_in_flight || turn.subscription.is_empty() {
            return;
        }
        let (now, age_max) = (turn.now, turn.timing.metadata_age_max.max(AGE_MIN));
        self.lacking_since = turn.subscription.lacks_topics().then(|| self.lacking_since.unwrap_or(now));
        let is_due = match self.answered_at {
            _ if self.has_failed => self.retry.is_due(turn),
            Some(at) if turn.subscription.is_answered() => {
                let lacking_for = self.lacking_since.map(|since| at.saturating_duration_since(since));
                let interval = lacking_for.map(|it| (it / 4).clamp(LACKING_INTERVAL_MIN, LACKING_INTERVAL_MAX));
                (turn.agenda.doubts_metadata && self.retry.is_due(turn))
                    || turn.is_due(at + interval.map_or(age_max, |interval| interval.min(age_max)))
            }
            _ => true,
        };
        if is_due {
            if self.answered_at.is_some_and(|at| !self.has_failed && now > at + turn.timing.backoff.max * 2) {
                self.retry.reset();
            }
            (self.is_in_flight, turn.agenda.doubts_metadata) = (true, false);
            turn.send(Call::Metadata(turn.subscription.query()));
        }
    }

    pub(super) fn handle(&mut self, query: &Query, outcome: Outcome<Vec<TopicMetadata>>, turn: &mut Turn) {
        (self.is_in_flight, self.has_failed) = (false, outcome.is_err());
        match outcome {
            Ok(topics) => {
                self.retry.bide(turn);
                self.answered_at = Some(turn.now);
                turn.recover(&Subject::Cluster);
                turn.agenda.outages.forget_idle(turn.now);
                turn.subscription.apply(query, &topics, turn.now);
                turn.report_topic_errors();
                topics.iter().for_each(|topic| note_health(topic, turn));
            }
            Err(cause) => {
                self.retry.back_off(turn);
                turn.fail(Subject::Cluster, &cause);
            }
        }
    }
}

/// A topic that exists but cannot be described has no partition that could report the trouble.
fn note_health(metadata: &TopicMetadata, turn: &mut Turn) {
    let (name, subscription) = (&metadata.name, &turn.subscription);
    let exists = subscription.wants(name) && subscription.topic(name).is_some_and(Topic::is_described);
    match metadata.error.filter(|_| exists) {
        Some(code) => turn.fail(Subject::Topic(name.clone()), &RequestError::refused(code)),
        None => turn.recover(&Subject::Topic(name.clone())),
    }
}
