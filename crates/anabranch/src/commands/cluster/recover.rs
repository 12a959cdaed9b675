//! `anabranch cluster recover`: shows what a recovery may lose, asks, and shows what it did.

use hyper::Method;
use serde::Deserialize;
use serde_json::json;

use crate::admin_api::AdminApi;
use crate::context::Context;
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
    metadata_from: Option<i32>,
    partitions: Vec<Loss>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct Loss {
    topic: String,
    partition: i32,
    node: i32,
    may_lose_from: i64,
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
            return cx.print(&foreseen.sheet("dry_run"));
        }
        output::write_aside(format!("{}\n", foreseen.sheet("planned").text()).as_bytes());
        let partitions = counted(foreseen.partitions.len(), "partition");
        cx.confirm(&format!("shut out the data of nodes {:?} for good, and restart {partitions}", foreseen.fenced))?;
        let done = recover(false).await?;
        cx.print(&done.sheet("recovered"))?;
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
    fn sheet(&self, status: &str) -> Sheet {
        let losses =
            self.partitions.iter().map(|it| row![it.topic, it.partition, it.node, it.may_lose_from, it.lost_whole]);
        Sheet::default()
            .field("status", if self.is_needed { status } else { "not_needed" })
            .field("survivors", self.survivors.clone())
            .field("fenced", self.fenced.clone())
            .field("metadata_from", self.metadata_from)
            .table("partitions", Table::new(&["topic", "partition", "node", "may_lose_from", "lost_whole"], losses))
            .table("notes", Table::new(&["note"], self.notes.iter().map(|note| row![note])))
    }
}
