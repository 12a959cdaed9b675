//! Gets planned batches ready to send. Large ones in the page cache stay there until the socket takes them. The rest are
//! read into memory all together, which checks their CRC; from the first that must come from the disk, on another thread.

use anabranch_log::{Gather, Located};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::{Fetches, Planned};
use crate::blocking;
use crate::partitions::storage_error;
use crate::reply::Transfer;

/// Below this average size, a system call for each batch costs more than to gather them.
pub(super) const TRANSFER_BATCH_BYTES_MIN: usize = 16 << 10;
/// How much of one response is read into memory, unless its first batch is larger. The consumer comes back for more.
pub(super) const COPIED_BYTES_MAX: usize = 8 << 20;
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
    let (mut places, mut to_copy, mut wanted_bytes) = (Vec::new(), Vec::new(), 0);
    for (place, slice) in plans.iter_mut().enumerate().filter_map(|(place, plan)| Some((place, plan.as_mut().ok()?))) {
        if slice.batches.is_empty() {
            continue;
        }
        let (bytes, are_small) = (slice.bytes(), slice.has_small_batches());
        let batches = std::mem::take(&mut slice.batches);
        let transfer = if are_small { Err(batches) } else { Transfer::of_cached(batches) };
        match transfer {
            Ok(transfer) => contents[place] = Content::Transfer(transfer, bytes),
            Err(batches) => {
                wanted_bytes += bytes;
                places.push(place);
                to_copy.push(batches);
            }
        }
    }
    if to_copy.is_empty() {
        return (contents, None);
    }

    let memory = fetches.memory.clone().try_acquire_many_owned(wanted_bytes.min(COPIED_BYTES_MAX) as u32).ok();
    cut_to(&mut to_copy, memory.as_ref().map_or(COPIED_BYTES_MAX_WHEN_SHORT, |memory| memory.num_permits()));
    let mut gather = Gather::new(to_copy);
    let results = if gather.read_cached() { gather.finish() } else { blocking::run(move || gather.finish()).await };
    for (place, result) in places.into_iter().zip(results) {
        match result {
            Ok(bytes) => contents[place] = Content::Copied(bytes),
            Err(error) => plans[place] = Err(storage_error(error)),
        }
    }
    (contents, memory)
}

/// Drops the batches that come after `bytes_max`, but never the first.
fn cut_to(partitions: &mut [Vec<Located>], bytes_max: usize) {
    let mut bytes = 0;
    for batches in partitions {
        let fits = |batch: &&Located| {
            let with_it = bytes + batch.extent.len as usize;
            let fits = bytes == 0 || with_it <= bytes_max;
            bytes = if fits { with_it } else { bytes };
            fits
        };
        let kept = batches.iter().take_while(fits).count();
        batches.truncate(kept);
    }
}
