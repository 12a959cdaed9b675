//! Plays lines of `command => outcome` against a [`GroupMachine`], on a clock that moves only when told to.
//!
//! A command is a verb, then names, then `key=value` options. The outcome lists the answers that it released, to
//! earlier requests too, or is `nothing`. A line without an outcome only sets the scene.
//!
//! `join a` is a first join, which gives the id `a`; `knock a` is one that gets `MEMBER_ID_REQUIRED`; `rejoin a` states
//! the id. Requests carry the last generation that anyone was told. Sessions last 45 s and rebalances 60 s.
//! [`consumer_commands`](super::consumer_commands) has the verbs of the consumer protocol.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use anabranch_protocol::messages::leave_group_request::MemberIdentity;
use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use anabranch_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use anabranch_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use anabranch_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, OffsetCommitRequest,
    SyncGroupRequest, SyncGroupResponse,
};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Message, Offset, ProducerId, TopicId, Uuid};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::watch;

use super::consumer_commands::{classic_assignment, classic_owned, show_classic_assignment};
use crate::config::Settings;
use crate::coordinator::{Now, Part, Record as _, Reply, Responder, Room, StateMachine};
use crate::groups::machine::GroupMachine;
use crate::groups::record::Record;
use crate::groups::{Join, Rules, Step};
use crate::lane::{Incarnation, Verified};
use crate::metadata::{Draft, Image};

pub(super) fn check(transcript: &str) {
    let mut stage = Stage::new();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.split_once("=>") {
            Some((command, expected)) => assert_eq!(stage.play(command), expected.trim(), "at `{line}`"),
            None => drop(stage.play(line)),
        }
    }
}

/// Plays `transcript` on a stable first generation of `a` and `b`, which `a` leads.
pub(super) fn check_with_two_members(transcript: &str) {
    check(&format!("join a\n join b\n advance 6s\n sync a a=left b=right\n sync b => b gets right\n {transcript}"));
}

pub(super) struct Command<'a> {
    pub(super) names: Vec<&'a str>,
    pub(super) options: BTreeMap<&'a str, &'a str>,
}

impl Command<'_> {
    pub(super) fn text(&self, key: &str, default: &str) -> String {
        expand(self.options.get(key).unwrap_or(&default))
    }

    pub(super) fn list(&self, key: &str, default: &str) -> Vec<String> {
        self.text(key, default).split(',').filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub(super) fn number(&self, key: &str, default: i32) -> i32 {
        self.options.get(key).map_or(default, |number| number.parse().unwrap())
    }

    pub(super) fn millis(&self, key: &str, default: &str) -> i32 {
        duration(&self.text(key, default)).as_millis().try_into().unwrap()
    }

    pub(super) fn group(&self) -> String {
        self.text("group", "g")
    }

    pub(super) fn instance(&self) -> Option<String> {
        self.options.get("instance").map(|instance| instance.to_string())
    }
}

/// `x*3` stands for `xxx`.
fn expand(text: &str) -> String {
    text.split_once('*').map_or(text.to_owned(), |(unit, count)| unit.repeat(count.parse().unwrap()))
}

fn duration(text: &str) -> Duration {
    let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    let units = BTreeMap::from([("ms", 1), ("s", 1000), ("m", 60_000), ("d", 86_400_000)]);
    Duration::from_millis(count.parse::<u64>().unwrap() * units[unit])
}

/// Reads `topic/partition`.
pub(super) fn place(text: &str) -> (String, i32) {
    text.split_once('/').map(|(topic, partition)| (topic.to_owned(), partition.parse().unwrap())).unwrap()
}

pub(super) fn code(error: ErrorCode) -> String {
    if error == ErrorCode::NONE { "ok".to_owned() } else { format!("{error:?}") }
}

fn codes(result: Result<Vec<ErrorCode>, ErrorCode>) -> Vec<String> {
    result.unwrap_or_else(|error| vec![error]).into_iter().map(code).collect()
}

enum Waiting {
    Join(Reply<JoinGroupResponse>),
    Sync(Reply<SyncGroupResponse>),
}

