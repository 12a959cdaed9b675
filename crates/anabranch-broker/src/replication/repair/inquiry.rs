//! Asks the other nodes about their replicas of a group, and judges what follows from their answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ServerState;
use prost::Message;

use super::Doubt;
use crate::raft_id::{RaftId, StoredId};
use crate::replication::Mesh;
use crate::replication::group::Core;
use crate::replication::messages::{Addressee, Position};
use crate::replication::types::{LogId, log_id};
use crate::rpc::Call;

/// A field number keeps its meaning for ever, here and below.
#[derive(Message)]
pub(in crate::replication) struct Inquiry {
    /// Whatever directory the node has.
    #[prost(message, required, tag = 1)]
    about: Addressee,
}

#[derive(Message)]
pub(in crate::replication) struct Answer {
    #[prost(message, required, tag = 1)]
    from: StoredId,
    /// None if the group is not open there.
    #[prost(message, optional, tag = 2)]
    testimony: Option<Testimony>,
}

impl Call for Inquiry {
    const SERVICE: u16 = 22;
    const WAIT_MAX: Duration = Duration::from_secs(1);
    const IS_URGENT: bool = true;
    type Response = Answer;
}

#[derive(Clone, Message)]
struct Testimony {
    #[prost(uint64, tag = 1)]
    term: u64,
    /// Its last entry, or its floor if that is higher.
    #[prost(message, optional, tag = 2)]
    last: Option<Position>,
    #[prost(message, repeated, tag = 3)]
    voters: Vec<StoredId>,
    #[prost(bool, tag = 4)]
    leads: bool,
    /// Whether it has lost its log, and has no floor yet.
    #[prost(bool, tag = 5)]
    is_lost: bool,
    /// Whether it is in doubt, or about to set its files aside.
    #[prost(bool, tag = 6)]
    is_unsound: bool,
    /// Whether a read has found damage in its files.
    #[prost(bool, tag = 7)]
    is_damaged: bool,
    #[prost(message, optional, tag = 9)]
    comparison: Option<Comparison>,
}

/// How a replica's state compared with that of the leader of the time.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub(crate) struct Comparison {
    /// Only those of one round were made with the same state.
    #[prost(fixed64, tag = 1)]
    pub(crate) round: u64,
    #[prost(bool, tag = 2)]
    pub(crate) agrees: bool,
}

/// What a replica does about its damage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    HandOver(RaftId),
    /// It sets its files aside.
    Leave,
}

/// The most that a replica can have promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Floor {
    pub(super) term: u64,
    pub(super) last: Option<LogId>,
}

pub(in crate::replication) async fn testify(mesh: Arc<Mesh>, inquiry: Inquiry) -> Answer {
    let testimony = async { Testimony::of(&*mesh.get(inquiry.about.group())?).await };
    Answer { from: mesh.id().into(), testimony: testimony.await }
}

impl Testimony {
    async fn of(core: &Core) -> Option<Self> {
        let (doubt, floor) = core.doubts.now();
        let is_unsound = doubt.is_some() || core.doubts.is_leaving();
        let of_raft = core.raft.with_raft_state(|state| Self {
            term: state.vote_ref().leader_id().term,
            voters: state.membership_state.effective().voter_ids().map(Into::into).collect(),
            leads: state.server_state == ServerState::Leader,
            ..Self::default()
        });
        let of_raft = of_raft.await.ok()?;
        Some(Self {
            last: core.log.last_id().map(log_id).max(floor.and_then(|floor| floor.last)).map(Into::into),
            is_lost: doubt == Some(Doubt::Lost) && floor.is_none(),
            is_unsound,
            is_damaged: core.log.damage().is_some(),
            comparison: core.applier.inspect(|machine| machine.comparison()),
            ..of_raft
        })
    }

    fn differs(&self) -> bool {
        self.comparison.is_some_and(|it| !it.agrees)
    }

    fn is_whole(&self) -> bool {
        !self.is_unsound && !self.is_damaged && !self.differs()
    }

    /// Whether it agreed with the leader from which `other` differed.
    fn contradicts(&self, other: &Self) -> bool {
        let both = self.comparison.zip(other.comparison);
        both.is_some_and(|(own, other)| own.round == other.round && own.agrees && !other.agrees)
    }

    fn last(&self) -> Option<LogId> {
        self.last.map(Into::into)
    }
}

/// What a replica knows itself, and what each node that answered has said.
pub(super) struct Hearing {
    id: RaftId,
    own: Testimony,
    others: Vec<(RaftId, Option<Testimony>)>,
}

