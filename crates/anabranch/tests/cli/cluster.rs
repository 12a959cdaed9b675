//! `cluster start-local`, and the commands that operate the cluster which it starts.

use std::net::{TcpListener, UdpSocket};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};

use crate::shell::{Running, Shell, column, until};

/// The first of nine free ports, below those that the system hands out.
///
/// They stay free while the socket is kept: the UDP port of the same number is their lock among test processes.
pub(crate) fn free_ports() -> (u16, UdpSocket) {
    let claim = |first: u16| {
        let lock = UdpSocket::bind(("127.0.0.1", first)).ok()?;
        (first..first + 9).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok()).then_some((first, lock))
    };
    (32_000..32_700).step_by(10).find_map(claim).expect("no ports are free")
}

/// Stops the nodes, also if the test fails.
struct Local(Option<Running>);

impl Drop for Local {
    fn drop(&mut self) {
        self.0.take().map(|running| running.stop(Signal::TERM));
    }
}

#[test]
fn a_local_cluster_is_operated_loses_two_nodes_recovers_and_stops_at_a_signal() {
    let (mut shell, (port, _lock)) = (Shell::start(), free_ports());
    // A stall hides a node for a moment, or leaves the cluster without a controller.
    shell.passing_errors = &["BROKER_NOT_AVAILABLE", "the change could not be confirmed"];
    let at = |line: &str| format!("{line} --brokers 127.0.0.1:{port} --admin 127.0.0.1:{}", port + 3);
    let early = shell.spawn(&at("cluster health --wait"));
    until(|| early.stderr().contains("waiting: cannot ask for the health"));
    let start = format!("cluster start-local --kafka-port {port} --admin-port {} --rpc-port {}", port + 3, port + 6);
    let mut command = shell.command(&format!("{start} --set storage.min.free.bytes=1048576"));
    let mut running = Running::start(command.stdout(Stdio::piped()));
    let (mut next_line, mut local) = (running.lines(), Local(Some(running)));
    assert_eq!(next_line(), "A cluster of 3 nodes is ready. Ctrl-C stops it.");
    let pid = |line: String| line.split_whitespace().skip_while(|word| *word != "Pid").nth(1)?.parse().ok();
    let pids = [(); 3].map(|()| pid(next_line()).and_then(Pid::from_raw).unwrap());
    assert!(shell.refusal(&format!("{start} --data-dir second")).contains("in use\n  help: stop the other broker"));

    early.wait().ok();
    shell.ok(&at("topic create orders --if-not-exists"));
    shell.feed(&at("topic produce orders"), "kept\n").ok();
    assert_eq!(shell.json(&at("cluster health --wait"))["all_nodes"], json!([0, 1, 2]));

    shell.ok(&at("cluster config set log.retention.ms -1"));
    shell.ok(&at("cluster config set log.retention.ms 60000000 --node 2"));
    // After a stall, a node is not listed for a moment.
    let value = |node: i32| {
        let ended = shell.run(&at(&format!("cluster config get log.retention.ms --node {node} --format json")));
        serde_json::from_slice::<Value>(&ended.stdout).unwrap_or_default()["value"].clone()
    };
    until(|| [value(1), value(2)] == ["-1", "60000000"]);
    until(|| shell.json(&at("cluster health --wait"))["differing_topic_defaults"] == json!(["retention.ms"]));
    shell.ok(&at("cluster config unset log.retention.ms --node 2"));
    until(|| value(2) == "-1");
    until(|| shell.ok(&at("cluster config list")).contains("DYNAMIC_DEFAULT_BROKER_CONFIG"));
    assert!(shell.refusal(&at("cluster config set num.partitions 3")).contains("num.partitions"));
    let ignored = shell.run(&at("cluster config set num.replica.fetchers 2"));
    assert!(ignored.code == Some(0) && ignored.stderr.contains("has no effect"), "{ignored:?}");

    assert_eq!(shell.json(&at("cluster maintenance enable 0"))[0]["partitions_led"], 0);
    assert_eq!(column(&shell.json(&at("cluster maintenance status")), "enabled"), json!([true, false, false]));
    shell.ok(&at("cluster maintenance enable 1"));
    // Node 2 leads all, unless a stall brings an election. Then another is left with what it cannot hand over.
    let is_stranded = |node: i32| {
        let ended = shell.run(&at(&format!("cluster maintenance enable {node}")));
        ended.code == Some(1) && ended.stderr.contains("every other node is down or in maintenance")
    };
    until(|| [2, 1, 0].into_iter().any(is_stranded));
    for node in [2, 1, 0] {
        assert_eq!(shell.json(&at(&format!("cluster maintenance disable {node}")))[0]["enabled"], false);
    }

    // A stall can hide a node, and the other two then have nothing to recover.
    until(|| {
        let ended = shell.run(&at("cluster recover --lost 1 --no-confirm"));
        ended.code == Some(1) && ended.stderr.contains("node 1 is alive")
    });
    pids[1..].iter().for_each(|&pid| kill_process(pid, Signal::KILL).unwrap());
    until(|| shell.run(&at("cluster recover --lost 1,2 --dry-run")).code == Some(0));
    until(|| {
        let ended = shell.run(&at("cluster health"));
        ended.code == Some(1) && ended.stderr.contains("anabranch cluster recover")
    });
    assert!(shell.refusal(&at("cluster recover --lost 1,2")).contains("add --no-confirm"));
    let recovered: Value = shell.json(&at("cluster recover --lost 1,2 --no-confirm"));
    let loss = json!({"topic": "orders", "partition": 0, "node_id": 0, "may_lose_from_offset": 1, "lost_whole": false});
    assert_eq!((&recovered["status"], &recovered["partitions"]), (&json!("recovered"), &json!([loss])));
    assert!(recovered["notes"][0].is_string(), "{recovered}");
    shell.feed(&at("topic produce orders"), "new\n").ok();
    assert_eq!(shell.values(&at("orders --offset :end")), "kept new");

    let ended = local.0.take().unwrap().stop(Signal::INT);
    assert!(ended.code == Some(0) && ended.stderr.contains("node 2 has ended"), "{ended:?}");
    assert!(test_kill_process(pids[0]).is_err());
}
