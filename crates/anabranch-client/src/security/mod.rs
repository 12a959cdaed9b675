//! How connections are protected: the `security.protocol`, `ssl.*` and `sasl.*` settings.
//!
//! **Invariant:** a setting that would protect something is never ignored: if the protocol does not use it, that is an error.
//! **Invariant:** passwords, keys and tokens are held as [`Secret`], which prints nothing of itself.

mod sasl;
mod scram;
mod tls;

use std::fmt;

pub(crate) use sasl::Credentials;
use sasl::Mechanism;
pub use sasl::{Sasl, Token};
pub(crate) use scram::{Hash, SHA_256, SHA_512, SaltedPassword, Scram};
pub(crate) use tls::Connector;
use tls::Pem;
pub use tls::Tls;

use crate::settings::{Configurable, Expected, Setting, SettingError, assign, choice};

#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Security as it is being set, in any order.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecurityConfig {
    uses_tls: bool,
    uses_sasl: bool,
    tls: Option<Tls>,
    /// A login given whole, which the separate `sasl.*` settings below must not contradict.
    sasl: Option<Sasl>,
    mechanism: Option<Mechanism>,
    username: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
}

impl SecurityConfig {
    pub(crate) fn use_tls(&mut self, tls: Tls) {
        (self.uses_tls, self.tls) = (true, Some(tls));
    }

    pub(crate) fn use_sasl(&mut self, sasl: Sasl) {
        (self.uses_sasl, self.sasl) = (true, Some(sasl));
    }

    pub(crate) fn resolve(self) -> Result<(Option<Tls>, Option<Sasl>), SettingError> {
        let conflict = |reason| Err(SettingError::conflict(reason));
        if self.tls.is_some() && !self.uses_tls {
            return conflict("TLS is configured, so security.protocol must be SSL or SASL_SSL");
        }
        let has_parts =
            self.mechanism.is_some() || self.username.is_some() || self.password.is_some() || self.token.is_some();
        let sasl = match (self.uses_sasl, self.sasl) {
            (false, None) if !has_parts => None,
            (false, _) => {
                return conflict("SASL is configured, so security.protocol must be SASL_SSL or SASL_PLAINTEXT");
            }
            (true, Some(_)) if has_parts => return conflict("a login is given both by `sasl` and by sasl.* settings"),
            (true, Some(sasl)) => Some(sasl),
            // SCRAM is the default because, unlike PLAIN, it does not send the password.
            (true, None) => Some(match (self.mechanism, self.username, self.password, self.token) {
                (Some(Mechanism::OAuthBearer), None, None, Some(token)) => Sasl::fixed_token(token),
                (Some(Mechanism::OAuthBearer), ..) => {
                    return conflict("OAUTHBEARER takes sasl.oauthbearer.token, and no user name or password");
                }
                (.., Some(_)) => return conflict("sasl.oauthbearer.token needs sasl.mechanism=OAUTHBEARER"),
                (Some(Mechanism::Plain), Some(user), Some(password), _) => Sasl::plain(user, password.0),
                (Some(Mechanism::ScramSha512), Some(user), Some(password), _) => Sasl::scram_sha_512(user, password.0),
                (_, Some(user), Some(password), _) => Sasl::scram_sha_256(user, password.0),
                _ => return conflict("a SASL login needs sasl.username and sasl.password"),
            }),
        };
        Ok((self.uses_tls.then(|| self.tls.unwrap_or_default()), sasl))
    }

    /// The user name and password of the `sasl.*` settings, whatever the protocol.
    pub(crate) fn user_and_password(&self) -> (Option<&str>, Option<&str>) {
        (self.username.as_deref(), self.password.as_ref().map(Secret::expose))
    }

    /// The `ssl.*` settings, if they or the protocol ask for TLS.
    pub(crate) fn wanted_tls(&self) -> Option<Tls> {
        self.tls.clone().or_else(|| self.uses_tls.then(Tls::default))
    }

    fn tls(&mut self) -> &mut Tls {
        self.tls.get_or_insert_default()
    }

    fn set_protocol(&mut self, value: &str) -> Result<(), Expected> {
        let protocols = [
            ("PLAINTEXT", (false, false)),
            ("SSL", (true, false)),
            ("SASL_PLAINTEXT", (false, true)),
            ("SASL_SSL", (true, true)),
        ];
        (self.uses_tls, self.uses_sasl) = choice(value, &protocols)?;
        Ok(())
    }

