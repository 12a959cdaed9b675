//! The rules of groups, as transcripts. [`transcript`] explains their language.

mod consumer_commands;
mod consumers;
mod membership;
mod migration;
mod offsets;
mod ownership;
mod random;
mod records;
mod static_members;
mod transactions;
mod transcript;
