//! Runs a link's tasks on the controller, each at its own interval and with its own state.
//!
//! **Invariant:** a round begins only once the source has shown the pinned cluster id.
//! **Invariant:** on one node, the rounds of one task of one link never overlap.

use std::sync::Arc;
use std::time::Duration;

use anabranch_client::RequestError;
use anabranch_client::admin::AdminError;
use anabranch_protocol::ErrorCode;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use prost::{Enumeration, Message};
use serde::Serialize;
use utoipa::ToSchema;

use super::source::{Source, check_cluster};
use super::{Running, access_sync, offset_sync, topic_sync};
use crate::clock;
use crate::metadata::link_spec::{Schedule, Spec};
use crate::metadata::{Draft, Image, Link};
use crate::node::Node;

/// After a setback or a partial round a task tries again this soon, if its interval is longer.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const ROUND_TIME_MAX: Duration = Duration::from_secs(300);
const NOTES_MAX: usize = 100;

/// Its place among [`TASKS`].
pub(super) const TOPIC_TASK: usize = 0;
pub(super) const OFFSET_TASK: usize = 1;

pub(super) const TASKS: &[Task] = &[
    Task {
        name: "topics",
        schedule: |spec| Some(spec.topics.schedule),
        run: |round| topic_sync::run(round).map_ok(Success::whole).boxed(),
    },
    Task {
        name: "offsets",
        schedule: |spec| (!spec.groups.filters.0.is_empty()).then_some(spec.groups.schedule),
        run: |round| offset_sync::run(round).boxed(),
    },
    Task {
        name: "acls",
        schedule: |spec| (!spec.acls.filters.is_empty()).then_some(spec.acls.schedule),
        run: |round| access_sync::run_acls(round).map_ok(Success::whole).boxed(),
    },
    Task {
        name: "roles",
        schedule: |spec| (!spec.roles.filters.0.is_empty()).then_some(spec.roles.schedule),
        run: |round| access_sync::run_roles(round).map_ok(Success::whole).boxed(),
    },
];

pub(super) struct Task {
    pub(super) name: &'static str,
    /// `None` if the link gives it nothing to do.
    pub(super) schedule: fn(&Spec) -> Option<Schedule>,
    /// One round. It may be dropped at any point.
    pub(super) run: fn(Round) -> BoxFuture<'static, Result<Success, Setback>>,
}

/// What a task works with.
#[derive(Clone)]
pub(crate) struct Round {
    pub(crate) node: Arc<Node>,
    pub(crate) link: Arc<Link>,
    pub(crate) source: Source,
}

/// What a person should know of a round that succeeded.
pub(crate) type Notes = Vec<String>;

/// Replaces those past the first `count_max` with their number.
pub(super) fn shorten(notes: &mut Notes, count_max: usize) {
    if notes.len() > count_max {
        let more = notes.len() - count_max;
        notes.splice(count_max.., [format!("and {more} more")]);
    }
}

pub(super) struct Success {
    pub(super) notes: Notes,
    /// It came too early for some of its work.
    pub(super) is_partial: bool,
}

impl Success {
    fn whole(notes: Notes) -> Self {
        Self { notes, is_partial: false }
    }
}

/// Why a round, or any other dealing with the source, failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Setback {
    /// The source does not answer, lacks the API or denies it.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Faulted(String),
}

