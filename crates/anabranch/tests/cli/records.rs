//! Producing and consuming.

use std::io::Write;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shell::{Running, Shell, time_of, until};

#[test]
fn the_command_that_serve_suggests_works() {
    let shell = Shell::start();
    let line = shell.server.banner[3].strip_prefix("Try: ").unwrap();
    assert_eq!(line.matches(&format!(" -b {}", shell.server.kafka_addr())).count(), 2);
    let script = format!(r#"anabranch() {{ "$PROGRAM" "$@"; }}; {line}"#);
    let mut sh = Command::new("/bin/sh");
    let output = sh.args(["-c", &script]).env_clear().env("PROGRAM", env!("CARGO_BIN_EXE_anabranch")).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"hello\n"[..]), "{output:?}");
}

#[test]
fn lines_arrive_whole_and_in_order_however_they_end() {
    let shell = Shell::start();
    let ended = shell.feed("topic produce t -z zstd", b"\xef\xbb\xbfa\r\n\r\n\xff\x1b\nlast");
    assert_eq!((ended.code, &*ended.stdout, &*ended.stderr), (Some(0), &b""[..], "Produced 4 records to t.\n"));
    assert_eq!(shell.run("topic consume t -o :end").stdout, b"a\n\n\xff\x1b\nlast\n");

    let many: String = (0..30_000).map(|n| format!("{n}\n")).collect();
    shell.feed("topic produce many", &many).ok();
    assert!(shell.ok("topic consume many -o :end") == many);
}

