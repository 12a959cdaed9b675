//! The audit log: who logged in, who was denied and who changed what, as OCSF events in an internal topic.
//!
//! An event is queued when a request is allowed or denied, which is before it takes effect, and a task writes the queue
//! to the topic.
//!
//! **Invariant:** unless the policy is `permit`, nothing that is audited is served without its event in the queue.

mod event;
mod forwarding;
mod queue;
mod subjects;
mod trail;
mod writer;

use std::net::SocketAddr;

use anabranch_protocol::ErrorCode;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

pub(crate) use self::event::{ADMIN_SERVICE, KAFKA_SERVICE, subject};
use self::event::{Activity, ApiCall, Caller};
pub(crate) use self::forwarding::add_services;
use self::queue::{Queue, Share};
pub(crate) use self::trail::Trail;
pub(crate) use self::writer::write_while;
use crate::access::Identity;
use crate::clock;
use crate::config::{EventType, FailurePolicy, Settings};
use crate::metadata::Image;

#[derive(Default)]
pub(crate) struct Audit {
    queue: Mutex<Queue>,
    queued: Notify,
    pub(crate) metrics: AuditMetrics,
}

#[derive(Default)]
pub(crate) struct AuditMetrics {
    pub(crate) written: Counter,
    /// Events that found no room, and whose requests were refused for it.
    pub(crate) rejected: Counter,
    /// Events that found no room, and whose requests went on.
    pub(crate) dropped: Counter,
}

/// An attempt to log in. It has no place for a secret.
pub(crate) struct Login<'a> {
    pub(crate) client: SocketAddr,
    pub(crate) service: &'static str,
    pub(crate) listener: &'a str,
    /// Such as `SCRAM-SHA-256`.
    pub(crate) method: &'a str,
    /// Who the client proved to be, or else claimed to be.
    pub(crate) user: Option<&'a str>,
    /// Why it failed, if it did.
    pub(crate) failure: Option<&'a str>,
}

/// A request to the admin API.
pub(crate) struct AdminCall<'a> {
    pub(crate) client: SocketAddr,
    /// Who the client proved to be, or else claimed to be.
    pub(crate) user: Option<&'a str>,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) allowed: bool,
    /// What its body names, without any secret.
    pub(crate) subjects: Vec<serde_json::Value>,
}

impl Audit {
    /// An error means that the login must be refused with it.
    pub(crate) fn login(&self, image: &Image, login: &Login) -> Result<(), ErrorCode> {
        let (settings, allowed) = (image.settings(), login.failure.is_none());
        let is_wanted = settings.audit_enabled && settings.audit_event_types.0.contains(&EventType::Authenticate);
        // Anyone can claim a name, so a failure is never excluded for it.
        if !is_wanted || (allowed && login.user.is_some_and(|user| excludes(settings, user))) {
            return Ok(());
        }
        let caller = caller(image, login.user, allowed, login.client, "");
        let event = event::login(settings.node_id, &caller, login);
        self.record(settings, vec![event], share(image, &caller, allowed), false)
    }

    /// Call it before the request takes effect. An error means that it must not.
    pub(crate) fn admin_call(&self, image: &Image, call: &AdminCall) -> Result<(), ErrorCode> {
        let (settings, allowed) = (image.settings(), call.allowed);
        let is_excluded = || call.user.is_some_and(|user| excludes(settings, user));
        let is_wanted = || !allowed || (settings.audit_event_types.0.contains(&EventType::Admin) && !is_excluded());
        if !settings.audit_enabled || !is_wanted() {
            return Ok(());
        }
        let caller = caller(image, call.user, allowed, call.client, "");
        let api_call = ApiCall {
            service: ADMIN_SERVICE,
            operation: call.method,
            activity: Activity::of_method(call.method),
            right: "superuser".into(),
            resource: ("route", call.path),
            allowed,
        };
        let events = event::api_call(settings.node_id, &caller, &api_call, &call.subjects);
        self.record(settings, events, share(image, &caller, allowed), false)
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queue.lock().bytes()
    }

    /// Queues all of `events` or none. With `merges`, one that is in the queue already is only counted.
    fn record(&self, settings: &Settings, events: Vec<String>, share: Share, merges: bool) -> Result<(), ErrorCode> {
        let (count, bytes_max) = (events.len() as u64, share.of(settings.audit_queue_bytes_max));
        if self.queue.lock().push(events, merges, bytes_max, clock::unix_ms()) {
            self.queued.notify_one();
            return Ok(());
        }
        let (counter, outcome) = match settings.audit_failure_policy {
            FailurePolicy::Reject => (&self.metrics.rejected, Err(ErrorCode::BROKER_NOT_AVAILABLE)),
            FailurePolicy::Permit => (&self.metrics.dropped, Ok(())),
        };
        // Ever more rarely, so that a flood of requests is not a flood of lines.
        let before = counter.inc_by(count);
        if before.checked_ilog2() != (before + count).checked_ilog2() {
            let (events, refused) = (before + count, outcome.is_err());
            tracing::error!(events, refused, "the audit queue has no room (audit_client_max_buffer_size)");
        }
        outcome
    }
}

fn excludes(settings: &Settings, user: &str) -> bool {
    settings.audit_excluded_principals.0.iter().any(|name| name.strip_prefix("User:").unwrap_or(name) == user)
}

fn caller<'a>(image: &Image, user: Option<&'a str>, proved: bool, address: SocketAddr, id: &'a str) -> Caller<'a> {
    let is_superuser = proved && user.is_some_and(|user| image.policy().is_superuser(&Identity::user(user)));
    Caller { user, is_superuser, address, client_id: id }
}

fn share(image: &Image, caller: &Caller, allowed: bool) -> Share {
    match (allowed, caller.is_superuser || !image.policy().is_enforced) {
        (false, _) => Share::Refused,
        (true, false) => Share::Ordinary,
        (true, true) => Share::Operator,
    }
}
