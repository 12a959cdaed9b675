//! ListTransactions, 0 to 2: the transactional ids that this node coordinates and the client may describe.
//!
//! 1 filters by age, and 2 by a regular expression.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::list_transactions_response::TransactionState;
use anabranch_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::transactions::{Filter, Phase};

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::TransactionalId)]);

pub(super) async fn handle(cx: Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let is_unknown = |name: &&String| !Phase::NAMES.contains(&name.as_str());
    let unknown_state_filters = request.state_filters.iter().filter(is_unknown).cloned().collect();
    match list(&cx, request).await {
        Ok(transaction_states) => {
            ListTransactionsResponse { unknown_state_filters, transaction_states, ..Default::default() }
        }
        Err(error_code) => ListTransactionsResponse { error_code, ..Default::default() },
    }
}

async fn list(cx: &Context, request: ListTransactionsRequest) -> Result<Vec<TransactionState>, ErrorCode> {
    let filter = Filter {
        states: request.state_filters.into_iter().collect(),
        producers: request.producer_id_filters.into_iter().collect(),
        older_than_ms: Some(request.duration_filter).filter(|&age_ms| age_ms >= 0),
    };
    let mut listed = cx.node.transactions.list(filter).await?;
    listed.retain(|state| cx.may(Operation::Describe, Resource::TransactionalId(&state.transactional_id)));
    let Some(pattern) = request.transactional_id_pattern.filter(|it| !it.is_empty()) else { return Ok(listed) };
    let ids = listed.iter().map(|state| state.transactional_id.as_str().into()).collect();
    let matched = cx.node.patterns.among(pattern, ids).await.map_err(|refusal| refusal.code)?;
    // They are in the order of the list.
    let mut matched = matched.iter().peekable();
    listed.retain(|state| matched.next_if(|id| id.as_bytes() == state.transactional_id.as_bytes()).is_some());
    Ok(listed)
}
