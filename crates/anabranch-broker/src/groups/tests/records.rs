//! The bytes in `__consumer_offsets`, spelled out from Kafka's schemas.

use anabranch_protocol::DecodeError;
use bytes::Bytes;

use super::transcript::Stage;
use crate::coordinator::Record as _;
use crate::groups::record::Record;

/// The time at which a transcript starts, and three seconds later.
const START: &str = "00000000000f4240";
const ASSIGNED: &str = "00000000000f4df8";

fn last_record(commands: &[&str]) -> (String, Option<String>) {
    let mut stage = Stage::new();
    commands.iter().for_each(|command| drop(stage.play(command)));
    let hex = |bytes: Bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let (key, value) = stage.log.pop().unwrap();
    (hex(key), value.map(hex))
}

fn record(key: &str, value: Option<&str>) -> (String, Option<String>) {
    (key.replace(' ', ""), value.map(|value| value.split_whitespace().collect()))
}

#[test]
fn an_offset_is_version_4_with_its_topic_id_in_a_tag() {
    let value = format!("0004 0000000000000005 00000003 026d {START} 01 00 10 00000000000000000000000000000001");
    assert_eq!(last_record(&["commit t/2=5 epoch=3 metadata=m"]), record("0001 000167 000174 00000002", Some(&value)));
}

#[test]
fn an_offset_with_its_own_retention_is_version_1() {
    let value = format!("0001 0000000000000005 0000 {START} {ASSIGNED}");
    assert_eq!(last_record(&["commit t/2=5 retention=3s"]), record("0001 000167 000174 00000002", Some(&value)));
}

#[test]
fn a_group_is_version_3() {
    let commands = ["join a type=c protocols=p metadata=m", "advance 3s", "sync a a=s"];
    let value = format!(
        "0003 000163 00000001 000170 000161 {ASSIGNED} 00000001
         000161 ffff 0006636c69656e74 000a2f3132372e302e302e31 0000ea60 0000afc8 000000016d 0000000173"
    );
    assert_eq!(last_record(&commands), record("0002 000167", Some(&value)));
    assert_eq!(last_record(&["commit t/0=1", "delete-group"]), record("0002 000167", None));
}

#[test]
fn an_unknown_kind_a_later_version_and_a_damaged_record_are_not_read() {
    let later = Record::decode(Bytes::from_static(b"\x00\x03\x00\x01g"), Some(Bytes::from_static(b"\0\x01\0\0\0\0\0")));
    assert!(matches!(later, Err(DecodeError::UnsupportedVersion(1))));
    assert_eq!(Record::decode(Bytes::from_static(b"\x00\x63rest"), None).unwrap(), None);
    assert!(
        Record::decode(Bytes::from_static(b"\x00\x02\x00\x01g"), Some(Bytes::from_static(b"\x00\x03\x00"))).is_err()
    );
}
