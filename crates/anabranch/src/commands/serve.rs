//! `anabranch serve`: runs a broker until a signal stops it or it fails.
//!
//! Standard output gets the addresses, once the broker is ready. Logs go to standard error.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anabranch_broker::{Broker, Config, ConfigError};
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::context::{CLIENT_VARIABLES, DEFAULT_BROKERS};
use crate::failure::Failure;
use crate::globals::key_and_value;
use crate::signals::StopSignals;

/// The variables that stand for this command's own flags, and so name no setting.
const OWN_VARIABLES: [&str; 3] = ["ANABRANCH_CONFIG", "ANABRANCH_LOG_LEVEL", "ANABRANCH_LOG_FORMAT"];

#[derive(clap::Args)]
#[command(after_help = "Flags win over ANABRANCH_* variables, which win over the file. \
                        ANABRANCH_NUM_PARTITIONS=3 is --set num.partitions=3.

Examples:
  anabranch serve
  anabranch serve --data-dir /var/lib/anabranch --config server.properties")]
pub(crate) struct Args {
    /// Where the data is kept [default: ./anabranch-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    kafka_addr: Option<String>,
    /// Where the admin API and the metrics are served [default: 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT")]
    admin_addr: Option<String>,
    /// This node's id [default: 0]
    #[arg(long, value_name = "N")]
    node_id: Option<u32>,
    /// Where the other nodes of a cluster connect [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    rpc_addr: Option<String>,
    /// The RPC addresses of the cluster's founders, the same on every node
    #[arg(long, value_name = "HOST:PORT,...")]
    seeds: Option<String>,
    /// A file of settings, such as Kafka's server.properties
    #[arg(long, value_name = "FILE", env = OWN_VARIABLES[0])]
    config: Option<PathBuf>,
    /// A setting under its Kafka name; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// What to log: error, warn, info, debug or trace, and then any MODULE=LEVEL, with commas between
    #[arg(long, value_name = "FILTER", env = OWN_VARIABLES[1], default_value = "info", value_parser = log_filter)]
    log_level: Targets,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", env = OWN_VARIABLES[2], default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Stricter than the parser of `Targets`, which takes a misspelt level for a module and then logs nothing.
fn log_filter(text: &str) -> Result<Targets, String> {
    // Raft narrates every entry at `info`, and warns of messages that an ordinary election makes stale.
    let quiet = Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::ERROR);
    // These report as an error that Raft has stopped, which it does at every clean stop.
    let quiet = quiet.with_target("openraft::raft", LevelFilter::OFF);
    let level = |text: &str| {
        // The parser takes an empty text for `error`.
        let level = text.parse::<LevelFilter>().ok().filter(|_| !text.is_empty());
        level.ok_or_else(|| format!("{text:?} is not error, warn, info, debug or trace"))
    };
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).try_fold(quiet, |filter, item| {
        Ok(match item.split_once('=') {
            Some((module, text)) => filter.with_target(module, level(text)?),
            None => filter.with_default(level(item)?),
        })
    })
}

impl Args {
    fn into_config(self) -> Result<Config, ConfigError> {
        let others = [OWN_VARIABLES, CLIENT_VARIABLES].concat();
        let variables = std::env::vars_os().filter(|(name, _)| others.iter().all(|other| name != other));
        let mut config = Config::default().variables(variables);
        if let Some(path) = self.config {
            config = config.file(path)?;
        }
        if let Some(path) = self.data_dir {
            config = config.data_dir(path);
        }
        let shorthands = [
            ("kafka.addr", self.kafka_addr),
            ("admin.addr", self.admin_addr),
            ("node.id", self.node_id.map(|id| id.to_string())),
            ("rpc.addr", self.rpc_addr),
            ("seeds", self.seeds),
        ];
        let shorthands = shorthands.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Ok(shorthands.chain(self.set).fold(config, |config, (key, value)| config.set(key, value)))
    }
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let log_format = args.log_format;
    start_logging(args.log_level.clone(), log_format);
    raise_open_file_limit();
    let config = args.into_config().map_err(|error| Failure::new(&error).help(error.help()));
    let outcome = config.and_then(|config| crate::block_on(serve(config)));
    match log_format {
        LogFormat::Text => outcome,
        LogFormat::Json => outcome.map_err(Failure::logged),
    }
}

