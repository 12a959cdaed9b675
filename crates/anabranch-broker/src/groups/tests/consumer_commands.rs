//! The verbs with which a transcript plays the consumer protocol.
//!
//! `enter a` joins, `beat a` is a heartbeat, `ack a` one that owns what `a` was last assigned, and `quit a` leaves. Each
//! carries the epoch that `a` was last told. `owns=t/0,t/1` states partitions, in a classic join too, and `hidden=t`
//! keeps topics from a member's regular expression. `topic t=4` makes or grows a topic, `set` changes the broker's
//! `group.consumer.*` settings, and `configure` the group's own.

use std::time::Duration;

use anabranch_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use anabranch_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerProtocolAssignment, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use anabranch_protocol::{Message, TopicId};
use bytes::Bytes;

use super::transcript::{Command, Stage, code, place};
use crate::groups::{Heartbeat, Matches, Refusal};
use crate::metadata::{Configs, Draft};
use crate::patterns;

impl Stage {
    pub(super) fn change_metadata(&mut self, verb: &str, command: &Command) {
        let mut draft = Draft::new(self.metadata.borrow().clone());
        let configs = |prefix: &str| -> Configs {
            command.options.iter().map(|(key, value)| (format!("{prefix}{key}"), value.to_string())).collect()
        };
        match verb {
            "set" => draft.set_broker_configs(None, configs("group.consumer.")),
            "configure" => draft.set_group_configs("g", configs("consumer.")),
            "drop-topic" => draft.delete_topic(&draft.topic(command.names[0]).unwrap().clone()),
            _ => {
                for name in command.options.keys() {
                    match draft.topic(name).cloned() {
                        Some(topic) => draft.add_partitions(&topic, command.number(name, 0)),
                        None => _ = draft.create_topic(name, command.number(name, 0), Configs::new()),
                    }
                }
            }
        }
        self.metadata.send_replace(draft.into_image());
    }

    pub(super) fn consumer_heartbeat(&mut self, verb: &str, command: &Command) -> String {
        let request = self.consumer_request(verb, command);
        let heartbeat = Heartbeat { request, client_id: "client".to_owned(), client_host: "/127.0.0.1".to_owned() };
        let mut matches = None;
        let response = loop {
            match self.step(|machine, step| machine.consumer_heartbeat(&heartbeat, matches.as_ref(), step)) {
                Ok(response) => break response,
                Err(Refusal::Failed(error)) => return code(error.code),
                Err(Refusal::Unmatched(regex)) => assert!(matches.replace(self.find_matches(regex, command)).is_none()),
            }
        };
        let (epoch, assigned) = self.told.entry(command.names[0].to_owned()).or_default();
        (*epoch, self.generation) = (response.member_epoch, response.member_epoch);
        let mut shown = format!("epoch {epoch}");
        if let Some(assignment) = response.assignment {
            let image = self.metadata.borrow().clone();
            let name = |id: TopicId| image.topic_by_id(id).map_or("gone".to_owned(), |topic| topic.name.to_string());
            *assigned = places(assignment.topic_partitions.into_iter().map(|it| (name(it.topic_id), it.partitions)));
            shown += &format!(" [{}]", assigned.join(" "));
        }
        if !matches!(response.heartbeat_interval_ms, 0 | 5000) {
            shown += &format!(" again in {}ms", response.heartbeat_interval_ms);
        }
        shown
    }

    fn consumer_request(&self, verb: &str, command: &Command) -> ConsumerGroupHeartbeatRequest {
        let (epoch, assigned) = self.told.get(command.names[0]).cloned().unwrap_or_default();
        let given = |key| command.options.contains_key(key);
        let (epoch, owned) = match verb {
            "enter" => (0, Some(Vec::new())),
            "ack" => (epoch, Some(assigned)),
            "quit" => (-1, None),
            _ => (epoch, None),
        };
        let owned = given("owns").then(|| command.list("owns", "")).or(owned);
        let by_id = |text: &String| {
            let (topic, index) = place(text);
            TopicPartitions { topic_id: self.topic_id(&topic), partitions: vec![index] }
        };
        let names_topics = given("topics") || (verb == "enter" && !given("regex"));
        let has_timeout = verb == "enter" || given("rebalance");
        ConsumerGroupHeartbeatRequest {
            group_id: command.group(),
            member_id: command.names[0].to_owned(),
            member_epoch: command.number("epoch", epoch),
            instance_id: command.instance(),
            rack_id: None,
            rebalance_timeout_ms: if has_timeout { command.millis("rebalance", "60s") } else { -1 },
            subscribed_topic_names: names_topics.then(|| command.list("topics", "t")),
            subscribed_topic_regex: command.options.get("regex").map(|regex| regex.to_string()),
            server_assignor: command.options.get("assignor").map(|name| name.to_string()),
            topic_partitions: owned.map(|owned| owned.iter().map(by_id).collect()),
        }
    }

    fn find_matches(&self, regex: String, command: &Command) -> Matches {
        let image = self.metadata.borrow().clone();
        let found = patterns::select(&regex, image.topics().map(|it| &it.name), Duration::from_secs(600)).unwrap();
        let hidden = command.list("hidden", "");
        let topics = found.iter().map(|name| name.to_string()).filter(|name| !hidden.contains(name)).collect();
        Matches { regex, metadata_version: image.version(), topics }
    }

    /// The state and the epoch, then each member with its own.
    pub(super) fn show(&self, command: &Command) -> String {
        match self.machine.describe_consumers(&[command.group()]).remove(0) {
            Ok(group) => {
                let members =
                    group.members.iter().map(|member| format!("{}:{}", member.member_id, member.member_epoch));
                format!("{} {} [{}]", group.group_state, group.group_epoch, members.collect::<Vec<_>>().join(" "))
            }
            Err(error) => code(error),
        }
    }
}

fn places(topics: impl Iterator<Item = (String, Vec<i32>)>) -> Vec<String> {
    let each = topics.flat_map(|(topic, indexes)| indexes.into_iter().map(move |index| format!("{topic}/{index}")));
    let mut places: Vec<_> = each.collect();
    places.sort();
    places
}

pub(super) fn classic_owned(command: &Command) -> Vec<consumer_protocol_subscription::TopicPartition> {
    let owned = command.list("owns", "").into_iter().map(|text| place(&text));
    owned
        .map(|(topic, index)| consumer_protocol_subscription::TopicPartition { topic, partitions: vec![index] })
        .collect()
}

/// A share such as `t/0,t/1` as a consumer's leader sends it. A `+` at its end adds data of the assignor's own.
pub(super) fn classic_assignment(share: &str) -> Option<Bytes> {
    let assigned = share.contains('/').then_some(share)?.trim_end_matches('+').split(',').map(place);
    let assigned =
        assigned.map(|(topic, index)| consumer_protocol_assignment::TopicPartition { topic, partitions: vec![index] });
    let user_data = share.ends_with('+').then(|| Bytes::from("data"));
    Some(ConsumerProtocolAssignment { assigned_partitions: assigned.collect(), user_data }.encode_versioned(3).unwrap())
}

pub(super) fn show_classic_assignment(bytes: Bytes) -> String {
    let (assignment, _) = ConsumerProtocolAssignment::decode_versioned(bytes).unwrap();
    format!("[{}]", places(assignment.assigned_partitions.into_iter().map(|it| (it.topic, it.partitions))).join(" "))
}
