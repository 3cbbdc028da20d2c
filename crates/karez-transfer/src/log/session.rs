//! One connection to the log: plan the tables, take the snapshots that are due, then read and commit in rounds.

use std::cell::Cell;
use std::time::{Duration, Instant};

use karez_core::{Error, Result};
use karez_db::log::{self, Feed, Log, Position, Setback, Slot, Stream};

use super::changes::Changes;
use super::table::Tracked;
use super::{Capture, CaptureReport, Job};
use crate::Run;
use crate::export::interruptible;
use crate::progress::sleep_until;
use crate::read::join;

/// A long backlog is committed in parts, so that a failure loses little.
const ROWS_PER_ROUND: u64 = 1_500_000;
/// While following, a table without changes saves its position this often, so that the source can drop its log.
const IDLE_COMMITS: Duration = Duration::from_secs(300);
const COMMITS_AT_ONCE: usize = 4;

pub enum Next {
    End,
    /// A table needs a new plan or a new snapshot.
    Again,
}

pub struct Session<'a> {
    run: &'a Run,
    capture: &'a Capture,
    jobs: Vec<Job<'a>>,
    slot: Option<Slot>,
    began: Instant,
    pub rounds: u64,
}

impl<'a> Session<'a> {
    pub fn new(run: &'a Run, capture: &'a Capture, jobs: Vec<Job<'a>>) -> Self {
        Self { run, capture, jobs, slot: None, began: Instant::now(), rounds: 0 }
    }

    pub fn report(&self) -> CaptureReport {
        CaptureReport {
            tables: self.jobs.iter().filter(|job| job.error.is_none()).map(|job| job.report.clone()).collect(),
            errors: self.jobs.iter().filter_map(|job| job.error.clone()).collect(),
            slot: self.slot.clone(),
            seconds: self.began.elapsed().as_secs_f64(),
        }
    }

    pub fn run(&mut self, slot: &str, on_commit: &mut dyn FnMut(&CaptureReport)) -> Result<Next> {
        let cancel = &self.run.cancel;
        cancel.check()?;
        let mut log = log::connect(&self.run.source.url, slot)?;
        interruptible(&log.connection().interrupt(), cancel, || {
            log.check_server()?;
            let mut tables = self.plan(&mut *log)?;
            if tables.is_empty() {
                return Ok(Next::End);
            }
            let mut stream = log.open(&positions(&tables))?;
            let next = interruptible(&stream.interrupt(), cancel, || {
                self.stream(&mut *log, &mut *stream, &mut tables, on_commit)
            })?;
            stream.close()?;
            self.slot = log.slot(&names(&tables))?;
            Ok(next)
        })
    }

    /// An error that a new connection may cure ends the session, and any other only its table.
    fn settle<T>(&mut self, job: usize, outcome: Result<T>) -> Result<Option<T>> {
        let job = &mut self.jobs[job];
        match outcome.map_err(|error| error.at(&job.transfer.selection.relation)) {
            Ok(done) => Ok(Some(done)),
            Err(error) if error.is_transient() || self.run.cancel.is_cancelled() => Err(error),
            Err(error) => {
                job.error = Some(error);
                Ok(None)
            }
        }
    }

