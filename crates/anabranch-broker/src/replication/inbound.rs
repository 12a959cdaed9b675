//! Gives the messages of other replicas to this node's.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::ready;
use futures_util::{StreamExt, stream};
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::group::Core;
use super::leadership::LEASE;
use super::messages::{
    self, Addressee, Ballot, Canvass, ENTRIES_SERVICE, Handover, Heartbeat, HeartbeatReply, Receipt,
};
use super::types::{Types, entry_id, log_id};
use super::{Mesh, pacing, repair, snapshot};
use crate::rpc::{RpcError, Services, Wire};

/// How long a stream that has ended is still read. To close it sooner could destroy its last receipt on the way.
const LINGER_MAX: Duration = Duration::from_secs(5);

impl Mesh {
    pub(crate) fn add_services(self: &Arc<Self>, services: &mut Services) {
        services.accept(ENTRIES_SERVICE, self, take_entries);
        services.answer(self, heartbeat);
        services.answer(self, canvass);
        services.answer(self, handover);
        services.accept(snapshot::SNAPSHOT_SERVICE, self, snapshot::receive);
        services.answer(self, pacing::permit);
        services.answer(self, repair::testify);
        services.answer(self, repair::remind);
    }
}

async fn take_entries(mesh: Arc<Mesh>, Wire { mut reader, mut writer }: Wire) -> Result<(), RpcError> {
    let to: Addressee = reader.message().await?;
    let core = mesh.find_follower(&to).await.ok_or_else(|| RpcError::Refused("there is no such replica".into()))?;
    // Raft reads the appends in a task of its own, which must end with this one.
    let (reader, ended) = (Arc::new(tokio::sync::Mutex::new(reader)), CancellationToken::new());
    let guard = ended.clone().drop_guard();
    let appends = stream::unfold(reader.clone(), |reader| async move {
        let frame = reader.lock().await.frame().await.ok()?;
        let append = messages::decode_append(frame.body);
        Some((append.inspect_err(|error| tracing::error!(%error, "cannot take a leader's entries")).ok()?, reader))
    });
    let mut receipts = pin!(core.raft.stream_append(appends.take_until(ended.cancelled_owned())));
    while let Some(Ok(result)) = receipts.next().await {
        writer.send_message(&Receipt::from(result)).await?;
    }
    drop(guard);
    writer.finish().await;
    Ok(timeout(LINGER_MAX, async { while reader.lock().await.frame().await.is_ok() {} }).await?)
}

async fn heartbeat(mesh: Arc<Mesh>, Heartbeat { to, header }: Heartbeat) -> HeartbeatReply {
    let receipt = async { acknowledge(&*mesh.find_follower(&to).await?, header.without_entries()).await };
    HeartbeatReply { receipt: receipt.await.map(Receipt::from) }
}

/// Raft answers only once all that it took before is synced, so a slow disk would cost a leader its lease. But a heartbeat
/// promises no entry. One that repeats what this replica has acknowledged in the same term is answered when Raft has seen it.
async fn acknowledge(core: &Core, request: AppendEntriesRequest<Types>) -> Option<StreamAppendResult<Types>> {
    let (vote, previous) = (request.vote, request.prev_log_id);
    let holds =
        |id| core.log.id_at(entry_id(&id).index) == Some(entry_id(&id)) || core.log.purged_id() >= Some(entry_id(&id));
    let (seen, was_seen) = tokio::sync::oneshot::channel::<()>();
    // The stream is read again, and so drops `seen`, once its one request is in Raft's queue.
    let once = stream::once(ready(request)).chain(stream::once(async move { drop(seen) }).filter_map(|()| ready(None)));
    let mut receipts = pin!(core.raft.stream_append(once));
    if previous.is_some_and(holds) {
        let _ = was_seen.await;
        if core.raft.with_raft_state(move |state| *state.vote_ref() == vote).await.ok()? {
            return Some(Ok(previous));
        }
    }
    receipts.next().await?.ok()
}

async fn canvass(mesh: Arc<Mesh>, canvass: Canvass) -> Ballot {
    let response = async {
        let core = mesh.find(&canvass.to).await.filter(|core| core.doubts.may_elect(canvass.request().last_log_id))?;
        // Before this process started, its node may have promised a leader to vote for nobody else for a while.
        if core.has_voted_before && mesh.started.elapsed() < LEASE && !canvass.is_handover {
            return None;
        }
        match canvass.is_trial {
            true => core.raft.pre_vote(canvass.request()).await.ok(),
            false => core.raft.vote(canvass.request()).await.ok(),
        }
    };
    response.await.map(Ballot::from).unwrap_or_default()
}

async fn handover(mesh: Arc<Mesh>, handover: Handover) {
    if let Some(core) = mesh.find(&handover.to).await
        && core.doubts.may_elect(core.log.last_id().map(log_id))
        && let Ok(Err(error)) = core.raft.handle_transfer_leader(handover.request()).await
    {
        tracing::info!(group = ?core.group, %error, "cannot take over as leader");
    }
}
