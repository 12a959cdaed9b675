//! `anabranch cluster quotas`: limits on users and client ids.

use anabranch_client::admin::{QuotaChange, QuotaEntity, QuotaFilter};
use serde_json::{Value, json};

use crate::context::Context;
use crate::failure::Failure;
use crate::globals::key_and_value;
use crate::output::{DRY_RUN_STATUS, Table, row};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Set or lift the limits of a user, a client id or both
    #[command(after_help = "Examples:
  anabranch cluster quotas alter --name user=billing --add producer_byte_rate=1000000
  anabranch cluster quotas alter --default client-id --delete consumer_byte_rate")]
    Alter {
        #[command(flatten)]
        entity: Entity,
        /// A limit to set: producer_byte_rate, consumer_byte_rate or request_percentage; may be repeated
        #[arg(long, value_name = "KEY=NUMBER", value_delimiter = ',', value_parser = limit)]
        #[arg(required_unless_present = "delete")]
        add: Vec<QuotaChange>,
        /// A limit to lift; may be repeated
        #[arg(long, value_name = "KEY", value_delimiter = ',')]
        delete: Vec<String>,
        /// Only check the change
        #[arg(long, alias = "dry")]
        dry_run: bool,
    },
    /// Show quotas: all, or those whose entity has these parts
    #[command(visible_aliases = ["list", "ls"], after_help = "Examples:
  anabranch cluster quotas describe
  anabranch cluster quotas describe --name user=billing --strict")]
    Describe {
        #[command(flatten)]
        entity: Entity,
        /// A type that the entity has, with any name or as the default; may be repeated
        #[arg(long, value_name = "TYPE", value_delimiter = ',')]
        any: Vec<String>,
        /// Leave out the entities that have further parts
        #[arg(long)]
        strict: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Entity {
    /// user=NAME or client-id=NAME; may be repeated
    #[arg(long, value_name = "TYPE=NAME", value_parser = part)]
    name: Vec<(String, String)>,
    /// user or client-id: each one that has no quota of its own; may be repeated
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    default: Vec<String>,
}

/// A name may hold commas, so a list must not pass for one.
fn part(text: &str) -> Result<(String, String), &'static str> {
    if text.contains(",user=") || text.contains(",client-id=") {
        return Err("give each type a --name of its own");
    }
    key_and_value(text)
}

fn limit(text: &str) -> Result<QuotaChange, &'static str> {
    let (key, value) = key_and_value(text)?;
    let number = value.trim().parse().ok().filter(|number: &f64| number.is_finite());
    Ok(QuotaChange::set(key, number.ok_or("the value is not a number")?))
}

impl Entity {
    fn resolve(self) -> Result<QuotaEntity, Failure> {
        let given = self.name.len() + self.default.len();
        let entity = self.name.into_iter().fold(QuotaEntity::new(), |it, (kind, name)| it.named(kind, name));
        let entity = self.default.into_iter().fold(entity, QuotaEntity::default_of);
        if entity.parts().count() < given {
            return Err(Failure::new("--name and --default give a type more than once"));
        }
        Ok(entity)
    }
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::Alter { entity, mut add, delete, dry_run } => {
                add.extend(delete.into_iter().map(QuotaChange::delete));
                alter(cx, &entity.resolve()?, &add, dry_run).await
            }
            Self::Describe { entity, any, strict } => {
                let filter = any.into_iter().fold(QuotaFilter::having(&entity.resolve()?), QuotaFilter::any_of);
                describe(cx, &filter.strict(strict)).await
            }
        }
    }
}

async fn alter(cx: &Context, entity: &QuotaEntity, changes: &[QuotaChange], dry_run: bool) -> Result<(), Failure> {
    if entity.parts().next().is_none() {
        return Err(Failure::new("say whose quota it is, with --name or --default"));
    }
    let admin = cx.admin().await?;
    match dry_run {
        true => admin.validate_quotas(entity, changes).await?,
        false => admin.alter_quotas(entity, changes).await?,
    }
    cx.print(&Table::new(&["entity", "status"], [row![parts(entity), if dry_run { DRY_RUN_STATUS } else { "OK" }]]))
}

async fn describe(cx: &Context, filter: &QuotaFilter) -> Result<(), Failure> {
    let quotas = cx.admin().await?.describe_quotas(filter).await?;
    let rows = quotas.iter().flat_map(|quota| {
        quota.values.iter().map(|(key, value)| row![parts(&quota.entity), key, without_needless_point(*value)])
    });
    cx.print(&Table::new(&["entity", "key", "value"], rows))
}

/// A default is its bare type, as `--default` takes it, so no name can pass for it.
fn parts(entity: &QuotaEntity) -> Vec<String> {
    entity.parts().map(|(kind, name)| name.map_or_else(|| kind.to_owned(), |name| format!("{kind}={name}"))).collect()
}

fn without_needless_point(value: f64) -> Value {
    if value as i64 as f64 == value { json!(value as i64) } else { json!(value) }
}
