//! Where one connection stands with SASL: which requests it may send, and until when.
//!
//! **Invariant:** a connection is served only between a complete login and that login's end.
//! **Invariant:** its user never changes, and a failed login is its last.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::{ApiKey, ErrorCode};
use parking_lot::Mutex;

use super::Mechanism;
use super::exchange::Exchange;
use super::token::TokenChecker;
use super::verdict::{Attempt, Failure, Proof, settle};
use crate::access::Identity;
use crate::audit::KAFKA_SERVICE;
use crate::config::SaslSettings;
use crate::node::Node;

/// Far enough, and safe to add to any clock.
const LIFETIME_MAX: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// The logins that one listener takes.
pub(crate) struct Offer {
    listener: String,
    pub(crate) settings: SaslSettings,
    tokens: Option<TokenChecker>,
}

impl Offer {
    pub(crate) async fn open(listener: &str, settings: SaslSettings) -> Result<Self, String> {
        let takes_tokens = settings.mechanisms.contains(&Mechanism::OAuthBearer);
        let tokens = if takes_tokens { Some(TokenChecker::open(&settings).await?) } else { None };
        Ok(Self { listener: listener.into(), settings, tokens })
    }
}

pub(crate) struct Session {
    pub(crate) offer: Arc<Offer>,
    client: SocketAddr,
    state: Mutex<State>,
}

struct State {
    stage: Stage,
    /// The last login that was complete.
    login: Option<Login>,
}

enum Stage {
    Idle,
    /// `is_bare` if the messages come without Kafka's framing, as they do after version 0 of SaslHandshake.
    Exchanging {
        exchange: Exchange,
        is_bare: bool,
    },
    /// Also while a message is being checked, so that giving up on that leaves nothing open.
    Failed,
}

#[derive(Clone)]
struct Login {
    mechanism: Mechanism,
    user: String,
    end: Option<Instant>,
}

/// What one message of a login came to.
pub(crate) struct Step {
    pub(crate) answer: String,
    /// Once the login is complete.
    pub(crate) identity: Option<Identity>,
    pub(crate) lifetime: Option<Duration>,
}

impl State {
    fn is_logged_in(&self) -> bool {
        let holds = |login: &Login| login.end.is_none_or(|end| Instant::now() < end);
        matches!(self.stage, Stage::Idle) && self.login.as_ref().is_some_and(holds)
    }
}

impl Session {
    pub(crate) fn new(offer: Arc<Offer>, client: SocketAddr) -> Self {
        Self { offer, client, state: Mutex::new(State { stage: Stage::Idle, login: None }) }
    }

