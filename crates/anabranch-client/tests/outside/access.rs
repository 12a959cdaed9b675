//! The admin calls for ACLs, users, roles and quotas.

use anabranch_client::admin::{
    Acl, AclFilter, Operation, PatternFilter, PatternType, Permission, QuotaChange, QuotaEntity, QuotaFilter,
    ResourceType, ScramMechanism,
};
use anabranch_client::{ErrorCode, Sasl};
use anabranch_protocol::ApiKey;
use anabranch_protocol::messages::ApiVersionsRequest;

use crate::harness::{eventually, unique};
use crate::secured::Secured;

#[tokio::test]
async fn acls_are_created_selected_and_deleted() {
    let admin = Secured::find().cluster.client().await.admin();
    let (principal, prefix) = (unique("User:ünï"), unique("topic"));
    let name = format!("{prefix}.a");
    let acls = [
        Acl::allow(&principal, Operation::Read, ResourceType::Topic, &prefix).prefixed(),
        Acl::deny(&principal, Operation::Write, ResourceType::Topic, &name).host("127.0.0.2"),
        Acl::allow(&principal, Operation::Describe, ResourceType::Cluster, Acl::CLUSTER_NAME),
    ];
    admin.create_acls(&acls).await.unwrap();
    admin.create_acls(&acls).await.unwrap();
    let (own, sorted) = (AclFilter::of_principal(&principal), [0, 2, 1].map(|at| acls[at].clone()));
    eventually(|| async { (admin.describe_acls(&own).await.unwrap() == sorted).then_some(()) }).await;

    let mut filter = AclFilter::covering(ResourceType::Topic, &name);
    assert_eq!(admin.describe_acls(&filter).await.unwrap(), acls[..2]);
    filter.permission = Some(Permission::Allow);
    assert_eq!(admin.describe_acls(&filter).await.unwrap(), acls[..1]);
    filter.pattern = PatternFilter::Only(PatternType::Prefixed);
    assert_eq!(admin.describe_acls(&filter).await.unwrap(), []);

    let bad = Acl::allow(&principal, Operation::Alter, ResourceType::Cluster, "another");
    let error = admin.create_acls(&[acls[0].clone(), bad]).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_REQUEST));
    assert!(error.to_string().contains(r#"ALTER on LITERAL CLUSTER "another""#), "{error}");

    assert_eq!(admin.delete_acls(&[acls[1].clone().into()]).await.unwrap(), acls[1..2]);
    assert_eq!(admin.delete_acls(&[own.clone(), own]).await.unwrap(), sorted[..2]);
}

#[tokio::test]
async fn more_acls_than_a_request_holds_are_all_created_and_deleted() {
    let (admin, principal) = (Secured::find().cluster.client().await.admin(), unique("User:many"));
    let acl = |n| Acl::allow(&principal, Operation::Read, ResourceType::Group, format!("{principal}{n:04}"));
    let acls: Vec<_> = (0..1001).map(acl).collect();
    admin.create_acls(&acls).await.unwrap();
    let filters: Vec<_> = acls.iter().cloned().map(AclFilter::from).collect();
    assert_eq!(admin.delete_acls(&filters).await.unwrap(), acls);
}

#[tokio::test]
async fn a_user_logs_in_with_each_password_until_it_is_deleted() {
    let (secured, user) = (Secured::find(), unique("user"));
    let admin = secured.cluster.client().await.admin();
    let logs_in = async |sasl: Sasl| secured.builder("SASL").sasl(sasl).connect().await.is_ok();
    admin.set_password(&user, ScramMechanism::Sha256, "first").await.unwrap();
    admin.set_password(&user, ScramMechanism::Sha512, "sécond").await.unwrap();
    eventually(|| async { logs_in(Sasl::scram_sha_512(&user, "sécond")).await.then_some(()) }).await;
    assert!(logs_in(Sasl::scram_sha_256(&user, "first")).await);
    let listed = admin.list_users().await.unwrap().into_iter().find(|it| it.name == user).unwrap();
    assert_eq!(listed.mechanisms, [(ScramMechanism::Sha256, 4096), (ScramMechanism::Sha512, 4096)].into());

    assert!(admin.set_password(&user, ScramMechanism::Sha256, "").await.unwrap_err().to_string().contains("empty"));
    assert!(admin.delete_password(&user, ScramMechanism::Sha512).await.unwrap());
    assert!(admin.delete_user(&user).await.unwrap());
    assert!(!admin.delete_user(&user).await.unwrap());
    eventually(|| async { (!logs_in(Sasl::scram_sha_256(&user, "first")).await).then_some(()) }).await;
}

#[tokio::test]
async fn quotas_are_set_selected_and_lifted() {
    const KEY: &str = "producer_byte_rate";
    let (admin, name) = (Secured::find().cluster.client().await.admin(), unique("user"));
    let user = QuotaEntity::new().named("user", &name);
    let (each_client, one_client) = (user.clone().default_of("client-id"), user.clone().named("client-id", "c"));
    admin.validate_quotas(&user, &[QuotaChange::set("consumer_byte_rate", 9.0)]).await.unwrap();
    for (entity, rate) in [(&user, 1e6), (&each_client, 2e6), (&one_client, 3e6)] {
        admin.alter_quotas(entity, &[QuotaChange::set(KEY, rate)]).await.unwrap();
    }
    let rates = async |filter: QuotaFilter| -> Vec<f64> {
        admin.describe_quotas(&filter).await.unwrap().into_iter().flat_map(|it| it.values.into_values()).collect()
    };
    eventually(|| async { (rates(QuotaFilter::having(&user)).await == [2e6, 3e6, 1e6]).then_some(()) }).await;
    assert_eq!(rates(QuotaFilter::having(&user).strict(true)).await, [1e6]);
    assert_eq!(rates(QuotaFilter::having(&user).any_of("client-id")).await, [2e6, 3e6]);
    assert_eq!(admin.describe_quotas(&QuotaFilter::having(&each_client)).await.unwrap()[0].entity, each_client);

    let error = admin.alter_quotas(&user, &[QuotaChange::set("no_such_rate", 1.0)]).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_REQUEST));
    admin.alter_quotas(&one_client, &[QuotaChange::delete(KEY)]).await.unwrap();
    eventually(|| async { (rates(QuotaFilter::having(&user)).await == [2e6, 1e6]).then_some(()) }).await;
}

