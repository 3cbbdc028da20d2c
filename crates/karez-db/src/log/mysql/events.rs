//! Transactions, and what their events do to the tables that are followed.

use std::collections::HashMap;
use std::io::{self, Read};

use karez_core::{DatabaseUrl, Error, Result, ZeroDates};

use super::charset::Charsets;
use super::rows::{RowDecoder, TableMap};
use super::statement::{Control, Effect, Statement};
use crate::log::position::{BinlogPosition, tagged};
use crate::log::{Feed, Position, RELOAD, Setback};
use crate::mysql::wire::length;
use crate::socket::{Fields, malformed};

pub const HEADER_BYTES: usize = 19;
const MAX_EVENT_BYTES: u64 = 1 << 30;
const IGNORABLE: u16 = 0x80;

const QUERY: u8 = 2;
const XID: u8 = 16;
const EXECUTE_LOAD: u8 = 18;
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
const GTID: u8 = 33;
const ANONYMOUS_GTID: u8 = 34;
const XA_PREPARE: u8 = 38;
const PARTIAL_UPDATE: u8 = 39;
const PAYLOAD: u8 = 40;
const TAGGED_GTID: u8 = 42;
const MARIADB_GTID: u8 = 162;
const MARIADB_COMPRESSED_QUERY: u8 = 165;
/// Marks of the server's own, and the settings and files that go with a logged statement.
const WITHOUT_CHANGES: [u8; 16] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164];

pub struct Header {
    pub timestamp: u32,
    pub kind: u8,
    bytes: u32,
    /// The offset of the next event.
    pub end: u32,
    flags: u16,
}

impl Header {
    #[inline]
    pub fn read(event: &[u8]) -> Option<Self> {
        let mut fields = Fields(event);
        let (timestamp, kind, _server) = (u32::from_le_bytes(fields.array()?), fields.byte()?, fields.bytes(4)?);
        let (bytes, end) = (u32::from_le_bytes(fields.array()?), u32::from_le_bytes(fields.array()?));
        Some(Self { timestamp, kind, bytes, end, flags: u16::from_le_bytes(fields.array()?) })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Closed,
    /// One statement ends it, unless that is BEGIN.
    Announced,
    Open,
}

/// A table map, as bytes and as understood.
struct Mapped {
    bytes: Vec<u8>,
    map: TableMap,
    feed: Option<usize>,
    decoder: Option<RowDecoder>,
}

pub struct Events {
    group: Group,
    gtid: Option<(u128, u64)>,
    tables: HashMap<u64, Mapped>,
    /// The feeds that the open transaction has given rows.
    touched: Vec<usize>,
    charsets: Charsets,
    zero_dates: ZeroDates,
    ignores_case: bool,
    is_mysql_5: bool,
    pub rows: u64,
}

impl Events {
    pub fn new(url: &DatabaseUrl, ignores_case: bool, is_mysql_5: bool) -> Self {
        let (tables, touched, charsets) = (HashMap::new(), Vec::new(), Charsets::new(url));
        Self {
            group: Group::Closed,
            gtid: None,
            tables,
            touched,
            charsets,
            zero_dates: url.zero_dates,
            ignores_case,
            is_mysql_5,
            rows: 0,
        }
    }

    pub fn begin_read(&mut self) {
        self.rows = 0;
        self.tables.clear();
    }

    pub fn is_in_transaction(&self) -> bool {
        self.group != Group::Closed
    }

    pub fn take_gtid(&mut self) -> Option<(u128, u64)> {
        self.gtid.take()
    }

