//! `/v1/shadow-links`. No answer holds a secret.

use std::sync::Arc;

use axum::http::{StatusCode, Uri};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{Body, Name, flag, query};
use super::refusal::Refusal;
use crate::blocking;
use crate::metadata::Link;
use crate::node::Node;
use crate::shadow::failback::{self, FailbackReport};
use crate::shadow::handover::{self, Handover};
use crate::shadow::links::{self, LinkError};
use crate::shadow::preview::Preview;
use crate::shadow::status::{LinkDescription, LinkStatus};
use crate::shadow::verify::{self, Verified, Verify};
use crate::shadow::{self, Attachments, Setback, Spec};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_links, create_link))
        .routes(routes!(describe_link, update_link, delete_link))
        .routes(routes!(link_status))
        .routes(routes!(pause_link))
        .routes(routes!(resume_link))
        .routes(routes!(fail_over))
        .routes(routes!(promote))
        .routes(routes!(verify_partition))
        .routes(routes!(fail_back))
}

impl From<LinkError> for Refusal {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Invalid(_) | LinkError::Source(Setback::Faulted(_)) => Self::bad_request(error),
            LinkError::NotFound(_) => Self::new(StatusCode::NOT_FOUND, error),
            LinkError::Conflict(_) => Self::new(StatusCode::CONFLICT, error),
            LinkError::Source(Setback::Unavailable(_)) => Self::new(StatusCode::BAD_GATEWAY, error),
            LinkError::Unconfirmed(code) => Self::unconfirmed(code),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkFile {
    /// The text of the link's YAML file.
    config: String,
    /// The contents of the files that it names, by path. One that is not here is read on the node that answers.
    #[serde(default)]
    #[schema(value_type = Object)]
    files: Attachments,
    /// Checks all and changes nothing.
    #[serde(default)]
    pub(super) dry_run: bool,
}

impl LinkFile {
    pub(super) fn of(body: &Body) -> Result<Self, Refusal> {
        // The parser's own words would quote a value of the wrong type, which may be the whole file.
        let shape =
            r#"the body must be JSON: {"config": "the file's text", "files": {"path": "text"}, "dry_run": false}"#;
        body.parse().map_err(|_| Refusal::bad_request(shape))
    }

    pub(super) async fn spec(self) -> Result<Spec, Refusal> {
        blocking::run(move || shadow::parse_file(&self.config, &self.files)).await.map_err(Refusal::bad_request)
    }
}

/// A link, and what its filters select at the source.
#[derive(Serialize, ToSchema)]
struct StoredLink {
    link: LinkDescription,
    #[serde(flatten)]
    preview: Preview,
}

impl StoredLink {
    fn new(node: &Node, (link, preview): (Link, Preview)) -> Json<Self> {
        Json(Self { link: LinkDescription::of(&node.metadata.image(), &link), preview })
    }
}

#[derive(Serialize, ToSchema)]
struct LinkList {
    links: Vec<LinkDescription>,
}

/// Lists the links, by name.
#[utoipa::path(get, path = "/v1/shadow-links", tag = "shadow links",
    responses((status = 200, body = LinkList), (status = "default", body = Refusal)))]
async fn list_links(Extension(node): Extension<Arc<Node>>) -> Json<LinkList> {
    let image = node.metadata.image();
    Json(LinkList { links: image.shadows().links().map(|link| LinkDescription::of(&image, link)).collect() })
}

/// Creates a link. A source that cannot be reached is listed among the problems, and fails a dry run with 502.
#[utoipa::path(post, path = "/v1/shadow-links", tag = "shadow links", request_body = LinkFile,
    responses((status = 201, body = StoredLink), (status = 200, body = StoredLink), (status = "default", body = Refusal)))]
async fn create_link(
    Extension(node): Extension<Arc<Node>>,
    Extension(body): Extension<Body>,
) -> Result<(StatusCode, Json<StoredLink>), Refusal> {
    let file = LinkFile::of(&body)?;
    let dry_run = file.dry_run;
    let created = links::create(&node, file.spec().await?, dry_run).await?;
    Ok((if dry_run { StatusCode::OK } else { StatusCode::CREATED }, StoredLink::new(&node, created)))
}

/// Describes a link as it is stored.
#[utoipa::path(get, path = "/v1/shadow-links/{name}", tag = "shadow links", params(("name" = String, Path)),
    responses((status = 200, body = LinkDescription), (status = "default", body = Refusal)))]
async fn describe_link(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
) -> Result<Json<LinkDescription>, Refusal> {
    let image = node.metadata.image();
    Ok(Json(LinkDescription::of(&image, &*links::find(&image, &name)?)))
}

/// Replaces a link's file. The source must stay the same cluster.
#[utoipa::path(put, path = "/v1/shadow-links/{name}", tag = "shadow links", params(("name" = String, Path)),
    request_body = LinkFile, responses((status = 200, body = StoredLink), (status = "default", body = Refusal)))]
