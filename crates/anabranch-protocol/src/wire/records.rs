//! The field that carries record batches in Produce and Fetch.

use bytes::Bytes;

use super::fields::through_nullable;
use crate::{DecodeError, Field, Reader, Writer};

/// Record batches, back to back. [`Batches`](crate::batch::Batches) walks them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Bytes,
    deferred_len: usize,
}

impl Records {
    /// Stands for `len` bytes that the sender supplies at the matching [gap](crate::Frame::gaps) of the frame, so that
    /// they can go straight from a file to a socket. A length of 0 leaves no gap.
    pub fn deferred(len: usize) -> Self {
        Self { bytes: Bytes::new(), deferred_len: len }
    }

    /// The length on the wire.
    pub fn len(&self) -> usize {
        self.bytes.len() + self.deferred_len
    }

    /// Whether there are no batches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The batches. Deferred ones are not here.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

impl From<Bytes> for Records {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, deferred_len: 0 }
    }
}

impl Field for Records {
    through_nullable!();

    fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, DecodeError> {
        Ok(Bytes::read_nullable(reader)?.map(Self::from))
    }

    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.length::<i32>(value.map(Self::len));
        match value {
            Some(records) if records.deferred_len > 0 => writer.gap(records.deferred_len),
            Some(records) => writer.shared(&records.bytes),
            None => {}
        }
    }
}