    /// A server that crashed may leave half a transaction at the end of a file.
    pub fn end_file(&mut self, feeds: &mut [Feed<'_>]) {
        self.undo(feeds, "the server crashed within a transaction");
        (self.group, self.gtid) = (Group::Closed, None);
    }

    fn undo(&mut self, feeds: &mut [Feed<'_>], reason: &str) {
        self.touched.drain(..).for_each(|feed| feeds[feed].set_back(Setback::Reload(reason.to_owned())));
    }

    fn close(&mut self) {
        self.group = Group::Closed;
        self.touched.clear();
    }

    /// `at` is where the open transaction begins.
    pub fn apply(&mut self, header: &Header, body: &[u8], at: &BinlogPosition, feeds: &mut [Feed<'_>]) -> Result<()> {
        let mut fields = Fields(body);
        match header.kind {
            GTID | ANONYMOUS_GTID => {
                let mut gtid = || {
                    Some((fields.byte()?, u128::from_be_bytes(fields.array()?), u64::from_le_bytes(fields.array()?)))
                };
                self.gtid = gtid().map(|(_, server, number)| (server, number)).filter(|_| header.kind == GTID);
                self.group = Group::Announced;
            }
            MARIADB_GTID => {
                let is_standalone = body.get(12).ok_or_else(malformed)? & 1 != 0;
                self.group = if is_standalone { Group::Announced } else { Group::Open };
            }
            XID => self.close(),
            XA_PREPARE => {
                let is_committed = body.first() == Some(&1);
                for &feed in self.touched.iter().filter(|_| !is_committed) {
                    feeds[feed]
                        .fail("a two-phase XA transaction changed it, and --log can't hold one until it commits");
                }
                self.close();
            }
            QUERY | EXECUTE_LOAD | MARIADB_COMPRESSED_QUERY => {
                self.query(header.kind, fields, at, feeds).ok_or_else(malformed)?
            }
            TABLE_MAP => self.map(body, feeds).ok_or_else(malformed)?,
            23..=25 | 30..=32 | 166..=171 | PARTIAL_UPDATE => {
                self.change(header, fields, at, feeds).ok_or_else(malformed)?
            }
            PAYLOAD => self.unpack(fields, at, feeds)?,
            TAGGED_GTID => return Err(tagged()),
            kind if WITHOUT_CHANGES.contains(&kind) || (header.flags & IGNORABLE != 0 && kind != INCIDENT) => {}
            kind => {
                let what = if kind == INCIDENT {
                    "says that changes were lost".into()
                } else {
                    format!("has an event of the unknown type {kind}")
                };
                let problem = format!("the binlog after {} {what}", Position::Binlog(at.clone()));
                feeds.iter_mut().filter(|feed| is_news(feed, self.gtid, at)).for_each(|feed| feed.fail(&problem));
            }
        }
        Ok(())
    }

    /// A compressed transaction is read as it is inflated, since it may be larger than memory.
    fn unpack(&mut self, mut fields: Fields<'_>, at: &BinlogPosition, feeds: &mut [Feed<'_>]) -> Result<()> {
        const COMPRESSION: usize = 2;
        let mut is_compressed = true;
        while let field @ 1.. = length(&mut fields).ok_or_else(malformed)? {
            let value = length(&mut fields).and_then(|count| fields.bytes(count)).ok_or_else(malformed)?;
            is_compressed &= field != COMPRESSION || value == [0];
        }
        let damaged =
            |error: io::Error| Error::data(format!("a compressed transaction is damaged: {error}")).with_fix(RELOAD);
        let mut source: Box<dyn Read> = match is_compressed {
            true => Box::new(io::BufReader::new(zstd::Decoder::with_buffer(fields.0).map_err(damaged)?)),
            false => Box::new(fields.0),
        };
        let mut event = Vec::new();
        loop {
            event.clear();
            if source.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut event).map_err(damaged)? == 0 {
                return Ok(());
            }
            let header = Header::read(&event).filter(|header| header.kind != PAYLOAD).ok_or_else(malformed)?;
            event.resize((header.bytes as usize).clamp(HEADER_BYTES, MAX_EVENT_BYTES as usize) - HEADER_BYTES, 0);
            source.read_exact(&mut event).map_err(damaged)?;
            self.apply(&header, &event, at, feeds)?;
        }
    }

    fn query(&mut self, kind: u8, mut fields: Fields<'_>, at: &BinlogPosition, feeds: &mut [Feed<'_>]) -> Option<()> {
        let [.., database_bytes, _, _, low, high] = fields.array::<13>()?;
        fields.bytes(usize::from(u16::from_le_bytes([low, high])) + if kind == EXECUTE_LOAD { 13 } else { 0 })?;
        let database = String::from_utf8_lossy(fields.bytes(database_bytes.into())?);
        let (text, inflated) =
            (fields.0.get(1..)?, (kind == MARIADB_COMPRESSED_QUERY).then(|| inflate(fields.0.get(1..)?)));
        let text = String::from_utf8_lossy(inflated.as_ref().map_or(Some(text), Option::as_deref)?);
        let statement = Statement::parse(&text, &database);
        match statement.control() {
            Some(Control::Begin) => self.group = Group::Open,
            Some(Control::Commit) => self.close(),
            Some(control @ (Control::Rollback | Control::RollbackToSavepoint)) => {
                self.undo(feeds, "the binlog holds rows that were rolled back");
                if control == Control::Rollback {
                    self.close();
                }
            }
            None => {
                for feed in feeds.iter_mut().filter(|feed| is_news(feed, self.gtid, at)) {
                    match statement.effect(&feed.table.catalog) {
                        Effect::None => continue,
                        Effect::Adds(names) => names.iter().for_each(|name| add_column(feed, name)),
                        Effect::Unknown => feed.set_back(Setback::Reload(format!("the source ran {statement}"))),
                        Effect::Writes => feed.fail(format_args!(
                            "a session with another binlog_format than ROW logged the statement {statement}, and not its rows"
                        )),
                    }
                    self.tables.clear();
                }
                if self.group == Group::Announced {
                    self.close();
                }
            }
        }
        Some(())
    }

