//! The types that a setting can have: how each is read from text, written back and bounded.
//!
//! **Invariant:** what `show` writes, `parse` reads back as the same value.

use std::fmt::Display;
use std::ops::{RangeFrom, RangeFull, RangeInclusive};

use anabranch_protocol::NodeId;

/// A setting's type as DescribeConfigs numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

/// What a refused value should have been, worded to follow "expected".
pub(crate) type Expected = String;

pub(super) trait Value: Sized {
    const KIND: Kind;

    /// Reads text that is already trimmed.
    fn parse(text: &str) -> Result<Self, Expected>;

    /// The text that Kafka's tools show, or `None` for a setting without a value.
    fn show(&self) -> Option<String>;
}

/// An unsigned type holds a setting that Kafka declares as signed but never lets be negative.
macro_rules! integers {
    ($($type:ty as $kafka:ty => $kind:ident),*) => {$(
        impl Value for $type {
            const KIND: Kind = Kind::$kind;

            fn parse(text: &str) -> Result<Self, Expected> {
                let number: $kafka =
                    text.parse().map_err(|_| format!("a whole number that fits in {} bits", <$kafka>::BITS))?;
                Self::try_from(number).map_err(|_| "a number that is not negative".into())
            }

            fn show(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}
integers!(i32 as i32 => Int, u32 as i32 => Int, usize as i32 => Int, i64 as i64 => Long, u64 as i64 => Long);

impl Value for NodeId {
    const KIND: Kind = Kind::Int;

    fn parse(text: &str) -> Result<Self, Expected> {
        i32::parse(text).map(Self)
    }

    fn show(&self) -> Option<String> {
        self.0.show()
    }
}

impl Value for bool {
    const KIND: Kind = Kind::Boolean;

    fn parse(text: &str) -> Result<Self, Expected> {
        text.to_ascii_lowercase().parse().map_err(|_| "true or false".into())
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for f64 {
    const KIND: Kind = Kind::Double;

    fn parse(text: &str) -> Result<Self, Expected> {
        text.parse().map_err(|_| "a number".into())
    }

    fn show(&self) -> Option<String> {
        Some(format!("{self:?}")) // Keeps the ".0" that Java prints.
    }
}

impl Value for String {
    const KIND: Kind = Kind::String;

    fn parse(text: &str) -> Result<Self, Expected> {
        Ok(text.into())
    }

    fn show(&self) -> Option<String> {
        Some(self.clone())
    }
}

impl Value for Vec<String> {
    const KIND: Kind = Kind::List;

    fn parse(text: &str) -> Result<Self, Expected> {
        Ok(list_items(text).map(String::from).collect())
    }

    fn show(&self) -> Option<String> {
        Some(self.join(","))
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: Kind = T::KIND;

    fn parse(text: &str) -> Result<Self, Expected> {
        T::parse(text).map(Some)
    }

    fn show(&self) -> Option<String> {
        self.as_ref().and_then(T::show)
    }
}

/// The items of a comma-separated list. Blank text is the empty list.
pub(super) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    text.split(',').map(str::trim).filter(move |_| !text.is_empty())
}

/// The items of a list that is either comma-separated or JSON.
pub(super) fn names(text: &str) -> Result<Vec<String>, Expected> {
    if !text.starts_with('[') {
        return Vec::parse(text);
    }
    serde_json::from_str(text).map_err(|_| "names with commas between, or a JSON list of strings".into())
}

/// Declares an enum whose variants are the words that a setting takes.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($variant),+ }

        impl Value for $name {
            const KIND: Kind = Kind::String;

            fn parse(text: &str) -> Result<Self, Expected> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("one of {}", [$($word),+].join(", "))),
                }
            }

            fn show(&self) -> Option<String> {
                Some(match self { $(Self::$variant => $word),+ }.into())
            }
        }
    };
}
pub(super) use words;

/// A bound on a parsed value. `..` admits everything.
pub(super) trait Rule<T> {
    fn check(&self, value: &T) -> Result<(), Expected>;
}

impl<T> Rule<T> for RangeFull {
    fn check(&self, _: &T) -> Result<(), Expected> {
        Ok(())
    }
}

impl<T: PartialOrd + Display> Rule<T> for RangeFrom<T> {
    fn check(&self, value: &T) -> Result<(), Expected> {
        if self.contains(value) { Ok(()) } else { Err(format!("at least {}", self.start)) }
    }
}

impl<T: PartialOrd + Display> Rule<T> for RangeInclusive<T> {
    fn check(&self, value: &T) -> Result<(), Expected> {
        if self.contains(value) { Ok(()) } else { Err(format!("from {} to {}", self.start(), self.end())) }
    }
}

/// Whatever the rule admits, for a setting that may be unset.
pub(super) struct IfSet<R>(pub(super) R);

impl<T, R: Rule<T>> Rule<Option<T>> for IfSet<R> {
    fn check(&self, value: &Option<T>) -> Result<(), Expected> {
        value.as_ref().map_or(Ok(()), |value| self.0.check(value))
    }
}

/// One special value, or whatever the rule admits.
pub(super) struct Or<T, R>(pub(super) T, pub(super) R);

impl<T: PartialEq + Display, R: Rule<T>> Rule<T> for Or<T, R> {
    fn check(&self, value: &T) -> Result<(), Expected> {
        if *value == self.0 {
            return Ok(());
        }
        self.1.check(value).map_err(|expected| format!("{} or {expected}", self.0))
    }
}
