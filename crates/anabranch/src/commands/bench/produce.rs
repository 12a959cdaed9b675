//! `anabranch bench produce`: the rate of writes, and how long they take to be acknowledged.

use super::load::Load;
use super::results::latency_table;
use crate::context::Context;
use crate::failure::Failure;

#[derive(clap::Args)]
#[command(
    after_help = "Without --rate it writes as fast as it can, and the latencies are mostly time in its own queue.

Examples:
  anabranch bench produce --partitions 12 --record-size 100
  anabranch bench produce --rate 50000 --duration 1m --warmup 5s
  anabranch bench produce scratch --num 1000000 -X compression.type=lz4"
)]
pub(crate) struct Args {
    #[command(flatten)]
    load: Load,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let client = cx.connect(&[]).await?;
        let measured = self.load.on_topic(&client, async |topic, interrupt| {
            let offered = self.load.offer(&client, topic, interrupt, |_, _| {}).await?;
            cx.print(&offered.sheet.table("latency", latency_table(&[("acknowledged", &offered.acknowledged)])))
        });
        measured.await
    }
}
