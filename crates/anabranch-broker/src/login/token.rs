//! Checks a JSON Web Token (RFC 7519): its signature, then its time, issuer and audience.
//!
//! **Invariant:** nothing that a token claims is read, or told back, before its signature is checked.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::jwks::decode;
use super::key_source::KeySource;
use super::verdict::{Failure, Proof};
use crate::access::{Identity, check_name};
use crate::clock;
use crate::config::SaslSettings;

const GROUPS_MAX: usize = 1000;

pub(super) struct TokenChecker {
    settings: SaslSettings,
    keys: Arc<KeySource>,
}

impl TokenChecker {
    pub(super) async fn open(settings: &SaslSettings) -> Result<Self, String> {
        for (claim, is_unchecked) in [
            ("issuer", settings.issuer.is_empty() && !settings.allows_any_issuer),
            ("audience", settings.audiences.is_empty() && !settings.allows_any_audience),
        ] {
            if is_unchecked {
                let risk = "or tokens that were meant for other services would be taken";
                return Err(format!("OAUTHBEARER needs sasl.oauthbearer.expected.{claim}, {risk}"));
            }
        }
        Ok(Self { settings: settings.clone(), keys: KeySource::open(settings).await? })
    }

    pub(super) async fn check(&self, token: &str) -> Result<Proof, Failure> {
        let malformed = || Failure::new("the token is not a signed JWT");
        let object = |part| serde_json::from_slice::<Value>(&decode(part)?).ok().filter(Value::is_object);
        let (signed, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or_else(malformed)?;
        let (header, signature) = object(header).zip(decode(signature)).ok_or_else(malformed)?;
        // `crit` lists extensions that a reader must understand, and there are none.
        let algorithm = header["alg"].as_str().filter(|_| header["crit"].is_null()).ok_or_else(malformed)?;
        let id = header["kid"].as_str();
        if !self.keys.keys_for(id).await.verifies(id, algorithm, signed.as_bytes(), &signature) {
            return Err(Failure::new("the token is not signed by a key that the broker has"));
        }
        judge(&self.settings, &object(claims).ok_or_else(malformed)?, clock::unix_ms() as f64 / 1000.0)
    }
}

/// `now` is in seconds since 1970, as the claims are.
fn judge(settings: &SaslSettings, claims: &Value, now: f64) -> Result<Proof, Failure> {
    let user = claim(claims, &settings.user_claim).as_str().filter(|user| check_name("user", user).is_ok());
    let user = user.ok_or_else(|| Failure::new(format!("the token's {:?} is no user's name", settings.user_claim)))?;
    let refuse = |why: &str| Err(Failure::new(format!("the token {why}")).of(user));

    let skew = f64::from(settings.clock_skew_seconds);
    let Some(left) = claims["exp"].as_f64().map(|end| end - now) else { return refuse("has no expiry") };
    if left + skew <= 0.0 {
        return refuse("has expired");
    }
    if !claims["nbf"].is_null() && claims["nbf"].as_f64().is_none_or(|start| start > now + skew) {
        return refuse("is not valid yet");
    }
    if !settings.issuer.is_empty() && claims["iss"].as_str() != Some(&settings.issuer) {
        return refuse("is from another issuer");
    }
    let is_expected = |audience: &str| settings.audiences.iter().any(|expected| expected == audience);
    if !settings.audiences.is_empty() && !texts(&claims["aud"]).into_iter().flatten().any(is_expected) {
        return refuse("is for another audience");
    }
    // To pass over a group could lift a denial.
    let groups = texts(claim(claims, &settings.groups_claim)).filter(|groups| groups.len() <= GROUPS_MAX);
    let Some(groups) = groups else { return refuse(&format!("has groups that are not up to {GROUPS_MAX} names")) };

    let identity = Identity { user: user.into(), groups: groups.into_iter().map(String::from).collect() };
    let lifetime = Duration::try_from_secs_f64(if left >= 1.0 { left } else { left + skew }).unwrap_or(Duration::MAX);
    Ok(Proof { identity, lifetime: Some(lifetime) })
}

/// The claim of exactly this name, else the one that its dots lead to, else null.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |object, part| &object[part]))
}

/// A claim that is absent, one text or a list of them.
fn texts(claim: &Value) -> Option<Vec<&str>> {
    match claim {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        one => Some(vec![one.as_str()?]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What comes of good claims with these changes, at the time 1000.
    fn check(changes: Value) -> String {
        let settings = SaslSettings {
            issuer: "us".into(),
            audiences: vec!["a".into(), "b".into()],
            groups_claim: "realm.roles".into(),
            ..SaslSettings::default()
        };
        let mut claims = json!({"sub": "ann", "iss": "us", "aud": "b", "exp": 1100});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        match judge(&settings, &claims, 1000.0) {
            Ok(Proof { identity, lifetime }) => {
                format!("{} {:?} {:?}", identity.user, identity.groups, lifetime.unwrap())
            }
            Err(failure) => failure.message,
        }
    }

    #[test]
    fn each_claim_is_checked() {
        for (changes, expected) in [
            (json!({}), "ann [] 100s"),
            (json!({"aud": ["x", "a"], "nbf": 1030, "realm": {"roles": ["p", "q"]}}), r#"ann ["p", "q"] 100s"#),
            (json!({"realm.roles": "p", "exp": 980}), r#"ann ["p"] 10s"#),
            (json!({"exp": 970}), "the token has expired"),
            (json!({"exp": "never"}), "the token has no expiry"),
            (json!({"nbf": 1031}), "the token is not valid yet"),
            (json!({"iss": null}), "the token is from another issuer"),
            (json!({"aud": ["x"]}), "the token is for another audience"),
            (json!({"aud": null}), "the token is for another audience"),
            (json!({"realm": {"roles": [1]}}), "the token has groups that are not up to 1000 names"),
            (json!({"sub": ""}), r#"the token's "sub" is no user's name"#),
        ] {
            assert_eq!(check(changes), expected);
        }
    }
}
