//! The directories of three nodes in `tests/released_clusters/`, as each release left them when all were killed.
//!
//! `WRITE_RELEASED_DIRECTORY=1` has the test first write those of this release. What is released never changes.
//!
//! The nodes start at new addresses and find each other through their seeds. They try the stored ones first, which are
//! therefore ports that no test is given.

use std::fs;
use std::path::{Path, PathBuf};

use anabranch_broker::offline;
use anabranch_client::TopicPartition;
use anabranch_protocol::{ErrorCode, Offset, ProducerId};

use crate::recovery::{accepted, order};
use crate::released::{A_DAY_MS, as_if_killed, copies_of_releases, files, store};
use crate::shadow_rig::{FOR_EVER, numbered};
use crate::test_cluster::TestCluster;

const NODES: usize = 3;
/// Those of node 0, and the others' follow.
const STORED_RPC_PORT: usize = 7930;
const STORED_KAFKA_PORT: usize = 7940;
const SETTINGS: [(&str, &str); 3] = [
    ("offsets.topic.num.partitions", "1"),
    ("offsets.retention.minutes", "2000000000"),
    ("write.caching.sync.interval.ms", A_DAY_MS),
];
const CACHING: (&str, &str) = ("write.caching", "true");
/// The topics that every node has. Each has one record from before a clean stop, and one from after the last checkpoint.
const TOPICS: [&str; 3] = ["replicated", "moved", "cached"];
const VALUES: [&str; 2] = ["sealed", "tail"];
const REPLICAS: [i32; NODES] = [0, 1, 2];
const GROUP: &str = "readers";

#[tokio::test(flavor = "multi_thread")]
async fn each_released_cluster_starts_whole_and_goes_on_without_a_node() {
    for copy in copies_of_releases("tests/released_clusters", write).await {
        verify_at_rest(copy.path());
        verify_running(copy.path()).await;
        for id in 0..NODES {
            verify_sound(&directory(copy.path(), id));
        }
    }
}

/// Each node alone, since one that runs would get from its peers what it cannot read.
fn verify_at_rest(root: &Path) {
    for id in 0..NODES {
        let directory = directory(root, id);
        verify_sound(&directory);
        let found = offline::inspect(&directory).unwrap();
        for topic in TOPICS {
            let partition = found.partitions.iter().find(|it| it.topic == topic).unwrap();
            assert_eq!((partition.start_offset, partition.end_offset), (0, 2), "{topic} on node {id}");
        }
        let paths: Vec<_> = files(&directory).into_keys().collect();
        for name in ["fenced.json", "replicas/metadata", "replicas/metadata.shared", "metadata/origin", "running"] {
            assert!(paths.iter().any(|path| path.ends_with(name)), "no {name} among {paths:?}");
        }
    }
}

fn verify_sound(directory: &Path) {
    let check = offline::check(directory).unwrap();
    assert!(check.findings.is_empty() && check.batch_count > 0, "{check:?}");
    assert!(!directory.join("damaged").exists(), "{} has set a log aside", directory.display());
}

async fn verify_running(root: &Path) {
    let mut cluster = plan(root);
    cluster.start_all().await;
    cluster.await_health().await;
    for topic in TOPICS {
        assert_eq!(cluster.replicas(topic).await, [REPLICAS], "{topic}");
        verify_records(&cluster, topic, &VALUES).await;
    }
    let offsets = cluster.moves_admin().await.group_offsets(GROUP).await.unwrap();
    let offsets: Vec<_> = offsets.into_iter().map(|(partition, committed)| (partition, committed.offset)).collect();
    assert_eq!(offsets, [(TopicPartition::new("replicated", 0), Offset(1))]);

    // The other two are a majority only if they are voters.
    cluster.stop(0).await;
    for topic in TOPICS {
        append(&cluster, topic, 2, "later").await;
        verify_records(&cluster, topic, &[VALUES[0], VALUES[1], "later"]).await;
    }
    for id in 1..NODES {
        cluster.stop(id).await;
    }
}

async fn verify_records(cluster: &TestCluster, topic: &str, values: &[&str]) {
    assert_eq!(cluster.fetch(topic, 0).await.high_watermark, Offset(values.len() as i64), "{topic}");
    for (offset, value) in (0..).zip(values) {
        assert_eq!(cluster.read(topic, offset).await[0], value.as_bytes(), "offset {offset} of {topic}");
    }
}

/// Writes the directories of this release.
async fn write(target: &Path) {
    let root = tempfile::tempdir().unwrap();
    let (mut cluster, address) = (plan(root.path()), |port: usize| format!("127.0.0.1:{port}"));
    let seeds: Vec<_> = (0..NODES).map(|id| address(STORED_RPC_PORT + id)).collect();
    for (id, node) in cluster.nodes.iter_mut().enumerate() {
        let config = node.config.clone().kafka_addr(address(STORED_KAFKA_PORT + id));
        node.config = config.set("rpc.addr", &seeds[id]).set("seeds", seeds.join(","));
    }
    cluster.start_all().await;
    write_fences(&mut cluster, root.path()).await;

    cluster.make_topic_on("replicated", &REPLICAS, &[FOR_EVER]).await;
    cluster.make_topic_on("moved", &[1], &[FOR_EVER]).await;
    cluster.make_topic_on("cached", &REPLICAS, &[FOR_EVER, CACHING]).await;
    for topic in TOPICS {
        append(&cluster, topic, 0, VALUES[0]).await;
    }
    cluster.move_to("moved", &REPLICAS).await;
    let offsets = [(TopicPartition::new("replicated", 0), Offset(1))];
    cluster.moves_admin().await.alter_group_offsets(GROUP, offsets).await.unwrap();
    for id in 0..NODES {
        cluster.stop(id).await;
    }
    cluster.start_all().await;
    cluster.await_health().await;

    for topic in TOPICS {
        append(&cluster, topic, 1, VALUES[1]).await;
        for id in 0..NODES {
            cluster.await_records(id, topic, 2).await;
        }
    }
    let snapshot = as_if_killed(root.path()).await;
    for id in 0..NODES {
        cluster.stop(id).await;
    }
    store(target, snapshot);
}

/// Gives the directories of two founders up for lost, and starts those nodes on new ones.
async fn write_fences(cluster: &mut TestCluster, root: &Path) {
    cluster.await_health().await;
    for id in 1..NODES {
        cluster.stop(id).await;
        fs::remove_dir_all(directory(root, id)).unwrap();
    }
    accepted(cluster.broker(0).admin_addr(), &order(&[1, 2], false)).await;
    cluster.start_all().await;
    cluster.await_health().await;
}

/// As one producer, so that a record that is sent again is stored once.
async fn append(cluster: &TestCluster, topic: &str, offset: i32, value: &str) {
    let answer = cluster.append(topic, numbered(ProducerId(7), offset, value)).await;
    assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, Offset(offset.into())), "{topic}");
}

fn plan(root: &Path) -> TestCluster {
    let mut cluster = TestCluster::plan(NODES, &SETTINGS);
    for (id, node) in cluster.nodes.iter_mut().enumerate() {
        node.config = node.config.clone().data_dir(directory(root, id));
    }
    cluster
}

fn directory(root: &Path, id: usize) -> PathBuf {
    root.join(id.to_string())
}
