//! Writes replies: chunks by vectored writes, and stored batches through a little memory or, if they are large and not
//! to be encrypted, straight from their files.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::time::Duration;

use anabranch_log::Located;
use anabranch_protocol::batch::PREFIX_LEN;
use bytes::{Buf, Bytes};
use tokio::io::Interest;

use super::socket::{Socket, TLS_STRIDE_BYTES};
use crate::reply::{Reply, Transfer};

const SLICES_MAX: usize = 512;
/// A batch that goes from its file takes two writes of its own. Below this size it is cheaper to copy, and share one.
const SEND_FILE_BYTES_MIN: u32 = 32 << 10;
const CLEAR_STRIDE_BYTES: usize = 128 << 10;
/// A client that takes none of its reply for this long is cut off, since the reply holds memory and files.
const STALL_MAX: Duration = Duration::from_secs(60);

/// Sends `replies` in order, in as few writes as it can.
pub(super) async fn send(socket: &mut Socket, replies: &mut Vec<Reply>) -> io::Result<()> {
    let has_transfers = replies.iter().any(|reply| !reply.transfers.is_empty());
    let cork = |socket: &Socket, corked| match socket.in_the_clear() {
        Some(stream) if has_transfers => system::cork(stream, corked),
        _ => Ok(()),
    };
    cork(socket, true)?;
    let (mut queued, mut read_bytes) = (VecDeque::new(), 0);
    let in_the_clear = socket.in_the_clear().is_some();
    let stride_bytes = if in_the_clear { CLEAR_STRIDE_BYTES } else { TLS_STRIDE_BYTES };
    for Reply { frame, transfers, .. } in replies.iter_mut() {
        let (mut chunks, mut taken) = (frame.chunks.drain(..), 0);
        for (&gap, Transfer(batches)) in frame.gaps.iter().zip(transfers) {
            queued.extend(chunks.by_ref().take(gap - taken));
            taken = gap;
            for batch in batches {
                queued.push_back(Bytes::copy_from_slice(&batch.extent.prefix()));
                if in_the_clear && batch.extent.len >= SEND_FILE_BYTES_MIN {
                    send_chunks(socket, &mut queued).await?;
                    send_after_prefix(socket, batch).await?;
                    continue;
                }
                // A stride at a time, so that it is sent while it is still in the core's cache.
                let Range { start, end } = after_prefix(batch);
                for position in (start..end).step_by(stride_bytes) {
                    let mut piece = vec![0; stride_bytes.min((end - position) as usize)];
                    batch.file.read_at(&mut piece, position).map_err(io::Error::other)?;
                    read_bytes += piece.len();
                    queued.push_back(piece.into());
                    if read_bytes >= stride_bytes {
                        send_chunks(socket, &mut queued).await?;
                        read_bytes = 0;
                    }
                }
            }
        }
        queued.extend(chunks);
    }
    send_chunks(socket, &mut queued).await?;
    replies.clear();
    cork(socket, false)
}

async fn send_chunks(socket: &mut Socket, chunks: &mut VecDeque<Bytes>) -> io::Result<()> {
    while !chunks.is_empty() {
        let slices: Vec<_> = chunks.iter().take(SLICES_MAX).map(|chunk| IoSlice::new(chunk)).collect();
        let mut sent = when_writable(socket, |socket| socket.try_write_vectored(&slices)).await?;
        while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= sent) {
            sent -= chunk.len();
        }
        if let Some(chunk) = chunks.front_mut() {
            chunk.advance(sent);
        }
    }
    if socket.in_the_clear().is_some() { Ok(()) } else { when_writable(socket, Socket::try_flush).await }
}

/// Where in its file a batch has the bytes that are sent as they are stored.
fn after_prefix(batch: &Located) -> Range<u64> {
    let start = u64::from(batch.extent.place.position);
    start + PREFIX_LEN as u64..start + u64::from(batch.extent.len)
}

async fn send_after_prefix(socket: &mut Socket, batch: &Located) -> io::Result<()> {
    let Range { start: mut position, end } = after_prefix(batch);
    while position < end {
        let send = |socket: &mut Socket| {
            let stream = socket.in_the_clear().ok_or(io::ErrorKind::Unsupported)?;
            stream.try_io(Interest::WRITABLE, || system::send_file(stream, batch, position, (end - position) as usize))
        };
        match when_writable(socket, send).await? {
            0 => return Err(io::Error::other(format!("{} ends inside a batch", batch.file.path().display()))),
            sent => position += sent as u64,
        }
    }
    Ok(())
}

async fn when_writable<T>(socket: &mut Socket, mut write: impl FnMut(&mut Socket) -> io::Result<T>) -> io::Result<T> {
    tokio::task::coop::consume_budget().await;
    loop {
        match write(socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => return written,
        }
        tokio::time::timeout(STALL_MAX, socket.writable()).await??;
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;

    use anabranch_log::Located;
    use tokio::net::TcpStream;

    /// While corked, a prefix and its batch share packets.
    pub(super) fn cork(stream: &TcpStream, corked: bool) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_tcp_cork(stream, corked)?)
    }

    pub(super) fn send_file(stream: &TcpStream, batch: &Located, mut position: u64, len: usize) -> io::Result<usize> {
        let file = batch.file.as_std().ok_or(io::ErrorKind::Unsupported)?;
        Ok(rustix::fs::sendfile(stream, file, Some(&mut position), len)?)
    }
}

/// Elsewhere no reply has a transfer.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use anabranch_log::Located;
    use tokio::net::TcpStream;

    pub(super) fn cork(_: &TcpStream, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn send_file(_: &TcpStream, _: &Located, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
