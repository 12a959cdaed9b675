//! Decides, from what the survivors hold, which groups must restart and from which replica. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_protocol::NodeId;

use super::replicas::Holdings;
use crate::metadata::{Image, LaneId, LaneInfo};
use crate::raft_id::RaftId;
use crate::replication::{Credentials, GroupId, Term};
use crate::rpc::RpcError;

/// The lost nodes may have held elections that no survivor saw, and a leader epoch must never go back.
const TERMS_SKIPPED: u64 = 10_000;

pub(super) struct Survey {
    survivors: BTreeMap<RaftId, Holdings>,
    /// The nodes that were asked and did not say what they hold, and why.
    silent: BTreeMap<NodeId, String>,
}

impl Survey {
    pub(super) fn new(answers: BTreeMap<NodeId, Result<Holdings, RpcError>>) -> Self {
        let (mut survivors, mut silent) = (BTreeMap::new(), BTreeMap::new());
        for (node, answer) in answers {
            match answer {
                Ok(Holdings { problem: Some(problem), .. }) => drop(silent.insert(node, problem)),
                Ok(holdings) => drop(survivors.insert(holdings.id.into(), holdings)),
                Err(error) => drop(silent.insert(node, error.to_string())),
            }
        }
        Self { survivors, silent }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.survivors.keys().map(|id| id.node)
    }

    /// The replicas whose logs are not empty.
    fn replicas(&self, group: GroupId) -> impl Iterator<Item = (RaftId, &Credentials)> {
        let all = self.survivors.iter().filter_map(move |(&id, holdings)| Some((id, holdings.of(group)?)));
        all.filter(|(_, replica)| replica.end > 0)
    }

    /// Whether any survivor would stand and win an election. `lane` is what the metadata says of a group that is one.
    pub(super) fn can_elect(&self, group: GroupId, lane: Option<&LaneInfo>) -> bool {
        self.replicas(group).any(|(id, candidate)| {
            // A lone voter stands whatever it doubts. Any other must first hear from all the voters.
            let is_alone = voters(candidate).all(|voter| voter == id);
            let stands = !candidate.abstains || voters(candidate).all(|voter| self.nodes().any(|it| it == voter.node));
            let wins = candidate.electorates.iter().all(|electorate| {
                let votes = electorate.voters.iter().filter(|&&it| self.grants(it.into(), group, lane, candidate));
                votes.count() * 2 > electorate.voters.len()
            });
            voters(candidate).any(|voter| voter == id) && (is_alone || (stands && wins))
        })
    }

    /// Whether `voter` would vote for `candidate`, whose log may name voters that have since left.
    fn grants(&self, voter: RaftId, group: GroupId, lane: Option<&LaneInfo>, candidate: &Credentials) -> bool {
        let Some(holdings) = self.survivors.get(&voter) else { return false };
        match holdings.of(group) {
            Some(replica) => !replica.abstains && replica.log() <= candidate.log(),
            // Only a replica votes. This node will open an empty one if the metadata tells it to.
            None => lane.is_some_and(|lane| {
                lane.holders().any(|holder| holder == voter.node)
                    && (!holdings.is_copy || lane.founders.contains(&voter))
            }),
        }
    }

    /// The `eligible` survivor with the best log. Of equals it is the earliest in `preferred`.
    pub(super) fn best(
        &self,
        group: GroupId,
        preferred: &[NodeId],
        eligible: impl Fn(NodeId) -> bool,
    ) -> Option<RaftId> {
        let liking = |id: &RaftId| preferred.iter().rev().position(|node| *node == id.node);
        let replicas = self.replicas(group).filter(|(id, _)| eligible(id.node));
        replicas.max_by_key(|(id, replica)| (replica.log(), liking(id))).map(|(id, _)| id)
    }

    /// The voters of `group`, as the best log has them.
    fn voters(&self, group: GroupId) -> impl Iterator<Item = RaftId> {
        self.replicas(group).max_by_key(|(_, replica)| replica.log()).into_iter().flat_map(|(_, best)| voters(best))
    }
}

fn voters(replica: &Credentials) -> impl Iterator<Item = RaftId> {
    replica.electorates.iter().flat_map(|electorate| &electorate.voters).map(|&id| id.into())
}

pub(super) struct Plan {
    /// The data directories that are gone.
    pub(super) lost: BTreeSet<RaftId>,
    pub(super) term: Term,
    /// The lanes that must restart.
    pub(super) lanes: BTreeMap<LaneId, LanePlan>,
}

pub(super) struct LanePlan {
    pub(super) from: NodeId,
    pub(super) is_lost_whole: bool,
    /// Where it goes if none of its nodes has survived. The first is `from`.
    pub(super) new_replicas: Option<Vec<NodeId>>,
}

