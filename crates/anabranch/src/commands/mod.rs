//! One module for each noun of the command line.

pub(crate) mod bench;
pub(crate) mod cluster;
pub(crate) mod completion;
pub(crate) mod debug;
pub(crate) mod group;
pub(crate) mod profile;
pub(crate) mod security;
pub(crate) mod serve;
pub(crate) mod shadow;
pub(crate) mod topic;
