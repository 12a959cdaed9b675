//! The tasks of a shadow link that copy groups' offsets, ACLs and roles.

use anabranch_client::admin::{Acl, AclFilter, Admin, CommittedOffset, OffsetQuery, Operation, ResourceType};
use anabranch_client::{Client, TopicPartition};
use anabranch_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use anabranch_protocol::messages::{JoinGroupRequest, LeaveGroupRequest};
use anabranch_protocol::{ErrorCode, LeaderEpoch, Offset};
use serde_json::{Value, json};

use crate::authorization::AUTHORIZER;
use crate::harness::{TestBroker, eventually};
use crate::shadow_rig::{FOR_EVER, LINK, Pair, admin, await_status, create_link, http, link_file, plain, says, topic};
use crate::test_cluster::TestCluster;

const GROUPS: &str = "consumer_offset_sync_options: {interval: 20ms, \
    group_filters: [{name: '*'}, {pattern_type: prefix, filter_type: exclude, name: local}]}\n";
const ACCESS: &str = "security_sync_options: {interval: 20ms, acl_filters: [{resource_filter: {resource_type: topic}}]}\n\
    role_sync_options: {interval: 20ms, role_name_filters: [{pattern_type: prefix, name: app-}]}\n";
const ENFORCING: &[(&str, &str)] = &[AUTHORIZER, ("super.users", "User:ANONYMOUS")];

fn task<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["tasks"].as_array().into_iter().flatten().find(|task| task["name"] == name).unwrap_or(&Value::Null)
}

impl Pair {
    /// Creates the link with POST, or updates it with PUT.
    async fn link_tasks(&self, method: &str, client: &str, tasks: &str) {
        let body = json!({ "config": link_file(self.proxy.address, client, "") + tasks });
        let (code, answer) = self.call(method, if method == "PUT" { LINK } else { "/v1/shadow-links" }, body).await;
        assert!(code < 300, "{answer}");
    }

    /// Waits until a round that began after this call has succeeded, and gives its notes.
    async fn synced(&self, name: &str) -> Value {
        let mut last = self.until("it answers", |_| true).await;
        for _ in 0..2 {
            let time = |status: &Value| task(status, name)["last_success_ms"].as_i64();
            last = self.until("one more round", |now| time(now) > time(&last)).await;
        }
        task(&last, name)["notes"].clone()
    }

    async fn task_is(&self, name: &str, state: &str, words: &str) {
        let holds = |status: &Value| task(status, name)["state"] == state && says(&task(status, name)["reason"], words);
        self.until(&format!("{name} is {state}: {words}"), holds).await;
    }
}

async fn commit(admin: &Admin, group: &str, topic: &str, offset: i64) {
    let mut committed = CommittedOffset::from(Offset(offset));
    (committed.leader_epoch, committed.metadata) = (Some(LeaderEpoch(9)), "kept".into());
    admin.alter_group_offsets(group, [(TopicPartition::new(topic, 0), committed)]).await.unwrap();
}

async fn committed(admin: &Admin, group: &str, topic: &str) -> Option<i64> {
    admin.group_offsets(group).await.unwrap().get(&TopicPartition::new(topic, 0)).map(|it| it.offset.0)
}

async fn offsets_written(admin: &Admin) -> i64 {
    let count = admin.describe_topic("__consumer_offsets").await.unwrap().partitions.len() as i32;
    let all = (0..count).map(|index| TopicPartition::new("__consumer_offsets", index));
    admin.list_offsets(all, OffsetQuery::Latest).await.into_values().map(|it| it.unwrap().unwrap().offset.0).sum()
}

