//! Puts the routes together. The OpenAPI document is made by the same calls, so it cannot differ from what is served.

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi, RefOr};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::guard::guard;
use super::refusal::Refusal;
use super::{Shared, brokers, decommission, health, recovery, roles, shadow_links, status, users};

const LOGIN_SCHEME: &str = "superuser";

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    let no_route = async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them");
    let no_method = async || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method");
    let router: Router = all_routes(shared).into();
    router.fallback(no_route).method_not_allowed_fallback(no_method).layer(map_response(forbid_sniffing))
}

fn all_routes(shared: &Arc<Shared>) -> OpenApiRouter {
    let guarded = users::routes()
        .merge(roles::routes())
        .merge(brokers::routes())
        .merge(health::routes())
        .routes(routes!(openapi));
    let guarded = guarded.merge(shadow_links::routes()).merge(decommission::routes()).merge(recovery::routes());
    guarded.route_layer(from_fn_with_state(shared.clone(), guard)).merge(status::routes(shared.clone()))
}

/// Gives this document.
#[utoipa::path(get, path = "/openapi.json", tag = "status",
    responses((status = 200, body = Object), (status = "default", body = Refusal)))]
async fn openapi() -> Json<OpenApi> {
    Json(document())
}

pub(super) fn document() -> OpenApi {
    let mut document = all_routes(&Arc::default()).into_openapi();
    document.info = Info::new("Anabranch admin API", env!("CARGO_PKG_VERSION"));
    document.security = Some(vec![SecurityRequirement::new(LOGIN_SCHEME, [""; 0])]);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
    document.components.get_or_insert_default().add_security_scheme(LOGIN_SCHEME, scheme);
    describe_responses(&mut document);
    document
}

/// OpenAPI requires a description of each.
fn describe_responses(document: &mut OpenApi) {
    let items = document.paths.paths.values_mut();
    let operations = items.flat_map(|it| [&mut it.get, &mut it.put, &mut it.post, &mut it.delete]).flatten();
    for (status, response) in operations.flat_map(|operation| &mut operation.responses.responses) {
        if let RefOr::T(response) = response {
            let reason = status.parse::<StatusCode>().ok().and_then(|status| status.canonical_reason());
            response.description = reason.unwrap_or("An error").into();
        }
    }
}

/// Answers hold names that users chose, which a browser must not take for a page.
async fn forbid_sniffing(mut response: Response) -> Response {
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
