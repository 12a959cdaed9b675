//! The first frame in each direction: who speaks, of which cluster, and in which versions of the protocol.

use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_protocol::NodeId;
use prost::Message;

use super::{RpcError, Wire};
use crate::raft_id::{RaftId, StoredId};

/// The versions of framing and greeting that this release speaks.
const VERSIONS: RangeInclusive<u32> = 1..=1;
const MAGIC: u32 = u32::from_be_bytes(*b"ANAB");
const GREETING_BYTES_MAX: usize = 64 << 10;
/// For connecting, TLS and both greetings together.
pub(super) const HANDSHAKE_WAIT_MAX: Duration = Duration::from_secs(3);

/// What a node says of itself.
pub(crate) struct Introduction {
    pub(crate) id: RaftId,
    /// Where peers reach it, unless it has no RPC port.
    pub(crate) address: Option<String>,
    pub(crate) seeds: Vec<String>,
}

/// What makes nodes one cluster.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Charter {
    /// In Kafka's form: 22 characters of URL-safe base64.
    #[prost(string, tag = 1)]
    pub(crate) cluster_id: String,
    /// The first voters of the metadata.
    #[prost(message, repeated, tag = 2)]
    pub(crate) founders: Vec<StoredId>,
}

#[derive(Clone, Message)]
pub(crate) struct Greeting {
    #[prost(uint32, tag = 1)]
    version_min: u32,
    #[prost(uint32, tag = 2)]
    version_max: u32,
    #[prost(message, required, tag = 3)]
    id: StoredId,
    /// Drawn at each start, which tells a node from one that runs on a copy of its directory.
    #[prost(fixed64, tag = 4)]
    pub(crate) process: u64,
    #[prost(string, tag = 5)]
    pub(crate) address: String,
    #[prost(string, repeated, tag = 6)]
    pub(crate) seeds: Vec<String>,
    /// None until the node is in a cluster.
    #[prost(message, optional, tag = 7)]
    pub(crate) charter: Option<Charter>,
    /// The node that the caller wants. With none, it only asks who is there.
    #[prost(int32, optional, tag = 8)]
    pub(super) to: Option<i32>,
    /// The service whose stream the connection carries. With none, it carries calls.
    #[prost(uint32, optional, tag = 9)]
    pub(super) stream: Option<u32>,
    /// Why the connection ends here.
    #[prost(string, optional, tag = 10)]
    pub(super) refusal: Option<String>,
    /// The data directories that a recovery has given up for lost.
    #[prost(message, repeated, tag = 11)]
    pub(super) fenced: Vec<StoredId>,
}

impl Greeting {
    pub(super) fn new(own: &Introduction, process: u64, charter: Option<&Charter>) -> Self {
        Self {
            version_min: *VERSIONS.start(),
            version_max: *VERSIONS.end(),
            id: own.id.into(),
            process,
            address: own.address.clone().unwrap_or_default(),
            seeds: own.seeds.clone(),
            charter: charter.cloned(),
            ..Self::default()
        }
    }

    pub(crate) fn id(&self) -> RaftId {
        self.id.into()
    }

    pub(crate) fn cluster_id(&self) -> Option<&str> {
        self.charter.as_ref().map(|charter| charter.cluster_id.as_str())
    }

    /// Why the node that greets so will not talk to `caller`, if it will not.
    pub(super) fn objection_to(&self, caller: &Self) -> Option<String> {
        let node = self.id().node;
        if caller.version_max < self.version_min || caller.version_min > self.version_max {
            let (own, other) = (self.version_min..=self.version_max, caller.version_min..=caller.version_max);
            return Some(format!("node {node} speaks versions {own:?} of the RPC, and its caller {other:?}"));
        }
        let wanted = NodeId(caller.to?);
        match (self.cluster_id(), caller.cluster_id()) {
            (None, _) | (_, None) => Some(format!("node {node} or its caller is not in a cluster yet")),
            (Some(own), Some(other)) if own != other => {
                Some(format!("node {node} is of the cluster {own}, and its caller of the cluster {other}"))
            }
            _ if wanted != node => Some(format!("this is node {node}, not node {wanted}")),
            _ => None,
        }
    }

