//! Lets in the batches with which a producer enters partitions, once its coordinator vouches for them.
//!
//! **Invariant:** a batch commits only if the record that has its partition in the transaction does.

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ErrorCode, NodeId};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Place, Protocol, Transactions, Verdicts, remote};
use crate::coordinator::{Gate, partition_of};
use crate::lane::{AppendError, Behind, Incarnation, Outcomes, Verified};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::node::Node;
use crate::partitions::{Appends, Partition};
use crate::replication::Durability;

/// A batch for a partition in which its producer has no open transaction yet.
pub(crate) struct Entering {
    pub(crate) place: Place,
    pub(crate) partition: Partition,
    pub(crate) batch: Batch,
    pub(crate) durability: Durability,
    pub(crate) verified: Verified,
}

impl Transactions {
    /// As [`admit`](Self::admit), wherever the coordinator is.
    pub(crate) async fn vouch(
        &self,
        node: &Node,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        places: Vec<Place>,
    ) -> Result<Verdicts, ErrorCode> {
        let verdicts = match coordinator_elsewhere(node, id) {
            Some(coordinator) => remote::admit(node, coordinator, id, producer, protocol, &places).await,
            None => self.admit(id, producer, protocol, places).await,
        };
        // The client did not choose that coordinator, and would look for another of its own.
        verdicts.map_err(
            |code| if code == ErrorCode::NOT_COORDINATOR { ErrorCode::COORDINATOR_NOT_AVAILABLE } else { code },
        )
    }

    /// Resolves once the batches are queued or refused, to the future of their outcomes.
    pub(crate) async fn enter(
        &self,
        node: &Node,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        writes: Vec<Entering>,
        now_ms: i64,
    ) -> Result<BoxFuture<'static, Outcomes>, ErrorCode> {
        let places: Vec<_> = writes.iter().map(|write| write.place.clone()).collect();
        if let Some(coordinator) = coordinator_elsewhere(node, id) {
            let verdicts = remote::admit(node, coordinator, id, producer, protocol, &places).await?;
            return Ok(submit(writes, verdicts, None, now_ms));
        }
        let (key, routes) = (id.to_owned(), self.routes.clone());
        let queued = self.coordinator.run_deferred(id, move |machine, step, responder| {
            let verdicts = machine.admit(&key, producer, protocol, &places, step);
            // A refusal may rest on a record that has not committed.
            let are_admitted = verdicts.as_ref().is_ok_and(|verdicts| verdicts.iter().all(Result::is_ok));
            let behind =
                routes.shortcut(&key, writes.iter().map(|write| &write.partition), step).filter(|_| are_admitted);
            step.then(if behind.is_some() { Gate::Queued } else { Gate::Committed }, move |passed| {
                responder.send(passed.and(verdicts).map(|verdicts| submit(writes, verdicts, behind, now_ms)));
            });
        });
        queued.await
    }
}

fn coordinator_elsewhere(node: &Node, id: &str) -> Option<NodeId> {
    let topic = node.metadata.image().topic(TRANSACTIONS_TOPIC).cloned()?;
    node.leader_of(&topic, partition_of(id, topic.partition_count())).filter(|&leader| leader != node.id)
}

/// Queues the batches whose verdicts allow it.
fn submit(
    writes: Vec<Entering>,
    verdicts: Verdicts,
    behind: Option<Behind>,
    now_ms: i64,
) -> BoxFuture<'static, Outcomes> {
    let mut appends = Appends::default();
    for (write, _) in writes.into_iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()) {
        appends.push_verified(
            &write.partition,
            write.batch.into_bytes(),
            write.durability,
            Some(write.verified.behind(behind)),
        );
    }
    let merge = |outcomes: Outcomes| {
        let mut outcomes = outcomes.into_iter();
        let outcome = |verdict| match verdict {
            Ok(()) => outcomes.next(),
            Err(code) => Some(Err(AppendError::Unverified(code))),
        };
        verdicts.into_iter().filter_map(outcome).collect()
    };
    appends.submit(now_ms).map(merge).boxed()
}
