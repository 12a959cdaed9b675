//! Carries a coordinator's decisions to the partitions, wherever they are led.
//!
//! **Invariant:** a marker commits only if the decision behind it does.
//! **Invariant:** a partition counts as gone only if the newest metadata lacks it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch_protocol::ErrorCode;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::machine::Ending;
use super::{Place, Step, Verdicts, remote};
use crate::coordinator::{Gate, partition_of};
use crate::lane::{Behind, Marker, Verified};
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::node::Node;
use crate::partitions::{self, Partition, Partitions};

/// How long one attempt looks for leaders. It outlasts an election.
const PURSUIT_MAX: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// An attempt that is due.
pub(super) struct Delivery {
    ending: Arc<Ending>,
    verified: Verified,
    /// The outcomes to come, if its markers are already queued.
    queued: Option<BoxFuture<'static, Verdicts>>,
}

/// How a coordinator reaches the partitions.
pub(super) struct Routes {
    pub(super) image: watch::Receiver<Arc<Image>>,
    pub(super) partitions: Arc<Partitions>,
    /// It holds about one for each transactional id at most, and their memory has a limit.
    pub(super) deliveries: mpsc::UnboundedSender<Delivery>,
    /// Numbers them. No coordinator epoch outlasts a process.
    pub(super) attempts: AtomicU64,
}

impl Routes {
    /// What writes to `targets` must carry, if they may be queued right behind what `step` decides for `id`.
    pub(super) fn shortcut<'a>(
        &self,
        id: &str,
        mut targets: impl Iterator<Item = &'a Partition>,
        step: &Step,
    ) -> Option<Behind> {
        let topic = self.image.borrow().topic(TRANSACTIONS_TOPIC).cloned()?;
        let own = self.partitions.leader(&topic, partition_of(id, topic.partition_count())).ok()?;
        let behind = own.behind();
        (own.leader_epoch() == step.epoch && targets.all(|target| target.is_ordered_behind(&own))).then_some(behind)
    }

    pub(super) fn send(&self, ending: Arc<Ending>, step: &mut Step) {
        let image = self.image.borrow().clone();
        let direct = |place: &Place| leader(&self.partitions, &image, place).ok().filter(|_| place.0 != OFFSETS_TOPIC);
        let targets = ending.places.iter().map(direct).collect::<Option<Vec<_>>>().filter(|_| ending.is_first);
        let shortcut = targets.and_then(|targets| Some((self.shortcut(&ending.id, targets.iter(), step)?, targets)));
        let verified = Verified::of_attempt(self.attempts.fetch_add(1, Ordering::Relaxed) + 1);
        let deliveries = self.deliveries.clone();
        step.then(if shortcut.is_some() { Gate::Queued } else { Gate::Committed }, move |decided| {
            if decided.is_ok() {
                let queued = shortcut.map(|(behind, targets)| {
                    partitions::write_markers(&ending.marker, verified.behind(Some(behind)), &targets).boxed()
                });
                // Only a node that is stopping takes no more, and the next coordinator goes on from the decision.
                let _ = deliveries.send(Delivery { ending, verified, queued });
            }
        });
    }
}

impl Delivery {
    /// Says whether no marker needs to be written again.
    pub(super) async fn complete(self, node: &Node) -> (Arc<Ending>, bool) {
        let Self { ending, verified, queued } = self;
        let delivered = match queued {
            // The decision may not have committed, so only a later attempt can go anywhere else.
            Some(queued) => queued.await.into_iter().find(|outcome| !is_settled(outcome)).unwrap_or(Ok(())),
            None => pursue(node, &ending, verified).await,
        };
        if let Err(error) = delivered {
            tracing::warn!(transactional_id = ?ending.id, %error, "a transaction's markers must be written again");
        }
        (ending, delivered.is_ok())
    }
}

/// A partition that has become a copy, knows a later epoch or has had this marker has nothing of the transaction open.
fn is_settled(outcome: &Result<(), ErrorCode>) -> bool {
    matches!(
        *outcome,
        Ok(())
            | Err(ErrorCode::POLICY_VIOLATION
                | ErrorCode::INVALID_PRODUCER_EPOCH
                | ErrorCode::DUPLICATE_SEQUENCE_NUMBER)
    )
}

