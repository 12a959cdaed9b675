//! Each rule at its edge. A batch is written as its records: `a` is a value of that key, and `-a` its tombstone.

use anabranch_protocol::batch::{Batch, HEADER_LEN};
use anabranch_protocol::{Compression, Offset, ProducerId};
use bytes::Bytes;

use super::rig::{HOUR_MS, Rig, Row, batch};
use crate::compaction::plan::Due;
use crate::compaction::round::RoundError;
use crate::compaction::scan::Scan;

const DAY_MS: i64 = 24 * HOUR_MS;

impl Rig {
    fn rows(&self, text: &str) -> Vec<Row> {
        let row = |word: &str| Row {
            key: Some(Bytes::from(word.trim_start_matches('-').to_owned())).filter(|key| key != "?"),
            value: (!word.starts_with('-')).then(|| "value".into()),
            timestamp: self.now_ms,
        };
        text.split(' ').map(row).collect()
    }

    async fn write(&self, batches: &str) {
        for text in batches.split(" | ") {
            self.append(0, batch(&self.rows(text), Compression::None).freeze()).await.unwrap();
        }
    }

    /// Each batch as its offsets and its records.
    #[track_caller]
    fn shows(&self, expected: &str) {
        let show = |row: &Row| {
            let key = String::from_utf8_lossy(row.key.as_deref().unwrap_or(b"?"));
            format!(" {}{key}", if row.value.is_none() { "-" } else { "" })
        };
        let batches = self.read(0).into_iter().map(|stored| {
            let rows = if stored.batch.is_control() {
                " marker".into()
            } else {
                String::from_iter(stored.rows.values().map(show))
            };
            format!("{}..{}{rows}", stored.batch.base_offset(), stored.batch.last_offset().next())
        });
        assert_eq!(batches.collect::<Vec<_>>().join(" | "), expected);
    }
}

#[tokio::test]
async fn a_quiet_partition_is_compacted_at_the_shorter_of_its_segment_time_and_its_longest_lag() {
    let lagging = [("segment.ms", DAY_MS), ("max.compaction.lag.ms", HOUR_MS), ("min.cleanable.dirty.ratio", 1)];
    for configs in [&[][..], &lagging] {
        let mut rig = Rig::new(0, configs).await;
        rig.write("a b | a | ? c a").await;
        rig.wait(HOUR_MS - 1).await;
        rig.shows("0..2 a b | 2..3 a | 3..6 ? c a");
        rig.wait(1).await;
        rig.shows("0..2 b | 3..6 c a");
    }
}

#[tokio::test]
async fn a_young_record_neither_goes_nor_takes_another_away() {
    let mut rig = Rig::new(0, &[("min.compaction.lag.ms", DAY_MS)]).await;
    rig.write("a | a b").await;
    rig.now_ms += 1;
    rig.write("b | b").await;
    rig.wait(DAY_MS - 1).await;
    rig.shows("1..3 a b | 3..4 b | 4..5 b");
    rig.wait(1).await;
    rig.shows("1..3 a | 4..5 b");
}

#[tokio::test]
async fn a_pass_waits_until_more_than_the_ratio_is_dirty() {
    let mut rig = Rig::new(0, &[]).await;
    std::sync::Arc::make_mut(&mut rig.settings).min_cleanable_dirty_ratio = 0.5;
    for (written, shown) in
        [("a | b", "0..1 a | 1..2 b"), ("a | a", "0..1 a | 1..2 b | 2..3 a | 3..4 a"), ("a", "1..2 b | 4..5 a")]
    {
        rig.write(written).await;
        rig.wait(HOUR_MS).await;
        rig.shows(shown);
    }
}

#[tokio::test]
async fn a_tombstone_stays_from_its_first_pass_across_restarts_and_then_leaves_an_empty_batch_at_the_end() {
    let mut rig = Rig::new(0, &[]).await;
    rig.write("a b c | -a | -b").await;
    rig.wait(10 * DAY_MS).await;
    rig.lose_power().await;
    rig.wait(DAY_MS - 1).await;
    rig.shows("0..3 c | 3..4 -a | 4..5 -b");
    rig.wait(1).await;
    rig.shows("0..3 c | 4..5");

    let compacted_bytes = rig.lane.log().usage().compacted_bytes;
    rig.wait(10 * DAY_MS).await;
    assert_eq!(rig.lane.log().usage().compacted_bytes, compacted_bytes, "a clean partition is left alone");
    rig.write("d").await;
    rig.wait(HOUR_MS).await;
    rig.shows("0..3 c | 5..6 d");
}

#[tokio::test]
async fn a_pass_for_an_expired_tombstone_leaves_dirty_records_to_the_ratio() {
    let mut rig = Rig::new(0, &[]).await;
    std::sync::Arc::make_mut(&mut rig.settings).min_cleanable_dirty_ratio = 0.5;
    rig.write("-a | b | c").await;
    rig.wait(HOUR_MS).await;
    rig.write("-b").await;
    rig.wait(DAY_MS).await;
    rig.shows("1..2 b | 2..3 c | 3..4 -b");
}

