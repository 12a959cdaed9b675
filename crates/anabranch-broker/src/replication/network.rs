//! Sends a group's messages to one of its other replicas.
//!
//! Entries go on a connection of their own, several appends ahead of their receipts. Heartbeats and votes go on the
//! connection for urgent calls, so that no amount of data can hold them up.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::group::Core;
use super::messages::{self, Addressee, AppendHeader, Canvass, ENTRIES_SERVICE, Handover, Heartbeat, Receipt};
use super::pacing::{self, Backlog};
use super::snapshot::{self, SnapshotData};
use super::types::Types;
use super::{GroupId, Mesh, Term, repair};
use crate::raft_id::RaftId;
use crate::rpc::{Peers, RpcError, Wire};

/// How many appends may wait for their receipts. While all do, new entries gather into one larger append.
const APPENDS_IN_FLIGHT_MAX: usize = 8;
const RECEIPT_WAIT_MAX: Duration = Duration::from_secs(30);

type Receipts = BoxStream<'static, Result<StreamAppendResult<Types>, RPCError<Types>>>;

pub(super) struct Network {
    pub(super) peers: Arc<Peers>,
    pub(super) mesh: Weak<Mesh>,
    pub(super) group: GroupId,
}

#[derive(Clone)]
pub(super) struct Channel {
    peers: Arc<Peers>,
    mesh: Weak<Mesh>,
    target: RaftId,
    to: Addressee,
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Channel;

    async fn new_client(&mut self, target: RaftId, _: &EmptyNode) -> Channel {
        let to = Addressee::new(self.group, target);
        Channel { peers: self.peers.clone(), mesh: self.mesh.clone(), target, to, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: RaftId, node: &EmptyNode) -> Channel {
        Channel { is_for_heartbeats: true, ..self.new_client(target, node).await }
    }
}

fn unreachable(cause: impl ToString) -> RPCError<Types> {
    Unreachable::from_string(cause).into()
}

impl Channel {
    fn core(&self) -> Result<Arc<Core>, RpcError> {
        self.mesh.upgrade().and_then(|mesh| mesh.get(self.to.group())).ok_or_else(RpcError::closed)
    }

    async fn heartbeat(
        self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<StreamAppendResult<Types>, RPCError<Types>> {
        let heartbeat = Heartbeat { to: self.to, header: AppendHeader::of(&request) };
        let sent = Sent::now(&request);
        let reply = self.peers.call(self.target.node, &heartbeat).await.map_err(unreachable)?;
        let result = reply.receipt.map(Receipt::into_result).ok_or_else(|| unreachable("it has no such replica"))?;
        if let Ok(core) = self.core() {
            sent.note_answer(&core, self.target, &result).await;
        }
        Ok(result)
    }

    async fn canvass(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let ballot =
            self.peers.call(self.target.node, &Canvass::new(self.to, &request, is_trial)).await.map_err(unreachable)?;
        ballot.into_response().ok_or_else(|| unreachable("it does not vote"))
    }

    async fn replicate(
        self,
        mut appends: BoxStream<'static, AppendEntriesRequest<Types>>,
    ) -> Result<Receipts, RpcError> {
        // Raft backs off from a peer that is down inside this stream, so it is read before the peer is tried.
        let Some(first) = appends.next().await else { return Ok(stream::empty().boxed()) };
        let mut appends = stream::once(ready(first)).chain(appends);
        let (Wire { reader, mut writer }, silent) = self.peers.stream(self.target.node, ENTRIES_SERVICE).await?;
        writer.send_message(&self.to).await?;

        let (sent, unanswered) = mpsc::channel(APPENDS_IN_FLIGHT_MAX - 1);
        let (core, target) = (self.core()?, self.target);
        let (leader, mut backlog) = (core.clone(), Backlog::new(&core));
        let sending = async move {
            while let Ok(room) = sent.reserve().await
                && let Some(append) = appends.next().await
            {
                let charged_bytes = backlog.charge(&leader, &append);
                if charged_bytes > 0 {
                    leader.holds.keep_during(target, pacing::wait(&leader, target.node, charged_bytes)).await;
                }
                room.send(Sent::now(&append));
                writer.send(messages::encode_append(append)).await?;
            }
            Ok(())
        };
        let receipts = stream::unfold((reader, unanswered), |(mut reader, mut unanswered)| async move {
            let sent = unanswered.recv().await?;
            let receipt =
                timeout(RECEIPT_WAIT_MAX, reader.message::<Receipt>()).await.unwrap_or(Err(RpcError::TimedOut));
            Some(((sent, receipt.map(Receipt::into_result)), (reader, unanswered)))
        });
        let receipts = receipts.then(move |(sent, receipt)| review(core.clone(), target, sent, receipt));
        // A follower closes the stream after a conflict. Its receipt matters more than the failed write that follows.
        let sending = sending.into_stream().filter_map(|_: Result<(), RpcError>| ready(None));
        let until_silent = stream::select(sending, receipts).take_until(silent.clone().cancelled_owned());
        let silence = stream::once(async move { silent.is_cancelled().then_some(Err(RpcError::TimedOut)) });
        Ok(until_silent.chain(silence.filter_map(ready)).map(|receipt| receipt.map_err(unreachable)).boxed())
    }
}

/// When, and in which term, an append or a heartbeat was sent.
struct Sent(Term, Instant);

impl Sent {
    fn now(request: &AppendEntriesRequest<Types>) -> Self {
        Self(Term(request.vote.leader_id().term), Instant::now())
    }

