//! Reads a request's path, query and body, or refuses it in the API's own form.

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::refusal::Refusal;

const BODY_BYTES_MAX: usize = 1 << 20;

/// The one parameter in a route's path, decoded.
pub(super) struct Name(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name)).map_err(|rejection| Refusal::bad_request(rejection.body_text()))
    }
}

/// A whole body. It is read as JSON whatever type it claims, as by Redpanda, so that `curl -d` serves.
#[derive(Clone)]
pub(super) struct Body(Bytes);

impl Body {
    pub(super) async fn read(body: axum::body::Body) -> Result<Self, Refusal> {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| Refusal::bad_request(format!("cannot read the body: {error}")))?;
            if bytes.len() + chunk.len() > BODY_BYTES_MAX {
                let message = format!("a body has at most {BODY_BYTES_MAX} bytes");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Self(bytes.into()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every `T` is taken from the same tree, so the audit log sees just what a route sees.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        match serde_json::from_slice(&self.0) {
            Ok(object @ Value::Object(_)) => T::deserialize(object).map_err(|error| error.to_string()),
            Ok(_) => Err("the body is not a JSON object".into()),
            Err(error) => Err(format!("the body is not JSON: {error}")),
        }
    }
}

pub(super) fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, String> {
    serde_urlencoded::from_str(uri.query().unwrap_or_default()).map_err(|error| format!("in the query: {error}"))
}

/// `true` or `false` in any case, since Python writes `True`.
pub(super) fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    String::deserialize(deserializer)?.to_ascii_lowercase().parse().map_err(D::Error::custom)
}
