//! A record as users write it, and as it goes into a batch.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use anabranch_protocol::batch;

use crate::{CodecError, Encode, Header};

/// A record to send. Its key and value are any [`Encode`] types, owned or borrowed; both start as null.
#[derive(Clone, Debug)]
#[must_use]
pub struct Record<'a, K = (), V = ()> {
    topic: Cow<'a, str>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    key: K,
    value: V,
    headers: Vec<Header>,
}

impl<'a> Record<'a> {
    /// A record for `topic`.
    #[inline]
    pub fn to(topic: impl Into<Cow<'a, str>>) -> Self {
        Self { topic: topic.into(), partition: None, timestamp: None, key: (), value: (), headers: Vec::new() }
    }
}

impl<'a, K, V> Record<'a, K, V> {
    /// Sets the key. Records with equal keys go to one partition, and so keep their order.
    pub fn key<T: Encode>(self, key: T) -> Record<'a, T, V> {
        let Self { topic, partition, timestamp, value, headers, .. } = self;
        Record { topic, partition, timestamp, key, value, headers }
    }

    /// Sets the value.
    pub fn value<T: Encode>(self, value: T) -> Record<'a, K, T> {
        let Self { topic, partition, timestamp, key, headers, .. } = self;
        Record { topic, partition, timestamp, key, value, headers }
    }

    /// Sends it to this partition, whatever the partitioner would choose.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets its time in milliseconds since 1970, in place of the time at which it is sent.
    pub fn timestamp(self, timestamp: i64) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Adds a header.
    pub fn header(self, header: Header) -> Self {
        self.headers([header])
    }

    /// Adds headers.
    pub fn headers(mut self, headers: impl IntoIterator<Item = Header>) -> Self {
        self.headers.extend(headers);
        self
    }
}

impl<K: Encode, V: Encode> Record<'_, K, V> {
    #[inline]
    pub(super) fn encode(&self) -> Result<Encoded<'_>, CodecError> {
        Ok(Encoded {
            topic: &self.topic,
            partition: self.partition,
            timestamp: self.timestamp.unwrap_or_else(now_ms),
            key: self.key.encode()?,
            value: self.value.encode()?,
            headers: self.headers.iter().map(|header| (&header.key()[..], header.value().map(AsRef::as_ref))).collect(),
        })
    }
}

#[derive(Default)]
pub(super) struct Encoded<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: i64,
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) value: Option<Cow<'a, [u8]>>,
    pub(super) headers: Vec<batch::Header<'a>>,
}

impl Encoded<'_> {
    /// A bound on what it adds to any batch: cheaper to find than the exact length, and a few bytes more.
    #[inline]
    pub(super) fn bytes_max(&self) -> usize {
        /// The longest varints for its length, time, offset, key, value and header count, and its attributes.
        const RECORD_OVERHEAD: usize = 5 + 10 + 5 + 5 + 5 + 5 + 1;
        const HEADER_OVERHEAD: usize = 5 + 5;
        let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let headers: usize = self.headers.iter().map(|(key, value)| HEADER_OVERHEAD + key.len() + len(*value)).sum();
        RECORD_OVERHEAD + len(self.key.as_deref()) + len(self.value.as_deref()) + headers
    }

    #[inline]
    pub(super) fn push_to(&self, batch: &mut batch::BatchBuilder) {
        batch.push(self.timestamp, self.key.as_deref(), self.value.as_deref(), &self.headers);
    }
}

fn now_ms() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis())
}
