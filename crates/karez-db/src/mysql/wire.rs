//! MySQL's packets, and the exchanges built from them.

use karez_core::{Error, ErrorKind, Result};
use mysql_common::io::ParseBuf;
use mysql_common::packets::Column;
use mysql_common::proto::MySerialize;

use crate::Answer;
use crate::socket::{Fields, Row, Socket, malformed};

/// A packet of this size goes on in the next.
const FULL_PACKET: usize = 0xFF_FFFF;

pub const OK: u8 = 0x00;
const LOCAL_FILE: u8 = 0xFB;
const NULL: u8 = 0xFB;
pub const END: u8 = 0xFE;
const ERROR: u8 = 0xFF;

const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE_STATEMENT: u8 = 0x19;

const MORE_RESULTS: u16 = 0x0008;

pub type Blocks<'a> = &'a mut dyn FnMut() -> Result<Option<Vec<u8>>>;

pub struct Wire {
    pub socket: Socket,
    sequence: u8,
    joined: Vec<u8>,
    /// Packets that wait for the next send.
    outgoing: Vec<u8>,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self { socket, sequence: 0, joined: Vec::new(), outgoing: Vec::new() }
    }

    #[inline(always)]
    fn header(&mut self) -> Result<usize> {
        let [low, middle, high, sequence] = self.socket.take_array()?;
        self.sequence = sequence.wrapping_add(1);
        Ok(u32::from_le_bytes([low, middle, high, 0]) as usize)
    }

    /// The next packet, unless it reports an error.
    #[inline(always)]
    pub fn packet(&mut self) -> Result<&[u8]> {
        let packet = match self.header()? {
            FULL_PACKET => self.join()?,
            length => self.socket.take(length)?,
        };
        if packet.first() == Some(&ERROR) { Err(server_error(packet)) } else { Ok(packet) }
    }

    /// The binary rows that have already arrived. [`Wire::packet`] waits for more, and takes all else.
    pub fn buffered_rows(&mut self) -> Vec<Row<'_>> {
        self.socket.take_rows(|bytes| match *bytes.first_chunk()? {
            [low, middle, high @ ..=0xFE, _, OK] => Some((4, u32::from_le_bytes([low, middle, high, 0]) as usize)),
            _ => None,
        })
    }

    #[cold]
    fn join(&mut self) -> Result<&[u8]> {
        self.joined.clear();
        let mut length = FULL_PACKET;
        loop {
            self.joined.extend_from_slice(self.socket.take(length)?);
            if length < FULL_PACKET {
                return Ok(&self.joined);
            }
            length = self.header()?;
        }
    }

    fn queue(&mut self, payload: &[u8]) {
        for start in (0..=payload.len()).step_by(FULL_PACKET) {
            let part = &payload[start..payload.len().min(start + FULL_PACKET)];
            self.outgoing.extend_from_slice(&part.len().to_le_bytes()[..3]);
            self.outgoing.push(self.sequence);
            self.outgoing.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
        }
    }

    pub fn send(&mut self, payload: &[u8]) -> Result<()> {
        self.queue(payload);
        let sent = self.socket.send(&self.outgoing);
        self.outgoing.clear();
        sent
    }

    pub fn send_packet(&mut self, packet: &impl MySerialize) -> Result<()> {
        let mut payload = Vec::new();
        packet.serialize(&mut payload);
        self.send(&payload)
    }

    pub fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(&[&[code], body].concat())
    }

    fn columns(&mut self, count: usize) -> Result<Vec<Column>> {
        let columns = (0..count).map(|_| ParseBuf(self.packet()?).parse(()).map_err(|_| malformed()));
        let columns = columns.collect::<Result<_>>()?;
        if count > 0 {
            self.packet()?;
        }
        Ok(columns)
    }

    /// A server that asks for a file gets `blocks` or nothing, whichever file it names.
    pub fn query(&mut self, sql: &str, mut blocks: Option<Blocks<'_>>) -> Result<Answer> {
        self.command(QUERY, sql.as_bytes())?;
        let mut answer = Answer::default();
        let mut supply = Ok(());
        loop {
            let packet = self.packet()?;
            let mut fields = Fields(packet);
            let status = match packet.first() {
                Some(&OK) => read_ok(&mut fields, &mut answer).ok_or_else(malformed)?,
                Some(&LOCAL_FILE) => {
                    supply = blocks.take().map_or(Ok(()), |next| self.send_blocks(next));
                    self.send(&[])?;
                    continue;
                }
                _ => {
                    let count = length(&mut fields).ok_or_else(malformed)?;
                    self.text_rows(count, &mut answer)?
                }
            };
            if status & MORE_RESULTS == 0 {
                return supply.map(|()| answer);
            }
        }
    }

    fn send_blocks(&mut self, next: Blocks<'_>) -> Result<()> {
        while let Some(block) = next()? {
            // Below the smallest max_allowed_packet that servers ship with.
            block.chunks(1 << 19).try_for_each(|part| self.send(part))?;
        }
        Ok(())
    }

    fn text_rows(&mut self, count: usize, answer: &mut Answer) -> Result<u16> {
        answer.columns = self.columns(count)?.iter().map(|column| column.name_str().into_owned()).collect();
        answer.rows.clear();
        loop {
            let mut fields = Fields(self.packet()?);
            if let &[END, warnings_low, warnings_high, low, high] = fields.0 {
                answer.warnings = u16::from_le_bytes([warnings_low, warnings_high]);
                return Ok(u16::from_le_bytes([low, high]));
            }
            let row = (0..count).map(|_| match fields.0.first()? {
                &NULL => fields.byte().map(|_| None),
                _ => Some(Some(String::from_utf8_lossy(counted(&mut fields)?).into_owned())),
            });
            answer.rows.push(row.collect::<Option<_>>().ok_or_else(malformed)?);
        }
    }

    fn prepare(&mut self, sql: &str) -> Result<([u8; 4], Vec<Column>)> {
        self.command(PREPARE, sql.as_bytes())?;
        let mut fields = Fields(self.packet()?);
        let mut head = || Some((fields.byte()?, fields.array()?, fields.array()?, fields.array()?));
        let (_, statement, columns, parameters) = head().ok_or_else(malformed)?;
        let parameters = self.columns(u16::from_le_bytes(parameters).into())?;
        let columns = self.columns(u16::from_le_bytes(columns).into())?;
        if parameters.is_empty() {
            return Ok((statement, columns));
        }
        self.close(statement);
        Err(Error::invalid("the SQL holds a ? placeholder").with_fix("write the value in its place"))
    }

    /// The server doesn't answer this, so it travels with the next command.
    fn close(&mut self, statement: [u8; 4]) {
        self.sequence = 0;
        self.queue(&[&[CLOSE_STATEMENT], &statement[..]].concat());
    }

    pub fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, columns) = self.prepare(sql)?;
        self.close(statement);
        Ok(columns)
    }

    /// Starts a query whose rows follow in the binary protocol, up to a packet that begins with [`END`].
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, _) = self.prepare(sql)?;
        self.command(EXECUTE, &[&statement[..], &[0, 1, 0, 0, 0]].concat())?;
        self.close(statement);
        let count = length(&mut Fields(self.packet()?)).ok_or_else(malformed)?;
        self.columns(count)
    }
}