#[tokio::test]
async fn roles_are_asked_for_only_where_the_call_is_advertised() {
    let secured = Secured::find();
    let apis = secured.cluster.ask(0, &ApiVersionsRequest::default()).await.api_keys;
    let client = secured.cluster.client().await;
    let outcome = client.admin().describe_roles(&["no such role"]).await;
    if apis.iter().any(|api| api.api_key == ApiKey::DESCRIBE_REDPANDA_ROLES.0) {
        assert_eq!(outcome.unwrap(), []);
    } else {
        // Had it been sent, the broker would have closed the connection.
        assert!(outcome.unwrap_err().is_unsupported());
    }
}

#[tokio::test]
async fn each_call_needs_a_right_to_the_cluster() {
    let admin = Secured::find().as_user().connect().await.unwrap().admin();
    let (acl, entity) = (Acl::allow("User:x", Operation::Read, ResourceType::Topic, "x"), QuotaEntity::new());
    for error in [
        admin.create_acls(std::slice::from_ref(&acl)).await.unwrap_err(),
        admin.describe_acls(&AclFilter::all()).await.unwrap_err(),
        admin.delete_acls(&[acl.into()]).await.unwrap_err(),
        admin.list_users().await.unwrap_err(),
        admin.set_password("x", ScramMechanism::Sha256, "x").await.unwrap_err(),
        admin.delete_user("x").await.unwrap_err(),
        admin.describe_quotas(&QuotaFilter::all()).await.unwrap_err(),
        admin.alter_quotas(&entity.named("user", "x"), &[QuotaChange::delete("producer_byte_rate")]).await.unwrap_err(),
    ] {
        assert_eq!(error.code(), Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED), "{error}");
    }
}
