//! Finds the fewest moves that even out replicas, and then leaders, over the nodes. It knows nothing of lanes or topics.

use std::collections::BTreeMap;

use anabranch_protocol::NodeId;

#[derive(Clone, Copy, Default)]
struct Load {
    replicas: i64,
    leaders: i64,
}

/// Takes partitions out of `placed`, where they are by their replicas, and gives each with its new ones from `ring`.
/// Each step is the one that helps most, and there are at most `steps_max`.
pub(super) fn even_out<P>(
    mut placed: BTreeMap<Vec<NodeId>, Vec<P>>,
    ring: &[Vec<NodeId>],
    steps_max: usize,
) -> Vec<(P, Vec<NodeId>)> {
    let mut loads = BTreeMap::<NodeId, Load>::new();
    placed.iter().for_each(|(list, partitions)| add(&mut loads, list, partitions.len() as i64));
    let mut steps = Vec::new();
    while steps.len() < steps_max {
        let sources = placed.iter().filter(|(_, partitions)| !partitions.is_empty()).map(|(list, _)| list);
        let options = sources.flat_map(|from| ring.iter().map(move |to| (from, to)));
        let best = options.map(|(from, to)| (unevenness_added(&loads, from, to), from, to)).min();
        let Some((_, from, to)) = best.filter(|(added, _, _)| *added < (0, 0)) else { break };
        let from = from.clone();
        add(&mut loads, &from, -1);
        add(&mut loads, to, 1);
        steps.extend(placed.get_mut(&from).and_then(Vec::pop).map(|partition| (partition, to.clone())));
    }
    steps
}

fn add(loads: &mut BTreeMap<NodeId, Load>, list: &[NodeId], partitions: i64) {
    for (position, node) in list.iter().enumerate() {
        let load = loads.entry(*node).or_default();
        load.replicas += partitions;
        load.leaders += if position == 0 { partitions } else { 0 };
    }
}

/// By how much one move changes the sum of the squares of the nodes' replicas, and of their leaders.
fn unevenness_added(loads: &BTreeMap<NodeId, Load>, from: &[NodeId], to: &[NodeId]) -> (i64, i64) {
    let change = |from: &[NodeId], to: &[NodeId], count: fn(Load) -> i64| {
        let count = |node: &NodeId| count(loads.get(node).copied().unwrap_or_default());
        let gained: i64 = to.iter().filter(|node| !from.contains(node)).map(|node| 2 * count(node) + 1).sum();
        let lost: i64 = from.iter().filter(|node| !to.contains(node)).map(|node| 2 * count(node) - 1).sum();
        gained - lost
    };
    (change(from, to, |load| load.replicas), change(&from[..1], &to[..1], |load| load.leaders))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(digits: &str) -> Vec<NodeId> {
        digits.bytes().map(|digit| NodeId((digit - b'0').into())).collect()
    }

    /// How many partitions go to each list of `ring`.
    fn moved(placed: &[(&str, usize)], ring: &[&str]) -> Vec<usize> {
        let placed = placed.iter().map(|&(digits, count)| (list(digits), vec![(); count])).collect();
        let ring: Vec<_> = ring.iter().map(|digits| list(digits)).collect();
        let steps = even_out(placed, &ring, usize::MAX);
        ring.iter().map(|list| steps.iter().filter(|(_, to)| to == list).count()).collect()
    }

    #[test]
    fn a_new_node_gets_its_share_and_nothing_else_moves() {
        assert_eq!(moved(&[("0", 9)], &["0", "1", "2"]), [0, 3, 3]);
        assert_eq!(moved(&[("0", 4), ("1", 4), ("2", 4)], &["0", "1", "2", "3"]), [0, 0, 0, 3]);
        assert_eq!(moved(&[("012", 4), ("120", 4), ("201", 4)], &["012", "123", "230", "301"]), [0, 3, 3, 3]);
        assert_eq!(moved(&[("0", 1), ("1", 1)], &["0", "1", "2"]), [0, 0, 0]);
        assert_eq!(moved(&[("012", 2), ("120", 1), ("201", 1)], &["012", "120", "201"]), [0, 0, 0]);
    }
}
