//! A buffered connection, plain or encrypted, tuned for long results.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use karez_core::{DatabaseUrl, Error, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use socket2::{SockRef, TcpKeepalive};

use crate::tls;

const READ_BUFFER_BYTES: usize = 1 << 19;
const BLOCK_ROWS: usize = 128;
const BLOCK_BYTES: usize = 1 << 16;

fn dial(url: &DatabaseUrl) -> Result<TcpStream> {
    let attempt = || {
        let mut outcome = Err(io::Error::from(io::ErrorKind::AddrNotAvailable));
        for address in (url.host.as_str(), url.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, url.connect_timeout));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(url.connect_timeout))?;
        // Finds a dead peer within two minutes, without limiting how long a query may be silent.
        let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        Ok(stream)
    };
    attempt().map_err(|error: io::Error| {
        Error::connection(error).with_fix("check the host and port in the URL, and that the server is running")
    })
}

/// Waking for each small packet of a long result costs both ends more than decoding it, so a reader that has
/// caught up with the server pauses while more arrives. Short exchanges are never delayed.
struct Paced {
    stream: Arc<TcpStream>,
    since_request: usize,
    has_caught_up: bool,
}

impl Paced {
    const LONG_RESULT_BYTES: usize = 1 << 18;
    const PAUSE: Duration = Duration::from_micros(600);

    fn new(stream: &Arc<TcpStream>) -> Self {
        Self { stream: Arc::clone(stream), since_request: 0, has_caught_up: false }
    }
}

impl Read for Paced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_caught_up && self.since_request > Self::LONG_RESULT_BYTES {
            std::thread::sleep(Self::PAUSE);
        }
        let bytes = (&*self.stream).read(buffer)?;
        self.since_request += bytes;
        self.has_caught_up = bytes < buffer.len().min(READ_BUFFER_BYTES / 4);
        Ok(bytes)
    }
}

impl Write for Paced {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.since_request = 0;
        (&*self.stream).write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// rustls reads a few kilobytes at a time.
struct ReadAhead(BufReader<Paced>);

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for ReadAhead {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Socket {
    stream: Arc<TcpStream>,
    transport: Box<dyn Transport>,
    pub is_encrypted: bool,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Socket {
    /// Until [`Socket::set_timeout`], the server must answer within the URL's time for connecting.
    pub fn open(url: &DatabaseUrl) -> Result<Self> {
        let stream = Arc::new(dial(url)?);
        let transport = Box::new(Paced::new(&stream));
        Ok(Self { stream, transport, is_encrypted: false, buffer: vec![0; 1 << 15], start: 0, end: 0 })
    }

    pub fn start_tls(&mut self, url: &DatabaseUrl) -> Result<()> {
        if self.start < self.end {
            return Err(tls::handshake_failed("the server sent data ahead of it"));
        }
        let name = ServerName::try_from(url.host.clone()).map_err(tls::handshake_failed)?;
        let config = Arc::new(tls::client_config(&url.tls)?);
        let mut session = ClientConnection::new(config, name).map_err(tls::handshake_failed)?;
        let mut below = ReadAhead(BufReader::with_capacity(READ_BUFFER_BYTES, Paced::new(&self.stream)));
        while session.is_handshaking() {
            session.complete_io(&mut below).map_err(tls::handshake_failed)?;
        }
        self.transport = Box::new(StreamOwned::new(session, below));
        self.is_encrypted = true;
        Ok(())
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> Result<()> {
        self.stream.set_read_timeout(timeout).map_err(broken)
    }

    /// Closes the socket from any thread, which wakes a blocked reader.
    pub fn closer(&self) -> impl Fn() + Send + Sync + use<> {
        let stream = Arc::downgrade(&self.stream);
        move || _ = stream.upgrade().map(|stream| stream.shutdown(Shutdown::Both))
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.transport.write_all(bytes).and_then(|()| self.transport.flush()).map_err(broken)
    }

    /// The next bytes, lent from the buffer.
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Result<&[u8]> {
        if self.end - self.start < count {
            self.fill(count)?;
        }
        self.start += count;
        Ok(&self.buffer[self.start - count..self.start])
    }

    #[inline(always)]
    pub fn take_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.first_chunk().copied().ok_or_else(malformed)
    }

    /// Takes the whole rows that lie next in the buffer, up to as many as the processor's cache holds. `frame` gives
    /// the sizes of a row's header and body, and `None` for any other message. Each row comes with the count of bytes
    /// that follow it, which a decoder may look into.
    #[inline]
    pub fn take_rows(&mut self, frame: impl Fn(&[u8]) -> Option<(usize, usize)>) -> Vec<Row<'_>> {
        let (mut rows, limit) = (Vec::with_capacity(BLOCK_ROWS), self.start + BLOCK_BYTES);
        while rows.len() < BLOCK_ROWS
            && self.start < limit
            && let rest = &self.buffer[self.start..self.end]
            && let Some((header, body)) = frame(rest)
            && let Some(beyond) = rest.len().checked_sub(header + body)
        {
            rows.push(Row { fields: Fields(&rest[header..]), beyond });
            self.start += header + body;
        }
        rows
    }

    #[inline(never)]
    fn fill(&mut self, count: usize) -> Result<()> {
        // The buffer grows only when results fill it, so that a short run stays small.
        let wanted = if self.end == self.buffer.len() { READ_BUFFER_BYTES.max(count) } else { count };
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while self.end < count {
            match self.transport.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Err(broken(io::ErrorKind::UnexpectedEof.into())),
                Ok(bytes) => self.end += bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(broken(error)),
            }
        }
        Ok(())
    }
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Error::connection("the server didn't answer in time")
            .with_fix("check that the URL's scheme and port belong together, and its timeouts"),
        io::ErrorKind::UnexpectedEof => Error::connection("the connection was lost: the server closed it"),
        _ => Error::connection(format!("the connection was lost: {error}")),
    }
}

#[cold]
pub fn malformed() -> Error {
    Error::new(karez_core::ErrorKind::Database, "the server's answer breaks its protocol")
        .with_fix("check that the URL's scheme and port belong together")
}

pub struct Row<'a> {
    pub fields: Fields<'a>,
    /// The bytes at the end of `fields` that belong to later messages.
    beyond: usize,
}

impl<'a> Row<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { fields: Fields(bytes), beyond: 0 }
    }

    /// Of what has not been read yet.
    pub fn len(&self) -> isize {
        self.fields.0.len().cast_signed() - self.beyond.cast_signed()
    }
}

/// Reads a message front to back; `None` means that it ended early.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Text that a NUL ends.
    pub fn terminated(&mut self) -> Option<String> {
        let text = self.bytes(memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| String::from_utf8_lossy(text).into_owned())
    }
}
