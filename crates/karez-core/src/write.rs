//! Where rows go, and what they do to the rows already there.

use std::fmt;
use std::path::PathBuf;

use arrow_array::ArrayRef;
use serde::{Deserialize, Serialize};

use crate::{FileFormat, Result, TableName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// A table of the catalog, of either kind.
    Table(TableName),
    /// A folder of plain files, which needs no catalog entry.
    Directory(PathBuf),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => name.fmt(f),
            Self::Directory(path) => path.display().fmt(f),
        }
    }
}

/// A static partition bounds what each mode touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Refuses a target that holds rows.
    Create,
    Replace,
    /// Replaces only the partitions that receive rows.
    ReplacePartitions,
    Append,
    /// Replaces the rows that have the same key.
    Merge,
}

/// How a table is made when a write finds none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableOptions {
    /// Makes a directory table in this format instead of a managed one.
    pub format: Option<FileFormat>,
    /// The folder of a directory table, if it lies outside the warehouse.
    pub location: Option<PathBuf>,
    /// The folder outlives the table.
    pub external: bool,
    /// Partitions expire this many days after their last change.
    pub lifecycle_days: Option<u32>,
    /// Replaces `part` in the names of a folder's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_name: Option<String>,
}

/// A condition on the new rows that must hold before they are published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    MinRows(u64),
    Unique(Vec<String>),
    /// The largest change in row count against the last partition, as a fraction.
    MaxRowChange(f64),
}

/// A source's idea of equal keys.
pub trait KeyFold: fmt::Debug + Send + Sync {
    /// Maps the values of a key column to ones that are equal exactly when the source's collation says so.
    /// A column that needs no folding is returned as the same `Arc`.
    fn fold(&self, key_position: usize, values: &ArrayRef) -> Result<ArrayRef>;
}
