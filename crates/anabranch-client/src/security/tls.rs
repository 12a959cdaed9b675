//! TLS as users give it, and the rustls connector made from that.
//!
//! **Invariant:** a broker's certificate must lead to a trusted root; only the check of its name can be turned off.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Secret;

/// Whom to trust and, for mutual TLS, who we are. The default trusts the system's roots. `Debug` shows no secret.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    pub(super) roots: Option<Pem>,
    pub(super) certificate: Option<Pem>,
    pub(super) key: Option<Pem>,
    pub(super) any_host_name: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Pem {
    File(PathBuf),
    Text(Secret),
}

impl Tls {
    /// Trusts the system's root certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts only the certificates in this PEM file.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { roots: Pem::file(path), ..self }
    }

    /// Trusts only the certificates in this PEM text.
    pub fn ca_pem(self, pem: impl Into<String>) -> Self {
        Self { roots: Pem::text(pem), ..self }
    }

    /// Presents a certificate chain and its unencrypted private key, from PEM files (which may be one file).
    pub fn identity_files(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Pem::file(certificate), key: Pem::file(key), ..self }
    }

    /// Presents a certificate chain and its unencrypted private key, from PEM text.
    pub fn identity_pem(self, certificate: impl Into<String>, key: impl Into<String>) -> Self {
        Self { certificate: Pem::text(certificate), key: Pem::text(key), ..self }
    }

    /// Whether a broker's certificate must name its host, as it must by default. Without that check, the holder of
    /// any trusted certificate can pose as the broker.
    pub fn verify_host_name(self, verify: bool) -> Self {
        Self { any_host_name: !verify, ..self }
    }

    /// For the `anabranch` program's calls to the admin API. It blocks to read the files, and may change in any release.
    #[doc(hidden)]
    pub async fn encrypt(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.load().map_err(io::Error::other)?.connect(host, stream).await
    }

    /// Reads the files, so it blocks.
    pub(crate) fn load(&self) -> Result<Connector, String> {
        let provider = crypto_provider();
        let roots = Arc::new(self.load_roots()?);
        let standard = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(|error| error.to_string())?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = if self.any_host_name {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHostName { roots, provider, standard }))
        } else {
            builder.with_webpki_verifier(standard)
        };
        let config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => builder
                .with_client_auth_cert(certificate.certificates("the client certificate")?, key.private_key()?)
                .map_err(|error| format!("the client certificate and key cannot be used together: {error}"))?,
            _ => return Err("mutual TLS needs both a certificate and its key".to_owned()),
        };
        Ok(Connector(Arc::new(config).into()))
    }

    fn load_roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        let Some(pem) = &self.roots else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            if roots.is_empty() {
                return Err("the system has no root certificates; name a CA with ssl.ca.location".to_owned());
            }
            return Ok(roots);
        };
        for certificate in pem.certificates("the CA")? {
            roots.add(certificate).map_err(|error| format!("{} is unusable: {error}", pem.describe("the CA")))?;
        }
        Ok(roots)
    }
}

/// The provider that the application installed, or else ring.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
fn crypto_provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

impl Pem {
    pub(super) fn file(path: impl Into<PathBuf>) -> Option<Self> {
        Some(Self::File(path.into()))
    }

    pub(super) fn text(text: impl Into<String>) -> Option<Self> {
        Some(Self::Text(Secret(text.into())))
    }

    fn describe(&self, role: &str) -> String {
        match self {
            // Someone who pastes a key where its path belongs must not see it in a log.
            Self::File(path) if !path.to_string_lossy().contains("-----BEGIN") => format!("{role} file {path:?}"),
            _ => role.to_owned(),
        }
    }

    fn read(&self, role: &str) -> Result<Vec<u8>, String> {
        let bytes = match self {
            Self::File(path) => {
                std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", self.describe(role)))?
            }
            Self::Text(text) => text.expose().into(),
        };
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }

    fn certificates(&self, role: &str) -> Result<Vec<CertificateDer<'static>>, String> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read(role)?).collect();
        certificates.ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
            let source = self.describe(role);
            format!(
                "{source} is not a PEM certificate; convert a keystore with `keytool -list -rfc` or `openssl pkcs12`"
            )
        })
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, String> {
        const ROLE: &str = "the client key";
        PrivateKeyDer::from_pem_slice(&self.read(ROLE)?).map_err(|_| {
            format!("{} is not an unencrypted PEM private key; convert it with `openssl pkey`", self.describe(ROLE))
        })
    }
}

pub(crate) struct Connector(TlsConnector);

impl Connector {
    pub(crate) async fn connect(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::other(rustls::Error::General(error.to_string())))?;
        self.0.connect(name, stream).await
    }
}

/// Checks a certificate's chain and signatures but not its names.
#[derive(Debug)]
struct AnyHostName {
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
    standard: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for AnyHostName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, intermediates, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
