//! Starts a node, runs its tasks, and stops it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::admin::{self, Admin};
use crate::cluster::{self, JoinError, Port};
use crate::config::{Address, Config, ConfigError};
use crate::data_dir::{DataDir, DataDirError, descriptor_help};
use crate::metadata::{Endpoint, NodeInfo};
use crate::metrics::Metrics;
use crate::node::Node;
use crate::partitions::enforce_retention;
use crate::replication::GroupError;
use crate::server::{self, BoundListener, Entrance};
use crate::tls::TlsError;
use crate::{api, audit, blocking, compaction, login, moves, rebuilding, recovery, services, shadow};

/// Why a broker did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The data directory cannot be used.
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    /// A socket cannot be opened.
    #[error("cannot listen on {address}: {}", describe_bind_error(cause))]
    #[non_exhaustive]
    Listen {
        /// As it was given.
        address: String,
        /// The flag of `anabranch serve` that chooses it.
        #[doc(hidden)]
        flag: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// A certificate, a key or the first user cannot be set up. The message says which, and why.
    #[error("{0}")]
    Security(String),
    /// The node cannot take its place in the cluster.
    #[error(transparent)]
    Join(#[from] JoinError),
    /// A log is damaged, or its disk fails.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl StartError {
    /// What to do about it, where the message does not say.
    pub fn help(&self) -> Option<String> {
        if let Some(help) = descriptor_help(self) {
            return Some(help);
        }
        match self {
            Self::Config(error) => error.help(),
            Self::DataDir(error) => Some(error.help()),
            Self::Join(error) => Some(error.help()),
            Self::Listen { flag: "--kafka-addr", cause, .. }
                if !matches!(cause.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied) =>
            {
                let help = "give --kafka-addr or listeners an address of this machine, or 0.0.0.0 for all; \
                            the one by which clients reach it goes in advertised.listeners";
                Some(help.into())
            }
            Self::Listen { flag, cause, .. } if cause.kind() == io::ErrorKind::AddrInUse => {
                Some(format!("stop the other broker, or choose another with {flag}"))
            }
            Self::Listen { flag, .. } => Some(format!("choose another address with {flag}")),
            Self::Security(_) => Some("docs/security.md shows how to set up a secured node".into()),
            Self::Storage(_) => {
                Some("check the disk; `anabranch debug check` finds what is damaged, and says what to do".into())
            }
        }
    }
}

fn unusable_tls(error: TlsError) -> StartError {
    StartError::Security(error.to_string())
}

fn describe_bind_error(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "the address is in use".into(),
        io::ErrorKind::AddrNotAvailable => "this machine does not have that address".into(),
        _ => cause.to_string(),
    }
}

/// A log cannot be read or written. The message names it and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct StorageError(GroupError);

/// A running broker. Dropping it stops it in the background; [`shutdown`](Self::shutdown) also waits for that.
///
/// ```
/// # use anabranch_broker::{Broker, Config};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let broker = Broker::start(Config::temporary()?).await?;
/// println!("point any Kafka client at {}", broker.kafka_addr());
/// broker.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Broker {
    /// Each listener's name and address. Never empty.
    listeners: Vec<(String, SocketAddr)>,
    admin_addr: SocketAddr,
    admin_has_tls: bool,
    client_settings: Vec<(&'static str, String)>,
    stop: DropGuard,
    removed: CancellationToken,
    stopped: watch::Receiver<Option<Result<(), StorageError>>>,
}

