//! The wrapping that every file starts with: magic (8 bytes), format version (4), CRC-32C (4), body.
//!
//! The checksum covers the version and the body, so that damage is not taken for a later format.

use std::path::Path;

use anabranch_checksum::crc32c_of_parts;
use bytes::{Buf, BufMut, Bytes};

use crate::{OpenError, ReadError};

/// Says what kind of file follows.
pub(crate) type Magic = [u8; 8];

/// What the envelope adds to its body.
pub(crate) const BYTES: usize = 16;

const VERSION: u32 = 1;

pub(crate) fn seal(magic: Magic, body: &[u8]) -> Vec<u8> {
    seal_as(VERSION, magic, body)
}

pub(crate) fn seal_as(version: u32, magic: Magic, body: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::with_capacity(BYTES + body.len());
    sealed.put_slice(&magic);
    sealed.put_u32_le(version);
    sealed.put_u32_le(crc32c_of_parts([&version.to_le_bytes(), body]));
    sealed.put_slice(body);
    sealed
}

/// Checks what was read from `path`, and gives its body.
pub(crate) fn unseal(magic: Magic, mut sealed: Bytes, path: &Path) -> Result<Bytes, OpenError> {
    if sealed.len() < BYTES || sealed.split_to(magic.len()) != magic[..] {
        return Err(ReadError::damaged(path, "its header is not that of such a file").into());
    }
    let (version, crc) = (sealed.get_u32_le(), sealed.get_u32_le());
    if crc != crc32c_of_parts([&version.to_le_bytes(), &sealed[..]]) {
        return Err(ReadError::damaged(path, "its checksum does not match").into());
    }
    if version == VERSION { Ok(sealed) } else { Err(OpenError::Version { path: path.to_owned(), found: version }) }
}

/// As [`unseal`], for a body that is a protobuf message.
pub(crate) fn decode<M: prost::Message + Default>(magic: Magic, sealed: Bytes, path: &Path) -> Result<M, OpenError> {
    M::decode(unseal(magic, sealed, path)?).map_err(|error| ReadError::damaged(path, error.to_string()).into())
}
