//! Reads roles with DescribeRedpandaRoles, which Anabranch and Redpanda serve and Apache Kafka does not.

use anabranch_protocol::messages::describe_redpanda_roles_request::RoleNameFilter;
use anabranch_protocol::messages::{DescribeRedpandaRolesRequest, describe_redpanda_roles_response as wire};

use super::{Admin, AdminError, known};
use crate::RequestError;

/// A named set of users and groups, to which ACLs give rights as `RedpandaRole:<name>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Role {
    /// Its name.
    pub name: String,
    /// Its users and then its groups, each by name.
    pub members: Vec<RoleMember>,
}

/// One who has a role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RoleMember {
    /// A user.
    User(String),
    /// Everyone whose token names this group.
    Group(String),
}

impl Admin {
    /// The roles with these names, or all if none is named, by name and from one answer. A name that no role has is
    /// left out.
    ///
    /// Only a broker that advertises the call is sent it. If none does, the error
    /// [`is_unsupported`](AdminError::is_unsupported).
    pub async fn describe_roles(&self, names: &[&str]) -> Result<Vec<Role>, AdminError> {
        let filters = names.iter().map(|name| RoleNameFilter { name: (*name).to_owned() });
        let request = DescribeRedpandaRolesRequest { role_name_filters: Some(filters.collect()) };
        self.run("describe roles".to_owned(), || async {
            let response = self.client.cluster().call_any(0..=0, |_| request.clone()).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            let mut roles = response.roles.into_iter().map(role).collect::<Result<Vec<_>, _>>()?;
            roles.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(roles)
        })
        .await
    }
}

fn role(role: wire::Role) -> Result<Role, RequestError> {
    let member = |member: wire::RoleMember| {
        known("type of member", member.member_type, |code| match code {
            0 => Some(RoleMember::User(member.name)),
            1 => Some(RoleMember::Group(member.name)),
            _ => None,
        })
    };
    let mut members = role.members.into_iter().map(member).collect::<Result<Vec<_>, _>>()?;
    members.sort();
    Ok(Role { name: role.name, members })
}