impl From<AdminError> for Setback {
    fn from(error: AdminError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<RequestError> for Setback {
    fn from(error: RequestError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// For a change to this cluster's metadata that was not confirmed.
impl From<ErrorCode> for Setback {
    fn from(code: ErrorCode) -> Self {
        Self::Faulted(format!("this cluster could not store the change: {code}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration, Serialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum TaskState {
    Active = 0,
    Paused = 1,
    LinkUnavailable = 2,
    Faulted = 3,
}

impl TaskState {
    pub(crate) const ALL: [Self; 4] = [Self::Active, Self::Paused, Self::LinkUnavailable, Self::Faulted];

    pub(crate) fn name(self) -> &'static str {
        ["ACTIVE", "PAUSED", "LINK_UNAVAILABLE", "FAULTED"][self as usize]
    }
}

/// How a task's last round went.
#[derive(Clone, Message)]
pub(crate) struct TaskReport {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(enumeration = "TaskState", tag = 2)]
    pub(crate) state: i32,
    #[prost(string, tag = 3)]
    pub(crate) reason: String,
    #[prost(string, repeated, tag = 4)]
    pub(crate) notes: Vec<String>,
    #[prost(int64, optional, tag = 5)]
    pub(crate) succeeded_ms: Option<i64>,
}

impl Task {
    /// Its interval, or why it does not run.
    pub(super) fn interval(&self, image: &Image, link: &Link) -> Result<Duration, &'static str> {
        match (self.schedule)(&link.spec) {
            _ if has_ended(image, link) => Err("the link's topics have taken over"),
            _ if link.paused => Err("the link is paused"),
            None => Err("the link's file has no filters for it"),
            Some(Schedule { paused: true, .. }) => Err("the link's file pauses it"),
            Some(schedule) => Ok(schedule.interval.0),
        }
    }
}

/// Whether a link has handed over all its topics, and takes nothing more from its source.
pub(super) fn has_ended(image: &Image, link: &Link) -> bool {
    link.ending && super::topics_of(image, link.name()).all(|(_, shadow)| shadow.is_released())
}

impl Running {
    /// Runs for ever.
    pub(super) async fn run_tasks(&self, node: &Arc<Node>) {
        join_all((0..TASKS.len()).map(|index| self.repeat(node, index))).await;
    }

    async fn repeat(&self, node: &Arc<Node>, index: usize) {
        let task = &TASKS[index];
        let due = || {
            let image = node.metadata.image();
            let link = image.shadows().link(&self.spec.name).filter(|_| node.metadata.is_controller())?;
            task.interval(&image, link).ok()
        };
        loop {
            let interval = super::until(node, due).await;
            let round = async {
                let is_whole = self.run_once(node, index).await == Ok(true);
                tokio::time::sleep(if is_whole { interval } else { interval.min(RETRY_DELAY) }).await;
            };
            tokio::select! {
                () = round => {}
                () = super::until(node, || due().is_none().then_some(())) => {}
            }
        }
    }

    /// One round of a task, now. Says whether it could do all its work.
    pub(super) async fn run_once(&self, node: &Arc<Node>, index: usize) -> Result<bool, Setback> {
        let (task, _turn) = (&TASKS[index], self.turns[index].lock().await);
        let round = async { (task.run)(self.round(node).await?).await };
        let too_long = |_| Setback::Unavailable(format!("a round took more than {ROUND_TIME_MAX:?}"));
        let outcome = tokio::time::timeout(ROUND_TIME_MAX, round).await.map_err(too_long).flatten();
        let mut reports = self.reports.lock();
        let report =
            reports.entry(task.name).or_insert_with(|| TaskReport { name: task.name.into(), ..Default::default() });
        let (state, reason) = match &outcome {
            Ok(_) => (TaskState::Active, ""),
            Err(Setback::Unavailable(reason)) => (TaskState::LinkUnavailable, &**reason),
            Err(Setback::Faulted(reason)) => (TaskState::Faulted, &**reason),
        };
        if state != report.state() {
            tracing::warn!(
                link = self.spec.name,
                task = task.name,
                state = state.name(),
                reason,
                "a task's state changed"
            );
        }
        (report.state, report.reason) = (state.into(), reason.into());
        outcome.map(|Success { mut notes, is_partial }| {
            shorten(&mut notes, NOTES_MAX);
            (report.notes, report.succeeded_ms) = (notes, Some(clock::unix_ms()));
            !is_partial
        })
    }

    /// Reaches the source and checks that it is the link's. The first that answers is pinned.
    pub(crate) async fn round(&self, node: &Arc<Node>) -> Result<Round, Setback> {
        let source = self.source().await?;
        let found = source.cluster_id().await?;
        let current = || {
            let link = node.metadata.image().shadows().link(&self.spec.name).cloned();
            link.filter(|link| link.spec == self.spec).ok_or_else(|| Setback::Faulted("the link has changed".into()))
        };
        let link = current()?;
        if let Err(setback) = check_cluster(&link, &found).and(super::links::check_not_self(node, &found)) {
            // This client has learnt the other cluster's brokers, and would go on asking them.
            self.source.lock().await.take();
            return Err(setback);
        }
        if link.source_cluster_id.is_none() {
            let pin = |draft: &mut Draft| {
                if draft.shadows().link(link.name()) == Some(&link) {
                    draft.set_link(&Link { source_cluster_id: Some(found.clone()), ..Link::clone(&link) });
                }
            };
            node.metadata.change(pin).await?;
        }
        let link = current()?;
        check_cluster(&link, &found)?;
        link.source_cluster_id.as_ref().ok_or_else(|| Setback::Faulted("the link has changed".into()))?;
        Ok(Round { node: node.clone(), link, source })
    }
}