#[test]
fn json_lines_copy_a_topic_exactly() {
    let shell = Shell::start();
    shell.ok("topic create from to -p 2");
    let headers = json!([{"key": "h", "value": null}, {"key": "h", "value": {"base64": "/w=="}}]);
    let time = jiff::Timestamp::now().as_millisecond() - 5000;
    let record = |topic: &str, offset: i64, key: Value, value: Value| {
        json!({
            "topic": topic, "partition": 1, "offset": offset, "timestamp": time,
            "key": key, "value": value, "headers": headers,
        })
    };
    let records =
        |topic| [record(topic, 0, json!({"base64": "AP8="}), json!("é\n")), record(topic, 1, json!(""), json!(null))];
    shell.feed("topic produce from -f json", records("x").map(|it| format!("{it}\n")).concat()).ok();
    let printed = shell.ok("topic consume from -o :end --format json");
    assert!(printed.starts_with(r#"{"topic":"from","partition":1,"offset":0,"timestamp":"#), "{printed}");

    let receipts = shell.feed(r"topic produce to -f json -o %t/%p/%o\n", printed).ok();
    assert_eq!(receipts, "to/1/0\nto/1/1\n");
    let copy = shell.ok("topic consume to -o :end --format json");
    assert_eq!(copy.lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>(), records("to"));
}

#[test]
fn flags_add_keys_headers_and_tombstones() {
    let shell = Shell::with_topic(3, 0);
    shell.feed("topic produce t -k k -H a=1:2 -H b:3 -p 2 -Z", "x\n\n").ok();
    assert_eq!(shell.values(r"t -o :end -f %i:%p:%k:%V:%h{%k/%v,}\n"), "1:2:k:1:a/1:2,b/3, 2:2:k:-1:a/1:2,b/3,");
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_kept() {
    let shell = Shell::with_topic(1, 0);
    let refusal =
        shell.feed("topic produce t -f json", "{\"value\":\"a\"}\n\n{\"value\":\n{\"value\":\"b\"}\n").refusal();
    assert!(refusal.starts_with("error: cannot read line 3: "), "{refusal}");
    assert!(refusal.ends_with("help: produced 1 record; nothing from line 2 on was sent\n"), "{refusal}");
    let refusal = shell.feed("topic produce t", format!("c\n{}\nd\n", "x".repeat(2 << 20))).refusal();
    assert!(refusal.starts_with("error: line 2: the record takes "), "{refusal}");
    assert_eq!(shell.values("t -o :end"), "a c");
}

#[test]
fn a_record_that_the_broker_refuses_is_named() {
    let shell = Shell::start();
    shell.ok("topic create t -c max.message.bytes=1000");
    let refusal = shell.feed("topic produce t", format!("a\n{}\n", "x".repeat(2000))).refusal();
    assert!(refusal.starts_with("error: line 2: ") && refusal.contains("MESSAGE_TOO_LARGE"), "{refusal}");
    assert!(refusal.contains("produced 1 record; 1 line went unacknowledged: 2"), "{refusal}");
    assert_eq!(shell.values("t -o :end"), "a");
}

#[test]
fn a_line_is_sent_without_waiting_for_the_next_and_a_signal_gives_an_account() {
    let shell = Shell::with_topic(1, 0);
    let mut producer = shell.spawn("topic produce t -o text");
    producer.child.stdin.as_ref().unwrap().write_all(b"a\nunfinis").unwrap();
    assert_eq!(producer.lines()(), "Produced to partition 0 at offset 0.");
    let refusal = producer.stop(Signal::INT).refusal();
    assert_eq!(refusal, "error: interrupted\n  help: produced 1 record; nothing from line 2 on was sent\n");
}

#[test]
fn every_form_of_offset() {
    let shell = Shell::with_topic(2, 6);
    shell.ok("topic trim-prefix t -o 1 --no-confirm");
    for (arguments, expected) in [
        ("--num 2", "1 2"),
        ("-o start -n 1", "1"),
        ("-o 4 -n 2", "4 5"),
        ("-o :end", "1 2 3 4 5"),
        ("-o 2:4", "2 3"),
        ("-o 0:3", "1 2"),
        ("-o 9:end", ""),
        ("-o end:end", ""),
        ("-o -2:end", "4 5"),
        ("-o -9:2", "1"),
        ("-o +3:end", "4 5"),
        (&format!("-o @{} -n 1", time_of(3) - 1), "3"),
        (&format!("-o @{}:2s", time_of(2) / 1000), "2 3"),
        ("-o @2023-11-14T22:13:24Z:end", "4 5"),
        ("-o @-1h:end", ""),
    ] {
        assert_eq!(shell.values(&format!("t -p 1 {arguments}")), expected, "{arguments}");
    }
    assert_eq!(shell.values("^t$ -o -1:end"), "5 5");
    assert_eq!(shell.refusal("topic consume t -p 2"), "error: topic \"t\" has no partition 2: it has 2\n");
}

#[test]
fn a_topic_error_is_one_line_and_consuming_goes_on() {
    let shell = Shell::with_topic(1, 3);
    let mut consumer = shell.spawn("topic consume t late ^no- -o end -n 2 -f json -X metadata.max.age.ms=100");
    let mut lines = consumer.lines();
    until(|| consumer.stderr().lines().count() == 2);
    for topic in ["t", "late"] {
        shell.feed(&format!("topic produce {topic}"), "new").ok();
        let record: Value = lines().parse().unwrap();
        assert_eq!((&record["topic"], &record["value"]), (&json!(topic), &json!("new")));
    }
    let ended = consumer.wait();
    let mut errors: Vec<_> = ended.stderr.lines().collect();
    errors.sort_unstable();
    assert_eq!(errors, [r#"{"topic":"^no-","error":"UNKNOWN_TOPIC"}"#, r#"{"topic":"late","error":"UNKNOWN_TOPIC"}"#]);
    ended.ok();
    assert_eq!(shell.refusal("topic consume absent -o :end"), "warning: no topic matches \"absent\"\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unprinted() {
    let shell = Shell::with_topic(1, 3);
    for line in ["topic consume t -g g", "topic list"] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        let ended = Running::start(shell.command(line).stdout(closed)).wait();
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{line}");
    }
    assert_eq!(shell.values("t -g g -o :end"), "0 1 2");
}
