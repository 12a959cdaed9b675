//! The consumer for a user who lacks a right.

use std::time::Duration;

use anabranch_client::consumer::{ConsumeError, Consumer, ConsumerBuilder, GroupProtocol, Records, Reset};
use anabranch_client::producer::Record;
use anabranch_client::{Client, ErrorCode};

use crate::harness::{eventually, unique, within};
use crate::secured::{Operation, Resource, Secured};

/// Enough for several refreshes of the metadata and several refused fetches.
const REQUESTS_TO_REPEAT_IN: u64 = 30;

const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

struct Reader {
    client: Client,
    consumer: Consumer,
    records: Records,
}

impl Reader {
    async fn start(secured: &Secured, set_up: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        let builder = secured.as_user().metadata_age_max(Duration::from_millis(50));
        let client = builder.set("retry.backoff.max.ms", "100").expect("a setting").connect().await.expect("a login");
        let builder = client.consumer().reset(Reset::Earliest).set("fetch.max.wait.ms", "50").expect("a setting");
        let consumer = set_up(builder).build().expect("a consumer");
        Self { client, records: consumer.records(), consumer }
    }

    /// The next error, or the topic of the next record.
    async fn next(&mut self) -> Result<String, ConsumeError> {
        let item = within(self.records.next()).await.expect("a stream that goes on");
        item.inspect(|record| record.commit()).map(|record| record.topic().to_owned())
    }

    /// Shows that `topic` flows, and that no error has come in the time of many requests.
    async fn expect_only(&mut self, secured: &Secured, topic: &str) {
        let enough = self.client.counters().requests + REQUESTS_TO_REPEAT_IN;
        eventually(|| async { (self.client.counters().requests >= enough).then_some(()) }).await;
        write(secured, topic).await;
        assert_eq!(self.next().await.as_deref(), Ok(topic));
    }
}

async fn write(secured: &Secured, topic: &str) {
    let producer = secured.cluster.client().await.producer().build().expect("a producer");
    within(producer.send(Record::to(topic).value("v")).await.expect("room")).await.expect("a receipt");
}

#[track_caller]
fn assert_forbidden(next: Result<String, ConsumeError>, expected: &str) {
    assert!(matches!(&next, Err(ConsumeError::TopicAuthorizationFailed { item, .. }) if item == expected), "{next:?}");
}

#[track_caller]
fn assert_unknown(next: Result<String, ConsumeError>, expected: &str) {
    assert!(matches!(&next, Err(ConsumeError::UnknownTopic { item, .. }) if item == expected), "{next:?}");
}

#[tokio::test]
async fn a_forbidden_name_beside_patterns_is_reported_once_and_flows_when_allowed() {
    for protocol in PROTOCOLS {
        let (secured, group, missing) = (Secured::find(), unique("group"), unique("missing"));
        secured.allow(Operation::Read, Resource::Group, &group).await;
        secured.allow(Operation::Read, Resource::Topic, &missing).await;
        let (own, secret, hidden) =
            (secured.own_topic().await, secured.cluster.topic(1).await, secured.cluster.topic(1).await);
        write(&secured, &secret).await;
        write(&secured, &hidden).await;
        let items = [secret.clone(), format!("^{own}$"), missing.clone(), format!("^{hidden}$")];
        let mut reader =
            Reader::start(&secured, |builder| builder.group(&group).protocol(protocol).subscribe(&items)).await;
        assert_forbidden(reader.next().await, &secret);
        assert_unknown(reader.next().await, &missing);
        // A broker does not list what may not be described.
        assert_unknown(reader.next().await, &items[3]);
        reader.expect_only(&secured, &own).await;

        for topic in [&secret, &hidden] {
            secured.allow(Operation::Read, Resource::Topic, topic).await;
            assert_eq!(reader.next().await.as_ref(), Ok(topic));
        }
        reader.consumer.commit().await.unwrap();
        secured.revoke(Operation::Read, Resource::Topic, &secret).await;
        assert_forbidden(reader.next().await, &secret);
        reader.expect_only(&secured, &own).await;
    }
}

#[tokio::test]
async fn a_topic_that_may_be_described_but_not_read_is_reported_once_and_flows_when_allowed() {
    for protocol in PROTOCOLS {
        let secured = Secured::find();
        for (is_pattern, is_grouped) in [(false, true), (true, false)] {
            let (topic, group) = (secured.cluster.topic(3).await, unique("group"));
            secured.allow(Operation::Describe, Resource::Topic, &topic).await;
            secured.allow(Operation::Read, Resource::Group, &group).await;
            let own = secured.own_topic().await;
            write(&secured, &topic).await;
            let item = if is_pattern { format!("^{topic}$") } else { topic.clone() };
            let join =
                |builder: ConsumerBuilder| if is_grouped { builder.group(&group).protocol(protocol) } else { builder };
            let mut reader = Reader::start(&secured, |builder| join(builder).subscribe([&item, &own])).await;
            assert_forbidden(reader.next().await, &item);
            reader.expect_only(&secured, &own).await;

            secured.allow(Operation::Read, Resource::Topic, &topic).await;
            assert_eq!(reader.next().await.as_ref(), Ok(&topic));
            if is_grouped {
                // A commit that came after the right has gone would be refused, and reported too.
                reader.consumer.commit().await.unwrap();
            }
            secured.revoke(Operation::Read, Resource::Topic, &topic).await;
            assert_forbidden(reader.next().await, &item);
            reader.expect_only(&secured, &own).await;
        }
    }
}

#[tokio::test]
async fn a_forbidden_group_is_reported_and_joined_when_allowed() {
    for protocol in PROTOCOLS {
        let (secured, group) = (Secured::find(), unique("group"));
        let own = secured.own_topic().await;
        write(&secured, &own).await;
        let mut reader =
            Reader::start(&secured, |builder| builder.group(&group).protocol(protocol).subscribe([&own])).await;
        let Err(ConsumeError::Unavailable { cause, .. }) = reader.next().await else { panic!("no refusal") };
        assert_eq!(cause.code(), Some(ErrorCode::GROUP_AUTHORIZATION_FAILED));
        secured.allow(Operation::Read, Resource::Group, &group).await;
        assert_eq!(reader.next().await, Ok(own));
    }
}
