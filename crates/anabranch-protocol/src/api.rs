//! The table of APIs, and a map that is indexed through it.
//!
//! The table has two parts: a dense one for Apache's keys, and a second for the reserved range, rebased so that its
//! first key is slot 0.
//!
//! **Invariant:** looking up any `i16` gives an entry or none.

use std::fmt;
use std::ops::RangeInclusive;

use crate::Message;
use crate::messages::APIS;

/// Names an API on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKey(pub i16);

impl ApiKey {
    /// The first key of the range that Apache Kafka leaves to others.
    pub const RESERVED_FIRST: Self = Self(15_000);

    /// This key's entry in the table.
    pub fn api(self) -> Option<&'static Api> {
        TABLE.get(self).copied()
    }

    const fn slot(self) -> Option<Slot> {
        match self.0 {
            ..0 => None,
            key if key < Self::RESERVED_FIRST.0 => Some(Slot::Dense(key as usize)),
            key => Some(Slot::Reserved((key - Self::RESERVED_FIRST.0) as usize)),
        }
    }
}

impl fmt::Display for ApiKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api() {
            Some(api) => formatter.pad(api.name),
            None => write!(formatter, "key {}", self.0),
        }
    }
}

/// A range of versions, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    /// The oldest version.
    pub min: i16,
    /// The newest version.
    pub max: i16,
}

impl Versions {
    /// The versions from `min` to `max`.
    pub const fn new(min: i16, max: i16) -> Self {
        Self { min, max }
    }

    /// Whether `version` is in the range.
    pub const fn contains(self, version: i16) -> bool {
        self.min <= version && version <= self.max
    }

    /// The newest version that is in both ranges.
    pub fn newest_shared(self, other: Self) -> Option<i16> {
        let newest = self.max.min(other.max);
        (newest >= self.min.max(other.min)).then_some(newest)
    }

    /// Each version, oldest first.
    pub fn iter(self) -> RangeInclusive<i16> {
        self.min..=self.max
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} to {}", self.min, self.max)
    }
}

/// A message that a client sends, and so an API.
pub trait Request: Message {
    /// The API's key.
    const KEY: ApiKey;
    /// What the broker answers.
    type Response: Message;
}

/// One entry of the table.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Api {
    /// Its key on the wire.
    pub key: ApiKey,
    /// Its name, such as `ListOffsets`.
    pub name: &'static str,
    /// The versions that its messages have.
    pub versions: Versions,
    /// The first version with compact lengths and tagged fields.
    pub flexible_from: Option<i16>,
}

impl Api {
    pub(crate) const fn of<R: Request>(name: &'static str) -> Self {
        Self { key: R::KEY, name, versions: R::VERSIONS, flexible_from: R::FLEXIBLE_FROM }
    }

    /// Every entry, in the order of the keys.
    pub fn all() -> &'static [Api] {
        APIS
    }

    /// Whether `version` has compact lengths and tagged fields.
    pub fn is_flexible(&self, version: i16) -> bool {
        self.flexible_from.is_some_and(|first| version >= first)
    }
}

#[derive(Clone, Copy)]
enum Slot {
    Dense(usize),
    Reserved(usize),
}

/// The slots that the dense and the reserved part need, each for its own keys alone.
const SLOTS: (usize, usize) = {
    let (mut dense, mut reserved, mut row) = (0, 0, 0);
    while row < APIS.len() {
        match APIS[row].key.slot() {
            Some(Slot::Dense(slot)) if slot >= dense => dense = slot + 1,
            Some(Slot::Reserved(slot)) if slot >= reserved => reserved = slot + 1,
            _ => panic!("API keys must be ascending and not negative"),
        }
        row += 1;
    }
    (dense, reserved)
};

static TABLE: ApiMap<&'static Api> = {
    let mut table = ApiMap::new();
    let mut row = 0;
    while row < APIS.len() {
        let api = &APIS[row];
        match api.key.slot() {
            Some(Slot::Dense(slot)) => table.dense[slot] = Some(api),
            Some(Slot::Reserved(slot)) => table.reserved[slot] = Some(api),
            None => {}
        }
        row += 1;
    }
    table
};

/// A value for some of the table's APIs, found by key in constant time.
#[derive(Clone, Debug)]
pub struct ApiMap<T> {
    dense: [Option<T>; SLOTS.0],
    reserved: [Option<T>; SLOTS.1],
}

impl<T> ApiMap<T> {
    /// An empty map.
    pub const fn new() -> Self {
        Self { dense: [const { None }; SLOTS.0], reserved: [const { None }; SLOTS.1] }
    }

    /// A map with what `value` gives for each API of the table.
    pub fn from_fn(mut value: impl FnMut(&'static Api) -> Option<T>) -> Self {
        let mut map = Self::new();
        for api in APIS {
            if let Some(value) = value(api) {
                map.insert(api.key, value);
            }
        }
        map
    }

    /// The value for `key`, which may be any number.
    pub fn get(&self, key: ApiKey) -> Option<&T> {
        match key.slot()? {
            Slot::Dense(slot) => self.dense.get(slot)?.as_ref(),
            Slot::Reserved(slot) => self.reserved.get(slot)?.as_ref(),
        }
    }

    /// Sets the value for `key`. Returns false, and keeps nothing, if the table has no such key.
    pub fn insert(&mut self, key: ApiKey, value: T) -> bool {
        match key.api().and(key.slot()) {
            Some(Slot::Dense(slot)) => self.dense[slot] = Some(value),
            Some(Slot::Reserved(slot)) => self.reserved[slot] = Some(value),
            None => return false,
        }
        true
    }

    /// Each API that has a value, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&'static Api, &T)> {
        APIS.iter().filter_map(|api| Some((api, self.get(api.key)?)))
    }
}

impl<T> Default for ApiMap<T> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_65536_keys_finds_its_own_entry_or_none() {
        let mut map = ApiMap::new();
        for key in (i16::MIN..=i16::MAX).map(ApiKey) {
            let declared = APIS.iter().find(|api| api.key == key);
            assert_eq!(key.api(), declared);
            assert_eq!(map.insert(key, key.0), declared.is_some());
            assert_eq!(map.get(key), declared.map(|api| &api.key.0));
        }
        assert_eq!(map.iter().count(), APIS.len());
    }

    #[test]
    fn the_dense_part_is_sized_by_apaches_keys_alone() {
        let last_apache = APIS.iter().rfind(|api| api.key < ApiKey::RESERVED_FIRST).unwrap();
        assert_eq!(SLOTS, (last_apache.key.0 as usize + 1, 1));
        assert_eq!(ApiKey(15_000).api().unwrap().name, "DescribeRedpandaRoles");
    }
}
