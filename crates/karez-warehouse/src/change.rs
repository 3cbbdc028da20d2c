//! The one way in which a table changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use karez_core::{Context, Error, PartitionSpec, Result, TableSchema, Target};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::catalog::Warehouse;
use crate::disk::{Lock, Unsynced};
use crate::load::StagedFile;
use crate::partition::Values;
use crate::staging::Staging;
use crate::table::{DataFile, Definition, Table};
use crate::{delta, directory};

/// How far each incremental load has come, by the values of its static partition.
pub type Checkpoints = BTreeMap<Values, serde_json::Value>;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The rows that the load was given.
    pub rows: u64,
    pub inserted: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub deleted: u64,
    /// The data files written.
    pub files: u64,
    pub bytes: u64,
}

/// A line of a table's history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub version: u64,
    pub time: Timestamp,
    pub operation: String,
    pub partition: PartitionSpec,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Names the run that made the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

#[derive(Default)]
pub struct Change {
    pub commit: Commit,
    /// Required for a new table.
    pub definition: Option<Definition>,
    pub add: Vec<StagedFile>,
    pub remove: Vec<DataFile>,
    /// All deleted rows of these files, old and new.
    pub mark: Vec<(DataFile, RoaringTreemap)>,
    /// Files of an earlier version.
    pub bring_back: Vec<DataFile>,
    /// These end, unless they receive a file or are ensured.
    pub dropped_partitions: BTreeSet<Values>,
    /// These exist afterwards, if only empty.
    pub ensured_partitions: BTreeSet<Values>,
    pub checkpoints: Option<Checkpoints>,
    /// Where an external table's partitions differ from its folders.
    pub exceptions: Option<directory::Exceptions>,
    /// The partitions that receive files keep nothing, not even files that a drop left behind.
    pub overwrites: bool,
    /// The rows stay the same.
    pub rearranges: bool,
}

impl Change {
    pub fn new(operation: &str) -> Self {
        Self { commit: Commit { operation: operation.to_owned(), ..Commit::default() }, ..Self::default() }
    }

    /// Removes the selected partitions, or all rows of a table that has none.
    pub fn clear(&mut self, table: &Table, selects: impl Fn(&Values) -> bool) {
        let removed = table.0.files.iter().filter(|file| selects(&file.partition));
        self.commit.counts.deleted += removed.clone().filter_map(DataFile::rows).sum::<u64>();
        self.remove.extend(removed.cloned());
        self.dropped_partitions.extend(table.partitions().into_iter().map(|it| it.values).filter(&selects));
    }

    /// A checkpoint vouches for rows, so it ends with them.
    pub fn forget_checkpoints(&mut self, table: &Table, selects: impl Fn(&Values) -> bool) -> Result<()> {
        let mut checkpoints = table.all_checkpoints()?;
        if checkpoints.extract_if(.., |scope, _| selects(scope)).count() > 0 {
            self.checkpoints = Some(checkpoints);
        }
        Ok(())
    }

    pub fn touches_files(&self) -> bool {
        !(self.add.is_empty()
            && self.remove.is_empty()
            && self.mark.is_empty()
            && self.bring_back.is_empty()
            && self.dropped_partitions.is_empty()
            && self.ensured_partitions.is_empty())
    }

    pub fn counts(&self) -> Counts {
        Counts {
            files: self.add.len() as u64,
            bytes: self.add.iter().map(|file| file.bytes).sum(),
            ..self.commit.counts
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.touches_files() && self.definition.is_none() && self.checkpoints.is_none() && self.exceptions.is_none()
    }

    pub fn schema<'a>(&'a self, table: Option<&'a Table>) -> Result<&'a TableSchema> {
        Ok(&self.definition(table)?.schema)
    }

    pub fn definition<'a>(&'a self, table: Option<&'a Table>) -> Result<&'a Definition> {
        let definition = self.definition.as_ref().or(table.map(Table::definition));
        definition.ok_or_else(|| Error::internal("a new table has no definition"))
    }
}

/// Where a table lies, or will.
#[derive(Clone)]
pub struct Place {
    pub target: Target,
    pub folder: PathBuf,
    pub managed: bool,
}

impl Place {
    pub fn of(table: &Table) -> Self {
        Self { target: table.target().clone(), folder: table.location().to_owned(), managed: table.is_managed() }
    }
}

/// The right to change one table. Other karez processes wait for it; other Delta writers are caught at the log.
pub struct Turn<'a> {
    warehouse: &'a Warehouse,
    place: &'a Place,
    unsynced: Unsynced,
    _lock: Lock,
}

impl Warehouse {
    pub(crate) fn turn<'a>(&'a self, place: &'a Place) -> Result<Turn<'a>> {
        let mut unsynced = Unsynced::default();
        let lock = Lock::exclusive(&place.folder, &mut unsynced)?;
        Ok(Turn { warehouse: self, place, unsynced, _lock: lock })
    }

    /// Plans a change against the newest state of an existing table, and publishes it. Returns the version.
    pub(crate) fn change(
        &self,
        known: &Table,
        plan: impl FnOnce(&Table, &Arc<Staging>) -> Result<Change>,
    ) -> Result<u64> {
        let place = Place::of(known);
        let staging = Arc::new(self.staging(&place, None));
        let mut turn = self.turn(&place)?;
        let table = turn
            .latest(Some(known))?
            .filter(|table| table.id() == known.id())
            .ok_or_else(|| Error::conflict(format!("{} was dropped by someone else meanwhile", known.target())))?;
        let change = plan(&table, &staging).at(|| known.target())?;
        turn.publish(Some(&table), change, &staging)
    }
}

impl Turn<'_> {
    pub fn latest(&self, known: Option<&Table>) -> Result<Option<Table>> {
        let table = match known {
            Some(known) if delta::is_newest(known)? => Some(known.clone()),
            _ => self.warehouse.table(&self.place.target)?,
        };
        match table {
            Some(table) if table.location() != self.place.folder || table.is_managed() != self.place.managed => {
                Err(Error::conflict(format!("{} was created by someone else meanwhile", self.place.target)))
            }
            other => Ok(other),
        }
    }

    /// Returns the table's version afterwards.
    pub fn publish(&mut self, table: Option<&Table>, mut change: Change, staging: &Staging) -> Result<u64> {
        if let Some(table) = table.filter(|_| change.is_empty()) {
            return Ok(table.version());
        }
        change.commit.time = Timestamp::now();
        change.commit.version = table.map_or(0, |table| table.version() + 1);
        change.commit.label = self.warehouse.label.clone();
        change.commit.counts = change.counts();
        if self.place.managed {
            delta::publish(self.place, table, change, staging, &mut self.unsynced)
        } else {
            directory::publish(self.warehouse, self.place, table, change, staging, &mut self.unsynced)
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Succeeds only if taking the lock made the folder and nothing was published.
        if self.unsynced.holds_new(&self.place.folder) {
            let _ = fs::remove_dir(&self.place.folder);
        }
    }
}
