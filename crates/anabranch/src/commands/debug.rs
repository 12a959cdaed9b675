//! `anabranch debug`: the data directory of a broker that is stopped.

use std::path::PathBuf;

use anabranch_broker::DataDirError;
use anabranch_broker::offline::{self, Check, Inspection};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Report, Sheet, Table, printable, row};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a data directory's ids, logs, files, topics and offsets
    #[command(after_help = "It changes nothing, and exits with 1 if a log cannot be read.

The directory's id is in hexadecimal, as in a broker's log. anabranch.json and fenced.json
have it in decimal, which `printf '%016x\\n' ID` converts.

Examples:
  anabranch debug inspect --data-dir /var/lib/anabranch")]
    Inspect(Directory),
    /// Verify every checksum in a data directory, and say what to do about damage
    #[command(after_help = "It changes nothing, and exits with 1 on anything worse than a torn write.

Examples:
  anabranch debug check --data-dir /var/lib/anabranch")]
    Check(Directory),
}

#[derive(clap::Args)]
pub(crate) struct Directory {
    /// Where the data is kept. No broker may be using it
    #[arg(long, value_name = "DIR", env = "ANABRANCH_DATA_DIR", default_value = "./anabranch-data")]
    data_dir: PathBuf,
}

impl Command {
    pub(crate) fn run(self, cx: &Context) -> Result<(), Failure> {
        if cx.flags.brokers.is_some() || cx.flags.admin.is_some() || !cx.flags.settings.is_empty() {
            return Err(Failure::new("debug reads files on this machine, and takes no --brokers, --admin or -X")
                .help("`anabranch cluster health` asks a cluster that is running".to_owned()));
        }
        match self {
            Self::Inspect(Directory { data_dir }) => inspect(cx, &offline::inspect(&data_dir).map_err(refusal)?),
            Self::Check(Directory { data_dir }) => {
                let check = offline::check(&data_dir).map_err(refusal)?;
                // A reader that closes the pipe must not turn damage into success.
                let printed = cx.print(&check);
                if check.is_sound { printed } else { Err(Failure::new("the data directory is not sound")) }
            }
        }
    }
}

fn refusal(error: DataDirError) -> Failure {
    Failure::new(&error).help(error.help())
}

fn inspect(cx: &Context, found: &Inspection) -> Result<(), Failure> {
    cx.print(&sheet(found))?;
    let errors: Vec<_> = found.logs.iter().filter_map(|log| log.error.as_ref()).collect();
    errors.iter().for_each(output::warn);
    if errors.is_empty() {
        return Ok(());
    }
    Err(Failure::new(format!("{} cannot be read", output::counted(errors.len(), "log")))
        .help("`anabranch debug check` says what to do".to_owned()))
}

fn sheet(found: &Inspection) -> Sheet {
    let logs = found.logs.iter().map(|log| {
        let bytes: u64 = log.files.iter().map(|(_, bytes)| bytes).sum();
        row![log.name, log.replicas, log.files.len(), bytes, log.checkpoint_index, log.last_index]
    });
    let topics = found.topics.iter().map(|topic| row![topic.name, topic.id, topic.partitions]);
    let partitions = found.partitions.iter();
    let partitions = partitions
        .map(|it| row![it.topic, it.index, it.log, it.start_offset, it.stable_offset, it.end_offset, it.bytes]);
    let partition_columns =
        ["topic", "partition", "log", "log_start_offset", "stable_offset", "log_end_offset", "bytes"];
    let files =
        found.logs.iter().flat_map(|log| log.files.iter().map(move |(name, bytes)| row![log.name, name, bytes]));
    Sheet::default()
        .field("format", found.format)
        .field("node_id", found.node_id)
        .field("directory_id", format!("{:016x}", found.directory_id))
        .field("cluster_id", found.cluster_id.clone())
        .field("cluster_version", found.cluster_version)
        .table("logs", Table::new(&["log", "replicas", "file_count", "bytes", "checkpoint_index", "last_index"], logs))
        .table("topics", Table::new(&["topic", "topic_id", "partition_count"], topics))
        .table("partitions", Table::new(&partition_columns, partitions))
        .table("files", Table::new(&["log", "file", "bytes"], files))
}

impl Report for Check {
    fn text(&self) -> String {
        let Self { is_sound, log_count, entry_count, batch_count, findings } = self;
        let mut text = String::new();
        for found in findings {
            let what = printable(&format!("{}: {}: {}", found.kind, found.file, found.message));
            text.push_str(&format!("{what}\n  help: {}\n", printable(&found.help)));
        }
        let summary = Sheet::default().field("is_sound", *is_sound).field("log_count", *log_count);
        text + &summary.field("entry_count", *entry_count).field("batch_count", *batch_count).text()
    }
}
