//! Transactions, each under the old protocol and under KIP-890's.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anabranch_client::consumer::{Isolation, Reset};
use anabranch_client::producer::{
    AbortCause, ProducerBuilder, Record, SendError, Transaction, TransactionError, TransactionalProducer,
};
use anabranch_client::{Client, ErrorCode};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::EndTxnResponse;
use futures_util::FutureExt;

use crate::harness::{TestCluster, eventually, unique, within};
use crate::proxy::{Mode, Proxy, Verdict, edited};

const PARTITIONS: i32 = 2;

/// A topic and a transactional id of a test's own. Its producers go through the proxy.
struct Scene {
    cluster: TestCluster,
    proxy: Proxy,
    proxied: Client,
    topic: String,
    id: String,
    is_old: bool,
}

impl Scene {
    async fn new(is_old: bool, configs: &[(&str, &str)]) -> Self {
        let cluster = TestCluster::start().await;
        let (proxy, topic) = (Proxy::start(cluster.address()).await, cluster.topic_with(PARTITIONS, configs).await);
        if is_old {
            proxy.hide_features();
        }
        Self { proxied: proxy.client().await, cluster, proxy, topic, id: unique("id"), is_old }
    }

    async fn under_each_protocol() -> [Self; 2] {
        [Self::new(true, &[]).await, Self::new(false, &[]).await]
    }

    fn builder(&self) -> ProducerBuilder {
        self.proxied.producer().transactional_id(&self.id)
    }

    fn producer(&self) -> TransactionalProducer {
        self.builder().build_transactional().expect("a producer")
    }

    /// An open transaction that has written `value` to every partition.
    async fn write<'a>(&self, producer: &'a mut TransactionalProducer, value: &str) -> Transaction<'a> {
        let transaction = within(producer.begin()).await.expect("a transaction");
        for partition in 0..PARTITIONS {
            let delivery = transaction.send(Record::to(&self.topic).partition(partition).value(value)).await;
            within(delivery.expect("room")).await.expect("a receipt");
        }
        transaction
    }

    async fn commit(&self, producer: &mut TransactionalProducer, value: &str) {
        within(self.write(producer, value).await.commit()).await.expect("a commit");
    }

    /// Each partition has these values committed, and no others before the last.
    async fn expect(&self, values: &[&str]) {
        let builder = self.cluster.client().await.consumer().subscribe([&self.topic]).reset(Reset::Earliest);
        let mut records = builder.isolation(Isolation::ReadCommitted).build().expect("a consumer").records();
        let mut due = [values.iter(), values.iter()];
        while due.iter().any(|values| values.len() > 0) {
            let record = within(records.next()).await.expect("a stream that goes on").expect("a record");
            let expected = due[record.partition() as usize].next().map(|value| value.as_bytes());
            assert_eq!(record.value(), expected, "old protocol: {}", self.is_old);
        }
    }
}

#[tokio::test]
async fn only_what_is_committed_is_read() {
    for scene in Scene::under_each_protocol().await {
        let mut producer = scene.producer();
        scene.commit(&mut producer, "a").await;
        within(scene.write(&mut producer, "aborted").await.abort()).await.unwrap();
        assert!(!producer.was_committed().await.unwrap());
        scene.commit(&mut producer, "b").await;
        scene.commit(&mut producer, "c").await;
        drop(scene.write(&mut producer, "dropped").await);

        let transaction = producer.begin().await.unwrap();
        let unsent = transaction.send(Record::to(&scene.topic).value("unsent")).await.unwrap();
        drop(transaction);
        assert!(within(unsent).await.is_err());
        let ends = {
            drop(within(producer.begin()).await.unwrap());
            scene.proxy.requests(ApiKey::END_TXN)
        };
        producer.begin().await.unwrap().commit().await.unwrap();
        assert_eq!(scene.proxy.requests(ApiKey::END_TXN), ends, "an empty transaction needs no request");

        scene.commit(&mut producer, "d").await;
        scene.expect(&["a", "b", "c", "d"]).await;
        assert_eq!(scene.proxy.requests(ApiKey::ADD_PARTITIONS_TO_TXN) > 0, scene.is_old);
    }
}

#[tokio::test]
async fn a_successor_fences_the_producer_and_aborts_what_it_left_open() {
    for scene in Scene::under_each_protocol().await {
        let mut zombie = scene.producer();
        let open = scene.write(&mut zombie, "zombie").await;
        let mut successor = scene.producer();
        let live = scene.write(&mut successor, "successor").await;

        open.send(Record::to(&scene.topic).value("late")).await.unwrap();
        let error = within(open.commit()).await.unwrap_err();
        assert!(matches!(error, TransactionError::Fenced) && error.is_fatal(), "{error}");
        assert!(matches!(zombie.begin().await, Err(TransactionError::Fenced)));
        within(live.commit()).await.unwrap();
        scene.expect(&["successor"]).await;
    }
}

