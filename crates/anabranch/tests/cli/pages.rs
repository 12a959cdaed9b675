//! Reads the commands out of a page of the manual, and runs them in a directory of their own.
//!
//! **Invariant:** a command names its cluster, or has a current profile, so none falls back on the default address.
//! **Invariant:** none reaches this machine's own ports, paths or services.
//! **Invariant:** every command in `docs/` and the README is run, or is in `NOT_RUN`.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;
use tempfile::{NamedTempFile, TempDir};

use crate::server::{Server, serve};
use crate::shell::{Ended, Running, Shell, until};

/// A page, how commands on it start, and why those are not run.
const NOT_RUN: [(&str, &str, &str); 12] = [
    ("../README.md", "cargo ", "it builds the program, or runs these tests"),
    ("../README.md", "anabranch serve", "configuration.md has it too, and is run"),
    ("../README.md", "anabranch cluster start-local", "its ports are fixed; cluster.rs runs it on free ones"),
    ("clusters.md", "anabranch cluster start-local", "its ports are fixed; cluster.rs runs it on free ones"),
    ("getting-started.md", "anabranch cluster start-local", "its ports are fixed; cluster.rs runs it on free ones"),
    ("getting-started.md", "anabranch serve", "configuration.md has the same flags, and is run"),
    ("fault-testing.md", "", "they take minutes; compat/cases/faults has short runs"),
    ("formats.md", "", "its block lists files"),
    ("fuzzing.md", "cargo ", "they build the fuzzer"),
    ("installing.md", "", "they need a build, Docker or root; the page says what is checked instead"),
    ("performance.md", "bench/run ", "they take minutes and an idle machine"),
    ("stability.md", "UPDATE_DOCS=1 cargo ", "it rewrites the checkout"),
];

/// How Kafka's tools start. `compat/cases/clients/test_manual.py` runs those, and fails for a page that it leaves out.
const KAFKA_TOOL: &str = "kafka-";

/// A block in any other language, or in none, holds commands.
const NOT_COMMANDS: [&str; 7] = ["json", "properties", "rust", "rust,no_run", "text", "toml", "yaml"];

/// A reader has a terminal at which to agree and to type a password. The test stops and starts its brokers itself.
const READER: &str = r#"
anabranch() { command anabranch --no-confirm "$@"; }
curl() { command curl --fail --user admin:change-me "$@"; }
systemctl() { echo "systemctl $*"; }
"#;

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

pub(crate) fn page(name: &str) -> String {
    fs::read_to_string(docs().join(name)).unwrap()
}

