//! The history, in SQLite. Each record is a JSON body; the other columns repeat parts of it for the indexes,
//! which are such that no everyday query grows with the length of the history.

use std::ops::Deref;
use std::time::Duration;

use jiff::civil::Date;
use karez_core::{Context, Error, Result};
use rusqlite::{Connection, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Attempt, AuditEntry, Batch, Freeze, Home, Instance, Moment, State, Wait};

const FORMAT: i64 = 1;
const SCHEMA: &str = "
    CREATE TABLE instances (
        id INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT NOT NULL, part TEXT NOT NULL, scheduled INTEGER NOT NULL,
        bizdate TEXT NOT NULL, state TEXT NOT NULL, phase TEXT NOT NULL, batch INTEGER, incident TEXT,
        deadline INTEGER, flags TEXT NOT NULL, body TEXT NOT NULL);
    CREATE UNIQUE INDEX by_run ON instances (task, scheduled, part);
    CREATE INDEX by_name ON instances (task, part, scheduled);
    CREATE INDEX by_date ON instances (bizdate, task, part, state, phase, flags);
    CREATE INDEX unsettled ON instances (phase, scheduled) WHERE phase != 'done';
    CREATE INDEX by_batch ON instances (batch, phase, bizdate) WHERE batch IS NOT NULL;
    CREATE INDEX by_incident ON instances (incident) WHERE incident IS NOT NULL;
    CREATE INDEX by_deadline ON instances (deadline) WHERE deadline IS NOT NULL;
    CREATE TABLE attempts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, instance INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE INDEX by_instance ON attempts (instance);
    CREATE TABLE daily_runs (
        workflow TEXT, bizdate TEXT, scheduled INTEGER NOT NULL, PRIMARY KEY (workflow, bizdate)) WITHOUT ROWID;
    CREATE TABLE batches (id INTEGER PRIMARY KEY, admitting INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE INDEX admitting ON batches (id) WHERE admitting;
    CREATE TABLE notes (name TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
    CREATE TABLE audit (id INTEGER PRIMARY KEY, body TEXT NOT NULL);";

/// How much attention an instance needs from the engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Looked at on every tick.
    Live,
    Running,
    /// Looked at again when something changes.
    Stuck,
    /// Its backfill is at other dates.
    Queued,
    /// Ended badly, and nothing has made up for it.
    Trouble,
    Done,
}

impl Phase {
    pub fn of(instance: &Instance) -> Self {
        match (&instance.wait, instance.state) {
            _ if instance.is_satisfied() => Self::Done,
            (_, State::Running) => Self::Running,
            (_, state) if state.is_trouble() => Self::Trouble,
            (Some(Wait::Turn), _) => Self::Queued,
            (Some(wait), _) if wait.is_stuck() => Self::Stuck,
            _ => Self::Live,
        }
    }

    fn name(self) -> &'static str {
        ["live", "running", "stuck", "queued", "trouble", "done"][self as usize]
    }
}

pub struct History {
    connection: Connection,
    pub home: Home,
}

/// Undoes its changes unless it is committed.
pub struct Transaction<'a>(&'a History);

impl Transaction<'_> {
    pub fn commit(self) -> Result<()> {
        self.execute("COMMIT", []).map(drop)
    }
}

impl Deref for Transaction<'_> {
    type Target = History;

    fn deref(&self) -> &History {
        self.0
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit() {
            let _ = self.execute("ROLLBACK", []);
        }
    }
}

fn fault(error: rusqlite::Error) -> Error {
    Error::storage(error).at("the history in .karez")
}

fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

