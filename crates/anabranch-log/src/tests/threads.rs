//! The log as callers get it: with its own threads, and where it matters on the real disk.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::model::{Batch, Command, Model};
use super::rig::{DIR, fetch, small_options};
use crate::{
    Disk, EntryId, Log, NewEntry, OpenError, Options, PartitionKey, Place, RealDisk, SimulatedDisk, WriteError,
};

const PATIENCE: Duration = Duration::from_secs(120);

fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

fn id(index: u64) -> EntryId {
    EntryId { term: 1, index }
}

fn append(log: &Log, index: u64, payload: Vec<Bytes>, sync: bool) -> (Place, mpsc::Receiver<Result<(), WriteError>>) {
    let (done, result) = mpsc::channel();
    let places = log.append(vec![NewEntry { id: id(index), payload, sync }], move |result| drop(done.send(result)));
    (places.unwrap()[0], result)
}

fn open(disk: &SimulatedDisk, options: Options) -> Result<Log, OpenError> {
    Log::open(Arc::new(disk.clone()), Path::new(DIR), options).map(|(log, _)| log)
}

#[test]
fn a_reader_misses_nothing_while_files_are_sealed_rewritten_and_deleted_under_it() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path().join("made/on/demand");
    let options = Options { reclaim_delay: Duration::ZERO, ballast_bytes: 4096, ..small_options() };
    let (log, _) = Log::open(Arc::new(RealDisk), &dir, options.clone()).unwrap();
    let (kept, doomed, mut model, stop) = (PartitionKey(0), PartitionKey(1), Model::default(), AtomicBool::new(false));

    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !stop.load(SeqCst) {
                let batches = fetch(&log.locate(kept, 0, i64::MAX, usize::MAX).unwrap()).unwrap();
                assert!(
                    batches
                        .iter()
                        .zip(0..)
                        .all(|(batch, n)| batch.extent.base_offset == n && batch.bytes[21] == n as u8)
                );
                thread::yield_now();
            }
        });
        let writer = scope.spawn(|| {
            for index in 0..120 {
                let command = Command::Produce(vec![Batch::new(0, &[index as u8]), Batch::new(1, &[0; 700])]);
                let (place, done) = append(&log, index, command.payload(), index % 2 == 0);
                done.recv_timeout(PATIENCE).unwrap().unwrap();
                if log.checkpoint_due(place) {
                    log.checkpoint(id(index - 1), Bytes::new(), Vec::new(), Result::unwrap);
                }
                log.record(model.apply(&command, 1, place));
                log.trim(doomed, index as i64);
                log.applied(index);
                log.checkpointed().into_iter().for_each(|id| log.purge_through(id).unwrap());
            }
            eventually("most of the deleted batches are gone", || {
                log.checkpointed().into_iter().for_each(|id| log.purge_through(id).unwrap());
                !dir.join("000000000020.segment").exists()
            });
        });
        let wrote = writer.join();
        stop.store(true, SeqCst);
        wrote.and(reader.join()).unwrap();
    });
    log.checkpoint(id(119), Bytes::new(), Vec::new(), Result::unwrap);
    log.close().unwrap();

    let (log, checkpoint) = Log::open(Arc::new(RealDisk), &dir, options).unwrap();
    assert_eq!(checkpoint.unwrap().applied, id(119));
    for batch in &model.partitions[&kept].live {
        let located = log.locate(kept, batch.extent.base_offset, i64::MAX, 0).unwrap();
        assert!(fetch(&located).unwrap()[0] == *batch && located[0].file.as_std().is_some());
    }
    assert_eq!(log.locate(doomed, 0, i64::MAX, usize::MAX).unwrap().len(), 1);
}

#[test]
fn an_entry_may_have_more_chunks_than_one_system_call_takes() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Log::open(Arc::new(RealDisk), dir.path(), small_options()).unwrap().0;
    let chunks: Vec<Bytes> = (0..3_000).map(|n| vec![n as u8; n % 3].into()).collect();
    let (_, done) = append(&open(), 0, chunks.clone(), false);
    done.try_recv().expect("dropping the log finishes its appends").unwrap();
    assert_eq!(open().entries(0..1, 0).unwrap()[0].payload, [chunks.concat()]);
}

