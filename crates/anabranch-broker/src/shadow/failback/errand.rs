//! What a failback asks of a partition's leader.
//!
//! **Invariant:** an errand that is repeated, or comes late, does no harm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::Offset;
use anabranch_protocol::batch::Batches;
use bytes::Bytes;
use prost::{Message, Oneof};
use tokio::time::timeout;

use super::stranded::Sorter;
use crate::blocking;
use crate::lane::{AppendError, Change, Cut, Fingerprint, Haul, Parting, Watermarks};
use crate::metadata::Topic;
use crate::node::Node;
use crate::partitions::{Partition, ShadowSteps};
use crate::rpc::Call;
use crate::stored::StoredTopicId;

const READ_BYTES_MAX: usize = 1 << 20;

/// A field number keeps its meaning for ever.
#[derive(Clone, Message)]
pub(crate) struct Errand {
    #[prost(message, required, tag = 1)]
    topic: StoredTopicId,
    #[prost(int32, tag = 2)]
    index: i32,
    /// That of the copy that the topic becomes, or 0 for a dry run.
    #[prost(uint64, tag = 3)]
    generation: u64,
    #[prost(oneof = "Job", tags = "4, 5, 6, 7, 8")]
    job: Option<Job>,
}

impl Call for Errand {
    const SERVICE: u16 = 80;
    const WAIT_MAX: Duration = Duration::from_secs(15);
    type Response = Answer;
}

#[derive(Clone, Oneof)]
pub(super) enum Job {
    /// Fences it, and fails until no transaction is open and it has become a copy.
    #[prost(message, tag = 4)]
    Freeze(()),
    #[prost(message, tag = 5)]
    Gather(Gather),
    /// For a topic of stranded records. Without a batch, it only asks how far that has come.
    #[prost(message, tag = 6)]
    Keep(Keep),
    #[prost(message, tag = 7)]
    Cut(Cut),
    /// For the topic of groups' offsets.
    #[prost(message, tag = 8)]
    Clamp(Clamp),
}

#[derive(Clone, Message)]
pub(super) struct Gather {
    #[prost(message, required, tag = 1)]
    pub(super) parting: Parting,
    #[prost(int64, tag = 2)]
    pub(super) from: i64,
}

#[derive(Clone, Message)]
pub(super) struct Keep {
    #[prost(message, required, tag = 1)]
    pub(super) haul: Haul,
    #[prost(bytes = "bytes", tag = 2)]
    pub(super) batch: Bytes,
}