impl Drop for Wire {
    /// Without it, the server logs an aborted connection.
    fn drop(&mut self) {
        let _ = self.command(QUIT, &[]);
    }
}

fn read_ok(fields: &mut Fields<'_>, answer: &mut Answer) -> Option<u16> {
    fields.byte()?;
    answer.affected += length(fields)? as u64;
    length(fields)?;
    let status = u16::from_le_bytes(fields.array()?);
    answer.warnings = u16::from_le_bytes(fields.array()?);
    Some(status)
}

#[inline(always)]
pub fn length(fields: &mut Fields<'_>) -> Option<usize> {
    match fields.byte()? {
        short @ ..=0xFA => Some(short.into()),
        0xFC => fields.array().map(|bytes| u16::from_le_bytes(bytes).into()),
        0xFD => fields.array().map(|[low, middle, high]| u32::from_le_bytes([low, middle, high, 0]) as usize),
        _ => u64::from_le_bytes(fields.array()?).try_into().ok(),
    }
}

/// Bytes that follow their length.
#[inline(always)]
pub fn counted<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let count = length(fields)?;
    fields.bytes(count)
}

#[cold]
fn server_error(packet: &[u8]) -> Error {
    let &[_, low, high, ref text @ ..] = packet else { return malformed() };
    let code = u16::from_le_bytes([low, high]);
    let text = String::from_utf8_lossy(if text.starts_with(b"#") { text.get(6..).unwrap_or(text) } else { text });
    let (kind, fix) = match code {
        1045 | 1698 => (ErrorKind::Denied, Some("check the user and password; see --password-file and KAREZ_PASSWORD")),
        1044 | 1142 | 1143 | 1227 | 1130 => (ErrorKind::Denied, Some("grant this user the right, or use another")),
        3159 => (ErrorKind::Denied, Some("take sslmode=disable out of the URL")),
        1049 => (ErrorKind::NotFound, Some("check the database's name in the URL")),
        1046 => (ErrorKind::Invalid, Some("end the URL with /DATABASE")),
        1054 | 1146 => (ErrorKind::NotFound, Some("check the name's spelling")),
        1064 => (ErrorKind::Invalid, Some("write the condition or query in the source's own SQL")),
        1060 => (ErrorKind::Invalid, Some("give each column a name of its own with AS")),
        1040 | 1203 | 1226 => (ErrorKind::Connection, Some("lower --max-connections, or raise the server's limit")),
        1053 | 1152..=1161 | 1317 | 1927 | 3169 | 4031 => (ErrorKind::Connection, None),
        1205 | 1213 | 1412 | 1615 => (ErrorKind::Conflict, None),
        _ => (ErrorKind::Database, None),
    };
    Error { kind, message: format!("{text} (MySQL error {code})"), fix: fix.map(str::to_owned) }
}
