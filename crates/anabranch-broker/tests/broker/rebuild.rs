//! Replicas that are behind, wiped, damaged or forgetful, and how they heal.

use std::fs;
use std::path::{Path, PathBuf};

use anabranch_log::{Log, Options, RealDisk};
use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::fetch_response::PartitionData;
use anabranch_protocol::{Compression, ErrorCode};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::admin::send_to;
use crate::harness::{PATIENCE, eventually};
use crate::records::{BY_NAME, fetch, sole};
use crate::recovery::order;
use crate::test_cluster::TestCluster;

const TOPIC: &str = "orders";
const KEEP_NO_JOURNAL: &[(&str, &str)] =
    &[("journal.retention.bytes", "0"), ("lane.segment.bytes", "1048576"), ("log.cleaner.backoff.ms", "50")];

/// Three nodes whose directories a test can reach, with one partition in one lane.
struct Rig {
    cluster: TestCluster,
    root: TempDir,
}

impl Rig {
    async fn start(settings: &[(&str, &str)], configs: &[(&str, &str)]) -> Self {
        let mut rig = Self { cluster: TestCluster::plan(3, settings), root: TempDir::new().unwrap() };
        for id in 0..3 {
            rig.cluster.nodes[id].config = rig.cluster.nodes[id].config.clone().data_dir(rig.directory(id));
        }
        rig.cluster.start_all().await;
        rig.cluster.make_topic(TOPIC, 1, configs).await;
        rig.cluster.await_health().await;
        rig
    }

    fn directory(&self, id: usize) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    fn lane(&self, id: usize) -> PathBuf {
        self.directory(id).join("lanes/0")
    }

    async fn leader(&self) -> usize {
        self.cluster.leader(TOPIC, 0).await
    }

    async fn follower(&self) -> usize {
        (self.leader().await + 1) % 3
    }

    /// Writes a record, and waits until every node that runs has it on disk.
    async fn write_everywhere(&self, value: &[u8]) {
        self.cluster.write(TOPIC, value).await;
        let running = (0..3).filter(|&id| self.cluster.nodes[id].broker.is_some());
        eventually("all have the record", async || running.clone().all(|id| find(&self.lane(id), value).is_some()))
            .await;
    }

    async fn metric(&self, id: usize, name: &str) -> u64 {
        self.cluster.metric(id, name).await
    }

    async fn await_metric(&self, id: usize, name: &str, holds: impl Fn(u64) -> bool) {
        eventually(name, async || holds(self.metric(id, name).await)).await;
    }

    /// Leaves `id` with the longest log of two, so that it leads, and gives what it has of the records before that.
    async fn read_from(&mut self, id: usize) -> Vec<Vec<u8>> {
        eventually("all are in sync", async || self.cluster.partitions(TOPIC).await[0].isr_nodes.len() == 3).await;
        self.await_metric(id, "rebuild_in_doubt", |count| count == 0).await;
        self.cluster.stop((id + 1) % 3).await;
        self.put("last", Some("last")).await;
        self.cluster.stop((id + 2) % 3).await;
        self.cluster.nodes[(id + 1) % 3].start().await;
        let mut values = Vec::<Vec<u8>>::new();
        eventually("the last record is read", async || {
            let more = self.cluster.read(TOPIC, values.len() as i64).await;
            values.extend(more);
            values.last().is_some_and(|last| last == b"last")
        })
        .await;
        values.retain(|value| value != b"last");
        values.dedup();
        values
    }

