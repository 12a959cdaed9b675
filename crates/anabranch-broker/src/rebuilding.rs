//! The node's chores for rebuilding replicas: it tells its groups what the settings and the disk allow, and has the
//! lanes that it leads compare their replicas.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_log::EntryId;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::metadata::LaneId;
use crate::node::Node;
use crate::raft_id::RaftId;

const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const DIGEST_INTERVAL: Duration = Duration::from_secs(5);

/// Runs for ever. A node without peers has nothing to do.
pub(crate) async fn tend(node: &Node) -> Infallible {
    if !node.mesh.has_port() {
        return std::future::pending().await;
    }
    tokio::select! {
        never = follow_limits(node) => never,
        never = compare_replicas(node) => never,
    }
}

async fn follow_limits(node: &Node) -> Infallible {
    let mut images = node.metadata.watch();
    loop {
        let image = images.borrow_and_update().clone();
        node.mesh.configure(image.settings(), node.partitions.spare_bytes(&image) == 0);
        tokio::select! {
            Ok(()) = images.changed() => {}
            () = sleep(DISK_CHECK_INTERVAL) => {}
        }
    }
}

/// A lane's last entry, and its replicas that are in sync. One that has come back has yet to compare.
type LaneState = (Option<EntryId>, Arc<[RaftId]>);

async fn compare_replicas(node: &Node) -> Infallible {
    // Each lane's state as of its last digest.
    let mut compared = BTreeMap::<LaneId, LaneState>::new();
    loop {
        sleep(DIGEST_INTERVAL).await;
        let mut lanes = node.partitions.lanes();
        lanes.retain(|(_, lane)| lane.serving_term().is_some() && lane.group().members().voters.len() > 1);
        compared.retain(|id, _| lanes.iter().any(|(led, _)| led == id));
        lanes.retain(|(id, lane)| compared.get(id) != Some(&(lane.log().last_id(), lane.group().in_sync())));
        let rounds = lanes.into_iter().map(|(id, lane)| async move {
            let in_sync = lane.group().in_sync();
            let durability = node.metadata.image().chore_durability(id);
            // One that fails is tried again.
            timeout(DIGEST_INTERVAL, lane.compare_replicas(durability)).await.ok()?.ok()?;
            Some((id, (lane.log().last_id(), in_sync)))
        });
        let rounds = Vec::from_iter(rounds);
        compared.extend(join_all(rounds).await.into_iter().flatten());
    }
}
