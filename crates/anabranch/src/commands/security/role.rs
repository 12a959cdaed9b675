//! `anabranch security role`. Roles change through the admin API, and are read over Kafka's protocol where that is named.

use anabranch_client::ErrorCode;
use anabranch_client::admin::{AclFilter, Admin, Role, RoleMember};
use hyper::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ROLE_PREFIX, acl, names};
use crate::admin_api::{AdminApi, escaped};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Sheet, Table, counted, note, row};

const ROLES: &str = "/v1/security/roles";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a role with no members
    #[command(after_help = "Examples:
  anabranch security role create readers
  anabranch security acl create --allow-role readers --operation read --topic orders")]
    Create {
        /// The role's name
        role: String,
    },
    /// List roles
    #[command(visible_alias = "ls", after_help = "Examples:\n  anabranch security role list --principal alice")]
    List {
        /// Only the roles whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
        /// Only the roles of this user, or of Group:NAME
        #[arg(long)]
        principal: Option<String>,
    },
    /// Show a role's members and ACLs
    #[command(after_help = "Examples:\n  anabranch security role describe readers")]
    Describe {
        /// The role's name
        role: String,
        /// Show only the members
        #[arg(short = 'm', long)]
        print_members: bool,
        /// Show only the ACLs
        #[arg(short = 'p', long)]
        print_permissions: bool,
    },
    /// Delete a role, and the ACLs that name it
    #[command(after_help = "Examples:\n  anabranch security role delete readers")]
    Delete {
        /// The role's name
        role: String,
    },
    /// Give a role to users and groups
    #[command(alias = "add", after_help = "Examples:\n  anabranch security role assign readers --principal alice,bob")]
    Assign(Change),
    /// Take a role from users and groups
    #[command(alias = "remove", after_help = "Examples:\n  anabranch security role unassign readers --principal bob")]
    Unassign(Change),
}

#[derive(clap::Args)]
pub(crate) struct Change {
    /// The role's name
    role: String,
    /// A user, or Group:NAME; may be repeated, or be a list
    #[arg(long, required_unless_present = "group")]
    principal: Vec<String>,
    /// A group that tokens name; may be repeated, or be a list
    #[arg(long)]
    group: Vec<String>,
}

/// As the admin API has it.
#[derive(Deserialize, PartialEq, Serialize)]
struct Member {
    name: String,
    principal_type: String,
}

impl Member {
    fn new(principal_type: &str, name: &str) -> Self {
        Self { name: name.to_owned(), principal_type: principal_type.to_owned() }
    }

    fn of_principal(principal: &str) -> Result<Self, Failure> {
        match principal.split_once(':') {
            Some((kind @ ("User" | "Group"), name)) => Ok(Self::new(kind, name)),
            _ if principal.starts_with(ROLE_PREFIX) => Err(Failure::new("a role cannot be a member of a role")),
            _ => Ok(Self::new("User", principal)),
        }
    }

    fn all_of(role: &Role) -> impl Iterator<Item = Self> {
        role.members.iter().map(|member| match member {
            RoleMember::User(name) => Self::new("User", name),
            RoleMember::Group(name) => Self::new("Group", name),
            other => Self::new("Unknown", &format!("{other:?}")),
        })
    }
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let role = match self {
            Self::List { prefix, principal } => return list(cx, &prefix, principal.as_deref()).await,
            Self::Describe { role, print_members: members, print_permissions: acls } => {
                return describe(cx, &role, members || !acls, acls || !members).await;
            }
            Self::Assign(change) => return change.run(cx, "assign", ["add", "added"]).await,
            Self::Unassign(change) => return change.run(cx, "unassign", ["remove", "removed"]).await,
            Self::Create { role } => {
                let (action, body) = (format!("create role {role:?}"), json!({ "role": role }));
                AdminApi::new(cx)?.call::<IgnoredAny>(&action, Method::POST, ROLES, Some(body)).await?;
                role
            }
            Self::Delete { role } => {
                let (api, action) = (AdminApi::new(cx)?, format!("delete role {role:?}"));
                let members = counted(members_of(&api, &action, &role).await?.len(), "member");
                cx.confirm(&format!("{action}, which has {members}, and its ACLs"))?;
                let path = format!("{ROLES}/{}?delete_acls=true", escaped(&role));
                api.call::<IgnoredAny>(&action, Method::DELETE, &path, None).await?;
                role
            }
        };
        cx.print(&Table::new(&["role", "status"], [row![role, "OK"]]))
    }
}

