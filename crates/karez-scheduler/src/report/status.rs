use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::civil::Date;
use karez_core::Result;
use rusqlite::params;
use serde::Serialize;

use super::{Counts, Progress, count, progress, usual};
use crate::incidents::cause_of;
use crate::{Freeze, History, Incident, Instance, Moment, Neighbours, Phase, Project, ServerNote, State, Wait, alerts};

/// Older trouble is shown only while it blocks something newer, or its alert is open.
const RECENT: Duration = Duration::from_secs(7 * 86_400);

#[derive(Serialize)]
pub struct Status {
    pub now: Moment,
    /// Nothing has failed or is late.
    pub healthy: bool,
    pub server: Option<Server>,
    pub workflows: Vec<WorkflowStatus>,
    pub failures: Vec<Cause>,
    pub deadlines: Vec<DeadlineStatus>,
    pub running: Vec<Instance>,
    /// The instances that wait for a lagging replica, by what they say.
    pub lagging: BTreeMap<String, u64>,
    pub freezes: Vec<Freeze>,
    pub backfills: Vec<Progress>,
    /// Why the server doesn't use the edited project.
    pub project_problem: Option<String>,
    pub undelivered_alerts: usize,
}

#[derive(Serialize)]
pub struct Server {
    pub alive: bool,
    pub process: u32,
    pub last_tick: Moment,
    pub version: String,
}

#[derive(Serialize)]
pub struct WorkflowStatus {
    pub name: String,
    pub schedule: Option<String>,
    pub next: Option<Moment>,
    /// The scheduled time of its latest run, whose instances `counts` counts.
    pub latest: Option<Moment>,
    pub bizdate: Option<Date>,
    pub counts: Counts,
    /// A run that fell due since the scheduler stopped.
    pub overdue: Option<Moment>,
}

/// Instances that failed for one reason, the latest first.
#[derive(Serialize)]
pub struct Cause {
    pub cause: String,
    pub instances: Vec<Instance>,
    pub blocked: u64,
}

#[derive(Serialize)]
pub struct DeadlineStatus {
    pub instance: Instance,
    pub deadline: Moment,
    /// By the usual times of it and of what it waits for; none if it is blocked or has never run.
    pub expected: Option<Moment>,
    pub late: bool,
}

pub fn status(project: &Project, history: &History, now: Moment) -> Result<Status> {
    let history = &history.read()?;
    let server = history.note::<ServerNote>("server")?.map(|note| Server {
        alive: history.home.is_present(&note.presence),
        process: note.process,
        last_tick: note.tick,
        version: note.version,
    });
    let recent =
        |phase: &str| history.select("phase != 'done' AND phase = ? AND scheduled >= ?", params![phase, now - RECENT]);
    let (running, live, stuck) = (history.in_phase(Phase::Running)?, history.in_phase(Phase::Live)?, recent("stuck")?);
    let mut trouble = recent("trouble")?;
    trouble.extend(history.select("incident IS NOT NULL AND incident > '' AND +phase = 'trouble'", [])?);
    let unsettled = running.iter().chain(&live).chain(&stuck).chain(&trouble);
    let deadlines = deadlines(project, history, unsettled, now)?;
    let failures = failures(project, history, trouble, stuck.iter().chain(&live))?;

    let mut lagging = BTreeMap::new();
    for wait in
        live.iter().filter_map(|instance| instance.wait.as_ref()).filter(|wait| matches!(wait, Wait::Replica { .. }))
    {
        *lagging.entry(wait.describe(&project.zone)).or_default() += 1;
    }
    let stopped = server.as_ref().is_some_and(|server| !server.alive);
    let workflows = workflows(project, history, now, stopped)?;
    let open = "SELECT body FROM batches WHERE id IN (SELECT id FROM batches WHERE admitting)";
    let project_problem = history.note::<Incident>("incident project file")?.map(|incident| incident.detail);
    Ok(Status {
        now,
        healthy: failures.is_empty()
            && project_problem.is_none()
            && deadlines.iter().all(|deadline| !deadline.late)
            && workflows.iter().all(|workflow| workflow.overdue.is_none()),
        server,
        workflows,
        failures,
        deadlines,
        running,
        lagging,
        freezes: history.freezes()?.into_iter().filter(|freeze| freeze.until.is_none_or(|until| until > now)).collect(),
        backfills: history
            .bodies(open, [])?
            .into_iter()
            .map(|batch| progress(history, batch))
            .collect::<Result<_>>()?,
        project_problem,
        undelivered_alerts: alerts::outbox(history)?.len(),
    })
}

