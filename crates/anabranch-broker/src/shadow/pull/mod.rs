//! Copies a link's records into the partitions that this node leads, with one [worker] for each broker of the source.
//!
//! This file only decides which worker has which partition. It may be wrong about that without harm: a worker [checks]
//! each partition with its broker, and a lane takes only what goes on from its own end.

pub(super) mod checks;
mod flow;
mod session;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anabranch_protocol::{NodeId, Offset, TopicId};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::worker::Worker;
use super::tasks::{Round, Setback};
use super::{Running, topics_of, until};
use crate::metadata::ShadowTopic;
use crate::node::Node;
use crate::partitions::Partition;

const BACKOFF_MAX: Duration = Duration::from_secs(3);
/// Under a limit on bandwidth, a fetch asks for this fraction of a second's worth.
const FETCHES_PER_SECOND: u64 = 10;

/// What this node has heard of one of the source's partitions.
#[derive(Clone, Default)]
pub(super) struct Pulse {
    pub(super) source_end: Option<Offset>,
    /// When the source last had nothing more to give.
    pub(super) caught_up_ms: Option<i64>,
    /// Why it is not being copied now.
    pub(super) trouble: Option<String>,
}

pub(super) type Pulses = Mutex<HashMap<(TopicId, i32), Arc<Mutex<Pulse>>>>;

/// A topic's name and a partition.
type Key = (Arc<str>, i32);

/// A partition that this node is to copy into.
#[derive(Clone)]
struct Target {
    key: Key,
    shadow: Arc<ShadowTopic>,
    partition: Partition,
    pulse: Arc<Mutex<Pulse>>,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.partition.is_same(&other.partition) && self.shadow.generation == other.shadow.generation
    }
}

/// What a link's workers on this node share.
struct Shared {
    node: Arc<Node>,
    running: Arc<Running>,
    /// Asks for the source's leaders to be looked up again.
    doubt: Notify,
    /// This node's part of the link's limit, or 0.
    bytes_per_second: AtomicU64,
    /// When the bytes fetched so far are paid for.
    paid_at: Mutex<Instant>,
}

impl Shared {
    fn backoff(&self, failures: u32) -> Duration {
        let first = Duration::from_millis(self.running.spec.client.retry_backoff_ms.into());
        first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(BACKOFF_MAX.max(first))
    }

    fn fetch_bytes_max(&self) -> u32 {
        let asked = self.running.spec.client.fetch_max_bytes;
        match self.bytes_per_second.load(Ordering::Relaxed) {
            0 => asked,
            rate => rate.div_ceil(FETCHES_PER_SECOND).min(asked.into()) as u32,
        }
    }

    /// How long to wait, having fetched `bytes`.
    fn charge(&self, bytes: usize) -> Duration {
        let rate = self.bytes_per_second.load(Ordering::Relaxed);
        if rate == 0 {
            return Duration::ZERO;
        }
        let (mut paid_at, now) = (self.paid_at.lock(), Instant::now());
        *paid_at = now.max(*paid_at) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        *paid_at - now
    }

    /// Also gives this node as much of the limit as it has of the partitions.
    fn targets(&self) -> Vec<Target> {
        let (image, spec) = (self.node.metadata.image(), &self.running.spec);
        let mut pulses = self.running.pulses.lock();
        pulses.retain(|(topic, _), _| image.shadows().is_copy(*topic));
        let runs = image.shadows().link(&spec.name).is_some_and(|link| !link.paused);
        let (mut targets, mut total) = (Vec::new(), 0);
        for (topic, shadow) in topics_of(&image, &spec.name).filter(|(_, shadow)| runs && shadow.is_following()) {
            total += topic.partition_count() as u64;
            targets.extend((0..topic.partition_count()).filter_map(|index| {
                let partition = self.node.partitions.leader(topic, index).ok()?;
                let is_ready = partition.state().shadowing.is_copy_of(shadow.generation);
                let pulse = pulses.entry((topic.id, index)).or_default().clone();
                is_ready.then(|| Target { key: (topic.name.clone(), index), shadow: shadow.clone(), partition, pulse })
            }));
        }
        let share = spec.client.max_bytes_per_second.saturating_mul(targets.len() as u64).div_ceil(total.max(1));
        self.bytes_per_second.store(share, Ordering::Relaxed);
        targets
    }

