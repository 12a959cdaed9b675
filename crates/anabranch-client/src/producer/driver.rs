//! The producer's tasks: they do what its state asks for, and report back.
//!
//! The driver keeps time and fetches metadata. A courier for each broker seals batches and sends them, in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use anabranch_protocol::messages::produce_response::PartitionProduceResponse;
use anabranch_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use anabranch_protocol::{Compression, ErrorCode, NodeId};
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::batch::Stamp;
use super::config::REQUESTS_IN_FLIGHT_MAX;
use super::delivery::Ack;
use super::queue::Outcome;
use super::state::{Action, Request};
use super::transaction::calls;
use super::transaction::machine::{Call, Protocol};
use super::{Acks, Shared, now};
use crate::RequestError;
use crate::cluster::Topics;
use crate::connection::Connection;
use crate::partition::by_topic;
use crate::settings::millis_i32;

/// Version 13 names topics by id, which would fail records that a topic made anew under the same name could take.
const PRODUCE_VERSIONS: std::ops::RangeInclusive<i16> = 3..=12;
/// From version 12, writing to a partition adds it to the transaction.
const OLD_TRANSACTION_VERSIONS: std::ops::RangeInclusive<i16> = 3..=11;
const NEW_TRANSACTION_VERSIONS: std::ops::RangeInclusive<i16> = 12..=12;
/// Compressing more than this would hold up the runtime's thread, so it is done on another.
const INLINE_COMPRESSION_BYTES_MAX: usize = 32 << 10;

enum Order {
    Connect,
    Send(Request),
}

/// Fails what is left when the driver ends, as it does when its runtime shuts down.
struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.state.lock().stop();
        self.0.polled.notify_waiters();
    }
}

pub(super) fn drive(shared: Arc<Shared>) -> impl Future<Output = ()> {
    let guard = StopOnDrop(shared);
    async move {
        let shared = &guard.0;
        let mut couriers = HashMap::default();
        let mut tasks = JoinSet::new();
        loop {
            let (actions, poll_at) = {
                let mut state = shared.state.lock();
                let planned = state.poll(now());
                if state.is_finished() {
                    return;
                }
                planned
            };
            shared.polled.notify_waiters();
            for action in actions {
                start(action, shared, &mut couriers, &mut tasks);
            }
            tokio::select! {
                () = shared.poll_now.notified() => {}
                () = sleep_until(poll_at) => {}
                // The state would wait for ever for the answer of a task that panicked.
                Some(Err(error)) = tasks.join_next() => return tracing::error!(%error, "the producer stops"),
            }
            while let Some(ended) = tasks.try_join_next() {
                if let Err(error) = ended {
                    return tracing::error!(%error, "the producer stops");
                }
            }
        }
    }
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

fn start(
    action: Action,
    shared: &Arc<Shared>,
    couriers: &mut HashMap<NodeId, mpsc::Sender<Order>>,
    tasks: &mut JoinSet<()>,
) {
    let (node, order) = match action {
        Action::FetchMetadata(topics) => return drop(tasks.spawn(fetch_metadata(shared.clone(), topics))),
        Action::FetchProducerId => return drop(tasks.spawn(fetch_producer_id(shared.clone()))),
        Action::Transact(call) => return drop(tasks.spawn(transact(shared.clone(), call))),
        Action::Connect(node) => (node, Order::Connect),
        Action::Send(request) => (request.node, Order::Send(request)),
    };
    let courier = couriers.entry(node).or_insert_with(|| {
        let (courier, orders) = mpsc::channel(REQUESTS_IN_FLIGHT_MAX);
        tasks.spawn(carry(shared.clone(), node, orders));
        courier
    });
    // The state never has more orders out than the channel holds, and a courier ends only with the driver.
    let _ = courier.try_send(order);
}

async fn fetch_metadata(shared: Arc<Shared>, names: Vec<Arc<str>>) {
    let topics = if shared.config.create_topics { Topics::NamedOrCreated(&names) } else { Topics::Named(&names) };
    let answer = shared.client.cluster().metadata(topics).await;
    shared.report(|state| state.handle_metadata(&names, answer, now()));
}

async fn fetch_producer_id(shared: Arc<Shared>) {
    let request = |_| InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() };
    let answer = shared.client.cluster().look_up(0..=5, request).await.and_then(|response| {
        RequestError::check(response.error_code)?;
        Ok(Stamp { id: response.producer_id, epoch: response.producer_epoch, sequence: 0 })
    });
    shared.report(|state| state.handle_producer_id(answer, now()));
}

async fn transact(shared: Arc<Shared>, call: Call) {
    let answer = calls::make(&shared, call).await;
    shared.report(|state| state.handle_transacted(answer, now()));
}

