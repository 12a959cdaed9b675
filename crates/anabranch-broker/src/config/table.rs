//! How a setting is declared. One row gives its typed field, name, default, validation and description.

use super::value::{Expected, Kind, Rule, Value};

/// What setting a key does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Honoured,
    /// It tunes a part of Kafka that has no counterpart here.
    Meaningless,
}

/// One row of a table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) effect: Effect,
    /// Whether it can change while the broker runs.
    pub(crate) live: bool,
    /// Whether DescribeConfigs leaves it out until it is set.
    pub(super) hidden: bool,
    /// For a topic's key: the broker's keys that give its default, the strongest first.
    pub(super) broker_names: &'static [&'static str],
    pub(super) about: &'static str,
    pub(super) default: fn() -> Option<String>,
    /// Validates text, and gives it in its usual spelling.
    pub(super) check: fn(&str) -> Result<Option<String>, Expected>,
}

impl Key {
    pub(super) const fn live(self) -> Self {
        Self { live: true, ..self }
    }

    pub(super) const fn inherits(self, broker_names: &'static [&'static str]) -> Self {
        Self { broker_names, ..self }
    }

    pub(super) const fn meaningless(self) -> Self {
        Self { effect: Effect::Meaningless, ..self }
    }

    pub(super) const fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Whether its value is never shown.
    pub(crate) fn is_secret(&self) -> bool {
        self.kind == Kind::Password
    }

    /// The description that clients are given.
    pub(crate) fn documentation(&self) -> String {
        let preface = match self.effect {
            Effect::Honoured => "",
            Effect::Meaningless => "No effect.",
        };
        format!("{preface}{}", self.about).trim().into()
    }
}

pub(super) fn read<T: Value>(text: &str, rule: impl Rule<T>) -> Result<T, Expected> {
    let value = T::parse(text.trim())?;
    rule.check(&value)?;
    Ok(value)
}

/// The candidate that `name` is most likely a slip for, if any is close.
pub(super) fn nearest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const NAME_BYTES_MAX: usize = 100;
    const SIMILARITY_MIN: f64 = 0.6;
    if name.len() > NAME_BYTES_MAX {
        return None;
    }
    let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
    let scored = candidates.map(|candidate| (strsim::normalized_damerau_levenshtein(&name, candidate), candidate));
    scored.filter(|(score, _)| *score >= SIMILARITY_MIN).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Declares a struct of settings and its `KEYS`. A row is `field: Type = "name", default, rule, options...;`, where
/// the options are [`Key`]'s builder methods. The rows under `no fields` are validated and described only.
macro_rules! table {
    (
        $(#[$meta:meta])*
        struct $Struct:ident { $($(#[$extra_meta:meta])* $extra_vis:vis $extra:ident: $Extra:ty,)* }
        fields {$(
            $(#[doc = $about:literal])+
            $field:ident: $Type:ty = $name:literal, $default:expr, $rule:expr $(, $option:ident($($arg:expr)?))*;
        )*}
        no fields {$(
            $(#[doc = $about2:literal])+
            $Type2:ty = $name2:literal, $default2:expr, $rule2:expr $(, $option2:ident($($arg2:expr)?))*;
        )*}
    ) => {
        $(#[$meta])*
        pub(crate) struct $Struct {
            $($(#[doc = $about])+ pub(crate) $field: $Type,)*
            $($(#[$extra_meta])* $extra_vis $extra: $Extra,)*
        }

        impl Default for $Struct {
            fn default() -> Self {
                Self { $($field: $default,)* $($extra: Default::default(),)* }
            }
        }

        impl $Struct {
            pub(super) const KEYS: &[Key] = &[
                $(table!(@key $Type, $name, $default, $rule, $($about)+)$(.$option($($arg)?))*,)*
                $(table!(@key $Type2, $name2, $default2, $rule2, $($about2)+)$(.$option2($($arg2)?))*,)*
            ];

            /// Sets a field. Values are validated where they enter, so one that fails here was stored by another
            /// release: it is passed over rather than stop the broker.
            fn apply(&mut self, name: &str, text: &str) {
                let applied = match name {
                    $($name => $crate::config::table::read(text, $rule).map(|value| self.$field = value),)*
                    _ => Ok(()),
                };
                if let Err(expected) = applied {
                    tracing::warn!(setting = name, value = ?text, expected, "passing over a stored setting");
                }
            }
        }
    };
    (@key $Type:ty, $name:literal, $default:expr, $rule:expr, $($about:literal)+) => {
        Key {
            name: $name,
            kind: <$Type as Value>::KIND,
            effect: $crate::config::table::Effect::Honoured,
            live: false,
            hidden: false,
            broker_names: &[],
            about: concat!($($about),+),
            default: || <$Type as Value>::show(&$default),
            check: |text| $crate::config::table::read::<$Type>(text, $rule).map(|value| value.show()),
        }
    };
}
pub(super) use table;
