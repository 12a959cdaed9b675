//! Transactions and groups whose coordinators and partitions are on different nodes, and change hands.

use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::produce_response::PartitionProduceResponse;
use anabranch_protocol::messages::*;
use anabranch_protocol::{ErrorCode, Offset, ProducerId};
use bytes::Bytes;

use crate::harness::{Connection, eventually, first_some, undisturbed};
use crate::metrics::scrape_of;
use crate::records::{BY_NAME, batch, fetch, produce, sole};
use crate::test_cluster::TestCluster;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const PARTITIONS: i32 = 3;
/// So that nothing happens only because a timer has run.
const NO_TICKS: (&str, &str) = ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "3600000");

impl TestCluster {
    async fn coordinator(&self, key_type: i8, key: &str) -> usize {
        first_some("there is a coordinator", async || {
            let request = FindCoordinatorRequest { key_type, coordinator_keys: vec![key.into()], ..Default::default() };
            let named = self.connect_any().await.ask(request).await.coordinators[0].node_id;
            usize::try_from(named.0).ok().filter(|&id| self.nodes[id].broker.is_some())
        })
        .await
    }

    async fn to_coordinator(&self, key_type: i8, key: &str) -> Connection {
        self.connect(self.coordinator(key_type, key).await).await
    }

    async fn try_read_committed(&self, index: i32) -> PartitionData {
        let mut request = FetchRequest { isolation_level: 1, ..fetch("t", 0) };
        request.topics[0].partitions[0].partition = index;
        let mut leader = self.connect(self.leader("t", index as usize).await).await;
        sole(leader.ask_at(BY_NAME, request).await)
    }

    /// Waits until partition `index` of `t` reaches `end` and has nothing open. Gives where aborted transactions begin.
    async fn settled(&self, index: i32, end: i64) -> Vec<i64> {
        let answer = first_some("the markers arrive", async || {
            let answer = self.try_read_committed(index).await;
            let stable = answer.last_stable_offset;
            (stable >= Offset(end) && stable == answer.high_watermark).then_some(answer)
        })
        .await;
        answer.aborted_transactions.unwrap_or_default().iter().map(|it| it.first_offset.0).collect()
    }
}

/// Tries again as a client does.
async fn outcome(mut attempt: impl AsyncFnMut() -> ErrorCode) -> ErrorCode {
    first_some("the request is answered", async || Some(attempt().await).filter(|code| !code.is_retriable())).await
}

async fn succeed(attempt: impl AsyncFnMut() -> ErrorCode) {
    assert_eq!(outcome(attempt).await, ErrorCode::NONE);
}

/// The producer with the transactional id `x`, in the protocol that has an epoch for each transaction.
#[derive(Default)]
struct Transactor {
    producer_id: ProducerId,
    producer_epoch: i16,
}

