//! Decides when this node gives a group that it leads to another, and to which.
//!
//! It gives all away while it stops, is in maintenance, has a stalled disk or gets no metadata. Otherwise it gives a lane
//! back to its first replica, once that has been fit to lead for a while.
//!
//! **Invariant:** leadership goes only to a voter that is in sync, and never to a node that is less fit than this one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use super::view::Condition;
use super::{View, gossip};
use crate::metadata::{Image, LaneId};
use crate::node::Node;
use crate::raft_id::RaftId;
use crate::replication::{Control, GroupId};
use crate::rpc::Call;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A leader's disk has stalled once it has written nothing for this long, of entries that a follower holds.
/// The same goes for its metadata, by which it could otherwise serve a deleted topic or a revoked right.
const STALL_MAX: Duration = Duration::from_secs(3);
/// How long its node then takes no leadership.
const STALL_PENALTY: Duration = Duration::from_secs(30);
/// A hand-over that fails costs an election, so the next one waits.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// A lane that comes back sooner than this after it was given to its first replica waits twice as long the next time,
const RELAPSE_WINDOW: Duration = Duration::from_secs(60);
/// up to this many intervals.
const PATIENCE_MAX: u32 = 16;

/// How well a node would do as a leader, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fitness {
    Fit,
    Starting,
    InMaintenance,
    Unfit,
}

impl Fitness {
    pub(super) fn of(node: NodeId, image: &Image, view: &View) -> Self {
        match view.condition(node) {
            None | Some(Condition::Stalled | Condition::Stopping) => Self::Unfit,
            Some(_) if image.is_in_maintenance(node) => Self::InMaintenance,
            Some(Condition::Starting) if view.takes_clients(node) => Self::Starting,
            Some(Condition::Starting) => Self::Unfit,
            Some(Condition::Ready) => Self::Fit,
        }
    }
}

/// What is remembered of one group between looks.
#[derive(Default)]
struct Memory {
    /// Where this replica's log has ended since when, while a follower's went further.
    behind: Option<(u64, Instant)>,
    /// Since when the first replica could have taken over.
    awaited_since: Option<Instant>,
    /// When the lane was last given to it, and after how many intervals.
    given_back: Option<(Instant, u32)>,
    failed_at: Option<Instant>,
}

impl Memory {
    /// `end` is where this replica's log ends, if a follower's goes further.
    fn has_stalled(&mut self, end: Option<u64>, now: Instant) -> bool {
        self.behind = end.map(|end| self.behind.filter(|(before, _)| *before == end).unwrap_or((end, now)));
        self.behind.is_some_and(|(_, since)| now - since >= STALL_MAX)
    }

    fn is_time_to_give_back(&mut self, is_awaited: bool, interval: Duration, now: Instant) -> bool {
        self.awaited_since = is_awaited.then(|| self.awaited_since.unwrap_or(now));
        let Some(since) = self.awaited_since else { return false };
        let relapse = self.given_back.filter(|(at, _)| since - *at < RELAPSE_WINDOW);
        let patience = relapse.map_or(1, |(_, patience)| PATIENCE_MAX.min(patience * 2));
        let is_time = now - since >= interval * patience;
        if is_time {
            (self.awaited_since, self.given_back) = (None, Some((now, patience)));
        }
        is_time
    }
}

/// Every group that has a replica here.
pub(super) fn groups(node: &Node) -> Vec<(GroupId, Control)> {
    let lanes = node.partitions.lanes().into_iter().map(|(id, lane)| (GroupId::Lane(id.0), lane.group().clone()));
    lanes.chain([(GroupId::Metadata, node.metadata.group().clone())]).collect()
}