#[tokio::test]
async fn group_offsets_are_clamped_spare_a_live_group_and_stop_for_a_topic_at_its_failover() {
    let pair = Pair::start_with(&[], &[("group.initial.rebalance.delay.ms", "0")]).await;
    let (source, shadow) = (admin(&pair.source).await, admin(&pair.shadow).await);
    let (mut writer, large) = (pair.source.connect().await, "x".repeat(10_000));
    writer.make_topic("t", &[FOR_EVER]).await;
    for _ in 0..5 {
        writer.write("t", &[&large]).await;
    }
    commit(&source, "g", "t", 3).await;
    // The first batch takes more than half an hour to pay for.
    pair.link_tasks("POST", "max_bytes_per_second: 10", GROUPS).await;
    pair.copied("t", 1).await;
    pair.synced("offsets").await;
    assert_eq!(committed(&shadow, "g", "t").await, Some(1));
    pair.link_tasks("PUT", "", GROUPS).await;
    pair.copied("t", 5).await;
    pair.synced("offsets").await;
    assert_eq!(committed(&shadow, "g", "t").await, Some(3));

    let join = JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 600_000,
        protocol_type: "test".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "any".into(), ..Default::default() }],
        ..Default::default()
    };
    let mut member = pair.shadow.connect().await;
    let member_id = member.ask_at(3, join).await.member_id;
    commit(&source, "g", "t", 4).await;
    assert!(says(&pair.synced("offsets").await[0], "\"g\" is in use here"));
    assert_eq!(committed(&shadow, "g", "t").await, Some(3));
    let left = member.ask_at(2, LeaveGroupRequest { group_id: "g".into(), member_id, ..Default::default() }).await;
    assert_eq!(left.error_code, ErrorCode::NONE);
    assert_eq!(pair.synced("offsets").await, json!([]));
    assert_eq!(committed(&shadow, "g", "t").await, Some(4));

    writer.make_topic("u", &[FOR_EVER]).await;
    writer.write("u", &["a"]).await;
    pair.copied("u", 1).await;
    pair.cut();
    pair.act("failover", json!({"topics": ["t"]})).await;
    commit(&shadow, "g", "t", 5).await;
    pair.mend();
    commit(&source, "g", "u", 1).await;
    pair.synced("offsets").await;
    assert_eq!((committed(&shadow, "g", "t").await, committed(&shadow, "g", "u").await), (Some(5), Some(1)));
}

#[tokio::test]
async fn offsets_follow_the_filters_lose_their_epochs_and_are_written_only_when_they_change() {
    let pair = Pair::start().await;
    let (source, shadow, mut writer) =
        (admin(&pair.source).await, admin(&pair.shadow).await, pair.source.connect().await);
    writer.make_topic("t", &[FOR_EVER]).await;
    writer.write("t", &["a", "b", "c"]).await;
    source.delete_records(&TopicPartition::new("t", 0), Offset(1)).await.unwrap();
    for (group, offset) in [("g", 3), ("local", 3), ("slow", 0)] {
        commit(&source, group, "t", offset).await;
    }
    pair.link_tasks("POST", "", GROUPS).await;
    pair.copied("t", 3).await;
    assert!(says(&pair.synced("offsets").await[0], "\"slow\" has yet to read"));
    let (_, copied) = shadow.group_offsets("g").await.unwrap().pop_first().unwrap();
    assert_eq!((copied.offset, copied.leader_epoch, &*copied.metadata), (Offset(3), None, "kept"));
    assert_eq!((committed(&shadow, "local", "t").await, committed(&shadow, "slow", "t").await), (None, Some(1)));

    let written = offsets_written(&shadow).await;
    commit(&source, "g", "t", 2).await;
    source.delete_group("slow").await.unwrap();
    pair.synced("offsets").await;
    pair.synced("offsets").await;
    assert_eq!(offsets_written(&shadow).await, written + 1);
    assert_eq!((committed(&shadow, "g", "t").await, committed(&shadow, "slow", "t").await), (Some(2), Some(1)));
}

#[tokio::test]
async fn a_promotion_runs_each_task_once_more_and_waits_until_offsets_are_decided_and_stored() {
    let pair = Pair::start_with(&[], &[("offset.metadata.max.bytes", "1")]).await;
    let (source, shadow, mut writer) =
        (admin(&pair.source).await, admin(&pair.shadow).await, pair.source.connect().await);
    writer.make_topic("t", &[FOR_EVER]).await;
    writer.write("t", &["a", "b"]).await;
    pair.link_tasks("POST", "", &[GROUPS, ACCESS].concat().replace("20ms", "24h")).await;
    pair.copied("t", 2).await;
    let has_run = |status: &Value, name| task(status, name)["last_success_ms"].is_number();
    pair.until("the first rounds", |it| has_run(it, "offsets") && has_run(it, "roles")).await;
    change_role(&pair.source, "app-late", "add", "alice").await;
    commit(&source, "g", "t", 1).await;
    let mut open = writer.transactor("open").await;
    writer.commit_in(&open, "g", "t", 0).await;
    let mend = async {
        pair.until("it waits for the transaction", |it| says(&it["topics"][0]["reason"], "holds an offset")).await;
        writer.end(&mut open, false).await;
        pair.task_is("offsets", "FAULTED", "OFFSET_METADATA_TOO_LARGE").await;
        pair.until("it says why it waits", |it| says(&it["topics"][0]["reason"], "the last sync of offsets")).await;
        source.alter_group_offsets("g", [(TopicPartition::new("t", 0), Offset(2))]).await.unwrap();
    };
    tokio::join!(pair.act("promote", json!({"all": true})), mend);
    pair.until("promoted", |it| it["topics"][0]["state"] == "PROMOTED").await;
    assert_eq!(committed(&shadow, "g", "t").await, Some(2));
    assert_eq!(roles(&pair.shadow).await, ["app-late [User(alice)]"]);
}

