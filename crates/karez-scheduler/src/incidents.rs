//! Turns failures into alerts: one when a root cause first shows, and one when it is gone.

use std::collections::BTreeSet;
use std::time::Duration;

use karez_core::{Error, ErrorKind, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::alerts::{Alert, Event};
use crate::time::show_duration;
use crate::{History, Instance, Moment, Neighbours, Phase, Project, Workflow};

/// A replica may lag this long before people are told.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const PROJECT_CAUSE: &str = "project file";

/// A root cause that people have been told of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    pub cause: String,
    pub title: String,
    pub detail: String,
    pub opened: Moment,
}

pub(crate) struct Incidents<'a> {
    project: &'a Project,
    history: &'a History,
    now: Moment,
    /// Told of at the end of the tick, when it is known what they block.
    failures: Vec<Instance>,
    /// Causes that have lost an instance, and may have none left.
    eased: BTreeSet<String>,
}

/// Failures that have one cause share a name. All tables of a source that is down have one.
pub fn cause_of(project: &Project, instance: &Instance) -> String {
    let source = project.task(&instance.task).and_then(|task| task.action.source());
    match (instance.error.as_ref().map(|error| error.kind), source) {
        (Some(ErrorKind::Connection), Some(source)) => format!("source {source}"),
        (Some(ErrorKind::Storage), _) => "storage".to_owned(),
        // A refused login, say, reads the same for every table.
        (Some(ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::Database), Some(source)) => {
            format!("source {source}: {}", instance.message)
        }
        _ => instance.name(),
    }
}

impl<'a> Incidents<'a> {
    pub fn new(project: &'a Project, history: &'a History, now: Moment) -> Self {
        Self { project, history, now, failures: Vec::new(), eased: BTreeSet::new() }
    }

    fn post(&self, event: Event, cause: &str, title: String, text: String, instance: Option<i64>) -> Result<()> {
        if self.project.alerts.webhook_env.is_none() {
            return Ok(());
        }
        let base = self.project.alerts.link.as_deref().map(|link| link.trim_end_matches('/'));
        let link =
            base.map(|base| instance.map_or_else(|| format!("{base}/"), |id| format!("{base}/ui/instances/{id}")));
        let alert = Alert { event, cause: cause.to_owned(), title, text, link, at: self.now };
        self.history.execute("INSERT INTO outbox (body) VALUES (?)", [serde_json::to_string(&alert)?]).map(drop)
    }

    fn open(&self, event: Event, cause: &str, title: String, detail: String, instance: Option<i64>) -> Result<()> {
        let note = format!("incident {cause}");
        let known = self.history.note::<Incident>(&note)?;
        let opened = known.as_ref().map_or(self.now, |known| known.opened);
        self.history.set_note(
            &note,
            &Incident { cause: cause.to_owned(), title: title.clone(), detail: detail.clone(), opened },
        )?;
        known.map_or_else(|| self.post(event, cause, title, detail, instance), |_| Ok(()))
    }

    fn close(&self, cause: &str) -> Result<()> {
        let note = format!("incident {cause}");
        let Some(incident) = self.history.note::<Incident>(&note)? else { return Ok(()) };
        self.history.remove_note(&note)?;
        let text = format!("It lasted {}.", show_duration(self.now.since(incident.opened)));
        self.post(Event::Recovered, cause, format!("Recovered: {}", incident.title), text, None)
    }

    pub fn failed(&mut self, instance: &mut Instance) -> Result<()> {
        let cause = cause_of(self.project, instance);
        // A new cause is news, but the end of the old one is no recovery.
        if let Some(old) = instance.incident.replace(cause.clone()).filter(|old| *old != cause) {
            let others = "SELECT count(*) FROM instances WHERE incident = ? AND id != ?";
            if self.history.number(others, params![old, instance.id])? == 0 {
                self.history.remove_note(&format!("incident {old}"))?;
            }
        }
        self.failures.push(instance.clone());
        Ok(())
    }

    /// A success ends the task's part in the incidents of this and earlier runs.
    pub fn succeeded(&mut self, instance: &mut Instance, notices: &[String]) -> Result<()> {
        let earlier = "incident IS NOT NULL AND incident > '' AND +task = ? AND +part = ? AND +scheduled < ?";
        for mut earlier in self.history.select(earlier, params![instance.task, instance.part, instance.scheduled])? {
            self.eased.extend(earlier.incident.take());
            self.history.save(&mut earlier)?;
        }
        self.eased.extend(instance.incident.take());
        if notices.is_empty() {
            return Ok(());
        }
        self.post(
            Event::Notice,
            &instance.name(),
            format!("{} changed", instance.name()),
            notices.join("\n"),
            Some(instance.id),
        )
    }

