//! How a group's leader shares partitions among the members.
//!
//! **Invariant:** a partition goes to at most one member, and only to one that subscribes to its topic.
//! **Invariant:** the cooperative assignor gives nobody a partition that another member still claims.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::TopicPartition;

/// A way to share partitions in a group. The names on the wire are those of Java and librdkafka, so their consumers
/// can be in the same group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each member gets consecutive partitions of each topic, so topics of equal size line up.
    Range,
    /// Partitions are dealt out one at a time, across all topics.
    RoundRobin,
    /// Balances with as few moves as it can. If this is the only assignor, partitions that stay are read throughout
    /// a rebalance.
    CooperativeSticky,
}

/// What the leader knows of a member.
#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub(super) id: String,
    pub(super) instance_id: Option<String>,
    pub(super) topics: BTreeSet<Arc<str>>,
    pub(super) owned: Vec<TopicPartition>,
    /// The generation in which the member came by `owned`.
    pub(super) generation: i32,
}

/// The number of partitions of each topic that exists.
pub(super) type PartitionCounts = BTreeMap<Arc<str>, i32>;

impl Assignor {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// The partitions of each member, in the order of `members`.
    pub(super) fn assign(self, members: &[Member], topics: &PartitionCounts) -> Vec<Vec<TopicPartition>> {
        // A static member's id changes at each restart, so its instance id gives it its place.
        let mut order: Vec<usize> = (0..members.len()).collect();
        order.sort_by_key(|&at| (members[at].instance_id.is_none(), &members[at].instance_id, &members[at].id));
        let topics: Vec<Topic> = topics
            .iter()
            .map(|(name, &count)| {
                let readers = order.iter().copied().filter(|&at| members[at].topics.contains(name)).collect();
                Topic { name, count, readers }
            })
            .filter(|topic| !topic.readers.is_empty())
            .collect();
        let mut shares = vec![Vec::new(); members.len()];
        match self {
            Self::Range => range(&topics, &mut shares),
            Self::RoundRobin => round_robin(&topics, &order, &mut shares),
            Self::CooperativeSticky => cooperative_sticky(&topics, members, &mut shares),
        }
        shares.iter_mut().for_each(|share| share.sort());
        shares
    }
}

struct Topic<'a> {
    name: &'a Arc<str>,
    count: i32,
    /// The members that subscribe to it; never empty.
    readers: Vec<usize>,
}

impl Topic<'_> {
    fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.count).map(|index| TopicPartition::new(self.name.clone(), index))
    }
}

fn range(topics: &[Topic], shares: &mut [Vec<TopicPartition>]) {
    for topic in topics {
        let (each, extra) = (topic.count as usize / topic.readers.len(), topic.count as usize % topic.readers.len());
        let mut partitions = topic.partitions();
        for (rank, &reader) in topic.readers.iter().enumerate() {
            shares[reader].extend(partitions.by_ref().take(each + usize::from(rank < extra)));
        }
    }
}

fn round_robin(topics: &[Topic], order: &[usize], shares: &mut [Vec<TopicPartition>]) {
    let mut turns = order.iter().cycle();
    for topic in topics {
        let readers: BTreeSet<_> = topic.readers.iter().collect();
        for (partition, &reader) in topic.partitions().zip(turns.by_ref().filter(|at| readers.contains(at))) {
            shares[reader].push(partition);
        }
    }
}

/// Who says that it owns a partition.
#[derive(Clone, Copy)]
struct Claim {
    generation: i32,
    /// `None` if several members of that generation do.
    member: Option<usize>,
}

fn claims(members: &[Member]) -> BTreeMap<&TopicPartition, Claim> {
    let mut claims = BTreeMap::new();
    for (at, member) in members.iter().enumerate() {
        let own = Claim { generation: member.generation, member: Some(at) };
        for partition in &member.owned {
            let claim = claims.entry(partition).or_insert(own);
            if own.generation > claim.generation {
                *claim = own;
            } else if own.generation == claim.generation && claim.member != own.member {
                claim.member = None;
            }
        }
    }
    claims
}

