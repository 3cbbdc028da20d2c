//! Two sides' rows, compared by hashes in bounded memory.
//!
//! A first pass sums the rows' hashes in buckets chosen by key. Only if sums differ does a second pass look at single
//! rows, and only in as many of those buckets as fit in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, filter_record_batch};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use karez_core::{KeyFold, Result, TableSchema};

use crate::read::Consumer;
use crate::row_hash::hash_rows;

const BUCKETS: usize = 1 << 16;
const MAX_EXAMINED_ROWS: u64 = 2_000_000;
const MAX_NAME_CHARS: usize = 200;

/// Brings either side's batches to the same columns and types.
pub struct Comparison {
    columns: Vec<Field>,
    /// Positions in `columns`; without any, a row is its own key.
    key: Vec<usize>,
    fold: Option<Arc<dyn KeyFold>>,
}

pub struct Hashed {
    pub keys: Vec<u64>,
    pub rows: Vec<u64>,
}

impl Comparison {
    pub fn new(
        source: &TableSchema,
        table: &TableSchema,
        key: &[String],
        fold: Option<Arc<dyn KeyFold>>,
    ) -> Result<Self> {
        let common =
            |field: &Arc<Field>| match table.position(field.name()).map(|position| table.columns.field(position)) {
                Some(stored) => Field::new(stored.name(), wider(field.data_type(), stored.data_type()).clone(), true),
                None => Field::clone(field),
            };
        let key = key.iter().map(|name| source.require(name)).collect::<Result<_>>()?;
        Ok(Self { columns: source.columns.fields().iter().map(common).collect(), key, fold })
    }

    fn arrays(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let schema = TableSchema::new(batch.schema().fields().clone());
        let array = |field: &Field| match schema.position(field.name()) {
            Some(position) => cast_with_options(
                batch.column(position),
                field.data_type(),
                &CastOptions { safe: false, ..Default::default() },
            ),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        };
        Ok(self.columns.iter().map(array).collect::<Result<_, _>>()?)
    }

    pub fn hash(&self, batch: &RecordBatch) -> Result<Hashed> {
        let arrays = self.arrays(batch)?;
        let rows = hash_rows(batch.num_rows(), &arrays)?;
        let key = self.key.iter().enumerate().map(|(part, &position)| match &self.fold {
            Some(fold) => fold.fold(part, &arrays[position]),
            None => Ok(Arc::clone(&arrays[position])),
        });
        let keys = if self.key.is_empty() {
            rows.clone()
        } else {
            hash_rows(batch.num_rows(), &key.collect::<Result<Vec<_>>>()?)?
        };
        Ok(Hashed { keys, rows })
    }

    pub fn key_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self.arrays(batch)?;
        let named =
            self.key.iter().map(|&position| (self.columns[position].name(), Arc::clone(&arrays[position]), true));
        Ok(RecordBatch::try_from_iter_with_nullable(named)?)
    }

    /// Each row's key, or the start of the row itself.
    pub fn names(&self, batch: &RecordBatch) -> Result<Vec<String>> {
        let arrays = self.arrays(batch)?;
        let shown = if self.key.is_empty() { (0..arrays.len()).collect() } else { self.key.clone() };
        let name = |row: usize| {
            let part = |&position: &usize| {
                let value = if arrays[position].is_null(row) {
                    "NULL".into()
                } else {
                    array_value_to_string(&arrays[position], row)?
                };
                Ok(format!("{}={}", self.columns[position].name(), value.escape_debug()))
            };
            Ok(shown.iter().map(part).collect::<Result<Vec<_>>>()?.join(", ").chars().take(MAX_NAME_CHARS).collect())
        };
        (0..batch.num_rows()).map(name).collect()
    }
}

/// The table's type, unless the source's holds more.
fn wider<'a>(source: &'a DataType, table: &'a DataType) -> &'a DataType {
    let size = |of: &DataType| match of {
        DataType::Decimal128(precision, scale) => (16, *scale, *precision),
        _ => (of.primitive_width().unwrap_or_default(), 0, 0),
    };
    if source.primitive_width().is_some() && table.primitive_width().is_some() && size(source) > size(table) {
        source
    } else {
        table
    }
}

pub fn keep_rows(batch: &RecordBatch, keep: Vec<bool>) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::from(keep))?)
}

pub fn bucket(key: u64) -> usize {
    key as usize % BUCKETS
}

/// For each bucket, its rows and the sum of their hashes.
pub struct Sums<'a> {
    comparison: &'a Comparison,
    buckets: Vec<(u64, u64)>,
}

impl<'a> Sums<'a> {
    pub fn new(comparison: &'a Comparison) -> Self {
        Self { comparison, buckets: vec![(0, 0); BUCKETS] }
    }

    pub fn total(comparison: &'a Comparison, parts: Vec<Self>) -> Self {
        let mut total = Self::new(comparison);
        for part in parts {
            for (sum, (rows, hash)) in total.buckets.iter_mut().zip(part.buckets) {
                *sum = (sum.0 + rows, sum.1.wrapping_add(hash));
            }
        }
        total
    }

    pub fn rows(&self) -> u64 {
        self.buckets.iter().map(|sum| sum.0).sum()
    }

    /// Which buckets to examine, and whether those are all that differ.
    pub fn differing(&self, other: &Self) -> (Vec<bool>, bool) {
        let mut rows = 0;
        let chosen = self.buckets.iter().zip(&other.buckets).map(|(ours, theirs)| {
            let is_first = rows == 0;
            rows += if ours == theirs { 0 } else { ours.0.max(theirs.0) };
            ours != theirs && (is_first || rows <= MAX_EXAMINED_ROWS)
        });
        (chosen.collect(), rows <= MAX_EXAMINED_ROWS)
    }
}

impl Consumer for Sums<'_> {
    type Output = Self;

    fn consume(&mut self, batch: RecordBatch) -> Result<()> {
        let Hashed { keys, rows } = self.comparison.hash(&batch)?;
        for (key, row) in keys.into_iter().zip(rows) {
            let sum = &mut self.buckets[bucket(key)];
            *sum = (sum.0 + 1, sum.1.wrapping_add(row));
        }
        Ok(())
    }

    fn finish(self) -> Result<Self> {
        Ok(self)
    }
}
