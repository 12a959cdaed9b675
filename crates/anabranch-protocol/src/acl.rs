//! The words of which an ACL is made, with their codes on the wire and their names in Kafka's tools.
//!
//! A filter's "any" is no word of an ACL: it is [`ANY`] on the wire, and `None` in code.

use std::fmt;
use std::str::FromStr;

/// The code with which a filter matches every word of a kind.
pub const ANY: i8 = 1;
/// In place of a [`PatternType`]: a filter matches every pattern that would apply to a resource of its name.
pub const MATCH: i8 = 2;
/// The name of the one resource of the type [`ResourceType::Cluster`].
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// Text that is none of the words of its kind.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not one of {}", names.join(", "))]
pub struct UnknownAclWord {
    text: String,
    names: &'static [&'static str],
}

macro_rules! words {
    ($(#[$meta:meta])* $Kind:ident { $($(#[$about:meta])* $Word:ident = $code:literal $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $Kind {
            $($(#[$about])* $Word = $code,)*
        }

        impl $Kind {
            /// Every word of this kind.
            #[doc(hidden)]
            pub const WORDS: &[Self] = &[$(Self::$Word),*];

            /// The word with this code on the wire, if there is one.
            #[doc(hidden)]
            pub fn from_code(code: i8) -> Option<Self> {
                Self::WORDS.iter().copied().find(|word| word.code() == code)
            }

            /// Its code on the wire.
            #[doc(hidden)]
            pub const fn code(self) -> i8 {
                self as i8
            }

            /// Its name in Kafka's tools.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$Word => $name,)*
                }
            }
        }

        impl fmt::Display for $Kind {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }

        /// Case, dashes and underscores do not count.
        impl FromStr for $Kind {
            type Err = UnknownAclWord;

            fn from_str(text: &str) -> Result<Self, UnknownAclWord> {
                let found = Self::WORDS.iter().find(|word| letters(word.name()).eq(letters(text)));
                found.copied().ok_or_else(|| UnknownAclWord { text: text.into(), names: &[$($name),*] })
            }
        }
    };
}

fn letters(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_uppercase())
}

words! {
    /// What an ACL is about.
    ResourceType {
        /// A topic.
        Topic = 2 "TOPIC",
        /// A consumer group.
        Group = 3 "GROUP",
        /// The cluster as a whole.
        Cluster = 4 "CLUSTER",
        /// A transactional id.
        TransactionalId = 5 "TRANSACTIONAL_ID",
        /// A delegation token.
        DelegationToken = 6 "DELEGATION_TOKEN",
        /// A user, on whose behalf tokens are made.
        User = 7 "USER",
    }
}

words! {
    /// How an ACL's name selects resources.
    PatternType {
        /// The resource of that name; `*` selects all.
        Literal = 3 "LITERAL",
        /// The resources whose names start with it.
        Prefixed = 4 "PREFIXED",
    }
}

words! {
    /// What a principal does to a resource.
    Operation {
        /// Every operation.
        All = 2 "ALL",
        /// Consuming, and taking part in a group.
        Read = 3 "READ",
        /// Producing.
        Write = 4 "WRITE",
        /// Creating topics.
        Create = 5 "CREATE",
        /// Deleting it, or its records or offsets.
        Delete = 6 "DELETE",
        /// Adding partitions; on the cluster, changing ACLs and users.
        Alter = 7 "ALTER",
        /// Seeing it. To be allowed to read, write, delete or alter implies this.
        Describe = 8 "DESCRIBE",
        /// What brokers ask of one another.
        ClusterAction = 9 "CLUSTER_ACTION",
        /// Seeing its settings. To be allowed to alter them implies this.
        DescribeConfigs = 10 "DESCRIBE_CONFIGS",
        /// Changing its settings.
        AlterConfigs = 11 "ALTER_CONFIGS",
        /// Getting a producer id.
        IdempotentWrite = 12 "IDEMPOTENT_WRITE",
        /// Making delegation tokens.
        CreateTokens = 13 "CREATE_TOKENS",
        /// Seeing delegation tokens.
        DescribeTokens = 14 "DESCRIBE_TOKENS",
        /// Preparing a transaction for an outside coordinator.
        TwoPhaseCommit = 15 "TWO_PHASE_COMMIT",
    }
}

words! {
    /// What an ACL says of an operation.
    Permission {
        /// It is refused, whatever other ACLs say.
        Deny = 2 "DENY",
        /// It is allowed, unless another ACL denies it.
        Allow = 3 "ALLOW",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_read_in_any_usual_spelling_and_a_filters_any_is_none() {
        for text in ["DESCRIBE_CONFIGS", "describe-configs", "DescribeConfigs"] {
            assert_eq!(text.parse(), Ok(Operation::DescribeConfigs));
        }
        assert_eq!("any".parse::<Permission>().unwrap_err().to_string(), "\"any\" is not one of DENY, ALLOW");
        assert_eq!([ANY, MATCH, 4].map(PatternType::from_code), [None, None, Some(PatternType::Prefixed)]);
    }
}
