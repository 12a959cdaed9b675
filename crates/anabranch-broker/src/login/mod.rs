//! How a client proves who it is: users and their credentials, and the SASL mechanisms.
//!
//! **Invariant:** no password is stored, and no password or token is logged or quoted in an error.
//! **Invariant:** an unknown user gets the answers that a wrong password gets, after the same work.
//!
//! This module knows nothing of sockets, or of what a user may do.

mod accounts;
mod credential;
mod exchange;
mod jwks;
mod key_source;
mod passwords;
mod scram;
mod scram_messages;
mod session;
mod token;
mod users;
pub(crate) mod verdict;

pub(crate) use self::accounts::{
    add_credential, delete_user, make_first_user, name_and_password, remove_credential, set_user,
};
pub(crate) use self::credential::{Credential, ScramHash};
pub(crate) use self::exchange::Mechanism;
pub(crate) use self::passwords::Passwords;
pub(crate) use self::session::{Offer, Session, Step};
pub(crate) use self::users::Users;
