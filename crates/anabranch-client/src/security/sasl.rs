//! SASL logins as users give them, and the one message that PLAIN and OAUTHBEARER each send.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Secret;
use super::scram::{Hash, SHA_256, SHA_512};
use crate::settings::{Expected, choice};

/// A SASL mechanism with its credentials. `Debug` shows no secret.
#[derive(Clone, Debug)]
pub struct Sasl(pub(crate) Credentials);

#[derive(Clone, Debug)]
pub(crate) enum Credentials {
    Plain { username: String, password: Secret },
    Scram { hash: &'static Hash, username: String, password: Secret },
    OAuthBearer(TokenSource),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

impl Mechanism {
    pub(super) fn parse(value: &str) -> Result<Self, Expected> {
        let mechanisms = [
            ("PLAIN", Self::Plain),
            (SHA_256.mechanism, Self::ScramSha256),
            (SHA_512.mechanism, Self::ScramSha512),
            ("OAUTHBEARER", Self::OAuthBearer),
        ];
        choice(value, &mechanisms)
    }
}

impl Sasl {
    /// PLAIN, which sends the password itself: use it with TLS.
    pub fn plain(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Credentials::Plain { username: username.into(), password: Secret(password.into()) })
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Credentials::Scram { hash: &SHA_256, username: username.into(), password: Secret(password.into()) })
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Credentials::Scram { hash: &SHA_512, username: username.into(), password: Secret(password.into()) })
    }

    /// OAUTHBEARER. `source` is called for every login, on each connection and again before a session ends, so it
    /// should keep a token while that is good. If it fails, the broker counts as unreachable and the client tries again.
    pub fn oauth_bearer<F, E>(source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let source = move || source().map(|token| token.map_err(|error| error.into().to_string())).boxed();
        Self(Credentials::OAuthBearer(TokenSource(Arc::new(source))))
    }

    pub(super) fn fixed_token(token: Secret) -> Self {
        Self::oauth_bearer(move || std::future::ready(Ok::<_, String>(Token::new(token.expose()))))
    }

    pub(crate) fn mechanism(&self) -> &'static str {
        match &self.0 {
            Credentials::Plain { .. } => "PLAIN",
            Credentials::Scram { hash, .. } => hash.mechanism,
            Credentials::OAuthBearer(_) => "OAUTHBEARER",
        }
    }
}

#[derive(Clone)]
pub(crate) struct TokenSource(Arc<dyn Fn() -> BoxFuture<'static, Result<Token, String>> + Send + Sync>);

impl TokenSource {
    pub(crate) async fn token(&self) -> Result<Token, String> {
        (self.0)().await
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSource")
    }
}

/// A bearer token for [`Sasl::oauth_bearer`]. `Debug` shows no secret.
#[derive(Clone, Debug)]
pub struct Token {
    value: Secret,
    extensions: Vec<(String, Secret)>,
}

impl Token {
    /// A token as the identity provider issued it.
    pub fn new(value: impl Into<String>) -> Self {
        Self { value: Secret(value.into()), extensions: Vec::new() }
    }

    /// Adds a SASL extension, such as the `logicalCluster` that some hosted services want.
    #[must_use]
    pub fn extension(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((key.into(), Secret(value.into())));
        self
    }

    /// The client's first message (RFC 7628).
    pub(crate) fn message(&self) -> Result<String, &'static str> {
        let is_text = |secret: &Secret| !secret.0.is_empty() && !secret.0.contains(char::is_control);
        if !is_text(&self.value) {
            return Err("the token is empty or holds a control character");
        }
        let mut message = format!("n,,\x01auth=Bearer {}\x01", self.value.0);
        for (key, value) in &self.extensions {
            if key.is_empty() || key == "auth" || !key.bytes().all(|byte| byte.is_ascii_alphabetic()) || !is_text(value)
            {
                return Err("a token's extension needs a key of letters, other than \"auth\", and a printable value");
            }
            message.extend([key, "=", &value.0, "\x01"]);
        }
        Ok(message + "\x01")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_and_its_extensions_cannot_break_out_of_their_fields() {
        assert_eq!(Token::new("t").extension("k", "v").message().unwrap(), "n,,\x01auth=Bearer t\x01k=v\x01\x01");
        for bad in [Token::new("t\n"), Token::new("t").extension("auth", "v"), Token::new("t").extension("k", "\x01")] {
            assert!(bad.message().is_err());
        }
    }
}