    async fn note_answer(self, core: &Core, follower: RaftId, answer: &StreamAppendResult<Types>) {
        if matches!(answer, Ok(_) | Err(StreamAppendError::Conflict(_))) {
            core.promises.note(follower, self.0, self.1);
        }
        if let Err(StreamAppendError::Conflict(lacked)) = answer {
            repair::note_conflict(core, follower, *lacked).await;
        }
    }
}

async fn review(
    core: Arc<Core>,
    follower: RaftId,
    sent: Sent,
    receipt: Result<StreamAppendResult<Types>, RpcError>,
) -> Result<StreamAppendResult<Types>, RpcError> {
    let answer = receipt?;
    sent.note_answer(&core, follower, &answer).await;
    match answer {
        // Raft purges nothing that a stream has yet to send, however slow that is.
        Ok(matched) if matched.map_or(0, |id| id.index + 1) < core.kept_from.load(Ordering::Relaxed) => {
            Err(RpcError::Refused("the replica is too far behind".into()))
        }
        answer => Ok(answer),
    }
}

impl RaftNetworkV2<Types> for Channel {
    type SnapshotData = SnapshotData;

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let this = self.clone();
        Box::pin(async move {
            match this.is_for_heartbeats {
                true => Ok(appends.then(move |request| this.clone().heartbeat(request)).boxed()),
                false => this.replicate(appends.boxed()).await.map_err(unreachable),
            }
        })
    }

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let mut receipts = RaftNetworkV2::stream_append(self, stream::iter([request]), option).await?;
        receipts.next().await.ok_or_else(|| unreachable(RpcError::closed()))?.map(Into::into)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        // A successor that cannot take over leaves it to an ordinary election, so its answer would change nothing.
        self.peers.call(self.target.node, &Handover::new(self.to, &request)).await.map(Ok).map_err(unreachable)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let core = self.core().map_err(Unreachable::from_string)?;
        let from_index = snapshot.meta.last_log_id.map_or(0, |id| id.index + 1);
        tokio::select! {
            closed = cancelled => Err(closed.into()),
            sent = snapshot::send(core, self.target, vote, from_index) => {
                Ok(SnapshotResponse::new(sent.map_err(Unreachable::from_string)?))
            }
        }
    }
}
