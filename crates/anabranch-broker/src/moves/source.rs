//! Answers the new lane of moving partitions, as the leader of their old one.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use tokio::time::timeout;

use crate::blocking;
use crate::lane::{Lane, Order, Parcel};
use crate::metadata::LaneId;
use crate::node::Node;
use crate::rpc::Call;

/// How long a lane is given to catch up with the metadata, before it is taken as it is.
pub(super) const RECONCILE_WAIT_MAX: Duration = Duration::from_millis(100);
/// After this the caller gets nothing, and asks again.
const THROTTLE_WAIT_MAX: Duration = Duration::from_secs(5);
/// Shipments go one at a time, so they must be large to gain on producers.
const UNTHROTTLED_BYTES_MAX: usize = 8 << 20;

#[derive(Message)]
pub(super) struct Pull {
    #[prost(uint32, tag = 1)]
    pub(super) lane: u32,
    /// Of the metadata that the caller acts on.
    #[prost(uint64, tag = 2)]
    pub(super) version: u64,
    /// Served in order, as far as `bytes_max` goes.
    #[prost(message, repeated, tag = 3)]
    pub(super) orders: Vec<Order>,
    #[prost(uint64, tag = 4)]
    pub(super) bytes_max: u64,
    #[prost(bool, tag = 5)]
    pub(super) is_throttled: bool,
}

/// Empty if the node does not lead the lane.
#[derive(Message)]
pub(super) struct Shipment {
    #[prost(uint64, optional, tag = 1)]
    pub(super) term: Option<u64>,
    #[prost(message, repeated, tag = 2)]
    pub(super) parcels: Vec<Parcel>,
    #[prost(bytes = "bytes", tag = 3)]
    pub(super) batches: Bytes,
}

impl Call for Pull {
    const SERVICE: u16 = 30;
    const WAIT_MAX: Duration = Duration::from_secs(20);
    type Response = Shipment;
}

/// How much this node sends or takes at once.
pub(super) fn shipment_bytes_max(node: &Node, is_throttled: bool) -> usize {
    if is_throttled { node.mesh.recovery.chunk_bytes() } else { UNTHROTTLED_BYTES_MAX }
}

pub(super) async fn answer_pull(node: Arc<Node>, pull: Pull) -> Shipment {
    ship(&node, pull).await.unwrap_or_default()
}

async fn ship(node: &Node, pull: Pull) -> Option<Shipment> {
    let _ = timeout(RECONCILE_WAIT_MAX, node.partitions.reconciled(pull.version)).await;
    let lane = node.partitions.lane(LaneId(pull.lane))?;
    let (term, directory) = (lane.serving_term()?, node.mesh.id().directory);
    let bytes_max = shipment_bytes_max(node, pull.is_throttled).min(pull.bytes_max as usize);
    let (parcels, batches) = blocking::run({
        let lane = lane.clone();
        move || pack(&lane, &pull.orders, directory, bytes_max)
    })
    .await;
    // A follower's replicas can be replaced while they are read.
    lane.serving_term().filter(|&present| present == term)?;
    if pull.is_throttled && !batches.is_empty() {
        timeout(THROTTLE_WAIT_MAX, node.mesh.recovery.sending(batches.len())).await.ok()?;
    }
    Some(Shipment { term: Some(term.0), parcels, batches })
}

fn pack(lane: &Lane, orders: &[Order], directory: u64, bytes_max: usize) -> (Vec<Parcel>, Bytes) {
    let (mut parcels, mut batches, mut state_bytes) = (Vec::new(), BytesMut::new(), 0);
    for order in orders {
        let Some(room @ 1..) = bytes_max.checked_sub(batches.len() + state_bytes) else { break };
        match lane.pack(order, directory, room, &mut batches) {
            Ok(parcel) => {
                state_bytes += parcel.as_ref().map_or(0, Message::encoded_len);
                parcels.extend(parcel);
            }
            Err(error) => tracing::error!(%error, "cannot read a partition that is moving"),
        }
    }
    (parcels, batches.freeze())
}
