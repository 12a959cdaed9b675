//! A replica's timers: when it stands for election, and as a leader when it beats, serves and resigns.
//!
//! Raft's own timers are off. These take turns by rank, so votes seldom split, and a lone voter has none at all.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_protocol::NodeId;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::metrics::RaftServerMetrics;
use openraft::raft::VoteRequest;
use openraft::type_config::alias::{VoteOf, WatchReceiverOf};
use openraft::{Instant as _, RaftState, ServerState};
use tokio::time::{Instant, sleep, sleep_until};

use super::followers::Followers;
use super::group::{Core, Status};
use super::tenure::{Tenure, lease_left};
use super::types::{Types, log_id};
use super::{RaftId, Term};

/// How long after a leader's message a follower votes for nobody else. Every node of a cluster must have the same.
pub(super) const LEASE: Duration = Duration::from_millis(800);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(125);
/// A new leader looks this often, until it serves and has heard from its followers or one interval has passed.
const SETTLING_INTERVAL: Duration = Duration::from_millis(5);
/// How long a new leader has to commit an entry.
const SETTLING_WAIT_MAX: Duration = Duration::from_secs(3);
/// The others' leases end at nearly the same moment as a candidate's own.
const CANDIDACY_DELAY: Duration = Duration::from_millis(25);
/// How much later each replica stands than the one ranked before it.
const RANK_DELAY: Duration = Duration::from_millis(80);
/// The same in a new group, whose first replica may not have heard of it yet.
const FOUNDING_RANK_DELAY: Duration = Duration::from_millis(600);
/// The wait after a first failed attempt. It doubles up to the lease.
const RETRY_DELAY_MIN: Duration = Duration::from_millis(150);
/// The replica for which a leader votes in order to resign.
pub(super) const NOBODY: RaftId = RaftId { node: NodeId::NONE, directory: 0 };

type Server = WatchReceiverOf<Types, RaftServerMetrics<Types>>;

/// Runs until Raft stops.
pub(super) async fn run(core: &Core) -> Result<Infallible, Fatal<Types>> {
    let mut server = core.raft.server_metrics();
    loop {
        follow(core, &mut server).await?;
        let term = Term(core.raft.metrics().borrow_watched().current_term);
        let led = lead(core, &mut server, term).await;
        core.set_status(Status::Waiting);
        led?;
    }
}

/// Resolves when the role, the vote or the members change.
async fn changed(core: &Core, server: &mut Server) -> Result<(), Fatal<Types>> {
    server.changed().await.map_err(|_| Fatal::Stopped)?;
    core.mesh.announce_change();
    Ok(())
}

/// What a follower's timer depends on.
struct Standing {
    is_leader: bool,
    is_voter: bool,
    is_alone: bool,
    vote: VoteOf<Types>,
    /// Since the last word of a leader, or the last vote.
    silence: Duration,
}

impl Standing {
    fn of(state: &RaftState<Types>, id: RaftId) -> Self {
        let (effective, committed) = (state.membership_state.effective(), state.membership_state.committed());
        Self {
            is_leader: state.server_state == ServerState::Leader,
            is_voter: effective.voter_ids().chain(committed.voter_ids()).any(|voter| voter == id),
            is_alone: effective.voter_ids().eq([id]),
            vote: *state.vote_ref(),
            silence: state.vote_last_modified().map_or(LEASE, |at| at.elapsed()),
        }
    }
}

