//! The client: the settings and the knowledge of brokers that its producers, consumers and admins share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{Cluster, Topics};
use crate::config::{CLIENT_ID_BYTES_MAX, ClientConfig};
use crate::connection::Dialer;
use crate::consumer::ConsumerConfig;
use crate::producer::ProducerConfig;
use crate::security::SecurityConfig;
use crate::settings::{Configurable, capped, route};
use crate::{ConnectionCounters, RequestError, Sasl, SettingError, Tls};

/// A handle to one Kafka cluster. Clones are cheap and share everything.
///
/// Dropping it never blocks: connections close once nothing made from it is left.
#[derive(Clone)]
pub struct Client {
    cluster: Cluster,
    defaults: Arc<Defaults>,
}

/// The settings from which a client's producers and consumers start.
#[derive(Clone, Debug, Default)]
pub(crate) struct Defaults {
    pub(crate) consumer: ConsumerConfig,
    pub(crate) producer: ProducerConfig,
}

/// Why there is no [`Client`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// A setting is wrong or missing.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A certificate or a key cannot be read or used.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    /// No bootstrap address answered.
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl Client {
    /// Connects with the default settings to `host:port,host:port,...`.
    pub async fn connect(bootstrap: &str) -> Result<Self, ConnectError> {
        Self::builder().bootstrap(bootstrap).connect().await
    }

    /// Starts on a client with other settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// What the connections of this client have done so far.
    pub fn counters(&self) -> ConnectionCounters {
        self.cluster.dialer().counters.snapshot()
    }

    pub(crate) fn config(&self) -> &ClientConfig {
        &self.cluster.dialer().config
    }

    pub(crate) fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Repeats `attempt` while its error is retriable. None starts after `default.api.timeout.ms`.
    pub(crate) async fn retrying<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, RequestError>
    where
        F: Future<Output = Result<T, RequestError>>,
    {
        let deadline = Instant::now() + self.config().api_timeout;
        let mut failures = 0;
        loop {
            let error = match attempt().await {
                Err(error) if error.is_retriable() => error,
                outcome => return outcome,
            };
            failures += 1;
            let next_at = Instant::now() + self.config().retry_backoff.delay(failures);
            if next_at >= deadline {
                return Err(error);
            }
            tracing::debug!(%error, failures, "trying again");
            tokio::time::sleep_until(next_at).await;
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("config", self.config()).finish_non_exhaustive()
    }
}

/// The settings of a [`Client`]. `Debug` shows no secret.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    config: ClientConfig,
    security: SecurityConfig,
    defaults: Defaults,
    /// Reported by `build`, so that typed methods need no `?`.
    bootstrap_error: Option<SettingError>,
}

impl ClientBuilder {
    /// Where to find the cluster: `host:port,host:port,...` (`bootstrap.servers`).
    pub fn bootstrap(mut self, addresses: &str) -> Self {
        self.bootstrap_error = self.config.set("bootstrap.servers", addresses).err();
        self
    }

    /// The name that brokers log and apply quotas to (`client.id`).
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.config.client_id = id.into();
        self
    }

    /// How long opening one connection may take, with TLS and the login (`socket.connection.setup.timeout.ms`, 10 s).
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.config.connect_timeout = capped(timeout);
        self
    }

    /// How long a broker may take to answer one request (`request.timeout.ms`, 30 s).
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.config.request_timeout = capped(timeout);
        self
    }

    /// How long an admin call keeps starting new attempts (`default.api.timeout.ms`, 60 s).
    pub fn api_timeout(mut self, timeout: Duration) -> Self {
        self.config.api_timeout = capped(timeout);
        self
    }

    /// How often producers and consumers look for new partitions and topics (`metadata.max.age.ms`, 5 min).
    pub fn metadata_age_max(mut self, age: Duration) -> Self {
        self.config.metadata_age_max = capped(age);
        self
    }

    /// Encrypts every connection.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.security.use_tls(tls);
        self
    }

    /// Logs in on every connection.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.use_sasl(sasl);
        self
    }

    /// Applies a setting under its usual Kafka name. A producer's or consumer's setting becomes the default of those
    /// that this client makes, so one list of settings can serve a whole program.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, SettingError> {
        let outcomes = [
            self.config.set(key, value),
            self.security.set(key, value),
            self.defaults.consumer.set(key, value),
            self.defaults.producer.set(key, value),
        ];
        route(key, outcomes).map(|()| self)
    }

    /// Makes the client and checks that the cluster answers, trying each bootstrap address once.
    pub async fn connect(self) -> Result<Client, ConnectError> {
        let client = self.build().await?;
        client.cluster.metadata(Topics::Named(&[])).await?;
        Ok(client)
    }

    /// Makes the client without touching the network, for a program that must start while the cluster is down.
    pub async fn build(self) -> Result<Client, ConnectError> {
        let Self { config, security, defaults, bootstrap_error } = self;
        bootstrap_error.map_or(Ok(()), Err)?;
        if config.bootstrap.is_empty() {
            return Err(SettingError::conflict("bootstrap.servers is not set").into());
        }
        if config.client_id.len() > CLIENT_ID_BYTES_MAX {
            let expected = format!("at most {CLIENT_ID_BYTES_MAX} bytes long");
            return Err(SettingError::Invalid { key: "client.id".to_owned(), expected }.into());
        }
        let (tls, sasl) = security.resolve()?;
        let tls = match tls {
            Some(tls) => {
                let loaded = tokio::task::spawn_blocking(move || tls.load()).await;
                Some(loaded.unwrap_or_else(|error| Err(error.to_string())).map_err(ConnectError::Tls)?)
            }
            None => None,
        };
        let dialer = Arc::new(Dialer { config, tls, sasl, counters: Default::default() });
        Ok(Client { cluster: Cluster::new(dialer), defaults: Arc::new(defaults) })
    }
}

/// For the `anabranch` program, which reaches the admin API under the same settings. These may change in any release.
#[doc(hidden)]
impl ClientBuilder {
    pub fn user_and_password(&self) -> (Option<&str>, Option<&str>) {
        self.security.user_and_password()
    }

    pub fn wanted_tls(&self) -> Option<Tls> {
        self.security.wanted_tls()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys<C: Configurable>() -> impl Iterator<Item = &'static str> {
        C::SETTINGS.iter().map(|setting| setting.0)
    }

    #[test]
    fn the_manual_names_every_setting() {
        let manual = include_str!("../../../docs/client.md");
        let keys = keys::<ClientConfig>().chain(keys::<SecurityConfig>()).chain(keys::<ProducerConfig>());
        assert_eq!(keys.filter(|key| !manual.contains(&format!("`{key}`"))).collect::<Vec<_>>(), [""; 0]);
    }
}
