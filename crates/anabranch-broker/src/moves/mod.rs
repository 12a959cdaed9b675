//! Changes where replicas are. `docs/moving-replicas.md` has the rules.
//!
//! A partition moves between lanes in steps, each of which is in the metadata or a lane's log, so any leader can go on:
//!
//! 1. The metadata has a move. The new lane makes an empty replica, and its leader [pulls](mover) the batches.
//! 2. Once that has caught up, it puts a seal in the metadata, and the old lane takes no more writes.
//! 3. It pulls the rest and the partition's state, and switches the metadata if that still has the same seal.
//! 4. The new lane opens its replica and the old lane deletes its own, as each learns of that.
//!
//! **Invariant:** at most one lane serves a partition. The new one opens only after the switch, and the old one reopens
//! only once the seal is lifted, which rules the switch out.
//! **Invariant:** a new replica that is whole under a seal is left alone until that seal is known to be lifted, since a
//! switch may be on its way.

mod balance;
mod chase;
mod chores;
mod decommission;
mod mover;
mod reassign;
mod source;
mod stillborn;

use std::convert::Infallible;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::decommission::{decommission, recommission, replicas_on, stop_once_removed};
pub(crate) use self::reassign::reassign;
pub(crate) use self::stillborn::is_stillborn;
use crate::node::Node;
use crate::rpc::Services;

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, source::answer_pull);
    services.answer(node, decommission::answer_inquiry);
}

/// Runs for ever, in a task of its own.
pub(crate) async fn run(node: &Arc<Node>) -> Infallible {
    let node = node.clone();
    let task = tokio::spawn(async move {
        tokio::select! {
            never = mover::run(&node) => never,
            never = chores::run(&node) => never,
        }
    });
    match AbortOnDropHandle::new(task).await {
        Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
        // The runtime is shutting down.
        _ => std::future::pending().await,
    }
}