    fn keep(
        &mut self,
        tables: &mut Vec<Tracked>,
        mut step: impl FnMut(&mut Tracked, &mut Job<'a>) -> Result<()>,
    ) -> Result<()> {
        for mut table in std::mem::take(tables) {
            let job = &mut self.jobs[table.job];
            let outcome = step(&mut table, job);
            tables.extend(self.settle(table.job, outcome)?.map(|()| table));
        }
        Ok(())
    }

    /// Returns the tables that can go on from their positions.
    fn plan(&mut self, log: &mut dyn Log) -> Result<Vec<Tracked>> {
        let (run, mut tables) = (self.run, Vec::new());
        for job in 0..self.jobs.len() {
            if self.jobs[job].error.is_none() {
                let planned = Tracked::plan(run, log, job, &self.jobs[job], self.capture);
                tables.extend(self.settle(job, planned)?);
            }
        }
        if tables.is_empty() {
            return Ok(tables);
        }
        run.progress.set_activity("waiting for the transactions that are open on the source".into());
        log.publish(&names(&tables))?;
        let mut layouts = log.layouts(&names(&tables))?.into_iter();
        self.keep(&mut tables, |table, job| table.compare(run, log, layouts.next().unwrap_or_default(), job))?;
        self.keep(&mut tables, |table, job| table.snapshot_if_due(run, log, job))?;
        let mut backlogs = log.backlogs(&positions(&tables))?.into_iter();
        self.keep(&mut tables, |table, job| table.require_log(run, job.transfer, backlogs.next()))?;
        Ok(tables)
    }

    fn stream(
        &mut self,
        log: &mut dyn Log,
        stream: &mut dyn Stream,
        tables: &mut [Tracked],
        on_commit: &mut dyn FnMut(&CaptureReport),
    ) -> Result<Next> {
        let mut is_plan_new = true;
        loop {
            let (tick, goal) = (Instant::now(), (log.now()?, jiff::Timestamp::now()));
            if !is_plan_new && refresh(log, tables)? {
                return Ok(Next::Again);
            }
            while !self.round(log, stream, tables, &goal, is_plan_new)? {
                on_commit(&self.report());
            }
            on_commit(&self.report());
            let has_failed = self.jobs.iter().any(|job| job.error.is_some());
            let is_set_back = |table: &Tracked| table.is_set_back() && self.jobs[table.job].error.is_none();
            match self.capture.follow.filter(|_| !has_failed) {
                // One that was snapshot in this run is newer than the run's start, whatever has happened since.
                None if tables
                    .iter()
                    .any(|table| is_set_back(table) && self.jobs[table.job].report.snapshot_rows.is_none()) =>
                {
                    return Ok(Next::Again);
                }
                None => return Ok(Next::End),
                Some(_) if tables.iter().any(is_set_back) && !is_plan_new => return Ok(Next::Again),
                Some(interval) => sleep_until(tick + interval, &self.run.cancel)?,
            }
            if tables.iter().any(is_set_back) {
                return Ok(Next::Again);
            }
            is_plan_new = false;
        }
    }

    /// Returns whether it reached the goal.
    fn round(
        &mut self,
        log: &mut dyn Log,
        stream: &mut dyn Stream,
        tables: &mut [Tracked],
        (goal, as_of): &(Position, jiff::Timestamp),
        is_plan_new: bool,
    ) -> Result<bool> {
        self.run.progress.set_activity(format!("applying the log up to {goal}"));
        let (is_at_goal, changes) = self.read(stream, tables, goal)?;
        let idle_commits = self.capture.follow.map_or(Duration::ZERO, |_| IDLE_COMMITS);
        let (run, as_of) = (self.run, is_at_goal.then_some(*as_of));
        let mut work: Vec<_> =
            tables.iter_mut().zip(changes).filter(|(table, _)| self.jobs[table.job].error.is_none()).collect();
        let mut outcomes = Vec::new();
        for (table, _) in &mut work {
            table.review(is_at_goal, is_plan_new);
        }
        work.retain(|(table, _)| table.is_set_back() || table.is_due(idle_commits));
        let share = work.len().div_ceil(COMMITS_AT_ONCE).max(1);
        std::thread::scope(|scope| {
            let jobs = &self.jobs;
            let commit = move |(table, changes): &mut (&mut Tracked, Changes)| {
                (table.job, table.commit(run, jobs[table.job].transfer, std::mem::take(changes), as_of))
            };
            let threads: Vec<_> = work
                .chunks_mut(share)
                .map(|part| scope.spawn(move || part.iter_mut().map(commit).collect::<Vec<_>>()))
                .collect();
            outcomes.extend(threads.into_iter().flat_map(join));
        });
        // Commits are counted before an error of another table can end the session.
        outcomes.sort_by_key(|(_, outcome)| outcome.is_err());
        for (job, outcome) in outcomes {
            if let Some(Some(applied)) = self.settle(job, outcome)? {
                self.jobs[job].report.add(applied);
            }
        }
        for table in tables.iter() {
            if let Some(Setback::Reload(reason)) = table.setback() {
                self.jobs[table.job].reload = Some(reason.clone());
            }
        }
        // The slot can't tell its tables apart, so it must wait for those that another run applies.
        self.slot = log.slot(&names(tables))?;
        if self.slot.as_ref().is_some_and(|slot| slot.other_tables.is_empty()) {
            stream.acknowledge(&positions(tables))?;
        }
        self.rounds += 1;
        Ok(is_at_goal)
    }

    fn read(
        &mut self,
        stream: &mut dyn Stream,
        tables: &mut [Tracked],
        goal: &Position,
    ) -> Result<(bool, Vec<Changes>)> {
        // The log may repeat what a new snapshot has, and only at its end is the table a state that the source had.
        let budget = if tables.iter().any(Tracked::is_fresh) { u64::MAX } else { ROWS_PER_ROUND };
        let (held, progress) = (&Cell::new(0), &self.run.progress);
        let mut changes: Vec<Changes> = tables.iter().map(|_| Changes::default()).collect();
        let sinks = changes.iter_mut().map(|changes| {
            move |batch: arrow::array::RecordBatch| {
                progress.add_rows(batch.num_rows() as u64);
                changes.push(batch, held)
            }
        });
        let mut sinks: Vec<_> = sinks.collect();
        let feeds = tables.iter_mut().zip(&mut sinks).map(|(table, sink)| table.feed(sink));
        let mut feeds =
            feeds.collect::<Option<Vec<Feed<'_>>>>().ok_or_else(|| Error::internal("a table has no position"))?;
        let is_at_goal = stream.read(&mut feeds, goal, budget)?;
        let nulled: Vec<_> = feeds.into_iter().map(Feed::finish).collect();
        changes.iter_mut().zip(nulled).for_each(|(changes, nulled)| changes.nulled = nulled);
        Ok((is_at_goal, changes))
    }
}

/// Where the log has no DDL, asks the catalog, and returns whether any table needs a new plan.
fn refresh(log: &mut dyn Log, tables: &[Tracked]) -> Result<bool> {
    if tables.iter().all(|table| table.followed.catalog.is_logged()) {
        return Ok(false);
    }
    Ok(match log.layouts(&names(tables)) {
        Ok(layouts) => tables.iter().zip(layouts).any(|(table, now)| table.followed.catalog != now),
        Err(error) if error.is_transient() => return Err(error),
        // The new plan names the table that has gone.
        Err(_) => true,
    })
}

fn names(tables: &[Tracked]) -> Vec<&str> {
    tables.iter().map(|table| table.followed.name()).collect()
}

/// As committed.
fn positions(tables: &[Tracked]) -> Vec<&Position> {
    tables.iter().filter_map(|table| Some(&table.state()?.position)).collect()
}
