//! The `anabranch` program: parses the command line, runs one command and reports its failure.

mod admin_api;
mod commands;
mod context;
mod failure;
mod globals;
#[cfg(test)]
mod listings;
mod offsets;
mod output;
mod partition_file;
mod profiles;
mod records;
mod selection;
mod signals;
#[cfg(test)]
mod tests;
mod time;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{bench, cluster, completion, debug, group, profile, security, serve, shadow, topic};
use crate::context::Context;
use crate::failure::Failure;
use crate::globals::Globals;

/// The system's allocator takes up to a sixth of a busy broker's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible streaming system in one binary.
#[derive(Parser)]
#[command(
    name = "anabranch",
    version,
    after_help = "Examples:
  anabranch serve
  echo hello | anabranch topic produce greetings
  anabranch topic consume greetings --offset :end"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker. With no arguments it is a working one-node cluster on this machine
    Serve(Box<serve::Args>),
    #[command(flatten)]
    Client(Box<ClientCommand>),
}

/// The commands that take the global flags.
#[derive(Subcommand)]
enum ClientCommand {
    /// Create, inspect and delete topics; produce and consume their records
    #[command(subcommand)]
    Topic(topic::Command),
    /// Inspect consumer groups and their lag; move their offsets
    #[command(subcommand)]
    Group(group::Command),
    /// Manage users, ACLs and roles
    #[command(subcommand)]
    Security(security::Command),
    /// Inspect, configure and operate the cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Copy another cluster at the same offsets, and take over from it
    #[command(subcommand)]
    Shadow(shadow::Command),
    /// Measure throughput and latency
    #[command(subcommand)]
    Bench(bench::Command),
    /// Inspect and check the data directory of a broker that is stopped
    #[command(subcommand)]
    Debug(debug::Command),
    /// Keep the addresses and settings of clusters under names
    #[command(subcommand)]
    Profile(profile::Command),
    /// Print a shell's completion script
    Completion(completion::Args),
}

impl ClientCommand {
    async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Topic(command) => command.run(cx).await,
            Self::Group(command) => command.run(cx).await,
            Self::Security(command) => command.run(cx).await,
            Self::Cluster(command) => command.run(cx).await,
            Self::Shadow(command) => command.run(cx).await,
            Self::Bench(command) => command.run(cx).await,
            Self::Debug(command) => command.run(cx),
            Self::Profile(command) => command.run(cx),
            Self::Completion(args) => args.run(command_line()),
        }
    }

    fn takes_format_strings(&self) -> bool {
        matches!(self, Self::Topic(topic::Command::Produce(_) | topic::Command::Consume(_)))
    }
}

fn command_line() -> clap::Command {
    Globals::add_to(Cli::command())
}

fn run() -> Result<(), Failure> {
    let matches = command_line().get_matches();
    let globals = Globals::gather(&matches);
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Serve(_) if globals != Globals::default() => {
            Err(Failure::new("serve takes none of the flags for clients; see `anabranch serve --help`"))
        }
        Command::Serve(args) => serve::run(*args),
        Command::Client(command) => {
            let cx = Context::new(globals, command.takes_format_strings())?;
            block_on(command.run(&cx))
        }
    }
}

fn block_on(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Failure::new(format!("cannot start threads: {error}")))?;
    let outcome = runtime.block_on(work);
    // After a clean stop nothing is left running. After any other, a thread that waits for a disk or a pipe must not
    // hold us.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