#[derive(Clone, Message)]
pub(super) struct Clamp {
    /// By the topic's name.
    #[prost(btree_map = "string, message", tag = 1)]
    pub(super) limits: BTreeMap<String, Limits>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Limits {
    #[prost(int64, repeated, tag = 1)]
    pub(super) offsets: Vec<i64>,
}

#[derive(Clone, Message)]
pub(crate) struct Answer {
    #[prost(string, optional, tag = 1)]
    failure: Option<String>,
    /// The partition's, after a gathering or a cut.
    #[prost(int64, tag = 2)]
    pub(super) end: i64,
    /// Where to go on gathering, and the records that were gathered or have been kept so far.
    #[prost(int64, tag = 3)]
    pub(super) next: i64,
    #[prost(uint64, tag = 4)]
    pub(super) records: u64,
    #[prost(bytes = "bytes", tag = 5)]
    pub(super) batch: Bytes,
    #[prost(int64, tag = 6)]
    pub(super) shared_below: i64,
    #[prost(bool, tag = 7)]
    pub(super) can_keep: bool,
    #[prost(uint64, tag = 8)]
    pub(super) open_transactions: u64,
}

/// Has the leader of partition `index` do `job`.
pub(super) async fn send(node: &Node, topic: &Topic, index: i32, generation: u64, job: Job) -> Result<Answer, String> {
    let failed = |cause: String| format!("{}-{index}: {cause}", topic.name);
    let leader = node.leader_of(topic, index).ok_or_else(|| failed("it has no leader".into()))?;
    let errand = Errand { topic: topic.id.into(), index, generation, job: Some(job) };
    let mut answer = node.peers.call(leader, &errand).await.map_err(|error| failed(error.to_string()))?;
    answer.failure.take().map(failed).map_or(Ok(answer), Err)
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) async fn answer(node: Arc<Node>, errand: Errand) -> Answer {
    let failed = |failure: Failure| Answer { failure: Some(failure.to_string()), ..Answer::default() };
    run(&node, errand).await.unwrap_or_else(failed)
}

async fn run(node: &Node, Errand { topic, index, generation, job }: Errand) -> Result<Answer, Failure> {
    let image = node.metadata.image();
    let topic = image.topic_by_id(topic.get()).ok_or("its leader does not know the topic yet")?;
    let partition = node.partitions.leader(topic, index).map_err(|code| code.to_string())?;
    match job.ok_or("its leader has an older release")? {
        Job::Freeze(()) => freeze(&partition, generation).await,
        Job::Gather(Gather { parting, from }) => {
            let shared_below = partition.state().shared_below(&parting);
            let sorter = Sorter { topic: topic.name.clone(), index, parting, shared_below };
            let found = gather(&partition, generation, sorter, Offset(from)).await?;
            // A replica that has moved away reads as empty, and its records would be passed over.
            let has_stayed = node.partitions.leader(topic, index).is_ok_and(|now| now.is_same(&partition));
            if has_stayed { Ok(found) } else { Err("it moved while it was read".into()) }
        }
        Job::Keep(Keep { haul, batch }) => {
            if !batch.is_empty() {
                let others_have_room = topic.lane(index).is_some_and(|lane| node.has_room_for(lane));
                if !(others_have_room && node.partitions.admits(batch.len(), &image)) {
                    return Err(AppendError::DiskFull.into());
                }
                step(&partition, generation, Change::Rescue(haul), vec![batch]).await?;
            }
            let rescued = partition.state().rescued_in(generation);
            Ok(Answer { next: rescued.next, records: rescued.records, ..Answer::default() })
        }
        Job::Cut(cut) => cut_back(&partition, generation, cut).await,
        Job::Clamp(job) => clamp(node, index, job).await,
    }
}

async fn step(partition: &Partition, generation: u64, change: Change, batches: Vec<Bytes>) -> Result<(), AppendError> {
    let mut steps = ShadowSteps::default();
    steps.push(partition, generation, change, batches);
    steps.submit().await.into_iter().collect()
}

async fn freeze(partition: &Partition, generation: u64) -> Result<Answer, Failure> {
    let is_due = {
        let state = partition.state();
        state.shadowing.generation < generation && !(state.shadowing.fenced && state.has_open_transaction())
    };
    if is_due {
        step(partition, generation, Change::Freeze(()), Vec::new()).await?;
    }
    let state = partition.state();
    match state.open_transactions().first() {
        _ if state.shadowing.is_copy_of(generation) => Ok(Answer::default()),
        Some(open) => {
            let (producer, offset) = (open.producer_id, open.first_offset);
            Err(format!("waiting for the transaction of producer {producer}, open since offset {offset}, to end")
                .into())
        }
        None => Err("its last transaction has just ended".into()),
    }
}

async fn gather(partition: &Partition, generation: u64, sorter: Sorter, from: Offset) -> Result<Answer, Failure> {
    let (Watermarks { start, end, .. }, forgotten) = (partition.watermarks(), partition.last_forgotten_abort());
    let from = sorter.seek(from.max(start)).min(end);
    let batches = partition.read(from, READ_BYTES_MAX).await.map_err(|code| code.to_string())?;
    let reached = Batches::new(batches.clone()).flatten().last().map(|last| last.last_offset().next());
    let (aborted, answer) = {
        let state = partition.state();
        let is_frozen = generation == 0 || (state.shadowing.is_copy_of(generation) && !state.shadowing.is_cut);
        // The batches may be older than the list, and hold records that it no longer names.
        if !is_frozen || state.last_forgotten_abort() != forgotten {
            return Err("it changed while it was read".into());
        }
        let answer = Answer {
            end: end.0,
            next: end.0,
            shared_below: sorter.shared_below.0,
            can_keep: state.can_keep(&sorter.parting),
            open_transactions: state.open_transactions().len() as u64,
            ..Answer::default()
        };
        (state.aborted_in(from..reached.unwrap_or(from)), answer)
    };
    if batches.is_empty() {
        return Ok(answer);
    }
    let sorted = blocking::run(move || sorter.sort(batches, from, &aborted).map_err(|error| error.to_string())).await?;
    let batch = if generation == 0 { Bytes::new() } else { sorted.batch };
    Ok(Answer { next: sorted.next.0, records: sorted.records, batch, ..answer })
}

async fn clamp(node: &Node, index: i32, Clamp { limits }: Clamp) -> Result<Answer, Failure> {
    // One from a controller that has been replaced would take back groups that have gone on since.
    timeout(Errand::WAIT_MAX, node.metadata.catch_up()).await.map_err(|_| "its leader reaches no controller")?;
    let image = node.metadata.image();
    let is_failing_back = |name: &str| image.topic(name).is_some_and(|it| image.shadows().is_failing_back(it.id));
    if let Some(name) = limits.keys().find(|name| !is_failing_back(name)) {
        return Err(format!("{name} is no longer failing back").into());
    }
    let limits = limits.into_iter().map(|(name, limits)| (name, limits.offsets)).collect();
    node.groups.clamp(index, limits).await.map_err(|code| code.to_string())?;
    Ok(Answer::default())
}

async fn cut_back(partition: &Partition, generation: u64, mut cut: Cut) -> Result<Answer, Failure> {
    let (Watermarks { start, end, .. }, last) = (partition.watermarks(), Offset(cut.parting.offset - 1));
    if !cut.anew && (start..end).contains(&last) {
        let batches = partition.read(last, 0).await.map_err(|code| code.to_string())?;
        cut.witness = Batches::new(batches).flatten().next().map(|batch| Fingerprint::of(&batch));
    }
    step(partition, generation, Change::Cut(cut), Vec::new()).await?;
    Ok(Answer { end: partition.watermarks().end.0, ..Answer::default() })
}
