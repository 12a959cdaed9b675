//! DescribeUserScramCredentials, version 0: which mechanisms each user has a credential for. It tells no salt or key.

use std::collections::BTreeMap;

use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::{Operation, ResourceType};
use anabranch_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use anabranch_protocol::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};

use super::{Context, Needs};
use crate::access::Resource;
use crate::decisions::{ItemError, error_fields};
use crate::login::Credential;

pub(super) const NEEDS: Needs = Needs::Rights(&[(Operation::Describe, ResourceType::Cluster)]);

pub(super) async fn handle(
    cx: Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let allowed = cx.authorize(Operation::Describe, Resource::Cluster).map_err(ItemError::from);
    let image = cx.node.metadata.image();
    let mut mentions = BTreeMap::<&str, usize>::new();
    request.users.iter().flatten().for_each(|user| *mentions.entry(&user.name).or_default() += 1);
    if mentions.is_empty() && allowed.is_ok() {
        mentions.extend(image.users().names().map(|name| (name, 1)));
    }
    let describe = |(name, count): (&str, usize)| {
        let outcome = allowed.clone().and_then(|()| match image.users().credentials(name) {
            _ if count > 1 => Err(ItemError::new(ErrorCode::DUPLICATE_RESOURCE, "the request names it more than once")),
            [] => Err(ItemError::new(ErrorCode::RESOURCE_NOT_FOUND, "there is no such user")),
            credentials => Ok(credentials),
        });
        let (error_code, error_message) = error_fields(&outcome);
        let info = |it: &Credential| CredentialInfo { mechanism: it.hash as i8, iterations: it.iterations as i32 };
        let credential_infos = outcome.unwrap_or_default().iter().map(info).collect();
        DescribeUserScramCredentialsResult { user: name.into(), error_code, error_message, credential_infos }
    };
    let results = mentions.into_iter().map(describe).collect();
    let (error_code, error_message) = error_fields(&allowed);
    DescribeUserScramCredentialsResponse { error_code, error_message, results, throttle_time_ms: 0 }
}
