//! PostgreSQL's messages, and the exchanges built from them.

use std::io;

use bytes::BytesMut;
use karez_core::{DatabaseUrl, Error, ErrorKind, Result, TlsMode};
use postgres_protocol::IsNull;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use crate::socket::{Fields, Row, Socket, malformed};
use crate::{Answer, tls};

const AUTHENTICATION: u8 = b'R';
const BACKEND_KEY: u8 = b'K';
const COMPLETE: u8 = b'C';
const COPY_IN: u8 = b'G';
const COPY_OUT: u8 = b'H';
const DESCRIPTION: u8 = b'T';
const ERROR: u8 = b'E';
const PARAMETER: u8 = b'S';
pub const READY: u8 = b'Z';
pub const ROW: u8 = b'D';

const MAX_MESSAGE_BYTES: usize = (1 << 30) + 16;

pub type Blocks<'a> = &'a mut dyn FnMut() -> Result<Option<Vec<u8>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
}

pub struct Wire {
    pub socket: Socket,
    pub version: String,
    /// The process id and secret that a request to cancel needs.
    pub cancel_key: (i32, i32),
    outgoing: BytesMut,
    /// An error cut an exchange short, and its last message is still to come.
    is_behind: bool,
}

impl Wire {
    /// A socket that is encrypted as the URL asks, on which nothing else has been said.
    pub fn open(url: &DatabaseUrl) -> Result<Self> {
        let (socket, outgoing) = (Socket::open(url)?, BytesMut::new());
        let mut wire = Self { socket, version: String::new(), cancel_key: (0, 0), outgoing, is_behind: false };
        if url.tls.mode > TlsMode::Disabled {
            wire.say(frontend::ssl_request)?;
            match &wire.socket.take_array()? {
                b"S" => wire.socket.start_tls(url)?,
                b"N" if url.tls.mode >= TlsMode::Required => return Err(tls::not_offered()),
                b"N" => {}
                _ => return Err(malformed()),
            }
        }
        Ok(wire)
    }

    /// `parameters` go with the first message, beside the user and the database.
    pub fn log_in(url: &DatabaseUrl, parameters: &[(&str, &str)]) -> Result<Self> {
        tls::preferring(url, |url| Self::shake_hands(url, parameters))
    }

    fn shake_hands(url: &DatabaseUrl, parameters: &[(&str, &str)]) -> Result<Self> {
        let mut wire = Self::open(url)?;
        let user = url.user.as_deref().unwrap_or("postgres");
        let own =
            [("user", user), ("database", &url.database), ("application_name", "karez"), ("client_encoding", "UTF8")];
        wire.send(|out| frontend::startup_message(own.iter().chain(parameters).copied(), out))?;
        let mut scram = None;
        loop {
            let (tag, body) = wire.message()?;
            let mut fields = Fields(body);
            match tag {
                AUTHENTICATION => {
                    let request = body.to_vec();
                    wire.authenticate(url, user, &request, &mut scram)?;
                }
                BACKEND_KEY => {
                    let mut number = || fields.array().map(i32::from_be_bytes).ok_or_else(malformed);
                    wire.cancel_key = (number()?, number()?);
                }
                PARAMETER if fields.terminated().as_deref() == Some("server_version") => {
                    wire.version = fields.terminated().ok_or_else(malformed)?;
                }
                READY => break,
                _ => {}
            }
        }
        wire.socket.set_timeout(url.read_timeout)?;
        Ok(wire)
    }

