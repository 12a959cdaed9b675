//! The APIs that this broker serves: one table, and one file for each row.
//!
//! A handler delegates and maps errors. It holds no logic of the log.
//!
//! **Invariant:** what ApiVersions advertises is this table.

mod alter_configs;
mod api_versions;
mod context;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_topic_partitions;
mod dispatch;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod produce;
mod sync_group;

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
    table.serve(metadata::handle);
    table.serve(offset_commit::handle);
    table.serve(offset_fetch::handle);
    table.serve(find_coordinator::handle);
    table.serve(join_group::handle);
    table.serve(heartbeat::handle);
    table.serve(leave_group::handle);
    table.serve(sync_group::handle);
    table.serve(describe_groups::handle);
    table.serve(list_groups::handle);
    table.serve(api_versions::handle);
    table.serve(create_topics::handle);
    table.serve(delete_topics::handle);
    table.serve(delete_records::handle);
    table.serve(init_producer_id::handle);
    table.serve(offset_for_leader_epoch::handle);
    table.serve(describe_configs::handle);
    table.serve(alter_configs::handle);
    table.serve(describe_log_dirs::handle);
    table.serve(create_partitions::handle);
    table.serve(delete_groups::handle);
    table.serve(incremental_alter_configs::handle);
    table.serve(offset_delete::handle);
    table.serve(describe_cluster::handle);
    table.serve(list_config_resources::handle);
    table.serve(describe_topic_partitions::handle);
    table.into_map()
});

pub(crate) fn is_served(key: ApiKey) -> bool {
    HANDLERS.get(key).is_some()
}
