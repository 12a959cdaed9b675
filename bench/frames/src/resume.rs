//! Writes to every partition as soon as it can, whichever leaders come and go.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;

use crate::produce::{batch, request};
use crate::topic::{OPENING_WAIT_MAX, Topic, only};

/// Half of a Java producer's first backoff.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Returns once each partition has acknowledged a record.
pub fn write_to_each(topic: &Topic) -> Result<()> {
    let (batch, start, mut left) = (batch(1, 100)?, Instant::now(), BTreeSet::from_iter(0..topic.partitions));
    loop {
        for (address, mut led) in topic.present_leaders().unwrap_or_default() {
            led.retain(|index| left.contains(index));
            // A leader that is dead or deposed is what this waits out.
            for index in acknowledged(topic, &address, led, &batch).unwrap_or_default() {
                left.remove(&index);
            }
        }
        if left.is_empty() {
            return Ok(());
        }
        ensure!(start.elapsed() < OPENING_WAIT_MAX, "{} partitions take no writes", left.len());
        sleep(RETRY_DELAY);
    }
}

fn acknowledged(topic: &Topic, address: &str, indexes: Vec<i32>, batch: &Bytes) -> Result<Vec<i32>> {
    if indexes.is_empty() {
        return Ok(indexes);
    }
    let response = topic.connect_to(address)?.call(&request(topic, indexes, batch))?;
    let answers = only(response.responses)?.partition_responses.into_iter();
    Ok(answers.filter(|answer| !answer.error_code.is_error()).map(|answer| answer.index).collect())
}
