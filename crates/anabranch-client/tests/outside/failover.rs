//! A cluster of three, whose leaders are stopped and killed under a producer and a consumer.
//!
//! The test prints an order such as `node 1: kill`, and its runner answers with a line on stdin once that is done.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_client::admin::{Admin, NewTopic, OffsetQuery};
use anabranch_client::consumer::{ConsumeError, Reset};
use anabranch_client::producer::Record;
use anabranch_client::{Client, ErrorCode, NodeId, Offset, TopicPartition};

use crate::harness::{eventually, unique, within};

const PARTITIONS: i32 = 6;
const ROUND_INTERVAL: Duration = Duration::from_millis(10);
/// Rounds that must be acknowledged after each fault before the next.
const ROUNDS_BETWEEN_FAULTS: u64 = 50;

async fn order(node: NodeId, verb: &str) {
    println!("\nnode {node}: {verb}");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
    assert!(matches!(answer, Ok(Some(Ok(_)))), "no runner follows orders");
}

/// The first partition's leader, once every copy of every partition is in sync.
async fn leader_when_whole(admin: &Admin, topic: &str) -> NodeId {
    eventually(|| async {
        let partitions = admin.describe_topic(topic).await.ok()?.partitions;
        partitions[0].leader.filter(|_| partitions.iter().all(|partition| partition.in_sync.len() == 3))
    })
    .await
}

#[tokio::test]
async fn records_are_written_and_read_once_and_in_order_while_leaders_change() {
    let brokers = std::env::var("ANABRANCH_TEST_CLUSTER").expect("ANABRANCH_TEST_CLUSTER, as compat/run sets it");
    let (client, topic, group) = (Client::connect(&brokers).await.unwrap(), unique("topic"), unique("group"));
    let (admin, producer) = (client.admin(), client.producer().build().unwrap());
    let new = NewTopic::new(&topic).partitions(PARTITIONS).replication_factor(3).config("min.insync.replicas", "2");
    eventually(|| async {
        match admin.create_topic(new.clone()).await {
            Ok(()) => Some(()),
            // An attempt that timed out may have made it.
            Err(error) => (error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS)).then_some(()),
        }
    })
    .await;
    let consumer = client.consumer().group(&group).subscribe([&topic]).reset(Reset::Earliest).build().unwrap();
    let is_over = AtomicBool::new(false);

    let faults = async {
        for verb in ["stop", "kill"] {
            let leader = leader_when_whole(&admin, &topic).await;
            order(leader, verb).await;
            let goal = producer.counters().records_taken + ROUNDS_BETWEEN_FAULTS * PARTITIONS as u64;
            let has_caught_up = || {
                let counters = producer.counters();
                counters.records_delivered >= goal && counters.records_taken - counters.records_delivered < 100
            };
            eventually(|| async { has_caught_up().then_some(()) }).await;
            order(leader, "start").await;
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let writes = async {
        let (mut rounds, mut deliveries) = (0, Vec::new());
        let mut is_last = false;
        while !is_last {
            is_last = is_over.load(Ordering::Relaxed);
            for partition in 0..PARTITIONS {
                let record = Record::to(&topic).partition(partition).key(is_last.then_some("last"));
                deliveries.push((rounds, producer.send(record.value(rounds.to_string())).await.unwrap()));
            }
            rounds += 1;
            tokio::time::sleep(ROUND_INTERVAL).await;
        }
        for (round, delivery) in deliveries {
            assert_eq!(within(delivery).await.unwrap().offset(), Some(Offset(round)));
        }
        rounds
    };
    let reads = async {
        let (mut records, mut next, mut ended) = (consumer.records(), [0; PARTITIONS as usize], 0);
        while ended < PARTITIONS {
            let record = match records.next().await.unwrap() {
                Err(ConsumeError::Unavailable { .. }) => continue,
                other => other.unwrap(),
            };
            let next = &mut next[record.partition() as usize];
            assert_eq!((record.offset().0, record.value_as::<String>().unwrap()), (*next, next.to_string()));
            record.commit();
            *next += 1;
            ended += i32::from(record.key().is_some());
        }
    };
    let ((), rounds, ()) = tokio::join!(faults, writes, reads);
    within(consumer.close()).await.unwrap();

    let partitions = (0..PARTITIONS).map(|index| TopicPartition::new(topic.as_str(), index));
    let committed = admin.group_offsets(&group).await.unwrap();
    for (partition, end) in admin.list_offsets(partitions, OffsetQuery::Latest).await {
        assert_eq!([end.unwrap().unwrap().offset, committed[&partition].offset], [Offset(rounds); 2]);
    }
    assert!(client.counters().connections_lost > 0);
}
