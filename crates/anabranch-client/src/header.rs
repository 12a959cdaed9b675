//! A record's header.

use bytes::Bytes;

/// A key and a value that travel beside a record's own. Keys may repeat, and are UTF-8 only by convention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    key: Bytes,
    value: Option<Bytes>,
}

impl Header {
    /// A header with a value.
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self::from_parts(key.into(), Some(value.into()))
    }

    /// A header whose value may be null.
    pub fn from_parts(key: Bytes, value: Option<Bytes>) -> Self {
        Self { key, value }
    }

    /// The key. It compares with a string: `header.key() == "trace-id"`.
    pub fn key(&self) -> &Bytes {
        &self.key
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&Bytes> {
        self.value.as_ref()
    }
}
