//! `anabranch cluster`: the cluster as a whole.

mod quotas;

use super::topic::overview;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Sheet, Table, row};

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
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Info => info(cx).await,
            Self::Quotas(command) => command.run(cx).await,
        }
    }
}

async fn info(cx: &Context) -> Result<(), Failure> {
    let admin = cx.admin().await?;
    let cluster = admin.describe_cluster().await?;
    let brokers = cluster.brokers.iter().map(|broker| row![broker.id.0, broker.host, broker.port, broker.rack]);
    let sheet = Sheet::default()
        .field("cluster_id", cluster.id)
        .field("controller", cluster.controller.map(|node| node.0))
        .table("brokers", Table::new(&["id", "host", "port", "rack"], brokers))
        .table("topics", overview(admin.list_topics().await?.iter().filter(|topic| !topic.internal)));
    cx.print(&sheet)
}
