//! Consuming in a group, and inspecting and moving its offsets.

use std::fs;
use std::io::Read;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shell::{Shell, column, time_of};

fn offsets(shell: &Shell, group: &str) -> Value {
    column(&shell.json(&format!("group describe {group}"))[0]["partitions"], "current_offset")
}

#[test]
fn a_group_goes_on_after_the_last_record_printed() {
    let shell = Shell::with_topic(1, 10);
    assert_eq!(shell.values("t --group g --num 3"), "0 1 2");
    assert_eq!(shell.values("t --group g --num 2"), "3 4");
    let expected = "\
GROUP           g
COORDINATOR-ID  0
STATE           Empty
TYPE            classic
BALANCER        -
MEMBER-COUNT    0
TOTAL-LAG       5

PARTITIONS
==========
TOPIC  PARTITION  CURRENT-OFFSET  LOG-START-OFFSET  LOG-END-OFFSET  LAG  MEMBER-ID
t      0          5               0                 10              5    -
";
    assert_eq!(shell.ok("group describe g"), expected);
    shell.ok("topic trim-prefix t -o 8 --no-confirm");
    assert_eq!(shell.json("group describe g")[0]["total_lag"], 2);
    let ended = shell.run("topic consume t -g g -o :end");
    assert!(ended.stderr.contains("no longer holds the offset"), "{ended:?}");
    assert_eq!(ended.ok(), "8\n9\n");
}

#[test]
fn a_group_that_a_setting_names_skips_nothing_either() {
    let shell = Shell::with_topic(1, 10);
    assert_eq!(shell.values("t -X group.id=g --offset 2 --num 1"), "2");
    assert_eq!(shell.values("t -X group.id=g --offset 8 --num 1"), "3");
}

#[test]
fn a_signal_commits_and_leaves() {
    let shell = Shell::with_topic(1, 2);
    for (group, signal) in [("int", Signal::INT), ("term", Signal::TERM)] {
        let settings = "-X auto.commit.interval.ms=600000 -X client.id=a\x1b[2Jb";
        let mut consumer = shell.spawn(&format!("topic consume t -g {group} {settings}"));
        let mut lines = consumer.lines();
        assert_eq!([lines(), lines()], ["0", "1"]);
        let described = shell.ok(&format!("group describe {group}"));
        assert!(described.contains(r"a\u{1b}[2Jb") && !described.contains('\x1b'), "{described}");
        assert!(shell.refusal(&format!("group seek {group} --to end --dry-run")).contains("has 1 member"));
        assert!(shell.refusal(&format!("group delete {group} --no-confirm")).contains("NON_EMPTY_GROUP"));

        consumer.stop(signal).ok();
        assert_eq!(offsets(&shell, group), json!([2]));
    }
    let listing = "\
COORDINATOR-ID  GROUP  STATE  TYPE
0               int    Empty  classic
0               term   Empty  classic
";
    assert_eq!(shell.ok("group list --states empty"), listing);
}

#[test]
fn a_group_of_the_consumer_protocol_is_joined_listed_and_described() {
    let shell = Shell::with_topic(1, 4);
    let arguments = "t -g g -X group.protocol=consumer";
    assert_eq!(shell.values(&format!("{arguments} --num 1")), "0");
    assert_eq!(shell.values(&format!("{arguments} --offset :end")), "1 2 3");

    shell.feed("topic produce t", "4").ok();
    let mut consumer = shell.spawn(&format!("topic consume {arguments} -X group.remote.assignor=range"));
    assert_eq!(consumer.lines()(), "4");
    let group = &shell.json("group describe g")[0];
    assert_eq!([&group["type"], &group["balancer"]], ["consumer", "range"]);
    assert_eq!(column(&group["members"], "partition_count"), json!([1]));
    assert_eq!(column(&shell.json("group list"), "type"), json!(["consumer"]));
    consumer.stop(Signal::TERM).ok();
    assert_eq!(offsets(&shell, "g"), json!([5]));
}

#[test]
fn a_signal_is_heard_while_the_pipe_is_full() {
    let shell = Shell::start();
    shell.feed("topic produce t", "x".repeat(900_000)).ok();
    let mut consumer = shell.spawn("topic consume t -g g");
    consumer.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    consumer.stop(Signal::TERM).ok();
    assert_eq!(shell.ok("topic consume t -g g -o :end").len(), 900_001);
}

#[test]
fn seeking_by_every_means() {
    let shell = Shell::with_topic(2, 10);
    assert!(shell.refusal("group seek g --to end --topics t").contains("--allow-new-topics"));
    assert!(shell.refusal("group seek g --to end").contains("no offsets to move"));
    shell.ok("group seek g --to end --topics t --allow-new-topics");
    let planned = json!([{"topic": "t", "partition": 1, "prior_offset": 10, "current_offset": 0}]);
    assert_eq!(shell.json("group seek g --to start -p 1 --dry-run"), planned);
    fs::write(shell.path("bad"), "t 0 1\nt 1 x\n").unwrap();
    assert!(shell.refusal("group seek g --to-file bad").contains("line 2: expected TOPIC PARTITION OFFSET"));
    assert!(shell.refusal("group seek g --to-offset 11").contains("t-0 runs from offset 0 to 10"));
    assert!(shell.refusal("group seek g --to 5").contains("--to-offset"));
    assert_eq!(offsets(&shell, "g"), json!([10, 10]));

    fs::write(shell.path("good"), "\u{feff}t 0 1\r\n\r\n# why\r\nt\t1\t8").unwrap();
    for (arguments, expected) in [
        ("--to start", [0, 0]),
        (&format!("--to {}", time_of(4) / 1000), [4, 4]),
        ("--to -1h -p 0", [10, 4]),
        ("--to-offset 7", [7, 7]),
        ("--to-file good", [1, 8]),
        ("--shift-by -2", [0, 6]),
    ] {
        shell.ok(&format!("group seek g {arguments}"));
        assert_eq!(offsets(&shell, "g"), json!(expected), "{arguments}");
    }
    shell.ok("group seek copy --to-group g");
    assert_eq!(offsets(&shell, "copy"), json!([0, 6]));
}

#[test]
fn deleting_offsets_and_groups_needs_consent() {
    let shell = Shell::with_topic(3, 1);
    shell.ok("group seek g --to end --topics t --allow-new-topics");
    for line in ["group offset-delete g -t t:0,2", "group delete g"] {
        assert!(shell.refusal(line).contains("add --no-confirm"));
    }
    assert!(shell.refusal("group offset-delete g -t u --no-confirm").contains("has no offset in topic \"u\""));
    shell.ok("group offset-delete g -t t:0,2 --no-confirm");
    assert_eq!(offsets(&shell, "g"), json!([null, 1, null]));
    assert_eq!(shell.json("group describe g")[0]["total_lag"], 2);
    shell.ok("group delete g --no-confirm");
    assert!(shell.refusal("group describe g").contains("GROUP_ID_NOT_FOUND"));
}
