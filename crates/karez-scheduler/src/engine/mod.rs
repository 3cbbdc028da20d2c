//! Moves the history forward, one transaction at a time. Any number of engines may share a history:
//! the server's follows the schedules, and each waiting command's runs its own batch, all under the same limits.

mod admit;
mod schedule;
mod settle;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use karez_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::incidents::Incidents;
use crate::{Batch, History, Home, Instance, Job, Moment, Presence, Project, Runner};

const SIGN_OF_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Follows the schedules, and runs every batch that has no command of its own.
    Server,
    /// Runs one batch.
    Batch(i64),
    /// Starts nothing. It only settles attempts whose supervisor is gone.
    Observer,
}

/// What the server last said of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerNote {
    pub presence: String,
    pub process: u32,
    pub tick: Moment,
    pub version: String,
}

pub struct Engine {
    pub project: Arc<Project>,
    pub history: History,
    pub role: Role,
    presence: Presence,
    announced: Option<Moment>,
}

#[derive(Default)]
pub struct Tick {
    /// Instances whose attempts started or ended, or that were skipped.
    pub changed: Vec<Instance>,
    /// This engine's instances that now wait for a lagging replica or for another run.
    pub held: Vec<Instance>,
    /// Whether any of this engine's instances is running or can still come to run.
    pub busy: bool,
    /// Whether another tick should follow at once.
    pub again: bool,
}

/// The state of one tick.
struct Pass<'a> {
    project: &'a Project,
    history: &'a History,
    me: &'a str,
    role: Role,
    now: Moment,
    incidents: Incidents<'a>,
    batches: HashMap<i64, Batch>,
    present: HashMap<String, bool>,
    /// Something ended badly, so every waiting instance is looked at in full.
    upset: bool,
    starts: Vec<(i64, Job)>,
    settled: Vec<i64>,
    tick: Tick,
}

impl Engine {
    pub fn new(project: Arc<Project>, role: Role) -> Result<Self> {
        let home = Home::open(&project.folder)?;
        let presence = if role == Role::Server { home.appear_as_server()? } else { home.appear()? };
        let history = History::open(&home)?;
        Ok(Self { project, history, role, presence, announced: None })
    }

    /// The name under which this engine drives a batch.
    pub fn name(&self) -> &str {
        &self.presence.name
    }

    pub fn has_server(&self) -> Result<bool> {
        Ok(self
            .history
            .note::<ServerNote>("server")?
            .is_some_and(|server| self.history.home.is_present(&server.presence)))
    }

    /// Switches to an edited project, or keeps the old one and says why. Without one, the project is sound as it is.
    pub fn reload(&mut self, edited: Option<Result<Project>>, now: Moment) -> Result<()> {
        let problem: Option<Error> =
            edited.and_then(|edited| edited.map(|project| self.project = Arc::new(project)).err());
        self.announced = None;
        let transaction = self.history.write()?;
        Incidents::new(&self.project, &transaction, now).project_file(problem.as_ref())?;
        transaction.commit()
    }

    pub fn tick(&mut self, now: Moment, runner: &mut dyn Runner) -> Result<Tick> {
        let transaction = self.history.write()?;
        let mut pass = Pass {
            project: &self.project,
            history: &transaction,
            me: &self.presence.name,
            role: self.role,
            now,
            incidents: Incidents::new(&self.project, &transaction, now),
            batches: HashMap::new(),
            present: HashMap::new(),
            upset: false,
            starts: Vec::new(),
            settled: Vec::new(),
            tick: Tick::default(),
        };
        let announce = self.announced.is_none_or(|last| now.since(last) >= SIGN_OF_LIFE);
        if self.role == Role::Server {
            if self.announced.is_none() {
                pass.history.unstick()?;
            }
            if announce {
                let (presence, version) = (pass.me.to_owned(), pass.project.version.clone());
                pass.history
                    .set_note("server", &ServerNote { presence, process: std::process::id(), tick: now, version })?;
            }
            pass.create_due_runs()?;
        }
        let running = pass.settle(runner)?;
        if self.role != Role::Observer {
            pass.admit(running)?;
            pass.incidents.deadlines()?;
        }
        let Pass { incidents, starts, settled, tick, .. } = pass;
        incidents.send()?;
        // An attempt is on record before it starts, and forgotten only once its end is.
        transaction.commit()?;
        self.announced = if announce { Some(now) } else { self.announced };
        settled.into_iter().for_each(|attempt| runner.forget(attempt));
        starts.iter().for_each(|(attempt, job)| runner.start(*attempt, job));
        Ok(tick)
    }
}

/// Who will start an instance.
#[derive(Clone, Copy, PartialEq)]
enum Driver {
    Me,
    Another,
    Nobody,
}

impl Pass<'_> {
    fn is_present(&mut self, name: &str) -> bool {
        name == self.me || *self.present.entry(name.to_owned()).or_insert_with(|| self.history.home.is_present(name))
    }

    fn batch(&mut self, id: Option<i64>) -> Result<Option<&Batch>> {
        let Some(id) = id else { return Ok(None) };
        if !self.batches.contains_key(&id) {
            self.batches.insert(id, self.history.batch(id)?);
        }
        Ok(self.batches.get(&id))
    }

    fn driver(&mut self, batch: Option<i64>) -> Result<Driver> {
        if batch.is_some_and(|id| self.role == Role::Batch(id)) {
            return Ok(Driver::Me);
        }
        let command = self.batch(batch)?.and_then(|batch| batch.driver.clone());
        Ok(match command {
            Some(command) if self.is_present(&command) => Driver::Another,
            _ if self.role == Role::Server => Driver::Me,
            _ => match self.history.note::<ServerNote>("server")? {
                Some(server) if self.is_present(&server.presence) => Driver::Another,
                _ => Driver::Nobody,
            },
        })
    }
}
