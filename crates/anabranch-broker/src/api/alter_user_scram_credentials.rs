//! AlterUserScramCredentials, version 0: sets and deletes credentials, which the client has salted and hashed.
//!
//! As in Kafka, a request makes at most one change to each user. The response waits until they are durable and in force.

use std::collections::BTreeMap;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use anabranch_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use anabranch_protocol::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ItemError, decide_all, error_fields};
use crate::login::{self, Credential, ScramHash};
use crate::metadata::Draft;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Alter, ResourceType::Cluster)]);

enum Change<'a> {
    Delete(i8),
    Set(&'a ScramCredentialUpsertion),
    Several,
}

pub(super) async fn handle(
    cx: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster);
    let deletions = request.deletions.iter().map(|it| (&*it.name, Change::Delete(it.mechanism)));
    let mut changes = BTreeMap::new();
    for (name, change) in deletions.chain(request.upsertions.iter().map(|it| (&*it.name, Change::Set(it)))) {
        changes.entry(name).and_modify(|earlier| *earlier = Change::Several).or_insert(change);
    }
    let changes = Vec::from_iter(changes);
    let decide = |draft: &mut Draft, (name, change): &(&str, Change)| {
        allowed?;
        match change {
            Change::Delete(mechanism) => login::remove_credential(draft, name, hash(*mechanism)?),
            Change::Set(wanted) => login::add_credential(draft, name, &credential(wanted)?),
            Change::Several => Err(ItemError::new(ErrorCode::DUPLICATE_RESOURCE, "the request changes the user twice")),
        }
    };
    let results = decide_all(&cx.node, &changes, false, decide).await.into_iter().map(|((name, _), outcome)| {
        let (error_code, error_message) = error_fields(&outcome);
        AlterUserScramCredentialsResult { user: (*name).into(), error_code, error_message }
    });
    AlterUserScramCredentialsResponse { results: results.collect(), throttle_time_ms: 0 }
}

fn hash(mechanism: i8) -> Result<ScramHash, ItemError> {
    let unknown =
        || ItemError::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, format!("no SCRAM has the code {mechanism}"));
    ScramHash::from_code(mechanism.into()).ok_or_else(unknown)
}

fn credential(wanted: &ScramCredentialUpsertion) -> Result<Credential, ItemError> {
    let hash = hash(wanted.mechanism)?;
    if wanted.salted_password.len() != hash.output_len() {
        let rule = format!("a salted password of {} has {} bytes", hash.name(), hash.output_len());
        return Err(ItemError::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, rule));
    }
    let iterations = wanted.iterations.try_into().unwrap_or(0);
    Ok(Credential::from_salted_password(hash, &wanted.salt, iterations, &wanted.salted_password))
}
