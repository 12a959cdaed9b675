//! Decides where the admin API is, from the addresses that the user gave.
//!
//! **Invariant:** a login goes only to an address that the user chose for this cluster: never to the default, to a
//! guess from the brokers' address, or to the admin address of a profile whose brokers were overridden.

use std::fmt;

use hyper::http::uri::Authority;

use crate::context::DEFAULT_BROKERS;
use crate::profiles::Profile;

const DEFAULT_ADMIN: &str = "127.0.0.1:9644";
const PORT_DEFAULT: u16 = 9644;

#[derive(Debug, PartialEq)]
pub(crate) struct AdminAddress {
    authority: Authority,
    /// What the scheme says, if there is one.
    pub(super) uses_tls: Option<bool>,
}

impl AdminAddress {
    /// `HOST:PORT`, with or without `http://` or `https://`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the admin address holds a login; give that with -X sasl.username and sasl.password".into());
        }
        let invalid = || format!("the admin address {text:?} is not HOST:PORT");
        let (uses_tls, rest) = match text.split_once("://") {
            None => (None, text),
            Some(("http", rest)) => (Some(false), rest),
            Some(("https", rest)) => (Some(true), rest),
            Some(_) => return Err(invalid()),
        };
        let authority: Authority = rest.trim_end_matches('/').parse().map_err(|_| invalid())?;
        let is_whole = authority.port().is_some() || authority.as_str() == authority.host();
        let is_one_host = !authority.host().is_empty() && !authority.host().contains(',');
        if is_whole && is_one_host { Ok(Self { authority, uses_tls }) } else { Err(invalid()) }
    }

    /// The address to use, given each source of addresses from the weakest to the strongest.
    pub(super) fn choose(layers: &[&Profile], has_login: bool) -> Result<Self, String> {
        let Some(layer) = strongest(layers) else {
            if has_login {
                return Err(format!(
                    "a login is sent only to an address that you name, such as --admin {DEFAULT_ADMIN}"
                ));
            }
            return Self::parse(DEFAULT_ADMIN);
        };
        match &layer.admin {
            Some(admin) => Self::parse(admin),
            None if layer.bootstrap() == Some(DEFAULT_BROKERS) && !has_login => Self::parse(DEFAULT_ADMIN),
            None => Err("this command needs the admin API of those brokers; name it with --admin HOST:PORT".into()),
        }
    }

    /// Without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(super) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(PORT_DEFAULT)
    }
}

impl fmt::Display for AdminAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.authority.host(), self.port())
    }
}

/// Whether the user named the cluster by its admin API alone, so that any brokers' address may be another cluster's.
pub(super) fn is_only_way(layers: &[&Profile]) -> bool {
    strongest(layers).is_some_and(|layer| layer.bootstrap().is_none())
}

/// The source that says which cluster is meant.
fn strongest<'a>(layers: &[&'a Profile]) -> Option<&'a Profile> {
    layers.iter().rev().copied().find(|layer| layer.admin.is_some() || layer.bootstrap().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each layer is `brokers/admin`.
    fn choose(layers: &[&str], has_login: bool) -> Option<String> {
        let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let layers = layers.iter().map(|layer| layer.split_once('/').unwrap());
        let layers: Vec<_> = layers
            .map(|(brokers, admin)| Profile { brokers: given(brokers), admin: given(admin), ..Profile::default() })
            .collect();
        AdminAddress::choose(&layers.iter().collect::<Vec<_>>(), has_login).ok().map(|address| address.to_string())
    }

    #[test]
    fn a_login_goes_only_where_the_user_said_that_this_cluster_is() {
        for layers in [&["/"][..], &["127.0.0.1:9092/"]] {
            assert_eq!((choose(layers, false).as_deref(), choose(layers, true)), (Some(DEFAULT_ADMIN), None));
        }
        for has_login in [false, true] {
            assert_eq!(choose(&["a:1/"], has_login), None);
            assert_eq!(choose(&["a:1/a:2", "b:1/"], has_login), None);
            assert_eq!(choose(&["a:1/a:2", "/"], has_login).as_deref(), Some("a:2"));
            assert_eq!(choose(&["a:1/a:2", "/b"], has_login).as_deref(), Some("b:9644"));
        }
    }

    #[test]
    fn an_address_is_one_host_and_port() {
        let address = AdminAddress::parse("https://[::1]:1/").unwrap();
        assert_eq!((address.host(), address.port(), address.uses_tls), ("::1", 1, Some(true)));
        for bad in ["", ":1", "a:", "a:x", "a:70000", "a,b", "a:1,b:1", "a:1/v1", "ftp://a:1", "u:hunter2@a:1"] {
            assert!(!AdminAddress::parse(bad).unwrap_err().contains("hunter2"), "{bad}");
        }
    }
}
