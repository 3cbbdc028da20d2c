//! The replication protocol, and the messages of pgoutput.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use karez_core::{Error, ErrorKind, Result};
use postgres_protocol::message::frontend;

use super::text::RowDecoder;
use crate::connection::number;
use crate::log::feed::Cell;
use crate::log::position::WalPosition;
use crate::log::{Feed, Position, Setback, Stream};
use crate::postgres::wire::{Attribute, READY, Wire};
use crate::postgres::{EPOCH_MICROS, Postgres};
use crate::socket::{Fields, malformed};
use crate::values::MICROS_PER_SECOND;
use crate::{Connection, Interrupt};

const COPY_BOTH: u8 = b'W';
const COPY_DATA: u8 = b'd';
const COPY_DONE: u8 = b'c';
const COMPLETE: u8 = b'C';
/// Between questions to a server that is passing over the changes of other tables.
const PAUSE: Duration = Duration::from_millis(5);

pub struct WalStream {
    wire: Wire,
    acknowledged: u64,
    decoding: Decoding,
}

#[derive(Default)]
struct Decoding {
    /// All transactions that committed before it have been read.
    lsn: u64,
    transaction: Option<Transaction>,
    relations: HashMap<u32, Relation>,
    money_scale: usize,
    rows: u64,
}

#[derive(Clone, Copy)]
struct Transaction {
    commit_lsn: u64,
    committed_at: i64,
    id: u32,
}

struct Relation {
    id: u32,
    attributes: Vec<Attribute>,
    /// Found anew in each read: the feed that follows it, if one does, and then the way to decode its rows.
    feed: Option<Option<usize>>,
    decoder: Option<RowDecoder>,
}

impl WalStream {
    pub fn start(mut connection: Postgres, slot: &str, lsn: u64) -> Result<Self> {
        // A commit may keep us from answering for longer than the server's usual patience.
        let scale = connection.value("SET wal_sender_timeout = 0; SELECT scale(0::money::numeric)")?;
        let mut wire = connection.into_wire();
        let (high, low) = (lsn >> 32, lsn & 0xFFFF_FFFF);
        let sql = format!(
            "START_REPLICATION SLOT \"{slot}\" LOGICAL {high:X}/{low:X} (proto_version '1', publication_names '{slot}')"
        );
        wire.send(|out| frontend::query(&sql, out))?;
        let in_use = |error: Error| match error.message.contains("error 55006") {
            true => {
                Error { kind: ErrorKind::Conflict, ..error }.with_fix("stop the other run that follows these tables")
            }
            false => error,
        };
        while wire.message().map_err(in_use)?.0 != COPY_BOTH {}
        let decoding = Decoding { lsn, money_scale: number(&scale).unwrap_or(2), ..Decoding::default() };
        Ok(Self { wire, acknowledged: 0, decoding })
    }

    fn report(&mut self, wants_answer: bool) -> Result<()> {
        let numbers = [self.acknowledged; 3].map(u64::to_be_bytes);
        let status = [b"r", numbers.as_flattened(), &[0; 8], &[wants_answer.into()]].concat();
        self.wire.send(|out| frontend::CopyData::new(&status[..]).map(|data| data.write(out)))
    }
}

impl Stream for WalStream {
    fn interrupt(&self) -> Interrupt {
        Arc::new(self.wire.socket.closer())
    }

