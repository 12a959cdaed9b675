//! Admin calls, each checked by another that reads its effect.

use anabranch_client::admin::{AdminError, ConfigChange, ConfigResource, ConfigSource, NewTopic, OffsetQuery};
use anabranch_client::producer::Record;
use anabranch_client::{ErrorCode, NodeId, Offset, TopicPartition};
use anabranch_protocol::Message;
use anabranch_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use anabranch_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use anabranch_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, JoinGroupRequest, SyncGroupRequest,
    consumer_protocol_assignment,
};

use crate::harness::{TestCluster, eventually, unique};

fn code<T>(outcome: Result<T, AdminError>) -> Option<ErrorCode> {
    outcome.err()?.code()
}

#[tokio::test]
async fn a_topic_is_created_grown_and_deleted() {
    let cluster = TestCluster::start().await;
    let (admin, name) = (cluster.client().await.admin(), unique("topic"));
    let node = admin.describe_cluster().await.unwrap().brokers[0].id;
    let topic = NewTopic::new(&name).partitions(2).replication_factor(1);
    admin.create_topic(topic.clone().validate_only(true)).await.unwrap();
    assert_eq!(code(admin.describe_topic(&name).await), Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));

    admin.create_topic(topic.clone()).await.unwrap();
    let error = admin.create_topic(topic).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot create topic {name:?}: TOPIC_ALREADY_EXISTS: ")), "{error}");
    admin.add_partitions(&name, 3).await.unwrap();
    assert_eq!(code(admin.add_partitions(&name, 1).await), Some(ErrorCode::INVALID_PARTITIONS));
    let info = admin.describe_topic(&name).await.unwrap();
    let places: Vec<_> =
        info.partitions.iter().map(|partition| (partition.index, partition.leader, &partition.in_sync[..])).collect();
    assert_eq!(places, [(0, Some(node), &[node][..]), (1, Some(node), &[node]), (2, Some(node), &[node])]);
    assert!(admin.list_topics().await.unwrap().contains(&info));

    admin.delete_topic(&name).await.unwrap();
    assert!(admin.list_topics().await.unwrap().iter().all(|topic| topic.name != name));
    assert_eq!(code(admin.delete_topic(&unique("missing")).await), Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
}

