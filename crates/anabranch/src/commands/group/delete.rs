//! Deletes groups, or some of a group's offsets.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anabranch_client::TopicPartition;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Table, counted, for_each, row};
use crate::partition_file;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  anabranch group delete billing audit")]
pub(crate) struct Groups {
    /// The groups
    #[arg(value_name = "GROUP", required = true)]
    groups: Vec<String>,
}

impl Groups {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        cx.confirm(&format!("delete {} with all offsets", self.groups.join(", ")))?;
        for_each(cx, "group", self.groups, async |group| admin.delete_group(group).await.map(|()| "OK")).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  anabranch group offset-delete billing --topic refunds --topic orders:0,1")]
pub(crate) struct Offsets {
    /// The group
    group: String,
    /// A topic, or some of its partitions; may be repeated
    #[arg(short, long, value_name = "TOPIC[:N,...]", value_parser = topic_and_partitions)]
    #[arg(required_unless_present = "from_file")]
    topic: Vec<(String, Vec<i32>)>,
    /// A file of lines TOPIC PARTITION
    #[arg(long, value_name = "FILE", conflicts_with = "topic")]
    from_file: Option<PathBuf>,
}

fn topic_and_partitions(text: &str) -> Result<(String, Vec<i32>), &'static str> {
    let Some((topic, indexes)) = text.split_once(':') else { return Ok((text.to_owned(), Vec::new())) };
    let indexes = indexes.split(',').map(|index| index.trim().parse()).collect::<Result<_, _>>();
    Ok((topic.to_owned(), indexes.map_err(|_| "expected a topic, or one with partitions such as orders:0,1")?))
}

impl Offsets {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let listed = self.from_file.as_deref().map(partition_file::partitions).transpose()?;
        let mut partitions = BTreeSet::from_iter(listed.unwrap_or_default());
        let (admin, group) = (cx.admin().await?, &self.group);
        let committed = admin.group_offsets(group).await?;
        let missing = |place: String| Failure::new(format!("group {group:?} has no offset in {place}"));
        for (topic, indexes) in &self.topic {
            let mut of_topic = committed.keys().filter(|partition| partition.topic() == topic).peekable();
            of_topic.peek().ok_or_else(|| missing(format!("topic {topic:?}")))?;
            match indexes.is_empty() {
                true => partitions.extend(of_topic.cloned()),
                false => partitions.extend(indexes.iter().map(|index| TopicPartition::new(&**topic, *index))),
            }
        }
        let mut rows = Vec::new();
        for partition in &partitions {
            let prior = committed.get(partition).ok_or_else(|| missing(partition.to_string()))?;
            rows.push(row![partition.topic(), partition.partition(), prior.offset.0]);
        }
        cx.confirm(&format!("delete {} of group {group:?}", counted(rows.len(), "offset")))?;
        admin.delete_group_offsets(group, partitions).await?;
        cx.print(&Table::new(&["topic", "partition", "prior_offset"], rows))
    }
}
