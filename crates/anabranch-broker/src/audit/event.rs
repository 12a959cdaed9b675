//! Events as JSON, in the classes of OCSF 1.0.
//!
//! **Invariant:** an event's size is bounded, whatever its request held.

use std::net::SocketAddr;

use anabranch_protocol::NodeId;
use anabranch_protocol::acl::Operation;
use serde_json::{Value, json};

use super::Login;
use super::queue::Entry;

pub(crate) const KAFKA_SERVICE: &str = "kafka rpc protocol";
pub(crate) const ADMIN_SERVICE: &str = "admin api";

const AUTHENTICATION: u32 = 3002;
const APPLICATION_LIFECYCLE: u32 = 6002;
const API_ACTIVITY: u32 = 6003;
const INFORMATIONAL: u8 = 1;
const LOGON: u32 = 1;
const OTHER: u8 = 99;

/// No name that the broker would keep is longer.
const TEXT_BYTES_MAX: usize = 4096;
/// A request with more subjects has several events.
const SUBJECTS_MAX: usize = 16;

pub(super) struct Caller<'a> {
    pub(super) user: Option<&'a str>,
    pub(super) is_superuser: bool,
    pub(super) address: SocketAddr,
    /// Empty if it gave none.
    pub(super) client_id: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Activity {
    Create = 1,
    Read = 2,
    Update = 3,
    Delete = 4,
}

impl Activity {
    pub(super) fn of_operation(operation: Operation) -> Self {
        match operation {
            Operation::Create => Self::Create,
            Operation::Read | Operation::Describe | Operation::DescribeConfigs => Self::Read,
            Operation::Delete => Self::Delete,
            _ => Self::Update,
        }
    }

    pub(super) fn of_method(method: &str) -> Self {
        match method {
            "POST" => Self::Create,
            "GET" | "HEAD" => Self::Read,
            "DELETE" => Self::Delete,
            _ => Self::Update,
        }
    }
}

/// One decision on a request.
pub(super) struct ApiCall<'a> {
    pub(super) service: &'static str,
    pub(super) operation: &'a str,
    pub(super) activity: Activity,
    /// What the caller had to have.
    pub(super) right: String,
    /// Its type and its name.
    pub(super) resource: (&'a str, &'a str),
    pub(super) allowed: bool,
}

/// Text that a client chose, cut to a limit.
pub(super) fn text(text: &str) -> Value {
    match text.len() {
        ..=TEXT_BYTES_MAX => text.into(),
        _ => format!("{}…", &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]).into(),
    }
}

/// Something that a request names beside the resource that it needs a right to.
pub(crate) fn subject(kind: &str, name: &str, data: Value) -> Value {
    json!({ "type": kind, "name": text(name), "data": data })
}

pub(super) fn api_call(node: NodeId, caller: &Caller, call: &ApiCall, subjects: &[Value]) -> Vec<String> {
    let mut event = decision(node, API_ACTIVITY, call.activity as u32, caller, call.service, call.allowed);
    let verdict = if call.allowed { "authorized" } else { "denied" };
    let authorization = json!({ "decision": verdict, "policy": { "name": call.right } });
    event["actor"] = json!({ "user": user(caller), "authorizations": [authorization] });
    event["api"] = json!({ "operation": text(call.operation), "service": { "name": call.service } });
    let resource = json!({ "type": call.resource.0, "name": text(call.resource.1) });
    let shares = subjects.chunks(SUBJECTS_MAX).chain(subjects.is_empty().then_some(subjects));
    let with_share = |subjects: &[Value]| {
        event["resources"] = std::iter::once(&resource).chain(subjects).cloned().collect();
        event.to_string()
    };
    shares.map(with_share).collect()
}

pub(super) fn login(node: NodeId, caller: &Caller, login: &Login) -> String {
    let mut event = decision(node, AUTHENTICATION, LOGON, caller, login.service, login.failure.is_none());
    event["user"] = user(caller);
    event["auth_protocol_id"] = OTHER.into();
    event["auth_protocol"] = text(login.method);
    event["service"] = json!({ "name": login.service });
    event["dst_endpoint"]["name"] = login.listener.into();
    if let Some(failure) = login.failure {
        event["status_detail"] = text(failure);
    }
    event.to_string()
}

/// Auditing began or ended on this node.
pub(super) fn lifecycle(node: NodeId, started: bool) -> String {
    const START: u32 = 3;
    const STOP: u32 = 4;
    let mut event = base(node, APPLICATION_LIFECYCLE, if started { START } else { STOP });
    event["app"] = event["metadata"]["product"].clone();
    event["app"]["feature"] = json!({ "name": "audit" });
    event.to_string()
}

/// The event with its times, as it is written.
pub(super) fn stamped(Entry { event, count, first_ms, last_ms }: &Entry) -> String {
    let fields = &event["{".len()..];
    match count {
        1 => format!(r#"{{"time":{first_ms},{fields}"#),
        _ => format!(r#"{{"time":{first_ms},"start_time":{first_ms},"end_time":{last_ms},"count":{count},{fields}"#),
    }
}

fn base(node: NodeId, class: u32, activity: u32) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let product =
        json!({ "name": "Anabranch", "vendor_name": "Anabranch", "version": version, "uid": node.to_string() });
    json!({
        "category_uid": class / 1000,
        "class_uid": class,
        "activity_id": activity,
        "type_uid": class * 100 + activity,
        "severity_id": INFORMATIONAL,
        "metadata": { "version": "1.0.0", "product": product },
    })
}

fn decision(node: NodeId, class: u32, activity: u32, caller: &Caller, service: &str, allowed: bool) -> Value {
    const SUCCESS: u8 = 1;
    const FAILURE: u8 = 2;
    let mut event = base(node, class, activity);
    event["status_id"] = if allowed { SUCCESS } else { FAILURE }.into();
    event["dst_endpoint"] = json!({ "svc_name": service });
    event["src_endpoint"] = json!({ "ip": caller.address.ip().to_canonical(), "port": caller.address.port() });
    if !caller.client_id.is_empty() {
        event["src_endpoint"]["name"] = text(caller.client_id);
    }
    event
}

fn user(caller: &Caller) -> Value {
    const UNKNOWN: u8 = 0;
    const USER: u8 = 1;
    const ADMIN: u8 = 2;
    match caller.user {
        Some(name) => json!({ "name": text(name), "type_id": if caller.is_superuser { ADMIN } else { USER } }),
        None => json!({ "name": "", "type_id": UNKNOWN }),
    }
}