    pub(crate) fn has_ever_logged_in(&self) -> bool {
        self.state.lock().login.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.state.lock().stage, Stage::Failed)
    }

    pub(crate) fn awaits_bare_message(&self) -> bool {
        matches!(self.state.lock().stage, Stage::Exchanging { is_bare: true, .. })
    }

    /// Lets a request through, or says when it came. `is_open` if its API needs no login.
    pub(crate) fn admit(&self, key: ApiKey, is_open: bool) -> Result<(), &'static str> {
        let state = self.state.lock();
        let is_sasl = is_open && key != ApiKey::API_VERSIONS;
        match (&state.stage, &state.login) {
            (Stage::Failed, _) => Err("after a failed login"),
            _ if is_sasl || state.is_logged_in() => Ok(()),
            (Stage::Exchanging { .. }, _) => Err("in the middle of a login"),
            (Stage::Idle, Some(_)) => Err("after the session had ended"),
            (Stage::Idle, None) if is_open => Ok(()),
            (Stage::Idle, None) => Err("before a login; does the client have SASL settings?"),
        }
    }

    /// Starts a login, or one that prolongs a session.
    pub(crate) async fn begin(&self, node: &Node, mechanism: &str, is_bare: bool) -> Result<(), Failure> {
        let offered = Mechanism::from_name(mechanism).filter(|it| self.offer.settings.mechanisms.contains(it));
        let failure = {
            let mut state = self.state.lock();
            match (&state.stage, &state.login, offered) {
                (Stage::Idle, Some(Login { end: None, .. }), _) => {
                    return Err(Failure::out_of_turn("the connection is logged in for good"));
                }
                (Stage::Idle, _, Some(mechanism)) => {
                    state.stage = Stage::Exchanging { exchange: Exchange::new(mechanism), is_bare };
                    return Ok(());
                }
                (Stage::Idle, _, None) => Failure {
                    code: ErrorCode::UNSUPPORTED_SASL_MECHANISM,
                    ..Failure::new("the client asks for a mechanism that is not in sasl.enabled.mechanisms")
                },
                _ => Failure::out_of_turn("a login is under way already"),
            }
        };
        self.conclude(node, "SASL", Err(failure)).await.map(drop)
    }

    /// Takes the client's next message.
    pub(crate) async fn advance(&self, node: &Node, message: &[u8]) -> Result<Step, Failure> {
        let (stage, earlier) = {
            let mut state = self.state.lock();
            if state.is_logged_in() {
                return Err(Failure::out_of_turn("the connection is logged in already"));
            }
            (std::mem::replace(&mut state.stage, Stage::Failed), state.login.clone())
        };
        let (method, answer, outcome) = match stage {
            // A connection that logs in again may send large frames, and a token takes many times its size to parse.
            _ if message.len() > self.offer.settings.request_bytes_max => {
                (None, String::new(), Err(Failure::malformed("it is longer than sasl.server.max.receive.size")))
            }
            Stage::Exchanging { mut exchange, is_bare } => {
                let mechanism = exchange.mechanism;
                match exchange.advance(node, self.offer.tokens.as_ref(), message).await {
                    Ok((answer, None)) => {
                        self.state.lock().stage = Stage::Exchanging { exchange, is_bare };
                        return Ok(Step { answer, identity: None, lifetime: None });
                    }
                    Ok((answer, Some(proof))) => (Some(mechanism), answer, continues(earlier, mechanism, proof)),
                    Err(failure) => (Some(mechanism), String::new(), Err(failure)),
                }
            }
            _ => (None, String::new(), Err(Failure::out_of_turn("a SaslHandshake must come first"))),
        };
        let Proof { identity, lifetime } = self.conclude(node, method.map_or("SASL", Mechanism::name), outcome).await?;

        let allowed = Some(Duration::from_millis(self.offer.settings.session_ms_max)).filter(|it| !it.is_zero());
        let lifetime = lifetime.into_iter().chain(allowed).min().map(|lifetime| lifetime.min(LIFETIME_MAX));
        let end = lifetime.map(|lifetime| Instant::now() + lifetime);
        let login = method.map(|mechanism| Login { mechanism, user: identity.user.clone(), end });
        *self.state.lock() = State { stage: Stage::Idle, login };
        Ok(Step { answer, identity: Some(identity), lifetime })
    }

    async fn conclude(
        &self,
        node: &Node,
        method: &'static str,
        outcome: Result<Proof, Failure>,
    ) -> Result<Proof, Failure> {
        self.state.lock().stage = Stage::Failed;
        let attempt = Attempt { client: self.client, service: KAFKA_SERVICE, listener: &self.offer.listener, method };
        let outcome = settle(node, &attempt, outcome).await;
        if outcome.is_err() {
            tokio::time::sleep(Duration::from_millis(self.offer.settings.failure_delay_ms.into())).await;
        }
        outcome
    }
}

fn continues(earlier: Option<Login>, mechanism: Mechanism, proof: Proof) -> Result<Proof, Failure> {
    if earlier.is_some_and(|earlier| earlier.mechanism != mechanism || earlier.user != proof.identity.user) {
        return Err(Failure::new("a connection cannot change its user or its mechanism").of(&proof.identity.user));
    }
    Ok(proof)
}
