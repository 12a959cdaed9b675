//! The metrics of shadow links. Each node gives the lag of the partitions that it leads, and the controller the tasks.

use std::fmt;

use prometheus_client::metrics::gauge::ConstGauge;

use super::scrape::{Page, gauge};
use crate::metadata::{Image, TopicState};
use crate::node::Node;
use crate::shadow::status::{LinkStatus, TopicStatus};
use crate::shadow::{TaskState, topics_of};

impl Page<'_> {
    pub(super) fn shadow_links(&mut self, node: &Node, image: &Image) -> fmt::Result {
        let links: Vec<_> = image.shadows().links().map(|link| LinkStatus::of_node(node, link)).collect();
        if links.is_empty() {
            return Ok(());
        }
        let states = links.iter().flat_map(|link| {
            let count = |state| link.topics.iter().filter(|topic| topic.state == state).count();
            TopicState::ALL.map(|state| ([("link", &*link.name), ("state", state.name())], gauge(count(state))))
        });
        self.family("shadow_topics", "A link's topics in each state.", states)?;
        let tasks = links.iter().flat_map(|link| link.tasks.iter().map(move |task| (link, task)));
        let tasks = tasks.flat_map(|(link, task)| {
            let labels = |state: TaskState| [("link", &*link.name), ("task", task.name), ("state", state.name())];
            TaskState::ALL.map(|state| (labels(state), gauge(u8::from(task.state == state))))
        });
        self.family("shadow_task_state", "1 for the state that a link's task is in.", tasks)?;

        let is_copied_here = |topic: &&TopicStatus| {
            !topic.partitions.is_empty() && !matches!(topic.state, TopicState::FailedOver | TopicState::Promoted)
        };
        let copies = links.iter().flat_map(|link| {
            let topics = link.topics.iter().filter(is_copied_here);
            topics.map(|topic| ([("link", &*link.name), ("topic", &*topic.name)], &topic.partitions))
        });
        let records = copies.clone().map(|(labels, all)| {
            (labels, gauge(all.iter().flat_map(|it| it.lag_records).fold(0, i64::saturating_add)))
        });
        self.family("shadow_lag_records", "Offsets that the source was last known to have beyond the copy.", records)?;
        let seconds = copies.clone().map(|(labels, all)| {
            (labels, ConstGauge::new(all.iter().flat_map(|it| it.lag_seconds).fold(0.0, f64::max)))
        });
        self.family(
            "shadow_lag_seconds",
            "For how long the source may have had records that the copy lacks.",
            seconds,
        )?;
        let stalled = copies.map(|(labels, all)| (labels, gauge(all.iter().filter(|it| it.reason.is_some()).count())));
        self.family("shadow_partitions_stalled", "Partitions that should be copied and cannot be.", stalled)?;

        let promoted = links.iter().flat_map(|link| topics_of(image, &link.name));
        let late = promoted.filter(|(_, shadow)| shadow.state() == TopicState::Promoted);
        let late = late.map(|(topic, it)| ([("link", &*it.link), ("topic", &*topic.name)], gauge(it.late_records)));
        self.family("shadow_late_records", "Offsets that the source has added since a topic's promotion.", late)
    }
}
