//! The planned handover: waits until the source has stopped and the copy has all, and only then releases a topic.
//!
//! An Anabranch source is made read-only, and its leaders then name their final offsets. Any other can only be watched:
//! it must stand still, and is watched afterwards too.
//!
//! **Invariant:** a topic is released only at the source's end, with no transaction open, and after the last sync.
//! **Invariant:** one loop sets and lifts the fences, so a round that is under way cannot set one that was lifted.

mod admission;
mod drain;
mod fence;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_client::admin::OffsetQuery;
use anabranch_protocol::Offset;
use tokio::time::sleep;

pub(super) use self::admission::{Admitted, Fencer, admit};
use self::drain::Drain;
pub(super) use self::fence::still_fenced;
use super::source::Source;
use super::tasks::{Round, Setback};
use super::{LinkedTopic, Running, polls, until};
use crate::metadata::{Draft, ShadowTopic, TopicState};
use crate::node::Node;

/// For how long a source that cannot be fenced must take no record.
const QUIET_MIN: Duration = Duration::from_secs(2);

/// For each topic, an offset in each partition, or what the promotion waits for.
type Ends = BTreeMap<Arc<str>, Result<Vec<Offset>, String>>;

fn names(copies: &[LinkedTopic]) -> Vec<&str> {
    copies.iter().map(|(topic, _)| &*topic.name).collect()
}

async fn ends(source: &Source, copies: &[LinkedTopic], query: OffsetQuery) -> Ends {
    let counted: Vec<_> = copies.iter().map(|(topic, _)| (&*topic.name, topic.partition_count())).collect();
    source.offsets(&counted, query).await.into_iter().map(|(name, ends)| (name.into(), ends)).collect()
}

/// Runs for ever.
pub(super) async fn run(node: &Arc<Node>, running: &Running) {
    let drain_all = async {
        let promoting = || running.topics_to_tend(node, |it| it.state() == TopicState::Promoting && !it.drained);
        let called_off = || running.topics_to_tend(node, ShadowTopic::has_stray_fence);
        loop {
            until(node, || promoting().or_else(called_off)).await;
            let mut drain = Drain::new(node, running);
            for delay in polls() {
                if let Some(copies) = called_off() {
                    fence::lift(node, running, &copies).await;
                }
                match promoting() {
                    Some(copies) => drain.advance(&copies).await,
                    None if called_off().is_none() => break,
                    None => {}
                }
                sleep(delay).await;
            }
        }
    };
    let watch_all = async {
        loop {
            let promoted = until(node, || running.topics_to_tend(node, has_open_source)).await;
            // A source that is gone, as it should be by now, has no forgotten producer.
            let _ = report_late_records(node, running, &promoted).await;
            sleep(running.spec.topics.schedule.interval.0).await;
        }
    };
    tokio::join!(drain_all, watch_all);
}

fn has_open_source(shadow: &ShadowTopic) -> bool {
    shadow.state() == TopicState::Promoted && !shadow.source_fenced
}

/// Notes, as the reason of a promoted topic, that its source has grown past the fork.
async fn report_late_records(node: &Arc<Node>, running: &Running, copies: &[LinkedTopic]) -> Result<(), Setback> {
    let Round { link, source, .. } = running.round(node).await?;
    let listed = source.topics(&link, Some(names(copies))).await?;
    let count = |name: &str| listed.get(name).map_or(0, |it| it.partitions.len() as i32);
    let counted: Vec<_> = names(copies).into_iter().map(|name| (name, count(name))).collect();
    let found = source.offsets(&counted, OffsetQuery::Latest).await;
    let decide = |draft: &mut Draft| {
        for (topic, seen) in copies {
            let Some(Ok(ends)) = found.get(&*topic.name) else { continue };
            // Nothing is here of a partition that the source has added since.
            let forks = seen.forks.iter().map(|fork| fork.offset).chain(std::iter::repeat(0));
            let late = ends.iter().zip(forks).map(|(end, fork)| end.0.saturating_sub(fork).max(0));
            let late = late.fold(0, i64::saturating_add);
            let reason = format!("a producer still writes to the source, which has {late} records that are not here");
            let is_same = draft.shadows().is_current(seen);
            if late > 0 && is_same && reason != seen.reason {
                tracing::warn!(link = seen.link, topic = ?topic.name, late, "the old source takes records");
                draft.set_shadow_topic(ShadowTopic {
                    late_records: late,
                    ..seen.in_state(TopicState::Promoted, reason)
                });
            }
        }
    };
    Ok(node.metadata.change(decide).await?)
}
