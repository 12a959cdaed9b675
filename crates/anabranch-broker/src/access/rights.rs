//! Resources, and sets of operations on one.

use std::ops::{BitAnd, BitOr, Not};

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::Operation::{self, *};
use anabranch_protocol::acl::{CLUSTER_NAME, ResourceType};

/// What a request is about. It need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    Cluster,
}

impl<'a> Resource<'a> {
    pub(crate) fn kind(self) -> ResourceType {
        match self {
            Self::Topic(_) => ResourceType::Topic,
            Self::Group(_) => ResourceType::Group,
            Self::TransactionalId(_) => ResourceType::TransactionalId,
            Self::Cluster => ResourceType::Cluster,
        }
    }

    pub(crate) fn name(self) -> &'a str {
        match self {
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
            Self::Cluster => CLUSTER_NAME,
        }
    }

    /// What a client that lacks a right to it is told.
    pub(crate) fn refusal(self) -> ErrorCode {
        match self {
            Self::Topic(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Self::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Self::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            Self::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        }
    }

    /// The operations that Kafka lists for its type.
    pub(crate) fn operations(self) -> Rights {
        Rights::of(match self {
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe, TwoPhaseCommit],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        })
    }
}

/// Operations, as bits by their codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rights(u16);

impl Rights {
    pub(super) const NONE: Self = Self(0);
    pub(super) const ALL: Self = Self(u16::MAX);

    fn of(operations: &[Operation]) -> Self {
        Self(operations.iter().fold(0, |bits, operation| bits | 1 << operation.code()))
    }

    /// What an ACL that denies `operation` takes away. Nothing is implied.
    pub(super) fn denied_by(operation: Operation) -> Self {
        if operation == All { Self::ALL } else { Self::of(&[operation]) }
    }

    /// What an ACL that allows `operation` gives.
    pub(super) fn allowed_by(operation: Operation) -> Self {
        match operation {
            All => Self::ALL,
            Read | Write | Delete | Alter => Self::of(&[operation, Describe]),
            AlterConfigs => Self::of(&[operation, DescribeConfigs]),
            _ => Self::of(&[operation]),
        }
    }

    pub(crate) fn contains(self, operation: Operation) -> bool {
        self.0 & 1 << operation.code() != 0
    }

    /// As a response's field of authorized operations has them.
    pub(crate) fn bits(self) -> i32 {
        self.0.into()
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Rights {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for Rights {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}
