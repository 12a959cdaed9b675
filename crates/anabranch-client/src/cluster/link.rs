//! A connection that is opened on first use, and again after it fails.
//!
//! **Invariant:** one attempt is made at a time, and all who waited for it share its outcome.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anabranch_protocol::{NodeId, Request};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{AddressBook, liveness};
use crate::RequestError;
use crate::connection::{Address, Connection, Dialer};

pub(super) enum Target {
    Bootstrap(Address),
    /// Looked up at each attempt, because a broker may come back at another address.
    Node(NodeId, AddressBook, Weak<super::Shared>),
}

/// The way to one broker. Clones share the connection.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    dialer: Arc<Dialer>,
    target: Target,
    state: Mutex<State>,
}

enum State {
    Unused,
    Opened(Connection),
    Failed { error: RequestError, at: Instant, failures: u32 },
}

impl Link {
    pub(super) fn new(dialer: Arc<Dialer>, target: Target) -> Self {
        Self(Arc::new(Shared { dialer, target, state: Mutex::new(State::Unused) }))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the last attempt to connect failed, or one is being made.
    pub(super) fn is_doubtful(&self) -> bool {
        !self.0.state.try_lock().is_ok_and(|state| !matches!(*state, State::Failed { .. }))
    }

    /// Resolves if the broker stays silent beyond `hold` and the rest of the cluster no longer lists it.
    pub(crate) async fn given_up(&self, hold: Duration) -> NodeId {
        let Target::Node(node, _, cluster) = &self.0.target else { return std::future::pending().await };
        liveness::given_up(cluster, *node, hold).await;
        *node
    }

    /// The live connection, or one attempt to open it once the backoff has passed. Cancel-safe.
    pub(crate) async fn connection(&self) -> Result<Connection, RequestError> {
        tokio::select! {
            biased;
            connection = self.connection_unwatched() => connection,
            node = self.given_up(Duration::ZERO) => Err(RequestError::UnknownBroker { node }),
        }
    }

    pub(super) async fn connection_unwatched(&self) -> Result<Connection, RequestError> {
        let Shared { dialer, target, state } = &*self.0;
        let asked_at = Instant::now();
        let mut state = state.lock().await;
        let failures = match &*state {
            State::Opened(connection) if !connection.is_closed() => return Ok(connection.clone()),
            State::Unused | State::Opened(_) => 0,
            State::Failed { error, at, .. } if *at > asked_at => return Err(error.clone()),
            State::Failed { at, failures, .. } => {
                tokio::time::sleep_until(*at + dialer.config.reconnect_backoff.delay(*failures)).await;
                *failures
            }
        };
        let address = match target {
            Target::Bootstrap(address) => Ok(address.clone()),
            Target::Node(node, book, _) => {
                book.lock().get(node).cloned().ok_or(RequestError::UnknownBroker { node: *node })
            }
        };
        let opened = async { Connection::open(dialer, &address?).await }.await;
        *state = match &opened {
            Ok(connection) => State::Opened(connection.clone()),
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(%error, "cannot connect");
                } else {
                    tracing::debug!(%error, failures, "still cannot connect");
                }
                State::Failed { error: error.clone(), at: Instant::now(), failures: failures.saturating_add(1) }
            }
        };
        opened
    }

    /// Sends what `build` makes for the newest of `versions` that the broker has.
    pub(crate) async fn call<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, RequestError> {
        self.call_held(versions, Duration::ZERO, build).await
    }

    /// Like [`Self::call`], for a request that the broker may keep for `hold`.
    pub(crate) async fn call_held<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        hold: Duration,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response, RequestError> {
        let connection = self.connection().await?;
        let version = connection.version::<R>(versions)?;
        let mut response = connection.send(version, &build(version), hold);
        tokio::select! {
            biased;
            response = &mut response => return response,
            _ = self.given_up(hold) => connection.abandon(),
        }
        response.await
    }
}
