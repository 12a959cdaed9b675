//! `anabranch cluster health`.

use hyper::Method;
use serde_json::Value;

use super::POLL_INTERVAL;
use crate::admin_api::AdminApi;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Sheet};

const FIELDS: [&str; 13] = [
    "is_healthy",
    "unhealthy_reasons",
    "controller_id",
    "cluster_version",
    "all_nodes",
    "nodes_down",
    "nodes_not_ready",
    "nodes_disk_full",
    "leaderless_count",
    "leaderless_partitions",
    "under_replicated_count",
    "under_replicated_partitions",
    "differing_topic_defaults",
];

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 unless the cluster is healthy.

Examples:
  anabranch cluster health
  anabranch cluster health --wait && systemctl restart anabranch")]
pub(crate) struct Args {
    /// Wait until it is healthy, also while the node that is asked is down or starting
    #[arg(short, long, alias = "exit-when-healthy")]
    wait: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let (api, mut told) = (AdminApi::new(cx)?, String::new());
        loop {
            let answer =
                api.call::<Value>("ask for the health", Method::GET, "/v1/cluster/health_overview", None).await;
            let reason = match answer {
                Ok(health) if health["is_healthy"] == true || !self.wait => return show(cx, &health),
                Ok(health) => match advice(&health) {
                    Some(advice) => format!("{}. {advice}", health["unhealthy_reasons"]),
                    None => health["unhealthy_reasons"].to_string(),
                },
                Err(failure) if self.wait => failure.into_reason_to_wait()?,
                Err(failure) => return Err(failure),
            };
            if told != reason {
                output::note(format_args!("waiting: {reason}"));
                told = reason;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn show(cx: &Context, health: &Value) -> Result<(), Failure> {
    // The route has -1 for no controller, as Redpanda's does.
    let value =
        |name: &str| if name == "controller_id" && health[name] == -1 { Value::Null } else { health[name].clone() };
    cx.print(&FIELDS.iter().fold(Sheet::default(), |sheet, &name| sheet.field(name, value(name))))?;
    if let Some(advice) = advice(health) {
        output::note(advice);
    }
    if health["is_healthy"] == true { Ok(()) } else { Err(Failure::already_reported()) }
}

fn advice(health: &Value) -> Option<&'static str> {
    let lacks_controller = health["unhealthy_reasons"].as_array()?.contains(&Value::from("no_elected_controller"));
    lacks_controller
        .then_some("If no majority of the nodes is running, start the others, or see `anabranch cluster recover`.")
}
