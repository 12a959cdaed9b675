//! Turns input into records.
//!
//! **Invariant:** input that does not fit the format is an error. If the format is one line, no field reaches into the
//! next, so a missing delimiter cannot join two records.

use std::io::{self, BufRead, Read};

use anabranch_client::{Bytes, Header};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::template::{self, Encoding, Notation, Number, Piece, Text};
use super::{InputRecord, Lines, RECORD_BYTES_MAX, json};
use crate::context::Format;

const DIGITS_MAX: usize = 20;
const HEADERS_MAX: i64 = 65_536;

pub(crate) enum Syntax {
    JsonLines,
    /// The pieces of one line, without its end.
    Lines(Vec<Piece>),
    /// Exact bytes, parted by lengths and delimiters.
    Stream(Vec<Piece>),
}

impl Syntax {
    pub(crate) fn new(format: &Format) -> Result<Self, String> {
        let mut pieces = match format {
            Format::Json => return Ok(Self::JsonLines),
            Format::Text => template::parse("%v\n")?,
            Format::Template(text) => template::parse(text)?,
        };
        if !check(&pieces, false)? {
            return Err("it has no %v, so it would read no values".to_owned());
        }
        let is_one_line = may_be_line(&pieces) && newlines(&pieces) == 1;
        // Alone, `%v` takes the whole input as one value. After other fields that is a slip.
        let may_be_open = !may_be_line(&pieces) || pieces.len() == 1;
        match pieces.last_mut() {
            Some(Piece::Literal(end)) if is_one_line && end.ends_with(b"\n") => {
                end.truncate(end.len() - if end.ends_with(b"\r\n") { 2 } else { 1 });
                pieces.retain(|piece| *piece != Piece::Literal(Vec::new()));
                Ok(Self::Lines(pieces))
            }
            Some(Piece::Text(..)) if !may_be_open => Err(r"nothing ends a record; add \n".to_owned()),
            _ => Ok(Self::Stream(pieces)),
        }
    }

    /// What errors count.
    pub(crate) fn unit(&self) -> &'static str {
        if matches!(self, Self::Stream(_)) { "record" } else { "line" }
    }
}

/// Checks that it is clear where each field ends, and tells whether one is the value.
fn check(pieces: &[Piece], is_in_headers: bool) -> Result<bool, String> {
    for (at, piece) in pieces.iter().enumerate() {
        let follows = |wanted| pieces[..at].iter().any(|piece| matches!(piece, Piece::Number(n, _) if *n == wanted));
        let is_delimited = pieces.get(at + 1).map_or(!is_in_headers, |next| matches!(next, Piece::Literal(_)));
        match piece {
            Piece::Text(text, _) if !is_delimited && !follows(Number::Length(*text)) => {
                return Err("each of %t %k %v needs a delimiter after it, or its length before it".to_owned());
            }
            Piece::Number(_, Notation::Iso) if !is_delimited => return Err("%d{iso} needs a delimiter".to_owned()),
            Piece::Headers(_) if !follows(Number::HeaderCount) => return Err("%h needs %H before it".to_owned()),
            Piece::Headers(inner) => _ = check(inner, true)?,
            _ => {}
        }
    }
    Ok(pieces.iter().any(|piece| matches!(piece, Piece::Text(Text::Value, _))))
}

/// Binary numbers and fields of a given length may hold any byte.
fn may_be_line(pieces: &[Piece]) -> bool {
    pieces.iter().all(|piece| match piece {
        Piece::Number(Number::Length(_), _) => false,
        Piece::Number(_, Notation::BigEndian(_) | Notation::LittleEndian(_)) => false,
        Piece::Headers(inner) => may_be_line(inner) && newlines(inner) == 0,
        _ => true,
    })
}

fn newlines(pieces: &[Piece]) -> usize {
    let count = |piece: &Piece| match piece {
        Piece::Literal(bytes) => bytes.iter().filter(|byte| **byte == b'\n').count(),
        _ => 0,
    };
    pieces.iter().map(count).sum()
}