    /// The source's leader of each of `targets`, or why it has none.
    async fn locate(&self, targets: &[Target]) -> Result<BTreeMap<Key, Result<NodeId, String>>, Setback> {
        let Round { link, source, .. } = self.running.round(&self.node).await?;
        let listed = source.topics(&link, Some(names(targets.iter()))).await?;
        let leader = |Target { key: (name, index), .. }: &Target| {
            let partition = checks::find(listed.get(&**name), *index)?;
            partition.leader_id.known().ok_or_else(|| "the source's partition has no leader".to_owned())
        };
        let recreated = targets.iter().filter_map(|target| {
            let reason = super::topic_sync::check_identity(&target.shadow, listed.get(&*target.key.0)?).err()?;
            Some((target.shadow.clone(), reason))
        });
        checks::fault(&self.node, &recreated.collect::<Vec<_>>()).await?;
        Ok(targets.iter().map(|target| (target.key.clone(), leader(target))).collect())
    }
}

/// The topics of `targets`, in which each topic's partitions lie together.
fn names<'a>(targets: impl Iterator<Item = &'a Target>) -> Vec<&'a str> {
    let mut names: Vec<_> = targets.map(|target| &*target.key.0).collect();
    names.dedup();
    names
}

/// The workers, each with the means to give it other partitions.
#[derive(Default)]
struct Crew(BTreeMap<NodeId, (watch::Sender<Vec<Target>>, AbortOnDropHandle<()>)>);

impl Crew {
    fn assign(&mut self, shared: &Arc<Shared>, targets: &[Target], leaders: &BTreeMap<Key, Result<NodeId, String>>) {
        let mut shares = BTreeMap::<NodeId, Vec<Target>>::new();
        for target in targets {
            match leaders.get(&target.key) {
                Some(Ok(leader)) => shares.entry(*leader).or_default().push(target.clone()),
                Some(Err(reason)) => target.pulse.lock().trouble = Some(reason.clone()),
                None => {}
            }
        }
        self.0.retain(|broker, _| shares.contains_key(broker));
        for (broker, share) in shares {
            let (sender, _) = self.0.entry(broker).or_insert_with(|| {
                let (sender, receiver) = watch::channel(Vec::new());
                (sender, AbortOnDropHandle::new(tokio::spawn(Worker::new(shared.clone(), broker, receiver).run())))
            });
            if *sender.borrow() != share {
                sender.send_replace(share);
            }
        }
    }
}

/// Runs for ever.
pub(super) async fn run(node: &Arc<Node>, running: &Arc<Running>) {
    let (doubt, bytes_per_second, paid_at) = (Notify::new(), AtomicU64::new(0), Mutex::new(Instant::now()));
    let shared = Arc::new(Shared { node: node.clone(), running: running.clone(), doubt, bytes_per_second, paid_at });
    let age_max = Duration::from_millis(running.spec.client.metadata_max_age_ms.into());
    let (mut crew, mut leaders, mut targets) = (Crew::default(), BTreeMap::new(), shared.targets());
    loop {
        crew.assign(&shared, &targets, &leaders);
        let follow_leaders = async {
            let mut failures = 0u32;
            while !targets.is_empty() {
                let is_complete = match shared.locate(&targets).await {
                    Ok(found) => {
                        leaders = found;
                        crew.assign(&shared, &targets, &leaders);
                        leaders.values().all(Result::is_ok)
                    }
                    Err(setback) => {
                        let unled = targets.iter().filter(|it| !matches!(leaders.get(&it.key), Some(Ok(_))));
                        unled.for_each(|target| target.pulse.lock().trouble = Some(setback.to_string()));
                        false
                    }
                };
                failures = if is_complete { 0 } else { failures.saturating_add(1) };
                sleep(shared.backoff(failures)).await;
                if is_complete {
                    // Either is a reason to look again.
                    let _ = tokio::time::timeout(age_max, shared.doubt.notified()).await;
                }
            }
            std::future::pending().await
        };
        let changed = until(node, || Some(shared.targets()).filter(|current| *current != targets));
        let next = tokio::select! {
            next = follow_leaders => next,
            next = changed => next,
        };
        targets = next;
    }
}
