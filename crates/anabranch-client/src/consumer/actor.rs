//! The task that runs a consumer's logic: it makes the calls, keeps the time, and waits for nothing else.
//!
//! **Invariant:** however this task ends, the streams end too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::CommitError;
use super::config::ConsumerConfig;
use super::reader::Hub;
use super::state::{Command, Event, State};
use super::subscription::Query;
use super::turn::{Answer, Call, CallId, Clock, Outcome};
use crate::NodeId;
use crate::cluster::{Cluster, CoordinatorKey, Link, TopicMetadata, Topics};

/// How long stopping waits for a broker to take note that a member or a fetch session is gone.
const LEAVE_WAIT_MAX: Duration = Duration::from_secs(5);
const END_SESSION_WAIT_MAX: Duration = Duration::from_secs(1);
/// How long to sleep with nothing planned.
const SLEEP_MAX: Duration = Duration::from_secs(3600);

/// Requests that a broker may hold, or that must not wait behind those, have a connection each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Fetch,
    Rebalance,
    Heartbeat,
}

pub(super) struct Actor {
    config: Arc<ConsumerConfig>,
    cluster: Cluster,
    hub: Arc<Hub>,
    links: HashMap<(NodeId, Purpose), Link>,
}

/// Tokio's time, which a test may pause.
pub(super) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(super) fn clock() -> Clock {
    Clock { now: now(), wall_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64) }
}

impl Actor {
    pub(super) fn new(config: Arc<ConsumerConfig>, cluster: Cluster, hub: Arc<Hub>) -> Self {
        Self { config, cluster, hub, links: HashMap::new() }
    }

    pub(super) async fn run(
        mut self,
        mut state: State,
        mut commands: mpsc::Receiver<Command>,
        stopped: watch::Sender<Option<Result<(), CommitError>>>,
    ) {
        let signals = self.hub.queues.lock().signals.clone();
        let mut in_flight = FuturesUnordered::new();
        let mut timer = std::pin::pin!(tokio::time::sleep(SLEEP_MAX));
        let (mut events, mut has_handles) = (Vec::new(), true);
        let result = loop {
            let clock = clock();
            let plan = state.turn(events.drain(..), &mut self.hub.queues.lock(), clock);
            if let Some(result) = plan.stopped {
                break result;
            }
            for (id, call) in plan.calls {
                in_flight.push(self.start(call).map(move |answer| (id, answer)));
            }
            let wake_at = plan.wake_at.unwrap_or(clock.now + SLEEP_MAX).into();
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
            let answer = |(id, answer): (CallId, Answer)| Event::Answer(id, answer);
            tokio::select! {
                Some(done) = in_flight.next() => events.push(answer(done)),
                command = commands.recv(), if has_handles => {
                    has_handles = command.is_some();
                    events.push(Event::Command(command.unwrap_or(Command::Close)));
                }
                () = signals.wake.notified() => {}
                () = &mut timer => {}
            }
        };
        stopped.send_replace(Some(result));
    }

    fn link(&mut self, node: NodeId, purpose: Purpose) -> Link {
        self.links.entry((node, purpose)).or_insert_with(|| self.cluster.link(node)).clone()
    }

