//! `anabranch bench`: measures a cluster from one client.

mod consume;
mod latency;
mod load;
mod produce;
mod results;

use crate::context::Context;
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write records, as fast as possible or at a fixed rate, and time their acknowledgements
    Produce(produce::Args),
    /// Read a topic from its start to its end as fast as possible
    Consume(consume::Args),
    /// Time records from producer to consumer at a fixed rate
    Latency(latency::Args),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Produce(args) => args.run(cx).await,
            Self::Consume(args) => args.run(cx).await,
            Self::Latency(args) => args.run(cx).await,
        }
    }
}
