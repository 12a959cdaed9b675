//! The SASL mechanisms, each as what it makes of the client's next message.

use super::ScramHash;
use super::credential::random_word;
use super::scram::Challenged;
use super::scram_messages::split_header;
use super::token::TokenChecker;
use super::verdict::{Failure, Proof};
use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
}

impl Mechanism {
    pub(crate) const WITH_PASSWORDS: [Self; 3] =
        [Self::Plain, Self::Scram(ScramHash::Sha256), Self::Scram(ScramHash::Sha512)];
    pub(crate) const ALL: [Self; 4] =
        [Self::Plain, Self::Scram(ScramHash::Sha256), Self::Scram(ScramHash::Sha512), Self::OAuthBearer];

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(hash) => hash.name(),
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

/// A login that waits for a message.
pub(super) struct Exchange {
    pub(super) mechanism: Mechanism,
    challenged: Option<Box<Challenged>>,
}

impl Exchange {
    pub(super) fn new(mechanism: Mechanism) -> Self {
        Self { mechanism, challenged: None }
    }

    /// Gives the answer to send, and the proof if the login is complete.
    pub(super) async fn advance(
        &mut self,
        node: &Node,
        tokens: Option<&TokenChecker>,
        message: &[u8],
    ) -> Result<(String, Option<Proof>), Failure> {
        let users = node.metadata.image().users().clone();
        match (self.mechanism, &self.challenged) {
            (Mechanism::Plain, _) => {
                let (user, password) = parse_plain(message).map_err(Failure::malformed)?;
                if !node.passwords.verify(&users, user, password).await {
                    return Err(Failure::wrong_password(user));
                }
                Ok((String::new(), Some(Proof::of_user(user))))
            }
            (Mechanism::Scram(hash), None) => {
                let (challenged, challenge) = Challenged::new(hash, message, &users, &random_word())?;
                self.challenged = Some(Box::new(challenged));
                Ok((challenge, None))
            }
            (Mechanism::Scram(_), Some(challenged)) => {
                Ok((challenged.check(message, &users)?, Some(Proof::of_user(&challenged.user))))
            }
            (Mechanism::OAuthBearer, _) => {
                let (acting_as, token) = parse_bearer(message).map_err(Failure::malformed)?;
                let proof = tokens.ok_or_else(|| Failure::new("this listener takes no tokens"))?.check(token).await?;
                if acting_as.is_some_and(|other| other != proof.identity.user) {
                    return Err(Failure::new("the client asks to act as another user").of(&proof.identity.user));
                }
                Ok((String::new(), Some(proof)))
            }
        }
    }
}

/// The user and the password (RFC 4616).
fn parse_plain(message: &[u8]) -> Result<(&str, &str), &'static str> {
    let text = str::from_utf8(message).map_err(|_| "it is not UTF-8")?;
    match Vec::from_iter(text.splitn(4, '\0'))[..] {
        [_, "", _] | [_, _, ""] => Err("its user name or password is empty"),
        [acting_as, user, password] if acting_as.is_empty() || acting_as == user => Ok((user, password)),
        [_, _, _] => Err("it asks to act as another user"),
        _ => Err("it does not have three parts with a NUL between them"),
    }
}

/// The user to act as, and the token (RFC 7628). Extensions mean nothing here.
fn parse_bearer(message: &[u8]) -> Result<(Option<String>, &str), &'static str> {
    let (acting_as, rest) = split_header(str::from_utf8(message).map_err(|_| "it is not UTF-8")?)?;
    let pairs = rest.strip_prefix('\x01').and_then(|rest| rest.strip_suffix("\x01\x01"));
    let auth = pairs.and_then(|pairs| pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth=")));
    match auth.and_then(|auth| auth.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok((acting_as, token.trim())),
        _ => Err("it has no bearer token"),
    }
}