    pub(super) async fn send(&self, wire: &mut Wire) -> Result<(), RpcError> {
        wire.writer.queue(MAGIC, 0, vec![self.encode_to_vec().into()]);
        wire.writer.flush().await
    }

    pub(super) async fn receive(wire: &mut Wire) -> Result<Self, RpcError> {
        match wire.reader.frame_up_to(GREETING_BYTES_MAX).await {
            Ok(frame) if frame.id == MAGIC => Ok(Self::decode(frame.body)?),
            Ok(_) | Err(RpcError::Malformed(_)) => {
                Err(RpcError::Malformed("the other side is no Anabranch RPC port, or only one has TLS".into()))
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn greeting(node: i32, cluster: Option<&str>, to: Option<i32>) -> Greeting {
        let own = Introduction { id: RaftId { node: NodeId(node), directory: 1 }, address: None, seeds: Vec::new() };
        let charter = cluster.map(|id| Charter { cluster_id: id.into(), founders: Vec::new() });
        Greeting { to, ..Greeting::new(&own, 0, charter.as_ref()) }
    }

    #[tokio::test]
    async fn a_greeting_has_the_bytes_of_the_first_release() {
        let released: [&[u8]; 8] = [
            b"\x00\x00\x00\x4b\x41\x4e\x41\x42\x00\x00\xbd\x1e\x64\x9c", // header
            b"\x08\x01\x10\x01",                                         // versions
            b"\x1a\x0b\x08\x02\x11\x03\x00\x00\x00\x00\x00\x00\x00",     // id
            b"\x21\x04\x00\x00\x00\x00\x00\x00\x00",                     // process
            b"\x2a\x03\x61\x3a\x31\x32\x03\x62\x3a\x32",                 // address, seeds
            b"\x3a\x10\x0a\x01\x63\x12\x0b\x08\x05\x11\x06\x00\x00\x00\x00\x00\x00\x00", // charter
            b"\x40\x07\x48\x14\x52\x02\x6e\x6f",                         // to, stream, refusal
            b"\x5a\x0b\x08\x08\x11\x09\x00\x00\x00\x00\x00\x00\x00",     // fenced
        ];
        let released = released.concat();
        let id = |node, directory| StoredId::from(RaftId { node: NodeId(node), directory });
        let greeting = Greeting {
            version_min: 1,
            version_max: 1,
            id: id(2, 3),
            process: 4,
            address: "a:1".into(),
            seeds: vec!["b:2".into()],
            charter: Some(Charter { cluster_id: "c".into(), founders: vec![id(5, 6)] }),
            to: Some(7),
            stream: Some(20),
            refusal: Some("no".into()),
            fenced: vec![id(8, 9)],
        };
        let (near, mut far) = tokio::io::duplex(GREETING_BYTES_MAX);
        let (mut wire, mut sent) = (Wire::new(near), Vec::new());
        far.write_all(&released).await.unwrap();
        assert_eq!(Greeting::receive(&mut wire).await.unwrap().encode_to_vec(), greeting.encode_to_vec());

        greeting.send(&mut wire).await.unwrap();
        drop(wire);
        far.read_to_end(&mut sent).await.unwrap();
        assert_eq!(sent, released);
        assert!(VERSIONS.contains(&greeting.version_max), "the first release could not be greeted");
    }

    #[test]
    fn anyone_may_ask_who_is_there_but_only_the_same_cluster_gets_further() {
        let later_release = Greeting { version_min: 2, version_max: 3, ..greeting(0, Some("a"), Some(1)) };
        for (caller, expected) in [
            (greeting(0, Some("a"), Some(1)), None),
            (greeting(0, None, None), None),
            (greeting(0, Some("b"), None), None),
            (greeting(0, None, Some(1)), Some("node 1 or its caller is not in a cluster yet")),
            (greeting(0, Some("b"), Some(1)), Some("node 1 is of the cluster a, and its caller of the cluster b")),
            (greeting(0, Some("a"), Some(2)), Some("this is node 1, not node 2")),
            (later_release, Some("node 1 speaks versions 1..=1 of the RPC, and its caller 2..=3")),
        ] {
            assert_eq!(greeting(1, Some("a"), None).objection_to(&caller).as_deref(), expected);
        }
    }
}
