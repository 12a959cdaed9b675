//! Enters a node in the metadata at each start, and waits until it has its place in the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::founding::locate_seeds;
use super::{Condition, JoinError, NO_MAJORITY_HELP, View, gossip, version};
use crate::metadata::{Draft, Image, LaneId, NodeInfo};
use crate::node::Node;
use crate::raft_id::RaftId;
use crate::replication::Members;
use crate::rpc::Call;

const RETRY_DELAY: Duration = Duration::from_millis(50);
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);
/// How long one node is given to reach the controller, before the next is asked.
const ATTEMPT_WAIT_MAX: Duration = Duration::from_secs(2);
/// For the address that a node had before, which may drop all packets now.
const PROBE_WAIT_MAX: Duration = Duration::from_secs(1);
const NODES_MAX: usize = 1000;
/// How long a node that is ready waits for the other founders to say where clients reach them.
const FOUNDERS_WAIT_MAX: Duration = Duration::from_secs(5);
/// How long a lane must lack its majority before a node is ready without it. A peer that only stalls is back by then.
const MAJORITY_WAIT_MAX: Duration = Duration::from_secs(10);

/// Any member takes it, since a node that is no member yet cannot change the metadata itself.
#[derive(Message)]
pub(super) struct Register {
    #[prost(message, required, tag = 1)]
    node: NodeInfo,
    #[prost(fixed64, tag = 2)]
    process: u64,
}

#[derive(Message)]
pub(super) struct Registered {
    /// A version of the metadata that has the node. With neither this nor a problem, ask again.
    #[prost(uint64, optional, tag = 1)]
    version: Option<u64>,
    #[prost(string, optional, tag = 2)]
    problem: Option<String>,
    #[prost(string, tag = 3)]
    help: String,
}

impl Call for Register {
    const SERVICE: u16 = 9;
    type Response = Registered;
}

/// Resolves once the metadata has `own`, and this node has the newest metadata. It waits for as long as that takes.
pub(crate) async fn register(node: &Node, own: NodeInfo) -> Result<(), JoinError> {
    let (request, mut reminded) = (Register { node: own, process: node.peers.process() }, Instant::now());
    loop {
        locate_seeds(&node.peers, node.data_dir.cluster_id()).await;
        let is_member = node.metadata.group().members().voters.contains(&node.mesh.id());
        for member in is_member.then_some(node.id).into_iter().chain(node.peers.nodes()) {
            match node.peers.call(member, &request).await {
                Ok(Registered { problem: Some(problem), help, .. }) => return Err(JoinError::new(problem, help)),
                Ok(Registered { version: Some(version), .. }) => {
                    // The sender lives as long as the group.
                    let _ = node.metadata.watch().wait_for(|image| image.version() >= version).await;
                    return Ok(());
                }
                _ => {}
            }
        }
        if reminded.elapsed() >= REMINDER_INTERVAL {
            reminded = Instant::now();
            let known = Vec::from_iter(node.peers.nodes().into_iter().map(|other| other.0));
            tracing::warn!(?known, "waiting for a majority of the cluster's nodes: {NO_MAJORITY_HELP}");
        }
        sleep(RETRY_DELAY).await;
    }
}

pub(super) async fn answer_register(node: Arc<Node>, request: Register) -> Registered {
    let registering = async {
        node.metadata.catch_up().await;
        let known = node.metadata.image().nodes().get(&request.node.raft_id().node).cloned();
        if let Some(refusal) = objection(&node, known.as_ref(), &request).await {
            return Some(Err(refusal));
        }
        node.metadata.change(|draft| enter(&node, draft, known.as_ref(), &request.node)).await.ok()?
    };
    match timeout(ATTEMPT_WAIT_MAX, registering).await.ok().flatten() {
        Some(Ok(())) => Registered { version: Some(node.metadata.image().version()), ..Registered::default() },
        Some(Err(JoinError { problem, help })) => Registered { version: None, problem: Some(problem), help },
        None => Registered::default(),
    }
}

/// A node keeps its id if it keeps its directory or its address. With a new directory it was wiped, and is rebuilt.
async fn objection(node: &Node, known: Option<&NodeInfo>, request: &Register) -> Option<JoinError> {
    if node.metadata.image().is_removed(request.node.raft_id()) {
        return Some(JoinError::new(
            format!(
                "node {} was decommissioned, and its data directory cannot join again",
                request.node.raft_id().node
            ),
            "its replicas are on other nodes: empty the directory to join as a new node",
        ));
    }
    let (id, address) = known.map(|known| (known.raft_id(), &known.rpc_address))?;
    let probe = async { if address.is_empty() { None } else { node.peers.probe(address).await.ok() } };
    let there = timeout(PROBE_WAIT_MAX, probe).await.ok().flatten();
    let is_running = there.is_some_and(|there| there.id() == id && there.process != request.process);
    if id != request.node.raft_id() && (is_running || *address != request.node.rpc_address) {
        return Some(JoinError::new(
            format!("the node id {} belongs to the node at {address}", id.node),
            "empty this node's directory and give it an id of its own with --node-id, or decommission that node first",
        ));
    }
    is_running.then(|| {
        JoinError::new(
            format!("node {} is running at {address}, on the same data directory or a copy of it", id.node),
            "a new node needs an empty directory and an id of its own",
        )
    })
}

