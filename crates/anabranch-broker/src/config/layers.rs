//! Where a broker's value comes from: its own dynamic settings, the cluster's, or what it was started with.

use std::collections::BTreeMap;

use super::table::Key;

/// The origin of a value, as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Topic = 1,
    ThisBroker = 2,
    Cluster = 3,
    Static = 4,
    Default = 5,
    Group = 8,
}

#[derive(Clone, Default)]
pub(super) struct Layers {
    pub(super) this_broker: BTreeMap<String, String>,
    pub(super) cluster: BTreeMap<String, String>,
    pub(super) at_start: BTreeMap<String, String>,
}

/// Shows no values, since some are secrets.
impl std::fmt::Debug for Layers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.strongest_first().map(|(source, layer)| (source, layer.keys()))).finish()
    }
}

impl Layers {
    pub(super) fn strongest_first(&self) -> [(Source, &BTreeMap<String, String>); 3] {
        [(Source::ThisBroker, &self.this_broker), (Source::Cluster, &self.cluster), (Source::Static, &self.at_start)]
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.strongest_first().into_iter().find_map(|(_, layer)| layer.get(name)).map(String::as_str)
    }

    /// What the broker's settings make the default of a topic's key, in that key's unit.
    pub(super) fn topic_default(&self, key: &Key) -> Option<String> {
        let (name, text) = key.broker_names.iter().find_map(|name| Some((name, self.get(name)?)))?;
        let unit_ms = match name.rsplit('.').next() {
            Some("hours") => 3_600_000,
            Some("minutes") => 60_000,
            Some("ms") => 1,
            _ => return Some(text.into()),
        };
        let time: i64 = text.trim().parse().ok()?;
        // Any negative retention means for ever, which a topic spells -1.
        let floor = if key.name == "retention.ms" { -1 } else { i64::MIN };
        Some(time.saturating_mul(unit_ms).max(floor).to_string())
    }
}