/// Returns once this replica is elected.
async fn follow(core: &Core, server: &mut Server) -> Result<(), Fatal<Types>> {
    let (id, opened) = (core.mesh.id(), Instant::now());
    let (mut retry_at, mut retry_delay) = (opened, RETRY_DELAY_MIN);
    loop {
        let standing = core.raft.with_raft_state(move |state| Standing::of(state, id)).await?;
        if standing.is_leader && core.raft.metrics().borrow_watched().state == ServerState::Leader {
            return Ok(());
        }
        let (now, rank) = (Instant::now(), core.rank.load(Ordering::Relaxed));
        let after_silence = |wait: Duration| now + wait.saturating_sub(standing.silence);
        let due = match standing.vote {
            _ if standing.is_alone && standing.vote.is_committed() => now,
            _ if standing.is_alone && retry_at == opened => now,
            vote if vote.leader_id().term == 0 => opened + FOUNDING_RANK_DELAY * rank,
            vote if vote.is_committed() => after_silence(LEASE + CANDIDACY_DELAY + RANK_DELAY * rank),
            // The one that it voted for may be slow to store its victory.
            vote if ![id, NOBODY].contains(&vote.leader_id().voted_for) => after_silence(LEASE + RANK_DELAY * rank),
            _ => after_silence(retry_delay + RANK_DELAY * rank),
        };
        if standing.vote.is_committed() && standing.silence < LEASE {
            retry_delay = RETRY_DELAY_MIN;
        }
        let is_bound = core.has_voted_before && !standing.is_alone;
        let due = due.max(retry_at).max(if is_bound { core.mesh.started + LEASE } else { now });
        if standing.is_voter && due <= now {
            if standing.is_alone || (core.doubts.may_elect(core.log.last_id().map(log_id)) && !core.log.is_full()) {
                core.raft.trigger().elect(!standing.is_alone).await?;
            }
            retry_at = now + retry_delay.mul_f32(1.0 + fastrand::f32() / 2.0);
            retry_delay = LEASE.min(retry_delay * 2);
            continue;
        }
        tokio::select! {
            changed = changed(core, server) => changed?,
            () = sleep_until(due), if standing.is_voter => {}
        }
    }
}

/// Returns once this replica no longer leads in `term`.
async fn lead(core: &Core, server: &mut Server, term: Term) -> Result<(), Fatal<Types>> {
    let (metrics, mut applied_term) = (core.raft.metrics(), core.applier.applied_term());
    let (elected, mut followers) = (Instant::now(), Followers::default());
    let (mut tenure, mut beat_at) = (None::<Arc<Tenure>>, elected);
    loop {
        let now = Instant::now();
        let (leads, has_lease, has_written, members, keeping_up) = {
            let metrics = metrics.borrow_watched();
            let leads = metrics.state == ServerState::Leader && metrics.current_term == term.0;
            let has_lease = lease_left(&metrics, &core.promises, term).is_some();
            let written = metrics.replication.as_ref().and_then(|matched| *matched.get(&metrics.id)?);
            let has_written = written.is_some_and(|id| id.leader_id.term == term.0);
            let members = metrics.membership_config.nodes().count();
            (leads, has_lease, has_written, members, followers.keeping_up(&metrics, now))
        };
        if !leads {
            return Ok(());
        }
        let is_complete = keeping_up.all.len() == members;
        core.set_keeping_up(keeping_up);
        if tenure.is_none() && has_lease && *applied_term.borrow_and_update() == term {
            let begun = Arc::new(Tenure::new(term, metrics.clone(), core.promises.clone()));
            core.set_status(Status::Serving(tenure.insert(begun).clone()));
            if members > 1 {
                tracing::info!(group = ?core.group, term = term.0, "leading");
            }
        }
        let has_failed = match &tenure {
            Some(tenure) => !has_lease || tenure.abandoned.is_cancelled(),
            // Its followers answer a leader whose disk takes nothing, and would wait for it for ever.
            None => !(has_lease && (has_written || members == 1)) && elected.elapsed() > SETTLING_WAIT_MAX,
        };
        if has_failed {
            core.set_status(Status::Waiting);
            return resign(core, term).await;
        }
        if members > 1 && now >= beat_at {
            core.raft.trigger().heartbeat().await?;
            beat_at = now + HEARTBEAT_INTERVAL;
        }
        let is_settling = !(is_complete && tenure.is_some()) && elected.elapsed() < HEARTBEAT_INTERVAL;
        let abandoned = tenure.as_ref().map(|tenure| tenure.abandoned.clone()).unwrap_or_default();
        tokio::select! {
            changed = changed(core, server) => changed?,
            _ = applied_term.changed(), if tenure.is_none() => {}
            () = abandoned.cancelled() => {}
            () = sleep(SETTLING_INTERVAL), if is_settling => {}
            () = sleep_until(beat_at), if members > 1 => {}
        }
    }
}

/// Raft has no call for this, but a leader steps down when it gives its vote in a later term.
async fn resign(core: &Core, term: Term) -> Result<(), Fatal<Types>> {
    tracing::warn!(group = ?core.group, term = term.0, "resigning, since a majority of the replicas, its own disk or its successor did not answer");
    let vote = VoteOf::<Types>::new(term.0 + 1, NOBODY);
    let last_log_id = Some(log_id(anabranch_log::EntryId { term: term.0, index: u64::MAX }));
    let voted = core.raft.vote(VoteRequest { vote, last_log_id, leadership_transfer: true }).await;
    voted.map(drop).map_err(|_| Fatal::Stopped)
}
