use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use karez_core::{Error, Result};
use karez_scheduler::alerts::{Alert, outbox};
use karez_scheduler::config::Action;
use karez_scheduler::time::{parse_duration, parse_time};
use karez_scheduler::*;
use tempfile::TempDir;

pub struct Flight {
    pub job: Job,
    pub started: Moment,
    pub ends: Moment,
    pub outcome: Outcome,
    pub ended: bool,
}

/// Work that took effect.
pub struct Commit {
    pub name: String,
    pub scheduled: Moment,
    pub started: Moment,
    pub at: Moment,
}

pub type Behaviour = Box<dyn FnMut(&Job, Moment) -> (Duration, Option<Outcome>)>;

/// Stands for the machine: attempts go on whether or not an engine watches them.
pub struct Machine {
    pub now: Moment,
    pub flights: BTreeMap<i64, Flight>,
    pub commits: Vec<Commit>,
    pub starts: Vec<(String, Moment)>,
    pub tables: Vec<String>,
    /// How long a job takes, and how it ends if not well.
    pub behaviour: Behaviour,
    labels: HashSet<String>,
}

impl Machine {
    pub fn advance(&mut self, now: Moment) {
        self.now = now;
        for flight in self.flights.values_mut().filter(|flight| !flight.ended && flight.ends <= now) {
            flight.ended = true;
            // As in the real runner, only a resumed attempt looks for an earlier commit.
            let known =
                !self.labels.insert(format!("{} {}", flight.job.label, matches!(flight.outcome, Outcome::Done(_))));
            if matches!(flight.outcome, Outcome::Done(_)) && !(flight.job.resumed && known) {
                let Job { name, scheduled, .. } = flight.job.clone();
                self.commits.push(Commit { name, scheduled, started: flight.started, at: flight.ends });
            }
        }
    }

    /// Everything dies, and even the reports of attempts that had ended are lost.
    pub fn lose_power(&mut self) {
        self.flights.clear();
    }

    pub fn next_end(&self) -> Option<Moment> {
        self.flights.values().map(|flight| flight.ends).min()
    }
}

impl Runner for Machine {
    fn start(&mut self, attempt: i64, job: &Job) {
        let (duration, outcome) = (self.behaviour)(job, self.now);
        let tables = if matches!(job.action, Action::ListTables(_)) { self.tables.clone() } else { Vec::new() };
        let outcome = outcome.unwrap_or(Outcome::Done(Summary { tables, rows: Some(1), ..Summary::default() }));
        self.starts.push((job.name.clone(), self.now));
        let flight = Flight { job: job.clone(), started: self.now, ends: self.now + duration, outcome, ended: false };
        assert!(self.flights.insert(attempt, flight).is_none());
    }

    fn outcome(&mut self, attempt: i64) -> Option<Outcome> {
        self.flights
            .get(&attempt)
            .map_or(Some(Outcome::Interrupted), |flight| flight.ended.then(|| flight.outcome.clone()))
    }

    fn stop(&mut self, attempt: i64, _force: bool) {
        self.flights.remove(&attempt);
    }

    fn forget(&mut self, attempt: i64) {
        self.flights.remove(&attempt);
    }
}

/// Scripts here are `reads a b writes c`.
fn read_sql(text: &str, _: Option<config::SqlDialect>) -> Result<Lineage> {
    let (reads, writes) = text.trim_start_matches("reads").split_once("writes").ok_or_else(|| Error::invalid(text))?;
    let tables =
        |names: &str| names.split_whitespace().filter(|name| name.contains('.')).map(str::parse).collect::<Result<_>>();
    Ok(Lineage { reads: tables(reads)?, writes: tables(writes)?, ..Lineage::default() })
}

pub struct World {
    pub project: Arc<Project>,
    pub engine: Option<Engine>,
    pub history: History,
    pub machine: Machine,
    folder: TempDir,
}

