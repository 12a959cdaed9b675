//! The counters that requests move. Those of APIs are indexed through the API table.

use std::fmt;
use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use anabranch_protocol::{ApiKey, ApiMap};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::{MetricType, TypedMetric};

/// The bounds double from this one, to nearly a minute. One more bucket takes the rest.
const LATENCY_MICROS_MIN: u64 = 100;
const LATENCY_BOUNDS: usize = 20;
const STRIPES_MAX: usize = 32;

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

/// Each thread counts on a stripe of its own, so that cores share neither a lock nor a cache line.
#[derive(Debug)]
pub(crate) struct ApiMetrics(Box<[Tally]>);

#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Tally {
    pub(crate) requests: AtomicU64,
    /// Responses that carried any error code.
    pub(crate) errors: AtomicU64,
    pub(crate) request_bytes: AtomicU64,
    pub(crate) response_bytes: AtomicU64,
    /// Requests that left their connection with a delay, and the sum of those delays.
    pub(crate) throttled: AtomicU64,
    pub(crate) throttled_ms: AtomicU64,
    latency_micros: AtomicU64,
    latency_buckets: [AtomicU64; LATENCY_BOUNDS + 1],
}

/// The times from a request's last byte until its response is ready to send.
#[derive(Debug)]
pub(crate) struct Latencies {
    seconds: f64,
    /// The upper bound of each in seconds, and its count.
    buckets: Vec<(f64, u64)>,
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
        static STRIPES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(STRIPES_MAX));
        Self((0..*STRIPES).map(|_| Tally::default()).collect())
    }

    fn stripe(&self) -> &Tally {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        &self.0[THREAD.with(|thread| thread % self.0.len())]
    }

    pub(crate) fn count_throttled(&self, delay: Duration) {
        let tally = self.stripe();
        tally.throttled.fetch_add(1, Relaxed);
        tally.throttled_ms.fetch_add(delay.as_millis() as u64, Relaxed);
    }

    pub(crate) fn count(&self, request_bytes: usize, response_bytes: usize, failed: bool, latency: Duration) {
        let (tally, micros) = (self.stripe(), latency.as_micros() as u64);
        tally.requests.fetch_add(1, Relaxed);
        tally.errors.fetch_add(failed.into(), Relaxed);
        tally.request_bytes.fetch_add(request_bytes as u64, Relaxed);
        tally.response_bytes.fetch_add(response_bytes as u64, Relaxed);
        tally.latency_micros.fetch_add(micros, Relaxed);
        let bucket = (0..LATENCY_BOUNDS).take_while(|doublings| micros > LATENCY_MICROS_MIN << doublings).count();
        tally.latency_buckets[bucket].fetch_add(1, Relaxed);
    }

    pub(crate) fn sum(&self, pick: impl Fn(&Tally) -> &AtomicU64) -> u64 {
        self.0.iter().map(|tally| pick(tally).load(Relaxed)).sum()
    }

    pub(crate) fn latencies(&self) -> Latencies {
        let bounds =
            (0..LATENCY_BOUNDS).map(|doublings| (LATENCY_MICROS_MIN << doublings) as f64 / 1e6).chain([f64::INFINITY]);
        let buckets = bounds.enumerate().map(|(bucket, bound)| (bound, self.sum(|it| &it.latency_buckets[bucket])));
        Latencies { seconds: self.sum(|it| &it.latency_micros) as f64 / 1e6, buckets: buckets.collect() }
    }
}

impl TypedMetric for Latencies {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Latencies {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.seconds, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_many_threads_count_adds_up_and_a_bound_belongs_to_its_bucket() {
        let metrics = ApiMetrics::new();
        std::thread::scope(|scope| {
            for micros in [0, 100, 101, 200, 60_000_000] {
                let metrics = &metrics;
                scope.spawn(move || metrics.count(10, 1, micros == 0, Duration::from_micros(micros)));
            }
        });
        assert_eq!([metrics.sum(|it| &it.requests), metrics.sum(|it| &it.errors)], [5, 1]);
        let Latencies { seconds, mut buckets } = metrics.latencies();
        buckets.retain(|&(_, count)| count > 0);
        assert_eq!((seconds, buckets), (60.000_401, vec![(0.0001, 2), (0.0002, 2), (f64::INFINITY, 1)]));
    }
}
