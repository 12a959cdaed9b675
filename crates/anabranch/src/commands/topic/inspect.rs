//! Lists and describes topics.

use anabranch_client::admin::{Admin, ConfigResource, ConfigSource, OffsetQuery, TopicInfo};
use anabranch_client::{ErrorCode, NodeId};

use super::Topics;
use crate::context::Context;
use crate::failure::Failure;
use crate::offsets::find_for_report;
use crate::output::{Sheet, Table, row, warn};
use crate::selection::all_partitions;

#[derive(clap::Args)]
#[command(mut_arg("topics", |topics| topics.required(false)), after_help = "Examples:
  anabranch topic list
  anabranch topic list '^orders' --format json")]
pub(crate) struct List {
    #[command(flatten)]
    topics: Topics,
    /// Also list the topics that the cluster keeps for itself
    #[arg(short, long)]
    internal: bool,
}

impl List {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let selection = self.topics.selection()?;
        let topics = cx.admin().await?.list_topics().await?;
        let is_listed = |topic: &&TopicInfo| {
            let is_plain_list = self.topics.topics.is_empty() && !topic.internal;
            is_plain_list || selection.contains(topic) || (self.internal && topic.internal)
        };
        cx.print(&overview(topics.iter().filter(is_listed)))
    }
}

pub(crate) fn overview<'a>(topics: impl Iterator<Item = &'a TopicInfo>) -> Table {
    let rows = topics.map(|topic| row![topic.name, topic.partitions.len(), replication_factor(topic)]);
    Table::new(&["topic", "partition_count", "replication_factor"], rows)
}

fn replication_factor(topic: &TopicInfo) -> Option<usize> {
    topic.partitions.first().map(|partition| partition.replicas.len())
}

#[derive(clap::Args)]
#[command(
    after_help = "With none of -a, -c, -p and -s, it shows the partitions and the settings that are not defaults.

Examples:
  anabranch topic describe orders
  anabranch topic describe orders --print-configs"
)]
pub(crate) struct Describe {
    #[command(flatten)]
    topics: Topics,
    /// Show the partitions and every setting
    #[arg(short = 'a', long)]
    print_all: bool,
    /// Show every setting
    #[arg(short = 'c', long)]
    print_configs: bool,
    /// Show the partitions
    #[arg(short = 'p', long)]
    print_partitions: bool,
    /// Show only the summary, unless more is asked for
    #[arg(short = 's', long)]
    print_summary: bool,
}

impl Describe {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        let is_brief = !(self.print_all || self.print_configs || self.print_partitions || self.print_summary);
        let mut sheets = Vec::new();
        for topic in self.topics.selection()?.topics(&admin).await? {
            let mut sheet = Sheet::default()
                .field("topic", &*topic.name)
                .field("topic_id", topic.id.map(|id| id.to_string()))
                .field("internal", topic.internal)
                .field("partition_count", topic.partitions.len())
                .field("replication_factor", replication_factor(&topic));
            if is_brief || self.print_all || self.print_partitions {
                sheet = sheet.table("partitions", partitions(&admin, &topic).await);
            }
            if is_brief || self.print_all || self.print_configs {
                sheet = sheet.table("configs", configs(&admin, &topic.name, is_brief).await?);
            }
            sheets.push(sheet);
        }
        cx.print(&sheets)
    }
}

async fn partitions(admin: &Admin, topic: &TopicInfo) -> Table {
    let names = all_partitions(topic);
    // One without a leader would be waited for.
    let led = names.iter().zip(&topic.partitions).filter(|(_, partition)| partition.leader.is_some());
    let led: Vec<_> = led.map(|(name, _)| name.clone()).collect();
    let starts = find_for_report(admin, &led, OffsetQuery::Earliest).await;
    let ends = find_for_report(admin, &Vec::from_iter(starts.keys().cloned()), OffsetQuery::Latest).await;
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect::<Vec<_>>();
    let rows = names.iter().zip(&topic.partitions).map(|(name, partition)| {
        row![
            partition.index,
            partition.leader.map(|node| node.0),
            partition.leader_epoch.map(|epoch| epoch.0),
            ids(&partition.replicas),
            ids(&partition.in_sync),
            starts.get(name).map(|offset| offset.0),
            ends.get(name).map(|offset| offset.0),
        ]
    });
    let columns =
        ["partition", "leader_id", "leader_epoch", "replicas", "in_sync", "log_start_offset", "log_end_offset"];
    Table::new(&columns, rows)
}

async fn configs(admin: &Admin, topic: &str, is_brief: bool) -> Result<Table, Failure> {
    let entries = match admin.describe_configs(ConfigResource::Topic(topic)).await {
        // Describing a topic and describing its settings are separate rights.
        Err(error) if is_brief && error.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => {
            warn(error);
            Vec::new()
        }
        entries => entries?,
    };
    let shown = entries.iter().filter(|entry| !is_brief || entry.source != ConfigSource::Default);
    let rows = shown.map(|entry| row![entry.name, entry.value, source_name(entry.source)]);
    Ok(Table::new(&["key", "value", "source"], rows))
}

/// As Kafka's tools spell it.
pub(crate) fn source_name(source: ConfigSource) -> &'static str {
    match source {
        ConfigSource::Topic => "DYNAMIC_TOPIC_CONFIG",
        ConfigSource::Broker => "DYNAMIC_BROKER_CONFIG",
        ConfigSource::Cluster => "DYNAMIC_DEFAULT_BROKER_CONFIG",
        ConfigSource::Static => "STATIC_BROKER_CONFIG",
        ConfigSource::Default => "DEFAULT_CONFIG",
        _ => "UNKNOWN",
    }
}
