//! Gathers the batches of one request, and has the coordinator vouch for those that begin a transaction somewhere.
//!
//! **Invariant:** every transactional batch goes to its lane with the point at which it was verified.

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ErrorCode, TopicId};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use super::Rejection;
use crate::lane::{AppendError, Incarnation, Outcomes, Standing};
use crate::metadata::Topic;
use crate::node::Node;
use crate::partitions::{Appends, Partition};
use crate::replication::Durability;
use crate::transactions::{Entering, Protocol};

pub(crate) struct Gathering<'a> {
    transactional_id: &'a str,
    protocol: Protocol,
    /// The one producer whose transactional batches a request may hold.
    producer: Option<Incarnation>,
    appends: Appends,
    /// Each with its topic, and its position among all.
    entering: Vec<(Entering, TopicId, usize)>,
    count: usize,
}

impl<'a> Gathering<'a> {
    pub(crate) fn new(transactional_id: &'a str, protocol: Protocol) -> Self {
        Self { transactional_id, protocol, producer: None, appends: Appends::default(), entering: Vec::new(), count: 0 }
    }

    pub(crate) fn push(
        &mut self,
        (topic, index): (&Topic, i32),
        partition: Partition,
        batch: Batch,
        durability: Durability,
    ) -> Result<(), Rejection> {
        if batch.is_transactional() {
            let producer = Incarnation::of(&batch);
            if *self.producer.get_or_insert(producer) != producer {
                let message = "a request may hold the transactional batches of only one producer and epoch";
                return Err(Rejection::new(ErrorCode::INVALID_PRODUCER_ID_MAPPING, message));
            }
            match partition.begin_verifying(producer, self.protocol == Protocol::New) {
                (Standing::Outside, verified) => {
                    let entering =
                        Entering { place: (topic.name.to_string(), index), partition, batch, durability, verified };
                    self.entering.push((entering, topic.id, self.count));
                }
                // The lane refuses a producer that is fenced.
                (_, verified) => self.appends.push_verified(&partition, batch.into_bytes(), durability, Some(verified)),
            }
        } else {
            self.appends.push(&partition, batch.into_bytes(), durability);
        }
        self.count += 1;
        Ok(())
    }

    /// Resolves once what was pushed is queued or refused, to the future of the outcomes in the same order.
    pub(crate) async fn submit(&mut self, node: &Node, now_ms: i64) -> impl Future<Output = Outcomes> + Send + use<> {
        self.appends.give_way().await;
        let direct = std::mem::take(&mut self.appends).submit(now_ms);
        let positions: Vec<_> = self.entering.iter().map(|&(_, _, position)| position).collect();
        let entered = match self.producer {
            Some(producer) if !positions.is_empty() => Some(self.enter(node, producer, now_ms).await),
            _ => None,
        };
        let count = std::mem::take(&mut self.count);
        async move {
            let Some(entered) = entered else { return direct.await };
            let (mut direct, mut entered) = (direct.await.into_iter(), entered.await.into_iter());
            let outcome = |at| if positions.binary_search(&at).is_ok() { entered.next() } else { direct.next() };
            (0..count).filter_map(outcome).collect()
        }
    }

    async fn enter(&mut self, node: &Node, producer: Incarnation, now_ms: i64) -> BoxFuture<'static, Outcomes> {
        let sent: Vec<_> =
            self.entering.iter().map(|(it, topic, _)| ((*topic, it.place.1), it.batch.clone())).collect();
        let writes = self.entering.drain(..).map(|(entering, ..)| entering).collect();
        node.transactions
            .enter(node, self.transactional_id, producer, self.protocol, writes, now_ms)
            .await
            .unwrap_or_else(|code| {
                if code.is_retriable() {
                    sent.iter().for_each(|(place, batch)| node.refusals.note(*place, batch, now_ms));
                }
                ready(vec![Err(AppendError::Unverified(code)); sent.len()]).boxed()
            })
    }
}
