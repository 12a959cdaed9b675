//! Turns `listeners`, `advertised.listeners` and the protocol map into the sockets to open and the addresses to give.
//!
//! **Invariant:** a listener that should encrypt or authenticate is never opened in the clear.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::security::{ClientAuth, SaslSettings, TlsSettings};
use super::value::{Expected, Kind, Value, list_items};

/// A host's name or IP address, and a port. Port 0 asks for any free one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// An IPv6 address has no brackets here.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    pub(super) fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Value for Address {
    const KIND: Kind = Kind::String;

    fn parse(text: &str) -> Result<Self, Expected> {
        const HOST_BYTES_MAX: usize = 253;
        let (host, port) = text.rsplit_once(':').ok_or("host:port")?;
        let port = port.parse().map_err(|_| "host:port, with a port from 0 to 65535")?;
        let in_a_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if host.is_empty() => "0.0.0.0",
            None if host.len() <= HOST_BYTES_MAX && host.chars().all(in_a_name) => host,
            _ => return Err("host:port, where the host is a name, an IPv4 address or an [IPv6] address".into()),
        };
        Ok(Self { host: host.into(), port })
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for Vec<Address> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        const ADDRESSES_MAX: usize = 64;
        let addresses: Self =
            list_items(text).filter(|item| !item.is_empty()).map(Address::parse).collect::<Result<_, _>>()?;
        if addresses.len() > ADDRESSES_MAX || addresses.iter().any(|address| address.port == 0 || address.is_wildcard())
        {
            return Err(format!("up to {ADDRESSES_MAX} addresses that can be connected to"));
        }
        Ok(addresses)
    }

    fn show(&self) -> Option<String> {
        Some(Vec::from_iter(self.iter().map(Address::to_string)).join(","))
    }
}

/// A socket that serves the Kafka protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub(crate) name: String,
    pub(crate) bind: Address,
    advertised: Address,
    /// If its protocol is `SSL` or `SASL_SSL`.
    pub(crate) tls: Option<TlsSettings>,
    /// If its protocol is `SASL_PLAINTEXT` or `SASL_SSL`.
    pub(crate) sasl: Option<SaslSettings>,
}

impl Listener {
    /// The address to give clients, once the socket is bound to `bound_port`.
    pub(crate) fn advertised(&self, bound_port: u16) -> Address {
        let port = if self.advertised.port == 0 { bound_port } else { self.advertised.port };
        Address { host: self.advertised.host.clone(), port }
    }

    /// Whether it asks clients who they are.
    pub(super) fn authenticates(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None)
    }
}

/// The text of the four settings that describe listeners.
pub(super) struct ListenerSettings<'a> {
    pub(super) listeners: &'a str,
    pub(super) advertised: &'a str,
    pub(super) protocols: &'a str,
    pub(super) controllers: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ListenerError {
    pub(super) key: &'static str,
    pub(super) expected: Expected,
}