async fn update_link(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<StoredLink>, Refusal> {
    let file = LinkFile::of(&body)?;
    let dry_run = file.dry_run;
    Ok(StoredLink::new(&node, links::update(&node, &name, file.spec().await?, dry_run).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Deletion {
    /// Fails over the topics that are still copies.
    #[serde(default, deserialize_with = "flag")]
    force: bool,
}

/// Deletes a link, and keeps its topics. While any of them is still a copy, it is refused with 409 unless forced.
#[utoipa::path(delete, path = "/v1/shadow-links/{name}", tag = "shadow links",
    params(("name" = String, Path), Deletion), responses((status = 204), (status = "default", body = Refusal)))]
async fn delete_link(Extension(node): Extension<Arc<Node>>, Name(name): Name, uri: Uri) -> Result<StatusCode, Refusal> {
    let Deletion { force } = query(&uri).map_err(Refusal::bad_request)?;
    links::delete(&node, &name, force).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Gives a link's tasks, topics and lag, from all nodes.
#[utoipa::path(get, path = "/v1/shadow-links/{name}/status", tag = "shadow links", params(("name" = String, Path)),
    responses((status = 200, body = LinkStatus), (status = "default", body = Refusal)))]
async fn link_status(Extension(node): Extension<Arc<Node>>, Name(name): Name) -> Result<Json<LinkStatus>, Refusal> {
    let link = links::find(&node.metadata.image(), &name)?;
    Ok(Json(LinkStatus::of_cluster(&node, &link).await))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SomeTopics {
    /// Without any, the whole link is meant.
    #[serde(default)]
    topics: Vec<String>,
}

impl SomeTopics {
    fn of(body: &Body) -> Result<Option<Vec<String>>, Refusal> {
        let Self { topics } =
            if body.is_empty() { Self::default() } else { body.parse().map_err(Refusal::bad_request)? };
        Ok((!topics.is_empty()).then_some(topics))
    }
}

/// Pauses a link, or some of its topics.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/pause", tag = "shadow links", params(("name" = String, Path)),
    request_body = SomeTopics, responses((status = 200, body = LinkStatus), (status = "default", body = Refusal)))]
async fn pause_link(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<LinkStatus>, Refusal> {
    links::pause(&node, &name, SomeTopics::of(&body)?.as_deref()).await?;
    link_status(Extension(node), Name(name)).await
}

/// Resumes a link with its paused and faulted topics, or only some topics. Naming one calls off its promotion,
/// and its source takes writes again.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/resume", tag = "shadow links", params(("name" = String, Path)),
    request_body = SomeTopics, responses((status = 200, body = LinkStatus), (status = "default", body = Refusal)))]
async fn resume_link(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<LinkStatus>, Refusal> {
    links::resume(&node, &name, SomeTopics::of(&body)?.as_deref()).await?;
    link_status(Extension(node), Name(name)).await
}

/// Either some topics, or all.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Takeover {
    topics: Vec<String>,
    /// Also ends the link: it makes no more topics, and its tasks stop.
    all: bool,
    /// Checks all and changes nothing.
    dry_run: bool,
}

impl Takeover {
    fn of(body: &Body) -> Result<(Option<Vec<String>>, bool), Refusal> {
        match body.parse().map_err(Refusal::bad_request)? {
            Self { topics, all, dry_run } if topics.is_empty() == all => Ok(((!all).then_some(topics), dry_run)),
            _ => Err(Refusal::bad_request(r#"give either "topics" or "all": true"#)),
        }
    }
}

/// Lets topics take writes at once, with whatever has been copied. Open transactions are aborted.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/failover", tag = "shadow links", params(("name" = String, Path)),
    request_body = Takeover, responses((status = 200, body = Handover), (status = "default", body = Refusal)))]
async fn fail_over(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<Handover>, Refusal> {
    let (topics, dry_run) = Takeover::of(&body)?;
    Ok(Json(handover::fail_over(&node, &name, topics.as_deref(), dry_run).await?))
}

/// Lets topics take writes once they have all that the source has. Refused with 409 while records still arrive at a
/// source that cannot be made read-only, and for all topics while one that the filters select was never copied.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/promote", tag = "shadow links", params(("name" = String, Path)),
    request_body = Takeover, responses((status = 200, body = Handover), (status = "default", body = Refusal)))]
async fn promote(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<Handover>, Refusal> {
    let (topics, dry_run) = Takeover::of(&body)?;
    Ok(Json(handover::promote(&node, &name, topics.as_deref(), dry_run).await?))
}

/// Compares a partition with its source's for a few seconds. Repeat it with the answer's offsets until they meet.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/verify", tag = "shadow links", params(("name" = String, Path)),
    request_body = Verify, responses((status = 200, body = Verified), (status = "default", body = Refusal)))]
async fn verify_partition(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<Verified>, Refusal> {
    Ok(Json(verify::step(&node, &name, body.parse().map_err(Refusal::bad_request)?).await?))
}

/// Makes this cluster the shadow of the one that took over from it, which the file names. The link is made if need be.
/// Refused with 409 if no topic there has taken over from one here.
#[utoipa::path(post, path = "/v1/shadow-links/{name}/failback", tag = "shadow links", params(("name" = String, Path)),
    request_body = LinkFile, responses((status = 200, body = FailbackReport), (status = "default", body = Refusal)))]
async fn fail_back(
    Extension(node): Extension<Arc<Node>>,
    Name(name): Name,
    Extension(body): Extension<Body>,
) -> Result<Json<FailbackReport>, Refusal> {
    let file = LinkFile::of(&body)?;
    let dry_run = file.dry_run;
    Ok(Json(failback::fail_back(&node, &name, file.spec().await?, dry_run).await?))
}
