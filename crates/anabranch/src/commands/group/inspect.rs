//! Lists groups, and shows how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_client::TopicPartition;
use anabranch_client::admin::{Admin, OffsetQuery};

use crate::context::Context;
use crate::failure::Failure;
use crate::offsets::find_for_report;
use crate::output::{Sheet, Table, row};
use crate::selection::all_partitions;

const STATES: [&str; 7] =
    ["Stable", "Empty", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", "Dead"];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch group list
  anabranch group list --states empty")]
pub(crate) struct List {
    /// Only groups in these states
    #[arg(short, long, value_name = "STATE,...", value_delimiter = ',', value_parser = STATES, ignore_case = true)]
    states: Vec<String>,
}

impl List {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let mut groups = cx.admin().await?.list_groups().await?;
        if !self.states.is_empty() {
            let is_wanted = |state: &str| self.states.iter().any(|wanted| wanted.eq_ignore_ascii_case(state));
            groups.retain(|group| group.state.as_deref().is_none_or(is_wanted));
        }
        let rows = groups.iter().map(|group| row![group.coordinator.0, group.id, group.state, group.group_type]);
        cx.print(&Table::new(&["coordinator_id", "group", "state", "type"], rows))
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  anabranch group describe billing
  anabranch group describe billing --format json | jq '.[0].total_lag'")]
pub(crate) struct Describe {
    /// The groups
    #[arg(value_name = "GROUP", required = true)]
    groups: Vec<String>,
    /// Leave out the partitions and members
    #[arg(short = 's', long)]
    print_summary: bool,
}

impl Describe {
    pub(super) async fn run(self, cx: &Context) -> Result<(), Failure> {
        let admin = cx.admin().await?;
        let mut sheets = Vec::new();
        for group in &self.groups {
            sheets.push(self.sheet(&admin, group).await?);
        }
        cx.print(&sheets)
    }

    async fn sheet(&self, admin: &Admin, group: &str) -> Result<Sheet, Failure> {
        let info = admin.describe_group(group).await?;
        let committed = admin.group_offsets(group).await?;
        let assigned = info.members.iter().flat_map(|it| it.assignment.iter().flatten().map(move |key| (key, it)));
        let owners: BTreeMap<_, _> = assigned.collect();
        let mut partitions = BTreeSet::from_iter(committed.keys().chain(owners.keys().copied()).cloned());
        // A partition in which nothing is committed yet has lag too.
        let topics = BTreeSet::from_iter(committed.keys().map(TopicPartition::topic));
        let described = admin.list_topics().await?;
        partitions.extend(described.iter().filter(|topic| topics.contains(&*topic.name)).flat_map(all_partitions));
        let partitions = Vec::from_iter(partitions);
        let starts = find_for_report(admin, &partitions, OffsetQuery::Earliest).await;
        let ends = find_for_report(admin, &Vec::from_iter(starts.keys().cloned()), OffsetQuery::Latest).await;

        let (mut rows, mut total_lag) = (Vec::new(), Some(0_i64));
        for partition in &partitions {
            let current = committed.get(partition).map(|committed| committed.offset.0);
            let [start, end] = [&starts, &ends].map(|offsets| offsets.get(partition).map(|offset| offset.0));
            // What is left to read: deleted records are not, and with no commit all the others are.
            let lag = start.zip(end).map(|(start, end)| end.saturating_sub(current.unwrap_or(start).max(start)).max(0));
            total_lag = total_lag.zip(lag).map(|(total, lag)| total.saturating_add(lag));
            let owner = owners.get(partition).map(|member| &member.id);
            rows.push(row![partition.topic(), partition.partition(), current, start, end, lag, owner]);
        }
        let sheet = Sheet::default()
            .field("group", group)
            .field("coordinator_id", info.coordinator.0)
            .field("state", &*info.state)
            .field("type", &*info.group_type)
            .field("balancer", Some(&*info.assignor).filter(|name| !name.is_empty()))
            .field("member_count", info.members.len())
            .field("total_lag", total_lag);
        if self.print_summary {
            return Ok(sheet);
        }
        let columns =
            ["topic", "partition", "current_offset", "log_start_offset", "log_end_offset", "lag", "member_id"];
        let members = info.members.iter().map(|member| {
            row![member.id, member.instance_id, member.client_id, member.host, member.assignment.as_ref().map(Vec::len)]
        });
        let members = Table::new(&["member_id", "instance_id", "client_id", "host", "partition_count"], members);
        Ok(sheet.table("partitions", Table::new(&columns, rows)).table("members", members))
    }
}