impl Hearing {
    /// `None` if Raft has stopped.
    pub(super) async fn hold(core: &Core) -> Option<Self> {
        let (id, peers) = (core.mesh.id(), &core.mesh.peers);
        let inquiry = Inquiry { about: Addressee::new(core.group, id) };
        let nodes = peers.nodes().into_iter().filter(|&node| node != id.node);
        let answers = join_all(nodes.map(|node| peers.call(node, &inquiry))).await;
        let others = answers.into_iter().flatten().map(|answer| (answer.from.into(), answer.testimony)).collect();
        Some(Self { id, own: Testimony::of(core).await?, others })
    }

    fn all(&self) -> impl Iterator<Item = &Testimony> {
        self.others.iter().filter_map(|(_, testimony)| testimony.as_ref()).chain([&self.own])
    }

    /// As the longest log has them.
    fn voters(&self) -> BTreeSet<RaftId> {
        let informed = self.all().filter(|it| !it.voters.is_empty()).max_by_key(|it| it.last());
        informed.into_iter().flat_map(|it| &it.voters).map(|&id| id.into()).collect()
    }

    fn of(&self, replica: RaftId) -> Option<&Testimony> {
        self.others.iter().find(|(id, _)| *id == replica)?.1.as_ref()
    }

    /// `None` if this replica has to stay as it is for now. `in_sync` counts only if it leads.
    pub(super) fn remedy(&self, leader: Option<RaftId>, in_sync: &[RaftId]) -> Option<Remedy> {
        let (leader, voters) = (leader?, self.voters());
        let others = || voters.iter().copied().filter(|&voter| voter != self.id);
        let is_whole = |voter: RaftId| self.of(voter).is_some_and(Testimony::is_whole);
        let contradicts = |voter: RaftId| self.of(voter).is_some_and(|it| it.contradicts(&self.own));
        // To differ from a leader proves little, since that may be the one which is wrong.
        let is_outvoted = self.own.differs() && others().filter(|&it| contradicts(it)).count() * 2 >= voters.len();
        if leader == self.id {
            let successor = others().find(|&voter| is_whole(voter) && in_sync.contains(&voter));
            return successor.filter(|_| self.own.is_damaged || is_outvoted).map(Remedy::HandOver);
        }
        let is_worse_than_leader =
            if self.own.differs() { is_outvoted && contradicts(leader) } else { self.own.is_damaged };
        let is_spared = others().all(|voter| self.of(voter).is_some_and(|it| !it.is_unsound));
        (is_worse_than_leader && is_whole(leader) && is_spared).then_some(Remedy::Leave)
    }

    /// The floor of a replica in `doubt`, or why these answers do not give it.
    pub(super) fn floor(&self, doubt: Doubt) -> Result<Floor, String> {
        let term = self.all().map(|it| it.term).max().unwrap_or(0);
        let floor = Floor { term, last: self.all().filter_map(Testimony::last).max() };
        let voters = self.voters();
        // The leader of the latest term has all that was ever committed.
        let has_leader = self.all().any(|it| it.leads && it.term == term);
        if has_leader && doubt == Doubt::Unsynced {
            return Ok(floor);
        }
        let is_wiped = |voter: &RaftId| self.others.iter().any(|(id, _)| id.node == voter.node && id != voter);
        let others = || voters.iter().filter(|&&voter| voter != self.id);
        let silent: Vec<_> = others().filter(|&voter| self.of(*voter).is_none() && !is_wiped(voter)).collect();
        let is_majority = |count: usize| count * 2 > voters.len();
        if !voters.contains(&self.id) && is_majority(others().filter(|&&voter| self.of(voter).is_some()).count()) {
            return Ok(floor);
        }
        // Any of them may be a candidate that holds this replica's vote, or the one other that has an entry.
        if let Some(voter) = silent.first() {
            return Err(format!("node {} has not answered", voter.node));
        }
        let is_lost = |voter: &&RaftId| is_wiped(voter) || self.of(**voter).is_some_and(|it| it.is_lost);
        match others().filter(is_lost).count() + usize::from(doubt == Doubt::Lost) {
            _ if voters.is_empty() => Err("no node that answers has a log of it".into()),
            lost if is_majority(lost) && !has_leader => {
                Err("most replicas have lost their logs, so records may be lost: see `anabranch cluster recover`"
                    .into())
            }
            _ => Ok(floor),
        }
    }
}

#[cfg(test)]
mod tests {
    use anabranch_log::EntryId;
    use anabranch_protocol::NodeId;

    use super::*;

    fn id(node: i32) -> RaftId {
        RaftId { node: NodeId(node), directory: 1 }
    }

