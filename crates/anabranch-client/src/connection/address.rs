//! A broker's host and port, and the list of them that users write.

use std::fmt;
use std::net::Ipv6Addr;

use crate::settings::Expected;

const PORT_DEFAULT: u16 = 9092;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// Reads `host:port,host:port`. A port may be left out, and a listener's name (`SSL://`) is skipped as in Kafka.
    pub(crate) fn parse_list(list: &str) -> Result<Vec<Self>, Expected> {
        let items = list.split([',', ' ', '\t', '\r', '\n']).filter(|item| !item.is_empty());
        let addresses: Option<Vec<Self>> = items.map(Self::parse).collect();
        addresses
            .filter(|addresses| !addresses.is_empty())
            .ok_or(Expected("a list of HOST:PORT, such as kafka-1:9092,[::1]:9092".into()))
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
            None => Some(text.split_at(text.find(':').unwrap_or(text.len()))).filter(|(host, _)| is_host_name(host))?,
        };
        let port = if port.is_empty() { PORT_DEFAULT } else { port.strip_prefix(':')?.parse().ok()? };
        (port != 0).then(|| Self { host: host.to_owned(), port })
    }
}

fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        if self.host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(list: &str) -> Option<String> {
        Some(Address::parse_list(list).ok()?.iter().map(Address::to_string).collect::<Vec<_>>().join(","))
    }

    #[test]
    fn lists_are_read_as_people_write_them() {
        assert_eq!(read("a:1, b ,SSL://c.d:3,\r\n").unwrap(), "a:1,b:9092,c.d:3");
        assert_eq!(read("[::1]:5,[::2]").unwrap(), "[::1]:5,[::2]:9092");
        for bad in ["", ",", ":9092", "a:", "a:0", "a:65536", "a:x", "::1", "[a]:1", "a:1;b:2", "user@a:1", "a:1/"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
