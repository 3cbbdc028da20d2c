//! Rows out of a table's files.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use karez_core::{Context, Error, Layout, PartitionSpec, Result, TableSchema};
pub use karez_formats::Batches;
use karez_formats::parquet::ParquetFile;
use roaring::RoaringTreemap;

use crate::partition::{self, Scope};
use crate::table::{DataFile, Table};
use crate::{delta, disk};

pub const ALL_ROWS: Range<u64> = 0..u64::MAX;

impl Table {
    /// The positions of the rows that the file holds but the table doesn't.
    pub fn deleted_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        match file.add.as_ref().and_then(|add| add.deletion_vector.as_ref()) {
            Some(vector) => delta::vectors::read(self.location(), vector),
            None => Ok(RoaringTreemap::new()),
        }
    }

    /// The file's live rows. `columns` are positions in the table's schema.
    pub fn read(&self, file: &DataFile, columns: Option<&[usize]>) -> Result<Batches> {
        self.read_range(file, columns, ALL_ROWS)
    }

    /// Rows are numbered without the deleted ones.
    pub fn read_range(&self, file: &DataFile, columns: Option<&[usize]>, rows: Range<u64>) -> Result<Batches> {
        let all: Vec<usize> = (0..self.schema().columns.fields().len()).collect();
        let ranges = live_ranges(&self.deleted_rows(file)?, rows);
        Reader::open(self.schema(), file)?.read(columns.unwrap_or(&all), ranges)
    }

    pub fn count(&self, file: &DataFile) -> Result<u64> {
        match file.rows() {
            Some(rows) => Ok(rows),
            None => self.read(file, Some(&[]))?.map(|batch| Ok(batch?.num_rows() as u64)).sum(),
        }
    }

    pub(crate) fn count_in(&self, scope: &Scope) -> Result<u64> {
        self.files_in(scope).map(|file| self.count(file)).sum()
    }

    /// The rows of the selected partitions, one file after another.
    pub fn scan(&self, spec: &PartitionSpec, columns: Option<&[usize]>) -> Result<Batches> {
        let (table, columns) = (self.clone(), columns.map(<[usize]>::to_vec));
        Ok(Box::new(self.files(spec)?.into_iter().flat_map(move |file| {
            table.read(&file, columns.as_deref()).unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        })))
    }
}

/// The positions of the live rows numbered `wanted`.
pub fn live_ranges(deleted: &RoaringTreemap, wanted: Range<u64>) -> Vec<Range<u64>> {
    let (mut ranges, mut start) = (Vec::new(), 0);
    for (skipped, end) in (0..).zip(deleted.iter().chain([u64::MAX])) {
        let range = start.max(wanted.start.saturating_add(skipped))..end.min(wanted.end.saturating_add(skipped));
        if !range.is_empty() {
            ranges.push(range);
        }
        start = end.saturating_add(1);
    }
    ranges
}

/// Reads a file's rows by their positions, deleted or not.
pub struct Reader {
    schema: TableSchema,
    file: DataFile,
    pub parquet: Option<ParquetFile>,
}

impl Reader {
    pub fn open(schema: &TableSchema, file: &DataFile) -> Result<Self> {
        let parquet = match file.format.layout {
            Layout::Parquet => {
                let opened = disk::optional(File::open(&file.path), &file.path)?;
                check_unchanged(file)?;
                opened.map(ParquetFile::open).transpose().at(|| file.path.display())?
            }
            _ => None,
        };
        if parquet.as_ref().zip(file.stored_rows).is_some_and(|(parquet, rows)| parquet.rows() != rows) {
            return Err(damaged(file, "its number of rows is not the one that was committed"));
        }
        Ok(Self { schema: schema.clone(), file: file.clone(), parquet })
    }

    pub fn read(&self, columns: &[usize], ranges: Vec<Range<u64>>) -> Result<Batches> {
        let data_columns = self.schema.data_columns();
        let first_partition_column = data_columns.fields().len();
        let stored: Vec<usize> = columns.iter().copied().filter(|column| *column < first_partition_column).collect();
        let batches: Batches = match &self.parquet {
            Some(parquet) => {
                let ranges = (ranges != [ALL_ROWS]).then_some(ranges.as_slice());
                Box::new(parquet.read(&Arc::new(data_columns.project(&stored)?), ranges)?)
            }
            None => Box::new(self.read_in_order(&data_columns, &stored, ranges)?),
        };
        let schema = Arc::new(self.schema.columns.project(columns)?);
        let levels: Vec<_> = columns.iter().map(|column| column.checked_sub(first_partition_column)).collect();
        let is_parquet = self.parquet.is_some();
        let (values, path) = (self.file.partition.clone(), self.file.path.clone());
        Ok(Box::new(batches.map(move |batch| {
            let batch = if is_parquet { batch.at(|| path.display())? } else { batch? };
            let (rows, mut stored) = (batch.num_rows(), batch.columns().iter());
            let columns = levels.iter().zip(schema.fields()).map(|(level, field)| match level {
                Some(level) => partition::constant(field, values[*level].as_deref(), rows),
                None => stored.next().cloned().ok_or_else(|| Error::internal("a column was not read")),
            });
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect::<Result<_>>()?, &options)?)
        })))
    }

    /// For the formats that can't skip.
    fn read_in_order(
        &self,
        schema: &SchemaRef,
        columns: &[usize],
        ranges: Vec<Range<u64>>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let batches = karez_formats::read_columns(&self.file.path, &self.file.format, schema, columns);
        check_unchanged(&self.file)?;
        let (last, mut position) = (ranges.last().map_or(0, |range| range.end), 0);
        Ok(batches?.map_while(move |batch| {
            (position < last).then(|| {
                let batch = batch?;
                let rows = position..position + batch.num_rows() as u64;
                position = rows.end;
                let first = ranges.partition_point(|range| range.end <= rows.start);
                let slices: Vec<_> = ranges[first..]
                    .iter()
                    .take_while(|range| range.start < rows.end)
                    .map(|range| range.start.max(rows.start)..range.end.min(rows.end))
                    .map(|range| batch.slice((range.start - rows.start) as usize, (range.end - range.start) as usize))
                    .collect();
                Ok(match slices.as_slice() {
                    [only] => only.clone(),
                    _ => arrow::compute::concat_batches(batch.schema_ref(), &slices)?,
                })
            })
        }))
    }
}

fn damaged(file: &DataFile, sign: &str) -> Error {
    Error::storage(format!("{} is damaged: {sign}", file.path.display()))
        .with_fix("bring it back from a backup, or load its partition again")
}

impl DataFile {
    /// Fails if the file is no longer the one that the snapshot listed.
    pub fn open(&self) -> Result<File> {
        let opened = File::open(&self.path);
        check_unchanged(self)?;
        opened.at(|| self.path.display())
    }
}

/// Called after opening. A folder's next load reuses file names, so a name alone could mix two loads.
fn check_unchanged(file: &DataFile) -> Result<()> {
    let found = disk::optional(std::fs::metadata(&file.path), &file.path)?;
    match (found, file.add.is_some()) {
        (Some(found), true) if found.len() == file.bytes => Ok(()),
        (Some(_), true) => Err(damaged(file, "its size is not the one that was committed")),
        (None, true) => Err(Error::storage(format!("{} is missing", file.path.display()))
            .with_fix("if a vacuum removed it, read a newer version; otherwise bring it back from a backup")),
        (Some(found), false) if found.len() == file.bytes && disk::modified(&found) == file.modified => Ok(()),
        _ => Err(Error::conflict(format!("{} was replaced while the table was being read", file.path.display()))
            .with_fix("run it again")),
    }
}
