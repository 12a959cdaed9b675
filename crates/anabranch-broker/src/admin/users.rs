//! `/v1/security/users`, with Redpanda's bodies.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Body, Name};
use super::refusal::Refusal;
use crate::login::{self, Credential, ScramHash};
use crate::metadata::Draft;
use crate::node::Node;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_users, create_user)).routes(routes!(update_user, delete_user))
}

#[derive(Deserialize, ToSchema)]
struct NewPassword {
    #[schema(format = Password)]
    password: String,
    /// `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    algorithm: String,
}

impl NewPassword {
    async fn credential(&self, node: &Node) -> Result<Credential, Refusal> {
        let unknown = || Refusal::bad_request("the algorithm is neither SCRAM-SHA-256 nor SCRAM-SHA-512");
        Ok(node.passwords.derive(ScramHash::from_name(&self.algorithm).ok_or_else(unknown)?, &self.password).await?)
    }
}

#[derive(Deserialize, ToSchema)]
struct NewUser {
    username: String,
    #[serde(flatten)]
    secret: NewPassword,
}

/// Lists the users who have a password, by name.
#[utoipa::path(get, path = "/v1/security/users", tag = "users",
    responses((status = 200, body = Vec<String>), (status = "default", body = Refusal)))]
async fn list_users(Extension(node): Extension<Arc<Node>>) -> Json<Vec<String>> {
    Json(node.metadata.image().users().names().map(String::from).collect())
}

/// Creates a user. One that exists is refused with 409, unless it has this password and algorithm.
#[utoipa::path(post, path = "/v1/security/users", tag = "users", request_body = NewUser,
    responses((status = 200), (status = "default", body = Refusal)))]
async fn create_user(Extension(node): Extension<Arc<Node>>, Extension(body): Extension<Body>) -> Result<(), Refusal> {
    let NewUser { username, secret } = body.parse().map_err(Refusal::bad_request)?;
    let credential = secret.credential(&node).await?;
    let create = |draft: &mut Draft| match draft.users().contains(&username) {
        true => Ok(false),
        false => login::set_user(draft, &username, &credential).map(|()| true),
    };
    if node.change_metadata(create).await.map_err(Refusal::unconfirmed)?? {
        return Ok(());
    }
    let image = node.metadata.image();
    let has_algorithm = image.users().credentials(&username).iter().any(|it| it.hash == credential.hash);
    if has_algorithm && node.passwords.verify(image.users(), &username, &secret.password).await {
        return Ok(());
    }
    Err(Refusal::new(StatusCode::CONFLICT, "User already exists"))
}

/// Replaces a user's passwords, of either algorithm, with this one.
#[utoipa::path(put, path = "/v1/security/users/{user}", tag = "users", params(("user" = String, Path)),
    request_body = NewPassword, responses((status = 200), (status = "default", body = Refusal)))]
async fn update_user(
    Extension(node): Extension<Arc<Node>>,
    Name(user): Name,
    Extension(body): Extension<Body>,
) -> Result<(), Refusal> {
    let secret: NewPassword = body.parse().map_err(Refusal::bad_request)?;
    let credential = secret.credential(&node).await?;
    let update = |draft: &mut Draft| match draft.users().contains(&user) {
        true => login::set_user(draft, &user, &credential).map_err(Refusal::from),
        false => Err(Refusal::new(StatusCode::NOT_FOUND, "User does not exist")),
    };
    node.change_metadata(update).await.map_err(Refusal::unconfirmed)?
}

/// Deletes a user's passwords. Its ACLs and its roles stay. One that is missing is no error.
#[utoipa::path(delete, path = "/v1/security/users/{user}", tag = "users", params(("user" = String, Path)),
    responses((status = 200), (status = "default", body = Refusal)))]
async fn delete_user(Extension(node): Extension<Arc<Node>>, Name(user): Name) -> Result<(), Refusal> {
    node.change_metadata(|draft| login::delete_user(draft, &user)).await.map_err(Refusal::unconfirmed)
}