#[test]
fn the_timer_syncs_and_a_mark_says_so() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk, Options { sync_interval: Duration::from_millis(5), ..small_options() }).unwrap();
    // The timer may sync a new segment before its first entry is written, and so twice.
    append(&log, 0, vec!["begins the segment".into()], true).1.recv_timeout(PATIENCE).unwrap().unwrap();
    let syncs = log.usage().syncs;
    let (place, _) = append(&log, 1, vec!["cached".into()], false);
    let segment = "000000000001.segment";
    eventually("a mark follows the entry", || {
        let (directory, mut mark) = (disk.directory(Path::new(DIR)).unwrap(), [0; 8]);
        let read = directory.open(segment).and_then(|file| file.read_at(&mut mark, u64::from(place.position) + 6));
        read.is_ok() && mark != [0; 8] && log.usage().syncs == syncs + 1
    });
    disk.kill();
    drop(log);
    disk.flip_bit(&Path::new(DIR).join(segment), u64::from(place.position) * 8);
    assert!(matches!(open(&disk, small_options()), Err(OpenError::Damaged { .. })));
}

#[test]
fn the_writer_waits_for_space_but_not_past_a_close() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk, small_options()).unwrap();
    disk.set_capacity(0);
    let (_, done) = append(&log, 0, vec!["waits".into()], true);
    eventually("the log is full", || log.is_full());
    disk.set_capacity(u64::MAX);
    done.recv_timeout(PATIENCE).unwrap().unwrap();
    eventually("the log is no longer full", || !log.is_full());

    disk.set_capacity(0);
    let (_, done) = append(&log, 1, vec![vec![0; 10_000].into()], true);
    assert!(log.close().unwrap_err().is_disk_full() && done.try_recv().unwrap().is_err());
}

#[test]
fn the_timer_syncs_an_entry_that_was_to_share_the_sync_of_one_that_waits_for_space() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk, Options { sync_interval: Duration::from_millis(5), ..small_options() }).unwrap();
    append(&log, 0, vec!["sets space aside".into()], true).1.recv_timeout(PATIENCE).unwrap().unwrap();
    let syncs = log.usage().syncs;

    // The writer is held in a callback, so that it takes both entries in one step.
    let (hold, held) = mpsc::sync_channel(0);
    log.append(Vec::new(), move |_| (0..2).for_each(|turn| hold.send(turn).unwrap())).unwrap();
    held.recv_timeout(PATIENCE).unwrap();
    disk.set_capacity(0);
    let (_, cached) = append(&log, 1, vec!["cached".into()], false);
    let (_, stuck) = append(&log, 2, vec![vec![0; 10_000].into()], true);
    held.recv_timeout(PATIENCE).unwrap();

    cached.recv_timeout(PATIENCE).unwrap().unwrap();
    eventually("the cached entry is synced", || log.usage().syncs > syncs);
    assert!(stuck.try_recv().is_err());
}

#[test]
fn a_vote_waits_for_space() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk, small_options()).unwrap();
    disk.set_capacity(0);
    thread::scope(|scope| {
        scope.spawn(|| log.save_vote(b"vote").unwrap());
        eventually("a first attempt has failed", || disk.files().contains_key(&Path::new(DIR).join("vote.draft")));
        disk.set_capacity(u64::MAX);
    });
    assert_eq!(log.vote().unwrap(), "vote");
}

#[test]
fn a_closed_log_refuses_changes_and_still_reads() {
    let log = open(&SimulatedDisk::new(0), small_options()).unwrap();
    append(&log, 0, vec!["kept".into()], false);
    log.close().and(log.close()).unwrap();
    assert!(matches!(log.append(Vec::new(), drop), Err(WriteError::Closed)));
    assert!(matches!(log.save_vote(b""), Err(WriteError::Closed)));
    let (done, result) = mpsc::channel();
    log.checkpoint(id(0), Bytes::new(), Vec::new(), move |result| done.send(result).unwrap());
    assert!(matches!(result.try_recv(), Ok(Err(WriteError::Closed))));
    assert_eq!(log.entries(0..1, 0).unwrap()[0].payload, ["kept"]);
}

#[test]
fn a_callback_may_hold_the_last_handle() {
    let log = open(&SimulatedDisk::new(0), small_options()).unwrap();
    let ((handle, last_handle), (done, dropped)) = (mpsc::channel::<Log>(), mpsc::channel());
    let drop_it = move |_| done.send(last_handle.recv().map(drop)).unwrap();
    log.append(Vec::new(), drop_it).unwrap();
    handle.send(log).unwrap();
    dropped.recv_timeout(PATIENCE).unwrap().unwrap();
}

#[test]
fn options_out_of_range_are_refused() {
    let error = open(&SimulatedDisk::new(0), Options { segment_bytes: u32::MAX, ..small_options() }).unwrap_err();
    assert_eq!(error.to_string(), "segment_bytes must be between 1 byte and 1 GiB");
}
