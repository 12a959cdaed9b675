//! `anabranch cluster start-local`: a cluster on this machine to try, with a process for each node.
//!
//! **Invariant:** however it returns, the processes that it started have ended.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use clap::value_parser;
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;
use crate::output;
use crate::signals::StopSignals;

const HOST: &str = "127.0.0.1";
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "Ctrl-C stops the nodes. Their data stays, and the same command starts them again.

Examples:
  anabranch cluster start-local
  anabranch cluster start-local --nodes 5 --set num.partitions=6")]
pub(crate) struct Args {
    /// How many nodes
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(2..=9))]
    nodes: u16,
    /// Where their data and their logs are kept
    #[arg(long, value_name = "DIR", default_value = "anabranch-cluster")]
    data_dir: PathBuf,
    /// The first node's port for Kafka clients. The others count up from it
    #[arg(long, value_name = "PORT", default_value_t = 9092, value_parser = value_parser!(u16).range(1..65_526))]
    kafka_port: u16,
    /// The same for the admin API
    #[arg(long, value_name = "PORT", default_value_t = 9644, value_parser = value_parser!(u16).range(1..65_526))]
    admin_port: u16,
    /// The same for the nodes' calls to each other
    #[arg(long, value_name = "PORT", default_value_t = 9744, value_parser = value_parser!(u16).range(1..65_526))]
    rpc_port: u16,
    /// A setting of every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

/// Dropping them stops them cleanly, and waits for that.
#[derive(Default)]
struct Nodes(Vec<(u16, Child)>);

impl Drop for Nodes {
    fn drop(&mut self) {
        // None has been waited for, so each id is still its process's.
        self.0.iter().for_each(|(_, child)| _ = kill_process(Pid::from_child(child), Signal::TERM));
        self.0.iter_mut().for_each(|(_, child)| _ = child.wait());
    }
}

impl Args {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let mut hangups =
            signal(SignalKind::hangup()).map_err(|error| Failure::new(format!("cannot handle signals: {error}")))?;
        let (mut signals, mut nodes) = (StopSignals::new()?, Nodes::default());
        for id in 0..self.nodes {
            let unstarted =
                |error| Failure::new(format!("cannot start node {id} in {}: {error}", self.data_dir.display()));
            nodes.0.push((id, self.spawn(id).map_err(unstarted)?));
        }
        tokio::select! {
            _ = signals.next() => Ok(()),
            _ = hangups.recv() => Ok(()),
            outcome = self.attend(&mut nodes) => outcome,
        }
    }

    fn arguments(&self, id: u16) -> Vec<String> {
        let seeds: Vec<_> = (0..self.nodes).map(|seed| address(self.rpc_port, seed)).collect();
        let flags = [
            ("--node-id", id.to_string()),
            ("--data-dir", self.data_dir.join(format!("node-{id}")).display().to_string()),
            ("--kafka-addr", address(self.kafka_port, id)),
            ("--admin-addr", address(self.admin_port, id)),
            ("--rpc-addr", address(self.rpc_port, id)),
            ("--seeds", seeds.join(",")),
        ];
        let flags = flags.into_iter().chain(self.set.iter().map(|setting| ("--set", setting.clone())));
        ["serve".to_owned()].into_iter().chain(flags.flat_map(|(flag, value)| [flag.to_owned(), value])).collect()
    }

    fn log(&self, id: u16) -> PathBuf {
        self.data_dir.join(format!("node-{id}.log"))
    }

    fn spawn(&self, id: u16) -> io::Result<Child> {
        fs::create_dir_all(&self.data_dir)?;
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own it gets one signal, from here. A second, from the terminal, would cut its stop short.
        command.args(self.arguments(id)).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(self.log(id))?).spawn()
    }

    /// Runs until every node has ended.
    async fn attend(&self, nodes: &mut Nodes) -> Result<(), Failure> {
        try_join_all(nodes.0.iter_mut().map(|(id, child)| await_banner(*id, child, self.log(*id)))).await?;
        let mut text = format!("A cluster of {} nodes is ready. Ctrl-C stops it.\n", self.nodes);
        for (id, child) in &nodes.0 {
            let (kafka, admin) = (address(self.kafka_port, *id), address(self.admin_port, *id));
            let (pid, log) = (child.id(), self.log(*id));
            text += &format!("  Node {id}  Kafka {kafka}  Admin {admin}  Pid {pid}  Log {}\n", log.display());
        }
        output::write(
            format!("{text}Try: anabranch cluster health --admin {}\n", address(self.admin_port, 0)).as_bytes(),
        )?;
        while !nodes.0.is_empty() {
            tokio::time::sleep(LOOK_INTERVAL).await;
            nodes.0.retain_mut(|(id, child)| {
                let Ok(Some(status)) = child.try_wait() else { return true };
                let command = self.arguments(*id).join(" ");
                output::note(format_args!("node {id} has ended ({status}); to start it again: anabranch {command}"));
                false
            });
        }
        Err(Failure::new("every node has ended").help(format!("their logs are in {}", self.data_dir.display())))
    }
}

fn address(first_port: u16, id: u16) -> String {
    format!("{HOST}:{}", first_port + id)
}

/// A node writes to its standard output once it is ready, and closes that if it ends first.
async fn await_banner(id: u16, child: &mut Child, log: PathBuf) -> Result<(), Failure> {
    let stdout = child.stdout.take();
    let reading = tokio::task::spawn_blocking(move || BufReader::new(stdout?).lines().next()?.ok());
    if let Ok(Some(_)) = reading.await {
        return Ok(());
    }
    let cause = last_error(&log);
    let help = match cause.ends_with("the address is in use") {
        true => "stop the other broker, or choose others with --kafka-port, --admin-port and --rpc-port".to_owned(),
        false => format!("see {}", log.display()),
    };
    Err(Failure::new(format!("node {id} did not start: {cause}")).help(help))
}

fn last_error(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    text.lines().rev().find_map(|line| line.strip_prefix("error: ")).unwrap_or("it gave no reason").to_owned()
}
