//! A snapshot of a table of either kind.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::ArrayRef;
use deltalake_core::kernel::Add;
use jiff::Timestamp;
use karez_core::{Context, FileFormat, PartitionSpec, Result, TableOptions, TableSchema, Target};
use serde::{Deserialize, Serialize};

use crate::change::{Checkpoints, Commit};
use crate::partition::{self, Scope, Values};
use crate::{delta, directory};

pub type Properties = BTreeMap<String, String>;

/// All that is true of a table whatever rows it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub schema: TableSchema,
    pub options: TableOptions,
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// A value for each partition column.
    pub partition: Vec<Option<String>>,
    pub format: Arc<FileFormat>,
    pub modified: Timestamp,
    /// Deleted rows included.
    pub(crate) stored_rows: Option<u64>,
    /// Known for the files that karez wrote into a folder.
    pub(crate) stored_columns: Option<usize>,
    /// The file's entry in a Delta log.
    pub(crate) add: Option<Arc<Add>>,
}

impl DataFile {
    /// Live rows, unless someone else wrote the file and left no count.
    pub fn rows(&self) -> Option<u64> {
        self.stored_rows.map(|rows| rows.saturating_sub(self.deleted_count()))
    }

    pub fn has_deleted_rows(&self) -> bool {
        self.deleted_count() > 0
    }

    pub fn deleted_count(&self) -> u64 {
        let vector = self.add.as_ref().and_then(|add| add.deletion_vector.as_ref());
        vector.map_or(0, |vector| vector.cardinality.unsigned_abs())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0 || self.rows() == Some(0)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Partition {
    pub spec: PartitionSpec,
    pub values: Vec<Option<String>>,
    pub files: usize,
    pub rows: Option<u64>,
    pub bytes: u64,
    pub modified: Timestamp,
}

pub enum Kind {
    Managed(Box<delta::State>),
    Directory(Box<directory::State>),
}

pub struct Snapshot {
    pub target: Target,
    pub location: PathBuf,
    pub id: String,
    pub version: u64,
    pub definition: Definition,
    pub created: Timestamp,
    pub modified: Timestamp,
    /// Sorted by partition, then by path. An empty file may stand for an empty partition.
    pub files: Vec<DataFile>,
    pub kind: Kind,
}

/// A table as it was when it was opened. Clones are cheap.
#[derive(Clone)]
pub struct Table(pub(crate) Arc<Snapshot>);

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at version {}", self.0.target, self.0.version)
    }
}

impl Table {
    pub(crate) fn new(mut snapshot: Snapshot) -> Self {
        snapshot
            .files
            .sort_unstable_by(|a, b| (&a.partition, a.path.as_os_str()).cmp(&(&b.partition, b.path.as_os_str())));
        Self(Arc::new(snapshot))
    }

    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub fn location(&self) -> &Path {
        &self.0.location
    }

    /// Differs between two tables that had the same name.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn version(&self) -> u64 {
        self.0.version
    }

    pub fn schema(&self) -> &TableSchema {
        &self.0.definition.schema
    }

    pub fn options(&self) -> &TableOptions {
        &self.0.definition.options
    }

    pub fn properties(&self) -> &Properties {
        &self.0.definition.properties
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.0.kind, Kind::Managed(_))
    }

    pub fn created(&self) -> Timestamp {
        self.0.created
    }

    pub fn modified(&self) -> Timestamp {
        self.0.modified
    }

    /// Known unless others added files.
    pub fn rows(&self) -> Option<u64> {
        self.0.files.iter().map(DataFile::rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.0.files.iter().map(|file| file.bytes).sum()
    }

    /// Sorted by the text of their values, empty ones included.
    pub fn partitions(&self) -> Vec<Partition> {
        let empty = |values: &Values, modified| Partition {
            spec: partition::spec(self.schema(), values),
            values: values.clone(),
            files: 0,
            rows: Some(0),
            bytes: 0,
            modified,
        };
        let mut partitions = BTreeMap::new();
        for file in self.0.files.iter().filter(|file| !file.partition.is_empty()) {
            let partition = partitions.entry(&file.partition).or_insert_with(|| empty(&file.partition, file.modified));
            partition.files += usize::from(!file.is_empty());
            partition.rows = partition.rows.zip(file.rows()).map(|(sum, rows)| sum + rows);
            partition.bytes += file.bytes;
            partition.modified = partition.modified.max(file.modified);
        }
        if let Kind::Directory(state) = &self.0.kind {
            for (values, folder) in &state.partitions {
                partitions.entry(values).or_insert_with(|| empty(values, folder.modified));
            }
        }
        partitions.into_values().collect()
    }

    pub fn partitions_in(&self, spec: &PartitionSpec) -> Result<Vec<Partition>> {
        let scope = self.scope(spec)?;
        Ok(self.partitions().into_iter().filter(|partition| scope.contains(&partition.values)).collect())
    }

    /// The files that hold rows of the selected partitions, in a stable order.
    pub fn files(&self, spec: &PartitionSpec) -> Result<Vec<DataFile>> {
        Ok(self.files_in(&self.scope(spec)?).cloned().collect())
    }

    pub fn partition_array(&self, level: usize, value: Option<&str>, rows: usize) -> Result<ArrayRef> {
        partition::constant(&self.schema().partition_columns()[level], value, rows)
    }

    /// The checkpoint of the loads into this static partition, or into the whole table.
    pub fn checkpoint(&self, spec: &PartitionSpec) -> Result<Option<serde_json::Value>> {
        Ok(self.all_checkpoints()?.remove(&self.scope(spec)?.prefix(self.schema())?))
    }

    pub fn checkpoints(&self) -> Result<Vec<(PartitionSpec, serde_json::Value)>> {
        let named = |(values, state): (Values, _)| (partition::spec(self.schema(), &values), state);
        Ok(self.all_checkpoints()?.into_iter().map(named).collect())
    }

    /// Newest first.
    pub fn history(&self) -> Result<Vec<Commit>> {
        self.commits().collect()
    }

    pub(crate) fn commits(&self) -> Box<dyn Iterator<Item = Result<Commit>> + '_> {
        match &self.0.kind {
            Kind::Managed(_) => Box::new(delta::history(self)),
            Kind::Directory(state) => Box::new(state.history().rev().cloned().map(Ok)),
        }
    }

    pub(crate) fn all_checkpoints(&self) -> Result<Checkpoints> {
        match &self.0.kind {
            Kind::Managed(state) => state.checkpoints(self.location()),
            Kind::Directory(state) => Ok(state.checkpoints()),
        }
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.0.definition
    }

    pub(crate) fn scope(&self, spec: &PartitionSpec) -> Result<Scope> {
        Scope::new(self.schema(), spec).at(|| self.target())
    }

    pub(crate) fn files_in<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a DataFile> {
        self.0.files.iter().filter(|file| !file.is_empty() && scope.contains(&file.partition))
    }
}
