//! A record as one line of JSON. What is written can be read back, byte for byte.
//!
//! Bytes that are UTF-8 are a string, any others are `{"base64": "..."}`, and null is null.

use anabranch_client::{Bytes, Header};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Fields, InputRecord};
use crate::output::push_json_line;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Marked {
    base64: String,
}

struct Outgoing<'a>(Option<&'a [u8]>);

impl Serialize for Outgoing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(bytes) = self.0 else { return serializer.serialize_none() };
        match str::from_utf8(bytes) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Marked { base64: BASE64_STANDARD.encode(bytes) }.serialize(serializer),
        }
    }
}

#[derive(Serialize)]
struct OutgoingPair<'a> {
    key: Outgoing<'a>,
    value: Outgoing<'a>,
}

#[derive(Serialize)]
struct Receipt<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
}

#[derive(Serialize)]
struct OutgoingRecord<'a> {
    #[serde(flatten)]
    receipt: Receipt<'a>,
    key: Outgoing<'a>,
    value: Outgoing<'a>,
    headers: Vec<OutgoingPair<'a>>,
}

fn receipt<'a>(&Fields { topic, partition, offset, timestamp, .. }: &Fields<'a>) -> Receipt<'a> {
    Receipt { topic, partition, offset, timestamp }
}

pub(super) fn write_receipt(bytes: &mut Vec<u8>, fields: &Fields) {
    push_json_line(bytes, &receipt(fields));
}

pub(super) fn write(bytes: &mut Vec<u8>, fields: &Fields) {
    let headers = fields.headers.iter().map(|header| OutgoingPair {
        key: Outgoing(Some(header.key())),
        value: Outgoing(header.value().map(AsRef::as_ref)),
    });
    let (key, value) = (Outgoing(fields.key), Outgoing(fields.value));
    push_json_line(bytes, &OutgoingRecord { receipt: receipt(fields), key, value, headers: headers.collect() });
}

/// Any JSON but a string, null or the mark of base64 stands for its own text, exactly as it is spelled.
fn incoming<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    let text = <&RawValue>::deserialize(deserializer)?.get();
    if text.starts_with(['"', 'n']) {
        let text = serde_json::from_str::<Option<String>>(text);
        return Ok(text.map_err(|error| Error::custom(cause(&error)))?.map(String::into_bytes));
    }
    match text.starts_with('{').then(|| serde_json::from_str::<Marked>(text)) {
        Some(Ok(marked)) => {
            BASE64_STANDARD.decode(marked.base64).map(Some).map_err(|_| Error::custom("the base64 is not valid"))
        }
        _ => Ok(Some(text.into())),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a header such as {"key":"k","value":"v"}"#)]
struct IncomingHeader {
    #[serde(deserialize_with = "incoming")]
    key: Option<Vec<u8>>,
    #[serde(deserialize_with = "incoming")]
    value: Option<Vec<u8>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IncomingRecord {
    #[serde(default, deserialize_with = "incoming")]
    key: Option<Vec<u8>>,
    /// It must be there: a null value deletes its key, so that is never assumed.
    #[serde(deserialize_with = "incoming")]
    value: Option<Vec<u8>>,
    headers: Option<Vec<IncomingHeader>>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    // These two say where a copied record came from.
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

pub(super) fn read(line: &[u8]) -> Result<InputRecord, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(r#"expected one object a line, such as {"key":"k","value":"v"}"#.to_owned());
    }
    let IncomingRecord { key, value, headers, partition, timestamp, .. } =
        serde_json::from_slice(line).map_err(|error| {
            let cause = cause(&error);
            let is_other_json = cause.starts_with("unknown field");
            let advice = if is_other_json { "; to send each line as it is, leave out --format json" } else { "" };
            format!("{cause} (column {}){advice}", error.column())
        })?;
    let header = |IncomingHeader { key, value }| {
        Ok(Header::from_parts(key.ok_or("a header's key cannot be null")?.into(), value.map(Bytes::from)))
    };
    let headers = headers.into_iter().flatten().map(header).collect::<Result<_, String>>()?;
    Ok(InputRecord { key, value, headers, partition, timestamp })
}

/// Without the parser's own line number, which is always 1.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}
