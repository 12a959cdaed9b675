//! ApiVersions, 0 to 5: which APIs this broker serves.
//!
//! 3 names the client's software, and the broker's features. 5 lets the client say which cluster and node it means to reach.

use anabranch_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use anabranch_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use anabranch_protocol::{Api, ApiKey, ErrorCode};

use super::{Context, HANDLERS, Needs};

pub(super) const NEEDS: Needs = Needs::Nothing;

/// Each of Kafka's features that a client looks for, and its level, which cannot be changed.
const FEATURES: &[(&str, i16)] = &[("group.version", 1), ("transaction.version", 2)];
/// A client takes the features of the broker that has the highest. Raise it with any change to them.
const FEATURES_EPOCH: i64 = 1;

pub(super) async fn handle(cx: Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    match check(&cx, &request) {
        Ok(()) => ApiVersionsResponse {
            api_keys: HANDLERS.iter().map(|(api, _)| advertise(api)).collect(),
            supported_features: FEATURES.iter().map(supported).collect(),
            finalized_features_epoch: FEATURES_EPOCH,
            finalized_features: FEATURES.iter().map(finalized).collect(),
            ..Default::default()
        },
        Err(error_code) => ApiVersionsResponse { error_code, ..Default::default() },
    }
}

/// Tells a client that is too new which versions of this API to try.
pub(super) fn unsupported_version() -> ApiVersionsResponse {
    let api_keys = ApiKey::API_VERSIONS.api().map(advertise).into_iter().collect();
    ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() }
}

fn check(cx: &Context, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    if cx.version >= 3
        && !(is_software_word(&request.client_software_name) && is_software_word(&request.client_software_version))
    {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    match (&request.cluster_id, request.node_id.known()) {
        (None, None) => Ok(()),
        (Some(cluster), Some(node)) if cluster == cx.node.data_dir.cluster_id() && node == cx.node.id => Ok(()),
        (Some(_), Some(_)) => Err(ErrorCode::REBOOTSTRAP_REQUIRED),
        _ => Err(ErrorCode::INVALID_REQUEST),
    }
}

/// Letters and digits, with dots and dashes only between them.
fn is_software_word(text: &str) -> bool {
    let is_inner = |character| matches!(character, '.' | '-');
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || is_inner(character);
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches(is_inner) == text
}

fn advertise(api: &Api) -> ApiVersion {
    // As Kafka does, though both refuse Produce below 3: old librdkafka compresses only if it sees version 0.
    let min_version = if api.key == ApiKey::PRODUCE { 0 } else { api.versions.min };
    ApiVersion { api_key: api.key.0, min_version, max_version: api.versions.max }
}

fn supported(&(name, level): &(&str, i16)) -> SupportedFeatureKey {
    SupportedFeatureKey { name: name.into(), min_version: level, max_version: level }
}

fn finalized(&(name, level): &(&str, i16)) -> FinalizedFeatureKey {
    FinalizedFeatureKey { name: name.into(), min_version_level: level, max_version_level: level }
}
