//! How client quotas are stored.
//!
//! **Invariant:** a field number keeps its meaning for ever.

use prost::Message;

use crate::throttle::{Entity, Name, Rates};

/// All the quotas of one entity. An empty name is the default, since no entity can be given one.
#[derive(Clone, Message)]
pub(super) struct QuotaRecord {
    #[prost(string, optional, tag = 1)]
    user: Option<String>,
    #[prost(string, optional, tag = 2)]
    client_id: Option<String>,
    #[prost(double, optional, tag = 3)]
    producer_byte_rate: Option<f64>,
    #[prost(double, optional, tag = 4)]
    consumer_byte_rate: Option<f64>,
    #[prost(double, optional, tag = 5)]
    request_percentage: Option<f64>,
}

impl QuotaRecord {
    pub(super) fn new(entity: &Entity, rates: Rates) -> Self {
        let stored = |name: &Name| name.on_the_wire().map(|name| name.unwrap_or_default().to_owned());
        let [producer_byte_rate, consumer_byte_rate, request_percentage] = rates.0;
        let (user, client_id) = (stored(&entity.user), stored(&entity.client_id));
        Self { user, client_id, producer_byte_rate, consumer_byte_rate, request_percentage }
    }

    pub(super) fn entity(&self) -> Entity<'static> {
        let name = |stored: &Option<String>| match stored.as_deref() {
            None => Name::Absent,
            Some("") => Name::Default,
            Some(name) => Name::Given(name.to_owned().into()),
        };
        Entity { user: name(&self.user), client_id: name(&self.client_id) }
    }

    pub(super) fn rates(&self) -> Rates {
        Rates([self.producer_byte_rate, self.consumer_byte_rate, self.request_percentage])
    }

    /// Lengths come first, so that no two entities have the same key whatever their names hold.
    pub(super) fn key(&self) -> String {
        let part = |name: &Option<String>| name.as_ref().map_or("-".into(), |name| format!("{}:{name}", name.len()));
        format!("quota/{}/{}", part(&self.user), part(&self.client_id))
    }
}
