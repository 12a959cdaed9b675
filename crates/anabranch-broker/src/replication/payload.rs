//! An entry's bytes, in whatever chunks they came: a proposer's own, or one from the disk.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use super::Unreadable;

/// Chunks that are stored back to back, and never copied on the way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payload(VecDeque<Bytes>);

impl Payload {
    /// Takes the next `len` bytes. They are copied only if they span chunks.
    pub(crate) fn take(&mut self, len: usize) -> Result<Bytes, Unreadable> {
        let mut joined = BytesMut::new();
        while joined.len() < len {
            let mut chunk = self.0.pop_front().ok_or_else(|| Unreadable("an entry ends too soon".into()))?;
            let wanted = len - joined.len();
            if chunk.len() > wanted {
                self.0.push_front(chunk.split_off(wanted));
            }
            if chunk.len() == len {
                return Ok(chunk);
            }
            joined.extend_from_slice(&chunk);
        }
        Ok(joined.freeze())
    }

    pub(crate) fn take_all(&mut self) -> Result<Bytes, Unreadable> {
        self.take(self.len())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub(crate) fn prepend(&mut self, chunk: Bytes) {
        self.0.push_front(chunk);
    }

    pub(super) fn into_chunks(self) -> Vec<Bytes> {
        self.0.into()
    }
}

impl From<Vec<Bytes>> for Payload {
    fn from(chunks: Vec<Bytes>) -> Self {
        Self(chunks.into())
    }
}
