//! Turns records into output.

use std::io::Write;

use anabranch_client::Header;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::json;
use super::template::{self, Encoding, Notation, Number, Piece, Text};
use crate::context::Format;
use crate::output::is_command;
use crate::time;

#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: &'a [Header],
}

enum Layout {
    Json,
    JsonReceipt,
    Pieces(Vec<Piece>),
}

pub(crate) struct Writer {
    layout: Layout,
    /// A terminal gets control characters spelled out. Files and pipes get every byte as it is.
    is_for_terminal: bool,
    written: i64,
}

impl Writer {
    pub(crate) fn new(format: &Format, is_for_terminal: bool) -> Result<Self, String> {
        let layout = match format {
            Format::Json => Layout::Json,
            Format::Text => Layout::Pieces(template::parse("%v\n")?),
            Format::Template(text) => Layout::Pieces(template::parse(text)?),
        };
        Ok(Self { layout, is_for_terminal, written: 0 })
    }

    /// For where produced records went, which is all that is kept of them.
    pub(crate) fn for_receipts(format: &Format) -> Result<Self, String> {
        let layout = match format {
            Format::Json => Layout::JsonReceipt,
            Format::Text => Layout::Pieces(template::parse("Produced to partition %p at offset %o.\n")?),
            Format::Template(text) => Layout::Pieces(template::parse(text)?),
        };
        let is_kept = |piece: &Piece| match piece {
            Piece::Text(text, _) | Piece::Number(Number::Length(text), _) => *text == Text::Topic,
            Piece::Headers(_) | Piece::Number(Number::HeaderCount, _) => false,
            _ => true,
        };
        match layout {
            Layout::Pieces(pieces) if !pieces.iter().all(is_kept) => Err("it can show %t %p %o %d and %i".to_owned()),
            layout => Ok(Self { layout, is_for_terminal: false, written: 0 }),
        }
    }

    pub(crate) fn write(&mut self, bytes: &mut Vec<u8>, fields: &Fields) -> Result<(), String> {
        self.written += 1;
        match &self.layout {
            Layout::Json => json::write(bytes, fields),
            Layout::JsonReceipt => json::write_receipt(bytes, fields),
            Layout::Pieces(pieces) => self.write_pieces(bytes, pieces, fields)?,
        }
        Ok(())
    }

    fn write_pieces(&self, bytes: &mut Vec<u8>, pieces: &[Piece], fields: &Fields) -> Result<(), String> {
        for piece in pieces {
            match piece {
                Piece::Literal(literal) => bytes.extend_from_slice(literal),
                Piece::Text(text, encoding) => self.write_text(bytes, fields.text(*text).unwrap_or(&[]), *encoding),
                Piece::Number(number, notation) => write_number(bytes, self.number(*number, fields), *notation)?,
                Piece::Headers(inner) => {
                    for header in fields.headers {
                        let (key, value) = (Some(&header.key()[..]), header.value().map(AsRef::as_ref));
                        self.write_pieces(bytes, inner, &Fields { key, value, ..*fields })?;
                    }
                }
            }
        }
        Ok(())
    }

    fn write_text(&self, bytes: &mut Vec<u8>, text: &[u8], encoding: Encoding) {
        match encoding {
            Encoding::Hex => bytes.extend(hex::encode(text).into_bytes()),
            Encoding::Base64 => bytes.extend(BASE64_STANDARD.encode(text).into_bytes()),
            Encoding::Raw if self.is_for_terminal => write_harmless(bytes, text),
            Encoding::Raw => bytes.extend_from_slice(text),
        }
    }

    fn number(&self, number: Number, fields: &Fields) -> i64 {
        match number {
            Number::Length(text) => fields.text(text).map_or(-1, |text| text.len() as i64),
            Number::HeaderCount => fields.headers.len() as i64,
            Number::Partition => fields.partition.into(),
            Number::Offset => fields.offset,
            Number::Timestamp => fields.timestamp,
            Number::Index => self.written,
        }
    }
}

impl Fields<'_> {
    fn text(&self, text: Text) -> Option<&[u8]> {
        match text {
            Text::Topic => Some(self.topic.as_bytes()),
            Text::Key => self.key,
            Text::Value => self.value,
        }
    }
}

fn write_number(bytes: &mut Vec<u8>, number: i64, notation: Notation) -> Result<(), String> {
    match notation {
        Notation::Decimal => _ = write!(bytes, "{number}"),
        Notation::Iso => bytes.extend(time::iso(number).into_bytes()),
        Notation::BigEndian(4) | Notation::LittleEndian(4) if i32::try_from(number).is_err() => {
            return Err(format!("{number} does not fit in 32 bits"));
        }
        Notation::BigEndian(width) => bytes.extend(&number.to_be_bytes()[size_of::<i64>() - width..]),
        Notation::LittleEndian(width) => bytes.extend(&number.to_le_bytes()[..width]),
    }
    Ok(())
}

fn write_harmless(bytes: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            _ = match is_command(character) && !matches!(character, '\n' | '\t') {
                true => write!(bytes, "{}", character.escape_default()),
                false => write!(bytes, "{character}"),
            };
        }
        bytes.extend(chunk.invalid().escape_ascii());
    }
}