    async fn put(&self, key: &str, value: Option<&str>) {
        let mut builder = BatchBuilder::new();
        builder.push(1000, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
        let batch = builder.finish(Compression::None, None).unwrap().freeze().into_bytes();
        assert_eq!(self.cluster.append(TOPIC, batch).await.error_code, ErrorCode::NONE);
    }

    /// Whether the leader serves `needle`.
    async fn serves(&self, needle: &[u8]) -> bool {
        has(self.cluster.fetch(TOPIC, 0).await, needle)
    }
}

fn has(answer: PartitionData, needle: &[u8]) -> bool {
    answer.records.is_some_and(|records| position(&records.into_bytes(), needle).is_some())
}

/// A lane that is set aside has no directory for a moment.
fn files(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn position(bytes: &[u8], needle: &[u8]) -> Option<usize> {
    bytes.windows(needle.len()).position(|window| window == needle)
}

fn find(directory: &Path, needle: &[u8]) -> Option<(PathBuf, usize)> {
    let data =
        files(directory).into_iter().filter(|it| it.extension().is_some_and(|it| it == "segment" || it == "pack"));
    data.into_iter().find_map(|path| position(&fs::read(&path).ok()?, needle).map(|at| (path, at)))
}

fn flip(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in files(from) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { drop(fs::copy(&path, target)) }
    }
}

/// Puts a log back as it was, in a way that its node cannot tell.
fn roll_back(lane: &Path, backup: &Path) {
    files(lane).iter().filter(|path| !path.ends_with("origin")).for_each(|path| fs::remove_file(path).unwrap());
    fs::remove_file(backup.join("origin")).unwrap();
    copy(backup, lane);
}

fn large(number: u8) -> Vec<u8> {
    vec![number; 200_000]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_far_behind_pulls_only_what_it_lacks_and_a_wiped_one_all_under_the_rate() {
    let settings = [KEEP_NO_JOURNAL, &[("follower.replication.throttled.rate", "4000000")]].concat();
    let mut rig = Rig::start(&settings, &[("retention.ms", "-1")]).await;
    for number in 0..12 {
        rig.cluster.write(TOPIC, &large(number)).await;
    }
    rig.write_everywhere(b"before the stop").await;
    let leader = rig.leader().await;
    let behind = (leader + 1) % 3;
    rig.cluster.stop(behind).await;
    for number in 12..24 {
        rig.cluster.write(TOPIC, &large(number)).await;
    }
    // A restart checkpoints the metadata too, and a new leader keeps nothing for a replica that it has not heard from.
    rig.cluster.make_topic("new", 1, &[]).await;
    rig.cluster.stop(leader).await;
    rig.cluster.stop(3 - leader - behind).await;
    for id in (0..3).filter(|&id| id != behind) {
        purge(&rig.lane(id));
        purge(&rig.directory(id).join("metadata"));
    }
    rig.cluster.start_all().await;
    rig.await_metric(behind, "rebuilds_total", |count| count >= 2).await;
    assert!((2_400_000..3_000_000).contains(&rig.metric(behind, "rebuild_pulled_bytes_total").await));
    assert_eq!(rig.cluster.connect(behind).await.partitions("new").await.len(), 1);

    eventually("all are in sync", async || rig.cluster.partitions(TOPIC).await[0].isr_nodes.len() == 3).await;
    rig.cluster.wipe(leader).await;
    rig.cluster.write(TOPIC, b"meanwhile").await;
    rig.cluster.start_all().await;
    assert!(rig.metric(leader, "replication_throttled_received_bytes_total").await >= 4_800_000);
    let mut expected: Vec<_> = (0..24).map(large).chain([b"meanwhile".to_vec()]).collect();
    expected.insert(12, b"before the stop".to_vec());
    assert!(rig.read_from(leader).await == expected);
}

/// Does to a closed log what time would.
fn purge(directory: &Path) {
    let (log, checkpoint) = Log::open(std::sync::Arc::new(RealDisk), directory, Options::default()).unwrap();
    log.purge_through(checkpoint.unwrap().applied).unwrap();
    log.close().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_absence_needs_no_rebuild() {
    let mut rig = Rig::start(&[("lane.segment.bytes", "1048576")], &[("retention.ms", "-1")]).await;
    rig.write_everywhere(b"before the stop").await;
    let behind = rig.follower().await;
    rig.cluster.stop(behind).await;
    for number in 0..12 {
        rig.cluster.write(TOPIC, &large(number)).await;
    }
    rig.cluster.start_all().await;
    assert_eq!(rig.metric(behind, "rebuilds_total").await, 0);
    assert_eq!(rig.read_from(behind).await.len(), 13);
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_compact_and_one_that_missed_a_forgotten_tombstone_does_not_bring_the_key_back() {
    let configs = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("delete.retention.ms", "0")];
    let configs = [&configs[..], &[("min.cleanable.dirty.ratio", "0")]].concat();
    let mut rig = Rig::start(KEEP_NO_JOURNAL, &configs).await;
    rig.put("doomed-key", Some("doomed-value")).await;
    rig.put("kept-key", Some("kept-value")).await;
    let away = rig.follower().await;
    rig.await_metric(away, "lane_compacted_bytes_total", |bytes| bytes > 0).await;
    rig.cluster.stop(away).await;
    rig.put("doomed-key", None).await;
    eventually("the others have forgotten the key", async || {
        rig.put("other", Some("other")).await;
        (0..3).all(|id| id == away || find(&rig.lane(id), b"doomed-key").is_none())
    })
    .await;

    rig.cluster.start_all().await;
    rig.await_metric(away, "rebuilds_total", |count| count > 0).await;
    rig.cluster.stop((away + 1) % 3).await;
    rig.put("last", Some("last")).await;
    rig.cluster.stop((away + 2) % 3).await;
    rig.cluster.nodes[(away + 1) % 3].start().await;
    eventually("it serves", async || rig.serves(b"kept-value").await).await;
    assert!(!rig.serves(b"doomed-key").await);
    eventually("its old copy is erased", async || find(&rig.lane(away), b"doomed-key").is_none()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_that_do_not_open_or_are_gone_or_are_old_copies_are_rebuilt() {
    let mut rig = Rig::start(&[], &[("retention.ms", "-1")]).await;
    rig.write_everywhere(b"first record").await;
    let (id, backup) = (rig.follower().await, rig.root.path().join("backup"));
    let (directory, lane) = (rig.directory(id), rig.lane(id));
    rig.cluster.stop(id).await;
    copy(&directory, &backup);
    rig.cluster.start_all().await;
    rig.write_everywhere(b"second record").await;

    let first_segment = || files(&lane).into_iter().filter(|it| it.extension().is_some_and(|it| it == "segment")).min();
    let harms: [(&dyn Fn(), u64); 4] = [
        // In the first entry, which the checkpoint covers.
        (&|| flip(&first_segment().unwrap(), 81), 1),
        (&|| [&lane, &directory.join("metadata")].into_iter().for_each(|log| flip(&log.join("manifest"), 20)), 2),
        (&|| [&lane, &directory.join("metadata")].into_iter().for_each(|log| fs::remove_dir_all(log).unwrap()), 0),
        (&|| fs::remove_dir_all(&directory).and_then(|()| fs::rename(&backup, &directory)).unwrap(), 0),
    ];
    for (harm, set_aside) in harms {
        rig.cluster.stop(id).await;
        harm();
        rig.cluster.start_all().await;
        assert_eq!(rig.metric(id, "rebuild_set_aside_total").await, set_aside);
        rig.await_metric(id, "rebuild_in_doubt", |count| count == 0).await;
    }
    assert_eq!(rig.read_from(id).await, [&b"first record"[..], b"second record"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_reads_damage_hands_over_keeps_the_files_and_is_rebuilt() {
    let mut rig = Rig::start(&[], &[("retention.ms", "-1")]).await;
    rig.write_everywhere(b"first record").await;
    let leader = rig.leader().await;
    let (path, at) = find(&rig.lane(leader), b"first record").unwrap();
    std::os::unix::fs::FileExt::write_all_at(&fs::File::options().write(true).open(path).unwrap(), b"F", at as u64)
        .unwrap();
    let mut reader = rig.cluster.connect(leader).await;
    eventually("it is set aside", async || {
        assert!(!has(sole(reader.ask_at(BY_NAME, fetch(TOPIC, 0)).await), b"First record"));
        rig.metric(leader, "rebuild_set_aside_total").await == 1
    })
    .await;
    assert!(find(&files(&rig.directory(leader).join("damaged"))[0], b"First record").is_some());
    rig.write_everywhere(b"second record").await;
    assert_eq!(rig.read_from(leader).await, [&b"first record"[..], b"second record"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_lost_a_write_does_not_elect_one_that_never_had_it() {
    for is_cached in [false, true] {
        let mut rig = Rig::start(&[], &[("retention.ms", "-1"), ("write.caching", &is_cached.to_string())]).await;
        rig.write_everywhere(b"first record").await;
        let (holder, backup) = (rig.leader().await, rig.root.path().join("backup"));
        let (forgetful, absent, lane) = ((holder + 1) % 3, (holder + 2) % 3, rig.lane((holder + 1) % 3));
        rig.cluster.stop(absent).await;
        copy(&lane, &backup);
        rig.write_everywhere(b"second record").await;
        rig.cluster.stop(forgetful).await;
        rig.cluster.stop(holder).await;
        if is_cached {
            roll_back(&lane, &backup);
            fs::write(lane.join("running"), "another boot").unwrap();
        } else {
            fs::remove_dir_all(&lane).unwrap();
        }

        let (admin, first) = rig.cluster.begin_start(absent).await;
        let (_, second) = rig.cluster.begin_start(forgetful).await;
        // The holder then stands only after a lease, so the two get to vote first.
        eventually("both have opened the lane, and can elect nobody", async || {
            let (_, plan) = send_to(admin, "", &order(&[holder as i32], true)).await;
            lane.exists() && plan["partitions"][0]["topic"] == TOPIC
        })
        .await;
        rig.cluster.nodes[holder].start().await;
        for (id, starting) in [(absent, first), (forgetful, second)] {
            rig.cluster.nodes[id].broker = Some(timeout(PATIENCE, starting).await.unwrap().unwrap());
        }
        assert_eq!(rig.read_from(forgetful).await, [&b"first record"[..], b"second record"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_died_before_its_own_sync_does_not_resume_its_term() {
    let mut rig = Rig::start(&[], &[("retention.ms", "-1")]).await;
    rig.write_everywhere(b"first record").await;
    let (leader, backup) = (rig.leader().await, rig.root.path().join("backup"));
    copy(&rig.lane(leader), &backup);
    rig.write_everywhere(b"synced by the followers").await;
    for id in [1, 2, 0] {
        rig.cluster.stop((leader + id) % 3).await;
    }
    roll_back(&rig.lane(leader), &backup);
    rig.cluster.start_all().await;
    rig.cluster.write(TOPIC, b"third record").await;
    assert_eq!(rig.read_from(leader).await, [&b"first record"[..], b"synced by the followers", b"third record"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_whose_offsets_differ_is_found_by_a_digest_and_rebuilt() {
    let mut rig = Rig::start(&[], &[("retention.ms", "-1")]).await;
    rig.write_everywhere(b"first record").await;
    let id = rig.follower().await;
    rig.cluster.stop(id).await;
    let (log, checkpoint) = Log::open(std::sync::Arc::new(RealDisk), &rig.lane(id), Options::default()).unwrap();
    let checkpoint = checkpoint.unwrap();
    // A field that is repeated overrides the first: this makes the partition end at 9.
    let (key, value) = checkpoint.state.first_key_value().unwrap();
    let forged = [&value[..], &[0x12, 2, 0x38, 9]].concat();
    log.checkpoint(checkpoint.applied, checkpoint.header, vec![(key.clone(), Some(forged.into()))], Result::unwrap);
    log.close().unwrap();

    rig.cluster.start_all().await;
    eventually("it is set aside", async || {
        rig.cluster.write(TOPIC, b"second record").await;
        rig.metric(id, "rebuild_set_aside_total").await == 1
    })
    .await;
    rig.write_everywhere(b"third record").await;
    assert_eq!(rig.read_from(id).await, [&b"first record"[..], b"second record", b"third record"]);
}
