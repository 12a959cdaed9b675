//! Keeps only the last record of each key in the topics that ask for it. `docs/compaction.md` has the rules.
//!
//! A *pass* over a partition first [scans](scan) its dirty records for their [keys], and then has the log copy what the
//! [sieve] keeps of those and of all before them. What may be compacted, and what may be forgotten, is lane state. How
//! far this node has come is the log's own: every replica makes its own passes.

mod grace;
mod keys;
mod plan;
mod round;
mod scan;
mod sieve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::plan::Subject;
use self::round::{Budget, Cleaner};
use crate::clock;
use crate::lane::Lane;
use crate::metadata::{Image, LaneId, Metadata};
use crate::partitions::Partitions;

/// Even with no backoff, an idle broker must not spin.
const BACKOFF_MIN: Duration = Duration::from_millis(10);

/// Runs for ever. Lanes take turns, so that they share one budget of memory.
pub(crate) async fn run(partitions: &Partitions, metadata: &Metadata) {
    if !metadata.image().settings().log_cleaner_enable {
        return std::future::pending().await;
    }
    let mut cleaners = BTreeMap::<LaneId, Cleaner>::new();
    let mut has_more = false;
    loop {
        if !std::mem::take(&mut has_more) {
            back_off(metadata).await;
        }
        for (id, lane) in partitions.lanes() {
            let image = metadata.image();
            let (subjects, settings) = (subjects(&image, id, &lane), image.settings());
            if subjects.is_empty() {
                continue;
            }
            let budget = Budget {
                memory_bytes: settings.log_cleaner_dedupe_buffer_size,
                bytes_per_second: settings.log_cleaner_io_max_bytes_per_second,
            };
            let (cleaner, spare_bytes) = (cleaners.entry(id).or_default(), || partitions.spare_bytes(&image));
            match cleaner.round(&lane, subjects, budget, spare_bytes, clock::unix_ms()).await {
                Ok(left_work) => has_more |= left_work,
                Err(error) => tracing::warn!(lane = %id, %error, "compaction waits for its next round"),
            }
        }
    }
}

/// Waits for `log.cleaner.backoff.ms`, even as that changes.
async fn back_off(metadata: &Metadata) {
    let (began, mut images) = (Instant::now(), metadata.watch());
    loop {
        let backoff = Duration::from_millis(images.borrow_and_update().settings().log_cleaner_backoff_ms);
        tokio::select! {
            () = tokio::time::sleep(backoff.max(BACKOFF_MIN).saturating_sub(began.elapsed())) => return,
            Ok(()) = images.changed() => {}
        }
    }
}

fn subjects(image: &Image, id: LaneId, lane: &Lane) -> Vec<Subject> {
    let mut subjects = Vec::new();
    // What never left this cluster is to be rescued whole.
    let topics = image.topics().filter(|topic| !image.shadows().is_failing_back(topic.id));
    for topic in topics.filter(|topic| topic.settings.cleanup_policy.compact) {
        let (settings, is_internal) = (Arc::new(topic.settings.clone()), topic.is_internal());
        subjects.extend((0..).zip(&topic.lanes).filter(|&(_, &lane)| lane == id).filter_map(|(index, _)| {
            let replica = lane.replica(topic.id, index)?;
            Some(Subject { topic: topic.name.clone(), index, settings: settings.clone(), is_internal, replica })
        }));
    }
    subjects
}
