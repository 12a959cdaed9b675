//! Finds the defaults for topics on which the nodes disagree.
//!
//! Each node has its own, from its flags and its file, as in Kafka. A topic that does not set one of those is then
//! treated by the default of whichever node leads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message;

use crate::metadata::Configs;
use crate::node::Node;
use crate::rpc::Call;

#[derive(Message)]
pub(super) struct AskDefaults {}

#[derive(Message)]
pub(super) struct Defaults {
    #[prost(btree_map = "string, string", tag = 1)]
    values: BTreeMap<String, String>,
}

impl Call for AskDefaults {
    const SERVICE: u16 = 46;
    const WAIT_MAX: Duration = Duration::from_secs(1);
    type Response = Defaults;
}

pub(super) async fn answer_defaults(node: Arc<Node>, _: AskDefaults) -> Defaults {
    let described = node.settings().describe_topic(&Configs::new());
    Defaults { values: described.into_iter().map(|it| (it.name, it.value.unwrap_or_default())).collect() }
}

/// Their names as settings of a topic, among the nodes that answer.
pub(crate) async fn differing_defaults(node: &Node) -> Vec<String> {
    let view = node.cluster.view();
    let answers = join_all(view.alive().iter().map(|&other| node.peers.call(other, &AskDefaults {}))).await;
    let mut values = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, value) in answers.into_iter().flatten().flat_map(|defaults| defaults.values) {
        values.entry(name).or_default().insert(value);
    }
    values.into_iter().filter(|(_, values)| values.len() > 1).map(|(name, _)| name).collect()
}
