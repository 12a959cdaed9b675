//! SaslHandshake, 0 and 1: starts a login by naming its mechanism.
//!
//! After 0 the login's messages come as bare frames, and after 1 in SaslAuthenticate.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::{Context, Needs};

pub(super) const NEEDS: Needs = Needs::Nothing;

pub(super) async fn handle(cx: Context, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let Some(session) = &cx.sasl else {
        return SaslHandshakeResponse { error_code: ErrorCode::ILLEGAL_SASL_STATE, mechanisms: Vec::new() };
    };
    let outcome = session.begin(&cx.node, &request.mechanism, cx.version == 0).await;
    if session.has_failed() {
        cx.leaving.cancel();
    }
    SaslHandshakeResponse {
        error_code: outcome.err().map_or(ErrorCode::NONE, |failure| failure.code),
        mechanisms: session.offer.settings.mechanisms.iter().map(|mechanism| mechanism.name().into()).collect(),
    }
}
