//! Reading many partitions together gives what one read for each batch gives, in fewer reads.

use std::path::Path;
use std::slice;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::directory::{Directory, Name};
use crate::{Extent, FileId, Gather, Located, Options, Place, SimulatedDisk};

/// A batch's prefix, format version and checksum.
const HEADER_BYTES: u32 = 21;

/// A batch to write: its partition, the gap before it, and its length.
type Piece = (usize, u32, u32);

fn directory(disk: &SimulatedDisk, path: &str) -> Directory {
    Directory::open(disk, Path::new(path), &Options::default()).unwrap()
}

/// Writes a file of sound batches, no two alike, and adds each to its partition.
fn write(directory: &Directory, id: FileId, pieces: &[Piece], partitions: &mut [Vec<Located>]) {
    let (file, mut bytes) = (Arc::new(directory.create(Name::Data(id)).unwrap()), Vec::new());
    for &(partition, gap, len) in pieces {
        let (position, offset) = (bytes.len() as u32 + gap, partitions[partition].len());
        let mut body = vec![offset as u8; (len - HEADER_BYTES) as usize];
        body[0] = partition as u8;
        bytes.extend_from_slice(&vec![0xff; gap as usize + 16]);
        bytes.push(2);
        bytes.extend_from_slice(&anabranch_checksum::crc32c(&body).to_be_bytes());
        bytes.extend_from_slice(&body);
        let (base_offset, place) = (offset as i64, Place { file: id, position });
        let extent = Extent { base_offset, last_offset_delta: 0, leader_epoch: 7, max_timestamp: 0, place, len };
        partitions[partition].push(Located { extent, file: file.clone() });
    }
    file.write_at(&bytes, 0).unwrap();
}

/// The model.
fn one_by_one(batches: &[Located]) -> Result<Bytes, String> {
    let mut out = BytesMut::new();
    match batches.iter().try_for_each(|batch| crate::read(slice::from_ref(batch), &mut out)) {
        Err(error) if out.is_empty() => Err(error.to_string()),
        _ => Ok(out.freeze()),
    }
}

fn finish(gather: Gather) -> Vec<Result<Bytes, String>> {
    gather.finish().into_iter().map(|result| result.map_err(|error| error.to_string())).collect()
}

/// How many reads it takes to gather sound `partitions`, and their bytes.
fn cost(disk: &SimulatedDisk, partitions: &[Vec<Located>]) -> (u64, u64) {
    let expected: Vec<Result<Bytes, String>> = partitions.iter().map(|it| Ok(one_by_one(it).unwrap())).collect();
    disk.take_reads();
    let mut gather = Gather::new(partitions.to_vec());
    gather.read_cached();
    assert_eq!(finish(gather), expected);
    disk.take_reads()
}

