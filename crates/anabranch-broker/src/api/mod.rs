//! The APIs that this broker serves: one table, and one file for each row.
//!
//! A handler delegates and maps errors. It holds no logic of the log.
//!
//! **Invariant:** what ApiVersions advertises is this table.

mod api_versions;
mod context;
mod delete_records;
mod dispatch;
mod fetch;
mod init_producer_id;
mod list_offsets;
mod offset_for_leader_epoch;
mod produce;

use std::sync::LazyLock;

use anabranch_protocol::{ApiKey, ApiMap};

pub(crate) use self::context::{Context, Peer};
use self::dispatch::{Answer, Handler, Table};
pub(crate) use self::dispatch::{Call, Finishing, Refusal, dispatch};

/// Each is served at every version that the protocol crate has for it.
static HANDLERS: LazyLock<ApiMap<Handler>> = LazyLock::new(|| {
    let mut table = Table::default();
    table.pipelined(produce::start);
    table.serve(fetch::handle);
    table.serve(list_offsets::handle);
    table.serve(api_versions::handle);
    table.serve(delete_records::handle);
    table.serve(init_producer_id::handle);
    table.serve(offset_for_leader_epoch::handle);
    table.into_map()
});

pub(crate) fn is_served(key: ApiKey) -> bool {
    HANDLERS.get(key).is_some()
}
