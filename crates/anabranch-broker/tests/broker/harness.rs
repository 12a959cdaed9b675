//! A broker in this process, and a client that sends exactly what a test says.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anabranch_broker::{Broker, Config};
use anabranch_protocol::{Field, Request, decode_response, encode_request};
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const ATTEMPTS_MAX: usize = 4;

pub(crate) struct TestBroker {
    pub(crate) broker: Broker,
    pub(crate) config: Config,
}

impl TestBroker {
    pub(crate) async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub(crate) async fn start_with(settings: &[(&str, &str)]) -> Self {
        let config = settings.iter().fold(Config::temporary().unwrap(), |config, (key, value)| config.set(*key, value));
        Self { broker: Broker::start(config.clone()).await.unwrap(), config }
    }

    /// Stops cleanly and starts on the same data, on other ports.
    pub(crate) async fn restart(self) -> Self {
        self.broker.shutdown().await.unwrap();
        Self { broker: Broker::start(self.config.clone()).await.unwrap(), config: self.config }
    }

    pub(crate) async fn connect(&self) -> Connection {
        Connection::to(self.broker.kafka_addr()).await
    }
}

pub(crate) struct Connection {
    pub(crate) stream: TcpStream,
    next_id: i32,
    unanswered: VecDeque<(i32, i16)>,
}

impl Connection {
    pub(crate) async fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, next_id: 0, unanswered: VecDeque::new() }
    }

    /// Asks at the newest version.
    pub(crate) async fn ask<R: Request>(&mut self, request: R) -> R::Response {
        self.ask_at(R::VERSIONS.max, request).await
    }

    pub(crate) async fn ask_at<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, request).await;
        self.receive::<R>().await
    }

    /// Asks at the newest version, and again as a client does while the error may pass.
    pub(crate) async fn succeed<R: Request + Clone>(&mut self, request: R) -> R::Response {
        self.succeed_at(R::VERSIONS.max, request).await
    }

    pub(crate) async fn succeed_at<R: Request + Clone>(&mut self, version: i16, request: R) -> R::Response {
        let mut response = R::Response::default();
        eventually("the request succeeds", async || {
            response = self.ask_at(version, request.clone()).await;
            let error = Field::first_error(&response);
            assert!(error.is_none_or(|code| code.is_retriable()), "{}: {error:?}", R::KEY);
            error.is_none()
        })
        .await;
        response
    }

    /// Sends a request whose response a later [`receive`](Self::receive) takes.
    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: R) {
        self.unanswered.push_back((self.next_id, version));
        self.send_unanswered(version, request).await;
    }

    pub(crate) async fn send_unanswered<R: Request>(&mut self, version: i16, request: R) {
        let frame = encode_request(&request, version, self.next_id, Some("test")).unwrap();
        self.next_id += 1;
        self.stream.write_all(&frame.into_bytes()).await.unwrap();
    }

    /// The next response, which must be to the oldest unanswered request.
    pub(crate) async fn receive<R: Request>(&mut self) -> R::Response {
        let (id, version) = self.unanswered.pop_front().unwrap();
        let frame = self.read_frame().await.expect("the broker closed the connection");
        let (answered_id, response) = decode_response::<R>(frame, version).unwrap();
        assert_eq!(answered_id, id, "responses are out of order");
        response
    }

    /// The next frame, or `None` if the broker has closed the connection.
    pub(crate) async fn read_frame(&mut self) -> Option<Bytes> {
        let read = async {
            let mut frame = vec![0; self.stream.read_u32().await.ok()? as usize];
            self.stream.read_exact(&mut frame).await.ok()?;
            Some(frame.into())
        };
        timeout(PATIENCE, read).await.expect("the broker neither answered nor closed")
    }
}

/// Tries `condition` until it holds.
pub(crate) async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    assert!(comes_true(condition).await, "never happened: {what}");
}

/// Tries `attempt` until it gives something.
pub(crate) async fn first_some<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, async || {
        found = attempt().await;
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// Repeats an `attempt` that only a stall can spoil. Each has the whole patience for its own waits.
pub(crate) async fn undisturbed<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..ATTEMPTS_MAX {
        if let Some(found) = Box::pin(attempt()).await {
            return found;
        }
    }
    panic!("not in {ATTEMPTS_MAX} attempts: {what}");
}

/// As [`eventually`], for a caller that has more to say if it never does.
pub(crate) async fn comes_true(mut condition: impl AsyncFnMut() -> bool) -> bool {
    // Waits nest, and without the box their futures would grow ever deeper.
    let wait = Box::pin(async {
        while !condition().await {
            sleep(Duration::from_millis(20)).await;
        }
    });
    timeout(PATIENCE, wait).await.is_ok()
}