impl History {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.path("history.db");
        let history = Self { connection: Connection::open(&path).map_err(fault)?, home: home.clone() };
        history.connection.busy_timeout(Duration::from_secs(60)).map_err(fault)?;
        history.connection.set_prepared_statement_cache_capacity(64);
        if history.format()? == 0 {
            // SQLite doesn't wait for its turn to change the journal mode.
            let creating = std::fs::File::create(home.path("create.lock"))?;
            creating.lock()?;
            if history.format()? == 0 {
                let create =
                    format!("PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT");
                history.connection.execute_batch(&create).map_err(fault)?;
            }
        }
        if history.format()? != FORMAT {
            return Err(Error::invalid("a newer karez wrote it").with_fix("upgrade karez")).at(|| path.display());
        }
        Ok(history)
    }

    fn format(&self) -> Result<i64> {
        self.number("PRAGMA user_version", [])
    }

    /// Excludes every other writer.
    pub fn write(&self) -> Result<Transaction<'_>> {
        self.execute("BEGIN IMMEDIATE", []).map(|_| Transaction(self))
    }

    /// Sees one state of the history throughout.
    pub fn read(&self) -> Result<Transaction<'_>> {
        self.execute("BEGIN", []).map(|_| Transaction(self))
    }

    pub(crate) fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql).and_then(|mut statement| statement.execute(values)).map_err(fault)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql).map_err(fault)?;
        statement.query_map(values, read).and_then(Iterator::collect).map_err(fault)
    }

    pub(crate) fn number(&self, sql: &str, values: impl Params) -> Result<i64> {
        Ok(self.rows(sql, values, |row| row.get::<_, Option<i64>>(0))?.pop().flatten().unwrap_or(0))
    }

    pub(crate) fn bodies<T: DeserializeOwned>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        let parsed = self.rows(sql, values, |row| Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)))?;
        parsed.into_iter().collect::<Result<_, _>>().at(|| "the history in .karez")
    }

    fn next_id(&self, table: &str) -> Result<i64> {
        Ok(self.number("SELECT seq FROM sqlite_sequence WHERE name = ?", [table])? + 1)
    }

    pub(crate) fn select(&self, condition: &str, values: impl Params) -> Result<Vec<Instance>> {
        self.bodies(&format!("SELECT body FROM instances WHERE {condition}"), values)
    }

    pub fn instance(&self, id: i64) -> Result<Instance> {
        self.select("id = ?", [id])?.pop().ok_or_else(|| Error::not_found(format!("there is no instance {id}")))
    }

    pub fn find(&self, task: &str, part: &str, scheduled: Moment) -> Result<Option<Instance>> {
        Ok(self.select("task = ? AND scheduled = ? AND part = ?", params![task, scheduled, part])?.pop())
    }

    /// A task's instances at one time: one for each table.
    pub fn run_of(&self, task: &str, scheduled: Moment) -> Result<Vec<Instance>> {
        self.select("task = ? AND scheduled = ? ORDER BY part", params![task, scheduled])
    }

    /// The last instances of this name before `scheduled`, newest first.
    pub fn earlier(&self, task: &str, part: &str, scheduled: Moment, count: u16) -> Result<Vec<Instance>> {
        let condition = "task = ? AND part = ? AND scheduled < ? ORDER BY scheduled DESC LIMIT ?";
        self.select(condition, params![task, part, scheduled, count])
    }

    /// Any phase but [`Phase::Done`], oldest first.
    pub fn in_phase(&self, phase: Phase) -> Result<Vec<Instance>> {
        self.select("phase != 'done' AND phase = ? ORDER BY scheduled, id", [phase.name()])
    }

    pub fn in_batch(&self, batch: i64) -> Result<Vec<Instance>> {
        self.select("batch = ? ORDER BY scheduled, id", [batch])
    }

    pub(crate) fn save(&self, instance: &mut Instance) -> Result<()> {
        if instance.id == 0 {
            instance.id = self.next_id("instances")?;
        }
        let Instance { id, task, part, scheduled, bizdate, state, batch, incident, .. } = &*instance;
        let deadline = instance.deadline.filter(|_| !instance.late && !instance.is_satisfied());
        let flags = [(instance.listed, 'l'), (instance.marked, 'm'), (instance.stale, 's'), (instance.late, 't')];
        let flags: String = flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)).collect();
        let (bizdate, state, phase) = (bizdate.to_string(), state.name(), Phase::of(instance).name());
        let sql = "INSERT INTO instances VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT (id)
            DO UPDATE SET (state, phase, batch, incident, deadline, flags, body) = (?6, ?7, ?8, ?9, ?10, ?11, ?12)";
        let body = json(instance)?;
        self.execute(
            sql,
            params![id, task, part, scheduled, bizdate, state, phase, batch, incident, deadline, flags, body],
        )
        .map(drop)
    }

    /// Has the engine look again at everything that is stuck.
    pub(crate) fn unstick(&self) -> Result<()> {
        self.execute("UPDATE instances SET phase = 'live' WHERE phase != 'done' AND phase = 'stuck'", []).map(drop)
    }

    /// When a daily workflow ran for this date. It stays the date's only run if the schedule is changed.
    pub(crate) fn daily_run(&self, workflow: &str, bizdate: Date) -> Result<Option<Moment>> {
        let sql = "SELECT scheduled FROM daily_runs WHERE workflow = ? AND bizdate = ?";
        Ok(self.rows(sql, [workflow, &bizdate.to_string()], |row| row.get(0))?.pop())
    }

    pub(crate) fn keep_daily_run(&self, workflow: &str, bizdate: Date, scheduled: Moment) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO daily_runs VALUES (?, ?, ?)";
        self.execute(sql, params![workflow, bizdate.to_string(), scheduled]).map(drop)
    }

    pub fn attempts(&self, instance: i64) -> Result<Vec<Attempt>> {
        self.bodies("SELECT body FROM attempts WHERE instance = ? ORDER BY id", [instance])
    }

    pub fn attempt(&self, id: i64) -> Result<Attempt> {
        let found = self.bodies("SELECT body FROM attempts WHERE id = ?", [id])?.pop();
        found.ok_or_else(|| Error::not_found(format!("there is no attempt {id}")))
    }

    pub(crate) fn save_attempt(&self, attempt: &mut Attempt) -> Result<()> {
        if attempt.id == 0 {
            attempt.id = self.next_id("attempts")?;
        }
        let sql = "INSERT INTO attempts VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET body = ?3";
        self.execute(sql, params![attempt.id, attempt.instance, json(attempt)?]).map(drop)
    }

    pub fn batch(&self, id: i64) -> Result<Batch> {
        let found = self.bodies("SELECT body FROM batches WHERE id = ?", [id])?.pop();
        found.ok_or_else(|| Error::not_found(format!("there is no run or backfill {id}")))
    }

    pub(crate) fn save_batch(&self, batch: &mut Batch) -> Result<()> {
        if batch.id == 0 {
            batch.id = self.number("SELECT max(id) FROM batches", [])? + 1;
        }
        self.execute("REPLACE INTO batches VALUES (?, ?, ?)", params![batch.id, batch.admitting, json(batch)?])
            .map(drop)
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.bodies("SELECT body FROM notes WHERE name = ?", [name])?.pop())
    }

    /// The notes whose names start with `kind` and a space.
    pub(crate) fn notes<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        self.bodies("SELECT body FROM notes WHERE name > ?1 || ' ' AND name < ?1 || '!'", [kind])
    }

    pub(crate) fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.execute("REPLACE INTO notes VALUES (?, ?)", [name, &json(value)?]).map(drop)
    }

    pub(crate) fn remove_note(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM notes WHERE name = ?", [name]).map(drop)
    }

    pub fn freezes(&self) -> Result<Vec<Freeze>> {
        Ok(self.note("freezes")?.unwrap_or_default())
    }

    pub fn record(&self, entry: &AuditEntry) -> Result<()> {
        self.execute("INSERT INTO audit (body) VALUES (?)", [json(entry)?]).map(drop)
    }

    /// The newest entries first.
    pub fn audit(&self, count: u16) -> Result<Vec<AuditEntry>> {
        self.bodies("SELECT body FROM audit ORDER BY id DESC LIMIT ?", [count])
    }

    /// Removes ended instances of business dates before `date`, with their logs, unless they ended after `ended`.
    pub(crate) fn forget_before(&self, date: Date, ended: Moment) -> Result<()> {
        let old = self.select("bizdate < ? AND phase IN ('done', 'trouble', 'stuck')", [date.to_string()])?;
        for instance in old.iter().filter(|instance| instance.finished.is_none_or(|finished| finished < ended)) {
            for attempt in
                self.rows("DELETE FROM attempts WHERE instance = ? RETURNING id", [instance.id], |row| row.get(0))?
            {
                let _ = std::fs::remove_file(self.home.log(attempt));
            }
            self.execute("DELETE FROM instances WHERE id = ?", [instance.id])?;
        }
        Ok(())
    }
}
