//! Files with one partition a line: `TOPIC PARTITION`, and for some commands an `OFFSET`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anabranch_client::{Offset, TopicPartition};

use crate::failure::Failure;
use crate::offsets::Offsets;
use crate::records::Lines;

pub(crate) fn offsets(path: &Path) -> Result<Offsets, Failure> {
    read(path, "TOPIC PARTITION OFFSET", |rest| match rest {
        [offset] => Offset(offset.parse().ok()?).known(),
        _ => None,
    })
}

pub(crate) fn partitions(path: &Path) -> Result<Vec<TopicPartition>, Failure> {
    Ok(read(path, "TOPIC PARTITION", |rest| rest.is_empty().then_some(()))?.into_keys().collect())
}

fn read<T>(path: &Path, form: &str, rest: fn(&[&str]) -> Option<T>) -> Result<BTreeMap<TopicPartition, T>, Failure> {
    let unreadable = |cause: String| Failure::new(format!("cannot read {}: {cause}", path.display()));
    let mut lines = Lines::new(BufReader::new(File::open(path).map_err(|error| unreadable(error.to_string()))?));
    let mut entries = BTreeMap::new();
    for number in 1_u64.. {
        let at_line = |cause| unreadable(format!("line {number}: {cause}"));
        let Some(line) = lines.next().map_err(at_line)? else { break };
        let line = String::from_utf8_lossy(line);
        let entry = match line.split_whitespace().collect::<Vec<_>>().as_slice() {
            [] => continue,
            [first, ..] if first.starts_with('#') => continue,
            [topic, index, more @ ..] => {
                let index = index.parse().ok().filter(|index| *index >= 0);
                index.map(|index| TopicPartition::new(*topic, index)).zip(rest(more))
            }
            _ => None,
        };
        let (partition, value) = entry.ok_or_else(|| at_line(format!("expected {form}, with spaces between")))?;
        if entries.insert(partition.clone(), value).is_some() {
            return Err(at_line(format!("{partition} is named twice")));
        }
    }
    if entries.is_empty() { Err(unreadable("it names no partition".to_owned())) } else { Ok(entries) }
}
