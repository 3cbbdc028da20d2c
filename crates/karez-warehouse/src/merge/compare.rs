//! Tells rereads from changes.
//!
//! Reading every column of scattered rows costs as much as reading the table. But changed rows mostly differ in the
//! same column, such as their time stamp: a few samples find it, and only rows equal in it are compared in full.

use std::sync::Arc;

use hashbrown::HashMap;
use karez_core::Result;
use rayon::prelude::*;

use super::probe::ROWS_PER_TASK;
use super::{Incoming, Match, Merge, digests, no_bits};
use crate::read::Reader;
use crate::table::DataFile;

const SAMPLES: usize = 3;

impl Merge<'_> {
    /// Keeps the matches whose stored row equals the incoming one. `found` has a list for each file.
    pub(super) fn keep_identical(
        &self,
        incoming: &[Incoming],
        files: &[&DataFile],
        found: &mut [Vec<Match>],
        total: usize,
    ) -> Result<()> {
        let all: Vec<usize> = (0..self.shape.row.fields().len()).collect();
        if let Some(telltale) = self.telltale_column(incoming, files, found, &all, total)? {
            self.keep_equal_in(&[telltale], incoming, files, found, total)?;
        }
        self.keep_equal_in(&all, incoming, files, found, total)
    }

    fn telltale_column(
        &self,
        incoming: &[Incoming],
        files: &[&DataFile],
        found: &[Vec<Match>],
        all: &[usize],
        total: usize,
    ) -> Result<Option<usize>> {
        let count: usize = found.iter().map(Vec::len).sum();
        if count <= SAMPLES || self.output.format.layout != karez_core::Layout::Parquet {
            return Ok(None);
        }
        let matches =
            files.iter().zip(found).flat_map(|(file, matches)| matches.iter().map(move |found| (file, found)));
        let samples: Vec<_> = matches.step_by(count / SAMPLES).take(SAMPLES).collect();
        let differing = samples.into_par_iter().map(|(file, found)| {
            let mut chosen = no_bits(total);
            chosen.set_bit(found.arrival, true);
            let batch = &incoming[incoming.partition_point(|batch| batch.first <= found.arrival) - 1];
            let new = self.rows(batch, &chosen.finish(), &self.shape.row)?;
            let row = std::iter::once(found.row..found.row + 1).collect();
            let old = Reader::open(&self.output.schema, file)?.read(&self.in_table(all), row)?.next().transpose()?;
            let differs = |column: &&usize| {
                old.as_ref().map(|it| it.column(**column)) != new.as_ref().map(|it| it.column(**column))
            };
            Ok(all.iter().filter(differs).copied().collect::<Vec<_>>())
        });
        let differing = differing.collect::<Result<Vec<_>>>()?.concat();
        let worth = |column: &usize| {
            (
                differing.iter().filter(|other| *other == column).count(),
                self.shape.row.field(*column).data_type().is_primitive(),
            )
        };
        Ok(differing.iter().copied().max_by_key(worth))
    }

    fn keep_equal_in(
        &self,
        columns: &[usize],
        incoming: &[Incoming],
        files: &[&DataFile],
        found: &mut [Vec<Match>],
        total: usize,
    ) -> Result<()> {
        let mut chosen = no_bits(total);
        found.iter().flatten().for_each(|found| chosen.set_bit(found.arrival, true));
        let (chosen, schema) = (chosen.finish(), Arc::new(self.shape.row.project(columns)?));
        let mut wanted = HashMap::with_capacity(chosen.count_set_bits());
        let mut arrivals = chosen.set_indices();
        for batch in incoming {
            if let Some(rows) = self.rows(batch, &chosen, &schema)? {
                wanted.extend(
                    digests(rows.columns())?.into_iter().zip(&mut arrivals).map(|(digest, arrival)| (arrival, digest)),
                );
            }
        }

        let columns = self.in_table(columns);
        files.par_iter().zip(found).filter(|(_, matches)| !matches.is_empty()).try_for_each(|(file, matches)| {
            let reader = Reader::open(&self.output.schema, file)?;
            let together =
                |a: &Match, b: &Match| reader.parquet.is_none() || a.row / ROWS_PER_TASK == b.row / ROWS_PER_TASK;
            let equal = matches.par_chunk_by(together).map(|task| {
                let runs =
                    task.chunk_by(|a, b| a.row + 1 == b.row).map(|run| run[0].row..run[0].row + run.len() as u64);
                let (mut equal, mut task) = (Vec::new(), task.iter());
                for stored in reader.read(&columns, runs.collect())? {
                    self.output.cancel.check()?;
                    let pairs = digests(stored?.columns())?.into_iter().zip(&mut task);
                    equal.extend(
                        pairs
                            .filter(|(digest, found)| wanted.get(&found.arrival) == Some(digest))
                            .map(|(_, found)| *found),
                    );
                }
                Ok(equal)
            });
            *matches = equal.collect::<Result<Vec<_>>>()?.concat();
            Ok(())
        })
    }
}
