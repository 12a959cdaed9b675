//! Record batches, back to back. Their checksums are not demanded, so that changes reach the codecs and the records.
#![no_main]

use anabranch_protocol::Compression;
use anabranch_protocol::batch::{Batch, BatchBuilder, Batches};
use bytes::Bytes;

const DECOMPRESSED_BYTES_MAX: usize = 1 << 20;

fn read(batch: &Batch) {
    _ = (batch.verify_crc(), batch.last_offset(), batch.timestamp_type());
    let Ok(data) = batch.decompress(DECOMPRESSED_BYTES_MAX) else { return };
    assert!(batch.compression() == Ok(Compression::None) || data.bytes().len() <= DECOMPRESSED_BYTES_MAX);
    let mut count = 0;
    for record in &data {
        let Ok(record) = record else { return };
        assert!(record.headers.into_iter().count() <= record.headers.bytes().len());
        count += 1;
    }
    assert_eq!(count, batch.record_count());
}

/// A good batch of the input's codec, with the input laid over it. From nothing, a fuzzer would seldom get past a
/// codec's own header.
fn damaged(data: &[u8]) -> Option<Bytes> {
    let (&[codec, place], damage) = data.split_first_chunk()?;
    let mut builder = BatchBuilder::new();
    builder.push(1, Some(b"key"), Some(&[7; 100]), &[]);
    builder.push(2, None, Some(damage), &[]);
    let mut bytes = builder.finish(*Compression::ALL.get(usize::from(codec))?, None).ok()?.freeze().bytes().to_vec();
    bytes.iter_mut().skip(place.into()).zip(damage).for_each(|(byte, flip)| *byte ^= flip);
    Some(bytes.into())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for bytes in damaged(data).into_iter().chain([Bytes::copy_from_slice(data)]) {
        Batches::new(bytes).flatten().for_each(|batch| read(&batch));
    }
});
