//! Finds incoming keys in a stored file, reading only the key columns of the pages that can hold them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::{SortOptions, concat, sort};
use karez_core::Result;
use karez_formats::cast_exactly;
use karez_formats::parquet::{PageRange, ParquetFile};
use rayon::prelude::*;

use super::{Incoming, Index, Match, Merge, Pass};
use crate::read::{ALL_ROWS, Reader};
use crate::table::DataFile;

/// A larger load would hit nearly every page anyway.
const MAX_SEARCH_VALUES: usize = 500_000;
pub const ROWS_PER_TASK: u64 = 1 << 18;

/// The load's values of one key column, sorted.
pub struct SearchValues {
    column: String,
    sorted: ArrayRef,
}

impl SearchValues {
    fn may_be_in(&self, page: &PageRange) -> Result<bool> {
        let (min, max) =
            (cast_exactly(&page.min, self.sorted.data_type())?, cast_exactly(&page.max, self.sorted.data_type())?);
        if min.is_null(0) || max.is_null(0) {
            return Ok(true);
        }
        let against_min = make_comparator(&self.sorted, &min, SortOptions::default())?;
        let (mut low, mut high) = (0, self.sorted.len());
        while low < high {
            let middle = low.midpoint(high);
            if against_min(middle, 0).is_lt() { low = middle + 1 } else { high = middle }
        }
        Ok(low < self.sorted.len() && make_comparator(&self.sorted, &max, SortOptions::default())?(low, 0).is_le())
    }
}

impl Merge<'_> {
    /// None where stored bounds say nothing: of folded keys, and of floats, whose bounds leave out NaN.
    pub(super) fn search_values(&self, incoming: &[Incoming], total: usize) -> Result<Option<SearchValues>> {
        let width = self.output.data_columns.fields().len();
        let Some(&(column, position)) = self.shape.key.iter().find(|(column, _)| *column < width) else {
            return Ok(None);
        };
        let field = self.shape.row.field(column);
        if total > MAX_SEARCH_VALUES || field.data_type().is_floating() || field.data_type().is_nested() {
            return Ok(None);
        }
        let schema = Arc::new(self.shape.row.project(&[column])?);
        let pieces = incoming.iter().map(|batch| batch.staged.read_keys(self.output, batch.edit, &schema));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let values = concat(&pieces.iter().map(|piece| piece.column(0).as_ref()).collect::<Vec<_>>())?;
        if let Some(fold) = &self.request.key_fold
            && !Arc::ptr_eq(&fold.fold(position, &values)?, &values)
        {
            return Ok(None);
        }
        Ok(Some(SearchValues { column: field.name().clone(), sorted: sort(&values, None)? }))
    }

    /// The file's live rows that have a key of the index, in order.
    pub(super) fn probe(
        &self,
        file: &DataFile,
        index: &Index,
        pass: Pass,
        search: Option<&SearchValues>,
    ) -> Result<Vec<Match>> {
        let reader = Reader::open(&self.output.schema, file)?;
        let tasks = match &reader.parquet {
            Some(parquet) => tasks(parquet, search)?,
            None => vec![vec![ALL_ROWS]],
        };
        let columns = self.in_table(&self.shape.key_columns());
        let found = tasks.into_par_iter().map(|ranges| {
            let (mut matches, mut rows) = (Vec::new(), ranges.clone().into_iter().flatten());
            for keys in reader.read(&columns, ranges)? {
                self.output.cancel.check()?;
                for (digest, row) in self.key_digests(&keys?)?.into_iter().zip(&mut rows) {
                    if pass.holds(digest)
                        && let Some(&arrival) = index.get(&digest)
                    {
                        matches.push(Match { row, arrival });
                    }
                }
            }
            Ok(matches)
        });
        let mut matches = found.collect::<Result<Vec<_>>>()?.concat();
        if !matches.is_empty() {
            let deleted = self.deleted_rows(file)?;
            matches.retain(|found| !deleted.contains(found.row));
        }
        Ok(matches)
    }
}

/// The ranges of rows to read, in shares for the threads.
fn tasks(file: &ParquetFile, search: Option<&SearchValues>) -> Result<Vec<Vec<Range<u64>>>> {
    let mut ranges = Vec::new();
    match search.filter(|search| file.schema().index_of(&search.column).is_ok()) {
        Some(search) => {
            for page in file.page_ranges(&search.column)? {
                ranges.extend(search.may_be_in(&page)?.then_some(page.rows));
            }
        }
        None => ranges.extend(
            (0..file.rows()).step_by(ROWS_PER_TASK as usize).map(|row| row..file.rows().min(row + ROWS_PER_TASK)),
        ),
    }
    Ok(ranges.chunk_by(|a, b| a.start / ROWS_PER_TASK == b.start / ROWS_PER_TASK).map(<[_]>::to_vec).collect())
}
