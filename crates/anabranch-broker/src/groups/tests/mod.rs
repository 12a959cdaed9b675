//! The rules of groups, as transcripts. [`transcript`] explains their language.

mod membership;
mod offsets;
mod random;
mod records;
mod static_members;
mod transactions;
mod transcript;
