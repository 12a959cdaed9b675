//! Keeps out for good the data directories that a recovery gave up for lost.
//!
//! They may hold a majority of a group as it was, and so could elect a leader that would overwrite the survivors. The
//! fence is in a file, since it must stand before the metadata is back and from a node's first connection. The metadata
//! has it too, for nodes that come later. A node that is told that it is fenced notes that in its own file, and stops.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anabranch_protocol::NodeId;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::sleep;

use super::unfinished;
use crate::blocking;
use crate::cluster::JoinError;
use crate::metadata::Image;
use crate::node::Node;
use crate::raft_id::{RaftId, StoredId};
use crate::rpc::{Call, Peers};

pub(crate) const FILE: &str = "fenced.json";
const DRAFT: &str = "fenced.json.new";
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Message)]
pub(super) struct Fence {
    #[prost(message, repeated, tag = 1)]
    ids: Vec<StoredId>,
}

impl Call for Fence {
    const SERVICE: u16 = 45;
    /// Why it is not on disk. Empty if it is.
    type Response = String;
}

impl Fence {
    pub(super) fn new(ids: &BTreeSet<RaftId>) -> Self {
        Self { ids: ids.iter().map(|&id| id.into()).collect() }
    }

    pub(super) async fn raise_on(&self, node: &Node, survivor: NodeId) -> Result<(), String> {
        let problem = node.peers.call(survivor, self).await.map_err(|error| unfinished(survivor, error))?;
        if problem.is_empty() { Ok(()) } else { Err(unfinished(survivor, problem)) }
    }
}

pub(super) async fn answer_fence(node: Arc<Node>, Fence { ids }: Fence) -> String {
    node.peers.fence(ids.into_iter().map(Into::into));
    store(node.data_dir.path(), &node.peers).await.err().map(|error| format!("{FILE}: {error}")).unwrap_or_default()
}

async fn store(directory: &Path, peers: &Arc<Peers>) -> io::Result<()> {
    /// Or an older list could replace a newer.
    static TURN: Mutex<()> = Mutex::new(());
    let (directory, peers) = (directory.to_owned(), peers.clone());
    blocking::run(move || {
        let _turn = TURN.lock();
        let ids: Vec<StoredId> = peers.fenced().into_iter().map(Into::into).collect();
        let mut draft = File::create(directory.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec(&ids)?)?;
        draft.sync_all()?;
        fs::rename(directory.join(DRAFT), directory.join(FILE))?;
        File::open(directory)?.sync_all()
    })
    .await
}

/// Blocks.
pub(crate) fn read_fences(path: &Path) -> io::Result<Vec<StoredId>> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Must come before the node talks to its cluster. It refuses a node that is fenced itself.
pub(crate) async fn raise_stored_fences(directory: &Path, peers: &Arc<Peers>) -> Result<(), JoinError> {
    let path = directory.join(FILE);
    let read = blocking::run({
        let path = path.clone();
        move || read_fences(&path)
    });
    match read.await {
        Ok(ids) => peers.fence(ids.into_iter().map(Into::into)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => {
            let problem = format!("cannot read {}: {error}", path.display());
            return Err(JoinError::new(problem, "copy that file from another node of the cluster"));
        }
    }
    if peers.is_fenced(peers.own().id) { Err(expulsion(directory, peers).await) } else { Ok(()) }
}

/// Raises the fences that the metadata has. It runs until this node is fenced itself.
pub(crate) async fn keep_fences(node: &Node) -> JoinError {
    let (directory, peers, mut images) = (node.data_dir.path(), &node.peers, node.metadata.watch());
    loop {
        let is_news = |image: &Arc<Image>| image.fenced().any(|id| !peers.is_fenced(id));
        tokio::select! {
            () = peers.until_fenced(peers.own().id) => return expulsion(directory, peers).await,
            true = async { images.wait_for(is_news).await.is_ok() } => {}
        }
        peers.fence(node.metadata.image().fenced());
        while let Err(error) = store(directory, peers).await {
            tracing::error!(%error, "cannot write {FILE}");
            sleep(RETRY_DELAY).await;
        }
    }
}

async fn expulsion(directory: &Path, peers: &Arc<Peers>) -> JoinError {
    if let Err(error) = store(directory, peers).await {
        tracing::error!(%error, "cannot write {FILE}");
    }
    JoinError::new(
        "`cluster recover` gave this data directory up for lost, and the cluster has gone on without it",
        "start the node with an empty directory, and it rebuilds from the others",
    )
}
