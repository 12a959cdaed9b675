//! Reads a keystore and a truststore in PEM, and says how to convert those in another format.

use std::fs::File;
use std::io::Read;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;
use crate::config::{ClientAuth, Secret, TlsSettings};

const FILE_BYTES_MAX: u64 = 4 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

pub(crate) const CONVERT_KEYSTORE: &str = "convert PKCS12 with `openssl pkcs12 -in keystore.p12 -nodes -out \
    keystore.pem`, and JKS to that first with `keytool -importkeystore -srckeystore keystore.jks -destkeystore \
    keystore.p12 -deststoretype PKCS12`";
pub(crate) const CONVERT_TRUSTSTORE: &str =
    "convert JKS or PKCS12 with `keytool -list -rfc -keystore truststore.jks > truststore.pem`";

/// The text of both stores at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Stores {
    keystore: Store,
    truststore: Store,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Store {
    /// Where it came from, for messages.
    name: String,
    pem: Vec<u8>,
}

impl Stores {
    /// Blocks.
    pub(super) fn read(settings: &TlsSettings) -> Result<Self, TlsError> {
        let texts = [&settings.key_text, &settings.chain_text];
        let keystore = Store::read("keystore", &settings.keystore_files, &texts, CONVERT_KEYSTORE)?;
        let truststore = match settings.client_auth {
            ClientAuth::None => Store::default(),
            _ => {
                Store::read("truststore", &settings.truststore_files, &[&settings.truststore_text], CONVERT_TRUSTSTORE)?
            }
        };
        Ok(Self { keystore, truststore })
    }

    /// The server's chain and key.
    pub(super) fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
        let store = &self.keystore;
        let chain = store.certificates()?;
        // The parser's own errors may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&store.pem).map_err(|_| {
            if String::from_utf8_lossy(&store.pem).contains("ENCRYPTED") {
                store.fault("has an encrypted key; decrypt it with `openssl pkey -in keystore.pem -out key.pem`")
            } else {
                store.fault("has no private key")
            }
        })?;
        Ok((chain, key))
    }

    pub(super) fn authorities(&self) -> Result<RootCertStore, TlsError> {
        let (store, mut roots) = (&self.truststore, RootCertStore::empty());
        for certificate in store.certificates()? {
            roots.add(certificate).map_err(|cause| store.fault(&format!("has an unusable certificate: {cause}")))?;
        }
        Ok(roots)
    }
}

impl Store {
    fn read(kind: &str, paths: &[String], texts: &[&Secret], conversion: &str) -> Result<Self, TlsError> {
        let texts = Vec::from_iter(texts.iter().filter_map(|text| text.expose()));
        match (paths.is_empty(), texts.is_empty()) {
            (true, true) => return Err(TlsError(format!("it needs a {kind}: set ssl.{kind}.location to a PEM file"))),
            (false, false) => return Err(TlsError(format!("the {kind} is given both as a file and as text"))),
            _ => {}
        }
        let name = if paths.is_empty() { format!("the {kind}'s text") } else { format!("the {kind} {paths:?}") };
        // A properties file runs the lines of a PEM text together.
        let lines = |text: &str| {
            let part = |(n, part): (usize, &str)| match n % 2 {
                0 => part.split_whitespace().collect::<String>(),
                _ => format!("\n-----{part}-----\n"),
            };
            text.split("-----").enumerate().map(part).collect::<String>()
        };
        let mut pem = texts.into_iter().map(lines).collect::<String>().into_bytes();
        for path in paths {
            let mut bytes = Vec::new();
            let read = File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
            let fault = match read {
                Err(cause) => format!("cannot be read: {cause}"),
                Ok(len) if len as u64 > FILE_BYTES_MAX => format!("is larger than {FILE_BYTES_MAX} bytes"),
                Ok(_) if bytes.starts_with(&JKS_MAGIC) || bytes.contains(&0) => format!("is not PEM; {conversion}"),
                Ok(_) => {
                    pem.extend(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
                    pem.push(b'\n');
                    continue;
                }
            };
            return Err(TlsError(format!("the {kind} {path:?} {fault}")));
        }
        Ok(Self { name, pem })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(&self.pem).collect::<Result<Vec<_>, _>>() {
            Err(_) => Err(self.fault("is malformed PEM")),
            Ok(certificates) if certificates.is_empty() => Err(self.fault("has no PEM certificate")),
            Ok(certificates) => Ok(certificates),
        }
    }

    fn fault(&self, what: &str) -> TlsError {
        TlsError(format!("{} {what}", self.name))
    }
}
