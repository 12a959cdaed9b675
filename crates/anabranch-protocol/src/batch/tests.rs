use super::*;

const HEADERS: &[Header] = &[(b"h", Some(b"1")), (b"h", None)];

fn three_records(compression: Compression) -> BatchMut {
    let mut builder = BatchBuilder::new();
    builder.push(1000, Some(b"k"), Some(&[7; 300]), HEADERS);
    builder.push(5000, None, Some(b""), &[]);
    builder.push(900, Some(b"k"), None, &[]);
    builder.finish(compression, None).unwrap()
}

fn timestamps(batch: &Batch) -> Result<Vec<i64>, BatchError> {
    batch.decompress(1 << 20)?.iter().map(|record| Ok(record?.timestamp)).collect()
}

fn patched(batch: &Batch, start: usize, field: &[u8]) -> Bytes {
    let mut bytes = batch.bytes().to_vec();
    bytes[start..start + field.len()].copy_from_slice(field);
    bytes.into()
}

#[test]
fn records_come_back_in_every_codec_with_repeated_headers_and_nulls() {
    for &codec in Compression::ALL {
        let mut batch = three_records(codec);
        batch.set_base_offset(Offset(40));
        let batch = Batch::parse(batch.freeze().into_bytes()).unwrap();
        assert_eq!((batch.verify_crc(), batch.compression()), (Ok(()), Ok(codec)));
        assert_eq!((batch.last_offset(), batch.max_timestamp()), (Offset(42), 5000));

        let data = batch.decompress(1 << 20).unwrap();
        let records: Vec<_> = data.iter().map(Result::unwrap).collect();
        let fields: Vec<_> = records.iter().map(|it| (it.offset.0, it.timestamp, it.key, it.value)).collect();
        let key = Some(&b"k"[..]);
        assert_eq!(fields, [(40, 1000, key, Some(&[7; 300][..])), (41, 5000, None, Some(&[])), (42, 900, key, None)]);
        assert_eq!(records[0].headers.into_iter().collect::<Vec<_>>(), HEADERS);
    }
}

#[test]
fn any_choice_of_records_keeps_their_offsets_times_and_headers_and_the_batchs_last_offset() {
    let batch = three_records(Compression::Lz4).freeze();
    let all = batch.decompress(1 << 20).unwrap();
    for choice in 0..8 {
        let is_chosen = |record: &Record| choice & (1 << record.offset_delta) != 0;
        let fewer = BatchMut::recompress(&batch, &all.retain(is_chosen).unwrap(), Compression::Lz4, None).unwrap();
        let fewer = fewer.freeze();
        let expected: Vec<_> = all.iter().map(Result::unwrap).filter(is_chosen).collect();
        assert_eq!(fewer.decompress(1 << 20).unwrap().iter().map(Result::unwrap).collect::<Vec<_>>(), expected);
        assert_eq!((fewer.last_offset(), fewer.verify_crc()), (Offset(2), Ok(())));
    }
}

#[test]
fn a_delete_horizon_leaves_the_latest_time_as_it_was() {
    let mut batch = three_records(Compression::None);
    assert_eq!(batch.clone().freeze().delete_horizon(), None);
    batch.set_delete_horizon(9000);
    let batch = batch.freeze();
    assert_eq!((batch.delete_horizon(), timestamps(&batch)), (Some(9000), Ok(vec![5000; 3])));
}

#[test]
fn the_prefix_lies_outside_the_crc_and_all_that_follows_the_crc_inside() {
    let batch = three_records(Compression::None).freeze();
    let moved = patched(&batch, 0, &prefix(Offset(9), batch.bytes().len(), LeaderEpoch(3)));
    let moved = Batch::parse(moved).unwrap();
    assert_eq!((moved.base_offset(), moved.leader_epoch(), moved.verify_crc()), (Offset(9), LeaderEpoch(3), Ok(())));
    for place in layout::CRC..batch.bytes().len() {
        let flipped = Batch::parse(patched(&batch, place, &[batch.bytes()[place] ^ 1])).unwrap();
        assert!(matches!(flipped.verify_crc(), Err(BatchError::BadCrc { .. })), "byte {place}");
    }
}

#[test]
fn append_time_replaces_every_records_time_and_survives_a_new_codec() {
    let batch = three_records(Compression::Gzip).freeze();
    let mut other = BatchMut::recompress(&batch, &batch.decompress(1 << 20).unwrap(), Compression::Zstd, None).unwrap();
    other.set_append_time(77);
    let other = other.freeze();
    assert_eq!((other.verify_crc(), other.compression()), (Ok(()), Ok(Compression::Zstd)));
    assert_eq!(timestamps(&other), Ok(vec![77; 3]));
}

#[test]
fn a_walk_stops_before_a_batch_that_is_cut_short() {
    let batch = three_records(Compression::None).freeze();
    for cut in 0..batch.bytes().len() {
        let mut batches = Batches::new([&batch.bytes()[..], &batch.bytes()[..cut]].concat().into());
        assert_eq!((batches.next(), batches.next()), (Some(Ok(batch.clone())), None));
    }
}

#[test]
fn a_wrong_header_is_named() {
    let batch = three_records(Compression::None).freeze();
    let walk = |start, field: &[u8]| timestamps(&Batch::parse(patched(&batch, start, field))?);
    assert_eq!(walk(layout::LENGTH, &(-1_i32).to_be_bytes()), Err(BatchError::BadLength(-1)));
    assert_eq!(walk(layout::LENGTH, &48_i32.to_be_bytes()), Err(BatchError::BadLength(48)));
    assert_eq!(walk(layout::MAGIC, &[1]), Err(BatchError::UnsupportedMagic(1)));
    assert_eq!(walk(layout::FLAGS, &[5]), Err(BatchError::UnknownCompression(5)));
    for count in [-1, 0, 2, 4, i32::MAX] {
        assert_eq!(walk(layout::RECORD_COUNT, &count.to_be_bytes()), Err(BatchError::BadCount(count)));
    }
    assert_eq!(walk(HEADER_LEN, &[2]), Err(BatchError::BadRecord(0)));
}

#[test]
fn damaged_records_give_their_count_or_an_error() {
    let mut random = fastrand::Rng::with_seed(2);
    for &codec in Compression::ALL {
        let batch = three_records(codec).freeze();
        for _ in 0..1000 {
            let damaged = patched(&batch, random.usize(HEADER_LEN..batch.bytes().len()), &[random.u8(..)]);
            if let Ok(timestamps) = timestamps(&Batch::parse(damaged).unwrap()) {
                assert_eq!(timestamps.len(), 3);
            }
        }
    }
}
