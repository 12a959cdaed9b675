//! Gives a transaction's errors the codes that an older version of a request knows.

use anabranch_protocol::ErrorCode;

/// `error` as a request at `version` may get it, if its API has had `PRODUCER_FENCED` from `since` on.
pub(super) fn fenced_since(since: i16, version: i16, error: ErrorCode) -> ErrorCode {
    if error == ErrorCode::PRODUCER_FENCED && version < since { ErrorCode::INVALID_PRODUCER_EPOCH } else { error }
}

/// The coordinator's refusal of a write, as a client may get it that may not know `TRANSACTION_ABORTABLE`.
pub(super) fn refusal_of_write(error: ErrorCode, knows_abortable: bool) -> ErrorCode {
    match error {
        ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
        ErrorCode::TRANSACTION_ABORTABLE if !knows_abortable => ErrorCode::INVALID_TXN_STATE,
        error => error,
    }
}
