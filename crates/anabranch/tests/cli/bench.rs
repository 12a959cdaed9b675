//! The benchmarks count what they did. Nothing here depends on how fast that was.

use serde_json::json;

use crate::shell::{Shell, column};

#[test]
fn what_is_produced_is_what_is_consumed() {
    let shell = Shell::with_topic(3, 0);
    assert!(shell.refusal("bench consume t").contains("holds no records"));
    assert!(shell.refusal("bench consume absent").contains("no topic matches"));
    for report in [shell.json("bench produce t --num 1000 --record-size 50"), shell.json("bench consume t")] {
        assert_eq!((&report["records"], &report["bytes"]), (&json!(1000), &json!(50_000)), "{report}");
    }
    assert_eq!(shell.json("bench consume t --num 7")["records"], 7);
}

#[test]
fn latency_keeps_to_its_rate_times_each_record_and_removes_its_topic() {
    let shell = Shell::start();
    let report = shell.json("bench latency --rate 200 --num 60 --warmup 100ms --partitions 2");
    assert!(report["seconds"].as_f64().unwrap() >= 0.29, "{report}");
    assert_eq!(column(&report["latency"], "samples"), json!([40, 40]));
    for row in report["latency"].as_array().unwrap() {
        let [median, max] = ["p50_ms", "max_ms"].map(|name| row[name].as_f64().unwrap());
        assert!(0.0 < median && median <= max, "{report}");
    }
    assert_eq!(shell.json("topic list"), json!([]));
}
