//! PostgreSQL leaves a large value out of an update that didn't change it. It is taken from the row's last version:
//! an earlier change, or else the table.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use foldhash::HashMap;
use karez_core::{Context, Error, PartitionSpec, Result};
use karez_db::log::{Followed, Operation, RELOAD};
use karez_warehouse::Table;
use xxhash_rust::xxh3::xxh3_128;

use super::changes::{Changes, key_bytes, operations, unchanged_columns};

const BATCH_BYTES: usize = 4 << 20;
/// Stored rows that lie closer than this are read in one go.
const NEARBY_ROWS: u64 = 2048;

/// Where a value lies in the file, unless it is NULL.
type Place = Option<(u64, usize)>;

pub struct Unchanged {
    key: Vec<usize>,
    /// Those that are ever left out.
    columns: Vec<usize>,
    /// For each key whose values are asked for, their last version; nothing until one is found.
    versions: HashMap<u128, Box<[Place]>>,
    values: Values,
    /// A row that moves takes its values from the key of the change before it.
    previous_key: u128,
}

/// They are large, so they wait on disk.
struct Values {
    file: File,
    bytes: u64,
}

impl Values {
    fn keep(&mut self, column: &BinaryArray, row: usize) -> Result<Place> {
        let Some(value) = column.is_valid(row).then(|| column.value(row)) else { return Ok(None) };
        self.file.write_all_at(value, self.bytes).at(|| "TMPDIR")?;
        self.bytes += value.len() as u64;
        Ok(Some((self.bytes - value.len() as u64, value.len())))
    }

    fn read(&self, place: Place) -> Result<Option<Vec<u8>>> {
        let Some((offset, bytes)) = place else { return Ok(None) };
        let mut value = vec![0; bytes];
        self.file.read_exact_at(&mut value, offset)?;
        Ok(Some(value))
    }
}

fn digests(keys: &RecordBatch) -> Result<Vec<u128>> {
    Ok(key_bytes(keys)?.iter().map(|key| xxh3_128(key.data())).collect())
}

fn left_out(changes: &RecordBatch, row: usize) -> impl Iterator<Item = usize> {
    unchanged_columns(changes).value(row).as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair).into())
}

fn as_bytes(column: &ArrayRef) -> Result<BinaryArray> {
    Ok(cast(column, &DataType::Binary)?.as_binary().clone())
}

fn unknown() -> Error {
    Error::data("an update left out a large value, and the table doesn't have it").with_fix(RELOAD)
}

impl Unchanged {
    pub fn gather(
        changes: &mut Changes,
        followed: &Followed,
        (table, partition): (Option<&Table>, &PartitionSpec),
    ) -> Result<Self> {
        let (mut columns, mut versions, mut previous_key) = (BTreeSet::new(), HashMap::default(), 0);
        for changes in changes.batches()? {
            let changes = changes?;
            for (row, key) in digests(&changes.project(&followed.key)?)?.into_iter().enumerate() {
                let moved_from = std::mem::replace(&mut previous_key, key);
                if left_out(&changes, row).next().is_some() {
                    columns.extend(left_out(&changes, row));
                    versions.insert(
                        if operations(&changes)[row] == Operation::Move as i8 { moved_from } else { key },
                        Box::default(),
                    );
                }
            }
        }
        let is_large = |&column: &usize| {
            matches!(followed.scan.schema.columns.field(column).data_type(), DataType::Utf8 | DataType::Binary)
        };
        if !columns.iter().all(is_large) || followed.key.iter().any(|column| columns.contains(column)) {
            return Err(unknown().with_fix(format_args!("set the source's REPLICA IDENTITY to FULL, and {RELOAD}")));
        }
        let values = Values { file: tempfile::tempfile().at(|| "TMPDIR")?, bytes: 0 };
        let mut found =
            Self { key: followed.key.clone(), columns: Vec::from_iter(columns), versions, values, previous_key: 0 };
        table.map_or(Ok(()), |table| found.read_stored(followed, table, partition))?;
        Ok(found)
    }