    fn map(&mut self, body: &[u8], feeds: &[Feed<'_>]) -> Option<()> {
        // Ids change whenever the server reopens a table.
        const REMEMBERED: usize = 10_000;
        let (id, bytes) = (table_id(&mut Fields(body))?, body.get(8..)?);
        if self.tables.get(&id).is_none_or(|known| known.bytes != bytes) {
            if self.tables.len() >= REMEMBERED {
                self.tables.retain(|_, known| known.feed.is_some());
            }
            let map = TableMap::read(bytes)?;
            let same = |a: &str, b: &str| a == b || (self.ignores_case && a.to_lowercase() == b.to_lowercase());
            let is_it = |feed: &Feed<'_>| {
                same(&feed.table.catalog.table, &map.table) && same(&feed.table.catalog.schema, &map.schema)
            };
            let feed = feeds.iter().position(is_it);
            self.tables.insert(id, Mapped { bytes: bytes.to_vec(), map, feed, decoder: None });
        }
        Some(())
    }

    fn change(
        &mut self,
        header: &Header,
        mut fields: Fields<'_>,
        at: &BinlogPosition,
        feeds: &mut [Feed<'_>],
    ) -> Option<()> {
        const DUMMY_TABLE: u64 = 0xFF_FFFF;
        let id = table_id(&mut fields)?;
        let Some(mapped) = self.tables.get_mut(&id) else { return (id == DUMMY_TABLE).then_some(()) };
        let Some(number) = mapped.feed.filter(|&feed| is_news(&feeds[feed], self.gtid, at)) else { return Some(()) };
        let feed = &mut feeds[number];
        let (first_kind, has_extras) = match header.kind {
            23..=25 => (23, false),
            30..=32 => (30, true),
            166..=168 => (166, false),
            169..=171 => (169, true),
            _ => {
                feed.fail("a session with binlog_row_value_options = PARTIAL_JSON logged a part of a value");
                return Some(());
            }
        };
        let (has_old, has_new) = (header.kind > first_kind, header.kind < first_kind + 2);
        fields.bytes(2)?;
        if has_extras {
            let bytes = u16::from_le_bytes(fields.array()?);
            fields.bytes(usize::from(bytes).checked_sub(2)?)?;
        }
        let count = length(&mut fields)?;
        for _ in 0..usize::from(has_old) + usize::from(has_new) {
            let present = fields.bytes(count.div_ceil(8))?;
            if (0..count).any(|column| present[column / 8] & (1 << (column % 8)) == 0) {
                feed.fail("a session with another binlog_row_image than FULL logged a part of a row");
                return Some(());
            }
        }
        let decoder = match &mut mapped.decoder {
            Some(decoder) => decoder,
            none => match RowDecoder::new(&mapped.map, feed, self.zero_dates, self.is_mysql_5) {
                Ok(decoder) => none.insert(decoder),
                Err(error) => {
                    feed.fail(error.message);
                    return Some(());
                }
            },
        };
        if !self.touched.contains(&number) {
            self.touched.push(number);
        }
        let inflated = if header.kind >= 166 { Some(inflate(fields.0)?) } else { None };
        let rows = Fields(inflated.as_deref().unwrap_or(fields.0));
        self.rows += decoder.feed(rows, (has_old, has_new), feed, &mut self.charsets, header.timestamp.into())?;
        Some(())
    }
}

/// Whether the feed is yet to see the transaction that begins at `at`.
#[inline]
fn is_news(feed: &Feed<'_>, gtid: Option<(u128, u64)>, at: &BinlogPosition) -> bool {
    let Position::Binlog(ours) = &feed.standing.position else { return false };
    feed.is_live()
        && match (&ours.gtids, gtid) {
            (Some(seen), Some((server, number))) => !seen.contains(server, number),
            _ if ours.file == at.file => ours.offset <= at.offset,
            _ => ours.server != at.server || ours.order() < at.order(),
        }
}

/// The catalog gives the column's place and type. If a later statement changed them, that one reloads the table.
fn add_column(feed: &mut Feed<'_>, name: &str) {
    let (catalog, seen) = (&feed.table.catalog, &feed.standing.layout);
    let is_it = |other: &str| other.to_lowercase() == name.to_lowercase();
    if !catalog.columns.iter().any(|column| is_it(&column.name)) {
        return feed.set_back(Setback::NewColumn(name.to_owned()));
    }
    let columns = catalog.columns.iter().filter(|column| is_it(&column.name) || seen.column(&column.name).is_some());
    feed.standing.layout.columns = columns.cloned().collect();
}

fn table_id(fields: &mut Fields<'_>) -> Option<u64> {
    let [a, b, c, d, e, f] = fields.array()?;
    Some(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
}

/// MariaDB's form: a byte that holds the size of the length, the length, and zlib.
fn inflate(bytes: &[u8]) -> Option<Vec<u8>> {
    let (mut inflated, packed) = (Vec::new(), bytes.get(1 + usize::from(bytes.first()? & 7)..)?);
    flate2::read::ZlibDecoder::new(packed).take(MAX_EVENT_BYTES).read_to_end(&mut inflated).ok()?;
    Some(inflated)
}
