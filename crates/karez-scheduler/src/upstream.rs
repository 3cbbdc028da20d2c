//! Which instances an instance waits for, and which wait for it.

use std::collections::HashMap;
use std::rc::Rc;

use jiff::ToSpan;
use jiff::civil::Date;
use karez_core::Result;
use rusqlite::params;

use crate::{Edge, History, Instance, Moment, Project, Task, Workflow};

/// Looks at the graph of instances, and remembers what it has read.
pub struct Neighbours<'a> {
    project: &'a Project,
    history: &'a History,
    runs: HashMap<(String, Moment), Rc<[Instance]>>,
    ahead: HashMap<(usize, usize, bool, Moment), Vec<Moment>>,
}

/// A task at a scheduled time.
pub type Run<'a> = (&'a Task, Moment);

/// The runs of a workflow for a business date. A daily run keeps its time when the schedule is changed.
pub fn runs_for(history: &History, workflow: &Workflow, bizdate: Date) -> Result<Vec<Moment>> {
    let kept = if workflow.calendar.is_sub_daily() { None } else { history.daily_run(&workflow.name, bizdate)? };
    Ok(kept.map_or_else(|| workflow.calendar.runs_for(bizdate), |run| vec![run]))
}

/// The time under which the history keeps, or will keep, this run.
pub(crate) fn kept_time(history: &History, workflow: &Workflow, run: Moment) -> Result<Moment> {
    if workflow.calendar.is_sub_daily() {
        return Ok(run);
    }
    Ok(history.daily_run(&workflow.name, workflow.calendar.bizdate(run))?.unwrap_or(run))
}

impl<'a> Neighbours<'a> {
    pub fn new(project: &'a Project, history: &'a History) -> Self {
        Self { project, history, runs: HashMap::new(), ahead: HashMap::new() }
    }

    pub(crate) fn changed(&mut self, instance: &Instance) {
        self.runs.remove(&(instance.task.clone(), instance.scheduled));
    }

    fn run_of(&mut self, task: &str, scheduled: Moment) -> Result<Rc<[Instance]>> {
        let key = (task.to_owned(), scheduled);
        if let Some(run) = self.runs.get(&key) {
            return Ok(Rc::clone(run));
        }
        let run: Rc<[Instance]> = self.history.run_of(task, scheduled)?.into();
        self.runs.insert(key, Rc::clone(&run));
        Ok(run)
    }

    fn runs_behind(&self, task: &Task, edge: &Edge, scheduled: Moment) -> Result<Vec<Moment>> {
        let upstream = &self.project.tasks[edge.task];
        if upstream.workflow == task.workflow {
            return Ok(vec![scheduled]);
        }
        let runs = self.project.upstream_runs(task, edge, scheduled);
        runs.into_iter().map(|run| kept_time(self.history, self.project.workflow_of(upstream), run)).collect()
    }

    /// The reverse of [`Self::runs_behind`].
    fn runs_ahead(&mut self, next: &Task, edge: &Edge, instance: &Instance) -> Result<Vec<Moment>> {
        if self.project.tasks[edge.task].workflow == next.workflow {
            return Ok(vec![instance.scheduled]);
        }
        let key = (self.project.tasks[edge.task].workflow, next.workflow, edge.covering, instance.scheduled);
        if let Some(runs) = self.ahead.get(&key) {
            return Ok(runs.clone());
        }
        let mut runs = Vec::new();
        for bizdate in instance.bizdate.saturating_sub(1.day()).series(1.day()).take(4) {
            for run in runs_for(self.history, self.project.workflow_of(next), bizdate)? {
                runs.extend(self.runs_behind(next, edge, run)?.contains(&instance.scheduled).then_some(run));
            }
        }
        self.ahead.insert(key, runs.clone());
        Ok(runs)
    }

    /// Shows `found` each upstream instance, and returns the upstream runs that have none.
    pub fn upstream(&mut self, instance: &Instance, mut found: impl FnMut(&Instance)) -> Result<Vec<Run<'a>>> {
        let project = self.project;
        let Some(task) = project.task(&instance.task) else { return Ok(Vec::new()) };
        let mut absent = Vec::new();
        for edge in &task.upstream {
            let upstream = &project.tasks[edge.task];
            let mut runs = self.runs_behind(task, edge, instance.scheduled)?;
            while let Some(run) = runs.pop() {
                let instances = self.run_of(&upstream.name, run)?;
                absent.extend(instances.is_empty().then_some((upstream, run)));
                for other in instances.iter().filter(|other| edge.takes(upstream, other)) {
                    // A later listing makes up for a failed one only once its tables are done.
                    let later = other.covered_by.filter(|later| other.part.is_empty() && !runs.contains(later));
                    runs.extend(later.filter(|_| upstream.has_patterns()));
                    found(other);
                }
            }
        }
        let is_table = !instance.part.is_empty() && task.has_patterns();
        if is_table && let Some(listing) = self.history.find(&task.name, "", instance.scheduled)? {
            Some(listing).filter(|listing| listing.batch == instance.batch).iter().for_each(&mut found);
        }
        if task.after_previous {
            self.history.earlier(&task.name, &instance.part, instance.scheduled, 1)?.iter().for_each(&mut found);
        }
        Ok(absent)
    }

    /// The runs that wait for this instance directly, whether or not they exist, and its own next instance if that does.
    pub fn downstream(&mut self, instance: &Instance) -> Result<(Vec<Run<'a>>, Option<Instance>)> {
        let project = self.project;
        let Some(task) = project.task(&instance.task) else { return Ok((Vec::new(), None)) };
        let mut runs = Vec::new();
        for next in task.downstream.iter().map(|&next| &project.tasks[next]) {
            let leads_here = |edge: &&Edge| project.tasks[edge.task].name == task.name && edge.takes(task, instance);
            for edge in next.upstream.iter().filter(leads_here) {
                runs.extend(self.runs_ahead(next, edge, instance)?.into_iter().map(|run| (next, run)));
            }
        }
        let following = "task = ? AND part = ? AND scheduled > ? ORDER BY scheduled LIMIT 1";
        let values = params![task.name, instance.part, instance.scheduled];
        Ok((runs, if task.after_previous { self.history.select(following, values)?.pop() } else { None }))
    }
}