/// Writes the markers, and follows the partitions whose leaders change meanwhile.
async fn pursue(node: &Node, ending: &Ending, verified: Verified) -> Result<(), ErrorCode> {
    let (mut left, mut views, deadline) = (ending.places.clone(), node.cluster.watch(), Instant::now() + PURSUIT_MAX);
    loop {
        views.mark_unchanged();
        let mut failed = write_everywhere(node, ending.marker, verified, left).await;
        let is_unknown = |(_, error): &(Place, ErrorCode)| *error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        if failed.iter().any(is_unknown) && timeout_at(deadline, node.metadata.catch_up()).await.is_ok() {
            let image = node.metadata.image();
            failed.retain(|((topic, index), _)| image.topic(topic).and_then(|topic| topic.lane(*index)).is_some());
        }
        let has_moved = |failure: &&(Place, _)| is_unknown(failure) || failure.1 == ErrorCode::NOT_LEADER_OR_FOLLOWER;
        match (failed.iter().find(|failure| !has_moved(failure)), failed.first()) {
            (_, None) => return Ok(()),
            (Some((_, error)), _) => return Err(*error),
            (None, Some((_, error))) if Instant::now() >= deadline => return Err(*error),
            _ => left = failed.into_iter().map(|(place, _)| place).collect(),
        }
        let _ = timeout(RETRY_DELAY, views.changed()).await;
    }
}

/// Makes one call to each node that leads some of `places`, and gives those that still need their marker.
async fn write_everywhere(
    node: &Node,
    marker: Marker,
    verified: Verified,
    places: Vec<Place>,
) -> Vec<(Place, ErrorCode)> {
    let (image, mut shares) = (node.metadata.image(), BTreeMap::<_, Vec<_>>::new());
    for place in places {
        // This node says what is wrong with those that have no leader.
        let leader = image.topic(&place.0).and_then(|topic| node.leader_of(topic, place.1));
        shares.entry(leader.unwrap_or(node.id)).or_default().push(place);
    }
    let write = |(leader, places): (_, Vec<Place>)| async move {
        let outcomes = match leader == node.id {
            true => write_markers(node, marker, verified, &places).await,
            false => remote::write_markers(node, leader, marker, verified, &places).await,
        };
        places.into_iter().zip(outcomes)
    };
    let outcomes = join_all(shares.into_iter().map(write)).await.into_iter().flatten();
    outcomes.filter_map(|(place, outcome)| Some((place, outcome.err().filter(|_| !is_settled(&outcome))?))).collect()
}

/// Queues `marker` at once for those of `places` that this node leads. The future gives all outcomes in the same order.
pub(crate) fn write_markers(
    node: &Node,
    marker: Marker,
    verified: Verified,
    places: &[Place],
) -> impl Future<Output = Verdicts> + Send + use<> {
    let (image, mut direct) = (node.metadata.image(), Vec::new());
    // The group coordinator writes its own, in order with the offsets that they decide.
    let route = |place: &Place| {
        let partition = leader(&node.partitions, &image, place)?;
        if place.0 == OFFSETS_TOPIC {
            partition.check_marker(&marker, verified)?;
            return Ok(Some(node.groups.end_transaction(place.1, marker, verified)));
        }
        direct.push(partition);
        Ok(None)
    };
    let routes: Vec<Result<_, ErrorCode>> = places.iter().map(route).collect();
    let direct = partitions::write_markers(&marker, verified, &direct);
    async move {
        let (mut direct, mut outcomes) = (direct.await.into_iter(), Vec::with_capacity(routes.len()));
        for route in routes {
            outcomes.push(match route {
                Ok(Some(reply)) => reply.await.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER),
                Ok(None) => direct.next().unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR)),
                Err(error) => Err(error),
            });
        }
        outcomes
    }
}

fn leader(partitions: &Partitions, image: &Image, (topic, index): &Place) -> Result<Partition, ErrorCode> {
    partitions.leader(image.topic(topic).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?, *index)
}
