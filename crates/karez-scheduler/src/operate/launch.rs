//! Run, rerun and backfill: each puts a set of instances into a new batch.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::ToSpan;
use jiff::civil::Date;
use karez_core::{Error, Result};

use super::{Operation, Request, Verb};
use crate::config::Action;
use crate::time::parse_time;
use crate::upstream::{kept_time, runs_for};
use crate::{Batch, BatchKind, Instance, Job, Moment, Neighbours, State, Stop, Task, Wait};

const MOST_DATES: usize = 3660;
const MOST_INSTANCES: usize = 200_000;

/// In the order in which they will run.
type Chosen = BTreeMap<(Moment, usize, String, String), Instance>;

impl<'a> Operation<'a> {
    pub(super) fn launch(&mut self) -> Result<()> {
        let kind = match self.request.action {
            Verb::Backfill => BatchKind::Backfill,
            Verb::Rerun => BatchKind::Rerun,
            _ => BatchKind::Run,
        };
        let command = Request { parallel: None, restart: false, ..self.request.clone() }.command();
        if kind == BatchKind::Backfill
            && !self.request.restart
            && let Some(batch) = self.unfinished(&command)?
        {
            self.plan.notes.push(format!("This goes on with backfill {}; --restart would start it again.", batch.id));
            return self.resume(batch);
        }
        let mut chosen = Chosen::new();
        for instance in if kind == BatchKind::Rerun { self.existing()? } else { self.requested()? } {
            if self.request.failed && instance.is_satisfied() {
                continue;
            }
            self.require_idle(&instance)?;
            self.choose(&mut chosen, instance)?;
        }
        if chosen.is_empty() && !self.request.failed {
            return Err(Error::invalid("the schedule has no run for these dates")
                .with_fix("a run's business date is the day before it; karez run --at TIME makes one at any time"));
        }
        let stale = self.follow(&mut chosen)?;
        self.guard_snapshots(&chosen)?;
        self.guard_additions(&chosen)?;
        let mut batch = Batch {
            kind,
            command,
            actor: self.caller.actor.to_owned(),
            created: self.caller.now,
            driver: self.caller.driver.map(str::to_owned),
            parallel: self.request.parallel.unwrap_or(1),
            descending: self.request.descending,
            ignore_upstream: self.request.ignore_upstream,
            params: self.request.params.clone(),
            admitting: kind == BatchKind::Backfill,
            ..Batch::default()
        };
        self.keep_order(&mut batch, chosen.values());
        self.history.save_batch(&mut batch)?;
        self.plan.batch = Some(batch.id);
        self.note_changed_code(&chosen)?;
        for instance in chosen.values_mut() {
            self.enlist(instance, &batch)?;
        }
        self.note_inputs(&chosen)?;
        if !stale.is_empty() {
            self.plan.notes.push(format!(
                "Instances downstream that will be marked stale: {}. --downstream runs them too.",
                stale.len()
            ));
        }
        stale.into_iter().try_for_each(|instance| self.history.save(&mut Instance { stale: true, ..instance }))
    }

    fn unfinished(&self, command: &str) -> Result<Option<Batch>> {
        let same = "SELECT body FROM batches WHERE body ->> 'command' = ? ORDER BY id DESC LIMIT 1";
        let Some(batch) = self.history.bodies::<Batch>(same, [command])?.pop() else { return Ok(None) };
        let left =
            self.history.number("SELECT count(*) FROM instances WHERE batch = ? AND phase != 'done'", [batch.id])?;
        Ok((left > 0 && !batch.cancelled).then_some(batch))
    }

    pub(super) fn resume(&mut self, mut batch: Batch) -> Result<()> {
        self.require_undriven(&batch)?;
        let mut instances = self.history.in_batch(batch.id)?;
        (batch.paused, batch.cancelled, batch.admitting) = (false, false, true);
        batch.driver = self.caller.driver.map(str::to_owned);
        batch.parallel = self.request.parallel.unwrap_or(batch.parallel);
        self.keep_order(&mut batch, instances.iter());
        self.history.save_batch(&mut batch)?;
        self.plan.batch = Some(batch.id);
        instances.retain(|instance| !instance.is_satisfied());
        let begun: HashSet<Date> =
            instances.iter().filter(|it| it.state == State::Running).map(|it| it.bizdate).collect();
        for mut instance in instances {
            let writes = self.writes(&instance)?;
            self.list(&instance, writes);
            if instance.state.is_trouble() {
                instance = instance.resumed(batch.id);
            }
            if instance.state != State::Running {
                instance.wait = (!begun.contains(&instance.bizdate)).then_some(Wait::Turn);
                self.history.save(&mut instance)?;
            }
        }
        Ok(())
    }