/// `None` if the node's entry is no longer the one that was `judged`.
fn enter(node: &Node, draft: &mut Draft, judged: Option<&NodeInfo>, new: &NodeInfo) -> Option<Result<(), JoinError>> {
    let (id, is_first) = (new.raft_id(), draft.nodes().is_empty());
    let present = draft.nodes().get(&id.node);
    if present == Some(new) {
        return Some(Ok(()));
    }
    if present != judged {
        return None;
    }
    if let Err(refusal) = version::check(draft, new) {
        return Some(Err(refusal));
    }
    if present.is_none() && draft.nodes().len() >= NODES_MAX {
        return Some(Err(JoinError::new(format!("a cluster has at most {NODES_MAX} nodes"), "decommission one first")));
    }
    // The founders are entered together, so that none is taken for a stranger and the first topic has all its copies.
    if is_first {
        let founders = node.metadata.group().members().voters;
        if !founders.contains(&id) {
            return None;
        }
        let address_of = |it| if it == node.id { node.peers.own().address.clone() } else { node.peers.address_of(it) };
        let others = founders.into_iter().filter(|founder| *founder != id).map(|founder| {
            Some(NodeInfo { id: founder.into(), rpc_address: address_of(founder.node)?, ..NodeInfo::default() })
        });
        others.collect::<Option<Vec<_>>>()?.into_iter().for_each(|founder| draft.set_node(founder));
    }
    draft.set_node(new.clone());
    version::raise(draft);
    Some(Ok(()))
}

/// Has clients sent here, and resolves once each of this node's replicas is in sync, or has long lacked its majority.
pub(crate) async fn await_readiness(node: &Node) {
    gossip::set_takes_clients(node, true);
    let mut images = node.metadata.watch();
    let are_all_entered = |image: &Arc<Image>| image.nodes().values().all(|it| !it.endpoints.is_empty());
    let _ = timeout(FOUNDERS_WAIT_MAX, async { images.wait_for(are_all_entered).await.map(drop) }).await;
    let image = node.metadata.image();
    join_all(image.nodes().keys().map(|&other| gossip::exchange(node, other))).await;

    let (mut views, mut groups) = (node.cluster.watch(), node.mesh.watch());
    let mut giving_up_at = BTreeMap::new();
    loop {
        let (view, image) = (views.borrow_and_update().clone(), images.borrow_and_update().clone());
        // A node that was wiped must have taken its former self's seat.
        let Members { voters, learners } = node.metadata.group().members();
        let is_seated = (&voters | &learners).contains(&node.mesh.id())
            && voters.iter().all(|voter| voter.node != node.id || *voter == node.mesh.id());
        let standings =
            Vec::from_iter(node.partitions.lanes().iter().map(|(id, _)| (*id, standing(node, &view, &image, *id))));
        let now = Instant::now();
        giving_up_at = deadlines(&standings, &giving_up_at, now);
        let waiting_until = giving_up_at.values().copied().max().filter(|&time| time > now);
        if is_seated && standings.iter().all(|(_, it)| *it != Standing::Behind) && waiting_until.is_none() {
            gossip::change_condition(node, &[Condition::Starting], Condition::Ready);
            return;
        }
        tokio::select! {
            _ = views.changed() => {}
            _ = images.changed() => {}
            _ = groups.changed() => {}
            () = sleep_until(waiting_until.unwrap_or(now)), if waiting_until.is_some() => {}
        }
    }
}

/// How far one of this node's replicas is from ready.
#[derive(PartialEq)]
enum Standing {
    InSync,
    WithoutMajority,
    Behind,
}

/// When to give up on each lane that lacks its majority. Each has its own time, which starts when it loses that.
fn deadlines(
    standings: &[(LaneId, Standing)],
    before: &BTreeMap<LaneId, Instant>,
    now: Instant,
) -> BTreeMap<LaneId, Instant> {
    let lacking = standings.iter().filter(|(_, standing)| *standing == Standing::WithoutMajority);
    lacking.map(|(id, _)| (*id, before.get(id).copied().unwrap_or(now + MAJORITY_WAIT_MAX))).collect()
}

fn standing(node: &Node, view: &View, image: &Image, id: LaneId) -> Standing {
    let Some(lane) = image.lanes().get(&id).filter(|lane| !lane.joining.contains(&node.id)) else {
        return Standing::InSync;
    };
    let voters = node.partitions.lane(id).map(|lane| lane.group().members().voters).unwrap_or_default();
    if let Some(leadership) = view.leader(id) {
        let is_seated = voters.iter().filter(|voter| voter.node == node.id).eq([&node.mesh.id()]);
        return if is_seated && leadership.in_sync.contains(&node.id) { Standing::InSync } else { Standing::Behind };
    }
    let is_up = |voter: &&RaftId| view.is_alive(voter.node) && image.raft_id(voter.node) == Some(**voter);
    let lacks_majority = match voters.is_empty() {
        // This replica is empty, so the others must do without it.
        true => lane.holders().filter(|&it| it != node.id && view.is_alive(it)).count() * 2 <= lane.holders().count(),
        false => voters.iter().filter(is_up).count() * 2 <= voters.len(),
    };
    if lacks_majority { Standing::WithoutMajority } else { Standing::Behind }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Behind, WithoutMajority};
    use super::*;

    #[test]
    fn a_lane_that_loses_its_majority_is_waited_for_though_another_is_given_up() {
        let (first, second, start) = (LaneId(1), LaneId(2), Instant::now());
        let later = start + 2 * MAJORITY_WAIT_MAX;
        let before = deadlines(&[(first, WithoutMajority), (second, Behind)], &BTreeMap::new(), start);
        let both = deadlines(&[(first, WithoutMajority), (second, WithoutMajority)], &before, later);
        assert_eq!(both, [(first, start + MAJORITY_WAIT_MAX), (second, later + MAJORITY_WAIT_MAX)].into());
        assert_eq!(deadlines(&[(first, Behind), (second, Behind)], &both, later), BTreeMap::new());
    }
}
