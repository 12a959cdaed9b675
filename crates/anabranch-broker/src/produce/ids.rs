//! Hands out producer ids from blocks that the metadata has recorded as taken.
//!
//! **Invariant:** no id is given twice, even across a crash, which only skips the rest of a block.

use std::ops::Range;
use std::time::Duration;

use anabranch_protocol::{ErrorCode, ProducerId};
use tokio::sync::Mutex;

use crate::metadata::{Metadata, PRODUCER_ID_RANGE};

const BLOCK_IDS: i64 = 1000;
const WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct ProducerIds {
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub(crate) async fn take(&self, metadata: &Metadata) -> Result<ProducerId, ErrorCode> {
        let take = async {
            let mut block = self.block.lock().await;
            // A shadow link leaves the range of ids that its source uses.
            let is_left = block.end / PRODUCER_ID_RANGE < metadata.image().next_producer_id().0 / PRODUCER_ID_RANGE;
            if block.is_empty() || is_left {
                *block = metadata.change(|draft| draft.take_producer_ids(BLOCK_IDS)).await.ok()?;
            }
            block.next().map(ProducerId)
        };
        // The one code after which every client asks again.
        tokio::time::timeout(WAIT_MAX, take).await.ok().flatten().ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
