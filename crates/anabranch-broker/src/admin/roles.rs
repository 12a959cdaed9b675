//! `/v1/security/roles`, with Redpanda's bodies and error codes. A member may be a group too.

use std::sync::Arc;

use anabranch_protocol::ErrorCode;
use axum::http::{StatusCode, Uri};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Body, Name, flag, query};
use super::refusal::Refusal;
use crate::access::{Member, MemberKind, Members, check_name};
use crate::metadata::Draft;
use crate::node::Node;
use crate::permissions;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_roles, create_role))
        .routes(routes!(get_role, delete_role))
        .routes(routes!(list_role_members, update_role_members))
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, ToSchema)]
enum PrincipalType {
    #[default]
    User,
    Group,
}

#[derive(Deserialize, Serialize, ToSchema)]
struct RoleMember {
    name: String,
    principal_type: PrincipalType,
}

impl From<RoleMember> for Member {
    fn from(member: RoleMember) -> Self {
        let kind = match member.principal_type {
            PrincipalType::User => MemberKind::User,
            PrincipalType::Group => MemberKind::Group,
        };
        Self { kind, name: member.name.into() }
    }
}

fn listed<'a>(members: impl IntoIterator<Item = &'a Member>) -> Vec<RoleMember> {
    let principal_type = |kind| match kind {
        MemberKind::User => PrincipalType::User,
        MemberKind::Group => PrincipalType::Group,
    };
    let member = |it: &Member| RoleMember { name: it.name.to_string(), principal_type: principal_type(it.kind) };
    members.into_iter().map(member).collect()
}

fn malformed(cause: String) -> Refusal {
    Refusal::detailed(StatusCode::BAD_REQUEST, 1, format!("Malformed request: {cause}"))
}

fn not_found() -> Refusal {
    Refusal::detailed(StatusCode::NOT_FOUND, 1, "Role not found")
}

fn set(draft: &mut Draft, role: &str, members: &Members) -> Result<(), Refusal> {
    let invalid = |cause: String| Refusal::detailed(StatusCode::BAD_REQUEST, 2, format!("Invalid role name: {cause}"));
    check_name("role", role).map_err(invalid)?;
    permissions::set_role(draft, role, members).map_err(|error| match error.code {
        ErrorCode::INVALID_REQUEST => malformed(error.message),
        _ => error.into(),
    })
}

fn members_of(node: &Node, role: &str) -> Result<Vec<RoleMember>, Refusal> {
    node.metadata.image().policy().roles.get(role).map(listed).ok_or_else(not_found)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct RoleFilter {
    /// Only the roles whose names start with this.
    filter: String,
    /// Only the roles that have this member.
    principal: String,
    /// What that member is.
    #[param(inline)]
    principal_type: PrincipalType,
}

#[derive(Serialize, ToSchema)]
struct RoleList {
    roles: Vec<RoleName>,
}

#[derive(Serialize, ToSchema)]
struct RoleName {
    name: String,
}

/// Lists roles, by name.
#[utoipa::path(get, path = "/v1/security/roles", tag = "roles", params(RoleFilter),
    responses((status = 200, body = RoleList), (status = "default", body = Refusal)))]
async fn list_roles(Extension(node): Extension<Arc<Node>>, uri: Uri) -> Result<Json<RoleList>, Refusal> {
    let RoleFilter { filter, principal, principal_type } = query(&uri).map_err(malformed)?;
    let (image, member) = (node.metadata.image(), Member::from(RoleMember { name: principal, principal_type }));
    let roles = image.policy().roles.iter();
    let roles =
        roles.filter(|(name, all)| name.starts_with(&filter) && (member.name.is_empty() || all.contains(&member)));
    Ok(Json(RoleList { roles: roles.map(|(name, _)| RoleName { name: name.into() }).collect() }))
}

#[derive(Deserialize, Serialize, ToSchema)]
struct NewRole {
    role: String,
}

/// Creates a role. One that exists is refused with 40901, unless it has no members.
#[utoipa::path(post, path = "/v1/security/roles", tag = "roles", request_body = NewRole,
    responses((status = 201, body = NewRole), (status = "default", body = Refusal)))]
