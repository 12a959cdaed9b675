//! Fills a broker with ACLs, and times the answer that describes its roles.

use std::time::Instant;

use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};
use anabranch_protocol::messages::create_acls_request::AclCreation;
use anabranch_protocol::messages::{CreateAclsRequest, DescribeRedpandaRolesRequest};
use anyhow::{Result, ensure};
use serde_json::json;

use crate::topic::Topic;

const ACLS_PER_REQUEST: usize = 1000;
const DESCRIPTIONS: usize = 21;

/// Gives each role two ACLs: one on the prefix that is the topic's name, so that every decision about the load meets
/// them all, and one on a topic or a prefix of its own. Only the first role may do more than read.
pub fn grant(topic: &Topic, roles: usize) -> Result<()> {
    let acl = |role, operation: Operation, pattern_type: PatternType, resource_name| AclCreation {
        resource_type: ResourceType::Topic.code(),
        resource_name,
        resource_pattern_type: pattern_type.code(),
        principal: format!("RedpandaRole:role-{role}"),
        host: "*".into(),
        operation: operation.code(),
        permission_type: Permission::Allow.code(),
    };
    let of_role = |role| {
        let operation = if role == 0 { Operation::All } else { Operation::Read };
        let own = acl(role, Operation::Read, PatternType::WORDS[role % 2], format!("own-{role}."));
        [acl(role, operation, PatternType::Prefixed, topic.name.clone()), own]
    };
    let mut connection = topic.connect()?;
    for creations in (0..roles).flat_map(of_role).collect::<Vec<_>>().chunks(ACLS_PER_REQUEST) {
        for result in connection.call(&CreateAclsRequest { creations: creations.to_vec() })?.results {
            ensure!(!result.error_code.is_error(), "CreateAcls: {} {:?}", result.error_code, result.error_message);
        }
    }
    Ok(())
}

/// Each time runs from encoding the request until its answer is decoded.
pub fn describe_roles(topic: &Topic, roles: usize) -> Result<()> {
    let (mut connection, mut times_ms) = (topic.connect()?, Vec::new());
    for _ in 0..DESCRIPTIONS {
        let start = Instant::now();
        let response = connection.call(&DescribeRedpandaRolesRequest::default())?;
        times_ms.push(start.elapsed().as_secs_f64() * 1e3);
        ensure!(response.roles.len() == roles, "{} roles came, with {}", response.roles.len(), response.error_code);
    }
    times_ms.sort_by(f64::total_cmp);
    println!("{}", json!({ "p50 ms": times_ms[DESCRIPTIONS / 2], "max ms": times_ms[DESCRIPTIONS - 1] }));
    Ok(())
}
