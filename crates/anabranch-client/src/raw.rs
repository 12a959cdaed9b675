//! Requests as they are on the wire, for the broker's shadow links. These may change in any release.

use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_protocol::{NodeId, Request};

use crate::connection::Connection;
use crate::{Client, RequestError};

/// One connection to one broker. It is never opened again, so all answers on it come from the same process.
#[doc(hidden)]
#[derive(Clone)]
pub struct RawConnection(Connection);

#[doc(hidden)]
impl RawConnection {
    /// The newest of `versions` that the broker has.
    pub fn version<R: Request>(&self, versions: RangeInclusive<i16>) -> Result<i16, RequestError> {
        self.0.version::<R>(versions)
    }

    /// Sends `request` at the newest of `versions`. The broker may keep it for `hold`.
    pub async fn ask<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        request: &R,
        hold: Duration,
    ) -> Result<R::Response, RequestError> {
        let response = self.0.send(self.version::<R>(versions)?, request, hold);
        response.await
    }
}

#[doc(hidden)]
impl Client {
    /// A new connection to a broker that the client has heard of, as by describing the cluster.
    pub async fn open_raw(&self, node: NodeId) -> Result<RawConnection, RequestError> {
        self.cluster().link(node).connection().await.map(RawConnection)
    }

    /// Asks each broker at most once, until one answers.
    pub async fn ask_any<R: Request + Clone>(
        &self,
        versions: RangeInclusive<i16>,
        request: &R,
    ) -> Result<R::Response, RequestError> {
        self.cluster().call_any(versions, |_| request.clone()).await
    }
}
