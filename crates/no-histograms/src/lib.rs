//! Takes the place of `base2histogram`, by a patch in the workspace's manifest, and keeps no samples.
//!
//! openraft fills histograms that only its `runtime-stats` feature can read, and Anabranch has that off. The real crate
//! builds 26 MiB of tables at its first use, which would double a broker's idle memory and its time to start. A build
//! without the patch behaves the same otherwise.

use std::fmt;
use std::marker::PhantomData;

/// Always empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram<T = ()>(PhantomData<T>);

impl<T> Histogram<T> {
    /// Allocates nothing.
    pub fn new() -> Self {
        Self(PhantomData)
    }

    /// Drops the sample.
    pub fn record(&mut self, _value: u64) {}

    /// Drops the samples.
    pub fn record_n(&mut self, _value: u64, _count: u64) {}

    /// Those of no samples.
    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

/// The fields that openraft prints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("not kept")
    }
}

/// A chart of nothing.
#[derive(Debug, Default)]
pub struct AsciiChart;

impl AsciiChart {
    /// An empty one.
    pub fn new() -> Self {
        Self
    }

    /// Drops the series.
    pub fn add(self, _name: &str, _histogram: Histogram) -> Self {
        self
    }

    /// What is printed in its place.
    pub fn detailed(&self) -> &'static str {
        "not kept"
    }
}
