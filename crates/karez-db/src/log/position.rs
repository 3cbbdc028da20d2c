//! Places in a log, between two transactions.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use karez_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::socket::malformed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Binlog(BinlogPosition),
    Wal(WalPosition),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BinlogPosition {
    /// A file and an offset mean something only on this server.
    pub server: String,
    pub file: String,
    pub offset: u64,
    /// When the file was begun, which tells it from one of the same name after a reset.
    pub born: Option<u32>,
    /// Where MySQL has them, they decide, and hold on any server of the group.
    pub gtids: Option<GtidSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WalPosition {
    pub slot: String,
    pub lsn: u64,
    /// Transactions after `lsn` that the table has already.
    pub snapshot: Option<WalSnapshot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WalSnapshot {
    pub next: u32,
    pub running: Vec<u32>,
}

impl WalSnapshot {
    /// Transaction ids wrap around.
    pub fn sees(&self, transaction: u32) -> bool {
        transaction.wrapping_sub(self.next).cast_signed() < 0 && !self.running.contains(&transaction)
    }
}

impl Position {
    pub fn slot(&self) -> Option<&str> {
        self.wal().ok().map(|position| position.slot.as_str())
    }

    pub(super) fn binlog(&self) -> Result<&BinlogPosition> {
        if let Self::Binlog(position) = self { Ok(position) } else { Err(other_engine()) }
    }

    pub(super) fn wal(&self) -> Result<&WalPosition> {
        if let Self::Wal(position) = self { Ok(position) } else { Err(other_engine()) }
    }
}

fn other_engine() -> Error {
    Error::invalid("the table was filled from another kind of database").with_fix(super::RELOAD)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Binlog(position) => write!(f, "{}:{}", position.file, position.offset),
            Self::Wal(position) => write!(f, "{:X}/{:X}", position.lsn >> 32, position.lsn & 0xFFFF_FFFF),
        }
    }
}

/// A file's number outgrows its six digits, so its name doesn't sort.
pub fn file_number(file: &str) -> u64 {
    file.rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

impl BinlogPosition {
    pub fn order(&self) -> (u64, u64) {
        (file_number(&self.file), self.offset)
    }
}

/// For each server's UUID, sorted ranges of transaction numbers that don't touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GtidSet(BTreeMap<u128, Vec<Range<u64>>>);

impl GtidSet {
    pub fn contains(&self, server: u128, number: u64) -> bool {
        self.0.get(&server).is_some_and(|ranges| ranges.iter().any(|range| range.contains(&number)))
    }

    pub fn add(&mut self, server: u128, new: Range<u64>) {
        let ranges = self.0.entry(server).or_default();
        ranges.insert(ranges.partition_point(|range| range.start < new.start), new);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
    }

    fn ranges(&self) -> impl Iterator<Item = (u128, &Range<u64>)> {
        self.0.iter().flat_map(|(&server, ranges)| ranges.iter().map(move |range| (server, range)))
    }

    pub fn extend(&mut self, other: &Self) {
        other.ranges().for_each(|(server, range)| self.add(server, range.clone()));
    }

    pub fn common(&self, other: &Self) -> Self {
        let mut common = Self::default();
        for (server, ours) in self.ranges() {
            let theirs = other.0.get(&server).into_iter().flatten();
            let overlaps = theirs.map(|theirs| ours.start.max(theirs.start)..ours.end.min(theirs.end));
            overlaps.filter(|overlap| !overlap.is_empty()).for_each(|overlap| common.add(server, overlap));
        }
        common
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.common(other) == *self
    }

    /// As a request for the log carries it.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = (self.0.len() as u64).to_le_bytes().to_vec();
        for (server, ranges) in &self.0 {
            bytes.extend(server.to_be_bytes());
            bytes.extend((ranges.len() as u64).to_le_bytes());
            bytes.extend(ranges.iter().flat_map(|range| [range.start, range.end]).flat_map(u64::to_le_bytes));
        }
        bytes
    }
}

impl TryFrom<String> for GtidSet {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (server, ranges) = entry.split_once(':').ok_or_else(malformed)?;
            let server = u128::from_str_radix(&server.replace('-', ""), 16).map_err(|_| malformed())?;
            for range in ranges.split(':') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (first, last): (u64, u64) = first.parse().ok().zip(last.parse().ok()).ok_or_else(tagged)?;
                set.add(server, first..last.saturating_add(1));
            }
        }
        Ok(set)
    }
}

pub fn tagged() -> Error {
    Error::invalid("the server has tagged GTIDs, which karez can't follow").with_fix("use --cursor")
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        let entry = |(server, ranges): (&u128, &Vec<Range<u64>>)| {
            let hex = format!("{server:032x}");
            let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
            ranges.iter().fold(uuid, |text, range| format!("{text}:{}-{}", range.start, range.end - 1))
        };
        set.0.iter().map(entry).collect::<Vec<_>>().join(",")
    }
}
