//! `anabranch topic trim-prefix`: deletes the oldest records of partitions.

use std::path::PathBuf;

use crate::context::Context;
use crate::failure::Failure;
use crate::offsets::{Bounds, Place};
use crate::output::{Progress, Table, counted, row};
use crate::{partition_file, selection};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch topic trim-prefix orders --offset 1000 --partitions 0,1
  anabranch topic trim-prefix orders --offset @-7d --dry-run
  anabranch topic trim-prefix orders --offset end")]
pub(crate) struct Args {
    /// The topic
    #[arg(required_unless_present = "from_file")]
    topic: Option<String>,
    /// The first record to keep: N, +N from the start, -N from the end, @TIME, or end to keep none
    #[arg(short, long, value_name = "PLACE", value_parser = Place::parse, allow_negative_numbers = true)]
    #[arg(required_unless_present = "from_file")]
    offset: Option<Place>,
    /// Only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// A file of lines TOPIC PARTITION OFFSET
    #[arg(long, value_name = "FILE", conflicts_with_all = ["topic", "offset", "partitions"])]
    from_file: Option<PathBuf>,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let mut targets = self.from_file.as_deref().map(partition_file::offsets).transpose()?.unwrap_or_default();
        let admin = cx.admin().await?;
        let partitions = match &self.topic {
            Some(topic) => selection::partitions(&[admin.describe_topic(topic).await?], &self.partitions)?,
            None => targets.keys().cloned().collect(),
        };
        let bounds = Bounds::of(&admin, &partitions).await?;
        if let Some(place) = self.offset {
            targets = place.locate(&admin, &bounds).await?;
        }
        let mut plan = Vec::new();
        for (partition, Bounds { start, end }) in bounds {
            let target = targets[&partition];
            if target > end {
                return Err(Failure::new(format!("{partition} ends at {end}, before {target}; nothing was deleted")));
            }
            plan.push((partition, start, target.max(start)));
        }
        if !self.dry_run {
            let records = plan.iter().map(|(_, start, target)| *target - *start).fold(0, i64::saturating_add);
            let records = counted(records, "record");
            cx.confirm(&format!("delete up to {records} from {}", counted(plan.len(), "partition")))?;
        }

        let progress = Progress::start("partition", Some(plan.len() as u64));
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for (partition, prior, target) in plan {
            let trimmed = if self.dry_run { Ok(target) } else { admin.delete_records(&partition, target).await };
            match trimmed {
                Ok(start) => rows.push(row![partition.topic(), partition.partition(), prior.0, start.0]),
                Err(error) => {
                    progress.aside(|| Failure::from(error).report());
                    outcome = Err(Failure::already_reported());
                }
            }
            progress.add(1);
        }
        drop(progress);
        outcome.and(cx.print(&Table::new(&["topic", "partition", "prior_start_offset", "new_start_offset"], rows)))
    }
}
