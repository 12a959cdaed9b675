//! The outcome of a login.
//!
//! **Invariant:** every login by SASL or by a certificate ends in [`settle`], before the client learns of it.

use std::net::SocketAddr;
use std::time::Duration;

use anabranch_protocol::ErrorCode;

use crate::access::Identity;
use crate::audit::Login;
use crate::node::Node;

/// How much of a name that a stranger chose is kept.
const NAME_BYTES_MAX: usize = 256;

pub(crate) struct Attempt<'a> {
    pub(crate) client: SocketAddr,
    /// As the audit log names it.
    pub(crate) service: &'static str,
    pub(crate) listener: &'a str,
    /// A mechanism's name, `SASL` before one is agreed, `TLS` for a certificate, or `Basic` in the admin API.
    pub(crate) method: &'static str,
}

#[derive(Debug)]
pub(crate) struct Proof {
    pub(crate) identity: Identity,
    /// For how long it holds, if it has an end of its own.
    pub(crate) lifetime: Option<Duration>,
}

impl Proof {
    pub(crate) fn of_user(name: impl Into<String>) -> Self {
        Self { identity: Identity::user(name), lifetime: None }
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    /// Who the client claimed to be, if it got that far.
    pub(crate) user: Option<String>,
    pub(crate) code: ErrorCode,
    /// For the client and the log alike.
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { user: None, code: ErrorCode::SASL_AUTHENTICATION_FAILED, message: message.into() }
    }

    pub(crate) fn out_of_turn(message: &str) -> Self {
        Self { code: ErrorCode::ILLEGAL_SASL_STATE, ..Self::new(message) }
    }

    pub(super) fn malformed(why: &str) -> Self {
        Self::new(format!("the SASL message is malformed: {why}"))
    }

    pub(crate) fn wrong_password(user: &str) -> Self {
        Self::new("invalid user name or password").of(user)
    }

    pub(crate) fn of(self, user: &str) -> Self {
        Self { user: Some(user[..user.floor_char_boundary(NAME_BYTES_MAX)].into()), ..self }
    }
}

/// Audits, counts and logs a login. What it returns decides whether the client gets in.
pub(crate) async fn settle(
    node: &Node,
    attempt: &Attempt<'_>,
    outcome: Result<Proof, Failure>,
) -> Result<Proof, Failure> {
    let Attempt { client, listener, method, .. } = *attempt;
    let outcome = audited(node, attempt, outcome);
    match &outcome {
        Ok(proof) => {
            node.metrics.logins.inc();
            tracing::debug!(%client, listener, method, user = ?proof.identity.user, "a client logged in");
        }
        Err(Failure { user, message, .. }) => {
            node.metrics.failed_logins.inc();
            let user = user.as_deref().unwrap_or_default();
            tracing::info!(%client, listener, method, ?user, cause = ?message, "a login failed");
        }
    }
    outcome
}

fn audited(node: &Node, attempt: &Attempt, outcome: Result<Proof, Failure>) -> Result<Proof, Failure> {
    let Attempt { client, service, listener, method } = *attempt;
    let (user, failure) = match &outcome {
        Ok(proof) => (Some(&*proof.identity.user), None),
        Err(failure) => (failure.user.as_deref(), Some(&*failure.message)),
    };
    match node.audit.login(&node.metadata.image(), &Login { client, service, listener, method, user, failure }) {
        Ok(()) => outcome,
        Err(code) => Err(Failure { user: user.map(Into::into), code, message: "the login cannot be audited".into() }),
    }
}
