//! Runs client commands against a broker of the test's own.
//!
//! **Invariant:** a command always has an address, so none falls back on a broker that this machine may be running.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::server::{Server, WAIT_MAX, serve};

pub(crate) struct Shell {
    pub(crate) server: Server,
    /// A command that must succeed is repeated while it fails with one of these.
    pub(crate) passing_errors: &'static [&'static str],
    home: TempDir,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), &[])
    }

    pub(crate) fn start_in(home: TempDir, settings: &[&str]) -> Self {
        let settings = settings.iter().chain(&["group.initial.rebalance.delay.ms=0"]);
        let server = Server::start(serve(home.path()).args(settings.flat_map(|setting| ["--set", setting])));
        Self { server, passing_errors: &[], home }
    }

    /// Kills the broker, and starts it on the same data and other ports.
    pub(crate) fn restart(self, settings: &[&str]) -> Self {
        drop(self.server);
        Self::start_in(self.home, settings)
    }

    /// With one topic `t`, whose every partition holds the values 0 to `records - 1`, a second apart.
    pub(crate) fn with_topic(partitions: i32, records: i64) -> Self {
        let shell = Self::start();
        shell.ok(&format!("topic create t -p {partitions} -c retention.ms=-1"));
        let lines = (0..partitions).flat_map(|at| (0..records).map(move |n| format!("{at},{},{n}\n", time_of(n))));
        shell.feed(r"topic produce t -f %p,%d,%v\n", lines.collect::<String>()).ok();
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The words of `line` are the arguments.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
        command.args(line.split(' ')).current_dir(&self.home).env_clear().env("HOME", self.home.path());
        command.env("ANABRANCH_BROKERS", self.server.kafka_addr()).stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ended {
        self.feed(line, "")
    }

    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ended {
        let (mut stdin, stdout) = (tempfile::tempfile().unwrap(), NamedTempFile::new().unwrap());
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        let ended = Running::start(self.command(line).stdin(stdin).stdout(File::create(&stdout).unwrap())).wait();
        Ended { stdout: fs::read(stdout).unwrap(), ..ended }
    }

    pub(crate) fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    pub(crate) fn ok(&self, line: &str) -> String {
        let (mut ended, deadline) = (self.run(line), Instant::now() + WAIT_MAX);
        let may_pass = |ended: &Ended| self.passing_errors.iter().any(|&error| ended.stderr.contains(error));
        while ended.code != Some(0) && may_pass(&ended) && Instant::now() < deadline {
            ended = self.run(line);
        }
        ended.ok()
    }

    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --format json"))).unwrap()
    }

    pub(crate) fn refusal(&self, line: &str) -> String {
        self.run(line).refusal()
    }

    /// The values that `topic consume` prints, with spaces between.
    pub(crate) fn values(&self, arguments: &str) -> String {
        self.ok(&format!("topic consume {arguments}")).lines().collect::<Vec<_>>().join(" ")
    }
}

pub(crate) fn time_of(record: i64) -> i64 {
    1_700_000_000_000 + record * 1000
}

/// One field of every object in an array.
pub(crate) fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_MAX;
    while !condition() {
        assert!(Instant::now() < deadline, "it did not happen in time");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn refusal(self) -> String {
        assert!(matches!(self.code, Some(1 | 2)), "{self:?}");
        self.stderr
    }
}

pub(crate) struct Running {
    pub(crate) child: Child,
    stderr: NamedTempFile,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        Self { child: command.stderr(stderr.reopen().unwrap()).spawn().unwrap(), stderr }
    }

    /// Gives the next line of standard output at each call.
    pub(crate) fn lines(&mut self) -> impl FnMut() -> String + use<> {
        let (stdout, (sender, lines)) = (BufReader::new(self.child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        move || lines.recv_timeout(WAIT_MAX).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) fn stop(self, signal: Signal) -> Ended {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    pub(crate) fn wait(mut self) -> Ended {
        until(|| self.child.try_wait().unwrap().is_some());
        Ended { code: self.child.wait().unwrap().code(), stdout: Vec::new(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
