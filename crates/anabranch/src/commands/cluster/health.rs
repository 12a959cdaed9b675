//! `anabranch cluster health`.

use hyper::Method;
use serde_json::Value;

use super::POLL_INTERVAL;
use crate::admin_api::AdminApi;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Sheet};

const FIELDS: [&str; 12] = [
    "is_healthy",
    "unhealthy_reasons",
    "controller_id",
    "cluster_version",
    "all_nodes",
    "nodes_down",
    "nodes_not_ready",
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
    /// Wait until it is healthy
    #[arg(short, long, alias = "exit-when-healthy")]
    wait: bool,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let (api, mut told) = (AdminApi::new(cx)?, Value::Null);
        loop {
            let health: Value =
                api.call("ask for the health", Method::GET, "/v1/cluster/health_overview", None).await?;
            let is_healthy = health["is_healthy"] == true;
            if is_healthy || !self.wait {
                cx.print(
                    &FIELDS.iter().fold(Sheet::default(), |sheet, &name| sheet.field(name, health[name].clone())),
                )?;
                return if is_healthy { Ok(()) } else { Err(Failure::already_reported()) };
            }
            if told != health["unhealthy_reasons"] {
                told = health["unhealthy_reasons"].clone();
                output::note(format_args!("waiting: {told}"));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
