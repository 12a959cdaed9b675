//! Manages the users who log in with a password.
//!
//! **Invariant:** a password never leaves this process: the broker gets it salted and hashed.

use std::collections::BTreeMap;
use std::fmt;

use anabranch_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use anabranch_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::{Admin, AdminError, known, only};
use crate::security::{Hash, SHA_256, SHA_512, SaltedPassword};
use crate::{ErrorCode, RequestError};

/// The SASL mechanism for which a password is kept. A user may have one for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ScramMechanism {
    /// SCRAM-SHA-256.
    Sha256 = 1,
    /// SCRAM-SHA-512.
    Sha512 = 2,
}

impl ScramMechanism {
    /// Every mechanism.
    pub const ALL: &[Self] = &[Self::Sha256, Self::Sha512];

    fn from_code(code: i8) -> Option<Self> {
        Self::ALL.iter().copied().find(|mechanism| *mechanism as i8 == code)
    }

    fn hash(self) -> &'static Hash {
        match self {
            Self::Sha256 => &SHA_256,
            Self::Sha512 => &SHA_512,
        }
    }
}

/// Its name in `sasl.mechanism`.
impl fmt::Display for ScramMechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.hash().mechanism)
    }
}

/// A user who has a password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// The name, without `User:`.
    pub name: String,
    /// Each mechanism that has a password, with the iterations of its hash.
    pub mechanisms: BTreeMap<ScramMechanism, i32>,
}

impl Admin {
    /// The users, by name. The calls for users need Kafka 2.7, whose brokers show a change a moment later.
    pub async fn list_users(&self) -> Result<Vec<UserInfo>, AdminError> {
        self.run("list the users".to_owned(), || async {
            // Null means all too, but then Kafka never answers a client that it refuses.
            let request = |_| DescribeUserScramCredentialsRequest { users: Some(Vec::new()) };
            let response = self.client.cluster().call_any(0..=0, request).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            let mut users = Vec::new();
            for result in response.results {
                RequestError::check_with(result.error_code, result.error_message)?;
                let mut mechanisms = BTreeMap::new();
                for info in result.credential_infos {
                    mechanisms.insert(known("mechanism", info.mechanism, ScramMechanism::from_code)?, info.iterations);
                }
                users.push(UserInfo { name: result.user, mechanisms });
            }
            users.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(users)
        })
        .await
    }

    /// Gives a user, new or not, a password for one mechanism. A password for another mechanism stays good.
    pub async fn set_password(&self, user: &str, mechanism: ScramMechanism, password: &str) -> Result<(), AdminError> {
        let (action, password) = (format!("set the password of user {user:?}"), password.to_owned());
        let salted = tokio::task::spawn_blocking(move || SaltedPassword::new(mechanism.hash(), &password)).await;
        let salted = salted.unwrap_or(Err("the runtime is stopping")).map_err(|cause| AdminError {
            action: action.clone(),
            cause: RequestError::Unencodable { api: "AlterUserScramCredentials", cause: cause.to_owned() },
        })?;
        let upsertions = vec![ScramCredentialUpsertion {
            name: user.to_owned(),
            mechanism: mechanism as i8,
            iterations: salted.iterations,
            salt: salted.salt.into(),
            salted_password: salted.bytes.into(),
        }];
        let request = AlterUserScramCredentialsRequest { deletions: Vec::new(), upsertions };
        self.run(action, || self.alter_user(&request)).await
    }

    /// Takes away a user's password for one mechanism, and says whether there was one.
    pub async fn delete_password(&self, user: &str, mechanism: ScramMechanism) -> Result<bool, AdminError> {
        let deletions = vec![ScramCredentialDeletion { name: user.to_owned(), mechanism: mechanism as i8 }];
        let request = AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() };
        match self.run(format!("delete the password of user {user:?}"), || self.alter_user(&request)).await {
            Err(error) if error.code() == Some(ErrorCode::RESOURCE_NOT_FOUND) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Takes away all of a user's passwords, and says whether there were any. Its ACLs and its roles stay.
    pub async fn delete_user(&self, user: &str) -> Result<bool, AdminError> {
        let mut existed = false;
        // Kafka takes one change to a user in a request.
        for &mechanism in ScramMechanism::ALL {
            existed |= self.delete_password(user, mechanism).await?;
        }
        Ok(existed)
    }

    async fn alter_user(&self, request: &AlterUserScramCredentialsRequest) -> Result<(), RequestError> {
        let result = only(self.controller().await?.call(0..=0, |_| request.clone()).await?.results)?;
        RequestError::check_with(result.error_code, result.error_message)
    }
}
