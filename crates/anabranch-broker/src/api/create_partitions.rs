//! CreatePartitions, versions 0 to 3. The response waits until the new partitions take writes.

use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use anabranch_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use anabranch_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ItemError, decide_each, error_fields};
use crate::metadata::Draft;
use crate::topics;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let grow = |draft: &mut Draft, wanted: &CreatePartitionsTopic| grow(&cx, draft, wanted);
    let outcomes = decide_each(&cx.node, &request.topics, |topic| &topic.name, request.validate_only, grow).await;
    let results = outcomes.into_iter().map(|(wanted, outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        CreatePartitionsTopicResult { name: wanted.name.clone(), error_code, error_message }
    });
    CreatePartitionsResponse { results: results.collect(), ..CreatePartitionsResponse::default() }
}

fn grow(cx: &Context, draft: &mut Draft, wanted: &CreatePartitionsTopic) -> Result<(), ItemError> {
    cx.authorize(Operation::Alter, Resource::Topic(&wanted.name))?;
    topics::refuse_copy(draft, &*topics::find(draft, &wanted.name)?)?;
    let assignments: Option<Vec<_>> =
        wanted.assignments.as_ref().map(|lists| lists.iter().map(|list| &list.broker_ids[..]).collect());
    topics::grow(draft, &wanted.name, wanted.count, assignments.as_deref())
}
