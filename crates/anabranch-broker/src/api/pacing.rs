//! Puts a request under its [`Meter`]: holds it while its connection is throttled, and charges what it uses.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_protocol::ApiKey;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Call, Needs, Peer};
use crate::metadata::Image;
use crate::throttle::{Meter, Usage};

pub(super) struct Pacer {
    peer: Arc<Peer>,
    meter: Meter,
}

impl Pacer {
    /// `None` if no limit binds the request.
    pub(super) fn new(peer: &Arc<Peer>, image: &Image, key: ApiKey, needs: Needs, client: &str) -> Option<Arc<Self>> {
        if !Meter::is_needed(image.settings(), image.quotas()) {
            return None;
        }
        let authorizer = peer.authorizer();
        // What is served before a login is no user's, and a login that waited could miss its deadline.
        let user = (needs != Needs::Nothing).then_some(&*authorizer.identity().user);
        let meter = Meter::new(&peer.node.ledger, image.settings(), image.quotas(), key, user, client)?;
        Some(Arc::new(Self { peer: peer.clone(), meter }))
    }

    pub(super) fn pace(self: Arc<Self>, call: Call, request_bytes: usize) -> Call {
        let Call { pipelined, starting } = call;
        let starting = async move {
            self.meter.carry_over(&self.peer.node.ledger, &mut self.peer.holds.lock(), Instant::now());
            let delay = self.delay();
            if !delay.is_zero() {
                self.peer.leaving.run_until_cancelled(tokio::time::sleep(delay)).await;
            }
            self.charge(Usage::RequestBytes(request_bytes));
            let finishing = self.clone().timed(starting).await?;
            Ok(self.timed(finishing))
        };
        Call { pipelined, starting: starting.boxed() }
    }

    /// Charges for the response, and gives the delay that it is to report.
    pub(super) fn settle(&self, response_bytes: usize) -> Duration {
        self.charge(Usage::ResponseBytes(response_bytes));
        self.delay()
    }

    pub(super) fn fetch_bytes_max(&self) -> usize {
        self.meter.fetch_bytes_max(&self.peer.node.ledger, Instant::now())
    }

    fn delay(&self) -> Duration {
        self.meter.delay(*self.peer.holds.lock(), Instant::now())
    }

    fn charge(&self, usage: Usage) {
        self.meter.charge(&self.peer.node.ledger, &mut self.peer.holds.lock(), usage, Instant::now());
    }

    /// Charges the time for which `work` runs, but not for which it waits.
    fn timed<T: 'static>(self: Arc<Self>, mut work: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
        if !self.meter.counts_thread_time() {
            return work;
        }
        let polling = poll_fn(move |cx| {
            let start = Instant::now();
            let polled = work.poll_unpin(cx);
            self.charge(Usage::ThreadTime(start.elapsed()));
            polled
        });
        polling.boxed()
    }
}
