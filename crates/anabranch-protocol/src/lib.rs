//! The Kafka wire protocol, without I/O: messages, framing, record batches and compression.
//!
//! **This crate is internal to Anabranch, and any release may change it,** the generated messages included. Only the
//! types that `anabranch-client` re-exports are stable: use them from there.
//!
//! ```
//! use anabranch_protocol::messages::MetadataRequest;
//! use anabranch_protocol::{Message, Reader, RequestHeader, encode_request};
//!
//! let request = MetadataRequest { allow_auto_topic_creation: false, ..Default::default() };
//! let frame = encode_request(&request, 12, 7, Some("example"))?.into_bytes();
//!
//! let mut reader = Reader::new(frame.slice(4..));
//! let header = RequestHeader::read(&mut reader)?;
//! assert_eq!(header.correlation_id, 7);
//! assert_eq!(MetadataRequest::read_from(&mut reader, header.version)?, request);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **Invariant:** no input makes a decoder panic, or allocate for a length that was only claimed.

pub mod acl;
mod api;
pub mod batch;
mod compression;
mod error_code;
mod framing;
mod ids;
pub mod messages;
mod wire;

pub use api::{Api, ApiKey, ApiMap, Request, Versions};
pub use compression::{Compression, DecompressError};
pub use error_code::ErrorCode;
pub use framing::{RequestHeader, decode_response, encode_request, encode_response};
pub use ids::{LeaderEpoch, NodeId, Offset, ProducerId, TopicId};
pub use uuid::Uuid;
pub use wire::{DecodeError, EncodeError, Field, Frame, Message, Reader, Records, Writer};
