//! Cuts what a connection receives into frames.
//!
//! **Invariant:** memory follows the bytes that the connection has sent, never a length that it claims.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::budget::{Budget, Charge};
use super::socket::Socket;

const LENGTH_BYTES: usize = size_of::<i32>();
/// Frames up to this size come through a shared buffer, several in a read. A larger one gets its own.
const SHARED_BYTES: usize = 16 << 10;
/// A frame's buffer may run ahead of its bytes by as much as the connection has sent so far, up to this or to double.
const AHEAD_BYTES_MAX: usize = 4 << 20;
const STRIDE_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("a request of {0} bytes is outside 0 to {1} ({2}); is this a Kafka client, with the listener's protocol?")]
pub(super) struct BadLength(i32, usize, &'static str);

/// What a connection may send.
#[derive(Clone)]
pub(super) struct Allowance {
    pub(super) frame_bytes_max: usize,
    /// The one that gives that limit.
    pub(super) setting: &'static str,
    pub(super) budget: Budget,
}

/// A whole frame, without its length.
pub(super) struct Received {
    pub(super) bytes: Bytes,
    pub(super) charge: Charge,
}

struct Large {
    len: usize,
    bytes: Vec<u8>,
    charge: Charge,
    charged_bytes: usize,
}

pub(super) struct Inbox {
    shared: BytesMut,
    large: Option<Large>,
    /// Whether the last frame was large. Then only the next one's length is read ahead, which spares it a copy.
    expects_large: bool,
    received_bytes: usize,
    allowance: Allowance,
}

impl Inbox {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self { shared: BytesMut::new(), large: None, expects_large: false, received_bytes: 0, allowance }
    }

    /// Call it between frames, since a frame is charged to one budget.
    pub(super) fn allow(&mut self, allowance: Allowance) {
        self.allowance = allowance;
    }

    /// The next frame, if all of it is here.
    pub(super) fn take(&mut self) -> Result<Option<Received>, BadLength> {
        if self.large.is_some() {
            let Some(Large { len, mut bytes, charge, .. }) = self.large.take_if(|it| it.bytes.len() >= it.len) else {
                return Ok(None);
            };
            self.shared.extend_from_slice(&bytes[len..]);
            bytes.truncate(len);
            return Ok(Some(Received { bytes: bytes.into(), charge }));
        }
        let Some((length, body)) = self.shared.split_first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
        let claimed = i32::from_be_bytes(*length);
        let Allowance { frame_bytes_max, setting, .. } = self.allowance;
        let len = usize::try_from(claimed).ok().filter(|&len| len <= frame_bytes_max);
        let len = len.ok_or(BadLength(claimed, frame_bytes_max, setting))?;
        self.expects_large = LENGTH_BYTES + len > SHARED_BYTES;
        if let Some(frame) = body.get(..len) {
            // A copy, so that whoever keeps a few bytes of it does not keep the whole buffer.
            let bytes = Bytes::copy_from_slice(frame);
            self.shared.advance(LENGTH_BYTES + len);
            return Ok(Some(Received { bytes, charge: Charge::default() }));
        }
        if self.expects_large {
            self.large = Some(Large { len, bytes: body.to_vec(), charge: Charge::default(), charged_bytes: 0 });
            self.shared.clear();
        }
        Ok(None)
    }

    /// Whether there is somewhere to read to.
    pub(super) fn has_room(&self) -> bool {
        self.large.as_ref().map_or(self.shared.len() < SHARED_BYTES, |large| large.bytes.len() < large.len)
    }

    /// Whether a frame that holds part of the budget is waiting for the client.
    pub(super) fn awaits_large_frame(&self) -> bool {
        self.large.as_ref().is_some_and(|large| large.bytes.len() < large.charged_bytes)
    }

    /// Whether the next read would be the first to take from the budget for a frame.
    pub(super) fn begins_large_frame(&self) -> bool {
        self.large.as_ref().is_some_and(|large| large.charged_bytes == 0)
    }

    /// Which stride of a large frame is arriving. Only a whole stride is progress, or a trickle could last for ever.
    pub(super) fn stride(&self) -> Option<usize> {
        self.large.as_ref().filter(|large| large.bytes.len() < large.len).map(|it| it.bytes.len() / STRIDE_BYTES)
    }

    /// Reads once, and gives 0 at the end of the stream. It is cancel-safe.
    pub(super) async fn fill(&mut self, stream: &mut Socket) -> io::Result<usize> {
        loop {
            stream.readable().await?;
            let read = match &mut self.large {
                Some(large) => {
                    if large.bytes.len() >= large.charged_bytes {
                        let ahead = self.received_bytes.min(AHEAD_BYTES_MAX).max(large.bytes.len()).max(SHARED_BYTES);
                        let capacity = large.len.min(large.bytes.len() + ahead);
                        self.allowance.budget.grow(&mut large.charge, capacity - large.charged_bytes).await;
                        large.bytes.reserve_exact(capacity + LENGTH_BYTES - large.bytes.len());
                        large.charged_bytes = capacity;
                    }
                    // The last read of a frame also brings the length of the next.
                    let beyond = if large.charged_bytes == large.len { LENGTH_BYTES } else { 0 };
                    let room = large.charged_bytes + beyond - large.bytes.len();
                    stream.try_read_buf(&mut (&mut large.bytes).limit(room))
                }
                None => {
                    let awaits_length = self.expects_large && self.shared.len() < LENGTH_BYTES;
                    let room = if awaits_length { LENGTH_BYTES } else { SHARED_BYTES } - self.shared.len();
                    self.shared.reserve(room);
                    stream.try_read_buf(&mut (&mut self.shared).limit(room))
                }
            };
            match read {
                // An idle connection keeps no buffer.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.shared.is_empty() => {
                    self.shared = BytesMut::new();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.inspect(|&len| self.received_bytes = self.received_bytes.saturating_add(len)),
            }
        }
    }
}
