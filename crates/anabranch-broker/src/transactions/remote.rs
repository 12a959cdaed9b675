//! The calls between a coordinator and the leaders of its transactions' partitions, where those are other nodes.
//!
//! Either may arrive late, or twice. The partition refuses a batch that a marker has overtaken, and a marker of an
//! attempt that it has already seen or passed.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, ProducerId};
use prost::Message;
use tokio::time::timeout;

use super::{Place, Protocol, Verdicts, markers};
use crate::lane::{Incarnation, Marker, Verified};
use crate::node::Node;
use crate::rpc::{Call, Services};

/// How long a node waits for the version of the metadata that its caller has.
const METADATA_WAIT_MAX: Duration = Duration::from_secs(1);

/// What both calls are about.
#[derive(Message)]
struct Subject {
    #[prost(int64, tag = 1)]
    producer_id: i64,
    #[prost(int32, tag = 2)]
    producer_epoch: i32,
    #[prost(message, repeated, tag = 3)]
    topics: Vec<Partitions>,
    /// In an older version, a name might mean no topic, or an earlier one.
    #[prost(uint64, tag = 4)]
    metadata_version: u64,
}

#[derive(Message)]
struct Partitions {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(int32, repeated, tag = 2)]
    indexes: Vec<i32>,
}

#[derive(Message)]
struct Admit {
    #[prost(message, required, tag = 1)]
    subject: Subject,
    #[prost(string, tag = 2)]
    transactional_id: String,
    #[prost(bool, tag = 3)]
    adds: bool,
}

#[derive(Message)]
struct Mark {
    #[prost(message, required, tag = 1)]
    subject: Subject,
    #[prost(bool, tag = 2)]
    commits: bool,
    #[prost(int32, tag = 3)]
    coordinator_epoch: i32,
    #[prost(message, required, tag = 4)]
    verified: Verified,
}

#[derive(Message)]
struct Codes {
    /// Unless it is 0, there are no others.
    #[prost(sint32, tag = 1)]
    of_all: i32,
    #[prost(sint32, repeated, tag = 2)]
    of_each: Vec<i32>,
}

impl Call for Admit {
    const SERVICE: u16 = 50;
    const WAIT_MAX: Duration = Duration::from_secs(5);
    type Response = Codes;
}

impl Call for Mark {
    const SERVICE: u16 = 51;
    const WAIT_MAX: Duration = Duration::from_secs(5);
    type Response = Codes;
}

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, answer_admit);
    services.answer(node, answer_mark);
}

pub(super) async fn admit(
    node: &Node,
    coordinator: NodeId,
    id: &str,
    producer: Incarnation,
    protocol: Protocol,
    places: &[Place],
) -> Result<Verdicts, ErrorCode> {
    let (subject, adds) = (Subject::new(node, producer, places), protocol == Protocol::New);
    let answer = node.peers.call(coordinator, &Admit { subject, transactional_id: id.to_owned(), adds }).await;
    answer.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?.verdicts(places.len())
}

pub(super) async fn write_markers(
    node: &Node,
    leader: NodeId,
    Marker { producer, commits, coordinator_epoch }: Marker,
    verified: Verified,
    places: &[Place],
) -> Verdicts {
    let subject = Subject::new(node, producer, places);
    let request = Mark { subject, commits, coordinator_epoch: coordinator_epoch.0, verified };
    let answer = node.peers.call(leader, &request).await.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER);
    answer.and_then(|codes| codes.verdicts(places.len())).unwrap_or_else(|error| vec![Err(error); places.len()])
}

async fn answer_admit(node: Arc<Node>, Admit { subject, transactional_id, adds }: Admit) -> Codes {
    let verdicts = async {
        let (producer, places) = subject.open(&node).await.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let protocol = if adds { Protocol::New } else { Protocol::Old };
        node.transactions.admit(&transactional_id, producer, protocol, places).await
    };
    verdicts.await.into()
}

async fn answer_mark(node: Arc<Node>, Mark { subject, commits, coordinator_epoch, verified }: Mark) -> Codes {
    let outcomes = async {
        let (producer, places) = subject.open(&node).await.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let marker = Marker { producer, commits, coordinator_epoch: LeaderEpoch(coordinator_epoch) };
        Ok(markers::write_markers(&node, marker, verified, &places).await)
    };
    outcomes.await.into()
}

impl Subject {
    fn new(node: &Node, producer: Incarnation, places: &[Place]) -> Self {
        let gather =
            |run: &[Place]| Partitions { topic: run[0].0.clone(), indexes: run.iter().map(|it| it.1).collect() };
        Self {
            producer_id: producer.id.0,
            producer_epoch: producer.epoch.into(),
            topics: places.chunk_by(|a, b| a.0 == b.0).map(gather).collect(),
            metadata_version: node.metadata.image().version(),
        }
    }

    /// `None` if this node's metadata stays behind the caller's.
    async fn open(self, node: &Node) -> Option<(Incarnation, Vec<Place>)> {
        let mut images = node.metadata.watch();
        let is_current = images.wait_for(|image| image.version() >= self.metadata_version);
        timeout(METADATA_WAIT_MAX, is_current).await.ok()?.ok()?;
        let places = self.topics.iter().flat_map(|it| it.indexes.iter().map(|&index| (it.topic.clone(), index)));
        Some((Incarnation { id: ProducerId(self.producer_id), epoch: self.producer_epoch as i16 }, places.collect()))
    }
}

impl Codes {
    fn verdicts(self, count: usize) -> Result<Verdicts, ErrorCode> {
        let verdict = |code: i32| if code == 0 { Ok(()) } else { Err(ErrorCode(code as i16)) };
        verdict(self.of_all)?;
        let verdicts: Verdicts = self.of_each.into_iter().map(verdict).collect();
        if verdicts.len() == count { Ok(verdicts) } else { Err(ErrorCode::UNKNOWN_SERVER_ERROR) }
    }
}

impl From<Result<Verdicts, ErrorCode>> for Codes {
    fn from(result: Result<Verdicts, ErrorCode>) -> Self {
        let code = |verdict: Result<(), ErrorCode>| i32::from(verdict.err().unwrap_or_default().0);
        match result {
            Ok(verdicts) => Self { of_all: 0, of_each: verdicts.into_iter().map(code).collect() },
            Err(error) => Self { of_all: error.0.into(), of_each: Vec::new() },
        }
    }
}
