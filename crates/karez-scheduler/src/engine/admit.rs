//! Decides what may start, and records why the rest waits.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;

use jiff::civil::Date;
use karez_core::Result;
use rusqlite::params;

use super::settle::Hold;
use super::{Driver, Pass};
use crate::config::Reconcile;
use crate::{
    Attempt, Batch, BatchKind, Freeze, Instance, Job, Moment, Neighbours, Outcome, Phase, Running, State, Task, Wait,
};

/// What is in use, or promised to an instance further up the queue.
struct Usage<'a> {
    holders: Vec<(&'a Task, Instance, usize)>,
    /// Running instances of tasks that have left the project.
    strays: usize,
    backfills: usize,
    /// Sources that an instance further up the queue waits for.
    wanted: HashSet<&'a str>,
}

/// The runs of a workflow that follow one another: the schedule's, a run's, or those of one date of a backfill.
type Lane = (String, Option<i64>, Option<Date>);

impl<'a> Pass<'a> {
    pub(super) fn admit(&mut self, running: Vec<Instance>) -> Result<()> {
        let freezes = self.freezes()?;
        self.open_dates()?;
        let mut queue = Vec::new();
        let mut drivers = HashMap::new();
        for mut instance in self.history.in_phase(Phase::Live)? {
            let driver = match drivers.get(&instance.batch) {
                Some(&driver) => driver,
                None => self.driver(instance.batch)?,
            };
            drivers.insert(instance.batch, driver);
            let task =
                self.project.task(&instance.task).filter(|task| instance.part.is_empty() || task.takes(&instance.part));
            match (task, driver) {
                (_, Driver::Nobody) | (None, Driver::Another) => {}
                (Some(task), _) => queue.push((self.is_backfill(&instance)?, task, instance, driver)),
                // A command may have made it from a newer file than this engine has read.
                (None, Driver::Me) if self.project.files.changed() => {}
                (None, Driver::Me) => self.skip(&mut instance, "it is no longer in the project")?,
            }
        }
        queue.sort_by_key(|(backfill, task, instance, _)| (*backfill, instance.scheduled, task.rank, instance.id));

        let mut moving: HashSet<i64> = running.iter().map(|instance| instance.id).collect();
        moving.extend(queue.iter().map(|(_, _, instance, _)| instance.id));
        let mut lanes: HashMap<Lane, Moment> = HashMap::new();
        let mut usage = Usage { holders: Vec::new(), strays: 0, backfills: 0, wanted: HashSet::new() };
        for instance in running {
            let backfill = self.is_backfill(&instance)?;
            lanes.entry(lane(&instance, backfill)).or_insert(instance.scheduled);
            usage.backfills += usize::from(backfill);
            let connections = instance.running.as_ref().map_or(0, |running| running.connections);
            match self.project.task(&instance.task) {
                Some(task) => usage.holders.push((task, instance, connections)),
                None => usage.strays += 1,
            }
        }
        let holds: Vec<Hold> = self.history.notes("hold")?;
        let mut neighbours = Neighbours::new(self.project, self.history);
        for (backfill, task, mut instance, driver) in queue {
            let freeze = freezes.iter().find(|freeze| freeze.holds(&instance));
            let mut wait = self.precondition(&instance, freeze, &moving, &mut neighbours)?;
            if wait.as_ref().is_none_or(|wait| !wait.is_stuck()) && !self.project.workflow_of(task).overlap {
                let first = *lanes.entry(lane(&instance, backfill)).or_insert(instance.scheduled);
                wait = wait.or((first < instance.scheduled).then_some(Wait::EarlierRun { scheduled: first }));
            }
            let ready = wait.is_none();
            if let Some(freeze) = freeze.filter(|_| ready) {
                if driver == Driver::Me {
                    self.skip(&mut instance, &format!("skipped by {}: {}", freeze.actor, freeze.reason))?;
                }
                continue;
            }
            let connections = self.connections(task, &instance);
            wait = wait.or_else(|| self.shortage(task, &instance, backfill, connections, &holds, &mut usage));
            if wait.is_none() {
                usage.backfills += usize::from(backfill);
                usage.holders.push((task, instance.clone(), connections));
            }
            if driver == Driver::Another {
                continue;
            }
            let newly_ready = ready && instance.ready.is_none();
            instance.ready = instance.ready.or(ready.then_some(self.now));
            let Some(wait) = wait else {
                self.start(task, instance, connections)?;
                continue;
            };
            let orphaned =
                matches!(&wait, Wait::Upstream(other) if !moving.contains(&other.id) && !self.is_queued(other.id));
            self.tick.busy |= !wait.is_stuck() && !orphaned;
            let stuck = wait.is_stuck();
            if stuck || orphaned {
                moving.remove(&instance.id);
                self.tick.again |= instance.wait.as_ref() != Some(&wait);
            }
            if stuck || newly_ready || instance.wait.as_ref() != Some(&wait) {
                let noteworthy = match &wait {
                    Wait::Replica { .. } => !matches!(instance.wait, Some(Wait::Replica { .. })),
                    Wait::Upstream(other) => self.history.instance(other.id)?.batch != instance.batch,
                    _ => false,
                };
                instance.wait = Some(wait);
                self.history.save(&mut instance)?;
                self.tick.held.extend(noteworthy.then(|| instance.clone()));
                if stuck {
                    neighbours.changed(&instance);
                }
            }
        }
        Ok(())
    }