async fn create_role(
    Extension(node): Extension<Arc<Node>>,
    Extension(body): Extension<Body>,
) -> Result<(StatusCode, Json<NewRole>), Refusal> {
    let new: NewRole = body.parse().map_err(malformed)?;
    let create = |draft: &mut Draft| {
        if draft.policy().roles.get(&new.role).is_some_and(|members| !members.is_empty()) {
            return Err(Refusal::detailed(StatusCode::CONFLICT, 1, "Role already exists"));
        }
        set(draft, &new.role, &Members::new())
    };
    node.change_metadata(create).await.map_err(Refusal::unconfirmed)??;
    Ok((StatusCode::CREATED, Json(new)))
}

#[derive(Serialize, ToSchema)]
struct Role {
    name: String,
    members: Vec<RoleMember>,
}

/// Gives a role with its members.
#[utoipa::path(get, path = "/v1/security/roles/{role}", tag = "roles", params(("role" = String, Path)),
    responses((status = 200, body = Role), (status = "default", body = Refusal)))]
async fn get_role(Extension(node): Extension<Arc<Node>>, Name(name): Name) -> Result<Json<Role>, Refusal> {
    Ok(Json(Role { members: members_of(&node, &name)?, name }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DeleteOptions {
    /// Whether the ACLs that name the role go with it.
    #[serde(deserialize_with = "flag")]
    delete_acls: bool,
}

/// Deletes a role. One that is missing is no error.
#[utoipa::path(delete, path = "/v1/security/roles/{role}", tag = "roles",
    params(("role" = String, Path), DeleteOptions), responses((status = 204), (status = "default", body = Refusal)))]
async fn delete_role(Extension(node): Extension<Arc<Node>>, Name(role): Name, uri: Uri) -> Result<StatusCode, Refusal> {
    let DeleteOptions { delete_acls } = query(&uri).map_err(malformed)?;
    let delete = |draft: &mut Draft| permissions::delete_role(draft, &role, delete_acls);
    node.change_metadata(delete).await.map_err(Refusal::unconfirmed)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct MemberList {
    members: Vec<RoleMember>,
}

/// Lists a role's users and then its groups, each by name.
#[utoipa::path(get, path = "/v1/security/roles/{role}/members", tag = "roles", params(("role" = String, Path)),
    responses((status = 200, body = MemberList), (status = "default", body = Refusal)))]
async fn list_role_members(
    Extension(node): Extension<Arc<Node>>,
    Name(role): Name,
) -> Result<Json<MemberList>, Refusal> {
    Ok(Json(MemberList { members: members_of(&node, &role)? }))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct UpdateOptions {
    /// Whether a role that is missing is created.
    #[serde(deserialize_with = "flag")]
    create: bool,
}

// A misspelt `remove` must not look like a success.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MemberUpdate {
    add: Option<Vec<RoleMember>>,
    remove: Option<Vec<RoleMember>>,
}

/// What changed, which may be less than was asked.
#[derive(Serialize, ToSchema)]
struct MembersUpdated {
    role: String,
    added: Vec<RoleMember>,
    removed: Vec<RoleMember>,
    created: bool,
}

/// Adds and removes members, all or none.
#[utoipa::path(post, path = "/v1/security/roles/{role}/members", tag = "roles", request_body = MemberUpdate,
    params(("role" = String, Path), UpdateOptions),
    responses((status = 200, body = MembersUpdated), (status = "default", body = Refusal)))]
async fn update_role_members(
    Extension(node): Extension<Arc<Node>>,
    Name(role): Name,
    uri: Uri,
    Extension(body): Extension<Body>,
) -> Result<Json<MembersUpdated>, Refusal> {
    let UpdateOptions { create } = query(&uri).map_err(malformed)?;
    let MemberUpdate { add, remove } = body.parse().map_err(malformed)?;
    let [add, remove] = [add, remove].map(|list| list.into_iter().flatten().map(Member::from).collect::<Members>());
    if !add.is_disjoint(&remove) {
        return Err(Refusal::detailed(StatusCode::BAD_REQUEST, 4, "Conflict between 'add' and 'remove' lists"));
    }
    let update = |draft: &mut Draft| {
        let before = draft.policy().roles.get(&role).cloned();
        let created = before.is_none();
        let before = before.or_else(|| create.then(Members::new)).ok_or_else(not_found)?;
        set(draft, &role, &before.difference(&remove).chain(&add).cloned().collect())?;
        let (added, removed) = (listed(add.difference(&before)), listed(remove.intersection(&before)));
        Ok(Json(MembersUpdated { role: role.clone(), added, removed, created }))
    };
    node.change_metadata(update).await.map_err(Refusal::unconfirmed)?
}
