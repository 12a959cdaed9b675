//! Writes messages as a list of chunks, so that large byte fields are shared and not copied.

use bytes::{BufMut, Bytes, BytesMut};

use crate::Field;

/// Below this a copy is cheaper than one more slice in a vectored write.
const SHARED_BYTES_MIN: usize = 4 << 10;
const INITIAL_BYTES: usize = 256;

/// Why a message cannot be put on the wire.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// A string longer than any version allows.
    #[error("a string of {0} bytes is longer than 32767")]
    StringTooLong(usize),
    /// A frame, an array or a byte field whose length does not fit 31 bits.
    #[error("a length of {0} is more than the wire can carry")]
    TooLong(usize),
    /// The message has no such version.
    #[error("version {0} is not supported")]
    UnsupportedVersion(i16),
}

/// An encoded message: chunks to send in order.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Frame {
    /// The bytes. Among them are the message's large byte fields themselves.
    pub chunks: Vec<Bytes>,
    /// For each of the message's [deferred records](crate::Records::deferred), the number of chunks that precede it.
    pub gaps: Vec<usize>,
    /// The length of the chunks and the deferred records together.
    pub len: usize,
}

impl Frame {
    /// The chunks joined, for a message that has no deferred records.
    pub fn into_bytes(mut self) -> Bytes {
        if self.chunks.len() == 1 { self.chunks.swap_remove(0) } else { self.chunks.concat().into() }
    }
}

/// Collects a message. A field that cannot be written fails [`finish`](Self::finish).
#[derive(Debug)]
pub struct Writer {
    /// What precedes the first shared chunk. It stays mutable so that a frame's length can be filled in last.
    head: Option<BytesMut>,
    open: BytesMut,
    frame: Frame,
    error: Option<EncodeError>,
    version: i16,
    flexible: bool,
}

impl Writer {
    /// An empty writer.
    pub fn new() -> Self {
        let open = BytesMut::with_capacity(INITIAL_BYTES);
        Self { head: None, open, frame: Frame::default(), error: None, version: 0, flexible: false }
    }

    /// The version being written.
    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    pub(crate) fn set_version(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    pub(crate) fn fail(&mut self, error: EncodeError) {
        self.error.get_or_insert(error);
    }

    #[inline]
    pub(crate) fn slice(&mut self, bytes: &[u8]) {
        self.open.put_slice(bytes);
    }

    pub(crate) fn shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            return self.slice(bytes);
        }
        self.close_chunk();
        self.frame.len += bytes.len();
        self.frame.chunks.push(bytes.clone());
    }

    pub(crate) fn gap(&mut self, len: usize) {
        self.close_chunk();
        self.frame.len += len;
        self.frame.gaps.push(self.frame.chunks.len());
    }

    fn close_chunk(&mut self) {
        let chunk = self.open.split();
        self.frame.len += chunk.len();
        if self.head.is_none() {
            self.head = Some(chunk);
            self.frame.chunks.push(Bytes::new());
        } else if !chunk.is_empty() {
            self.frame.chunks.push(chunk.freeze());
        }
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.open.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.open.put_u8(value as u8);
    }

    /// Writes a length, or a null. Before flexible versions it is a `Classic`.
    pub(crate) fn length<Classic: Field + TryFrom<i64>>(&mut self, len: Option<usize>) {
        match Classic::try_from(len.map_or(-1, |len| len as i64)) {
            Ok(_) if self.flexible => self.varint(len.map_or(0, |len| len + 1)),
            Ok(classic) => classic.write(self),
            Err(_) => self.fail(EncodeError::TooLong(len.unwrap_or_default())),
        }
    }

    /// Writes a field that is nullable in some versions.
    pub fn option<T: Field>(&mut self, value: &Option<T>, nullable: bool) {
        match value {
            _ if nullable => T::write_nullable(value.as_ref(), self),
            Some(value) => value.write(self),
            None => T::default().write(self),
        }
    }

    /// Begins the `count` tagged fields that end a struct in a flexible version.
    #[inline]
    pub fn tag_count(&mut self, count: usize) {
        if self.flexible {
            self.varint(count);
        }
    }

    /// Writes one tagged field, whose value `field` writes.
    pub fn tagged(&mut self, tag: u32, field: &dyn Fn(&mut Self)) {
        let mut inner = Self::new();
        inner.set_version(self.version, self.flexible);
        field(&mut inner);
        match inner.finish() {
            Ok(frame) => {
                self.varint(tag as usize);
                self.varint(frame.len);
                self.shared(&frame.into_bytes());
            }
            Err(error) => self.fail(error),
        }
    }

    /// What was written.
    pub fn finish(self) -> Result<Frame, EncodeError> {
        self.finish_with(|_, _| {})
    }

    /// What was written, with its first four bytes set to the length of the rest.
    pub(crate) fn finish_sized(self) -> Result<Frame, EncodeError> {
        self.finish_with(|head, len| head[..4].copy_from_slice(&(len - 4).to_be_bytes()))
    }

    fn finish_with(mut self, patch_head: impl FnOnce(&mut [u8], i32)) -> Result<Frame, EncodeError> {
        self.close_chunk();
        if let Some(error) = self.error {
            return Err(error);
        }
        let len = i32::try_from(self.frame.len).map_err(|_| EncodeError::TooLong(self.frame.len))?;
        let mut head = self.head.unwrap_or_default();
        patch_head(&mut head, len);
        self.frame.chunks[0] = head.freeze();
        Ok(self.frame)
    }
}

impl Default for Writer {
    fn default() -> Self {
        Self::new()
    }
}
