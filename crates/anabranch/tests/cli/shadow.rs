//! `anabranch shadow`.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shell::{Ended, Shell, column, until};

impl Shell {
    pub(crate) fn shadow(&self, arguments: &str) -> Ended {
        self.run(&format!("shadow {arguments} --admin {}", self.server.admin_addr()))
    }

    fn shadow_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.shadow(&format!("{arguments} --format json")).ok()).unwrap()
    }
}

fn generate(source: &Shell, shadow: &Shell) -> String {
    shadow.ok(&format!("shadow config generate --source {}", source.server.kafka_addr()))
}

pub(crate) fn link(source: &Shell, shadow: &Shell) {
    fs::write(shadow.path("link.yaml"), generate(source, shadow)).unwrap();
    shadow.shadow("create --config-file link.yaml").ok();
}

/// Waits until the link has caught up, and its first partition ends at `end`.
pub(crate) fn await_copy(shadow: &Shell, name: &str, end: i64) {
    until(|| {
        let status = shadow.shadow_json(&format!("status {name}"));
        status["topics"][0]["partitions"][0]["log_end_offset"] == end && status["lag_records"] == 0
    });
}

#[test]
fn a_link_is_tried_made_shown_changed_and_deleted() {
    let (source, shadow) = (Shell::with_topic(2, 3), Shell::start());
    let file = generate(&source, &shadow);
    fs::write(shadow.path("link.yaml"), &file).unwrap();
    assert!(shadow.refusal("shadow config generate --output link.yaml").contains("exists"));
    assert_eq!(
        shadow.shadow_json("create -c link.yaml --dry-run")["topics"],
        json!([{"name": "t", "partition_count": 2}])
    );
    assert_eq!(shadow.shadow_json("list"), json!([]));
    shadow.shadow("create -c link.yaml").ok();
    await_copy(&shadow, "dr", 3);
    assert_eq!(column(&shadow.shadow_json("list"), "topic_count"), json!([1]));
    let status = shadow.shadow("status dr --partitions").ok();
    assert!(status.contains("\nacls     PAUSED") && status.contains("\nt      1          0      3    3 "), "{status}");

    let described = shadow.shadow("describe dr").ok();
    fs::write(shadow.path("again.yaml"), described.replace("5s", "7s")).unwrap();
    shadow.shadow("update -c again.yaml").ok();
    assert_eq!(shadow.shadow("describe dr").ok(), described.replace("5s", "7s"));

    let mut watch = shadow.spawn(&format!("shadow status dr --watch -f json --admin {}", shadow.server.admin_addr()));
    let mut next_line = watch.lines();
    assert!(next_line().contains(r#""state":"ACTIVE""#));
    assert_eq!(shadow.shadow_json("pause dr")["state"], "PAUSED");
    until(|| next_line().contains("the link is paused"));
    watch.stop(Signal::INT).ok();
    assert_eq!(shadow.shadow_json("resume dr")["topics"][0]["state"], "ACTIVE");

    for asks in ["delete dr --force", "failover dr --all", "promote dr --topic t"] {
        assert!(shadow.shadow(asks).refusal().contains("add --no-confirm"));
    }
    assert!(shadow.shadow("failover dr --no-confirm").refusal().contains("--all"));
    assert!(shadow.shadow("delete dr --no-confirm").refusal().contains("still depend on the link"));
    assert_eq!(shadow.shadow_json("failover dr --all --dry-run")["topics"][0]["state"], "ACTIVE");
    shadow.shadow("delete dr --force --no-confirm").ok();
    shadow.feed("topic produce t", "new\n").ok();
    assert!(shadow.shadow("status dr").refusal().contains("there is no shadow link"));
}

#[test]
fn a_failback_shows_its_plan_asks_first_and_reports_what_it_stranded() {
    let (old, new) = (Shell::with_topic(2, 3), Shell::start());
    link(&old, &new);
    fs::write(old.path("back.yaml"), generate(&new, &old)).unwrap();
    fs::write(old.path("bad.yaml"), "nome: dr\n").unwrap();
    assert!(old.shadow("failback -c bad.yaml --dry-run").refusal().contains("line 1"));
    await_copy(&new, "dr", 3);
    assert!(old.shadow("failback -c back.yaml --no-confirm").refusal().contains("has not taken over"));
    new.shadow("failover dr --all --no-confirm").ok();
    old.feed(r"topic produce t -f %p,%v\n", "1,late\n1,later\n").ok();
    old.ok("topic create unlinked");

    let partitions = &old.shadow_json("failback -c back.yaml --dry-run")["topics"][0]["partitions"];
    assert_eq!(column(partitions, "stranded_records"), json!([0, 2]));
    let refusal = old.shadow("failback -c back.yaml").refusal();
    assert!(refusal.contains("unlinked stays as it is") && refusal.contains("add --no-confirm"), "{refusal}");
    assert_eq!(old.shadow_json("list"), json!([]));

    // The second time it only reports.
    for _ in 0..2 {
        let report = old.shadow("failback -c back.yaml --no-confirm").ok();
        let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains("t ACTIVE 2 t.stranded") && words.ends_with("t 1 3 5 2 false"), "{report}");
    }
    assert_eq!(old.values("t.stranded --offset :end"), "late later");
}

#[test]
fn a_file_is_read_as_windows_saves_it_and_its_faults_are_named() {
    let (source, shadow) = (Shell::with_topic(1, 1), Shell::start());
    let file = generate(&source, &shadow);
    let try_out = |bytes: &[u8]| {
        fs::write(shadow.path("link.yaml"), bytes).unwrap();
        shadow.shadow("create -c link.yaml --dry-run -f json")
    };
    let (expected, windows) = (try_out(file.as_bytes()).ok(), format!("\u{feff}{}", file.replace('\n', "\r\n")));
    assert_eq!(try_out(windows.as_bytes()).ok(), expected);
    assert_eq!(try_out(&Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))).ok(), expected);
    assert!(
        try_out(file.replace("name: \"dr", "name:\u{a0}\"dr").as_bytes()).refusal().contains("line 2 has a no-break")
    );
    assert!(try_out(b"name: caf\xe9").refusal().contains("save it as UTF-8"));
    assert!(try_out(file.replace("\nname:", "\nnome:").as_bytes()).refusal().contains("line 2"));

    // Each option that the file shows in a comment is a real one.
    let is_option = |line: &&str| !line.trim_start_matches([' ', '#']).starts_with(char::is_uppercase);
    let options: String = file.lines().filter(is_option).map(|line| line.replacen("# ", "", 1) + "\n").collect();
    assert!(try_out(options.as_bytes()).refusal().contains("ca_path"));
    let options = options.replace("enabled: true", "enabled: false").replace("  authentication_", "  # ");
    let refusal = try_out(options.replace("  scram_configuration", "# ").as_bytes()).refusal();
    assert!(refusal.contains("SECURITY_DISABLED") && refusal.contains("would have 1 problem"), "{refusal}");
}