fn workflows(project: &Project, history: &History, now: Moment, stopped: bool) -> Result<Vec<WorkflowStatus>> {
    let mut statuses = Vec::new();
    for (position, workflow) in project.workflows.iter().enumerate() {
        let tasks = || project.tasks.iter().filter(|task| task.workflow == position);
        let calendar = &workflow.calendar;
        // A run that was started by hand ahead of its time counts from the start of its day.
        let horizon = calendar.end_of(calendar.bizdate(now).tomorrow().unwrap_or(Date::MAX));
        let mut latest = None;
        for task in tasks() {
            let last = "SELECT max(scheduled) FROM instances WHERE task = ? AND scheduled < ?";
            latest = latest.max(
                history.rows(last, params![task.name, horizon], |row| row.get::<_, Option<Moment>>(0))?.pop().flatten(),
            );
        }
        let mut counts = Counts::new();
        for task in tasks() {
            for (state, count) in count(history, "task = ? AND scheduled = ?", params![task.name, latest])? {
                *counts.entry(state).or_default() += count;
            }
        }
        let planned = history.note::<(Moment, String)>(&format!("planned {}", workflow.name))?.filter(|_| stopped);
        let due = planned.and_then(|(planned, _)| calendar.next(latest.map_or(planned, |latest| latest.max(planned))));
        statuses.push(WorkflowStatus {
            name: workflow.name.clone(),
            schedule: calendar.schedule().map(str::to_owned),
            next: calendar.next(now),
            latest,
            bizdate: latest.map(|run| calendar.bizdate(run)),
            counts,
            overdue: due.filter(|&due| due < now),
        });
    }
    Ok(statuses)
}

fn failures<'a>(
    project: &Project,
    history: &History,
    trouble: Vec<Instance>,
    waiting: impl Iterator<Item = &'a Instance>,
) -> Result<Vec<Cause>> {
    let mut blocked: HashMap<i64, u64> = HashMap::new();
    for root in waiting.filter_map(Instance::root_cause) {
        *blocked.entry(root.id).or_default() += 1;
    }
    let mut roots: BTreeMap<i64, Instance> = trouble.into_iter().map(|instance| (instance.id, instance)).collect();
    for &id in blocked.keys() {
        if !roots.contains_key(&id)
            && let Ok(root) = history.instance(id)
            && Phase::of(&root) == Phase::Trouble
        {
            roots.insert(id, root);
        }
    }
    let mut causes: BTreeMap<String, Cause> = BTreeMap::new();
    for instance in roots.into_values() {
        let blocks = blocked.get(&instance.id).copied().unwrap_or(0);
        let cause = match (instance.state, project.task(&instance.task)) {
            (_, None) if blocks == 0 => continue,
            // The next run will make up for it.
            (State::Missed, Some(task)) if blocks == 0 && task.is_cumulative(&instance.part) => continue,
            (State::Missed, _) => format!("missed {}", instance.workflow()),
            _ => cause_of(project, &instance),
        };
        let group = causes.entry(cause.clone()).or_insert(Cause { cause, instances: Vec::new(), blocked: 0 });
        group.blocked += blocks;
        group.instances.push(instance);
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    causes.iter_mut().for_each(|cause| cause.instances.sort_by_key(|instance| std::cmp::Reverse(instance.scheduled)));
    causes.sort_by_key(|cause| std::cmp::Reverse((cause.blocked, cause.instances[0].scheduled)));
    Ok(causes)
}

/// One for each run of a task: that of its table which will finish last.
fn deadlines<'a>(
    project: &Project,
    history: &History,
    unsettled: impl Iterator<Item = &'a Instance>,
    now: Moment,
) -> Result<Vec<DeadlineStatus>> {
    let mut forecast = Forecast { history, neighbours: Neighbours::new(project, history), known: HashMap::new(), now };
    let mut found: BTreeMap<(Moment, &str), DeadlineStatus> = BTreeMap::new();
    for (instance, deadline) in unsettled.filter_map(|instance| Some((instance, instance.deadline?))) {
        let expected = forecast.finish(instance)?;
        let key = (deadline, instance.task.as_str());
        if found
            .get(&key)
            .is_none_or(|known| known.expected.is_some_and(|known| expected.is_none_or(|ours| ours > known)))
        {
            found.insert(key, DeadlineStatus { instance: instance.clone(), deadline, expected, late: deadline <= now });
        }
    }
    Ok(found.into_values().collect())
}

struct Forecast<'a> {
    history: &'a History,
    neighbours: Neighbours<'a>,
    known: HashMap<i64, Option<Moment>>,
    now: Moment,
}

impl Forecast<'_> {
    fn finish(&mut self, instance: &Instance) -> Result<Option<Moment>> {
        if let Some(&known) = self.known.get(&instance.id) {
            return Ok(known);
        }
        self.known.insert(instance.id, None);
        let Some(usual) = usual(self.history, instance)?.filter(|_| instance.root_cause().is_none()) else {
            return Ok(None);
        };
        let mut start = Some(match (&instance.wait, instance.state) {
            (Some(Wait::Time { at, .. } | Wait::Retry { at }), _) => *at,
            (_, State::Running) => instance.started.unwrap_or(self.now),
            _ => self.now,
        });
        let mut awaited = Vec::new();
        self.neighbours.upstream(instance, |other| awaited.extend((!other.is_satisfied()).then(|| other.clone())))?;
        for other in awaited {
            start = start.zip(self.finish(&other)?).map(|(ours, theirs)| ours.max(theirs));
        }
        let finish = start.map(|start| self.now.max(start + Duration::from_millis(usual.millis)));
        self.known.insert(instance.id, finish);
        Ok(finish)
    }
}
