//! Carries a node's changes to the controller, which is the leader of the metadata's group, and answers them there.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::OwnedMutexGuard;

use super::Metadata;
use crate::replication::Durability;
use crate::rpc::{Call, Services};

const RETRY_DELAY: Duration = Duration::from_millis(25);
/// How long the controller takes no other change, for a node whose last was overtaken.
const RESERVATION_MAX: Duration = Duration::from_millis(250);

/// Asks for the newest version.
#[derive(Message)]
struct Newest {
    /// The change that the caller will send next, if others should wait for it.
    #[prost(fixed64, optional, tag = 1)]
    reserve_for: Option<u64>,
}

/// A command may be sent any number of times, since it applies only to the version on which it was decided.
#[derive(Message)]
struct Submit {
    #[prost(bytes = "bytes", tag = 1)]
    command: Bytes,
    #[prost(fixed64, tag = 2)]
    change: u64,
}

#[derive(Message)]
struct Version {
    /// None if the node is not the controller.
    #[prost(uint64, optional, tag = 1)]
    version: Option<u64>,
}

impl Call for Newest {
    const SERVICE: u16 = 5;
    const WAIT_MAX: Duration = Duration::from_secs(3);
    type Response = Version;
}

impl Call for Submit {
    const SERVICE: u16 = 6;
    type Response = Version;
}

/// The floor, as it is held for one change.
pub(super) type Reservation = (u64, OwnedMutexGuard<()>);

impl Metadata {
    pub(crate) fn add_services(self: &Arc<Self>, services: &mut Services) {
        services.answer(self, newest);
        services.answer(self, submit);
    }

    /// Resolves once this node's image has every change that was complete at the call. The caller sets a deadline.
    pub(crate) async fn catch_up(&self) {
        self.ask_controller(&Newest::default()).await;
    }

    /// The same, and has the controller wait a moment for `change`.
    pub(super) async fn catch_up_and_reserve(&self, change: u64) {
        self.ask_controller(&Newest { reserve_for: Some(change) }).await;
    }

    /// Resolves once the command has been applied here, or dropped as stale.
    pub(super) async fn submit(&self, command: Bytes, change: u64) {
        self.ask_controller(&Submit { command, change }).await;
    }

    /// Asks until a controller answers, and then waits for the version that it gave.
    async fn ask_controller(&self, request: &impl Call<Response = Version>) {
        let version = loop {
            if let Some(leader) = self.group.leader()
                && let Ok(Version { version: Some(version) }) = self.peers.call(leader.node, request).await
            {
                break version;
            }
            tokio::time::sleep(RETRY_DELAY).await;
        };
        // The sender lives as long as the group.
        let _ = self.watch().wait_for(|image| image.version() >= version).await;
    }

    fn take_reservation(&self, change: u64) -> Option<Reservation> {
        self.reservation.lock().take_if(|(holder, _)| *holder == change)
    }
}

async fn newest(metadata: Arc<Metadata>, request: Newest) -> Version {
    if let Some(change) = request.reserve_for.filter(|_| metadata.is_controller()) {
        drop(metadata.take_reservation(change));
        let floor = metadata.floor.clone().lock_owned().await;
        *metadata.reservation.lock() = Some((change, floor));
        let metadata = Arc::downgrade(&metadata);
        tokio::spawn(async move {
            tokio::time::sleep(RESERVATION_MAX).await;
            metadata.upgrade().and_then(|metadata| metadata.take_reservation(change))
        });
    }
    let Some(term) = metadata.group.serving_term() else { return Version::default() };
    Version { version: metadata.group.overtake_followers(term).await.ok().map(|()| metadata.image().version()) }
}

async fn submit(metadata: Arc<Metadata>, Submit { command, change }: Submit) -> Version {
    let _floor = match metadata.take_reservation(change) {
        Some((_, floor)) => floor,
        None => metadata.floor.clone().lock_owned().await,
    };
    let Some(term) = metadata.group.serving_term() else { return Version::default() };
    let applied = metadata.group.propose(term, vec![command].into(), Durability::Synced).await;
    Version { version: applied.ok().map(|_| metadata.image().version()) }
}
