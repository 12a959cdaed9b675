//! Finds brokers: the bootstrap list, the address of each node, and who coordinates a group.
//!
//! **Invariant:** when no known broker answers, the bootstrap list is tried again, with its names looked up afresh.
//!
//! Topics are not cached here: each producer and consumer keeps its own view, and knows when that is stale.

mod link;
mod metadata;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicI16;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_protocol::messages::FindCoordinatorRequest;
use anabranch_protocol::{ErrorCode, NodeId, Request};
use foldhash::HashMap;
pub(crate) use link::Link;
use link::Target;
pub use metadata::Broker;
pub(crate) use metadata::{Metadata, PartitionMetadata, TopicMetadata, Topics};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::RequestError;
use crate::connection::{Address, Dialer};

type AddressBook = Arc<Mutex<HashMap<NodeId, Address>>>;

/// What a coordinator is wanted for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CoordinatorKey<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

#[derive(Clone)]
pub(crate) struct Cluster(Arc<Shared>);

struct Shared {
    dialer: Arc<Dialer>,
    addresses: AddressBook,
    bootstrap: Vec<Link>,
    links: Mutex<HashMap<NodeId, Link>>,
    /// The link that last answered a request for any broker, and until when it is asked first. Its term ends because a
    /// broker that is cut off from its cluster goes on answering, with what it last knew.
    favourite: Mutex<Option<(Link, Instant)>>,
}

impl Cluster {
    pub(crate) fn new(dialer: Arc<Dialer>) -> Self {
        let link = |address: &Address| Link::new(dialer.clone(), Target::Bootstrap(address.clone()));
        let mut bootstrap: Vec<_> = dialer.config.bootstrap.iter().map(link).collect();
        fastrand::shuffle(&mut bootstrap);
        let (addresses, links, favourite) = Default::default();
        Self(Arc::new(Shared { dialer, addresses, bootstrap, links, favourite }))
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    /// A connection of the caller's own, so that what the broker holds on it delays nobody else.
    pub(crate) fn link(&self, node: NodeId) -> Link {
        Link::new(self.0.dialer.clone(), Target::Node(node, self.0.addresses.clone()))
    }

    /// The connection that all share, for requests that the broker answers at once.
    pub(crate) fn shared_link(&self, node: NodeId) -> Link {
        self.0.links.lock().entry(node).or_insert_with(|| self.link(node)).clone()
    }

    /// Asks the known brokers and then the bootstrap list, each at most once, until one answers. The request may so
    /// arrive more than once. If none answers, the error is the first that retrying cannot cure, or else the first.
    pub(crate) async fn call_any<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response, RequestError> {
        let favourite = self.0.favourite.lock().clone();
        let favourite = favourite.filter(|(_, until)| Instant::now() < *until).map(|(link, _)| link);
        let mut failures = Vec::new();
        if let Some(link) = &favourite {
            match link.call(versions.clone(), &build).await {
                Ok(response) => return Ok(response),
                Err(error) => failures.push(error),
            }
            self.0.favourite.lock().take_if(|(current, _)| current.is(link));
        }
        let mut nodes: Vec<NodeId> = self.0.addresses.lock().keys().copied().collect();
        fastrand::shuffle(&mut nodes);
        let mut links: Vec<Link> = nodes.into_iter().map(|node| self.shared_link(node)).collect();
        links.extend_from_slice(&self.0.bootstrap);
        links.retain(|link| !favourite.as_ref().is_some_and(|favourite| favourite.is(link)));
        for link in links {
            match link.call(versions.clone(), &build).await {
                Ok(response) => {
                    *self.0.favourite.lock() = Some((link, Instant::now() + self.dialer().config.request_timeout / 2));
                    return Ok(response);
                }
                Err(error) => failures.push(error),
            }
        }
        let telling = failures.into_iter().min_by_key(RequestError::is_retriable);
        Err(telling.unwrap_or(RequestError::refused(ErrorCode::BROKER_NOT_AVAILABLE)))
    }

    /// One fresh answer. A broker that lags may give older leader epochs than another gave before.
    pub(crate) async fn metadata(&self, topics: Topics<'_>) -> Result<Metadata, RequestError> {
        let version = AtomicI16::new(0);
        let request = |chosen| {
            version.store(chosen, Relaxed);
            topics.request()
        };
        let mut response = self.call_any(metadata::VERSIONS, request).await?;
        if response.error_code == ErrorCode::REBOOTSTRAP_REQUIRED {
            self.forget_brokers();
            response = self.call_any(metadata::VERSIONS, request).await?;
        }
        RequestError::check(response.error_code)?;
        let mut metadata = Metadata::from(response);
        if version.into_inner() < metadata::SOUND_EPOCHS_VERSION_MIN {
            let partitions = metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.for_each(|partition| partition.leader_epoch = None);
        }
        // A broker that has only just started lists none.
        if !metadata.brokers.is_empty() {
            let entry = |broker: &Broker| (broker.id, Address { host: broker.host.clone(), port: broker.port });
            let addresses: HashMap<_, _> = metadata.brokers.iter().map(entry).collect();
            self.0.links.lock().retain(|node, _| addresses.contains_key(node));
            *self.0.addresses.lock() = addresses;
        }
        Ok(metadata)
    }

    fn forget_brokers(&self) {
        self.0.addresses.lock().clear();
        self.0.links.lock().clear();
        self.0.favourite.lock().take();
    }

    /// One attempt to find a coordinator.
    pub(crate) async fn coordinator(&self, key: CoordinatorKey<'_>) -> Result<NodeId, RequestError> {
        let (key_type, key) = match key {
            CoordinatorKey::Group(group) => (0, group),
            CoordinatorKey::Transaction(id) => (1, id),
        };
        let request =
            |_| FindCoordinatorRequest { key: key.to_owned(), key_type, coordinator_keys: vec![key.to_owned()] };
        let mut response = self.call_any(1..=6, request).await?;
        let (code, message, node, host, port) = match response.coordinators.pop() {
            Some(found) => (found.error_code, found.error_message, found.node_id, found.host, found.port),
            None => (response.error_code, response.error_message, response.node_id, response.host, response.port),
        };
        RequestError::check_with(code, message)?;
        self.0.addresses.lock().insert(node, Address { host, port: u16::try_from(port).unwrap_or_default() });
        Ok(node)
    }
}
