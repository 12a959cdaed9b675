//! The settings of a broker: the table of its keys, and the typed values that the rest of the crate reads.
//!
//! **Invariant:** every value here has passed its row's validation.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anabranch_protocol::{ApiKey, NodeId};
use tempfile::TempDir;

use super::audit::{EventType, FailurePolicy, Listed, NotTheAuditTopic};
use super::group::{Assignor, Assignors, GroupSettings, MigrationPolicy};
use super::layers::Layers;
use super::listeners::{Address, Listener};
use super::security::{self, NameAndPassword, Secret};
use super::table::{Key, table};
use super::throughput::{ApiSet, ClientGroups, Positive};
use super::topic::{ReplicaSelector, TopicSettings};
use super::value::{Expected, IfSet, Or, Rule, Value};

const MIB: u64 = 1 << 20;
const COPIES: RangeInclusive<usize> = 1..=i16::MAX as usize;
const NO_LIMIT: usize = i32::MAX as usize;

table! {
    /// What a broker's flags, variables, file and dynamic settings come to.
    #[derive(Clone, Debug)]
    struct Settings {
        pub(crate) data_dir: PathBuf,
        /// Never empty in a running broker.
        pub(crate) listeners: Vec<Listener>,
        pub(super) topic_defaults: TopicSettings,
        pub(super) layers: Layers,
        /// Keeps a temporary data directory for as long as the broker lives.
        pub(super) temporary_dir: Option<Arc<TempDir>>,
    }
    fields {
        /// This node's id. A data directory keeps the id with which it was made.
        node_id: NodeId = "node.id", NodeId(0), NodeId(0)..;
        /// The rack that clients are told this node is in.
        broker_rack: Option<String> = "broker.rack", None, ..;
        /// Where the admin API and the metrics are served.
        admin_addr: Address = "admin.addr", Address { host: "127.0.0.1".into(), port: 9644 }, ..;
        /// PEM files, as in `ssl.keystore.location`. With them, that port speaks only HTTPS.
        admin_keystore_files: Vec<String> = "admin.ssl.keystore.location", Vec::new(), security::Paths;

        /// Where the other nodes of a cluster connect. Unset, the node has no such port.
        rpc_addr: Option<Address> = "rpc.addr", None, ..;
        /// The address that they are given, where it is not that one.
        advertised_rpc: Option<Address> = "advertised.rpc.addr", None, ..;
        /// The RPC addresses of the cluster's founders, the same on every node.
        seeds: Vec<Address> = "seeds", Vec::new(), ..;
        /// PEM files, as in `ssl.keystore.location`. With them, nodes speak mutual TLS to each other.
        rpc_keystore_files: Vec<String> = "rpc.ssl.keystore.location", Vec::new(), security::Paths;
        /// The PEM files of the authorities that nodes' certificates must lead to. Any certificate of theirs is a node's.
        rpc_truststore_files: Vec<String> = "rpc.ssl.truststore.location", Vec::new(), security::Paths;
        /// Open an RPC port without TLS beyond loopback even though clients must log in.
        rpc_allow_unauthenticated: bool = "rpc.allow.unauthenticated", false, ..;
        /// Give leadership back to each partition's first replica.
        auto_leader_rebalance_enable: bool = "auto.leader.rebalance.enable", true, .., live();
        /// How long that replica must have been ready and in sync first.
        leader_imbalance_check_interval_seconds: u32 = "leader.imbalance.check.interval.seconds", 5, 1.., live();
        /// Hand every leadership over before a clean stop.
        controlled_shutdown_enable: bool = "controlled.shutdown.enable", true, ..;

        /// The largest request. A larger one costs its connection.
        socket_request_max_bytes: usize = "socket.request.max.bytes", 104_857_600, 1..;
        /// A client socket's send buffer; -1 lets the system fit it to the round trip. Unset, that goes for all but clients
        /// on loopback, which get 100 KiB. A fixed size slows distant clients, and Linux caps it at `net.core.wmem_max`.
        socket_send_buffer_bytes: Option<i32> = "socket.send.buffer.bytes", None, IfSet(Or(-1, 1..));
        /// A client socket's receive buffer; -1 lets the system fit it to the round trip. A fixed size slows distant
        /// clients, and Linux caps it at `net.core.rmem_max`.
        socket_receive_buffer_bytes: i32 = "socket.receive.buffer.bytes", -1, Or(-1, 1..);
        /// How many bytes of requests the node holds at once before it stops reading; -1 for no limit.
        queued_max_request_bytes: i64 = "queued.max.request.bytes", 536_870_912, Or(-1, 1..);
        /// How many client connections the node keeps open.
        max_connections: usize = "max.connections", 100_000, .., live();
        /// How many of those may come from one address.
        max_connections_per_ip: usize = "max.connections.per.ip", NO_LIMIT, .., live();
        /// A connection that is silent for this long is closed; -1 for never.
        connections_max_idle_ms: i64 = "connections.max.idle.ms", 600_000, Or(-1, 1..);
        /// How long a new connection has for its TLS handshake and its SASL login together.
        connections_max_login_ms: u32 = "connections.max.login.ms", 10_000, 1..;

        /// Kafka's `StandardAuthorizer` here has ACLs enforced even though no listener authenticates.
        authorizer_class_name: String = "authorizer.class.name", String::new(), StandardAuthorizer;
        /// The principals that ACLs do not bind, as `User:alice;User:bob`.
        super_users: Option<String> = "super.users", None, Principals;
        /// `name:password` of a superuser, made with SCRAM-SHA-256 if the cluster has never had a user.
        bootstrap_user: Secret = "bootstrap.user", Secret::default(), NameAndPassword;
        /// Open to everyone a resource that no ACL covers.
        allow_everyone_if_no_acl_found: bool = "allow.everyone.if.no.acl.found", false, ..;

        /// The bytes a second that a node takes in requests of the controlled APIs.
        throughput_in_bps: Option<u64> = "kafka_throughput_limit_node_in_bps", None, Positive, live();
        /// The bytes a second that it sends in their responses.
        throughput_out_bps: Option<u64> = "kafka_throughput_limit_node_out_bps", None, Positive, live();
        /// The APIs that those two limits count and hold.
        throughput_controlled_apis: ApiSet = "kafka_throughput_controlled_api_keys",
            ApiSet::of(&[ApiKey::PRODUCE, ApiKey::FETCH]), .., live();
        /// The clients that those two limits leave alone, as JSON: `[{"name": "tools", "client_id": "kcat.*"}]`.
        throughput_exempt_groups: ClientGroups = "kafka_throughput_control", ClientGroups::default(), .., live();
        /// The longest that a limit or a quota holds a request.
        throttle_delay_ms_max: u32 = "max_kafka_throttle_delay_ms", 30_000, 1.., live();

        /// Keep the audit log.
        audit_enabled: bool = "audit_enabled", false, .., live();
        /// What is recorded when it is allowed. A denial is recorded whatever its type.
        audit_event_types: Listed<EventType> = "audit_enabled_event_types",
            Listed(vec![EventType::Management, EventType::Authenticate, EventType::Admin]), .., live();
        /// The users whose requests and logins are not recorded.
        audit_excluded_principals: Listed<String> = "audit_excluded_principals", Listed(Vec::new()), .., live();
        /// The topics whose use is not recorded.
        audit_excluded_topics: Listed<String> = "audit_excluded_topics", Listed(Vec::new()), NotTheAuditTopic, live();
        /// Whether to `reject` or `permit` a request whose event cannot be recorded.
        audit_failure_policy: FailurePolicy = "audit_failure_policy", FailurePolicy::Reject, .., live();
        /// The bytes of events that may wait to be written.
        audit_queue_bytes_max: usize = "audit_client_max_buffer_size", 16 << 20, 65_536.., live();
        /// How long the audit log keeps an event; -1 for ever.
        audit_retention_ms: i64 = "audit_log_retention_ms", 604_800_000, Or(-1, 1..);
        /// How many bytes of events it keeps; -1 for no limit.
        audit_retention_bytes: i64 = "audit_log_retention_bytes", -1, Or(-1, 1..);

        /// Create a topic when a client asks about one that does not exist.
        auto_create_topics_enable: bool = "auto.create.topics.enable", true, ..;
        /// Let clients delete topics.
        delete_topic_enable: bool = "delete.topic.enable", true, ..;
        /// The partitions of a new topic that names no count.
        num_partitions: i32 = "num.partitions", 1, 1..;
        /// The copies of a new topic that names no count. Unset, it is 3, or as many as there are nodes if that is fewer.
        default_replication_factor: Option<usize> = "default.replication.factor", None, IfSet(COPIES), live();
        /// Whether partitions are evened out over the nodes when one has joined or left.
        auto_partition_rebalance_enable: bool = "auto.partition.rebalance.enable", true, .., live();
        /// How many partitions a node holds. Creating more is refused.
        max_partitions_per_node: usize = "max.partitions.per.node", 100_000, 1.., live();
        /// The most partitions in one DescribeTopicPartitions response.
        max_request_partition_size_limit: usize = "max.request.partition.size.limit", 2000, 1..;

        /// The most bytes in one Fetch response, unless its first batch is larger.
        fetch_max_bytes: usize = "fetch.max.bytes", 57_671_680, 1024..;
        /// Whether a consumer that names its rack is sent to a replica there, or reads from the `leader`.
        replica_selector: ReplicaSelector = "replica.selector.class", ReplicaSelector::RackAware, .., live();
        /// How many fetch sessions the node remembers.
        max_incremental_fetch_session_cache_slots: usize = "max.incremental.fetch.session.cache.slots", 1000, ..;
        /// The most that a batch may decompress to.
        max_decompressed_batch_bytes: usize = "max.decompressed.batch.bytes", 104_857_600,
            1024..=crate::stored::DECOMPRESSED_BYTES_MAX, live();
        /// How long a partition remembers an idempotent producer that has stopped writing.
        producer_id_expiration_ms: i32 = "producer.id.expiration.ms", 86_400_000, 1.., live();

        /// The longest timeout that a transactional producer may ask for.
        transaction_max_timeout_ms: i32 = "transaction.max.timeout.ms", 900_000, 1..;
        /// How often transactions that are past their timeout are aborted.
        transaction_abort_interval_ms: u32 = "transaction.abort.timed.out.transaction.cleanup.interval.ms", 10_000, 1..;
        /// How long a transactional id is remembered after its last transaction.
        transactional_id_expiration_ms: i32 = "transactional.id.expiration.ms", 604_800_000, 1..;
        /// How often expired transactional ids are removed.
        transaction_remove_interval_ms: u32 =
            "transaction.remove.expired.transaction.cleanup.interval.ms", 3_600_000, 1..;
        /// The partitions of `__transaction_state`, fixed when it is created.
        transaction_state_log_num_partitions: i32 = "transaction.state.log.num.partitions", 50, 1..;
        /// Its copies, or as many as there are nodes if that is fewer.
        transaction_state_log_replication_factor: usize = "transaction.state.log.replication.factor", 3, COPIES;
        /// The `min.insync.replicas` with which `__transaction_state` is created.
        transaction_state_log_min_isr: usize = "transaction.state.log.min.isr", 2, COPIES;
        /// The `segment.bytes` with which `__transaction_state` is created.
        transaction_state_log_segment_bytes: usize = "transaction.state.log.segment.bytes", 4 << 20, 1 << 20..;

        /// How often retention is applied.
        log_retention_check_interval_ms: u64 = "log.retention.check.interval.ms", 300_000, 1..;
        /// Compact the topics whose `cleanup.policy` asks for it.
        log_cleaner_enable: bool = "log.cleaner.enable", true, ..;
        /// How long compaction rests between its looks at the partitions.
        log_cleaner_backoff_ms: u64 = "log.cleaner.backoff.ms", 15_000, .., live();
        /// The most memory that compaction takes for keys, at 18 bytes each. More keys take more passes.
        log_cleaner_dedupe_buffer_size: u64 = "log.cleaner.dedupe.buffer.size", 128 * MIB, 1024.., live();
        /// How many bytes a second compaction may read and write.
        log_cleaner_io_max_bytes_per_second: f64 = "log.cleaner.io.max.bytes.per.second", f64::MAX, 1.0.., live();
        /// The size of the files that partitions share.
        lane_segment_bytes: u64 = "lane.segment.bytes", 128 * MIB, MIB..=1024 * MIB;
        /// Producers are refused while the disk has less room than this. Unset, it is 512 MiB, or an eighth of a
        /// smaller disk.
        storage_min_free_bytes: Option<u64> = "storage.min.free.bytes", None, .., live();
        /// How long deleted records may stay on disk because they share a file with live ones.
        storage_erase_deadline_ms: u64 = "storage.erase.deadline.ms", 86_400_000, ..;
        /// How many bytes a second a node sends to replicas that rebuild, catch up or move. New records do not count.
        leader_replication_throttled_rate: u64 = "leader.replication.throttled.rate", 100 * MIB, 1.., live();
        /// How many bytes a second a node takes for its replicas that rebuild, catch up or move.
        follower_replication_throttled_rate: u64 = "follower.replication.throttled.rate", 100 * MIB, 1.., live();
        /// How much of each lane's journal a replica keeps for others that are behind. One that needs more is rebuilt.
        journal_retention_bytes: u64 = "journal.retention.bytes", 1024 * MIB, .., live();
        /// For how long it keeps that. Deleted records stay on disk for this much longer.
        journal_retention_ms: u64 = "journal.retention.ms", 120_000, .., live();
        /// How often the writes of topics with `write.caching` are synced.
        write_caching_sync_interval_ms: u64 = "write.caching.sync.interval.ms", 1000, 1..;

        /// How long an empty group waits for more members before its first assignment.
        group_initial_rebalance_delay_ms: u32 = "group.initial.rebalance.delay.ms", 3000, ..;
        /// The shortest session timeout that a member may ask for.
        group_min_session_timeout_ms: i32 = "group.min.session.timeout.ms", 6000, ..;
        /// The longest session timeout that a member may ask for.
        group_max_session_timeout_ms: i32 = "group.max.session.timeout.ms", 1_800_000, ..;
        /// The most members in a classic group.
        group_max_size: usize = "group.max.size", NO_LIMIT, 1..;
        /// How long a member of a consumer group may be silent, unless the group has its own setting.
        group_consumer_session_timeout_ms: i32 = "group.consumer.session.timeout.ms", 45_000, 1..;
        /// The shortest that a group may set.
        group_consumer_min_session_timeout_ms: i32 = "group.consumer.min.session.timeout.ms", 45_000, 1..;
        /// The longest that a group may set.
        group_consumer_max_session_timeout_ms: i32 = "group.consumer.max.session.timeout.ms", 60_000, 1..;
        /// How often members of a consumer group send heartbeats, unless the group has its own setting.
        group_consumer_heartbeat_interval_ms: i32 = "group.consumer.heartbeat.interval.ms", 5000, 1..;
        /// The shortest that a group may set.
        group_consumer_min_heartbeat_interval_ms: i32 = "group.consumer.min.heartbeat.interval.ms", 5000, 1..;
        /// The longest that a group may set.
        group_consumer_max_heartbeat_interval_ms: i32 = "group.consumer.max.heartbeat.interval.ms", 15_000, 1..;
        /// The least time between a consumer group's assignments, unless the group has its own setting.
        group_consumer_assignment_interval_ms: i32 = "group.consumer.assignment.interval.ms", 1000, 0.., live();
        /// The shortest that a group may set.
        group_consumer_min_assignment_interval_ms: i32 = "group.consumer.min.assignment.interval.ms", 0, 0..;
        /// The longest that a group may set.
        group_consumer_max_assignment_interval_ms: i32 = "group.consumer.max.assignment.interval.ms", 15_000, 0..;
        /// The most members in a consumer group.
        group_consumer_max_size: usize = "group.consumer.max.size", NO_LIMIT, 1..;
        /// The assignors that members of a consumer group may ask for. The first is the default.
        group_consumer_assignors: Assignors = "group.consumer.assignors",
            Assignors(vec![Assignor::Uniform, Assignor::Range]), ..;
        /// Whether a group with members may change its protocol: `bidirectional`, `upgrade`, `downgrade` or `disabled`.
        group_consumer_migration_policy: MigrationPolicy = "group.consumer.migration.policy",
            MigrationPolicy::BIDIRECTIONAL, ..;
        /// The partitions of `__consumer_offsets`, fixed when it is created.
        offsets_topic_num_partitions: i32 = "offsets.topic.num.partitions", 50, 1..;
        /// Its copies, or as many as there are nodes if that is fewer.
        offsets_topic_replication_factor: usize = "offsets.topic.replication.factor", 3, COPIES;
        /// The `segment.bytes` with which `__consumer_offsets` is created.
        offsets_topic_segment_bytes: usize = "offsets.topic.segment.bytes", 4 << 20, 1 << 20..;
        /// How long committed offsets outlive their group's last member.
        offsets_retention_minutes: u32 = "offsets.retention.minutes", 10_080, 1..;
        /// How often expired offsets are removed.
        offsets_retention_check_interval_ms: u64 = "offsets.retention.check.interval.ms", 600_000, 1..;
        /// How long a commit waits to become durable before the client is told to try again.
        offsets_commit_timeout_ms: u32 = "offsets.commit.timeout.ms", 5000, 1..;
        /// The longest text that may be committed with an offset.
        offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", 4096, ..;
    }
    no fields {
        /// The data directory. A node has one: of a list, the first is used.
        Vec<String> = "log.dirs", vec!["./anabranch-data".into()], ..;
        /// Where clients connect, as `NAME://host:port`. No host means every interface, and port 0 any free port.
        Vec<String> = "listeners", vec!["PLAINTEXT://127.0.0.1:9092".into()], ..;
        /// The address that clients are given for a listener, where it is not the listener's own.
        Option<Vec<String>> = "advertised.listeners", None, ..;
        /// The protocol of each listener, as `NAME:PROTOCOL`. See [security](security.md).
        String = "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL".into(), ..;
        /// The listeners that Kafka's controllers would use. They are not opened.
        Option<Vec<String>> = "controller.listener.names", None, ..;

        /// The default of a topic's `retention.ms`.
        Option<i64> = "log.retention.ms", None, .., live();
        /// The same in minutes, unless `log.retention.ms` is set.
        Option<i32> = "log.retention.minutes", None, ..;
        /// The same in hours, unless one of those is set.
        i32 = "log.retention.hours", 168, ..;
        /// The default of a topic's `flush.ms`.
        Option<u64> = "log.flush.interval.ms", None, .., live();
        /// The same, unless `log.flush.interval.ms` is set.
        i64 = "log.flush.scheduler.interval.ms", i64::MAX, 0..;
        /// The default of a topic's `segment.ms`.
        Option<i64> = "log.roll.ms", None, .., live();
        /// The same in hours, unless `log.roll.ms` is set.
        i32 = "log.roll.hours", 168, 1..;
        /// The default of a topic's `segment.jitter.ms`.
        Option<u64> = "log.roll.jitter.ms", None, .., live(), meaningless();
        /// The same in hours, unless `log.roll.jitter.ms` is set.
        i32 = "log.roll.jitter.hours", 0, 0.., meaningless();
    }
}