#[tokio::test]
async fn offsets_are_found_by_place_and_time_and_follow_a_trim() {
    let cluster = TestCluster::start().await;
    let (topic, client) = (cluster.topic_with(1, &[("retention.ms", "-1")]).await, cluster.client().await);
    let (admin, producer) = (client.admin(), client.producer().build().unwrap());
    for index in 0..10 {
        producer.send(Record::to(&topic).timestamp(1_000 + 10 * index).value([0; 100])).await.unwrap();
    }
    producer.flush().await.unwrap();
    let (partition, missing) = (TopicPartition::new(topic.as_str(), 0), TopicPartition::new(topic.as_str(), 1));
    let find = async |query| {
        let mut found = admin.list_offsets([partition.clone(), missing.clone()], query).await;
        assert_eq!(code(found.remove(&missing).unwrap()), Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
        found.remove(&partition).unwrap().unwrap().map(|found| (found.offset.0, found.timestamp))
    };
    assert_eq!(find(OffsetQuery::Latest).await, Some((10, None)));
    assert_eq!(find(OffsetQuery::Stable).await, Some((10, None)));
    assert_eq!(find(OffsetQuery::Time(1_035)).await, Some((4, Some(1_040))));
    assert_eq!(find(OffsetQuery::Time(-1)).await, Some((0, Some(1_000))));
    assert_eq!(find(OffsetQuery::Time(2_000)).await, None);

    let node = admin.describe_cluster().await.unwrap().brokers[0].id;
    let dirs = admin.log_dirs(node).await.unwrap();
    assert!((1_000..2_000).contains(dirs.iter().find_map(|dir| dir.partitions.get(&partition)).unwrap()));
    assert_eq!(code(admin.log_dirs(NodeId(77)).await), Some(ErrorCode::BROKER_NOT_AVAILABLE));

    for beyond in [Offset(11), Offset(-1)] {
        assert_eq!(code(admin.delete_records(&partition, beyond).await), Some(ErrorCode::OFFSET_OUT_OF_RANGE));
    }
    assert_eq!(admin.delete_records(&partition, Offset(3)).await, Ok(Offset(3)));
    assert_eq!(find(OffsetQuery::Earliest).await, Some((3, None)));
}

#[tokio::test]
async fn settings_are_changed_one_by_one() {
    let cluster = TestCluster::start().await;
    let topic = cluster.topic_with(1, &[("retention.ms", "5000"), ("retention.bytes", "7000")]).await;
    let (admin, resource) = (cluster.client().await.admin(), ConfigResource::Topic(&topic));
    let own = async || {
        let entries = admin.describe_configs(resource).await.unwrap().into_iter();
        let own = entries.filter(|entry| entry.source == ConfigSource::Topic);
        own.map(|entry| format!("{}={}", entry.name, entry.value.unwrap())).collect::<Vec<_>>().join(" ")
    };
    admin.validate_configs(resource, &[ConfigChange::delete("retention.bytes")]).await.unwrap();
    let bad = [ConfigChange::delete("retention.bytes"), ConfigChange::set("retention.ms", "soon")];
    assert_eq!(code(admin.alter_configs(resource, &bad).await), Some(ErrorCode::INVALID_CONFIG));
    assert_eq!(own().await, "retention.bytes=7000 retention.ms=5000");

    let changes = [ConfigChange::delete("retention.ms"), ConfigChange::append("cleanup.policy", "compact")];
    admin.alter_configs(resource, &changes).await.unwrap();
    eventually(|| async { (own().await == "cleanup.policy=delete,compact retention.bytes=7000").then_some(()) }).await;
    let changes = [ConfigChange::set("retention.bytes", "8000"), ConfigChange::subtract("cleanup.policy", "delete")];
    admin.alter_configs(resource, &changes).await.unwrap();
    eventually(|| async { (own().await == "cleanup.policy=compact retention.bytes=8000").then_some(()) }).await;
}

#[tokio::test]
async fn the_cluster_and_its_broker_describe_themselves() {
    let cluster = TestCluster::start().await;
    let admin = cluster.client().await.admin();
    let info = admin.describe_cluster().await.unwrap();
    let broker = &info.brokers[0];
    assert_eq!(format!("{}:{}", broker.host, broker.port), cluster.address());
    assert!(info.id.is_some() && info.controller == Some(broker.id));
    let entries = admin.describe_configs(ConfigResource::Broker(broker.id)).await.unwrap();
    assert!(entries.iter().any(|entry| entry.name == "num.partitions" && entry.value.is_some()));
    let shared = admin.describe_configs(ConfigResource::Cluster).await.unwrap();
    assert!(shared.iter().all(|entry| entry.source == ConfigSource::Cluster));
}

#[tokio::test]
async fn an_empty_groups_offsets_are_set_read_and_deleted() {
    let cluster = TestCluster::start().await;
    let (topic, group, admin) = (cluster.topic(2).await, unique("group"), cluster.client().await.admin());
    let partition = |index| TopicPartition::new(topic.as_str(), index);
    let offsets = async || {
        let offsets = admin.group_offsets(&group).await.unwrap().into_iter();
        offsets.map(|(partition, committed)| (partition.partition(), committed.offset.0)).collect::<Vec<_>>()
    };
    assert_eq!(offsets().await, []);
    assert_eq!(code(admin.describe_group(&group).await), Some(ErrorCode::GROUP_ID_NOT_FOUND));

    admin.alter_group_offsets(&group, [(partition(1), Offset(7)), (partition(0), Offset(5))]).await.unwrap();
    assert_eq!(offsets().await, [(0, 5), (1, 7)]);
    let error = admin.alter_group_offsets(&group, [(partition(2), Offset(0))]).await.unwrap_err();
    assert!(error.to_string().ends_with(&format!("UNKNOWN_TOPIC_OR_PARTITION: in {topic}-2")), "{error}");
    assert_eq!(admin.describe_group(&group).await.unwrap().state, "Empty");
    assert!(admin.list_groups().await.unwrap().iter().any(|listed| listed.id == group));

    admin.delete_group_offsets(&group, [partition(0)]).await.unwrap();
    assert_eq!(offsets().await, [(1, 7)]);
    admin.delete_group(&group).await.unwrap();
    assert_eq!(offsets().await, []);
    assert_eq!(code(admin.delete_group(&unique("missing")).await), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}

#[tokio::test]
async fn a_live_group_shows_its_assignment_and_refuses_changes() {
    let cluster = TestCluster::start().await;
    let (topic, group, admin) = (cluster.topic(2).await, unique("group"), cluster.client().await.admin());
    let partition = |index| TopicPartition::new(topic.as_str(), index);
    admin.alter_group_offsets(&group, [(partition(0), Offset(0))]).await.unwrap();

    let subscription = ConsumerProtocolSubscription { topics: vec![topic.clone()], ..Default::default() };
    let protocol =
        JoinGroupRequestProtocol { name: "range".into(), metadata: subscription.encode_versioned(0).unwrap() };
    let join = JoinGroupRequest {
        group_id: group.clone(),
        session_timeout_ms: 120_000,
        rebalance_timeout_ms: 120_000,
        protocol_type: "consumer".into(),
        protocols: vec![protocol],
        ..Default::default()
    };
    let joined = cluster.ask(3, &join).await;
    let assigned_partitions =
        vec![consumer_protocol_assignment::TopicPartition { topic: topic.clone(), partitions: vec![1, 0] }];
    let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None }.encode_versioned(0).unwrap();
    let sync = SyncGroupRequest {
        group_id: group.clone(),
        generation_id: joined.generation_id,
        member_id: joined.member_id.clone(),
        assignments: vec![SyncGroupRequestAssignment { member_id: joined.member_id.clone(), assignment }],
        ..Default::default()
    };
    cluster.ask(2, &sync).await.error_code.into_result().unwrap();

    let info = admin.describe_group(&group).await.unwrap();
    assert_eq!((&*info.state, &*info.protocol_type, &*info.assignor), ("Stable", "consumer", "range"));
    let members: Vec<_> =
        info.members.into_iter().map(|member| (member.id, member.client_id, member.assignment)).collect();
    assert_eq!(members, [(joined.member_id, "test".to_owned(), Some(vec![partition(0), partition(1)]))]);
    let error = admin.alter_group_offsets(&group, [(partition(0), Offset(1))]).await.unwrap_err();
    assert!(error.to_string().ends_with("the group has members; stop them first"), "{error}");
    assert_eq!(code(admin.delete_group(&group).await), Some(ErrorCode::NON_EMPTY_GROUP));
}
