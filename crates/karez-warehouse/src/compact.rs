//! Joins small files, and rewrites those that are full of deleted rows.

use karez_core::{Cancel, PartitionSpec, Result, Target};
use rayon::prelude::*;
use serde::Serialize;

use crate::catalog::Warehouse;
use crate::change::Change;
use crate::directory;
use crate::load::Output;
use crate::table::{DataFile, Table};

/// Files are joined up to this size.
const JOINED_BYTES: u64 = 128 << 20;
/// After a load, files are joined when this many of a size have gathered, so a row is rewritten only a few times.
const FILES_PER_TIER: usize = 8;
/// Files up to this size are all of one tier.
const FIRST_TIER_BYTES: u64 = 256 << 10;
/// After a load, a file is rewritten when one row in this many is deleted.
const ROWS_PER_DELETED: u64 = 5;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Compacted {
    pub version: u64,
    pub files_removed: usize,
    pub files_added: usize,
}

type Chooser = for<'a> fn(&[&'a DataFile]) -> Vec<Vec<&'a DataFile>>;

impl Warehouse {
    /// Leaves no deleted rows and at most one small file in each selected partition.
    pub fn compact(&self, target: &Target, spec: &PartitionSpec) -> Result<Compacted> {
        self.rewrite_groups(target, spec, &Cancel::default(), |files| {
            pack(files.iter().copied().filter(|file| file.has_deleted_rows() || file.bytes < JOINED_BYTES / 2))
        })
    }

    /// Does only what pays.
    pub(crate) fn compact_clutter(&self, target: &Target, spec: &PartitionSpec, cancel: &Cancel) -> Result<Compacted> {
        self.rewrite_groups(target, spec, cancel, |files| {
            let sizes: Vec<u64> = files.iter().map(|file| file.bytes).collect();
            let is_due = |file: &&DataFile| is_crowded(file.bytes, &sizes) || is_worn(file, file.deleted_count());
            pack(files.iter().copied().filter(is_due))
        })
    }

    fn rewrite_groups(
        &self,
        target: &Target,
        spec: &PartitionSpec,
        cancel: &Cancel,
        choose: Chooser,
    ) -> Result<Compacted> {
        let mut compacted = Compacted::default();
        compacted.version = self.change(&self.require(target)?, |table, staging| {
            let scope = table.scope(spec)?;
            // Files that others added to a folder may read as less than they hold, so they stay as they are.
            let is_ours = |file: &&DataFile| {
                table.is_managed() || file.rows().is_some() && file.path.starts_with(table.location())
            };
            let located = directory::state(table).map(|state| state.exceptions().located).unwrap_or_default();
            let files = table
                .files_in(&scope)
                .filter(is_ours)
                .filter(|file| located.iter().all(|(it, _)| *it != file.partition));
            let files: Vec<&DataFile> = files.collect();
            let groups: Vec<_> = files.chunk_by(|a, b| a.partition == b.partition).flat_map(choose).collect();
            let output = Output::new(self, staging.clone(), table.definition(), cancel);
            let written = groups.par_iter().map(|group| {
                output.rewrite(
                    &group.iter().map(|file| Ok((*file, table.deleted_rows(file)?))).collect::<Result<Vec<_>>>()?,
                )
            });
            let mut change = Change::new("COMPACT");
            change.add = written.collect::<Result<Vec<_>>>()?.concat();
            change.remove = groups.into_iter().flatten().cloned().collect();
            change.commit.partition = spec.clone();
            change.rearranges = true;
            (compacted.files_added, compacted.files_removed) = (change.add.len(), change.remove.len());
            Ok(change)
        })?;
        Ok(compacted)
    }
}

/// Whether a compaction is likely to find work after this change, which saves most loads from opening the table again.
pub fn is_due(table: &Table, change: &Change) -> bool {
    let crowds = |added: &crate::load::StagedFile| {
        let files = &table.0.files[table.0.files.partition_point(|file| file.partition < added.partition)..];
        let mut sizes: Vec<u64> =
            files.iter().take_while(|it| it.partition == added.partition).map(|it| it.bytes).collect();
        sizes.push(added.bytes);
        sizes.iter().any(|bytes| is_crowded(*bytes, &sizes))
    };
    change.mark.iter().any(|(file, rows)| is_worn(file, rows.len())) || change.add.iter().any(crowds)
}

fn is_worn(file: &DataFile, deleted: u64) -> bool {
    deleted > 0 && file.stored_rows.is_some_and(|rows| deleted * ROWS_PER_DELETED >= rows)
}

fn is_crowded(bytes: u64, all_sizes: &[u64]) -> bool {
    let tier = |bytes: u64| (bytes / FIRST_TIER_BYTES).checked_ilog(FILES_PER_TIER as u64);
    let peers = all_sizes.iter().filter(|other| **other < JOINED_BYTES / 4 && tier(**other) == tier(bytes));
    bytes < JOINED_BYTES / 4 && peers.take(FILES_PER_TIER).count() == FILES_PER_TIER
}

/// Groups of neighbours that each make one file. A lone file with nothing deleted gains nothing.
fn pack<'a>(files: impl Iterator<Item = &'a DataFile>) -> Vec<Vec<&'a DataFile>> {
    let (mut groups, mut bytes) = (Vec::<Vec<&DataFile>>::new(), 0);
    for file in files {
        bytes += file.bytes;
        match groups.last_mut() {
            Some(group) if bytes <= JOINED_BYTES => group.push(file),
            _ => {
                groups.push(vec![file]);
                bytes = file.bytes;
            }
        }
    }
    groups.retain(|group| group.len() > 1 || group[0].has_deleted_rows());
    groups
}
