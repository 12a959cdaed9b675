//! The keeper's part in bringing a checkpoint from one replica to another.

use std::sync::Arc;

use super::Keeper;
use super::import::{Begun, Import, Installation};
use super::state::Saved;
use crate::{Checkpoint, OpenError, WriteError};

pub(crate) enum Transfer {
    Export(Box<dyn FnOnce(Result<Option<Checkpoint>, OpenError>) + Send>),
    Import(Begun),
    Install(Box<Installation>),
}

impl Transfer {
    pub(super) fn refuse(self, error: WriteError) {
        match self {
            Self::Export(done) => done(Err(error.into())),
            Self::Import(done) => done(Err(error.into())),
            Self::Install(installation) => (installation.done)(Err(error)),
        }
    }
}

pub(super) fn importing() -> WriteError {
    WriteError::Refused("the log is being rebuilt from another replica".into())
}

impl Keeper {
    pub(super) fn take_up(&mut self, transfer: Transfer) {
        match transfer {
            Transfer::Export(done) => done(self.read_checkpoint()),
            Transfer::Import(_) if self.import.strong_count() > 0 => transfer.refuse(importing()),
            Transfer::Import(done) => {
                self.abandon_rewrite();
                self.abandon_compaction(&importing());
                let lease = Arc::new(());
                self.import = Arc::downgrade(&lease);
                let import = Import::begin(&mut self.store, self.options.segment_bytes, lease);
                done(self.read_checkpoint().map(|checkpoint| (import, checkpoint)));
            }
            Transfer::Install(installation) => self.installation = Some(installation),
        }
    }

    fn read_checkpoint(&self) -> Result<Option<Checkpoint>, OpenError> {
        let directory = &self.store.directory;
        Saved::of(&self.store.manifest).map(|saved| saved.read(directory)).transpose().inspect_err(|error| {
            if matches!(error, OpenError::Damaged { .. }) {
                directory.note_damage(error);
            }
        })
    }

    /// Answers the waiting installation, unless it should be tried again.
    pub(super) fn install(&mut self, now_ms: u64) -> Result<(), WriteError> {
        let Some(installation) = &mut self.installation else { return Ok(()) };
        let healthy = self.store.directory.check();
        if healthy.is_ok() && (self.request.is_some() || !self.store.journal.is_written()) {
            return Ok(());
        }
        let result = healthy.and_then(|()| installation.carry_out(&mut self.store, &self.options, now_ms));
        self.publish();
        if let Some(ended) = self.installation.take_if(|_| result.is_ok() || self.store.directory.check().is_err()) {
            let Installation { import, done, .. } = *ended;
            drop(import);
            done(result.clone());
        }
        result
    }

    pub(super) fn abandon_transfers(&mut self) {
        let waiting = self.mailbox.take_transfers();
        let transfers = self.installation.take().map(Transfer::Install).into_iter().chain(waiting);
        transfers.for_each(|transfer| transfer.refuse(WriteError::Closed));
    }
}