impl Change {
    /// The keys are those of the members in the request and in its answer.
    async fn run(self, cx: &Context, verb: &str, [asked, done]: [&str; 2]) -> Result<(), Failure> {
        let groups = names(&self.group).map(|group| Ok(Member::new("Group", group.trim_start_matches("Group:"))));
        let members = names(&self.principal).map(Member::of_principal).chain(groups).collect::<Result<Vec<_>, _>>()?;
        let (action, path) = (format!("{verb} role {:?}", self.role), members_path(&self.role));
        let answer: serde_json::Value =
            AdminApi::new(cx)?.call(&action, Method::POST, &path, Some(json!({ asked: members }))).await?;
        let changed = Vec::<Member>::deserialize(&answer[done]).unwrap_or_default();
        let status = |member: &Member| if changed.contains(member) { "OK" } else { "UNCHANGED" };
        let rows = members.iter().map(|member| row![self.role, member.name, member.principal_type, status(member)]);
        cx.print(&Table::new(&["role", "name", "principal_type", "status"], rows))
    }
}

async fn list(cx: &Context, prefix: &str, principal: Option<&str>) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Listing {
        roles: Vec<Listed>,
    }
    #[derive(Deserialize)]
    struct Listed {
        name: String,
    }
    let member = principal.map(Member::of_principal).transpose()?;
    let names: Vec<_> = if let Some(api) = AdminApi::if_only_way(cx)? {
        let of = member.map(|it| format!("&principal={}&principal_type={}", escaped(&it.name), it.principal_type));
        let path = format!("{ROLES}?filter={}{}", escaped(prefix), of.unwrap_or_default());
        let listing: Listing = api.call("list roles", Method::GET, &path, None).await?;
        listing.roles.into_iter().map(|role| role.name).collect()
    } else {
        let has_member =
            |role: &Role| member.as_ref().is_none_or(|member| Member::all_of(role).any(|it| it == *member));
        let roles = roles(&cx.admin().await?, &[]).await?.into_iter();
        roles.filter(|role| role.name.starts_with(prefix) && has_member(role)).map(|role| role.name).collect()
    };
    cx.print(&Table::new(&["role"], names.iter().map(|name| row![name])))
}

async fn describe(cx: &Context, role: &str, with_members: bool, with_acls: bool) -> Result<(), Failure> {
    let action = format!("describe role {role:?}");
    let mut acls = None;
    let members = if let Some(api) = AdminApi::if_only_way(cx)? {
        let members = members_of(&api, &action, role).await?;
        if with_acls {
            note("to see the role's ACLs, name the brokers with --brokers");
        }
        members
    } else {
        let admin = cx.admin().await?;
        let found = roles(&admin, &[role]).await?.pop();
        let found = found.ok_or_else(|| Failure::new(format!("cannot {action}: Role not found")))?;
        if with_acls {
            acls = Some(match admin.describe_acls(&AclFilter::of_principal(format!("{ROLE_PREFIX}{role}"))).await {
                // A cluster that enforces no ACLs has none.
                Err(error) if error.code() == Some(ErrorCode::SECURITY_DISABLED) => Vec::new(),
                acls => acls?,
            });
        }
        Member::all_of(&found).collect()
    };
    let mut sheet = Sheet::default().field("role", role);
    if with_members {
        let rows = members.iter().map(|member| row![member.name, member.principal_type]);
        sheet = sheet.table("members", Table::new(&["name", "principal_type"], rows));
    }
    if let Some(acls) = acls {
        sheet = sheet.table("permissions", acl::table(&acls));
    }
    cx.print(&vec![sheet])
}

async fn roles(admin: &Admin, names: &[&str]) -> Result<Vec<Role>, Failure> {
    admin.describe_roles(names).await.map_err(|error| {
        let help = "Apache Kafka has no roles; for an older Redpanda, give --admin in place of --brokers";
        let help = error.is_unsupported().then(|| help.to_owned());
        Failure::new(error).help(help)
    })
}

async fn members_of(api: &AdminApi, action: &str, role: &str) -> Result<Vec<Member>, Failure> {
    #[derive(Deserialize)]
    struct Listing {
        #[serde(default)]
        members: Vec<Member>,
    }
    Ok(api.call::<Listing>(action, Method::GET, &members_path(role), None).await?.members)
}

fn members_path(role: &str) -> String {
    format!("{ROLES}/{}/members", escaped(role))
}
