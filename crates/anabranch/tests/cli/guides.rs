//! Follows the README and the guides in `docs/`, section by section, against brokers of the test's own.

use rustix::process::Signal;

use crate::pages::{Guide, blocks, page};
use crate::server::{Server, serve};
use crate::shadow::await_copy;
use crate::shell::{Shell, until};

/// With a topic `orders`, of which the group `billing` has read `a` but not `b`.
fn in_use() -> Shell {
    let shell = Shell::start();
    shell.ok("topic create orders");
    shell.feed("topic produce orders", "a\nb\n").ok();
    assert_eq!(shell.values("orders --group billing --num 1"), "a");
    shell
}

#[test]
fn the_readme_greets_and_migrates() {
    let (old, new) = (in_use(), Shell::start());
    let mut guide = Guide::open_with_default("../README.md", &[("127.0.0.1", &new), ("old-1", &old)]);
    assert!(guide.run("Run").ends_with("\nhello\n"));
    guide.pause_after(2);
    guide.run("Migrate, or keep a standby");
    await_copy(&new, "dr", 2);
    let output = guide.run("Migrate, or keep a standby");
    assert!(output.contains("EQUAL") && output.contains("PROMOTED"), "{output}");
    assert_eq!(new.values("orders --group billing --offset :end"), "b");
    guide.close();
}

#[test]
fn getting_started_writes_and_reads_as_it_says() {
    let shell = Shell::start();
    let mut guide = Guide::open_with_default("getting-started.md", &[("127.0.0.1", &shell)]);
    assert_eq!(guide.run("Write and read").matches(" ordered a ").count(), 3);
    let output = guide.run("Read as a group");
    assert!(output.lines().any(|line| line.split_whitespace().eq(["TOTAL-LAG", "1"])), "{output}");
    assert!(["book", "lamp", "pen"].iter().all(|value| output.lines().any(|line| line == *value)), "{output}");
    assert!(guide.run("Try a cluster").contains("IS-HEALTHY"));
    guide.close();
}

#[test]
fn the_examples_of_the_command_line_work() {
    let settings = ["listeners=SASL_PLAINTEXT://127.0.0.1:0", "bootstrap.user=admin:change-me"];
    let (shell, secured) = (Shell::start(), Shell::start_in(tempfile::tempdir().unwrap(), &settings));
    let mut guide = Guide::open_with_default("cli.md", &[("127.0.0.1", &shell), ("kafka-1", &shell)]);
    assert!(guide.run("# The command line").contains("\nhello\n"));
    guide.run("Records in JSON");
    assert_eq!(shell.values("copy --offset :end"), "hello");
    guide.relocate("127.0.0.1", &secured, &[]);
    assert!(guide.run("Security").contains("RedpandaRole:readers"));
    assert!(Server::start(&mut serve(guide.home())).stop(Signal::TERM).success());
    guide.run("A stopped broker's directory");
    assert!(guide.run("Profiles").contains("orders"));
    guide.close();
}

#[test]
fn the_migration_guide_moves_a_group_and_its_topic() {
    let (old, new) = (in_use(), Shell::start());
    let mut guide = Guide::open("migration.md", &[("old-1", &old), ("new-1", &new)]);
    guide.run("Name the clusters");
    assert!(guide.run("Create the link").contains("billing"));
    await_copy(&new, "move", 2);
    assert!(guide.run("Check the copy").contains("EQUAL"));
    old.feed("topic produce orders", "c\n").ok();
    assert_eq!(old.values("orders --group billing --num 1"), "b");
    assert!(guide.run("Move").contains("PROMOTED"));
    new.feed("topic produce orders", "d\n").ok();
    assert_eq!(new.values("orders --group billing --offset :end"), "c d");
    guide.run("Finish");
    guide.close();
}

#[test]
fn the_guide_to_disaster_recovery_outlasts_its_main_cluster_and_returns_to_it() {
    let (main, standby) = (in_use(), Shell::start());
    let mut guide = Guide::open("disaster-recovery.md", &[("main-1", &main), ("standby-1", &standby)]);
    guide.run("Name the clusters");
    guide.run("Create the link");
    await_copy(&standby, "dr", 2);
    assert!(guide.run("Stay ready").contains("EQUAL"));
    let offset = || serde_json::from_slice::<serde_json::Value>(&standby.run("group describe billing -f json").stdout);
    until(|| offset().is_ok_and(|described| described[0]["total_lag"] == 1));
    // The link does not find it on its new ports.
    let main = main.restart(&[]);
    main.feed("topic produce orders", "never copied\n").ok();
    assert!(guide.run("Fail over").contains("FAILED_OVER"));
    standby.feed("topic produce orders", "c\n").ok();
    assert_eq!(standby.values("orders --group billing --offset :end"), "b c");

    guide.relocate("main-1", &main, &["dr.yaml", ".config/anabranch/profiles.yaml"]);
    assert!(guide.run("Fail back").contains("ACTIVE"));
    let stranded = guide.run("Read the stranded records");
    assert!(stranded.contains("never copied") && stranded.contains("anabranch.origin.offset"), "{stranded}");
    let returned = guide.run("Return the traffic");
    assert!(returned.contains("EQUAL") && returned.contains("PROMOTED"), "{returned}");
    main.feed("topic produce orders", "d\n").ok();
    assert_eq!(main.values("orders --group billing --offset :end"), "d");
    assert!(guide.run("Stand by again").contains("ACTIVE"));
    await_copy(&standby, "dr", 4);
    assert_eq!(standby.values("orders --offset :end"), "a b c d");
    guide.close();
}

#[test]
fn the_alerts_use_only_series_that_a_broker_with_a_link_has() {
    let (source, shadow) = (in_use(), Shell::start());
    source.ok("topic create promoted");
    crate::shadow::link(&source, &shadow);
    await_copy(&shadow, "dr", 2);
    shadow.shadow("promote dr --topic promoted --no-confirm").ok();
    let (rules, metrics) = (blocks(&page("monitoring.md"), "yaml"), shadow.server.get("/metrics"));
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_state = |word: &str| word.len() > 3 && word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let words = rules.lines().filter(|line| line.contains("expr:")).flat_map(|line| line.split(|c| !is_word(c)));
    let used: Vec<_> = words.filter(|word| word.starts_with("anabranch_") || is_state(word)).collect();
    assert!(used.len() > 4, "{rules}");
    for word in used {
        let is_series = metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(word));
        assert!(is_series || metrics.contains(&format!("\"{word}\"")), "{word}");
    }
}
