//! A load: many writers stage rows, and one commit publishes them.

mod checks;
mod commit;
mod output;
mod router;
pub mod shape;
mod spool;
mod writer;

use std::sync::Arc;

use karez_core::{
    Cancel, Check, Context, Error, FileFormat, KeyFold, Mode, PartitionSpec, Result, TableOptions, TableSchema, Target,
};
pub use output::{Budget, OpenFile, Output, StagedFile};
pub use router::{Routed, Router};
use serde::{Deserialize, Serialize};
pub use writer::{Edit, Staged, Writer};

use self::shape::Shape;
use crate::catalog::Warehouse;
use crate::change::Place;
use crate::table::Table;

#[derive(Clone, Debug)]
pub struct LoadRequest {
    pub target: Target,
    /// With all partition columns, last. Its key, or else the table's, is what a merge matches on.
    pub schema: TableSchema,
    pub mode: Mode,
    /// Bounds all that the load touches. Batches omit these columns.
    pub partition: PartitionSpec,
    /// For a table that doesn't exist yet, and for a folder.
    pub options: TableOptions,
    pub checks: Vec<Check>,
    pub key_fold: Option<Arc<dyn KeyFold>>,
    /// For the table's history.
    pub operation: String,
    /// Adds and widens columns. A replace of the whole table takes over the schema.
    pub evolve: bool,
    pub keys: Keys,
    /// Names a load that outlives the process: begin it again with the same request, and commit what was staged.
    /// Committing it twice adds nothing.
    pub session: Option<String>,
    pub cancel: Cancel,
}

/// What a merge does about two rows of one load that have the same key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keys {
    /// It fails.
    #[default]
    Checked,
    /// The source rules it out, so that a first load needs no matching at all.
    Distinct,
    /// The later writer wins, and within a writer the later row.
    LastWins,
}

impl LoadRequest {
    pub fn new(target: Target, schema: TableSchema, mode: Mode) -> Self {
        let operation = match mode {
            Mode::Create => "CREATE",
            Mode::Replace => "REPLACE",
            Mode::ReplacePartitions => "REPLACE PARTITIONS",
            Mode::Append => "APPEND",
            Mode::Merge => "MERGE",
        };
        Self {
            target,
            schema,
            mode,
            partition: PartitionSpec::default(),
            options: TableOptions::default(),
            checks: Vec::new(),
            key_fold: None,
            operation: operation.into(),
            evolve: false,
            keys: Keys::default(),
            session: None,
            cancel: Cancel::default(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Committed {
    pub version: u64,
    /// False if there was nothing to change.
    pub wrote: bool,
    /// The rows that the load was given.
    pub rows: u64,
    pub inserted: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub deleted: u64,
    pub files: u64,
    pub bytes: u64,
    /// Those that received rows.
    pub partitions: Vec<PartitionSpec>,
    /// What went wrong in the upkeep after the commit.
    pub warnings: Vec<String>,
}

/// Dropping a load removes what it staged, unless it is a session.
pub struct Load {
    warehouse: Warehouse,
    place: Place,
    base: Option<Table>,
    plan: Arc<Plan>,
}

/// What all writers of a load share.
struct Plan {
    request: LoadRequest,
    shape: Shape,
    output: Output,
    /// Rows are held back until the commit has matched their keys.
    matches_keys: bool,
    base_version: u64,
}

impl Warehouse {
    /// Checks the mode and the schema against the table. Changes nothing.
    pub fn begin(&self, request: LoadRequest) -> Result<Load> {
        let table = self.table(&request.target)?;
        let place = match &table {
            Some(table) => Place::of(table),
            None => self.new_place(&request.target, &request.options)?,
        };
        let base = self.or_foreign_files(table, &place, &request)?;
        let shape = Shape::plan(base.as_ref(), &request).at(|| &request.target)?;
        let holds_rows = base.as_ref().is_some_and(|base| base.files_in(&shape.scope).next().is_some());
        if holds_rows && request.mode == Mode::Create {
            return Err(occupied(&request));
        }
        let staging = Arc::new(self.staging(&place, request.session.as_deref()));
        let plan = Plan {
            output: Output::new(self, staging, &shape.definition, &request.cancel),
            matches_keys: request.mode == Mode::Merge && (holds_rows || request.keys != Keys::Distinct),
            base_version: base.as_ref().map_or(0, Table::version),
            shape,
            request,
        };
        Ok(Load { warehouse: self.clone(), place, base, plan: Arc::new(plan) })
    }

    /// Removes what a session has staged.
    pub fn abort_session(&self, target: &Target, session: &str) -> Result<()> {
        let place = match self.table(target)? {
            Some(table) => Place::of(&table),
            None => self.new_place(target, &TableOptions::default())?,
        };
        self.staging(&place, Some(session)).remove();
        Ok(())
    }

    /// A folder that karez has never loaded may hold files all the same, and the mode applies to them.
    fn or_foreign_files(&self, table: Option<Table>, place: &Place, request: &LoadRequest) -> Result<Option<Table>> {
        if table.is_some() || place.managed || !place.folder.is_dir() {
            return Ok(table);
        }
        let mut definition = shape::new_definition(&request.schema, &request.options).at(|| &request.target)?;
        definition.options.format.get_or_insert(FileFormat::PARQUET);
        let defined_by = crate::directory::DefinedBy::Caller(&definition);
        let table = crate::directory::open(&request.target, &place.folder, defined_by)?;
        Ok(table.filter(|table| !table.0.files.is_empty() || !table.id().is_empty()))
    }
}

impl Load {
    /// The table as it was when the load began.
    pub fn base(&self) -> Option<&Table> {
        self.base.as_ref()
    }

    /// The table's schema after the load.
    pub fn schema(&self) -> &TableSchema {
        &self.plan.shape.definition.schema
    }

    /// How that differs from the schema before, in words.
    pub fn changes(&self) -> &[String] {
        &self.plan.shape.changes
    }

    /// A writer encodes on the thread that calls it. Its rows count only if its [`Staged`] is committed.
    pub fn writer(&self) -> Writer {
        Writer::new(Arc::clone(&self.plan))
    }

    pub fn abort(self) -> Result<()> {
        self.plan.output.staging.remove();
        Ok(())
    }
}

fn occupied(request: &LoadRequest) -> Error {
    let slash = if request.partition.is_empty() { "" } else { "/" };
    Error::invalid(format!("{}{slash}{} already holds rows", request.target, request.partition))
        .with_fix("say what becomes of them with --mode replace, append or merge")
}
