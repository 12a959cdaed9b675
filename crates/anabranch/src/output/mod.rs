//! What commands write: data to standard output, all else to standard error.
//!
//! **Invariant:** text from users and brokers reaches a terminal with its control characters spelled out.

mod outcomes;
mod progress;
mod report;

use std::fmt::Display;
use std::io::{self, Write};

pub(crate) use outcomes::for_each;
pub(crate) use progress::Progress;
pub(crate) use report::{Report, Sheet, Table, row};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::failure::Failure;

/// In a column of statuses, in place of `OK`.
pub(crate) const DRY_RUN_STATUS: &str = "OK (dry run)";

/// Writes data, and returns once it has left this process.
pub(crate) fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::closed_pipe(),
        _ => Failure::new(format!("cannot write the output: {error}")),
    })
}

/// Writes to standard error. If that is closed, there is nobody to tell.
pub(crate) fn write_aside(bytes: &[u8]) {
    _ = io::stderr().write_all(bytes);
}

pub(crate) fn note(text: impl Display) {
    write_aside(format!("{}\n", printable(&text.to_string())).as_bytes());
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// "1 record", "2 records".
pub(crate) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Whether a terminal would obey this character, or let it reorder the line.
pub(crate) fn is_command(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, so that a name or a path cannot command the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if is_command(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub(crate) fn push_json_line(bytes: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    let written = value.serialize(&mut Serializer::with_formatter(&mut *bytes, Harmless));
    written.expect("our values have only text for keys, and memory takes every write");
    bytes.push(b'\n');
}

/// Also escapes the control characters that JSON allows raw.
struct Harmless;

impl Formatter for Harmless {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, character)) = text.char_indices().find(|(_, character)| is_command(*character)) {
            write!(writer, "{}\\u{:04x}", &text[..at], u32::from(character))?;
            text = &text[at + character.len_utf8()..];
        }
        writer.write_all(text.as_bytes())
    }
}
