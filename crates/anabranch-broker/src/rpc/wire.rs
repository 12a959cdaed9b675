//! Frames on a connection: a length, an id, a code and a CRC-32C, all big-endian, then a body of that length.
//!
//! The checksum covers the id, the code and the body. A follower stores what it is sent under a checksum of its own, so
//! what TCP lets through would be served as sound.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::RpcError;

const HEADER_BYTES: usize = 14;
/// An entry of a log may take 1 GiB.
const BODY_BYTES_MAX: usize = (1 << 30) + (16 << 20);
const READ_BYTES_MIN: usize = 16 << 10;
/// Beyond this, room for a frame is made only as its bytes arrive.
const RESERVED_BYTES_MAX: usize = 8 << 20;
/// How long a peer may take none of what is written to it.
const STALL_MAX: Duration = Duration::from_secs(30);

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

/// A frame as it was read. In a call, the id pairs a response with its request, and the code names the service.
pub(crate) struct Frame {
    pub(super) id: u32,
    pub(super) code: u16,
    pub(crate) body: Bytes,
}

/// A connection whose greetings are exchanged.
pub(crate) struct Wire {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
}

impl Wire {
    pub(super) fn new(stream: impl Duplex) -> Self {
        let (read, write) = tokio::io::split(Box::new(stream) as Box<dyn Duplex>);
        Self {
            reader: Reader { half: read, buffer: BytesMut::new() },
            writer: Writer { half: write, queued: Vec::new() },
        }
    }
}

fn checksum(id: u32, code: u16, body: &[Bytes]) -> u32 {
    let (id, code) = (id.to_be_bytes(), code.to_be_bytes());
    anabranch_checksum::crc32c_of_parts([&id[..], &code].into_iter().chain(body.iter().map(|chunk| &chunk[..])))
}

pub(crate) struct Reader {
    half: ReadHalf<Box<dyn Duplex>>,
    buffer: BytesMut,
}

impl Reader {
    /// The next frame, however long that takes. Dropping the future loses nothing.
    pub(crate) async fn frame(&mut self) -> Result<Frame, RpcError> {
        self.frame_up_to(BODY_BYTES_MAX).await
    }

    pub(crate) async fn message<M: Message + Default>(&mut self) -> Result<M, RpcError> {
        Ok(M::decode(self.frame().await?.body)?)
    }

    pub(super) async fn frame_up_to(&mut self, body_bytes_max: usize) -> Result<Frame, RpcError> {
        self.fill(HEADER_BYTES).await?;
        let len = (&self.buffer[..]).get_u32() as usize;
        if len > body_bytes_max {
            return Err(RpcError::Malformed(format!("a frame of {len} bytes is larger than {body_bytes_max}")));
        }
        self.fill(HEADER_BYTES + len).await?;
        self.buffer.advance(size_of::<u32>());
        let (id, code, stated) = (self.buffer.get_u32(), self.buffer.get_u16(), self.buffer.get_u32());
        let body = self.buffer.split_to(len).freeze();
        if checksum(id, code, std::slice::from_ref(&body)) != stated {
            return Err(RpcError::Malformed("a frame was damaged on its way".into()));
        }
        Ok(Frame { id, code, body })
    }

    async fn fill(&mut self, len: usize) -> Result<(), RpcError> {
        while self.buffer.len() < len {
            let (held, missing) = (self.buffer.len(), len - self.buffer.len());
            if self.buffer.capacity() < held + missing.min(RESERVED_BYTES_MAX) {
                self.buffer.reserve(missing.clamp(READ_BYTES_MIN, RESERVED_BYTES_MAX.max(held)));
            }
            if self.half.read_buf(&mut self.buffer).await? == 0 {
                return Err(RpcError::closed());
            }
        }
        Ok(())
    }
}

pub(crate) struct Writer {
    half: WriteHalf<Box<dyn Duplex>>,
    queued: Vec<Bytes>,
}

impl Writer {
    /// Sends one frame of a stream, whose body is `chunks` end to end. Dropping the future spoils the connection.
    pub(crate) async fn send(&mut self, chunks: Vec<Bytes>) -> Result<(), RpcError> {
        self.queue(0, 0, chunks);
        self.flush().await
    }

    pub(crate) async fn send_message(&mut self, message: &impl Message) -> Result<(), RpcError> {
        self.send(vec![message.encode_to_vec().into()]).await
    }

    /// Tells the other side that no more frames come.
    pub(crate) async fn finish(&mut self) {
        // A connection that is broken says as much.
        let _ = timeout(STALL_MAX, self.half.shutdown()).await;
    }

    pub(super) fn queue(&mut self, id: u32, code: u16, chunks: Vec<Bytes>) {
        let mut header = BytesMut::with_capacity(HEADER_BYTES);
        // A body that does not fit is above the reader's limit too.
        header.put_u32(chunks.iter().map(Bytes::len).sum::<usize>().try_into().unwrap_or(u32::MAX));
        header.put_u32(id);
        header.put_u16(code);
        header.put_u32(checksum(id, code, &chunks));
        self.queued.push(header.freeze());
        self.queued.extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()));
    }

    pub(super) async fn flush(&mut self) -> Result<(), RpcError> {
        let chunks = std::mem::take(&mut self.queued);
        let mut slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match timeout(STALL_MAX, self.half.write_vectored(left)).await?? {
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                written => IoSlice::advance_slices(&mut left, written),
            }
        }
        Ok(timeout(STALL_MAX, self.half.flush()).await??)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_has_the_bytes_of_the_first_release_and_with_any_bit_flipped_is_refused() {
        let mut sender = Wire::new(tokio::io::duplex(1).0).writer;
        sender.queue(7, 3, vec!["ab".into(), "c".into()]);
        let sent = sender.queued.concat();
        assert_eq!(sent, b"\x00\x00\x00\x03\x00\x00\x00\x07\x00\x03\x09\xa1\x81\xfa\x61\x62\x63");
        for flipped in (0..sent.len() * 8).map(Some).chain([None]) {
            let (mut bytes, (mut near, far)) = (sent.clone(), tokio::io::duplex(sent.len()));
            flipped.inspect(|bit| bytes[bit / 8] ^= 1 << (bit % 8));
            near.write_all(&bytes).await.unwrap();
            drop(near);
            let frame = Wire::new(far).reader.frame().await.ok().map(|it| (it.id, it.code, it.body));
            assert_eq!(frame, flipped.is_none().then(|| (7, 3, "abc".into())), "bit {flipped:?}");
        }
    }
}