pub(crate) struct Reader<R> {
    lines: Lines<R>,
    syntax: Syntax,
    /// The number of the line or record last read, from 1.
    pub(crate) position: u64,
}

impl<R: BufRead> Reader<R> {
    pub(crate) fn new(source: R, syntax: Syntax) -> Self {
        Self { lines: Lines::new(source), syntax, position: 0 }
    }

    pub(crate) fn source(&mut self) -> &mut R {
        &mut self.lines.source
    }

    pub(crate) fn next(&mut self) -> Result<Option<InputRecord>, String> {
        loop {
            self.position += 1;
            if let Syntax::Stream(pieces) = &self.syntax {
                let mut scanner = Scanner { source: &mut self.lines.source, whole: "the input" };
                return if scanner.peek()?.is_none() { Ok(None) } else { scanner.record(pieces, true).map(Some) };
            }
            let Some(line) = self.lines.next()? else { return Ok(None) };
            match &self.syntax {
                // An empty line is an empty value. Where a line needs more than a value, it holds no record.
                Syntax::Lines(pieces) if line.is_empty() && pieces.len() > 1 => {}
                Syntax::Lines(pieces) => {
                    let mut scanner = Scanner { source: line, whole: "the line" };
                    let record = scanner.record(pieces, false)?;
                    return scanner.peek()?.map_or(Ok(Some(record)), |_| Err("it goes on past the format".to_owned()));
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => return json::read(line).map(Some),
            }
        }
    }
}

struct Scanner<R> {
    source: R,
    /// What the source is, for errors.
    whole: &'static str,
}

impl<R: BufRead> Scanner<R> {
    /// With `may_lack_end`, the end of the input can stand for the last delimiter.
    fn record(&mut self, pieces: &[Piece], may_lack_end: bool) -> Result<InputRecord, String> {
        let mut record = InputRecord::default();
        let (mut lengths, mut header_count) = ([None; 3], 0);
        let mut pieces = pieces;
        while let Some(piece) = pieces.split_off_first() {
            match piece {
                Piece::Literal(_) if may_lack_end && pieces.is_empty() && self.peek()?.is_none() => {}
                Piece::Literal(literal) => {
                    if self.exactly(literal.len()).ok().as_ref() != Some(literal) {
                        return Err(format!("expected \"{}\"", literal.escape_ascii()));
                    }
                }
                Piece::Text(text, encoding) => {
                    let bytes = match lengths[*text as usize] {
                        Some(-1) => None,
                        Some(length) => Some(self.exactly(encoded_length(length, *encoding)?)?),
                        None => Some(self.delimited(&mut pieces, may_lack_end)?),
                    };
                    let bytes = bytes.map(|bytes| decode(bytes, *encoding)).transpose()?;
                    match text {
                        Text::Key => record.key = bytes,
                        Text::Value => record.value = bytes,
                        Text::Topic => {}
                    }
                }
                Piece::Number(number, notation) => {
                    let found = self.number(*notation, &mut pieces)?;
                    match number {
                        Number::Length(text) => lengths[*text as usize] = Some(found),
                        Number::HeaderCount if (0..=HEADERS_MAX).contains(&found) => header_count = found,
                        Number::HeaderCount => return Err(format!("{found} is not from 0 to {HEADERS_MAX} headers")),
                        Number::Partition => {
                            record.partition = Some(found.try_into().map_err(|_| format!("{found} is no partition"))?);
                        }
                        Number::Timestamp => record.timestamp = Some(found),
                        Number::Offset | Number::Index => {}
                    }
                }
                Piece::Headers(inner) => {
                    for _ in 0..header_count {
                        let InputRecord { key, value, .. } = self.record(inner, false)?;
                        record.headers.push(Header::from_parts(key.unwrap_or_default().into(), value.map(Bytes::from)));
                    }
                }
            }
        }
        Ok(record)
    }

