//! A checked project: workflows, their tasks and the edges between them.

mod graph;
mod load;
mod task;
mod validate;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use karez_core::{Error, Result, TableName, closest_name};

pub use self::graph::Edge;
pub use self::load::Problems;
pub use self::task::{Deadline, Task};
use crate::config::{AlertSpec, Catchup, Ordered, SourceSpec, SqlDialect};
use crate::{Calendar, Selector};

/// The tables that a script reads and writes.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    pub reads: Vec<TableName>,
    pub writes: Vec<TableName>,
    /// Running it twice would add its rows twice.
    pub adds_rows: bool,
    pub replaces_a_table: bool,
}

/// Parses SQL without running it.
pub type SqlReader = fn(&str, Option<SqlDialect>) -> Result<Lineage>;

pub struct Project {
    pub folder: PathBuf,
    pub warehouse: PathBuf,
    /// A digest of the project file and its SQL files.
    pub version: String,
    pub zone: TimeZone,
    pub sql_dialect: Option<SqlDialect>,
    pub max_running: usize,
    pub keep_history: Duration,
    pub sources: Ordered<SourceSpec>,
    pub alerts: AlertSpec,
    /// The environment variables whose values must not be shown.
    pub secrets: Vec<String>,
    pub workflows: Vec<Workflow>,
    pub tasks: Vec<Task>,
    pub warnings: Vec<Error>,
    pub files: Stamps,
    positions: HashMap<String, usize>,
}

pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    pub calendar: Calendar,
    pub catchup: Catchup,
    pub catchup_window: Duration,
    pub overlap: bool,
}

/// Files as they were when they were read.
#[derive(Clone, Debug, Default)]
pub struct Stamps(Vec<(PathBuf, Option<(SystemTime, u64)>)>);

impl Stamps {
    fn stamp(path: &PathBuf) -> Option<(SystemTime, u64)> {
        let facts = std::fs::metadata(path).ok()?;
        Some((facts.modified().ok()?, facts.len()))
    }

    fn add(&mut self, path: PathBuf) {
        let stamp = Self::stamp(&path);
        self.0.push((path, stamp));
    }

    pub fn changed(&self) -> bool {
        self.0.iter().any(|(path, stamp)| Self::stamp(path) != *stamp)
    }
}

impl Project {
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.positions.get(name).map(|&position| &self.tasks[position])
    }

    pub fn workflow_of(&self, task: &Task) -> &Workflow {
        &self.workflows[task.workflow]
    }

    pub fn calendar_of(&self, task: &Task) -> &Calendar {
        &self.workflow_of(task).calendar
    }

    /// The zone in which to show the times of a task, which may have left the project.
    pub fn zone_of(&self, task: &str) -> &TimeZone {
        self.task(task).map_or(&self.zone, |task| &self.calendar_of(task).zone)
    }

    pub fn source(&self, name: &str) -> Result<&SourceSpec> {
        self.sources.get(name).ok_or_else(|| unknown("source", name, self.sources.names()))
    }

    /// The tasks that a name takes: at least one.
    pub fn select(&self, selector: &Selector) -> Result<Vec<&Task>> {
        let tasks: Vec<&Task> = self.tasks.iter().filter(|task| selector.takes_task(&task.name)).collect();
        if tasks.is_empty() {
            let written = selector.to_string();
            let mut names: Vec<&str> = self.workflows.iter().map(|workflow| workflow.name.as_str()).collect();
            let full = self.tasks.iter().find(|task| task.name.split_once('.').is_some_and(|(_, own)| own == written));
            names.extend(self.tasks.iter().map(|task| task.name.as_str()).filter(|_| written.contains('.')));
            let error = unknown("workflow or task", &written, names.into_iter());
            return Err(full.map_or(error.clone(), |task| error.with_fix(format!("did you mean {}?", task.name))));
        }
        if let Some(table) = selector.part().filter(|table| !tasks[0].takes(table)) {
            return Err(Error::not_found(format!("{} has no table {table:?}", tasks[0].name)));
        }
        Ok(tasks)
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known: Vec<&str> = known.collect();
    let fix = match closest_name(name, known.iter().copied()) {
        Some(close) => format!("did you mean {close}?"),
        None if known.is_empty() => format!("add it to {}", crate::PROJECT_FILE),
        None => format!("choose one of {}", known[..known.len().min(12)].join(", ")),
    };
    Error::not_found(format!("there is no {what} {name:?}")).with_fix(fix)
}
