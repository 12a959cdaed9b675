//! `anabranch group`: consumer groups and their offsets.

mod delete;
mod inspect;
mod seek;

use crate::context::Context;
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List groups
    #[command(visible_alias = "ls")]
    List(inspect::List),
    /// Show the members, offsets and lag of groups
    Describe(inspect::Describe),
    /// Move the offsets of a group that has no members
    Seek(seek::Args),
    /// Delete groups that have no members, with their offsets
    Delete(delete::Groups),
    /// Delete a group's offsets in topics that it no longer reads
    OffsetDelete(delete::Offsets),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::List(args) => args.run(cx).await,
            Self::Describe(args) => args.run(cx).await,
            Self::Seek(args) => args.run(cx).await,
            Self::Delete(args) => args.run(cx).await,
            Self::OffsetDelete(args) => args.run(cx).await,
        }
    }
}
