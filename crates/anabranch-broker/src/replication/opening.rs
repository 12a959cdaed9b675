//! Opens a replica's log. One that has peers makes way for an empty log if it is damaged, and is examined for doubts.

use std::path::Path;
use std::sync::atomic::Ordering;

use anabranch_log::{Checkpoint, Log, OpenError};
use tokio::sync::oneshot;

use super::repair::{Doubt, Marks};
use super::{GroupId, GroupOptions, IfEmpty, Mesh, RaftId, format};
use crate::blocking;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Opened {
    pub(super) log: Log,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) marks: Marks,
    pub(super) doubt: Option<Doubt>,
}

pub(super) async fn open(options: &GroupOptions) -> Result<Opened, Failure> {
    let GroupOptions { id, mesh, directory, root, if_empty, .. } = options;
    let marks = root.clone().map(|root| Marks::new(root, *id, directory.clone())).unwrap_or_default();
    let has_peers = (marks.was_shared().await? && *id == GroupId::Metadata) || (options.has_peers && root.is_some());
    let (log, checkpoint) = match open_log(options).await {
        Err(damage) if has_peers && damage.is_damage() => {
            set_aside(mesh, *id, &marks, &damage.to_string()).await?;
            open_log(options).await?
        }
        opened => opened?,
    };
    // A copy of the data directory does not know of the lanes that came after it.
    let is_unknown = mesh.is_copy.load(Ordering::Relaxed) && matches!(if_empty, IfEmpty::Join);
    let is_empty = log.last_id().is_none();
    let presumed = if has_peers && matches!(if_empty, IfEmpty::Refuse) { Some(Doubt::Lost) } else { None };
    let doubt = marks.examine(is_empty, presumed.or(is_unknown.then_some(Doubt::Copied))).await?.filter(|_| has_peers);
    match doubt {
        Some(doubt) => {
            let help = "it mends itself once the other replicas answer";
            tracing::error!(group = ?id, ?doubt, help, "this replica may have forgotten what it acknowledged");
        }
        None => marks.settle().await?,
    }
    mesh.is_copy.fetch_or(*id == GroupId::Metadata && doubt == Some(Doubt::Copied), Ordering::Relaxed);
    match if_empty {
        _ if !is_empty || doubt.is_some() => {}
        IfEmpty::Join if *id != GroupId::Metadata && !options.has_peers => tracing::error!(
            group = ?id,
            "the only replica of this lane is gone, so its partitions are down: restore its directory, or have \
             `anabranch cluster recover` start them empty"
        ),
        IfEmpty::Join => {}
        IfEmpty::Refuse => return Err("its files are gone".into()),
        IfEmpty::Found(founders) => found(&log, founders.clone()).await?,
    }
    marks.note_held().await?;
    Ok(Opened { log, checkpoint, marks, doubt })
}

async fn open_log(options: &GroupOptions) -> Result<(Log, Option<Checkpoint>), OpenError> {
    let (disk, directory, log_options) = (options.disk.clone(), options.directory.clone(), options.log.clone());
    blocking::run(move || {
        let (log, checkpoint) = Log::open(disk, &directory, log_options)?;
        require_vote(&log, &directory)?;
        // Raft reads this one entry that the checkpoint covers, and damage must be known before it starts.
        let first = log.purged_id().map_or(0, |id| id.index + 1);
        match log.entries(first..first + 1, 0) {
            Ok(_) => Ok((log, checkpoint)),
            Err(error) => {
                // Whatever else is wrong with it, this is the cause to give.
                let _ = log.close();
                log.disown();
                Err(error.into())
            }
        }
    })
    .await
}

/// Only the entry that founds a group is written before any vote.
pub(super) fn require_vote(log: &Log, directory: &Path) -> Result<(), OpenError> {
    if log.last_id().is_some_and(|last| last.term > 0) && log.vote().is_none() {
        return Err(OpenError::Damaged { path: directory.into(), detail: "its file \"vote\" is missing".into() });
    }
    Ok(())
}

async fn found(log: &Log, founders: Vec<RaftId>) -> Result<(), Failure> {
    let (done, written) = oneshot::channel();
    log.append(vec![format::founding_entry(founders)], move |result| drop(done.send(result)))?;
    Ok(written.await??)
}

/// For a log that is closed.
pub(super) async fn set_aside(mesh: &Mesh, group: GroupId, marks: &Marks, damage: &str) -> std::io::Result<()> {
    let place = marks.set_aside().await?;
    mesh.rebuilds.set_aside.inc();
    tracing::error!(?group, damage, ?place, "a damaged replica is set aside, and will be rebuilt from the others");
    Ok(())
}
