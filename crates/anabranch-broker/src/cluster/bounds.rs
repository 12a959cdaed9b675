//! Asks the leaders of some topics' partitions where each starts and ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message;

use crate::lane::Watermarks;
use crate::node::Node;
use crate::rpc::Call;

#[derive(Message)]
pub(super) struct AskBounds {
    #[prost(string, repeated, tag = 1)]
    topics: Vec<String>,
}

#[derive(Message)]
pub(crate) struct Bounds {
    #[prost(btree_map = "string, message", tag = 1)]
    topics: BTreeMap<String, TopicBounds>,
}

#[derive(PartialEq, Message)]
struct TopicBounds {
    #[prost(btree_map = "int32, message", tag = 1)]
    partitions: BTreeMap<i32, Span>,
}

#[derive(PartialEq, Message)]
struct Span {
    #[prost(int64, tag = 1)]
    start: i64,
    #[prost(int64, tag = 2)]
    end: i64,
}

impl Call for AskBounds {
    const SERVICE: u16 = 47;
    const WAIT_MAX: Duration = Duration::from_secs(1);
    type Response = Bounds;
}

impl Bounds {
    /// It makes one call to each node that is alive.
    pub(crate) async fn gather(node: &Node, topics: BTreeSet<String>) -> Self {
        let mut all = Self::default();
        if topics.is_empty() {
            return all;
        }
        let (request, mut nodes) = (AskBounds { topics: Vec::from_iter(topics) }, node.cluster.view().alive().clone());
        nodes.insert(node.id);
        let answers = join_all(nodes.iter().map(|&other| node.peers.call(other, &request))).await;
        for (name, led) in answers.into_iter().flatten().flat_map(|answer| answer.topics) {
            all.topics.entry(name).or_default().partitions.extend(led.partitions);
        }
        all
    }

    /// How many offsets the partition keeps from `offset` on. `None` if no leader has answered for it.
    pub(crate) fn kept_from(&self, topic: &str, index: i32, offset: i64) -> Option<i64> {
        let span = self.topics.get(topic)?.partitions.get(&index)?;
        Some(span.end - offset.max(span.start).min(span.end))
    }
}

/// For the partitions that this node leads.
pub(super) async fn answer_bounds(node: Arc<Node>, request: AskBounds) -> Bounds {
    let image = node.metadata.image();
    let led = |name: String| {
        let topic = image.topic(&name)?;
        let span = |index: i32| {
            let Watermarks { start, end, .. } = node.partitions.leader(topic, index).ok()?.watermarks();
            Some((index, Span { start: start.0, end: end.0 }))
        };
        let partitions = (0..topic.partition_count()).filter_map(span).collect();
        Some((name, TopicBounds { partitions }))
    };
    let topics = request.topics.into_iter().filter_map(led).collect();
    Bounds { topics }
}
