//! An append has no key to merge on, so it remembers the rows that the next run will read again, and that run drops them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use karez_core::{Error, Result, TableSchema};
use karez_db::CursorColumn;
use serde::{Deserialize, Serialize};

use crate::gaps::{Gap, contains};
use crate::pool::lock;
use crate::row_hash::hash_rows;

const MAX_REMEMBERED: usize = 2_000_000;

/// The rows at or above the mark, and those with a NULL cursor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenRows {
    /// As they were then, so that a new or wider column doesn't make old rows look new.
    columns: Vec<(String, DataType)>,
    /// Eight bytes a row, in Base64.
    hashes: String,
}

/// Which of the rows read are new.
#[derive(Debug, Default)]
pub struct Window {
    pub from: Option<i128>,
    /// No row has joined those at `from`, so one that looks new was merely changed.
    pub skips_boundary: bool,
    /// The run starts from a value that the user gave, so nothing is known of the rows without one.
    pub skips_nulls: bool,
    /// Ids below `from` that have turned up.
    pub late: Vec<Gap>,
    pub next: Option<i128>,
}

pub struct Rereads {
    cursor: CursorColumn,
    position: usize,
    columns: Vec<(String, DataType)>,
    pub window: Window,
    old_columns: Vec<(String, DataType)>,
    /// How many rows have each hash.
    old: Mutex<HashMap<u64, u32>>,
    new: Mutex<Vec<u64>>,
    pub skipped_nulls: AtomicU64,
}

impl Rereads {
    /// `schema` has the stored columns; the cursor lies at `position`, which may be beyond them.
    pub fn new(
        cursor: CursorColumn,
        position: usize,
        schema: &TableSchema,
        seen: &SeenRows,
        window: Window,
    ) -> Result<Self> {
        let mut old = HashMap::new();
        for &hash in BASE64_STANDARD.decode(&seen.hashes).map_err(Error::storage)?.as_chunks().0 {
            *old.entry(u64::from_le_bytes(hash)).or_default() += 1;
        }
        let columns =
            schema.columns.fields().iter().map(|field| (field.name().clone(), field.data_type().clone())).collect();
        let (old, old_columns) = (Mutex::new(old), seen.columns.clone());
        Ok(Self {
            cursor,
            position,
            columns,
            window,
            old_columns,
            old,
            new: Mutex::default(),
            skipped_nulls: AtomicU64::new(0),
        })
    }

    pub fn keep_new(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Window { from, skips_boundary, skips_nulls, ref late, next } = self.window;
        let values = self.cursor.values(batch.column(self.position))?;
        let comes_again = |value: Option<i128>| value.is_none() || value >= next;
        if values.iter().any(|&value| comes_again(value)) {
            let hashes = self.hashes(batch, &self.columns)?;
            let mut new = lock(&self.new);
            new.extend(hashes.into_iter().zip(&values).filter(|(_, value)| comes_again(**value)).map(|(hash, _)| hash));
            if new.len() > MAX_REMEMBERED {
                return Err(Error::invalid(format!(
                    "over {MAX_REMEMBERED} rows have a recent or NULL {}, too many to tell from their rereads without a key",
                    self.cursor.name
                ))
                .with_fix("merge on a key with --key, or shorten --lookback"));
            }
        }
        let hashes = self.hashes(batch, &self.old_columns)?;
        let mut old = lock(&self.old);
        let is_new = values.into_iter().zip(hashes).map(|(value, hash)| match (value, from) {
            (None, _) if skips_nulls => {
                self.skipped_nulls.fetch_add(1, Relaxed);
                false
            }
            (Some(value), Some(from)) if value < from => contains(late, value),
            (Some(value), Some(from)) if value == from && skips_boundary => false,
            _ => old.get_mut(&hash).filter(|count| **count > 0).map(|count| *count -= 1).is_none(),
        });
        let is_new = BooleanArray::from(is_new.collect::<Vec<_>>());
        Ok(filter_record_batch(&batch.project(&(0..self.columns.len()).collect::<Vec<_>>())?, &is_new)?)
    }

    fn hashes(&self, batch: &RecordBatch, columns: &[(String, DataType)]) -> Result<Vec<u64>> {
        let arrays = columns.iter().map(|(name, data_type)| match batch.column_by_name(name) {
            Some(column) => cast(column, data_type),
            None => Ok(new_null_array(data_type, batch.num_rows())),
        });
        hash_rows(batch.num_rows(), &arrays.collect::<Result<Vec<_>, _>>()?)
    }

    /// A column that is gone would make every remembered row look new.
    pub fn check_columns(&self) -> Result<()> {
        match self.old_columns.iter().find(|(old, _)| self.columns.iter().all(|(name, _)| name != old)) {
            Some((gone, _)) => Err(Error::invalid(format!("the column {gone} is no longer read"))
                .with_fix("reload the table with --mode replace")),
            None => Ok(()),
        }
    }

    pub fn seen(&self) -> SeenRows {
        let mut hashes = lock(&self.new);
        hashes.sort_unstable();
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
        SeenRows { columns: self.columns.clone(), hashes: BASE64_STANDARD.encode(bytes) }
    }
}
