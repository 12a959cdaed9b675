//! Moves the journal on to the entry at which another replica's checkpoint was taken.
//!
//! **Invariant:** nothing is written between the manifest that says so and the segment that follows that entry.

use super::Journal;
use crate::{EntryId, WriteError};

impl Journal {
    pub(crate) fn check_open(&self) -> Result<(), WriteError> {
        self.directory.check()?;
        if self.state.lock().closed { Err(WriteError::Closed) } else { Ok(()) }
    }

    /// Refuses all changes until [`Journal::finish_install`].
    pub(crate) fn begin_install(&self, applied: EntryId) -> Result<(), WriteError> {
        self.change(|state| {
            if applied.index < state.applied_end {
                return Err(WriteError::Refused(format!(
                    "cannot install a checkpoint at {applied:?}: that is applied"
                )));
            }
            state.installing = true;
            Ok(())
        })
    }

    /// Whether all that was accepted is written.
    pub(crate) fn is_written(&self) -> bool {
        let state = self.state.lock();
        state.written.end() == state.end
    }

    pub(crate) fn finish_install(&self, applied: EntryId) {
        let mut state = self.state.lock();
        if !state.accepted.knows(applied) {
            state.tail.clear();
            state.tail_bytes = 0;
        }
        state.accepted.resume_after(applied);
        state.written.ids.resume_after(applied);
        (state.applied_end, state.checkpoint_end, state.installing) = (applied.index + 1, applied.index + 1, false);
        state.shrink_tail(self.options.tail_bytes_max);
        if let Some(next_index) = state.accepted.next_index() {
            state.begin_segment(next_index);
        }
        self.wake_writer.notify_one();
    }
}
