//! `anabranch profile`: keeps what `--brokers`, `--admin` and `-X` say under a name.

use anabranch_client::Client;

use crate::context::{self, Context};
use crate::failure::Failure;
use crate::output::{Sheet, Table, note, row};
use crate::profiles::{Profile, Profiles, is_secret};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Keep the given --brokers, --admin and -X as a new profile, and make it the current one
    #[command(after_help = "Examples:
  anabranch profile create prod --brokers kafka-1:9093 -X security.protocol=SSL")]
    Create {
        /// The name of the profile
        name: String,
    },
    /// Change a profile to the given --brokers, --admin and -X
    #[command(after_help = "Examples:
  anabranch profile set prod -X client.id=ops --unset linger.ms")]
    Set {
        /// The profile [default: the one in use]
        name: Option<String>,
        /// A setting to remove; may be repeated
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// List the profiles
    #[command(visible_alias = "ls", after_help = "Examples:\n  anabranch profile list")]
    List,
    /// Show a profile, without its secrets
    #[command(after_help = "Examples:\n  anabranch profile print prod")]
    Print {
        /// The profile [default: the one in use]
        name: Option<String>,
    },
    /// Make a profile the current one
    #[command(after_help = "Examples:\n  anabranch profile use prod")]
    Use {
        /// The profile
        name: String,
    },
    /// Make no profile the current one
    #[command(after_help = "Examples:\n  anabranch profile clear")]
    Clear,
    /// Delete a profile
    #[command(after_help = "Examples:\n  anabranch profile delete staging")]
    Delete {
        /// The profile
        name: String,
    },
}

impl Command {
    pub(crate) fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Create { name } => create(cx, name),
            Self::Set { name, unset } => set(cx, name, &unset),
            Self::List => list(cx),
            Self::Print { name } => print(cx, name),
            Self::Use { name } => choose(Some(name)),
            Self::Clear => choose(None),
            Self::Delete { name } => delete(cx, &name),
        }
    }
}

fn checked(profile: Profile) -> Result<Profile, Failure> {
    context::apply(Client::builder(), &profile).map(|_| profile).map_err(Failure::new)
}

fn named_or_in_use(cx: &Context, profiles: &Profiles, name: Option<String>) -> Result<String, Failure> {
    name.or(cx.profile_name(profiles)?).ok_or_else(|| Failure::new("no profile is in use; name one"))
}

fn create(cx: &Context, name: String) -> Result<(), Failure> {
    let profile = checked(cx.flags.clone())?;
    Profiles::edit(|file| {
        if file.profiles.insert(name.clone(), profile).is_some() {
            return Err(Failure::new(format!("profile {name:?} exists; change it with `anabranch profile set`")));
        }
        file.current = Some(name.clone());
        Ok(())
    })?;
    note(format_args!("Created profile {name:?}, which is now the current one."));
    Ok(())
}

fn set(cx: &Context, name: Option<String>, unset: &[String]) -> Result<(), Failure> {
    if cx.flags == Profile::default() && unset.is_empty() {
        return Err(Failure::new("there is nothing to change; give --brokers, --admin, -X or --unset"));
    }
    Profiles::edit(|file| {
        let name = named_or_in_use(cx, file, name)?;
        let (Profile { brokers, admin, mut settings }, flags) = (file.get(&name)?.clone(), cx.flags.clone());
        for key in unset {
            settings.remove(key).ok_or_else(|| Failure::new(format!("profile {name:?} does not set {key:?}")))?;
        }
        settings.extend(flags.settings);
        let profile = Profile { brokers: flags.brokers.or(brokers), admin: flags.admin.or(admin), settings };
        file.profiles.insert(name, checked(profile)?);
        Ok(())
    })
}

fn list(cx: &Context) -> Result<(), Failure> {
    let Profiles { current, profiles } = Profiles::read()?;
    let rows = profiles.iter().map(|(name, it)| row![name, current.as_ref() == Some(name), it.brokers, it.admin]);
    cx.print(&Table::new(&["name", "current", "brokers", "admin"], rows))
}

fn print(cx: &Context, name: Option<String>) -> Result<(), Failure> {
    let file = Profiles::read()?;
    let name = named_or_in_use(cx, &file, name)?;
    let Profile { brokers, admin, settings } = file.get(&name)?.clone();
    let settings = settings.iter().map(|(key, value)| row![key, if is_secret(key) { "<hidden>" } else { value }]);
    let sheet = Sheet::default().field("name", name).field("brokers", brokers).field("admin", admin);
    cx.print(&sheet.table("settings", Table::new(&["key", "value"], settings)))
}

fn choose(name: Option<String>) -> Result<(), Failure> {
    Profiles::edit(|file| {
        name.as_deref().map(|name| file.get(name)).transpose()?;
        file.current = name;
        Ok(())
    })
}

fn delete(cx: &Context, name: &str) -> Result<(), Failure> {
    Profiles::read()?.get(name)?;
    cx.confirm(&format!("delete profile {name:?}"))?;
    Profiles::edit(|file| {
        file.profiles.remove(name);
        file.current.take_if(|current| current == name);
        Ok(())
    })
}