impl ListenerSettings<'_> {
    /// The listeners for clients. One that binds every interface is advertised as `host_name`, unless told otherwise.
    pub(super) fn resolve(&self, host_name: &str) -> Result<Vec<Listener>, ListenerError> {
        let bound = self.for_clients("listeners", self.listeners)?;
        let advertised = self.for_clients("advertised.listeners", self.advertised)?;
        if bound.is_empty() {
            return Err(invalid(
                "listeners",
                "a listener for clients. No node here is only a controller, so use a broker's file",
            ));
        }
        if let Some((name, at)) = advertised.iter().find(|(name, _)| bound.iter().all(|(bound, _)| bound != name)) {
            let expected = format!("only names that are in listeners; add one there, such as {name}://:{}", at.port);
            return Err(invalid("advertised.listeners", expected));
        }
        for (index, (name, address)) in bound.iter().enumerate() {
            if let Some((first, _)) = bound[..index].iter().find(|(_, other)| other == address && address.port != 0) {
                return Err(invalid(
                    "listeners",
                    format!("a port for each listener, but {first} and {name} share one"),
                ));
            }
        }
        if self.advertised.contains("://0.0.0.0:") || self.advertised.contains("://[::]:") {
            return Err(invalid("advertised.listeners", "an address that a client can reach, not a wildcard"));
        }
        let listener = |(name, bind): (String, Address)| {
            let given = advertised.iter().find(|(other, _)| *other == name).map_or(&bind, |(_, address)| address);
            let host = if given.is_wildcard() { host_name.into() } else { given.host.clone() };
            let protocol = self.protocol_of(&name)?;
            let tls = protocol.ends_with("SSL").then(TlsSettings::default);
            let sasl = protocol.starts_with("SASL").then(SaslSettings::default);
            Ok(Listener { advertised: Address { host, port: given.port }, name, bind, tls, sasl })
        };
        bound.into_iter().map(listener).collect()
    }

    fn for_clients(&self, key: &'static str, list: &str) -> Result<Vec<(String, Address)>, ListenerError> {
        let mut parsed: Vec<(String, Address)> = Vec::new();
        for item in list_items(list).filter(|item| !item.is_empty()) {
            let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic());
            let (name, address) = item
                .split_once("://")
                .filter(|(name, _)| is_name(name))
                .ok_or_else(|| invalid(key, "a list of NAME://host:port"))?;
            let address = Address::parse(address).map_err(|expected| invalid(key, expected))?;
            let name = name.to_ascii_uppercase();
            if parsed.iter().any(|(other, _)| *other == name) {
                return Err(invalid(key, format!("each name once, but {name} comes twice")));
            }
            parsed.push((name, address));
        }
        parsed.retain(|(name, _)| !list_items(self.controllers).any(|other| other.eq_ignore_ascii_case(name)));
        Ok(parsed)
    }

    fn protocol_of(&self, listener: &str) -> Result<String, ListenerError> {
        const KEY: &str = "listener.security.protocol.map";
        const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
        let mut found = None;
        for item in list_items(self.protocols).filter(|item| !item.is_empty()) {
            let (name, protocol) = item.split_once(':').ok_or_else(|| invalid(KEY, "a list of NAME:PROTOCOL"))?;
            let protocol = protocol.trim().to_ascii_uppercase();
            if !PROTOCOLS.contains(&protocol.as_str()) {
                return Err(invalid(KEY, format!("only the protocols {}", PROTOCOLS.join(", "))));
            }
            if name.trim().eq_ignore_ascii_case(listener) && found.replace(protocol).is_some() {
                return Err(invalid(KEY, format!("each name once, but {listener} comes twice")));
            }
        }
        found.ok_or_else(|| invalid(KEY, format!("an entry for the listener {listener}, such as {listener}:PLAINTEXT")))
    }
}

fn invalid(key: &'static str, expected: impl Into<Expected>) -> ListenerError {
    ListenerError { key, expected: expected.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each listener as `NAME bound -> advertised`, as if a port of 0 became 4000.
    fn resolve(listeners: &str, advertised: &str) -> Result<Vec<String>, ListenerError> {
        let protocols = "PLAINTEXT:PLAINTEXT, inside:plaintext,OUTSIDE:SASL_SSL,CONTROLLER:SSL";
        let listeners = ListenerSettings { listeners, advertised, protocols, controllers: "CONTROLLER" };
        let show = |it: &Listener| format!("{} {} -> {}", it.name, it.bind, it.advertised(4000));
        Ok(listeners.resolve("this-host")?.iter().map(show).collect())
    }

    #[test]
    fn a_listener_is_advertised_as_told_else_as_it_is_bound() {
        for (listeners, advertised, expected) in [
            ("PLAINTEXT://127.0.0.1:9092", "", "PLAINTEXT 127.0.0.1:9092 -> 127.0.0.1:9092"),
            ("plaintext://[::1]:0", "", "PLAINTEXT [::1]:0 -> [::1]:4000"),
            ("PLAINTEXT://:9092", "", "PLAINTEXT 0.0.0.0:9092 -> this-host:9092"),
            ("PLAINTEXT://[::]:9092", "PLAINTEXT://:19092", "PLAINTEXT [::]:9092 -> this-host:19092"),
            ("INSIDE://:1,CONTROLLER://:2", "inside://a.b:3,CONTROLLER://c:4", "INSIDE 0.0.0.0:1 -> a.b:3"),
        ] {
            assert_eq!(resolve(listeners, advertised).unwrap(), [expected]);
        }
    }

    #[test]
    fn a_mistake_names_the_setting_to_mend() {
        for (listeners, advertised, expected_key) in [
            ("localhost:9092", "", "listeners"),
            ("PLAINTEXT://localhost", "", "listeners"),
            ("PLAINTEXT://localhost:65536", "", "listeners"),
            ("PLAINTEXT://::1:9092", "", "listeners"),
            ("PLAINTEXT://:1,plaintext://:2", "", "listeners"),
            ("CONTROLLER://:9093", "", "listeners"),
            ("PLAINTEXT://:1,INSIDE://:1", "", "listeners"),
            ("OTHER://:1", "", "listener.security.protocol.map"),
            ("PLAINTEXT://:1", "INSIDE://a:1", "advertised.listeners"),
            ("PLAINTEXT://:1", "PLAINTEXT://0.0.0.0:1", "advertised.listeners"),
        ] {
            let error = resolve(listeners, advertised).unwrap_err();
            assert_eq!(error.key, expected_key, "{listeners}: {error:?}");
        }
    }
}
