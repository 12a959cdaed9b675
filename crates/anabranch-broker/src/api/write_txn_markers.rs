//! WriteTxnMarkers, 1 to 2: ends a producer's transaction in some partitions, without its coordinator. Kafka's tool
//! aborts a hanging one with it.
//!
//! 2 says which protocol the transaction spoke.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use anabranch_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use anabranch_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use anabranch_protocol::{ErrorCode, LeaderEpoch};
use foldhash::HashMap;

use super::{Context, Needs};
use crate::access::Resource;
use crate::lane::{Incarnation, Marker, Standing, Verified};
use crate::topics;
use crate::transactions::{Protocol, write_markers};

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Alter, ResourceType::Cluster), (Operation::ClusterAction, ResourceType::Cluster)]);

pub(super) async fn handle(cx: Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let deciding =
        if cx.may(Operation::Alter, Resource::Cluster) { Operation::Alter } else { Operation::ClusterAction };
    let allowed = cx.authorize(deciding, Resource::Cluster);
    let mut markers = Vec::new();
    for asked in request.markers {
        let mut topics = Vec::new();
        for topic in &asked.topics {
            topics.push(write(&cx, &asked, topic, allowed).await);
        }
        markers.push(WritableTxnMarkerResult { producer_id: asked.producer_id, topics });
    }
    WriteTxnMarkersResponse { markers }
}

async fn write(
    cx: &Context,
    asked: &WritableTxnMarker,
    WritableTxnMarkerTopic { name, partition_indexes }: &WritableTxnMarkerTopic,
    allowed: Result<(), ErrorCode>,
) -> WritableTxnMarkerTopicResult {
    let producer = Incarnation { id: asked.producer_id, epoch: asked.producer_epoch };
    let coordinator_epoch = LeaderEpoch(asked.coordinator_epoch);
    let marker = Marker { producer, commits: asked.transaction_result, coordinator_epoch };
    let needs_later_epoch =
        Protocol::at(asked.transaction_version.into(), 2) == Protocol::New && producer.epoch < i16::MAX;
    let image = cx.node.metadata.image();
    let check = |index| {
        allowed?;
        let topic = image.topic(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if topic.is_audit_log() {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        // A failback waits for open transactions, and a hanging one needs this to end.
        if !image.shadows().is_failing_back(topic.id) {
            topics::refuse_copy(&image, topic).map_err(|refusal| refusal.code)?;
        }
        match cx.node.partitions.leader(topic, index)?.begin_verifying(producer, false).0 {
            _ if producer.id.known().is_none() || producer.epoch < 0 => Err(ErrorCode::INVALID_REQUEST),
            Standing::InTransaction if needs_later_epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            _ => Ok(()),
        }
    };
    // A partition that is named twice gets one marker.
    let mut outcomes: HashMap<_, _> = partition_indexes.iter().map(|&index| (index, check(index))).collect();
    let places: Vec<_> = outcomes.iter().filter(|it| it.1.is_ok()).map(|(&index, _)| (name.clone(), index)).collect();
    let written = write_markers(&cx.node, marker, Verified::default(), &places).await;
    outcomes.extend(places.iter().map(|place| place.1).zip(written));
    let result = |&partition_index: &i32| WritableTxnMarkerPartitionResult {
        partition_index,
        error_code: outcomes[&partition_index].err().unwrap_or_default(),
    };
    WritableTxnMarkerTopicResult { name: name.clone(), partitions: partition_indexes.iter().map(result).collect() }
}
