//! The cluster that a link copies, as a Kafka client sees it.
//!
//! **Invariant:** nothing is taken from a cluster other than the one to which the link is pinned.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_client::admin::{Admin, AdminError, OffsetQuery};
use anabranch_client::{Client, RequestError, Sasl, Tls, TopicPartition};
use anabranch_protocol::messages::describe_configs_request::DescribeConfigsResource;
use anabranch_protocol::messages::metadata_request::MetadataRequestTopic;
use anabranch_protocol::messages::metadata_response::MetadataResponseTopic;
use anabranch_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse, MetadataRequest};
use anabranch_protocol::{ErrorCode, NodeId, Offset};

use super::tasks::Setback;
use crate::metadata::link_spec::{ClientOptions, Login, Pem, ScramMechanism};
use crate::metadata::{Configs, Link};
use crate::reconfigure::Resource;

pub(super) const METADATA_VERSIONS: RangeInclusive<i16> = 4..=13;
const DESCRIBE_CONFIGS_VERSIONS: RangeInclusive<i16> = 1..=4;
/// Short, since whoever asks tries again, and should say meanwhile what is wrong.
const RETRYING_MAX: Duration = Duration::from_secs(2);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(15);
const TOPICS_PER_REQUEST_MAX: usize = 1000;

/// By the topic's name and the partition's index.
pub(super) type ByPartition<T> = BTreeMap<(String, i32), T>;

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) client: Client,
    pub(crate) admin: Admin,
}

impl Source {
    /// Does not touch the network.
    pub(crate) async fn new(name: &str, options: &ClientOptions) -> Result<Self, Setback> {
        let builder = Client::builder()
            .bootstrap(&options.bootstrap_servers.join(","))
            .client_id(format!("anabranch-shadow-{name}"))
            .connect_timeout(Duration::from_millis(options.connection_timeout_ms.into()))
            .request_timeout(ANSWER_WAIT_MAX)
            .api_timeout(RETRYING_MAX);
        let builder = match &options.tls {
            Some(tls) => builder.tls(encryption(&tls.pem)),
            None => builder,
        };
        let builder = match options.login.clone() {
            Some(Login::Plain { username, password }) => builder.sasl(Sasl::plain(username, password.0)),
            Some(Login::Scram { username, password, scram_mechanism }) => builder.sasl(match scram_mechanism {
                ScramMechanism::Sha256 => Sasl::scram_sha_256(username, password.0),
                ScramMechanism::Sha512 => Sasl::scram_sha_512(username, password.0),
            }),
            None => builder,
        };
        let client = builder.build().await.map_err(|error| Setback::Faulted(error.to_string()))?;
        Ok(Self { admin: client.admin(), client })
    }

    /// Asks for its id, and learns where its brokers are.
    pub(crate) async fn cluster_id(&self) -> Result<String, AdminError> {
        Ok(self.admin.describe_cluster().await?.id.unwrap_or_default())
    }

    /// These topics, or with `None` all that the link's user may see.
    pub(crate) async fn topics(
        &self,
        link: &Link,
        names: Option<Vec<&str>>,
    ) -> Result<BTreeMap<String, MetadataResponseTopic>, Setback> {
        let response = self.client.ask_any(METADATA_VERSIONS, &metadata_request(names)).await?;
        check_cluster(link, response.cluster_id.as_deref().unwrap_or_default())?;
        Ok(response.topics.into_iter().filter_map(|topic| Some((topic.name.clone()?, topic))).collect())
    }

    /// The values of `keys` for each of `topics` that the answer covers, whether they are its own or inherited.
    pub(crate) async fn configs(
        &self,
        topics: &[&str],
        keys: &[&str],
    ) -> Result<BTreeMap<String, Result<Configs, ErrorCode>>, RequestError> {
        let mut all = BTreeMap::new();
        for topics in topics.chunks(TOPICS_PER_REQUEST_MAX) {
            all.extend(configs_in(
                self.client.ask_any(DESCRIBE_CONFIGS_VERSIONS, &configs_request(topics, keys)).await?,
            ));
        }
        Ok(all)
    }

