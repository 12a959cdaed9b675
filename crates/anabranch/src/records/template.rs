//! Parses format strings such as `%k %v{hex}\n`. The escapes are rpk's, with kcat's `%s` and `%S` for the value.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    Literal(Vec<u8>),
    Text(Text, Encoding),
    Number(Number, Notation),
    /// The pieces to repeat for each header, in which the key and the value are the header's.
    Headers(Vec<Piece>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Text {
    Topic,
    Key,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    /// In bytes, before any encoding. It is -1 for null.
    Length(Text),
    HeaderCount,
    Partition,
    Offset,
    Timestamp,
    /// Counts the records, from 1.
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Raw,
    Hex,
    Base64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notation {
    Decimal,
    /// Signed, in this many bytes.
    BigEndian(usize),
    LittleEndian(usize),
    Iso,
}

pub(super) fn parse(template: &str) -> Result<Vec<Piece>, String> {
    pieces(&mut { template }, false)
}

fn pieces(rest: &mut &str, is_in_headers: bool) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    loop {
        let piece = match take(rest) {
            None if is_in_headers => return Err("%h{ has no closing }".to_owned()),
            None => return Ok(pieces),
            Some('}') if is_in_headers => return Ok(pieces),
            Some('\\') => Piece::Literal(vec![slash_escape(rest)?]),
            Some('%') => percent_escape(rest, is_in_headers)?,
            Some(other) => Piece::Literal(other.to_string().into_bytes()),
        };
        match (pieces.last_mut(), piece) {
            (Some(Piece::Literal(bytes)), Piece::Literal(more)) => bytes.extend(more),
            (_, piece) => pieces.push(piece),
        }
    }
}

fn take(rest: &mut &str) -> Option<char> {
    let character = rest.chars().next()?;
    *rest = &rest[character.len_utf8()..];
    Some(character)
}

fn slash_escape(rest: &mut &str) -> Result<u8, String> {
    let byte = match take(rest) {
        Some('n') => Some(b'\n'),
        Some('r') => Some(b'\r'),
        Some('t') => Some(b'\t'),
        Some('\\') => Some(b'\\'),
        Some('x') => rest.split_at_checked(2).and_then(|(digits, after)| {
            *rest = after;
            hex::decode(digits).ok()?.pop()
        }),
        _ => None,
    };
    byte.ok_or_else(|| r"a backslash must start \n, \r, \t, \\ or \xNN".to_owned())
}

fn percent_escape(rest: &mut &str, is_in_headers: bool) -> Result<Piece, String> {
    let letter = take(rest).ok_or("it ends in a lone %; write %% for a percent sign")?;
    let piece = match letter {
        '%' | '{' | '}' => return Ok(Piece::Literal(vec![letter as u8])),
        'h' if is_in_headers => return Err("%h cannot be inside %h".to_owned()),
        'h' => {
            *rest = rest.strip_prefix('{').ok_or("%h needs a format for each header, as in %h{%k=%v }")?;
            return pieces(rest, true).map(Piece::Headers);
        }
        't' => Piece::Text(Text::Topic, Encoding::Raw),
        'k' => Piece::Text(Text::Key, Encoding::Raw),
        'v' | 's' => Piece::Text(Text::Value, Encoding::Raw),
        'T' => Piece::Number(Number::Length(Text::Topic), Notation::Decimal),
        'K' => Piece::Number(Number::Length(Text::Key), Notation::Decimal),
        'V' | 'S' => Piece::Number(Number::Length(Text::Value), Notation::Decimal),
        'H' => Piece::Number(Number::HeaderCount, Notation::Decimal),
        'p' => Piece::Number(Number::Partition, Notation::Decimal),
        'o' => Piece::Number(Number::Offset, Notation::Decimal),
        'd' => Piece::Number(Number::Timestamp, Notation::Decimal),
        'i' => Piece::Number(Number::Index, Notation::Decimal),
        _ => return Err(format!("%{letter} is not one of %t %k %v %h %T %K %V %H %p %o %d %i %%")),
    };
    let Some(after) = rest.strip_prefix('{') else { return Ok(piece) };
    let modifier;
    (modifier, *rest) = after.split_once('}').ok_or_else(|| format!("%{letter}{{ has no closing }}"))?;
    Ok(match (piece, modifier) {
        (Piece::Text(text, _), "hex") => Piece::Text(text, Encoding::Hex),
        (Piece::Text(text, _), "base64") => Piece::Text(text, Encoding::Base64),
        (Piece::Number(Number::Timestamp, _), "iso") => Piece::Number(Number::Timestamp, Notation::Iso),
        (Piece::Number(number, _), "big32") => Piece::Number(number, Notation::BigEndian(4)),
        (Piece::Number(number, _), "big64") => Piece::Number(number, Notation::BigEndian(8)),
        (Piece::Number(number, _), "little32") => Piece::Number(number, Notation::LittleEndian(4)),
        (Piece::Number(number, _), "little64") => Piece::Number(number, Notation::LittleEndian(8)),
        (Piece::Text(..), _) => return Err(format!("%{letter} takes {{hex}} or {{base64}}")),
        _ => return Err(format!("%{letter} takes {{big32}}, {{big64}}, {{little32}} or {{little64}}, and %d {{iso}}")),
    })
}
