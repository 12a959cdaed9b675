//! Opens the RPC port, if the node has one, and keeps it served.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::JoinError;
use crate::config::{Settings, TlsSettings};
use crate::raft_id::RaftId;
use crate::rpc::{self, Introduction, Peers, Security};
use crate::tls::{Acceptor, Connector, TlsError};

/// Dropping it closes the port in the background.
pub(crate) struct Port {
    pub(crate) peers: Arc<Peers>,
    stop: DropGuard,
    server: Option<JoinHandle<()>>,
}

impl Port {
    /// Both sides of mutual TLS, if the settings ask for it.
    pub(crate) async fn security(settings: &Settings) -> Result<Option<Security>, TlsError> {
        if settings.rpc_keystore_files.is_empty() {
            return Ok(None);
        }
        let tls = TlsSettings::mutual(&settings.rpc_keystore_files, &settings.rpc_truststore_files);
        Ok(Some(Security { acceptor: Acceptor::open(tls.clone()).await?, connector: Connector::open(tls).await? }))
    }

    /// Refuses a port at which anyone could do what clients must log in for.
    pub(crate) fn check_exposure(settings: &Settings, local: SocketAddr) -> Result<(), JoinError> {
        let is_open = settings.rpc_keystore_files.is_empty() && !local.ip().is_loopback();
        if is_open && settings.authenticates() && !settings.rpc_allow_unauthenticated {
            return Err(JoinError::new(
                format!(
                    "clients must log in, but whoever reaches the RPC port at {local} could read and change everything"
                ),
                "set rpc.ssl.keystore.location and rpc.ssl.truststore.location, or, if only nodes can reach that port, \
                 rpc.allow.unauthenticated=true",
            ));
        }
        Ok(())
    }

    pub(crate) fn open(
        id: RaftId,
        settings: &Settings,
        socket: Option<(TcpListener, SocketAddr)>,
        security: Option<Security>,
    ) -> Self {
        let address = socket.as_ref().and_then(|(_, local)| settings.advertised_rpc_addr(local.port()));
        let mut seeds: Vec<_> = settings.seeds.iter().map(ToString::to_string).collect();
        seeds.sort();
        seeds.dedup();
        let own = Introduction { id, address: address.map(|address| address.to_string()), seeds };
        let (peers, stop) = (Arc::new(Peers::new(own, security)), CancellationToken::new());
        let server = socket.map(|(socket, _)| tokio::spawn(rpc::serve(socket, peers.clone(), stop.clone())));
        Self { peers, stop: stop.drop_guard(), server }
    }

    /// Returns once the port is free.
    pub(crate) async fn close(self) {
        drop(self.stop);
        if let Some(server) = self.server {
            // It fails only with a panic, which has been reported.
            let _ = server.await;
        }
    }
}
