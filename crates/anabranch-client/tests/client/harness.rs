//! A broker for each test, and ways to wait that do not depend on the machine's speed.
//!
//! An outside broker is shared by all tests, so every topic and group needs a [`unique`] name.

use std::time::Duration;

use anabranch_broker::{Broker, Config};
use anabranch_client::admin::{NewTopic, OffsetQuery};
use anabranch_client::{Client, ClientBuilder, TopicPartition};

const BROKERS_VARIABLE: &str = "ANABRANCH_TEST_BROKERS";
const WAIT_MAX: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct TestCluster {
    address: String,
    _embedded: Option<Broker>,
}

impl TestCluster {
    pub(crate) async fn start() -> Self {
        if let Ok(address) = std::env::var(BROKERS_VARIABLE) {
            return Self::at(&address);
        }
        let broker = Broker::start(Config::temporary().expect("a directory")).await.expect("a broker");
        Self { address: broker.kafka_addr().to_string(), _embedded: Some(broker) }
    }

    /// A broker that is running already.
    pub(crate) fn at(address: &str) -> Self {
        Self { address: address.to_owned(), _embedded: None }
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn builder(&self) -> ClientBuilder {
        Client::builder().bootstrap(&self.address)
    }

    pub(crate) async fn client(&self) -> Client {
        self.builder().connect().await.expect("a connection")
    }

    /// A new topic whose leaders are ready.
    pub(crate) async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    pub(crate) async fn topic_with(&self, partitions: i32, configs: &[(&str, &str)]) -> String {
        let (name, admin) = (unique("topic"), self.client().await.admin());
        let topic = NewTopic::new(&name).partitions(partitions).replication_factor(1);
        let topic = configs.iter().fold(topic, |topic, (key, value)| topic.config(*key, *value));
        admin.create_topic(topic).await.expect("a new topic");
        let partitions = (0..partitions).map(|index| TopicPartition::new(name.as_str(), index));
        for found in admin.list_offsets(partitions, OffsetQuery::Latest).await.into_values() {
            found.expect("a leader that answers");
        }
        name
    }
}

pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}-{:016x}", fastrand::u64(..))
}

/// Awaits `future`, and fails the test rather than hang.
pub(crate) async fn within<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(WAIT_MAX, future).await.expect("an outcome within a minute")
}

/// Asks until `probe` gives something.
pub(crate) async fn eventually<T, F: Future<Output = Option<T>>>(mut probe: impl FnMut() -> F) -> T {
    within(async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}
