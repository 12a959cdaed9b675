//! A connection that is opened on first use, and again after it fails.
//!
//! **Invariant:** one attempt is made at a time, and all who waited for it share its outcome.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{NodeId, Request};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::AddressBook;
use crate::RequestError;
use crate::connection::{Address, Connection, Dialer};

pub(super) enum Target {
    Bootstrap(Address),
    /// Looked up at each attempt, because a broker may come back at another address.
    Node(NodeId, AddressBook),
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

    /// The live connection, or one attempt to open it once the backoff has passed. Cancel-safe.
    pub(crate) async fn connection(&self) -> Result<Connection, RequestError> {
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
            Target::Node(node, book) => {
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
        let response = connection.send(version, &build(version), hold);
        response.await
    }
}