    /// What `read` finds of each partition of `topics`, in the settings as its own leader describes them. Also says why
    /// a leader has not answered, if one has not.
    pub(super) async fn ask_leaders<T>(
        &self,
        topics: &[&MetadataResponseTopic],
        read: fn(&Configs, i32) -> Option<T>,
    ) -> (ByPartition<T>, Option<Setback>) {
        let (mut names, mut led) = (Vec::new(), BTreeMap::<NodeId, Vec<(&str, i32)>>::new());
        for topic in topics {
            let Some(name) = topic.name.as_deref() else { continue };
            names.push(name);
            for partition in &topic.partitions {
                if let Some(leader) = partition.leader_id.known() {
                    led.entry(leader).or_default().push((name, partition.partition_index));
                }
            }
        }
        let (request, mut found, mut failure) = (configs_request(&names, &[]), BTreeMap::new(), None);
        for (leader, partitions) in led {
            let described: BTreeMap<_, _> = match self.describe_at(leader, &request).await {
                Ok(response) => configs_in(response).collect(),
                Err(setback) => {
                    failure = Some(setback);
                    continue;
                }
            };
            for (name, index) in partitions {
                if let Some(Ok(configs)) = described.get(name) {
                    found.extend(read(configs, index).map(|value| ((name.to_owned(), index), value)));
                }
            }
        }
        (found, failure)
    }

    async fn describe_at(
        &self,
        broker: NodeId,
        request: &DescribeConfigsRequest,
    ) -> Result<DescribeConfigsResponse, Setback> {
        let connection = self.client.open_raw(broker).await?;
        Ok(connection.ask(DESCRIBE_CONFIGS_VERSIONS, request, Duration::ZERO).await?)
    }

    /// An offset in each partition of these topics, each of which comes with its number of partitions. A time that no
    /// record reaches gives [`Offset::NONE`].
    pub(crate) async fn offsets<'a>(
        &self,
        topics: &[(&'a str, i32)],
        query: OffsetQuery,
    ) -> BTreeMap<&'a str, Result<Vec<Offset>, String>> {
        let partitions = |(name, count): (&'a str, i32)| (0..count).map(move |index| TopicPartition::new(name, index));
        let all: Vec<_> = topics.iter().copied().flat_map(partitions).collect();
        let found = if all.is_empty() { BTreeMap::new() } else { self.admin.list_offsets(all, query).await };
        let offset = |partition| match found.get(&partition) {
            Some(Ok(found)) => Ok(found.map_or(Offset::NONE, |found| found.offset)),
            Some(Err(error)) => Err(error.to_string()),
            None => Err(format!("the source says nothing of {partition}")),
        };
        topics.iter().map(|&topic| (topic.0, partitions(topic).map(offset).collect())).collect()
    }
}

fn encryption(Pem { ca, key, cert }: &Pem) -> Tls {
    let tls = if ca.0.is_empty() { Tls::new() } else { Tls::new().ca_pem(&ca.0) };
    if key.0.is_empty() { tls } else { tls.identity_pem(&cert.0, &key.0) }
}

/// Whether `found` is the cluster that the link is pinned to, or that its file asks for.
pub(super) fn check_cluster(link: &Link, found: &str) -> Result<(), Setback> {
    let asked = Some(&link.spec.client.source_cluster_id).filter(|id| !id.is_empty());
    match link.source_cluster_id.iter().chain(asked).find(|id| *id != found) {
        Some(id) => Err(Setback::Faulted(format!("the cluster that answers is {found:?}, and the source is {id:?}"))),
        None => Ok(()),
    }
}

pub(super) fn metadata_request(names: Option<Vec<&str>>) -> MetadataRequest {
    let named = |name: &str| MetadataRequestTopic { name: Some(name.into()), ..Default::default() };
    MetadataRequest {
        topics: names.map(|names| names.into_iter().map(named).collect()),
        allow_auto_topic_creation: false,
        include_topic_authorized_operations: true,
        ..Default::default()
    }
}

fn configs_request(topics: &[&str], keys: &[&str]) -> DescribeConfigsRequest {
    let resource = |name: &&str| DescribeConfigsResource {
        resource_type: Resource::TOPIC,
        resource_name: (*name).into(),
        configuration_keys: Some(keys.iter().map(|key| (*key).into()).collect()),
    };
    DescribeConfigsRequest { resources: topics.iter().map(resource).collect(), ..Default::default() }
}

fn configs_in(response: DescribeConfigsResponse) -> impl Iterator<Item = (String, Result<Configs, ErrorCode>)> {
    response.results.into_iter().map(|result| {
        let values = result.configs.into_iter().filter_map(|config| Some((config.name, config.value?)));
        (result.resource_name, result.error_code.into_result().map(|()| values.collect()))
    })
}
