//! Gets planned batches ready to send. Large ones in the page cache stay there, to go from file to socket. The rest are
//! read into memory, which checks their CRC; any that must come from the disk are read on another thread.

use anabranch_log::Located;
use anabranch_protocol::ErrorCode;
use bytes::{Bytes, BytesMut};
use tokio::sync::OwnedSemaphorePermit;

use super::{Fetches, Planned};
use crate::blocking;
use crate::partitions::storage_error;
use crate::server::Transfer;

/// Below this average size, two system calls for each batch cost more than a copy.
const TRANSFER_BATCH_BYTES_MIN: usize = 16 << 10;
/// How much of one response is read into memory, unless its first batch is larger. The consumer comes back for more.
const COPIED_BYTES_MAX: usize = 8 << 20;
/// The same while other responses hold all the memory.
const COPIED_BYTES_MAX_WHEN_SHORT: usize = 64 << 10;

/// A partition's batches in a response.
pub(crate) enum Content {
    Copied(Bytes),
    Transfer(Transfer, usize),
}

/// The content for each of `plans`, and the allowance for its memory. A partition that cannot be read fails alone.
pub(crate) async fn load(fetches: &Fetches, plans: &mut [Planned]) -> (Vec<Content>, Option<OwnedSemaphorePermit>) {
    let mut contents: Vec<_> = plans.iter().map(|_| Content::Copied(Bytes::new())).collect();
    let (mut to_copy, mut wanted_bytes) = (Vec::new(), 0);
    for (place, slice) in plans.iter_mut().enumerate().filter_map(|(place, plan)| Some((place, plan.as_mut().ok()?))) {
        let (bytes, batches) = (slice.bytes(), std::mem::take(&mut slice.batches));
        let transfer = match batches.len() {
            0 => continue,
            count if bytes / count >= TRANSFER_BATCH_BYTES_MIN => Transfer::of_cached(batches),
            _ => Err(batches),
        };
        match transfer {
            Ok(transfer) => contents[place] = Content::Transfer(transfer, bytes),
            Err(batches) => {
                wanted_bytes += bytes;
                to_copy.push((place, batches));
            }
        }
    }
    if to_copy.is_empty() {
        return (contents, None);
    }

    let memory = fetches.memory.clone().try_acquire_many_owned(wanted_bytes.min(COPIED_BYTES_MAX) as u32).ok();
    let bytes =
        cut_to(&mut to_copy, memory.as_ref().map_or(COPIED_BYTES_MAX_WHEN_SHORT, |memory| memory.num_permits()));
    let mut buffer = BytesMut::with_capacity(bytes);
    to_copy.retain(|(place, batches)| {
        let was_cached = anabranch_log::try_read(batches, &mut buffer);
        contents[*place] = Content::Copied(buffer.split().freeze());
        !was_cached
    });
    if !to_copy.is_empty() {
        let read_all =
            move || Vec::from_iter(to_copy.iter().map(|(place, batches)| (*place, read(batches, &mut buffer))));
        for (place, result) in blocking::run(read_all).await {
            match result {
                Ok(bytes) => contents[place] = Content::Copied(bytes),
                Err(error) => plans[place] = Err(error),
            }
        }
    }
    (contents, memory)
}

/// Drops the batches that come after `bytes_max`, but never the first. Gives the bytes that are left.
fn cut_to(partitions: &mut [(usize, Vec<Located>)], bytes_max: usize) -> usize {
    let mut bytes = 0;
    for (_, batches) in partitions {
        let fits = |batch: &&Located| {
            let with_it = bytes + batch.extent.len as usize;
            let fits = bytes == 0 || with_it <= bytes_max;
            bytes = if fits { with_it } else { bytes };
            fits
        };
        let kept = batches.iter().take_while(fits).count();
        batches.truncate(kept);
    }
    bytes
}

/// As many of `batches` as can be read, so that damage hides only what lies from it on.
fn read(batches: &[Located], buffer: &mut BytesMut) -> Result<Bytes, ErrorCode> {
    if let Err(error) = anabranch_log::read(batches, buffer)
        && batches.chunks(1).take_while(|batch| anabranch_log::read(batch, buffer).is_ok()).count() == 0
    {
        return Err(storage_error(error));
    }
    Ok(buffer.split().freeze())
}
