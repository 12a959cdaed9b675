//! An async Kafka client with a stream for each partition, back-pressure and in-band topic errors.
//!
//! It runs on Tokio and speaks to Anabranch and to Apache Kafka 2.1 or later. Nothing in it blocks, not even `Drop`.
//!
//! ```
//! use anabranch_broker::{Broker, Config};
//! use anabranch_client::Client;
//! use anabranch_client::admin::NewTopic;
//! use anabranch_client::consumer::Reset;
//! use anabranch_client::producer::Record;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // A broker in this process, as for a test. Any cluster's `host:port,host:port` will do instead.
//! let broker = Broker::start(Config::temporary()?).await?;
//! let client = Client::connect(&broker.kafka_addr().to_string()).await?;
//! client.admin().create_topic(NewTopic::new("greetings").partitions(3)).await?;
//!
//! let producer = client.producer().build()?;
//! producer.send(Record::to("greetings").key("en").value("hello")).await?;
//! producer.flush().await?;
//!
//! let consumer = client.consumer().subscribe(["greetings"]).reset(Reset::Earliest).build()?;
//! let record = consumer.records().next().await.expect("an open stream")?;
//! assert_eq!(record.value_as::<String>()?, "hello");
//! # Ok(broker.shutdown().await?) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | connect, with typed settings or Kafka's `key=value` ones | [`Client`], [`ClientBuilder`] |
//! | encrypt and log in | [`Tls`], [`Sasl`] |
//! | write records | [`producer`] |
//! | write all or nothing, or process exactly once | [`producer::TransactionalProducer`] |
//! | read records, alone or in a group | [`consumer`] |
//! | manage topics, settings, groups, offsets, ACLs, users and quotas | [`admin`] |
//! | use your own types as keys and values | [`Json`], [`Encode`], [`Decode`] |
//!
//! It logs through `tracing`, and the client, each producer and each consumer have `counters()`.
//!
//! All that these pages show is stable. Items that they hide are for the other crates of Anabranch, and may change.

pub mod admin;
mod backoff;
mod client;
mod cluster;
mod codec;
mod config;
mod connection;
pub mod consumer;
mod counters;
mod error;
mod header;
mod partition;
pub mod producer;
mod raw;
mod security;
mod settings;

pub use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, NodeId, Offset, TopicId};
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder, ConnectError};
pub use codec::{CodecError, Decode, Encode, Json};
pub use counters::ConnectionCounters;
pub use error::RequestError;
pub use header::Header;
pub use partition::TopicPartition;
#[doc(hidden)]
pub use raw::RawConnection;
pub use security::{Sasl, Tls, Token};
pub use settings::SettingError;

/// The manual's examples must compile.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/client.md")]
struct Manual;

/// So must the README's.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
