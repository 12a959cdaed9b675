//! Carries a node's events to the leader of the audit topic.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use std::sync::Arc;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::batch::Batch;
use bytes::Bytes;
use prost::Message;

use crate::config::AUDIT_TOPIC;
use crate::lane::AppendError;
use crate::metadata::Topic;
use crate::node::Node;
use crate::rpc::{Call, Services};

#[derive(Message)]
struct Events {
    #[prost(bytes = "bytes", tag = 1)]
    batch: Bytes,
    /// A node's last events may use all of the disk's reserve, since its queue's size bounds them.
    #[prost(bool, tag = 2)]
    are_last: bool,
}

#[derive(Message)]
struct Stored {
    #[prost(sint32, tag = 1)]
    error_code: i32,
}

impl Call for Events {
    const SERVICE: u16 = 52;
    type Response = Stored;
}

pub(crate) fn add_services(node: &Arc<Node>, services: &mut Services) {
    services.answer(node, answer_events);
}

/// After an error, the batch may be stored or not.
pub(super) async fn store(node: &Node, topic: &Topic, batch: Bytes, are_last: bool) -> Result<(), ErrorCode> {
    let events = Events { batch, are_last };
    let Some(leader) = node.leader_of(topic, 0).filter(|&leader| leader != node.id) else {
        return append(node, events).await;
    };
    match node.peers.call(leader, &events).await.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)?.error_code {
        0 => Ok(()),
        code => Err(ErrorCode(code as i16)),
    }
}

async fn answer_events(node: Arc<Node>, events: Events) -> Stored {
    Stored { error_code: append(&node, events).await.err().unwrap_or_default().0.into() }
}

async fn append(node: &Node, Events { batch, are_last }: Events) -> Result<(), ErrorCode> {
    // What cannot be applied would stop the lane on every replica.
    Batch::parse(batch.clone()).map_err(|_| ErrorCode::CORRUPT_MESSAGE)?;
    let image = node.metadata.image();
    let partition = node.partitions.leader(image.topic(AUDIT_TOPIC).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?, 0)?;
    if !are_last && node.partitions.spare_bytes(&image) == 0 {
        return Err(AppendError::DiskFull.into());
    }
    partition.append(batch, None).await.map(drop)
}
