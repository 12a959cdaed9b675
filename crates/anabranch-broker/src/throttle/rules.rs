//! The rules for changing client quotas and for asking about them.
//!
//! **Invariant:** only a quota that is enforced is stored.

use anabranch_protocol::ErrorCode;
use anabranch_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use anabranch_protocol::messages::describe_client_quotas_request::ComponentData;

use super::{Entity, Name, QuotaKey};
use crate::decisions::ItemError;
use crate::metadata::Draft;

const ENTITIES_MAX: usize = 50_000;
const NAME_BYTES_MAX: usize = 1024;
/// Kafka's third type of entity, for which no quota can be set here.
const IP: &str = "ip";

/// Checks all of `entry`, and only then changes the draft.
pub(crate) fn alter(draft: &mut Draft, entry: &EntryData) -> Result<(), ItemError> {
    let entity = entity(&entry.entity)?;
    let before = draft.quotas().get(&entity);
    let (mut rates, mut seen) = (before, foldhash::HashSet::default());
    for op in &entry.ops {
        if !seen.insert(&op.key) {
            return Err(ItemError::invalid_request(format!("the quota {:?} comes more than once", op.key)));
        }
        match (QuotaKey::ALL.into_iter().find(|key| key.name() == op.key), op.remove) {
            (Some(key), true) => rates.0[key as usize] = None,
            (Some(key), false) => rates.0[key as usize] = Some(value(key, op)?),
            (None, true) => {}
            (None, false) => {
                let known = QuotaKey::ALL.map(QuotaKey::name).join(", ");
                return Err(ItemError::invalid_request(format!("{:?} is not a quota here: there are {known}", op.key)));
            }
        }
    }
    if rates == before {
        return Ok(());
    }
    if before.is_empty() && draft.quotas().iter().len() >= ENTITIES_MAX {
        let message = format!("a cluster keeps quotas for at most {ENTITIES_MAX} entities");
        return Err(ItemError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    draft.set_quotas(&entity, rates);
    Ok(())
}

fn entity(parts: &[EntityData]) -> Result<Entity<'_>, ItemError> {
    let refuse = |message: String| Err(ItemError::invalid_request(message));
    let mut entity = Entity::default();
    for EntityData { entity_type: kind, entity_name } in parts {
        let part = match kind.as_str() {
            Entity::USER => &mut entity.user,
            Entity::CLIENT_ID => &mut entity.client_id,
            _ => return refuse(format!("quotas are set for a user or a client-id here, not for {kind:?}")),
        };
        if *part != Name::Absent {
            return refuse(format!("the entity has more than one {kind}"));
        }
        *part = match entity_name.as_deref() {
            None => Name::Default,
            Some(name) if (1..=NAME_BYTES_MAX).contains(&name.len()) => Name::Given(name.into()),
            Some(_) => return refuse(format!("the name of a {kind} has 1 to {NAME_BYTES_MAX} bytes")),
        };
    }
    if parts.is_empty() { refuse("the entity has neither a user nor a client-id".into()) } else { Ok(entity) }
}

fn value(key: QuotaKey, &OpData { value, .. }: &OpData) -> Result<f64, ItemError> {
    let (is_sound, expected) = match key {
        QuotaKey::RequestPercentage => (value.is_finite(), "a number"),
        _ => (value.fract() == 0.0 && value <= i64::MAX as f64, "a whole number of 64 bits"),
    };
    if is_sound && value > 0.0 {
        return Ok(value);
    }
    Err(ItemError::invalid_request(format!("{} must be {expected} above 0, not {value:?}", key.name())))
}

/// Selects entities.
pub(crate) struct Filter<'a> {
    /// The types that an entity must have, each with the name that it must have there, unless any will do.
    wanted: Vec<(&'a str, Option<Option<&'a str>>)>,
    /// Whether it must have no other type.
    strict: bool,
}

impl<'a> Filter<'a> {
    const EXACT: i8 = 0;
    const DEFAULT: i8 = 1;
    const ANY: i8 = 2;

    pub(crate) fn new(components: &'a [ComponentData], strict: bool) -> Result<Self, ItemError> {
        let refuse = |message: String| Err(ItemError::invalid_request(message));
        let mut wanted = Vec::new();
        for component in components {
            let kind = component.entity_type.as_str();
            if ![Entity::USER, Entity::CLIENT_ID, IP].contains(&kind) {
                let code = if kind.is_empty() { ErrorCode::INVALID_REQUEST } else { ErrorCode::UNSUPPORTED_VERSION };
                return Err(ItemError::new(code, format!("there is no type of entity {kind:?}")));
            }
            if let Some((other, _)) = wanted.iter().find(|(other, _)| *other == kind || [*other, kind].contains(&IP)) {
                return refuse(format!("a filter cannot have both {other} and {kind}"));
            }
            wanted.push(match (component.match_type, component.r#match.as_deref()) {
                (Self::EXACT, Some(name)) => (kind, Some(Some(name))),
                (Self::DEFAULT, None) => (kind, Some(None)),
                (Self::ANY, None) => (kind, None),
                _ => return refuse("a match is of type 0 with a name, or of type 1 or 2 with none".into()),
            });
        }
        Ok(Self { wanted, strict })
    }

    pub(crate) fn matches(&self, entity: &Entity) -> bool {
        let has = |&(kind, wanted): &(&str, Option<Option<&str>>)| {
            entity.parts().any(|(its_kind, name)| its_kind == kind && wanted.is_none_or(|wanted| wanted == name))
        };
        self.wanted.iter().all(has) && (!self.strict || entity.parts().count() == self.wanted.len())
    }
}