#[tokio::test]
async fn a_new_link_does_not_wait_an_interval_to_copy_offsets() {
    let pair = Pair::start().await;
    let (shadow, mut writer) = (admin(&pair.shadow).await, pair.source.connect().await);
    writer.make_topic("t", &[FOR_EVER]).await;
    writer.write("t", &["a", "b"]).await;
    commit(&admin(&pair.source).await, "g", "t", 2).await;
    pair.link_tasks("POST", "", &GROUPS.replace("20ms", "24h")).await;
    eventually("its offset is here", async || committed(&shadow, "g", "t").await == Some(2)).await;
}

#[tokio::test]
async fn offsets_and_verify_reach_every_node_of_a_cluster() {
    let (source, cluster) = tokio::join!(TestBroker::start(), TestCluster::start(3));
    let (groups, mut writer) = (Vec::from_iter((0..12).map(|n| format!("g{n}"))), source.connect().await);
    writer.make_topic("t", &[FOR_EVER]).await;
    writer.write("t", &["a", "b"]).await;
    for group in &groups {
        commit(&admin(&source).await, group, "t", 2).await;
    }
    let address = cluster.broker(0).admin_addr();
    create_link(address, link_file(source.broker.kafka_addr(), "", "") + GROUPS).await;
    await_status(address, "it is copied", |it| it["topics"][0]["partitions"][0]["log_end_offset"] == 2).await;
    let shadow = Client::connect(&cluster.broker(0).kafka_addr().to_string()).await.unwrap().admin();
    for group in &groups {
        eventually("its offset is here", async || committed(&shadow, group, "t").await == Some(2)).await;
    }
    eventually("the groups have several coordinators", async || {
        let listed = shadow.list_groups().await.unwrap();
        listed.iter().any(|group| group.coordinator != listed[0].coordinator)
    })
    .await;
    for id in 0..3 {
        let (address, path) = (cluster.broker(id).admin_addr(), format!("{LINK}/verify"));
        let verify = || http(address, "POST", &path, json!({"topic": "t", "partition": 0}));
        eventually("this node has it verified", async || verify().await.1["equal_records"] == 2).await;
    }
}

fn reader(name: &str) -> Acl {
    Acl::allow(format!("User:{name}"), Operation::Read, ResourceType::Topic, "t")
}

async fn principals(admin: &Admin) -> Vec<String> {
    let acls = admin.describe_acls(&AclFilter::all()).await.unwrap();
    acls.into_iter().map(|acl| acl.principal.replace("User:", "")).collect()
}

async fn revoke(admin: &Admin, names: &[&str]) {
    let filters: Vec<_> = names.iter().map(|name| AclFilter::of_principal(format!("User:{name}"))).collect();
    assert_eq!(admin.delete_acls(&filters).await.unwrap().len(), names.len());
}

async fn change_role(broker: &TestBroker, role: &str, change: &str, user: &str) {
    let (path, members) = (format!("/v1/security/roles/{role}/members?create=true"), [user]);
    let body = json!({ change: members.map(|name| json!({"name": name, "principal_type": "User"})) });
    assert_eq!(http(broker.broker.admin_addr(), "POST", &path, body).await.0, 200);
}

async fn roles(broker: &TestBroker) -> Vec<String> {
    let roles = admin(broker).await.describe_roles(&[]).await.unwrap();
    roles.into_iter().map(|role| format!("{} {:?}", role.name, role.members).replace('"', "")).collect()
}

