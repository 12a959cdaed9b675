//! An async Kafka client with a stream for each partition, back-pressure and in-band topic errors.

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
mod security;
mod settings;

pub use anabranch_protocol::{Compression, ErrorCode, LeaderEpoch, NodeId, Offset, TopicId};
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder, ConnectError};
pub use cluster::Broker;
pub use codec::{CodecError, Decode, Encode, Json};
pub use counters::ConnectionCounters;
pub use error::RequestError;
pub use header::Header;
pub use partition::TopicPartition;
pub use security::{Sasl, Tls, Token};
pub use settings::SettingError;