impl Plan {
    pub(super) fn make(survey: &Survey, image: &Image, named: &BTreeSet<NodeId>) -> Result<Self, String> {
        // It may stop at any moment, so no group may restart from it or count on its vote. Nor can it be passed over
        // while it runs, since it may have applied more of the metadata than the others have.
        if let Some(RaftId { node, .. }) = survey.survivors.keys().find(|&&id| image.is_removed(id)) {
            return Err(format!("node {node} was decommissioned and is still running: stop it, and try again"));
        }
        let groups = image.lanes().keys().map(|lane| GroupId::Lane(lane.0)).chain([GroupId::Metadata]);
        let members = image.nodes().values().map(|info| info.raft_id());
        let known: BTreeSet<_> = members.chain(groups.flat_map(|group| survey.voters(group))).collect();
        if let Some(stranger) = named.iter().find(|&&node| known.iter().all(|id| id.node != node)) {
            return Err(format!("the cluster has no node {stranger}"));
        }
        let lost: BTreeSet<_> = known.into_iter().filter(|id| !survey.survivors.contains_key(id)).collect();
        for &id in &lost {
            let (node, reaches) = (id.node, |holdings: &Holdings| holdings.reached.contains(&id.into()));
            if survey.survivors.values().any(reaches) {
                return Err(format!(
                    "node {node} is alive: name only the nodes that will never come back with their data"
                ));
            }
            // A node that answers from another directory was wiped, and its former self is gone.
            if !named.contains(&node) && !image.is_fenced(id) && survey.nodes().all(|survivor| survivor != node) {
                let cause = survey.silent.get(&node).map_or("its address is not known", String::as_str);
                return Err(format!("node {node} does not answer ({cause}): start it, or name it as lost"));
            }
        }
        let terms = survey.survivors.values().map(|holdings| holdings.highest_term);
        let term = Term(terms.fold(image.recovery_term().0, u64::max) + TERMS_SKIPPED);
        let lanes = image.lanes().iter().filter_map(|(&id, lane)| Some((id, plan_lane(survey, image, id, lane)?)));
        Ok(Self { lost, term, lanes: lanes.collect() })
    }
}

