//! `anabranch cluster`: the cluster as a whole.

mod config;
mod health;
mod local;
mod nodes;
mod quotas;
mod recover;

use std::time::Duration;

use super::topic::overview;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Sheet, Table, row};

/// For the commands that wait for the cluster.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the cluster's id, brokers and topics
    #[command(
        alias = "metadata",
        after_help = "Examples:
  anabranch cluster info --brokers kafka-1:9092
  anabranch cluster info --format json"
    )]
    Info,
    /// Limit how fast users and client ids may produce and consume
    #[command(subcommand, alias = "quota")]
    Quotas(quotas::Command),
    /// Say whether every node is ready and every replica is in sync
    Health(health::Args),
    /// Show and change the settings of running brokers
    #[command(subcommand)]
    Config(config::Command),
    /// Take leadership off a node for a while
    #[command(subcommand)]
    Maintenance(nodes::Maintenance),
    /// Move a node's replicas to the others, and remove it
    Decommission(nodes::Decommission),
    /// Restart from the survivors after the loss of a majority
    Recover(recover::Args),
    /// Run a cluster of three nodes on this machine, to try
    StartLocal(local::Args),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Info => info(cx).await,
            Self::Quotas(command) => command.run(cx).await,
            Self::Health(args) => args.run(cx).await,
            Self::Config(command) => command.run(cx).await,
            Self::Maintenance(command) => command.run(cx).await,
            Self::Decommission(args) => args.run(cx).await,
            Self::Recover(args) => args.run(cx).await,
            Self::StartLocal(args) => args.run().await,
        }
    }
}

async fn info(cx: &Context) -> Result<(), Failure> {
    let admin = cx.admin().await?;
    let cluster = admin.describe_cluster().await?;
    let brokers = cluster.brokers.iter().map(|broker| row![broker.id.0, broker.host, broker.port, broker.rack]);
    let sheet = Sheet::default()
        .field("cluster_id", cluster.id)
        .field("controller_id", cluster.controller.map(|node| node.0))
        .table("brokers", Table::new(&["node_id", "host", "port", "rack"], brokers))
        .table("topics", overview(admin.list_topics().await?.iter().filter(|topic| !topic.internal)));
    cx.print(&sheet)
}
