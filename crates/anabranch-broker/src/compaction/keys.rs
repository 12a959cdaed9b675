//! The last offset of each key in a stretch of a partition, in a fixed amount of memory.
//!
//! A key is known by 96 bits of its SipHash under a secret that is drawn for each map, so nobody can choose keys that
//! collide. A pass that looks up a billion records in a full map of the default size takes two keys for one with a
//! chance of about 1 in 10^13.

use anabranch_protocol::Offset;
use siphasher::sip128::SipHasher13;

/// A slot is a key's fingerprint, and then one more than its offset's distance from the base. An empty slot is 0.
const DISTANCE_MASK: u128 = u32::MAX as u128;
const SLOT_BYTES: u64 = size_of::<u128>() as u64;
/// One slot in this many stays empty, which keeps searches short.
const SLOTS_PER_SPARE: u64 = 8;

pub(super) struct KeyMap {
    hasher: SipHasher13,
    slots: Vec<u128>,
    base: Offset,
    keys: u64,
    keys_max: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Fingerprint(u128);

impl KeyMap {
    /// A map for offsets from `base`, with room for `keys`. Pages that no key falls into cost no memory.
    pub(super) fn new(base: Offset, keys: u64) -> Self {
        let hasher = SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes());
        let slots = keys + keys / (SLOTS_PER_SPARE - 1) + 1;
        Self { hasher, slots: vec![0; slots as usize], base, keys: 0, keys_max: keys }
    }

    /// For how many keys a map of `bytes` has room.
    pub(super) fn keys_in(bytes: u64) -> u64 {
        (bytes / SLOT_BYTES).saturating_sub(1) / SLOTS_PER_SPARE * (SLOTS_PER_SPARE - 1)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.slots.len() as u64 * SLOT_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys == 0
    }

    /// Whether it can take `keys` new ones, at offsets up to `last`.
    pub(super) fn has_room(&self, keys: u64, last: Offset) -> bool {
        self.keys + keys <= self.keys_max && last.0 - self.base.0 < u32::MAX.into()
    }

    pub(super) fn fingerprint(&self, key: &[u8]) -> Fingerprint {
        Fingerprint(self.hasher.hash(key).as_u128() & !DISTANCE_MASK)
    }

    /// There must be room, and `offset` must be above all before it.
    pub(super) fn insert(&mut self, key: Fingerprint, offset: Offset) {
        let place = self.place(key);
        self.keys += u64::from(self.slots[place] == 0);
        self.slots[place] = key.0 | (offset.0 - self.base.0 + 1) as u128;
    }

    /// Whether the key has a record after `offset`.
    pub(super) fn supersedes(&self, key: Fingerprint, offset: Offset) -> bool {
        let distance = (self.slots[self.place(key)] & DISTANCE_MASK) as i64;
        distance > 0 && self.base + (distance - 1) > offset
    }

    /// The key's slot, or the empty one that it would take.
    fn place(&self, Fingerprint(key): Fingerprint) -> usize {
        let mut place = (((key >> 64) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[place] != 0 && self.slots[place] & !DISTANCE_MASK != key {
            place = if place + 1 == self.slots.len() { 0 } else { place + 1 };
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_of_any_size_holds_its_keys_within_its_bytes_and_knows_no_others() {
        for keys in (0..40).chain([KeyMap::keys_in(1 << 16)]) {
            let mut map = KeyMap::new(Offset(100), keys);
            assert!(map.has_room(keys, Offset(100)) && !map.has_room(keys + 1, Offset(100)) && map.bytes() <= 1 << 16);
            let key = |map: &KeyMap, n: u64| map.fingerprint(&n.to_le_bytes());
            (0..2 * keys).for_each(|n| map.insert(key(&map, n % keys), Offset(100 + n as i64)));
            for n in 0..keys {
                let last = Offset(100 + (keys + n) as i64);
                assert!(map.supersedes(key(&map, n), Offset(last.0 - 1)) && !map.supersedes(key(&map, n), last));
            }
            assert!(!map.supersedes(key(&map, keys), Offset(0)));
        }
    }

    #[test]
    fn an_offset_too_far_from_the_base_has_no_room() {
        let (mut map, furthest) = (KeyMap::new(Offset(7), 2), Offset(6 + i64::from(u32::MAX)));
        assert!(map.has_room(1, furthest) && !map.has_room(1, furthest.next()));
        map.insert(map.fingerprint(b""), furthest);
        assert!(map.supersedes(map.fingerprint(b""), Offset(furthest.0 - 1)));
    }
}
