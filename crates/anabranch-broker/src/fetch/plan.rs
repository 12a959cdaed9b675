//! Decides which batches answer a fetch, and waits until there are enough. No batch is read here.
//!
//! **Invariant:** a partition's batches start with the one that holds the offset asked for, and lie below its `end`, or
//! for a `read_committed` reader below its `stable`.
//! **Invariant:** a follower has only what is committed, but may lack the latest. It never says that an offset is
//! beyond the end, or that the log was cut.

use std::sync::Arc;
use std::time::Duration;

use anabranch_log::Located;
use anabranch_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Wanted;
use super::load::{COPIED_BYTES_MAX, TRANSFER_BATCH_BYTES_MIN};
use crate::cluster::View;
use crate::config::CompressionType;
use crate::lane::{Aborted, Watermarks};
use crate::metadata::{Image, Topic};
use crate::node::Node;
use crate::partitions::Partition;

/// However long a client asks for, an empty answer comes after this.
const WAIT_MAX: Duration = Duration::from_secs(300);
/// A partition with this many records to read has a backlog. Fewer are not worth setting a share aside for.
const BACKLOG_RECORDS_MIN: i64 = 64;

/// What a request says of the whole fetch.
pub(crate) struct Limits {
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
    pub(crate) wait: Duration,
    pub(crate) reads_zstd: bool,
    pub(crate) read_committed: bool,
    pub(crate) may_read_follower: bool,
    /// The nodes from which the consumer should rather read than from this one.
    pub(crate) nearer: Vec<NodeId>,
}

impl Limits {
    fn readable_end(&self, watermarks: Watermarks) -> Offset {
        if self.read_committed { watermarks.stable } else { watermarks.end }
    }
}

/// The part of a partition that a fetch gets.
pub(crate) struct Slice {
    pub(crate) topic: Arc<Topic>,
    partition: Partition,
    pub(crate) watermarks: Watermarks,
    pub(super) batches: Vec<Located>,
    /// What a `read_committed` reader must skip of them.
    pub(crate) aborted: Vec<Aborted>,
    /// Where the consumer's last epoch really ended, if it has read past that.
    pub(crate) divergence: Option<(LeaderEpoch, Offset)>,
    /// The replica that the consumer should read from instead.
    pub(crate) redirect: Option<NodeId>,
    /// Whether this is a follower's copy that has not reached the offset yet.
    lags: bool,
}

pub(crate) type Planned = Result<Slice, ErrorCode>;

impl Slice {
    /// Whether it tells the consumer to read from another offset, or another replica.
    pub(crate) fn has_directions(&self) -> bool {
        self.divergence.is_some() || self.redirect.is_some()
    }

    pub(super) fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.extent.len as usize).sum()
    }

    /// Whether it has batches, and they are too small to be read one by one.
    pub(super) fn has_small_batches(&self) -> bool {
        self.bytes() < self.batches.len() * TRANSFER_BATCH_BYTES_MIN
    }

    /// The offset after its last batch.
    fn reached(&self) -> Option<Offset> {
        self.batches.last().map(|last| Offset(last.extent.last_offset()).next())
    }
}

/// A plan for each of `wanted`, once they come to `bytes_min`, one has failed, the wait is over or `leaving` is set.
/// One that is not `allowed` fails with that error.
pub(crate) async fn plan(
    node: &Node,
    wanted: &[Wanted],
    allowed: &[Result<(), ErrorCode>],
    limits: &Limits,
    leaving: &CancellationToken,
) -> Vec<Planned> {
    let deadline = Instant::now() + limits.wait.min(WAIT_MAX);
    let mut may_wait = !limits.wait.is_zero() && !wanted.is_empty();
    let (waiter, mut views) = (Arc::new(Notify::new()), node.cluster.watch());
    loop {
        let view = views.borrow_and_update().clone();
        let (mut plans, enough) = plan_now(node, &view, wanted, allowed, limits).await;
        if enough || !may_wait {
            let lagging = plans.iter_mut().filter(|plan| plan.as_ref().is_ok_and(|slice| slice.lags));
            lagging.for_each(|plan| *plan = Err(ErrorCode::OFFSET_NOT_AVAILABLE));
            return plans;
        }
        plans.into_iter().flatten().for_each(|slice| slice.partition.notify_on_change(slice.watermarks, &waiter));
        may_wait = tokio::select! {
            () = waiter.notified() => Instant::now() < deadline,
            Ok(()) = views.changed() => Instant::now() < deadline,
            () = tokio::time::sleep_until(deadline) => false,
            () = leaving.cancelled() => false,
        };
    }
}

