//! Asks for the binlog, checks each event and keeps the position.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use karez_core::{DatabaseUrl, Error, ErrorKind, Result};

use super::events::{Events, HEADER_BYTES, Header};
use crate::log::position::BinlogPosition;
use crate::log::{Feed, Position, RELOAD, Stream};
use crate::mysql::Mysql;
use crate::mysql::wire::{OK, Wire};
use crate::socket::malformed;
use crate::{Connection, Interrupt};

const DUMP: u8 = 0x12;
const DUMP_GTID: u8 = 0x1E;
const THROUGH_GTID: u16 = 0x04;

const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const HEARTBEAT: u8 = 27;
const FIRST_OFFSET: u64 = 4;

/// Checksums are asked for even if the server writes none now, since older files may have them. A heartbeat every
/// 50 ms tells where the log ends when its last events are not sent.
const SESSION: &str = "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
                       @master_heartbeat_period = 50000000, @source_heartbeat_period = 50000000, @mariadb_slave_capability = 4";

pub struct BinlogStream {
    wire: Wire,
    place: Place,
    events: Events,
}

struct Place {
    /// After the last whole transaction.
    at: BinlogPosition,
    has_checksums: bool,
    /// Of the open transaction.
    bytes: u64,
    /// An offset has 32 bits, so after a huge transaction it is unknown until the next file begins.
    is_lost: bool,
}

impl BinlogStream {
    pub fn start(url: &DatabaseUrl, start: BinlogPosition) -> Result<Self> {
        let mut connection = Mysql::connect(url)?;
        connection.run(SESSION)?;
        let ignores_case = connection.value("SELECT @@lower_case_table_names")?.as_deref() != Some("0");
        let events = Events::new(url, ignores_case, connection.product().starts_with("MySQL 5"));
        let mut wire = connection.into_wire();
        // The server ends any other stream with the same id, so it is drawn far from those that people choose.
        let id = &(RandomState::new().hash_one(0) | 1 << 31).to_le_bytes()[..4];
        match start.gtids.as_ref().map(|gtids| gtids.encode()) {
            Some(set) => {
                let length = u32::try_from(set.len()).map_err(Error::internal)?.to_le_bytes();
                wire.command(
                    DUMP_GTID,
                    &[&THROUGH_GTID.to_le_bytes(), id, &[0; 4], &FIRST_OFFSET.to_le_bytes(), &length, &set].concat(),
                )
            }
            None => {
                let offset = u32::try_from(start.offset).map_err(Error::internal)?.to_le_bytes();
                wire.command(DUMP, &[&offset, &[0; 2][..], id, start.file.as_bytes()].concat())
            }
        }?;
        let place = Place {
            at: BinlogPosition { file: String::new(), offset: 0, ..start },
            has_checksums: false,
            bytes: 0,
            is_lost: false,
        };
        let mut stream = Self { wire, place, events };
        // The first event names the file, and a refusal comes in its place.
        stream.step(&mut [])?;
        Ok(stream)
    }

    #[inline]
    fn step(&mut self, feeds: &mut [Feed<'_>]) -> Result<()> {
        let event = match self.wire.packet() {
            Ok([OK, event @ ..]) => event,
            Ok(_) => return Err(Error::connection("the server ended the stream")),
            Err(error) if error.message.contains("error 1236") => {
                return Err(Error { kind: ErrorKind::Data, ..error }.with_fix(RELOAD));
            }
            Err(error) => return Err(error),
        };
        let (header, place) = (Header::read(event).ok_or_else(malformed)?, &mut self.place);
        if header.kind == FORMAT_DESCRIPTION {
            place.has_checksums = event.iter().nth_back(4) == Some(&1);
        }
        let mut body = &event[HEADER_BYTES..];
        if place.has_checksums {
            let (checked, sum) = event.split_last_chunk().ok_or_else(malformed)?;
            body = checked.get(HEADER_BYTES..).ok_or_else(malformed)?;
            // The server changes a flag of the first event after it has summed it.
            if header.kind != FORMAT_DESCRIPTION && crc32fast::hash(checked) != u32::from_le_bytes(*sum) {
                let at = Position::Binlog(place.at.clone());
                return Err(Error::data(format!("an event after {at} is damaged")).with_fix(RELOAD));
            }
        }
        match header.kind {
            ROTATE => {
                let (offset, file) = body.split_first_chunk().ok_or_else(malformed)?;
                let file = String::from_utf8_lossy(file);
                if place.at.file != file {
                    (place.at.file, place.at.born) = (file.into_owned(), None);
                }
                (place.at.offset, place.is_lost) = (u64::from_le_bytes(*offset), false);
                self.events.end_file(feeds);
                return Ok(());
            }
            FORMAT_DESCRIPTION => place.begin_file(header.timestamp, feeds),
            HEARTBEAT if body != place.at.file.as_bytes() => return Ok(()),
            HEARTBEAT => {}
            _ => self.events.apply(&header, body, &place.at, feeds)?,
        }
        place.bytes += event.len() as u64;
        if !self.events.is_in_transaction() {
            place.is_lost |= place.at.offset + std::mem::take(&mut place.bytes) > u64::from(u32::MAX);
            place.at.offset = place.at.offset.max(header.end.into());
            if let Some((gtids, (server, number))) = place.at.gtids.as_mut().zip(self.events.take_gtid()) {
                gtids.add(server, number..number + 1);
            }
        }
        Ok(())
    }
}

impl Place {
    fn begin_file(&mut self, born: u32, feeds: &mut [Feed<'_>]) {
        self.at.born = Some(born);
        for feed in feeds {
            let Ok(ours) = feed.standing.position.binlog() else { continue };
            if ours.gtids.is_none() && ours.file == self.at.file && ours.born.is_some_and(|ours| ours != born) {
                feed.fail(format_args!("the binlog was reset: {} is not the file that it was", self.at.file));
            }
        }
    }
}

impl Stream for BinlogStream {
    fn interrupt(&self) -> Interrupt {
        Arc::new(self.wire.socket.closer())
    }

    fn read(&mut self, feeds: &mut [Feed<'_>], goal: &Position, budget: u64) -> Result<bool> {
        let goal = goal.binlog()?.order();
        self.events.begin_read();
        while self.events.is_in_transaction()
            || self.place.is_lost
            || self.place.at.born.is_none()
            || (self.events.rows < budget && self.place.at.order() < goal)
        {
            self.step(feeds)?;
        }
        let at = &self.place.at;
        for feed in feeds.iter_mut().filter(|feed| feed.is_live()) {
            let before = feed.standing.position.binlog()?;
            let mut after = if before.gtids.is_none() && before.order() > at.order() { before } else { at }.clone();
            after.gtids.iter_mut().zip(&before.gtids).for_each(|(after, before)| after.extend(before));
            feed.standing.position = Position::Binlog(after);
        }
        Ok(at.order() >= goal)
    }
}
