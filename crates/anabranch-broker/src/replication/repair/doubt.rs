//! What a replica may do while it may have forgotten something, and how that ends.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_log::EntryId;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteRequest;
use openraft::type_config::alias::VoteOf;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::inquiry::{Floor, Hearing};
use crate::replication::group::Core;
use crate::replication::leadership::{LEASE, NOBODY};
use crate::replication::messages::Addressee;
use crate::replication::types::{LogId, Types, log_id};
use crate::replication::{Mesh, RaftId};
use crate::rpc::Call;

const RETRY_DELAY: Duration = Duration::from_millis(100);
const COMPLAINT_DELAY: Duration = Duration::from_secs(10);

/// What a replica may have forgotten, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::replication) enum Doubt {
    /// Its last entries, but not its vote.
    Unsynced,
    /// Its files are a copy, of any age.
    Copied,
    /// Its files are gone.
    Lost,
}

pub(in crate::replication) struct Doubts {
    state: watch::Sender<(Option<Doubt>, Option<Floor>)>,
    is_leaving: AtomicBool,
}

impl Doubts {
    pub(in crate::replication) fn new(doubt: Option<Doubt>) -> Self {
        Self { state: watch::Sender::new((doubt, None)), is_leaving: AtomicBool::new(false) }
    }

    pub(super) fn now(&self) -> (Option<Doubt>, Option<Floor>) {
        *self.state.borrow()
    }

    pub(in crate::replication) fn exist(&self) -> bool {
        self.now().0.is_some()
    }

    /// Whether it may take a leader's word. It may have promised a later one not to.
    pub(in crate::replication) fn may_follow(&self) -> bool {
        matches!(self.now(), (None | Some(Doubt::Unsynced), _) | (_, Some(_)))
    }

    /// Whether it may vote for a candidate, itself or another, whose log ends at `last`.
    pub(in crate::replication) fn may_elect(&self, last: Option<LogId>) -> bool {
        match self.now() {
            (None, _) => true,
            (Some(_), floor) => floor.is_some_and(|floor| last >= floor.last),
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::SeqCst)
    }

    pub(super) fn set_leaving(&self, is_leaving: bool) {
        self.is_leaving.store(is_leaving, Ordering::SeqCst);
    }
}

/// A leader's word to a follower that lacks an entry which it has acknowledged.
#[derive(Message)]
pub(in crate::replication) struct Reminder {
    #[prost(message, required, tag = 1)]
    to: Addressee,
}

impl Call for Reminder {
    const SERVICE: u16 = 23;
    const WAIT_MAX: Duration = LEASE;
    const IS_URGENT: bool = true;
    type Response = ();
}

/// As a leader, hears that `follower` lacks the entry `lacked`.
pub(in crate::replication) async fn note_conflict(core: &Core, follower: RaftId, lacked: LogId) {
    let matched = core.raft.metrics().borrow_watched().replication.as_ref().and_then(|all| *all.get(&follower)?);
    if matched.is_some_and(|matched| lacked.index <= matched.index) {
        // One that cannot be reached is sent what it lacks all the same.
        let _ = core.mesh.peers.call(follower.node, &Reminder { to: Addressee::new(core.group, follower) }).await;
    }
}

pub(in crate::replication) async fn remind(mesh: Arc<Mesh>, reminder: Reminder) {
    if let Some(core) = mesh.find(&reminder.to).await {
        core.doubts.state.send_if_modified(|(doubt, _)| {
            let is_news = doubt.is_none();
            if is_news {
                tracing::error!(group = ?core.group, "this replica has lost entries that it had acknowledged");
                *doubt = Some(Doubt::Unsynced);
            }
            is_news
        });
    }
}

/// Settles each doubt as it comes. It runs until that cannot be written down.
pub(in crate::replication) async fn resolve(core: &Core) -> std::io::Result<Infallible> {
    let mut state = core.doubts.state.subscribe();
    loop {
        let doubt = state.wait_for(|state| state.0.is_some()).await.map(|state| state.0);
        let Ok(Some(doubt)) = doubt else { return std::future::pending().await };
        core.marks.raise(doubt).await?;
        let floor = find_floor(core, doubt).await;
        core.doubts.state.send_replace((Some(doubt), Some(floor)));
        while !has_reached(core, floor).await {
            sleep(RETRY_DELAY).await;
        }
        core.marks.settle().await?;
        core.doubts.state.send_replace((None, None));
        core.mesh.announce_change();
        tracing::info!(group = ?core.group, "this replica has all that it can have acknowledged again");
    }
}

async fn find_floor(core: &Core, doubt: Doubt) -> Floor {
    if doubt != Doubt::Unsynced {
        // It may also have promised a leader to vote for nobody else for this long.
        sleep(LEASE).await;
    }
    let mut complain_at = Instant::now() + COMPLAINT_DELAY;
    loop {
        match Hearing::hold(core).await.map(|hearing| hearing.floor(doubt)) {
            Some(Ok(floor)) if doubt == Doubt::Unsynced || abstain_through(core, floor.term).await => return floor,
            Some(Err(reason)) if Instant::now() >= complain_at => {
                let group = core.group;
                tracing::error!(?group, ?doubt, reason, "this replica cannot yet tell what it has forgotten");
                complain_at = Instant::now() + COMPLAINT_DELAY;
            }
            _ => {}
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Spends the vote of `term` on nobody, which refuses every candidate up to there and every leader before it.
async fn abstain_through(core: &Core, term: u64) -> bool {
    let own_term = || core.raft.with_raft_state(|state| state.vote_ref().leader_id().term);
    if own_term().await.is_ok_and(|own| own < term) {
        let (vote, last_log_id) = (VoteOf::<Types>::new(term, NOBODY), Some(log_id(EntryId { term, index: u64::MAX })));
        let _ = core.raft.vote(VoteRequest { vote, last_log_id, leadership_transfer: true }).await;
    }
    own_term().await.is_ok_and(|own| own >= term)
}

async fn has_reached(core: &Core, floor: Floor) -> bool {
    let (done, written) = tokio::sync::oneshot::channel();
    core.log.last_id().map(log_id) >= floor.last
        // An append is answered only after all before it.
        && core.log.append(Vec::new(), move |result| drop(done.send(result))).is_ok()
        && matches!(written.await, Ok(Ok(())))
}
