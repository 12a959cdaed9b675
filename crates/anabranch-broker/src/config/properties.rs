//! Reads the text of a Java properties file: comments, three kinds of separator, escapes and continued lines.

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Property {
    /// Where it starts, counted from 1.
    pub(super) line: usize,
    pub(super) key: String,
    pub(super) value: String,
}

/// A `\u` that four hexadecimal digits do not follow, or half of a surrogate pair.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct BadEscape {
    pub(super) line: usize,
}

pub(super) fn parse(text: &str) -> Result<Vec<Property>, BadEscape> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim_start).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = first.to_owned();
        while whole.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
            whole.pop();
            whole.extend(lines.next().map(|(next, _)| next));
        }
        let (key, value) = split(&whole);
        let (key, value) = unescape(key).zip(unescape(value)).ok_or(BadEscape { line })?;
        properties.push(Property { line, key, value });
    }
    Ok(properties)
}

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let key_end = line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new(); // UTF-16, since two escapes may make one character.
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match if c == '\\' { chars.next() } else { None } {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                units.push(u16::try_from(unit).ok()?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, expected: &[(usize, &str, &str)]) {
        let properties = parse(text).unwrap();
        let found: Vec<_> = properties.iter().map(|it| (it.line, it.key.as_str(), it.value.as_str())).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_key_ends_at_an_equals_sign_a_colon_or_a_blank() {
        check(
            "a=1\nb : 2\n  c\t3\nd\ne==x:y",
            &[(1, "a", "1"), (2, "b", "2"), (3, "c", "3"), (4, "d", ""), (5, "e", "=x:y")],
        );
    }

    #[test]
    fn comments_blank_lines_and_a_byte_order_mark_are_skipped() {
        check("\u{feff}# one \\\r\na=1\r\n\r\n ! two\rb=#2", &[(2, "a", "1"), (5, "b", "#2")]);
    }

    #[test]
    fn an_odd_backslash_continues_the_line() {
        check("a=1,\\\r\n   2,\\\n#3\nb=\\\\\nc=4\\", &[(1, "a", "1,2,#3"), (4, "b", "\\"), (5, "c", "4")]);
    }

    #[test]
    fn escapes_are_read_as_java_writes_them() {
        check(r"a\=b=X\://h\:1\t\u00e9\uD83D\uDE00é", &[(1, "a=b", "X://h:1\té😀é")]);
        assert_eq!(parse("a=1\nlog.dirs=C:\\users"), Err(BadEscape { line: 2 }));
    }
}