    fn authenticate(
        &mut self,
        url: &DatabaseUrl,
        user: &str,
        request: &[u8],
        scram: &mut Option<ScramSha256>,
    ) -> Result<()> {
        let denied = |why: &dyn std::fmt::Display| Error::new(ErrorKind::Denied, why);
        let password = || match &url.password {
            Some(password) => Ok(password.expose().as_bytes()),
            None => Err(denied(&"the server asks for a password").with_fix("see --password-file and KAREZ_PASSWORD")),
        };
        let (&step, data) = request.split_first_chunk().ok_or_else(malformed)?;
        match (u32::from_be_bytes(step), scram.take()) {
            (0, None) => Ok(()),
            (3, None) => password().and_then(|password| self.send(|out| frontend::password_message(password, out))),
            (5, None) => {
                let hash = md5_hash(user.as_bytes(), password()?, data.try_into().map_err(|_| malformed())?);
                self.send(|out| frontend::password_message(hash.as_bytes(), out))
            }
            (10, None) => {
                let exchange = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out))
            }
            (11, Some(exchange)) => {
                let exchange = scram.insert(exchange);
                exchange.update(data).map_err(|error| denied(&error))?;
                self.send(|out| frontend::sasl_response(exchange.message(), out))
            }
            (12, Some(mut exchange)) => exchange.finish(data).map_err(|error| denied(&error)),
            _ => Err(denied(&"the server asks for a kind of login that karez lacks")
                .with_fix("use an account that logs in with a password or a certificate")),
        }
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        while self.is_behind {
            self.is_behind = self.message()?.0 != READY;
        }
        self.outgoing.clear();
        write(&mut self.outgoing).map_err(Error::invalid)?;
        self.socket.send(&self.outgoing)
    }

    /// Sends a message that holds no text, and so can always be written.
    pub fn say(&mut self, write: impl FnOnce(&mut BytesMut)) -> Result<()> {
        self.send(|out| {
            write(out);
            Ok(())
        })
    }

    /// The next message's tag and body, unless it reports an error.
    #[inline(always)]
    pub fn message(&mut self) -> Result<(u8, &[u8])> {
        let [tag, length @ ..] = self.socket.take_array::<5>()?;
        let length = (u32::from_be_bytes(length) as usize).wrapping_sub(4);
        if length > MAX_MESSAGE_BYTES {
            return Err(malformed());
        }
        let body = self.socket.take(length)?;
        if tag == ERROR {
            self.is_behind = true;
            return Err(server_error(body));
        }
        Ok((tag, body))
    }

    /// The rows that have already arrived. [`Wire::message`] waits for more, and takes all else.
    pub fn buffered_rows(&mut self) -> Vec<Row<'_>> {
        self.socket.take_rows(|bytes| match *bytes.first_chunk::<5>()? {
            [ROW, length @ ..] => Some((5, (u32::from_be_bytes(length) as usize).checked_sub(4)?)),
            _ => None,
        })
    }

    /// Runs statements and keeps the last result. COPY FROM STDIN gets `blocks`.
    pub fn query(&mut self, sql: &str, mut blocks: Option<Blocks<'_>>) -> Result<Answer> {
        self.send(|out| frontend::query(sql, out))?;
        let (mut answer, mut outcome) = (Answer::default(), Ok(()));
        loop {
            match self.message().map_err(|error| outcome.clone().err().unwrap_or(error))? {
                (DESCRIPTION, body) => {
                    answer.columns = attributes(body)?.into_iter().map(|attribute| attribute.name).collect();
                    answer.rows.clear();
                }
                (ROW, body) => {
                    let mut fields = Fields(body.get(2..).unwrap_or_default());
                    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                    let row = answer.columns.iter().map(|_| Some(value(&mut fields)?.map(text)));
                    answer.rows.push(row.collect::<Option<_>>().ok_or_else(malformed)?);
                }
                (COMPLETE, body) => {
                    let tag = Fields(body).terminated().unwrap_or_default();
                    answer.affected += tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
                }
                (COPY_IN, _) => {
                    outcome = blocks.take().map_or_else(|| Err(no_copy()), |next| self.send_blocks(next));
                    match outcome {
                        Ok(()) => self.say(frontend::copy_done)?,
                        Err(_) => self.send(|out| frontend::copy_fail("karez stopped the load", out))?,
                    }
                }
                (COPY_OUT, _) => outcome = Err(no_copy()),
                (READY, _) => return outcome.map(|()| answer),
                _ => {}
            }
        }
    }

    fn send_blocks(&mut self, next: Blocks<'_>) -> Result<()> {
        while let Some(block) = next()? {
            self.send(|out| frontend::CopyData::new(&block[..]).map(|data| data.write(out)))?;
        }
        Ok(())
    }

    pub fn describe(&mut self, sql: &str) -> Result<Vec<Attribute>> {
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::describe(b'S', "", out)?;
            frontend::sync(out);
            Ok(())
        })?;
        let mut found = Vec::new();
        loop {
            match self.message()? {
                (DESCRIPTION, body) => found = attributes(body)?,
                (READY, _) => return Ok(found),
                _ => {}
            }
        }
    }

    /// Starts a query whose rows follow in binary, up to [`READY`].
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Attribute>> {
        self.send(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::bind("", "", [], [(); 0], |(), _| Ok(IsNull::Yes), [1], out)
                .map_err(|_| io::ErrorKind::InvalidInput)?;
            frontend::describe(b'P', "", out)?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })?;
        loop {
            match self.message()? {
                (DESCRIPTION, body) => return attributes(body),
                (READY, _) => return Err(malformed()),
                _ => {}
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.is_behind = false;
        let _ = self.say(frontend::terminate);
    }
}

