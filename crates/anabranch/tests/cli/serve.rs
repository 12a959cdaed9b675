//! Starting, refusing to start, and stopping.

use std::fs;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use tempfile::tempdir;

use crate::server::{Server, serve};

#[test]
fn it_says_where_it_listens_and_stops_cleanly_on_either_signal() {
    let dir = tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start(&mut serve(dir.path()));
        assert!(server.banner[3].starts_with("Try: ") && server.banner[3].contains(server.kafka_addr()));
        assert!(server.get("/v1/status/ready").starts_with("HTTP/1.1 200 "));
        assert!(dir.path().join("anabranch-data/anabranch.json").exists());

        let _idle_client = TcpStream::connect(server.kafka_addr()).unwrap();
        assert!(server.stop(signal).success(), "{}", server.log());
        assert!(!server.log().contains("WARN") && !server.log().contains("ERROR"), "{}", server.log());
    }
}

#[test]
fn a_data_directory_has_one_server_until_that_is_killed() {
    let dir = tempdir().unwrap();
    let mut first = Server::start(serve(dir.path()).args(["--data-dir", "d"]));
    assert_eq!(
        Server::refusal(serve(dir.path()).args(["--data-dir", "d"])),
        "error: cannot use the data directory d: another broker is using it\n  \
         help: stop the other broker, or choose another directory with --data-dir\n"
    );
    first.stop(Signal::KILL);
    Server::start(serve(dir.path()).args(["--data-dir", "d"]));
}

#[test]
fn an_address_in_use_is_named_with_the_flag_that_changes_it() {
    let (dir, taken) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--kafka-addr", "--admin-addr"] {
        assert_eq!(
            Server::refusal(serve(dir.path()).args([flag, &address])),
            format!(
                "error: cannot listen on {address}: the address is in use\n  \
                 help: stop the other broker, or choose another with {flag}\n"
            )
        );
    }
}

#[test]
fn an_address_of_another_machine_is_sent_to_advertised_listeners() {
    let dir = tempdir().unwrap();
    // It is reserved for documentation, so no machine has it.
    let refusal = Server::refusal(serve(dir.path()).args(["--kafka-addr", "192.0.2.1:0"]));
    assert!(refusal.contains("does not have that address") && refusal.contains("advertised.listeners"), "{refusal}");
}

#[test]
fn a_wrong_setting_stops_the_start_before_anything_is_written() {
    let dir = tempdir().unwrap();
    for (args, expected) in [
        (["--set", "num.partitons=2"], "unknown setting \"num.partitons\"\n  help: did you mean num.partitions?"),
        (["--seeds", "a:1"], "--seeds needs --rpc-addr, where the other nodes reach this one"),
        (["--config", "no\x1bne"], "cannot read no\\u{1b}ne: No such file or directory (os error 2)"),
    ] {
        assert_eq!(Server::refusal(serve(dir.path()).args(args)), format!("error: {expected}\n"));
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn the_json_log_has_the_error_that_ends_it_unless_the_log_is_off() {
    let dir = tempdir().unwrap();
    let args = ["--log-format", "json", "--set", "num.partitons=2"];
    let log = Server::log_of_refusal(serve(dir.path()).args(args));
    let line: serde_json::Value = serde_json::from_str(&log).unwrap();
    let expected = ["ERROR", "unknown setting \"num.partitons\"", "did you mean num.partitions?"];
    assert_eq!([&line["level"], &line["message"], &line["help"]], expected);
    let refusal = Server::refusal(serve(dir.path()).args(args).args(["--log-level", "off"]));
    assert!(refusal.starts_with("error: unknown setting"), "{refusal}");
}

#[test]
fn kafkas_file_starts_it_and_the_json_log_names_what_is_ignored() {
    let dir = tempdir().unwrap();
    let file = "process.roles=broker,controller\nnode.id=1\nlog.dirs=from-file\nlisteners=PLAINTEXT://127.0.0.1:0,\\\n  \
                CONTROLLER://127.0.0.1:0\ncontroller.listener.names=CONTROLLER\nnum.io.threads=8\n";
    fs::write(dir.path().join("server.properties"), file).unwrap();
    let mut command = serve(dir.path());
    command.args(["--config", "server.properties", "--node-id", "3"]).env_remove("ANABRANCH_KAFKA_ADDR");
    command.envs([("ANABRANCH_NODE_ID", "2"), ("ANABRANCH_PORT", "tcp://x"), ("ANABRANCH_LOG_FORMAT", "json")]);
    let mut server = Server::start(&mut command);
    assert!(server.stop(Signal::TERM).success());

    assert!(fs::read_to_string(dir.path().join("from-file/anabranch.json")).unwrap().contains("\"node_id\": 3"));
    let lines: Vec<serde_json::Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let field = |name| lines.iter().filter_map(|line| line[name].as_str()).collect::<Vec<_>>();
    assert_eq!(field("settings"), [r#"["num.io.threads", "process.roles"]"#]);
    assert_eq!(field("variables"), [r#"["ANABRANCH_PORT"]"#]);
}

#[cfg(target_os = "linux")]
#[test]
fn more_connections_than_open_files_leave_some_for_the_broker_itself() {
    use rustix::process::{Resource, Rlimit, prlimit};

    use crate::shell::{Shell, until};

    let shell = Shell::start();
    let server = &shell.server;
    prlimit(Some(server.pid()), Resource::Nofile, Rlimit { current: Some(200), maximum: Some(200) }).unwrap();
    let idle = Vec::from_iter((0..220).map(|_| TcpStream::connect(server.kafka_addr()).unwrap()));
    until(|| server.log().contains("raise `ulimit -n`"));
    assert!(server.get("/v1/status/ready").starts_with("HTTP/1.1 200 "));
    drop(idle);
    until(|| shell.run("topic list").code == Some(0));
    assert!(!server.log().contains("Too many open files"), "{}", server.log());
}
