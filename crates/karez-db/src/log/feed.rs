//! One table's changes, as batches: its columns, then what happened to the row, then which values were left out.

use arrow::datatypes::{DataType, Field};
use karez_core::{Error, Result, TableSchema};

use super::{Layout, Position, RELOAD};
use crate::batch::{BatchBuilder, ColumnBuilder};
use crate::{BatchSink, Connection, NulledValues, Scan};

#[derive(Clone, Copy, PartialEq)]
#[repr(i8)]
pub enum Operation {
    Put,
    /// Only the key has values.
    Delete,
    /// A put that follows the delete of the row's former key.
    Move,
}

/// A table whose log is read.
pub struct Followed {
    pub scan: Scan,
    /// The scan with two more columns: an [`Operation`], and the positions, as pairs of bytes, of the values that
    /// PostgreSQL left out because they didn't change.
    changes: Scan,
    /// Positions in the scan. Without a key, rows can only be added.
    pub key: Vec<usize>,
    pub catalog: Layout,
}

impl Followed {
    pub fn new(scan: Scan, key: Vec<usize>, catalog: Layout) -> Self {
        let (mut changes, mut fields) = (scan.clone(), scan.schema.columns.fields().to_vec());
        fields.push(Field::new("karez operation", DataType::Int8, true).into());
        fields.push(Field::new("karez unchanged", DataType::Binary, true).into());
        changes.schema.columns = TableSchema::new(fields).columns;
        Self { scan, changes, key, catalog }
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&position| self.scan.schema.columns.field(position).name().as_str()).collect()
    }

    /// Fails if the columns have changed since the scan was planned.
    pub fn confirm(&self, connection: &mut dyn Connection) -> Result<()> {
        self.scan.confirm(connection)
    }

    /// As the source spells it.
    pub fn name(&self) -> &str {
        self.scan.table.as_deref().unwrap_or_default()
    }
}

/// Why a table's changes can't be committed.
#[derive(Clone, Debug)]
pub enum Setback {
    /// The log has a column that the catalog lacked when it was read.
    NewColumn(String),
    /// Rows changed in a way that the log doesn't spell out.
    Reload(String),
    Failed(Error),
}

/// How far a table has come.
#[derive(Clone, Debug)]
pub struct Standing {
    pub position: Position,
    /// As of that position.
    pub layout: Layout,
    pub setback: Option<Setback>,
    pub changes: u64,
    /// When the first of them was committed, in seconds since 1970.
    pub oldest: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cell<'a> {
    Null,
    Unchanged,
    Value(&'a [u8]),
}

/// Puts the bytes of the logged column at a position into a builder.
pub trait Decode {
    /// For each column of the scan, its position in the logged row, if it is there yet.
    fn sources(&self) -> &[Option<usize>];

    fn push(&mut self, column: usize, bytes: &[u8], builder: &mut ColumnBuilder) -> Result<()>;
}

pub struct Feed<'a> {
    pub(super) table: &'a Followed,
    pub(super) standing: &'a mut Standing,
    batch: BatchBuilder<'a>,
    unchanged: Vec<u8>,
}

impl<'a> Feed<'a> {
    pub fn new(table: &'a Followed, standing: &'a mut Standing, sink: BatchSink<'a>) -> Self {
        Self { table, standing, batch: BatchBuilder::new(&table.changes, sink), unchanged: Vec::new() }
    }

    pub fn finish(self) -> NulledValues {
        let finished = if self.standing.setback.is_none() { self.batch.finish() } else { Ok(NulledValues::new()) };
        finished.map_err(|error| self.standing.setback = Some(Setback::Failed(error))).unwrap_or_default()
    }

    pub(super) fn is_live(&self) -> bool {
        self.standing.setback.is_none()
    }

    pub(super) fn set_back(&mut self, setback: Setback) {
        self.standing.setback.get_or_insert(setback);
    }

    pub(super) fn fail(&mut self, problem: impl std::fmt::Display) {
        self.set_back(Setback::Failed(Error::data(problem).with_fix(RELOAD)));
    }

    /// An insert has no old row and a delete no new one. An update may leave out the old if the key stayed.
    #[inline]
    pub(super) fn change(
        &mut self,
        (old, new): (Option<&[Cell<'_>]>, Option<&[Cell<'_>]>),
        decoder: &mut impl Decode,
        committed_at: i64,
    ) {
        self.standing.changes += 1;
        self.standing.oldest.get_or_insert(committed_at);
        if old.is_some() && self.table.key.is_empty() {
            let error = Error::data("a row was changed or deleted, and without a key it can't be found");
            return self.set_back(Setback::Failed(error.with_fix(format_args!("name a key with --key, and {RELOAD}"))));
        }
        let differs = |old: &[Cell<'_>], new: &[Cell<'_>]| {
            let mut key = self.table.key.iter().filter_map(|&column| decoder.sources()[column]);
            key.any(|source| new[source] != Cell::Unchanged && new[source] != old[source])
        };
        let pushed = match (old, new) {
            (Some(old), None) => self.push(old, Operation::Delete, decoder),
            (Some(old), Some(new)) if differs(old, new) => {
                self.push(old, Operation::Delete, decoder).and_then(|()| self.push(new, Operation::Move, decoder))
            }
            (_, new) => self.push(new.unwrap_or_default(), Operation::Put, decoder),
        };
        if let Err(error) = pushed {
            self.set_back(Setback::Failed(error));
        }
    }

    #[inline]
    fn push(&mut self, row: &[Cell<'_>], operation: Operation, decoder: &mut impl Decode) -> Result<()> {
        let Some((builders, [operations, unchanged])) = self.batch.columns.split_last_chunk_mut() else {
            return Err(Error::internal("a batch of changes lacks its last columns"));
        };
        let mut bytes = 0;
        self.unchanged.clear();
        for (column, builder) in builders.iter_mut().enumerate() {
            match decoder.sources()[column].map_or(Cell::Null, |source| row[source]) {
                _ if operation == Operation::Delete && !self.table.key.contains(&column) => builder.push_null(),
                Cell::Null => builder.push_null(),
                Cell::Unchanged => {
                    self.unchanged.extend(u16::try_from(column).map_err(Error::internal)?.to_le_bytes());
                    builder.push_null();
                }
                Cell::Value(value) => {
                    bytes += value.len();
                    decoder.push(column, value, builder)?;
                }
            }
        }
        operations.push(operation as i8);
        unchanged.push_bytes(&self.unchanged);
        self.batch.end_row(bytes)
    }
}