    fn require_undriven(&self, batch: &Batch) -> Result<()> {
        match batch.driver.as_deref().filter(|driver| self.history.home.is_present(driver)) {
            Some(_) => Err(Error::conflict(format!("{} is still running `{}`", batch.actor, batch.command))
                .with_fix("wait for it to end, or stop it")),
            None => Ok(()),
        }
    }

    fn require_idle(&self, instance: &Instance) -> Result<()> {
        if instance.state == State::Running {
            return Err(Error::conflict(format!("{} of {} is running", instance.name(), instance.bizdate))
                .with_fix("wait for it to end, or stop it with karez kill"));
        }
        match instance.batch.filter(|_| instance.state.is_pending() && instance.root_cause().is_none()) {
            Some(batch) => self.require_undriven(&self.history.batch(batch)?),
            None => Ok(()),
        }
    }

    fn choose(&self, chosen: &mut Chosen, instance: Instance) -> Result<()> {
        let Some(task) = self.project.task(&instance.task) else { return Ok(()) };
        if !(self.request.skip_exports && matches!(task.action, Action::Export(_))) {
            chosen.entry(key(task, &instance)).or_insert(instance);
        }
        if chosen.len() > MOST_INSTANCES {
            return Err(
                Error::invalid(format!("that is more than {MOST_INSTANCES} instances")).with_fix("ask for fewer dates")
            );
        }
        Ok(())
    }

    fn runs(&self, task: &Task) -> Result<Vec<Moment>> {
        let (workflow, now) = (self.project.workflow_of(task), self.caller.now);
        let calendar = &workflow.calendar;
        let yesterday = calendar.bizdate(now);
        let dates: Vec<Date> = match *self.request {
            Request { at: Some(ref at), .. } => {
                return Ok(vec![kept_time(
                    self.history,
                    workflow,
                    Moment(parse_time(at, &calendar.zone)?.timestamp()),
                )?]);
            }
            Request { action: Verb::Backfill, from, to, .. } => backfill_dates(from, to, yesterday)?,
            Request { bizdate: Some(date), .. } => vec![date],
            _ if calendar.is_sub_daily() => return Ok(calendar.latest(now).into_iter().collect()),
            _ if calendar.runs_for(yesterday).is_empty() => {
                Vec::from_iter(calendar.latest(now).map(|run| calendar.bizdate(run)))
            }
            _ => vec![yesterday],
        };
        let mut runs = Vec::new();
        for date in dates {
            runs.extend(
                runs_for(self.history, workflow, date)?
                    .into_iter()
                    .filter(|&run| !calendar.is_sub_daily() || run <= now),
            );
            if runs.len() > MOST_INSTANCES {
                break;
            }
        }
        Ok(runs)
    }

    /// A task's instances at one time: those that exist, and those that it starts with.
    fn whole_run(&self, task: &Task, run: Moment, only: Option<&str>) -> Result<Vec<Instance>> {
        let mut instances = self.history.run_of(&task.name, run)?;
        instances.retain(|instance| {
            only.map_or(instance.part.is_empty() || task.takes(&instance.part), |part| instance.part == part)
        });
        let mut parts = only.map_or_else(|| task.first_parts(), |part| vec![part.to_owned()]);
        parts.retain(|part| instances.iter().all(|instance| instance.part != *part));
        instances.extend(parts.into_iter().map(|part| Instance::new(self.project, task, part, run)));
        Ok(instances)
    }