    fn set_jaas(&mut self, value: &str) -> Result<(), Expected> {
        let expected = Expected(r#"a login module with username="..." and password="...""#.into());
        let (username, password) = jaas_login(value).ok_or(expected)?;
        (self.username, self.password) = (Some(username), Some(Secret(password)));
        Ok(())
    }
}

impl Configurable for SecurityConfig {
    const OWNER: &'static str = "client";
    const SETTINGS: &'static [Setting<Self>] = &[
        Setting("security.protocol", Self::set_protocol),
        Setting("sasl.mechanism", |c, v| assign(&mut c.mechanism, Mechanism::parse(v).map(Some))),
        Setting("sasl.mechanisms", |c, v| assign(&mut c.mechanism, Mechanism::parse(v).map(Some))),
        Setting("sasl.username", |c, v| assign(&mut c.username, Ok(Some(v.to_owned())))),
        Setting("sasl.password", |c, v| assign(&mut c.password, Ok(Some(Secret(v.to_owned()))))),
        Setting("sasl.jaas.config", Self::set_jaas),
        Setting("sasl.oauthbearer.token", |c, v| assign(&mut c.token, Ok(Some(Secret(v.trim().to_owned()))))),
        Setting("ssl.ca.location", |c, v| assign(&mut c.tls().roots, Ok(Pem::file(v)))),
        Setting("ssl.ca.pem", |c, v| assign(&mut c.tls().roots, Ok(Pem::text(v)))),
        Setting("ssl.certificate.location", |c, v| assign(&mut c.tls().certificate, Ok(Pem::file(v)))),
        Setting("ssl.certificate.pem", |c, v| assign(&mut c.tls().certificate, Ok(Pem::text(v)))),
        Setting("ssl.key.location", |c, v| assign(&mut c.tls().key, Ok(Pem::file(v)))),
        Setting("ssl.key.pem", |c, v| assign(&mut c.tls().key, Ok(Pem::text(v)))),
        Setting("ssl.endpoint.identification.algorithm", |c, v| {
            assign(&mut c.tls().any_host_name, choice(v, &[("https", false), ("none", true), ("", true)]))
        }),
    ];
}

/// The user name and password in Java's `SomeLoginModule required username="..." password="...";`.
fn jaas_login(text: &str) -> Option<(String, String)> {
    let (mut username, mut password) = (None, None);
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('=') {
        let mut characters = after.trim_start().chars();
        let quote = characters.next().filter(|quote| matches!(quote, '"' | '\''))?;
        let mut value = String::new();
        loop {
            match characters.next()? {
                '\\' => value.push(characters.next()?),
                end if end == quote => break,
                character => value.push(character),
            }
        }
        match before.split_whitespace().next_back()? {
            "username" => username = Some(value),
            "password" => password = Some(value),
            _ => return None,
        }
        rest = characters.as_str();
    }
    username.zip(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(settings: &str) -> Result<(bool, Option<&'static str>), String> {
        let mut config = SecurityConfig::default();
        for (key, value) in settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()) {
            config.set(key, value).unwrap();
        }
        let (tls, sasl) = config.resolve().map_err(|error| error.to_string())?;
        Ok((tls.is_some(), sasl.map(|sasl| sasl.mechanism())))
    }

    #[test]
    fn the_protocol_decides_what_is_used() {
        assert_eq!(resolve(""), Ok((false, None)));
        assert_eq!(resolve("security.protocol=ssl"), Ok((true, None)));
        let login = "sasl.username=u sasl.password=p security.protocol=SASL_SSL";
        assert_eq!(resolve(login), Ok((true, Some("SCRAM-SHA-256"))));
        assert_eq!(resolve(&format!("{login} sasl.mechanism=plain")), Ok((true, Some("PLAIN"))));
    }

    #[test]
    fn a_setting_that_would_not_be_used_is_an_error() {
        for (settings, reason) in [
            ("ssl.ca.location=ca.pem", "SSL or SASL_SSL"),
            ("sasl.username=u sasl.password=p security.protocol=SSL", "SASL_SSL or SASL_PLAINTEXT"),
            ("security.protocol=SASL_SSL sasl.username=u", "sasl.password"),
            ("security.protocol=SASL_SSL sasl.mechanism=OAUTHBEARER", "sasl.oauthbearer.token"),
            ("security.protocol=SASL_SSL sasl.oauthbearer.token=t", "sasl.mechanism=OAUTHBEARER"),
        ] {
            assert!(resolve(settings).unwrap_err().contains(reason), "{settings}");
        }
    }

    #[test]
    fn a_jaas_line_gives_its_login() {
        let line = r#"org.example.LoginModule required username = 'al' password="a=\"b; c";"#;
        assert_eq!(jaas_login(line), Some(("al".into(), "a=\"b; c".into())));
        for bad in [r#"M required username="al";"#, r#"M required username="al" password="x"#, r#"M keyTab="k""#] {
            assert_eq!(jaas_login(bad), None, "{bad}");
        }
    }
}
