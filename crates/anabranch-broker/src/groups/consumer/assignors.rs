//! The two ways to share partitions among members. Members and topics are only numbers here.
//!
//! **Invariant:** each partition of a topic that has a subscriber goes to exactly one of its subscribers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// Bounds the search for moves among members whose subscriptions all differ. Past it, the shares stay less even.
const PROBES_MAX: usize = 20_000_000;

/// Partitions, each as its topic and its index.
pub(super) type Share = Vec<(usize, usize)>;

#[derive(Default)]
pub(super) struct Problem {
    /// How many partitions each topic has.
    pub(super) sizes: Vec<usize>,
    /// Each distinct set of topics, sorted.
    pub(super) subscriptions: Vec<Vec<usize>>,
    pub(super) members: Vec<Subscriber>,
}

pub(super) struct Subscriber {
    pub(super) subscription: usize,
    /// Its last share. Any of it may be gone, unsubscribed or claimed by another member too.
    pub(super) previous: Share,
}

impl Problem {
    /// For each topic, the subscriptions that have it.
    fn subscriptions_by_topic(&self) -> Vec<Vec<usize>> {
        let mut by_topic = vec![Vec::new(); self.sizes.len()];
        for (subscription, topics) in self.subscriptions.iter().enumerate() {
            topics.iter().for_each(|topic| by_topic[*topic].push(subscription));
        }
        by_topic
    }

    fn subscribes(&self, member: usize, topic: usize) -> bool {
        self.subscriptions[self.members[member].subscription].binary_search(&topic).is_ok()
    }
}

/// Cuts each topic into one run for each subscriber, so that topics of one size are split alike.
pub(super) fn range(problem: &Problem) -> Vec<Share> {
    let mut subscribers = vec![Vec::new(); problem.sizes.len()];
    for (member, subscriber) in problem.members.iter().enumerate() {
        problem.subscriptions[subscriber.subscription].iter().for_each(|topic| subscribers[*topic].push(member));
    }
    let mut shares = vec![Share::new(); problem.members.len()];
    for (topic, (&size, members)) in problem.sizes.iter().zip(subscribers).enumerate() {
        let start = |place: usize| place * (size / members.len()) + place.min(size % members.len());
        for (place, member) in members.iter().enumerate().take(size) {
            shares[*member].extend((start(place)..start(place + 1)).map(|index| (topic, index)));
        }
    }
    shares
}

/// Leaves partitions where they were, until no move of one of them would make two members more even. Among members
/// with one subscription, shares differ by one at most, and no partition moves that need not.
pub(super) fn uniform(problem: &Problem) -> Vec<Share> {
    let mut scales = Scales::new(problem);
    let mut is_placed: Vec<_> = problem.sizes.iter().map(|size| vec![false; *size]).collect();
    for (member, subscriber) in problem.members.iter().enumerate() {
        let mut previous = subscriber.previous.clone();
        previous.sort_unstable();
        for (topic, index) in previous {
            if is_placed[topic].get(index) == Some(&false) && problem.subscribes(member, topic) {
                is_placed[topic][index] = true;
                scales.give(member, topic, index);
            }
        }
    }

    // Topics with little choice go first, so that the others can even out what they cause.
    let mut topics: Vec<_> = problem.subscriptions_by_topic().into_iter().enumerate().collect();
    topics.sort_by_key(|(_, subscriptions)| subscriptions.len());
    for (topic, subscriptions) in topics {
        let mut heads: BinaryHeap<_> = subscriptions.iter().filter_map(|it| scales.head(*it)).map(Reverse).collect();
        for index in (0..problem.sizes[topic]).filter(|index| !is_placed[topic][*index]) {
            let Some(Reverse((_, member))) = heads.pop() else { break };
            scales.give(member, topic, index);
            heads.extend(scales.head(problem.members[member].subscription).map(Reverse));
        }
    }

    while scales.even_out() {}
    let flatten = |(topic, indexes): (usize, Vec<usize>)| indexes.into_iter().map(move |index| (topic, index));
    scales.shares.into_iter().map(|share| share.into_iter().flat_map(flatten).collect()).collect()
}

/// How many partitions a member has, and the member.
type Weighed = (usize, usize);

/// The members' shares, and who has least.
struct Scales<'a> {
    problem: &'a Problem,
    shares: Vec<BTreeMap<usize, Vec<usize>>>,
    loads: Vec<usize>,
    by_subscription: Vec<BTreeSet<Weighed>>,
    /// The lightest member of each subscription.
    heads: BTreeSet<Weighed>,
    /// Moves take the topics in turn, so that a newcomer gets some of each.
    next_topic: usize,
    probes: usize,
}

impl<'a> Scales<'a> {
    fn new(problem: &'a Problem) -> Self {
        let mut by_subscription = vec![BTreeSet::new(); problem.subscriptions.len()];
        for (member, subscriber) in problem.members.iter().enumerate() {
            by_subscription[subscriber.subscription].insert((0, member));
        }
        Self {
            problem,
            shares: vec![BTreeMap::new(); problem.members.len()],
            loads: vec![0; problem.members.len()],
            heads: by_subscription.iter().filter_map(|members| members.first().copied()).collect(),
            by_subscription,
            next_topic: 0,
            probes: 0,
        }
    }

    fn head(&self, subscription: usize) -> Option<Weighed> {
        self.by_subscription[subscription].first().copied()
    }

    fn give(&mut self, member: usize, topic: usize, index: usize) {
        self.shares[member].entry(topic).or_default().push(index);
        self.set_load(member, self.loads[member] + 1);
    }

    fn take(&mut self, member: usize, topic: usize) -> Option<usize> {
        let indexes = self.shares[member].get_mut(&topic)?;
        let index = indexes.pop()?;
        if indexes.is_empty() {
            self.shares[member].remove(&topic);
        }
        self.set_load(member, self.loads[member] - 1);
        Some(index)
    }

