//! `anabranch security acl`.

use std::collections::BTreeSet;

use anabranch_client::ErrorCode;
use anabranch_client::admin::{Acl, AclFilter, Admin};

use super::acl_flags::AclFlags;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Report, Table, counted, note, row, write_aside};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create an ACL for each combination of the flags' values; a flag may be repeated, or be a list
    #[command(after_help = "Examples:
  anabranch security acl create --allow-principal alice --operation read --topic orders --group billing
  anabranch security acl create --allow-role writers --operation write --topic pay. --resource-pattern-type prefixed")]
    Create(AclFlags),
    /// List the ACLs that the flags select; a flag that is left out selects all
    #[command(
        visible_alias = "ls",
        alias = "describe",
        after_help = "Examples:
  anabranch security acl list
  anabranch security acl list --topic orders --resource-pattern-type match"
    )]
    List(AclFlags),
    /// Delete the ACLs that the flags select; a flag that is left out selects all
    #[command(after_help = "Examples:\n  anabranch security acl delete --allow-principal alice --topic orders")]
    Delete {
        #[command(flatten)]
        flags: AclFlags,
        /// Only show what would be deleted
        #[arg(short, long, alias = "dry")]
        dry_run: bool,
    },
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let acls = match self {
            Self::Create(flags) => create(cx, flags.acls()?).await?,
            Self::List(flags) | Self::Delete { flags, dry_run: true } => {
                selected(&cx.admin().await?, &flags.filters()?).await?
            }
            Self::Delete { flags, dry_run: false } => delete(cx, &flags.filters()?).await?,
        };
        cx.print(&table(&acls))
    }
}

async fn create(cx: &Context, acls: Vec<Acl>) -> Result<Vec<Acl>, Failure> {
    let Err(error) = cx.admin().await?.create_acls(&acls).await else { return Ok(acls) };
    let refuses_all = [ErrorCode::CLUSTER_AUTHORIZATION_FAILED, ErrorCode::SECURITY_DISABLED].map(Some);
    let some_may_exist = acls.len() > 1 && !refuses_all.contains(&error.code());
    let help = "the command's other ACLs may have been created; `anabranch security acl list` shows them";
    Err(Failure::new(error).help(some_may_exist.then(|| help.to_owned())))
}

/// Deletes just the ACLs that it found, so none goes that the user was not shown.
async fn delete(cx: &Context, filters: &[AclFilter]) -> Result<Vec<Acl>, Failure> {
    let admin = cx.admin().await?;
    let acls = selected(&admin, filters).await?;
    if acls.is_empty() {
        note("no ACL matches");
        return Ok(acls);
    }
    if cx.confirms() {
        write_aside(table(&acls).text().as_bytes());
    }
    cx.confirm(&format!("delete {}", counted(acls.len(), "ACL")))?;
    Ok(admin.delete_acls(&acls.into_iter().map(AclFilter::from).collect::<Vec<_>>()).await?)
}

async fn selected(admin: &Admin, filters: &[AclFilter]) -> Result<Vec<Acl>, Failure> {
    let mut acls = BTreeSet::new();
    for filter in filters {
        acls.extend(admin.describe_acls(filter).await?);
    }
    Ok(acls.into_iter().collect())
}

pub(super) fn table(acls: &[Acl]) -> Table {
    let columns =
        ["principal", "host", "resource_type", "resource_name", "resource_pattern_type", "operation", "permission"];
    let cells = |acl: &Acl| {
        let (kind, pattern) = (acl.resource_type.name(), acl.pattern_type.name());
        row![acl.principal, acl.host, kind, acl.name, pattern, acl.operation.name(), acl.permission.name()]
    };
    Table::new(&columns, acls.iter().map(cells))
}
