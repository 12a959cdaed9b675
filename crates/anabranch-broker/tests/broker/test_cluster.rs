//! Several brokers in this process, as one cluster.
//!
//! A pause of a second costs every leader its lease, so a test must expect another leader at any moment. A lane's first
//! replica gets it back by itself.

use std::cell::RefCell;
use std::net::{TcpListener, UdpSocket};
use std::sync::atomic::{AtomicI64, AtomicU16, Ordering};

use anabranch_broker::{Broker, Config};
use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::MetadataRequest;
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::metadata_response::MetadataResponsePartition;
use anabranch_protocol::messages::produce_response::PartitionProduceResponse;
use anabranch_protocol::{ErrorCode, ProducerId};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::cluster::create;
use crate::harness::{Connection, PATIENCE, eventually, first_some};
use crate::records::{batch, fetch, sole, values};

/// The last version of Fetch that no follower serves. One that does may lag.
pub(crate) const FROM_LEADER: i16 = 10;

/// An address that stays free until the test ends, also while its node is stopped.
///
/// It lies below the ports that the system hands out. The UDP port of the same number is its lock among test processes.
pub(crate) fn free_address() -> String {
    const PORTS: std::ops::Range<u16> = 10_000..20_000;
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    thread_local!(static LOCKS: RefCell<Vec<UdpSocket>> = const { RefCell::new(Vec::new()) });
    // Far from another process's, whose stopped nodes may still be called.
    let first = (std::process::id() % 25) as u16 * 400;
    let claim = |_| {
        let port = PORTS.start + (first + TAKEN.fetch_add(1, Ordering::Relaxed)) % PORTS.len() as u16;
        let lock = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        let address = TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok()?;
        LOCKS.with_borrow_mut(|locks| locks.push(lock));
        Some(address.to_string())
    };
    (0..PORTS.len()).find_map(claim).expect("no port is free")
}

/// A node's id is its position.
pub(crate) struct TestCluster {
    pub(crate) nodes: Vec<TestNode>,
    seeds: String,
    settings: Vec<(String, String)>,
}

pub(crate) struct TestNode {
    /// None while it is stopped.
    pub(crate) broker: Option<Broker>,
    pub(crate) config: Config,
    pub(crate) rpc_addr: String,
}

impl TestCluster {
    pub(crate) async fn start(size: usize) -> Self {
        Self::start_with(size, &[]).await
    }

    pub(crate) async fn start_with(size: usize, settings: &[(&str, &str)]) -> Self {
        let mut cluster = Self::plan(size, settings);
        cluster.start_all().await;
        cluster
    }

    /// Founders that are not started yet.
    pub(crate) fn plan(size: usize, settings: &[(&str, &str)]) -> Self {
        // A test that fails shows this. Only the first call counts.
        let filter = std::env::var("RUST_LOG").unwrap_or("info,openraft=error".into());
        let _ = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_test_writer().try_init();
        let addresses: Vec<_> = (0..size).map(|_| free_address()).collect();
        let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let mut cluster = Self { nodes: Vec::new(), seeds: addresses.join(","), settings };
        for (id, rpc_addr) in addresses.into_iter().enumerate() {
            cluster.nodes.push(TestNode { broker: None, config: cluster.config(id, &rpc_addr), rpc_addr });
        }
        cluster
    }

    /// For a node of this cluster with a new, empty directory.
    pub(crate) fn config(&self, id: usize, rpc_addr: &str) -> Config {
        let config =
            Config::temporary().unwrap().set("node.id", id).set("rpc.addr", rpc_addr).set("seeds", &self.seeds);
        self.settings.iter().fold(config, |config, (key, value)| config.set(key, value))
    }

    /// Starts the nodes that are stopped, together, and waits until each is ready.
    pub(crate) async fn start_all(&mut self) {
        let stopped = self.nodes.iter_mut().filter(|node| node.broker.is_none());
        join_all(stopped.map(TestNode::start)).await;
    }

    /// Starts one more node, and gives its id.
    pub(crate) async fn add(&mut self) -> usize {
        let (id, rpc_addr) = (self.nodes.len(), free_address());
        self.nodes.push(TestNode { broker: None, config: self.config(id, &rpc_addr), rpc_addr });
        self.nodes[id].start().await;
        id
    }

    pub(crate) async fn stop(&mut self, id: usize) {
        self.nodes[id].broker.take().unwrap().shutdown().await.unwrap();
    }

