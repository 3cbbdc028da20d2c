//! What change capture did, and how far behind it is.

use std::fmt;

use jiff::Timestamp;
use karez_core::{Error, Result, Transfer};
use karez_db::NulledValues;
use karez_db::log::Slot;
use karez_warehouse::Committed;
use serde::Serialize;

use super::LogState;
use crate::counted;

/// A run that follows for months keeps only the latest.
const NOTES: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct CaptureReport {
    pub tables: Vec<TableCapture>,
    pub errors: Vec<Error>,
    pub slot: Option<Slot>,
    pub seconds: f64,
}

/// Counts are those of the whole run.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TableCapture {
    pub source: String,
    pub target: String,
    /// Of the last snapshot, if the run took any.
    pub snapshot_rows: Option<u64>,
    /// Rows in the log. Several changes to one row count once below.
    pub changes: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub version: u64,
    pub position: String,
    /// How long the oldest change of the last commit had waited.
    pub lag_seconds: Option<i64>,
    pub nulled: NulledValues,
    /// Reloads with their reasons, and changes of the schema.
    pub notes: Vec<String>,
}

/// One commit.
#[derive(Default)]
pub struct Applied {
    pub committed: Committed,
    pub position: String,
    pub schema_changes: Vec<String>,
    pub changes: u64,
    pub lag_seconds: Option<i64>,
    pub nulled: NulledValues,
}

fn target_of(transfer: &Transfer) -> String {
    format!("{}{}{}", transfer.target, if transfer.partition.is_empty() { "" } else { "/" }, transfer.partition)
}

impl TableCapture {
    pub(super) fn new(transfer: &Transfer) -> Self {
        Self { source: transfer.selection.relation.to_string(), target: target_of(transfer), ..Self::default() }
    }

    /// What has happened since an earlier report of the same run.
    #[must_use]
    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier else { return self.clone() };
        let notes =
            self.notes.strip_prefix(&earlier.notes[..]).unwrap_or(&self.notes[self.notes.len().saturating_sub(1)..]);
        Self {
            snapshot_rows: self.snapshot_rows.filter(|_| notes.iter().any(|note| note.starts_with("reloaded"))),
            changes: self.changes - earlier.changes,
            inserted: self.inserted - earlier.inserted,
            updated: self.updated - earlier.updated,
            deleted: self.deleted - earlier.deleted,
            notes: notes.to_vec(),
            ..self.clone()
        }
    }

    pub(super) fn add_snapshot(&mut self, mut applied: Applied, reason: Option<String>) {
        self.snapshot_rows = Some(applied.committed.rows);
        self.notes.extend(reason.map(|reason| format!("reloaded, because {reason}")));
        (applied.committed.inserted, applied.committed.deleted) = (0, 0);
        self.add(applied);
    }

    pub(super) fn add(&mut self, applied: Applied) {
        let Applied { committed, position, schema_changes, changes, lag_seconds, nulled } = applied;
        self.changes += changes;
        self.inserted += committed.inserted;
        self.updated += committed.updated;
        self.deleted += committed.deleted;
        (self.version, self.position, self.lag_seconds) = (committed.version, position, lag_seconds);
        nulled.into_iter().for_each(|(column, count)| *self.nulled.entry(column).or_default() += count);
        self.notes.extend(schema_changes.into_iter().chain(committed.warnings));
        self.notes.drain(..self.notes.len().saturating_sub(NOTES));
    }
}

impl fmt::Display for TableCapture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, target, inserted, updated, deleted, version, position, .. } = self;
        write!(f, "{source} -> {target}: ")?;
        self.snapshot_rows.map_or(Ok(()), |rows| write!(f, "a snapshot of {}, then ", counted(rows, "row")))?;
        write!(f, "{} ({inserted} new, {updated} changed, {deleted} deleted)", counted(self.changes, "change"))?;
        write!(f, ", version {version}, at {position}")?;
        self.lag_seconds.map_or(Ok(()), |seconds| write!(f, ", lag {seconds} s"))?;
        for (column, &count) in &self.nulled {
            write!(f, "\n  {column}: {} that no typed column can hold became NULL", counted(count, "value"))?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n  {note}"))
    }
}

fn describe(slot: &Slot) -> String {
    let in_use = if slot.is_active { ", and is in use" } else { "" };
    format!("the slot {} holds back {:.1} MB of WAL{in_use}", slot.name, slot.held_bytes as f64 / 1e6)
}

impl CaptureReport {
    /// If the slot can't move on.
    pub fn warning(&self) -> Option<String> {
        let Slot { name, other_tables, .. } = self.slot.as_ref().filter(|slot| !slot.other_tables.is_empty())?;
        let tables = other_tables.join(", ");
        Some(format!(
            "warning: the slot {name} was not moved on, since it also serves {tables}\n  \
             fix: follow all its tables in one run, or run ALTER PUBLICATION {name} DROP TABLE {tables};"
        ))
    }
}

impl fmt::Display for CaptureReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.tables.iter().map(TableCapture::to_string).chain(self.slot.as_ref().map(describe));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct CaptureStatus {
    pub tables: Vec<TableStatus>,
    pub slot: Option<Slot>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TableStatus {
    pub target: String,
    pub position: Option<String>,
    /// The table has all that the source had committed by then.
    pub as_of: Option<Timestamp>,
    /// Of all tables' log.
    pub backlog_bytes: Option<u64>,
    /// Why it can't go on.
    pub error: Option<Error>,
}

impl TableStatus {
    pub(super) fn new(transfer: &Transfer, state: Option<&LogState>, backlog: Option<Result<u64>>) -> Self {
        let (position, as_of) = state.map(|state| (state.position.to_string(), state.as_of)).unzip();
        let (backlog_bytes, error) = (backlog.clone().and_then(Result::ok), backlog.and_then(Result::err));
        Self { target: target_of(transfer), position, as_of, backlog_bytes, error }
    }
}

impl fmt::Display for CaptureStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |table: &TableStatus| match (&table.error, table.position.as_ref().zip(table.as_of)) {
            (Some(error), _) => format!("{}: {error}", table.target),
            (None, None) => format!("{}: has no position in the log", table.target),
            (None, Some((position, as_of))) => format!(
                "{}: at {position}, as of {as_of:.0} ({} s ago), with {:.1} MB of log after it",
                table.target,
                Timestamp::now().as_second() - as_of.as_second(),
                table.backlog_bytes.unwrap_or_default() as f64 / 1e6
            ),
        };
        f.write_str(
            &self.tables.iter().map(line).chain(self.slot.as_ref().map(describe)).collect::<Vec<_>>().join("\n"),
        )
    }
}
