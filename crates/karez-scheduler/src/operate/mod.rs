//! Carries out people's requests. A preview is the same work in a transaction that is rolled back.

mod launch;
mod request;

use jiff::civil::Date;
use karez_core::{Error, Result};
use rusqlite::params;

pub use self::request::{Plan, Planned, Request, Verb};
use crate::incidents::Incidents;
use crate::time::{parse_duration, parse_time};
use crate::{AuditEntry, Freeze, History, Instance, Moment, Phase, Project, Selector, State, Stop};

/// Who asks, and when.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub actor: &'a str,
    /// The engine that will run what is started. Without one, the server does.
    pub driver: Option<&'a str>,
    pub now: Moment,
}

struct Operation<'a> {
    project: &'a Project,
    history: &'a History,
    request: &'a Request,
    caller: Caller<'a>,
    plan: Plan,
}

pub fn operate(project: &Project, history: &History, request: &Request, caller: Caller) -> Result<Plan> {
    request.validate()?;
    let transaction = history.write()?;
    let plan = Plan { command: request.command(), ..Plan::default() };
    let mut operation = Operation { project, history: &transaction, request, caller, plan };
    match request.action {
        Verb::Run | Verb::Rerun | Verb::Backfill => operation.launch(),
        Verb::Resume => operation.resume(transaction.batch(request.batch.unwrap_or_default())?),
        Verb::Pause | Verb::Cancel => operation.halt(),
        Verb::Kill => operation.kill(),
        Verb::MarkSuccess => operation.mark_success(),
        Verb::Freeze | Verb::Unfreeze => operation.freeze(),
    }?;
    let mut plan = operation.plan;
    if request.dry_run {
        plan.batch = None;
        return Ok(plan);
    }
    let (actor, command) = (caller.actor.to_owned(), plan.command.clone());
    transaction.record(&AuditEntry { at: caller.now, actor, command, instances: plan.instances.len() })?;
    transaction.unstick()?;
    transaction.commit()?;
    Ok(plan)
}

/// The instances that a name takes: those of a business date, those of one time, or else the latest.
pub fn find_instances(
    project: &Project,
    history: &History,
    name: &Selector,
    bizdate: Option<Date>,
    at: Option<&str>,
) -> Result<Vec<Instance>> {
    let mut found = Vec::new();
    for task in project.select(name)? {
        found.extend(match (bizdate, at, name.part()) {
            (Some(date), ..) => {
                history.select("bizdate = ? AND task = ? ORDER BY scheduled, part", [&date.to_string(), &task.name])
            }
            (_, Some(at), _) => {
                history.run_of(&task.name, Moment(parse_time(at, project.zone_of(&task.name))?.timestamp()))
            }
            (.., Some(part)) => {
                history.select("task = ? AND part = ? ORDER BY scheduled DESC LIMIT 1", [&task.name, part])
            }
            _ => history.select(
                "task = ?1 AND scheduled = (SELECT max(scheduled) FROM instances WHERE task = ?1) ORDER BY part",
                [&task.name],
            ),
        }?);
    }
    found.retain(|instance| name.takes(instance));
    Ok(found)
}

/// Says that a name has no instance, and when it will.
pub fn no_instance(project: &Project, name: &Selector, bizdate: Option<Date>, now: Moment) -> Error {
    let calendar = project.select(name).ok().map(|tasks| project.calendar_of(tasks[0]));
    let next = calendar
        .and_then(|calendar| Some(format!("; its next run is due at {}", calendar.next(now)?.show(&calendar.zone))));
    let date = bizdate.map(|date| format!(" for the business date {date}")).unwrap_or_default();
    Error::not_found(format!("{name} has no instance{date}{}", next.unwrap_or_default()))
        .with_fix(format!("start one with karez run {name}"))
}

