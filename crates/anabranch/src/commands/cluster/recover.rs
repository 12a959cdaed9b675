//! `anabranch cluster recover`: shows what a recovery may lose, asks, and shows what it did.

use hyper::Method;
use serde::Deserialize;
use serde_json::json;

use crate::admin_api::AdminApi;
use crate::context::{Context, Format};
use crate::failure::Failure;
use crate::output::{self, Report, Sheet, Table, counted, row};

#[derive(clap::Args)]
#[command(
    after_help = "It is for when a majority of some replicas is gone for good, and it can lose acknowledged writes. \
                        Every node that is not named must be running, though it need not be ready.

Examples:
  anabranch cluster recover --lost 1,2 --dry-run
  anabranch cluster recover --lost 1,2 --admin node-0:9644"
)]
pub(crate) struct Args {
    /// The nodes that will never come back with their data. Leave out one that runs again on an empty directory
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    lost: Vec<u32>,
    /// Only say what may be lost
    #[arg(long, alias = "dry")]
    dry_run: bool,
}

#[derive(Deserialize)]
struct Recovery {
    is_needed: bool,
    survivors: Vec<i32>,
    fenced: Vec<i32>,
    metadata_node_id: Option<i32>,
    partitions: Vec<Loss>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct Loss {
    topic: String,
    partition: i32,
    node_id: i32,
    may_lose_from_offset: i64,
    lost_whole: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let api = AdminApi::new(cx)?;
        let recover = async |dry_run: bool| {
            let order = json!({ "lost_nodes": self.lost, "dry_run": dry_run });
            api.call::<Recovery>("recover the cluster", Method::POST, "/v1/cluster/recover", Some(order)).await
        };
        let foreseen = recover(true).await?;
        if !foreseen.is_needed {
            output::note("Every group has a majority.");
        }
        if self.dry_run || !foreseen.is_needed {
            return foreseen.print(cx, "dry_run");
        }
        output::write_aside(format!("{}\n", foreseen.text("planned")).as_bytes());
        let partitions = counted(foreseen.partitions.len(), "partition");
        cx.confirm(&format!("shut out the data of nodes {:?} for good, and restart {partitions}", foreseen.fenced))?;
        let done = recover(false).await?;
        done.print(cx, "recovered")?;
        if !done.fenced.is_empty() {
            output::note(
                "To get the copies back, start each lost node with an empty directory, or add nodes and then \
                 decommission it.",
            );
        }
        Ok(())
    }
}

impl Recovery {
    fn print(&self, cx: &Context, status: &str) -> Result<(), Failure> {
        match cx.format {
            Format::Json => cx.print(&self.sheet(status).field("notes", self.notes.clone())),
            _ => output::write(self.text(status).as_bytes()),
        }
    }

    fn text(&self, status: &str) -> String {
        self.sheet(status).table("notes", Table::new(&["note"], self.notes.iter().map(|note| row![note]))).text()
    }

    fn sheet(&self, status: &str) -> Sheet {
        let losses = self
            .partitions
            .iter()
            .map(|it| row![it.topic, it.partition, it.node_id, it.may_lose_from_offset, it.lost_whole]);
        let columns = ["topic", "partition", "node_id", "may_lose_from_offset", "lost_whole"];
        Sheet::default()
            .field("status", if self.is_needed { status } else { "not_needed" })
            .field("survivors", self.survivors.clone())
            .field("fenced", self.fenced.clone())
            .field("metadata_node_id", self.metadata_node_id)
            .table("partitions", Table::new(&columns, losses))
    }
}
