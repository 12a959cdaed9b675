//! What a command works with: the cluster that the flags, variables and profile name, and the person who runs it.
//!
//! **Invariant:** no message holds a setting's value, which may be a secret.

use std::io::{self, IsTerminal};

use anabranch_client::admin::Admin;
use anabranch_client::{Client, ClientBuilder, ConnectError, RequestError};
use tracing::level_filters::LevelFilter;

use crate::admin_api::AdminAddress;
use crate::failure::Failure;
use crate::globals::{Globals, key_and_value};
use crate::output::{self, Report, printable};
use crate::profiles::{Profile, Profiles};

const BROKERS_VARIABLE: &str = "ANABRANCH_BROKERS";
const PROFILE_VARIABLE: &str = "ANABRANCH_PROFILE";
const PASSWORD_VARIABLE: &str = "ANABRANCH_SASL_PASSWORD";
pub(crate) const CLIENT_VARIABLES: [&str; 3] = [BROKERS_VARIABLE, PROFILE_VARIABLE, PASSWORD_VARIABLE];

pub(crate) const DEFAULT_BROKERS: &str = "127.0.0.1:9092";
pub(crate) const BROKERS_KEYS: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];
/// Where a person at a terminal wants something else than a service does.
const DEFAULTS: [(&str, &str); 3] = [
    ("client.id", "anabranch-cli"),
    ("default.api.timeout.ms", "30000"),
    ("topic.metadata.propagation.max.ms", "5000"),
];

#[derive(Clone, PartialEq)]
pub(crate) enum Format {
    Text,
    Json,
    Template(String),
}

impl Format {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ if text.contains('%') => Ok(Self::Template(text.to_owned())),
            _ => Err(format!("{text:?} is not text, json or a format string such as '%k %v\\n'")),
        }
    }
}

/// Each source of addresses and settings, by name, the weakest first.
pub(crate) type Layers = Vec<(String, Profile)>;

pub(crate) struct Context {
    pub(crate) format: Format,
    /// The addresses and settings that the flags give.
    pub(crate) flags: Profile,
    profile: Option<String>,
    no_confirm: bool,
}

impl Context {
    pub(crate) fn new(globals: Globals, takes_format_strings: bool) -> Result<Self, Failure> {
        let format = match Format::parse(globals.format.as_deref().unwrap_or("text")) {
            Ok(Format::Template(_)) | Err(_) if !takes_format_strings => Err("this command takes text or json".into()),
            format => format,
        };
        let format = format.map_err(|cause| Failure::new(format!("--format: {cause}")))?;
        let mut flags = Profile { admin: globals.admin, ..Profile::default() };
        for setting in &globals.settings {
            let (key, value) = key_and_value(setting).map_err(|cause| Failure::new(format!("-X: {cause}")))?;
            match BROKERS_KEYS.contains(&key.as_str()) {
                true => flags.brokers = Some(value),
                false => _ = flags.settings.insert(key, value),
            }
        }
        flags.brokers = globals.brokers.or(flags.brokers);
        if globals.verbose {
            let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
            log.with_ansi(false).with_max_level(LevelFilter::DEBUG).init();
        }
        Ok(Self { format, flags, profile: globals.profile, no_confirm: globals.no_confirm })
    }

    pub(crate) async fn admin(&self) -> Result<Admin, Failure> {
        Ok(self.connect(&[]).await?.admin())
    }

    /// `defaults` are the command's own, which the user's settings override.
    pub(crate) async fn connect(&self, defaults: &[(&str, &str)]) -> Result<Client, Failure> {
        let (builder, layers) = self.settings(defaults)?;
        let advice = match layers.iter().rfind(|(_, layer)| layer.bootstrap().is_some()) {
            Some((source, _)) => format!("the address is from {source}"),
            None => "start one with `anabranch serve`, or name the cluster with --brokers".to_owned(),
        };
        let is_plain = layers.iter().all(|(_, layer)| !layer.settings.contains_key("security.protocol"));
        builder.connect().await.map_err(|error| match &error {
            // A cause that ends in a question has its own advice.
            ConnectError::Request(RequestError::Unreachable { cause, .. }) if !cause.ends_with('?') => {
                Failure::new(format!("{error}; {advice}"))
            }
            ConnectError::Request(RequestError::Disconnected { .. }) if is_plain => Failure::new(&error).help(
                "a secured port needs -X security.protocol and more; `anabranch serve` prints them at its start"
                    .to_owned(),
            ),
            _ => Failure::new(&error),
        })
    }

