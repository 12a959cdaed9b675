//! Reads and changes client quotas.

use std::collections::BTreeMap;
use std::fmt;

use anabranch_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use anabranch_protocol::messages::describe_client_quotas_request::ComponentData;
use anabranch_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::{Admin, AdminError, only};
use crate::RequestError;

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// The clients that a quota binds: by the kind `user`, the kind `client-id`, or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    /// With no part yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Narrows it to the user or client id of this name.
    pub fn named(mut self, kind: impl Into<String>, name: impl Into<String>) -> Self {
        self.0.insert(kind.into(), Some(name.into()));
        self
    }

    /// Makes it stand for each user or client id that has no quota of its own.
    pub fn default_of(mut self, kind: impl Into<String>) -> Self {
        self.0.insert(kind.into(), None);
        self
    }

    /// Each kind with its name, or with `None` for the default.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(kind, name)| (kind.as_str(), name.as_deref()))
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(kind, name): (&str, Option<&str>)| match name {
            Some(name) => format!("{} {name:?}", kind.escape_debug()),
            None => format!("the default {}", kind.escape_debug()),
        };
        f.write_str(&self.parts().map(part).collect::<Vec<_>>().join(" with "))
    }
}

/// The limits of one entity.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// Whom they bind.
    pub entity: QuotaEntity,
    /// By key, such as `producer_byte_rate` and `consumer_byte_rate`.
    pub values: BTreeMap<String, f64>,
}

/// Selects quotas by the parts of their entity.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QuotaFilter(DescribeClientQuotasRequest);

impl QuotaFilter {
    /// Every quota.
    pub fn all() -> Self {
        Self::default()
    }

    /// Those whose entity has all the parts of this one.
    pub fn having(entity: &QuotaEntity) -> Self {
        let components = entity.parts().map(|(kind, name)| ComponentData {
            entity_type: kind.to_owned(),
            match_type: if name.is_some() { MATCH_NAME } else { MATCH_DEFAULT },
            r#match: name.map(str::to_owned),
        });
        Self(DescribeClientQuotasRequest { components: components.collect(), strict: false })
    }

    /// Only those whose entity has a part of this kind, with any name or as the default.
    pub fn any_of(mut self, kind: impl Into<String>) -> Self {
        self.0.components.push(ComponentData { entity_type: kind.into(), match_type: MATCH_ANY, r#match: None });
        self
    }

    /// Whether to leave out the entities that have further parts.
    pub fn strict(mut self, strict: bool) -> Self {
        self.0.strict = strict;
        self
    }
}

/// A change to one limit.
#[derive(Clone, Debug)]
pub struct QuotaChange(OpData);

impl QuotaChange {
    /// Sets a limit.
    pub fn set(key: impl Into<String>, value: f64) -> Self {
        Self(OpData { key: key.into(), value, remove: false })
    }

    /// Lifts a limit.
    pub fn delete(key: impl Into<String>) -> Self {
        Self(OpData { key: key.into(), value: 0.0, remove: true })
    }
}

impl Admin {
    /// The quotas that a filter selects, by entity. The calls for quotas need Kafka 2.6.
    pub async fn describe_quotas(&self, filter: &QuotaFilter) -> Result<Vec<Quota>, AdminError> {
        self.run("describe quotas".to_owned(), || async {
            let response = self.client.cluster().call_any(0..=1, |_| filter.0.clone()).await?;
            RequestError::check_with(response.error_code, response.error_message)?;
            let quotas = response.entries.into_iter().flatten().map(|entry| Quota {
                entity: QuotaEntity(entry.entity.into_iter().map(|it| (it.entity_type, it.entity_name)).collect()),
                values: entry.values.into_iter().map(|it| (it.key, it.value)).collect(),
            });
            let mut quotas: Vec<_> = quotas.collect();
            quotas.sort_by(|a, b| a.entity.cmp(&b.entity));
            Ok(quotas)
        })
        .await
    }

    /// Changes an entity's limits, and leaves its others as they are. Kafka's brokers show the changes a moment later.
    pub async fn alter_quotas(&self, entity: &QuotaEntity, changes: &[QuotaChange]) -> Result<(), AdminError> {
        self.change_quotas(entity, changes, false).await
    }

    /// Checks changes as [`alter_quotas`](Self::alter_quotas) would, and makes none.
    pub async fn validate_quotas(&self, entity: &QuotaEntity, changes: &[QuotaChange]) -> Result<(), AdminError> {
        self.change_quotas(entity, changes, true).await
    }

    async fn change_quotas(
        &self,
        entity: &QuotaEntity,
        changes: &[QuotaChange],
        validate_only: bool,
    ) -> Result<(), AdminError> {
        let parts = entity.0.clone().into_iter();
        let entries = vec![EntryData {
            entity: parts.map(|(entity_type, entity_name)| EntityData { entity_type, entity_name }).collect(),
            ops: changes.iter().map(|change| change.0.clone()).collect(),
        }];
        let request = AlterClientQuotasRequest { entries, validate_only };
        self.run(format!("change the quotas of {entity}"), || async {
            let result = only(self.controller().await?.call(0..=1, |_| request.clone()).await?.entries)?;
            RequestError::check_with(result.error_code, result.error_message)
        })
        .await
    }
}
