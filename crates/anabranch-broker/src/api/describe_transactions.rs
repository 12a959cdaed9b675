//! DescribeTransactions, 0: the producer, the state and the partitions of some transactional ids.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_transactions_response::TransactionState;
use anabranch_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use foldhash::HashSet;

use super::{Context, Needs};
use crate::access::Resource;

pub(super) const NEEDS: Needs =
    Needs::Rights(&[(Operation::Describe, ResourceType::TransactionalId), (Operation::Describe, ResourceType::Topic)]);

pub(super) async fn handle(cx: Context, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    // An id is answered once, so that the response is no larger than the coordinator's state.
    let (mut ids, mut seen) = (request.transactional_ids, HashSet::default());
    ids.retain(|id| seen.insert(id.clone()));
    let check = |id: &String| cx.authorize(Operation::Describe, Resource::TransactionalId(id));
    let described = Context::serve_allowed(ids.clone(), check, |ids| cx.node.transactions.describe(ids)).await;
    let answer = |(transactional_id, described): (String, Result<TransactionState, ErrorCode>)| match described {
        Ok(mut state) => {
            state.topics.retain(|topic| cx.may(Operation::Describe, Resource::Topic(&topic.topic)));
            state
        }
        Err(error_code) => TransactionState { error_code, transactional_id, ..Default::default() },
    };
    let transaction_states = ids.into_iter().zip(described).map(answer).collect();
    DescribeTransactionsResponse { throttle_time_ms: 0, transaction_states }
}
