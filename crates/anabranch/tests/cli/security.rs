//! Users, ACLs, roles and quotas, on a broker that asks for logins.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anabranch_client::admin::RoleMember;
use anabranch_client::{Client, ErrorCode, Sasl};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::server::WAIT_MAX;
use crate::shell::{Ended, Shell, column};

const SECURED: [&str; 2] = ["listeners=SASL_PLAINTEXT://127.0.0.1:0", "bootstrap.user=root:secret"];
const ROOT: &str = "-X security.protocol=SASL_PLAINTEXT -X sasl.username=root -X sasl.password=secret";

impl Shell {
    fn secured() -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), &SECURED)
    }

    /// As the superuser, with both addresses.
    fn root(&self, line: &str) -> Ended {
        self.run(&format!("{line} {ROOT} -b {} --admin {}", self.server.kafka_addr(), self.server.admin_addr()))
    }

    fn root_json(&self, line: &str) -> Value {
        serde_json::from_str(&self.root(&format!("{line} -f json")).ok()).unwrap()
    }

    fn logs_in(&self, user: &str, password: &str, mechanism: &str) -> bool {
        let login = ROOT.replace("root", user).replace("secret", password);
        self.run(&format!("topic list {login} -X sasl.mechanism=SCRAM-SHA-{mechanism}")).code == Some(0)
    }
}

/// Sends one frame, and gives the one that answers it. Neither has its length.
fn exchange(stream: &mut TcpStream, frame: &[u8]) -> Vec<u8> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).unwrap();
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut answer).unwrap();
    answer
}

/// A connection on which the superuser has logged in, by hand.
fn raw_connection(shell: &Shell) -> TcpStream {
    let mut stream = TcpStream::connect(shell.server.kafka_addr()).unwrap();
    stream.set_read_timeout(Some(WAIT_MAX)).unwrap();
    for request in [&b"\0\x11\0\x01\0\0\0\0\0\0\0\x05PLAIN"[..], b"\0\x24\0\0\0\0\0\0\0\0\0\0\0\x0c\0root\0secret"] {
        assert_eq!(exchange(&mut stream, request)[4..6], [0, 0]);
    }
    stream
}

#[test]
fn the_command_that_a_secured_node_suggests_lacks_only_the_login() {
    let shell = Shell::secured();
    let line = shell.server.banner[3].strip_prefix("Try: anabranch ").unwrap();
    assert!(!line.contains("secret"), "{line}");
    shell.ok(&line.replace("=NAME", "=root").replace("=PASSWORD", "=secret"));
    assert!(shell.refusal("topic list").contains("needs -X security.protocol"));
}

#[test]
fn a_salt_does_not_tell_a_new_user_from_an_unknown_one() {
    let shell = Shell::secured();
    shell.root("security user create al -p pw").ok();
    for user in ["al", "no"] {
        let mut stream = TcpStream::connect(shell.server.kafka_addr()).unwrap();
        stream.set_read_timeout(Some(WAIT_MAX)).unwrap();
        exchange(&mut stream, b"\0\x11\0\0\0\0\0\0\0\0\0\x0dSCRAM-SHA-256");
        let challenge = String::from_utf8(exchange(&mut stream, format!("n,,n={user},r=x").as_bytes())).unwrap();
        let salt = challenge.split_once(",s=").unwrap().1.strip_suffix(",i=4096").unwrap();
        let salt = BASE64_STANDARD.decode(salt).unwrap();
        let is_digit = |byte: &u8| byte.is_ascii_digit() || byte.is_ascii_lowercase();
        assert!((18..=26).contains(&salt.len()) && salt.iter().all(is_digit), "{challenge}");
    }
}

