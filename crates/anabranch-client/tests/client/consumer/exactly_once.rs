//! Offsets that are committed by transactions.

#[expect(dead_code, reason = "its main is not run here")]
#[path = "../../../examples/exactly_once.rs"]
mod example;

use std::time::Duration;

use anabranch_client::consumer::{Consumer, ConsumerBuilder, Isolation, Position, Revocation};
use anabranch_client::producer::{self, AbortCause, TransactionError, TransactionalProducer};
use anabranch_client::{ErrorCode, Offset};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::{EndTxnResponse, ProduceResponse};
use tokio::task::JoinHandle;

use super::{PROTOCOLS, Scene, assert_ended, expect, next, owned, until};
use crate::harness::{unique, within};
use crate::proxy::{Verdict, edited};

impl Scene {
    fn transactor(&self) -> TransactionalProducer {
        self.proxied.producer().transactional_id(unique("id")).build_transactional().expect("a producer")
    }

    fn shouter(&self, builder: ConsumerBuilder, output: &str) -> (Consumer, JoinHandle<u64>) {
        let consumer = builder.set("max.partition.fetch.bytes", "1").expect("a setting").build().expect("a consumer");
        let (own, producer, output) = (consumer.clone(), self.transactor(), output.to_owned());
        let work = async move {
            example::shout(&own, producer, &output).await.expect("no fatal error");
            own.counters().records
        };
        (consumer, tokio::spawn(work))
    }
}

/// Members come and go, eagerly too, while answers are lost and transactions fail.
#[tokio::test]
async fn the_example_writes_each_record_once_through_rebalances_and_aborts() {
    const ROUNDS: [Revocation; 2] = [Revocation::Eager, Revocation::Graceful(Duration::from_secs(100))];
    const RECORDS_IN_ROUND: i64 = 30;
    for (protocol, is_old) in PROTOCOLS.into_iter().flat_map(|protocol| [(protocol, true), (protocol, false)]) {
        let scene = Scene::under(protocol, 2).await;
        if is_old {
            scene.proxy.hide_features();
        }
        let (output, mut answers, mut is_first) = (scene.cluster.topic(1).await, 0, true);
        scene.proxy.on_response(move |key, version, body| {
            answers += usize::from(matches!(key, ApiKey::PRODUCE | ApiKey::TXN_OFFSET_COMMIT | ApiKey::END_TXN));
            match key {
                ApiKey::PRODUCE | ApiKey::TXN_OFFSET_COMMIT | ApiKey::END_TXN if answers % 13 == 0 => Verdict::Cut,
                // The members' turns decide which others fail, and it may be none.
                ApiKey::PRODUCE if std::mem::take(&mut is_first) || answers % 5 == 0 => {
                    Verdict::Replace(edited(body, version, |it: &mut ProduceResponse| {
                        it.responses[0].partition_responses[0].error_code = ErrorCode::TRANSACTION_ABORTABLE;
                    }))
                }
                _ => Verdict::Pass,
            }
        });
        let writer = scene.direct.producer().batch_bytes_max(300).build().unwrap();
        let resident = scene.shouter(scene.member().revocation(Revocation::Eager), &output);
        let (mut written, mut read) = (0, 0);
        for revocation in ROUNDS {
            let visitor = scene.shouter(scene.member().revocation(revocation), &output);
            for (offset, index) in (written..written + RECORDS_IN_ROUND).flat_map(|at| [(at, 0), (at, 1)]) {
                let record = producer::Record::to(&scene.topic).partition(index).key(index.to_string());
                writer.send(record.value(format!("r{offset}"))).await.unwrap();
            }
            written += RECORDS_IN_ROUND;
            until(|| !owned(&visitor.0).is_empty()).await;
            scene.await_requests(ApiKey::FETCH, 3).await;
            within(visitor.0.close()).await.unwrap();
            read += within(visitor.1).await.unwrap();
        }
        scene.await_committed(0, written).await;
        scene.await_committed(1, written).await;
        within(resident.0.close()).await.unwrap();
        read += within(resident.1).await.unwrap();
        assert!(read > 2 * written as u64, "nothing was aborted");
        assert_eq!(scene.proxy.requests(ApiKey::OFFSET_COMMIT), 0);
        assert_eq!(scene.proxy.requests(ApiKey::ADD_OFFSETS_TO_TXN) > 0, is_old);

        // Whatever was written twice lies before this.
        within(writer.send(producer::Record::to(&output).value("end")).await.unwrap()).await.unwrap();
        let reader = scene.loner().subscribe([&output]).isolation(Isolation::ReadCommitted).build().unwrap();
        let (mut records, mut values) = (reader.records(), [Vec::new(), Vec::new()]);
        while let record = next(&mut records).await
            && let Some(key) = record.key()
        {
            values[usize::from(key == b"1")].push(record.value_as::<String>().unwrap());
        }
        let expected = Vec::from_iter((0..written).map(|offset| format!("R{offset}")));
        assert_eq!(values, [expected.clone(), expected], "{protocol:?}, old transactions: {is_old}");
    }
}