    fn read_stored(&mut self, followed: &Followed, table: &Table, partition: &PartitionSpec) -> Result<()> {
        let schema = &followed.scan.schema.columns;
        let key = self
            .key
            .iter()
            .map(|&column| table.schema().require(schema.field(column).name()))
            .collect::<Result<Vec<_>>>()?;
        let key_schema = schema.project(&self.key)?.into();
        // A column that has just been added is NULL in every stored row.
        let places: Vec<Option<usize>> =
            self.columns.iter().map(|&column| table.schema().position(schema.field(column).name())).collect();
        let stored: Vec<usize> = places.iter().flatten().copied().collect();
        for file in table.files(partition)? {
            let (mut wanted, mut rows) = (Vec::new(), 0_u64..);
            for keys in table.read(&file, Some(&key))? {
                let keys = digests(&karez_formats::conform(&keys?, &key_schema)?)?.into_iter().zip(&mut rows);
                wanted.extend(keys.filter(|(key, _)| self.versions.contains_key(key)));
            }
            for nearby in wanted.chunk_by(|a, b| b.1 - a.1 < NEARBY_ROWS) {
                let (mut start, end, mut nearby) =
                    (nearby[0].1, nearby[nearby.len() - 1].1 + 1, nearby.iter().peekable());
                for batch in table.read_range(&file, Some(&stored), start..end)? {
                    let batch = batch?;
                    let (columns, end) = (
                        batch.columns().iter().map(as_bytes).collect::<Result<Vec<_>>>()?,
                        start + batch.num_rows() as u64,
                    );
                    while let Some((key, row)) = nearby.next_if(|(_, row)| *row < end) {
                        let mut columns = columns.iter();
                        let kept = places.iter().map(|place| match place.and_then(|_| columns.next()) {
                            Some(column) => self.values.keep(column, (row - start) as usize),
                            None => Ok(None),
                        });
                        self.versions.insert(*key, kept.collect::<Result<_>>()?);
                    }
                    start = end;
                }
            }
        }
        Ok(())
    }

    /// Gives `write` the changes with all their values, in batches of bounded size.
    pub fn fill(&mut self, changes: &RecordBatch, write: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let given = self.columns.iter().map(|&column| as_bytes(changes.column(column))).collect::<Result<Vec<_>>>()?;
        let mut filled: Vec<BinaryBuilder> = given.iter().map(|_| BinaryBuilder::new()).collect();
        let mut start = 0;
        for (row, key) in digests(&changes.project(&self.key)?)?.into_iter().enumerate() {
            let (operation, moved_from) = (operations(changes)[row], std::mem::replace(&mut self.previous_key, key));
            let last = self.versions.get(if operation == Operation::Move as i8 { &moved_from } else { &key });
            let (is_asked_for, mut version) =
                (operation != Operation::Delete as i8 && self.versions.contains_key(&key), Vec::new());
            for (position, (given, filled)) in given.iter().zip(&mut filled).enumerate() {
                if left_out(changes, row).any(|column| column == self.columns[position]) {
                    let place = *last.and_then(|last| last.get(position)).ok_or_else(unknown)?;
                    filled.append_option(self.values.read(place)?);
                    version.push(place);
                } else {
                    filled.append_option(given.is_valid(row).then(|| given.value(row)));
                    version.push(if is_asked_for { self.values.keep(given, row)? } else { None });
                }
            }
            if is_asked_for {
                self.versions.insert(key, version.into());
            }
            if row + 1 == changes.num_rows()
                || filled.iter().map(|filled| filled.values_slice().len()).sum::<usize>() >= BATCH_BYTES
            {
                let (schema, mut columns, _) = changes.slice(start, row + 1 - start).into_parts();
                for (&column, filled) in self.columns.iter().zip(&mut filled) {
                    columns[column] = cast(&filled.finish(), schema.field(column).data_type())?;
                }
                write(RecordBatch::try_new(schema, columns)?)?;
                start = row + 1;
            }
        }
        Ok(())
    }
}