    fn is_backfill(&mut self, instance: &Instance) -> Result<bool> {
        Ok(self.batch(instance.batch)?.is_some_and(|batch| batch.kind == BatchKind::Backfill))
    }

    /// Whether a backfill that someone runs has yet to reach it.
    fn is_queued(&mut self, id: i64) -> bool {
        let queued = self.history.instance(id).ok().filter(|instance| instance.wait == Some(Wait::Turn));
        queued.is_some_and(|instance| {
            self.driver(instance.batch).is_ok_and(|driver| driver != Driver::Nobody)
                && self.batch(instance.batch).is_ok_and(|batch| batch.is_some_and(|batch| !batch.paused))
        })
    }

    fn freezes(&self) -> Result<Vec<Freeze>> {
        let mut freezes = self.history.freezes()?;
        if freezes.extract_if(.., |freeze| freeze.until.is_some_and(|until| until <= self.now)).count() > 0 {
            self.history.set_note("freezes", &freezes)?;
            self.history.unstick()?;
        }
        Ok(freezes)
    }

    /// Lets backfills go on to their next dates.
    fn open_dates(&mut self) -> Result<()> {
        for mut batch in self.history.bodies::<Batch>("SELECT body FROM batches WHERE admitting", [])? {
            if batch.paused || self.driver(Some(batch.id))? != Driver::Me {
                continue;
            }
            let open = "SELECT count(DISTINCT bizdate) FROM instances WHERE batch = ? AND phase IN ('live', 'running')";
            let open = usize::try_from(self.history.number(open, [batch.id])?).unwrap_or(0);
            for _ in open..batch.parallel {
                let end = if batch.descending { "max" } else { "min" };
                let queued = "batch = ?1 AND phase = 'queued'";
                let next = format!("{queued} AND bizdate = (SELECT {end}(bizdate) FROM instances WHERE {queued})");
                let instances = self.history.select(&next, params![batch.id])?;
                batch.admitting = !instances.is_empty();
                for mut instance in instances {
                    instance.wait = None;
                    self.history.save(&mut instance)?;
                    self.tick.again = true;
                }
            }
            if !batch.admitting {
                self.history.save_batch(&mut batch)?;
            }
        }
        Ok(())
    }

    fn skip(&mut self, instance: &mut Instance, why: &str) -> Result<()> {
        instance.end(State::Skipped, self.now, why);
        self.tick.changed.push(instance.clone());
        self.tick.again = true;
        self.history.save(instance)
    }

    /// What must happen before the instance may even queue.
    fn precondition(
        &mut self,
        instance: &Instance,
        freeze: Option<&Freeze>,
        moving: &HashSet<i64>,
        neighbours: &mut Neighbours,
    ) -> Result<Option<Wait>> {
        let (paused, alone) =
            self.batch(instance.batch)?.map_or((false, false), |batch| (batch.paused, batch.ignore_upstream));
        match (&instance.wait, freeze) {
            (_, Some(freeze)) if !freeze.skip => return Ok(Some(Wait::Frozen { reason: freeze.reason.clone() })),
            _ if paused => return Ok(Some(Wait::Paused)),
            (Some(Wait::Retry { at }), _) if *at > self.now => return Ok(instance.wait.clone()),
            (Some(Wait::Upstream(other)), _) if moving.contains(&other.id) && !self.upset => {
                return Ok(instance.wait.clone());
            }
            _ => {}
        }
        let (mut blocked, mut awaited) = (None, None);
        let absent = neighbours.upstream(instance, |other| {
            if !other.is_satisfied() && (!alone || other.batch == instance.batch) {
                match other.root_cause() {
                    // One that is being looked at again may turn out not to be stuck.
                    Some(root) if !moving.contains(&other.id) => _ = blocked.get_or_insert(root),
                    _ => awaited = Some(other.link()),
                }
            }
        })?;
        // An upstream run that was due and doesn't exist lies before its workflow began.
        let coming = absent.into_iter().filter(|(task, at)| {
            *at > self.now && instance.batch.is_none() && self.project.calendar_of(task).schedule().is_some()
        });
        let coming = coming.max_by_key(|(_, at)| *at).map(|(task, at)| Wait::Time { task: task.name.clone(), at });
        Ok(blocked.map(Wait::Blocked).or(awaited.map(Wait::Upstream)).or(coming))
    }

