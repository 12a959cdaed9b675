//! A Kafka-compatible broker that runs in its own process or inside yours.

mod config;
mod data_dir;

pub use config::{Config, ConfigError, Origin};
pub use data_dir::DataDirError;

mod coordinator;
mod groups;
