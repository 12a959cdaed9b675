//! Lets in the batches with which a producer enters partitions, once its coordinator vouches for them.
//!
//! **Invariant:** a batch commits only if the record that has its partition in the transaction does.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::batch::Batch;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Place, Protocol, Transactions};
use crate::coordinator::Gate;
use crate::lane::{AppendError, Incarnation, Outcomes, Verified};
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
    /// Resolves once the batches are queued or refused, to the future of their outcomes.
    pub(crate) async fn enter(
        &self,
        id: &str,
        producer: Incarnation,
        protocol: Protocol,
        writes: Vec<Entering>,
        now_ms: i64,
    ) -> Result<BoxFuture<'static, Outcomes>, ErrorCode> {
        let (key, routes) = (id.to_owned(), self.routes.clone());
        let queued = self.coordinator.run_deferred(id, move |machine, step, responder| {
            let places: Vec<_> = writes.iter().map(|write| write.place.clone()).collect();
            let verdicts = machine.admit(&key, producer, protocol, &places, step);
            let gate = match verdicts.as_ref().is_ok_and(|verdicts| verdicts.iter().all(Result::is_ok)) {
                true => routes.gate(&key, writes.iter().map(|write| &write.partition), step),
                // A refusal may rest on a record that has not committed.
                false => Gate::Committed,
            };
            step.then(gate, move |passed| responder.send(passed.and(verdicts).map(|it| submit(writes, it, now_ms))));
        });
        queued.await
    }
}

/// Queues the batches whose verdicts allow it.
fn submit(writes: Vec<Entering>, verdicts: Vec<Result<(), ErrorCode>>, now_ms: i64) -> BoxFuture<'static, Outcomes> {
    let mut appends = Appends::default();
    for (write, _) in writes.into_iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()) {
        appends.push_verified(&write.partition, write.batch.into_bytes(), write.durability, Some(write.verified));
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
