//! Commits transactions of one record, one after another on each connection, in the protocol of KIP-890.
//!
//! **Invariant:** one counts once its commit is acknowledged, and the topic must grow by its record and its marker.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch_protocol::batch::Batch;
use anabranch_protocol::messages::{EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest};
use anabranch_protocol::{Field, ProducerId};
use anyhow::{Result, anyhow, ensure};

use crate::connection::{Connection, Spoken, WAIT_MAX};
use crate::produce;
use crate::topic::{TIMEOUT_MS, Topic};
use crate::window::{Meter, Window};

const TRANSACTION_COORDINATOR: i8 = 1;
/// Far below any real client's, so that a broker that asks for a retry is not measured by the wait.
const RETRY_WAIT: Duration = Duration::from_millis(1);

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
    id: ProducerId,
    epoch: i16,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let batch = Batch::parse(produce::batch(1, self.record_bytes)?)?;
        let producers = (0..self.window.connections()).map(|index| Producer::start(topic, index).map(Mutex::new));
        let (producers, before) = (producers.collect::<Result<Vec<_>>>()?, topic.records()?);
        let bytes = self.window.measure(|index, meter: &Meter| {
            let mut producer = producers[index].lock().map_err(|_| anyhow!("a producer panicked"))?;
            while meter.is_open() {
                producer.commit(topic, index as i32 % topic.partitions, &batch)?;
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
        insist(&mut connection, &find)?;
        let init = InitProducerIdRequest {
            transactional_id: Some(name.clone()),
            transaction_timeout_ms: TIMEOUT_MS,
            ..Default::default()
        };
        let given = insist(&mut connection, &init)?;
        Ok(Self { connection, name, id: given.producer_id, epoch: given.producer_epoch })
    }

    fn commit(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> Result<()> {
        let mut batch = batch.clone().edit();
        batch.set_producer(self.id, self.epoch, 0).set_transactional();
        let write = produce::request(topic, [partition], batch.freeze().bytes());
        insist(&mut self.connection, &ProduceRequest { transactional_id: Some(self.name.clone()), ..write })?;
        let (transactional_id, producer_id, producer_epoch) = (self.name.clone(), self.id, self.epoch);
        let end = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true };
        let next = insist(&mut self.connection, &end)?;
        (self.id, self.epoch) = (next.producer_id, next.producer_epoch);
        Ok(())
    }
}

/// Sends `request` until it succeeds, or fails for good.
fn insist<R: Spoken>(connection: &mut Connection, request: &R) -> Result<R::Response> {
    let deadline = Instant::now() + WAIT_MAX;
    loop {
        let response = connection.call(request)?;
        let Some(error) = response.first_error() else { return Ok(response) };
        ensure!(error.is_retriable() && Instant::now() < deadline, "{}: {error}", R::KEY);
        sleep(RETRY_WAIT);
    }
}
