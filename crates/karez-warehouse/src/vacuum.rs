//! Deletes the files that no recent version of a table needs.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deltalake_core::kernel::Action;
use jiff::{SignedDuration, Timestamp};
use karez_core::{Result, Target};
use serde::Serialize;

use crate::catalog::Warehouse;
use crate::change::Place;
use crate::delta::{self, LOG_FOLDER, Listing};
use crate::table::{Kind, Partition, Table};
use crate::{directory, disk};

/// History outlives the files that it names, as Delta's default has it.
const HISTORY_KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Vacuumed {
    pub files: u64,
    pub bytes: u64,
    /// The oldest version that is sure to be whole.
    pub oldest_version: u64,
    /// The partitions that outlived the table's lifecycle.
    pub expired: Vec<Partition>,
}

impl Warehouse {
    pub const DEFAULT_KEEP: Duration = Duration::from_hours(7 * 24);

    /// What a table needs each night: expiry, and a vacuum that keeps a week.
    pub fn upkeep(&self, target: &Target) -> Result<Vacuumed> {
        let expired = self.expire(target, false)?;
        Ok(Vacuumed { expired, ..self.vacuum(target, Self::DEFAULT_KEEP, false)? })
    }

    /// Every version that was current within `keep` stays whole. Running loads and open sessions are never touched.
    pub fn vacuum(&self, target: &Target, keep: Duration, dry_run: bool) -> Result<Vacuumed> {
        let known = self.require(target)?;
        let place = Place::of(&known);
        if !dry_run {
            self.staging(&place, None).sweep();
        }
        if !known.is_managed() {
            return Ok(Vacuumed { oldest_version: known.version(), ..Vacuumed::default() });
        }
        // Under the lock, no commit has files in the folder that its log entry doesn't name yet.
        let turn = self.turn(&place)?;
        let Some(table) = turn.latest(Some(&known))? else { return Ok(Vacuumed::default()) };
        if let Kind::Managed(state) = &table.0.kind {
            state.check_writable()?;
        }
        let listing = Listing::read(table.location())?;
        let cutoff = Timestamp::now().checked_sub(keep).unwrap_or(Timestamp::MIN);
        let oldest_version = current_at(&table, &listing, cutoff)?;
        let mut sweep = Sweep { needed: needed(&table, oldest_version)?, cutoff, dry_run, done: Vacuumed::default() };
        sweep.visit(table.location())?;

        let oldest_entry = current_at(&table, &listing, cutoff.min(Timestamp::now() - HISTORY_KEPT))?;
        let summary = listing.summary_at_or_before(oldest_entry).unwrap_or(0);
        for (_, name) in listing.0.iter().take_while(|(version, _)| *version < summary) {
            sweep.remove(&table.location().join(LOG_FOLDER).join(name))?;
        }
        Ok(Vacuumed { oldest_version, ..sweep.done })
    }
}

fn current_at(table: &Table, listing: &Listing, time: Timestamp) -> Result<u64> {
    for commit in table.commits() {
        let commit = commit?;
        if commit.time <= time {
            return Ok(commit.version.max(listing.oldest_readable()));
        }
    }
    Ok(listing.oldest_readable())
}

fn needed(table: &Table, oldest_version: u64) -> Result<HashSet<PathBuf>> {
    let (folder, mut needed) = (table.location(), HashSet::new());
    for version in delta::open(table.target(), folder, Some(oldest_version))?.iter().chain([table]) {
        for file in &version.0.files {
            needed.extend(delta::files_of(folder, file.add.as_deref())?);
        }
        if let Kind::Managed(state) = &version.0.kind {
            needed.extend(state.checkpoints_file(folder));
        }
    }
    for version in oldest_version + 1..=table.version() {
        for action in delta::read_commit(folder, version)? {
            needed.extend(delta::checkpoints_number(&action).map(|number| delta::checkpoints_path(folder, number)));
            if let Action::Add(add) = &action {
                needed.extend(delta::files_of(folder, Some(add))?);
            }
        }
    }
    Ok(needed)
}

struct Sweep {
    needed: HashSet<PathBuf>,
    cutoff: Timestamp,
    dry_run: bool,
    done: Vacuumed,
}

impl Sweep {
    fn visit(&mut self, folder: &Path) -> Result<()> {
        let is_ours = |name: &str| {
            name.ends_with(".parquet") || name.starts_with("deletion_vector_") || name.starts_with("checkpoints-")
        };
        for name in
            disk::names(folder)?.iter().filter(|name| !directory::is_hidden(name) || *name == directory::RECORD_FOLDER)
        {
            let path = folder.join(name);
            let Some(metadata) = disk::optional(fs::symlink_metadata(&path), &path)? else { continue };
            if metadata.is_dir() && (name.contains('=') || name == directory::RECORD_FOLDER) {
                self.visit(&path)?;
                if !self.dry_run {
                    let _ = fs::remove_dir(&path);
                }
            } else if metadata.is_file()
                && is_ours(name)
                && !self.needed.contains(&path)
                && disk::modified(&metadata) <= self.cutoff
            {
                self.remove(&path)?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        self.done.files += 1;
        self.done.bytes += disk::optional(fs::metadata(path), path)?.map_or(0, |metadata| metadata.len());
        if self.dry_run { Ok(()) } else { disk::optional(fs::remove_file(path), path).map(drop) }
    }
}