impl World {
    pub fn new(start: &str, yaml: &str) -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let project = Arc::new(Project::from_text(folder.path(), yaml, read_sql).unwrap());
        let machine = Machine {
            now: Moment(parse_time(start, &project.zone).unwrap().timestamp()),
            flights: BTreeMap::new(),
            commits: Vec::new(),
            starts: Vec::new(),
            tables: vec!["orders".into(), "users".into(), "items".into()],
            behaviour: Box::new(|_, _| (Duration::from_secs(60), None)),
            labels: HashSet::new(),
        };
        let history = History::open(&Home::open(folder.path()).unwrap()).unwrap();
        let mut world = Self { project, engine: None, history, machine, folder };
        world.tick();
        world
    }

    pub fn time(&self, text: &str) -> Moment {
        Moment(parse_time(text, &self.project.zone).unwrap().timestamp())
    }

    pub fn edit(&mut self, yaml: &str) {
        let engine = self.engine.as_mut().unwrap();
        engine
            .reload(Some(Project::from_text(self.folder.path(), yaml, read_sql).map_err(Error::from)), self.machine.now)
            .unwrap();
        self.project = Arc::clone(&engine.project);
    }

    /// Starts the server if it is down.
    pub fn tick(&mut self) {
        let engine = self.engine.get_or_insert_with(|| Engine::new(Arc::clone(&self.project), Role::Server).unwrap());
        for _ in 0..100 {
            if !engine.tick(self.machine.now, &mut self.machine).unwrap().again {
                return;
            }
        }
        panic!("the engine never comes to rest");
    }

    pub fn run_until(&mut self, time: &str) {
        let end = self.time(time);
        self.tick();
        while self.machine.now < end {
            self.machine.advance(end.min(self.machine.now + Duration::from_secs(60)));
            self.tick();
        }
    }

    pub fn down_for(&mut self, duration: &str) {
        self.engine = None;
        self.machine.advance(self.machine.now + parse_duration(duration).unwrap());
    }

    pub fn ask(&mut self, request: serde_json::Value) -> Result<Plan> {
        let caller = Caller { actor: "test", driver: None, now: self.machine.now };
        operate(&self.project, &self.history, &serde_json::from_value(request).unwrap(), caller)
    }

    pub fn instances(&self, name: &str, bizdate: &str) -> Vec<Instance> {
        find_instances(&self.project, &self.history, &name.to_owned().into(), bizdate.parse().ok(), None).unwrap()
    }

    pub fn instance(&self, name: &str, bizdate: &str) -> Instance {
        let [instance] = <[_; 1]>::try_from(self.instances(name, bizdate)).unwrap();
        instance
    }

    /// When the attempts of this name started, in the project's zone.
    pub fn starts(&self, name: &str) -> Vec<String> {
        let starts = self.machine.starts.iter().filter(|(started, _)| started == name);
        starts.map(|(_, at)| at.zoned(&self.project.zone).strftime("%m-%d %H:%M").to_string()).collect()
    }

    /// The business dates that this name has committed, in order.
    pub fn committed(&self, name: &str) -> Vec<String> {
        let commits = self.machine.commits.iter().filter(|commit| commit.name == name);
        commits
            .map(|commit| {
                commit.scheduled.zoned(&self.project.zone).date().yesterday().unwrap().strftime("%m-%d").to_string()
            })
            .collect()
    }

    pub fn alerts(&self) -> Vec<Alert> {
        outbox(&self.history).unwrap().into_iter().map(|(_, alert)| alert).collect()
    }

    /// Jobs whose names start with `prefix` end like this until `until`.
    pub fn misbehave(&mut self, prefix: &'static str, until: &str, outcome: Outcome) {
        let until = self.time(until);
        self.machine.behaviour = Box::new(move |job, now| {
            (Duration::from_secs(60), (job.name.starts_with(prefix) && now < until).then(|| outcome.clone()))
        });
    }
}
