//! The scheduler's thread inside `karez serve`.

use std::sync::{Arc, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use karez_core::{Cancel, Error, Result};
use karez_scheduler::{Engine, Moment, Phase, Project, Role, Stamps};

use super::ProjectOptions;
use super::courier::{Courier, Errand};
use super::drive::{TICK, narrate};
use super::processes::Processes;
use super::project::read_sql;
use crate::console::Console;
use crate::context::Context;

const HEARTBEAT: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(2);
/// Editors write a file in steps. One that is read half-written must not count as the project.
const SETTLE: Duration = Duration::from_millis(300);

/// Stops when dropped. Running attempts go on, and the next scheduler takes them over.
pub struct Scheduler {
    /// The version that is running.
    pub project: Arc<RwLock<Arc<Project>>>,
    stop: Cancel,
    thread: Option<JoinHandle<()>>,
}

struct Loop {
    console: Console,
    engine: Engine,
    processes: Processes,
    courier: Courier,
    files: Stamps,
    shared: Arc<RwLock<Arc<Project>>>,
}

/// A server whose scheduler has died must not look well.
struct StopOnPanic(Cancel);

impl Drop for StopOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.cancel();
        }
    }
}

impl Scheduler {
    /// `None` if there is no project.
    pub fn start(context: &Context, options: &ProjectOptions) -> Result<Option<Self>> {
        if options.find()?.is_none() {
            return Ok(None);
        }
        let (mut engine, processes) = options.open(context, Role::Server)?;
        engine.reload(None, Moment::now())?;
        let (console, project) = (context.console, Arc::clone(&engine.project));
        console.note(format_args!("Scheduling {}, version {}", project.folder.display(), project.version));
        let (files, courier) = (project.files.clone(), Courier::start(console, &engine));
        let project = Arc::new(RwLock::new(project));
        let state = Loop { console, engine, processes, courier, files, shared: Arc::clone(&project) };
        let stop = context.cancel().child();
        let (stopped, guard) = (stop.clone(), StopOnPanic(context.cancel().clone()));
        let thread = std::thread::Builder::new().name("scheduler".into()).spawn(move || {
            let _guard = guard;
            state.run(&stopped);
        })?;
        Ok(Some(Self { project, stop, thread: Some(thread) }))
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Loop {
    fn run(mut self, stop: &Cancel) {
        let (mut last_beat, mut last_fault): (Option<Instant>, Option<String>) = (None, None);
        while !stop.is_cancelled() {
            match self.reload().and_then(|()| self.engine.tick(Moment::now(), &mut self.processes)) {
                Ok(tick) => {
                    narrate(self.console, &self.engine.project, &tick);
                    let interval = self.engine.project.alerts.heartbeat_every.map_or(HEARTBEAT, |period| period.0);
                    if last_beat.is_none_or(|last| last.elapsed() >= interval) {
                        self.courier.ask(Errand::Heartbeat);
                        last_beat = Some(Instant::now());
                    }
                    last_fault = None;
                    self.processes.wait(if tick.again { Duration::ZERO } else { TICK });
                }
                // A full disk, say. The tick changed nothing, and a later one does its work.
                Err(error) => {
                    if last_fault.replace(error.message.clone()).is_none_or(|last| last != error.message) {
                        self.console.note(format_args!("error: the scheduler can't go on for now: {error}"));
                    }
                    std::thread::sleep(PAUSE_AFTER_FAULT);
                    self.processes.wait(Duration::ZERO);
                }
            }
        }
        if let running @ 1.. = self.engine.history.in_phase(Phase::Running).map_or(0, |running| running.len()) {
            self.console.note(format_args!("Tasks that go on running: {running}. The next scheduler takes them over."));
        }
        self.courier.finish();
    }

    fn reload(&mut self) -> Result<()> {
        if !self.files.changed() {
            return Ok(());
        }
        let edited = Project::load(&self.engine.project.folder, read_sql);
        let files = edited.as_ref().map_or_else(|problems| problems.files.clone(), |project| project.files.clone());
        std::thread::sleep(SETTLE);
        if files.changed() {
            return Ok(());
        }
        let edited = edited.map_err(Error::from);
        match &edited {
            Ok(project) => {
                self.console.note(format_args!("The project has changed; version {} is running now", project.version))
            }
            Err(error) => self.console.note(format_args!("error: the edited project is not used: {error}")),
        }
        self.engine.reload(Some(edited), Moment::now())?;
        self.files = files;
        self.courier.ask(Errand::Settings(self.engine.project.alerts.clone()));
        *self.shared.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&self.engine.project);
        Ok(())
    }
}
