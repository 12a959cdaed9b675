//! Exchanges reports with every other node: at once when there is news, and otherwise a few times a second.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_protocol::NodeId;
use futures_util::future::join_all;
use prost::Message;
use tokio::time::{Instant, sleep, timeout};

use super::view::{Claim, Condition, Disk, Heard, Report};
use crate::metadata::{Conditions, Image};
use crate::node::Node;
use crate::raft_id::RaftId;
use crate::replication::Control;
use crate::rpc::{Call, RpcError};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A node is down once it has been silent for this long, or at once if it takes no connection.
const SILENCE_MAX: Duration = Duration::from_millis(1500);
/// What producers send at most in a request, by default. They stop short of the reserve by up to that much.
const ROOM_BYTES_MIN: usize = 1 << 20;

impl Call for Report {
    const SERVICE: u16 = 7;
    const WAIT_MAX: Duration = SILENCE_MAX;
    const IS_URGENT: bool = true;
    type Response = Self;
}

/// Asks for a report once the node's lanes show this version of the metadata.
#[derive(Message)]
pub(super) struct Settle {
    #[prost(uint64, tag = 1)]
    version: u64,
}

impl Call for Settle {
    const SERVICE: u16 = 8;
    const WAIT_MAX: Duration = Duration::from_secs(5);
    type Response = Report;
}

/// Runs for ever.
pub(crate) async fn gossip(node: &Node) -> Infallible {
    let mut images = node.metadata.watch();
    loop {
        let nodes_of = |image: &Image| BTreeSet::from_iter(image.nodes().keys().copied());
        let nodes = nodes_of(&images.borrow_and_update());
        node.cluster.heard.lock().retain(|id, _| nodes.contains(id));
        tokio::select! {
            _ = join_all(nodes.iter().map(|&other| keep_in_touch(node, other))), if !nodes.is_empty() => {}
            _ = async { images.wait_for(|image| nodes_of(image) != nodes).await.map(drop) } => {}
        }
    }
}

async fn keep_in_touch(node: &Node, other: NodeId) -> Infallible {
    let (mut groups, mut news) = (node.mesh.watch(), node.cluster.news.subscribe());
    loop {
        exchange(node, other).await;
        tokio::select! {
            Ok(()) = groups.changed() => {}
            Ok(()) = news.changed() => {}
            () = sleep(REPORT_INTERVAL), if other != node.id => {}
        }
    }
}

/// Says whether `other` answered.
pub(super) async fn exchange(node: &Node, other: NodeId) -> bool {
    let (began, own) = (Instant::now(), report(node));
    let answer = if other == node.id { Ok(own) } else { node.peers.call(other, &own).await };
    let has_answered = answer.is_ok();
    match answer {
        Ok(report) => note(node, report),
        Err(error) => {
            if error == RpcError::TimedOut {
                node.peers.hang_up(other);
            }
            note_failure(node, other, began, &error);
        }
    }
    has_answered
}

/// Exchanges reports with every node that counts as alive, and gives those that did not answer.
pub(super) async fn poll(node: &Node) -> BTreeSet<NodeId> {
    let alive = node.cluster.view().alive().clone();
    let answers = join_all(alive.iter().map(|&other| exchange(node, other))).await;
    alive.into_iter().zip(answers).filter_map(|(other, has_answered)| (!has_answered).then_some(other)).collect()
}

/// Resolves once every node that is alive shows `version` of the metadata, or has been waited for long enough.
pub(crate) async fn settle(node: &Node, version: u64) {
    let settle_on = async |other: NodeId| {
        if let Ok(report) = node.peers.call(other, &Settle { version }).await {
            note(node, report);
        }
    };
    let view = node.cluster.view();
    let others = view.alive().iter().filter(|&&other| other != node.id && view.takes_clients(other));
    tokio::join!(join_all(others.map(|&other| settle_on(other))), node.partitions.reconciled(version));
    note(node, report(node));
}

pub(super) async fn answer_report(node: Arc<Node>, theirs: Report) -> Report {
    note(&node, theirs);
    report(&node)
}

