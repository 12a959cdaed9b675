//! Writes the node's metrics as Prometheus text. Series are made at each scrape, so none outlives its topic or group.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anabranch_log::Usage;
use anabranch_protocol::Offset;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::audit::Audit;
use crate::blocking;
use crate::cluster::Bounds;
use crate::groups::{GroupState, GroupSummary};
use crate::metadata::{Image, Topic};
use crate::metrics::{Metrics, Tally, Traffic};
use crate::node::Node;
use crate::replication::Control;

/// Without a node, the text says only that it is not ready.
pub(super) async fn text(node: Option<Arc<Node>>) -> Result<String, fmt::Error> {
    let (groups, bounds) = match &node {
        Some(node) => {
            let groups = node.groups.summarize().await;
            let topics = groups.iter().flat_map(|group| &group.offsets).map(|(name, _)| name.clone()).collect();
            (groups, Bounds::gather(node, topics).await)
        }
        None => (Vec::new(), Bounds::default()),
    };
    blocking::run(move || {
        let (mut registry, mut text) = (Registry::with_prefix("anabranch"), String::new());
        registry.register_collector(Box::new(Scrape { node, groups, bounds }));
        encode(&mut text, &registry).map(|()| text)
    })
    .await
}

struct Scrape {
    node: Option<Arc<Node>>,
    groups: Vec<GroupSummary>,
    /// Of the topics in which those have offsets.
    bounds: Bounds,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        page.family("build_info", "The release that runs.", [([("version", env!("CARGO_PKG_VERSION"))], gauge(1))])?;
        page.single("ready", "1 while Kafka clients are served.", &gauge(u8::from(self.node.is_some())))?;
        let Some(node) = &self.node else { return Ok(()) };
        let image = node.metadata.image();
        page.requests(&node.metrics)?;
        page.audit(&node.audit)?;
        page.cluster(node)?;
        page.topics(node, &image)?;
        page.groups(&image, &self.groups, &self.bounds)?;
        page.shadow_links(node, &image)?;
        page.rebuilds(node)?;
        page.storage(node)
    }
}

