//! The coordinator's rules, as transcripts.

mod rules;
mod transcript;