#[tokio::test]
async fn a_role_gives_and_takes_rights_on_a_live_connection_and_all_outlasts_a_kill() {
    let shell = Shell::secured();
    shell.root("topic create orders").ok();
    shell.root("security user create al -p pw").ok();
    shell.root("security role create readers").ok();
    shell.root("security role create idle").ok();
    shell.root("security acl create --allow-role readers --operation describe --topic orders --cluster").ok();

    let connect = async |shell: &Shell| {
        let builder = Client::builder().bootstrap(shell.server.kafka_addr()).sasl(Sasl::scram_sha_256("al", "pw"));
        builder.connect().await.unwrap()
    };
    let client = connect(&shell).await;
    let admin = client.admin();
    let refusals = async || {
        let topic = admin.describe_topic("orders").await.err().and_then(|error| error.code());
        (topic, admin.describe_roles(&[]).await.err().and_then(|error| error.code()))
    };
    let refused = (Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED), Some(ErrorCode(31)));
    assert_eq!(refusals().await, refused);
    let connections = client.counters().connections;
    shell.root("security role assign readers --principal al --group ops").ok();
    assert_eq!(refusals().await, (None, None));
    shell.root("security role unassign readers --principal User:al").ok();
    assert_eq!(refusals().await, refused);
    assert_eq!(client.counters().connections, connections);
    let metrics = shell.server.get("/metrics");
    for (series, value) in [("requests_total", 3), ("request_errors_total", 2), ("request_duration_seconds_count", 3)] {
        let line = format!("\nanabranch_{series}{{api=\"DescribeRedpandaRoles\"}} {value}\n");
        assert!(metrics.contains(&line), "{line} is not in {metrics}");
    }

    shell.root("security role assign readers --principal al").ok();
    let shell = shell.restart(&SECURED);
    let admin = connect(&shell).await.admin();
    admin.describe_topic("orders").await.unwrap();
    let names = async |filters| -> Vec<_> {
        admin.describe_roles(filters).await.unwrap().into_iter().map(|role| role.name).collect()
    };
    assert_eq!(names(&[]).await, ["idle", "readers"]);
    assert_eq!(names(&["idle", "read", "idle"]).await, ["idle"]);
    let members = admin.describe_roles(&["readers"]).await.unwrap().remove(0).members;
    assert_eq!(members, [RoleMember::User("al".into()), RoleMember::Group("ops".into())]);

    // Key 15000, version 0, correlation id 7, no client id, no tags; null for the filters, no tags.
    let answer = exchange(&mut raw_connection(&shell), b"\x3a\x98\0\0\0\0\0\x07\xff\xff\0\0\0");
    let expected: [&[u8]; 7] = [
        b"\0\0\0\x07\0",            // The correlation id, no tags.
        b"\0\0\0\0\0\0\0",          // No throttling, no error, a null message.
        b"\x03",                    // Two roles.
        b"\x05idle\x01\0",          // No members, no tags.
        b"\x08readers\x03",         // Two members.
        b"\0\x03al\0\x01\x04ops\0", // A user and a group, with no tags.
        b"\0\0",                    // No tags for the role or the response.
    ];
    assert_eq!(answer, expected.concat());

    shell.root("security role delete readers --no-confirm").ok();
    assert_eq!(admin.describe_topic("orders").await.unwrap_err().code(), refused.0);
    assert_eq!(shell.root_json("security acl list"), json!([]));
}

#[test]
fn users_are_managed_alike_over_kafkas_protocol_and_the_admin_api() {
    let shell = Shell::secured();
    for way in [format!("-b {}", shell.server.kafka_addr()), format!("--admin {}", shell.server.admin_addr())] {
        let user = |line: &str, input: &str| shell.feed(&format!("security user {line} {ROOT} {way}"), input);
        user("create a/l", "\u{feff}hunter1\r\nignored\n").ok();
        assert!(shell.logs_in("a/l", "hunter1", "256"));
        assert!(user("create a/l -p other", "").refusal().contains("already exists"));
        assert!(user("create bo", "\n").refusal().contains("the password is empty"));
        assert!(user("update bo -p x --mechanism scram-sha-256", "").refusal().contains("does not exist"));

        user("update a/l --new-password -hunter2 --mechanism scram-sha-512", "").ok();
        assert!(shell.logs_in("a/l", "-hunter2", "512") && !shell.logs_in("a/l", "hunter1", "256"));
        let listed = serde_json::from_str(&user("list -f json", "").ok()).unwrap();
        assert_eq!(column(&listed, "user"), json!(["a/l", "root"]));
        shell.root("security user update a/l -p hunter3").ok();
        assert_eq!(shell.root_json("security user list")[0]["mechanisms"], json!(["SCRAM-SHA-512"]));

        assert!(user("delete a/l", "").refusal().contains("--no-confirm"));
        assert!(shell.logs_in("a/l", "hunter3", "512"));
        assert_eq!(user("delete a/l --no-confirm", "").stderr, "");
        assert!(!shell.logs_in("a/l", "hunter3", "512"));
        assert_eq!(user("delete a/l --no-confirm", "").stderr, "warning: there was no user \"a/l\"\n");
    }
    assert!(["hunter1", "hunter2", "hunter3", "secret"].iter().all(|password| !shell.server.log().contains(password)));
}

