//! The admin API, as an HTTP client sees it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::harness::{PATIENCE, TestBroker, undisturbed};
use crate::metrics::scrape;
use crate::shadow_rig::says;

const SECURED: &[(&str, &str)] = &[("listeners", "SASL_PLAINTEXT://127.0.0.1:0"), ("bootstrap.user", "root:se:cret")];

/// The status, and the body if it is JSON. `request` is a method, a path and any body, with a space after each.
async fn send(broker: &TestBroker, headers: &str, request: &str) -> (u16, Value) {
    send_to(broker.broker.admin_addr(), headers, request).await
}

pub(crate) async fn send_to(address: std::net::SocketAddr, headers: &str, request: &str) -> (u16, Value) {
    let mut parts = request.splitn(3, ' ');
    let [method, path, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let request = format!("{method} {path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    timeout(PATIENCE, stream.read_to_string(&mut response)).await.expect("the admin API did not answer").unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("x-content-type-options: nosniff"), "{head}");
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

/// Asks again if a stall has timed a change out, which may then be made already.
pub(crate) async fn send_until_confirmed(address: std::net::SocketAddr, request: &str) -> (u16, Value) {
    undisturbed("the change is confirmed", async || {
        Some(send_to(address, "", request).await).filter(|(_, body)| !says(&body["message"], "could not be confirmed"))
    })
    .await
}

pub(crate) fn basic(login: &str) -> String {
    format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(login))
}

/// Each line is `request => status answer`. The answer is the whole body, or a refusal's code and its message's start.
async fn check(broker: &TestBroker, headers: &str, transcript: &str) {
    for line in transcript.trim().lines().map(str::trim) {
        let (request, expected) = line.split_once(" => ").unwrap();
        let (expected_status, expected) = expected.split_once(' ').unwrap_or((expected, "null"));
        let (status, body) = send(broker, headers, request).await;
        assert_eq!(status.to_string(), expected_status, "{line}: {body}");
        if status < 400 {
            assert_eq!(body, serde_json::from_str::<Value>(expected).unwrap(), "{line}");
        } else {
            let refusal = format!("{} {}", body["code"], body["message"].as_str().unwrap());
            assert!(refusal.starts_with(expected), "{line}: {body}");
        }
    }
}

#[tokio::test]
async fn roles_have_redpandas_bodies_and_errors_and_outlast_a_restart() {
    let broker = TestBroker::start().await;
    let spell = |text: &str| {
        text.replace('~', "/v1/security/roles")
            .replace("AL", r#"{"name":"al","principal_type":"User"}"#)
            .replace("BO", r#"{"name":"bo","principal_type":"User"}"#)
            .replace("OPS", r#"{"name":"al","principal_type":"Group"}"#)
    };
    let transcript = r#"
        GET ~ => 200 {"roles":[]}
        POST ~ {"role":"read"} => 201 {"role":"read"}
        POST ~ {"role":"read"} => 201 {"role":"read"}
        POST ~/read/members {"add":[OPS,AL,AL]} => 200 {"role":"read","added":[AL,OPS],"removed":[],"created":false}
        POST ~ {"role":"read"} => 409 40901 Role already exists
        POST ~/read/members {"add":[AL],"remove":[BO]} => 200 {"role":"read","added":[],"removed":[],"created":false}
        POST ~/read/members {"add":[BO],"remove":[AL]} => 200 {"role":"read","added":[BO],"removed":[AL],"created":false}
        POST ~/write/members {"add":[AL]} => 404 40401 Role not found
        POST ~/write/members?create=True {"add":[AL]} => 200 {"role":"write","added":[AL],"removed":[],"created":true}
        GET ~?filter=re => 200 {"roles":[{"name":"read"}]}
        GET ~?principal=al&filter= => 200 {"roles":[{"name":"write"}]}
        GET ~?principal=al&principal_type=Group => 200 {"roles":[{"name":"read"}]}
        DELETE ~/write?delete_acls=true => 204
        DELETE ~/write => 204
        GET ~/write => 404 40401 Role not found
        GET ~/write/members => 404 40401 Role not found
        POST ~ {"role":"<b>/\"é ?"} => 201 {"role":"<b>/\"é ?"}
        POST ~ {"role":""} => 400 40002 Invalid role name
        POST ~ {"role":"a\u001bb"} => 400 40002 Invalid role name
        POST ~ {"name":"x"} => 400 40001 Malformed request: missing field `role`
        POST ~ ["x"] => 400 40001 Malformed request: the body is not a JSON object
        POST ~/read/members {"add":[AL],"remove":[AL]} => 400 40004 Conflict
        POST ~/read/members {"delete":[BO]} => 400 40001 Malformed request: unknown field `delete`
        POST ~/read/members {"add":[AL,{"name":"","principal_type":"User"}]} => 400 40001 Malformed request: the name
        POST ~/read/members {"add":[{"name":"x","principal_type":"Role"}]} => 400 40001 Malformed request: unknown
        DELETE ~/read?delete_acls=yes => 400 40001 Malformed request: in the query
        GET ~/%ff => 400 400 Invalid
        PUT ~ => 405 405 this route does not take
        GET /v1/none => 404 404 there is no such route"#;
    check(&broker, "", &spell(transcript)).await;
    let kept = r#"
        GET ~ => 200 {"roles":[{"name":"<b>/\"é ?"},{"name":"read"}]}
        GET ~/%3Cb%3E%2F%22%C3%A9%20%3F => 200 {"name":"<b>/\"é ?","members":[]}
        GET ~/read => 200 {"name":"read","members":[BO,OPS]}
        GET ~/read/members => 200 {"members":[BO,OPS]}"#;
    check(&broker.restart().await, "", &spell(kept)).await;
}

#[tokio::test]
async fn users_have_redpandas_bodies_and_their_passwords_count() {
    let (broker, root) = (TestBroker::start_with(SECURED).await, basic("root:se:cret"));
    let spell = |text: &str| text.replace('~', "/v1/security/users").replace("SHA", r#""algorithm":"SCRAM-SHA"#);
    let status = async |login| send(&broker, &basic(login), "GET /v1/security/users").await.0;
    let transcript = r#"
        POST ~ {"username":"al","password":"first",SHA-256"} => 200
        POST ~ {"username":"al","password":"first",SHA-256"} => 200
        POST ~ {"username":"al","password":"first",SHA-512"} => 409 409 User already exists
        POST ~ {"username":"al","password":"other",SHA-256"} => 409 409 User already exists
        POST ~ {"username":"bo","password":"first",SHA-1"} => 400 400 the algorithm
        POST ~ {"username":"bo","password":"",SHA-256"} => 400 400
        POST ~ {"username":"","password":"first",SHA-256"} => 400 400
        POST ~ {"username":"bo",SHA-256"} => 400 400 missing field `password`
        PUT ~/bo {"password":"first",SHA-256"} => 404 404 User does not exist
        DELETE ~/bo => 200
        GET ~ => 200 ["al","root"]"#;
    check(&broker, &root, &spell(transcript)).await;
    // 403 says that the password was right.
    assert_eq!([status("al:first").await, status("al:other").await], [403, 401]);
    check(&broker, &root, &spell(r#"PUT ~/al {"username":"al","password":"other",SHA-512"} => 200"#)).await;
    assert_eq!([status("al:first").await, status("al:other").await], [401, 403]);
    check(&broker, &root, &spell("DELETE ~/al => 200\nGET ~ => 200 [\"root\"]")).await;
    assert_eq!(status("al:other").await, 401);
}

#[tokio::test]
async fn every_route_in_the_document_needs_a_superuser_but_readiness_and_metrics() {
    let (broker, root) = (TestBroker::start_with(SECURED).await, basic("root:se:cret"));
    let create = r#"POST /v1/security/users {"username":"al","password":"p","algorithm":"SCRAM-SHA-256"} => 200"#;
    check(&broker, &root, create).await;
    let (_, document) = send(&broker, &root, "GET /openapi.json").await;
    let mut open = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            if operation["security"] == json!([{}]) {
                assert_eq!(send(&broker, "", &request).await.0, 200);
                open.push(request);
                continue;
            }
            check(&broker, "", &format!("{request} => 401 401 this route needs a superuser's login")).await;
            check(&broker, &basic("al:p"), &format!("{request} => 403 403 \"al\" is not a superuser")).await;
        }
    }
    assert_eq!(open, ["GET /metrics", "GET /v1/status/ready"]);
    assert_eq!(document["paths"].as_object().unwrap().len(), 24);
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(document["components"]["schemas"][reference.split('"').next().unwrap()].is_object(), "{reference}");
    }

    for login in ["root:wrong", "nobody:se:cret", "root:"] {
        check(&broker, &basic(login), "GET /v1/brokers => 401 401 the user name or the password is wrong").await;
    }
    assert!(scrape(&broker).await.contains("\nanabranch_logins_failed_total 3\n"));
    for header in [basic("root"), root.replace("Basic", "Bearer"), "Authorization: Basic !\r\n".into()] {
        check(&broker, &header, "GET /v1/brokers => 401 401 this route needs").await;
    }
}

#[tokio::test]
async fn a_long_body_and_a_web_pages_request_change_nothing() {
    let broker = TestBroker::start().await;
    let create = r#"POST /v1/security/roles {"role":"r"}"#;
    let (status, _) = send(&broker, "", &format!("{create}{}", " ".repeat((1 << 20) - 11))).await;
    assert_eq!(status, 413);
    check(&broker, "Origin: null\r\n", &format!("{create} => 403 403 requests from web pages")).await;
    check(&broker, "", r#"GET /v1/security/roles => 200 {"roles":[]}"#).await;
}

#[tokio::test]
async fn the_one_broker_is_listed_and_healthy() {
    let broker = TestBroker::start_with(&[("node.id", "7"), ("broker.rack", "east")]).await;
    broker.connect().await.make_topic("t", &[]).await;
    let (_, all) = send(&broker, "", "GET /v1/brokers").await;
    for found in [&all[0], &send(&broker, "", "GET /v1/brokers/7").await.1] {
        assert_eq!((&found["node_id"], &found["rack"]), (&json!(7), &json!("east")));
        assert!(found["disk_space"][0]["free"].as_u64().unwrap() <= found["disk_space"][0]["total"].as_u64().unwrap());
    }
    check(&broker, "", "GET /v1/brokers/0 => 404 404 there is no broker 0\nGET /v1/brokers/x => 400 400 \"x\"").await;
    let healthy = json!({
        "is_healthy": true, "unhealthy_reasons": [], "controller_id": 7, "all_nodes": [7], "nodes_down": [],
        "leaderless_partitions": [], "under_replicated_partitions": [], "nodes_not_ready": [], "nodes_disk_full": [],
        "leaderless_count": 0, "under_replicated_count": 0, "cluster_version": 1, "differing_topic_defaults": [],
    });
    assert_eq!(send(&broker, "", "GET /v1/cluster/health_overview").await, (200, healthy));
}

#[tokio::test]
async fn a_lone_node_with_a_full_disk_is_not_healthy_however_often_it_is_asked() {
    let broker = TestBroker::start_with(&[("storage.min.free.bytes", "9000000000000000000")]).await;
    for _ in 0..3 {
        let (_, health) = send(&broker, "", "GET /v1/cluster/health_overview").await;
        let found = json!([health["is_healthy"], health["unhealthy_reasons"], health["nodes_disk_full"]]);
        assert_eq!(found, json!([false, ["nodes_disk_full"], [0]]));
    }
}

#[tokio::test]
async fn calls_and_refusals_are_audited_without_their_passwords() {
    let broker = TestBroker::start_with(&[SECURED[0], SECURED[1], ("audit_enabled", "true")]).await;
    let member = r#"{"name":"al","principal_type":"Group"}"#;
    for (login, request, status) in [
        (
            "root:se:cret",
            r#"POST /v1/security/users {"username":"al","password":"hunter2","algorithm":"SCRAM-SHA-256"}"#,
            200,
        ),
        ("root:se:cret", &*format!(r#"POST /v1/security/roles/r/members?create=true {{"add":[{member}]}}"#), 200),
        ("al:hunter2", "DELETE /v1/security/roles/r", 403),
        ("al:guessed", "GET /v1/brokers", 401),
    ] {
        assert_eq!(send(&broker, &basic(login), request).await.0, status);
    }
    let config = broker.config.set("listeners", "PLAINTEXT://127.0.0.1:0");
    let events = TestBroker { broker: broker.broker, config }.into_events().await;
    assert!(!json!(events).to_string().contains("hunter2"));
    let calls = events.iter().filter(|event| event["resources"][0]["type"] == "route");
    let summary = |it: &Value| {
        json!([it["actor"]["user"]["name"], it["status_id"], it["resources"][0]["name"], it["resources"][1]])
    };
    let expected = json!([
        ["root", 1, "/v1/security/users", {"type": "user", "name": "al", "data": {}}],
        ["root", 1, "/v1/security/roles/r/members?create=true", {"type": "group", "name": "al", "data": {"change": "add"}}],
        ["al", 2, "/v1/security/roles/r", null],
        ["al", 2, "/v1/brokers", null],
    ]);
    assert_eq!(calls.map(summary).collect::<Value>(), expected);
    let login = events.iter().find(|event| event["auth_protocol"] == "Basic").unwrap();
    assert_eq!([&login["service"]["name"], &login["dst_endpoint"]["svc_name"]], ["admin api"; 2]);
}
