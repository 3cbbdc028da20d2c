//! What the engine hands to a [`Runner`], and what it gets back.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil::Date;
use karez_core::{Check, Error, Result};
use serde::{Deserialize, Serialize};

use crate::config::{Action, SourceSpec, SqlDialect};
use crate::{Instance, Moment, Project, Task};

/// One attempt's work, with every parameter filled in. It names secrets, and holds none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    pub scheduled: Moment,
    pub bizdate: Date,
    /// The name or offset of the workflow's zone.
    pub zone: String,
    /// The version of the project.
    pub version: String,
    pub params: BTreeMap<String, String>,
    pub action: Action,
    pub checks: Vec<Check>,
    /// Its `max_connections` is this attempt's share.
    pub source: Option<SourceSpec>,
    pub sql_dialect: Option<SqlDialect>,
    pub secrets: Vec<String>,
    /// Goes on each commit.
    pub label: String,
    /// An earlier attempt had the same label, and may have committed.
    pub resumed: bool,
    pub reconcile_deletes: bool,
}

impl Job {
    pub fn render(
        project: &Project,
        task: &Task,
        instance: &Instance,
        given: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let scheduled = instance.scheduled.zoned(&project.calendar_of(task).zone);
        let zone =
            scheduled.time_zone().iana_name().map_or_else(|| scheduled.strftime("%:z").to_string(), str::to_owned);
        let parameters = task.parameters(scheduled, given)?;
        Ok(Self {
            name: instance.name(),
            scheduled: instance.scheduled,
            bizdate: instance.bizdate,
            zone,
            version: project.version.clone(),
            params: parameters.values(),
            action: task.render(&instance.part, &parameters)?,
            checks: task.checks.clone(),
            source: task.action.source().map(|name| project.source(name).cloned()).transpose()?,
            sql_dialect: project.sql_dialect,
            secrets: project.secrets.clone(),
            label: format!("{} {} {}", instance.name(), instance.bizdate, instance.token),
            resumed: instance.tries > 0,
            reconcile_deletes: false,
        })
    }

    /// The job that an instance would run, whether or not there is one.
    pub fn preview(
        project: &Project,
        task: &Task,
        part: &str,
        at: Moment,
        given: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let job = Self::render(project, task, &Instance::new(project, task, part.to_owned(), at), given)?;
        Ok(Self { action: task.fill(part, &task.parameters(at.zoned(project.zone_of(&task.name)), given)?)?, ..job })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub rows: Option<u64>,
    pub message: String,
    /// Worth telling people, but no failure: a new column, say.
    pub notices: Vec<String>,
    /// The answer to [`Action::ListTables`].
    pub tables: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done(Summary),
    Failed(Error),
    /// The source is behind. Nothing was done, and no attempt is used up.
    Deferred {
        reason: String,
        retry_in: Duration,
    },
    /// It ended without a word, and not by its own fault: the machine went down, say.
    Interrupted,
}

/// Runs attempts. They may outlive the runner that started them, and any other runner can then watch them.
pub trait Runner {
    /// A failure to start is reported by [`Runner::outcome`].
    fn start(&mut self, attempt: i64, job: &Job);
    /// `None` while it runs. Asking again gives the same answer until [`Runner::forget`].
    fn outcome(&mut self, attempt: i64) -> Option<Outcome>;
    /// Asks it to stop, or with `force` ends it. May be called again and again.
    fn stop(&mut self, attempt: i64, force: bool);
    /// The outcome has been recorded.
    fn forget(&mut self, attempt: i64);
}
