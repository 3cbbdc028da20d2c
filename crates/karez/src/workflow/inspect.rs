//! `karez why` and `karez logs`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;

use clap::Args;
use karez_core::{Error, Result};
use karez_scheduler::report::blocking_path;
use karez_scheduler::{Engine, Instance, Moment, Selector, State, find_instances, no_instance};
use serde_json::json;

use super::ProjectOptions;
use super::drive::TICK;
use super::requests::When;
use crate::context::Context;

const MOST_PATHS: usize = 10;

#[derive(Args)]
pub struct Why {
    /// WORKFLOW, WORKFLOW.TASK or WORKFLOW.TASK.TABLE
    name: Selector,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    project: ProjectOptions,
}

impl Why {
    /// At least one, with those that most need attention first, and then the latest.
    fn instances(&self, engine: &Engine) -> Result<Vec<Instance>> {
        let mut found =
            find_instances(&engine.project, &engine.history, &self.name, self.when.bizdate, self.when.at.as_deref())?;
        if found.is_empty() {
            return Err(no_instance(&engine.project, &self.name, self.when.bizdate, Moment::now()));
        }
        found.sort_by_key(|instance| {
            (instance.is_satisfied(), instance.state, instance.listed, std::cmp::Reverse(instance.scheduled))
        });
        Ok(found)
    }

    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (engine, _) = self.project.observe(context)?;
        let mut instances = self.instances(&engine)?;
        instances.truncate(instances.iter().filter(|instance| !instance.is_satisfied()).count().max(1));
        let paths = instances.into_iter().map(|instance| blocking_path(&engine.project, &engine.history, instance));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let has_server = engine.has_server()?;
        let describe = |path: &Vec<Instance>| {
            let lines = path.iter().enumerate().map(|(depth, instance)| {
                let zone = engine.project.zone_of(&instance.task);
                let detail = match &instance.error {
                    _ if depth + 1 < path.len() => String::new(),
                    Some(error) if instance.state == State::Failed => format!(": {error}"),
                    _ => Some(instance.describe(zone))
                        .filter(|text| !text.is_empty())
                        .map(|text| format!(": {text}"))
                        .unwrap_or_default(),
                };
                let (lead, stale) =
                    (if depth == 0 { "" } else { "  waits for " }, if instance.stale { " (stale)" } else { "" });
                let (name, date, time) = (instance.name(), instance.bizdate, instance.scheduled.show(zone));
                format!(
                    "{lead}{name} (business date {date}, scheduled {time}) {}{stale}{detail}",
                    instance.state.name()
                )
            });
            let idle =
                !has_server && path.last().is_some_and(|last| last.state.is_pending() && last.root_cause().is_none());
            lines.chain(idle.then(|| "  no scheduler is running".to_owned())).collect::<Vec<_>>().join("\n")
        };
        let more = (paths.len() > MOST_PATHS)
            .then(|| format!("and {} more; name one task, or use --json", paths.len() - MOST_PATHS));
        context.console.result(&json!({ "paths": paths }), || {
            paths.iter().take(MOST_PATHS).map(describe).chain(more).collect::<Vec<_>>().join("\n\n")
        });
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Logs {
    /// Keep printing until the instance has ended, through its retries
    #[arg(long, short)]
    follow: bool,
    /// Which attempt, counted from 1 [default: the last]
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    attempt: Option<std::num::NonZeroUsize>,
    #[command(flatten)]
    which: Why,
}

impl Logs {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (mut engine, mut processes) = self.which.project.observe(context)?;
        let mut instances = self.which.instances(&engine)?;
        let mut instance = instances.remove(0);
        if instances.iter().any(|other| !other.listed) {
            let time = instance.scheduled.show(engine.project.zone_of(&instance.task));
            context
                .console
                .note(format_args!("note: the name takes several instances; this is {} at {time}", instance.name()));
        }
        let count = engine.history.attempts(instance.id)?.len();
        let mut next = self.attempt.map_or(count.saturating_sub(1), |attempt| attempt.get() - 1);
        if next >= count && !self.follow {
            let state = instance.describe(engine.project.zone_of(&instance.task));
            return Err(Error::not_found(format!("{} has had {count} attempts: {state}", instance.name())));
        }
        let (mut open, mut kept): (Option<(i64, File)>, _) = (None, Vec::new());
        loop {
            let attempts = engine.history.attempts(instance.id)?;
            if let Some(attempt) = attempts.get(next) {
                open = open
                    .filter(|(id, _)| *id == attempt.id)
                    .or_else(|| Some((attempt.id, File::open(engine.history.home.log(attempt.id)).ok()?)));
                open.as_mut().map(|(_, file)| file.read_to_end(&mut kept)).transpose()?;
                if !context.console.json && std::io::stdout().write_all(&std::mem::take(&mut kept)).is_err() {
                    return Ok(ExitCode::SUCCESS);
                }
                next += usize::from(attempt.finished.is_some());
            }
            let goes_on =
                instance.state == State::Running || (instance.state.is_pending() && instance.root_cause().is_none());
            if !self.follow || !(goes_on || next < attempts.len()) {
                break;
            }
            processes.wait(TICK);
            engine.tick(Moment::now(), &mut processes)?;
            instance = engine.history.instance(instance.id)?;
        }
        context.console.result(&json!({ "instance": instance, "log": String::from_utf8_lossy(&kept) }), String::new);
        if instance.state.is_trouble() {
            context.console.note(format_args!("{} {}: {}", instance.name(), instance.state.name(), instance.message));
        }
        Ok(ExitCode::SUCCESS)
    }
}