    pub fn missed(&self, workflow: &Workflow, runs: &[Moment]) -> Result<()> {
        let (Some(&first), Some(&last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let (name, calendar) = (&workflow.name, &workflow.calendar);
        let text = format!(
            "The scheduler was down, and catchup leaves them out. To make them up: karez backfill {name} --from {} --to {}",
            calendar.bizdate(first),
            calendar.bizdate(last)
        );
        self.post(Event::Notice, name, format!("{name} missed {} of its runs", runs.len()), text, None)
    }

    pub fn project_file(&self, problem: Option<&Error>) -> Result<()> {
        let Some(problem) = problem else { return self.close(PROJECT_CAUSE) };
        let detail = format!("{problem}\nVersion {} keeps running.", self.project.version);
        self.open(Event::Failed, PROJECT_CAUSE, "The edited project can't be used".to_owned(), detail, None)
    }

    pub fn replica_behind(&self, source: &str, reason: &str, since: Moment) -> Result<()> {
        if self.now.since(since) < PATIENCE {
            return Ok(());
        }
        let detail = format!("{reason}. Its syncs have waited since {}.", since.show(&self.project.zone));
        self.open(Event::Late, &format!("replica {source}"), format!("The replica {source} is behind"), detail, None)
    }

    pub fn replica_caught_up(&self, source: &str) -> Result<()> {
        self.close(&format!("replica {source}"))
    }

    pub fn deadlines(&mut self) -> Result<()> {
        for mut instance in self.history.select("deadline IS NOT NULL AND deadline <= ?", [self.now])? {
            instance.late = true;
            let root = instance.root_cause().and_then(|root| self.history.instance(root.id).ok());
            // The alert on a failure has already named the deadlines that it puts at risk.
            if instance.incident.is_none() && root.is_none_or(|root| root.incident.is_none()) {
                let zone = self.project.zone_of(&instance.task);
                let (cause, deadline) = (format!("deadline {}", instance.task), instance.deadline.unwrap_or_default());
                let title = format!("{} is late for {}", instance.task, instance.bizdate);
                let (name, state) = (instance.name(), instance.state.name());
                let detail = format!(
                    "It was to be done by {}. {name} is {state}: {}",
                    deadline.show(zone),
                    instance.describe(zone)
                );
                self.open(Event::Late, &cause, title, detail, Some(instance.id))?;
                instance.incident = Some(cause);
            }
            self.history.save(&mut instance)?;
        }
        Ok(())
    }

    pub fn send(self) -> Result<()> {
        for instance in &self.failures {
            let cause = instance.incident.as_deref().unwrap_or_default();
            if self.history.note::<Incident>(&format!("incident {cause}"))?.is_none() {
                let title = format!("{} failed for {}", instance.name(), instance.bizdate);
                self.open(Event::Failed, cause, title, self.impact(instance)?, Some(instance.id))?;
            }
        }
        for cause in &self.eased {
            if self.history.number("SELECT count(*) FROM instances WHERE incident = ?", [cause])? == 0 {
                self.close(cause)?;
            }
        }
        Ok(())
    }

    fn impact(&self, root: &Instance) -> Result<String> {
        let mut lines = vec![root.error.as_ref().map_or_else(|| root.message.clone(), Error::to_string)];
        if root.error.as_ref().is_some_and(|error| matches!(error.kind, ErrorKind::Connection | ErrorKind::Storage)) {
            lines.push("Other tasks that fail for this cause won't be reported again.".to_owned());
        }
        let (mut neighbours, mut next) = (Neighbours::new(self.project, self.history), vec![root.clone()]);
        let (mut seen, mut at_risk) = (BTreeSet::new(), BTreeSet::new());
        while let Some(instance) = next.pop() {
            if let Some(deadline) = instance.deadline {
                at_risk.insert(format!(
                    "{} (due {})",
                    instance.task,
                    deadline.show(self.project.zone_of(&instance.task))
                ));
            }
            let (runs, mut waiting) =
                neighbours.downstream(&instance).map(|(runs, own)| (runs, Vec::from_iter(own)))?;
            for (task, run) in runs {
                waiting.extend(self.history.run_of(&task.name, run)?);
            }
            next.extend(waiting.into_iter().filter(|other| Phase::of(other) != Phase::Done && seen.insert(other.id)));
        }
        lines.extend((!seen.is_empty()).then(|| format!("Blocked tasks: {}.", seen.len())));
        lines.extend((!at_risk.is_empty()).then(|| format!("At risk: {}.", Vec::from_iter(at_risk).join(", "))));
        lines.push(format!("karez why {} --bizdate {}", root.name(), root.bizdate));
        Ok(lines.join("\n"))
    }
}
