//! Carries a coordinator's decisions to the partitions.
//!
//! **Invariant:** a marker commits only if the decision behind it does.

use std::sync::Arc;

use anabranch_protocol::ErrorCode;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};

use super::machine::Ending;
use super::{Place, Step};
use crate::coordinator::{Gate, partition_of};
use crate::lane::Marker;
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::node::Node;
use crate::partitions::{self, Partition, Partitions};

type Written = Vec<Result<(), ErrorCode>>;

/// An attempt that is due, with its outcome to come if its markers are already queued.
pub(super) struct Delivery(Arc<Ending>, Option<BoxFuture<'static, Written>>);

/// How a coordinator reaches the partitions.
pub(super) struct Routes {
    pub(super) image: watch::Receiver<Arc<Image>>,
    pub(super) partitions: Arc<Partitions>,
    /// It holds about one for each transactional id at most, and their memory has a limit.
    pub(super) deliveries: mpsc::UnboundedSender<Delivery>,
}

impl Routes {
    /// The earliest gate at which `targets` may be written to, on the strength of what `step` decides for `id`.
    pub(super) fn gate<'a>(&self, id: &str, mut targets: impl Iterator<Item = &'a Partition>, step: &Step) -> Gate {
        let topic = self.image.borrow().topic(TRANSACTIONS_TOPIC).cloned();
        let own =
            topic.and_then(|topic| self.partitions.leader(&topic, partition_of(id, topic.partition_count())).ok());
        let own = own.filter(|own| own.leader_epoch() == step.epoch);
        let is_ordered = own.is_some_and(|own| targets.all(|target| target.is_ordered_behind(&own)));
        if is_ordered { Gate::Queued } else { Gate::Committed }
    }

    pub(super) fn send(&self, ending: Arc<Ending>, step: &mut Step) {
        let image = self.image.borrow().clone();
        let direct = |place: &Place| leader(&self.partitions, &image, place).ok().filter(|_| place.0 != OFFSETS_TOPIC);
        let targets = ending.places.iter().map(direct).collect::<Option<Vec<_>>>();
        let targets = targets.filter(|it| ending.is_first && self.gate(&ending.id, it.iter(), step) == Gate::Queued);
        let deliveries = self.deliveries.clone();
        step.then(if targets.is_some() { Gate::Queued } else { Gate::Committed }, move |decided| {
            if decided.is_ok() {
                let queued = targets.map(|targets| partitions::write_markers(&ending.marker, &targets).boxed());
                // Only a node that is stopping takes no more, and the next start goes on from the decision.
                let _ = deliveries.send(Delivery(ending, queued));
            }
        });
    }
}

impl Delivery {
    /// Queues the markers at once, if they are not. The future says whether none needs to be written again.
    pub(super) fn start(self, node: &Node) -> impl Future<Output = (Arc<Ending>, bool)> + Send + use<> {
        let Self(ending, queued) = self;
        let written = queued.unwrap_or_else(|| write_markers(node, ending.marker, &ending.places).boxed());
        // A partition that is gone, has become a copy or knows a later epoch has nothing of this transaction left open.
        let is_final = |error: &ErrorCode| {
            matches!(
                *error,
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::POLICY_VIOLATION | ErrorCode::INVALID_PRODUCER_EPOCH
            )
        };
        async move {
            let failure = written.await.into_iter().filter_map(Result::err).find(|error| !is_final(error));
            if let Some(error) = failure {
                tracing::warn!(transactional_id = ?ending.id, %error, "a transaction's markers must be written again");
            }
            (ending, failure.is_none())
        }
    }
}

/// Queues `marker` at once for each of `places`. The future gives their outcomes in the same order.
pub(crate) fn write_markers(
    node: &Node,
    marker: Marker,
    places: &[Place],
) -> impl Future<Output = Written> + Send + use<> {
    let (image, mut direct) = (node.metadata.image(), Vec::new());
    // The group coordinator writes its own, in order with the offsets that they decide.
    let route = |place: &Place| {
        let partition = leader(&node.partitions, &image, place)?;
        if place.0 == OFFSETS_TOPIC {
            partition.check_marker(&marker)?;
            return Ok(Some(node.groups.end_transaction(place.1, marker)));
        }
        direct.push(partition);
        Ok(None)
    };
    let routes: Vec<Result<_, ErrorCode>> = places.iter().map(route).collect();
    let direct = partitions::write_markers(&marker, &direct);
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
