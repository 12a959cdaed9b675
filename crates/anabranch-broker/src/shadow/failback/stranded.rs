//! The records that never left this cluster: which they are, and the topic that keeps them.

use std::sync::Arc;

use anabranch_protocol::batch::{Batch, BatchBuilder, Batches, Record};
use anabranch_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use anabranch_protocol::{Compression, Offset};
use bytes::Bytes;

use crate::lane::{Aborted, Parting};
use crate::metadata::{Draft, Image, Topic};
use crate::stored::DECOMPRESSED_BYTES_MAX;
use crate::topics;

pub(in crate::shadow) const SUFFIX: &str = ".stranded";
const SETTINGS: [(&str, &str); 3] = [("cleanup.policy", "delete"), ("retention.bytes", "-1"), ("retention.ms", "-1")];
const ORIGIN_HEADERS: [&str; 4] =
    ["anabranch.origin.topic", "anabranch.origin.partition", "anabranch.origin.offset", "anabranch.origin.timestamp"];
/// A batch of them ends with the record that takes it past this size.
const BATCH_BYTES: usize = 512 << 10;
/// One look at a partition decompresses about this much.
const WALK_BYTES_MAX: usize = 16 << 20;

/// The name of the topic for the stranded records of `topic`, unless that could not keep them.
pub(super) fn name_for(image: &Image, topic: &Topic) -> Result<String, String> {
    let name = format!("{}{SUFFIX}", topic.name);
    topics::validate_name(&name).map_err(|refusal| format!("{name:?} cannot be made: {}", refusal.message))?;
    match image.topic(&name) {
        Some(it) if it.settings.cleanup_policy.compact => Err(format!("{name:?} is compacted, and would lose records")),
        Some(it) if it.settings.read_only || image.shadows().is_copy(it.id) => Err(format!("{name:?} is read-only")),
        _ => Ok(name),
    }
}

/// That topic, made or grown so that it has a partition for each of those of `topic`.
pub(super) fn provide(draft: &mut Draft, topic: &Topic) -> Result<Arc<Topic>, String> {
    let (name, num_partitions) = (name_for(draft, topic)?, topic.partition_count());
    let provided = match draft.topic(&name).map(|present| present.partition_count()) {
        Some(present) if present >= num_partitions => Ok(()),
        Some(_) => topics::grow(draft, &name, num_partitions, None),
        None => {
            let setting =
                |(name, value): (&str, &str)| CreatableTopicConfig { name: name.into(), value: Some(value.into()) };
            let wanted = CreatableTopic {
                name: name.clone(),
                num_partitions,
                replication_factor: topics::replication_factor(draft, topic).min(draft.open_nodes().len()) as i16,
                configs: SETTINGS.map(setting).into(),
                ..Default::default()
            };
            topics::create(draft, &wanted).map(drop)
        }
    };
    provided.and_then(|()| topics::find(draft, &name)).map_err(|it| format!("{name:?} cannot be made: {}", it.message))
}

/// Picks the stranded records out of one partition's batches. No I/O.
pub(super) struct Sorter {
    pub(super) topic: Arc<str>,
    pub(super) index: i32,
    pub(super) parting: Parting,
    /// The other cluster has nothing of this partition from here on.
    pub(super) shared_below: Offset,
}

pub(super) struct Sorted {
    /// Empty if there are no records.
    pub(super) batch: Bytes,
    pub(super) records: u64,
    pub(super) next: Offset,
}

impl Sorter {
    /// The first offset from `from` on that may be stranded.
    pub(super) fn seek(&self, from: Offset) -> Offset {
        if from.0 < self.parting.copied_from {
            from
        } else {
            from.max(self.parting.differs_from().min(self.shared_below))
        }
    }

    /// Takes some of `batches`, from offset `from` on. `aborted` are their transactions that this cluster aborted.
    pub(super) fn sort(
        &self,
        batches: Bytes,
        from: Offset,
        aborted: &[Aborted],
    ) -> Result<Sorted, Box<dyn std::error::Error>> {
        let (mut builder, mut next, mut walked_bytes) = (BatchBuilder::new(), from, 0);
        'batches: for batch in Batches::new(batches) {
            let batch = batch?;
            let holds = |it: &Aborted| {
                it.producer == batch.producer_id() && (it.first..it.marker).contains(&batch.base_offset())
            };
            if !(batch.is_control() || batch.is_transactional() && aborted.iter().any(holds)) {
                let records = batch.decompress(DECOMPRESSED_BYTES_MAX)?;
                walked_bytes += records.bytes().len();
                for record in &records {
                    let record = record?;
                    if record.offset >= from && self.is_stranded(&batch, record.offset) {
                        self.push(&mut builder, &record);
                    }
                    if builder.len() >= BATCH_BYTES {
                        next = record.offset.next();
                        break 'batches;
                    }
                }
            }
            next = batch.last_offset().next();
            if walked_bytes >= WALK_BYTES_MAX {
                break;
            }
        }
        let records = builder.record_count() as u64;
        let batch =
            if records == 0 { Bytes::new() } else { builder.finish(Compression::None, None)?.freeze().into_bytes() };
        Ok(Sorted { batch, records, next })
    }

    fn is_stranded(&self, batch: &Batch, offset: Offset) -> bool {
        let mut aborted_there = self.parting.aborted.iter().filter(|_| batch.is_transactional());
        !(self.parting.copied_from..self.shared_below.0).contains(&offset.0)
            || aborted_there.any(|it| it.producer_id == batch.producer_id().0 && it.first_offset <= offset.0)
    }

    fn push(&self, builder: &mut BatchBuilder, record: &Record) {
        let origin =
            [self.topic.to_string(), self.index.to_string(), record.offset.to_string(), record.timestamp.to_string()];
        let origin = ORIGIN_HEADERS.iter().zip(&origin).map(|(key, value)| (key.as_bytes(), Some(value.as_bytes())));
        let headers: Vec<_> = record.headers.into_iter().chain(origin).collect();
        builder.push(record.timestamp, record.key, record.value, &headers);
    }
}
