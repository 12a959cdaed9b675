//! Replaces the lanes that can never have a first leader, since their founders were wiped or given up for lost.
//!
//! **Invariant:** a lane holds no partition until the metadata has it as founded, so to replace it loses nothing. A
//! recovery may undo that mark, and so sets it again.

use std::collections::BTreeMap;

use super::chores::lanes_of;
use crate::metadata::{Draft, Image, LaneId, LaneInfo, Topic};
use crate::raft_id::RaftId;

/// Whether `lane` has yet to be founded, and too few of its founders are left for that.
pub(crate) fn is_stillborn(image: &Image, lane: &LaneInfo) -> bool {
    let is_left = |id: &&RaftId| image.raft_id(id.node) == Some(**id) && !image.is_fenced(**id);
    !lane.is_founded() && lane.founders.iter().filter(is_left).count() * 2 <= lane.founders.len()
}

/// Gives what is on such a lane, or on its way there, to another on the same nodes, once any of them is back.
pub(super) fn replace(draft: &mut Draft) {
    let is_due = |lane: &LaneInfo| is_stillborn(draft, lane) && !lane.replicas.iter().all(|&node| draft.is_lost(node));
    let due = draft.lanes().iter().filter(|(_, lane)| is_due(lane));
    let stillborn: BTreeMap<LaneId, LaneInfo> = due.map(|(&id, lane)| (id, lane.clone())).collect();
    if stillborn.is_empty() {
        return;
    }
    // First, or they would be chosen again.
    for &id in stillborn.keys() {
        tracing::warn!(lane = %id, "replacing a new lane, whose founders are gone");
        draft.remove_lane(id);
    }
    for topic in Vec::from_iter(draft.topics().cloned()) {
        if lanes_of(&topic).any(|lane| stillborn.contains_key(&lane)) {
            rehouse(draft, Topic::clone(&topic), &stillborn);
        }
    }
}

fn rehouse(draft: &mut Draft, mut topic: Topic, stillborn: &BTreeMap<LaneId, LaneInfo>) {
    for (lane, epoch_base) in topic.lanes.iter_mut().zip(&mut topic.epoch_bases) {
        let Some(former) = stillborn.get(&*lane) else { continue };
        let Some(heir) = draft.place(std::slice::from_ref(&former.replicas), former.cached).pop() else { continue };
        // A failover may have raised the first epoch.
        *epoch_base = draft.first_epoch_base(heir) + (*epoch_base - draft.first_epoch_base(*lane)).max(0);
        *lane = heir;
    }
    for (index, under_way) in topic.moves.clone() {
        let replicas = stillborn.get(&under_way.to()).map_or(draft.replicas(under_way.to()), |lane| &lane.replicas[..]);
        let targets = vec![(index, replicas.to_vec())];
        draft.send(&mut topic, targets, under_way.pins);
    }
    draft.set_topic(&topic);
}

#[cfg(test)]
mod tests {
    use anabranch_protocol::NodeId;

    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Configs, NodeInfo};
    use crate::replication::Term;

    fn id(node: i32, directory: u64) -> RaftId {
        RaftId { node: NodeId(node), directory }
    }

    fn enter(draft: &mut Draft, id: RaftId) {
        draft.set_node(NodeInfo { id: id.into(), ..NodeInfo::default() });
    }

    /// Three nodes, and a partition on the first.
    fn cluster() -> Draft {
        let mut draft = Draft::blank(Settings::default());
        (0..3).for_each(|node| enter(&mut draft, id(node, 1)));
        draft.create_topic_on("orders", &[vec![NodeId(0)]], Configs::new());
        draft
    }

    /// After a round, the lane that the partition of `topic` is on or goes to, and its founders.
    fn destination(draft: &mut Draft, topic: &str) -> (u32, Vec<RaftId>) {
        replace(draft);
        let lane = draft.topic(topic).unwrap().destination(0).unwrap();
        (lane.0, draft.lanes()[&lane].founders.clone())
    }

    #[test]
    fn a_move_to_lost_nodes_gets_another_lane_once_one_of_them_is_back() {
        let mut draft = cluster();
        draft.note_recovery(Term(9), [id(1, 1), id(2, 1)].into_iter());
        let mut topic = Topic::clone(draft.topic("orders").unwrap());
        draft.send(&mut topic, vec![(0, vec![NodeId(1), NodeId(2)])], true);
        draft.set_topic(&topic);
        assert_eq!(destination(&mut draft, "orders"), (1, vec![id(1, 1), id(2, 1)]));
        for node in [2, 1] {
            enter(&mut draft, id(node, 2));
            assert_eq!(destination(&mut draft, "orders"), (2, vec![id(2, 2)]));
        }
        let topic = draft.topic("orders").unwrap();
        assert_eq!((topic.lane(0), topic.is_pinned(0), draft.lanes().len()), (Some(LaneId(0)), true, 2));
    }

    #[test]
    fn a_lane_is_kept_if_it_is_founded_or_has_most_of_its_founders() {
        let mut draft = cluster();
        draft.create_topic_on("wide", &[vec![NodeId(0), NodeId(1), NodeId(2)]], Configs::new());
        draft.mark_founded(LaneId(0));
        enter(&mut draft, id(0, 2));
        assert_eq!(destination(&mut draft, "orders"), (0, Vec::new()));
        assert_eq!(destination(&mut draft, "wide"), (1, vec![id(0, 1), id(1, 1), id(2, 1)]));
        enter(&mut draft, id(1, 2));
        assert_eq!(destination(&mut draft, "wide"), (2, vec![id(0, 2), id(1, 2), id(2, 1)]));
        assert_eq!(draft.topic("wide").unwrap().epoch_bases, [-1]);
    }
}
