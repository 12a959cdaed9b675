//! A blocking connection that sends frames made beforehand, and reads every answer into one buffer.

use std::io::{Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anabranch_protocol::messages::{
    CreateAclsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeRedpandaRolesRequest,
    EndTxnRequest, FetchRequest, FindCoordinatorRequest, IncrementalAlterConfigsRequest, InitProducerIdRequest,
    ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, OffsetFetchRequest, ProduceRequest,
};
use anabranch_protocol::{Field, Request, decode_response, encode_request};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::tls;

pub const WAIT_MAX: Duration = Duration::from_secs(60);
const RESPONSE_BYTES_MAX: usize = 128 << 20;
/// Far below any real client's, so that a broker that asks for a retry is not measured by the wait.
pub const RETRY_WAIT: Duration = Duration::from_millis(1);

/// A request that the load sends, at the last version that names topics.
pub trait Spoken: Request {
    const VERSION: i16;
}

impl Spoken for ProduceRequest {
    const VERSION: i16 = 12;
}

impl Spoken for CreatePartitionsRequest {
    const VERSION: i16 = 3;
}

impl Spoken for FetchRequest {
    const VERSION: i16 = 12;
}

impl Spoken for MetadataRequest {
    const VERSION: i16 = 9;
}

impl Spoken for ListOffsetsRequest {
    const VERSION: i16 = 7;
}

impl Spoken for CreateTopicsRequest {
    const VERSION: i16 = 7;
}

impl Spoken for DeleteTopicsRequest {
    const VERSION: i16 = 5;
}

impl Spoken for FindCoordinatorRequest {
    const VERSION: i16 = 3;
}

impl Spoken for OffsetCommitRequest {
    const VERSION: i16 = 9;
}

impl Spoken for OffsetFetchRequest {
    const VERSION: i16 = 7;
}

impl Spoken for InitProducerIdRequest {
    const VERSION: i16 = 5;
}

impl Spoken for EndTxnRequest {
    const VERSION: i16 = 5;
}

impl Spoken for IncrementalAlterConfigsRequest {
    const VERSION: i16 = 1;
}

impl Spoken for CreateAclsRequest {
    const VERSION: i16 = 3;
}

impl Spoken for DescribeRedpandaRolesRequest {
    const VERSION: i16 = 0;
}

/// A request that is encoded once and sent any number of times.
pub struct Ready<R> {
    frame: Bytes,
    correlation_id: i32,
    request: PhantomData<R>,
}

impl<R: Spoken> Ready<R> {
    pub fn new(request: &R, correlation_id: i32) -> Result<Self> {
        let frame = encode_request(request, R::VERSION, correlation_id, Some("bench"))?.into_bytes();
        Ok(Self { frame, correlation_id, request: PhantomData })
    }
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    socket: Box<dyn Stream>,
    buffer: Bytes,
}

impl Connection {
    pub fn open(address: &str, ca: Option<&Path>) -> Result<Self> {
        let socket = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(WAIT_MAX))?;
        socket.set_write_timeout(Some(WAIT_MAX))?;
        let socket: Box<dyn Stream> = match ca {
            Some(ca) => Box::new(tls::wrap(socket, ca)?),
            None => Box::new(socket),
        };
        Ok(Self { socket, buffer: Bytes::new() })
    }

    pub fn send<R>(&mut self, ready: &Ready<R>) -> Result<()> {
        self.socket.write_all(&ready.frame).and_then(|()| self.socket.flush()).context("cannot send a request")
    }

    /// The next answer, which must be to `ready`.
    pub fn receive<R: Spoken>(&mut self, ready: &Ready<R>) -> Result<R::Response> {
        let mut len = [0; 4];
        self.socket.read_exact(&mut len).with_context(|| format!("no answer to {}", R::KEY))?;
        let len = u32::from_be_bytes(len) as usize;
        ensure!(len <= RESPONSE_BYTES_MAX, "an answer claims {len} bytes");

        // Once the last answer is dropped the buffer has one owner, and this neither copies nor clears it.
        let mut buffer = std::mem::take(&mut self.buffer).try_into_mut().unwrap_or_default();
        buffer.resize(len.max(buffer.len()), 0);
        self.socket.read_exact(&mut buffer[..len]).context("an answer is cut short")?;
        self.buffer = buffer.freeze();

        let (correlation_id, response) = decode_response::<R>(self.buffer.slice(..len), R::VERSION)?;
        ensure!(correlation_id == ready.correlation_id, "an answer came out of order");
        Ok(response)
    }

    pub fn call<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        let ready = Ready::new(request, 0)?;
        self.send(&ready)?;
        self.receive(&ready)
    }

    /// Waits until the broker has answered once. Thousands of connections that are opened without this overrun its
    /// backlog, and the first run out of time for their handshakes.
    pub fn greeted(mut self) -> Result<Self> {
        self.call(&MetadataRequest { topics: Some(Vec::new()), ..Default::default() })?;
        Ok(self)
    }

    /// Sends `request` until it succeeds, or fails for good.
    pub fn insist<R: Spoken>(&mut self, request: &R) -> Result<R::Response> {
        let deadline = Instant::now() + WAIT_MAX;
        loop {
            let response = self.call(request)?;
            let Some(error) = response.first_error() else { return Ok(response) };
            ensure!(error.is_retriable() && Instant::now() < deadline, "{}: {error}", R::KEY);
            sleep(RETRY_WAIT);
        }
    }
}
