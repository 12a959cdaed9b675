//! The name of one partition.

use std::fmt;
use std::sync::Arc;

pub(crate) const TOPIC_NAME_BYTES_MAX: usize = 249;

/// A topic and the index of one of its partitions. Cloning it does not allocate.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names partition `partition` of `topic`.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's index, from 0.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    pub(crate) fn shared_topic(&self) -> &Arc<str> {
        &self.topic
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Whether a topic can have this name.
pub(crate) fn is_topic_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    name.len() <= TOPIC_NAME_BYTES_MAX && name.bytes().all(is_allowed) && !matches!(name, "" | "." | "..")
}

/// The partitions that an answer nests under one topic.
pub(crate) fn of_topic(topic: String, indexes: Vec<i32>) -> impl Iterator<Item = TopicPartition> {
    let topic: Arc<str> = topic.into();
    indexes.into_iter().map(move |index| TopicPartition::new(topic.clone(), index))
}

/// Nests items under their topics, as requests do. Items of one topic should be next to one another.
pub(crate) fn by_topic<'a, T>(items: impl IntoIterator<Item = (&'a TopicPartition, T)>) -> Vec<(String, Vec<T>)> {
    let mut topics: Vec<(String, Vec<T>)> = Vec::new();
    for (partition, item) in items {
        match topics.last_mut() {
            Some((name, items)) if name == partition.topic() => items.push(item),
            _ => topics.push((partition.topic().to_owned(), vec![item])),
        }
    }
    topics
}
