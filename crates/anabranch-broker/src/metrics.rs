//! The counters that requests move. Those of APIs are indexed through the API table.

use std::time::Duration;

use anabranch_protocol::{ApiKey, ApiMap};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// From 0.1 ms, doubling, to a minute.
const LATENCY_SECONDS_MIN: f64 = 0.0001;
const LATENCY_BUCKETS: u16 = 20;

#[derive(Debug)]
pub(crate) struct Metrics {
    pub(crate) apis: ApiMap<ApiMetrics>,
    /// Requests whose key or version is not served.
    pub(crate) unsupported_requests: Counter,
    pub(crate) malformed_requests: Counter,
    pub(crate) connections: Gauge,
    pub(crate) refused_connections: Counter,
    pub(crate) logins: Counter,
    pub(crate) failed_logins: Counter,
}

#[derive(Debug)]
pub(crate) struct ApiMetrics {
    pub(crate) requests: Counter,
    /// Responses that carried any error code.
    pub(crate) errors: Counter,
    pub(crate) request_bytes: Counter,
    pub(crate) response_bytes: Counter,
    /// From a request's last byte until its response is ready to send.
    pub(crate) latency_seconds: Histogram,
    /// Requests that left their connection with a delay, and the sum of those delays.
    pub(crate) throttled: Counter,
    pub(crate) throttled_ms: Counter,
}

/// What one topic has taken and given on this node.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) produced_bytes: Counter,
    pub(crate) produced_records: Counter,
    pub(crate) fetched_bytes: Counter,
}

impl Metrics {
    pub(crate) fn new(served: impl Fn(ApiKey) -> bool) -> Self {
        Self {
            apis: ApiMap::from_fn(|api| served(api.key).then(ApiMetrics::new)),
            unsupported_requests: Counter::default(),
            malformed_requests: Counter::default(),
            connections: Gauge::default(),
            refused_connections: Counter::default(),
            logins: Counter::default(),
            failed_logins: Counter::default(),
        }
    }
}

impl ApiMetrics {
    fn new() -> Self {
        let (requests, errors, request_bytes, response_bytes, throttled, throttled_ms) = Default::default();
        let latency_seconds = Histogram::new(exponential_buckets(LATENCY_SECONDS_MIN, 2.0, LATENCY_BUCKETS));
        Self { requests, errors, request_bytes, response_bytes, latency_seconds, throttled, throttled_ms }
    }

    pub(crate) fn count_throttled(&self, delay: Duration) {
        self.throttled.inc();
        self.throttled_ms.inc_by(delay.as_millis() as u64);
    }

    pub(crate) fn count(&self, request_bytes: usize, response_bytes: usize, failed: bool, latency: Duration) {
        self.requests.inc();
        self.errors.inc_by(failed.into());
        self.request_bytes.inc_by(request_bytes as u64);
        self.response_bytes.inc_by(response_bytes as u64);
        self.latency_seconds.observe(latency.as_secs_f64());
    }
}
