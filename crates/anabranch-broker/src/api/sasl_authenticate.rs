//! SaslAuthenticate, 0 to 2: one message of a login. A failed login is answered, and then its connection is closed.
//!
//! 1 tells the client when it must log in again.

use std::sync::Arc;

use anabranch_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use bytes::Bytes;
use futures_util::FutureExt;

use super::{Call, Context, Needs, Peer};
use crate::login::Step;
use crate::login::verdict::Failure;
use crate::reply::Reply;

pub(super) const NEEDS: Needs = Needs::Nothing;

pub(super) async fn handle(cx: Context, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    match advance(&cx, &request.auth_bytes).await {
        Ok(Step { answer, lifetime, .. }) => SaslAuthenticateResponse {
            auth_bytes: answer.into(),
            // 0 would mean for ever.
            session_lifetime_ms: lifetime.map_or(0, |lifetime| lifetime.as_millis().max(1) as i64),
            error_message: None,
            ..Default::default()
        },
        Err(Failure { code, message, .. }) => {
            SaslAuthenticateResponse { error_code: code, error_message: Some(message), ..Default::default() }
        }
    }
}

/// Takes a message that came as a bare frame. That form has no way to tell of a failure but to close.
pub(super) fn bare(peer: Arc<Peer>, message: Bytes) -> Call {
    let starting = async move {
        let mut reply = Reply::default();
        if let Ok(Step { answer, .. }) = advance(&peer, &message).await {
            let frame = [&(answer.len() as u32).to_be_bytes()[..], answer.as_bytes()].concat();
            (reply.frame.len, reply.frame.chunks) = (frame.len(), vec![frame.into()]);
        }
        Ok(std::future::ready(Ok(reply)).boxed())
    };
    Call { pipelined: false, starting: starting.boxed() }
}

async fn advance(peer: &Peer, message: &[u8]) -> Result<Step, Failure> {
    let session = peer.sasl.as_ref().ok_or_else(|| Failure::out_of_turn("this listener has no SASL"))?;
    let mut outcome = session.advance(&peer.node, message).await;
    if let Some(identity) = outcome.as_mut().ok().and_then(|step| step.identity.take()) {
        peer.set_identity(identity);
    }
    if session.has_failed() {
        peer.leaving.cancel();
    }
    outcome
}
