//! The two tasks that copy who may do what: ACLs, and roles. Passwords cannot be read from a source.
//!
//! **Invariant:** each changes the metadata once a round, by one whole answer of the pinned cluster, or not at all.
//! **Invariant:** nothing outside the filters changes, no ACL goes that the link did not make, and no role changes that
//! another link copies.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_client::admin::{self, AclFilter, AdminError, RoleMember};
use anabranch_protocol::ErrorCode;
use anabranch_protocol::acl::Permission;

use super::source::check_cluster;
use super::tasks::{Notes, Round, Setback, has_ended};
use crate::access::{Acl, Member, MemberKind, Members};
use crate::decisions::ItemError;
use crate::metadata::{Draft, Image, Link};
use crate::permissions;

/// They stand for nobody who logs in.
const NO_USERS: [&str; 2] = ["*", "ANONYMOUS"];

pub(super) async fn run_acls(round: Round) -> Result<Notes, Setback> {
    let found = round.source.admin.describe_acls(&AclFilter::all()).await.map_err(explain)?;
    let mut wanted = found.iter().map(own_acl).collect::<Result<BTreeSet<_>, _>>().map_err(Setback::Unavailable)?;
    wanted.retain(|acl| selects(&round.link, acl));
    change(&round, |draft| mirror_acls(draft, &round.link, &wanted)).await?;
    let users = wanted.iter().filter_map(|acl| acl.principal.strip_prefix("User:"));
    Ok(without_login(&round.node.metadata.image(), users))
}

pub(super) async fn run_roles(round: Round) -> Result<Notes, Setback> {
    let found = round.source.admin.describe_roles(&[]).await.map_err(explain)?;
    let mut wanted = BTreeMap::new();
    for role in found.into_iter().filter(|role| round.link.spec.roles.filters.selects(&role.name)) {
        wanted.insert(role.name, role.members.into_iter().map(own_member).collect::<Result<Members, _>>()?);
    }
    change(&round, |draft| mirror_roles(draft, &round.link, &wanted)).await?;
    let (image, mut notes) = (round.node.metadata.image(), Notes::new());
    for name in wanted.keys() {
        let other = other_maker(&image, &round.link, name);
        notes.extend(other.map(|other| format!("the role {name:?} is left to the link {:?}", other.name())));
    }
    let users = wanted.values().flatten().filter(|member| member.kind == MemberKind::User);
    notes.extend(without_login(&image, users.map(|member| &*member.name)));
    Ok(notes)
}

fn explain(error: AdminError) -> Setback {
    match error.code() {
        Some(ErrorCode::SECURITY_DISABLED) => Setback::Unavailable(format!("the source has no authorizer: {error}")),
        _ => error.into(),
    }
}

/// Lets `mirror` change the metadata, unless the source or the link has become another since the round began.
async fn change(round: &Round, mirror: impl Fn(&mut Draft) -> Result<(), String> + Sync) -> Result<(), Setback> {
    let Round { node, link, source } = round;
    check_cluster(link, &source.cluster_id().await?)?;
    let decide = |draft: &mut Draft| {
        let is_due = draft.shadows().link(link.name()).is_some_and(|now| {
            (&now.spec, now.created_ms) == (&link.spec, link.created_ms) && !now.paused && !has_ended(draft, now)
        });
        if is_due { mirror(draft) } else { Ok(()) }
    };
    node.metadata.change(decide).await?.map_err(Setback::Faulted)
}

pub(super) fn own_acl(acl: &admin::Acl) -> Result<Acl, String> {
    let codes = [acl.resource_type.code(), acl.pattern_type.code(), acl.operation.code(), acl.permission.code()];
    Acl::from_parts(codes, [&acl.name, &acl.principal, &acl.host])
}

pub(super) fn selects(link: &Link, acl: &Acl) -> bool {
    link.spec.acls.filters.iter().any(|filter| filter.matches(acl))
}

/// What takes rights away comes first, so that an ACL that cannot be made never leaves more open than the source does.
fn mirror_acls(draft: &mut Draft, link: &Link, wanted: &BTreeSet<Acl>) -> Result<(), String> {
    if !wanted.is_empty() {
        permissions::require_authorizer(draft).map_err(|refusal| format!("in this cluster, {}", refusal.message))?;
    }
    let made = draft.policy().acls_made_by(link.name());
    let gone: Vec<_> = made.filter(|acl| selects(link, acl) && !wanted.contains(acl)).cloned().collect();
    for (removed, added) in [(Permission::Allow, Permission::Deny), (Permission::Deny, Permission::Allow)] {
        gone.iter().filter(|acl| acl.permission == removed).for_each(|acl| draft.remove_acl(acl));
        for acl in wanted.iter().filter(|acl| acl.permission == added) {
            let refused = |it: ItemError| {
                format!("an ACL of {:?} on {:?} cannot be made: {}", acl.principal, acl.name, it.message)
            };
            permissions::create_acl_for(draft, acl, link.name()).map_err(refused)?;
        }
    }
    Ok(())
}

fn own_member(member: RoleMember) -> Result<Member, Setback> {
    match member {
        RoleMember::User(name) => Ok(Member { kind: MemberKind::User, name: name.into() }),
        RoleMember::Group(name) => Ok(Member { kind: MemberKind::Group, name: name.into() }),
        other => Err(Setback::Unavailable(format!("a role has a member of an unknown kind: {other:?}"))),
    }
}

/// The link that copies `role` from another source. Each of the two would undo what the other does.
fn other_maker<'a>(image: &'a Image, link: &Link, role: &str) -> Option<&'a Link> {
    let other = &**image.shadows().link(image.policy().role_maker(role))?;
    let is_foreign = other.name() != link.name() && other.source_cluster_id != link.source_cluster_id;
    (is_foreign && other.spec.roles.filters.selects(role)).then_some(other)
}

/// A role that cannot be made holds up no other.
fn mirror_roles(draft: &mut Draft, link: &Link, wanted: &BTreeMap<String, Members>) -> Result<(), String> {
    let names = draft.policy().roles.iter().map(|(name, _)| name);
    let gone = names.filter(|name| link.spec.roles.filters.selects(name) && !wanted.contains_key(*name));
    for name in gone.map(String::from).collect::<Vec<_>>() {
        if other_maker(draft, link, &name).is_none() {
            permissions::delete_role(draft, &name, false);
        }
    }
    let mut outcome = Ok(());
    for (name, members) in wanted {
        if other_maker(draft, link, name).is_none() {
            let made = permissions::set_role_for(draft, name, members, link.name());
            outcome = outcome.and(made.map_err(|it| format!("the role {name:?} cannot be made: {}", it.message)));
        }
    }
    outcome
}

fn without_login<'a>(image: &Image, users: impl Iterator<Item = &'a str>) -> Notes {
    let missing: BTreeSet<_> = users.filter(|name| !NO_USERS.contains(name) && !image.users().contains(name)).collect();
    missing.into_iter().map(|name| format!("User:{name} has no login here")).collect()
}
