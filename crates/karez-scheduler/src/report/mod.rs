//! Answers about the history, for commands and pages.

mod grid;
mod metrics;
mod status;
mod why;

use std::collections::BTreeMap;

use karez_core::Result;
use serde::Serialize;

pub use self::grid::{Cell, GridRow, grid};
pub use self::metrics::metrics;
pub use self::status::{Cause, DeadlineStatus, Server, Status, WorkflowStatus, status};
pub use self::why::{Usual, blocking_path, usual};
use crate::{Batch, History, Instance, State};

/// How many instances are in each state.
pub type Counts = BTreeMap<State, u64>;

fn state_named(name: &str) -> State {
    State::ALL.into_iter().find(|state| state.name() == name).unwrap_or_default()
}

/// Leaves out listings that succeeded, for which their tables stand.
fn count(history: &History, condition: &str, values: impl rusqlite::Params) -> Result<Counts> {
    let sql =
        format!("SELECT state, count(*) FROM instances WHERE {condition} AND flags NOT LIKE '%l%' GROUP BY state");
    let rows = history
        .rows(&sql, values, |row| Ok((state_named(row.get_ref(0)?.as_str()?), row.get::<_, i64>(1)?.unsigned_abs())))?;
    Ok(rows.into_iter().collect())
}

/// The instances of the task's latest run in which all succeeded.
pub fn last_success(history: &History, task: &str) -> Result<Vec<Instance>> {
    let latest = "SELECT scheduled FROM instances AS run WHERE task = ?1 AND NOT EXISTS (SELECT 1 FROM instances
        WHERE task = ?1 AND scheduled = run.scheduled AND state != 'succeeded') ORDER BY scheduled DESC LIMIT 1";
    history.select(&format!("task = ?1 AND scheduled = ({latest})"), [task])
}

/// As in `2 failed, 298 succeeded`.
pub fn show_counts(counts: &Counts) -> String {
    counts.iter().map(|(state, count)| format!("{count} {}", state.name())).collect::<Vec<_>>().join(", ")
}

#[derive(Serialize)]
pub struct Progress {
    #[serde(flatten)]
    pub batch: Batch,
    pub counts: Counts,
    pub total: u64,
    pub done: u64,
}

pub fn progress(history: &History, batch: Batch) -> Result<Progress> {
    let counts = count(history, "batch = ?", [batch.id])?;
    let done = [State::Succeeded, State::Skipped].iter().filter_map(|state| counts.get(state)).sum();
    Ok(Progress { batch, total: counts.values().sum(), done, counts })
}

/// The latest backfills, newest first.
pub fn backfills(history: &History, count: u16) -> Result<Vec<Progress>> {
    let latest = "SELECT body FROM batches WHERE body ->> 'kind' = 'backfill' ORDER BY id DESC LIMIT ?";
    history.bodies(latest, [count])?.into_iter().map(|batch| progress(history, batch)).collect()
}
