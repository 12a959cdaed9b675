//! What is read from which input, and that whatever is written in a binary-safe format is read back.

use anabranch_client::{Bytes, Header};

use super::{Fields, InputRecord, Reader, Syntax, Writer};
use crate::context::Format;

fn read(format: &str, input: &[u8]) -> Result<Vec<InputRecord>, String> {
    let mut reader = Reader::new(input, Syntax::new(&Format::parse(format)?)?);
    let records = std::iter::from_fn(|| reader.next().transpose()).collect::<Result<_, _>>();
    records.map_err(|cause| format!("{}: {cause}", reader.position))
}

fn write(format: &str, is_for_terminal: bool, record: &InputRecord) -> Vec<u8> {
    let (key, value, headers) = (record.key.as_deref(), record.value.as_deref(), &record.headers[..]);
    let (partition, timestamp) = (record.partition.unwrap_or(0), record.timestamp.unwrap_or(0));
    let fields = Fields { topic: "t", partition, offset: 7, timestamp, key, value, headers };
    let mut bytes = Vec::new();
    Writer::new(&Format::parse(format).unwrap(), is_for_terminal).unwrap().write(&mut bytes, &fields).unwrap();
    bytes
}

#[test]
fn input_gives_these_keys_and_values() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("text", b"", ""),
        ("text", b"\xef\xbb\xbf", ""),
        ("text", b"\xef\xbb\xbfa\r\n\r\n b \nc\rd\n\xff", r"-=a -= -= b  -=c\rd -=\xff"),
        (r"%k:%v\n", b"\xef\xbb\xbfa:b:c\r\n\n:\nd:e", "a=b:c = d=e"),
        (r"%k\t%v{hex}\r\n", b"a\t00Ff\r\nb\t\n", r"a=\x00\xff b="),
        (r"[%v]\n", b"[a]\n", "-=a"),
        (r"%v\x00", b"a\r\n\0b", r"-=a\r\n -=b"),
        (r"%v<->", b"a>b<->c<->", "-=a>b -=c"),
        (r"%k\n%v\n", b"a\nb\nc\nd", "a=b c=d"),
        (r"%V %v\n", b"3 a\nb\n-1 \n", r"-=a\nb -=-"),
        ("%v", b"\xff\xfea\n", r"-=\xff\xfea\n"),
        ("json", b"\xef\xbb\xbf{\"value\":\"a\"}\r\n \r\n{\"key\":1.50,\"value\":null}", "-=a 1.50=-"),
        ("json", br#"{"value":{"n": 12345678901234567890123}}"#, r#"-={\"n\": 12345678901234567890123}"#),
        ("json", br#"{"value":["AA=="],"key":{"base64":"AA=="}}"#, r#"\x00=[\"AA==\"]"#),
    ];
    let shown = |bytes: Option<Vec<u8>>| bytes.map_or("-".to_owned(), |bytes| bytes.escape_ascii().to_string());
    for (format, input, expected) in cases {
        let records = read(format, input).unwrap().into_iter();
        let found: Vec<_> = records.map(|record| format!("{}={}", shown(record.key), shown(record.value))).collect();
        assert_eq!(found.join(" "), *expected, "{format}");
    }
}

#[test]
fn what_does_not_fit_is_named() {
    let cases: &[(&str, &[u8], &str)] = &[
        ("text", b"\xff\xfea\0\n\0", "1: the input is UTF-16"),
        ("text", b"a\rb\r", "1: the lines end in CR alone"),
        (r"%k:%v\n", b"a:b\n\nc\nd:e\n", r#"3: the line ends before the ":""#),
        (r"[%v]\n", b"[a]b\n", "1: it goes on past the format"),
        (r"%p %v\n", b"x y\n", "1: expected a whole number"),
        (r"%v{base64}\n", b"AA==\n!\n", "2: it is not base64"),
        ("%V{big32}%v", b"\0\0\0\x01a\0\0\0\x05ab", "2: the input ends after 2 of 5 bytes"),
        ("%V{big32}%v", b"\x7f\xff\xff\xff", "1: 2147483647 is not a length"),
        ("json", b"{\"value\":1}\n{\"key\":1}", "2: missing field `value`"),
        ("json", br#"{"id":1}"#, "1: unknown field `id`"),
        ("json", br#"{"value":1,"value":2}"#, "1: duplicate field"),
        ("json", br#"{"value":1}{"value":2}"#, "1: trailing characters"),
        ("json", br#"["k","v"]"#, "1: expected one object a line"),
        ("json", br#"{"value":{"base64":"!"}}"#, "1: the base64 is not valid"),
        (r"%k%v\n", b"", "each of %t %k %v needs a delimiter"),
        ("%k %v", b"", "nothing ends a record"),
        (r"%k\n", b"", "it has no %v"),
        (r"%h{%k=%v }%v\n", b"", "%h needs %H"),
        (r"%v{rot13}", b"", "%v takes {hex} or {base64}"),
        (r"%v\q", b"", "a backslash must start"),
        ("%z", b"", "%z is not one of"),
    ];
    for (format, input, expected) in cases {
        let error = read(format, input).unwrap_err();
        assert!(error.starts_with(expected), "{format}: {error}");
    }
}

#[test]
fn any_record_survives_the_binary_safe_formats() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = || {
        let length = random.usize(..6);
        let bytes = (0..length).map(|_| *random.choice(b"0a \n\r\"\\{\0\x7f\xc3\xa9\xff").unwrap()).collect::<Vec<_>>();
        (random.u8(..5) > 0).then_some(bytes)
    };
    let records: Vec<_> = (0..300)
        .map(|n| InputRecord {
            key: bytes(),
            value: bytes(),
            headers: (0..n % 3)
                .map(|_| Header::from_parts(bytes().unwrap_or_default().into(), bytes().map(Bytes::from)))
                .collect(),
            partition: Some(n),
            timestamp: Some(i64::from(n) << 33),
        })
        .collect();
    for format in [
        "json",
        "%p{little32}%d{big64}%K{big32}%V{little64}%k%v%H{big32}%h{%K{big32}%k%V{big32}%v}",
        r"%t %o %p %d{iso} %K %k{hex} %V %v{base64} %H %h{%k{hex}=%V:%v,}\n",
    ] {
        let written: Vec<_> = records.iter().flat_map(|record| write(format, false, record)).collect();
        assert_eq!(read(format, &written).unwrap(), records, "{format}");
    }
}

#[test]
fn a_terminal_gets_no_control_characters() {
    let record = InputRecord { value: Some(b"a\x1b[2J\xc2\x9b\xff\n".into()), ..InputRecord::default() };
    assert_eq!(write("text", true, &record), b"a\\u{1b}[2J\\u{9b}\\xff\n\n");
    assert_eq!(write("text", false, &record), b"a\x1b[2J\xc2\x9b\xff\n\n");
    let record = InputRecord { value: Some("\x1b\x7f\u{9b}\u{202e}é".into()), ..InputRecord::default() };
    assert!(String::from_utf8(write("json", false, &record)).unwrap().contains(r#""\u001b\u007f\u009b\u202eé""#));
}
