//! What every front end lowers to: what to read, how far, where to and in which mode.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::{Check, DatabaseUrl, Mode, PartitionSpec, Result, TableOptions, TableSchema, Target};

/// One database table or query on its way into the warehouse or a folder.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub selection: Selection,
    pub target: Target,
    pub table_options: TableOptions,
    /// Without one: merge or append under a cursor, replace under a static partition, else [`Mode::Create`].
    pub mode: Option<Mode>,
    /// Overrides the source's primary key.
    pub key: Vec<String>,
    pub partition: PartitionSpec,
    pub partition_by: Vec<PartitionBy>,
    pub cursor: Option<Cursor>,
    pub checks: Vec<Check>,
    pub reshape: Option<Arc<dyn Reshape>>,
}

impl Transfer {
    pub fn new(relation: Relation, target: Target) -> Self {
        Self {
            selection: Selection::new(relation),
            target,
            table_options: TableOptions::default(),
            mode: None,
            key: Vec::new(),
            partition: PartitionSpec::default(),
            partition_by: Vec::new(),
            cursor: None,
            checks: Vec::new(),
            reshape: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// `table` or `schema.table`, unquoted.
    Table(String),
    Query(String),
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => f.write_str(name),
            Self::Query(_) => f.write_str("the query"),
        }
    }
}

/// Which rows and columns of a source to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub relation: Relation,
    /// A condition in the source's SQL.
    pub filter: Option<String>,
    /// Empty means all.
    pub columns: Vec<String>,
    pub exclude_columns: Vec<String>,
    /// Overrides the choice of the column that divides the work.
    pub split_by: Option<String>,
    /// For values that no typed column can hold, other than MySQL's all-zero date.
    pub unfit_values: UnfitValues,
}

impl Selection {
    pub fn new(relation: Relation) -> Self {
        Self {
            relation,
            filter: None,
            columns: Vec::new(),
            exclude_columns: Vec::new(),
            split_by: None,
            unfit_values: UnfitValues::default(),
        }
    }
}

/// What becomes of `2021-00-09` in a date, or of `NaN` in a decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnfitValues {
    #[default]
    Stop,
    /// They become NULL, and the report counts them.
    Null,
}

/// A partition column whose value comes from each row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionBy {
    pub name: String,
    /// In the source's SQL. Without one, `name` is a column of the source.
    pub expression: Option<String>,
}

/// A column that rises with each new or changed row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub column: String,
    /// How far to hold a time mark back where the server doesn't show its open writers. The default is ten minutes.
    pub lookback: Option<Duration>,
    pub start: CursorStart,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CursorStart {
    /// Goes on from the target's checkpoint; with none, reads everything.
    #[default]
    Checkpoint,
    /// Goes on from the target's checkpoint; with none, from this value.
    CheckpointOr(String),
    /// Starts after this id or at this time (or reads everything), whatever the checkpoint says.
    At(Option<String>),
    /// For a job whose runs write to different targets or replace one: it goes on from the `state` that its last run
    /// reported, or else from `value`, and leaves out the rows that earlier runs took.
    Carried { state: Option<String>, value: Option<String> },
}

/// Changes columns between the source and the target, for front ends that have their own type mapping.
pub trait Reshape: fmt::Debug + Send + Sync {
    /// Called once, before any batch. It keeps the number and order of the columns.
    fn schema(&self, source: &TableSchema) -> Result<TableSchema>;
    /// `target` is what [`Reshape::schema`] returned.
    fn batch(&self, batch: RecordBatch, target: &TableSchema) -> Result<RecordBatch>;
}

/// A database, and how hard karez may use it. All transfers of one run share the budget.
#[derive(Clone, Debug)]
pub struct Source {
    pub url: DatabaseUrl,
    /// Connections that read at once. The default is the number of cores, at most eight.
    pub parallel: Option<usize>,
    /// All connections open at once, readers and helpers alike.
    pub max_connections: Option<usize>,
    pub max_rows_per_second: Option<u64>,
}

impl Source {
    pub fn new(url: DatabaseUrl) -> Self {
        Self { url, parallel: None, max_connections: None, max_rows_per_second: None }
    }
}

/// Rows on their way into a database table.
#[derive(Clone, Debug)]
pub struct Export {
    /// `table` or `schema.table`, unquoted.
    pub table: String,
    pub mode: ExportMode,
    /// What update and upsert match on. The default is the target's primary key.
    pub key: Vec<String>,
    /// Bounds a replace, in the target's SQL.
    pub filter: Option<String>,
    /// Creates the table if it is missing.
    pub create: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExportMode {
    Insert,
    Update,
    Upsert,
    Replace,
}
