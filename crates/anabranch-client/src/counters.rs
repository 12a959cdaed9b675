//! Totals of what a client's connections have done.

use std::sync::atomic::{AtomicU64, Ordering};

/// Totals over all connections of a client and its producers, consumers and admins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionCounters {
    /// Connections that were opened and logged in.
    pub connections: u64,
    /// Attempts to connect that failed.
    pub connections_failed: u64,
    /// Open connections that broke or timed out.
    pub connections_lost: u64,
    /// Logins repeated on an open connection.
    pub reauthentications: u64,
    /// Requests sent.
    pub requests: u64,
    /// Bytes sent, before TLS.
    pub bytes_sent: u64,
    /// Bytes received, after TLS.
    pub bytes_received: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Debug, Default)]
pub(crate) struct LiveCounters {
    pub(crate) connections: Counter,
    pub(crate) connections_failed: Counter,
    pub(crate) connections_lost: Counter,
    pub(crate) reauthentications: Counter,
    pub(crate) requests: Counter,
    pub(crate) bytes_sent: Counter,
    pub(crate) bytes_received: Counter,
}

impl LiveCounters {
    pub(crate) fn snapshot(&self) -> ConnectionCounters {
        ConnectionCounters {
            connections: self.connections.get(),
            connections_failed: self.connections_failed.get(),
            connections_lost: self.connections_lost.get(),
            reauthentications: self.reauthentications.get(),
            requests: self.requests.get(),
            bytes_sent: self.bytes_sent.get(),
            bytes_received: self.bytes_received.get(),
        }
    }
}
