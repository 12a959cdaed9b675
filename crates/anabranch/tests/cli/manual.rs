//! Runs the examples of the manual's pages for look-up, and checks that each does what its page says.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::free_ports;
use crate::pages::{Guide, blocks, page, start};
use crate::server::{Server, serve};
use crate::shell::{Shell, until};

fn report(guide: &Guide, line: &str) -> Value {
    serde_json::from_str(&guide.execute(&format!("anabranch {line} --format json")).ok()).unwrap()
}

#[test]
fn each_way_to_start_a_broker_gives_its_settings() {
    let mut guide = Guide::open("configuration.md", &[]);
    fs::write(guide.home().join("server.properties"), "num.partitions=4\n").unwrap();
    for partitions in ["1", "6", "4"] {
        let _server = guide.serve("Starting a broker");
        assert_eq!(report(&guide, "cluster config get num.partitions")["value"], partitions);
    }
    // No client asks this one, since it would be sent on to the advertised host.
    let command = guide.take("Starting a broker");
    let server = start(guide.home(), &command);
    assert!(server.banner.concat().contains("broker.example.com:9092"), "{:?}", server.banner);
    guide.close();
}

#[test]
fn a_secured_node_serves_its_bootstrap_user_over_tls() {
    let mut guide = Guide::open("security.md", &[]);
    guide.pause_after(1);
    guide.run("A secured node");
    let server = guide.serve("A secured node");
    let (_, port) = server.kafka_addr().rsplit_once(':').unwrap();
    let create = guide.take("A secured node").replace(":9093", &format!(":{port}"));
    assert!(guide.execute(&create).ok().contains("orders"));
    guide.close();
}

#[test]
fn curl_makes_a_role_and_gives_it_a_member() {
    let settings = ["listeners=SASL_PLAINTEXT://127.0.0.1:0", "bootstrap.user=admin:change-me"];
    let secured = Shell::start_in(tempfile::tempdir().unwrap(), &settings);
    let mut guide = Guide::open("admin-api.md", &[("localhost", &secured)]);
    guide.run("# The admin API");
    let role = guide.execute("curl localhost:9644/v1/security/roles/readers").ok();
    let expected = json!({"name": "readers", "members": [{"name": "alice", "principal_type": "User"}]});
    assert_eq!(serde_json::from_str::<Value>(&role).unwrap(), expected);
    guide.close();
}

#[test]
fn the_audit_log_has_the_event_that_is_shown() {
    let mut guide = Guide::open("audit.md", &[]);
    let _server = guide.serve("# The audit log");
    guide.run_until("# The audit log", "\"class_uid\":6002");
    guide.execute("anabranch topic create orders -c retention.ms=86400000").ok();
    let shown: Value = serde_json::from_str(&blocks(&page("audit.md"), "json")).unwrap();
    let mut found = None;
    until(|| {
        let events = guide.execute("anabranch topic consume _redpanda.audit_log --offset :end").ok();
        let mut events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        found = events.find(|event| event["resources"] == shown["resources"]);
        found.is_some()
    });
    let mut event = found.unwrap();
    let varying = "/time /metadata/product/version /actor/user/name /actor/user/type_id /src_endpoint/ip \
                   /src_endpoint/port /src_endpoint/name";
    for field in varying.split(' ') {
        event.pointer_mut(field).unwrap().clone_from(shown.pointer(field).unwrap());
    }
    assert_eq!(event, shown);
    guide.close();
}

#[test]
fn the_compacted_topic_is_compacted() {
    let shell = Shell::start();
    let mut guide = Guide::open_with_default("compaction.md", &[("127.0.0.1", &shell)]);
    guide.run("# Compaction");
    let described = shell.ok("topic describe users");
    assert!(described.lines().any(|line| line.split_whitespace().take(2).eq(["cleanup.policy", "compact"])));
    guide.close();
}

#[test]
fn a_backup_restores_the_records_of_its_time() {
    let mut guide = Guide::open("backup.md", &[]);
    fs::create_dir(guide.home().join("backup")).unwrap();
    let append = |guide: &mut Guide, value: &str| {
        let mut server = Server::start(&mut serve(guide.home()));
        guide.set_default(&server);
        guide.execute(&format!("echo {value} | anabranch topic produce orders")).ok();
        let values = guide.execute("anabranch topic consume orders --offset :end").ok();
        assert!(server.stop(Signal::TERM).success());
        values
    };
    assert_eq!(append(&mut guide, "kept"), "kept\n");
    guide.run("Back up");
    assert_eq!(append(&mut guide, "lost"), "kept\nlost\n");
    guide.execute("mv anabranch-data away; cp -a backup/anabranch-* anabranch-data").ok();
    assert_eq!(append(&mut guide, "new"), "kept\nnew\n");
    guide.close();
}

#[test]
fn a_cluster_is_founded_grows_shrinks_and_recovers() {
    let (mut guide, (port, _lock)) = (Guide::open("clusters.md", &[]), free_ports());
    let (first, home) = (guide.take("Founding, joining and growing"), guide.home().to_owned());
    let node = |id: u16| {
        let rpc = |id: u16| format!("127.0.0.1:{}", port + id);
        let command = first.replace("--node-id 0", &format!("--node-id {id} --data-dir node-{id}"));
        let command = command.replace("--rpc-addr a:9744", &format!("--rpc-addr {}", rpc(id)));
        start(&home, &command.replace("a:9744", &rpc(0)).replace("b:9744", &rpc(1)).replace("c:9744", &rpc(2)))
    };
    // No seed is ready until all have started.
    let [a, b, c] =
        std::thread::scope(|scope| [0, 1, 2].map(|id| scope.spawn(move || node(id))).map(|it| it.join().unwrap()));
    let mut joined = node(3);
    guide.add_host("a", &a);
    guide.set_default(&a);

    guide.run_until("Health", "IS-HEALTHY");
    guide.run_until("Restarts, maintenance and upgrades", "systemctl restart");
    guide.run_until("Settings", "86400000");
    guide.run_until("Removing a node", "");
    assert!(joined.wait().success());
    until(|| report(&guide, "cluster health --wait")["all_nodes"] == json!([0, 1, 2]));
    drop((b, c));
    guide.run_until("Recovery after the loss of a majority", "");
    until(|| guide.execute("anabranch topic create orders --replicas 1 --if-not-exists").code == Some(0));
    guide.close();
}