/// The language and the content of each block.
fn fenced(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

pub(crate) fn blocks(text: &str, language: &str) -> String {
    fenced(text).filter(|(found, _)| *found == language).map(|(_, content)| content).collect()
}

/// Each on one line.
fn commands(text: &str) -> Vec<String> {
    let scripts = fenced(text).filter(|(language, _)| !NOT_COMMANDS.contains(language));
    let script: String = scripts.map(|(_, content)| content.replace("\\\n", "")).collect();
    script.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect()
}

fn is_run_here(name: &str, command: &str) -> bool {
    !command.starts_with(KAFKA_TOOL) && !NOT_RUN.iter().any(|&(it, start, _)| it == name && command.starts_with(start))
}

/// A shell in `dir` that finds the program under test first, and has none of this process's other variables.
fn shell_in(dir: &Path, script: &str) -> Command {
    let script = script.replace("/var/lib/anabranch", "anabranch-data").replace("/backup/", "backup/");
    assert!(!Regex::new("[ =]/[a-z]").unwrap().is_match(&script), "a path is not the test's: {script}");
    let programs = Path::new(env!("CARGO_BIN_EXE_anabranch")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("/bin/sh");
    shell.args(["-exc", &script]).current_dir(dir).env_clear().env("HOME", dir).env("PATH", path).stdin(Stdio::null());
    shell
}

/// Starts a page's `anabranch serve` in `dir`, on free loopback ports.
pub(crate) fn start(dir: &Path, command: &str) -> Server {
    let fixed = Regex::new("-addr [a-z0-9.]+:(9092|9644)").unwrap();
    let command = fixed.replace_all(command, "-addr 127.0.0.1:0").replace("localhost:9093", "localhost:0");
    let (mut shell, usual) = (shell_in(dir, &format!("exec env {command}")), serve(dir));
    Server::start(shell.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

pub(crate) struct Guide {
    /// The headings that have commands which are yet to run.
    sections: VecDeque<(String, Vec<String>)>,
    home: TempDir,
    /// Each host in the guide, with the addresses of its Kafka port and its admin API.
    hosts: Vec<[String; 3]>,
    has_default: bool,
}

impl Guide {
    pub(crate) fn open(name: &str, hosts: &[(&str, &Shell)]) -> Self {
        let section = |text: &str| {
            let commands: Vec<_> = commands(text).into_iter().filter(|it| is_run_here(name, it)).collect();
            (!commands.is_empty()).then(|| (text.lines().next().unwrap().to_owned(), commands))
        };
        let sections = page(name).split("\n## ").filter_map(section).collect();
        let mut guide = Self { sections, home: tempfile::tempdir().unwrap(), hosts: Vec::new(), has_default: false };
        for (host, shell) in hosts {
            guide.add_host(host, &shell.server);
        }
        guide
    }

    /// For a page whose commands go to the broker on this machine, which is the first of `hosts`.
    pub(crate) fn open_with_default(name: &str, hosts: &[(&str, &Shell)]) -> Self {
        let mut guide = Self::open(name, hosts);
        guide.set_default(&hosts[0].1.server);
        guide
    }

    pub(crate) fn add_host(&mut self, name: &str, server: &Server) {
        self.hosts.push([name, server.kafka_addr(), server.admin_addr()].map(String::from));
    }

    /// Sends there the commands that name no cluster.
    pub(crate) fn set_default(&mut self, server: &Server) {
        let verb = if std::mem::replace(&mut self.has_default, true) { "set" } else { "create" };
        let (kafka, admin) = (server.kafka_addr(), server.admin_addr());
        self.execute(&format!("anabranch profile {verb} default --brokers {kafka} --admin {admin}")).ok();
    }

    pub(crate) fn home(&self) -> &Path {
        self.home.path()
    }

    /// Makes two of the next section, so that a test can wait where a reader would.
    pub(crate) fn pause_after(&mut self, commands: usize) {
        let (heading, mut first) = self.sections.pop_front().unwrap();
        let rest = first.split_off(commands);
        if !rest.is_empty() {
            self.sections.push_front((heading.clone(), rest));
        }
        self.sections.push_front((heading, first));
    }

    /// The commands of the next section, which must be `heading`, for the test to run.
    pub(crate) fn take(&mut self, heading: &str) -> String {
        let (found, commands) = self.sections.pop_front().unwrap();
        assert_eq!(found, heading);
        commands.join("\n")
    }

    /// Starts the broker of the next command, and makes it the default.
    pub(crate) fn serve(&mut self, heading: &str) -> Server {
        self.pause_after(1);
        let command = self.take(heading);
        let server = start(self.home(), &command);
        self.set_default(&server);
        server
    }

    /// Runs the next section, and gives its output.
    pub(crate) fn run(&mut self, heading: &str) -> String {
        let script = self.take(heading);
        self.execute(&script).ok()
    }

    /// Runs the next section until it succeeds and prints `expected`, since a cluster may take a moment.
    pub(crate) fn run_until(&mut self, heading: &str, expected: &str) {
        let script = self.take(heading);
        until(|| {
            let Ended { code, stdout, stderr } = self.execute(&script);
            let stdout = String::from_utf8(stdout).unwrap();
            eprintln!("{stderr}{stdout}"); // Shown if the test fails.
            code == Some(0) && stdout.contains(expected)
        });
    }

    pub(crate) fn execute(&self, script: &str) -> Ended {
        // `READER` gives the password that this would ask for.
        let mut script = script.replace("curl -u admin ", "curl ");
        for [host, kafka, admin] in &self.hosts {
            script = script.replace(&format!("{host}:9092"), kafka).replace(&format!("{host}:9644"), admin);
        }
        let is_fixed = [":9092", ":9093", ":9644"].iter().any(|port| script.contains(port));
        assert!(!is_fixed, "an address is not the test's: {script}");
        let is_aimed = |line: &str| {
            let is_local = line.contains(" profile ") || line.contains(" shadow config ");
            is_local || line.contains(" --profile ") || !line.contains("anabranch ")
        };
        assert!(self.has_default || script.lines().all(is_aimed), "a command names no cluster: {script}");
        let stdout = NamedTempFile::new().unwrap();
        let mut shell = shell_in(self.home(), &format!("{READER}{script}"));
        let ended = Running::start(shell.stdout(File::create(&stdout).unwrap())).wait();
        Ended { stdout: fs::read(stdout).unwrap(), ..ended }
    }

    /// Follows a broker that was restarted on other ports, also in these files that the guide has made.
    pub(crate) fn relocate(&mut self, name: &str, shell: &Shell, files: &[&str]) {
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

    /// Borrows, so that the directory outlives the brokers in it.
    pub(crate) fn close(&self) {
        assert!(self.sections.is_empty(), "not run: {:?}", self.sections);
    }
}

#[test]
fn every_command_of_the_manual_is_run_or_has_a_reason() {
    // A test that opens a page must run all of it to close it.
    let tests = concat!(include_str!("guides.rs"), include_str!("manual.rs"));
    let opening = Regex::new(r#"Guide::open[a-z_]*\("([ -!#-~]+)""#).unwrap();
    let opened: BTreeSet<_> = opening.captures_iter(tests).map(|found| found[1].to_owned()).collect();
    assert_eq!(opening.find_iter(tests).count(), tests.matches("guide.close();").count(), "a guide is not closed");

    let names = fs::read_dir(docs()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for name in names.filter(|name| name.ends_with(".md")).chain(["../README.md".to_owned()]) {
        let to_run: Vec<_> = commands(&page(&name)).into_iter().filter(|it| is_run_here(&name, it)).collect();
        assert!(
            to_run.is_empty() || opened.contains(&name),
            "no test runs these of {name}: {to_run:?}\nRun them in manual.rs, or give the reason in NOT_RUN"
        );
    }
    for (name, start, reason) in NOT_RUN {
        let is_used = commands(&page(name)).iter().any(|command| command.starts_with(start));
        assert!(is_used, "{name} no longer has {start:?}, which is in NOT_RUN since {reason}");
    }
}
