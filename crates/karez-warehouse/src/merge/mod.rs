//! The one merge: finds the stored rows that a load's keys supersede, and writes only the rows that are new.

mod compare;
mod digest;
mod probe;

use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
pub use digest::{Pass, digests, show_key};
use hashbrown::HashMap;
use karez_core::{Error, Result};
use rayon::prelude::*;
use roaring::RoaringTreemap;

use crate::change::Change;
use crate::load::shape::Shape;
use crate::load::{Edit, Keys, LoadRequest, Output, Routed, Router, Staged};
use crate::table::{DataFile, Table};

/// Fewer new rows than this go into one file.
const ROWS_PER_WRITER: usize = 250_000;

pub struct Merge<'a> {
    pub table: Option<&'a Table>,
    pub shape: &'a Shape,
    pub output: &'a Output,
    pub staged: &'a [Staged],
    pub request: &'a LoadRequest,
}

/// A batch of the load. Its keys are numbered from `first`, in their order of arrival.
struct Incoming<'a> {
    staged: &'a Staged,
    edit: &'a Edit,
    first: usize,
}

/// A stored row that has the key of an incoming one.
#[derive(Clone, Copy)]
struct Match {
    row: u64,
    arrival: usize,
}

/// The last arrival of each key, by the key's digest.
type Index = HashMap<u128, usize>;

impl Merge<'_> {
    pub fn run(&self, change: &mut Change) -> Result<()> {
        let incoming = self.incoming();
        let total = incoming.iter().map(|batch| batch.edit.keys.rows).sum();
        let files: Vec<&DataFile> = self.table.iter().flat_map(|table| table.files_in(&self.shape.scope)).collect();
        let bounds = if files.is_empty() { None } else { self.search_values(&incoming, total)? };
        let mut superseded = vec![RoaringTreemap::new(); files.len()];
        let (mut written, mut matched) = (no_bits(total), no_bits(total));
        let counts = &mut change.commit.counts;

        for pass in Pass::all(total as u64) {
            let index = self.index(&incoming, pass, &mut written)?;
            let found = files.par_iter().map(|file| self.probe(file, &index, pass, bounds.as_ref()));
            let mut found = found.collect::<Result<Vec<_>>>()?;
            drop(index);
            for (matches, superseded) in found.iter_mut().zip(&mut superseded) {
                superseded.extend(matches.iter().map(|it| it.row));
                matches.retain(|it| written.get_bit(it.arrival));
                matches.iter().for_each(|it| matched.set_bit(it.arrival, true));
            }
            self.keep_identical(&incoming, &files, &mut found, total)?;
            for (identical, superseded) in found.iter().zip(&mut superseded) {
                for Match { row, arrival } in identical {
                    // If the table held the key twice, one copy stays.
                    if written.get_bit(*arrival) {
                        written.set_bit(*arrival, false);
                        superseded.remove(*row);
                        counts.unchanged += 1;
                    }
                }
            }
        }

        let written = written.finish();
        counts.updated = (&written & &matched.finish()).count_set_bits() as u64;
        counts.inserted += written.count_set_bits() as u64 - counts.updated;
        counts.deleted = superseded.iter().map(RoaringTreemap::len).sum::<u64>() - counts.updated;
        change.add.extend(self.write(&incoming, &written)?);
        for (file, rows) in files.into_iter().zip(superseded).filter(|(_, rows)| !rows.is_empty()) {
            let rows = rows | self.deleted_rows(file)?;
            match file.stored_rows == Some(rows.len()) {
                true => change.remove.push(file.clone()),
                false => change.mark.push((file.clone(), rows)),
            }
        }
        Ok(())
    }

    fn incoming(&self) -> Vec<Incoming<'_>> {
        let edits = self.staged.iter().flat_map(|staged| staged.edits.iter().map(move |edit| (staged, edit)));
        let numbered = edits.scan(0, |next, (staged, edit)| {
            Some(Incoming { staged, edit, first: std::mem::replace(next, *next + edit.keys.rows) })
        });
        numbered.collect()
    }

    fn deleted_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        self.table.map_or_else(|| Ok(RoaringTreemap::new()), |table| table.deleted_rows(file))
    }

    fn key_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.shape.row.project(&self.shape.key_columns())?))
    }

    /// Positions in the table's schema, for positions in the load's rows.
    fn in_table(&self, columns: &[usize]) -> Vec<usize> {
        let (width, skipped) = (self.output.data_columns.fields().len(), self.shape.static_values.len());
        columns.iter().map(|column| if *column < width { *column } else { column + skipped }).collect()
    }

    fn key_digests(&self, keys: &RecordBatch) -> Result<Vec<u128>> {
        let Some(fold) = &self.request.key_fold else { return digests(keys.columns()) };
        let folded =
            keys.columns().iter().zip(&self.shape.key).map(|(values, (_, position))| fold.fold(*position, values));
        digests(&folded.collect::<Result<Vec<_>>>()?)
    }

    /// Also sets `written` for the rows that no later edit overrides.
    fn index(&self, incoming: &[Incoming], pass: Pass, written: &mut BooleanBufferBuilder) -> Result<Index> {
        let (key, mut index) = (self.key_schema()?, Index::with_capacity(pass.expected_keys(written.len())));
        for batch in incoming {
            let keys = batch.staged.read_keys(self.output, batch.edit, &key)?;
            for (row, digest) in self.key_digests(&keys)?.into_iter().enumerate().filter(|(_, key)| pass.holds(*key)) {
                written.set_bit(batch.first + row, batch.edit.rows.is_some());
                let Some(earlier) = index.insert(digest, batch.first + row) else { continue };
                if self.request.keys == Keys::Checked && written.get_bit(earlier) && batch.edit.rows.is_some() {
                    return Err(Error::data(format!("two rows of the load have the key {}", show_key(&keys, row)))
                        .with_fix("merge on columns that are unique together, with --key A,B"));
                }
                written.set_bit(earlier, false);
            }
        }
        Ok(index)
    }

    /// The chosen rows of a batch, if there are any.
    fn rows(&self, batch: &Incoming, chosen: &BooleanBuffer, columns: &SchemaRef) -> Result<Option<RecordBatch>> {
        let chosen = BooleanArray::new(chosen.slice(batch.first, batch.edit.keys.rows), None);
        let Some(rows) = batch.edit.rows.filter(|_| chosen.true_count() > 0) else { return Ok(None) };
        Ok(Some(filter_record_batch(&batch.staged.read_rows(self.output, rows, columns)?, &chosen)?))
    }

    fn write(&self, incoming: &[Incoming], written: &BooleanBuffer) -> Result<Vec<crate::load::StagedFile>> {
        let writers = (written.count_set_bits() / ROWS_PER_WRITER).clamp(1, rayon::current_num_threads());
        let routed = incoming.par_chunks(incoming.len().div_ceil(writers)).map(|batches| {
            let mut router = Router::new(self.output, self.shape.static_values.clone());
            for batch in batches {
                if let Some(rows) = self.rows(batch, written, &self.shape.row)? {
                    router.write(self.output, &rows)?;
                }
            }
            router.finish(self.output)
        });
        Routed::into_files(&routed.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), self.output)
    }
}

fn no_bits(length: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(length);
    bits.append_n(length, false);
    bits
}
