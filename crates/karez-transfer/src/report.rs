//! What an import did, or would do.

use std::fmt;

use indicatif::{DecimalBytes, HumanCount};
use karez_core::{Mode, PartitionSpec};
use karez_db::{NulledValues, SnapshotMethod};
use karez_warehouse::Committed;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub source: String,
    pub target: String,
    pub partition: PartitionSpec,
    pub mode: Mode,
    #[serde(flatten)]
    pub committed: Committed,
    pub seconds: f64,
    pub connections: usize,
    pub snapshot: SnapshotMethod,
    pub splits: String,
    pub attempts: u32,
    /// By column, the values that became NULL: zero dates, and others under `--unfit-values null`.
    pub nulled: NulledValues,
    pub schema_changes: Vec<String>,
    pub cursor: Option<CursorReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CursorReport {
    pub column: String,
    /// Where this run began; `None` if it read everything.
    pub from: Option<String>,
    /// Where the next will begin: after this id, or at this time.
    pub mark: Option<String>,
    /// Ranges of ids below the mark that later runs will ask for again.
    pub gaps: usize,
    /// For [`karez_core::CursorStart::Carried`].
    #[serde(skip)]
    pub state: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    pub source: String,
    pub product: String,
    pub target: String,
    pub partition: PartitionSpec,
    pub target_exists: bool,
    pub mode: Mode,
    pub key: Vec<String>,
    pub partition_by: Vec<String>,
    pub columns: Vec<PlannedColumn>,
    pub schema_changes: Vec<String>,
    pub estimated_rows: u64,
    pub connections: usize,
    pub split_method: String,
    /// One condition for each split.
    pub splits: Vec<String>,
    pub sql: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct PlannedColumn {
    pub name: String,
    pub source_type: String,
    #[serde(rename = "type")]
    pub target_type: String,
    pub comment: Option<String>,
}

/// `1,234 rows`, or `1 row`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Committed { rows, inserted, updated, unchanged, deleted, files, bytes, version, .. } = self.committed;
        let slash = if self.partition.is_empty() { "" } else { "/" };
        write!(f, "{} -> {}{slash}{}: {}", self.source, self.target, self.partition, counted(rows, "row"))?;
        if self.mode == Mode::Merge {
            let [inserted, updated, unchanged, deleted] = [inserted, updated, unchanged, deleted].map(HumanCount);
            write!(f, " ({inserted} new, {updated} changed, {unchanged} unchanged, {deleted} deleted)")?;
        }
        write!(f, " in {:.2} s, {} of {}", self.seconds, counted(files, "file"), DecimalBytes(bytes))?;
        if self.committed.partitions.len() > 1 {
            write!(f, " in {}", counted(self.committed.partitions.len() as u64, "partition"))?;
        }
        write!(f, ", version {version}")?;
        match self.connections {
            1 => write!(f, "; read in {}", self.snapshot)?,
            count => write!(f, "; read on {count} connections by {}, in {}", self.splits, self.snapshot)?,
        }
        if let Some(CursorReport { column, mark: Some(mark), .. }) = &self.cursor {
            write!(f, "\n  the cursor {column} stands at {mark}")?;
        }
        for (column, &count) in &self.nulled {
            write!(f, "\n  {column}: {} that no typed column can hold became NULL", counted(count, "value"))?;
        }
        let notes = self.cursor.iter().flat_map(|cursor| &cursor.notes);
        self.schema_changes
            .iter()
            .chain(notes)
            .chain(&self.committed.warnings)
            .try_for_each(|line| write!(f, "\n  {line}"))
    }
}
