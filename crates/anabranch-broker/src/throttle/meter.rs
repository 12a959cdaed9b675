//! The limits that bind one request, and how long its connection is held for them.
//!
//! **Invariant:** a node's limits neither count nor hold a request whose key is outside the controlled set.

use std::time::{Duration, Instant};

use anabranch_protocol::ApiKey;

use super::ledger::Limit;
use super::{Ledger, QuotaKey, Quotas};
use crate::config::Settings;

/// A fetch gets this long's worth of its limit, so that its delay is short and others have their turn.
const FETCH_SECONDS: f64 = 0.25;

/// Until when one connection's requests wait.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holds {
    /// For a quota. As in Kafka, it holds requests of any API.
    client: Option<Instant>,
    /// For a limit of the node.
    node: Option<Instant>,
    /// Whether the debt that earlier connections left has been looked at.
    has_carried_over: bool,
}

impl Holds {
    /// Until when every request of the connection waits.
    pub(crate) fn for_quotas(self, now: Instant) -> Option<Instant> {
        self.client.filter(|&until| until > now)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Usage {
    RequestBytes(usize),
    ResponseBytes(usize),
    ThreadTime(Duration),
}

#[derive(Clone, Copy, Debug, Default)]
struct Limits {
    request_bytes: Option<Limit>,
    response_bytes: Option<Limit>,
    thread_seconds: Option<Limit>,
}

#[derive(Debug)]
pub(crate) struct Meter {
    /// `None` where the request is not even held for them.
    node: Option<Limits>,
    client: Option<Limits>,
    delay_max: Duration,
}

impl Meter {
    /// Whether any request could have a meter.
    pub(crate) fn is_needed(settings: &Settings, quotas: &Quotas) -> bool {
        limits_node(settings) || !quotas.is_empty()
    }

    /// `None` if nothing binds the request. Without a `user`, no quota does.
    pub(crate) fn new(
        ledger: &Ledger,
        settings: &Settings,
        quotas: &Quotas,
        key: ApiKey,
        user: Option<&str>,
        client_id: &str,
    ) -> Option<Self> {
        let is_controlled = limits_node(settings)
            && settings.throughput_controlled_apis.contains(key)
            && !settings.throughput_exempt_groups.contains(client_id);
        let node = is_controlled.then(|| Limits {
            request_bytes: settings.throughput_in_bps.map(|rate| ledger.limit("in", rate as f64)),
            response_bytes: settings.throughput_out_bps.map(|rate| ledger.limit("out", rate as f64)),
            thread_seconds: None,
        });
        let client = user.filter(|_| !quotas.is_empty()).map(|user| {
            let bindings = quotas.binding(user, client_id);
            let limit = |quota: QuotaKey, applies: bool, unit: f64| {
                let binding = bindings[quota as usize].as_ref().filter(|_| applies)?;
                Some(ledger.limit((quota, binding.shared_by), binding.value * unit))
            };
            Limits {
                request_bytes: limit(QuotaKey::ProducerByteRate, key == ApiKey::PRODUCE, 1.0),
                response_bytes: limit(QuotaKey::ConsumerByteRate, key == ApiKey::FETCH, 1.0),
                thread_seconds: limit(QuotaKey::RequestPercentage, true, 0.01),
            }
        });
        let delay_max = Duration::from_millis(settings.throttle_delay_ms_max.into());
        (node.is_some() || client.is_some()).then_some(Self { node, client, delay_max })
    }

    pub(crate) fn counts_thread_time(&self) -> bool {
        self.client.is_some_and(|limits| limits.thread_seconds.is_some())
    }

    /// Holds a connection's first request under a byte rate for the debt that others left beyond the longest delay.
    /// Otherwise no quota would bind a client that connects anew for each request.
    pub(crate) fn carry_over(&self, ledger: &Ledger, holds: &mut Holds, now: Instant) {
        let byte_rate = self.client.and_then(|limits| limits.request_bytes.or(limits.response_bytes));
        if let Some(limit) = byte_rate.filter(|_| !holds.has_carried_over) {
            holds.client = holds.client.max(Some(now + ledger.arrears(limit, self.delay_max, now)));
            holds.has_carried_over = true;
        }
    }

    /// How much longer a connection with these `holds` waits before a request such as this one.
    pub(crate) fn delay(&self, holds: Holds, now: Instant) -> Duration {
        let until = self.node.and(holds.node).max(self.client.and(holds.client));
        until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
    }

    pub(crate) fn charge(&self, ledger: &Ledger, holds: &mut Holds, usage: Usage, now: Instant) {
        for (limits, hold) in [(self.node, &mut holds.node), (self.client, &mut holds.client)] {
            let limits = limits.unwrap_or_default();
            let (limit, amount) = match usage {
                Usage::RequestBytes(bytes) => (limits.request_bytes, bytes as f64),
                Usage::ResponseBytes(bytes) => (limits.response_bytes, bytes as f64),
                Usage::ThreadTime(time) => (limits.thread_seconds, time.as_secs_f64()),
            };
            if let Some(limit) = limit {
                *hold = (*hold).max(Some(now + ledger.charge(limit, amount, self.delay_max, now)));
            }
        }
    }

    /// The most that a fetch should return. It shrinks with the debt, so that many consumers keep their delays short.
    pub(crate) fn fetch_bytes_max(&self, ledger: &Ledger, now: Instant) -> usize {
        let share = |limit: Limit| {
            let owed = ledger.charge(limit, 0.0, self.delay_max, now);
            (limit.per_second * FETCH_SECONDS / (1.0 + owed.as_secs_f64())) as usize
        };
        let limits = [self.node, self.client].into_iter().filter_map(|limits| limits?.response_bytes);
        limits.map(share).min().unwrap_or(usize::MAX).max(1)
    }
}

fn limits_node(settings: &Settings) -> bool {
    settings.throughput_in_bps.is_some() || settings.throughput_out_bps.is_some()
}
