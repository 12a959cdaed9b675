//! Decisions as tables, and the index against a plain search.

use std::net::IpAddr;
use std::sync::Arc;

use anabranch_protocol::acl::{Operation, PatternType, Permission, ResourceType};

use super::*;

const HERE: [u8; 4] = [10, 1, 2, 3];

/// `allow User:a read orders [host]`, where a name that ends in `+` is a prefix.
fn acl(line: &str) -> Acl {
    let words: Vec<_> = line.split_whitespace().collect();
    let prefix = words[3].strip_suffix('+');
    Acl {
        resource_type: ResourceType::Topic,
        pattern_type: if prefix.is_some() { PatternType::Prefixed } else { PatternType::Literal },
        name: prefix.unwrap_or(words[3]).into(),
        principal: words[1].into(),
        host: words.get(4).copied().unwrap_or("*").into(),
        operation: words[2].parse().unwrap(),
        permission: words[0].parse().unwrap(),
    }
}

fn policy(lines: &str) -> Policy {
    let mut acls = Acls::default();
    lines.split(';').filter(|line| !line.is_empty()).for_each(|line| acls.insert(acl(line)));
    Policy { is_enforced: true, acls: Arc::new(acls), ..Policy::default() }
}

fn client(user: &str) -> Authorizer {
    Authorizer::new(Identity::user(user), HERE.into())
}

fn rights(client: &Authorizer, policy: &Policy, topic: &str) -> String {
    let rights = client.rights(policy, Resource::Topic(topic)) & Resource::Topic(topic).operations();
    let names = Operation::WORDS.iter().filter(|it| rights.contains(**it)).map(|it| it.name().to_lowercase());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_rights_of_user_a_to_the_topic_orders() {
    const ALL: &str = "read write create delete alter describe describe_configs alter_configs";
    for (acls, expected) in [
        ("", ""),
        ("allow User:a all orders", ALL),
        ("allow User:a read orders", "read describe"),
        ("allow User:a alter_configs orders", "describe_configs alter_configs"),
        ("allow User:a create orders", "create"),
        ("allow User:* write *", "write describe"),
        ("allow User:b all orders; allow Group:a all orders; allow User:A all orders", ""),
        ("allow User:a read o+; allow User:a write orders+; allow User:a alter orders2+", "read write describe"),
        ("allow User:a read *+; allow User:a read order; allow User:a read orderr+", ""),
        ("allow User:a all orders; deny User:* all o+", ""),
        ("allow User:a read orders; deny User:a read *", "describe"),
        ("allow User:a read orders; deny User:a describe orders", "read"),
        ("allow User:a create orders 10.1.2.3; allow User:a read orders 10.1.2.4", "create"),
        ("allow User:a create orders 10.0.0.0/8; deny User:a all orders 10.2.0.0/16", "create"),
        ("allow User:a create orders ::ffff:10.1.2.3; allow User:a read orders localhost", "create"),
    ] {
        assert_eq!(rights(&client("a"), &policy(acls), "orders"), expected, "{acls}");
    }
}

#[test]
fn superusers_and_open_resources_need_no_acl() {
    let policy = Policy {
        allows_uncovered: true,
        superusers: ["User:root".into()].into(),
        ..policy("deny User:root all covered; allow User:b read pre+")
    };
    let may_read = |user, topic| client(user).rights(&policy, Resource::Topic(topic)).contains(Operation::Read);
    assert!(may_read("root", "covered") && may_read("a", "open"));
    assert!(!may_read("a", "covered") && !may_read("a", "prefix"));
}

#[test]
fn a_role_gives_and_takes_rights_from_the_next_decision_on_however_costly_the_last_was() {
    let many: String = (0..40).map(|n| format!("allow RedpandaRole:r{n} read orders;")).collect();
    let mut policy = policy(&format!("{many}deny RedpandaRole:banned read *; allow Group:eng create orders"));
    let client = Authorizer::new(Identity { user: "a".into(), groups: vec!["eng".into()] }, HERE.into());
    let mut after = |change: &dyn Fn(&mut Roles)| {
        change(Arc::make_mut(&mut policy.roles));
        policy.version += 1;
        [(); 2].map(|()| rights(&client, &policy, "orders"))
    };
    let only = |kind, name: &str| Members::from([Member { kind, name: name.into() }]);
    let join_all = |roles: &mut Roles| (0..40).for_each(|n| roles.set(&format!("r{n}"), only(MemberKind::User, "a")));
    assert_eq!(after(&|roles| roles.set("r0", only(MemberKind::Group, "a"))), ["create"; 2]);
    assert_eq!(after(&join_all), ["read create describe"; 2]);
    assert_eq!(after(&|roles| roles.set("banned", only(MemberKind::Group, "eng"))), ["create describe"; 2]);
    assert_eq!(after(&|roles| roles.set("banned", Members::new())), ["read create describe"; 2]);
    assert_eq!(after(&|roles| (0..40).for_each(|n| roles.remove(&format!("r{n}")))), ["create"; 2]);
}

#[test]
fn some_topic_is_writable_unless_every_allowance_is_denied() {
    for (acls, expected) in [
        ("allow User:a read *; allow User:b write *", false),
        ("allow User:a write *; deny User:a write a+", true),
        ("allow User:a write ab; deny User:a write a+", false),
        ("allow User:a write ab+; deny User:a write ab", true),
        ("allow User:a all ab+; deny User:* write *", false),
    ] {
        assert_eq!(client("a").may_write_some_topic(&policy(acls)), expected, "{acls}");
    }
}

#[test]
fn the_index_decides_as_a_search_of_every_acl_does() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (mut policy, mut plain, client) = (policy(""), Vec::new(), client("a"));
    let names = ["a", "aa", "ab", "aab", "aé", "aè", "aéb", "b", "*"];
    for _ in 0..3000 {
        let acl = acl(&format!(
            "{} {} {} {}{}",
            pick(&["allow", "allow", "deny"]),
            pick(&["User:a", "User:b", "User:c", "User:*"]),
            pick(&["read", "write", "describe"]),
            pick(&names),
            pick(&["", "+"]),
        ));
        let acls = Arc::make_mut(&mut policy.acls);
        if plain.len() > 12 {
            acls.remove(&plain.remove(0));
        }
        if !acls.contains(&acl) {
            acls.insert(acl.clone());
            plain.push(acl);
        }
        policy.version += 1;
        assert!(policy.acls.len() == plain.len() && policy.acls.iter().is_sorted());

        let name = pick(&names);
        let own = plain.iter().filter(|acl| ["User:a", "User:*"].contains(&&*acl.principal) && acl.covers_name(name));
        let says = |permission| own.clone().any(|acl| (acl.permission, acl.operation) == (permission, Operation::Read));
        let may_read = client.rights(&policy, Resource::Topic(name)).contains(Operation::Read);
        assert_eq!(may_read, says(Permission::Allow) && !says(Permission::Deny), "{name} under {plain:#?}");
    }
}

#[test]
fn an_ipv6_host_matches_in_any_spelling() {
    let address: IpAddr = "::1".parse().unwrap();
    let covers = |host| acl(&format!("allow User:a read t {host}")).covers_host(address);
    assert_eq!(["::1", "0:0:0:0:0:0:0:1", "::/64", "127.0.0.1"].map(covers), [true, true, true, false]);
}
