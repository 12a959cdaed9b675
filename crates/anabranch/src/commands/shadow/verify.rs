//! `anabranch shadow verify`. The brokers read and compare, a few seconds at a time; this keeps the place.
//!
//! **Invariant:** it succeeds only if every partition was compared up to where its copy ended.

use futures_util::{StreamExt, stream};
use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Link, Selection, items, text};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Progress, Table, counted, note, row, warn};

const PARTITIONS_AT_ONCE_MAX: usize = 4;
/// Calls in a row that get no further, as when the source keeps asking for a pause.
const IDLE_STEPS_MAX: usize = 20;

/// As the admin API has it.
#[derive(Deserialize)]
struct Verified {
    start_offset: i64,
    next_offset: i64,
    end_offset: i64,
    source_end_offset: i64,
    source_partition_count: usize,
    equal_records: u64,
    compacted_records: u64,
    difference: Option<Difference>,
}

#[derive(Deserialize)]
struct Difference {
    offset: i64,
    reason: String,
}

pub(super) async fn run(cx: &Context, Selection { name, topics: names }: Selection) -> Result<(), Failure> {
    let link = Link::new(cx, &name)?;
    let status = link.status().await?;
    let topics = select(&status, &names).map_err(|cause| Failure::new(format!("shadow link {name:?} has {cause}")))?;
    let counts = topics.iter().map(|topic| (text(&topic["name"]), items(&topic["partitions"]).len()));
    let places: Vec<_> = counts.flat_map(|(topic, count)| (0..count).map(move |index| (topic, index, count))).collect();
    let progress = Progress::start("record", None);
    let verifying = stream::iter(&places).map(|&(topic, index, _)| verify(&link, topic, index, &progress));
    let outcomes: Vec<_> = verifying.buffered(PARTITIONS_AT_ONCE_MAX).collect().await;
    drop(progress);

    let (mut rows, mut failures, mut records, mut compacted) = (Vec::new(), Vec::new(), 0, 0);
    for (&(topic, index, count), outcome) in places.iter().zip(outcomes) {
        match outcome {
            Ok(verified) => {
                if index == 0 && verified.source_partition_count > count {
                    warn(format_args!("the source's {topic} has partitions that are not here"));
                }
                failures.extend(verified.difference.iter().map(|Difference { offset, reason }| {
                    Failure::new(format!("{topic}-{index} differs at offset {offset}: {reason}"))
                }));
                records += verified.equal_records;
                compacted += verified.compacted_records;
                rows.push(verified.row(topic, index));
            }
            Err(failure) => {
                failures.push(failure);
                rows.push(row![topic, index, "UNKNOWN", (), (), (), (), (), ()]);
            }
        }
    }
    // What it has may be equal, but it does not have all that it should.
    let faulted = topics.iter().filter(|topic| topic["state"] == "FAULTED");
    failures
        .extend(faulted.map(|it| Failure::new(format!("{} is FAULTED: {}", text(&it["name"]), text(&it["reason"])))));
    let columns = [
        "topic",
        "partition",
        "result",
        "start_offset",
        "end_offset",
        "equal_records",
        "compacted_records",
        "lag_records",
        "difference_offset",
    ];
    let printed = cx.print(&Table::new(&columns, rows));
    if compacted > 0 {
        let records = counted(compacted, "record");
        warn(format_args!("{records} on one side only, put down to compaction; a lost tombstone would look the same"));
    }
    if failures.is_empty() {
        note(format_args!("equal: {} in {}", counted(records, "record"), counted(places.len(), "partition")));
        return printed;
    }
    failures.into_iter().for_each(|failure| _ = failure.report());
    Err(Failure::already_reported())
}

/// These topics, or without names all.
fn select<'a>(status: &'a Value, names: &[String]) -> Result<Vec<&'a Value>, String> {
    let all = items(&status["topics"]);
    let named = |name: &String| all.iter().find(|it| it["name"] == *name).ok_or_else(|| format!("no topic {name:?}"));
    match (names, all) {
        ([], []) => Err("no topics to compare".into()),
        ([], all) => Ok(all.iter().collect()),
        (names, _) => names.iter().map(named).collect(),
    }
}

async fn verify(link: &Link<'_>, topic: &str, index: usize, progress: &Progress) -> Result<Verified, Failure> {
    let verb = format!("verify {topic}-{index} of");
    let step = async |next: Option<i64>, end: Option<i64>| {
        let body = json!({ "topic": topic, "partition": index, "next_offset": next, "end_offset": end });
        let answer = link.call(&verb, Method::POST, "/verify", Some(body)).await?;
        Verified::deserialize(answer).inspect(|it| progress.add(it.equal_records)).map_err(Failure::new)
    };
    let (mut all, mut idle_steps) = (step(None, None).await?, 0);
    while all.difference.is_none() && all.next_offset < all.end_offset {
        let more = step(Some(all.next_offset), Some(all.end_offset)).await?;
        idle_steps = if more.next_offset > all.next_offset { 0 } else { idle_steps + 1 };
        if idle_steps == IDLE_STEPS_MAX {
            let problem = format!("the source gives nothing of {topic}-{index} at {}", all.next_offset);
            return Err(Failure::new(problem).help("check the source's quotas, and verify again".to_owned()));
        }
        all = Verified {
            start_offset: all.start_offset,
            equal_records: all.equal_records + more.equal_records,
            compacted_records: all.compacted_records + more.compacted_records,
            ..more
        };
    }
    Ok(all)
}

impl Verified {
    fn row(&self, topic: &str, index: usize) -> Vec<Value> {
        let differs_at = self.difference.as_ref().map(|difference| difference.offset);
        let result = if differs_at.is_some() { "DIFFERENT" } else { "EQUAL" };
        let (from, to) = (self.start_offset.min(self.end_offset), self.end_offset);
        let lag = self.source_end_offset.saturating_sub(self.end_offset).max(0);
        row![topic, index, result, from, to, self.equal_records, self.compacted_records, lag, differs_at]
    }
}
