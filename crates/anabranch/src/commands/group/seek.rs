//! `anabranch group seek`: moves a group's offsets.
//!
//! **Invariant:** every new offset is found and checked before any is committed, and a dry run makes the same checks.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anabranch_client::admin::Admin;
use anabranch_client::{ErrorCode, Offset, TopicPartition};
use clap::ArgGroup;

use crate::context::Context;
use crate::failure::Failure;
use crate::offsets::{Bounds, Offsets, Place};
use crate::output::{Table, counted, note, row};
use crate::{partition_file, selection};

/// Fewer digits than Unix seconds have. Such a number is more likely meant as an offset.
const TIME_DIGITS_MIN: usize = 10;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true), after_help = "Examples:
  anabranch group seek billing --to start --dry-run
  anabranch group seek billing --to 2030-01-31T12:00:00Z --topics orders
  anabranch group seek billing --shift-by 1 --topics orders --partitions 3
  anabranch group seek billing-v2 --to-group billing")]
pub(crate) struct Args {
    /// The group
    group: String,
    /// Move to start, end, or a time: Unix seconds or milliseconds, 2030-01-31, 2030-01-31T12:00:00Z or -1h
    #[arg(long, value_name = "start|end|TIME", value_parser = end_or_time, allow_hyphen_values = true, group = "target")]
    to: Option<Place>,
    /// Move to this offset
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..), group = "target")]
    to_offset: Option<i64>,
    /// Move this many offsets on, or back if negative, but not past either end
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "target")]
    shift_by: Option<i64>,
    /// Move to the offsets of another group
    #[arg(long, value_name = "GROUP", group = "target")]
    to_group: Option<String>,
    /// Move to the offsets in a file of lines TOPIC PARTITION OFFSET
    #[arg(long, value_name = "FILE", group = "target")]
    to_file: Option<PathBuf>,
    /// Only these topics [default: all in which there are offsets]
    #[arg(long, value_name = "TOPIC,...", value_delimiter = ',', alias = "topic")]
    topics: Vec<String>,
    /// Only these partitions of each topic
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Let --topics name topics in which the group has no offsets yet
    #[arg(long)]
    allow_new_topics: bool,
    /// Only show where the offsets would go
    #[arg(long)]
    dry_run: bool,
}

fn end_or_time(text: &str) -> Result<Place, String> {
    match Place::parse(text) {
        Ok(place @ (Place::Start | Place::End | Place::Time(_))) => Ok(place),
        Ok(_) if text.len() < TIME_DIGITS_MIN => Err("for an offset, use --to-offset or --shift-by".to_owned()),
        _ => Place::parse(&format!("@{text}")).map_err(|_| "expected start, end or a time; see --help".to_owned()),
    }
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let (admin, group) = (cx.admin().await?, &self.group);
        let members = match admin.describe_group(group).await {
            Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => 0,
            info => info?.members.len(),
        };
        if members > 0 {
            return Err(Failure::new(format!("group {group:?} has {}; stop them first", counted(members, "member"))));
        }
        let prior = committed(&admin, group).await?;
        let targets = self.targets(&admin, &prior).await?;
        if targets.is_empty() {
            let help = "for a group that has none yet, give --topics and --allow-new-topics".to_owned();
            return Err(Failure::new("there are no offsets to move").help(help));
        }
        match self.dry_run {
            true => note("Dry run: nothing is changed."),
            false => admin.alter_group_offsets(group, targets.clone()).await?,
        }
        let rows = targets.iter().map(|(partition, target)| {
            row![partition.topic(), partition.partition(), prior.get(partition).map(|offset| offset.0), target.0]
        });
        cx.print(&Table::new(&["topic", "partition", "prior_offset", "current_offset"], rows))
    }

    async fn targets(&self, admin: &Admin, prior: &Offsets) -> Result<Offsets, Failure> {
        if let Some(other) = &self.to_group {
            return self.narrow(committed(admin, other).await?, &format!("group {other:?}"));
        }
        let (mut targets, bounds);
        if let Some(place) = self.to.or(self.to_offset.map(|offset| Place::Offset(Offset(offset)))) {
            bounds = Bounds::of(admin, &self.whole_topics(admin, prior).await?).await?;
            targets = place.locate(admin, &bounds).await?;
        } else {
            targets = match &self.to_file {
                Some(path) => self.narrow(partition_file::offsets(path)?, "the file")?,
                None => self.narrow(prior.clone(), &format!("group {:?}", self.group))?,
            };
            bounds = Bounds::of(admin, targets.keys()).await?;
        }
        for (partition, bounds @ Bounds { start, end }) in bounds {
            let Some(target) = targets.get_mut(&partition) else { continue };
            if let Some(distance) = self.shift_by {
                *target = bounds.nearest(*target + distance);
            } else if bounds.nearest(*target) != *target {
                return Err(Failure::new(format!("{partition} runs from offset {start} to {end}, not to {target}")));
            }
        }
        Ok(targets)
    }

    /// Keeps what `--topics` and `--partitions` name. A topic that is not there is more likely a slip than meant.
    fn narrow(&self, mut offsets: Offsets, source: &str) -> Result<Offsets, Failure> {
        if let Some(topic) = self.topics.iter().find(|topic| offsets.keys().all(|known| known.topic() != *topic)) {
            return Err(Failure::new(format!("{source} has no offsets in topic {topic:?}")));
        }
        offsets.retain(|partition, _| {
            (self.topics.is_empty() || self.topics.iter().any(|topic| topic == partition.topic()))
                && (self.partitions.is_empty() || self.partitions.contains(&partition.partition()))
        });
        Ok(offsets)
    }

    /// The partitions of the group's topics, including those in which it has not committed.
    async fn whole_topics(&self, admin: &Admin, prior: &Offsets) -> Result<Vec<TopicPartition>, Failure> {
        let known: BTreeSet<_> = prior.keys().map(TopicPartition::topic).collect();
        let named: BTreeSet<_> = self.topics.iter().map(String::as_str).collect();
        if let Some(topic) = named.difference(&known).next().filter(|_| !self.allow_new_topics) {
            let group = &self.group;
            return Err(Failure::new(format!("group {group:?} has no offsets in {topic:?}; add --allow-new-topics")));
        }
        let mut topics = Vec::new();
        for name in if named.is_empty() { known } else { named } {
            topics.push(admin.describe_topic(name).await?);
        }
        selection::partitions(&topics, &self.partitions)
    }
}

async fn committed(admin: &Admin, group: &str) -> Result<Offsets, Failure> {
    Ok(admin.group_offsets(group).await?.into_iter().map(|(partition, found)| (partition, found.offset)).collect())
}