/// The table's rows, those of TLS and SASL, and one for each default of a topic's setting that has no row of its own.
static ALL_KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let inherited = TopicSettings::KEYS.iter().filter_map(|key| {
        let name = *key.broker_names.first()?;
        Settings::KEYS.iter().all(|row| row.name != name).then_some(Key { name, live: true, ..*key })
    });
    Settings::KEYS.iter().chain(security::keys()).copied().chain(inherited).collect()
});

impl Settings {
    /// These settings under the dynamic ones, in place of any that they had before. This broker's own win.
    pub(crate) fn with_overrides(
        &self,
        cluster_defaults: &BTreeMap<String, String>,
        this_broker: &BTreeMap<String, String>,
    ) -> Self {
        let layers =
            Layers { this_broker: this_broker.clone(), cluster: cluster_defaults.clone(), ..self.layers.clone() };
        Self {
            data_dir: self.data_dir.clone(),
            listeners: self.listeners.clone(),
            temporary_dir: self.temporary_dir.clone(),
            ..Self::from_layers(layers)
        }
    }

    pub(super) fn from_layers(layers: Layers) -> Self {
        let inherited = TopicSettings::KEYS.iter().filter_map(|key| Some((key.name, layers.topic_default(key)?)));
        let mut settings = Self { topic_defaults: TopicSettings::default().with(inherited), ..Self::default() };
        for key in Self::KEYS {
            if let Some(text) = layers.get(key.name) {
                settings.apply(key.name, text);
            }
        }
        Self { layers, ..settings }
    }

