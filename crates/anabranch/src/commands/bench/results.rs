//! The figures that a benchmark reports.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::Value;

use crate::output::{Sheet, Table, row};

const SIGNIFICANT_DIGITS: u8 = 3;
const LATENCY_MAX: Duration = Duration::from_secs(3600);

/// In microseconds.
pub(super) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(super) fn new() -> Self {
        Self(Histogram::new_with_max(LATENCY_MAX.as_micros() as u64, SIGNIFICANT_DIGITS).expect("the bounds are valid"))
    }

    pub(super) fn add(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros() as u64);
    }

    fn row(&self, until: &str) -> Vec<Value> {
        let at = |quantile| (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3);
        row![until, self.0.len(), at(0.5), at(0.9), at(0.99), at(0.999), at(1.0)]
    }
}

pub(super) fn latency_table(kinds: &[(&str, &Latencies)]) -> Table {
    let rows = kinds.iter().map(|(until, latencies)| latencies.row(until));
    Table::new(&["until", "samples", "p50_ms", "p90_ms", "p99_ms", "p999_ms", "max_ms"], rows)
}

/// `bytes` are those of keys and values, before compression.
pub(super) fn throughput(records: u64, bytes: u64, elapsed: Duration) -> Sheet {
    let seconds = elapsed.as_secs_f64().max(1e-6);
    let rounded = |number: f64| (number * 1e3).round() / 1e3;
    Sheet::default()
        .field("records", records)
        .field("bytes", bytes)
        .field("seconds", rounded(seconds))
        .field("records_per_second", (records as f64 / seconds).round() as u64)
        .field("mb_per_second", rounded(bytes as f64 / 1e6 / seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_in_milliseconds() {
        let mut latencies = Latencies::new();
        assert_eq!(latencies.row("x"), row!["x", 0, (), (), (), (), ()]);
        (1..=1000).for_each(|micros| latencies.add(Duration::from_micros(micros)));
        assert_eq!(latencies.row("x"), row!["x", 1000, 0.5, 0.9, 0.99, 0.999, 1.0]);
    }
}
