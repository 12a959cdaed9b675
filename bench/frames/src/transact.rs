//! Commits transactions of one record, one after another on each connection, in the protocol of KIP-890.
//!
//! **Invariant:** one counts once its commit is acknowledged, and the topic must grow by its record and its marker.

use std::thread::sleep;
use std::time::Instant;

use anabranch_protocol::ProducerId;
use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::{EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest};
use anyhow::{Result, ensure};

use crate::connection::{Connection, RETRY_WAIT, WAIT_MAX};
use crate::produce;
use crate::topic::{TIMEOUT_MS, Topic};
use crate::window::{Meter, Window};

const TRANSACTION_COORDINATOR: i8 = 1;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    window: Window,
    #[arg(long, default_value_t = 1000)]
    record_bytes: usize,
}

struct Producer {
    connection: Connection,
    name: String,
    partition: i32,
    id: ProducerId,
    epoch: i16,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let batch = Batch::parse(produce::batch(1, self.record_bytes)?)?;
        let (mut producers, before) = (self.window.clients(|index| Producer::start(topic, index))?, topic.records()?);
        let bytes = self.window.measure(&mut producers, |producer: &mut Producer, meter: &Meter| {
            while meter.is_open() {
                producer.commit(topic, &batch)?;
                meter.add(self.record_bytes);
            }
            Ok(())
        })?;

        // Kafka answers a commit before it writes the markers.
        let (wanted, deadline) = (before + 2 * bytes / self.record_bytes as u64, Instant::now() + WAIT_MAX);
        while topic.records()? < wanted && Instant::now() < deadline {
            sleep(RETRY_WAIT);
        }
        let stored = topic.records()?;
        ensure!(stored == wanted, "the topic should have {wanted} records and markers, but has {stored}");
        Ok(())
    }
}

impl Producer {
    fn start(topic: &Topic, index: usize) -> Result<Self> {
        let (mut connection, name) = (topic.connect()?, format!("{}-{index}", topic.name));
        let find =
            FindCoordinatorRequest { key: name.clone(), key_type: TRANSACTION_COORDINATOR, ..Default::default() };
        connection.insist(&find)?;
        let init = InitProducerIdRequest {
            transactional_id: Some(name.clone()),
            transaction_timeout_ms: TIMEOUT_MS,
            ..Default::default()
        };
        let given = connection.insist(&init)?;
        let partition = index as i32 % topic.partitions;
        Ok(Self { connection, name, partition, id: given.producer_id, epoch: given.producer_epoch })
    }

    fn commit(&mut self, topic: &Topic, batch: &Batch) -> Result<()> {
        let mut batch = batch.clone().edit();
        batch.set_producer(self.id, self.epoch, 0).set_transactional();
        let write = produce::request(topic, [self.partition], batch.freeze().bytes());
        self.connection.insist(&ProduceRequest { transactional_id: Some(self.name.clone()), ..write })?;
        let (transactional_id, producer_id, producer_epoch) = (self.name.clone(), self.id, self.epoch);
        let end = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true };
        let next = self.connection.insist(&end)?;
        (self.id, self.epoch) = (next.producer_id, next.producer_epoch);
        Ok(())
    }
}
