//! A client's socket, in the clear or under TLS, with calls that never wait.
//!
//! Under TLS each system call moves many records, and a record is encrypted in the one copy that is made of it.

use std::io::{self, BufRead, IoSlice, Write};

use bytes::{Buf, BufMut, BytesMut};
use rustls::ServerConnection;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

/// How much is encrypted and written at a time: many records, and little enough to stay in a core's cache.
pub(super) const TLS_STRIDE_BYTES: usize = 256 << 10;
const TLS_READ_BYTES: usize = 64 << 10;

pub(super) struct Socket {
    tcp: TcpStream,
    tls: Option<Box<Tls>>,
}

struct Tls {
    session: ServerConnection,
    /// Read, and not yet decrypted. rustls alone would read 4 KiB a call.
    received: BytesMut,
}

impl From<TcpStream> for Socket {
    fn from(tcp: TcpStream) -> Self {
        Self { tcp, tls: None }
    }
}

impl From<TlsStream<TcpStream>> for Socket {
    fn from(stream: TlsStream<TcpStream>) -> Self {
        let (tcp, mut session) = stream.into_inner();
        // Twice, so that a stride which ends in the middle of a chunk still goes in one write.
        session.set_buffer_limit(Some(2 * TLS_STRIDE_BYTES));
        Self { tcp, tls: Some(Box::new(Tls { session, received: BytesMut::new() })) }
    }
}

impl Socket {
    /// The stream, if bytes may go to it as they are.
    pub(super) fn in_the_clear(&self) -> Option<&TcpStream> {
        self.tls.is_none().then_some(&self.tcp)
    }

    pub(super) async fn readable(&self) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            tokio::task::coop::consume_budget().await;
            if !tls.received.is_empty() || !tls.session.wants_read() {
                return Ok(());
            }
        }
        self.tcp.readable().await
    }

    pub(super) async fn writable(&self) -> io::Result<()> {
        self.tcp.writable().await
    }

    /// Gives 0 at the end of the stream. `buffer` must have room.
    pub(super) fn try_read_buf(&mut self, buffer: &mut impl BufMut) -> io::Result<usize> {
        match &mut self.tls {
            None => self.tcp.try_read_buf(buffer),
            Some(tls) => tls.read(&self.tcp, buffer),
        }
    }

    /// Some of what it takes may be held back until [`Self::try_flush`].
    pub(super) fn try_write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.try_flush()?;
        match &mut self.tls {
            None => self.tcp.try_write_vectored(slices),
            Some(tls) => tls.session.writer().write_vectored(slices),
        }
    }

    pub(super) fn try_flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.session.wants_write()) {
            tls.session.write_tls(&mut Unwaiting(&self.tcp))?;
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.session.send_close_notify();
        }
        // That, or an alert, is a courtesy.
        let _ = self.try_flush();
    }
}

impl Tls {
    fn read(&mut self, tcp: &TcpStream, buffer: &mut impl BufMut) -> io::Result<usize> {
        let (mut total, mut has_read) = (0, false);
        while buffer.has_remaining_mut() {
            let mut reader = self.session.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(plain) => {
                    let len = plain.len().min(buffer.remaining_mut());
                    buffer.put_slice(&plain[..len]);
                    reader.consume(len);
                    total += len;
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if self.received.is_empty() {
                match (total, has_read) {
                    (1.., _) => break,
                    // Records without data must not keep the thread.
                    (0, true) => return Err(io::ErrorKind::WouldBlock.into()),
                    (0, false) => has_read = true,
                }
                self.received.reserve(TLS_READ_BYTES);
                // An idle connection keeps no buffer. Frames have lengths, so an end needs no `close_notify`.
                if tcp.try_read_buf(&mut self.received).inspect_err(|_| self.received = BytesMut::new())? == 0 {
                    break;
                }
            }
            self.session.read_tls(&mut (&mut self.received).reader())?;
            self.session.process_new_packets().map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        }
        Ok(total)
    }
}

struct Unwaiting<'a>(&'a TcpStream);

impl Write for Unwaiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
