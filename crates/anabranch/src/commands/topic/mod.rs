//! `anabranch topic`: topics, their settings and their records.

mod change;
mod consume;
mod inspect;
mod produce;
mod trim;

pub(super) use inspect::{overview, source_name};

use crate::context::Context;
use crate::failure::Failure;
use crate::selection::Selection;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create topics
    Create(change::Create),
    /// List topics
    #[command(visible_alias = "ls")]
    List(inspect::List),
    /// Show the partitions, offsets and settings of topics
    Describe(inspect::Describe),
    /// Delete topics with all their records
    Delete(change::Delete),
    /// Change the settings of topics
    AlterConfig(change::AlterConfig),
    /// Add partitions to topics. Keys then map to other partitions
    AddPartitions(change::AddPartitions),
    /// Delete the records before an offset or a time
    #[command(alias = "trim")]
    TrimPrefix(trim::Args),
    /// Write records from standard input, one a line
    Produce(produce::Args),
    /// Print records
    Consume(consume::Args),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Create(args) => args.run(cx).await,
            Self::List(args) => args.run(cx).await,
            Self::Describe(args) => args.run(cx).await,
            Self::Delete(args) => args.run(cx).await,
            Self::AlterConfig(args) => args.run(cx).await,
            Self::AddPartitions(args) => args.run(cx).await,
            Self::TrimPrefix(args) => args.run(cx).await,
            Self::Produce(args) => args.run(cx).await,
            Self::Consume(args) => args.run(cx).await,
        }
    }
}

#[derive(clap::Args)]
struct Topics {
    /// Names; one that starts with ^ is a regular expression
    #[arg(value_name = "TOPIC", required = true)]
    topics: Vec<String>,
    /// Take every TOPIC as a regular expression for the whole name
    #[arg(short, long)]
    regex: bool,
}

impl Topics {
    fn selection(&self) -> Result<Selection, Failure> {
        Selection::new(&self.topics, self.regex)
    }
}
