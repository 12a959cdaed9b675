//! `anabranch security`: users, ACLs and roles.

mod acl;
mod acl_flags;
mod password;
mod role;
mod user;

use crate::context::Context;
use crate::failure::Failure;

const ROLE_PREFIX: &str = "RedpandaRole:";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Manage the users who log in with a password
    #[command(subcommand)]
    User(user::Command),
    /// Manage who may do what
    #[command(subcommand)]
    Acl(acl::Command),
    /// Manage roles: sets of users and groups to which ACLs give rights
    #[command(subcommand)]
    Role(role::Command),
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<(), Failure> {
        match self {
            Self::User(command) => command.run(cx).await,
            Self::Acl(command) => command.run(cx).await,
            Self::Role(command) => command.run(cx).await,
        }
    }
}

/// The names in a flag's values, each of which is a list with commas. A value in double quotes is one name, and so is
/// one with `=`, such as a certificate's `CN=al,O=example`.
fn names(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|value| match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => vec![quoted],
        None if value.contains('=') => vec![value.as_str()],
        None => value.split(',').collect(),
    })
}
