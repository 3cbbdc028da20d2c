//! Runs statements one after another, and keeps what they set.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use jiff::Timestamp;
use karez_core::{Cancel, Check, Error, TableName};
use karez_warehouse::{Committed, Warehouse};
use serde::Serialize;

use crate::bind::{Binder, Findings, Relation};
use crate::catalog::{Catalog, Confinement};
use crate::engine::{Engine, Rows, on_deep_stack};
use crate::error::Result;
use crate::settings::{Change, Settings};
use crate::syntax::{Action, Lookup, Query, Script, Statement, no_variables, parse_from};
use crate::{show, types};

#[derive(Default)]
pub struct Outcome {
    /// Of a query, `SHOW`, `DESCRIBE` or `EXPLAIN`.
    pub rows: Option<Rows>,
    pub written: Vec<Written>,
    /// Warnings, and what had no effect.
    pub notices: Vec<String>,
}

#[derive(Serialize)]
pub struct Written {
    pub table: TableName,
    #[serde(skip)]
    pub is_partitioned: bool,
    #[serde(flatten)]
    pub committed: Committed,
}

pub struct Session {
    pub settings: Settings,
    /// Must hold for the rows of each `INSERT` and `CREATE TABLE AS` into a lasting table.
    pub checks: Vec<Check>,
    pub cancel: Cancel,
    catalog: Catalog,
    variables: HashMap<String, String>,
}

impl Session {
    pub fn new(warehouse: Warehouse, settings: Settings, cancel: Cancel) -> Self {
        Self { settings, checks: Vec::new(), cancel, catalog: Catalog::new(warehouse), variables: HashMap::new() }
    }

    /// For the same warehouse under another label.
    pub fn set_warehouse(&mut self, warehouse: Warehouse) {
        self.catalog.warehouse = warehouse;
    }

    pub fn confine(&mut self, confinement: Confinement) {
        self.catalog.confinement = Some(confinement);
    }

    pub fn use_database(&mut self, database: &str) -> karez_core::Result<()> {
        let database = TableName::part(database)?;
        self.catalog.require_database(&database, false)?;
        self.settings.database = database;
        Ok(())
    }

    /// Parses in the session's dialect and with its variables. `lookup` gives the other variables.
    pub fn parse(&self, text: &str, lookup: Option<Lookup>) -> karez_core::Result<Script> {
        parse_from(text, self.settings.dialect, &self.variables, lookup.unwrap_or(&no_variables))
    }

    /// Runs a script that changes no table, and gives the rows of its last statement.
    pub fn query(&mut self, text: &str) -> karez_core::Result<Rows> {
        let script = self.parse(text, None)?;
        if let Some(statement) = script.statements().iter().find(|statement| !statement.is_read_only()) {
            return Err(Error::invalid("only a query can stand here").at(statement.at));
        }
        let last = script
            .statements()
            .iter()
            .try_fold(None, |_, statement| self.execute(statement).map(|outcome| outcome.rows))?;
        last.ok_or_else(|| Error::invalid("the text doesn't end with a query"))
    }

    pub fn execute(&mut self, statement: &Statement) -> karez_core::Result<Outcome> {
        self.cancel.check()?;
        Ok(on_deep_stack(|| self.act(statement)).map_err(|fault| fault.near(statement.at))?)
    }

    fn act(&mut self, statement: &Statement) -> Result<Outcome> {
        let mut notices = Vec::new();
        let temporary = match &statement.action {
            Action::CreateTable(create) if create.temporary => Some(self.catalog.make_temporary()?),
            _ => None,
        };
        match &statement.action {
            Action::Set(Change::Variable(name, value)) => _ = self.variables.insert(name.clone(), value.clone()),
            Action::Set(Change::Dialect(dialect)) => self.settings.dialect = *dialect,
            Action::Set(Change::Zone(zone)) => self.settings.zone = zone.clone(),
            Action::Set(Change::MemoryLimit(_)) if self.catalog.confinement.is_some() => {
                notices.push("the server sets the memory limit".into())
            }
            Action::Set(Change::MemoryLimit(bytes)) => self.settings.memory_limit = *bytes,
            Action::Set(Change::Switch(set, on)) => set(&mut self.settings, *on),
            Action::Set(Change::Tuning(key)) => notices.push(format!("{key} has no effect")),
            Action::Ignored(notice) => notices.push(notice.clone()),
            Action::Use(database) => self.use_database(database)?,
            _ => {}
        }
        notices.extend(statement.notices.iter().cloned());
        let step = Step {
            settings: Settings {
                dialect: statement.dialect,
                now: self.settings.now.or(Some(Timestamp::now())),
                ..self.settings.clone()
            },
            engine: Engine {
                memory_limit: self.settings.memory_limit,
                merge_joins: self.settings.merge_joins,
                cancel: self.cancel.clone(),
            },
            findings: Findings::default(),
            catalog: &self.catalog,
            checks: &self.checks,
        };
        let (mut rows, mut written) = (None, Vec::new());
        match &statement.action {
            Action::Set(_) | Action::Ignored(_) | Action::Use(_) => {}
            Action::Query(query) => rows = Some(step.query(query)?),
            Action::Explain { query, analyze } => rows = Some(step.explain(query, *analyze)?),
            Action::Show(what) => rows = Some(step.show(what, &self.variables)?),
            Action::Insert(inserts) => written = step.insert(inserts)?,
            Action::Load { path, local, overwrite, table, partition } => {
                written.push(step.load(path, *local, *overwrite, table, partition)?)
            }
            Action::CreateTable(create) => written.extend(step.create_table(create, temporary.as_ref())?),
            Action::CreateDatabase { name, if_missing, comment } => {
                step.create_database(name, *if_missing, comment.as_ref())?
            }
            Action::DropDatabase { name, if_exists, cascade } => step.drop_database(name, *if_exists, *cascade)?,
            Action::CreateView(view) => step.create_view(view)?,
            Action::Drop { name, view, if_exists } => step.drop(name, *view, *if_exists)?,
            Action::Alter(name, alteration) => step.alter(name, alteration)?,
        }
        notices.extend(step.findings.notices.take());
        notices.extend(written.iter().flat_map(|written| written.committed.warnings.clone()));
        notices.dedup();
        Ok(Outcome { rows, written, notices })
    }
}

/// All that one statement works with. The clock is read once for it.
pub(crate) struct Step<'a> {
    pub settings: Settings,
    pub engine: Engine,
    pub findings: Findings,
    pub catalog: &'a Catalog,
    pub checks: &'a [Check],
}

impl Step<'_> {
    pub fn binder(&self) -> Binder<'_> {
        Binder::new(self.catalog, &self.settings, &self.findings)
    }

    pub fn notice(&self, notice: String) {
        self.findings.notices.borrow_mut().push(notice);
    }

    fn query(&self, query: &Query) -> Result<Rows> {
        let relation = self.binder().query(query)?;
        let (schema, values) = (result_schema(&relation), relation.values());
        self.engine.rows(relation.into_plan(values)?, schema)
    }

    fn explain(&self, query: &Query, analyze: bool) -> Result<Rows> {
        let relation = self.binder().query(query)?;
        let values = relation.values();
        let plan = self.engine.explain(&relation.into_plan(values)?, analyze)?;
        show::table(["plan"], plan.lines().map(|line| [line.to_owned()]))
    }
}

pub(crate) fn result_schema(relation: &Relation) -> SchemaRef {
    let fields =
        relation.columns.iter().map(|column| Field::new(&column.name, types::stored(&column.value.data_type), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}
