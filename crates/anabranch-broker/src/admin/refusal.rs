//! How the admin API says no: a status, and Redpanda's body of `message` and `code`.

use anabranch_protocol::ErrorCode;
use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::decisions::ItemError;

/// Why a request was refused.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Refusal {
    message: String,
    /// The HTTP status. The routes of roles append two digits to it, as in 40401.
    code: u16,
    #[serde(skip)]
    status: StatusCode,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { message: message.to_string(), code: status.as_u16(), status }
    }

    pub(super) fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// With a `detail` that tells it from others of its status.
    pub(super) fn detailed(status: StatusCode, detail: u16, message: impl ToString) -> Self {
        Self { code: status.as_u16() * 100 + detail, ..Self::new(status, message) }
    }

    /// For a change whose write to the metadata failed.
    pub(super) fn unconfirmed(code: ErrorCode) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{code}: {}", ItemError::unconfirmed(code).message))
    }
}

impl From<ItemError> for Refusal {
    fn from(error: ItemError) -> Self {
        let status = if error.code.is_retriable() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_REQUEST };
        Self::new(status, error.message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="anabranch", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