async fn carry(shared: Arc<Shared>, node: NodeId, mut orders: mpsc::Receiver<Order>) {
    let link = shared.client.cluster().link(node);
    let mut connection: Option<Connection> = None;
    let mut in_flight = FuturesOrdered::new();
    loop {
        tokio::select! {
            biased;
            Some((request, outcomes, throttle)) = in_flight.next() => {
                shared.report(|state| state.handle_response(request, outcomes, throttle, now()));
            }
            order = orders.recv() => match order {
                None => return,
                Some(Order::Connect) => {
                    let opened = link.connection().await;
                    connection = opened.as_ref().ok().cloned();
                    shared.report(|state| state.handle_connected(node, opened.map(drop), now()));
                }
                Some(Order::Send(request)) => {
                    let Some((request, message)) = seal(&shared, request).await else { return };
                    in_flight.push_back(send(connection.clone(), request, message, shared.config.acks));
                }
            },
            _ = link.given_up(Duration::ZERO), if !in_flight.is_empty() => connection.iter().for_each(Connection::abandon),
        }
    }
}

/// The request with its message, or `None` if the runtime is shutting down.
async fn seal(shared: &Arc<Shared>, mut request: Request) -> Option<(Request, Result<ProduceRequest, RequestError>)> {
    let shared = shared.clone();
    let (acks, timeout_ms) = (shared.config.acks as i16, millis_i32(shared.client.config().request_timeout));
    let is_quick = shared.config.compression == Compression::None || request.bytes <= INLINE_COMPRESSION_BYTES_MAX;
    let work = move || {
        let partitions = request.attempts.iter_mut().map(|attempt| {
            let records = Some(attempt.body.seal(attempt.stamp, &shared.config)?.into_bytes().into());
            Ok((&attempt.partition, PartitionProduceData { index: attempt.partition.partition(), records }))
        });
        let message = match partitions.collect::<std::io::Result<Vec<_>>>() {
            Ok(partitions) => {
                let topic = |(name, partition_data)| TopicProduceData { name, partition_data, ..Default::default() };
                let topic_data = by_topic(partitions).into_iter().map(topic).collect();
                Ok(ProduceRequest {
                    acks,
                    timeout_ms,
                    topic_data,
                    transactional_id: shared.config.transactional_id.clone(),
                })
            }
            Err(error) => Err(RequestError::Unencodable { api: "Produce", cause: error.to_string() }),
        };
        (request, message)
    };
    if is_quick {
        return Some(work());
    }
    let sealed = tokio::task::spawn_blocking(work).await;
    sealed.map_err(|error| error.try_into_panic().map(std::panic::resume_unwind)).ok()
}

/// Queues the message now. The future gives the request back with its outcomes and the broker's throttle time.
fn send(
    connection: Option<Connection>,
    request: Request,
    message: Result<ProduceRequest, RequestError>,
    acks: Acks,
) -> impl Future<Output = (Request, Vec<Outcome>, Duration)> {
    let sent = connection.filter(|connection| !connection.is_closed()).map(|connection| {
        let versions = match request.protocol {
            None => PRODUCE_VERSIONS,
            Some(Protocol::Old) => OLD_TRANSACTION_VERSIONS,
            Some(Protocol::New) => NEW_TRANSACTION_VERSIONS,
        };
        let (version, message) = (connection.version::<ProduceRequest>(versions)?, message?);
        let response = match acks {
            Acks::None => connection.send_unanswered(version, &message),
            _ => connection.send(version, &message, Duration::ZERO),
        };
        Ok::<_, RequestError>((connection, response))
    });
    async move {
        let outcome = match sent {
            None => Outcome::Unsent,
            Some(Err(error)) => Outcome::Error(error),
            Some(Ok((connection, response))) => match response.await {
                Err(error) => Outcome::Error(error),
                Ok(_) if acks == Acks::None => Outcome::Acknowledged(Ack::default()),
                Ok(response) => {
                    let throttle = Duration::from_millis(response.throttle_time_ms.try_into().unwrap_or_default());
                    let outcomes = outcomes(&connection, &request, &response);
                    return (request, outcomes, throttle);
                }
            },
        };
        let outcomes = vec![outcome; request.attempts.len()];
        (request, outcomes, Duration::ZERO)
    }
}

fn outcomes(connection: &Connection, request: &Request, response: &ProduceResponse) -> Vec<Outcome> {
    let answers = response.responses.iter().flat_map(|topic| {
        topic.partition_responses.iter().map(|partition| ((topic.name.as_str(), partition.index), partition))
    });
    let answers: HashMap<_, _> = answers.collect();
    let outcomes = request.attempts.iter().map(|attempt| {
        match answers.get(&(attempt.partition.topic(), attempt.partition.partition())) {
            Some(answer) => outcome(answer),
            None => Outcome::Error(connection.malformed(&format!("it leaves out {}", attempt.partition))),
        }
    });
    outcomes.collect()
}

fn outcome(answer: &PartitionProduceResponse) -> Outcome {
    match answer.error_code {
        ErrorCode::NONE => Outcome::Acknowledged(Ack {
            base_offset: answer.base_offset.known(),
            append_time: Some(answer.log_append_time_ms).filter(|time| *time >= 0),
        }),
        ErrorCode::DUPLICATE_SEQUENCE_NUMBER => Outcome::Acknowledged(Ack::default()),
        code => {
            let detail = answer.record_errors.iter().find_map(|error| error.batch_index_error_message.clone());
            Outcome::Error(RequestError::Refused { code, message: detail.or(answer.error_message.clone()) })
        }
    }
}
