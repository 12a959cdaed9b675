//! Reads a filled topic in a loop or once, with a consumer's default limits.
//!
//! **Invariant:** only whole batches count, and each must start where the one before it ended. Checksums are
//! verified once the clock has stopped, and for one response, or the load would measure itself.

use anabranch_protocol::Offset;
use anabranch_protocol::batch::Batches;
use anabranch_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use anabranch_protocol::messages::{FetchRequest, FetchResponse};
use anyhow::{Context, Result, ensure};

use crate::connection::Connection;
use crate::topic::{Topic, only};
use crate::window::{self, Meter, Window};

const WAIT_MS_MAX: i32 = 30_000;
const RESPONSE_BYTES_MAX: i32 = 50 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    window: Window,
    /// Read everything once, with no lead-in, however long that takes.
    #[arg(long)]
    once: bool,
}

struct Consumer {
    connection: Connection,
    partitions: Vec<i32>,
    positions: Vec<Offset>,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let ends = topic.ends()?;
        ensure!(ends.iter().all(|end| end.0 > 0), "the topic has an empty partition");
        let mut consumers = self.window.clients(|index| {
            let (connection, partitions) = topic.share(index, self.window.connections())?;
            Ok(Consumer { connection, partitions, positions: vec![Offset(0); ends.len()] })
        })?;
        let drive = |consumer: &mut Consumer, meter: &Meter| self.drive(topic, &ends, consumer, meter);
        if self.once {
            window::timed(|| window::finish(&mut consumers, drive))?;
        } else {
            self.window.measure(&mut consumers, drive)?;
        }
        self.verify_one_response(topic)
    }

    fn verify_one_response(&self, topic: &Topic) -> Result<()> {
        let (mut connection, partitions) = topic.share(0, self.window.connections())?;
        let response = connection.call(&request(topic, &partitions, &vec![Offset(0); topic.partitions as usize]))?;
        let mut verified = 0;
        for partition in only(response.responses)?.partitions {
            for batch in Batches::new(partition.records.unwrap_or_default().into_bytes()) {
                batch?.verify_crc().context("Fetch gave a damaged batch")?;
                verified += 1;
            }
        }
        ensure!(verified > 0, "Fetch gave no records");
        Ok(())
    }

    fn drive(&self, topic: &Topic, ends: &[Offset], consumer: &mut Consumer, meter: &Meter) -> Result<()> {
        let Consumer { connection, partitions, positions } = consumer;
        while meter.is_open() && !partitions.is_empty() {
            meter.add(advance(connection.call(&request(topic, partitions, positions))?, positions)?);
            if self.once {
                partitions.retain(|&index| positions[index as usize] < ends[index as usize]);
            }
            for (position, end) in positions.iter_mut().zip(ends) {
                ensure!(*position <= *end, "Fetch gave records past the end");
                if position == end {
                    *position = Offset(0);
                }
            }
        }
        Ok(())
    }
}

/// Asks for `partitions`, each from the offset that `positions` has at its index.
pub fn request(topic: &Topic, partitions: &[i32], positions: &[Offset]) -> FetchRequest {
    let partitions = partitions.iter().map(|&partition| FetchPartition {
        partition,
        fetch_offset: positions[partition as usize],
        partition_max_bytes: PARTITION_BYTES_MAX,
        ..Default::default()
    });
    FetchRequest {
        max_wait_ms: WAIT_MS_MAX,
        min_bytes: 1,
        max_bytes: RESPONSE_BYTES_MAX,
        topics: vec![FetchTopic { topic: topic.name.clone(), partitions: partitions.collect(), ..Default::default() }],
        ..Default::default()
    }
}

/// Moves `positions` past the batches of `response`, which must hold some, and gives their bytes.
pub fn advance(response: FetchResponse, positions: &mut [Offset]) -> Result<usize> {
    ensure!(!response.error_code.is_error(), "Fetch: {}", response.error_code);
    let mut bytes = 0;
    for partition in only(response.responses)?.partitions {
        ensure!(!partition.error_code.is_error(), "Fetch: {}", partition.error_code);
        let position =
            positions.get_mut(partition.partition_index as usize).context("Fetch gave a strange partition")?;
        for batch in Batches::new(partition.records.unwrap_or_default().into_bytes()) {
            let batch = batch?;
            ensure!(batch.base_offset() == *position, "Fetch gave offset {} for {position}", batch.base_offset());
            *position = batch.last_offset().next();
            bytes += batch.bytes().len();
        }
    }
    ensure!(bytes > 0, "Fetch gave no records");
    Ok(bytes)
}
