//! How values lie on the wire. A [`Reader`] and a [`Writer`] carry the version, so that fields need not.

mod fields;
mod macros;
mod reader;
mod records;
mod writer;

use bytes::Bytes;
pub(crate) use fields::write_text;
pub use reader::{DecodeError, Reader};
pub use records::Records;
pub use writer::{EncodeError, Frame, Writer};

use crate::Versions;

/// A value that can be a field of a message.
pub trait Field: Default {
    /// Reads one at the reader's version.
    fn read(reader: &mut Reader) -> Result<Self, DecodeError>;

    /// Writes this at the writer's version.
    fn write(&self, writer: &mut Writer);

    /// Reads one or a null. A type that has no length to mark a null with is led by a byte that does.
    fn read_nullable(reader: &mut Reader) -> Result<Option<Self>, DecodeError> {
        if i8::read(reader)? < 0 { Ok(None) } else { Self::read(reader).map(Some) }
    }

    /// Writes one or a null.
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        match value {
            Some(value) => {
                1_i8.write(writer);
                value.write(writer);
            }
            None => (-1_i8).write(writer),
        }
    }

    /// The first error code in this value that is not `NONE`, however deep it lies.
    fn first_error(&self) -> Option<crate::ErrorCode> {
        None
    }

    /// Sets the field `throttle_time_ms`, if this is a response that has one.
    fn set_throttle_time_ms(&mut self, _delay_ms: i32) {}
}

/// A whole request, response or stored record.
///
/// A field that a version lacks is left out when writing and has its default after reading. `None` in a version where
/// the field cannot be null is written as the empty value.
pub trait Message: Field {
    /// The versions that it has.
    const VERSIONS: Versions;
    /// The first version with compact lengths and tagged fields.
    const FLEXIBLE_FROM: Option<i16>;

    /// Whether `version` has compact lengths and tagged fields.
    fn is_flexible(version: i16) -> bool {
        Self::FLEXIBLE_FROM.is_some_and(|first| version >= first)
    }

    /// Reads the message that comes next in `reader`.
    fn read_from(reader: &mut Reader, version: i16) -> Result<Self, DecodeError> {
        if !Self::VERSIONS.contains(version) {
            return Err(DecodeError::UnsupportedVersion(version));
        }
        reader.set_version(version, Self::is_flexible(version));
        Self::read(reader)
    }

    /// Writes this after what `writer` holds.
    fn write_to(&self, writer: &mut Writer, version: i16) {
        if !Self::VERSIONS.contains(version) {
            return writer.fail(EncodeError::UnsupportedVersion(version));
        }
        writer.set_version(version, Self::is_flexible(version));
        self.write(writer);
    }

    /// Reads a message with no header. As in Kafka, bytes after its end are ignored.
    fn decode(bytes: Bytes, version: i16) -> Result<Self, DecodeError> {
        Self::read_from(&mut Reader::new(bytes), version)
    }

    /// The message's bytes, with no header.
    fn encode(&self, version: i16) -> Result<Bytes, EncodeError> {
        let mut writer = Writer::new();
        self.write_to(&mut writer, version);
        writer.finish().map(Frame::into_bytes)
    }

    /// Reads a message that is led by its version, as group members' metadata and coordinators' records are.
    /// A newer version reads as the newest known one, since such messages only ever gain fields at their end.
    fn decode_versioned(bytes: Bytes) -> Result<(Self, i16), DecodeError> {
        let mut reader = Reader::new(bytes);
        let version = i16::read(&mut reader)?.min(Self::VERSIONS.max);
        Ok((Self::read_from(&mut reader, version)?, version))
    }

    /// The message's bytes, led by `version`.
    fn encode_versioned(&self, version: i16) -> Result<Bytes, EncodeError> {
        let mut writer = Writer::new();
        version.write(&mut writer);
        self.write_to(&mut writer, version);
        writer.finish().map(Frame::into_bytes)
    }
}