#[tokio::test]
async fn an_abort_takes_the_consumer_back_to_the_first_record_that_is_not_committed() {
    let scene = Scene::new(1).await;
    scene.fill(0..10, 0).await;
    let builder = scene.member().start_at(Position::Offset(Offset(2))).stop_at(Position::End);
    let (mut records, mut producer) = (builder.build().unwrap().records(), scene.transactor());
    for (offsets, commits) in [(2..5, false), (2..4, true), (4..10, false), (4..10, true)] {
        let transaction = within(producer.begin()).await.unwrap();
        expect(&mut records, offsets.start..offsets.end - 1).await;
        transaction.consume(next(&mut records).await.commit_handle()).unwrap();
        if commits {
            within(transaction.commit()).await.unwrap();
            scene.await_committed(0, offsets.end).await;
        }
    }
    assert_ended(&mut records).await;
}

#[tokio::test]
async fn a_graceful_revocation_waits_for_the_transaction_and_an_eager_one_aborts_it() {
    for scene in Scene::under_each_protocol(1).await {
        scene.fill(0..2, 0).await;
        let mut producer = scene.transactor();
        for (revocation, committed) in [(Revocation::Eager, None), (Revocation::Graceful(Duration::MAX), Some(1))] {
            let consumer = scene.member().revocation(revocation).build().unwrap();
            let transaction = within(producer.begin()).await.unwrap();
            transaction.consume(next(&mut consumer.records()).await.commit_handle()).unwrap();
            consumer.subscribe([""; 0]).await.unwrap();
            if committed.is_some() {
                scene.await_requests(scene.heartbeat_key(), 3).await;
                within(transaction.commit()).await.unwrap();
                scene.await_committed(0, 1).await;
            } else {
                // Even the same member, with the same partition again, must not commit what it read before.
                scene.await_empty_group().await;
                consumer.subscribe([&scene.topic]).await.unwrap();
                until(|| owned(&consumer).len() == 1).await;
                let error = within(transaction.commit()).await.unwrap_err();
                assert!(matches!(error, TransactionError::Aborted(AbortCause::Revoked { .. })), "{error}");
            }
            within(consumer.close()).await.unwrap();
            assert_eq!(scene.committed(0).await, committed);
        }
    }
}

#[tokio::test]
async fn after_an_unknown_outcome_the_consumer_goes_on_from_what_the_group_has() {
    let scene = Scene::new(1).await;
    scene.fill(0..5, 0).await;
    let (mut records, mut producer) = (scene.member().build().unwrap().records(), scene.transactor());
    let transaction = within(producer.begin()).await.unwrap();
    transaction.consume(next(&mut records).await.commit_handle()).unwrap();
    expect(&mut records, 1..3).await;
    scene.proxy.on_response(|key, version, body| match key {
        ApiKey::END_TXN => Verdict::Replace(edited(body, version, |response: &mut EndTxnResponse| {
            response.error_code = ErrorCode::UNKNOWN_SERVER_ERROR;
        })),
        _ => Verdict::Pass,
    });
    assert!(matches!(within(transaction.commit()).await, Err(TransactionError::OutcomeUnknown { .. })));
    expect(&mut records, 1..5).await;
}

#[tokio::test]
async fn two_transactions_cannot_share_a_partition_and_a_consumer_must_leave_commits_to_them() {
    let scene = Scene::new(1).await;
    scene.fill(0..5, 0).await;
    let (mut first, mut second) = (scene.transactor(), scene.transactor());
    let consumer = scene.member().build().unwrap();
    let mut records = consumer.records();
    let (earlier, later) = (within(first.begin()).await.unwrap(), within(second.begin()).await.unwrap());
    earlier.consume(next(&mut records).await.commit_handle()).unwrap();
    let refusal = later.consume(next(&mut records).await.commit_handle());
    for outcome in [refusal, later.commit().await, within(earlier.commit()).await] {
        assert!(matches!(outcome, Err(TransactionError::Aborted(AbortCause::Revoked { .. }))), "{outcome:?}");
    }
    expect(&mut records, 0..5).await;
    drop(records);
    consumer.close().await.unwrap();

    for builder in [scene.loner(), scene.member().auto_commit(true)] {
        let record = next(&mut builder.build().unwrap().records()).await;
        let outcome = within(first.begin()).await.unwrap().consume(record.commit_handle());
        assert!(matches!(outcome, Err(TransactionError::Aborted(AbortCause::UnfitConsumer))), "{outcome:?}");
    }
}
