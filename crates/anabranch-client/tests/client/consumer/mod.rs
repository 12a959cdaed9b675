//! The consumer through a broker. Unless a test says otherwise, the value of each record starts with its offset.

mod back_pressure;
mod commits;
mod exactly_once;
mod faults;
mod groups;
mod odd_logs;
mod reading;
mod server_side;
mod topic_errors;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anabranch_client::consumer::{
    ConsumeError, Consumer, ConsumerBuilder, GroupProtocol, PartitionStream, Partitions, Record, Records, Reset,
};
use anabranch_client::producer::{self, ProducerBuilder};
use anabranch_client::{Client, TopicPartition};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::FetchResponse;
use anabranch_protocol::messages::fetch_response::PartitionData;

use crate::harness::{TestCluster, eventually, unique, within};
use crate::proxy::{Proxy, Verdict, edited};

const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

/// A topic and a group of a test's own. Its consumers go through the proxy, and all else goes round it.
struct Scene {
    cluster: TestCluster,
    proxy: Proxy,
    direct: Client,
    proxied: Client,
    topic: String,
    partitions: i32,
    group: String,
    protocol: GroupProtocol,
}

impl Scene {
    async fn new(partitions: i32) -> Self {
        Self::under(GroupProtocol::Classic, partitions).await
    }

    /// A failing test's output ends with the protocol at fault.
    async fn under_each_protocol(partitions: i32) -> impl Iterator<Item = Self> {
        let scenes = futures_util::future::join_all(PROTOCOLS.map(|protocol| Self::under(protocol, partitions))).await;
        scenes.into_iter().inspect(|scene| println!("under {:?}", scene.protocol))
    }

    async fn under(protocol: GroupProtocol, partitions: i32) -> Self {
        let cluster = TestCluster::start().await;
        let proxy = Proxy::start(cluster.address()).await;
        let (topic, direct) = (cluster.topic(partitions).await, cluster.client().await);
        let proxied = hasty(&proxy).await;
        Self { cluster, proxy, direct, proxied, topic, partitions, group: unique("group"), protocol }
    }

    fn partition(&self, index: i32) -> TopicPartition {
        TopicPartition::new(self.topic.as_str(), index)
    }

    /// Writes these offsets of every partition, a few to a batch.
    async fn fill(&self, offsets: Range<i64>, value_bytes: usize) {
        self.fill_with(self.direct.producer().batch_bytes_max(16 << 10), offsets, value_bytes).await;
    }

    async fn fill_with(&self, producer: ProducerBuilder, offsets: Range<i64>, value_bytes: usize) {
        write(producer, &self.topic, self.partitions, offsets, value_bytes).await;
    }

    /// A consumer of the topic, from its start.
    fn loner(&self) -> ConsumerBuilder {
        let builder = self.proxied.consumer().subscribe([&self.topic]).reset(Reset::Earliest);
        builder.set("fetch.max.wait.ms", "50").expect("a setting")
    }

    /// Like [`Self::loner`], in the group. It commits only when something other than time tells it to.
    fn member(&self) -> ConsumerBuilder {
        let builder = self.loner().group(&self.group).heartbeat_interval(Duration::from_millis(30));
        builder.protocol(self.protocol).commit_interval(Duration::from_secs(3600))
    }

    fn heartbeat_key(&self) -> ApiKey {
        if self.protocol == GroupProtocol::Classic { ApiKey::HEARTBEAT } else { ApiKey::CONSUMER_GROUP_HEARTBEAT }
    }

    async fn await_empty_group(&self) {
        let admin = self.direct.admin();
        eventually(|| async { admin.describe_group(&self.group).await.ok().filter(|it| it.members.is_empty()) }).await;
    }

    async fn committed(&self, index: i32) -> Option<i64> {
        let offsets = self.direct.admin().group_offsets(&self.group).await.expect("the group's offsets");
        offsets.get(&self.partition(index)).map(|committed| committed.offset.0)
    }

    async fn await_committed(&self, index: i32, offset: i64) {
        eventually(|| async { (self.committed(index).await == Some(offset)).then_some(()) }).await;
    }

    /// Waits for more requests of an API: the time in which something that must not happen would have.
    async fn await_requests(&self, key: ApiKey, more: u64) {
        let before = self.proxy.requests(key);
        until(|| self.proxy.requests(key) >= before + more).await;
    }

