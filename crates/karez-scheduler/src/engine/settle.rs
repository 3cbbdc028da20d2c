//! Watches running attempts, and records how they end.

use std::time::Duration;

use karez_core::{Error, ErrorKind, Result};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Driver, Pass};
use crate::config::Action;
use crate::time::show_duration;
use crate::{Attempt, Instance, Moment, Outcome, Phase, Runner, State, Stop, Summary, Task, Wait};

/// How long an attempt has to stop by itself.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30 * 60);
/// A task that takes its machine down mustn't do so for ever.
const MOST_INTERRUPTIONS: u32 = 10;

/// Keeps all syncs of a lagging source back, so that only one at a time asks it again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hold {
    pub source: String,
    pub reason: String,
    pub since: Moment,
    pub until: Moment,
}

impl Pass<'_> {
    /// Returns the instances that are still running, whoever watches them.
    pub(super) fn settle(&mut self, runner: &mut dyn Runner) -> Result<Vec<Instance>> {
        let mut still_running = Vec::new();
        for mut instance in self.history.in_phase(Phase::Running)? {
            let Some(mut running) = instance.running.clone() else { continue };
            if running.supervisor != self.me && self.is_present(&running.supervisor) {
                self.tick.busy |= self.driver(instance.batch)? == Driver::Me;
                still_running.push(instance);
                continue;
            }
            if let Some(outcome) = runner.outcome(running.attempt) {
                self.settled.push(running.attempt);
                self.conclude(instance, running.attempt, running.stop.map(|(stop, _)| stop), outcome)?;
                continue;
            }
            let limit = self.project.task(&instance.task).and_then(|task| task.timeout);
            let timed_out =
                running.stop.is_none() && instance.started.zip(limit).is_some_and(|(at, limit)| at + limit <= self.now);
            if timed_out {
                running.stop = Some((Stop::Timeout, self.now));
            }
            if let Some((_, since)) = running.stop {
                runner.stop(running.attempt, self.now.since(since) >= GRACE);
            }
            if timed_out || running.supervisor != self.me {
                self.me.clone_into(&mut running.supervisor);
                instance.running = Some(running);
                self.history.save(&mut instance)?;
            }
            self.tick.busy |= self.driver(instance.batch)? == Driver::Me;
            still_running.push(instance);
        }
        Ok(still_running)
    }

    pub(super) fn conclude(
        &mut self,
        mut instance: Instance,
        attempt: i64,
        stop: Option<Stop>,
        outcome: Outcome,
    ) -> Result<()> {
        let mut attempt = self.history.attempt(attempt)?;
        let task = self.project.task(&instance.task);
        let outcome = match (outcome, task) {
            (Outcome::Done(summary), Some(task)) => {
                task.require_distinct_targets(&summary.tables).map_or_else(Outcome::Failed, |()| Outcome::Done(summary))
            }
            (outcome, _) => outcome,
        };
        let restart = stop == Some(Stop::Restart);
        match (outcome, stop) {
            (Outcome::Done(summary), _) if !restart => self.succeed(&mut instance, &attempt, summary)?,
            (_, Some(Stop::Restart)) => {
                instance.end(State::Killed, self.now, "stopped, to run again after its upstream")
            }
            (_, Some(Stop::Kill { by })) => instance.end(State::Killed, self.now, format_args!("killed by {by}")),
            (_, Some(Stop::Timeout)) => {
                let limit = show_duration(task.and_then(|task| task.timeout).unwrap_or_default());
                let error = Error::new(ErrorKind::Cancelled, format!("timed out after {limit}"));
                self.fail(&mut instance, error.with_fix("raise the task's timeout, or find what slows it"))?;
            }
            (Outcome::Deferred { reason, retry_in }, _) => return self.defer(instance, &attempt, reason, retry_in),
            (Outcome::Failed(error), _) if error.kind != ErrorKind::Cancelled => self.fail(&mut instance, error)?,
            _ => self.resume(&mut instance, task)?,
        }
        let state = if instance.state.is_pending() { State::Failed } else { instance.state };
        attempt = Attempt {
            finished: Some(self.now),
            state,
            rows: instance.rows,
            message: instance.message.clone(),
            ..attempt
        };
        self.history.save_attempt(&mut attempt)?;
        self.upset |= instance.state.is_trouble();
        self.tick.changed.push(instance.clone());
        if restart {
            instance = instance.afresh(instance.batch);
        }
        self.history.save(&mut instance)
    }

    fn succeed(&mut self, instance: &mut Instance, attempt: &Attempt, summary: Summary) -> Result<()> {
        instance.end(State::Succeeded, self.now, &summary.message);
        (instance.rows, instance.error) = (summary.rows, None);
        self.incidents.succeeded(instance, &summary.notices)?;
        let (Some(task), Some(job)) = (self.project.task(&instance.task), &attempt.job) else { return Ok(()) };
        if job.reconcile_deletes {
            self.history.set_note(&format!("reconciled {}", job.name), &instance.bizdate)?;
        }
        if let Action::Sync(sync) = &job.action
            && job.source.as_ref().is_some_and(|source| source.max_replica_lag.is_some())
        {
            let source = sync.from.as_deref().unwrap_or_default();
            self.history.remove_note(&format!("hold {source}"))?;
            self.incidents.replica_caught_up(source)?;
        }
        if matches!(job.action, Action::ListTables(_)) {
            self.create_parts(task, instance, summary.tables)?;
        }
        let earlier = "phase != 'done' AND phase = 'trouble' AND scheduled < ? AND +task = ? AND +part = ?";
        let earlier = self.history.select(earlier, params![instance.scheduled, instance.task, instance.part])?;
        if !earlier.is_empty() && task.is_cumulative(&instance.part) {
            for mut covered in earlier {
                covered.covered_by = Some(instance.scheduled);
                self.history.save(&mut covered)?;
            }
            self.history.unstick()?;
        }
        Ok(())
    }

    fn create_parts(&mut self, task: &Task, listing: &mut Instance, mut tables: Vec<String>) -> Result<()> {
        listing.listed = true;
        for mut known in self.history.run_of(&task.name, listing.scheduled)? {
            let listed = tables.iter().position(|table| *table == known.part).map(|at| tables.remove(at));
            if listed.is_none() && known.state.is_pending() && !known.part.is_empty() {
                known.end(
                    State::Skipped,
                    self.now,
                    "the source no longer has this table, or the task no longer takes it",
                );
                self.history.save(&mut known)?;
            }
        }
        for table in tables {
            let mut part = Instance::new(self.project, task, table, listing.scheduled);
            (part.batch, part.deadline) = (listing.batch, listing.deadline);
            self.history.save(&mut part)?;
        }
        Ok(())
    }

    fn fail(&mut self, instance: &mut Instance, error: Error) -> Result<()> {
        instance.failures += 1;
        instance.end(State::Failed, self.now, &error.message);
        let may_pass = |task: &&Task| match error.kind {
            ErrorKind::Storage | ErrorKind::Internal | ErrorKind::Cancelled => true,
            // The file may not have arrived yet.
            ErrorKind::NotFound => matches!(task.action, Action::Upload(_)),
            _ => error.is_transient(),
        };
        let task = self.project.task(&instance.task).filter(may_pass);
        instance.error = Some(error);
        match task.filter(|task| task.repeatable && instance.failures <= task.retries.into()) {
            Some(task) => {
                let backoff = task.retry_delay.saturating_mul(1 << (instance.failures - 1).min(20));
                let at = self.now + backoff.min(LONGEST_BACKOFF.max(task.retry_delay));
                (instance.state, instance.wait) = (State::Retrying, Some(Wait::Retry { at }));
                Ok(())
            }
            None => self.incidents.failed(instance),
        }
    }

    fn resume(&mut self, instance: &mut Instance, task: Option<&Task>) -> Result<()> {
        let error = if !task.is_some_and(|task| task.repeatable) {
            Error::data("it was cut off, and may or may not have done its work")
                .with_fix("look, then use karez rerun or karez mark-success; repeatable: true lets karez run it again")
        } else if instance.tries - instance.failures >= MOST_INTERRUPTIONS {
            Error::data(format!("it was cut off {MOST_INTERRUPTIONS} times"))
        } else {
            instance.end(State::Retrying, self.now, "it was cut off");
            return Ok(());
        };
        self.fail(instance, error)
    }

    fn defer(&mut self, mut instance: Instance, attempt: &Attempt, reason: String, retry_in: Duration) -> Result<()> {
        let source = attempt.job.as_ref().and_then(|job| job.action.source()).unwrap_or_default().to_owned();
        let note = format!("hold {source}");
        let since = self.history.note::<Hold>(&note)?.map_or(self.now, |hold| hold.since);
        self.incidents.replica_behind(&source, &reason, since)?;
        self.history.set_note(&note, &Hold { source, reason, since, until: self.now + retry_in })?;
        self.history.execute("DELETE FROM attempts WHERE id = ?", [attempt.id])?;
        let _ = std::fs::remove_file(self.history.home.log(attempt.id));
        (instance.state, instance.running, instance.started) = (State::Waiting, None, None);
        instance.tries -= 1;
        self.history.save(&mut instance)
    }
}