pub(super) struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn requests(&mut self, metrics: &Metrics) -> fmt::Result {
        self.single("connections", "Open Kafka connections.", &metrics.connections)?;
        self.single("connections_refused", "Connections closed at once for a limit.", &metrics.refused_connections)?;
        self.single("logins", "Logins by SASL or by a certificate that succeeded.", &metrics.logins)?;
        self.single(
            "logins_failed",
            "Those that failed, and wrong passwords in the admin API.",
            &metrics.failed_logins,
        )?;
        self.single("requests_unsupported", "Requests of a key or version not served.", &metrics.unsupported_requests)?;
        self.single("requests_malformed", "Requests that could not be read.", &metrics.malformed_requests)?;

        let apis = || metrics.apis.iter().map(|(api, metrics)| ([("api", api.name)], metrics));
        let each = |pick: fn(&Tally) -> &AtomicU64| apis().map(move |(api, it)| (api, ConstCounter::new(it.sum(pick))));
        self.family("requests", "Requests answered.", each(|it| &it.requests))?;
        self.family("request_errors", "Responses with any error code.", each(|it| &it.errors))?;
        self.family("request_bytes", "Bytes of requests.", each(|it| &it.request_bytes))?;
        self.family("response_bytes", "Bytes of responses.", each(|it| &it.response_bytes))?;
        self.family("requests_throttled", "Requests that left a delay.", each(|it| &it.throttled))?;
        let delays = apis().map(|(api, it)| (api, ConstCounter::new(it.sum(|it| &it.throttled_ms) as f64 / 1000.0)));
        self.family("throttle_seconds", "The sum of those delays.", delays)?;
        let used = apis().filter(|(_, api)| api.sum(|it| &it.requests) > 0).map(|(api, it)| (api, it.latencies()));
        self.family("request_duration_seconds", "From a request's last byte until its response is ready.", used)
    }

    fn audit(&mut self, audit: &Audit) -> fmt::Result {
        self.single("audit_queued_bytes", "Bytes of events that wait to be written.", &gauge(audit.queued_bytes()))?;
        self.single("audit_events_written", "Events in the audit log.", &audit.metrics.written)?;
        self.single("audit_events_rejected", "Events whose requests were refused.", &audit.metrics.rejected)?;
        self.single("audit_events_dropped", "Events lost under the policy permit.", &audit.metrics.dropped)
    }

    fn topics(&mut self, node: &Node, image: &Image) -> fmt::Result {
        self.single("cluster_topics", "Topics that exist.", &gauge(image.topics().count()))?;
        self.single("cluster_partitions", "Partitions that exist.", &gauge(image.partition_count()))?;

        let topics = || image.topics().map(|topic| ([("topic", &*topic.name)], topic));
        let each =
            |pick: fn(&Traffic) -> u64| topics().map(move |(name, it)| (name, ConstCounter::new(pick(&it.traffic))));
        self.family("topic_produced_bytes", "Bytes of batches written.", each(|it| it.produced_bytes.get()))?;
        self.family("topic_produced_records", "Records written.", each(|it| it.produced_records.get()))?;
        self.family("topic_fetched_bytes", "Bytes of batches fetched.", each(|it| it.fetched_bytes.get()))?;
        let size = |topic: &Topic| {
            let partitions = (0..topic.partition_count()).filter_map(|index| node.partitions.leader(topic, index).ok());
            gauge(partitions.map(|partition| partition.size_bytes()).sum::<u64>())
        };
        self.family("topic_size_bytes", "Bytes of batches kept.", topics().map(|(name, topic)| (name, size(topic))))
    }

    fn groups(&mut self, image: &Image, groups: &[GroupSummary], bounds: &Bounds) -> fmt::Result {
        let count = |state| groups.iter().filter(|group| group.state == state).count();
        let counts = GroupState::ALL.map(|state| ([("state", state.name())], gauge(count(state))));
        self.family("groups", "Groups that this node coordinates.", counts)?;
        let members = groups.iter().map(|group| ([("group", &*group.id)], gauge(group.member_count)));
        self.family("group_members", "Members of a group.", members)?;

        let lags = groups.iter().flat_map(|group| {
            group.offsets.iter().filter_map(move |(name, offsets)| {
                let count = image.topic(name)?.partition_count();
                let committed = offsets.iter().filter(|(index, offset)| *index < count && *offset != Offset::NONE);
                // A sum that lacked a partition would pass for progress, so there is none.
                let total: Option<i64> =
                    committed.map(|(index, offset)| bounds.kept_from(name, *index, offset.0)).sum();
                Some(([("group", &*group.id), ("topic", &**name)], gauge(total?)))
            })
        });
        self.family("group_lag_records", "Records that a topic keeps beyond a group's committed offsets.", lags)
    }

    fn rebuilds(&mut self, node: &Node) -> fmt::Result {
        let (counts, [sent, received]) = (&node.mesh.rebuilds, node.mesh.recovery.totals().map(ConstCounter::new));
        self.single("rebuilds", "Checkpoints taken from a leader.", &counts.finished)?;
        self.single("rebuild_pulled_bytes", "Bytes of batches pulled for them.", &counts.pulled_bytes)?;
        self.single("rebuild_set_aside", "Damaged logs that were set aside.", &counts.set_aside)?;
        self.single("replication_throttled_sent_bytes", "Bytes sent under the throttled rate.", &sent)?;
        self.single("replication_throttled_received_bytes", "Bytes taken under the throttled rate.", &received)?;

        let lanes = node.partitions.lanes();
        let groups = lanes.iter().map(|(id, lane)| (id.to_string(), lane.group()));
        let groups: Vec<_> = groups.chain([("metadata".into(), node.metadata.group())]).collect();
        let each =
            |pick: fn(&Control) -> usize| groups.iter().map(move |(name, it)| ([("lane", &**name)], gauge(pick(it))));
        self.family("rebuild_partitions_left", "Partitions yet to be pulled.", each(Control::partitions_left))?;
        self.family("rebuild_in_doubt", "1 while a replica may have forgotten.", each(|it| it.abstains().into()))?;
        self.family("rebuild_damaged", "1 while a replica is damaged.", each(|it| it.is_damaged().into()))
    }

    fn storage(&mut self, node: &Node) -> fmt::Result {
        if let Ok(space) = node.data_dir.space() {
            self.single("disk_free_bytes", "Room left on the data directory's disk.", &gauge(space.free_bytes))?;
            self.single("disk_size_bytes", "The size of that disk.", &gauge(space.total_bytes))?;
        }
        let lanes: Vec<_> = node.partitions.lanes().iter().map(|(id, lane)| (id.0, lane.log().usage())).collect();
        let each = |pick: fn(&Usage) -> u64| lanes.iter().map(move |(id, usage)| ([("lane", *id)], pick(usage)));
        let gauges = |pick| each(pick).map(|(lane, value)| (lane, gauge(value)));
        let counters = |pick| each(pick).map(|(lane, value)| (lane, ConstCounter::new(value)));
        self.family("lane_disk_bytes", "Bytes in a lane's files.", gauges(|it| it.disk_bytes))?;
        self.family("lane_queued_bytes", "Bytes that wait to be written.", gauges(|it| it.queued_bytes))?;
        self.family("lane_written_bytes", "Bytes appended to a lane's log.", counters(|it| it.written_bytes))?;
        self.family(
            "lane_rewritten_bytes",
            "Bytes copied to free or reorder files.",
            counters(|it| it.rewritten_bytes),
        )?;
        self.family(
            "lane_compacted_bytes",
            "Bytes of batches that compaction has sifted.",
            counters(|it| it.compacted_bytes),
        )?;
        self.family("lane_syncs", "Syncs of a lane's log.", counters(|it| it.syncs))
    }

    pub(super) fn single(&mut self, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }

    pub(super) fn family<L: EncodeLabelSet, M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        series.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
    }
}

pub(super) fn gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}
