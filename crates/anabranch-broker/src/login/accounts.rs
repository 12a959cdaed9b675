//! The rules for changing users. Each checks all, and only then changes a draft.

use std::ops::RangeInclusive;

use anabranch_protocol::ErrorCode;

use super::credential::{ITERATIONS, random_word};
use super::{Credential, Mechanism, ScramHash};
use crate::access::{Identity, check_name};
use crate::decisions::ItemError;
use crate::metadata::Draft;
use crate::node::Node;

const USERS_MAX: usize = 100_000;
/// Kafka's. The upper end also bounds what one PLAIN login can cost.
const ITERATIONS_ALLOWED: RangeInclusive<u32> = ITERATIONS..=16_384;
const SECRET_BYTES: RangeInclusive<usize> = 1..=1024;

/// Makes the user, or replaces all its credentials with this one.
pub(crate) fn set_user(draft: &mut Draft, name: &str, credential: &Credential) -> Result<(), ItemError> {
    check(draft, name, credential)?;
    store(draft, name, vec![credential.clone()]);
    Ok(())
}

/// Makes the user, or replaces its credential of the same hash.
pub(crate) fn add_credential(draft: &mut Draft, name: &str, credential: &Credential) -> Result<(), ItemError> {
    check(draft, name, credential)?;
    let mut credentials = others(draft, name, credential.hash);
    credentials.push(credential.clone());
    credentials.sort_by_key(|credential| credential.hash);
    store(draft, name, credentials);
    Ok(())
}

/// The user goes with its last credential.
pub(crate) fn remove_credential(draft: &mut Draft, name: &str, hash: ScramHash) -> Result<(), ItemError> {
    check_user_name(name)?;
    let kept = others(draft, name, hash);
    if kept.len() == draft.users().credentials(name).len() {
        return Err(ItemError::new(ErrorCode::RESOURCE_NOT_FOUND, format!("the user has no {}", hash.name())));
    }
    if kept.is_empty() {
        delete_user(draft, name)
    } else {
        draft.set_user(name, &kept)
    }
    Ok(())
}

/// One that is missing is no error.
pub(crate) fn delete_user(draft: &mut Draft, name: &str) {
    if draft.users().contains(name) {
        draft.remove_user(name);
    }
}

/// Makes the superuser of `bootstrap.user`, unless the cluster has ever had a user.
pub(crate) async fn make_first_user(node: &Node) -> Result<(), ItemError> {
    let settings = node.settings();
    let Some((name, password)) = settings.bootstrap_user.expose().and_then(name_and_password) else {
        let offers = settings.listeners.iter().flat_map(|listener| &listener.sasl);
        let wants_passwords = offers.flat_map(|sasl| &sasl.mechanisms).any(|it| *it != Mechanism::OAuthBearer);
        if wants_passwords && !node.metadata.image().users().is_founded() {
            tracing::warn!("there is no user to log in as; ANABRANCH_BOOTSTRAP_USER=name:password makes the first");
        }
        return Ok(());
    };
    if !settings.authenticates() {
        tracing::warn!("bootstrap.user is set, but no listener asks for a login");
    }
    if node.metadata.image().users().is_founded() {
        tracing::info!("bootstrap.user changes nothing, since the cluster has had a user before");
        return Ok(());
    }
    let credential = node.passwords.derive(ScramHash::Sha256, password).await?;
    let make = |draft: &mut Draft| {
        if !draft.users().is_founded() {
            set_user(draft, name, &credential)?;
            draft.add_superuser(&Identity::user(name));
        }
        Ok::<_, ItemError>(())
    };
    node.metadata.change(make).await??;
    tracing::info!(user = ?name, "made the first superuser");
    Ok(())
}

/// The parts of `name:password`, if both would be accepted.
pub(crate) fn name_and_password(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(name, password)| check_user_name(name).and(check_password(password)).is_ok())
}

pub(super) fn check_password(password: &str) -> Result<(), ItemError> {
    // PLAIN could not carry a NUL.
    let is_valid = SECRET_BYTES.contains(&password.len()) && !password.contains('\0');
    if is_valid { Ok(()) } else { Err(unacceptable(format!("a password has {SECRET_BYTES:?} bytes and no NUL"))) }
}

fn check_user_name(name: &str) -> Result<(), ItemError> {
    check_name("user", name).map_err(unacceptable)
}

fn check(draft: &Draft, name: &str, credential: &Credential) -> Result<(), ItemError> {
    check_user_name(name)?;
    if !ITERATIONS_ALLOWED.contains(&credential.iterations) {
        return Err(unacceptable(format!("the iterations must be in {ITERATIONS_ALLOWED:?}")));
    }
    if !SECRET_BYTES.contains(&credential.salt.len()) {
        return Err(unacceptable(format!("a salt has {SECRET_BYTES:?} bytes")));
    }
    if !draft.users().contains(name) && draft.users().names().len() >= USERS_MAX {
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, format!("a cluster has at most {USERS_MAX} users")));
    }
    Ok(())
}

fn others(draft: &Draft, name: &str, hash: ScramHash) -> Vec<Credential> {
    draft.users().credentials(name).iter().filter(|credential| credential.hash != hash).cloned().collect()
}

fn store(draft: &mut Draft, name: &str, credentials: Vec<Credential>) {
    if !draft.users().is_founded() {
        draft.set_decoy_key(random_word());
    }
    draft.set_user(name, &credentials);
}

fn unacceptable(message: String) -> ItemError {
    ItemError::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message)
}
