//! A table's changes between two commits, in order: in memory while they are few, and then in a temporary file.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufWriter, Seek};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int8Type;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashSet;
use karez_core::{Context, PartitionSpec, Result};
use karez_db::NulledValues;
use karez_db::log::{Followed, Operation};
use karez_warehouse::{Table, Writer};

use super::unchanged::Unchanged;

/// For all tables together.
const HELD_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Changes {
    held: Vec<RecordBatch>,
    spilled: Option<StreamWriter<BufWriter<File>>>,
    has_unchanged: bool,
    pub nulled: NulledValues,
}

/// The table's own columns come first.
pub fn operations(changes: &RecordBatch) -> &[i8] {
    changes.column(changes.num_columns() - 2).as_primitive::<Int8Type>().values()
}

pub fn unchanged_columns(changes: &RecordBatch) -> &arrow::array::BinaryArray {
    changes.column(changes.num_columns() - 1).as_binary()
}

/// Bytes for each row that are equal when the keys are.
pub fn key_bytes(keys: &RecordBatch) -> Result<Rows> {
    let fields = keys.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(keys.columns())?)
}

impl Changes {
    pub fn push(&mut self, batch: RecordBatch, held_bytes: &Cell<usize>) -> Result<()> {
        self.has_unchanged |= !unchanged_columns(&batch).values().is_empty();
        let spilled = match &mut self.spilled {
            Some(spilled) => spilled,
            None if held_bytes.get() < HELD_BYTES => {
                held_bytes.set(held_bytes.get() + batch.get_array_memory_size());
                self.held.push(batch);
                return Ok(());
            }
            none => {
                none.insert(StreamWriter::try_new_buffered(tempfile::tempfile().at(|| "TMPDIR")?, batch.schema_ref())?)
            }
        };
        spilled.write(&batch).at(|| "TMPDIR")
    }

    pub fn batches(&mut self) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let reread = |spilled: &mut StreamWriter<BufWriter<File>>| -> Result<_> {
            spilled.flush()?;
            let mut file = spilled.get_ref().get_ref().try_clone()?;
            file.rewind()?;
            Ok(StreamReader::try_new_buffered(file, None)?)
        };
        let spilled = self.spilled.as_mut().map(reread).transpose()?.into_iter().flatten();
        Ok(self.held.iter().cloned().map(Ok).chain(spilled.map(|batch| Ok(batch?))))
    }

    /// `stored` is the table before these changes.
    pub fn write(
        &mut self,
        table: &Followed,
        stored: (Option<&Table>, &PartitionSpec),
        writer: &mut Writer,
    ) -> Result<()> {
        let mut unchanged = self.has_unchanged.then(|| Unchanged::gather(self, table, stored)).transpose()?;
        let mut write = |changes: RecordBatch| write_batch(&changes, &table.key, writer);
        self.batches()?.try_for_each(|changes| match &mut unchanged {
            Some(unchanged) => unchanged.fill(&changes?, &mut write),
            None => write(changes?),
        })?;
        (self.held, self.spilled) = (Vec::new(), None);
        Ok(())
    }
}

/// A writer takes rows and deletes in separate batches, of which the later wins. So the rows go first, and a delete
/// is left out if its key comes back.
fn write_batch(changes: &RecordBatch, key: &[usize], writer: &mut Writer) -> Result<()> {
    let rows = changes.project(&Vec::from_iter(0..changes.num_columns() - 2))?;
    let mut deletes: Vec<bool> =
        operations(changes).iter().map(|&operation| operation == Operation::Delete as i8).collect();
    if !deletes.contains(&true) {
        return writer.write(rows);
    }
    writer
        .write(filter_record_batch(&rows, &deletes.iter().map(|is_delete| !is_delete).collect::<Vec<_>>().into())?)?;
    let keys = rows.project(key)?;
    let (bytes, mut later) = (key_bytes(&keys)?, HashSet::default());
    for (row, is_delete) in deletes.iter_mut().enumerate().rev() {
        *is_delete &= later.insert(bytes.row(row));
    }
    writer.delete(filter_record_batch(&keys, &BooleanArray::from(deletes))?)
}