    /// A setting that `-X` or the profile gives.
    pub(crate) fn setting(&self, key: &str) -> Result<Option<String>, Failure> {
        Ok(self.layers()?.into_iter().rev().find_map(|(_, mut layer)| layer.settings.remove(key)))
    }

    /// The client's settings, and the layers that gave them.
    pub(crate) fn settings(&self, defaults: &[(&str, &str)]) -> Result<(ClientBuilder, Layers), Failure> {
        let (mut builder, layers) = (Client::builder().bootstrap(DEFAULT_BROKERS), self.layers()?);
        for (key, value) in DEFAULTS.iter().chain(defaults) {
            builder = builder.set(key, value)?;
        }
        for (source, layer) in &layers {
            builder = apply(builder, layer).map_err(|cause| Failure::new(format!("{source}: {cause}")))?;
        }
        Ok((builder, layers))
    }

    pub(crate) fn layers(&self) -> Result<Layers, Failure> {
        let variables = Profile {
            brokers: variable(BROKERS_VARIABLE)?,
            settings: variable(PASSWORD_VARIABLE)?.map(|text| ("sasl.password".into(), text)).into_iter().collect(),
            ..Profile::default()
        };
        let mut layers = vec![("the environment".to_owned(), variables)];
        let profiles = Profiles::read()?;
        if let Some(name) = self.profile_name(&profiles)? {
            // A variable left over in the shell must not redirect a command that names its cluster.
            let place = usize::from(self.profile.is_some());
            layers.insert(place, (format!("profile {name:?}"), profiles.get(&name)?.clone()));
        }
        layers.push(("the command line".to_owned(), self.flags.clone()));
        Ok(layers)
    }

    pub(crate) fn profile_name(&self, profiles: &Profiles) -> Result<Option<String>, Failure> {
        Ok(self.profile.clone().or(variable(PROFILE_VARIABLE)?).or_else(|| profiles.current.clone()))
    }

    pub(crate) fn print(&self, report: &(impl Report + ?Sized)) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        match self.format {
            Format::Json => output::push_json_line(&mut bytes, report),
            _ => bytes = report.text().into_bytes(),
        }
        output::write(&bytes)
    }

    pub(crate) fn confirms(&self) -> bool {
        !self.no_confirm
    }

    /// Goes on only if the user agrees to `action`, which completes the question "Really ...?".
    pub(crate) fn confirm(&self, action: &str) -> Result<(), Failure> {
        if self.no_confirm {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(Failure::new(format!("there is no terminal to ask whether to {action}; add --no-confirm")));
        }
        output::write_aside(format!("Really {}? [y/N] ", printable(action)).as_bytes());
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).map_err(|error| Failure::new(format!("cannot read the answer: {error}")))?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::new("cancelled; nothing was changed")),
        }
    }
}

/// Adds a profile's addresses and settings to a client's, or says which of them is wrong.
pub(crate) fn apply(mut builder: ClientBuilder, profile: &Profile) -> Result<ClientBuilder, String> {
    for (key, value) in &profile.settings {
        builder = builder.set(key, value).map_err(|error| error.to_string())?;
    }
    if let Some(admin) = &profile.admin {
        AdminAddress::parse(admin)?;
    }
    let Some(brokers) = &profile.brokers else { return Ok(builder) };
    builder.set(BROKERS_KEYS[0], brokers).map_err(|_| format!("the brokers {brokers:?} are not HOST:PORT,..."))
}

fn variable(name: &str) -> Result<Option<String>, Failure> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| value.into_string().map_err(|_| Failure::new(format!("{name} is not UTF-8")))).transpose()
}
