//! Runs `anabranch serve` on free loopback ports, and ends it when the test does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

pub(crate) const WAIT_MAX: Duration = Duration::from_secs(60);

/// `anabranch serve` in `dir`, with none of this process's variables. The ports are given as variables, so a test's
/// flags override them.
pub(crate) fn serve(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
    command.arg("serve").current_dir(dir).env_clear().stdin(Stdio::null()).envs([
        ("ANABRANCH_KAFKA_ADDR", "127.0.0.1:0"),
        ("ANABRANCH_ADMIN_ADDR", "127.0.0.1:0"),
        ("ANABRANCH_LANE_SEGMENT_BYTES", "1048576"),
        ("ANABRANCH_STORAGE_MIN_FREE_BYTES", "1048576"),
    ]);
    command
}

pub(crate) struct Server {
    child: Child,
    stderr: NamedTempFile,
    pub(crate) banner: Vec<String>,
}

impl Server {
    /// Returns once the broker has said that it is ready.
    pub(crate) fn start(command: &mut Command) -> Self {
        let server = Self::spawn(command);
        assert!(!server.banner.is_empty(), "it did not start: {}", server.log());
        server
    }

    /// What a broker that must not start prints.
    pub(crate) fn refusal(command: &mut Command) -> String {
        let log = Self::log_of_refusal(command);
        log[log.find("error: ").expect(&log)..].into()
    }

    pub(crate) fn log_of_refusal(command: &mut Command) -> String {
        let mut server = Self::spawn(command);
        assert_eq!(server.banner, [""; 0], "it started");
        assert!(!server.wait().success());
        server.log()
    }

    fn spawn(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut server = Self { child, stderr, banner: Vec::new() };
        let (sender, banner) = mpsc::channel();
        std::thread::spawn(move || sender.send(stdout.lines().map_while(Result::ok).take(4).collect()));
        server.banner = banner.recv_timeout(WAIT_MAX).unwrap();
        server
    }

    pub(crate) fn kafka_addr(&self) -> &str {
        self.banner[1].strip_prefix("  Kafka  ").unwrap()
    }

    pub(crate) fn admin_addr(&self) -> &str {
        self.banner[2].split_once("://").unwrap().1
    }

    /// The whole HTTP response.
    pub(crate) fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.admin_addr()).unwrap();
        stream.set_read_timeout(Some(WAIT_MAX)).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.pid(), signal).unwrap();
        self.wait()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        let deadline = Instant::now() + WAIT_MAX;
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return status;
            }
            assert!(Instant::now() < deadline, "it did not end: {}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