impl Transactor {
    async fn start(cluster: &TestCluster, transaction_timeout_ms: i32) -> Self {
        let mut started = Self::default();
        succeed(async || {
            let transactional_id = Some("x".into());
            let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms, ..Default::default() };
            let response = cluster.to_coordinator(TRANSACTION, "x").await.ask(request).await;
            started = Self { producer_id: response.producer_id, producer_epoch: response.producer_epoch };
            response.error_code
        })
        .await;
        started
    }

    async fn try_write(&self, cluster: &TestCluster, index: i32, version: i16) -> PartitionProduceResponse {
        let mut edited = Batch::parse(batch(b"x")).unwrap().edit();
        edited.set_producer(self.producer_id, self.producer_epoch, 0).set_transactional();
        let mut request = produce("t", edited.freeze().into_bytes());
        (request.transactional_id, request.topic_data[0].partition_data[0].index) = (Some("x".into()), index);
        let mut leader = cluster.connect(cluster.leader("t", index as usize).await).await;
        leader.ask_at(version, request).await.responses.remove(0).partition_responses.remove(0)
    }

    async fn write_everywhere(&self, cluster: &TestCluster) {
        for index in 0..PARTITIONS {
            succeed(async || self.try_write(cluster, index, BY_NAME).await.error_code).await;
        }
    }

    async fn commit_offset(&self, cluster: &TestCluster, group: &str, offset: i64) {
        use txn_offset_commit_request::*;
        let partition = TxnOffsetCommitRequestPartition { committed_offset: Offset(offset), ..Default::default() };
        let topic = TxnOffsetCommitRequestTopic { name: "t".into(), partitions: vec![partition], ..Default::default() };
        let request = TxnOffsetCommitRequest {
            transactional_id: "x".into(),
            group_id: group.into(),
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
            topics: vec![topic],
            ..Default::default()
        };
        succeed(async || {
            cluster.to_coordinator(GROUP, group).await.ask_at(5, request.clone()).await.topics[0].partitions[0]
                .error_code
        })
        .await;
    }

    async fn end(&mut self, cluster: &TestCluster, committed: bool) {
        let Self { producer_id, producer_epoch } = *self;
        succeed(async || {
            let request = EndTxnRequest { transactional_id: "x".into(), producer_id, producer_epoch, committed };
            let response = cluster.to_coordinator(TRANSACTION, "x").await.ask(request).await;
            self.producer_epoch = response.producer_epoch;
            response.error_code
        })
        .await;
    }
}

async fn fetch_offset(connection: &mut Connection, group: &str) -> Result<Option<i64>, ErrorCode> {
    let request = OffsetFetchRequest { group_id: group.into(), topics: None, ..Default::default() };
    let response = connection.ask_at(7, request).await;
    response.error_code.into_result().map(|()| response.topics.first().map(|it| it.partitions[0].committed_offset.0))
}

async fn await_offset(cluster: &TestCluster, group: &str, offset: Option<i64>) {
    eventually("the group has the offset", async || {
        fetch_offset(&mut cluster.to_coordinator(GROUP, group).await, group).await == Ok(offset)
    })
    .await;
}

/// Commits offset 1 in every partition of `t`, which have different leaders, and waits for the metric to have the rest.
async fn await_lag(cluster: &TestCluster) {
    use offset_commit_request::*;
    let partition = |partition_index| OffsetCommitRequestPartition {
        partition_index,
        committed_offset: Offset(1),
        ..Default::default()
    };
    let partitions = (0..PARTITIONS).map(partition).collect();
    let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest { group_id: "late".into(), topics, ..Default::default() };
    succeed(async || {
        cluster.to_coordinator(GROUP, "late").await.ask_at(8, request.clone()).await.topics[0].partitions[0].error_code
    })
    .await;
    eventually("the coordinator counts every partition", async || {
        // Each has a marker there, and another if a new coordinator has written it again.
        let mut lag = 0;
        for index in 0..PARTITIONS {
            lag += cluster.try_read_committed(index).await.high_watermark.0 - 1;
        }
        let series = format!("\nanabranch_group_lag_records{{group=\"late\",topic=\"t\"}} {lag}\n");
        let text = scrape_of(cluster.broker(cluster.coordinator(GROUP, "late").await)).await;
        lag >= i64::from(PARTITIONS) && text.contains(&series)
    })
    .await;
}

async fn started() -> TestCluster {
    let cluster = TestCluster::start_with(3, &[NO_TICKS]).await;
    cluster.make_topic("t", PARTITIONS, &[]).await;
    cluster
}