    fn set_load(&mut self, member: usize, load: usize) {
        let peers = &mut self.by_subscription[self.problem.members[member].subscription];
        if let Some(head) = peers.first() {
            self.heads.remove(head);
        }
        peers.remove(&(self.loads[member], member));
        peers.insert((load, member));
        self.heads.extend(peers.first());
        self.loads[member] = load;
    }

    /// Moves partitions away from each member, the heaviest first. Returns whether any moved.
    fn even_out(&mut self) -> bool {
        let mut givers: BinaryHeap<Weighed> = self.loads.iter().copied().zip(0..).collect();
        let mut has_moved = false;
        while let Some((_, giver)) = givers.pop() {
            let Some((taker, topic)) = self.find_move(giver) else { continue };
            let Some(index) = self.take(giver, topic) else { continue };
            self.give(taker, topic, index);
            self.next_topic = topic + 1;
            givers.push((self.loads[giver], giver));
            has_moved = true;
        }
        has_moved
    }

    /// The lightest member that is lighter by two and can take something from `giver`, and from which topic.
    fn find_move(&mut self, giver: usize) -> Option<(usize, usize)> {
        let share = &self.shares[giver];
        for &(_, taker) in self.heads.iter().take_while(|(load, _)| load + 2 <= self.loads[giver]) {
            for (&topic, _) in share.range(self.next_topic..).chain(share.range(..self.next_topic)) {
                self.probes += 1;
                if self.probes > PROBES_MAX {
                    return None;
                }
                if self.problem.subscribes(taker, topic) {
                    return Some((taker, topic));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(sizes: Vec<usize>, subscriptions: Vec<Vec<usize>>, members: impl Iterator<Item = usize>) -> Problem {
        let members = members.map(|subscription| Subscriber { subscription, previous: Share::new() }).collect();
        Problem { sizes, subscriptions, members }
    }

    fn assert_complete(problem: &Problem, shares: &[Share]) {
        let mut given = shares.concat();
        given.sort_unstable();
        let wanted = problem.members.iter().flat_map(|it| &problem.subscriptions[it.subscription]);
        let wanted = wanted.collect::<BTreeSet<_>>().into_iter();
        let all: Share = wanted.flat_map(|&topic| (0..problem.sizes[topic]).map(move |index| (topic, index))).collect();
        assert_eq!(given, all);
        for (member, share) in shares.iter().enumerate() {
            assert!(share.iter().all(|(topic, _)| problem.subscribes(member, *topic)));
        }
    }

    /// Assigns uniformly, makes that the previous assignment, and returns how many partitions left a member.
    fn reassign(problem: &mut Problem) -> usize {
        let shares = uniform(problem);
        assert_complete(problem, &shares);
        let mut moved = 0;
        for (member, share) in problem.members.iter_mut().zip(shares) {
            let kept: BTreeSet<_> = share.iter().copied().collect();
            moved += member.previous.iter().filter(|partition| !kept.contains(*partition)).count();
            member.previous = share;
        }
        moved
    }

    fn loads(problem: &Problem) -> BTreeSet<usize> {
        problem.members.iter().map(|member| member.previous.len()).collect()
    }

    #[test]
    fn range_splits_topics_of_one_size_alike() {
        let shares = range(&problem(vec![3, 3, 1], vec![vec![0, 1], vec![0, 1, 2]], 0..2));
        assert_eq!(shares, [vec![(0, 0), (0, 1), (1, 0), (1, 1)], vec![(0, 2), (1, 2), (2, 0)]]);
    }

    #[test]
    fn a_newcomer_gets_some_of_each_topic() {
        let mut problem = problem(vec![2, 2], vec![vec![0, 1]], 0..1);
        reassign(&mut problem);
        problem.members.push(Subscriber { subscription: 0, previous: Share::new() });
        assert_eq!(uniform(&problem), [[(0, 0), (1, 0)], [(0, 1), (1, 1)]]);
    }

    #[test]
    fn a_large_group_moves_only_what_it_must() {
        let mut problem = problem(vec![1000; 20], vec![(0..20).collect()], std::iter::repeat_n(0, 1000));
        reassign(&mut problem);
        assert_eq!(loads(&problem), [20].into());
        problem.members.extend((0..250).map(|_| Subscriber { subscription: 0, previous: Share::new() }));
        assert_eq!((reassign(&mut problem), loads(&problem)), (250 * 16, [16].into()));
        problem.members.drain(..50);
        assert_eq!((reassign(&mut problem), loads(&problem)), (0, [16, 17].into()));
    }

    #[test]
    fn any_subscriptions_and_any_past_give_a_complete_even_and_lasting_assignment() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes: Vec<_> = (0..5).map(|_| random.usize(1..12)).collect();
            let subscriptions = (0..3).map(|_| (0..5).filter(|_| random.bool()).collect()).collect();
            let count = random.usize(1..8);
            let mut problem = problem(sizes, subscriptions, (0..count).map(|_| random.usize(..3)));
            for member in &mut problem.members {
                member.previous = (0..random.usize(..20)).map(|_| (random.usize(..5), random.usize(..12))).collect();
            }
            assert_complete(&problem, &range(&problem));
            reassign(&mut problem);
            for giver in &problem.members {
                for (taker, lighter) in problem.members.iter().enumerate() {
                    let could_take = giver.previous.iter().any(|(topic, _)| problem.subscribes(taker, *topic));
                    assert!(!could_take || giver.previous.len() < lighter.previous.len() + 2, "seed {seed}");
                }
            }
            assert_eq!(reassign(&mut problem), 0, "seed {seed}");
        }
    }
}