#[tokio::test]
async fn a_record_that_fails_aborts_its_transaction_and_no_other() {
    for is_old in [true, false] {
        let scene = Scene::new(is_old, &[("max.message.bytes", "2000")]).await;
        let mut producer = scene.builder().linger(Duration::from_millis(20)).build_transactional().unwrap();
        let transaction = scene.write(&mut producer, "beside a large one").await;
        transaction.send(Record::to(&scene.topic).value("x".repeat(3000))).await.unwrap();
        let error = within(transaction.commit()).await.unwrap_err();
        assert!(matches!(error, TransactionError::Aborted(AbortCause::Delivery(_))) && !error.is_fatal(), "{error}");

        let transaction = scene.write(&mut producer, "beside a stray one").await;
        let refusal = transaction.send(Record::to(&scene.topic).partition(PARTITIONS)).await.unwrap_err();
        let later = transaction.send(Record::to(&scene.topic)).await.unwrap_err();
        for error in [refusal, later, within(transaction.commit()).await.unwrap_err()] {
            let TransactionError::Aborted(AbortCause::Send(cause)) = &error else { panic!("{error}") };
            assert!(matches!(cause, SendError::NoSuchPartition { .. }), "{error}");
        }

        // These are too large only together, so their batches are split.
        let values: Vec<_> = (0..20).map(|number| format!("{number:400}")).collect();
        let transaction = within(producer.begin()).await.unwrap();
        for (value, partition) in values.iter().flat_map(|value| (0..PARTITIONS).map(move |index| (value, index))) {
            transaction.send(Record::to(&scene.topic).partition(partition).value(value)).await.unwrap();
        }
        within(transaction.commit()).await.unwrap();
        scene.expect(&values.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_repeated_even_if_its_future_is_dropped() {
    for scene in Scene::under_each_protocol().await {
        let mut producer = scene.producer();
        let transaction = scene.write(&mut producer, "a").await;
        let mut cuts = 0..2;
        scene.proxy.on_response(move |key, _, _| match key == ApiKey::END_TXN && cuts.next().is_some() {
            true => Verdict::Cut,
            false => Verdict::Pass,
        });
        let inits = scene.proxy.requests(ApiKey::INIT_PRODUCER_ID);
        assert!(transaction.commit().now_or_never().is_none());
        assert!(within(producer.was_committed()).await.unwrap());
        scene.commit(&mut producer, "b").await;
        // A lost commit could still arrive and end the next transaction, unless that has a new epoch.
        assert_eq!(scene.proxy.requests(ApiKey::INIT_PRODUCER_ID) > inits, scene.is_old);
        scene.expect(&["a", "b"]).await;
    }
}

#[tokio::test]
async fn a_commit_that_is_refused_after_a_lost_answer_is_unknown_and_never_aborted() {
    for scene in Scene::under_each_protocol().await {
        let mut producer = scene.producer();
        let transaction = scene.write(&mut producer, "a").await;
        let mut is_first = true;
        scene.proxy.on_response(move |key, version, body| match key {
            ApiKey::END_TXN if std::mem::take(&mut is_first) => Verdict::Cut,
            ApiKey::END_TXN => Verdict::Replace(edited(body, version, |response: &mut EndTxnResponse| {
                response.error_code = ErrorCode::INVALID_TXN_STATE;
            })),
            _ => Verdict::Pass,
        });
        let error = within(transaction.commit()).await.unwrap_err();
        assert!(matches!(error, TransactionError::OutcomeUnknown { .. }), "{error}");
        assert!(producer.was_committed().await.is_err() && producer.begin().await.unwrap_err().is_fatal());
        drop(producer);
        scene.expect(&["a"]).await;
        assert_eq!(scene.proxy.requests(ApiKey::END_TXN), 2);
    }
}

#[tokio::test]
async fn a_silent_coordinator_leaves_the_outcome_unknown_until_it_answers() {
    let mut scene = Scene::new(false, &[]).await;
    scene.proxied = scene.proxy.builder().api_timeout(Duration::from_millis(200)).connect().await.unwrap();
    let mut producer = scene.producer();
    within(async { while producer.begin().await.is_err() {} }).await;
    let transaction = scene.write(&mut producer, "a").await;
    scene.proxy.set_mode(Mode::Hang);
    assert!(matches!(within(transaction.commit()).await, Err(TransactionError::OutcomeUnknown { .. })));
    assert!(matches!(producer.begin().await, Err(TransactionError::TimedOut { .. })));
    scene.proxy.set_mode(Mode::Pass);
    let was_committed = within(async {
        loop {
            if let Ok(was_committed) = producer.was_committed().await {
                break was_committed;
            }
        }
    });
    assert!(was_committed.await);
    scene.expect(&["a"]).await;
}

#[tokio::test]
async fn a_producer_that_is_dropped_aborts_in_the_background() {
    for scene in Scene::under_each_protocol().await {
        let has_ended = Arc::new(AtomicBool::new(false));
        let flag = has_ended.clone();
        scene.proxy.on_response(move |key, _, _| {
            flag.fetch_or(key == ApiKey::END_TXN, Relaxed);
            Verdict::Pass
        });
        // Left alone, it would hold back the readers for longer than the test waits.
        let mut producer = scene.builder().transaction_timeout(Duration::from_secs(600)).build_transactional().unwrap();
        drop(scene.write(&mut producer, "dropped").await);
        drop(producer);
        eventually(|| async { has_ended.load(Relaxed).then_some(()) }).await;
        let mut other = scene.builder().transactional_id(unique("id")).build_transactional().unwrap();
        scene.commit(&mut other, "a").await;
        scene.expect(&["a"]).await;
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let scene = Scene::new(false, &[]).await;
    let reasons = [
        (scene.builder().build().unwrap_err(), "makes no transactions"),
        (scene.proxied.producer().build_transactional().unwrap_err(), "needs a transactional.id"),
        (scene.builder().idempotence(false).build_transactional().unwrap_err(), "needs enable.idempotence"),
        (scene.builder().transactional_id("").build_transactional().unwrap_err(), "1 to 32767 bytes"),
    ];
    for (error, reason) in reasons {
        assert!(error.to_string().contains(reason), "{error}");
    }
    let mut producer = scene.builder().transaction_timeout(Duration::MAX).build_transactional().unwrap();
    let Err(TransactionError::Refused(cause)) = within(producer.begin()).await else { panic!("no refusal") };
    assert_eq!(cause.code(), Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
}
