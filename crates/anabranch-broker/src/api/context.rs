//! What a handler knows of the request that it serves: the node, the connection, the header and what the client may do.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::pacing::Pacer;
use crate::access::{Authorizer, Identity, Resource, Rights};
use crate::atlas::Atlas;
use crate::audit::Trail;
use crate::login::Session;
use crate::node::Node;
use crate::throttle::Holds;

/// One connection.
pub(crate) struct Peer {
    pub(crate) node: Arc<Node>,
    /// The client's.
    pub(crate) address: SocketAddr,
    /// The name of the listener by which it came, whose addresses it is told.
    listener: Arc<str>,
    /// Cancelled once the client has closed its side or failed to log in, or the node is stopping. A handler that waits
    /// should answer then.
    pub(crate) leaving: CancellationToken,
    /// If the listener asks for a SASL login.
    pub(super) sasl: Option<Session>,
    authorizer: RwLock<Arc<Authorizer>>,
    pub(super) holds: Mutex<Holds>,
}

impl Peer {
    pub(crate) fn new(
        node: Arc<Node>,
        address: SocketAddr,
        listener: Arc<str>,
        leaving: CancellationToken,
        identity: Identity,
        sasl: Option<Session>,
    ) -> Self {
        let authorizer = RwLock::new(Arc::new(Authorizer::new(identity, address.ip())));
        Self { node, address, listener, leaving, sasl, authorizer, holds: Mutex::default() }
    }

    /// Where this client finds the brokers and the partitions now.
    pub(crate) fn atlas(&self) -> Atlas<'_> {
        Atlas::new(&self.node, &self.listener)
    }

    /// Whether it has ever completed a SASL login.
    pub(crate) fn has_logged_in(&self) -> bool {
        self.sasl.as_ref().is_some_and(Session::has_ever_logged_in)
    }

    /// Until when the client is held for a quota, if it is.
    pub(crate) fn held_until(&self) -> Option<Instant> {
        self.holds.lock().for_quotas(Instant::now())
    }

    pub(super) fn set_identity(&self, identity: Identity) {
        *self.authorizer.write() = Arc::new(Authorizer::new(identity, self.address.ip()));
    }

    /// Who the client is, and what that lets it do.
    pub(crate) fn authorizer(&self) -> Arc<Authorizer> {
        self.authorizer.read().clone()
    }
}

/// What an API asks of a client. None is served without stating it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Needs {
    /// It is served before a login.
    Nothing,
    /// Whoever has got past the listener is served.
    Login,
    /// Its handler checks these, and no others.
    Rights(&'static [(Operation, ResourceType)]),
}

/// One request. It reads as its [`Peer`] too: `cx.node`, `cx.address`.
pub(crate) struct Context {
    pub(super) peer: Arc<Peer>,
    pub(super) needs: Needs,
    pub(crate) version: i16,
    /// Empty if the client gave none.
    pub(crate) client_id: String,
    /// If a limit or a quota binds it.
    pub(super) pacer: Option<Arc<Pacer>>,
    /// While auditing is on.
    pub(super) trail: Option<Trail>,
}

impl Context {
    /// Refuses a client that may not do this. Call it before any lookup, or the error would reveal what exists.
    /// It also refuses what cannot be audited, so its error is the one to pass on.
    pub(crate) fn authorize(&self, operation: Operation, resource: Resource) -> Result<(), ErrorCode> {
        self.decide(operation, resource, self.may(operation, resource))
    }

    /// The same, where a right to the cluster serves for every resource.
    pub(crate) fn authorize_or_on_cluster(&self, operation: Operation, resource: Resource) -> Result<(), ErrorCode> {
        self.decide(operation, resource, self.may(operation, Resource::Cluster) || self.may(operation, resource))
    }

    fn decide(&self, operation: Operation, resource: Resource, allowed: bool) -> Result<(), ErrorCode> {
        if let Some(trail) = &self.trail {
            let authorizer = self.authorizer();
            let client = (authorizer.identity(), self.address, &*self.client_id);
            trail.record(&self.node.audit, client, operation, resource, allowed)?;
        }
        if allowed { Ok(()) } else { Err(resource.refusal()) }
    }

    /// Gives `serve` those of `items` that `check` lets through, and puts its results and the refusals in their order.
    pub(crate) async fn serve_allowed<I, T, F>(
        items: Vec<I>,
        check: impl Fn(&I) -> Result<(), ErrorCode>,
        serve: impl FnOnce(Vec<I>) -> F,
    ) -> Vec<Result<T, ErrorCode>>
    where
        F: Future<Output = Vec<Result<T, ErrorCode>>>,
    {
        let verdicts: Vec<_> = items.iter().map(check).collect();
        let allowed = items.into_iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok());
        let mut served = serve(allowed.map(|(item, _)| item).collect()).await.into_iter();
        let mut next = |()| served.next().unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR));
        verdicts.into_iter().map(|verdict| verdict.and_then(&mut next)).collect()
    }

    /// For what is merely left out of an answer, or has another way to be allowed: a `false` here is no refusal.
    pub(crate) fn may(&self, operation: Operation, resource: Resource) -> bool {
        let right = (operation, resource.kind());
        debug_assert!(
            matches!(self.needs, Needs::Rights(stated) if stated.contains(&right)),
            "{right:?} is not stated"
        );
        self.rights(resource).contains(operation)
    }

    /// A response's field of authorized operations, which has a value of its own for "not asked".
    pub(crate) fn operations_on(&self, resource: Resource, asked: bool) -> i32 {
        if !asked {
            return i32::MIN;
        }
        let rights = self.rights(resource) & resource.operations();
        // As in Kafka, whoever may not describe the cluster is not told what else it may do there.
        if resource == Resource::Cluster && !rights.contains(Operation::Describe) { 0 } else { rights.bits() }
    }

    fn rights(&self, resource: Resource) -> Rights {
        self.node.metadata.with_image(|image| self.peer.authorizer.read().rights(image.policy(), resource))
    }
}

impl Deref for Context {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}