#[test]
fn roles_read_alike_both_ways_and_their_names_stay_text() {
    let shell = Shell::secured();
    let odd = "é/?&\u{202e}";
    for role in ["ops", odd] {
        shell.root(&format!("security role create {role}")).ok();
    }
    shell.root("security role assign ops --principal al").ok();
    let assigned = shell.root_json("security role assign ops --principal al,Group:dev --principal CN=bo,O=x");
    assert_eq!(column(&assigned, "status"), json!(["UNCHANGED", "OK", "OK"]));
    shell.root(&format!("security role assign {odd} --principal \"a,b\"")).ok();
    shell.root("security acl create --deny-role ops --operation write --topic *").ok();

    for way in [format!("-b {}", shell.server.kafka_addr()), format!("--admin {}", shell.server.admin_addr())] {
        let role = |line: &str| shell.json(&format!("security role {line} {ROOT} {way}"));
        assert_eq!(column(&role("list"), "role"), json!(["ops", odd]));
        assert_eq!(role("list --prefix é/?&"), json!([{"role": odd}]));
        assert_eq!(role("list --principal Group:dev"), json!([{"role": "ops"}]));
        assert_eq!(role("list --principal dev"), json!([]));
        assert_eq!(column(&role("describe ops")[0]["members"], "name"), json!(["CN=bo,O=x", "al", "dev"]));
        assert_eq!(
            role(&format!("describe {odd} -m")),
            json!([{"role": odd, "members": [{"name": "a,b", "principal_type": "User"}]}])
        );
        assert!(shell.refusal(&format!("security role describe none {ROOT} {way}")).contains("Role not found"));
    }
    assert_eq!(shell.root_json("security role describe ops -p")[0]["permissions"][0]["permission"], "DENY");
    assert_eq!(shell.root("security role list").ok(), "ROLE\nops\né/?&\\u{202e}\n");
    for (line, expected) in [
        ("create ops", "Role already exists"),
        ("create a\x1b[2J", r#"no control characters, unlike "a\u{1b}[2J""#),
        ("assign none --principal al", "Role not found"),
        ("assign ops --principal RedpandaRole:x", "cannot be a member"),
        ("delete none --no-confirm", "Role not found"),
        ("delete ops", "which has 3 members, and its ACLs; add --no-confirm"),
    ] {
        let refusal = shell.root(&format!("security role {line}")).refusal();
        assert!(refusal.contains(expected), "{line}: {refusal}");
    }
}

#[test]
fn acl_flags_stand_for_every_combination() {
    let shell = Shell::secured();
    let acls = |line: &str| -> Vec<String> {
        let text = shell.root(&format!("security acl {line}")).ok();
        text.lines().skip(1).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    assert_eq!(acls("create --allow-principal al,* --operation read,write --topic pay.eu --group g").len(), 8);
    let denial = "Group:dev 10.0.0.0/8 TOPIC pay. PREFIXED DESCRIBE_CONFIGS DENY";
    let flags = "--deny-principal Group:dev --deny-host 10.0.0.0/8 --operation describe-configs --topic pay.";
    assert_eq!(acls(&format!("create {flags} --resource-pattern-type prefixed")), [denial]);
    for (line, expected) in [
        ("--operation read --topic t", "say whom it is for"),
        ("--allow-principal bo --deny-host 10.0.0.1 --operation read --topic t", "say whom it is for"),
        ("--allow-principal bo --operation read", "say what it is about"),
        ("--allow-principal bo --operation read,any --topic t", "say what it allows"),
        ("--allow-principal bo, --operation read --topic t", "is empty"),
        ("--allow-principal bo --operation reed --topic t", "\"reed\" is not one of"),
        ("--allow-principal bo --operation read --topic t --resource-pattern-type match", "literal or prefixed"),
        ("--allow-principal bo --operation read --topic t --allow-host 10/x", "is not a network"),
    ] {
        let refusal = shell.root(&format!("security acl create {line}")).refusal();
        assert!(refusal.contains(expected), "{line}: {refusal}");
    }
    assert_eq!(acls("list").len(), 9);
    assert_eq!(acls("list --topic pay.eu").len(), 4);
    assert_eq!(acls("list --topic pay.eu --resource-pattern-type match").len(), 5);
    assert_eq!(acls("list --deny-host 10.0.0.0/8"), [denial]);
    assert_eq!(acls("list --allow-principal * --group g --operation read"), ["User:* * GROUP g LITERAL READ ALLOW"]);

    assert_eq!(acls("delete --allow-principal al --dry-run").len(), 4);
    assert!(shell.root("security acl delete --allow-principal al").refusal().contains("delete 4 ACLs"));
    assert_eq!(acls("delete --allow-principal al --operation write --no-confirm").len(), 2);
    assert_eq!(acls("list").len(), 7);
}

#[test]
fn quotas_are_set_shown_and_lifted() {
    let shell = Shell::start();
    shell.ok("cluster quotas alter --name user=al --default client-id --add producer_byte_rate=1e6");
    shell.ok("cluster quotas alter --name client-id=c --add consumer_byte_rate=2000,request_percentage=12.5");
    shell.ok("cluster quotas alter --name client-id=c --delete consumer_byte_rate");
    shell.ok("cluster quotas alter --name user=bo --add producer_byte_rate=1 --dry");
    for (line, expected) in [
        ("--add producer_byte_rate=1", "say whose"),
        ("--name user=a --default user --add producer_byte_rate=1", "more than once"),
        ("--name user=a,client-id=b --add producer_byte_rate=1", "a --name of its own"),
        ("--name user=a --add producer_byte_rate=NaN", "not a number"),
        ("--name user=a --add speed=1 --dry", "INVALID_REQUEST"),
    ] {
        let refusal = shell.refusal(&format!("cluster quotas alter {line}"));
        assert!(refusal.contains(expected), "{line}: {refusal}");
    }
    let both = json!({"entity": ["client-id", "user=al"], "key": "producer_byte_rate", "value": 1_000_000});
    let client = json!({"entity": ["client-id=c"], "key": "request_percentage", "value": 12.5});
    assert_eq!(shell.json("cluster quotas describe"), json!([both, client]));
    assert_eq!(shell.json("cluster quotas describe --name user=al"), json!([both]));
    assert_eq!(shell.json("cluster quotas describe --any client-id --strict"), json!([client]));
}

#[test]
fn a_login_goes_only_to_the_admin_address_that_was_chosen() {
    let shell = Shell::secured();
    let (brokers, admin) = (shell.server.kafka_addr(), shell.server.admin_addr());
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let other_address = other.local_addr().unwrap();
    shell.ok(&format!("profile create other --brokers {other_address} --admin {other_address}"));
    for line in ["", &format!(" -b {brokers}"), &format!(" --profile other -b {brokers}")] {
        assert!(shell.refusal(&format!("security role create r {ROOT}{line}")).contains("name it with --admin"));
    }
    assert!(shell.refusal(&format!("security role create r --admin {admin}")).contains("add -X sasl.username"));

    let redirection = format!("HTTP/1.1 307 Temporary Redirect\r\nLocation: http://{admin}/v1/security/roles\r\n\r\n");
    let heard = std::thread::spawn(move || {
        let (mut stream, _) = other.accept().unwrap();
        let mut request = Vec::new();
        BufReader::new(&stream).read_until(b'}', &mut request).unwrap();
        stream.write_all(redirection.as_bytes()).unwrap();
        String::from_utf8(request).unwrap()
    });
    assert!(shell.refusal(&format!("security role create chosen {ROOT} --profile other")).contains("answered 307"));
    assert!(heard.join().unwrap().ends_with(r#"{"role":"chosen"}"#));
    assert_eq!(shell.root_json("security role list"), json!([]));
}

#[test]
fn the_admin_api_is_reached_over_tls_when_its_certificate_is_trusted() {
    let home = tempfile::tempdir().unwrap();
    for name in ["admin", "stranger"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(home.path().join(name), made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
    }
    let shell = Shell::start_in(home, &[SECURED[0], SECURED[1], "admin.ssl.keystore.location=admin"]);
    assert!(shell.server.banner[2].contains("https://"));
    let admin = shell.server.admin_addr();
    let create = |rest: &str| shell.run(&format!("security role create r {ROOT} --admin {rest}"));
    assert!(create(admin).refusal().contains("write --admin https://"));
    assert!(create(&format!("https://{admin} -X ssl.ca.location=stranger")).refusal().contains("TLS with"));
    assert_eq!(shell.json(&format!("security role list {ROOT}")), json!([]));
    create(&format!("https://{admin} -X ssl.ca.location=admin")).ok();
    create(&format!("{admin} -X ssl.ca.location=admin")).ok();
    assert_eq!(shell.json(&format!("security role list {ROOT}")), json!([{"role": "r"}]));
}
