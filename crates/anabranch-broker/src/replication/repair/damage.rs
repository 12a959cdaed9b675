//! Decides when a running replica that is damaged gives up its files.
//!
//! Most of a damaged replica is still good. So it leaves only while every other voter is there and whole enough to
//! rebuild it, and never together with another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::inquiry::{Hearing, Remedy};
use crate::replication::group::Core;
use crate::replication::{Control, GroupId};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What is known to be wrong with the replica's files.
pub(in crate::replication) fn damage(core: &Core) -> Option<String> {
    let differs = || core.applier.inspect(|machine| machine.comparison()).is_some_and(|it| !it.agrees);
    core.log
        .damage()
        .map(str::to_owned)
        .or_else(|| differs().then(|| "its offsets differ from those of its leader".into()))
}

/// Resolves, with the reason, once the replica is damaged and may set its files aside.
pub(in crate::replication) async fn condemn(core: &Arc<Core>) -> String {
    if !core.mesh.has_port() {
        return std::future::pending().await;
    }
    let mut has_complained = false;
    loop {
        // Two that find each other leaving must not meet again and again.
        sleep(RETRY_DELAY.mul_f32(0.5 + fastrand::f32())).await;
        let Some(damage) = damage(core).filter(|_| core.marks.is_shared()) else {
            has_complained = false;
            continue;
        };
        if !std::mem::replace(&mut has_complained, true) {
            let group = core.group;
            tracing::error!(?group, damage, "this replica is damaged, and is rebuilt once the others can do that");
        }
        core.doubts.set_leaving(true);
        if may_leave(core).await {
            return damage;
        }
        core.doubts.set_leaving(false);
    }
}

async fn may_leave(core: &Arc<Core>) -> bool {
    let Some(hearing) = Hearing::hold(core).await else { return false };
    let group = Control(core.clone());
    let remedy = hearing.remedy(group.leader(), &group.in_sync());
    match remedy {
        Some(Remedy::HandOver(successor)) => {
            // If that fails, the next look tries again.
            let _ = group.hand_over(successor).await;
            false
        }
        // A running node cannot do without its metadata, which is all in memory.
        Some(Remedy::Leave) => core.group != GroupId::Metadata,
        None => false,
    }
}
