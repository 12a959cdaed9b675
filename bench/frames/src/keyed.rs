//! Idempotent producers whose keys scatter their records over all partitions, so that most batches hold just one.
//!
//! **Invariant:** each partition must grow by just the records that were acknowledged for it.

use std::collections::BTreeMap;

use anabranch_protocol::batch::BatchBuilder;
use anabranch_protocol::messages::InitProducerIdRequest;
use anabranch_protocol::messages::produce_request::PartitionProduceData;
use anabranch_protocol::{Compression, ProducerId};
use anyhow::{Result, ensure};

use crate::connection::Connection;
use crate::produce;
use crate::topic::Topic;
use crate::window::{Meter, Window};

const RECORDS_PER_REQUEST: usize = 32;
const RECORD_BYTES: usize = 1000;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    window: Window,
}

struct Producer {
    connection: Connection,
    id: ProducerId,
    epoch: i16,
    /// The next sequence number of each partition, which is also how many records it was sent.
    sequences: Vec<i32>,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let (mut producers, before) = (self.window.clients(|_| Producer::start(topic))?, topic.ends()?);
        let mut value = [0; RECORD_BYTES];
        fastrand::fill(&mut value);
        self.window.measure(&mut producers, |producer: &mut Producer, meter: &Meter| {
            while meter.is_open() {
                meter.add(producer.send(topic, &value)?);
            }
            Ok(())
        })?;
        for (index, (before, after)) in before.iter().zip(topic.ends()?).enumerate() {
            let acknowledged: i64 = producers.iter().map(|producer| i64::from(producer.sequences[index])).sum();
            let stored = after.0 - before.0;
            ensure!(stored == acknowledged, "partition {index} acknowledged {acknowledged} records, but has {stored}");
        }
        Ok(())
    }
}

impl Producer {
    fn start(topic: &Topic) -> Result<Self> {
        let mut connection = topic.connect()?;
        let given = connection.insist(&InitProducerIdRequest { transactional_id: None, ..Default::default() })?;
        let sequences = vec![0; topic.partitions as usize];
        Ok(Self { connection, id: given.producer_id, epoch: given.producer_epoch, sequences })
    }

    /// Gives the bytes of the request's batches.
    fn send(&mut self, topic: &Topic, value: &[u8]) -> Result<usize> {
        let (mut builders, now_ms) = (BTreeMap::new(), produce::now_ms()?);
        for _ in 0..RECORDS_PER_REQUEST {
            let key = fastrand::u128(..);
            let builder = builders.entry(key as usize % self.sequences.len()).or_insert_with(BatchBuilder::new);
            builder.push(now_ms, Some(&key.to_be_bytes()), Some(value), &[]);
        }
        let (mut data, mut bytes) = (Vec::new(), 0);
        for (index, builder) in builders {
            let sequence = self.sequences[index];
            self.sequences[index] += builder.record_count();
            bytes += builder.len();
            let mut batch = builder.finish(Compression::None, None)?;
            batch.set_producer(self.id, self.epoch, sequence);
            data.push(PartitionProduceData { index: index as i32, records: Some(batch.freeze().into_bytes().into()) });
        }
        let batches = data.len();
        produce::check(self.connection.call(&produce::request_of(topic, data))?, batches)?;
        Ok(bytes)
    }
}
