//! `anabranch shadow failover` and `promote`. The cluster does the work, and goes on if the command is stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::status::last_success;
use super::{Answer, Link, items, takes_writes, text};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Report, Sheet, Table, counted, note, row, warn, write_aside};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["all", "topics"]).required(true))]
pub(crate) struct Args {
    /// The link's name
    name: String,
    /// All its topics. The link then takes nothing more from its source
    #[arg(long)]
    all: bool,
    /// This topic; may be repeated, or be a list
    #[arg(short, long = "topic", value_name = "TOPIC", value_delimiter = ',')]
    topics: Vec<String>,
    /// Show how things stand, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) async fn fail_over(self, cx: &Context) -> Result<(), Failure> {
        self.run(cx, "fail over", "/failover", ", without what has not been copied").await
    }

    pub(super) async fn promote(self, cx: &Context) -> Result<(), Failure> {
        self.run(cx, "promote", "/promote", "").await
    }

    async fn run(self, cx: &Context, verb: &str, route: &str, caveat: &str) -> Result<(), Failure> {
        let link = Link::new(cx, &self.name)?;
        let ask = |dry_run: bool| {
            let body = json!({ "all": self.all, "topics": self.topics, "dry_run": dry_run });
            link.call(verb, Method::POST, route, Some(body))
        };
        if cx.confirms() && !self.dry_run {
            let plan = ask(true).await?;
            write_aside(sheet(&self.name, &plan, true).text().as_bytes());
            let topics = counted(items(&plan["topics"]).len(), "topic");
            cx.confirm(&format!("{verb} {topics} of shadow link {:?}{caveat}", self.name))?;
        }
        let mut answer = ask(self.dry_run).await?;
        items(&answer["notes"]).iter().for_each(|it| warn(text(it)));
        while !self.dry_run && answer["finished"] != true {
            note("waiting; the cluster goes on even if you stop this command");
            await_writes(&link, items(&answer["topics"])).await?;
            answer = ask(false).await?;
        }
        cx.print(&Answer { json: &answer, text: sheet(&self.name, &answer, self.dry_run).text() })?;
        // The topics take writes whether or not this can be told.
        link.status().await.iter().for_each(tell_of_tasks);
        Ok(())
    }
}

/// It only watches, since to ask again would restart a promotion that somebody has called off.
async fn await_writes(link: &Link<'_>, topics: &[Value]) -> Result<(), Failure> {
    let names: BTreeSet<_> = topics.iter().map(|topic| text(&topic["name"])).collect();
    let mut told = String::new();
    loop {
        let status = link.status().await?;
        let ours = items(&status["topics"]).iter().filter(|topic| names.contains(text(&topic["name"])));
        let waiting: Vec<_> = ours.filter(|topic| !takes_writes(topic)).collect();
        let describe = |topic: &Value| {
            let reason = topic["reason"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("{} is {}{reason}", text(&topic["name"]), text(&topic["state"]))
        };
        if let Some(stopped) = waiting.iter().find(|it| !matches!(text(&it["state"]), "PROMOTING" | "FAILING_OVER")) {
            return Err(Failure::new(format!("not every topic will take writes: {}", describe(stopped))));
        }
        let Some(first) = waiting.first() else { return Ok(()) };
        let news = format!("{} to go; {}", counted(waiting.len(), "topic"), describe(first));
        if news != told {
            note(&news);
            told = news;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn sheet(name: &str, answer: &Value, is_plan: bool) -> Sheet {
    let topics = items(&answer["topics"]);
    let rows =
        topics.iter().map(|it| row![it["name"], it["state"], it["lag_records"], it["lag_seconds"], it["reason"]]);
    let transactions = topics.iter().flat_map(|topic| {
        items(&topic["partitions"]).iter().flat_map(move |it| {
            let all = if is_plan { &it["open_transactions"] } else { &it["fork"]["aborted_transactions"] };
            items(all)
                .iter()
                .map(move |one| row![topic["name"], it["partition"], one["producer_id"], one["first_offset"]])
        })
    });
    let transactions = Table::new(&["topic", "partition", "producer_id", "first_offset"], transactions);
    Sheet::default()
        .field("link", name)
        .table("topics", Table::new(&["topic", "state", "lag_records", "lag_seconds", "reason"], rows))
        .table(if is_plan { "open_transactions" } else { "aborted_transactions" }, transactions)
}

/// Where consumers will go on from, and who cannot log in.
fn tell_of_tasks(status: &Value) {
    for task in items(&status["tasks"]) {
        items(&task["notes"]).iter().for_each(|it| warn(text(it)));
        match (task["name"] == "offsets").then(|| last_success(task)) {
            Some(Some(time)) => note(format_args!("groups' offsets were last copied at {time}")),
            Some(None) => warn("no copy of groups' offsets is on record; check them with `anabranch group describe`"),
            None => {}
        }
    }
}
