//! The zigzag varints inside records.

pub(super) const BYTES_MAX: usize = 10;

/// Takes a varint off the front of `bytes`.
#[inline]
pub(super) fn take(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = match **bytes {
        [first, ref rest @ ..] if first < 0x80 => {
            *bytes = rest;
            u64::from(first)
        }
        [first, second, ref rest @ ..] if second < 0x80 => {
            *bytes = rest;
            u64::from(first & 0x7f) | u64::from(second) << 7
        }
        _ => take_long(bytes)?,
    };
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn take_long(bytes: &mut &[u8]) -> Option<u64> {
    let mut zigzag = 0;
    for (index, &byte) in bytes.iter().take(BYTES_MAX).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some(zigzag);
        }
    }
    None
}

#[inline]
pub(super) fn put(bytes: &mut Vec<u8>, value: i64) {
    let mut zigzag = zigzag(value);
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}

#[inline]
pub(super) fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_width_round_trips_at_its_edges() {
        let edges = (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]);
        for value in edges.chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            assert_eq!(bytes.len(), len(value), "{value}");
            assert_eq!(take(&mut &bytes[..bytes.len() - 1]), None, "{value}");
            let mut rest = &bytes[..];
            assert_eq!((take(&mut rest), rest.len()), (Some(value), 0));
        }
    }
}
