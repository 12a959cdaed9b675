//! `anabranch shadow`. All goes through the admin API of the cluster that holds the copies, which alone has the secrets.

mod failback;
mod handover;
mod link_file;
mod links;
mod status;
mod verify;

use hyper::Method;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::admin_api::{AdminApi, escaped};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Report;

const LINKS: &str = "/v1/shadow-links";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a link's file
    #[command(subcommand)]
    Config(link_file::Command),
    /// Make this cluster copy another's topics, groups' offsets, ACLs and roles
    #[command(after_help = "Examples:
  anabranch shadow create --config-file link.yaml --dry-run
  anabranch shadow create --config-file link.yaml")]
    Create(links::Change),
    /// Replace a link's file
    #[command(after_help = "Examples:\n  anabranch shadow update --config-file link.yaml")]
    Update {
        /// The link's name [default: the one in the file]
        name: Option<String>,
        #[command(flatten)]
        change: links::Change,
    },
    /// List the links
    #[command(visible_alias = "ls", after_help = "Examples:\n  anabranch shadow list")]
    List,
    /// Show a link's file, with its defaults and without its secrets
    #[command(after_help = "Examples:\n  anabranch shadow describe dr")]
    Describe {
        /// The link's name
        name: String,
    },
    /// Show a link's tasks, topics and lag
    #[command(after_help = "Examples:\n  anabranch shadow status dr --watch")]
    Status(status::Args),
    /// Read both sides, and name the first offset of each partition at which they differ
    #[command(after_help = "Examples:\n  anabranch shadow verify dr\n  anabranch shadow verify dr --topic orders")]
    Verify(Selection),
    /// Stop copying
    #[command(after_help = "Examples:\n  anabranch shadow pause dr")]
    Pause(Selection),
    /// Copy again after a pause or a fault. Naming a topic also calls off its promotion, and reopens its source
    #[command(after_help = "Examples:\n  anabranch shadow resume dr --topic orders")]
    Resume(Selection),
    /// Delete a link, and keep its topics
    #[command(after_help = "Examples:\n  anabranch shadow delete dr")]
    Delete {
        /// The link's name
        name: String,
        /// Fail over the topics that are still copies
        #[arg(long)]
        force: bool,
    },
    /// Take writes at once, with whatever has been copied. For when the source is gone
    #[command(after_help = "Examples:
  anabranch shadow failover dr --all --dry-run
  anabranch shadow failover dr --topic orders")]
    Failover(handover::Args),
    /// Take writes once everything has been copied. For a planned move, which loses nothing
    #[command(after_help = "Examples:\n  anabranch shadow promote dr --all")]
    Promote(handover::Args),
    /// Make this cluster the shadow of the one that took over from it. Records that never left go to TOPIC.stranded
    #[command(after_help = "Examples:
  anabranch shadow failback --config-file back.yaml --dry-run
  anabranch shadow failback --config-file back.yaml")]
    Failback(failback::Args),
}

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The link's name
    name: String,
    /// Only this topic; may be repeated, or be a list
    #[arg(short, long = "topic", value_name = "TOPIC", value_delimiter = ',')]
    topics: Vec<String>,
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Config(command) => command.run(cx),
            Self::Create(change) => change.create(cx).await,
            Self::Update { name, change } => change.update(cx, name).await,
            Self::List => links::list(cx).await,
            Self::Describe { name } => links::describe(cx, &name).await,
            Self::Status(args) => args.run(cx).await,
            Self::Verify(selection) => verify::run(cx, selection).await,
            Self::Pause(selection) => links::switch(cx, "pause", selection).await,
            Self::Resume(selection) => links::switch(cx, "resume", selection).await,
            Self::Delete { name, force } => links::delete(cx, &name, force).await,
            Self::Failover(args) => args.fail_over(cx).await,
            Self::Promote(args) => args.promote(cx).await,
            Self::Failback(args) => args.run(cx).await,
        }
    }
}

/// The routes of one link.
struct Link<'a> {
    api: AdminApi,
    name: &'a str,
}

impl<'a> Link<'a> {
    fn new(cx: &Context, name: &'a str) -> Result<Self, Failure> {
        Ok(Self { api: AdminApi::new(cx)?, name })
    }

    /// `verb` completes "cannot ... shadow link".
    async fn call(&self, verb: &str, method: Method, route: &str, body: Option<Value>) -> Result<Value, Failure> {
        let (action, path) = (format!("{verb} shadow link {:?}", self.name), escaped(self.name));
        self.api.call(&action, method, &format!("{LINKS}/{path}{route}"), body).await
    }

    async fn status(&self) -> Result<Value, Failure> {
        self.call("read the status of", Method::GET, "/status", None).await
    }
}

/// An answer of the admin API. In JSON it is passed on as it came.
struct Answer<'a> {
    json: &'a Value,
    text: String,
}

impl Serialize for Answer<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl Report for Answer<'_> {
    fn text(&self) -> String {
        self.text.clone()
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

fn takes_writes(topic: &Value) -> bool {
    matches!(text(&topic["state"]), "FAILED_OVER" | "PROMOTED")
}