    /// Stops a node and gives it an empty directory.
    pub(crate) async fn wipe(&mut self, id: usize) {
        self.stop(id).await;
        self.nodes[id].config = self.config(id, &self.nodes[id].rpc_addr);
    }

    pub(crate) fn broker(&self, id: usize) -> &Broker {
        self.nodes[id].broker.as_ref().unwrap()
    }

    pub(crate) async fn connect(&self, id: usize) -> Connection {
        Connection::to(self.broker(id).kafka_addr()).await
    }

    /// To the first node that runs.
    pub(crate) async fn connect_any(&self) -> Connection {
        self.connect(self.nodes.iter().position(|node| node.broker.is_some()).unwrap()).await
    }

    /// With the default number of copies.
    pub(crate) async fn make_topic(&self, name: &str, num_partitions: i32, configs: &[(&str, &str)]) {
        let config =
            |&(name, value): &(&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
        let configs = configs.iter().map(config).collect();
        let topic =
            CreatableTopic { name: name.into(), num_partitions, replication_factor: -1, configs, ..Default::default() };
        let (code, message) = create(&mut self.connect_any().await, topic).await;
        assert_eq!(code, ErrorCode::NONE, "{message}");
    }

    pub(crate) async fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        self.connect_any().await.partitions(topic).await
    }

    /// The node that leads a partition, once one that runs does.
    pub(crate) async fn leader(&self, topic: &str, index: usize) -> usize {
        first_some("the partition has a leader", async || {
            let named = self.partitions(topic).await.get(index).and_then(|it| usize::try_from(it.leader_id.0).ok());
            named.filter(|&id| self.nodes[id].broker.is_some())
        })
        .await
    }

    /// The leader epoch of partition 0, as its leader has it.
    pub(crate) async fn epoch(&self, topic: &str) -> i32 {
        first_some("the leader names itself", async || {
            let leader = self.leader(topic, 0).await;
            let partitions = self.connect(leader).await.partitions(topic).await;
            partitions.first().filter(|it| it.leader_id.0 == leader as i32).map(|it| it.leader_epoch.0)
        })
        .await
    }

    /// Sends a batch to the leader of partition 0, and tries again as a client does.
    pub(crate) async fn append(&self, topic: &str, batch: Bytes) -> PartitionProduceResponse {
        first_some("a write is answered", async || {
            let answer = self.connect(self.leader(topic, 0).await).await.append(topic, batch.clone()).await;
            (!answer.error_code.is_retriable()).then_some(answer)
        })
        .await
    }

    /// Writes a batch to partition 0, as a producer of its own so that it is stored once.
    pub(crate) async fn write_batch(&self, topic: &str, batch: Bytes) {
        // Far above those that a broker gives out in a test.
        static NEXT_PRODUCER: AtomicI64 = AtomicI64::new(1 << 20);
        let mut batch = Batch::parse(batch).unwrap().edit();
        batch.set_producer(ProducerId(NEXT_PRODUCER.fetch_add(1, Ordering::Relaxed)), 0, 0);
        let batch = batch.freeze().into_bytes();
        let is_taken = async || self.append(topic, batch.clone()).await.error_code == ErrorCode::NONE;
        eventually("a write is acknowledged", is_taken).await;
    }

    pub(crate) async fn write(&self, topic: &str, value: &[u8]) {
        self.write_batch(topic, batch(value)).await;
    }

    /// What the leader of partition 0 gives for one fetch from `offset`.
    pub(crate) async fn fetch(&self, topic: &str, offset: i64) -> PartitionData {
        first_some("a fetch is answered", async || {
            let mut connection = self.connect(self.leader(topic, 0).await).await;
            let answer = sole(connection.ask_at(FROM_LEADER, fetch(topic, offset)).await);
            (!answer.error_code.is_retriable()).then_some(answer)
        })
        .await
    }

    pub(crate) async fn read(&self, topic: &str, offset: i64) -> Vec<Vec<u8>> {
        values(self.fetch(topic, offset).await)
    }
}

impl TestNode {
    pub(crate) async fn start(&mut self) {
        let started = timeout(PATIENCE, Broker::start(self.config.clone())).await;
        self.broker = Some(started.expect("the node never became ready").unwrap());
    }
}

impl Connection {
    /// Empty if there is no such topic.
    pub(crate) async fn partitions(&mut self, topic: &str) -> Vec<MetadataResponsePartition> {
        let topics = Some(vec![MetadataRequestTopic { name: Some(topic.into()), ..Default::default() }]);
        let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        self.ask(request).await.topics.remove(0).partitions
    }
}
