//! `anabranch debug` on sound, torn and damaged directories, and what becomes of one from a later release.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::server::{Server, serve};
use crate::shell::{Shell, column, until};

const DATA: &str = "anabranch-data";
const FRAME_HEADER_BYTES: usize = 49;

/// Every file with its bytes, and every directory.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::from([(directory.to_owned(), Vec::new())]);
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => all.extend(contents(&path)),
            false => _ = all.insert(path.clone(), fs::read(path).unwrap()),
        }
    }
    all
}

/// The first file whose name ends so and which holds `text`, and where that lies.
fn find(shell: &Shell, suffix: &str, text: &str) -> (String, usize) {
    let found = contents(&shell.path(DATA)).into_iter().find_map(|(path, bytes)| {
        let name = path.strip_prefix(shell.path(DATA)).unwrap().to_str().filter(|name| name.ends_with(suffix))?;
        Some((name.to_owned(), bytes.windows(text.len()).position(|window| window == text.as_bytes())?))
    });
    found.unwrap()
}

fn edit(shell: &Shell, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let path = shell.path(DATA).join(file);
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// The exit code and the findings of a check, which must leave all as it was.
fn check(shell: &Shell) -> (Option<i32>, Value) {
    let (before, ended) = (contents(&shell.path(DATA)), shell.run("debug check --format json"));
    assert!(contents(&shell.path(DATA)) == before, "a check changed the directory");
    (ended.code, serde_json::from_slice::<Value>(&ended.stdout).expect(&ended.stderr)["findings"].take())
}

/// Stopped cleanly, with a pack that holds "packed" and a sealed segment that holds "sealed".
fn furnished() -> Shell {
    let shell = Shell::start_in(tempfile::tempdir().unwrap(), &["log.cleaner.backoff.ms=10"]);
    shell.ok("topic create c -c cleanup.policy=compact -c segment.ms=1 -c min.cleanable.dirty.ratio=0");
    shell.feed("topic produce c --key k", "superseded\npacked\n").ok();
    until(|| shell.values("c --offset :end") == "packed");
    let mut shell = shell.restart(&["log.cleaner.enable=false"]);
    shell.ok("topic create t");
    shell.feed("topic produce t", "sealed\n").ok();
    assert!(shell.server.stop(Signal::TERM).success());
    shell
}

/// Killed with "earlier" and "later" in the entries after its checkpoint.
fn killed() -> Shell {
    let mut shell = Shell::start();
    shell.ok("topic create t -p 2");
    for value in ["earlier\n", "later\n"] {
        shell.feed("topic produce t --partition 1", value).ok();
    }
    for verb in ["inspect", "check"] {
        assert!(shell.refusal(&format!("debug {verb}")).contains("a broker is using it\n  help: stop the broker"));
    }
    shell.server.stop(Signal::KILL);
    shell
}

#[test]
fn inspect_shows_what_a_start_would_find_and_damage_in_the_tail_is_no_torn_write() {
    let shell = killed();
    let before = contents(&shell.path(DATA));
    let (found, text) = (shell.json("debug inspect"), shell.ok(&format!("debug inspect --data-dir {DATA}")));
    assert!(contents(&shell.path(DATA)) == before, "inspect changed the directory");
    let identity: Value = serde_json::from_slice(&before[&shell.path(DATA).join("anabranch.json")]).unwrap();
    for field in ["format", "node_id", "cluster_id"] {
        assert_eq!(found[field], identity[field]);
    }
    assert_eq!((column(&found["topics"], "topic"), &found["logs"][0]["log"]), (json!(["t"]), &json!("metadata")));
    assert_eq!(column(&found["partitions"], "log_end_offset"), json!([0, 2]));
    let files = found["files"].as_array().unwrap();
    assert_eq!(files.len(), before.keys().filter(|path| path.is_file()).count() - 1);
    for file in files {
        let path = shell.path(DATA).join(file["log"].as_str().unwrap()).join(file["file"].as_str().unwrap());
        assert_eq!(file["bytes"], before[&path].len());
    }
    assert!(text.contains(identity["cluster_id"].as_str().unwrap()) && text.contains("END-OFFSET"), "{text}");
    assert_eq!(check(&shell), (Some(0), json!([])));

    let (segment, position) = find(&shell, ".segment", "earlier");
    edit(&shell, &segment, |bytes| bytes[position] ^= 1);
    let (code, findings) = check(&shell);
    assert_eq!((code, column(&findings, "kind")), (Some(1), json!(["damaged"])));
    assert_eq!(findings[0]["file"], segment);
    let refusal = Server::refusal(&mut serve(&shell.path("")));
    assert!(refusal.contains(&format!("the entry at byte {} was synced", findings[0]["position"])), "{refusal}");
    assert!(shell.refusal("debug inspect").contains(&format!("warning: {segment}: ")));
}

#[test]
fn damage_to_each_kind_of_file_is_named_and_a_torn_tail_is_none() {
    let shell = furnished();
    assert_eq!(check(&shell), (Some(0), json!([])));
    for (suffix, text, skipped) in [
        (".segment", "sealed", 0),
        (".segment", "ANABSEGM", 20),
        (".pack", "packed", 0),
        (".pack", "ANABPACK", 12),
        (".index", "ANABINDX", 20),
        (".index", "ANABRUNS", 16),
        (".state", "ANABSTAT", 16),
        ("manifest", "ANABMANI", 16),
        ("vote", "ANABVOTE", 16),
    ] {
        let (file, position) = find(&shell, suffix, text);
        edit(&shell, &file, |bytes| bytes[position + skipped] ^= 1);
        let (code, findings) = check(&shell);
        assert_eq!(code, Some(1), "{text}");
        assert!(
            findings.as_array().unwrap().iter().all(|it| it["file"] == file && it["kind"] == "damaged"),
            "{findings}"
        );
        if text == "sealed" {
            let printed = String::from_utf8(shell.run("debug check").stdout).unwrap();
            assert!(printed.starts_with(&format!("damaged: {file}: the entry at byte ")), "{printed}");
            assert!(printed.contains("`anabranch topic trim-prefix t --partitions 0 --offset 1`"), "{printed}");
        }
        edit(&shell, &file, |bytes| bytes[position + skipped] ^= 1);
    }

    let (pack, _) = find(&shell, ".pack", "packed");
    let lane = pack.rsplit_once('/').unwrap().0;
    let vote = format!("{lane}/vote");
    for (missing, named) in [(&*pack, &*pack), (&*vote, lane), (lane, lane), ("metadata", "metadata")] {
        fs::rename(shell.path(DATA).join(missing), shell.path("aside")).unwrap();
        let (code, findings) = check(&shell);
        assert_eq!((code, column(&findings, "file")), (Some(1), json!([named])));
        fs::rename(shell.path("aside"), shell.path(DATA).join(missing)).unwrap();
    }

    // A clean stop leaves a mark at the end of the newest segment, which is where the next entry would go.
    let segments = fs::read_dir(shell.path(DATA).join(lane)).unwrap().map(|entry| entry.unwrap().file_name());
    let newest = segments.filter_map(|name| name.into_string().ok()).filter(|name| name.ends_with(".segment")).max();
    let (newest, mut end) = (format!("{lane}/{}", newest.unwrap()), 0);
    edit(&shell, &newest, |bytes| {
        end = bytes.len() - FRAME_HEADER_BYTES;
        bytes[end..].fill(0xff);
    });
    let (code, findings) = check(&shell);
    assert_eq!((code, column(&findings, "kind")), (Some(0), json!(["torn"])));
    assert_eq!((&findings[0]["file"], &findings[0]["position"]), (&json!(newest), &json!(end)));
    assert_eq!(shell.restart(&[]).values("t --offset :end"), "sealed");
}

#[test]
fn a_directory_of_a_later_format_is_refused_untouched_and_so_is_what_is_no_directory_of_ours() {
    let shell = killed();
    edit(&shell, "anabranch.json", |bytes| {
        let mut identity: Value = serde_json::from_slice(bytes).unwrap();
        identity["format"] = 1000.into();
        *bytes = identity.to_string().into_bytes();
    });
    let before = contents(&shell.path(""));
    let started = Server::refusal(&mut serve(&shell.path("")));
    for refusal in [started, shell.refusal("debug inspect"), shell.refusal("debug check")] {
        assert!(refusal.contains("it is in format 1000, and this release reads up to format "), "{refusal}");
        assert!(refusal.ends_with("help: run the release that last used it, or a later one\n"), "{refusal}");
    }
    assert!(shell.refusal("debug check --data-dir missing").contains("No such file or directory"));
    assert!(shell.refusal("debug check --data-dir .").contains("it has no anabranch.json"));
    let elsewhere = format!("debug check --brokers {}", shell.server.kafka_addr());
    assert!(shell.refusal(&elsewhere).contains("takes no --brokers"));
    assert!(contents(&shell.path("")) == before, "a refusal changed the directory");
}
