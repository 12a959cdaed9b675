//! Drives brokers with ready-made frames, and checks every answer.
//!
//! A measuring command prints `start` as its clock starts, and its figures as one line of JSON as the clock stops, so
//! that the caller can read the broker's counters at the same moments.

mod access;
mod compact;
mod connection;
mod fetch;
mod groups;
mod keyed;
mod lag;
mod latency;
mod paced;
mod produce;
mod resume;
mod tls;
mod topic;
mod transact;
mod window;

use clap::{Parser, Subcommand};

use crate::topic::Topic;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    topic: Topic,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Creates the topic, and waits until each partition has a leader.
    Create {
        /// The topic's settings, as KEY=VALUE.
        settings: Vec<String>,
    },
    /// Creates the topic, writes each key twice, and times its compaction.
    Compact(compact::Load),
    /// Deletes the topic.
    Delete,
    /// Prints how many records the topic has taken.
    Count,
    /// Prints that, as soon as a broker that has started serves every partition.
    Await,
    /// Waits until such a broker has loaded the groups of `commit`.
    AwaitGroups,
    /// Produces as fast as the broker answers.
    Produce(produce::Load),
    /// Writes a record to each partition, and tries again until all have taken one.
    Resume,
    /// Produces keyed records, as an idempotent producer on each connection.
    Keyed(keyed::Load),
    /// Commits offsets for many groups.
    Commit(groups::Load),
    /// Reads the topic from its start, again and again.
    Fetch(fetch::Load),
    /// Times single records from Produce to the answer of a Fetch that waits for them.
    Latency(latency::Load),
    /// Produces at a fixed rate, and times each message until a consumer has it.
    Paced(paced::Load),
    /// Produces at a fixed rate, and times each batch until a copy of the topic serves it.
    Lag(lag::Load),
    /// Commits transactions of one record, one after another on each connection.
    Transact(transact::Load),
    /// Creates two ACLs for each of this many roles, one of them on the prefix that is the topic's name.
    Grant { roles: usize },
    /// Times DescribeRedpandaRoles, which must give this many roles.
    Roles { roles: usize },
}

fn main() -> anyhow::Result<()> {
    let Options { topic, command } = Options::parse();
    match command {
        Command::Create { settings } => topic.create(&settings),
        Command::Compact(load) => load.run(&topic),
        Command::Delete => topic.delete(),
        Command::Count => topic.records().map(|records| println!("{records}")),
        Command::Await => topic.await_served().map(|records| println!("{records}")),
        Command::AwaitGroups => groups::await_loaded(&topic),
        Command::Produce(load) => load.run(&topic),
        Command::Resume => resume::write_to_each(&topic),
        Command::Keyed(load) => load.run(&topic),
        Command::Commit(load) => load.run(&topic),
        Command::Fetch(load) => load.run(&topic),
        Command::Latency(load) => load.run(&topic),
        Command::Paced(load) => load.run(&topic),
        Command::Lag(load) => load.run(&topic),
        Command::Transact(load) => load.run(&topic),
        Command::Grant { roles } => access::grant(&topic, roles),
        Command::Roles { roles } => access::describe_roles(&topic, roles),
    }
}