#[tokio::test]
async fn acls_follow_the_filters_and_only_those_that_the_link_made_are_deleted() {
    let pair = Pair::start_with(ENFORCING, ENFORCING).await;
    let (source, shadow) = (admin(&pair.source).await, admin(&pair.shadow).await);
    let outside = Acl::allow("User:outside", Operation::Read, ResourceType::Group, "g");
    source.create_acls(&[reader("both"), reader("made"), reader("stays"), outside]).await.unwrap();
    shadow.create_acls(&[reader("both"), reader("local")]).await.unwrap();
    let user = json!({"username": "stays", "password": "p", "algorithm": "SCRAM-SHA-256"});
    assert_eq!(pair.call("POST", "/v1/security/users", user).await.0, 200);
    pair.link_tasks("POST", "", ACCESS).await;
    assert_eq!(pair.synced("acls").await, json!(["User:both has no login here", "User:made has no login here"]));
    assert_eq!(principals(&shadow).await, ["both", "local", "made", "stays"]);

    let pair = pair.restart_shadow().await;
    let shadow = admin(&pair.shadow).await;
    revoke(&source, &["both", "made"]).await;
    pair.synced("acls").await;
    assert_eq!(principals(&shadow).await, ["both", "local", "stays"]);

    // Neither an ACL that was made again by hand, nor that of an earlier link of this name, is the link's.
    shadow.create_acls(&[reader("made")]).await.unwrap();
    pair.synced("acls").await;
    assert_eq!(pair.call("DELETE", LINK, Value::Null).await.0, 204);
    revoke(&source, &["stays"]).await;
    pair.link_tasks("POST", "", ACCESS).await;
    pair.synced("acls").await;
    assert_eq!(principals(&shadow).await, ["both", "local", "made", "stays"]);
}

#[tokio::test]
async fn roles_inside_the_filters_are_mirrored_in_full_and_others_are_untouched() {
    let pair = Pair::start().await;
    for (role, user) in [("app-a", "alice"), ("app-b", "alice"), ("theirs", "alice")] {
        change_role(&pair.source, role, "add", user).await;
    }
    for role in ["app-a", "app-stale", "ours"] {
        change_role(&pair.shadow, role, "add", "bob").await;
    }
    pair.link_tasks("POST", "", ACCESS).await;
    assert_eq!(pair.synced("roles").await, json!(["User:alice has no login here"]));
    assert_eq!(roles(&pair.shadow).await, ["app-a [User(alice)]", "app-b [User(alice)]", "ours [User(bob)]"]);

    change_role(&pair.source, "app-a", "remove", "alice").await;
    http(pair.source.broker.admin_addr(), "DELETE", "/v1/security/roles/app-b", Value::Null).await;
    pair.synced("roles").await;
    assert_eq!(roles(&pair.shadow).await, ["app-a []", "ours [User(bob)]"]);
}

#[tokio::test]
async fn two_links_leave_each_others_topics_and_roles_alone_and_one_fails_over_while_the_other_copies() {
    let (pair, second) = tokio::join!(Pair::start(), TestBroker::start());
    let (mut one, mut two) = (pair.source.connect().await, second.connect().await);
    one.make_topic("t", &[FOR_EVER]).await;
    one.write("t", &["first's"]).await;
    for name in ["t", "u"] {
        two.make_topic(name, &[FOR_EVER]).await;
        two.write(name, &["second's"]).await;
    }
    for (source, role, user) in [
        (&pair.source, "app-both", "alice"),
        (&pair.source, "app-one", "alice"),
        (&second, "app-both", "bob"),
        (&second, "app-two", "bob"),
    ] {
        change_role(source, role, "add", user).await;
    }
    pair.link_tasks("POST", "", ACCESS).await;
    tokio::join!(pair.copied("t", 1), pair.synced("roles"));
    let file = link_file(second.broker.kafka_addr(), "", "").replacen("name: dr", "name: two", 1) + ACCESS;
    assert_eq!(pair.call("POST", "/v1/shadow-links", json!({ "config": file })).await.0, 201);
    let status = async || pair.call("GET", "/v1/shadow-links/two/status", Value::Null).await.1;
    eventually("the second link says what it leaves", async || {
        let status = status().await;
        says(&topic(&status, "t")["reason"], "same name") && says(&task(&status, "roles")["notes"][0], "link \"dr\"")
    })
    .await;
    pair.synced("roles").await;

    pair.act("failover", json!({"all": true})).await;
    two.write("u", &["more"]).await;
    eventually("it goes on", async || topic(&status().await, "u")["partitions"][0]["log_end_offset"] == 2).await;
    let mut shadow = pair.shadow.connect().await;
    assert_eq!(shadow.append("u", plain(&["x"])).await.error_code, ErrorCode::POLICY_VIOLATION);
    shadow.write("t", &["new"]).await;
    assert_eq!(shadow.read_all("t").await, [&b"first's"[..], b"new"]);
    assert_eq!(roles(&pair.shadow).await, ["app-both [User(alice)]", "app-one [User(alice)]", "app-two [User(bob)]"]);
}

