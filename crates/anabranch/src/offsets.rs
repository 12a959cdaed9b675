//! Places in partitions: how they are typed, and which offsets they stand for.

use std::collections::BTreeMap;

use anabranch_client::admin::{Admin, OffsetQuery};
use anabranch_client::{Offset, TopicPartition};

use crate::failure::Failure;
use crate::time;

const TIME_FORMS: &str = "Unix seconds or milliseconds, 2030-01-31, 2030-01-31T12:00:00Z, or a duration such as -1h";

pub(crate) type Offsets = BTreeMap<TopicPartition, Offset>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Start,
    End,
    Offset(Offset),
    AfterStart(i64),
    BeforeEnd(i64),
    Time(i64),
}

/// The offsets that a partition holds now.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
}

/// What `topic consume` reads. It stops before `until`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Range {
    pub(crate) from: Place,
    pub(crate) until: Option<Place>,
}

impl Place {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(text, time::now())
            .ok_or_else(|| format!("expected start, end, N, +N, -N or @TIME, where TIME is {TIME_FORMS}"))
    }

    fn parse_at(text: &str, now: i64) -> Option<Self> {
        let count = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?;
        match (text, text.split_at_checked(1)?) {
            ("start" | "earliest" | "oldest" | "beginning", _) => Some(Self::Start),
            ("end" | "latest" | "newest", _) => Some(Self::End),
            (_, ("@", moment)) => time::moment(moment, now).map(Self::Time),
            (_, ("+", digits)) => count(digits).map(Self::AfterStart),
            (_, ("-", digits)) => count(digits).map(Self::BeforeEnd),
            _ => count(text).map(|offset| Self::Offset(Offset(offset))),
        }
    }

    /// Where this is in each partition. Only [`Place::Offset`] can lie outside the bounds.
    pub(crate) async fn locate(
        self,
        admin: &Admin,
        bounds: &BTreeMap<TopicPartition, Bounds>,
    ) -> Result<Offsets, Failure> {
        let by_time = match self {
            Self::Time(time) => find(admin, bounds.keys(), OffsetQuery::Time(time)).await?,
            _ => Offsets::new(),
        };
        let offset = |partition, bounds: Bounds| match self {
            Self::Start => bounds.start,
            Self::End => bounds.end,
            Self::Offset(offset) => offset,
            Self::AfterStart(count) => bounds.nearest(bounds.start + count),
            Self::BeforeEnd(count) => bounds.nearest(bounds.end + -count),
            Self::Time(_) => by_time.get(partition).map_or(bounds.end, |found| bounds.nearest(*found)),
        };
        Ok(bounds.iter().map(|(partition, bounds)| (partition.clone(), offset(partition, *bounds))).collect())
    }
}

impl Bounds {
    pub(crate) async fn of<'a>(
        admin: &Admin,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, Self>, Failure> {
        let starts = find(admin, partitions, OffsetQuery::Earliest).await?;
        let ends = find(admin, starts.keys(), OffsetQuery::Latest).await?;
        let both = ends.into_iter().filter_map(|(key, end)| starts.get(&key).map(|&start| (key, Self { start, end })));
        Ok(both.collect())
    }

    pub(crate) fn nearest(self, offset: Offset) -> Offset {
        offset.min(self.end).max(self.start)
    }
}

async fn find<'a>(
    admin: &Admin,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    query: OffsetQuery,
) -> Result<Offsets, Failure> {
    let mut offsets = Offsets::new();
    for (partition, found) in admin.list_offsets(partitions.into_iter().cloned(), query).await {
        offsets.extend(found?.map(|found| (partition, found.offset)));
    }
    Ok(offsets)
}

/// The offsets that can be found, for a report that should show the rest of a troubled topic. It warns of the others.
pub(crate) async fn find_for_report(admin: &Admin, partitions: &[TopicPartition], query: OffsetQuery) -> Offsets {
    let mut offsets = Offsets::new();
    for (partition, found) in admin.list_offsets(partitions.iter().cloned(), query).await {
        match found {
            Ok(found) => offsets.extend(found.map(|found| (partition, found.offset))),
            Err(error) => crate::output::warn(error),
        }
    }
    offsets
}

