//! The caller's side of mutual TLS between nodes.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::pem::Stores;
use super::{Reloading, TlsError, provider, unusable_keystore};
use crate::config::TlsSettings;

pub(crate) struct Connector(Reloading<ClientConfig>);

impl Connector {
    pub(crate) async fn open(settings: TlsSettings) -> Result<Self, TlsError> {
        Reloading::open(settings, configure).await.map(Self)
    }

    /// The other side's certificate must name the host of `address`. The caller sets a deadline.
    pub(crate) async fn connect(&self, address: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.0.config().await).connect(name, stream).await
    }
}

fn configure(_: &TlsSettings, stores: &Stores) -> Result<Arc<ClientConfig>, TlsError> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| TlsError(cause.to_string()))?.with_root_certificates(stores.authorities()?);
    let (chain, key) = stores.identity()?;
    builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(unusable_keystore)
}
