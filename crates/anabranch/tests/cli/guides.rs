//! Runs the commands of the README and the guides in `docs/`, section by section, against brokers of the test's own.
//!
//! **Invariant:** a command names its cluster, or has a current profile, so none falls back on the default address.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::{NamedTempFile, TempDir};

use crate::shadow::await_copy;
use crate::shell::{Running, Shell, until};

/// These build the program or start brokers, as the test has done.
const NOT_RUN: [&str; 3] = ["cargo ", "anabranch serve", "anabranch cluster start-local"];

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap()
}

fn blocks(text: &str, language: &str) -> String {
    text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

struct Guide {
    /// The headings that have commands which are yet to run.
    sections: VecDeque<(String, String)>,
    home: TempDir,
    /// Each host in the guide, with the addresses of its Kafka port and its admin API.
    hosts: Vec<[String; 3]>,
    has_default: bool,
}

impl Guide {
    fn open(name: &str, hosts: &[(&str, &Shell)]) -> Self {
        let text = page(name);
        let is_run = |line: &&str| !NOT_RUN.iter().any(|start| line.starts_with(start));
        let script = |section: &str| blocks(section, "sh").split_inclusive('\n').filter(is_run).collect::<String>();
        let sections = text.split("\n## ").map(|it| (it.lines().next().unwrap().to_owned(), script(it)));
        let sections = sections.filter(|(_, script)| !script.is_empty()).collect();
        let host =
            |&(name, it): &(&str, &Shell)| [name, it.server.kafka_addr(), it.server.admin_addr()].map(String::from);
        Self {
            sections,
            home: tempfile::tempdir().unwrap(),
            hosts: hosts.iter().map(host).collect(),
            has_default: false,
        }
    }

    /// For a page whose commands go to the broker on this machine, which is the first of `hosts`.
    fn open_with_default(name: &str, hosts: &[(&str, &Shell)]) -> Self {
        let mut guide = Self { has_default: true, ..Self::open(name, hosts) };
        let [_, kafka, admin] = &guide.hosts[0];
        let script = format!("anabranch profile create default --brokers {kafka} --admin {admin}");
        guide.sections.push_front((String::new(), script));
        guide.run("");
        guide
    }

    /// Makes two of the next section, so that a test can wait where a reader would.
    fn pause_after(&mut self, lines: usize) {
        let (heading, script) = self.sections.pop_front().unwrap();
        let (first, rest) = script.split_at(script.split_inclusive('\n').take(lines).map(str::len).sum());
        self.sections.push_front((heading.clone(), rest.to_owned()));
        self.sections.push_front((heading, first.to_owned()));
    }

    /// Runs the next section, which must be `heading`, and gives its output.
    fn run(&mut self, heading: &str) -> String {
        let (found, mut script) = self.sections.pop_front().unwrap();
        assert_eq!(found, heading);
        for [host, kafka, admin] in &self.hosts {
            script = script.replace(&format!("{host}:9092"), kafka).replace(&format!("{host}:9644"), admin);
        }
        assert!(!script.contains(":9092") && !script.contains(":9644"), "an address is not the test's: {script}");
        let is_aimed =
            |line: &str| line.contains(" --profile ") || line.contains(" profile ") || line.contains(" config ");
        assert!(self.has_default || script.lines().all(is_aimed), "a command names no cluster: {script}");
        // A reader has a terminal at which to agree.
        let script = format!("anabranch() {{ command anabranch --no-confirm \"$@\"; }}\n{script}");
        let (programs, stdout) =
            (Path::new(env!("CARGO_BIN_EXE_anabranch")).parent().unwrap(), NamedTempFile::new().unwrap());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-exc", &script]).current_dir(&self.home).env_clear().env("HOME", self.home.path());
        Running::start(shell.env("PATH", programs).stdin(Stdio::null()).stdout(File::create(&stdout).unwrap()))
            .wait()
            .ok();
        fs::read_to_string(stdout).unwrap()
    }

    /// Follows a broker that was restarted on other ports, also in these files that the guide has made.
    fn relocate(&mut self, name: &str, shell: &Shell, files: &[&str]) {
        let [_, kafka, admin] = self.hosts.iter_mut().find(|[host, ..]| host == name).unwrap();
        let (new_kafka, new_admin) = (shell.server.kafka_addr(), shell.server.admin_addr());
        for path in files.iter().map(|file| self.home.path().join(file)) {
            // In one pass, since either old port may be one of the new.
            let text = fs::read_to_string(&path).unwrap();
            let pieces: Vec<_> = text.split(kafka.as_str()).map(|it| it.replace(admin.as_str(), new_admin)).collect();
            fs::write(path, pieces.join(new_kafka)).unwrap();
        }
        (*kafka, *admin) = (new_kafka.to_owned(), new_admin.to_owned());
    }

    fn close(self) {
        assert!(self.sections.is_empty(), "not run: {:?}", self.sections);
    }
}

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
    // The tests of `debug` run those.
    guide.sections.retain(|(heading, _)| heading != "A stopped broker's directory");
    assert!(guide.run("# The command line").contains("\nhello\n"));
    guide.run("Records in JSON");
    assert_eq!(shell.values("copy --offset :end"), "hello");
    guide.relocate("127.0.0.1", &secured, &[]);
    assert!(guide.run("Security").contains("RedpandaRole:readers"));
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
fn the_alerts_use_only_series_that_a_link_has() {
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
        assert!(metrics.contains(&format!("\n{word}{{")) || metrics.contains(&format!("\"{word}\"")), "{word}");
    }
}