/// `None` if the lane needs no help.
fn plan_lane(survey: &Survey, image: &Image, id: LaneId, lane: &LaneInfo) -> Option<LanePlan> {
    let (group, empty) = (GroupId::Lane(id.0), Credentials::default());
    let founders_left = lane.founders.iter().filter(|&&founder| survey.grants(founder, group, Some(lane), &empty));
    let is_unborn = survey.replicas(group).next().is_none() && founders_left.count() * 2 > lane.founders.len();
    if is_unborn || survey.can_elect(group, Some(lane)) {
        return None;
    }
    if let Some(best) = survey.best(group, &lane.replicas, |node| lane.holders().any(|holder| holder == node)) {
        return Some(LanePlan { from: best.node, is_lost_whole: false, new_replicas: None });
    }
    if let Some(from) = lane.holders().find(|&holder| survey.nodes().any(|node| node == holder)) {
        return Some(LanePlan { from, is_lost_whole: true, new_replicas: None });
    }
    let homes: Vec<_> = survey.nodes().filter(|node| image.nodes().contains_key(node)).collect();
    let (first, copies) = (id.0 as usize % homes.len().max(1), lane.replicas.len().min(homes.len()));
    let replicas: Vec<_> = homes.iter().copied().cycle().skip(first).take(copies).collect();
    Some(LanePlan { from: *replicas.first()?, is_lost_whole: true, new_replicas: Some(replicas) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Draft, NodeInfo};
    use crate::replication::Electorate;

    fn id(node: i32) -> RaftId {
        RaftId { node: NodeId(node), directory: 1 }
    }

    fn ids(digits: &str) -> Vec<RaftId> {
        digits.bytes().map(|digit| id((digit - b'0').into())).collect()
    }

    /// With a `+` between two sets.
    fn electorates(voters: &str) -> Vec<Electorate> {
        voters.split('+').map(|set| Electorate { voters: ids(set).into_iter().map(Into::into).collect() }).collect()
    }

    /// Each survivor is its id, its last term, its end, and its voters.
    fn check(survivors: &[(i32, u64, u64, &str)]) -> (bool, Option<i32>) {
        let holdings = |&(node, last_term, end, voters): &(i32, u64, u64, &str)| {
            let metadata = Credentials { last_term, end, electorates: electorates(voters), ..Credentials::default() };
            (NodeId(node), Ok(Holdings { id: id(node).into(), metadata, ..Holdings::default() }))
        };
        let survey = Survey::new(survivors.iter().map(holdings).collect());
        (
            survey.can_elect(GroupId::Metadata, None),
            survey.best(GroupId::Metadata, &[NodeId(0)], |_| true).map(|it| it.node.0),
        )
    }

    #[test]
    fn a_group_restarts_only_if_nobody_can_be_elected_and_then_from_the_latest_term_and_the_longest_log() {
        assert_eq!(check(&[(0, 1, 9, "012"), (1, 1, 9, "012")]), (true, Some(0)));
        assert_eq!(check(&[(1, 1, 9, "012")]), (false, Some(1)));
        assert_eq!(check(&[(0, 1, 9, "01234"), (1, 2, 5, "01234")]), (false, Some(1)));
        assert_eq!(check(&[(0, 2, 9, "01234"), (1, 2, 5, "01234")]), (false, Some(0)));
        // Node 0 would need the vote of node 1, whose log is longer and has other voters.
        assert_eq!(check(&[(0, 1, 5, "012"), (1, 1, 6, "012+134")]), (false, Some(1)));
        assert_eq!(check(&[(3, 1, 9, "012")]), (false, Some(3)));
        assert_eq!(check(&[(0, 0, 0, "")]), (false, None));
    }

    /// The node from which a lane restarts, if it must. The metadata has it on `replicas`, with these `founders`.
    ///
    /// Each of `nodes` is `lost` or `wiped`, has `none` of the lane, has none and is a `copy`, or has a replica: its
    /// end, its voters, and perhaps `doubts`.
    fn restarts_from(replicas: &str, founders: &str, nodes: &[&str]) -> Option<i32> {
        let answer = |(node, text): (i32, &&str)| {
            let mut holdings = Holdings { id: id(node).into(), ..Holdings::default() };
            match text.split(' ').collect::<Vec<_>>()[..] {
                ["lost"] => return None,
                ["wiped"] => holdings.id = RaftId { directory: 2, ..id(node) }.into(),
                ["none"] => {}
                ["copy"] => holdings.is_copy = true,
                [end, voters, ref rest @ ..] => {
                    let (end, electorates, abstains) = (end.parse().unwrap(), electorates(voters), rest == ["doubts"]);
                    holdings.lanes.insert(0, Credentials { end, electorates, abstains, ..Credentials::default() });
                }
                _ => panic!("{text}"),
            }
            Some((NodeId(node), Ok(holdings)))
        };
        let survey = Survey::new((0..).zip(nodes).filter_map(answer).collect());
        let (replicas, founders) = (ids(replicas).iter().map(|id| id.node).collect(), ids(founders));
        let lane = LaneInfo { replicas, joining: Vec::new(), leaving: Vec::new(), cached: false, founders };
        plan_lane(&survey, &Draft::blank(Settings::default()), LaneId(0), &lane).map(|plan| plan.from.0)
    }

    #[test]
    fn a_node_that_is_alive_but_cannot_vote_makes_no_majority() {
        // Node 3 has taken the seat of node 2, and node 0 has not heard of that.
        assert_eq!(restarts_from("013", "", &["5 012", "lost", "none", "lost"]), Some(0));
        for third in ["wiped", "copy", "0 012 doubts", "4 012 doubts"] {
            assert_eq!(restarts_from("012", "", &["5 012", "lost", third]), Some(0), "{third}");
        }
        assert_eq!(restarts_from("012", "012", &["none", "lost", "0 012 doubts"]), Some(0));
        // The others would elect node 0, which cannot settle its doubt without node 4.
        let behind = "5 01234+456";
        assert_eq!(restarts_from("01234", "", &["6 01234 doubts", behind, behind, behind, "lost"]), Some(0));
    }

    #[test]
    fn a_lane_is_left_alone_if_it_has_its_votes_or_will_have_them() {
        assert_eq!(restarts_from("012", "", &["5 012", "lost", "none"]), None);
        assert_eq!(restarts_from("013", "", &["5 012", "lost", "none", "7 013"]), None);
        // The metadata is read after the survey, so it may have dropped a replica that was still voting.
        assert_eq!(restarts_from("013", "", &["5 012", "lost", "5 012", "none"]), None);
        assert_eq!(restarts_from("012", "012", &["none", "lost", "copy"]), None);
        assert_eq!(restarts_from("012", "012", &["1 012 doubts", "none", "none"]), None);
        assert_eq!(restarts_from("012", "", &["5 0 doubts", "lost", "lost"]), None);
    }

    #[test]
    fn nothing_is_planned_while_a_decommissioned_node_answers() {
        let (mut draft, ids) =
            (Draft::blank(Settings::default()), [0, 1, 2, 3].map(|it| RaftId { node: NodeId(it), directory: 1 }));
        ids.into_iter().for_each(|id| draft.set_node(NodeInfo { id: id.into(), ..NodeInfo::default() }));
        let refusal = |image: &Image, survivors: &[RaftId]| {
            let answer = |&id: &RaftId| (id.node, Ok(Holdings { id: id.into(), ..Holdings::default() }));
            let survey = Survey::new(survivors.iter().map(answer).collect());
            Plan::make(&survey, image, &[NodeId(1), NodeId(2)].into()).err()
        };
        draft.set_draining(NodeId(3), true);
        assert_eq!(refusal(&draft, &[ids[0], ids[3]]), None);

        draft.remove_node(ids[3]);
        let expected = "node 3 was decommissioned and is still running: stop it, and try again";
        assert_eq!(refusal(&draft, &[ids[0], ids[3]]).as_deref(), Some(expected));
        assert_eq!(refusal(&draft, &[ids[0]]), None);
        // A new node may have taken its id.
        assert_eq!(refusal(&draft, &[ids[0], RaftId { directory: 2, ..ids[3] }]), None);
    }
}
