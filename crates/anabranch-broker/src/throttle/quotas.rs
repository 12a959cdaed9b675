//! The client quotas of a cluster, and which of them binds a client.

use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QuotaKey {
    ProducerByteRate,
    ConsumerByteRate,
    /// Of one thread's time.
    RequestPercentage,
}

impl QuotaKey {
    pub(crate) const ALL: [Self; 3] = [Self::ProducerByteRate, Self::ConsumerByteRate, Self::RequestPercentage];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
        }
    }
}

/// One entity's value for each of [`QuotaKey::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Rates(pub(crate) [Option<f64>; 3]);

impl Rates {
    pub(crate) fn get(&self, key: QuotaKey) -> Option<f64> {
        self.0[key as usize]
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// An entity's user, or its client id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Name<'a> {
    /// Clients share the quota whatever theirs is.
    #[default]
    Absent,
    /// Each name gets the quota to itself.
    Default,
    Given(Cow<'a, str>),
}

impl Name<'_> {
    /// There the default is a null.
    pub(crate) fn on_the_wire(&self) -> Option<Option<&str>> {
        match self {
            Self::Absent => None,
            Self::Default => Some(None),
            Self::Given(name) => Some(Some(name)),
        }
    }
}

/// Whom quotas are set for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Entity<'a> {
    pub(crate) user: Name<'a>,
    pub(crate) client_id: Name<'a>,
}

impl Entity<'_> {
    pub(super) const USER: &'static str = "user";
    pub(super) const CLIENT_ID: &'static str = "client-id";

    /// The types that it has, each with its name on the wire.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        let parts = [(Self::USER, self.user.on_the_wire()), (Self::CLIENT_ID, self.client_id.on_the_wire())];
        parts.into_iter().filter_map(|(kind, name)| Some((kind, name?)))
    }
}

/// A quota as it binds one client.
#[derive(Debug, PartialEq)]
pub(super) struct Binding<'a> {
    pub(super) value: f64,
    /// The user and the client id of all who share it, or `None` for any.
    pub(super) shared_by: [Option<&'a str>; 2],
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas(BTreeMap<Entity<'static>, Rates>);

impl Quotas {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&Entity<'static>, &Rates)> {
        self.0.iter()
    }

    pub(crate) fn set(&mut self, entity: Entity<'static>, rates: Rates) {
        if rates.is_empty() {
            self.0.remove(&entity);
        } else {
            self.0.insert(entity, rates);
        }
    }

    pub(super) fn get<'a>(&'a self, entity: &Entity<'a>) -> Rates {
        let entities: &BTreeMap<Entity<'a>, Rates> = &self.0;
        entities.get(entity).copied().unwrap_or_default()
    }

    /// For each of [`QuotaKey::ALL`], the quota of the most specific entity that has one. As in Kafka, the user counts
    /// before the client id, and a name before the default.
    pub(super) fn binding<'a>(&self, user: &'a str, client_id: &'a str) -> [Option<Binding<'a>>; 3] {
        let choices =
            |name: &'a str| [(Name::Given(name.into()), Some(name)), (Name::Default, Some(name)), (Name::Absent, None)];
        let mut found = [None, None, None];
        for (user, shared_user) in choices(user) {
            for (client_id, shared_id) in choices(client_id) {
                let Rates(values) = self.get(&Entity { user: user.clone(), client_id });
                for (binding, value) in found.iter_mut().zip(values).filter(|(binding, _)| binding.is_none()) {
                    *binding = value.map(|value| Binding { value, shared_by: [shared_user, shared_id] });
                }
            }
        }
        found
    }
}