    fn start(&mut self, call: Call) -> BoxFuture<'static, Answer> {
        let (cluster, config) = (self.cluster.clone(), self.config.clone());
        // A broker that cannot tell a static member from another must not be joined as one.
        let is_static = config.instance_id.is_some();
        match call {
            Call::Metadata(query) => Box::pin(async move {
                let outcome = describe(&cluster, &query, config.creates_topics).await;
                Answer::Metadata(query, outcome)
            }),
            Call::FindCoordinator => Box::pin(async move {
                let key = CoordinatorKey::Group(config.group.as_deref().unwrap_or_default());
                Answer::FindCoordinator(cluster.coordinator(key).await)
            }),
            Call::Join(node, request) => {
                let (link, versions) = (self.link(node, Purpose::Rebalance), if is_static { 5..=9 } else { 1..=9 });
                Box::pin(
                    async move { Answer::Join(link.call_held(versions, config.rebalance_timeout, |_| request).await) },
                )
            }
            Call::Sync(node, request) => {
                let link = self.link(node, Purpose::Rebalance);
                Box::pin(
                    async move { Answer::Sync(link.call_held(0..=5, config.rebalance_timeout, |_| request).await) },
                )
            }
            Call::Heartbeat(node, request) => {
                let link = self.link(node, Purpose::Heartbeat);
                Box::pin(async move { Answer::Heartbeat(link.call(0..=4, |_| request).await) })
            }
            Call::Leave(node, request) => {
                let link = self.link(node, Purpose::Heartbeat);
                farewell(LEAVE_WAIT_MAX, async move { link.call(0..=5, |_| request).await })
            }
            Call::GroupHeartbeat(node, request) => {
                // In version 0 a member that misses its first answer does not know its own id.
                let link = self.link(node, Purpose::Heartbeat);
                Box::pin(async move { Answer::GroupHeartbeat(link.call(1..=1, |_| request).await) })
            }
            Call::GroupLeave(node, request) => {
                let link = self.link(node, Purpose::Heartbeat);
                farewell(LEAVE_WAIT_MAX, async move { link.call(1..=1, |_| request).await })
            }
            Call::DescribeGroup(node, request) => {
                let link = cluster.shared_link(node);
                Box::pin(async move { Answer::DescribeGroup(link.call(0..=1, |_| request).await) })
            }
            Call::Commit(node, request) => {
                // By its id, a topic cannot be mistaken for another of the same name.
                let versions =
                    if request.topics.iter().all(|it| it.topic_id.known().is_some()) { 2..=10 } else { 2..=9 };
                Box::pin(async move { Answer::Commit(cluster.shared_link(node).call(versions, |_| request).await) })
            }
            Call::Committed(node, request) => {
                Box::pin(async move { Answer::Committed(cluster.shared_link(node).call(2..=9, |_| request).await) })
            }
            Call::Offsets(node, request) => {
                Box::pin(async move { Answer::Offsets(node, cluster.shared_link(node).call(2..=9, |_| request).await) })
            }
            Call::EpochEnds(node, request) => {
                Box::pin(
                    async move { Answer::EpochEnds(node, cluster.shared_link(node).call(3..=4, |_| request).await) },
                )
            }
            Call::Fetch { node, request, has_topic_ids } => {
                // From version 13 a topic is named by its id alone.
                let (link, versions) = (self.link(node, Purpose::Fetch), if has_topic_ids { 4..=17 } else { 4..=12 });
                Box::pin(async move {
                    Answer::Fetch(node, link.call_held(versions, config.fetch_wait_max, |_| request).await)
                })
            }
            Call::EndSession(node, request) => {
                self.links.remove(&(node, Purpose::Fetch));
                farewell(END_SESSION_WAIT_MAX, async move { cluster.shared_link(node).call(7..=17, |_| request).await })
            }
        }
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.hub.queues.lock().close();
    }
}

fn farewell(wait_max: Duration, call: impl Future + Send + 'static) -> BoxFuture<'static, Answer> {
    Box::pin(tokio::time::timeout(wait_max, call).map(|_| Answer::Farewell))
}

/// The answers to all parts of a query, those by name last.
async fn describe(cluster: &Cluster, query: &Query, creates_topics: bool) -> Outcome<Vec<TopicMetadata>> {
    let names = if creates_topics { Topics::NamedOrCreated(&query.names) } else { Topics::Named(&query.names) };
    let parts = [
        query.all.then_some(Topics::All),
        (!query.watched.is_empty()).then_some(Topics::Named(&query.watched)),
        (!query.names.is_empty()).then_some(names),
    ];
    let mut topics = Vec::new();
    for part in parts.into_iter().flatten() {
        topics.extend(cluster.metadata(part).await?.topics);
    }
    Ok(topics)
}
