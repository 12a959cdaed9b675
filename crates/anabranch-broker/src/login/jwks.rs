//! A set of public keys (RFC 7517), and the signatures that they vouch for.
//!
//! **Invariant:** only public-key algorithms count, and only with a key of their own kind. `none` and HMAC never do.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;

/// Bounds the work for a token that names no key.
const KEYS_TRIED_MAX: usize = 8;

#[derive(Default)]
pub(super) struct KeySet(Vec<Key>);

struct Key {
    id: Option<String>,
    /// The only one that it may be used with, if it names one.
    algorithm: Option<String>,
    public: Public,
}

enum Public {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Curve { algorithm: &'static str, key: UnparsedPublicKey<Vec<u8>> },
}

impl KeySet {
    /// Passes over keys of other kinds, and those that are not for signatures.
    pub(super) fn parse(json: &[u8]) -> Result<Self, String> {
        let document: Value = serde_json::from_slice(json).map_err(|cause| format!("it is not JSON: {cause}"))?;
        let listed = document["keys"].as_array().ok_or("it has no list of \"keys\"")?;
        Ok(Self(listed.iter().filter_map(Key::parse).collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, id: Option<&str>) -> bool {
        self.named(id).next().is_some()
    }

    pub(super) fn verifies(&self, id: Option<&str>, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        self.named(id).take(KEYS_TRIED_MAX).any(|key| key.verifies(algorithm, message, signature))
    }

    fn named(&self, id: Option<&str>) -> impl Iterator<Item = &Key> {
        self.0.iter().filter(move |key| id.is_none() || key.id.as_deref() == id)
    }
}

impl Key {
    fn parse(key: &Value) -> Option<Self> {
        let text = |name: &str| key[name].as_str();
        let bytes = |name: &str| decode(text(name)?);
        // Some issuers write a sign byte, which ring refuses.
        let number = |name: &str| Some(Vec::from_iter(bytes(name)?.into_iter().skip_while(|byte| *byte == 0)));
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let curve = |algorithm, verifier: &'static dyn VerificationAlgorithm, key| Public::Curve {
            algorithm,
            key: UnparsedPublicKey::new(verifier, key),
        };
        let public = match (text("kty")?, text("crv")) {
            _ if text("use").is_some_and(|purpose| purpose != "sig") => return None,
            ("RSA", _) => Public::Rsa(RsaPublicKeyComponents { n: number("n")?, e: number("e")? }),
            ("EC", Some("P-256")) => curve("ES256", &signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("EC", Some("P-384")) => curve("ES384", &signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("OKP", Some("Ed25519")) => curve("EdDSA", &signature::ED25519, bytes("x")?),
            _ => return None,
        };
        Some(Self { id: text("kid").map(String::from), algorithm: text("alg").map(String::from), public })
    }

    fn verifies(&self, claimed: &str, message: &[u8], signature: &[u8]) -> bool {
        if self.algorithm.as_deref().is_some_and(|only| only != claimed) {
            return false;
        }
        match &self.public {
            Public::Curve { algorithm, key } => *algorithm == claimed && key.verify(message, signature).is_ok(),
            Public::Rsa(key) => {
                let parameters = match claimed {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(parameters, message, signature).is_ok()
            }
        }
    }
}

/// Base64 as keys and tokens have it.
pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}
