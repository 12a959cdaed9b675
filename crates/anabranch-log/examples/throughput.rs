//! Measures the log alone, used as a lane uses it: `cargo run --release -p anabranch-log --example throughput -- DIR`.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anabranch_log::{EntryId, Extent, Log, NewEntry, Options, PartitionKey, RealDisk};
use bytes::{BufMut, Bytes, BytesMut};

const TOTAL_BYTES: u64 = 1 << 30;
const IN_FLIGHT_BYTES: u64 = 16 << 20;

/// Each entry has one batch for each partition.
struct Load {
    partitions: u64,
    batch_bytes: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let parent = std::env::args().nth(1).ok_or("give a directory on the disk to measure")?;
    for (partitions, batch_bytes) in [(1, 1_000_000), (200, 1_000), (10_000, 1_000)] {
        let (load, dir) = (Load { partitions, batch_bytes }, tempfile::tempdir_in(&parent)?);
        let rate = |since: Instant| TOTAL_BYTES as f64 / since.elapsed().as_secs_f64() / 1e6;

        let began = Instant::now();
        write(dir.path(), &load)?;
        let write_rate = rate(began);

        let began = Instant::now();
        let (log, _) = Log::open(Arc::new(RealDisk), dir.path(), Options::default())?;
        let open_time = began.elapsed();

        let began = Instant::now();
        (0..partitions).try_for_each(|key| read(&log, PartitionKey(key)))?;
        println!(
            "{partitions} partitions, batches of {batch_bytes} bytes: \
             write {write_rate:.0} MB/s, open {open_time:.1?}, read {:.0} MB/s",
            rate(began)
        );
    }
    Ok(())
}

fn write(dir: &Path, load: &Load) -> Result<(), Box<dyn Error>> {
    let body = vec![7; load.batch_bytes as usize - 21];
    let mut batch = vec![2; 17];
    batch.put_u32(anabranch_checksum::crc32c(&body));
    batch.put_slice(&body);
    let payload = vec![Bytes::from(batch); load.partitions as usize];
    let entry_bytes = load.partitions * u64::from(load.batch_bytes);
    let (entries, in_flight) = (TOTAL_BYTES.div_ceil(entry_bytes), IN_FLIGHT_BYTES.div_ceil(entry_bytes));

    let (log, _) = Log::open(Arc::new(RealDisk), dir, Options::default())?;
    let id = |index| EntryId { term: 1, index };
    let (done, results) = mpsc::channel();
    let mut places = Vec::new();
    for index in 0..entries {
        for index in places.len() as u64..entries.min(index + in_flight) {
            let (entry, done) = (NewEntry { id: id(index), payload: payload.clone(), sync: true }, done.clone());
            places.extend(log.append(vec![entry], move |result| drop(done.send(result)))?);
        }
        results.recv()??;
        let (place, len) = (places[index as usize], load.batch_bytes);
        if log.checkpoint_due(place) {
            log.checkpoint(id(index - 1), Bytes::new(), Vec::new(), drop);
        }
        log.record((0..load.partitions).map(|key| {
            let (base_offset, place) = (index as i64, place.advanced(key as usize * len as usize));
            (
                PartitionKey(key),
                Extent { base_offset, last_offset_delta: 0, leader_epoch: 1, max_timestamp: 0, place, len },
            )
        }));
        log.applied(index);
    }
    log.checkpoint(id(entries - 1), Bytes::new(), Vec::new(), drop);
    Ok(log.close()?)
}

fn read(log: &Log, key: PartitionKey) -> Result<(), Box<dyn Error>> {
    let (mut offset, mut out) = (0, BytesMut::new());
    loop {
        let batches = log.locate(key, offset, i64::MAX, 1 << 20)?;
        let Some(last) = batches.last() else { return Ok(()) };
        offset = last.extent.last_offset() + 1;
        out.clear();
        anabranch_log::read(&batches, &mut out)?;
    }
}