    /// Whether any listener asks clients who they are.
    pub(crate) fn authenticates(&self) -> bool {
        self.listeners.iter().any(Listener::authenticates)
    }

    /// The address to give other nodes, once the RPC port is bound to `bound_port`.
    pub(crate) fn advertised_rpc_addr(&self, bound_port: u16) -> Option<Address> {
        let Address { host, port } = self.advertised_rpc.as_ref().or(self.rpc_addr.as_ref())?.clone();
        let given = Address { host, port: if port == 0 { bound_port } else { port } };
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Some(if given.is_wildcard() { Address { host: host_name(), ..given } } else { given })
    }

    pub(crate) fn enforces_acls(&self) -> bool {
        self.authenticates() || !self.authorizer_class_name.is_empty()
    }

    pub(super) fn keys() -> &'static [Key] {
        &ALL_KEYS
    }

    pub(super) fn key(name: &str) -> Option<&'static Key> {
        ALL_KEYS.iter().find(|key| key.name == name).or_else(|| Some(security::for_one_listener(name)?.1))
    }

    /// Redpanda's names have underscores, for which dots serve too: a variable's name cannot tell them apart.
    pub(super) fn main_name(name: &str) -> &str {
        let is_meant = |key: &&Key| key.name.contains('_') && key.name.split('_').eq(name.split(['.', '_']));
        Self::KEYS.iter().find(is_meant).map_or(name, |key| key.name)
    }

    /// Says which settings contradict each other, if any do.
    pub(super) fn conflict(&self) -> Option<String> {
        let (min, max) = (self.group_min_session_timeout_ms, self.group_max_session_timeout_ms);
        if min > max {
            return Some(format!("group.min.session.timeout.ms ({min}) is above group.max.session.timeout.ms ({max})"));
        }
        let (queued, request) = (self.queued_max_request_bytes, self.socket_request_max_bytes);
        if usize::try_from(queued).is_ok_and(|queued| queued < request) {
            return Some(format!("queued.max.request.bytes ({queued}) is below socket.request.max.bytes ({request})"));
        }
        if self.super_users.as_ref().is_some_and(|list| !list.is_empty()) && !self.enforces_acls() {
            let cure = "give a listener a login, or set authorizer.class.name";
            return Some(format!("super.users is set, but everyone may do everything: {cure}"));
        }
        if self.rpc_keystore_files.is_empty() != self.rpc_truststore_files.is_empty() {
            return Some("rpc.ssl.keystore.location and rpc.ssl.truststore.location go together".into());
        }
        let for_peers = [
            ("--seeds", !self.seeds.is_empty()),
            ("advertised.rpc.addr", self.advertised_rpc.is_some()),
            ("rpc.ssl.keystore.location", !self.rpc_keystore_files.is_empty()),
        ];
        if let Some((name, _)) = for_peers.iter().find(|(_, is_set)| *is_set && self.rpc_addr.is_none()) {
            return Some(format!("{name} needs --rpc-addr, where the other nodes reach this one"));
        }
        if self.topic_defaults.retention_ms == 0 {
            return Some("a default retention of 0 would delete every record at once; -1 keeps them for ever".into());
        }
        GroupSettings::conflict(self, &BTreeMap::new(), "group.").or_else(|| self.topic_defaults.conflict())
    }
}

struct StandardAuthorizer;

impl Rule<String> for StandardAuthorizer {
    fn check(&self, class: &String) -> Result<(), Expected> {
        const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        // The second is what Kafka had with ZooKeeper, and decides alike.
        let is_known = ["", STANDARD, "kafka.security.authorizer.AclAuthorizer"].contains(&class.as_str());
        if is_known { Ok(()) } else { Err(format!("{STANDARD}, since no other class can be loaded")) }
    }
}

struct Principals;

impl Rule<Option<String>> for Principals {
    fn check(&self, list: &Option<String>) -> Result<(), Expected> {
        let mut items = list.iter().flat_map(|list| list.split(';')).map(str::trim).filter(|item| !item.is_empty());
        // A comma belongs in a certificate's name, but before another `User:` it is a slip for a semicolon.
        let is_one_user = |item: &str| item.starts_with("User:") && !item.replace(' ', "").contains(",User:");
        if items.all(is_one_user) { Ok(()) } else { Err("User:<name>, with semicolons between several".into()) }
    }
}
