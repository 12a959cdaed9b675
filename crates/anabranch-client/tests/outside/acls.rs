//! The producer and the admin calls for a user who lacks a right.

use anabranch_client::ErrorCode;
use anabranch_client::admin::{ConfigResource, NewTopic};
use anabranch_client::producer::{DeliveryCause, DeliveryError, Producer, Record, SendError};

use crate::harness::{eventually, unique, within};
use crate::secured::{Operation, Resource, Secured};

const FORBIDDEN: Option<ErrorCode> = Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED);

/// Whether the record was written. If not, it is known to have failed, and for want of a right.
async fn is_written(producer: &Producer, topic: &str, value: &str) -> bool {
    let cause = match within(producer.send(Record::to(topic).value(value))).await {
        Ok(delivery) => match within(delivery).await {
            Ok(_) => return true,
            Err(DeliveryError::Failed { cause: DeliveryCause::Request(cause), .. }) => cause,
            Err(other) => panic!("{other}"),
        },
        Err(SendError::TopicUnavailable { cause, .. }) => cause,
        Err(other) => panic!("{other}"),
    };
    assert_eq!(cause.code(), FORBIDDEN);
    false
}

#[tokio::test]
async fn a_producer_follows_its_rights_as_they_come_and_go() {
    let secured = Secured::find();
    let (allowed, topic) = (secured.own_topic().await, secured.cluster.topic(1).await);
    let admin = secured.as_user().connect().await.unwrap().admin();
    let producer = secured.as_user().connect().await.unwrap().producer().build().unwrap();
    assert!(!is_written(&producer, &topic, "hidden").await);

    secured.allow(Operation::Describe, Resource::Topic, &topic).await;
    eventually(|| async { admin.describe_topic(&topic).await.ok() }).await;
    assert!(!is_written(&producer, &topic, "seen").await);
    assert!(is_written(&producer, &allowed, "elsewhere").await);

    for value in ["first", "second"] {
        secured.allow(Operation::Write, Resource::Topic, &topic).await;
        eventually(|| async { is_written(&producer, &topic, value).await.then_some(()) }).await;
        secured.revoke(Operation::Write, Resource::Topic, &topic).await;
        eventually(|| async { (!is_written(&producer, &topic, value).await).then_some(()) }).await;
    }
    let mut stored = secured.cluster.stored_values(&topic, 0).await;
    assert_eq!(stored.len() as u64 + 1, producer.counters().records_delivered);
    stored.dedup();
    assert_eq!(stored, ["first", "second"]);
}

#[tokio::test]
async fn admin_calls_are_refused_by_name_and_lists_leave_out_what_is_hidden() {
    let secured = Secured::find();
    let (own, hidden, group) = (secured.own_topic().await, secured.cluster.topic(1).await, unique("group"));
    let admin = secured.as_user().connect().await.unwrap().admin();
    let names: Vec<_> = admin.list_topics().await.unwrap().into_iter().map(|topic| topic.name).collect();
    assert!(names.contains(&own) && !names.contains(&hidden));

    assert_eq!(admin.describe_topic(&hidden).await.unwrap_err().code(), FORBIDDEN);
    assert_eq!(admin.create_topic(NewTopic::new(unique("topic"))).await.unwrap_err().code(), FORBIDDEN);
    assert_eq!(admin.delete_topic(&own).await.unwrap_err().code(), FORBIDDEN);
    assert_eq!(admin.describe_configs(ConfigResource::Topic(&own)).await.unwrap_err().code(), FORBIDDEN);
    assert_eq!(admin.group_offsets(&group).await.unwrap_err().code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
    secured.allow(Operation::Describe, Resource::Group, &group).await;
    assert!(eventually(|| async { admin.group_offsets(&group).await.ok() }).await.is_empty());
}
