//! What the stored formats of the metadata and the lanes share.

use anabranch_protocol::{TopicId, Uuid};

/// No stored batch is decompressed to more. A producer is held to a setting, but a shadow link stores batches unopened.
pub(crate) const DECOMPRESSED_BYTES_MAX: usize = 1 << 30;

#[derive(Clone, Copy, prost::Message)]
pub(crate) struct StoredTopicId {
    #[prost(fixed64, tag = 1)]
    high: u64,
    #[prost(fixed64, tag = 2)]
    low: u64,
}

impl StoredTopicId {
    pub(crate) fn get(self) -> TopicId {
        TopicId(Uuid::from_u64_pair(self.high, self.low))
    }
}

impl From<TopicId> for StoredTopicId {
    fn from(id: TopicId) -> Self {
        let (high, low) = id.0.as_u64_pair();
        Self { high, low }
    }
}
