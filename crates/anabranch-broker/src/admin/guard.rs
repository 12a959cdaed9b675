//! Stands before every route but readiness and metrics, and gives those behind it the node and the body.
//!
//! **Invariant:** once any listener authenticates, only a superuser gets past. Before that no body is read.
//! **Invariant:** an unknown user and a wrong password get the same answer.
//! **Invariant:** a request takes effect only once the audit log has taken it.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::input::Body;
use super::refusal::Refusal;
use super::{Shared, recovery};
use crate::access::Identity;
use crate::audit::{ADMIN_SERVICE, AdminCall, subject};
use crate::cluster::NO_MAJORITY_HELP;
use crate::login::verdict::{Attempt, Failure, settle};
use crate::metadata::Image;
use crate::node::Node;

/// What a client claims by HTTP Basic.
struct Login {
    user: String,
    password: String,
}

impl Login {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        let (user, password) = text.split_once(':')?;
        scheme.eq_ignore_ascii_case("basic").then(|| Self { user: user.into(), password: password.into() })
    }
}

pub(super) async fn guard(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let unready = |status: &str| {
        let lacks_controller =
            shared.joining.read().as_ref().is_some_and(|node| node.cluster.view().controller().is_none());
        let cause =
            if lacks_controller { format!(" and has no controller: {NO_MAJORITY_HELP}") } else { String::new() };
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the node is {status}{cause}"))
    };
    let joining = shared.joining.read().clone().filter(|_| request.uri().path() == recovery::PATH);
    let (image, node) = match joining {
        // Its own image may be too old to have any user.
        Some(node) => (node.metadata.foresee().await.map_err(|_| unready("booting"))?.image, node),
        None => shared.ready_node().map(|node| (node.metadata.image(), node)).map_err(unready)?,
    };
    let (mut head, body) = request.into_parts();
    let login = Login::of(&head.headers);
    let verdict = admit(&node, &image, client, &head.headers, login.as_ref()).await;
    let allowed = verdict.is_ok();
    let body = match verdict {
        Ok(()) => Body::read(body).await,
        Err(refusal) => Err(refusal),
    };
    let call = AdminCall {
        client,
        // A name that nothing checked must not be recorded as who did it.
        user: login.as_ref().map(|login| &*login.user).filter(|_| image.settings().authenticates()),
        method: head.method.as_str(),
        path: head.uri.path_and_query().map_or("", |path| path.as_str()),
        allowed,
        subjects: body.as_ref().map(subjects).unwrap_or_default(),
    };
    tracing::debug!(%client, user = ?call.user, method = call.method, path = ?call.path, allowed, "an admin call");
    let unrecorded = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot record this request");
    node.audit.admin_call(&image, &call).map_err(unrecorded)?;
    head.extensions.insert(body?);
    head.extensions.insert(node);
    Ok(next.run(Request::from_parts(head, Default::default())).await)
}

/// What a body names, for the audit log. Only these fields are taken, so never a password.
fn subjects(body: &Body) -> Vec<Value> {
    let body: Value = body.parse().unwrap_or_default();
    let named = [("user", "username"), ("role", "role")].into_iter();
    let named = named.filter_map(|(kind, key)| Some(subject(kind, body[key].as_str()?, json!({}))));
    let members = ["add", "remove"].into_iter().flat_map(|change| {
        body[change].as_array().into_iter().flatten().filter_map(move |member| {
            let kind = if member["principal_type"] == "Group" { "group" } else { "user" };
            Some(subject(kind, member["name"].as_str()?, json!({ "change": change })))
        })
    });
    named.chain(members).collect()
}

async fn admit(
    node: &Node,
    image: &Image,
    client: SocketAddr,
    headers: &HeaderMap,
    login: Option<&Login>,
) -> Result<(), Refusal> {
    // Or any page that an operator opens could post to this port, with whatever login the browser remembers.
    if headers.contains_key(header::ORIGIN) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from web pages are not served"));
    }
    if !image.settings().authenticates() {
        return Ok(());
    }
    let Some(Login { user, password }) = login else {
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "this route needs a superuser's login, by HTTP Basic"));
    };
    if !node.passwords.verify(image.users(), user, password).await {
        let attempt = Attempt { client, service: ADMIN_SERVICE, listener: "admin", method: "Basic" };
        // It has failed whatever is made of it.
        let _ = settle(node, &attempt, Err(Failure::wrong_password(user))).await;
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the user name or the password is wrong"));
    }
    if !image.policy().is_superuser(&Identity::user(user)) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, format!("{user:?} is not a superuser")));
    }
    Ok(())
}