fn no_copy() -> Error {
    Error::invalid("COPY from or to the client is not supported here").with_fix("use karez import or karez export")
}

/// One value of a row, which may be NULL.
#[inline(always)]
pub fn value<'a>(fields: &mut Fields<'a>) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_be_bytes(fields.array()?)) {
        Ok(length) => fields.bytes(length).map(Some),
        Err(_) => Some(None),
    }
}

fn attributes(body: &[u8]) -> Result<Vec<Attribute>> {
    let mut fields = Fields(body);
    let count = fields.array().map(u16::from_be_bytes).ok_or_else(malformed)?;
    let attributes = (0..count).map(|_| {
        let (name, _origin, type_id) = (fields.terminated()?, fields.bytes(6)?, fields.array()?);
        let (_size, modifier, _format) = (fields.bytes(2)?, fields.array()?, fields.bytes(2)?);
        Some(Attribute { name, type_id: u32::from_be_bytes(type_id), modifier: i32::from_be_bytes(modifier) })
    });
    attributes.collect::<Option<_>>().ok_or_else(malformed)
}

#[cold]
fn server_error(body: &[u8]) -> Error {
    let part = |key: u8| {
        let found = body.split(|&byte| byte == 0).find_map(|part| part.strip_prefix(&[key]));
        found.map(|text| String::from_utf8_lossy(text).into_owned())
    };
    let code = part(b'C').unwrap_or_default();
    let text = [b'M', b'D', b'W'].into_iter().filter_map(part).collect::<Vec<_>>().join("; ");
    let (kind, fix) = match code.as_str() {
        "28P01" => (ErrorKind::Denied, Some("check the user and password; see --password-file and KAREZ_PASSWORD")),
        "28000" => (ErrorKind::Denied, Some("check the user, the URL's sslmode and the server's pg_hba.conf")),
        "42501" if text.contains("row-level security") => (
            ErrorKind::Denied,
            Some(
                "use a role with BYPASSRLS, or add sessionVariables=row_security=on to the URL to take only the visible rows",
            ),
        ),
        "42501" => (ErrorKind::Denied, Some("grant this user the right, or use another")),
        "3D000" => (ErrorKind::NotFound, Some("check the database's name in the URL")),
        "42703" | "42P01" => {
            (ErrorKind::NotFound, Some("check the name's spelling; one with capitals needs double quotes"))
        }
        "42601" => (ErrorKind::Invalid, Some("write the condition or query in the source's own SQL")),
        "53300" => (ErrorKind::Connection, Some("lower --max-connections, or raise the server's limit")),
        "57P01" | "57P02" | "57P03" | "08006" => (ErrorKind::Connection, None),
        "40001" | "40P01" | "55P03" => (ErrorKind::Conflict, None),
        _ => (ErrorKind::Database, None),
    };
    Error {
        kind,
        message: format!("{text} (PostgreSQL error {code})"),
        fix: fix.map(str::to_owned).or_else(|| part(b'H')),
    }
}