async fn plan_now(
    node: &Node,
    view: &View,
    wanted: &[Wanted],
    allowed: &[Result<(), ErrorCode>],
    limits: &Limits,
) -> (Vec<Planned>, bool) {
    let image = node.metadata.image();
    let bytes_max = limits.bytes_max.min(image.settings().fetch_max_bytes);
    // First without batches, to see which partitions have any.
    let mut plans = Vec::with_capacity(wanted.len());
    for (wanted, allowed) in wanted.iter().zip(allowed) {
        let plan = match allowed {
            Ok(()) => plan_partition(node, view, &image, wanted, 0, false, limits).await,
            Err(refusal) => Err(*refusal),
        };
        plans.push(plan);
    }
    let share = share_of_small_batches(&plans, wanted, limits);
    let (mut bytes, mut small_bytes, mut available, mut urgent) = (0, 0, 0, false);
    for (plan, wanted) in plans.iter_mut().zip(wanted) {
        // The response's first batch comes whatever its size, or a consumer could never get past it.
        let (room, is_first) = (wanted.bytes_max.min(bytes_max.saturating_sub(bytes)), bytes == 0);
        if (is_first || room > 0) && small_bytes < COPIED_BYTES_MAX && records_left(plan, wanted, limits) > 0 {
            *plan = plan_partition(node, view, &image, wanted, room.min(share), is_first, limits).await;
            // Large batches are not held to a share.
            let are_small = plan.as_ref().is_ok_and(Slice::has_small_batches);
            if share < room && !are_small && records_left(plan, wanted, limits) > 0 {
                *plan = plan_partition(node, view, &image, wanted, room, is_first, limits).await;
            }
        }
        match &*plan {
            Ok(slice) => {
                let taken = slice.bytes();
                bytes += taken;
                small_bytes += if slice.has_small_batches() { taken } else { 0 };
                // A partition that has more than fits has all that was asked of it.
                available += if records_left(plan, wanted, limits) > 0 { taken.max(wanted.bytes_max) } else { taken };
                urgent |= slice.has_directions();
            }
            Err(_) => urgent = true,
        }
    }
    (plans, urgent || available >= limits.bytes_min.min(bytes_max.max(1)))
}

/// How many offsets the consumer could read here beyond those that `plan` gives it.
fn records_left(plan: &Planned, wanted: &Wanted, limits: &Limits) -> i64 {
    let Some(slice) = plan.as_ref().ok().filter(|slice| !slice.has_directions()) else { return 0 };
    let (from, end) = (slice.reached().unwrap_or(wanted.offset), limits.readable_end(slice.watermarks));
    end.0.saturating_sub(from.0).max(0)
}

/// How many bytes of small batches one partition gets. Those with a backlog share what a response may copy, so that they
/// go through their files side by side, and batches that were written together are read together.
fn share_of_small_batches(plans: &[Planned], wanted: &[Wanted], limits: &Limits) -> usize {
    let left = plans.iter().zip(wanted).map(|(plan, wanted)| records_left(plan, wanted, limits));
    let backlogs = left.filter(|&records| records >= BACKLOG_RECORDS_MIN).count();
    (COPIED_BYTES_MAX / backlogs.max(1)).max(TRANSFER_BATCH_BYTES_MIN)
}

async fn plan_partition(
    node: &Node,
    view: &View,
    image: &Image,
    wanted: &Wanted,
    room: usize,
    is_first: bool,
    limits: &Limits,
) -> Planned {
    let topic = wanted.topic.find(image)?;
    let follower = || node.partitions.follower(view, topic, wanted.index).filter(|_| limits.may_read_follower);
    let (partition, leads) = match node.partitions.leader(topic, wanted.index) {
        Ok(partition) => (partition, true),
        Err(error) => (follower().ok_or(error)?, false),
    };
    let partition = partition.at_epoch(wanted.leader_epoch)?;
    if !limits.reads_zstd && topic.settings.compression_type == CompressionType::Zstd {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    }
    if leads && wanted.offset > partition.watermarks().end {
        partition.overtake_followers().await?;
    }
    let watermarks = partition.watermarks();
    let (batches, aborted, divergence, redirect) = Default::default();
    let lags = !leads && wanted.offset > watermarks.end;
    let mut slice = Slice { topic: topic.clone(), partition, watermarks, batches, aborted, divergence, redirect, lags };
    if lags {
        return Ok(slice);
    }
    if let Some(last_epoch) = wanted.last_fetched_epoch.known() {
        let unknown = if leads { ErrorCode::OFFSET_OUT_OF_RANGE } else { ErrorCode::NOT_LEADER_OR_FOLLOWER };
        let (epoch, end) = slice.partition.end_of_epoch(last_epoch).ok_or(unknown)?;
        if wanted.offset >= watermarks.start && (epoch < last_epoch || end < wanted.offset) {
            return if leads { Ok(Slice { divergence: Some((epoch, end)), ..slice }) } else { Err(unknown) };
        }
    }
    if !(watermarks.start..=watermarks.end).contains(&wanted.offset) {
        return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
    }
    if leads && !limits.nearer.is_empty() {
        let mut candidates = slice.partition.in_sync();
        candidates.retain(|node| limits.nearer.contains(node));
        if !candidates.is_empty() {
            return Ok(Slice { redirect: Some(candidates[wanted.index as usize % candidates.len()]), ..slice });
        }
    }
    let end = limits.readable_end(watermarks);
    if wanted.offset < end && (is_first || room > 0) {
        let forgotten = limits.read_committed.then(|| slice.partition.last_forgotten_abort());
        slice.batches = slice.partition.locate(wanted.offset, end, room).await?;
        if let Some((forgotten, reached)) = forgotten.zip(slice.reached()) {
            slice.aborted = slice.partition.aborted_in(wanted.offset..reached);
            // The batches may be older than the list, and hold records that it no longer names.
            if slice.partition.last_forgotten_abort() != forgotten {
                slice.batches.clear();
            }
        }
        // A trim meanwhile would have made the log skip records in silence.
        if slice.partition.watermarks().start > wanted.offset {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        if !is_first && slice.bytes() > room {
            slice.batches.clear();
            slice.aborted.clear();
        }
    }
    Ok(slice)
}
