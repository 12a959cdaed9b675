//! The metadata as a recovery from this node's log would leave it, and that recovery.

use std::sync::Arc;

use prost::Message;
use tokio::sync::watch;

use super::machine::MetadataMachine;
use super::record::Command;
use super::{Draft, Image, Metadata};
use crate::replication::Term;

/// Lanes remember versions, and the lost nodes may have given them later ones than any survivor's.
const VERSIONS_SKIPPED: u64 = 1 << 32;
/// The same for producer ids, of which no two producers may get the same.
const PRODUCER_IDS_SKIPPED: i64 = 1 << 32;

/// The image after every entry of this node's log, committed or not.
pub(crate) struct Foresight {
    pub(crate) image: Arc<Image>,
    log_end: u64,
}

impl Metadata {
    /// A node that was restarted without a majority has applied only its checkpoint, which may be far older.
    pub(crate) async fn foresee(&self) -> Result<Foresight, String> {
        // In this order none is missed, and one that the image has already is dropped as stale.
        let ((commands, log_end), (publisher, image)) = (self.group.unapplied().await?, watch::channel(self.image()));
        let mut machine = MetadataMachine::new(publisher, self.peers.process(), Arc::default());
        commands.into_iter().try_for_each(|command| machine.obey(command)).map_err(|error| error.to_string())?;
        Ok(Foresight { image: image.borrow().clone(), log_end })
    }

    /// Makes this node the one voter. What `decide` changes takes effect before any other change can.
    pub(crate) async fn force(
        &self,
        from: &Foresight,
        term: Term,
        decide: impl FnOnce(&mut Draft),
    ) -> Result<(), String> {
        let mut draft = Draft::under(from.image.clone(), Arc::default());
        draft.take_producer_ids(PRODUCER_IDS_SKIPPED);
        decide(&mut draft);
        let command = Command { versions_skipped: VERSIONS_SKIPPED, ..draft.into_command(0, 0).unwrap_or_default() };
        self.group.force(term, Some((vec![command.encode_to_vec().into()].into(), from.log_end))).await
    }
}
