//! Numbered rows that don't change: those of a table at one version, or the result of a query.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use arrow::ipc::reader::FileReader;
use karez_core::{Context, PartitionSpec, Result};
use karez_tunnel::Schema;
use karez_tunnel::wire::{Batches, Part};
use karez_warehouse::{DataFile, Table};

use super::upload::require_partition;

/// Stored bytes to a split: enough to make opening a file cheap, while its text still fits in memory.
const SPLIT_BYTES: u64 = 4 << 20;
const SPLIT_ROWS: u64 = 1 << 20;

enum Store {
    Table(Table, Vec<DataFile>),
    /// An Arrow file, each of whose batches is a piece.
    Result(PathBuf),
}

pub struct Snapshot {
    pub schema: Schema,
    pub parts: Vec<Part>,
    store: Store,
    /// The rows of each file or batch.
    pieces: Vec<Range<u64>>,
}

fn ranges(lengths: impl IntoIterator<Item = u64>) -> Vec<Range<u64>> {
    let next = |start: &mut u64, length| Some(std::mem::replace(start, *start + length)..*start);
    lengths.into_iter().scan(0, next).collect()
}

impl Snapshot {
    /// The partitions that match `spec`, in order.
    pub fn of_table(table: Table, spec: &PartitionSpec) -> Result<Self> {
        require_partition(&table, spec)?;
        let mut files = table.files(spec)?;
        files.sort_by(|a, b| a.partition.cmp(&b.partition));
        let counts: Vec<u64> = files.iter().map(|file| table.count(file)).collect::<Result<_>>()?;
        let mut partitions: Vec<_> = table.partitions_in(spec)?.into_iter().map(|partition| partition.values).collect();
        partitions.sort();
        if table.schema().partition_by.is_empty() {
            partitions = vec![Vec::new()];
        }
        let mut parts: Vec<Part> =
            partitions.into_iter().map(|partition| Part { partition, splits: Vec::new() }).collect();
        for (file, &rows) in files.iter().zip(&counts) {
            let count = if file.format.as_text().is_some() {
                1
            } else {
                file.bytes.div_ceil(SPLIT_BYTES).max(rows.div_ceil(SPLIT_ROWS))
            };
            let at = parts.binary_search_by(|part| part.partition.cmp(&file.partition)).unwrap_or_else(|at| {
                parts.insert(at, Part { partition: file.partition.clone(), splits: Vec::new() });
                at
            });
            parts[at].splits.extend((0..count).map(|split| rows * (split + 1) / count - rows * split / count));
        }
        Ok(Self {
            schema: Schema::of(table.schema())?,
            parts,
            store: Store::Table(table, files),
            pieces: ranges(counts),
        })
    }

    pub(super) fn of_result(path: PathBuf, schema: Schema, batch_rows: &[u64]) -> Self {
        let splits = batch_rows.chunks(8).map(|batches| batches.iter().sum()).collect();
        let parts = vec![Part { partition: Vec::new(), splits }];
        Self { schema, parts, store: Store::Result(path), pieces: ranges(batch_rows.iter().copied()) }
    }

    pub fn rows(&self) -> u64 {
        self.pieces.last().map_or(0, |piece| piece.end)
    }

    /// `columns` are positions in the schema, in any order.
    pub fn read<'a>(&'a self, rows: Range<u64>, columns: &'a [usize]) -> Batches<'a> {
        let first = self.pieces.partition_point(|piece| piece.end <= rows.start);
        let touched = self.pieces.iter().enumerate().skip(first).take_while(move |(_, piece)| piece.start < rows.end);
        Box::new(touched.flat_map(move |(index, piece)| {
            let within = rows.start.saturating_sub(piece.start)..rows.end.min(piece.end) - piece.start;
            self.read_piece(index, within, columns).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        }))
    }

    fn read_piece(&self, index: usize, rows: Range<u64>, columns: &[usize]) -> Result<Batches<'static>> {
        match &self.store {
            Store::Table(table, files) => table.read_range(&files[index], Some(columns), rows),
            Store::Result(path) => {
                let file = File::open(path).at(|| "the result is gone")?;
                let mut reader = FileReader::try_new_buffered(file, None)?;
                reader.set_index(index)?;
                let batch = reader.next().transpose()?.map(|batch| batch.project(columns)).transpose()?;
                let (start, length) = (rows.start as usize, (rows.end - rows.start) as usize);
                Ok(Box::new(batch.into_iter().map(move |batch| Ok(batch.slice(start, length)))))
            }
        }
    }
}
