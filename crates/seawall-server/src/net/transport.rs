//! A socket that never blocks: TCP, Unix or TLS.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::os::fd::AsFd;

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};
use rustix::buffer::spare_capacity;
use rustls::ServerConnection;

pub enum Transport {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(TcpStream, Box<ServerConnection>),
}

impl Transport {
    pub fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream) | Self::Tls(stream, _) => stream,
            Self::Unix(stream) => stream,
        }
    }

    /// Adds to `buffer`, up to its capacity. Returns the count, which is zero at the end, and whether
    /// more may be waiting.
    #[inline]
    pub fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<(usize, bool)> {
        let socket = match self {
            Self::Tcp(stream) => TcpStream::as_fd(stream),
            Self::Unix(stream) => UnixStream::as_fd(stream),
            Self::Tls(stream, tls) => return read_tls(stream, tls, buffer),
        };
        let (count, _) =
            rustix::net::recv(socket, spare_capacity(buffer), rustix::net::RecvFlags::empty())?;
        Ok((count, buffer.len() == buffer.capacity()))
    }

    #[inline]
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&mut *self, slices) {
            (Self::Tcp(stream), [only]) => stream.write(only),
            (Self::Tcp(stream), _) => stream.write_vectored(slices),
            (Self::Unix(stream), [only]) => stream.write(only),
            (Self::Unix(stream), _) => stream.write_vectored(slices),
            (Self::Tls(stream, tls), _) => {
                flush_tls(stream, tls)?;
                match tls.writer().write_vectored(slices)? {
                    0 => Err(ErrorKind::WouldBlock.into()),
                    count => Ok(count),
                }
            }
        }
    }

    /// Sends what [`write`](Self::write) took and has not passed on.
    #[inline]
    pub fn flush(&mut self) -> io::Result<()> {
        if let Self::Tls(stream, tls) = self { flush_tls(stream, tls) } else { Ok(()) }
    }

    /// Says goodbye, if that needs no wait.
    pub fn close(&mut self) {
        if let Self::Tls(_, tls) = self {
            tls.send_close_notify();
        }
        _ = self.flush();
    }
}

fn read_tls(
    stream: &mut TcpStream,
    tls: &mut ServerConnection,
    buffer: &mut Vec<u8>,
) -> io::Result<(usize, bool)> {
    let before = buffer.len();
    while buffer.len() < buffer.capacity() {
        let mut reader = tls.reader();
        let outcome = match reader.fill_buf() {
            Ok([]) => break,
            Ok(plain) => {
                let count = plain.len().min(buffer.capacity() - buffer.len());
                buffer.extend_from_slice(&plain[..count]);
                reader.consume(count);
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => tls
                .read_tls(stream)
                .and_then(|_| tls.process_new_packets().map(drop).map_err(io::Error::other)),
            Err(error) => Err(error),
        };
        match outcome {
            Ok(()) => {}
            Err(error) if buffer.len() > before => {
                return Ok((buffer.len() - before, error.kind() != ErrorKind::WouldBlock));
            }
            Err(error) => return Err(error),
        }
    }
    Ok((buffer.len() - before, true))
}

fn flush_tls(stream: &mut TcpStream, tls: &mut ServerConnection) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(stream)?;
    }
    Ok(())
}