    fn read(&mut self, feeds: &mut [Feed<'_>], goal: &Position, budget: u64) -> Result<bool> {
        let goal = goal.wal()?;
        self.decoding.rows = 0;
        self.decoding.relations.values_mut().for_each(|relation| (relation.feed, relation.decoder) = (None, None));
        self.report(true)?;
        while self.decoding.transaction.is_some() || (self.decoding.lsn < goal.lsn && self.decoding.rows < budget) {
            match self.wire.message()? {
                (COPY_DATA, [b'w', body @ ..]) => {
                    self.decoding.apply(body.get(24..).unwrap_or_default(), feeds).ok_or_else(malformed)?;
                }
                (COPY_DATA, [b'k', body @ ..]) => {
                    let sent = u64::from_be_bytes(*body.first_chunk().ok_or_else(malformed)?);
                    if self.decoding.transaction.is_none() {
                        self.decoding.lsn = self.decoding.lsn.max(sent);
                    }
                    if self.decoding.lsn < goal.lsn {
                        std::thread::sleep(PAUSE);
                        self.report(true)?;
                    }
                }
                (COPY_DONE | COMPLETE | READY, _) => return Err(Error::connection("the server ended the stream")),
                _ => {}
            }
        }
        let (lsn, is_at_goal) = (self.decoding.lsn, self.decoding.lsn >= goal.lsn);
        for feed in feeds.iter_mut().filter(|feed| feed.is_live()) {
            let before = feed.standing.position.wal()?;
            let snapshot = before.snapshot.clone().filter(|_| !is_at_goal);
            feed.standing.position =
                Position::Wal(WalPosition { slot: goal.slot.clone(), lsn: before.lsn.max(lsn), snapshot });
        }
        Ok(is_at_goal)
    }

    fn acknowledge(&mut self, positions: &[&Position]) -> Result<()> {
        self.acknowledged = super::earliest(positions)?;
        self.report(false)
    }

    /// Once the server has answered, it has taken the acknowledgement and freed the slot.
    fn close(&mut self) -> Result<()> {
        self.wire.say(frontend::copy_done)?;
        while self.wire.message()?.0 != READY {}
        Ok(())
    }
}

impl Decoding {
    fn apply(&mut self, message: &[u8], feeds: &mut [Feed<'_>]) -> Option<()> {
        let mut fields = Fields(message);
        match fields.byte()? {
            b'B' => {
                let (commit_lsn, micros) = (u64::from_be_bytes(fields.array()?), i64::from_be_bytes(fields.array()?));
                let committed_at = micros.saturating_add(EPOCH_MICROS) / MICROS_PER_SECOND;
                self.transaction =
                    Some(Transaction { commit_lsn, committed_at, id: u32::from_be_bytes(fields.array()?) });
            }
            b'C' => {
                fields.bytes(9)?;
                (self.lsn, self.transaction) = (self.lsn.max(u64::from_be_bytes(fields.array()?)), None);
            }
            b'R' => {
                let (id, _schema, _table) =
                    (u32::from_be_bytes(fields.array()?), fields.terminated()?, fields.terminated()?);
                let [_identity, high, low] = fields.array()?;
                let attributes = (0..u16::from_be_bytes([high, low])).map(|_| {
                    let (_flags, name) = (fields.byte()?, fields.terminated()?);
                    let (type_id, modifier) =
                        (u32::from_be_bytes(fields.array()?), i32::from_be_bytes(fields.array()?));
                    Some(Attribute { name, type_id, modifier })
                });
                let attributes = attributes.collect::<Option<_>>()?;
                self.relations.insert(id, Relation { id, attributes, feed: None, decoder: None });
            }
            b'T' => {
                let (count, _options) = (u32::from_be_bytes(fields.array()?), fields.byte()?);
                for _ in 0..count {
                    let relation = self.relations.get_mut(&u32::from_be_bytes(fields.array()?))?;
                    if let Some(feed) = relation.feed(feeds, self.transaction?) {
                        feed.set_back(Setback::Reload("it was truncated".into()));
                    }
                }
            }
            kind @ (b'I' | b'U' | b'D') => self.change(kind, fields, feeds)?,
            // Origins, types and messages.
            b'O' | b'Y' | b'M' => {}
            _ => return None,
        }
        Some(())
    }

    fn change(&mut self, kind: u8, mut fields: Fields<'_>, feeds: &mut [Feed<'_>]) -> Option<()> {
        let (relation, transaction) =
            (self.relations.get_mut(&u32::from_be_bytes(fields.array()?))?, self.transaction?);
        let Some(feed) = relation.feed(feeds, transaction) else { return Some(()) };
        let decoder = match &mut relation.decoder {
            Some(decoder) => decoder,
            none => match RowDecoder::new(&relation.attributes, feed.table, self.money_scale) {
                Ok(decoder) => none.insert(decoder),
                Err(setback) => {
                    feed.set_back(setback);
                    return Some(());
                }
            },
        };
        let (mut old, mut new) = (None, None);
        while let Some(tag) = fields.byte() {
            let mut cells = tuple(&mut fields).filter(|cells| cells.len() == relation.attributes.len())?;
            if tag != b'N' {
                old = Some(cells);
                continue;
            }
            // The old row has the large values that didn't change if it is whole, and else those of the key.
            for (cell, before) in cells.iter_mut().zip(old.iter().flatten()) {
                if let (Cell::Unchanged, Cell::Value(_)) = (*cell, before) {
                    *cell = *before;
                }
            }
            new = Some(cells);
        }
        // Without a key, an update must not pass for an insert.
        let old = old.as_deref().or(new.as_deref().filter(|_| kind == b'U'));
        self.rows += 1;
        feed.change((old, new.as_deref()), decoder, transaction.committed_at);
        Some(())
    }
}

impl Relation {
    /// The feed that follows it and has not seen the transaction.
    fn feed<'a, 'b>(&mut self, feeds: &'a mut [Feed<'b>], transaction: Transaction) -> Option<&'a mut Feed<'b>> {
        let is_ours = |feed: &Feed<'_>| feed.table.catalog.marks.as_ref().is_some_and(|marks| marks.id == self.id);
        let found = self.feed.unwrap_or_else(|| feeds.iter().position(is_ours));
        let feed = &mut feeds[(*self.feed.insert(found))?];
        let position = feed.standing.position.wal().ok()?;
        let is_seen = transaction.commit_lsn < position.lsn
            || position.snapshot.as_ref().is_some_and(|snapshot| snapshot.sees(transaction.id));
        (feed.is_live() && !is_seen).then_some(feed)
    }
}

fn tuple<'a>(fields: &mut Fields<'a>) -> Option<Vec<Cell<'a>>> {
    let count = u16::from_be_bytes(fields.array()?);
    let mut cells = Vec::with_capacity(count.into());
    for _ in 0..count {
        cells.push(match fields.byte()? {
            b'n' => Cell::Null,
            b'u' => Cell::Unchanged,
            b't' => Cell::Value(crate::postgres::wire::value(fields)??),
            _ => return None,
        });
    }
    Some(cells)
}
