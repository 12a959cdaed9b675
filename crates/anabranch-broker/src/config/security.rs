//! The settings of TLS and SASL, which each listener may have its own of under `listener.name.<name>.`.
//!
//! **Invariant:** one that is given holds on some listener, or stops the start.

use std::fmt;
use std::path::Path;

use super::listeners::Listener;
use super::table::{Effect, Key, table};
use super::value::{Expected, Kind, Rule, Value, list_items, words};
use super::{ConfigError, Given};
use crate::login::{self, Mechanism};
use crate::tls::{self, NameRules};

const CLIENT_AUTH: &str = "ssl.client.auth";

words! {
    /// Whether a listener asks clients for a certificate.
    ClientAuth { None = "none", Requested = "requested", Required = "required" }
}

table! {
    /// How one listener encrypts, and whose certificates it accepts.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct TlsSettings {}
    fields {
        /// A PEM file with the private key and the certificate chain, or a list of files that hold them together.
        keystore_files: Vec<String> = "ssl.keystore.location", Vec::new(), Paths;
        /// The private key as PEM text, in place of a file.
        key_text: Secret = "ssl.keystore.key", Secret::default(), ..;
        /// The certificate chain as PEM text, in place of a file.
        chain_text: Secret = "ssl.keystore.certificate.chain", Secret::default(), ..;
        /// `required` admits only clients with a trusted certificate, and `requested` also those with none.
        client_auth: ClientAuth = "ssl.client.auth", ClientAuth::None, ..;
        /// The PEM files of the authorities that clients' certificates must lead to.
        truststore_files: Vec<String> = "ssl.truststore.location", Vec::new(), Paths;
        /// Those authorities as PEM text.
        truststore_text: Secret = "ssl.truststore.certificates", Secret::default(), ..;
        /// How the subject of a client's certificate becomes a user's name.
        name_rules: String = "ssl.principal.mapping.rules", "DEFAULT".into(), Parses(NameRules::parse);
        /// The versions of TLS. Older ones than these two are never offered.
        versions: Vec<String> = "ssl.enabled.protocols", vec!["TLSv1.2".into(), "TLSv1.3".into()], ..;
        /// Offer only these cipher suites, by their IANA names. Only those with ECDHE and AEAD are ever offered.
        cipher_suites: Vec<String> = "ssl.cipher.suites", Vec::new(), ..;
    }
    no fields {
        /// Only PEM is read.
        String = "ssl.keystore.type", "PEM".into(), OnlyPem(tls::CONVERT_KEYSTORE);
        /// Only PEM is read.
        String = "ssl.truststore.type", "PEM".into(), OnlyPem(tls::CONVERT_TRUSTSTORE);
        /// A PEM file has no password.
        Secret = "ssl.keystore.password", Secret::default(), .., meaningless();
        /// A PEM file has no password.
        Secret = "ssl.truststore.password", Secret::default(), .., meaningless();
        /// An encrypted key is refused.
        Secret = "ssl.key.password", Secret::default(), .., meaningless();
    }
}

table! {
    /// How clients log in on one listener.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct SaslSettings {}
    fields {
        /// The mechanisms on offer. `OAUTHBEARER` may be added.
        mechanisms: Vec<Mechanism> = "sasl.enabled.mechanisms", Mechanism::WITH_PASSWORDS.to_vec(), ..;
        /// The largest request before a login, and the largest message of any login.
        request_bytes_max: usize = "sasl.server.max.receive.size", 65_536, 1..;
        /// How long a login lasts before the client must log in again on its connection; 0 for ever.
        session_ms_max: u64 = "connections.max.reauth.ms", 0, ..;
        /// How long the answer to a failed login is held back.
        failure_delay_ms: u32 = "connection.failed.authentication.delay.ms", 100, ..;
        /// Where the keys that sign tokens are: a JWKS at a `file:`, `https:` or `http:` URL.
        jwks_url: String = "sasl.oauthbearer.jwks.endpoint.url", String::new(), ..;
        /// Keys older than this are read again before they check a token.
        jwks_refresh_ms: u64 = "sasl.oauthbearer.jwks.endpoint.refresh.ms", 3_600_000, ..;
        /// The pause after a failure to read the keys. It doubles with each.
        jwks_pause_ms: u64 = "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", 100, 1..;
        /// The longest such pause, and how often a token with an unknown key id has the keys read again.
        jwks_pause_ms_max: u64 = "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", 10_000, ..;
        /// What a token's `iss` must be.
        issuer: String = "sasl.oauthbearer.expected.issuer", String::new(), ..;
        /// A token's `aud` must have one of these.
        audiences: Vec<String> = "sasl.oauthbearer.expected.audience", Vec::new(), ..;
        /// Start without an expected issuer.
        allows_any_issuer: bool = "sasl.oauthbearer.allow.unverified.issuer", false, ..;
        /// Start without an expected audience.
        allows_any_audience: bool = "sasl.oauthbearer.allow.unverified.audience", false, ..;
        /// How far the issuer's clock may be from this node's.
        clock_skew_seconds: u32 = "sasl.oauthbearer.clock.skew.seconds", 30, ..;
        /// The claim that names the user.
        user_claim: String = "sasl.oauthbearer.sub.claim.name", "sub".into(), ..;
        /// The claim that lists the user's groups. Dots lead into objects, as in `realm_access.roles`.
        groups_claim: String = "sasl.oauthbearer.groups.claim.name", "groups".into(), ..;
    }
    no fields {
        /// Scopes give no rights, as in Kafka.
        String = "sasl.oauthbearer.scope.claim.name", "scope".into(), .., meaningless();
    }
}

