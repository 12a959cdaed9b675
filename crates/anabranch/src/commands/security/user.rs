//! `anabranch security user`, over Kafka's protocol or else the admin API.

use anabranch_client::admin::{Admin, ScramMechanism};
use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::password;
use crate::admin_api::{AdminApi, escaped};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Table, row, warn};

const USERS: &str = "/v1/security/users";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create a user, who has no rights until ACLs give some
    #[command(after_help = "Examples:
  anabranch security user create billing
  anabranch security user create billing --mechanism SCRAM-SHA-512 < password.txt")]
    Create {
        /// The user's name
        user: String,
        /// Other processes can see a flag; without it, a prompt or the first line of standard input gives the password
        #[arg(short, long, allow_hyphen_values = true)]
        password: Option<String>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512
        #[arg(long, default_value = "SCRAM-SHA-256", value_parser = mechanism)]
        mechanism: ScramMechanism,
    },
    /// List the users who have a password
    #[command(visible_alias = "ls", after_help = "Examples:\n  anabranch security user list")]
    List,
    /// Replace a user's passwords
    #[command(after_help = "Examples:\n  anabranch security user update billing < password.txt")]
    Update {
        /// The user's name
        user: String,
        /// Other processes can see a flag; without it, a prompt or the first line of standard input gives the password
        #[arg(long, short = 'p', alias = "password", value_name = "PASSWORD", allow_hyphen_values = true)]
        new_password: Option<String>,
        /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: those that the user has]
        #[arg(long, value_parser = mechanism)]
        mechanism: Option<ScramMechanism>,
    },
    /// Delete a user's passwords; its ACLs and its roles stay
    #[command(after_help = "Examples:\n  anabranch security user delete billing")]
    Delete {
        /// The user's name
        user: String,
    },
}

fn mechanism(text: &str) -> Result<ScramMechanism, &'static str> {
    let found = ScramMechanism::ALL.iter().find(|mechanism| mechanism.to_string().eq_ignore_ascii_case(text));
    found.copied().ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

enum Way {
    Kafka(Admin),
    Http(AdminApi),
}

impl Command {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let way = match AdminApi::if_only_way(cx)? {
            Some(api) => Way::Http(api),
            None => Way::Kafka(cx.admin().await?),
        };
        let user = match self {
            Self::List => return cx.print(&way.list().await?),
            Self::Create { user, password, mechanism } => {
                way.create(&user, password, mechanism).await.map(|()| user)?
            }
            Self::Update { user, new_password, mechanism } => {
                way.update(&user, new_password, mechanism).await.map(|()| user)?
            }
            Self::Delete { user } => {
                cx.confirm(&format!("delete user {user:?}"))?;
                way.delete(&user).await.map(|()| user)?
            }
        };
        cx.print(&Table::new(&["user", "status"], [row![user, "OK"]]))
    }
}

impl Way {
    async fn list(&self) -> Result<Table, Failure> {
        let rows: Vec<_> = match self {
            Self::Kafka(admin) => {
                let users = admin.list_users().await?.into_iter();
                users.map(|it| row![it.name, Vec::from_iter(it.mechanisms.keys().map(ToString::to_string))]).collect()
            }
            Self::Http(api) => {
                let names: Vec<String> = api.call("list the users", Method::GET, USERS, None).await?;
                names.iter().map(|name| row![name, ()]).collect()
            }
        };
        Ok(Table::new(&["user", "mechanisms"], rows))
    }

    async fn create(&self, user: &str, password: Option<String>, mechanism: ScramMechanism) -> Result<(), Failure> {
        let action = format!("create user {user:?}");
        match self {
            Self::Kafka(admin) if !mechanisms_of(admin, user).await?.is_empty() => {
                let help = "`anabranch security user update` changes its password".to_owned();
                Err(Failure::new(format!("cannot {action}: it already exists")).help(help))
            }
            Self::Kafka(admin) => Ok(admin.set_password(user, mechanism, &password::obtain(password, user)?).await?),
            Self::Http(api) => {
                let password = password::obtain(password, user)?;
                let body = json!({"username": user, "password": password, "algorithm": mechanism.to_string()});
                api.call::<IgnoredAny>(&action, Method::POST, USERS, Some(body)).await.map(drop)
            }
        }
    }

    /// No old password is left, under any mechanism.
    async fn update(&self, user: &str, password: Option<String>, only: Option<ScramMechanism>) -> Result<(), Failure> {
        let action = format!("update user {user:?}");
        let admin = match self {
            Self::Kafka(admin) => admin,
            Self::Http(api) => {
                let mechanism = only.ok_or_else(|| Failure::new("through the admin API, this needs --mechanism"))?;
                let body = json!({"password": password::obtain(password, user)?, "algorithm": mechanism.to_string()});
                return api.call::<IgnoredAny>(&action, Method::PUT, &path_of(user), Some(body)).await.map(drop);
            }
        };
        let present = mechanisms_of(admin, user).await?;
        if present.is_empty() {
            return Err(Failure::new(format!("cannot {action}: it does not exist")));
        }
        let (wanted, password) =
            (only.map_or_else(|| present.clone(), |it| vec![it]), password::obtain(password, user)?);
        for &mechanism in &wanted {
            admin.set_password(user, mechanism, &password).await?;
        }
        for mechanism in present.into_iter().filter(|mechanism| !wanted.contains(mechanism)) {
            admin.delete_password(user, mechanism).await?;
        }
        Ok(())
    }

    /// A name that no user has gets a warning, or a slip would pass for a lock-out.
    async fn delete(&self, user: &str) -> Result<(), Failure> {
        let action = format!("delete user {user:?}");
        let existed = match self {
            Self::Kafka(admin) => admin.delete_user(user).await?,
            Self::Http(api) => {
                let names: Vec<String> = api.call(&action, Method::GET, USERS, None).await?;
                api.call::<IgnoredAny>(&action, Method::DELETE, &path_of(user), None).await?;
                names.iter().any(|name| name == user)
            }
        };
        if !existed {
            warn(format_args!("there was no user {user:?}"));
        }
        Ok(())
    }
}

async fn mechanisms_of(admin: &Admin, user: &str) -> Result<Vec<ScramMechanism>, Failure> {
    let users = admin.list_users().await?.into_iter();
    Ok(users.filter(|it| it.name == user).flat_map(|it| it.mechanisms.into_keys()).collect())
}

fn path_of(user: &str) -> String {
    format!("{USERS}/{}", escaped(user))
}