#[test]
fn a_certificate_beside_the_file_is_sent_along_and_never_shown() {
    let (silent, shadow) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shell::start());
    let certificate = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert.pem();
    fs::create_dir(shadow.path("links")).unwrap();
    fs::write(shadow.path("links/ca.pem"), certificate).unwrap();
    let file = format!(
        "name: dr\nclient_options: {{bootstrap_servers: '{}', connection_timeout_ms: 10, \
         tls_settings: {{enabled: true, tls_file_settings: {{ca_path: ca.pem}}}}}}",
        silent.local_addr().unwrap()
    );
    fs::write(shadow.path("links/link.yaml"), file).unwrap();
    shadow.shadow("create -c links/link.yaml").ok();
    let settings = &shadow.shadow_json("describe dr")["config"]["client_options"]["tls_settings"];
    assert_eq!(settings["tls_pem_settings"]["ca"], "(hidden)");

    // That source never answers.
    assert!(shadow.shadow("failover dr --all --no-confirm").refusal().contains("the link has made no topics"));
    let status = shadow.shadow_json("status dr");
    assert_eq!(json!([status["state"], status["lag_records"], status["lag_seconds"]]), json!(["ACTIVE", null, null]));
}

#[test]
fn verify_warns_of_what_it_puts_down_to_compaction() {
    let [source, shadow] = ["log.cleaner.backoff.ms=10", "log.cleaner.enable=false"]
        .map(|setting| Shell::start_in(tempfile::tempdir().unwrap(), &[setting]));
    source.ok("topic create t -p 1 -c cleanup.policy=compact -c segment.ms=1 -c min.cleanable.dirty.ratio=0");
    source.feed("topic produce t --key k", "old\n").ok();
    link(&source, &shadow);
    await_copy(&shadow, "dr", 1);
    assert!(!shadow.shadow("verify dr").stderr.contains("compaction"));

    source.feed("topic produce t --key k", "new\n").ok();
    await_copy(&shadow, "dr", 2);
    until(|| source.values("t --offset :end") == "new");
    let ended = shadow.shadow("verify dr");
    assert!(ended.stderr.contains("warning: 1 record on one side only, put down to compaction"), "{}", ended.stderr);
    assert!(ended.ok().contains("EQUAL"));
}

#[test]
fn verify_fails_on_a_difference_and_when_it_cannot_read_the_source() {
    let (source, shadow) = (Shell::with_topic(2, 3), Shell::start());
    link(&source, &shadow);
    await_copy(&shadow, "dr", 3);
    assert_eq!(column(&shadow.shadow_json("verify dr"), "equal_records"), json!([3, 3]));
    assert!(shadow.shadow("verify dr --topic other").refusal().contains("no topic \"other\""));

    shadow.shadow("pause dr").ok();
    source.ok("topic delete t --no-confirm");
    assert!(shadow.shadow("verify dr").refusal().contains("the source has no such topic"));
    source.ok("topic create t -p 2");
    let ended = shadow.shadow("verify dr -f json");
    assert_eq!(column(&serde_json::from_slice(&ended.stdout).unwrap(), "result"), json!(["DIFFERENT", "DIFFERENT"]));
    assert!(ended.refusal().contains("t-1 differs at offset 0"));
}
