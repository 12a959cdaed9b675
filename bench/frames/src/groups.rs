//! Commits offsets for many groups without members, one group after another on each connection.
//!
//! **Invariant:** a group must afterwards have the offsets that were last acknowledged.

use anabranch_protocol::Offset;
use anabranch_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use anabranch_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use anabranch_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest, OffsetFetchRequest};
use anyhow::{Result, ensure};

use crate::connection::Connection;
use crate::topic::{Topic, only};
use crate::window::{self, Meter, Window};

/// Enough groups to meet every partition of the offsets topic.
const SAMPLE_GROUPS: usize = 500;

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    window: Window,
    #[arg(long)]
    groups: usize,
}

struct Committer {
    connection: Connection,
    /// Each group with its last offset.
    groups: Vec<(Group, Offset)>,
    turn: usize,
}

impl Load {
    pub fn run(&self, topic: &Topic) -> Result<()> {
        ensure!(self.groups >= self.window.connections(), "there are more connections than groups");
        let mut committers = self.window.clients(|index| {
            let numbers = (index..self.groups).step_by(self.window.connections());
            let groups = numbers.map(|number| (Group::new(topic, number), Offset(0))).collect();
            Ok(Committer { connection: coordinator(topic)?, groups, turn: 0 })
        })?;
        window::finish(&mut committers, |committer: &mut Committer, _: &Meter| {
            (0..committer.groups.len()).try_for_each(|_| committer.commit_next(topic))
        })?;
        self.window.measure(&mut committers, |committer: &mut Committer, meter: &Meter| {
            while meter.is_open() {
                committer.commit_next(topic)?;
                meter.add(0);
            }
            Ok(())
        })?;
        window::finish(&mut committers, |Committer { connection, groups, .. }: &mut Committer, _: &Meter| {
            let each = |offset: Offset| vec![offset; topic.partitions as usize];
            groups.iter().try_for_each(|(group, offset)| group.check(connection, topic, &each(*offset)))
        })?;
        Ok(())
    }
}

impl Committer {
    fn commit_next(&mut self, topic: &Topic) -> Result<()> {
        self.turn = (self.turn + 1) % self.groups.len();
        let (group, offset) = &mut self.groups[self.turn];
        *offset = offset.next();
        self.connection.insist(&group.commit(topic, &vec![*offset; topic.partitions as usize])).map(drop)
    }
}

/// Waits until the first groups of a [`Load`] have their offsets again.
pub fn await_loaded(topic: &Topic) -> Result<()> {
    let mut connection = coordinator(topic)?;
    for number in 0..SAMPLE_GROUPS {
        let offsets = Group::new(topic, number).committed(&mut connection, topic)?;
        ensure!(offsets.iter().all(|offset| offset.0 > 0), "group {number} has lost its offsets");
    }
    Ok(())
}

/// A connection to the one broker, once it has made its offsets topic.
pub fn coordinator(topic: &Topic) -> Result<Connection> {
    let mut connection = topic.connect()?;
    connection.insist(&FindCoordinatorRequest { key: topic.name.clone(), ..Default::default() })?;
    Ok(connection)
}

pub struct Group(String);

impl Group {
    pub fn new(topic: &Topic, number: usize) -> Self {
        Self(format!("{}-{number}", topic.name))
    }

    /// Gives each partition the offset at its index.
    pub fn commit(&self, topic: &Topic, offsets: &[Offset]) -> OffsetCommitRequest {
        let partitions = (0..).zip(offsets).map(|(partition_index, &committed_offset)| OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            ..Default::default()
        });
        let (name, partitions) = (topic.name.clone(), partitions.collect());
        let topics = vec![OffsetCommitRequestTopic { name, partitions, ..Default::default() }];
        OffsetCommitRequest { group_id: self.0.clone(), topics, ..Default::default() }
    }

    pub fn check(&self, connection: &mut Connection, topic: &Topic, offsets: &[Offset]) -> Result<()> {
        ensure!(self.committed(connection, topic)? == offsets, "{} lacks the offsets that it committed", self.0);
        Ok(())
    }

    fn committed(&self, connection: &mut Connection, topic: &Topic) -> Result<Vec<Offset>> {
        let partition_indexes = (0..topic.partitions).collect();
        let topics = Some(vec![OffsetFetchRequestTopic { name: topic.name.clone(), partition_indexes }]);
        let request = OffsetFetchRequest { group_id: self.0.clone(), topics, ..Default::default() };
        let mut partitions = only(connection.insist(&request)?.topics)?.partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        Ok(partitions.iter().map(|partition| partition.committed_offset).collect())
    }
}
