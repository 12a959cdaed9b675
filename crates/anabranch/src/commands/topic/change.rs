//! Creates, grows, reconfigures and deletes topics.

use std::collections::BTreeMap;

use anabranch_client::ErrorCode;
use anabranch_client::admin::{ConfigChange, ConfigResource, NewTopic};
use clap::{ArgGroup, value_parser};

use super::Topics;
use crate::context::Context;
use crate::failure::Failure;
use crate::globals::key_and_value;
use crate::output::{DRY_RUN_STATUS, for_each};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch topic create orders
  anabranch topic create users -p 12 -r 3 -c cleanup.policy=compact")]
pub(crate) struct Create {
    /// The names of the new topics
    #[arg(value_name = "TOPIC", required = true)]
    topics: Vec<String>,
    /// The number of partitions [default: the cluster's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The copies of each partition [default: the cluster's]
    #[arg(short, long, value_name = "N", alias = "replication-factor", value_parser = value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A topic setting; may be repeated
    #[arg(short = 'c', long, value_name = "KEY=VALUE", alias = "config", value_parser = key_and_value)]
    topic_config: Vec<(String, String)>,
    /// Take a topic that exists already as success
    #[arg(long)]
    if_not_exists: bool,
    /// Only check that they could be created
    #[arg(short, long, alias = "dry")]
    dry_run: bool,
}

impl Create {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        for_each(cx, "topic", self.topics.clone(), async |name| {
            let topic = NewTopic::new(name).validate_only(self.dry_run);
            let topic = self.partitions.into_iter().fold(topic, NewTopic::partitions);
            let topic = self.replicas.into_iter().fold(topic, NewTopic::replication_factor);
            let topic = self.topic_config.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
            match admin.create_topic(topic).await {
                Err(error) if self.if_not_exists && error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {
                    Ok("OK (exists)")
                }
                created => created.map(|()| if self.dry_run { DRY_RUN_STATUS } else { "OK" }),
            }
        })
        .await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch topic delete orders
  anabranch topic delete '^test-' --no-confirm")]
pub(crate) struct Delete {
    #[command(flatten)]
    topics: Topics,
}

impl Delete {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        let names = self.topics.selection()?.names(&admin).await?;
        cx.confirm(&format!("delete {} with all records", Vec::from_iter(names.clone()).join(", ")))?;
        for_each(cx, "topic", names, async |name| admin.delete_topic(name).await.map(|()| "OK")).await
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("changes").required(true).multiple(true), after_help = "Examples:
  anabranch topic alter-config orders --set retention.ms=86400000
  anabranch topic alter-config orders --delete retention.ms --append cleanup.policy=compact")]
pub(crate) struct AlterConfig {
    #[command(flatten)]
    topics: Topics,
    /// Give a setting a value
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_and_value, group = "changes")]
    set: Vec<(String, String)>,
    /// Return a setting to its default
    #[arg(short, long, value_name = "KEY", group = "changes")]
    delete: Vec<String>,
    /// Add to a setting that is a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, group = "changes")]
    append: Vec<(String, String)>,
    /// Take from a setting that is a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, group = "changes")]
    subtract: Vec<(String, String)>,
    /// Only check the changes
    #[arg(long, alias = "dry")]
    dry_run: bool,
}

impl AlterConfig {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let mut changes = Vec::from_iter(self.set.iter().map(|(key, value)| ConfigChange::set(key, value)));
        changes.extend(self.delete.iter().map(ConfigChange::delete));
        changes.extend(self.append.iter().map(|(key, items)| ConfigChange::append(key, items)));
        changes.extend(self.subtract.iter().map(|(key, items)| ConfigChange::subtract(key, items)));
        let admin = cx.admin().await?;
        for_each(cx, "topic", self.topics.selection()?.names(&admin).await?, async |name| match self.dry_run {
            true => admin.validate_configs(ConfigResource::Topic(name), &changes).await.map(|()| DRY_RUN_STATUS),
            false => admin.alter_configs(ConfigResource::Topic(name), &changes).await.map(|()| "OK"),
        })
        .await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  anabranch topic add-partitions orders --num 3")]
pub(crate) struct AddPartitions {
    #[command(flatten)]
    topics: Topics,
    /// How many to add to each topic
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    num: i32,
}

impl AddPartitions {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        let topics = self.topics.selection()?.topics(&admin).await?.into_iter();
        let totals: BTreeMap<_, _> =
            topics.map(|topic| (topic.name, self.num.saturating_add(topic.partitions.len() as i32))).collect();
        let grow = async |name: &str| admin.add_partitions(name, totals[name]).await.map(|()| "OK");
        for_each(cx, "topic", totals.keys().cloned(), grow).await
    }
}