    fn requested(&self) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for name in &self.request.names {
            let tasks = self.project.select(name)?;
            for run in self.runs(tasks[0])? {
                for task in &tasks {
                    instances.extend(self.whole_run(task, run, name.part())?);
                }
                if instances.len() > MOST_INSTANCES {
                    return Ok(instances);
                }
            }
        }
        Ok(instances)
    }

    /// Adds the descendants if they are wanted, and else returns those that will be out of date.
    fn follow(&self, chosen: &mut Chosen) -> Result<Vec<Instance>> {
        let mut neighbours = Neighbours::new(self.project, self.history);
        let mut next: Vec<Instance> = chosen.values().cloned().collect();
        let (mut seen_runs, mut stale) = (HashSet::new(), Vec::new());
        let mut seen: HashSet<_> = chosen.keys().cloned().collect();
        while let Some(instance) = next.pop() {
            let (runs, own) = neighbours.downstream(&instance)?;
            let mut found = Vec::from_iter(own);
            for (task, run) in runs.into_iter().filter(|(task, run)| seen_runs.insert((&task.name, *run))) {
                let due = run <= self.caller.now || instance.workflow() == self.project.workflow_of(task).name;
                let creates = self.request.downstream && self.request.action != Verb::Rerun && due;
                found.extend(self.whole_run(task, run, None)?.into_iter().filter(|other| other.id != 0 || creates));
            }
            for other in found {
                if self.project.task(&other.task).is_some_and(|task| seen.insert(key(task, &other))) {
                    next.push(other.clone());
                    if self.request.downstream {
                        self.choose(chosen, other)?;
                    } else if other.state == State::Succeeded && !other.stale {
                        stale.push(other);
                    }
                }
            }
        }
        Ok(stale)
    }

    fn guard_snapshots(&self, chosen: &Chosen) -> Result<()> {
        let mut judged = HashSet::new();
        for instance in chosen.values().filter(|_| !self.request.from_current_source) {
            let Some(task) = self.project.task(&instance.task) else { continue };
            let calendar = self.project.calendar_of(task);
            let superseded = match calendar.latest(self.caller.now) {
                Some(latest) if calendar.is_sub_daily() => instance.scheduled < latest,
                latest => instance.bizdate < calendar.bizdate(latest.unwrap_or(self.caller.now)),
            };
            if superseded && judged.insert((&instance.task, &instance.part)) && task.is_snapshot(&instance.part) {
                let (name, date) = (instance.name(), instance.bizdate);
                return Err(Error::invalid(format!("{name} has no date filter, so it would file today's rows under {date}"))
                    .with_fix("give it a where with a date parameter, leave it out, or add --from-current-source if you mean that"));
            }
        }
        Ok(())
    }

    /// Whether the instance's rows must not be added a second time.
    fn adds_once(&self, instance: &Instance) -> bool {
        !self.request.add_again && self.project.task(&instance.task).is_some_and(|task| task.adds_rows(&instance.part))
    }

    fn guard_additions(&self, chosen: &Chosen) -> Result<()> {
        for instance in chosen.values().filter(|instance| self.adds_once(instance)) {
            let has_schedule = self
                .project
                .task(&instance.task)
                .is_some_and(|task| self.project.calendar_of(task).schedule().is_some());
            let why = match instance.state {
                State::Running => "is running",
                State::Succeeded if !instance.marked => "has run",
                _ if has_schedule && instance.scheduled > self.caller.now => "will run again when it is due",
                _ => continue,
            };
            let (name, date) = (instance.name(), instance.bizdate);
            return Err(Error::invalid(format!("{name} of {date} {why}, and a second run would add its rows twice"))
                .with_fix("leave out what has succeeded with --failed, make it overwrite, or add --add-again if you mean that"));
        }
        Ok(())
    }

    /// Dates that depend on each other, or share a table, can't run in any order.
    fn keep_order<'i>(&mut self, batch: &mut Batch, instances: impl Iterator<Item = &'i Instance>) {
        let names: BTreeSet<(&str, &str)> =
            instances.map(|instance| (instance.task.as_str(), instance.part.as_str())).collect();
        let is_chosen = |task: usize| names.iter().any(|(name, _)| *name == self.project.tasks[task].name);
        for (task, part) in names.iter().filter_map(|(task, part)| Some((self.project.task(task)?, part))) {
            let name = &task.name;
            let reads_earlier = task.upstream.iter().any(|edge| edge.covering && is_chosen(edge.task));
            if batch.descending && (task.after_previous || reads_earlier) {
                batch.descending = false;
                self.plan.notes.push(format!("{name} depends on earlier dates, so the dates run in ascending order."));
            }
            if batch.parallel > 1 && (task.after_previous || task.is_scratch(part)) {
                batch.parallel = 1;
                let why = if task.after_previous {
                    "depends on its previous run"
                } else {
                    "replaces one table for every date"
                };
                self.plan.notes.push(format!("{name} {why}, so one date runs at a time."));
            }
        }
    }

    fn enlist(&mut self, instance: &mut Instance, batch: &Batch) -> Result<()> {
        let writes = self.writes(instance)?;
        self.list(instance, writes);
        if let Some(workflow) = self.project.task(&instance.task).map(|task| self.project.workflow_of(task))
            && !workflow.calendar.is_sub_daily()
        {
            self.history.keep_daily_run(&workflow.name, instance.bizdate, instance.scheduled)?;
        }
        if let Some(running) = &mut instance.running {
            running.stop = Some((Stop::Restart, self.caller.now));
            instance.batch = Some(batch.id);
        } else {
            let before = instance.before.take().unwrap_or_else(|| Box::new(instance.clone()));
            let wait = batch.admitting.then_some(Wait::Turn);
            let next =
                if self.adds_once(instance) { instance.resumed(batch.id) } else { instance.afresh(Some(batch.id)) };
            *instance = Instance { before: Some(before), wait, ..next };
        }
        self.history.save(instance)
    }

    pub(super) fn writes(&self, instance: &Instance) -> Result<String> {
        let Some(task) = self.project.task(&instance.task) else { return Ok(String::new()) };
        let parameters =
            task.parameters(instance.scheduled.zoned(self.project.zone_of(&task.name)), &self.request.params)?;
        let action = task.fill(&instance.part, &parameters)?;
        let table = match &action {
            Action::Sync(sync) => sync.to.clone().unwrap_or_default(),
            Action::Export(export) => return Ok(export.to.clone()),
            Action::Upload(upload) => upload.to.clone(),
            _ => return Ok(task.lineage.writes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        };
        Ok(action.partition().map_or(table.clone(), |partition| format!("{table}/{partition}")))
    }

    fn note_changed_code(&mut self, chosen: &Chosen) -> Result<()> {
        let Some(instance) = chosen.values().find(|instance| instance.id != 0) else { return Ok(()) };
        if let Some(Job { version, .. }) = self.history.attempts(instance.id)?.pop().and_then(|attempt| attempt.job)
            && version != self.project.version
        {
            let new = &self.project.version;
            self.plan.notes.push(format!(
                "The project has changed since the last attempt: this uses version {new}, not {version}."
            ));
        }
        Ok(())
    }

    /// Names the upstream instances outside the batch that have not succeeded, or don't exist.
    fn note_inputs(&mut self, chosen: &Chosen) -> Result<()> {
        let mut neighbours = Neighbours::new(self.project, self.history);
        let mut inputs: BTreeMap<(String, &str), BTreeSet<Date>> = BTreeMap::new();
        for instance in chosen.values() {
            let absent = neighbours.upstream(instance, |other| {
                if !other.is_satisfied() && other.batch != instance.batch && !self.request.ignore_upstream {
                    let fate = "has not succeeded, and holds back";
                    inputs.entry((other.name(), fate)).or_default().insert(instance.bizdate);
                }
            })?;
            for (task, _) in absent {
                inputs
                    .entry((task.name.clone(), "has no record, so its output may be missing for"))
                    .or_default()
                    .insert(instance.bizdate);
            }
        }
        for ((name, fate), dates) in inputs.into_iter().take(20) {
            let first = dates.first().map(Date::to_string).unwrap_or_default();
            let more = if dates.len() > 1 { format!(" and {} more", dates.len() - 1) } else { String::new() };
            self.plan.notes.push(format!("The upstream {name} {fate} {first}{more}."));
        }
        Ok(())
    }
}

fn key(task: &Task, instance: &Instance) -> (Moment, usize, String, String) {
    (instance.scheduled, task.rank, instance.task.clone(), instance.part.clone())
}

fn backfill_dates(from: Option<Date>, to: Option<Date>, yesterday: Date) -> Result<Vec<Date>> {
    let (from, to) = from.zip(to).ok_or_else(|| Error::invalid("karez backfill needs --from and --to"))?;
    let dates: Vec<Date> = from.series(1.day()).take_while(|date| *date <= to).take(MOST_DATES + 1).collect();
    match dates.len() {
        0 => Err(Error::invalid(format!("--from {from} is after --to {to}"))
            .with_fix("swap them; --descending runs the latest first")),
        _ if to > yesterday => Err(Error::invalid(format!("the business date {to} has not ended"))
            .with_fix(format!("the last one that has is {yesterday}"))),
        count if count > MOST_DATES => Err(Error::invalid(format!("a backfill takes at most {MOST_DATES} dates"))),
        _ => Ok(dates),
    }
}
