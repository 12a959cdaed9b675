//! Frames in and chunks out, over one stream.
//!
//! **Invariant:** reading and writing are cancel-safe: all progress is kept here, never in a future.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const LENGTH_BYTES: usize = 4;
/// Frames up to this size share a buffer, so that one read can bring many. Larger ones get a buffer of their own.
const SHARED_BUFFER_BYTES: usize = 4 << 10;
const SLICES_PER_WRITE_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(super) enum SocketError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the broker closed it")]
    Closed,
    /// The four bytes that should have been a length within the limit.
    #[error("a frame is too long")]
    BadLength([u8; LENGTH_BYTES]),
}

pub(super) struct FrameReader<R> {
    stream: R,
    shared: BytesMut,
    /// A large frame that is partly read, and its whole length.
    large: Option<(Vec<u8>, usize)>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(super) fn new(stream: R) -> Self {
        Self { stream, shared: BytesMut::new(), large: None }
    }

    /// The next frame, without its length.
    pub(super) async fn next(&mut self, bytes_max: usize) -> Result<Bytes, SocketError> {
        loop {
            if let Some(frame) = self.take_frame(bytes_max)? {
                return Ok(frame);
            }
            let read = match &mut self.large {
                Some((frame, len)) => {
                    let missing = *len - frame.len();
                    self.stream.read_buf(&mut frame.limit(missing)).await
                }
                None => {
                    if self.shared.capacity() - self.shared.len() < SHARED_BUFFER_BYTES / 4 {
                        self.shared.reserve(SHARED_BUFFER_BYTES);
                    }
                    self.stream.read_buf(&mut self.shared).await
                }
            };
            match read {
                Ok(0) => return Err(SocketError::Closed),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(SocketError::Closed),
                other => other?,
            };
        }
    }

    fn take_frame(&mut self, bytes_max: usize) -> Result<Option<Bytes>, SocketError> {
        if self.large.is_some() {
            return Ok(self.large.take_if(|(frame, len)| frame.len() == *len).map(|(frame, _)| frame.into()));
        }
        let Some((&length, body)) = self.shared.split_first_chunk() else { return Ok(None) };
        let len = u32::from_be_bytes(length) as usize;
        if len > bytes_max {
            return Err(SocketError::BadLength(length));
        }
        if len <= body.len() {
            self.shared.advance(LENGTH_BYTES);
            return Ok(Some(self.shared.split_to(len).freeze()));
        }
        if len > SHARED_BUFFER_BYTES {
            let mut frame = Vec::with_capacity(len);
            frame.extend_from_slice(body);
            self.shared.clear();
            self.large = Some((frame, len));
        }
        Ok(None)
    }
}

pub(super) struct ChunkWriter<W> {
    stream: W,
    chunks: VecDeque<Bytes>,
    queued_bytes: u64,
    written_bytes: u64,
    flushed_bytes: u64,
}

impl<W: AsyncWrite + Unpin> ChunkWriter<W> {
    pub(super) fn new(stream: W) -> Self {
        Self { stream, chunks: VecDeque::new(), queued_bytes: 0, written_bytes: 0, flushed_bytes: 0 }
    }

    /// Queues chunks, and returns the position in the stream at which they end.
    pub(super) fn push(&mut self, chunks: Vec<Bytes>) -> u64 {
        for chunk in chunks.into_iter().filter(|chunk| !chunk.is_empty()) {
            self.queued_bytes += chunk.len() as u64;
            self.chunks.push_back(chunk);
        }
        self.queued_bytes
    }

    pub(super) fn has_flushed(&self, position: u64) -> bool {
        position <= self.flushed_bytes
    }

    pub(super) fn is_idle(&self) -> bool {
        self.has_flushed(self.queued_bytes)
    }

    /// Writes all that is queued.
    pub(super) async fn flush(&mut self) -> Result<(), SocketError> {
        while !self.chunks.is_empty() {
            let slices: Vec<_> =
                self.chunks.iter().take(SLICES_PER_WRITE_MAX).map(|chunk| IoSlice::new(chunk)).collect();
            let mut written = self.stream.write_vectored(&slices).await?;
            if written == 0 {
                return Err(SocketError::Closed);
            }
            self.written_bytes += written as u64;
            while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
                written -= chunk.len();
            }
            if let Some(chunk) = self.chunks.front_mut() {
                chunk.advance(written);
            }
        }
        self.stream.flush().await?;
        self.flushed_bytes = self.written_bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn frames_survive_any_pipe_and_being_cancelled_at_every_wait() {
        let lens = [0, 1, 70_000, 3, 4095, 4096, 4097, 9000, 9000, 5];
        let frames = lens.map(|len| (0..len).map(|index| (index * 7 + len) as u8).collect::<Bytes>());
        for pipe_bytes in [3, 1000, 5000, 1 << 20] {
            let (near, far) = tokio::io::duplex(pipe_bytes);
            let (mut writer, mut reader) = (ChunkWriter::new(near), FrameReader::new(far));
            for frame in &frames {
                writer.push(vec![(frame.len() as u32).to_be_bytes().to_vec().into(), frame.clone()]);
            }
            let mut read = Vec::new();
            while read.len() < frames.len() {
                writer.flush().now_or_never().transpose().unwrap();
                read.extend(reader.next(70_000).now_or_never().transpose().unwrap());
            }
            assert!(read == frames && writer.is_idle(), "{pipe_bytes}");
        }
    }

    #[test]
    fn a_length_over_the_limit_or_a_cut_frame_is_an_error() {
        let next = |bytes: &[u8]| FrameReader::new(bytes).next(8).now_or_never().unwrap();
        assert!(matches!(next(&[0, 0, 0, 9]), Err(SocketError::BadLength(_))));
        assert!(matches!(next(&[0xff; 4]), Err(SocketError::BadLength(_))));
        assert!(matches!(next(&[0, 0, 0, 8, 1]), Err(SocketError::Closed)));
    }
}
