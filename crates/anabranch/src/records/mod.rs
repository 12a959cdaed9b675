//! Records as text, in both directions: lines, JSON lines and format strings. It knows nothing of clusters.

mod json;
mod lines;
mod reader;
mod template;
#[cfg(test)]
mod tests;
mod writer;

use anabranch_client::Header;
pub(crate) use lines::Lines;
pub(crate) use reader::{Reader, Syntax};
pub(crate) use writer::{Fields, Writer};

/// The most input that one record may take. Endless input without a delimiter must not fill the memory.
const RECORD_BYTES_MAX: usize = 256 << 20;

/// A record as the input gives it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct InputRecord {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<Header>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
}