impl Operation<'_> {
    /// At least one for each name.
    fn existing(&self) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for name in &self.request.names {
            let found =
                find_instances(self.project, self.history, name, self.request.bizdate, self.request.at.as_deref())?;
            if found.is_empty() {
                return Err(no_instance(self.project, name, self.request.bizdate, self.caller.now));
            }
            instances.extend(found);
        }
        instances.sort_by_key(|instance| instance.id);
        instances.dedup_by_key(|instance| instance.id);
        Ok(instances)
    }

    fn list(&mut self, instance: &Instance, writes: String) {
        let (name, was) = (instance.name(), (instance.id != 0).then_some(instance.state));
        self.plan.instances.push(Planned {
            name,
            bizdate: instance.bizdate,
            scheduled: instance.scheduled,
            was,
            writes,
        });
    }

    fn stop(&mut self, mut instance: Instance) -> Result<()> {
        self.list(&instance, String::new());
        let by = self.caller.actor.to_owned();
        match &mut instance.running {
            Some(running) => {
                let since = running.stop.take().map_or(self.caller.now, |(_, since)| since);
                running.stop = Some((Stop::Kill { by }, since));
            }
            None => instance.end(State::Killed, self.caller.now, format_args!("killed by {by} before it started")),
        }
        self.history.save(&mut instance)
    }

    fn kill(&mut self) -> Result<()> {
        let mut instances = self.existing()?;
        if self.request.bizdate.is_none() && self.request.at.is_none() {
            instances = [self.history.in_phase(Phase::Running)?, self.history.in_phase(Phase::Live)?].concat();
            instances.retain(|instance| self.request.names.iter().any(|name| name.takes(instance)));
        }
        instances.retain(|instance| instance.state == State::Running || instance.state.is_pending());
        if instances.is_empty() {
            return Err(Error::not_found("nothing of that name is running or waiting"));
        }
        instances.into_iter().try_for_each(|instance| self.stop(instance))
    }

    fn mark_success(&mut self) -> Result<()> {
        let mut incidents = Incidents::new(self.project, self.history, self.caller.now);
        let reason = self.request.reason.as_deref().unwrap_or_default();
        for mut instance in self.existing()?.into_iter().filter(|instance| !instance.is_satisfied()) {
            if instance.state == State::Running {
                return Err(Error::conflict(format!("{} is running", instance.name())).with_fix("kill it first"));
            }
            self.list(&instance, String::new());
            let writes = self.writes(&instance)?;
            if !writes.is_empty() && self.plan.notes.len() < 10 {
                self.plan
                    .notes
                    .push(format!("{} has not written {writes}, and marking it writes nothing", instance.name()));
            }
            instance.end(State::Succeeded, self.caller.now, format_args!("marked by {}: {reason}", self.caller.actor));
            (instance.marked, instance.error) = (true, None);
            incidents.succeeded(&mut instance, &[])?;
            self.history.save(&mut instance)?;
        }
        if self.plan.instances.is_empty() {
            return Err(Error::invalid("it has succeeded already"));
        }
        incidents.send()
    }

    fn freeze(&mut self) -> Result<()> {
        let Request { names, bizdate, skip, .. } = self.request;
        let mut freezes = self.history.freezes()?;
        let until = self.request.until.as_deref().map(|until| match parse_duration(until) {
            Ok(duration) => Ok(self.caller.now + duration),
            Err(_) => parse_time(until, &self.project.zone).map(|time| Moment(time.timestamp())),
        });
        let until = until.transpose()?;
        if until.is_some_and(|until| until <= self.caller.now) {
            return Err(Error::invalid("--until is in the past"));
        }
        let pending = [Phase::Live, Phase::Stuck, Phase::Queued].map(|phase| self.history.in_phase(phase));
        let pending = pending.into_iter().collect::<Result<Vec<_>>>()?.concat();
        for name in names {
            let reason = self.request.reason.clone().unwrap_or_default();
            let actor = self.caller.actor.to_owned();
            let freeze = Freeze { selector: name.clone(), bizdate: *bizdate, until, skip: *skip, reason, actor };
            pending
                .iter()
                .filter(|instance| freeze.holds(instance))
                .for_each(|instance| self.list(instance, String::new()));
            let thawing = self.request.action == Verb::Unfreeze;
            let same = |other: &mut Freeze| {
                other.selector == *name && (other.bizdate == *bizdate || (thawing && bizdate.is_none()))
            };
            let removed = freezes.extract_if(.., same).count();
            if !thawing {
                self.project.select(name)?;
                freezes.push(freeze);
            } else if removed == 0 {
                return Err(
                    Error::not_found(format!("{name} is not frozen")).with_fix("karez status lists the freezes")
                );
            }
        }
        self.history.set_note("freezes", &freezes)
    }

    /// Pauses a batch, or cancels it: what it hasn't started goes back to what it was.
    fn halt(&mut self) -> Result<()> {
        let mut batch = self.history.batch(self.request.batch.unwrap_or_default())?;
        if self.request.action == Verb::Pause {
            batch.paused = true;
            self.plan.notes.push("What is running will finish; nothing more will start.".to_owned());
            return self.history.save_batch(&mut batch);
        }
        (batch.cancelled, batch.admitting) = (true, false);
        let instances = self.history.in_batch(batch.id)?;
        let begun: Vec<Date> =
            instances.iter().filter(|instance| instance.tries > 0).map(|instance| instance.bizdate).collect();
        for instance in
            instances.into_iter().filter(|instance| instance.state == State::Running || instance.state.is_pending())
        {
            let Some(mut before) = instance.before.clone() else {
                self.stop(instance)?;
                continue;
            };
            self.list(&instance, String::new());
            if before.id == 0 {
                self.history.execute("DELETE FROM instances WHERE id = ?", params![instance.id])?;
            } else {
                let has_upstream = self.project.task(&before.task).is_some_and(|task| !task.upstream.is_empty());
                before.stale |= before.state == State::Succeeded && has_upstream && begun.contains(&before.bizdate);
                self.history.save(&mut before)?;
            }
        }
        self.history.save_batch(&mut batch)
    }
}
