//! Parses the two messages that a SCRAM client sends (RFC 5802). It depends on nothing else in the crate.

use base64::prelude::{BASE64_STANDARD, Engine};

const MESSAGE_BYTES_MAX: usize = 8 << 10;

/// An error says what is wrong, and quotes nothing.
type Parsed<T> = Result<T, &'static str>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ClientFirst<'a> {
    /// The GS2 header, which the final message must repeat.
    pub(crate) header: &'a str,
    /// All that follows it.
    pub(crate) bare: &'a str,
    pub(crate) user: String,
    pub(crate) nonce: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ClientFinal<'a> {
    pub(crate) header: Vec<u8>,
    pub(crate) nonce: &'a str,
    /// All that comes before the proof.
    pub(crate) unproved: &'a str,
    pub(crate) proof: Vec<u8>,
}

impl<'a> ClientFirst<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Parsed<Self> {
        let text = text(message)?;
        let (acting_as, bare) = split_header(text)?;
        let mut fields = bare.split(',');
        let user = unescape(field(&mut fields, "n=").ok_or("it names no user")?)?;
        let is_nonce = |nonce: &&str| !nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic());
        let nonce = field(&mut fields, "r=").filter(is_nonce).ok_or("it has no printable nonce")?;
        if acting_as.is_some_and(|other| other != user) {
            return Err("it asks to act as another user");
        }
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err("there are no delegation tokens");
        }
        Ok(Self { header: &text[..text.len() - bare.len()], bare, user, nonce })
    }
}

impl<'a> ClientFinal<'a> {
    pub(crate) fn parse(message: &'a [u8]) -> Parsed<Self> {
        let (unproved, proof) = text(message)?.rsplit_once(",p=").ok_or("it has no proof")?;
        let mut fields = unproved.split(',');
        let header = field(&mut fields, "c=").ok_or("it does not repeat the header")?;
        let nonce = field(&mut fields, "r=").ok_or("it has no nonce")?;
        let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| "a field is not in base64");
        Ok(Self { header: decode(header)?, nonce, unproved, proof: decode(proof)? })
    }
}

/// The user whom a GS2 header (RFC 5801) asks to act as, if any, and what follows the header.
pub(crate) fn split_header(text: &str) -> Parsed<(Option<String>, &str)> {
    let mut parts = text.splitn(3, ',');
    match (parts.next(), parts.next(), parts.next()) {
        (Some("n" | "y"), Some(""), Some(rest)) => Ok((None, rest)),
        (Some("n" | "y"), Some(name), Some(rest)) if name.starts_with("a=") => Ok((Some(unescape(&name[2..])?), rest)),
        (Some(flag), ..) if flag.starts_with("p=") => Err("there is no channel binding"),
        _ => Err("it does not start with a GS2 header"),
    }
}

fn text(message: &[u8]) -> Parsed<&str> {
    if message.len() > MESSAGE_BYTES_MAX {
        return Err("it is too long");
    }
    str::from_utf8(message).map_err(|_| "it is not UTF-8")
}

fn field<'a>(fields: &mut impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    fields.next()?.strip_prefix(name)
}

fn unescape(name: &str) -> Parsed<String> {
    let are_escapes_known = name.split('=').skip(1).all(|after| after.starts_with("2C") || after.starts_with("3D"));
    if name.is_empty() || name.contains('\0') || !are_escapes_known {
        return Err("a name is empty or badly escaped");
    }
    Ok(name.replace("=2C", ",").replace("=3D", "="))
}