impl TlsSettings {
    /// For a server whose key and chain are in these files, and that asks clients for no certificate.
    pub(crate) fn serving(files: Vec<impl AsRef<Path>>) -> Self {
        Self { keystore_files: files.iter().map(|it| it.as_ref().display().to_string()).collect(), ..Self::default() }
    }

    /// For both sides of a connection, each of which must show a certificate of these authorities.
    pub(crate) fn mutual(keystore_files: &[String], truststore_files: &[String]) -> Self {
        let truststore_files = truststore_files.into();
        Self { client_auth: ClientAuth::Required, truststore_files, ..Self::serving(keystore_files.to_vec()) }
    }
}

pub(super) fn keys() -> impl Iterator<Item = &'static Key> {
    TlsSettings::KEYS.iter().chain(SaslSettings::KEYS)
}

/// For a name of the form `listener.name.<listener>.<key>`, those two.
pub(super) fn for_one_listener(name: &str) -> Option<(&str, &'static Key)> {
    let rest = name.strip_prefix("listener.name.")?;
    let (listener, key) = keys().find_map(|key| Some((rest.strip_suffix(key.name)?.strip_suffix('.')?, key)))?;
    // Kafka lets a mechanism's keys follow its name.
    let without_mechanism = listener.strip_suffix(".oauthbearer").filter(|_| key.name.contains(".oauthbearer."));
    Some((without_mechanism.unwrap_or(listener), key))
}

/// Gives `listeners` their settings, and returns the keys that only the listeners of `controllers` would have used.
pub(super) fn apply<'a>(
    listeners: &mut [Listener],
    given: impl Iterator<Item = &'a Given> + Clone,
    controllers: &str,
) -> Result<Vec<String>, ConfigError> {
    let general = given.clone().filter_map(|it| Some((it, None, keys().find(|key| key.name == it.key)?)));
    let particular = given.filter_map(|it| for_one_listener(&it.key).map(|(name, key)| (it, Some(name), key)));
    let mut ignored = Vec::new();
    for (given, scope, key) in general.chain(particular) {
        // A variable's name cannot tell a dot from an underscore.
        let in_scope = |name: &str| {
            scope.is_none_or(|scope| scope.replace('_', ".").eq_ignore_ascii_case(&name.replace('_', ".")))
        };
        let is_tls = key.name.starts_with("ssl.");
        let mut holds = false;
        for listener in listeners.iter_mut().filter(|listener| in_scope(&listener.name)) {
            match (&mut listener.tls, &mut listener.sasl) {
                // As in Kafka, a listener with SASL wants certificates too only if it is told so by name.
                (_, Some(_)) if key.name == CLIENT_AUTH && scope.is_none() => continue,
                (Some(tls), _) if is_tls => tls.apply(key.name, &given.value),
                (_, Some(sasl)) if !is_tls => sasl.apply(key.name, &given.value),
                _ => continue,
            }
            holds = true;
        }
        let value = given.value.trim();
        if holds || key.effect != Effect::Honoured || value.is_empty() || (key.default)().as_deref() == Some(value) {
            continue;
        }
        if scope.is_some() && list_items(controllers).any(in_scope) {
            ignored.push(given.key.clone());
            continue;
        }
        let protocols = match is_tls {
            true if key.name == CLIENT_AUTH && scope.is_none() => "SSL (one with SASL_SSL needs it under its own name)",
            true => "SSL or SASL_SSL",
            false => "SASL_PLAINTEXT or SASL_SSL",
        };
        let named = scope.map(|name| format!(" named {}", name.to_ascii_uppercase().escape_debug()));
        return Err(ConfigError::Conflict(format!(
            "{}{} would protect nothing: no listener{} has the protocol {protocols}",
            given.origin,
            given.key.escape_debug(),
            named.unwrap_or_default()
        )));
    }
    Ok(ignored)
}

/// A value that is never shown.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(String);

impl Secret {
    /// `None` if it is not set.
    pub(crate) fn expose(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Value for Secret {
    const KIND: Kind = Kind::Password;

    fn parse(text: &str) -> Result<Self, Expected> {
        Ok(Self(text.into()))
    }

    fn show(&self) -> Option<String> {
        None
    }
}

impl Value for Vec<Mechanism> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        let listed: Option<Self> = list_items(text).map(Mechanism::from_name).collect();
        let expected = || format!("some of {}", Mechanism::ALL.map(Mechanism::name).join(", "));
        listed.filter(|listed| !listed.is_empty()).ok_or_else(expected)
    }

    fn show(&self) -> Option<String> {
        Some(Vec::from_iter(self.iter().map(|mechanism| mechanism.name())).join(","))
    }
}

pub(super) struct NameAndPassword;

impl Rule<Secret> for NameAndPassword {
    fn check(&self, secret: &Secret) -> Result<(), Expected> {
        let is_valid = secret.expose().is_none_or(|text| login::name_and_password(text).is_some());
        if is_valid { Ok(()) } else { Err("name:password, each of 1 to 1024 bytes".into()) }
    }
}

pub(super) struct Paths;

impl Rule<Vec<String>> for Paths {
    fn check(&self, paths: &Vec<String>) -> Result<(), Expected> {
        if paths.iter().any(|path| path.contains("-----")) { Err("a file's path, not PEM text".into()) } else { Ok(()) }
    }
}

/// With how to convert what is not.
struct OnlyPem(&'static str);

impl Rule<String> for OnlyPem {
    fn check(&self, format: &String) -> Result<(), Expected> {
        if format.eq_ignore_ascii_case("PEM") { Ok(()) } else { Err(format!("PEM; {}", self.0)) }
    }
}

struct Parses<T>(fn(&str) -> Result<T, Expected>);

impl<T> Rule<String> for Parses<T> {
    fn check(&self, text: &String) -> Result<(), Expected> {
        (self.0)(text).map(drop)
    }
}
