//! The cluster's version, which says what its nodes may write and send. It lets a release be rolled in node by node.
//!
//! **Invariant:** it only rises, and every node that has registered can run it.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::sleep;

use super::JoinError;
use crate::metadata::{Draft, Image, NodeInfo};
use crate::node::Node;

/// Those that this release can run. What a new one adds must stay unused until `image.cluster_version()` reaches it.
pub(crate) const VERSIONS: RangeInclusive<u32> = 1..=1;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Refuses a node that cannot run the cluster's version or, while it has none, one that every other node can.
pub(super) fn check(image: &Image, new: &NodeInfo) -> Result<(), JoinError> {
    let (min, max, id) = (new.version_min, new.version_max, new.raft_id().node);
    let others = image.nodes().values().filter(|other| other.raft_id().node != id && other.version_max > 0);
    let (floor, ceiling) = match image.cluster_version() {
        0 => others.fold((0, u32::MAX), |(low, high), it| (low.max(it.version_min), high.min(it.version_max))),
        version => (version, version),
    };
    let refusal = |version, help| {
        let problem = format!("the cluster is at version {version}, and this release runs versions {min} to {max}");
        Err(JoinError::new(problem, help))
    };
    if max < floor {
        return refusal(floor, "run the same release as the other nodes: a cluster's version never goes back");
    }
    if min > ceiling {
        return refusal(ceiling, "upgrade every node to a release in between first");
    }
    Ok(())
}

/// The version that every node can run, if it is higher than the cluster's.
fn attainable(image: &Image) -> Option<u32> {
    image.nodes().values().map(|info| info.version_max).min().filter(|&version| version > image.cluster_version())
}

pub(super) fn raise(draft: &mut Draft) {
    if let Some(version) = attainable(draft) {
        draft.set_cluster_version(version);
    }
}

/// A registration raises the version itself. This is for when the last node of an older release leaves. Runs for ever.
pub(crate) async fn raise_version(node: &Node) -> Infallible {
    let mut images = node.metadata.watch();
    loop {
        let is_due = images.wait_for(|image| attainable(image).is_some()).await.is_ok();
        if is_due && node.metadata.is_controller() {
            // What fails is tried again.
            let _ = node.metadata.change(raise).await;
        }
        sleep(RETRY_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use anabranch_protocol::NodeId;

    use super::*;
    use crate::config::Settings;
    use crate::raft_id::RaftId;

    #[test]
    fn the_version_rises_once_every_node_can_run_it_and_then_keeps_older_releases_out() {
        let mut draft = Draft::blank(Settings::default());
        let mut register = |node, (version_min, version_max)| {
            let id = RaftId { node: NodeId(node), directory: 1 }.into();
            let info = NodeInfo { id, version_min, version_max, ..NodeInfo::default() };
            check(&draft, &info).map_err(|refusal| refusal.to_string())?;
            draft.set_node(info);
            raise(&mut draft);
            Ok::<_, String>(draft.cluster_version())
        };
        assert_eq!([register(0, (1, 1)), register(1, (1, 1))], [Ok(1), Ok(1)]);
        assert_eq!(
            register(0, (2, 3)),
            Err("the cluster is at version 1, and this release runs versions 2 to 3".into())
        );
        assert_eq!([register(0, (1, 2)), register(0, (1, 1)), register(0, (1, 3))], [Ok(1), Ok(1), Ok(1)]);
        assert_eq!(register(1, (1, 2)), Ok(2));
        assert_eq!(
            register(2, (1, 1)),
            Err("the cluster is at version 2, and this release runs versions 1 to 1".into())
        );
    }
}
