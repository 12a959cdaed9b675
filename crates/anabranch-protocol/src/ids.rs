//! The numbers and ids that must not be mistaken for one another.

use std::fmt;
use std::ops::{Add, Sub};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

use crate::{DecodeError, Field, Reader, Writer};

macro_rules! newtype_field {
    ($name:ident) => {
        impl Field for $name {
            #[inline]
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                Field::read(reader).map(Self)
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                self.0.write(writer);
            }
        }
    };
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl $name {
            /// The wire's way to say that there is none: -1.
            pub const NONE: Self = Self(-1);

            /// The value, unless it is negative.
            pub fn known(self) -> Option<Self> {
                (self.0 >= 0).then_some(self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        newtype_field!($name);
    };
}

number! {
    /// A record's position in its partition.
    Offset(i64)
}
number! {
    /// Counts the changes of a partition's leader.
    LeaderEpoch(i32)
}
number! {
    /// A broker's id in its cluster.
    NodeId(i32)
}
number! {
    /// The id under which an idempotent producer numbers its batches.
    ProducerId(i64)
}

impl Offset {
    /// The offset that follows this one.
    pub fn next(self) -> Self {
        self + 1
    }
}

/// Saturates, because offsets come from the wire.
impl Add<i64> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

/// The distance between two offsets.
impl Sub for Offset {
    type Output = i64;

    #[inline]
    fn sub(self, other: Self) -> i64 {
        self.0.saturating_sub(other.0)
    }
}

/// What tells a topic from an earlier one of the same name. It prints as Kafka's tools print it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub Uuid);

newtype_field!(TopicId);

impl TopicId {
    /// The wire's way to say that there is none: all zeros.
    pub const NONE: Self = Self(Uuid::nil());

    /// A new id. It never prints with a leading dash, which a command line would take for a flag.
    #[doc(hidden)]
    pub fn random() -> Self {
        loop {
            let id = Self(Uuid::new_v4());
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }

    /// The id, unless it is [`NONE`](Self::NONE).
    pub fn known(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

impl fmt::Display for TopicId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "TopicId({self})")
    }
}
