//! The node's chores for rebuilding replicas: it tells its groups what the settings and the disk allow, and has the
//! lanes that it leads compare their replicas.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::node::Node;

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

async fn compare_replicas(node: &Node) -> Infallible {
    // For each lane, its last entry as of its last digest.
    let mut compared = BTreeMap::new();
    loop {
        sleep(DIGEST_INTERVAL).await;
        let lanes = node.partitions.lanes().into_iter().filter(|(id, lane)| {
            let is_shared = lane.group().members().voters.len() > 1;
            is_shared && lane.serving_term().is_some() && compared.get(id) != Some(&lane.log().last_id())
        });
        let rounds = lanes.map(|(id, lane)| async move {
            // One that fails is tried again.
            timeout(DIGEST_INTERVAL, lane.compare_replicas()).await.ok()?.ok()?;
            Some((id, lane.log().last_id()))
        });
        let rounds = Vec::from_iter(rounds);
        compared.extend(join_all(rounds).await.into_iter().flatten());
    }
}