pub(super) struct Stage {
    pub(super) machine: GroupMachine,
    rules: Rules,
    room: Room,
    now: Now,
    pub(super) log: Vec<(Bytes, Option<Bytes>)>,
    /// The producers of the records of `log` that are transactional, by position. `Some` outcome makes one a marker.
    transactional: BTreeMap<usize, (ProducerId, Option<bool>)>,
    waiting: Vec<(String, Waiting)>,
    pub(super) generation: i32,
    pub(super) metadata: watch::Sender<Arc<Image>>,
    /// The epoch and the partitions that each member of a consumer group was last told.
    pub(super) told: BTreeMap<String, (i32, Vec<String>)>,
    /// How often each topic has been replaced, which makes its id.
    incarnations: BTreeMap<String, u128>,
}

impl Stage {
    pub(super) fn new() -> Self {
        let metadata = watch::Sender::new(Draft::blank(Settings::default()).into_image());
        let rules = Rules {
            metadata: metadata.subscribe(),
            initial_rebalance_delay: Duration::from_secs(3),
            session_timeouts_ms: 6000..=1_800_000,
            members_max: usize::MAX,
            offset_metadata_len_max: 4096,
            offset_retention_ms: duration("7d").as_millis().try_into().unwrap(),
        };
        let mut stage = Self {
            machine: GroupMachine::new(rules.clone()),
            rules,
            room: Room::ForNewEntries,
            now: Now { instant: Instant::now(), unix_ms: 1_000_000 },
            log: Vec::new(),
            transactional: BTreeMap::new(),
            waiting: Vec::new(),
            generation: 0,
            metadata,
            told: BTreeMap::new(),
            incarnations: BTreeMap::new(),
        };
        stage.restart();
        stage
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn play(&mut self, line: &str) -> String {
        let mut words = line.split_whitespace();
        let verb = words.next().unwrap();
        let (options, names): (Vec<_>, _) = words.partition(|word| word.contains('='));
        let command = Command { names, options: options.iter().filter_map(|option| option.split_once('=')).collect() };
        let mut outcome = match verb {
            "heartbeat" => vec![self.heartbeat(&command)],
            "enter" | "beat" | "ack" | "quit" => vec![self.consumer_heartbeat(verb, &command)],
            "show" => vec![self.show(&command)],
            "leave" => self.leave(&command),
            "commit" => self.commit(&command),
            "fetch" => self.fetch(&command),
            "unstable" => self.unstable(&command),
            "delete-offsets" => self.delete_offsets(&command),
            "delete-group" => vec![code(self.step(|machine, step| machine.delete_group(&command.group(), step)))],
            "describe" => vec![self.describe(&command)],
            "list" => self.list(&command),
            _ => {
                self.act(verb, &command);
                Vec::new()
            }
        };
        self.advance(Duration::ZERO);
        outcome.extend(self.released_answers());
        if outcome.is_empty() { "nothing".to_owned() } else { outcome.join("; ") }
    }

    /// Runs a command that has no answer of its own, or whose answer may wait.
    fn act(&mut self, verb: &str, command: &Command) {
        match (verb, &command.names[..]) {
            ("join" | "knock" | "rejoin", _) => self.join(verb, command),
            ("sync", _) => self.sync(command),
            ("advance", [time]) => self.advance(duration(time)),
            ("end-transaction", [outcome]) => {
                let (producer, commits) = (ProducerId(command.number("producer", -1).into()), *outcome == "commit");
                self.transactional.insert(self.log.len(), (producer, Some(commits)));
                self.log.push(Default::default());
                self.machine.replay_marker(producer, commits);
            }
            ("topic" | "drop-topic" | "set" | "configure", _) => self.change_metadata(verb, command),
            ("expire", []) => self.step(|machine, step| machine.expire(step)),
            ("replace-topic", [topic]) => *self.incarnations.entry(topic.to_string()).or_default() += 1,
            ("forget-topic", [topic]) => {
                let id = self.topic_id(topic);
                let is_deleted =
                    |name: &str, stored: Option<TopicId>| name == *topic && stored.is_none_or(|it| it == id);
                self.step(|machine, step| machine.forget_topics(is_deleted, step));
            }
            ("room", ["for-growth"]) => self.room = Room::ForGrowth,
            ("room", ["none"]) => self.room = Room::None,
            ("restart", []) => {
                self.rules.members_max = command.number("max-size", i32::MAX).try_into().unwrap();
                self.rules.initial_rebalance_delay = duration(&command.text("delay", "3s"));
                self.restart();
            }
            _ => panic!("unknown command `{verb}`"),
        }
    }

    pub(super) fn step<T>(&mut self, operation: impl FnOnce(&mut GroupMachine, &mut Step) -> T) -> T {
        let mut step = Step::new(self.now, self.room);
        let result = operation(&mut self.machine, &mut step);
        let part = step.part;
        let (records, answers) = step.finish();
        for record in records {
            self.log.push(record.encode().unwrap());
            if let Some(Part::Writes(producer, _)) = part {
                self.transactional.insert(self.log.len() - 1, (producer.id, None));
                self.machine.replay_pending(producer.id, record);
            } else {
                self.machine.replay(record);
            }
        }
        answers.into_iter().for_each(|answer| answer.release(Ok(())));
        result
    }

    fn restart(&mut self) {
        self.machine = GroupMachine::new(self.rules.clone());
        for (position, (key, value)) in self.log.iter().enumerate() {
            let record = || Record::decode(key.clone(), value.clone()).unwrap().unwrap();
            match self.transactional.get(&position) {
                None => self.machine.replay(record()),
                Some(&(producer, None)) => self.machine.replay_pending(producer, record()),
                Some(&(producer, Some(commits))) => self.machine.replay_marker(producer, commits),
            }
        }
        self.step(GroupMachine::resume);
    }

    fn advance(&mut self, time: Duration) {
        let until = self.now.instant + time;
        while let Some(wake_at) = self.machine.wake_at().filter(|wake_at| *wake_at <= until) {
            self.set_clock(wake_at);
            self.step(GroupMachine::handle_timeout);
        }
        self.set_clock(until);
    }

    fn set_clock(&mut self, instant: Instant) {
        self.now.unix_ms += i64::try_from((instant - self.now.instant).as_millis()).unwrap();
        self.now.instant = instant;
    }

    pub(super) fn topic_id(&self, topic: &str) -> TopicId {
        let made_up = TopicId(Uuid::from_u128(1 + self.incarnations.get(topic).unwrap_or(&0)));
        self.metadata.borrow().topic(topic).map_or(made_up, |topic| topic.id)
    }

    fn released_answers(&mut self) -> Vec<String> {
        let mut answers = Vec::new();
        self.waiting.retain_mut(|(name, waiting)| {
            let answer = match waiting {
                Waiting::Join(reply) => reply.now_or_never().map(|reply| show_join(reply?, &mut self.generation)),
                Waiting::Sync(reply) => reply.now_or_never().map(|reply| show_sync(reply?)),
            };
            let Some(answer) = answer else { return true };
            answers.push(format!("{name} {}", answer.unwrap_or_else(code)));
            false
        });
        answers
    }

    fn join(&mut self, verb: &str, command: &Command) {
        let name = command.names[0].to_owned();
        let subscription = ConsumerProtocolSubscription {
            topics: command.list("topics", "t"),
            owned_partitions: classic_owned(command),
            ..Default::default()
        };
        let metadata = match command.options.get("metadata") {
            Some(text) => Bytes::from(expand(text)),
            None => subscription.encode_versioned(3).unwrap(),
        };
        let protocol = |name| JoinGroupRequestProtocol { name, metadata: metadata.clone() };
        let request = JoinGroupRequest {
            group_id: command.group(),
            session_timeout_ms: command.millis("session", "45s"),
            rebalance_timeout_ms: command.millis("rebalance", "60s"),
            member_id: if verb == "rejoin" { name.clone() } else { String::new() },
            group_instance_id: command.instance(),
            protocol_type: command.text("type", "consumer"),
            protocols: command.list("protocols", "range").into_iter().map(protocol).collect(),
            reason: None,
        };
        let join = Join {
            request,
            client_id: "client".to_owned(),
            client_host: "/127.0.0.1".to_owned(),
            fresh_member_id: name.clone(),
            can_retry_with_id: verb == "knock",
            can_skip_assignment: command.number("version", 9) >= 9,
        };
        let (responder, reply) = Responder::new();
        self.step(|machine, step| machine.join(join, responder, step));
        self.waiting.push((name, Waiting::Join(reply)));
    }

    /// Each option that is named after a member is its share.
    fn sync(&mut self, command: &Command) {
        let share = |(member_id, share): (&&str, &&str)| SyncGroupRequestAssignment {
            member_id: member_id.to_string(),
            assignment: classic_assignment(share).unwrap_or_else(|| expand(share).into()),
        };
        let request = SyncGroupRequest {
            group_id: command.group(),
            generation_id: command.number("generation", self.generation),
            member_id: command.names[0].to_owned(),
            group_instance_id: command.instance(),
            protocol_type: command.options.get("type").map(|name| name.to_string()),
            protocol_name: command.options.get("protocol").map(|name| name.to_string()),
            assignments: command.options.iter().map(share).collect(),
        };
        let (responder, reply) = Responder::new();
        self.step(|machine, step| machine.sync(&request, responder, step));
        self.waiting.push((request.member_id, Waiting::Sync(reply)));
    }

    fn heartbeat(&mut self, command: &Command) -> String {
        let request = HeartbeatRequest {
            group_id: command.group(),
            generation_id: command.number("generation", self.generation),
            member_id: command.names[0].to_owned(),
            group_instance_id: command.instance(),
        };
        code(self.step(|machine, step| machine.heartbeat(&request, step)).err().unwrap_or(ErrorCode::NONE))
    }

    fn leave(&mut self, command: &Command) -> Vec<String> {
        let names = if command.names.is_empty() { &[""] } else { &command.names[..] };
        let identity = |name: &&str| MemberIdentity {
            member_id: name.to_string(),
            group_instance_id: command.instance(),
            reason: None,
        };
        let leavers: Vec<_> = names.iter().map(identity).collect();
        codes(Ok(self.step(|machine, step| machine.leave(&command.group(), &leavers, step))))
    }

    /// `commit a t/0=5` commits as the member `a`, and `commit t/0=5` from outside the group.
    fn commit(&mut self, command: &Command) -> Vec<String> {
        let topics = command.options.iter().filter(|(key, _)| key.contains('/')).map(|(key, offset)| {
            let (name, partition_index) = place(key);
            let partition = OffsetCommitRequestPartition {
                partition_index,
                committed_offset: Offset(offset.parse().unwrap()),
                committed_leader_epoch: LeaderEpoch(command.number("epoch", -1)),
                committed_metadata: command.options.get("metadata").map(|text| expand(text)),
            };
            let partitions = vec![partition; command.number("times", 1).try_into().unwrap()];
            OffsetCommitRequestTopic { topic_id: self.topic_id(&name), name, partitions }
        });
        let member = command.names.first();
        let request = OffsetCommitRequest {
            group_id: command.group(),
            generation_id_or_member_epoch: command.number("generation", member.map_or(-1, |_| self.generation)),
            member_id: member.unwrap_or(&"").to_string(),
            group_instance_id: command.instance(),
            retention_time_ms: command.options.get("retention").map_or(-1, |_| command.millis("retention", "").into()),
            topics: topics.collect(),
        };
        let producer = ProducerId(command.number("producer", -1).into()).known();
        codes(self.step(|machine, step| {
            step.part = producer.map(|id| Part::Writes(Incarnation { id, epoch: 0 }, Verified::default()));
            machine.commit(request, command.number("version", 9) >= 9, step)
        }))
    }

    /// Those of the named partitions that a stable fetch is refused.
    fn unstable(&self, command: &Command) -> Vec<String> {
        let is_refused = |named: &&&str| {
            let (name, index) = place(named);
            let topic = OffsetFetchRequestTopics { name, topic_id: TopicId::NONE, partition_indexes: vec![index] };
            let request =
                OffsetFetchRequestGroup { group_id: command.group(), topics: Some(vec![topic]), ..Default::default() };
            let topics = self.machine.fetch_stable(vec![request], |topic| self.topic_id(topic)).remove(0).unwrap();
            topics[0].partitions[0].error_code == ErrorCode::UNSTABLE_OFFSET_COMMIT
        };
        command.names.iter().filter(is_refused).map(|named| named.to_string()).collect()
    }

    /// Fetches the named partitions, or all.
    fn fetch(&mut self, command: &Command) -> Vec<String> {
        let topics = command.names.iter().map(|name| place(name)).map(|(name, index)| OffsetFetchRequestTopics {
            topic_id: TopicId::NONE,
            name,
            partition_indexes: vec![index; command.number("times", 1).try_into().unwrap()],
        });
        let topics = (!command.names.is_empty()).then(|| topics.collect());
        let (member_id, member_epoch) =
            (command.options.get("as").map(|id| id.to_string()), command.number("generation", -1));
        let request = OffsetFetchRequestGroup { group_id: command.group(), member_id, member_epoch, topics };
        let topics = match self.machine.fetch(vec![request], |topic| self.topic_id(topic)).remove(0) {
            Ok(topics) => topics,
            Err(error) => return vec![code(error)],
        };
        let mut shown = Vec::new();
        for topic in topics {
            for partition in topic.partitions {
                let place = format!("{}/{}={}", topic.name, partition.partition_index, partition.committed_offset);
                let epoch = partition.committed_leader_epoch.known().map(|epoch| format!(" epoch={epoch}"));
                let metadata =
                    partition.metadata.filter(|text| !text.is_empty()).map(|text| format!(" metadata={text}"));
                shown.push(place + &epoch.unwrap_or_default() + &metadata.unwrap_or_default());
            }
        }
        shown
    }

    fn delete_offsets(&mut self, command: &Command) -> Vec<String> {
        let topic = |(name, partition_index)| OffsetDeleteRequestTopic {
            name,
            partitions: vec![OffsetDeleteRequestPartition { partition_index }],
        };
        let topics: Vec<_> = command.names.iter().map(|name| place(name)).map(topic).collect();
        codes(self.step(|machine, step| machine.delete_offsets(&command.group(), &topics, step)))
    }

    fn describe(&self, command: &Command) -> String {
        let group = match self.machine.describe(&[command.group()]).remove(0) {
            Ok(group) => group,
            Err(error) => return code(error),
        };
        let members: Vec<_> = group.members.iter().map(|member| member.member_id.as_str()).collect();
        let shown = format!("{} {} [{}]", group.group_state, group.protocol_data, members.join(" "));
        shown.replace("  ", " ")
    }

    fn list(&self, command: &Command) -> Vec<String> {
        let groups = self.machine.list(&command.list("states", ""), &command.list("types", ""));
        groups.into_iter().map(|group| format!("{} {}", group.group_id, group.group_state)).collect()
    }
}

fn show_join(response: JoinGroupResponse, last_generation: &mut i32) -> Result<String, ErrorCode> {
    if response.error_code != ErrorCode::NONE {
        return Err(response.error_code);
    }
    *last_generation = response.generation_id;
    let members: Vec<_> = response.members.iter().map(|member| member.member_id.as_str()).collect();
    let role = if response.leader == response.member_id {
        format!("leads [{}]", members.join(" "))
    } else if response.leader.is_empty() {
        "joins".to_owned()
    } else {
        assert!(members.is_empty(), "only the leader learns of the members");
        format!("follows {}", response.leader)
    };
    let protocol = response.protocol_name.filter(|name| name != "range").map(|name| format!(" by {name}"));
    let skip = if response.skip_assignment { " without assigning" } else { "" };
    Ok(format!("{role} in {}{}{skip}", response.generation_id, protocol.unwrap_or_default()))
}

fn show_sync(response: SyncGroupResponse) -> Result<String, ErrorCode> {
    match response.error_code {
        ErrorCode::NONE if response.assignment.is_empty() => Ok("gets nothing".to_owned()),
        ErrorCode::NONE if response.assignment[0] == 0 => {
            Ok(format!("gets {}", show_classic_assignment(response.assignment)))
        }
        ErrorCode::NONE => Ok(format!("gets {}", String::from_utf8_lossy(&response.assignment))),
        error => Err(error),
    }
}
