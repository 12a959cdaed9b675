//! `key=value` settings: the table that each configuration declares, and the parsers of values.
//!
//! **Invariant:** no error holds a setting's value, which may be a secret.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

/// How alike, from 0 to 1, a known key must be to be suggested for an unknown one.
const SUGGESTION_LIKENESS_MIN: f64 = 0.5;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// No setting has this key.
    #[error("unknown setting {key:?}{}", nearest.map(|key| format!("; did you mean {key:?}?")).unwrap_or_default())]
    #[non_exhaustive]
    Unknown {
        /// The key as given.
        key: String,
        /// The known key that is most like it.
        nearest: Option<&'static str>,
    },
    /// The value does not suit the key.
    #[error("{key} must be {expected}")]
    #[non_exhaustive]
    Invalid {
        /// The setting's key.
        key: String,
        /// What it takes.
        expected: String,
    },
    /// Settings do not fit together, or one that is needed is missing.
    #[error("{reason}")]
    #[non_exhaustive]
    Conflict {
        /// Which settings, and why.
        reason: String,
    },
}

impl SettingError {
    pub(crate) fn conflict(reason: impl Into<String>) -> Self {
        Self::Conflict { reason: reason.into() }
    }

    fn unknown(key: &str, known: impl IntoIterator<Item = &'static str>) -> Self {
        let nearest = known
            .into_iter()
            .map(|known| (strsim::normalized_damerau_levenshtein(key, known), known))
            .filter(|(likeness, _)| *likeness >= SUGGESTION_LIKENESS_MIN)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        Self::Unknown { key: key.to_owned(), nearest: nearest.map(|(_, known)| known) }
    }
}

/// A key, and what its value does to a configuration.
pub(crate) struct Setting<C>(pub(crate) &'static str, pub(crate) fn(&mut C, &str) -> Result<(), Expected>);

/// What a value should have been. It completes the sentence "the key must be ...".
pub(crate) struct Expected(pub(crate) Cow<'static, str>);

/// A configuration with a table of settings.
pub(crate) trait Configurable: Sized + 'static {
    /// What is being configured, for logs.
    const OWNER: &'static str;
    const SETTINGS: &'static [Setting<Self>];

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        let Some(Setting(key, apply)) = Self::SETTINGS.iter().find(|setting| setting.0 == key) else {
            return Err(SettingError::unknown(key, Self::SETTINGS.iter().map(|setting| setting.0)));
        };
        tracing::trace!(owner = Self::OWNER, key, "applying a setting");
        apply(self, value)
            .map_err(|Expected(expected)| SettingError::Invalid { key: (*key).to_owned(), expected: expected.into() })
    }
}

/// Joins the outcomes of offering one key to several configurations: it is unknown only if none knows it.
pub(crate) fn route(
    key: &str,
    outcomes: impl IntoIterator<Item = Result<(), SettingError>>,
) -> Result<(), SettingError> {
    let mut known = false;
    let mut suggestions = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(()) => known = true,
            Err(SettingError::Unknown { nearest, .. }) => suggestions.extend(nearest),
            Err(error) => return Err(error),
        }
    }
    if known { Ok(()) } else { Err(SettingError::unknown(key, suggestions)) }
}

pub(crate) fn assign<T>(field: &mut T, parsed: Result<T, Expected>) -> Result<(), Expected> {
    *field = parsed?;
    Ok(())
}

pub(crate) fn number<T: FromStr + PartialOrd + Display>(value: &str, range: RangeInclusive<T>) -> Result<T, Expected> {
    let parsed = value.trim().parse().ok().filter(|number| range.contains(number));
    parsed.ok_or_else(|| Expected(format!("a whole number from {} to {}", range.start(), range.end()).into()))
}

pub(crate) fn millis(value: &str) -> Result<Duration, Expected> {
    number(value, 0..=i32::MAX as u64).map(Duration::from_millis)
}

pub(crate) fn boolean(value: &str) -> Result<bool, Expected> {
    choice(value, &[("true", true), ("false", false)])
}

pub(crate) fn choice<T: Clone>(value: &str, choices: &[(&str, T)]) -> Result<T, Expected> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    chosen.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()).collect();
        Expected(format!("one of {}", names.join(", ")).into())
    })
}

/// A duration as the wire carries it.
pub(crate) fn millis_i32(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

/// Cuts a duration to the longest that a setting can name (24 days), so that adding it to an instant cannot overflow.
pub(crate) fn capped(duration: Duration) -> Duration {
    duration.min(Duration::from_millis(i32::MAX as u64))
}
