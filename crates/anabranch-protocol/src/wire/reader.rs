//! Reads untrusted bytes.
//!
//! **Invariant:** what decoding allocates is charged to a budget first, so memory follows the bytes that arrived.

use bytes::Bytes;

use crate::Field;

/// Decoded values are wider than their wire form: an empty string takes one byte there and 24 here.
const BUDGET_BYTES_PER_BYTE: usize = 48;
const BUDGET_BYTES_MIN: usize = 4 << 10;
const VARINT_BYTES_MAX: u32 = 5;

/// Why bytes are not the message that they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// A field, or the length that it claims, runs past the end.
    #[error("it ends {0} bytes too soon")]
    Truncated(usize),
    /// A null where this version allows none.
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    /// A varint that does not fit 32 bits.
    #[error("a varint is too long")]
    VarintTooLong,
    /// A string longer than any version allows.
    #[error("a string of {0} bytes is longer than 32767")]
    StringTooLong(usize),
    /// Decoding would take more memory than allowed.
    #[error("decoding it would take more memory than its limit")]
    OverBudget,
    /// The message has no such version.
    #[error("version {0} is not supported")]
    UnsupportedVersion(i16),
}

/// A position in a frame. Byte fields that it reads share the frame's memory.
#[derive(Debug)]
pub struct Reader {
    bytes: Bytes,
    position: usize,
    /// Lies before the end of `bytes` inside a tagged field.
    end: usize,
    budget_bytes: usize,
    version: i16,
    flexible: bool,
}

impl Reader {
    /// Reads `bytes`, with a budget in proportion to their length.
    pub fn new(bytes: Bytes) -> Self {
        let budget_bytes = bytes.len().saturating_mul(BUDGET_BYTES_PER_BYTE).max(BUDGET_BYTES_MIN);
        Self { end: bytes.len(), bytes, position: 0, budget_bytes, version: 0, flexible: false }
    }

    /// Lowers the budget to at most `bytes_max`.
    pub fn with_budget(mut self, bytes_max: usize) -> Self {
        self.budget_bytes = self.budget_bytes.min(bytes_max);
        self
    }

    /// The version being read.
    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The bytes not yet read.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.end - self.position
    }

    pub(crate) fn set_version(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    #[inline]
    pub(crate) fn slice(&mut self, len: usize) -> Result<&[u8], DecodeError> {
        self.require(len)?;
        self.position += len;
        Ok(&self.bytes[self.position - len..self.position])
    }

    #[inline]
    pub(crate) fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN], DecodeError> {
        let mut array = [0; LEN];
        array.copy_from_slice(self.slice(LEN)?);
        Ok(array)
    }

    pub(crate) fn shared(&mut self, len: usize) -> Result<Bytes, DecodeError> {
        self.slice(len)?;
        Ok(self.bytes.slice(self.position - len..self.position))
    }

    #[inline]
    pub(crate) fn require(&self, len: usize) -> Result<(), DecodeError> {
        if len > self.remaining() { Err(DecodeError::Truncated(len - self.remaining())) } else { Ok(()) }
    }

    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.budget_bytes = self.budget_bytes.checked_sub(bytes).ok_or(DecodeError::OverBudget)?;
        Ok(())
    }

    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0_u64;
        for index in 0..VARINT_BYTES_MAX {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::VarintTooLong);
            }
        }
        Err(DecodeError::VarintTooLong)
    }

    /// A length, or `None` for a null. Before flexible versions it is a `Classic`.
    pub(crate) fn length<Classic: Field + Into<i32>>(&mut self) -> Result<Option<usize>, DecodeError> {
        if self.flexible {
            Ok((self.varint()? as usize).checked_sub(1))
        } else {
            Ok(usize::try_from(Classic::read(self)?.into()).ok())
        }
    }

    /// Reads a field that is nullable in some versions.
    pub fn option<T: Field>(&mut self, nullable: bool) -> Result<Option<T>, DecodeError> {
        if nullable { T::read_nullable(self) } else { T::read(self).map(Some) }
    }

    /// Reads the tagged fields that end a struct in a flexible version. `field` gets each tag and reads those it knows.
    pub fn tagged(
        &mut self,
        field: &mut dyn FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, len) = (self.varint()?, self.varint()? as usize);
            self.require(len)?;
            let outer_end = std::mem::replace(&mut self.end, self.position + len);
            field(tag, self)?;
            self.position = std::mem::replace(&mut self.end, outer_end);
        }
        Ok(())
    }
}
