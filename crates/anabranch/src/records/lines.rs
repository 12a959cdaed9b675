//! Splits input into lines, however the program that saved it ends them.

use std::io::{BufRead, Read};

use super::RECORD_BYTES_MAX;

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const UTF16_BOMS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub(crate) struct Lines<R> {
    pub(super) source: R,
    line: Vec<u8>,
    has_begun: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, line: Vec::new(), has_begun: false }
    }

    /// The next line, without its LF or CRLF, and the first without a byte order mark.
    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>, String> {
        self.line.clear();
        let mut source = self.source.by_ref().take(RECORD_BYTES_MAX as u64 + 1);
        if source.read_until(b'\n', &mut self.line).map_err(|error| error.to_string())? > RECORD_BYTES_MAX {
            return Err(format!("it is longer than {RECORD_BYTES_MAX} bytes"));
        }
        let mut line = &self.line[..];
        if !std::mem::replace(&mut self.has_begun, true) {
            line = line.strip_prefix(UTF8_BOM).unwrap_or(line);
            if UTF16_BOMS.iter().any(|mark| line.starts_with(mark)) {
                return Err("the input is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`".to_owned());
            }
            if line.strip_suffix(b"\r").is_some_and(|rest| rest.contains(&b'\r')) {
                return Err(r"the lines end in CR alone; convert them with `tr '\r' '\n'`".to_owned());
            }
        }
        let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        Ok((!line.is_empty()).then_some(text))
    }
}
