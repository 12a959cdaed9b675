//! The users that the metadata holds, and the decoys that stand in for those that it does not.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::credential::{ITERATIONS, word};
use super::{Credential, ScramHash};

#[derive(Clone, Default)]
pub(crate) struct Users {
    /// Each has a credential for one hash or both, in the order of the hashes.
    by_name: BTreeMap<Arc<str>, Arc<[Credential]>>,
    /// Stored with the first user, so that a decoy's salt is the same on every node and after a restart, as a real
    /// one is.
    decoy_key: String,
}

impl Users {
    /// In order.
    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.by_name.keys().map(|name| &**name)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Empty for an unknown user.
    pub(crate) fn credentials(&self, name: &str) -> &[Credential] {
        self.by_name.get(name).map_or(&[], |credentials| credentials)
    }

    /// Whether there has ever been a user.
    pub(super) fn is_founded(&self) -> bool {
        !self.decoy_key.is_empty()
    }

    /// The user's credential, or else one that looks the same from outside and that nothing proves.
    pub(super) fn credential_or_decoy(&self, name: &str, hash: ScramHash) -> Credential {
        let salt = word(&hash.sign(self.decoy_key.as_bytes(), name.as_bytes())).into_bytes();
        let unreachable = vec![0; hash.output_len()];
        let decoy =
            Credential { hash, salt, iterations: ITERATIONS, stored_key: unreachable.clone(), server_key: unreachable };
        self.credentials(name).iter().find(|credential| credential.hash == hash).unwrap_or(&decoy).clone()
    }

    /// No credentials remove the user.
    pub(crate) fn set(&mut self, name: &str, credentials: Vec<Credential>) {
        if credentials.is_empty() {
            self.by_name.remove(name);
        } else {
            self.by_name.insert(name.into(), credentials.into());
        }
    }

    pub(crate) fn set_decoy_key(&mut self, key: String) {
        self.decoy_key = key;
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_name.fmt(f)
    }
}
