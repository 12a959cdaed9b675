//! The leader's side of a snapshot.

use std::sync::Arc;
use std::time::Duration;

use anabranch_log::{Checkpoint, Extent, Located, PartitionKey};
use bytes::BytesMut;
use openraft::type_config::alias::VoteOf;
use tokio::time::{sleep, timeout};

use super::messages::{Offer, Page, Part, Reply, SNAPSHOT_SERVICE, Slot, Supply, Wanted};
use super::{TransferError, answer};
use crate::blocking;
use crate::replication::group::Core;
use crate::replication::messages::Addressee;
use crate::replication::types::{Types, log_id};
use crate::replication::{Control, RaftId, pacing};
use crate::rpc::{RpcError, Wire};

const PAGE_BYTES_MAX: usize = 1 << 20;
/// How long a replica may take over one step. The last, which installs, reads all of its indexes.
const REPLY_WAIT_MAX: Duration = Duration::from_secs(300);
/// Each attempt costs a checkpoint.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Gives the vote of `target`, once that has installed a checkpoint or has a higher vote than `vote`. Raft goes on from
/// `from_index`, though the checkpoint that is sent may be newer.
pub(in crate::replication) async fn send(
    core: Arc<Core>,
    target: RaftId,
    vote: VoteOf<Types>,
    from_index: u64,
) -> Result<VoteOf<Types>, TransferError> {
    let (mut wire, silent) = core.mesh.peers.stream(target.node, SNAPSHOT_SERVICE).await?;
    let offer = Offer { to: Addressee::new(core.group, target), vote: (&vote).into() };
    let sending = async {
        wire.writer.send_message(&offer).await?;
        if let Some(higher) = reply(&mut wire).await?.vote {
            return Ok(higher.into());
        }
        tracing::info!(group = ?core.group, node = %target.node, "rebuilding a replica that is too far behind");
        let result = supply(&core, target, from_index, &mut wire).await;
        if let Err(error) = &result {
            tracing::warn!(group = ?core.group, node = %target.node, %error, "the rebuild of a replica has stopped");
            sleep(RETRY_DELAY).await;
        }
        result
    };
    silent.run_until_cancelled(sending).await.unwrap_or(Err(RpcError::TimedOut.into()))
}

async fn reply(wire: &mut Wire) -> Result<Reply, RpcError> {
    timeout(REPLY_WAIT_MAX, wire.reader.message()).await?
}

async fn supply(
    core: &Arc<Core>,
    target: RaftId,
    from_index: u64,
    wire: &mut Wire,
) -> Result<VoteOf<Types>, TransferError> {
    core.holds.set(target, from_index);
    Control(core.clone()).checkpoint().await;
    let edition = core.log.edition();
    let checkpoint = answer(|done| core.log.export(done)).await?;
    send_pages(checkpoint.ok_or(TransferError::Other("there is no checkpoint"))?, wire).await?;
    loop {
        let Reply { vote, wanted } = reply(wire).await?;
        core.holds.set(target, from_index);
        if let Some(vote) = vote {
            return Ok(vote.into());
        }
        let source = core.clone();
        let supply = blocking::run(move || gather(&source, &wanted)).await?;
        if core.log.edition() != edition {
            return Err(TransferError::Other("this replica was rebuilt itself"));
        }
        let pace = pacing::wait(core, target.node, supply.parts.iter().map(|part| part.batches.len()).sum());
        core.holds.keep_during(target, pace).await;
        wire.writer.send_message(&supply).await?;
    }
}

async fn send_pages(checkpoint: Checkpoint, wire: &mut Wire) -> Result<(), RpcError> {
    let (mut page, mut bytes) = (Page::default(), 0);
    for (key, value) in checkpoint.state {
        if bytes >= PAGE_BYTES_MAX {
            wire.writer.send_message(&std::mem::take(&mut page)).await?;
            bytes = 0;
        }
        bytes += key.len() + value.len();
        page.keys.push(key);
        page.values.push(value);
    }
    let last = Page { applied: Some(log_id(checkpoint.applied).into()), header: checkpoint.header, ..page };
    wire.writer.send_message(&last).await
}

/// Blocks.
fn gather(core: &Core, wanted: &[Wanted]) -> Result<Supply, TransferError> {
    let (mut parts, mut bytes_left) = (Vec::new(), core.mesh.recovery.chunk_bytes());
    for wanted in wanted {
        let part = read(core, wanted, bytes_left)?;
        bytes_left = bytes_left.saturating_sub(part.batches.len());
        let has_more = part.slots.last().is_some_and(|last| last.end_offset() < wanted.below);
        parts.push(part);
        // One partition after another, so that each has few runs in the replica's files.
        if has_more || bytes_left == 0 {
            break;
        }
    }
    Ok(Supply { parts })
}

fn read(core: &Core, wanted: &Wanted, bytes_max: usize) -> Result<Part, TransferError> {
    let (log, key) = (&core.log, PartitionKey(wanted.key));
    let before = log.compacted(key);
    let located = match wanted.from < wanted.below {
        true => log.locate(key, wanted.from, wanted.below, bytes_max)?,
        false => Vec::new(),
    };
    let mut batches = BytesMut::new();
    anabranch_log::read(&located, &mut batches)?;
    // The entry that deleted it follows the checkpoint.
    let Some(now) = core.applier.inspect(|machine| machine.holding(key)) else { return Ok(Part::default()) };
    if now.generation != wanted.generation {
        return Err(TransferError::Other("a partition was truncated meanwhile"));
    }
    Ok(Part {
        compacted_below: before.below_offset,
        revisit_offset: before.revisit_offset,
        forgotten_below: now.horizon.min(log.compacted(key).below_offset),
        slots: located.iter().map(slot).collect(),
        batches: batches.freeze(),
    })
}

fn slot(located: &Located) -> Slot {
    let Extent { base_offset, last_offset_delta, leader_epoch, max_timestamp, len, .. } = located.extent;
    Slot { base_offset, last_offset_delta, leader_epoch, max_timestamp, len }
}
