//! Holds the node to `max.connections` and `max.connections.per.ip`, and keeps clients from taking every open file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use rustix::process::{Resource, getrlimit};

use crate::node::Node;

/// Half of the limit on open files, up to this many, is kept for the logs, the other nodes and the admin API.
const FILES_RESERVED_MAX: u64 = 4096;

#[derive(Default)]
pub(super) struct Admission {
    by_address: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

/// One connection's place, given back on drop.
pub(super) struct Seat {
    address: IpAddr,
    by_address: Arc<Mutex<HashMap<IpAddr, usize>>>,
    total: Gauge,
}

impl Admission {
    pub(super) fn admit(&self, address: IpAddr, node: &Node) -> Option<Seat> {
        let (settings, total) = (node.settings(), &node.metrics.connections);
        let files_max = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let mut by_address = self.by_address.lock();
        let limit = if total.get() as usize >= settings.max_connections {
            "max.connections"
        } else if total.get() as u64 >= files_max - FILES_RESERVED_MAX.min(files_max / 2) {
            "open files: raise `ulimit -n`, or systemd's LimitNOFILE"
        } else if by_address.get(&address).copied().unwrap_or(0) >= settings.max_connections_per_ip {
            "max.connections.per.ip"
        } else {
            *by_address.entry(address).or_default() += 1;
            total.inc();
            return Some(Seat { address, by_address: self.by_address.clone(), total: total.clone() });
        };
        // Refused clients come straight back, so the log gets fewer lines the more there are.
        let refused = node.metrics.refused_connections.inc() + 1;
        if refused.is_power_of_two() {
            tracing::warn!(%address, limit, refused, "refusing a connection");
        }
        None
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.total.dec();
        if let Entry::Occupied(mut count) = self.by_address.lock().entry(self.address) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
