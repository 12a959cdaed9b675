//! Writes replies: chunks by vectored writes, and large stored batches straight from their files.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::Duration;

use anabranch_log::Located;
use anabranch_protocol::Frame;
use anabranch_protocol::batch::PREFIX_LEN;
use bytes::{Buf, Bytes};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

const SLICES_MAX: usize = 512;
/// A client that takes none of its reply for this long is cut off, since the reply holds memory and files.
const STALL_MAX: Duration = Duration::from_secs(60);

/// The stored batches that fill one gap of a frame.
pub(crate) struct Transfer(Vec<Located>);

impl Transfer {
    /// Gives the batches back if they cannot go from file to socket without waiting for the disk.
    pub(crate) fn of_cached(batches: Vec<Located>) -> Result<Self, Vec<Located>> {
        let ends = [batches.first(), batches.last()];
        if ends.into_iter().flatten().all(system::is_cached) { Ok(Self(batches)) } else { Err(batches) }
    }
}

/// An encoded response.
#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) frame: Frame,
    /// One for each gap of the frame.
    pub(crate) transfers: Vec<Transfer>,
    /// The allowance for the reply's memory, given back once it is sent.
    pub(crate) _memory: Option<OwnedSemaphorePermit>,
}

/// Sends `replies` in order, in as few writes as it can.
pub(super) async fn send(stream: &TcpStream, replies: &mut Vec<Reply>) -> io::Result<()> {
    let corked = replies.iter().any(|reply| !reply.transfers.is_empty());
    if corked {
        system::cork(stream, true)?;
    }
    let mut queued = VecDeque::new();
    for Reply { frame, transfers, .. } in replies.iter_mut() {
        let (mut chunks, mut taken) = (frame.chunks.drain(..), 0);
        for (&gap, Transfer(batches)) in frame.gaps.iter().zip(transfers) {
            queued.extend(chunks.by_ref().take(gap - taken));
            taken = gap;
            for batch in batches {
                queued.push_back(Bytes::copy_from_slice(&batch.extent.prefix()));
                send_chunks(stream, &mut queued).await?;
                send_after_prefix(stream, batch).await?;
            }
        }
        queued.extend(chunks);
    }
    send_chunks(stream, &mut queued).await?;
    replies.clear();
    if corked { system::cork(stream, false) } else { Ok(()) }
}

async fn send_chunks(stream: &TcpStream, chunks: &mut VecDeque<Bytes>) -> io::Result<()> {
    while !chunks.is_empty() {
        let slices: Vec<_> = chunks.iter().take(SLICES_MAX).map(|chunk| IoSlice::new(chunk)).collect();
        let mut sent = when_writable(stream, || stream.try_write_vectored(&slices)).await?;
        while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= sent) {
            sent -= chunk.len();
        }
        if let Some(chunk) = chunks.front_mut() {
            chunk.advance(sent);
        }
    }
    Ok(())
}

async fn send_after_prefix(stream: &TcpStream, batch: &Located) -> io::Result<()> {
    let start = u64::from(batch.extent.place.position);
    let (mut position, end) = (start + PREFIX_LEN as u64, start + u64::from(batch.extent.len));
    while position < end {
        let send = || system::send_file(stream, batch, position, (end - position) as usize);
        match when_writable(stream, || stream.try_io(Interest::WRITABLE, send)).await? {
            0 => return Err(io::Error::other(format!("{} ends inside a batch", batch.file.path().display()))),
            sent => position += sent as u64,
        }
    }
    Ok(())
}

async fn when_writable(stream: &TcpStream, mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    tokio::task::coop::consume_budget().await;
    loop {
        match write() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            written => return written,
        }
        tokio::time::timeout(STALL_MAX, stream.writable()).await??;
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::{self, IoSliceMut};

    use anabranch_log::Located;
    use rustix::io::{ReadWriteFlags, preadv2};
    use tokio::net::TcpStream;

    /// Judged by its last byte.
    pub(super) fn is_cached(batch: &Located) -> bool {
        let last = u64::from(batch.extent.place.position) + u64::from(batch.extent.len) - 1;
        let read = |file| preadv2(file, &mut [IoSliceMut::new(&mut [0])], last, ReadWriteFlags::NOWAIT);
        batch.file.as_std().is_some_and(|file| read(file) == Ok(1))
    }

    /// While corked, a prefix and its batch share packets.
    pub(super) fn cork(stream: &TcpStream, corked: bool) -> io::Result<()> {
        Ok(rustix::net::sockopt::set_tcp_cork(stream, corked)?)
    }

    pub(super) fn send_file(stream: &TcpStream, batch: &Located, mut position: u64, len: usize) -> io::Result<usize> {
        let file = batch.file.as_std().ok_or(io::ErrorKind::Unsupported)?;
        Ok(rustix::fs::sendfile(stream, file, Some(&mut position), len)?)
    }
}

/// Elsewhere nothing counts as cached, so every batch is read into memory.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;

    use anabranch_log::Located;
    use tokio::net::TcpStream;

    pub(super) fn is_cached(_: &Located) -> bool {
        false
    }

    pub(super) fn cork(_: &TcpStream, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn send_file(_: &TcpStream, _: &Located, _: u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
