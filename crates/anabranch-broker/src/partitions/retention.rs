//! Applies `retention.ms` and `retention.bytes`, and expires idle producers.
//!
//! The leader decides by its own clock and proposes new starts. The log frees the space once they are applied.

use std::sync::Arc;
use std::time::Duration;

use anabranch_log::{PartitionKey, ReadError};
use anabranch_protocol::Offset;

use super::{Partition, Partitions, storage_error};
use crate::config::TopicSettings;
use crate::lane::Lane;
use crate::metadata::{Image, LaneId, Metadata};
use crate::{blocking, clock};

/// Runs for ever.
pub(crate) async fn enforce_retention(partitions: &Partitions, metadata: &Metadata) {
    loop {
        tokio::time::sleep(Duration::from_millis(metadata.image().settings().log_retention_check_interval_ms)).await;
        for (id, lane) in partitions.lanes() {
            let (image, now_ms) = (metadata.image(), clock::unix_ms());
            let idle_since_ms = now_ms - i64::from(image.settings().producer_id_expiration_ms);
            let durability = image.chore_durability(id);
            let starts = blocking::run({
                let lane = lane.clone();
                move || new_starts(&image, id, &lane, now_ms)
            });
            let starts = starts.await;
            let trimmed = if starts.is_empty() { Ok(()) } else { lane.trim(starts, durability).await };
            if let Err(error) = trimmed.and(lane.expire_producers(idle_since_ms).await) {
                tracing::warn!(lane = %id, %error, "retention waits for the next check");
            }
        }
    }
}

fn new_starts(image: &Image, id: LaneId, lane: &Arc<Lane>, now_ms: i64) -> Vec<(PartitionKey, Offset)> {
    let mut starts = Vec::new();
    // An internal topic may inherit `delete` from the broker, and would lose its coordinator's state to it.
    let topics = image.topics().filter(|topic| !topic.is_internal() || topic.is_audit_log());
    // A copy's start follows its source's.
    let topics = topics.filter(|topic| !image.shadows().is_copy(topic.id));
    for topic in topics.filter(|topic| topic.settings.cleanup_policy.delete) {
        let indexes = (0..).zip(&topic.lanes).filter(|&(_, &lane)| lane == id);
        for partition in indexes.filter_map(|(index, _)| Partition::led(lane.clone(), topic.id, index)) {
            if let Ok(Some(start)) = new_start(&partition, &topic.settings, now_ms).map_err(storage_error) {
                starts.push((partition.replica.key, start));
            }
        }
    }
    starts
}

fn new_start(partition: &Partition, settings: &TopicSettings, now_ms: i64) -> Result<Option<Offset>, ReadError> {
    // Taken first: what is appended during the lookups must not look expired.
    let seen = partition.watermarks();
    let (log, key) = (partition.lane.log(), partition.replica.key);
    let mut start = seen.start;
    if settings.retention_ms >= 0 {
        let first_kept = log.first_at_or_after(key, now_ms - settings.retention_ms, seen.start.0)?;
        start = first_kept.map_or(seen.end, |batch| Offset(batch.extent.base_offset));
    }
    if let Ok(bytes) = u64::try_from(settings.retention_bytes) {
        start = start.max(log.offset_keeping(key, bytes)?.map_or(start, Offset));
    }
    if start > seen.start && start.0 <= log.compacted(key).below_offset {
        // A consumer that stands in a gap before the first batch that stays has missed nothing, and must not be reset.
        start = log.span_below(key, start.0)?.end_offset.map_or(seen.start, Offset);
    }
    Ok(Some(start.min(seen.end)).filter(|&start| start > seen.start))
}