impl Broker {
    /// Recovers the data directory, or makes it, and returns once clients are served. It needs a tokio runtime.
    ///
    /// A node of a cluster waits for the others, and until its replicas have caught up.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_boxed(config).await
    }

    /// A future is compiled in the crate that polls it. Without the box, every user would compile the broker again.
    #[inline(never)]
    fn start_boxed(config: Config) -> BoxFuture<'static, Result<Self, StartError>> {
        Box::pin(Self::open(config))
    }

    async fn open(config: Config) -> Result<Self, StartError> {
        let settings = config.resolve()?;
        let mut entrances = Vec::new();
        for listener in &settings.listeners {
            let unusable = |cause| StartError::Security(format!("the listener {} cannot open: {cause}", listener.name));
            entrances.push(Entrance::open(listener).await.map_err(unusable)?);
        }
        let admin_tls = admin::tls(&settings).await.map_err(unusable_tls)?;
        let admin_has_tls = admin_tls.is_some();
        let rpc_security = Port::security(&settings).await.map_err(unusable_tls)?;
        let (path, node_id) = (settings.data_dir.clone(), settings.node_id);
        let data_dir = blocking::run(move || DataDir::open(&path, node_id)).await?;
        let (mut listeners, mut addresses, mut endpoints) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (listener, entrance) in settings.listeners.iter().zip(entrances) {
            let (socket, local) = listen(&listener.bind, "--kafka-addr").await?;
            let Address { host, port } = listener.advertised(local.port());
            endpoints.insert(listener.name.clone(), Endpoint { host, port: port.into() });
            listeners.push(BoundListener { socket, local, entrance });
            addresses.push((listener.name.clone(), local));
            let (tls, sasl) = (listener.tls.is_some(), listener.sasl.is_some());
            if tls || sasl || settings.listeners.len() > 1 {
                tracing::info!(listener = listener.name, address = %local, tls, sasl, "listening");
            }
        }
        let client_settings = settings.client_settings(addresses.iter().map(|(_, local)| local.port()));
        let (socket, admin_addr) = listen(&settings.admin_addr, "--admin-addr").await?;
        let admin = Admin::start(socket, admin_tls);
        if settings.enforces_acls() && !settings.authenticates() {
            tracing::warn!(%admin_addr, "no listener has a login, so whoever reaches the admin API can change roles");
        }

        let mut rpc_socket = None;
        if let Some(address) = &settings.rpc_addr {
            let (_, local) = rpc_socket.insert(listen(address, "--rpc-addr").await?);
            Port::check_exposure(&settings, *local)?;
        }
        let port = Port::open(data_dir.raft_id(), &settings, rpc_socket, rpc_security);
        recovery::raise_stored_fences(data_dir.path(), &port.peers).await?;
        let charter = cluster::find_cluster(&port.peers, data_dir.charter()).await?;
        let data_dir = blocking::run({
            let charter = charter.clone();
            move || data_dir.enter(charter)
        })
        .await?;
        port.peers.enter(charter);
        let (rpc_address, rack) = (port.peers.own().address.clone().unwrap_or_default(), settings.broker_rack.clone());
        let (version_min, version_max) = cluster::VERSIONS.into_inner();
        let own = NodeInfo { id: data_dir.raft_id().into(), rpc_address, rack, endpoints, version_min, version_max };
        let node = Node::open(settings, data_dir, port.peers.clone(), Metrics::new(api::is_served));
        let node = node.await.map_err(StorageError)?;

        let (stop, (report, stopped), (is_ready, readiness)) =
            (CancellationToken::new(), watch::channel(None), oneshot::channel());
        let (guard, removed) = (stop.clone().drop_guard(), node.removed.clone());
        admin.await_recovery(node.clone());
        let life = tokio::spawn(async move {
            let ready = || (admin.serve(node.clone(), stop.clone()), is_ready.send(())).0;
            let outcome = live(&node, own, listeners, &stop, ready).await;
            let closed = node.close().await.map_err(StorageError);
            port.close().await;
            node.data_dir.release();
            admin.stop().await;
            let storage_failure =
                if let Err(StartError::Storage(failure)) = &outcome { Err(failure.clone()) } else { closed };
            report.send_replace(Some(storage_failure));
            outcome
        });
        if readiness.await.is_err() {
            life.await.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))?;
        }
        Ok(Self { listeners: addresses, admin_addr, admin_has_tls, client_settings, stop: guard, removed, stopped })
    }

    /// Where the first listener takes Kafka clients.
    pub fn kafka_addr(&self) -> SocketAddr {
        self.listeners[0].1
    }

    /// Where the listener of this name, in upper case, takes them.
    pub fn listener_addr(&self, name: &str) -> Option<SocketAddr> {
        self.listeners.iter().find(|(listener, _)| listener == name).map(|(_, address)| *address)
    }

    /// For `anabranch serve` to suggest: `bootstrap.servers`, and whatever else a client of a secured node must set.
    #[doc(hidden)]
    pub fn client_settings(&self) -> &[(&'static str, String)] {
        &self.client_settings
    }

    /// Where the admin API and the metrics are served.
    pub fn admin_addr(&self) -> SocketAddr {
        self.admin_addr
    }

    /// The same as a URL, which starts with `https://` if that port has TLS.
    pub fn admin_url(&self) -> String {
        format!("{}://{}", if self.admin_has_tls { "https" } else { "http" }, self.admin_addr)
    }

    /// Resolves if the broker stops by itself, which it does when a log can no longer be trusted with writes.
    pub async fn failed(&self) -> StorageError {
        match wait_until_stopped(self.stopped.clone()).await {
            Err(error) => error,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Resolves if the broker stops by itself because it was decommissioned, and the cluster has no more need of it.
    pub async fn decommissioned(&self) {
        self.removed.cancelled().await;
    }

    /// Hands over what it leads, answers the requests in hand, checkpoints the logs, and frees the ports and the directory.
    pub async fn shutdown(self) -> Result<(), StorageError> {
        drop(self.stop);
        wait_until_stopped(self.stopped).await
    }
}

async fn listen(address: &Address, flag: &'static str) -> Result<(TcpListener, SocketAddr), StartError> {
    server::listen(address).await.map_err(|cause| StartError::Listen { address: address.to_string(), flag, cause })
}

async fn wait_until_stopped(
    mut stopped: watch::Receiver<Option<Result<(), StorageError>>>,
) -> Result<(), StorageError> {
    let result = stopped.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
    result.unwrap_or(Ok(()))
}

/// Brings the node into its cluster, and runs it until it is told to stop or a log fails. It calls `ready` on the way.
async fn live(
    node: &Arc<Node>,
    own: NodeInfo,
    listeners: Vec<BoundListener>,
    stop: &CancellationToken,
    ready: impl FnOnce(),
) -> Result<(), StartError> {
    services::offer(node);
    let joining_and_serving = async {
        let Some(joined) = stop.run_until_cancelled(join(node, own)).await else { return Ok(()) };
        joined?;
        Ok(serve(node, listeners, stop, ready).await.map_err(StorageError)?)
    };
    // The other nodes need these of one that is still joining.
    tokio::select! {
        biased;
        expulsion = recovery::keep_fences(node) => Err(expulsion.into()),
        never = cluster::follow_addresses(node) => match never {},
        never = cluster::tend_members(node) => match never {},
        never = rebuilding::tend(node) => match never {},
        outcome = joining_and_serving => outcome,
    }
}

async fn join(node: &Node, own: NodeInfo) -> Result<(), StartError> {
    tokio::select! {
        registered = cluster::register(node, own) => registered?,
        Err(failure) = node.metadata.closed() => return Err(StorageError(failure).into()),
    }
    node.partitions.recover(&node.metadata.image()).await.map_err(StorageError)?;
    let made = login::make_first_user(node).await;
    made.map_err(|refusal| StartError::Security(format!("cannot make bootstrap.user: {}", refusal.message)))
}

/// Connections end first, since they need all the rest.
async fn serve(
    node: &Arc<Node>,
    listeners: Vec<BoundListener>,
    stop: &CancellationToken,
    ready: impl FnOnce(),
) -> Result<(), GroupError> {
    let closing = CancellationToken::new();
    let mut serving = std::pin::pin!(audit::write_while(node, server::serve(node.clone(), listeners, closing.clone())));
    let leaving = async {
        stop.cancelled().await;
        cluster::take_leave(node).await;
        closing.cancel();
        std::future::pending().await
    };
    let announcing = async {
        cluster::await_readiness(node).await;
        ready();
        std::future::pending().await
    };
    let failure = tokio::select! {
        () = &mut serving => None,
        failure = node.partitions.follow(&node.metadata) => Some(failure),
        Err(failure) = node.metadata.closed() => Some(failure),
        () = announcing => None,
        () = leaving => None,
        never = cluster::gossip(node) => match never {},
        never = cluster::steer_leadership(node) => match never {},
        never = cluster::raise_version(node) => match never {},
        never = moves::run(node) => match never {},
        never = moves::stop_once_removed(node, stop) => match never {},
        () = enforce_retention(&node.partitions, &node.metadata) => None,
        () = compaction::run(&node.partitions, &node.metadata) => None,
        () = shadow::run(node) => None,
        () = node.transactions.tend(node) => None,
        () = node.groups.tend(node) => None,
    };
    if let Some(failure) = &failure {
        tracing::error!(%failure, "stopping");
        stop.cancel();
        closing.cancel();
        serving.await;
    }
    failure.map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn whichever_step_runs_out_of_descriptors_names_the_limit() {
        for (errno, limit) in [(Errno::MFILE, "ulimit -n"), (Errno::NFILE, "fs.file-max")] {
            let cause = || io::Error::from(errno);
            let errors: [StartError; 4] = [
                StartError::Listen { address: "a:1".into(), flag: "--kafka-addr", cause: cause() },
                StartError::Security(format!("cannot read node.pem: {}", cause())),
                JoinError::new(format!("cannot read fenced.json: {}", cause()), "copy that file").into(),
                StorageError(GroupError::new(std::path::Path::new("metadata"), cause())).into(),
            ];
            for error in errors {
                assert!(error.help().unwrap().contains(limit), "{error}");
            }
        }
    }
}
