//! Finds brokers: the bootstrap list, the address of each node, and who coordinates a group.
//!
//! **Invariant:** when no known broker answers, the bootstrap list is tried again, with its names looked up afresh.
//!
//! Topics are not cached here: each producer and consumer keeps its own view, and knows when that is stale.

mod link;
mod liveness;
mod metadata;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicI16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anabranch_protocol::messages::FindCoordinatorRequest;
use anabranch_protocol::{ErrorCode, NodeId, Request};
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub(crate) use link::Link;
use link::Target;
pub use metadata::{BrokerInfo, PartitionInfo};
pub(crate) use metadata::{Metadata, TopicMetadata, Topics};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::RequestError;
use crate::connection::{Address, Dialer};

/// How long a lookup waits for one broker before it also asks the next. The wait doubles each time.
const OVERLAP_DELAY_MIN: Duration = Duration::from_millis(250);
const OVERLAP_DELAY_MAX: Duration = Duration::from_secs(2);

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
        Link::new(self.0.dialer.clone(), Target::Node(node, self.0.addresses.clone(), Arc::downgrade(&self.0)))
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
        self.ask_in_turn(versions, build, false).await
    }

    /// The same for a request that does no harm twice. It need not wait for a silent broker, but goes to the next as well.
    pub(crate) async fn look_up<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response, RequestError> {
        let has_others = self.0.addresses.lock().len().max(self.0.bootstrap.len()) > 1;
        self.ask_in_turn(versions, build, has_others).await
    }

    async fn ask_in_turn<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl Fn(i16) -> R,
        overlaps: bool,
    ) -> Result<R::Response, RequestError> {
        let ask = |link: Link| {
            let (versions, build) = (versions.clone(), &build);
            async move { (link.call(versions, build).await, link) }
        };
        let (mut links, mut asked, mut failures) = (self.in_order().into_iter(), FuturesUnordered::new(), Vec::new());
        let mut patience = OVERLAP_DELAY_MIN;
        loop {
            asked.extend(links.next().map(ask));
            let answer = tokio::select! {
                biased;
                answer = asked.next() => answer,
                () = sleep(patience), if overlaps && links.len() > 0 => {
                    patience = OVERLAP_DELAY_MAX.min(patience * 2);
                    continue;
                }
            };
            let Some((answer, link)) = answer else { break };
            let mut favourite = self.0.favourite.lock();
            let is_favourite = favourite.as_ref().is_some_and(|(current, _)| current.is(&link));
            match answer {
                Ok(response) if is_favourite => return Ok(response),
                Ok(response) => {
                    *favourite = Some((link, Instant::now() + self.dialer().config.request_timeout / 2));
                    return Ok(response);
                }
                Err(error) => {
                    favourite.take_if(|_| is_favourite);
                    failures.push(error);
                }
            }
        }
        let telling = failures.into_iter().min_by_key(RequestError::is_retriable);
        Err(telling.unwrap_or(RequestError::refused(ErrorCode::BROKER_NOT_AVAILABLE)))
    }

    /// The favourite, the known brokers, and the bootstrap list.
    fn in_order(&self) -> Vec<Link> {
        let favourite = {
            let mut favourite = self.0.favourite.lock();
            favourite.take_if(|(_, until)| Instant::now() >= *until);
            favourite.as_ref().map(|(link, _)| link.clone())
        };
        let mut nodes: Vec<NodeId> = self.0.addresses.lock().keys().copied().collect();
        fastrand::shuffle(&mut nodes);
        let mut links: Vec<Link> = nodes.into_iter().map(|node| self.shared_link(node)).collect();
        links.sort_by_cached_key(Link::is_doubtful);
        links.extend_from_slice(&self.0.bootstrap);
        links.retain(|link| !favourite.as_ref().is_some_and(|favourite| favourite.is(link)));
        favourite.into_iter().chain(links).collect()
    }

    /// After an answer that a broker would give if it were cut off, so that another is asked next.
    fn doubt_favourite(&self) {
        if self.0.addresses.lock().len() > 1 {
            self.0.favourite.lock().take();
        }
    }

    /// One fresh answer. A broker that lags may give older leader epochs than another gave before.
    pub(crate) async fn metadata(&self, topics: Topics<'_>) -> Result<Metadata, RequestError> {
        let version = AtomicI16::new(0);
        let request = |chosen| {
            version.store(chosen, Relaxed);
            topics.request()
        };
        let mut response = self.look_up(metadata::VERSIONS, request).await?;
        if response.error_code == ErrorCode::REBOOTSTRAP_REQUIRED {
            self.forget_brokers();
            response = self.look_up(metadata::VERSIONS, request).await?;
        }
        RequestError::check(response.error_code)?;
        let mut metadata = Metadata::from(response);
        if version.into_inner() < metadata::SOUND_EPOCHS_VERSION_MIN {
            let partitions = metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.for_each(|partition| partition.leader_epoch = None);
        }
        let entry = |broker: &BrokerInfo| (broker.id, Address { host: broker.host.clone(), port: broker.port });
        if metadata.topics.iter().flat_map(|topic| &topic.partitions).any(|partition| partition.leader.is_none()) {
            // The brokers that it leaves out may be the ones that work.
            self.0.addresses.lock().extend(metadata.brokers.iter().map(entry));
            self.doubt_favourite();
        } else if !metadata.brokers.is_empty() {
            // A broker that has only just started lists none.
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
        let mut response = self.look_up(1..=6, request).await?;
        let (code, message, node, host, port) = match response.coordinators.pop() {
            Some(found) => (found.error_code, found.error_message, found.node_id, found.host, found.port),
            None => (response.error_code, response.error_message, response.node_id, response.host, response.port),
        };
        RequestError::check_with(code, message).inspect_err(|_| self.doubt_favourite())?;
        self.0.addresses.lock().insert(node, Address { host, port: u16::try_from(port).unwrap_or_default() });
        Ok(node)
    }
}
