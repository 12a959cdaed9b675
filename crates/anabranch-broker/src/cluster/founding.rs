//! Finds out from the seeds which cluster a node is in: the one that they are in, or a new one that they found together.
//!
//! **Invariant:** a cluster is founded only when every seed has answered that it is in none. So a seed that was wiped
//! joins the others again.

use std::collections::BTreeSet;
use std::time::Duration;

use anabranch_protocol::{TopicId, Uuid};
use futures_util::future::join_all;
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, sleep};

use super::JoinError;
use crate::raft_id::RaftId;
use crate::rpc::{Charter, Greeting, Peers, RpcError};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);
/// A lone seed that was wiped has nobody to ask. It waits this long for a node of its cluster to call.
const LONE_SEED_PATIENCE: Duration = Duration::from_secs(1);
const SAME_SEEDS_HELP: &str = "give every node the same --seeds";

type Answers<'a> = Vec<(&'a str, Result<Greeting, RpcError>)>;

/// The node's cluster. If its directory names one as `stored`, the seeds are only checked against that.
pub(crate) async fn find_cluster(peers: &Peers, stored: Option<Charter>) -> Result<Charter, JoinError> {
    let own = peers.own();
    if own.address.is_none() {
        return Ok(stored.unwrap_or_else(|| charter_of([own.id].into())));
    }
    if let Some(charter) = stored {
        let answers = probe(peers, &own.seeds).await;
        check_seeds(&answers, &charter)?;
        warn_of_other_lists(&own.seeds, &answers);
        return Ok(charter);
    }
    let (began, mut reminded) = (Instant::now(), Instant::now());
    loop {
        let mut addresses = own.seeds.clone();
        addresses.extend(peers.suitor().filter(|suitor| !own.seeds.contains(suitor)));
        let answers = probe(peers, &addresses).await;
        if let Some(charter) = decide(own.id, &own.seeds, &answers)?
            && (charter.founders != [own.id.into()] || began.elapsed() >= LONE_SEED_PATIENCE)
        {
            warn_of_other_lists(&own.seeds, &answers);
            return Ok(charter);
        }
        if reminded.elapsed() >= REMINDER_INTERVAL {
            reminded = Instant::now();
            let silent =
                answers.iter().filter_map(|(seed, answer)| Some(format!("{seed}: {}", answer.as_ref().err()?)));
            tracing::info!(silent = ?Vec::from_iter(silent), "waiting until the seeds have founded a cluster");
        }
        sleep(PROBE_INTERVAL).await;
    }
}

/// Notes where the nodes among the seeds are, since the metadata may not say yet.
pub(super) async fn locate_seeds(peers: &Peers, cluster_id: &str) {
    let mut addresses = peers.own().seeds.clone();
    addresses.extend(peers.suitor());
    for (address, answer) in probe(peers, &addresses).await {
        match answer {
            Ok(greeting) if greeting.cluster_id().is_none_or(|id| id == cluster_id) => peers.hear(&greeting),
            Ok(greeting) => {
                tracing::error!(seed = address, its_cluster = greeting.cluster_id(), "a seed is of another cluster")
            }
            Err(_) => {}
        }
    }
}

async fn probe<'a>(peers: &Peers, addresses: &'a [String]) -> Answers<'a> {
    join_all(addresses.iter().map(async |address| (address.as_str(), peers.probe(address).await))).await
}

/// One seed of another cluster may be the one that is wrong, but most of them are not.
fn check_seeds(answers: &Answers, charter: &Charter) -> Result<(), JoinError> {
    let others = answers.iter().filter_map(|(_, answer)| answer.as_ref().ok()?.cluster_id());
    match Vec::from_iter(others.filter(|id| *id != charter.cluster_id))[..] {
        ref others @ [other, ..] if others.len() * 2 > answers.len() => Err(JoinError::new(
            format!(
                "the data directory is of the cluster {}, but the seeds are of the cluster {other}",
                charter.cluster_id
            ),
            "choose this node's own directory, or an empty one, with --data-dir, or correct --seeds",
        )),
        _ => Ok(()),
    }
}

/// Once there is a cluster another list harms nothing, and refusing it would keep the seeds from ever being replaced.
fn warn_of_other_lists(seeds: &[String], answers: &Answers) {
    if let Some(problem) = answers.iter().find_map(|(address, it)| difference(seeds, address, it.as_ref().ok()?)) {
        tracing::warn!("{problem}: {SAME_SEEDS_HELP}");
    }
}

/// Says how the list of the seed at `address` differs from `seeds`, if it does.
fn difference(seeds: &[String], address: &str, greeting: &Greeting) -> Option<String> {
    let is_same = greeting.seeds == seeds || (greeting.seeds.is_empty() && seeds.len() == 1);
    let (own, other) = (seeds.join(","), greeting.seeds.join(","));
    (!is_same).then(|| format!("this node's seeds are {own}, but those of the seed {address} are {other:?}"))
}

/// The cluster for a node that is in none, unless it must wait.
fn decide(own: RaftId, seeds: &[String], answers: &Answers) -> Result<Option<Charter>, JoinError> {
    let greetings: Vec<_> =
        answers.iter().filter_map(|(address, answer)| Some((*address, answer.as_ref().ok()?))).collect();
    let mut formed = greetings.iter().filter_map(|(address, greeting)| Some((address, greeting.charter.as_ref()?)));
    if let Some((first, charter)) = formed.next() {
        return match formed.find(|(_, other)| other.cluster_id != charter.cluster_id) {
            Some((second, _)) => Err(JoinError::new(
                format!("the seeds {first} and {second} are of different clusters"),
                "list only the nodes of one cluster in --seeds, and check that each runs on its own data directory",
            )),
            None => Ok(Some(charter.clone())),
        };
    }
    for (address, greeting) in &greetings {
        if let Some(problem) = difference(seeds, address, greeting) {
            return Err(JoinError::new(problem, SAME_SEEDS_HELP));
        }
        if greeting.id().node == own.node && greeting.id() != own {
            let problem = format!("the seed {address} has the node id {} too", own.node);
            return Err(JoinError::new(
                problem,
                "empty this node's directory and give it an id of its own with --node-id",
            ));
        }
    }
    let founders: BTreeSet<_> =
        greetings.iter().map(|(_, greeting)| greeting.id()).chain(seeds.is_empty().then_some(own)).collect();
    let nodes: BTreeSet<_> = founders.iter().map(|id| id.node).collect();
    let is_agreed = greetings.len() == answers.len() && nodes.len() == founders.len();
    Ok((is_agreed && founders.contains(&own)).then(|| charter_of(founders)))
}

/// Every founder comes to the same id, and no other cluster does, since each directory's id is random.
fn charter_of(founders: BTreeSet<RaftId>) -> Charter {
    let names: Vec<_> = founders.iter().map(RaftId::to_string).collect();
    let hash = digest(&SHA256, names.join(",").as_bytes());
    let bits = hash.as_ref().iter().fold(0, |bits: u128, &byte| bits << 8 | u128::from(byte));
    // Kafka spells a cluster's id as it spells a topic's. Without its first bit it cannot start with a dash.
    let cluster_id = TopicId(Uuid::from_u128(bits >> 1)).to_string();
    Charter { cluster_id, founders: founders.into_iter().map(Into::into).collect() }
}
