//! `anabranch shadow failback`. The cluster does the work, and goes on if the command is stopped.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hyper::Method;
use serde_json::Value;

use super::link_file::LinkFile;
use super::{Answer, LINKS, items, text};
use crate::admin_api::{AdminApi, escaped};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Report, Sheet, Table, counted, note, row, warn, write_aside};

/// For a file that shows no name. The broker reads the file first, and says what is wrong with it.
const NO_NAME: &str = "-";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A link's YAML file, whose source is the cluster that took over from this one
    #[arg(short, long, value_name = "FILE")]
    config_file: PathBuf,
    /// Show where each partition would be cut and how many records would be stranded, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let (file, api) = (LinkFile::read(&self.config_file)?, AdminApi::new(cx)?);
        let name = file.name.as_deref().unwrap_or(NO_NAME);
        let action = format!("fail back with {}", self.config_file.display());
        let path = format!("{LINKS}/{}/failback", escaped(name));
        let ask = |dry_run: bool| api.call::<Value>(&action, Method::POST, &path, Some(file.body(dry_run)));
        if cx.confirms() && !self.dry_run {
            let plan = ask(true).await?;
            write_aside(sheet(name, &plan).text().as_bytes());
            items(&plan["notes"]).iter().for_each(|it| warn(text(it)));
            let topics = counted(items(&plan["topics"]).len(), "topic");
            cx.confirm(&format!("make {topics} read-only and cut back to what the other cluster has"))?;
        }
        let mut answer = ask(self.dry_run).await?;
        items(&answer["notes"]).iter().for_each(|it| warn(text(it)));
        let begun = names(&answer);
        while !self.dry_run && answer["finished"] != true {
            tell_of_waiting(&answer);
            // Each call waits a while, and none begins again what a failover has called off.
            answer = ask(false).await?;
        }
        cx.print(&Answer { json: &answer, text: sheet(name, &answer).text() })?;
        if let Some(topic) = begun.difference(&names(&answer)).next() {
            return Err(Failure::new(format!("{topic} has taken over meanwhile, and is no shadow")));
        }
        if !self.dry_run {
            note(format_args!("the link copies the rest; `anabranch shadow promote {name} --all` returns the traffic"));
        }
        Ok(())
    }
}

fn names(answer: &Value) -> BTreeSet<String> {
    items(&answer["topics"]).iter().map(|topic| text(&topic["name"]).to_owned()).collect()
}

fn tell_of_waiting(answer: &Value) {
    let waiting: Vec<_> = items(&answer["topics"]).iter().filter(|topic| topic["state"] == "FAILING_BACK").collect();
    let reason = waiting.iter().find_map(|topic| topic["reason"].as_str());
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    let topics = counted(waiting.len(), "topic");
    note(format_args!("{topics} to go{reason}; the cluster goes on even if you stop this command"));
}

fn sheet(name: &str, answer: &Value) -> Sheet {
    const TOPIC: [&str; 5] = ["topic", "state", "stranded_records", "stranded_topic", "reason"];
    const PARTITION: [&str; 6] =
        ["topic", "partition", "fork_offset", "prior_end_offset", "stranded_records", "copied_anew"];
    let (mut topics, mut partitions, mut open) = (Vec::new(), Vec::new(), Vec::new());
    for topic in items(&answer["topics"]) {
        let (topic_name, all) = (&topic["name"], items(&topic["partitions"]));
        let stranded: Option<u64> = all.iter().map(|it| it["stranded_records"].as_u64()).sum();
        let keeper = topic["stranded_topic"].as_str().filter(|_| stranded != Some(0));
        topics.push(row![topic_name, topic["state"], stranded, keeper, topic["reason"]]);
        for it in all {
            let (index, fork, end) = (&it["partition"], &it["fork_offset"], &it["prior_end_offset"]);
            partitions.push(row![topic_name, index, fork, end, it["stranded_records"], it["copied_anew"]]);
            if let Some(count @ 1..) = it["open_transaction_count"].as_u64() {
                open.push(row![topic_name, index, count]);
            }
        }
    }
    Sheet::default()
        .field("link", name)
        .table("topics", Table::new(&TOPIC, topics))
        .table("partitions", Table::new(&PARTITION, partitions))
        .table("open_transactions", Table::new(&["topic", "partition", "count"], open))
}