    /// Lets `change` edit each partition of each fetch response.
    fn on_fetched(&self, mut change: impl FnMut(&mut PartitionData) + Send + 'static) {
        self.proxy.on_response(move |key, version, body| match key {
            ApiKey::FETCH => Verdict::Replace(edited(body, version, |response: &mut FetchResponse| {
                response.responses.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(&mut change);
            })),
            _ => Verdict::Pass,
        });
    }
}

/// A client that retries and refreshes its metadata often.
async fn hasty(proxy: &Proxy) -> Client {
    let mut builder = proxy.builder().metadata_age_max(Duration::from_millis(100));
    for key in ["retry.backoff.ms", "retry.backoff.max.ms", "reconnect.backoff.ms", "reconnect.backoff.max.ms"] {
        builder = builder.set(key, "20").expect("a setting");
    }
    builder.connect().await.expect("a connection through the proxy")
}

async fn write(producer: ProducerBuilder, topic: &str, partitions: i32, offsets: Range<i64>, value_bytes: usize) {
    let producer = producer.build().expect("a producer");
    for offset in offsets {
        let mut value = offset.to_string();
        value += &" ".repeat(value_bytes.saturating_sub(value.len()));
        for index in 0..partitions {
            drop(producer.send(producer::Record::to(topic).partition(index).value(&value)).await.expect("room"));
        }
    }
    within(producer.flush()).await.expect("every record written");
}

async fn until(mut condition: impl FnMut() -> bool) {
    eventually(|| std::future::ready(condition().then_some(()))).await;
}

/// The record's offset, once its value has shown that it is the record that was written there.
fn offset_of(record: &Record) -> i64 {
    let text = record.value().and_then(|value| value.split(|&byte| byte == b' ').next()).expect("a value");
    assert_eq!(text, record.offset().0.to_string().as_bytes());
    record.offset().0
}

async fn next(records: &mut Records) -> Record {
    within(records.next()).await.expect("a stream that goes on").expect("a record")
}

async fn next_error(records: &mut Records) -> ConsumeError {
    within(records.next()).await.expect("a stream that goes on").expect_err("an error")
}

/// Reads exactly these offsets, in order.
async fn expect(records: &mut Records, offsets: impl IntoIterator<Item = i64>) {
    for offset in offsets {
        assert_eq!(offset_of(&next(records).await), offset);
    }
}

/// Reads exactly these offsets of each of `partitions` partitions, in order within each.
async fn expect_each(records: &mut Records, partitions: usize, offsets: Range<i64>) {
    let mut due = BTreeMap::new();
    for _ in 0..partitions * offsets.clone().count() {
        let record = next(records).await;
        let due = due.entry(record.topic_partition().clone()).or_insert_with(|| offsets.clone());
        assert_eq!(Some(offset_of(&record)), due.next(), "{}", record.topic_partition());
    }
    assert_eq!(due.len(), partitions);
}

/// The next `count` partition streams, a record at a time and in the order of their partitions.
async fn open(partitions: &mut Partitions, count: usize) -> Vec<Records> {
    let mut streams = Vec::new();
    while streams.len() < count {
        streams.push(within(partitions.next()).await.expect("a stream that goes on").expect("a partition"));
    }
    streams.sort_by_key(|stream| stream.partition().clone());
    streams.into_iter().map(PartitionStream::into_records).collect()
}

async fn assert_ended(records: &mut Records) {
    let item = within(records.next()).await;
    assert!(item.is_none(), "{item:?}");
}

fn assert_nothing_waits(records: &mut Records) {
    // The first poll may only yield to other tasks.
    for _ in 0..2 {
        let item = futures_util::FutureExt::now_or_never(records.next());
        assert!(item.is_none(), "{item:?}");
    }
}

fn owned(consumer: &Consumer) -> Vec<TopicPartition> {
    consumer.assignment().into_iter().map(|status| status.partition).collect()
}

async fn await_shares(members: &[&Consumer], each: usize) {
    until(|| {
        let distinct: BTreeSet<_> = members.iter().flat_map(|member| owned(member)).collect();
        distinct.len() == each * members.len() && members.iter().all(|member| owned(member).len() == each)
    })
    .await;
}

async fn await_buffers(consumer: &Consumer, partitions: usize) {
    until(|| consumer.assignment().iter().filter(|status| status.buffered_bytes > 0).count() == partitions).await;
}