/// Runs for ever.
pub(crate) async fn steer_leadership(node: &Node) -> Infallible {
    let (mut images, mut views) = (node.metadata.watch(), node.cluster.watch());
    let (mut memories, mut stalled_at) = (BTreeMap::<GroupId, Memory>::new(), None);
    let mut metadata = Memory::default();
    loop {
        let (groups, now) = (groups(node), Instant::now());
        memories.retain(|id, _| groups.iter().any(|(held, _)| held == id));
        for (id, group) in &groups {
            if memories.entry(*id).or_default().has_stalled(end_if_behind(group, node.mesh.id()), now) {
                stalled_at = Some(now);
            }
        }
        let version = Some(node.metadata.image().version()).filter(|&own| own < node.cluster.newest_metadata_version());
        if metadata.has_stalled(version, now) {
            stalled_at = Some(now);
        }
        if stalled_at.take_if(|at| now - *at > STALL_PENALTY).is_some() {
            gossip::change_condition(node, &[Condition::Stalled], Condition::Ready);
        } else if stalled_at.is_some() && gossip::change_condition(node, &[Condition::Ready], Condition::Stalled) {
            tracing::warn!("the disk or the metadata has stalled: handing every leadership over");
        }

        let (image, view) = (images.borrow_and_update().clone(), views.borrow_and_update().clone());
        let chosen = groups.iter().filter_map(|(id, group)| {
            let successor = choose(node, (*id, group), &image, &view, memories.entry(*id).or_default())?;
            Some(async move { (*id, hand_over(node, group, successor).await) })
        });
        for (id, has_succeeded) in join_all(Vec::from_iter(chosen)).await {
            memories.entry(id).or_default().failed_at = (!has_succeeded).then(Instant::now);
        }
        tokio::select! {
            Ok(()) = images.changed() => {}
            Ok(()) = views.changed() => {}
            () = sleep(if image.nodes().len() > 1 { LOOK_INTERVAL } else { Duration::MAX }) => {}
        }
    }
}

fn end_if_behind(group: &Control, own: RaftId) -> Option<u64> {
    let progress = group.progress()?;
    let end = progress.end_of(own);
    progress.replicas.iter().any(|replica| replica.is_voter && replica.end > end).then_some(end)
}

fn choose(
    node: &Node,
    (id, group): (GroupId, &Control),
    image: &Image,
    view: &View,
    memory: &mut Memory,
) -> Option<RaftId> {
    let (own, now, settings) = (Fitness::of(node.id, image, view), Instant::now(), image.settings());
    let replicas = match id {
        GroupId::Lane(lane) => image.replicas(LaneId(lane)),
        GroupId::Metadata => &[],
    };
    let best = best_successor(node, group, replicas, image, view);
    let is_awaited = best.is_some_and(|(fitness, it)| fitness == Fitness::Fit && replicas.first() == Some(&it.node));
    let interval = Duration::from_secs(settings.leader_imbalance_check_interval_seconds.into());
    let is_time = memory.is_time_to_give_back(is_awaited && settings.auto_leader_rebalance_enable, interval, now);
    let (fitness, successor) = best?;
    let is_paused = memory.failed_at.is_some_and(|at| now - at < FAILURE_PAUSE);
    let must_go = own > fitness.max(Fitness::Starting);
    let is_stopping = view.condition(node.id) == Some(Condition::Stopping);
    ((must_go && (is_stopping || !is_paused)) || is_time).then_some(successor)
}

/// Who should lead `group` in place of this node, which is leaving it. `None` while no other voter is fit to.
pub(super) fn heir(node: &Node, group: &Control, replicas: &[NodeId]) -> Option<RaftId> {
    let (fitness, heir) = best_successor(node, group, replicas, &node.metadata.image(), &node.cluster.view())?;
    (fitness < Fitness::Unfit).then_some(heir)
}

/// The fittest of the other voters that are in sync.
fn best_successor(
    node: &Node,
    group: &Control,
    replicas: &[NodeId],
    image: &Image,
    view: &View,
) -> Option<(Fitness, RaftId)> {
    group.serving_term()?;
    let is_other = |id: &RaftId| id.node != node.id && image.raft_id(id.node) == Some(*id);
    let in_sync = group.in_sync();
    fittest(in_sync.iter().copied().filter(is_other), replicas, image, view)
}

/// Of equals it is the earliest in `replicas`.
fn fittest(
    candidates: impl Iterator<Item = RaftId>,
    replicas: &[NodeId],
    image: &Image,
    view: &View,
) -> Option<(Fitness, RaftId)> {
    // A node that is being decommissioned would only have to hand over again.
    let at_best = |node| if image.is_draining(node) { Fitness::InMaintenance } else { Fitness::Fit };
    let place = |id: RaftId| replicas.iter().position(|replica| *replica == id.node).unwrap_or(replicas.len());
    let judged = candidates.map(|id| (Fitness::of(id.node, image, view).max(at_best(id.node)), id));
    judged.min_by_key(|&(fitness, id)| (fitness, place(id)))
}