#[test]
fn any_batches_come_as_if_read_one_by_one_despite_damage_and_a_cold_cache() {
    let (mut whole, mut shortened, mut failed) = (0, 0, 0);
    for seed in 0..64 {
        let (disk, mut random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        let mut partitions = Vec::new();
        // Their files have the same ids.
        for path in ["/a", "/b"] {
            let (directory, first) = (directory(&disk, path), partitions.len());
            partitions.resize(first + random.usize(1..6), Vec::new());
            let mut ids = [FileId(1), FileId(2), FileId::pack(1), FileId::pack(3)];
            random.shuffle(&mut ids);
            for &id in &ids[..random.usize(1..=4)] {
                let mut pieces = Vec::new();
                for _ in 0..random.usize(1..25) {
                    let gap = [0, 0, 0, 0, 60, 4096, 4097][random.usize(..7)];
                    let len = match random.u8(..200) {
                        0 => 270_000,
                        1..4 => 130_000,
                        _ => random.u32(23..200),
                    };
                    pieces.push((random.usize(first..partitions.len()), gap, len));
                }
                write(&directory, id, &pieces, &mut partitions);
            }
        }
        for batches in &mut partitions {
            batches.drain(..random.usize(..=batches.len() / 2));
            if let Some(Located { extent, file }) = batches.get(random.usize(..24)) {
                let byte = u64::from(extent.place.position + random.u32(16..extent.len));
                match random.u8(..4) {
                    0 => file.truncate(byte.min(file.size().unwrap())).unwrap(),
                    _ => _ = disk.flip_bit(file.path(), byte * 8),
                }
            }
        }
        partitions.push(partitions[0].clone());
        random.shuffle(&mut partitions);

        disk.evict_after(random.u64(..40));
        let mut gather = Gather::new(partitions.clone());
        let is_done = gather.read_cached();
        disk.take_reads();
        let results = finish(gather);
        assert!(!is_done || disk.take_reads() == (0, 0), "seed {seed}: it read after it was done");
        assert_eq!(results.len(), partitions.len());
        for (result, batches) in results.iter().zip(&partitions) {
            assert!(*result == one_by_one(batches), "seed {seed}");
            match result {
                Ok(bytes) if bytes.len() == batches.iter().map(|it| it.extent.len as usize).sum::<usize>() => {
                    whole += 1
                }
                Ok(_) => shortened += 1,
                Err(_) => failed += 1,
            }
        }
    }
    assert!(whole > 0 && shortened > 0 && failed > 0, "{whole}, {shortened}, {failed}");
}

#[test]
fn neighbours_share_a_read_and_a_wide_gap_is_not_read() {
    let (disk, mut partitions) = (SimulatedDisk::new(0), vec![Vec::new(); 20]);
    let pieces: Vec<Piece> = (0..400).map(|n| (n % 20, 0, 1000)).collect();
    write(&directory(&disk, "/a"), FileId(1), &pieces, &mut partitions);

    assert_eq!(cost(&disk, &partitions), (2, 400_000));
    assert_eq!(cost(&disk, &partitions[..1]), (20, 20_000));
    assert_eq!(cost(&disk, &partitions[..5]), (20, 100_000));
    assert_eq!(cost(&disk, &[partitions[5].clone(), partitions[0].clone()]), (20, 120_000));
    assert_eq!(cost(&disk, &[partitions[6].clone(), partitions[0].clone()]), (40, 40_000));

    disk.evict_after(1);
    assert_eq!(cost(&disk, &partitions), (2, 400_000), "what was cached is not read again");
    assert!(!Gather::new(partitions).read_cached());
}

#[test]
fn each_file_of_each_log_takes_one_read() {
    let (disk, mut partitions) = (SimulatedDisk::new(0), vec![Vec::new(); 4]);
    for (path, first) in [("/a", 0), ("/b", 2)] {
        let directory = directory(&disk, path);
        let pieces: Vec<Piece> = (0..10).map(|n| (first + n % 2, 0, 5000)).collect();
        for id in [FileId::pack(9), FileId(1), FileId(2)] {
            write(&directory, id, &pieces, &mut partitions);
        }
    }
    assert_eq!(cost(&disk, &partitions), (6, 300_000));
}

#[test]
fn damage_among_neighbours_is_noted_for_the_log() {
    let (disk, mut partitions) = (SimulatedDisk::new(0), vec![Vec::new(); 2]);
    let directory = directory(&disk, "/a");
    write(&directory, FileId(1), &[(0, 0, 100), (1, 0, 100), (0, 0, 100), (1, 0, 100)], &mut partitions);
    disk.flip_bit(partitions[0][0].file.path(), 150 * 8);

    let results = finish(Gather::new(partitions));
    let error = "/a/000000000001.segment is damaged: the batch with offset 0, at byte 100, fails its checksum";
    assert_eq!(results[0].as_ref().map(Bytes::len), Ok(200));
    assert_eq!(results[1], Err(error.to_owned()));
    assert_eq!(directory.damage(), Some(error));
}

#[test]
fn the_small_reads_that_must_wait_for_the_disk_are_prefetched() {
    let (disk, mut partitions) = (SimulatedDisk::new(0), vec![Vec::new()]);
    let pieces = [(0, 0, 100), (0, 9900, 100), (0, 100, 100), (0, 9700, 20_000), (0, 10_000, 100)];
    write(&directory(&disk, "/a"), FileId(1), &pieces, &mut partitions);
    cost(&disk, &partitions);
    assert_eq!(disk.take_prefetches(), []);

    disk.evict_after(1);
    cost(&disk, &partitions);
    assert_eq!(disk.take_prefetches(), [10_000..10_300, 50_000..50_100]);
}
