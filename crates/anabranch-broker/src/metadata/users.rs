//! How users are stored.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use prost::Message;

use crate::login::{Credential, ScramHash};

#[derive(Clone, Message)]
pub(super) struct UserRecord {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(message, repeated, tag = 2)]
    credentials: Vec<CredentialRecord>,
}

#[derive(Clone, Message)]
struct CredentialRecord {
    /// Its code on the wire.
    #[prost(int32, tag = 1)]
    hash: i32,
    #[prost(bytes = "vec", tag = 2)]
    salt: Vec<u8>,
    #[prost(uint32, tag = 3)]
    iterations: u32,
    #[prost(bytes = "vec", tag = 4)]
    stored_key: Vec<u8>,
    #[prost(bytes = "vec", tag = 5)]
    server_key: Vec<u8>,
}

impl UserRecord {
    pub(super) fn new(name: &str, credentials: &[Credential]) -> Self {
        let record = |Credential { hash, salt, iterations, stored_key, server_key }| CredentialRecord {
            hash: hash as i32,
            salt,
            iterations,
            stored_key,
            server_key,
        };
        Self { name: name.into(), credentials: credentials.iter().cloned().map(record).collect() }
    }

    /// Those that this release can check.
    pub(super) fn credentials(&self) -> Vec<Credential> {
        let credential = |CredentialRecord { hash, salt, iterations, stored_key, server_key }| {
            Some(Credential { hash: ScramHash::from_code(hash)?, salt, iterations, stored_key, server_key })
        };
        self.credentials.iter().cloned().filter_map(credential).collect()
    }
}
