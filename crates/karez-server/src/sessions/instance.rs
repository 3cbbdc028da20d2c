//! SQL instances. The rows of a script's last statement are kept in a file, from which they can be read by range.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, SchemaRef};
use arrow::ipc::writer::FileWriter;
use jiff::Timestamp;
use karez_core::{Cancel, Error, ErrorKind, PartitionSpec, Result, TableName};
use karez_sql::{Confinement, Dialect, Rows, Settings};
use karez_tunnel::{Column, ColumnType, Schema};
use serde::{Deserialize, Serialize};

use super::ledger::LIFETIME;
use super::{Kind, Opener, Session, Sessions, Snapshot};
use crate::Rights;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance {
    /// The name by which the client knows its task.
    pub task: String,
    pub query: String,
    /// Settings, of which those that karez doesn't know are passed over: clients add many of their own.
    pub hints: BTreeMap<String, String>,
    /// With the time of the end.
    pub outcome: Option<(Timestamp, Outcome)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Rows { schema: Schema, batches: Vec<u64> },
    Unparsed(Error),
    Failed(Error),
}

/// What a client's script may touch.
#[derive(Clone)]
pub struct Scope {
    pub rights: Rights,
    /// The only folders outside the warehouse.
    pub roots: Vec<PathBuf>,
}

impl Sessions {
    pub fn create_instance(&self, opener: Opener, instance: Instance) -> Result<Session<Instance>> {
        self.ledger.create(Kind::Sql, opener, instance)
    }

    pub fn instance(&self, id: &str) -> Result<Session<Instance>> {
        self.ledger.get(Kind::Sql, id)
    }

    /// Runs the script on this thread, and records how it ended.
    pub fn run(&self, session: &Session<Instance>, scope: Option<Scope>, cancel: &Cancel) -> Result<()> {
        let cancel = self.scripts.get_or_open(&session.id, || Ok(cancel.child()))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| self.execute(session, scope, &cancel)));
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("the script met a fault in karez")));
        self.scripts.entries().remove(&session.id);
        self.end(session, outcome.unwrap_or_else(Outcome::Failed))
    }

    pub fn stop(&self, session: &Session<Instance>) -> Result<()> {
        self.scripts.get_or_open(&session.id, || Ok(Cancel::default())).map(|script| script.cancel())
    }

    /// For the start of a server: the scripts that the last one left running have died with it.
    pub fn fail_running_instances(&self) -> Result<()> {
        let error = Error::connection("the server stopped while the script ran; its finished statements stand");
        self.ledger
            .open_sessions(Kind::Sql)?
            .iter()
            .try_for_each(|session| self.end(session, Outcome::Failed(error.clone())))
    }

    fn end(&self, session: &Session<Instance>, outcome: Outcome) -> Result<()> {
        self.ledger
            .close_with(&session.id, &Instance { outcome: Some((Timestamp::now(), outcome)), ..session.detail.clone() })
    }

    /// Runs `SELECT *`, which is how a view is downloaded.
    pub fn select_view(
        &self,
        opener: Opener,
        view: &TableName,
        spec: &PartitionSpec,
        scope: Option<Scope>,
    ) -> Result<Session<Instance>> {
        if !spec.is_empty() {
            return Err(Error::invalid(format!("{view} is a view, and has no partitions")));
        }
        let [database, name] = [view.database(), view.table()].map(|part| part.replace('`', "``"));
        let hints = [("odps.sql.allow.fullscan".into(), "true".into())].into();
        let instance = Instance {
            task: "view".into(),
            query: format!("SELECT * FROM `{database}`.`{name}`"),
            hints,
            outcome: None,
        };
        let session = self.create_instance(opener, instance)?;
        self.run(&session, scope, &Cancel::default())?;
        self.instance(&session.id)
    }

    pub fn result(&self, session: &Session<Instance>) -> Result<Snapshot> {
        match session.detail.outcome.as_ref().map(|(_, outcome)| outcome) {
            Some(Outcome::Rows { schema, batches }) => {
                Ok(Snapshot::of_result(self.results.join(&session.id), schema.clone(), batches))
            }
            Some(Outcome::Failed(error) | Outcome::Unparsed(error)) => Err(Error::new(ErrorKind::Database, error)),
            Some(Outcome::Done) => Err(Error::invalid(format!("the instance {} doesn't end in a query", session.id))),
            None => Err(Error::conflict(format!("the instance {} is still running", session.id))),
        }
    }

    pub(super) fn sweep_results(&self) -> Result<()> {
        for entry in fs::read_dir(&self.results)? {
            let entry = entry?;
            // A download session may begin on a result's last day, and last for another.
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > 2 * LIFETIME.unsigned_abs()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn execute(&self, session: &Session<Instance>, scope: Option<Scope>, cancel: &Cancel) -> Result<Outcome> {
        let (database, zone) = (session.opener.project.clone(), session.zone()?);
        let settings = Settings { dialect: Dialect::MaxCompute, database, zone, ..Settings::default() };
        let mut sql = karez_sql::Session::new(self.warehouse.clone(), settings, cancel.clone());
        if let Some(Scope { rights, roots }) = scope {
            sql.confine(Confinement { roots, access: Arc::new(move |project, write| rights.check(project, write)) });
        }
        for (key, value) in &session.detail.hints {
            match sql.parse(&format!("SET {key}={value}"), None) {
                Ok(hint) => hint.statements().iter().take(1).try_for_each(|set| sql.execute(set).map(drop))?,
                Err(error) if error.message.contains("the setting") => {}
                Err(error) => return Err(error.at(format_args!("the hint {key}"))),
            }
        }
        let script = match sql.parse(&session.detail.query, None) {
            Ok(script) => script,
            Err(error) => return Ok(Outcome::Unparsed(error)),
        };
        let mut outcome = Outcome::Done;
        for statement in script.statements() {
            let rows = sql.execute(statement)?.rows;
            outcome = rows.map_or(Ok(Outcome::Done), |rows| self.keep(&session.id, rows))?;
        }
        Ok(outcome)
    }

    fn keep(&self, id: &str, rows: Rows) -> Result<Outcome> {
        let mut schema = result_schema(rows.schema());
        let stored = schema.arrow();
        let mut file = FileWriter::try_new_buffered(File::create(self.results.join(id))?, &stored)?;
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let mut batches = Vec::new();
        for batch in rows {
            let batch = batch?;
            let cast = batch
                .columns()
                .iter()
                .zip(stored.fields())
                .map(|(array, field)| cast_with_options(array, field.data_type(), &exact));
            let batch = RecordBatch::try_new(stored.clone(), cast.collect::<Result<_, _>>()?)?;
            schema.widen_datetimes_for(&batch);
            file.write(&batch)?;
            batches.push(batch.num_rows() as u64);
        }
        file.finish()?;
        file.get_ref().get_ref().sync_all()?;
        Ok(Outcome::Rows { schema, batches })
    }
}

/// Clients insist on distinct names, and on types that Tunnel has.
fn result_schema(columns: &SchemaRef) -> Schema {
    let kind = |field: &Field| ColumnType::of(field).unwrap_or(ColumnType::String);
    let mut taken = HashSet::new();
    let columns = columns.fields().iter().map(|field| {
        let mut names = std::iter::once(field.name().clone()).chain((2..).map(|n| format!("{}{n}", field.name())));
        Column::new(&names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default(), kind(field))
    });
    Schema { columns: columns.collect(), partition_keys: Vec::new() }
}
