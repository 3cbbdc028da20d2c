//! `karez status`.

use std::process::ExitCode;

use clap::Args;
use karez_core::{Error, Result};
use karez_scheduler::report::{self, show_counts};
use karez_scheduler::time::show_duration;
use karez_scheduler::{Moment, Project, Role};

use super::ProjectOptions;
use super::project::{observe, open, read_sql};
use crate::console::columns;
use crate::context::Context;

/// Of each list, so that the whole fits on a screen.
const SHOWN: usize = 8;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    project: ProjectOptions,
}

impl Status {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let folder = self.project.folder()?;
        // The history is worth showing even if the file is broken.
        let (project, problem) = match Project::load(&folder, read_sql) {
            Ok(project) => (project, None),
            Err(problems) => {
                (Project::from_text(&folder, "upkeep: 'off'", read_sql)?, Some(Error::from(problems).to_string()))
            }
        };
        // Without the real tasks, no attempt's end can be judged.
        let (engine, _) =
            if problem.is_some() { open(context, project, Role::Observer) } else { observe(context, project) }?;
        let mut status = report::status(&engine.project, &engine.history, Moment::now())?;
        status.healthy &= problem.is_none();
        status.project_problem = status.project_problem.or(problem);
        context.console.result(&status, || describe(&engine.project, &status));
        Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn section(text: &mut String, title: &str, lines: impl IntoIterator<Item = String>) {
    let lines: Vec<String> = lines.into_iter().collect();
    if !lines.is_empty() {
        *text += &format!("\n\n{title}");
        lines.iter().take(SHOWN).for_each(|line| *text += &format!("\n  {}", line.replace('\n', "\n    ")));
        text.extend(
            (lines.len() > SHOWN).then(|| format!("\n  and {} more; --json lists them all", lines.len() - SHOWN)),
        );
    }
}

fn describe(project: &Project, status: &report::Status) -> String {
    let zone = &project.zone;
    let mut text = match &status.server {
        Some(server) if server.alive => {
            format!(
                "The scheduler is running: process {}, project version {}, last seen {}",
                server.process,
                server.version,
                server.last_tick.show(zone)
            )
        }
        Some(server) => format!("The scheduler is not running. It was last seen {}", server.last_tick.show(zone)),
        None => "No scheduler has run this project; karez serve follows its schedules".to_owned(),
    };
    let rows = status.workflows.iter().zip(&project.workflows).map(|(workflow, defined)| {
        let next = workflow.next.map_or_else(|| "on request".to_owned(), |next| next.show(&defined.calendar.zone));
        let date = workflow.bizdate.map_or_else(|| "-".to_owned(), |date| date.to_string());
        [workflow.name.clone(), date, show_counts(&workflow.counts), next]
    });
    text += &format!("\n\n{}", columns(["WORKFLOW", "BUSINESS DATE", "LATEST RUN", "NEXT RUN"], rows));
    section(&mut text, "The project file can't be used", status.project_problem.clone());
    let overdue = status
        .workflows
        .iter()
        .filter_map(|workflow| Some(format!("{} was due at {}", workflow.name, workflow.overdue?.show(zone))));
    section(&mut text, "Overdue", overdue);
    let failures = status.failures.iter().map(|cause| {
        let first = &cause.instances[0];
        let others =
            if cause.instances.len() > 1 { format!(" and {} more", cause.instances.len() - 1) } else { String::new() };
        let blocked = if cause.blocked > 0 { format!(", blocking {}", cause.blocked) } else { String::new() };
        format!("{} for {}{others} {}{blocked}\n{}", first.name(), first.bizdate, first.state.name(), first.message)
    });
    section(&mut text, "Failures, by cause", failures);
    let deadlines = status.deadlines.iter().map(|due| {
        let outlook = match due.expected {
            _ if due.late => "LATE".to_owned(),
            Some(expected) => format!("expected at {}", expected.show(zone)),
            None => due.instance.describe(zone),
        };
        format!("{} for {} is due by {}: {outlook}", due.instance.task, due.instance.bizdate, due.deadline.show(zone))
    });
    section(&mut text, "Deadlines", deadlines);
    let running = status.running.iter().map(|instance| {
        format!(
            "{} for {}, for {}",
            instance.name(),
            instance.bizdate,
            show_duration(status.now.since(instance.started.unwrap_or(status.now)))
        )
    });
    section(&mut text, "Running", running);
    section(&mut text, "Held back", status.lagging.iter().map(|(reason, count)| format!("{count}: {reason}")));
    let freezes = status.freezes.iter().map(|freeze| {
        let date = freeze.bizdate.map(|date| format!(" for {date}")).unwrap_or_default();
        let until = freeze.until.map(|until| format!(" until {}", until.show(zone))).unwrap_or_default();
        format!(
            "{}{date}{until}{}, by {}: {}",
            freeze.selector,
            if freeze.skip { " (skipping)" } else { "" },
            freeze.actor,
            freeze.reason
        )
    });
    section(&mut text, "Frozen", freezes);
    let backfills = status.backfills.iter().map(|backfill| {
        let paused = if backfill.batch.paused { ", paused" } else { "" };
        format!(
            "{}: {} of {} done{paused}: {}",
            backfill.batch.id, backfill.done, backfill.total, backfill.batch.command
        )
    });
    section(&mut text, "Backfills", backfills);
    let undelivered = status.undelivered_alerts;
    section(&mut text, "Alerts", (undelivered > 0).then(|| format!("{undelivered} not yet accepted by the webhook")));
    text
}