async fn serve(config: Config) -> Result<(), Failure> {
    let mut signals = StopSignals::new()?;
    let broker = tokio::select! {
        started = Broker::start(config) => started.map_err(|error| Failure::new(&error).help(error.help()))?,
        signal = signals.next() => {
            tracing::info!(signal, "stopped while starting");
            return Ok(());
        }
    };
    announce(&broker);
    let outcome = tokio::select! {
        signal = signals.next() => {
            tracing::info!(signal, "stopping");
            Ok(())
        }
        () = broker.decommissioned() => Ok(()),
        error = broker.failed() => {
            let help = "check the disk and the kernel's log, and then start it again".to_owned();
            Err(Failure::new(format!("the broker had to stop: {error}")).help(help))
        }
    };
    tokio::select! {
        closed = broker.shutdown() => outcome.and(closed.map_err(Failure::new)),
        signal = signals.next() => outcome.and(Err(Failure::new(format!("{signal} cut the clean stop short")))),
    }
}

fn announce(broker: &Broker) {
    let (kafka, admin, command) = (broker.kafka_addr(), broker.admin_url(), first_command(broker.client_settings()));
    let version = env!("CARGO_PKG_VERSION");
    // A closed stdout is no reason to stop serving.
    let _ = writeln!(io::stdout(), "Anabranch {version} is ready.\n  Kafka  {kafka}\n  Admin  {admin}\nTry: {command}");
}

fn first_command(client_settings: &[(&str, String)]) -> String {
    let flag = |(key, value): &(&str, String)| match (*key, value.as_str()) {
        ("bootstrap.servers", DEFAULT_BROKERS) => String::new(),
        ("bootstrap.servers", _) => format!(" -b {value}"),
        _ => format!(" -X {key}={value}"),
    };
    let flags: String = client_settings.iter().map(flag).collect();
    if client_settings.iter().any(|(key, _)| *key == "security.protocol") {
        // It needs no right, and the flags are too long to give twice.
        return format!("anabranch topic list{flags}");
    }
    let produce = format!("echo hello | anabranch topic produce greetings{flags}");
    format!("{produce} && anabranch topic consume greetings --offset :end{flags}")
}

fn start_logging(filter: Targets, format: LogFormat) {
    // Reporting a failed write to stderr, on stderr, would panic.
    let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let layer = match format {
        LogFormat::Text => layer.with_ansi(coloured).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

/// The usual soft limit of 1,024 would cap the connections far below `max.connections`.
fn raise_open_file_limit() {
    /// macOS refuses a soft limit above its own ceiling, whatever the hard limit claims.
    const FALLBACKS: [u64; 3] = [1 << 20, 61_440, 10_240];
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    let mut higher = maximum.into_iter().chain(FALLBACKS).filter(|limit| *limit > current);
    let raised = higher.find(|limit| setrlimit(Resource::Nofile, Rlimit { current: Some(*limit), maximum }).is_ok());
    tracing::debug!(open_files_max = raised.unwrap_or(current), "set the limit on open files");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_empty_in_a_filter_does_not_silence_the_log() {
        for (text, level) in [("", LevelFilter::INFO), ("debug,", LevelFilter::DEBUG), ("a=warn, ", LevelFilter::INFO)]
        {
            assert_eq!(log_filter(text).unwrap().default_level(), Some(level), "{text:?}");
        }
        for text in ["a=", "inf"] {
            assert!(log_filter(text).unwrap_err().contains("is not error, warn"), "{text:?}");
        }
    }
}
