//! Runs each attempt in a process group of its own, which outlives the scheduler.
//!
//! The attempt's standard input is its job file, which it holds locked for as long as any of its processes lives.
//! It appends its process id and then its outcome to a report file. Any other karez can watch it by those two files.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use karez_core::{Context, Error, Result};
use karez_scheduler::{Home, Job, Outcome, Project, Runner, is_locked};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportLine {
    Process(i32),
    Outcome(Outcome),
}

impl ReportLine {
    pub fn append_to(&self, report: &Path) -> Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        File::options()
            .create(true)
            .append(true)
            .open(report)
            .and_then(|mut file| file.write_all(line.as_bytes()))
            .at(|| report.display())
    }
}

type Exit = (i64, Outcome);

pub struct Processes {
    program: PathBuf,
    folder: PathBuf,
    warehouse: PathBuf,
    home: Home,
    /// The attempts started here, each with what its exit said once it has ended.
    children: HashMap<i64, Option<Outcome>>,
    asked_to_stop: HashSet<i64>,
    exits: (Sender<Exit>, Receiver<Exit>),
}

impl Processes {
    pub fn new(project: &Project, warehouse: PathBuf, home: Home) -> Result<Self> {
        let (program, folder) = (std::env::current_exe()?, project.folder.clone());
        Ok(Self {
            program,
            folder,
            warehouse,
            home,
            children: HashMap::new(),
            asked_to_stop: HashSet::new(),
            exits: mpsc::channel(),
        })
    }

    /// Returns early when an attempt ends.
    pub fn wait(&mut self, longest: Duration) {
        let first = self.exits.1.recv_timeout(longest).ok();
        self.children
            .extend(first.into_iter().chain(self.exits.1.try_iter()).map(|(attempt, exit)| (attempt, Some(exit))));
    }

    pub fn stop_all(&mut self, force: bool) {
        Vec::from_iter(self.children.keys().copied()).into_iter().for_each(|attempt| self.stop(attempt, force));
    }

    fn file(&self, attempt: i64, extension: &str) -> PathBuf {
        self.home.run_folder().join(format!("{attempt}.{extension}"))
    }

    fn report(&self, attempt: i64) -> Vec<ReportLine> {
        let text = fs::read_to_string(self.file(attempt, "report")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn spawn(&self, attempt: i64, job: &Job) -> Result<()> {
        let (log, report) = (self.home.log(attempt), self.file(attempt, "report"));
        fs::create_dir_all(log.parent().unwrap_or(&log))?;
        File::create(&report)?;
        let log = File::create(log)?;
        let mut input =
            File::options().read(true).write(true).create(true).truncate(true).open(self.file(attempt, "job"))?;
        input.lock()?;
        input.write_all(&serde_json::to_vec(job)?)?;
        input.rewind()?;
        let mut command = Command::new(&self.program);
        command.arg("attempt").arg(report).current_dir(&self.folder).process_group(0);
        command
            .env("KAREZ_WAREHOUSE", &self.warehouse)
            .env("KAREZ_PROJECT", &self.folder)
            .env("KAREZ_RUN_LABEL", &job.label);
        let mut child = command.stdin(input).stdout(log.try_clone()?).stderr(log).spawn()?;
        let exits = self.exits.0.clone();
        std::thread::Builder::new().spawn(move || {
            let exit = child.wait().map_or_else(|error| Outcome::Failed(error.into()), silent_exit);
            // Nothing that it started may work on beside a retry.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            exits.send((attempt, exit))
        })?;
        Ok(())
    }
}

/// What an exit means if the attempt reported nothing.
fn silent_exit(status: ExitStatus) -> Outcome {
    match status.signal().and_then(Signal::from_named_raw) {
        Some(Signal::TERM | Signal::INT | Signal::HUP) => Outcome::Interrupted,
        Some(Signal::KILL) => {
            Outcome::Failed(Error::internal("its process was killed, perhaps for using too much memory"))
        }
        _ => Outcome::Failed(Error::internal(format!("its process crashed ({status})")).with_fix("see karez logs")),
    }
}

impl Runner for Processes {
    fn start(&mut self, attempt: i64, job: &Job) {
        let failure = self.spawn(attempt, job).err().map(|error| Outcome::Failed(error.at("can't start the task")));
        self.children.insert(attempt, failure);
    }

    fn outcome(&mut self, attempt: i64) -> Option<Outcome> {
        // The lock is tried before the report is read, or an outcome written between the two would be missed.
        let unreported = match self.children.get(&attempt) {
            Some(exit) => Some(exit.clone()?),
            None => (!is_locked(&self.file(attempt, "job"))).then_some(Outcome::Interrupted),
        };
        match self.report(attempt).pop() {
            Some(ReportLine::Outcome(outcome)) => Some(outcome),
            _ => unreported,
        }
    }

    fn stop(&mut self, attempt: i64, force: bool) {
        // While the lock is held, the group's id can't have gone to another process.
        if let Some(&ReportLine::Process(group)) = self.report(attempt).first()
            && let Some(group) = Pid::from_raw(group).filter(|_| is_locked(&self.file(attempt, "job")))
            && (self.asked_to_stop.insert(attempt) || force)
        {
            let _ = kill_process_group(group, if force { Signal::KILL } else { Signal::TERM });
        }
    }

    fn forget(&mut self, attempt: i64) {
        self.children.remove(&attempt);
        self.asked_to_stop.remove(&attempt);
        for extension in ["job", "report"] {
            let _ = fs::remove_file(self.file(attempt, extension));
        }
    }
}
