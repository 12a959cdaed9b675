//! `anabranch cluster config`: the settings that change while brokers run.

use anabranch_broker::Config;
use anabranch_client::NodeId;
use anabranch_client::admin::{Admin, ConfigChange, ConfigEntry, ConfigResource, ConfigSource};

use crate::commands::topic::source_name;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Sheet, Table, for_each, row};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show a setting's value, and where that comes from
    #[command(after_help = "Examples:\n  anabranch cluster config get log.retention.ms")]
    Get {
        /// The setting's name
        key: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give a setting a value on every broker, without a restart
    #[command(after_help = "Examples:
  anabranch cluster config set log.retention.ms 86400000
  anabranch cluster config set max.connections 5000 --node 2")]
    Set {
        /// The setting's name
        key: String,
        /// Its new value
        #[arg(allow_hyphen_values = true)]
        value: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Take back what `set` gave a setting
    #[command(after_help = "Examples:\n  anabranch cluster config unset log.retention.ms")]
    Unset {
        /// The setting's name
        key: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// List the settings that have been given values
    #[command(visible_alias = "ls", after_help = "Examples:\n  anabranch cluster config list --all --node 1")]
    List {
        /// Also those that are at their defaults
        #[arg(short, long)]
        all: bool,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// For this broker alone [default: changes are for all, and values are those of the first]
    #[arg(long, value_name = "ID")]
    node: Option<i32>,
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        match self {
            Self::Get { key, scope } => {
                let found = scope.describe(&admin).await?.into_iter().find(|entry| entry.name == key);
                let missing = || Failure::new(format!("there is no setting {key:?}"));
                let help = || "`anabranch cluster config list --all` shows them".to_owned();
                let entry = found.ok_or_else(|| missing().help(help()))?;
                let sheet = Sheet::default().field("key", key).field("value", entry.value);
                cx.print(&sheet.field("source", source_name(entry.source)).field("needs_restart", entry.read_only))
            }
            Self::Set { key, value, scope } => {
                scope.alter(cx, &admin, ConfigChange::set(&key, value), key.clone()).await?;
                if !Config::honours(&key) {
                    output::warn(format_args!("{key} is kept, but has no effect on an Anabranch broker"));
                }
                Ok(())
            }
            Self::Unset { key, scope } => scope.alter(cx, &admin, ConfigChange::delete(&key), key).await,
            Self::List { all, scope } => {
                let entries = scope.describe(&admin).await?;
                let listed = entries.iter().filter(|entry| all || entry.source != ConfigSource::Default);
                let rows = listed.map(|it| row![it.name, it.value, source_name(it.source), it.read_only]);
                cx.print(&Table::new(&["key", "value", "source", "needs_restart"], rows))
            }
        }
    }
}

impl Scope {
    async fn describe(&self, admin: &Admin) -> Result<Vec<ConfigEntry>, Failure> {
        let node = match self.node {
            Some(node) => Some(NodeId(node)),
            None => admin.describe_cluster().await?.brokers.first().map(|broker| broker.id),
        };
        Ok(admin.describe_configs(node.map_or(ConfigResource::Cluster, ConfigResource::Broker)).await?)
    }

    async fn alter(&self, cx: &Context, admin: &Admin, change: ConfigChange, key: String) -> Result<(), Failure> {
        let (resource, changes) =
            (self.node.map(NodeId).map_or(ConfigResource::Cluster, ConfigResource::Broker), [change]);
        for_each(cx, "key", [key], async |_| admin.alter_configs(resource, &changes).await.map(|()| "OK")).await
    }
}
