//! The `anabranch` program: parses the command line, runs one command and reports its failure.

mod commands;
mod failure;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kafka-compatible streaming system in one binary.
#[derive(Parser)]
#[command(name = "anabranch", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker. With no arguments it is a working one-node cluster on this machine
    Serve(commands::serve::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => commands::serve::run(args),
    };
    outcome.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
