//! What a client must be told to get in, so that `anabranch serve` can suggest a command that works.
//!
//! **Invariant:** it holds no secret and no user's name. A word in capitals stands for what only the user knows.

use super::{ClientAuth, Settings};
use crate::login::{Mechanism, ScramHash};

/// First that of `bootstrap.user`, and then PLAIN, which takes any user.
const PREFERRED: [Mechanism; 4] = [
    Mechanism::Scram(ScramHash::Sha256),
    Mechanism::Plain,
    Mechanism::Scram(ScramHash::Sha512),
    Mechanism::OAuthBearer,
];

impl Settings {
    /// For the first listener that authenticates, or else the first. `bound_ports` has the port of each listener.
    pub(crate) fn client_settings(&self, bound_ports: impl Iterator<Item = u16>) -> Vec<(&'static str, String)> {
        let chosen = self.listeners.iter().zip(bound_ports).min_by_key(|(listener, _)| !listener.authenticates());
        let Some((listener, port)) = chosen else { return Vec::new() };
        let mut settings = Vec::new();
        match (&listener.sasl, &listener.tls) {
            (None, None) if !self.enforces_acls() => {}
            (None, None) => settings.push(("security.protocol", "PLAINTEXT")),
            (None, Some(_)) => settings.push(("security.protocol", "SSL")),
            (Some(_), None) => settings.push(("security.protocol", "SASL_PLAINTEXT")),
            (Some(_), Some(_)) => settings.push(("security.protocol", "SASL_SSL")),
        }
        if let Some(tls) = &listener.tls {
            settings.push(("ssl.ca.location", "CA_FILE"));
            if tls.client_auth != ClientAuth::None {
                settings.extend([("ssl.certificate.location", "CERTIFICATE_FILE"), ("ssl.key.location", "KEY_FILE")]);
            }
        }
        let is_offered = |it: &Mechanism| listener.sasl.as_ref().is_some_and(|sasl| sasl.mechanisms.contains(it));
        if let Some(mechanism) = PREFERRED.into_iter().find(is_offered) {
            settings.push(("sasl.mechanism", mechanism.name()));
            match mechanism {
                Mechanism::OAuthBearer => settings.push(("sasl.oauthbearer.token", "TOKEN")),
                _ => settings.extend([("sasl.username", "NAME"), ("sasl.password", "PASSWORD")]),
            }
        }
        let address = ("bootstrap.servers", listener.advertised(port).to_string());
        [address].into_iter().chain(settings.into_iter().map(|(key, value)| (key, value.to_owned()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn check(settings: &[(&str, &str)], expected: &str) {
        let config = settings.iter().fold(Config::default(), |config, (key, value)| config.set(*key, value));
        let found = config.resolve().unwrap().client_settings(1..10);
        assert_eq!(Vec::from_iter(found.into_iter().map(|(_, value)| value)).join(" "), expected);
    }

    #[test]
    fn a_client_is_sent_to_the_advertised_address_of_a_listener_that_gives_it_rights() {
        check(&[("listeners", "PLAINTEXT://:1"), ("advertised.listeners", "PLAINTEXT://outside:7")], "outside:7");
        check(
            &[("listeners", "PLAINTEXT://a:0,SASL_SSL://b:0"), ("sasl.enabled.mechanisms", "SCRAM-SHA-512")],
            "b:2 SASL_SSL CA_FILE SCRAM-SHA-512 NAME PASSWORD",
        );
        check(
            &[("listeners", "SSL://a:0"), ("ssl.client.auth", "required")],
            "a:1 SSL CA_FILE CERTIFICATE_FILE KEY_FILE",
        );
    }
}
