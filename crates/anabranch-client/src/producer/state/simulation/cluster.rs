//! Brokers and connections that do what the producer asks, one small step at a time, and go wrong on demand.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::batch::Batch;
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, TopicId};

use super::coordinator::Coordinator;
use super::log::Log;
use crate::RequestError;
use crate::cluster::{Metadata, PartitionInfo, TopicMetadata};
use crate::producer::batch::Stamp;
use crate::producer::config::ProducerConfig;
use crate::producer::delivery::Ack;
use crate::producer::queue::Outcome;
use crate::producer::state::{Action, Request, State};
use crate::producer::transaction::machine::Call;

pub(super) const TOPIC: &str = "t";
pub(super) const PARTITIONS: usize = 3;
pub(super) const NODES: usize = 3;

/// A request as a broker gets it: a batch for each of some partitions.
type Batches = Vec<(usize, Batch)>;

struct Flight {
    request: Request,
    batches: Batches,
    /// Known once the broker has served it, or the connection has broken.
    outcomes: Option<Vec<Outcome>>,
}

#[derive(Default)]
struct Node {
    is_down: bool,
    is_connecting: bool,
    is_connected: bool,
    flights: VecDeque<Flight>,
    /// Requests of broken connections, which the broker may still serve.
    strays: VecDeque<Batches>,
}

pub(super) struct Cluster {
    pub(super) logs: [Log; PARTITIONS],
    /// One in this many batches gets an error that passes, and one in this many an error that is final. 0 is none.
    pub(super) error_odds: (u32, u32),
    pub(super) batch_bytes_max: usize,
    nodes: [Node; NODES],
    /// Each partition's leaders so far. The index is the epoch.
    leaders: [Vec<usize>; PARTITIONS],
    topic_id: TopicId,
    asked_topics: Option<Vec<Arc<str>>>,
    is_id_asked: bool,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) asked_coordinator: Option<Call>,
}

pub(super) fn one_in(odds: u32) -> bool {
    odds != 0 && fastrand::u32(..odds) == 0
}

fn unreachable() -> RequestError {
    RequestError::Unreachable { address: String::new(), cause: String::new() }
}

impl Cluster {
    pub(super) fn new() -> Self {
        Self {
            logs: Default::default(),
            error_odds: (0, 0),
            batch_bytes_max: usize::MAX,
            nodes: Default::default(),
            leaders: std::array::from_fn(|_| vec![fastrand::usize(..NODES)]),
            topic_id: TopicId::random(),
            asked_topics: None,
            is_id_asked: false,
            coordinator: None,
            asked_coordinator: None,
        }
    }

    pub(super) fn take(&mut self, action: Action, config: &ProducerConfig) {
        match action {
            Action::FetchMetadata(names) => assert!(self.asked_topics.replace(names).is_none()),
            Action::FetchProducerId => assert!(!std::mem::replace(&mut self.is_id_asked, true)),
            Action::Transact(call) => assert!(self.asked_coordinator.replace(call).is_none()),
            Action::Connect(id) => {
                let node = &mut self.nodes[id.0 as usize];
                assert!(node.flights.is_empty() && !std::mem::replace(&mut node.is_connecting, true));
            }
            Action::Send(mut request) => {
                let node = &mut self.nodes[request.node.0 as usize];
                let batches = request.attempts.iter_mut().map(|attempt| {
                    let batch = attempt.body.seal(attempt.stamp, config).unwrap();
                    (attempt.partition.partition() as usize, batch)
                });
                let batches: Batches = batches.collect();
                let outcomes = (!node.is_connected).then(|| vec![Outcome::Unsent; batches.len()]);
                node.flights.push_back(Flight { request, batches, outcomes });
                assert!(node.flights.len() <= config.requests_in_flight_max);
            }
        }
    }

    /// Lets a broker serve the next request of its connection.
    pub(super) fn serve(&mut self, node: usize) {
        let Some(index) = self.nodes[node].flights.iter().position(|flight| flight.outcomes.is_none()) else { return };
        let batches = std::mem::take(&mut self.nodes[node].flights[index].batches);
        self.nodes[node].flights[index].outcomes = Some(self.append(node, batches));
    }

    pub(super) fn serve_stray(&mut self, node: usize) {
        if let Some(batches) = self.nodes[node].strays.pop_front() {
            self.append(node, batches);
        }
    }

