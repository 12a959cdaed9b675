//! `anabranch cluster maintenance` and `decommission`: taking a node out of service, for a while or for good.

use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::POLL_INTERVAL;
use crate::admin_api::AdminApi;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Progress, Sheet, Table, counted, row};

/// How many polls in a row may find no node to hand over to: five seconds' worth. A node that stalls seems to be down.
const STRANDED_POLLS_MAX: u32 = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Maintenance {
    /// Have a node hand over all that it leads, and wait until it has
    #[command(after_help = "Examples:\n  anabranch cluster maintenance enable 2")]
    Enable {
        /// The node's id
        node: u32,
        /// Return at once
        #[arg(long)]
        no_wait: bool,
    },
    /// Let a node lead again
    #[command(after_help = "Examples:\n  anabranch cluster maintenance disable 2")]
    Disable {
        /// The node's id
        node: u32,
    },
    /// Show which nodes are in maintenance, and what each leads
    #[command(after_help = "Examples:\n  anabranch cluster maintenance status")]
    Status,
}

#[derive(Deserialize)]
struct Broker {
    node_id: i32,
    is_alive: bool,
    maintenance_status: MaintenanceStatus,
}

#[derive(Deserialize)]
struct MaintenanceStatus {
    draining: bool,
    finished: bool,
    partitions: u64,
    failed: u64,
}

impl Maintenance {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let api = AdminApi::new(cx)?;
        let (node, method, waits) = match self {
            Self::Enable { node, no_wait } => (node, Method::PUT, !no_wait),
            Self::Disable { node } => (node, Method::DELETE, false),
            Self::Status => {
                let brokers: Vec<Broker> = api.call("list the nodes", Method::GET, "/v1/brokers", None).await?;
                return cx.print(&table(&brokers));
            }
        };
        let path = format!("/v1/brokers/{node}");
        let action = format!("change the maintenance of node {node}");
        let IgnoredAny = api.call(&action, method, &format!("{path}/maintenance"), None).await?;
        let (mut told, mut stranded_polls) = (None, 0);
        loop {
            let broker: Broker = api.call(&format!("describe node {node}"), Method::GET, &path, None).await?;
            let MaintenanceStatus { draining, finished, partitions, failed } = broker.maintenance_status;
            if !waits || finished || !draining {
                if draining && failed > 0 {
                    output::warn(format_args!("node {node} has the only copy of {}", counted(failed, "partition")));
                }
                return cx.print(&table(&[broker]));
            }
            let others: Vec<Broker> = api.call("list the nodes", Method::GET, "/v1/brokers", None).await?;
            let can_lead = |it: &Broker| it.node_id != broker.node_id && it.is_alive && !it.maintenance_status.draining;
            stranded_polls = if others.iter().any(can_lead) { 0 } else { stranded_polls + 1 };
            if stranded_polls > STRANDED_POLLS_MAX {
                let problem = format!(
                    "node {node} is in maintenance but goes on leading: every other node is down or in maintenance"
                );
                let help = "start another node, or free one with `anabranch cluster maintenance disable`";
                return Err(Failure::new(problem).help(help.to_owned()));
            }
            if told.replace(partitions) != Some(partitions) {
                output::note(format_args!("waiting: node {node} still leads {}", counted(partitions, "partition")));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn table(brokers: &[Broker]) -> Table {
    let rows = brokers.iter().map(|Broker { node_id, is_alive, maintenance_status: status }| {
        row![node_id, is_alive, status.draining, status.finished, status.partitions, status.failed]
    });
    Table::new(&["node_id", "is_alive", "enabled", "finished", "partitions_led", "sole_copies"], rows)
}

#[derive(clap::Args)]
#[command(after_help = "Give --admin of a node that stays: the one that leaves stops at the end.

Examples:
  anabranch cluster decommission 3
  anabranch cluster decommission 3 --undo")]
pub(crate) struct Decommission {
    /// The node's id
    node: u32,
    /// Return once it has begun
    #[arg(long, group = "mode")]
    no_wait: bool,
    /// Only show how far it has got
    #[arg(long, group = "mode")]
    status: bool,
    /// Call off one that has not finished
    #[arg(long, group = "mode")]
    undo: bool,
}

#[derive(Deserialize)]
struct Departure {
    finished: bool,
    replicas_left: u64,
}

impl Decommission {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let (api, node) = (AdminApi::new(cx)?, self.node);
        let (path, sheet) = (format!("/v1/brokers/{node}/decommission"), Sheet::default().field("node_id", node));
        if self.undo {
            let path = format!("/v1/brokers/{node}/recommission");
            let IgnoredAny = api.call(&format!("keep node {node}"), Method::PUT, &path, None).await?;
            return cx.print(&sheet.field("membership_status", "active").field("replicas_left", ()));
        }
        if !self.status {
            cx.confirm(&format!("move every replica off node {node} and remove it from the cluster"))?;
            let IgnoredAny = api.call(&format!("decommission node {node}"), Method::PUT, &path, None).await?;
        }
        let action = format!("follow the decommission of node {node}");
        let mut departure: Departure = api.call(&action, Method::GET, &path, None).await?;
        let progress = Progress::start("replica", Some(departure.replicas_left));
        while !(departure.finished || self.no_wait || self.status) {
            tokio::time::sleep(POLL_INTERVAL).await;
            let next = api.call::<Departure>(&action, Method::GET, &path, None).await;
            let next =
                next.map_err(|it| it.help(format!("`anabranch cluster decommission {node} --status` asks again")))?;
            progress.add(departure.replicas_left.saturating_sub(next.replicas_left));
            departure = next;
        }
        drop(progress);
        let status = if departure.finished { "removed" } else { "draining" };
        cx.print(&sheet.field("membership_status", status).field("replicas_left", departure.replicas_left))
    }
}
