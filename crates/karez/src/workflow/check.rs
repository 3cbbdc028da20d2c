//! `karez check` and `karez render`. Neither touches a database or the history.

use std::process::ExitCode;

use clap::Args;
use karez_core::{Error, Result};
use karez_scheduler::alerts::{self, Alert, Event};
use karez_scheduler::config::editor_schema;
use karez_scheduler::time::parse_time;
use karez_scheduler::{Job, Moment, Project, Selector};
use karez_transfer::counted;
use serde_json::json;

use super::ProjectOptions;
use super::dates::assignment;
use super::project::read_sql;
use super::requests::When;
use crate::console::columns;
use crate::context::Context;

#[derive(Args)]
pub struct Check {
    /// List every task with what it waits for
    #[arg(long)]
    graph: bool,
    /// Send a trial message to the webhook, and a heartbeat
    #[arg(long)]
    alerts: bool,
    /// Print the JSON Schema of karez.yaml for editors, and check nothing
    #[arg(long, conflicts_with_all = ["graph", "alerts"])]
    schema: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

impl Check {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if self.schema {
            let schema = editor_schema();
            context.console.result(&schema, || format!("{schema:#}"));
            return Ok(ExitCode::SUCCESS);
        }
        let project = match Project::load(&self.project.folder()?, read_sql) {
            Ok(project) => project,
            Err(problems) => {
                problems.errors.iter().for_each(|error| context.console.note(format_args!("error: {error}")));
                context.console.result(&json!({ "valid": false, "errors": problems.errors }), String::new);
                return Ok(ExitCode::FAILURE);
            }
        };
        let unset = project.secrets.iter().filter_map(|name| alerts::variable(name).err());
        let warnings: Vec<String> =
            project.warnings.iter().cloned().chain(unset).map(|warning| warning.message).collect();
        warnings.iter().for_each(|warning| context.console.note(format_args!("warning: {warning}")));
        if self.alerts {
            try_alerts(&project)?;
        }
        let waits_for = |task: &karez_scheduler::Task| {
            let edges = task.upstream.iter().map(|edge| {
                let part = edge.part.as_ref().map(|part| format!(".{part}")).unwrap_or_default();
                let table = edge.table.as_ref().map(|table| format!(" ({table})")).unwrap_or_default();
                format!(
                    "{}{part}{table}{}",
                    project.tasks[edge.task].name,
                    if edge.covering { " covering the date" } else { "" }
                )
            });
            edges.chain(task.after_previous.then(|| "its previous run".to_owned())).collect::<Vec<_>>()
        };
        let tasks = project
            .tasks
            .iter()
            .map(|task| json!({ "name": task.name, "kind": task.action.kind(), "after": waits_for(task) }));
        let result = json!({ "valid": true, "version": project.version, "warnings": warnings, "tasks": tasks.collect::<Vec<_>>() });
        context.console.result(&result, || {
            let rows = project
                .tasks
                .iter()
                .map(|task| [task.name.clone(), task.action.kind().to_owned(), waits_for(task).join("\n")]);
            let graph = if self.graph { columns(["TASK", "KIND", "WAITS FOR"], rows) + "\n" } else { String::new() };
            // The last of each is karez's own upkeep.
            let (workflows, tasks) = (project.workflows.len() as u64 - 1, project.tasks.len() as u64 - 1);
            format!(
                "{graph}No faults in {} with {}; version {}",
                counted(workflows, "workflow"),
                counted(tasks, "task"),
                project.version
            )
        });
        Ok(ExitCode::SUCCESS)
    }
}

fn try_alerts(project: &Project) -> Result<()> {
    if project.alerts.webhook_env.is_none() && project.alerts.heartbeat_env.is_none() {
        return Err(Error::invalid("the project has no alerts").with_fix("add alerts: {webhook_env: NAME}"));
    }
    let (title, text) = ("A trial".to_owned(), "karez check --alerts sent this. Nothing is wrong.".to_owned());
    let alert = Alert {
        event: Event::Notice,
        cause: "trial".into(),
        title,
        text,
        link: project.alerts.link.clone(),
        at: Moment::now(),
    };
    alerts::send(&project.alerts, &alert)?;
    alerts::heartbeat(&project.alerts)
}

#[derive(Args)]
pub struct Render {
    /// WORKFLOW, WORKFLOW.TASK or WORKFLOW.TASK.TABLE
    name: Selector,
    #[command(flatten)]
    when: When,
    /// Give ${NAME} another value
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    #[command(flatten)]
    project: ProjectOptions,
}

impl Render {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let project = Project::load(&self.project.folder()?, read_sql)?;
        let (given, mut jobs) = (self.params.into_iter().collect(), Vec::new());
        for task in project.select(&self.name)? {
            let calendar = project.calendar_of(task);
            let scheduled = match &self.when.at {
                Some(time) => Moment(parse_time(time, &calendar.zone)?.timestamp()),
                None => calendar.first_run_for(self.when.bizdate.unwrap_or_else(|| calendar.bizdate(Moment::now()))),
            };
            for part in self.name.part().map_or_else(|| task.first_parts(), |part| vec![part.to_owned()]) {
                jobs.push(Job::preview(&project, task, &part, scheduled, &given)?);
            }
        }
        let describe = |job: &Job| {
            let mark = if job.action.kind() == "sql" { "--" } else { "#" };
            let scheduled = job.scheduled.show(project.zone_of(Selector::from(job.name.clone()).head()));
            let params =
                job.params.iter().map(|(name, value)| format!("{mark} ${{{name}}} = {}\n", value.replace('\n', " ")));
            format!(
                "{mark} {}: business date {}, scheduled {scheduled}\n{}{}",
                job.name,
                job.bizdate,
                params.collect::<String>(),
                job.action
            )
        };
        context.console.result(&jobs, || jobs.iter().map(describe).collect::<Vec<_>>().join("\n\n"));
        Ok(ExitCode::SUCCESS)
    }
}