#[tokio::test]
async fn a_producers_last_batch_stays_for_as_long_as_the_producer_is_known() {
    let mut rig = Rig::new(0, &[]).await;
    for sequence in 0..2 {
        let mut batch = batch(&rig.rows("a"), Compression::Zstd);
        batch.set_producer(ProducerId(7), 0, sequence);
        rig.append(0, batch.freeze()).await.unwrap();
    }
    rig.write("a").await;
    rig.wait(HOUR_MS).await;
    rig.shows("1..2 | 2..3 a");
    let emptied = rig.read(0).remove(0).batch;
    assert_eq!((emptied.producer_id(), emptied.base_sequence()), (ProducerId(7), 1));

    rig.lane.expire_producers(rig.now_ms).await.unwrap();
    rig.write("b").await;
    rig.wait(HOUR_MS).await;
    rig.shows("2..3 a | 3..4 b");
}

#[tokio::test]
async fn a_marker_outlasts_its_records_by_the_retention_and_an_abort_is_forgotten_no_later_than_its_marker() {
    let mut rig = Rig::new(0, &[]).await;
    let aborts = |rig: &Rig| rig.replica(0).lock().aborted_in(Offset(0)..Offset(i64::MAX)).len();
    for (id, commits) in [(7, true), (8, false)] {
        let mut batch = batch(&rig.rows("a"), Compression::None);
        batch.set_producer(ProducerId(id), 0, 0).set_transactional();
        rig.append(0, batch.freeze()).await.unwrap();
        rig.end_transaction(0, id, commits).await;
    }
    rig.write("b").await;
    rig.lane.expire_producers(i64::MAX).await.unwrap();
    rig.wait(HOUR_MS).await;
    rig.wait(DAY_MS - 1).await;
    rig.shows("0..1 a | 1..2 marker | 3..4 marker | 4..5 b");
    assert_eq!(aborts(&rig), 1);
    rig.wait(HOUR_MS).await;
    rig.shows("0..1 a | 1..2 marker | 4..5 b");
    assert_eq!(aborts(&rig), 0);

    rig.write("a").await;
    rig.wait(HOUR_MS).await;
    rig.lose_power().await;
    rig.write("c").await;
    rig.wait(DAY_MS - HOUR_MS).await;
    rig.shows("1..2 marker | 4..5 b | 5..6 a | 6..7 c");
    rig.wait(DAY_MS).await;
    rig.shows("4..5 b | 5..6 a | 6..7 c");
}

#[tokio::test]
async fn keys_that_do_not_fit_in_memory_take_more_passes_even_if_one_batch_has_too_many() {
    let mut rig = Rig::new(0, &[]).await;
    rig.budget.memory_bytes = 150;
    rig.write("a b c d e f g h i | j k | a b c d e | f g h i j | k").await;
    rig.now_ms += HOUR_MS;
    assert!(rig.round(u64::MAX).await.unwrap());
    assert_eq!(rig.lane.log().compacted(rig.replica(0).key).below_offset, 9);
    rig.wait(0).await;
    rig.shows("11..16 a b c d e | 16..21 f g h i j | 21..22 k");
}

#[tokio::test]
async fn a_full_disk_delays_compaction_and_a_damaged_partition_holds_up_no_other() {
    let mut rig = Rig::new(0, &[]).await;
    rig.write("a | a").await;
    rig.append(1, batch(&rig.rows("b"), Compression::None).freeze()).await.unwrap();
    rig.now_ms += HOUR_MS;
    assert!(matches!(rig.round(0).await, Err(RoundError::NoRoom)));

    let damaged = rig.lane.log().locate(rig.replica(1).key, 0, 1, 0).unwrap().remove(0);
    assert!(rig.disk.flip_bit(damaged.file.path(), u64::from(damaged.extent.place.position + 65) * 8));
    rig.wait(0).await;
    rig.shows("1..2 a");
    assert_eq!(rig.lane.log().compacted(rig.replica(1).key).below_offset, 0);
}

#[tokio::test]
async fn a_copied_batch_with_a_false_count_or_false_offsets_is_named_and_takes_no_memory() {
    for (count, last_offset_delta, words) in [(i32::MAX, 1, "records that it claims"), (2, 0, "record 1 of")] {
        let rig = Rig::new(0, &[]).await;
        let mut bytes = batch(&rig.rows("a b"), Compression::None).freeze().into_bytes().to_vec();
        bytes[HEADER_LEN - 4..HEADER_LEN].copy_from_slice(&count.to_be_bytes());
        let mut untrue = Batch::parse(bytes.into()).unwrap().edit();
        untrue.set_last_offset_delta(last_offset_delta);
        rig.append(0, untrue.freeze()).await.unwrap();

        let dirty = Offset(0)..Offset(i64::from(last_offset_delta) + 1);
        let due = Due { subject: rig.subject(0), dirty, urgency: 1.0, horizon: Offset(0), is_late: false, edition: 0 };
        let mut scan = Scan::new(due, 100);
        let error = scan.step(rig.lane.log()).unwrap_err().to_string();
        assert!(error.contains(words) && scan.memory_bytes() < 1000, "{error}: {} bytes", scan.memory_bytes());
    }
}
