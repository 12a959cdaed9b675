//! Turns the names and patterns that the user typed into topics and partitions.

use std::collections::BTreeSet;

use anabranch_client::TopicPartition;
use anabranch_client::admin::{Admin, TopicInfo};
use regex::bytes::{Regex, RegexBuilder};

use crate::failure::Failure;

/// Names, and regular expressions that start with `^`. As for a consumer, these never match an internal topic.
pub(crate) struct Selection(Vec<(String, Option<Regex>)>);

impl Selection {
    /// With `all_patterns`, every item is a regular expression that must match a whole name.
    pub(crate) fn new(items: &[String], all_patterns: bool) -> Result<Self, Failure> {
        let compile = |item: &String| {
            let text = if all_patterns { format!("^(?:{item})$") } else { item.clone() };
            let pattern = text.starts_with('^').then(|| RegexBuilder::new(&text).unicode(false).build()).transpose();
            let pattern = pattern.map_err(|error| {
                let drawing = error.to_string();
                let cause = drawing.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Failure::new(format!("{item:?} is not a regular expression: {cause}"))
            })?;
            Ok((text, pattern))
        };
        items.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// The items as a consumer's subscription takes them.
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(text, _)| text.as_str())
    }

    /// The names as typed, whether or not they exist, and the topics that the patterns match. A pattern must match one.
    pub(crate) async fn names(&self, admin: &Admin) -> Result<BTreeSet<String>, Failure> {
        let has_patterns = self.0.iter().any(|(_, pattern)| pattern.is_some());
        let topics = if has_patterns { admin.list_topics().await? } else { Vec::new() };
        let mut names = BTreeSet::new();
        for item @ (text, pattern) in &self.0 {
            let mut found = topics.iter().filter(|topic| matches(item, topic)).peekable();
            match (pattern, found.peek()) {
                (None, _) => _ = names.insert(text.clone()),
                (Some(_), None) => return Err(Failure::new(format!("no topic matches {text:?}"))),
                (Some(_), Some(_)) => names.extend(found.map(|topic| topic.name.clone())),
            }
        }
        Ok(names)
    }

    /// The topics, which must all exist.
    pub(crate) async fn topics(&self, admin: &Admin) -> Result<Vec<TopicInfo>, Failure> {
        let mut topics = Vec::new();
        for name in self.names(admin).await? {
            topics.push(admin.describe_topic(&name).await?);
        }
        Ok(topics)
    }

    pub(crate) fn contains(&self, topic: &TopicInfo) -> bool {
        self.0.iter().any(|item| matches(item, topic))
    }
}

fn matches((text, pattern): &(String, Option<Regex>), topic: &TopicInfo) -> bool {
    match pattern {
        Some(pattern) => !topic.internal && pattern.is_match(topic.name.as_bytes()),
        None => *text == topic.name,
    }
}

pub(crate) fn all_partitions(topic: &TopicInfo) -> Vec<TopicPartition> {
    topic.partitions.iter().map(|partition| TopicPartition::new(topic.name.as_str(), partition.index)).collect()
}

/// These partitions of each topic, which must have them, or all if none is named.
pub(crate) fn partitions(topics: &[TopicInfo], indexes: &[i32]) -> Result<Vec<TopicPartition>, Failure> {
    for TopicInfo { name, partitions, .. } in topics {
        if let Some(index) = indexes.iter().find(|index| partitions.iter().all(|known| known.index != **index)) {
            let count = partitions.len();
            return Err(Failure::new(format!("topic {name:?} has no partition {index}: it has {count}")));
        }
    }
    let all = topics.iter().flat_map(all_partitions);
    Ok(all.filter(|partition| indexes.is_empty() || indexes.contains(&partition.partition())).collect())
}
