//! The APIs that this broker serves: one table, and one file for each row.
//!
//! A handler authorizes, delegates and maps errors. It holds no logic of the log.
//!
//! **Invariant:** what ApiVersions advertises is this table.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_redpanda_roles;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod dispatch;
mod elect_leaders;
mod end_txn;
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
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod pacing;
mod produce;
#[cfg(test)]
mod reference;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod transaction_errors;
mod txn_offset_commit;
mod write_txn_markers;

use std::sync::LazyLock;

use anabranch_protocol::{ApiKey, ApiMap};

use self::context::Needs;
pub(crate) use self::context::{Context, Peer};
use self::dispatch::{Answer, Handler, Table};
pub(crate) use self::dispatch::{Call, Finishing, Refusal, dispatch};

/// Each is served at every version that the protocol crate has for it.
static HANDLERS: LazyLock<ApiMap<Handler>> = LazyLock::new(|| {
    let mut table = Table::default();
    table.pipelined(produce::start, produce::NEEDS);
    table.serve(fetch::handle, fetch::NEEDS);
    table.serve(list_offsets::handle, list_offsets::NEEDS);
    table.serve(metadata::handle, metadata::NEEDS);
    table.serve(offset_commit::handle, offset_commit::NEEDS);
    table.serve(offset_fetch::handle, offset_fetch::NEEDS);
    table.serve(find_coordinator::handle, find_coordinator::NEEDS);
    table.serve(join_group::handle, join_group::NEEDS);
    table.serve(heartbeat::handle, heartbeat::NEEDS);
    table.serve(leave_group::handle, leave_group::NEEDS);
    table.serve(sync_group::handle, sync_group::NEEDS);
    table.serve(describe_groups::handle, describe_groups::NEEDS);
    table.serve(list_groups::handle, list_groups::NEEDS);
    table.serve(sasl_handshake::handle, sasl_handshake::NEEDS);
    table.serve(api_versions::handle, api_versions::NEEDS);
    table.serve(create_topics::handle, create_topics::NEEDS);
    table.serve(delete_topics::handle, delete_topics::NEEDS);
    table.serve(delete_records::handle, delete_records::NEEDS);
    table.serve(init_producer_id::handle, init_producer_id::NEEDS);
    table.serve(offset_for_leader_epoch::handle, offset_for_leader_epoch::NEEDS);
    table.serve(add_partitions_to_txn::handle, add_partitions_to_txn::NEEDS);
    table.serve(add_offsets_to_txn::handle, add_offsets_to_txn::NEEDS);
    table.serve(end_txn::handle, end_txn::NEEDS);
    table.serve(write_txn_markers::handle, write_txn_markers::NEEDS);
    table.serve(txn_offset_commit::handle, txn_offset_commit::NEEDS);
    table.serve(describe_acls::handle, describe_acls::NEEDS);
    table.serve(create_acls::handle, create_acls::NEEDS);
    table.serve(delete_acls::handle, delete_acls::NEEDS);
    table.serve(describe_configs::handle, describe_configs::NEEDS);
    table.serve(alter_configs::handle, alter_configs::NEEDS);
    table.serve(describe_log_dirs::handle, describe_log_dirs::NEEDS);
    table.serve(sasl_authenticate::handle, sasl_authenticate::NEEDS);
    table.serve(create_partitions::handle, create_partitions::NEEDS);
    table.serve(delete_groups::handle, delete_groups::NEEDS);
    table.serve(elect_leaders::handle, elect_leaders::NEEDS);
    table.serve(incremental_alter_configs::handle, incremental_alter_configs::NEEDS);
    table.serve(alter_partition_reassignments::handle, alter_partition_reassignments::NEEDS);
    table.serve(list_partition_reassignments::handle, list_partition_reassignments::NEEDS);
    table.serve(offset_delete::handle, offset_delete::NEEDS);
    table.serve(describe_client_quotas::handle, describe_client_quotas::NEEDS);
    table.serve(alter_client_quotas::handle, alter_client_quotas::NEEDS);
    table.serve(describe_user_scram_credentials::handle, describe_user_scram_credentials::NEEDS);
    table.serve(alter_user_scram_credentials::handle, alter_user_scram_credentials::NEEDS);
    table.serve(describe_quorum::handle, describe_quorum::NEEDS);
    table.serve(describe_cluster::handle, describe_cluster::NEEDS);
    table.serve(describe_producers::handle, describe_producers::NEEDS);
    table.serve(describe_transactions::handle, describe_transactions::NEEDS);
    table.serve(list_transactions::handle, list_transactions::NEEDS);
    table.serve(consumer_group_heartbeat::handle, consumer_group_heartbeat::NEEDS);
    table.serve(consumer_group_describe::handle, consumer_group_describe::NEEDS);
    table.serve(list_config_resources::handle, list_config_resources::NEEDS);
    table.serve(describe_topic_partitions::handle, describe_topic_partitions::NEEDS);
    table.serve(describe_redpanda_roles::handle, describe_redpanda_roles::NEEDS);
    table.into_map()
});

pub(crate) fn is_served(key: ApiKey) -> bool {
    HANDLERS.get(key).is_some()
}
