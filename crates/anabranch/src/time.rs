//! Times and durations as people type them. A time is kept in milliseconds since 1970, as records have it.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

pub(crate) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// A time that stands on its own. One with a clock but no zone is refused, since it could be local or UTC.
pub(crate) fn absolute(text: &str) -> Option<i64> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        let number: i64 = text.parse().ok()?;
        return match text.len() {
            9 | 10 => Some(number * 1000),
            ..=13 => Some(number),
            19 => Some(number / 1_000_000),
            _ => None,
        };
    }
    let time = match text.len() == "2030-01-31".len() {
        true => format!("{text}T00:00:00Z").parse::<Timestamp>(),
        false => text.parse(),
    };
    Some(time.ok()?.as_millisecond())
}

/// An [`absolute`] time, or a duration such as `-1h30m` that counts from `base`.
pub(crate) fn moment(text: &str, base: i64) -> Option<i64> {
    absolute(text).or_else(|| base.checked_add(milliseconds(text)?))
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = if text == "0" { Some(0) } else { milliseconds(text).and_then(|length| length.try_into().ok()) };
    length.map(Duration::from_millis).ok_or("expected a duration such as 500ms, 30s or 1h30m")
}

fn milliseconds(text: &str) -> Option<i64> {
    // The parser would also take a clock's `1:30:00`, and colons part the ends of a range.
    let span: Span = Some(text).filter(|text| !text.contains(':'))?.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_millis().try_into().ok()
}

/// RFC 3339, in UTC. A time that no calendar holds stays a number.
pub(crate) fn iso(time: i64) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| time.to_string(), |time| format!("{time:.3}"))
}