fn replace(frame: &mut [u8], old: &[u8], first: u8) {
    if let Some(at) = frame.windows(old.len()).position(|window| window == old) {
        frame[at] = first;
    }
}

#[tokio::test]
async fn a_source_without_roles_or_an_authorizer_leaves_only_those_tasks_unavailable() {
    let pair = Pair::start().await;
    // Key 15000 with its versions, as ApiVersions lists it.
    pair.proxy.tamper(|frame| replace(frame, &[0x3a, 0x98, 0, 0, 0, 0, 0], 0x3b));
    pair.source.connect().await.make_topic("t", &[FOR_EVER]).await;
    change_role(&pair.shadow, "app-a", "add", "bob").await;
    pair.link_tasks("POST", "", &[GROUPS, ACCESS].concat()).await;
    pair.task_is("roles", "LINK_UNAVAILABLE", "DescribeRedpandaRoles").await;
    pair.task_is("acls", "LINK_UNAVAILABLE", "the source has no authorizer").await;
    pair.source.connect().await.write("t", &["a"]).await;
    pair.copied("t", 1).await;
    pair.synced("offsets").await;
    assert_eq!(roles(&pair.shadow).await, ["app-a [User(bob)]"]);
    assert_eq!(pair.act("promote", json!({"all": true})).await["topics"][0]["lag_records"], 0);
}

#[tokio::test]
async fn an_answer_that_is_denied_unreadable_or_missing_deletes_nothing() {
    let pair = Pair::start_with(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")], ENFORCING).await;
    let (source, shadow) = (admin(&pair.source).await, admin(&pair.shadow).await);
    source.create_acls(&[reader("alice")]).await.unwrap();
    change_role(&pair.source, "app-a", "add", "alice").await;
    pair.link_tasks("POST", "", &[GROUPS, ACCESS].concat()).await;
    tokio::join!(pair.synced("acls"), pair.synced("roles"));

    pair.proxy.tamper(|frame| replace(frame, b"\0\x06alice", 9));
    pair.task_is("roles", "LINK_UNAVAILABLE", "type of member").await;
    let deny = Acl::deny("User:ANONYMOUS", Operation::Describe, ResourceType::Cluster, Acl::CLUSTER_NAME);
    source.create_acls(&[deny]).await.unwrap();
    for name in ["acls", "roles"] {
        pair.task_is(name, "LINK_UNAVAILABLE", "CLUSTER_AUTHORIZATION_FAILED").await;
    }
    tokio::join!(pair.synced("topics"), pair.synced("offsets"));
    pair.cut();
    pair.task_is("offsets", "LINK_UNAVAILABLE", "").await;
    assert_eq!(principals(&shadow).await, ["alice"]);
    assert_eq!(roles(&pair.shadow).await, ["app-a [User(alice)]"]);
}

#[tokio::test]
async fn acls_that_this_cluster_would_not_enforce_fault_their_task() {
    let pair = Pair::start_with(ENFORCING, &[]).await;
    admin(&pair.source).await.create_acls(&[reader("alice")]).await.unwrap();
    pair.link_tasks("POST", "", ACCESS).await;
    pair.task_is("acls", "FAULTED", "in this cluster, ACLs are not enforced").await;
}

#[tokio::test]
async fn a_dry_run_names_a_group_whose_offsets_are_denied() {
    let pair = Pair::start_with(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")], &[]).await;
    let source = admin(&pair.source).await;
    pair.source.connect().await.make_topic("t", &[FOR_EVER]).await;
    commit(&source, "g", "t", 0).await;
    source.create_acls(&[Acl::deny("User:ANONYMOUS", Operation::Describe, ResourceType::Group, "g")]).await.unwrap();
    let body = json!({"config": link_file(pair.proxy.address, "", "") + GROUPS, "dry_run": true});
    eventually("it is named", async || {
        let (_, tried) = pair.call("POST", "/v1/shadow-links", body.clone()).await;
        tried["groups"] == json!(["g"]) && says(&tried["problems"][0], "GROUP_AUTHORIZATION_FAILED")
    })
    .await;
}

#[tokio::test]
async fn a_full_disk_here_is_not_blamed_on_the_source() {
    let pair = Pair::start_with(&[], &[("storage.min.free.bytes", "9000000000000000000")]).await;
    let mut source = pair.source.connect().await;
    source.make_topic("t", &[FOR_EVER]).await;
    source.write("t", &["a"]).await;
    pair.link().await;
    pair.task_is("records", "FAULTED", "t-0: a disk of this cluster is full").await;
}
