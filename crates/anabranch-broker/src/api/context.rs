//! What a handler knows of the request that it serves: the node, the connection and the header.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::Address;
use crate::node::Node;

/// One connection.
pub(crate) struct Peer {
    pub(crate) node: Arc<Node>,
    /// The client's.
    pub(crate) address: SocketAddr,
    /// This node's, as clients of the same listener are told it.
    pub(crate) advertised: Address,
    /// Cancelled once the client has closed its side or the node is stopping. A handler that waits should answer then.
    pub(crate) leaving: CancellationToken,
}

/// One request. It reads as its [`Peer`] too: `cx.node`, `cx.address`.
pub(crate) struct Context {
    pub(super) peer: Arc<Peer>,
    pub(crate) version: i16,
    /// Empty if the client gave none.
    pub(crate) client_id: String,
}

impl Deref for Context {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.peer
    }
}
