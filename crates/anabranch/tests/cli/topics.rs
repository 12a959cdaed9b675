//! Creating, inspecting, changing and deleting topics.

use std::fs;

use serde_json::json;

use crate::shell::{Shell, column, time_of};

#[test]
fn a_topic_from_creation_to_deletion() {
    let shell = Shell::start();
    assert_eq!(shell.ok("topic create dry --dry-run"), "TOPIC  STATUS\ndry    OK (dry run)\n");
    shell.ok("topic create orders test-a test-b -p 2 -c retention.ms=5000000");
    shell.ok("topic add-partitions orders --num 10");
    let listing = "\
TOPIC   PARTITION-COUNT  REPLICATION-FACTOR
orders  12               1
test-a  2                1
test-b  2                1
";
    assert_eq!(shell.ok("topic list"), listing);
    assert_eq!(
        shell.json("topic list -r .*-b"),
        json!([{"topic": "test-b", "partition_count": 2, "replication_factor": 1}])
    );

    shell.ok("topic alter-config orders --set max.message.bytes=2000 --delete retention.ms");
    shell.ok("topic alter-config orders --set retention.ms=1 --dry-run");
    let described = &shell.json("topic describe orders")[0];
    let own = described["configs"].as_array().unwrap().iter().filter(|it| it["source"] == "DYNAMIC_TOPIC_CONFIG");
    assert_eq!(
        own.map(|it| json!([it["key"], it["value"]])).collect::<Vec<_>>(),
        [json!(["max.message.bytes", "2000"])]
    );
    assert_eq!(described["partitions"][11]["in_sync"], json!([0]));
    assert!(!shell.ok("topic describe orders").contains("DEFAULT_CONFIG"));
    assert!(shell.ok("topic describe orders -c").contains("DEFAULT_CONFIG"));

    let refusal = shell.refusal("topic delete ^test-");
    assert_eq!(
        refusal,
        "error: there is no terminal to ask whether to delete test-a, test-b with all records; add --no-confirm\n"
    );
    assert_eq!(shell.ok("topic list"), listing);
    shell.ok("topic delete ^test- --no-confirm");
    let cluster = shell.json("cluster info");
    assert_eq!(column(&cluster["topics"], "topic"), json!(["orders"]));
    assert_eq!(format!("127.0.0.1:{}", cluster["brokers"][0]["port"]), shell.server.kafka_addr());
}

#[test]
fn one_failure_does_not_stop_the_rest_but_fails_the_command() {
    let shell = Shell::with_topic(1, 0);
    let ended = shell.run("topic create t bad\x1b[0m new");
    let table = String::from_utf8(ended.stdout.clone()).unwrap();
    let statuses: Vec<_> = table.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>()).collect();
    assert_eq!(statuses, [["t", "TOPIC_ALREADY_EXISTS"], ["bad\\u{1b}[0m", "INVALID_TOPIC_EXCEPTION"], ["new", "OK"]]);
    let errors = ended.refusal();
    assert!(errors.lines().count() == 2 && !errors.contains('\x1b'), "{errors}");

    shell.ok("topic create t --if-not-exists");
    assert!(shell.refusal("topic describe absent").contains("UNKNOWN_TOPIC_OR_PARTITION"));
    assert!(shell.refusal("topic alter-config t --set retention.ms=soon").contains("INVALID_CONFIG"));
    assert_eq!(shell.refusal("topic delete ^x --no-confirm"), "error: no topic matches \"^x\"\n");
}

#[test]
fn trimming_deletes_only_what_was_checked_and_confirmed() {
    let shell = Shell::with_topic(2, 10);
    let starts = || column(&shell.json("topic describe t")[0]["partitions"], "log_start_offset");
    assert!(shell.refusal("topic trim-prefix t -o 3").contains("delete up to 6 records from 2 partitions"));
    assert_eq!(column(&shell.json("topic trim-prefix t -o -1 --dry-run"), "new_start_offset"), json!([9, 9]));
    fs::write(shell.path("cuts"), "t 0 5\nt 1 11\n").unwrap();
    assert!(shell.refusal("topic trim-prefix --from-file cuts --no-confirm").contains("t-1 ends at 10"));
    assert_eq!(starts(), json!([0, 0]));

    shell.ok("topic trim-prefix t -o 3 -p 1 --no-confirm");
    assert_eq!(starts(), json!([0, 3]));
    shell.ok(&format!("topic trim-prefix t -o @{} --no-confirm", time_of(2)));
    assert_eq!(starts(), json!([2, 3]));
    shell.ok("topic trim-prefix t -o end --no-confirm");
    assert_eq!(starts(), json!([10, 10]));
}