    fn append(&mut self, node: usize, batches: Batches) -> Vec<Outcome> {
        let (passing, last) = self.error_odds;
        let results = batches.into_iter().map(|(partition, batch)| match () {
            () if self.leaders[partition].last() != Some(&node) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            () if batch.bytes().len() > self.batch_bytes_max => Err(ErrorCode::MESSAGE_TOO_LARGE),
            () if one_in(last) => Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            () if one_in(passing) => Err(ErrorCode::NOT_ENOUGH_REPLICAS),
            // These come after the append.
            () if one_in(passing) => self.write(partition, &batch).and(Err(ErrorCode::REQUEST_TIMED_OUT)),
            () if one_in(passing) => self.write(partition, &batch).and(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
            () => self.write(partition, &batch),
        });
        let outcomes = results.map(|result| match result {
            Ok(offset) => Outcome::Acknowledged(Ack { base_offset: Some(offset), append_time: None }),
            Err(code) => Outcome::Error(RequestError::refused(code)),
        });
        outcomes.collect()
    }

    fn write(&mut self, partition: usize, batch: &Batch) -> Result<Offset, ErrorCode> {
        let log = &mut self.logs[partition];
        assert_eq!(batch.is_transactional(), self.coordinator.is_some());
        let Some(coordinator) = &mut self.coordinator else { return log.append(batch) };
        coordinator.admit(partition, batch.producer_epoch())?;
        let before = log.numbers.len();
        let offset = log.append(batch)?;
        coordinator.written.extend(&log.numbers[before..]);
        Ok(offset)
    }

    /// Gives the producer a node's next answer, and says whether there was one.
    pub(super) fn answer(&mut self, id: usize, state: &mut State, now: Instant) -> bool {
        let node = &mut self.nodes[id];
        if std::mem::take(&mut node.is_connecting) {
            node.is_connected = !node.is_down;
            state.handle_connected(NodeId(id as i32), if node.is_down { Err(unreachable()) } else { Ok(()) }, now);
            return true;
        }
        let Some(flight) = node.flights.pop_front_if(|flight| flight.outcomes.is_some()) else { return false };
        let throttle = Duration::from_millis(if one_in(self.error_odds.0) { 30 } else { 0 });
        state.handle_response(flight.request, flight.outcomes.unwrap(), throttle, now);
        true
    }

    /// Answers a request for metadata or for a producer id, and says whether there was one.
    pub(super) fn answer_errand(&mut self, state: &mut State, now: Instant) -> bool {
        let outcome = if one_in(self.error_odds.0) { Err(unreachable()) } else { Ok(()) };
        if let Some(asked) = self.asked_topics.take() {
            state.handle_metadata(&asked, outcome.map(|()| self.metadata()), now);
        } else if std::mem::take(&mut self.is_id_asked) {
            state.handle_producer_id(outcome.map(|()| Stamp { id: ProducerId(7), epoch: 0, sequence: 0 }), now);
        } else {
            return false;
        }
        true
    }

    fn metadata(&self) -> Metadata {
        let partitions = (0..).zip(&self.leaders).map(|(index, leaders)| {
            let is_stale = one_in(self.error_odds.0);
            let epoch = if is_stale { fastrand::usize(..leaders.len()) } else { leaders.len() - 1 };
            let leader = (!one_in(self.error_odds.0)).then_some(NodeId(leaders[epoch] as i32));
            let (leader_epoch, (replicas, in_sync, offline)) = (Some(LeaderEpoch(epoch as i32)), Default::default());
            PartitionInfo { index, leader, leader_epoch, replicas, in_sync, offline }
        });
        let (id, partitions) = (Some(self.topic_id), partitions.collect());
        let topic = TopicMetadata { name: TOPIC.into(), error: None, id, internal: false, partitions };
        Metadata { topics: vec![topic], ..Default::default() }
    }

    /// Breaks a connection, and loses its answers. With `leaves_strays`, its requests may still be served at any time.
    pub(super) fn cut(&mut self, node: usize, leaves_strays: bool) {
        let node = &mut self.nodes[node];
        if !std::mem::take(&mut node.is_connected) {
            return;
        }
        for flight in &mut node.flights {
            if flight.outcomes.is_none() && leaves_strays {
                node.strays.push_back(std::mem::take(&mut flight.batches));
            }
            let error = RequestError::Disconnected { address: String::new(), cause: String::new() };
            flight.outcomes = Some(vec![Outcome::Error(error); flight.request.attempts.len()]);
        }
    }

    pub(super) fn set_down(&mut self, node: usize, is_down: bool) {
        if is_down {
            self.cut(node, false);
        }
        self.nodes[node].is_down = is_down;
    }

    pub(super) fn move_leader(&mut self, partition: usize, node: usize) {
        self.leaders[partition].push(node);
    }

    pub(super) fn has_strays(&self) -> bool {
        self.nodes.iter().any(|node| !node.strays.is_empty())
    }
}