    fn peek(&mut self) -> Result<Option<u8>, String> {
        loop {
            match self.source.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                filled => return filled.map(|bytes| bytes.first().copied()).map_err(|error| error.to_string()),
            }
        }
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let read = self.source.by_ref().take(length as u64).read_to_end(&mut bytes).map_err(|e| e.to_string())?;
        if read < length { Err(format!("{} ends after {read} of {length} bytes", self.whole)) } else { Ok(bytes) }
    }

    /// Reads through the literal that opens `pieces`, and takes that off. With no piece left, it reads to the end.
    fn delimited(&mut self, pieces: &mut &[Piece], may_lack_end: bool) -> Result<Vec<u8>, String> {
        let delimiter = match pieces.split_off_first() {
            Some(Piece::Literal(delimiter)) => &delimiter[..],
            _ => &[],
        };
        let (mut bytes, mut source) = (Vec::new(), self.source.by_ref().take(RECORD_BYTES_MAX as u64 + 1));
        loop {
            let read = match delimiter.last() {
                Some(last) => source.read_until(*last, &mut bytes),
                None => source.read_to_end(&mut bytes),
            };
            let is_at_end = read.map_err(|error| error.to_string())? == 0;
            if bytes.len() > RECORD_BYTES_MAX {
                return Err(format!("a field is longer than {RECORD_BYTES_MAX} bytes"));
            } else if bytes.ends_with(delimiter) {
                bytes.truncate(bytes.len() - delimiter.len());
                return Ok(bytes);
            } else if is_at_end && may_lack_end && pieces.is_empty() {
                return Ok(bytes);
            } else if is_at_end {
                return Err(format!("{} ends before the \"{}\" of the format", self.whole, delimiter.escape_ascii()));
            }
        }
    }

    fn number(&mut self, notation: Notation, pieces: &mut &[Piece]) -> Result<i64, String> {
        let signed = |bytes: Vec<u8>| {
            let sign = if bytes[0] >= 0x80 { -1 } else { 0 };
            bytes.into_iter().fold(sign, |number: i64, byte| number << 8 | i64::from(byte))
        };
        match notation {
            Notation::BigEndian(width) => self.exactly(width).map(signed),
            Notation::LittleEndian(width) => Ok(signed(self.exactly(width)?.into_iter().rev().collect())),
            Notation::Iso => {
                let time = String::from_utf8_lossy(&self.delimited(pieces, false)?).parse::<jiff::Timestamp>();
                time.map(|time| time.as_millisecond()).map_err(|_| "expected a time like 2030-01-31T12:00:00Z".into())
            }
            Notation::Decimal => {
                let mut digits = String::new();
                while let Some(byte) = self.peek()?
                    && (byte.is_ascii_digit() || (byte == b'-' && digits.is_empty()))
                    && digits.len() <= DIGITS_MAX
                {
                    digits.push(byte.into());
                    self.source.consume(1);
                }
                digits.parse().map_err(|_| "expected a whole number".to_owned())
            }
        }
    }
}

fn encoded_length(length: i64, encoding: Encoding) -> Result<usize, String> {
    let bytes = usize::try_from(length).ok().filter(|bytes| *bytes <= RECORD_BYTES_MAX);
    let bytes = bytes.ok_or_else(|| format!("{length} is not a length from -1 to {RECORD_BYTES_MAX}"))?;
    Ok(match encoding {
        Encoding::Raw => bytes,
        Encoding::Hex => bytes * 2,
        Encoding::Base64 => bytes.div_ceil(3) * 4,
    })
}

fn decode(bytes: Vec<u8>, encoding: Encoding) -> Result<Vec<u8>, String> {
    match encoding {
        Encoding::Raw => Ok(bytes),
        Encoding::Hex => hex::decode(bytes).map_err(|error| format!("it is not hex: {error}")),
        Encoding::Base64 => BASE64_STANDARD.decode(bytes).map_err(|error| format!("it is not base64: {error}")),
    }
}
