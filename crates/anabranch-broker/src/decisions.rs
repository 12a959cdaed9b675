//! Decides the items of an admin request one by one, and writes those that pass as one change to the metadata.
//!
//! **Invariant:** an item that is refused changes nothing, and does not stand in the way of the others.

use std::hash::Hash;

use anabranch_protocol::ErrorCode;
use foldhash::{HashMap, HashSet};

use crate::cluster::NO_MAJORITY_HELP;
use crate::metadata::Draft;
use crate::node::Node;

/// Bounds the time for which one request keeps other changes waiting.
pub(crate) const ITEMS_MAX: usize = 10_000;
/// A message may quote the request, and must still fit a string of the older protocol versions.
const MESSAGE_BYTES_MAX: usize = 1000;

/// Why an item is refused: Kafka's code for the program, and the cause for the person.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ItemError {
    pub(crate) code: ErrorCode,
    pub(crate) message: String,
}

impl ItemError {
    pub(crate) fn new(code: ErrorCode, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { code, message: message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)].into() }
    }

    /// For a change whose write to the metadata failed.
    pub(crate) fn unconfirmed(code: ErrorCode) -> Self {
        let help = if code == ErrorCode::REQUEST_TIMED_OUT { format!("; {NO_MAJORITY_HELP}") } else { String::new() };
        Self::new(code, format!("the change could not be confirmed, and may or may not take effect{help}"))
    }

    pub(crate) fn invalid_request(message: impl ToString) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, message)
    }
}

/// For a code that says all that the client may know, such as a refusal of authorization.
impl From<ErrorCode> for ItemError {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, code)
    }
}

/// The `error_code` and `error_message` of a response.
pub(crate) fn error_fields<T>(outcome: &Result<T, ItemError>) -> (ErrorCode, Option<String>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(refusal) => (refusal.code, Some(refusal.message.clone())),
    }
}

/// Gives one outcome for each distinct `key`, in the order of the items. A key that comes twice is refused.
///
/// `decide` must check all before it changes the draft. With `validate_only`, the draft is thrown away.
pub(crate) async fn decide_each<'a, I, K: Hash + Eq, T>(
    node: &Node,
    items: &'a [I],
    key: impl Fn(&'a I) -> K,
    validate_only: bool,
    decide: impl Fn(&mut Draft, &I) -> Result<T, ItemError>,
) -> Vec<(&'a I, Result<T, ItemError>)> {
    let mut outcomes = decide_keeping_repeats(node, items, &key, validate_only, decide).await;
    let mut seen = HashSet::default();
    outcomes.retain(|(item, _)| seen.insert(key(item)));
    outcomes
}

/// The same, with an outcome for every item.
pub(crate) async fn decide_keeping_repeats<'a, I, K: Hash + Eq, T>(
    node: &Node,
    items: &'a [I],
    key: impl Fn(&'a I) -> K,
    validate_only: bool,
    decide: impl Fn(&mut Draft, &I) -> Result<T, ItemError>,
) -> Vec<(&'a I, Result<T, ItemError>)> {
    let mut counts = HashMap::<K, usize>::default();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    let decide_once = |draft: &mut Draft, item| match counts[&key(item)] {
        1 => decide(draft, item),
        _ => Err(ItemError::invalid_request("the request names it more than once")),
    };
    decide_all(node, items, validate_only, decide_once).await
}

/// The same, for items that may come twice.
pub(crate) async fn decide_all<'a, I, T>(
    node: &Node,
    items: &'a [I],
    validate_only: bool,
    decide: impl Fn(&mut Draft, &'a I) -> Result<T, ItemError>,
) -> Vec<(&'a I, Result<T, ItemError>)> {
    let decide_all = |draft: &mut Draft| items.iter().map(|item| (item, decide(draft, item))).collect();
    let decided = if items.len() > ITEMS_MAX {
        Err(ItemError::new(ErrorCode::POLICY_VIOLATION, format!("a request may name {ITEMS_MAX} at most")))
    } else if validate_only {
        Ok(decide_all(&mut node.metadata.draft()))
    } else {
        node.change_metadata(decide_all).await.map_err(ItemError::unconfirmed)
    };
    decided.unwrap_or_else(|refusal| items.iter().map(|item| (item, Err(refusal.clone()))).collect())
}