pub(super) async fn answer_settle(node: Arc<Node>, Settle { version }: Settle) -> Report {
    let _ = timeout(Settle::WAIT_MAX, node.partitions.reconciled(version)).await;
    report(&node)
}

/// Has the other nodes send clients here from now on, or no longer.
pub(super) fn set_takes_clients(node: &Node, takes_clients: bool) {
    node.cluster.takes_clients.store(takes_clients, Ordering::Relaxed);
    note(node, report(node));
    node.cluster.news.send_replace(());
}

/// Tells the other nodes that this one is in the condition `to`, if it was in any of `from`. Says whether it was.
pub(super) fn change_condition(node: &Node, from: &[Condition], to: Condition) -> bool {
    let mut condition = node.cluster.condition.lock();
    if !from.contains(&condition) {
        return false;
    }
    *condition = to;
    drop(condition);
    note(node, report(node));
    node.cluster.news.send_replace(());
    true
}

pub(super) fn is_disk_full(node: &Node) -> bool {
    !node.partitions.admits(ROOM_BYTES_MIN, &node.metadata.image())
}

fn report(node: &Node) -> Report {
    let image = node.metadata.image();
    let claim = |group: &Control| {
        // A node that has just been wiped is not what its former self was.
        let is_present = |id: &&RaftId| image.raft_id(id.node) == Some(**id);
        let term = group.serving_term()?.0;
        let in_sync: Vec<_> = group.in_sync().iter().filter(is_present).copied().collect();
        let has_lagging_voter = group.members().voters.iter().any(|voter| !in_sync.contains(voter));
        Some(Claim { term, in_sync: in_sync.iter().map(|id| id.node.0).collect(), has_lagging_voter })
    };
    let disk = node.data_dir.space().ok().map(|space| Disk {
        path: node.data_dir.path().display().to_string(),
        free_bytes: space.free_bytes,
        total_bytes: space.total_bytes,
    });
    let number = node.cluster.reports.fetch_add(1, Ordering::Relaxed);
    let condition = i32::from(*node.cluster.condition.lock());
    let lanes = node.partitions.lanes().into_iter().filter_map(|(id, lane)| Some((id.0, claim(lane.group())?)));
    Report {
        node: node.id.0,
        process: node.peers.process(),
        number,
        takes_clients: node.cluster.takes_clients.load(Ordering::Relaxed),
        metadata: claim(node.metadata.group()),
        lanes: lanes.collect(),
        condition,
        release: env!("CARGO_PKG_VERSION").into(),
        disk,
        metadata_version: image.version(),
        is_full: image.nodes().len() > 1 && is_disk_full(node),
    }
}

fn note(node: &Node, report: Report) {
    let (from, mut heard) = (NodeId(report.node), node.cluster.heard.lock());
    let last = heard.get(&from);
    let is_stale = last.is_some_and(|it| it.report.process == report.process && it.report.number > report.number);
    if is_stale || !node.metadata.image().nodes().contains_key(&from) {
        return;
    }
    if from != node.id && last.is_none_or(|last| last.at.is_none()) {
        tracing::info!(node = %from, "a node is up");
    }
    heard.insert(from, Heard { report, at: Some(Instant::now()) });
    publish(node, &heard);
}

fn note_failure(node: &Node, other: NodeId, since: Instant, error: &RpcError) {
    let mut heard = node.cluster.heard.lock();
    // Its own calls may still arrive.
    let is_silent =
        |at: &mut Instant| *at < since && (*error == RpcError::TimedOut || at.elapsed() > REPORT_INTERVAL * 2);
    if heard.get_mut(&other).and_then(|heard| heard.at.take_if(is_silent)).is_some() {
        tracing::warn!(node = %other, %error, "a node is down");
        publish(node, &heard);
    }
}

fn publish(node: &Node, heard: &BTreeMap<NodeId, Heard>) {
    let former = node.cluster.view();
    let view = former.next(heard);
    node.cluster.elections_won.inc_by(view.won_since(&former, node.id) as u64);
    let down = node.metadata.image().nodes().keys().copied().filter(|&other| !view.is_alive(other)).collect();
    node.metadata.set_conditions(Conditions { terms: view.terms(), down });
    node.cluster.set_view(view);
}