    /// The instance's share of its source's connections, or 0 if they have no limit.
    fn connections(&self, task: &Task, instance: &Instance) -> usize {
        let source = task.action.source().and_then(|name| self.project.sources.get(name));
        let Some(limit) = source.and_then(|source| source.max_connections).map(usize::from) else { return 0 };
        let asked = task.sync().and_then(|sync| sync.for_table(&instance.part).parallel);
        // One more than the readers, for the connection that holds their snapshot.
        asked.map_or((limit / self.project.max_running).max(2), |readers| readers.get() + 1).min(limit)
    }

    fn shortage(
        &self,
        task: &'a Task,
        instance: &Instance,
        backfill: bool,
        connections: usize,
        holds: &[Hold],
        usage: &mut Usage<'a>,
    ) -> Option<Wait> {
        let source = task.action.source();
        let on_source = || usage.holders.iter().filter(|(other, ..)| other.action.source() == source);
        let hold = holds.iter().find(|hold| task.sync().is_some() && Some(hold.source.as_str()) == source);
        if let Some(hold) =
            hold.filter(|hold| hold.until > self.now || on_source().any(|(other, ..)| other.sync().is_some()))
        {
            return Some(Wait::Replica { source: hold.source.clone(), reason: hold.reason.clone() });
        }
        let slots = self.project.max_running;
        // Backfills leave a slot free for whatever falls due.
        if usage.holders.len() + usage.strays >= slots || (backfill && usage.backfills >= (slots - 1).max(1)) {
            return Some(Wait::Slot);
        }
        if let Some((source, limit)) =
            source.and_then(|name| Some((name, self.project.sources.get(name)?.max_connections?)))
        {
            let used: usize = on_source().map(|(.., connections)| connections).sum();
            if used + connections > limit.get() || usage.wanted.contains(source) {
                usage.wanted.insert(source);
                return Some(Wait::Connections { source: source.to_owned() });
            }
        }
        let targets = task.targets(&instance.part);
        usage.holders.iter().find_map(|(other_task, other, _)| {
            let shared = other_task.targets(&other.part).into_iter().find(|table| targets.contains(table))?;
            (!self.write_apart((task, instance), (other_task, other)))
                .then(|| Wait::Writer { table: shared.to_string(), by: other.link() })
        })
    }

    /// Whether two writers of one table keep to different partitions.
    fn write_apart(&self, one: (&Task, &Instance), other: (&Task, &Instance)) -> bool {
        let [first, second] = [one, other].map(|(task, instance)| {
            let job = Job::render(self.project, task, instance, &Default::default()).ok();
            job.and_then(|job| job.action.partition().map(str::to_owned))
        });
        match first.zip(second) {
            Some((first, second)) => !first.starts_with(&second) && !second.starts_with(&first),
            None => {
                one.1.bizdate != other.1.bizdate && [one, other].iter().all(|(task, it)| task.writes_by_date(&it.part))
            }
        }
    }

    fn start(&mut self, task: &Task, mut instance: Instance, connections: usize) -> Result<()> {
        let batch = self.batch(instance.batch)?;
        let trigger = batch.map_or("schedule", |batch| batch.kind.name()).to_owned();
        let given = batch.map(|batch| batch.params.clone()).unwrap_or_default();
        let mut job = Job::render(self.project, task, &instance, &given);
        if let Ok(job) = &mut job {
            job.source.iter_mut().for_each(|source| source.max_connections = NonZeroUsize::new(connections));
            job.reconcile_deletes = self.reconcile_is_due(task, &instance)?;
        }
        let mut attempt = Attempt {
            id: 0,
            instance: instance.id,
            trigger,
            started: self.now,
            finished: None,
            state: State::Running,
            rows: None,
            message: String::new(),
            job: job.as_ref().ok().cloned(),
        };
        self.history.save_attempt(&mut attempt)?;
        instance.running =
            Some(Running { attempt: attempt.id, supervisor: self.me.to_owned(), connections, stop: None });
        (instance.state, instance.started, instance.finished) = (State::Running, Some(self.now), None);
        (instance.wait, instance.before) = (None, None);
        instance.tries += 1;
        self.history.save(&mut instance)?;
        self.tick.busy = true;
        match job {
            Ok(job) => {
                self.tick.changed.push(instance);
                self.starts.push((attempt.id, job));
                Ok(())
            }
            Err(error) => self.conclude(instance, attempt.id, None, Outcome::Failed(error)),
        }
    }

    fn reconcile_is_due(&self, task: &Task, instance: &Instance) -> Result<bool> {
        let sync = task.sync().filter(|_| !instance.part.is_empty());
        let days = match sync.and_then(|sync| sync.for_table(&instance.part).reconcile_deletes) {
            None => return Ok(false),
            Some(Reconcile::Always) => return Ok(true),
            Some(Reconcile::Daily) => 1,
            Some(Reconcile::Weekly) => 7,
        };
        let last = self.history.note::<Date>(&format!("reconciled {}", instance.name()))?;
        Ok(last.is_none_or(|last| instance.bizdate.duration_since(last).as_hours() >= days * 24))
    }
}

fn lane(instance: &Instance, backfill: bool) -> Lane {
    (instance.workflow().to_owned(), instance.batch, backfill.then_some(instance.bizdate))
}
