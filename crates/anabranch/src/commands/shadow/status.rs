//! `anabranch shadow status`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{Answer, Link, items};
use crate::context::{Context, Format};
use crate::failure::Failure;
use crate::output::{self, Report, Sheet, Table, row};
use crate::signals::Interrupt;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The link's name
    name: String,
    /// Show it again every second, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// Also show each partition
    #[arg(short, long)]
    partitions: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let link = Link::new(cx, &self.name)?;
        let mut status = link.status().await?;
        if !self.watch {
            return cx.print(&report(&status, self.partitions));
        }
        let mut interrupt = Interrupt::listen()?;
        loop {
            if cx.format == Format::Text {
                output::write(if io::stdout().is_terminal() { CLEAR_SCREEN } else { b"\n" })?;
            }
            cx.print(&report(&status, self.partitions))?;
            let Some(next) = interrupt.unless(next_status(&link)).await else { return Ok(()) };
            status = next;
        }
    }
}

/// A node that restarts does not end the watch.
async fn next_status(link: &Link<'_>) -> Value {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        match link.status().await {
            Ok(status) => return status,
            Err(failure) => _ = failure.report(),
        }
    }
}

pub(super) fn report(status: &Value, with_partitions: bool) -> Answer<'_> {
    let (tasks, topics) = (items(&status["tasks"]), items(&status["topics"]));
    let task_rows = tasks.iter().map(|task| row![task["name"], task["state"], last_success(task), task["reason"]]);
    let notes = tasks.iter().flat_map(|task| items(&task["notes"]).iter().map(|note| row![task["name"], note]));
    let topic_rows = topics.iter().map(|it| {
        row![
            it["name"],
            it["state"],
            items(&it["partitions"]).len(),
            it["lag_records"],
            it["lag_seconds"],
            it["reason"]
        ]
    });
    let partition_rows = topics.iter().filter(|_| with_partitions).flat_map(|topic| {
        items(&topic["partitions"]).iter().map(|it| {
            let (start, end, source_end) = (&it["log_start_offset"], &it["log_end_offset"], &it["source_end_offset"]);
            row![topic["name"], it["partition"], start, end, source_end, it["lag_records"], it["fork"]["offset"]]
        })
    });
    let partition_columns = ["topic", "partition", "start", "end", "source_end", "lag_records", "fork"];
    let fields = ["name", "state", "source_cluster_id", "lag_records", "lag_seconds"].into_iter();
    let sheet = fields
        .fold(Sheet::default(), |sheet, key| sheet.field(key, status[key].clone()))
        .table("tasks", Table::new(&["task", "state", "last_success", "reason"], task_rows))
        .table("notes", Table::new(&["task", "note"], notes))
        .table(
            "topics",
            Table::new(&["topic", "state", "partitions", "lag_records", "lag_seconds", "reason"], topic_rows),
        )
        .table("partitions", Table::new(&partition_columns, partition_rows));
    Answer { json: status, text: sheet.text() }
}

/// To the second.
pub(super) fn last_success(task: &Value) -> Option<String> {
    Timestamp::from_second(task["last_success_ms"].as_i64()? / 1000).ok().map(|time| time.to_string())
}
