//! Creates the instances that fall due, and decides which missed ones to make up.

use std::collections::VecDeque;

use karez_core::Result;

use super::Pass;
use crate::config::{Action, Catchup};
use crate::upstream::kept_time;
use crate::{Instance, Moment, State, Wait, Workflow};

/// After a long downtime, older runs than these are not even recorded as missed.
const MOST_RUNS: usize = 1000;
/// Under `catchup: none`, a run may still start this late.
const ON_TIME: std::time::Duration = std::time::Duration::from_secs(60);

impl Pass<'_> {
    pub(super) fn create_due_runs(&mut self) -> Result<()> {
        for (position, workflow) in self.project.workflows.iter().enumerate() {
            let note = format!("planned {}", workflow.name);
            let schedule = workflow.calendar.schedule().unwrap_or_default().to_owned();
            // History is never created unasked: a workflow starts when the server first sees it with a schedule.
            let planned = self.history.note::<(Moment, String)>(&note)?;
            let Some((last, _)) = planned.as_ref().filter(|(_, known)| *known == schedule) else {
                let last = planned
                    .filter(|(_, known)| !known.is_empty())
                    .map(|(last, known)| self.last_known(workflow, last, &known));
                self.history.set_note(&note, &(last.unwrap_or(self.now), schedule))?;
                self.tick.again = true;
                continue;
            };
            let mut due = VecDeque::new();
            for run in workflow.calendar.between(*last, self.now) {
                due.push_back(run);
                if due.len() > MOST_RUNS {
                    due.pop_front();
                }
            }
            let Some(&newest) = due.back() else { continue };
            let mut missed = Vec::new();
            for run in due {
                let in_window = self.now.since(run) <= workflow.catchup_window.max(ON_TIME);
                let wanted = match workflow.catchup {
                    Catchup::All => in_window,
                    Catchup::Latest => in_window && run == newest,
                    Catchup::None => self.now.since(run) <= ON_TIME,
                };
                if self.create_run(position, run, wanted)? {
                    missed.push(run);
                }
            }
            self.incidents.missed(workflow, &missed)?;
            self.history.set_note(&note, &(newest, schedule))?;
        }
        Ok(())
    }

    /// Where a changed schedule takes over. Runs that it would have had in the past are not made up, except that
    /// a daily run which the old schedule still owed today is not lost by moving it to an earlier hour.
    fn last_known(&self, workflow: &Workflow, last: Moment, old_schedule: &str) -> Moment {
        let calendar = &workflow.calendar;
        let owed = crate::Calendar::new(Some(old_schedule), calendar.zone.clone()).ok().and_then(|old| old.next(last));
        match owed.filter(|&owed| calendar.bizdate(owed) <= calendar.bizdate(self.now)) {
            Some(owed) if !calendar.is_sub_daily() => {
                calendar.end_of(calendar.bizdate(owed)) - std::time::Duration::from_secs(1)
            }
            Some(owed) => self.now.min(owed - std::time::Duration::from_secs(1)),
            None => self.now,
        }
    }

    /// Returns whether work is lost by not making the run up.
    fn create_run(&mut self, position: usize, run: Moment, wanted: bool) -> Result<bool> {
        let workflow = &self.project.workflows[position];
        let kept = kept_time(self.history, workflow, run)?;
        if !workflow.calendar.is_sub_daily() {
            self.history.keep_daily_run(&workflow.name, workflow.calendar.bizdate(run), kept)?;
        }
        let mut lost = false;
        for task in self.project.tasks.iter().filter(|task| task.workflow == position) {
            let mut instances = self.history.run_of(&task.name, kept)?;
            // Work done ahead of its time saw an unfinished day, and doesn't count.
            let premature = |instance: &Instance| match instance.state {
                State::Running => false,
                state if state.is_pending() => instance
                    .wait
                    .as_ref()
                    .is_some_and(|wait| matches!(wait, Wait::Paused | Wait::Turn) || wait.is_stuck()),
                _ => !instance.marked && instance.started.or(instance.finished).is_some_and(|at| at < kept.min(run)),
            };
            let mut parts = task.first_parts();
            parts.retain(|part| instances.iter().all(|instance| instance.part != *part));
            instances.retain(premature);
            instances.extend(parts.into_iter().map(|part| Instance::new(self.project, task, part, kept)));
            for mut instance in instances.iter().map(|instance| instance.afresh(None)) {
                if wanted {
                    instance.deadline =
                        task.deadline.and_then(|deadline| deadline.for_run(run, &workflow.calendar.zone));
                } else {
                    instance.end(State::Missed, self.now, "the scheduler was down, and catchup leaves this run out");
                    lost |= !task.is_cumulative(&instance.part);
                }
                self.history.save(&mut instance)?;
            }
            if wanted && matches!(task.action, Action::Upkeep) {
                let horizon = self.now - self.project.keep_history;
                self.history.forget_before(workflow.calendar.bizdate(horizon), horizon)?;
            }
        }
        Ok(lost)
    }
}