async fn hand_over(node: &Node, group: &Control, successor: RaftId) -> bool {
    let has_succeeded = group.hand_over(successor).await.is_ok();
    node.cluster.handovers.inc_by(has_succeeded.into());
    has_succeeded
}

/// Asks a lane's leader to give it to its first replica now.
#[derive(Message)]
pub(super) struct GiveBack {
    #[prost(uint32, tag = 1)]
    lane: u32,
}

impl Call for GiveBack {
    const SERVICE: u16 = 40;
    const WAIT_MAX: Duration = Duration::from_secs(5);
    /// Whether it did.
    type Response = bool;
}

pub(super) async fn answer_give_back(node: Arc<Node>, GiveBack { lane }: GiveBack) -> bool {
    let Some(held) = node.partitions.lane(LaneId(lane)) else { return false };
    let (image, view) = (node.metadata.image(), node.cluster.view());
    let replicas = image.replicas(LaneId(lane));
    match best_successor(&node, held.group(), replicas, &image, &view) {
        Some((Fitness::Fit, best)) if replicas.first() == Some(&best.node) => {
            hand_over(&node, held.group(), best).await
        }
        _ => false,
    }
}

/// Has `preferred`, the first replica of `lane`, lead it. Says whether it does now, as this node sees it.
pub(crate) async fn elect_preferred(node: &Node, lane: LaneId, preferred: NodeId) -> bool {
    let Some(leader) = node.cluster.view().leader(lane).map(|leadership| leadership.node) else { return false };
    let was_given = node.peers.call(leader, &GiveBack { lane: lane.0 }).await.unwrap_or(false);
    let (mut views, wait) = (node.cluster.watch(), if was_given { GiveBack::WAIT_MAX } else { Duration::ZERO });
    let leads = |view: &Arc<View>| view.leader(lane).is_some_and(|leadership| leadership.node == preferred);
    timeout(wait, async { views.wait_for(leads).await.is_ok() }).await.unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::view::{Heard, Report};
    use crate::config::Settings;
    use crate::metadata::Draft;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_successor_is_the_first_replica_that_is_not_stopping_in_maintenance_or_being_decommissioned() {
        let (mut draft, nodes) = (Draft::blank(Settings::default()), [0, 1, 2, 4, 3].map(NodeId));
        draft.set_maintenance(NodeId(1), true);
        draft.set_draining(NodeId(2), true);
        let heard = nodes.map(|node| {
            let condition = i32::from(if node == NodeId(0) { Condition::Stopping } else { Condition::Ready });
            (node, Heard { report: Report { condition, ..Report::default() }, at: Some(Instant::now()) })
        });
        let view = View::default().next(&BTreeMap::from(heard));
        let best_of = |count| {
            let candidates = (0..count).map(|node| RaftId { node: NodeId(node), directory: 1 });
            fittest(candidates, &nodes, &draft, &view).map(|(fitness, id)| (fitness, id.node.0))
        };
        let expected = [(Fitness::Unfit, 0), (Fitness::InMaintenance, 1), (Fitness::Fit, 3), (Fitness::Fit, 4)];
        assert_eq!([1, 3, 4, 5].map(best_of), expected.map(Some));
    }

    #[test]
    fn a_disk_has_stalled_only_if_it_writes_nothing_while_a_follower_is_ahead() {
        let (mut memory, start) = (Memory::default(), Instant::now());
        let ends = [Some(1), Some(1), Some(2), Some(2), Some(2), None, Some(2), Some(2), Some(2), Some(2)];
        let stalls = (0..).zip(ends).filter(|&(second, end)| memory.has_stalled(end, start + SECOND * second));
        assert_eq!(Vec::from_iter(stalls.map(|(second, _)| second)), [9]);
    }

    #[test]
    fn a_lane_that_keeps_coming_back_is_given_back_ever_more_slowly() {
        let (mut memory, start) = (Memory::default(), Instant::now());
        let is_awaited = |second: u32| second != 1 && !(30..200).contains(&second);
        let is_given = |&at: &u32| memory.is_time_to_give_back(is_awaited(at), SECOND * 2, start + SECOND * at);
        assert_eq!(Vec::from_iter((0..203).filter(is_given)), [4, 9, 18, 202]);
    }
}
