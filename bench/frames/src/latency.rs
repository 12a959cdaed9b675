//! Times one record at a time, from sending its Produce to the answer of a Fetch that already waits.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::connection::Ready;
use crate::topic::Topic;
use crate::window::LEAD_IN;
use crate::{fetch, produce};

/// For the broker to find nothing and park the Fetch.
const PARKING: Duration = Duration::from_micros(500);

#[derive(clap::Args)]
pub struct Load {
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[arg(long, default_value_t = 1000)]
    record_bytes: usize,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let batch = produce::batch(1, self.record_bytes)?;
        let produce = Ready::new(&produce::request(topic, [0], &batch), 0)?;
        let (mut producer, mut consumer) = (topic.connect()?, topic.connect()?);
        let mut positions = topic.ends()?;
        let mut sample = |length| {
            let (mut samples, deadline) = (Vec::new(), Instant::now() + length);
            while samples.is_empty() || Instant::now() < deadline {
                let fetch = Ready::new(&fetch::request(topic, &[0], &positions), 0)?;
                consumer.send(&fetch)?;
                sleep(PARKING);
                let start = Instant::now();
                producer.send(&produce)?;
                let fetched = consumer.receive(&fetch)?;
                samples.push(start.elapsed());
                ensure!(fetch::advance(fetched, &mut positions)? == batch.len(), "Fetch gave more than was produced");
                produce::check(producer.receive(&produce)?, 1)?;
            }
            Ok(samples)
        };
        sample(LEAD_IN)?;
        println!("start");
        report(sample(Duration::try_from_secs_f64(self.seconds)?)?)
    }
}

pub fn report(mut samples: Vec<Duration>) -> Result<()> {
    ensure!(!samples.is_empty(), "the run is too short");
    samples.sort();
    let ms = |per_mille: usize| samples[samples.len() * per_mille / 1000].as_secs_f64() * 1e3;
    println!("{}", json!({ "p50_ms": ms(500), "p99_ms": ms(990), "p99.9_ms": ms(999) }));
    Ok(())
}
