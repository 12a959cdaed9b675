//! Hashes passwords, away from the threads that serve connections.
//!
//! **Invariant:** however many strangers try passwords, at most half of the cores work for them.

use std::num::NonZero;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::accounts::check_password;
use super::credential::{ITERATIONS, random_word};
use super::{Credential, ScramHash, Users};
use crate::blocking;
use crate::decisions::ItemError;

pub(crate) struct Passwords {
    /// Those who wait for one are bounded by the limits on connections, and by the deadline for a login.
    turns: Arc<Semaphore>,
}

impl Default for Passwords {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { turns: Arc::new(Semaphore::new((cores / 2).max(1))) }
    }
}

impl Passwords {
    /// A new credential, with a salt of its own.
    pub(crate) async fn derive(&self, hash: ScramHash, password: &str) -> Result<Credential, ItemError> {
        check_password(password)?;
        let password = password.to_owned();
        Ok(self.in_turn(move || Credential::from_password(hash, random_word().as_bytes(), ITERATIONS, &password)).await)
    }

    /// Whether either of the user's credentials is of this password.
    pub(crate) async fn verify(&self, users: &Users, name: &str, password: &str) -> bool {
        let candidates = ScramHash::ALL.map(|hash| users.credential_or_decoy(name, hash));
        let password = password.to_owned();
        self.in_turn(move || candidates.iter().any(|credential| credential.is_of_password(&password))).await
    }

    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turns.clone().acquire_owned().await;
        // The work keeps the turn, since it goes on even if its client leaves.
        blocking::run(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}