impl Range {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(text, time::now())
    }

    fn parse_at(text: &str, now: i64) -> Result<Self, String> {
        // A time holds colons too, so each is tried as the middle.
        let mut splits = text.match_indices(':').map(|(at, _)| (&text[..at], &text[at + 1..]));
        let range = Place::parse_at(text, now)
            .map(|from| Self { from, until: None })
            .or_else(|| splits.find_map(|(from, until)| Self::between(from, until, now)))
            .ok_or_else(|| format!("expected start, end, N, +N, -N, @TIME or FROM:TO, where TIME is {TIME_FORMS}"))?;
        match (range.from, range.until) {
            (Place::Offset(Offset(from)), Some(Place::Offset(Offset(until))))
            | (Place::Time(from), Some(Place::Time(until)))
                if until < from =>
            {
                Err("the range ends before it starts".to_owned())
            }
            (_, Some(Place::AfterStart(_) | Place::BeforeEnd(_))) => Err("TO must be end, N or @TIME".to_owned()),
            _ => Ok(range),
        }
    }

    fn between(from: &str, until: &str, now: i64) -> Option<Self> {
        // As in rpk: after `@`, both ends are times, and a duration counts from the first if that is absolute.
        let base = from.strip_prefix('@').map(|from| time::absolute(from).unwrap_or(now));
        let as_time = base.and_then(|base| time::moment(until, base)).map(Place::Time);
        Some(Self {
            from: if matches!(from, "" | "@") { Place::Start } else { Place::parse_at(from, now)? },
            until: if until.is_empty() { None } else { Some(as_time.or_else(|| Place::parse_at(until, now))?) },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Place::{AfterStart, BeforeEnd, End, Start, Time};
    use super::*;

    const NOW: i64 = 1_800_000_000_000;
    const NEW_YEAR: i64 = 1_767_225_600_000;
    const HOUR: i64 = 3_600_000;

    #[test]
    fn every_form_of_a_range() {
        let at = |offset| Place::Offset(Offset(offset));
        for (text, from, until) in [
            ("start", Start, None),
            ("end", End, None),
            ("7", at(7), None),
            ("+7", AfterStart(7), None),
            ("-7", BeforeEnd(7), None),
            ("2:5", at(2), Some(at(5))),
            ("2:", at(2), None),
            (":5", Start, Some(at(5))),
            (":end", Start, Some(End)),
            ("-3:end", BeforeEnd(3), Some(End)),
            ("@1767225600", Time(NEW_YEAR), None),
            ("@1767225600001", Time(NEW_YEAR + 1), None),
            ("@2026-01-01", Time(NEW_YEAR), None),
            ("@2026-01-01T02:00:00+01:00", Time(NEW_YEAR + HOUR), None),
            ("@2026-01-01T00:00:00Z:2026-01-01T01:00:00Z", Time(NEW_YEAR), Some(Time(NEW_YEAR + HOUR))),
            ("@2026-01-01:1h", Time(NEW_YEAR), Some(Time(NEW_YEAR + HOUR))),
            ("@-2d:-1h", Time(NOW - 48 * HOUR), Some(Time(NOW - HOUR))),
            ("@-1h:end", Time(NOW - HOUR), Some(End)),
            ("@:2026-01-01", Start, Some(Time(NEW_YEAR))),
            ("3:@2026-01-01", at(3), Some(Time(NEW_YEAR))),
        ] {
            assert_eq!(Range::parse_at(text, NOW), Ok(Range { from, until }), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let times = ["@2026-01-01T12:00:00", "@2026-01-01T12", "@01/02/2026", "@12:30:00", "@17672256000000", "@"];
        for text in ["", "é", "5:2", "1:-1", "--1", "1.5", "1:2:3", "99999999999999999999"].iter().chain(&times) {
            assert!(Range::parse_at(text, NOW).is_err(), "{text}");
        }
    }
}
