//! What a listener asks of a new connection: TLS, a certificate, a SASL login.
//!
//! **Invariant:** a client that shows a certificate in place of a login is its user, or is not let in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;

use super::socket::Socket;
use crate::access::Identity;
use crate::audit::KAFKA_SERVICE;
use crate::config::{ClientAuth, Listener};
use crate::login::verdict::{Attempt, Failure, Proof, settle};
use crate::login::{Offer, Session};
use crate::node::Node;
use crate::tls::{Acceptor, NameRules, subject_of};

pub(crate) struct Entrance {
    pub(super) name: Arc<str>,
    tls: Option<(Acceptor, NameRules)>,
    sasl: Option<Arc<Offer>>,
}

impl Entrance {
    /// Loads the listener's keys, or says why they cannot be used.
    pub(crate) async fn open(listener: &Listener) -> Result<Self, String> {
        let mut entrance = Self { name: listener.name.as_str().into(), tls: None, sasl: None };
        if let Some(settings) = &listener.tls {
            let has_truststore = !settings.truststore_files.is_empty() || settings.truststore_text.expose().is_some();
            if has_truststore && settings.client_auth == ClientAuth::None {
                tracing::warn!(listener = listener.name, "ignoring the truststore, since ssl.client.auth is none");
            }
            let acceptor = Acceptor::open(settings.clone()).await.map_err(|cause| cause.to_string())?;
            entrance.tls = Some((acceptor, NameRules::parse(&settings.name_rules)?));
        }
        if let Some(settings) = &listener.sasl {
            entrance.sasl = Some(Arc::new(Offer::open(&listener.name, settings.clone()).await?));
        }
        Ok(entrance)
    }

    /// The login that a client has yet to go through, if any.
    pub(super) fn session(&self, client: SocketAddr) -> Option<Session> {
        self.sasl.clone().map(|offer| Session::new(offer, client))
    }

    /// The socket, and who the client is until a SASL login says otherwise. `None` if it is turned away.
    pub(super) async fn admit(&self, node: &Node, tcp: TcpStream, client: SocketAddr) -> Option<(Socket, Identity)> {
        tcp.set_nodelay(true).ok()?;
        if let Err(cause) = super::buffers::size(&tcp, client.ip(), &node.settings()) {
            tracing::warn!(%client, %cause, "cannot give a socket's buffers the sizes that are set");
        }
        let Some((acceptor, rules)) = &self.tls else { return Some((tcp.into(), Identity::anonymous())) };
        let attempt = Attempt { client, service: KAFKA_SERVICE, listener: &self.name, method: "TLS" };
        // Boxed, or every connection's task would have room for a handshake.
        let stream = match Box::pin(acceptor.accept(tcp)).await {
            Ok(stream) => stream,
            Err(cause) => {
                report(node, &attempt, cause).await;
                return None;
            }
        };
        let identity = match stream.get_ref().1.peer_certificates() {
            Some([certificate, ..]) if self.sasl.is_none() => {
                settle(node, &attempt, identify(certificate, rules)).await.ok()?.identity
            }
            _ => Identity::anonymous(),
        };
        Some((stream.into(), identity))
    }
}

fn identify(certificate: &CertificateDer, rules: &NameRules) -> Result<Proof, Failure> {
    let subject = subject_of(certificate).ok_or_else(|| Failure::new("the certificate's subject cannot be read"))?;
    let unmapped = || Failure::new("ssl.principal.mapping.rules gives the certificate's subject no name").of(&subject);
    rules.apply(&subject).map(Proof::of_user).ok_or_else(unmapped)
}

async fn report(node: &Node, attempt: &Attempt<'_>, error: io::Error) {
    let Attempt { client, listener, .. } = *attempt;
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause @ (rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented)) => {
            let failure = Failure::new(cause.to_string());
            // It has failed whatever is made of it.
            let _ = settle(node, attempt, Err(failure)).await;
        }
        Some(cause @ rustls::Error::InvalidMessage(_)) => {
            tracing::info!(%client, listener, %cause, "a TLS handshake failed; does the client speak TLS?");
        }
        Some(cause) => tracing::info!(%client, listener, %cause, "a TLS handshake failed"),
        None => tracing::debug!(%client, listener, %error, "a connection broke in its TLS handshake"),
    }
}
