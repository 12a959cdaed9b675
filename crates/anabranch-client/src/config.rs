//! The settings that every connection of a client shares.

use std::time::Duration;

use crate::backoff::BackoffRange;
use crate::connection::Address;
use crate::settings::{Configurable, Expected, Setting, assign, millis, number};

/// The wire gives the client id a 16-bit length.
pub(crate) const CLIENT_ID_BYTES_MAX: usize = i16::MAX as usize;

#[derive(Clone, Debug)]
pub(crate) struct ClientConfig {
    pub(crate) bootstrap: Vec<Address>,
    pub(crate) client_id: String,
    /// For the name lookup, TCP, TLS and the login together.
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    /// For a call with all its retries.
    pub(crate) api_timeout: Duration,
    pub(crate) metadata_age_max: Duration,
    pub(crate) retry_backoff: BackoffRange,
    pub(crate) reconnect_backoff: BackoffRange,
    pub(crate) response_bytes_max: usize,
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            client_id: "anabranch".to_owned(),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            metadata_age_max: Duration::from_secs(300),
            retry_backoff: BackoffRange { first: Duration::from_millis(100), max: Duration::from_secs(1) },
            reconnect_backoff: BackoffRange { first: Duration::from_millis(50), max: Duration::from_secs(1) },
            response_bytes_max: 128 << 20,
        }
    }
}

impl Configurable for ClientConfig {
    const OWNER: &'static str = "client";
    const SETTINGS: &'static [Setting<Self>] = &[
        Setting("bootstrap.servers", |c, v| assign(&mut c.bootstrap, Address::parse_list(v))),
        Setting("metadata.broker.list", |c, v| assign(&mut c.bootstrap, Address::parse_list(v))),
        Setting("client.id", |c, v| assign(&mut c.client_id, Ok(v.to_owned()))),
        Setting("socket.connection.setup.timeout.ms", |c, v| assign(&mut c.connect_timeout, timeout(v))),
        Setting("request.timeout.ms", |c, v| assign(&mut c.request_timeout, timeout(v))),
        Setting("default.api.timeout.ms", |c, v| assign(&mut c.api_timeout, timeout(v))),
        Setting("metadata.max.age.ms", |c, v| assign(&mut c.metadata_age_max, timeout(v))),
        Setting("topic.metadata.refresh.interval.ms", |c, v| assign(&mut c.metadata_age_max, timeout(v))),
        Setting("retry.backoff.ms", |c, v| assign(&mut c.retry_backoff.first, millis(v))),
        Setting("retry.backoff.max.ms", |c, v| assign(&mut c.retry_backoff.max, millis(v))),
        Setting("reconnect.backoff.ms", |c, v| assign(&mut c.reconnect_backoff.first, millis(v))),
        Setting("reconnect.backoff.max.ms", |c, v| assign(&mut c.reconnect_backoff.max, millis(v))),
        Setting("receive.message.max.bytes", |c, v| {
            assign(&mut c.response_bytes_max, number(v, 1024..=i32::MAX as usize))
        }),
    ];
}

/// A time in which something must be able to happen, so not zero.
pub(crate) fn timeout(value: &str) -> Result<Duration, Expected> {
    number(value, 1..=i32::MAX as u64).map(Duration::from_millis)
}