/// The partitions that one member is to get, by topic. Those that it owns already come first, and so move last.
#[derive(Clone, Default)]
struct Hand {
    by_topic: BTreeMap<usize, Vec<TopicPartition>>,
    load: usize,
}

impl Hand {
    fn add(&mut self, topic: usize, partition: TopicPartition) {
        self.by_topic.entry(topic).or_default().push(partition);
        self.load += 1;
    }
}

fn cooperative_sticky(topics: &[Topic], members: &[Member], shares: &mut [Vec<TopicPartition>]) {
    let claims = claims(members);
    let owner = |partition: &TopicPartition| claims.get(partition).and_then(|claim| claim.member);
    let lightest =
        |hands: &[Hand], topic: usize| topics[topic].readers.iter().copied().min_by_key(|&at| hands[at].load);

    let mut hands = vec![Hand::default(); members.len()];
    let mut free = Vec::new();
    for (index, topic) in topics.iter().enumerate() {
        for partition in topic.partitions() {
            match owner(&partition).filter(|&at| members[at].topics.contains(topic.name)) {
                Some(at) => hands[at].add(index, partition),
                None => free.push((index, partition)),
            }
        }
    }
    // Partitions with few possible owners are placed first, while those owners have room.
    free.sort_by_key(|(topic, _)| topics[*topic].readers.len());
    for (topic, partition) in free {
        if let Some(at) = lightest(&hands, topic) {
            hands[at].add(topic, partition);
        }
    }

    // Each move lowers the sum of the squared loads, so this ends.
    let mut donors: Vec<usize> = (0..members.len()).collect();
    loop {
        donors.sort_by_key(|&at| std::cmp::Reverse(hands[at].load));
        let step = donors.iter().find_map(|&from| {
            let moves = hands[from].by_topic.iter().filter_map(|(&topic, partitions)| {
                let owned = owner(partitions.last()?) == Some(from);
                let to = lightest(&hands, topic).filter(|&to| hands[to].load + 1 < hands[from].load)?;
                Some((owned, hands[to].load, topic, from, to))
            });
            moves.min()
        });
        let Some((_, _, topic, from, to)) = step else { break };
        let Some(partition) = hands[from].by_topic.get_mut(&topic).and_then(Vec::pop) else { break };
        hands[from].load -= 1;
        hands[to].add(topic, partition);
    }

    // A partition that changes hands goes to nobody for now. Its owner gives it up and rejoins, which frees it.
    for (at, hand) in hands.into_iter().enumerate() {
        let safe = |partition: &TopicPartition| claims.get(partition).is_none_or(|claim| claim.member == Some(at));
        shares[at].extend(hand.by_topic.into_values().flatten().filter(safe));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: &str, topics: &[&str]) -> Member {
        Member { id: id.into(), topics: topics.iter().map(|&topic| topic.into()).collect(), ..Member::default() }
    }

    fn owning(member: Member, generation: i32, indexes: &[i32]) -> Member {
        Member { generation, owned: indexes.iter().map(|&index| TopicPartition::new("a", index)).collect(), ..member }
    }

    #[track_caller]
    fn check(assignor: Assignor, members: &[Member], topics: &[(&str, i32)], expected: &[&str]) {
        let topics = topics.iter().map(|&(name, count)| (name.into(), count)).collect();
        let show = |share: &Vec<TopicPartition>| share.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        assert_eq!(assignor.assign(members, &topics).iter().map(show).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn range_lines_up_topics_and_gives_the_remainder_to_the_first() {
        let members = [member("y", &["a", "b"]), member("x", &["a", "b", "missing"])];
        check(Assignor::Range, &members, &[("a", 3), ("b", 3)], &["a-2 b-2", "a-0 a-1 b-0 b-1"]);
    }

    #[test]
    fn a_static_member_keeps_its_place_whatever_its_member_id() {
        let fixed = |id, instance: &str| Member { instance_id: Some(instance.into()), ..member(id, &["a"]) };
        check(Assignor::Range, &[fixed("z", "1"), fixed("x", "2")], &[("a", 2)], &["a-0", "a-1"]);
    }

    #[test]
    fn round_robin_deals_across_topics_and_skips_who_does_not_subscribe() {
        let members = [member("x", &["a", "b"]), member("y", &["a", "b"]), member("z", &["b"])];
        check(Assignor::RoundRobin, &members, &[("a", 3), ("b", 3)], &["a-0 a-2 b-2", "a-1 b-0", "b-1"]);
    }

    #[test]
    fn a_partition_changes_hands_in_two_rounds() {
        let (old, new) = (member("x", &["a"]), member("y", &["a"]));
        let first = [owning(old.clone(), 1, &[0, 1, 2, 3]), new.clone()];
        check(Assignor::CooperativeSticky, &first, &[("a", 4)], &["a-0 a-1", ""]);
        check(Assignor::CooperativeSticky, &[owning(old, 2, &[0, 1]), new], &[("a", 4)], &["a-0 a-1", "a-2 a-3"]);
    }

    #[test]
    fn the_later_generation_wins_a_disputed_partition_and_a_tie_goes_to_nobody() {
        let (x, y) = (member("x", &["a"]), member("y", &["a"]));
        let stale = [owning(x.clone(), 1, &[0]), owning(y.clone(), 2, &[0])];
        check(Assignor::CooperativeSticky, &stale, &[("a", 2)], &["a-1", "a-0"]);
        check(Assignor::CooperativeSticky, &[owning(x, 2, &[0]), owning(y, 2, &[0])], &[("a", 1)], &["", ""]);
    }

    #[test]
    fn sticky_rounds_never_overlap_and_settle_complete_and_balanced() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names = ["a", "b", "c"];
            let topics: PartitionCounts = names.iter().map(|&name| (name.into(), random.i32(1..12))).collect();
            let uniform = random.bool();
            let mut members: Vec<Member> = Vec::new();
            for id in 0..10 {
                if members.len() > 1 && random.u8(..3) == 0 {
                    members.remove(random.usize(..members.len()));
                } else {
                    let wanted: Vec<_> = names.into_iter().filter(|_| uniform || random.bool()).collect();
                    members.push(member(&id.to_string(), &wanted));
                }
                let mut rounds = 0;
                loop {
                    rounds += 1;
                    assert!(rounds <= if uniform { 2 } else { 5 }, "seed {seed}");
                    let shares = Assignor::CooperativeSticky.assign(&members, &topics);
                    for (at, share) in shares.iter().enumerate() {
                        let mut others = members.iter().enumerate().filter(|(other, _)| *other != at);
                        assert!(others.all(|(_, other)| other.owned.iter().all(|p| !share.contains(p))), "seed {seed}");
                    }
                    let mut revoked = false;
                    for (member, share) in members.iter_mut().zip(shares) {
                        revoked |= member.owned.iter().any(|partition| !share.contains(partition));
                        member.owned = share;
                    }
                    if !revoked {
                        break;
                    }
                }
                for (name, &count) in &topics {
                    let readers = || members.iter().filter(|member| member.topics.contains(name));
                    let Some(lightest) = readers().map(|member| member.owned.len()).min() else { continue };
                    for index in 0..count {
                        let partition = TopicPartition::new(name.clone(), index);
                        let owners: Vec<_> = readers().filter(|member| member.owned.contains(&partition)).collect();
                        assert_eq!(owners.len(), 1, "seed {seed}: {partition}");
                        assert!(owners[0].owned.len() <= lightest + 1, "seed {seed}: {partition} could move");
                    }
                }
            }
        }
    }
}
