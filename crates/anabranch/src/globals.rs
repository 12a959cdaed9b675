//! The flags that every command but `serve` takes, before or after its own arguments.
//!
//! They are declared at each level and merged here. With clap's own global flags, a `-X` after the verb would
//! silently drop those before it.

use clap::{ArgMatches, Args, FromArgMatches};

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// Where to find the cluster [env: ANABRANCH_BROKERS] [default: 127.0.0.1:9092]
    #[arg(short, long, value_name = "HOST:PORT,...")]
    pub(crate) brokers: Option<String>,
    /// Where the admin API is, for commands that need more than Kafka's protocol; may start with http:// or https://
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) admin: Option<String>,
    /// A client setting under its usual name, such as security.protocol=SASL_SSL; may be repeated
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    pub(crate) settings: Vec<String>,
    /// The profile to use in place of the current one [env: ANABRANCH_PROFILE]
    #[arg(long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// text or json; `topic produce` and `topic consume` also take a format string [default: text]
    #[arg(short, long, value_name = "FORMAT")]
    pub(crate) format: Option<String>,
    /// Do not ask before doing what cannot be undone
    #[arg(long)]
    pub(crate) no_confirm: bool,
    /// Log what the client does on standard error
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

impl Globals {
    pub(crate) fn add_to(command: clap::Command) -> clap::Command {
        match command.get_name() {
            "serve" => command,
            _ => Self::augment_args(command).mut_subcommands(Self::add_to),
        }
    }

    /// The flags of this level and all below it. The later one wins.
    pub(crate) fn gather(matches: &ArgMatches) -> Self {
        let early = Self::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
        let below = matches.subcommand().filter(|(name, _)| *name != "serve");
        let late = below.map(|(_, matches)| Self::gather(matches)).unwrap_or_default();
        Self {
            brokers: late.brokers.or(early.brokers),
            admin: late.admin.or(early.admin),
            settings: [early.settings, late.settings].concat(),
            profile: late.profile.or(early.profile),
            format: late.format.or(early.format),
            no_confirm: late.no_confirm || early.no_confirm,
            verbose: late.verbose || early.verbose,
        }
    }
}

pub(crate) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().into(), value.into())).ok_or("expected KEY=VALUE")
}