    /// Node 0 asks. Each of `answers` is `silent`, `wiped`, `lost`, or a term, an index and perhaps `leads`.
    fn check(doubt: Doubt, answers: [&str; 2], expected: Result<(u64, u64), &str>) {
        let answer = |(node, text): (i32, &str)| {
            let testimony = match text.split(' ').collect::<Vec<_>>()[..] {
                ["silent"] => return None,
                ["wiped"] => return Some((RaftId { directory: 2, ..id(node) }, None)),
                [term, index, ref rest @ ..] => {
                    let (term, voters) = (term.parse().unwrap(), (0..3).map(|node| id(node).into()).collect());
                    let last = Some(log_id(EntryId { term: 1, index: index.parse().unwrap() }).into());
                    Testimony { term, last, voters, leads: rest == ["leads"], ..Testimony::default() }
                }
                _ => Testimony { is_lost: true, ..Testimony::default() },
            };
            Some((id(node), Some(testimony)))
        };
        let others = (1..).zip(answers).filter_map(answer).collect();
        match (Hearing { id: id(0), own: Testimony::default(), others }.floor(doubt), expected) {
            (Ok(floor), Ok(expected)) => assert_eq!((floor.term, floor.last.unwrap().index), expected),
            (Err(reason), Err(expected)) => assert!(reason.contains(expected), "{reason}"),
            (floor, _) => panic!("{doubt:?} and {answers:?} give {floor:?}"),
        }
    }

    #[test]
    fn a_floor_is_the_most_that_all_the_others_know() {
        for doubt in [Doubt::Unsynced, Doubt::Copied, Doubt::Lost] {
            check(doubt, ["3 10", "2 12"], Ok((3, 12)));
            check(doubt, ["3 10", "silent"], Err("node 2 has not answered"));
        }
    }

    #[test]
    fn a_leaders_word_is_enough_only_for_a_replica_that_remembers_its_vote() {
        check(Doubt::Unsynced, ["3 10 leads", "silent"], Ok((3, 10)));
        check(Doubt::Copied, ["3 10 leads", "silent"], Err("node 2"));
        check(Doubt::Lost, ["3 10 leads", "silent"], Err("node 2"));
    }

    #[test]
    fn a_majority_that_has_lost_its_logs_goes_on_only_under_the_old_leader() {
        for other in ["lost", "wiped"] {
            check(Doubt::Lost, ["3 10", other], Err("cluster recover"));
            check(Doubt::Lost, ["3 10 leads", other], Ok((3, 10)));
            check(Doubt::Unsynced, ["3 10", other], Ok((3, 10)));
        }
        check(Doubt::Lost, ["lost", "lost"], Err("no node"));
    }

    /// What node 0 does. Each replica `agrees` or `differs` in the last round, `agreed` in an earlier one, is `damaged`
    /// or `unsound`, or has nothing to say.
    fn remedy(leader: i32, replicas: &[&str]) -> Option<Remedy> {
        let all: Vec<_> = (0..replicas.len() as i32).map(id).collect();
        let testimony = |word: &str| Testimony {
            voters: all.iter().map(|&voter| voter.into()).collect(),
            is_unsound: word == "unsound",
            is_damaged: word == "damaged",
            comparison: match word {
                "agrees" | "differs" => Some(Comparison { round: 2, agrees: word == "agrees" }),
                "agreed" => Some(Comparison { round: 1, agrees: true }),
                _ => None,
            },
            ..Testimony::default()
        };
        let others = (1..replicas.len()).map(|at| (all[at], Some(testimony(replicas[at])))).collect();
        Hearing { id: id(0), own: testimony(replicas[0]), others }.remedy(Some(id(leader)), &all)
    }

    #[test]
    fn a_follower_that_differs_leaves_only_if_enough_agreed_with_the_leader_in_the_same_round() {
        assert_eq!(remedy(1, &["differs", "agrees", "agrees"]), Some(Remedy::Leave));
        assert_eq!(remedy(1, &["differs", "agrees"]), Some(Remedy::Leave));
        for third in ["differs", "agreed", ""] {
            assert_eq!(remedy(1, &["differs", "agrees", third]), None, "{third}");
        }
        assert_eq!(remedy(1, &["differs", "", "agrees", "agrees", "agrees"]), None);
        assert_eq!(remedy(1, &["agrees", "agrees", "agrees"]), None);
    }

    #[test]
    fn a_new_leader_does_not_give_the_lane_back_to_the_one_from_which_most_differed() {
        assert_eq!(remedy(0, &["differs", "agrees", "differs"]), None);
        assert_eq!(remedy(0, &["differs", "agrees", "agrees"]), Some(Remedy::HandOver(id(1))));
    }

    #[test]
    fn a_replica_with_damaged_files_makes_way_only_for_a_whole_one() {
        assert_eq!(remedy(0, &["damaged", "damaged", ""]), Some(Remedy::HandOver(id(2))));
        assert_eq!(remedy(1, &["damaged", "", "damaged"]), Some(Remedy::Leave));
        assert_eq!(remedy(1, &["damaged", "damaged", ""]), None);
        assert_eq!(remedy(1, &["damaged", "", "unsound"]), None);
    }
}
