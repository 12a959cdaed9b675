//! `anabranch bench consume`: the rate at which stored records can be read.

use std::time::Instant;

use anabranch_client::consumer::Position;

use super::results::throughput;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Progress;
use crate::signals::Interrupt;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch bench consume orders
  anabranch bench consume orders --num 1000000 -X fetch.max.bytes=16777216")]
pub(crate) struct Args {
    /// The topic
    topic: String,
    /// Stop after this many records
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    num: Option<u64>,
}

impl Args {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let builder = cx.connect(&[]).await?.consumer().subscribe([&self.topic]);
        let (mut interrupt, progress) = (Interrupt::listen()?, Progress::start("record", self.num));
        let start = Instant::now();
        let consumer = builder.start_at(Position::Start).stop_at(Position::End).build()?;
        let (mut chunks, mut records, mut bytes) = (consumer.chunks(), 0, 0);
        let limit = self.num.unwrap_or(u64::MAX);
        while records < limit
            && let Some(Some(chunk)) = interrupt.unless(chunks.next()).await
        {
            let before = records;
            for (record, _) in chunk.map_err(Failure::new)?.into_iter().zip(before..limit) {
                bytes += record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len);
                records += 1;
            }
            progress.add(records - before);
        }
        let sheet = throughput(records, bytes as u64, start.elapsed());
        drop((progress, chunks));
        consumer.close().await?;
        if records == 0 && !interrupt.has_come() {
            let help = format!("fill it with `anabranch bench produce {}`", self.topic);
            return Err(Failure::new(format!("topic {:?} holds no records", self.topic)).help(help));
        }
        cx.print(&sheet)
    }
}
