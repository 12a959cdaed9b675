//! What surrounds a message on a connection: its length and its header.

use bytes::Bytes;

use crate::wire::write_text;
use crate::{ApiKey, DecodeError, EncodeError, Field, Frame, Message, Reader, Request, Writer};

/// What leads every request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestHeader {
    /// The API.
    pub key: ApiKey,
    /// The version of the request, and of its response.
    pub version: i16,
    /// Comes back in the response.
    pub correlation_id: i32,
    /// What the client calls itself.
    pub client_id: Option<String>,
}

impl RequestHeader {
    /// Reads the header of a frame whose length is already taken off.
    ///
    /// The table says whether tagged fields follow. For a key or a version that it lacks, reading stops before them.
    pub fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        // The client id is never compact, so that an old broker can read a new client's ApiVersions.
        reader.set_version(0, false);
        let header = Self {
            key: ApiKey(i16::read(reader)?),
            version: i16::read(reader)?,
            correlation_id: i32::read(reader)?,
            client_id: String::read_nullable(reader)?,
        };
        let known = header.key.api().filter(|api| api.versions.contains(header.version));
        reader.set_version(header.version, known.is_some_and(|api| api.is_flexible(header.version)));
        reader.tagged(&mut |_, _| Ok(()))?;
        Ok(header)
    }
}

/// A whole request frame, length included.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
) -> Result<Frame, EncodeError> {
    let mut writer = sized_writer();
    R::KEY.0.write(&mut writer);
    version.write(&mut writer);
    correlation_id.write(&mut writer);
    write_text(client_id, &mut writer);
    writer.set_version(version, R::is_flexible(version));
    writer.tag_count(0);
    request.write_to(&mut writer, version);
    writer.finish_sized()
}

/// A whole response frame, length included.
pub fn encode_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> Result<Frame, EncodeError> {
    let mut writer = sized_writer();
    correlation_id.write(&mut writer);
    writer.set_version(version, response_header_is_flexible::<R>(version));
    writer.tag_count(0);
    response.write_to(&mut writer, version);
    writer.finish_sized()
}

/// The correlation id and the response in a frame whose length is already taken off.
pub fn decode_response<R: Request>(frame: Bytes, version: i16) -> Result<(i32, R::Response), DecodeError> {
    let mut reader = Reader::new(frame);
    let correlation_id = i32::read(&mut reader)?;
    reader.set_version(version, response_header_is_flexible::<R>(version));
    reader.tagged(&mut |_, _| Ok(()))?;
    Ok((correlation_id, R::Response::read_from(&mut reader, version)?))
}

fn sized_writer() -> Writer {
    let mut writer = Writer::new();
    0_i32.write(&mut writer);
    writer
}

/// A client reads ApiVersions' answer before it knows what the broker speaks, so that header never changes.
fn response_header_is_flexible<R: Request>(version: i16) -> bool {
    R::KEY != ApiKey::API_VERSIONS && R::is_flexible(version)
}
