//! Writes to the topic at a fixed rate, and times each batch from its acknowledgement until a copy of the topic serves it.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anabranch_protocol::Offset;
use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use crate::connection::{Connection, Ready};
use crate::topic::Topic;
use crate::{fetch, produce};

const RECORDS_PER_BATCH: i64 = 64;
const RECORD_BYTES: usize = 1000;
const BATCHES_PER_REQUEST: usize = 4;
/// Unmeasured, for the copy to get going.
const LEAD_IN: Duration = Duration::from_secs(1);

/// For each partition, when its end reached each offset.
type Ends = Vec<Vec<(Offset, Instant)>>;

#[derive(clap::Args)]
pub struct Load {
    /// The broker that leads the copy, which must have caught up.
    #[arg(long)]
    copy: String,
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    #[arg(long)]
    bytes_per_second: f64,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        let batch = produce::batch(RECORDS_PER_BATCH as usize, RECORD_BYTES)?;
        let period = Duration::from_secs_f64((BATCHES_PER_REQUEST * batch.len()) as f64 / self.bytes_per_second);
        let count = (LEAD_IN + Duration::try_from_secs_f64(self.seconds)?).div_duration_f64(period) as usize;
        let shares: Vec<Vec<i32>> =
            Vec::from_iter(0..topic.partitions).chunks(BATCHES_PER_REQUEST).map(Vec::from).collect();
        let requests = shares.iter().map(|share| Ready::new(&produce::request(topic, share.clone(), &batch), 0));
        let requests = requests.collect::<Result<Vec<_>>>()?;
        let turns = || shares.iter().zip(&requests).cycle().take(count);
        let (first, mut producer) = (topic.ends()?, topic.connect()?);
        let mut last = first.clone();
        turns().flat_map(|(share, _)| share).for_each(|&index| last[index as usize].0 += RECORDS_PER_BATCH);

        let start = Instant::now();
        let (written, took, copied) = thread::scope(|scope| {
            let reading = scope.spawn(|| self.read(topic, first.clone(), &last));
            let (mut ends, mut written) = (first.clone(), Ends::from_iter(first.iter().map(|_| Vec::new())));
            for (turn, (share, request)) in turns().enumerate() {
                sleep((start + period * turn as u32).saturating_duration_since(Instant::now()));
                if turn == LEAD_IN.div_duration_f64(period) as usize {
                    println!("start");
                }
                producer.send(request)?;
                produce::check(producer.receive(request)?, share.len())?;
                for &index in share {
                    ends[index as usize].0 += RECORDS_PER_BATCH;
                    written[index as usize].push((ends[index as usize], Instant::now()));
                }
            }
            anyhow::Ok((written, start.elapsed(), reading.join().map_err(|_| anyhow!("the reader panicked"))??))
        })?;

        let mut lags = Vec::new();
        for (written, copied) in written.iter().zip(&copied) {
            for (end, acknowledged) in written.iter().filter(|(_, at)| *at >= start + LEAD_IN) {
                let (_, served) = copied[copied.partition_point(|(copied_end, _)| copied_end < end)];
                lags.push(served.saturating_duration_since(*acknowledged));
            }
        }
        ensure!(!lags.is_empty(), "the run is too short");
        lags.sort();
        let percentile_ms = |percent: usize| lags[lags.len() * percent / 100].as_secs_f64() * 1e3;
        let rate = (count * BATCHES_PER_REQUEST * batch.len()) as f64 / took.as_secs_f64();
        println!("{}", json!({ "p50_ms": percentile_ms(50), "p99_ms": percentile_ms(99), "bytes_per_second": rate }));
        Ok(())
    }

    fn read(&self, topic: &Topic, mut positions: Vec<Offset>, last: &[Offset]) -> Result<Ends> {
        let (mut consumer, partitions) = (Connection::open(&self.copy, None)?, Vec::from_iter(0..topic.partitions));
        let mut copied = Ends::from_iter(last.iter().map(|_| Vec::new()));
        while positions != last {
            fetch::advance(consumer.call(&fetch::request(topic, &partitions, &positions))?, &mut positions)?;
            let now = Instant::now();
            copied.iter_mut().zip(&positions).for_each(|(ends, &end)| ends.push((end, now)));
        }
        Ok(copied)
    }
}