#[tokio::test]
async fn a_transaction_spans_the_nodes_and_outlives_its_coordinator() {
    // Neighbouring partitions, and so these groups, have different leaders.
    const GROUPS: [&str; 3] = ["a", "b", "c"];
    let mut cluster = started().await;
    let mut producer = Transactor::start(&cluster, 60_000).await;
    for index in 0..PARTITIONS {
        let unannounced = outcome(async || producer.try_write(&cluster, index, 11).await.error_code).await;
        assert_eq!(unannounced, ErrorCode::TRANSACTION_ABORTABLE);
    }
    for (round, commits, stops_coordinator) in [(1, true, false), (2, false, false), (3, true, true)] {
        producer.write_everywhere(&cluster).await;
        for group in GROUPS {
            producer.commit_offset(&cluster, group, round).await;
        }
        if stops_coordinator {
            cluster.stop(cluster.coordinator(TRANSACTION, "x").await).await;
        }
        producer.end(&cluster, commits).await;
        for index in 0..PARTITIONS {
            assert_eq!(cluster.settled(index, round * 2).await.len(), usize::from(round >= 2));
        }
        for group in GROUPS {
            await_offset(&cluster, group, Some(if commits { round } else { round - 1 })).await;
        }
        if round == 1 {
            await_lag(&cluster).await;
        }
    }
}

#[tokio::test]
async fn a_new_coordinator_aborts_what_is_overdue_without_being_asked() {
    let mut cluster = started().await;
    // An election during the write has the transaction aborted before that is acknowledged.
    let first = undisturbed("a write is acknowledged", async || {
        let producer = Transactor::start(&cluster, 1).await;
        let answer = first_some("the write is answered", async || {
            Some(producer.try_write(&cluster, 0, BY_NAME).await).filter(|it| !it.error_code.is_retriable())
        })
        .await;
        (answer.error_code == ErrorCode::NONE).then_some(answer.base_offset.0)
    })
    .await;
    cluster.stop(cluster.coordinator(TRANSACTION, "x").await).await;
    let mut aborted = cluster.settled(0, first + 2).await;
    aborted.retain(|&offset| offset >= first);
    assert_eq!(aborted, [first]);
}

#[tokio::test]
async fn a_transaction_ends_though_its_topic_is_deleted_and_the_offsets_go_too() {
    let cluster = started().await;
    let mut producer = Transactor::start(&cluster, 60_000).await;
    producer.commit_offset(&cluster, "a", 5).await;
    producer.end(&cluster, true).await;
    await_offset(&cluster, "a", Some(5)).await;
    producer.write_everywhere(&cluster).await;
    cluster.delete_topic("t").await;
    producer.end(&cluster, true).await;
    assert!(Transactor::start(&cluster, 60_000).await.producer_epoch > producer.producer_epoch);
    await_offset(&cluster, "a", None).await;
}

#[tokio::test]
async fn a_deposed_coordinator_releases_who_waits_and_answers_nothing_from_memory() {
    let mut cluster = TestCluster::start_with(3, &[("group.initial.rebalance.delay.ms", "3600000")]).await;
    let protocol = join_group_request::JoinGroupRequestProtocol { name: "range".into(), metadata: Bytes::new() };
    let join = JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 3_600_000,
        protocol_type: "consumer".into(),
        protocols: vec![protocol],
        ..Default::default()
    };
    let (coordinator, mut joining, mut asking) = first_some("a member waits", async || {
        let coordinator = cluster.coordinator(GROUP, "g").await;
        let (mut joining, mut asking) = (cluster.connect(coordinator).await, cluster.connect(coordinator).await);
        joining.send(3, join.clone()).await;
        let is_listed = async || !asking.ask(ListGroupsRequest::default()).await.groups.is_empty();
        let waits = tokio::select! {
            () = eventually("its group is listed", is_listed) => true,
            _ = joining.read_frame() => false,
        };
        waits.then_some((coordinator, joining, asking))
    })
    .await;

    for other in (0..3).filter(|&id| id != coordinator) {
        cluster.stop(other).await;
    }
    assert_eq!(joining.receive::<JoinGroupRequest>().await.error_code, ErrorCode::NOT_COORDINATOR);
    // An election may have released the member earlier, and given this node a lease that has yet to lapse.
    eventually("it leads nothing", async || {
        asking.partitions("__consumer_offsets").await.iter().all(|it| it.leader_id.0 != coordinator as i32)
    })
    .await;
    assert_eq!(fetch_offset(&mut asking, "g").await, Err(ErrorCode::NOT_COORDINATOR));
}
