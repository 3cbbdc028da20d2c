//! Change capture: tables share one stream of the source's log, and each commits its position with its rows.

mod changes;
mod report;
mod session;
mod table;
mod unchanged;

use std::time::{Duration, Instant};

use karez_core::{Context, Error, Mode, Relation, Result, Transfer};
use karez_db::log::{self, Position};

pub use self::report::{CaptureReport, CaptureStatus, TableCapture, TableStatus};
use self::session::{Next, Session};
pub use self::table::LogState;
use crate::Run;
use crate::checkpoint::Checkpoint;
use crate::progress::sleep_until;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A run that doesn't follow gives up after this many in a row, which take about 12 seconds.
const FAILURES: u32 = 6;

#[derive(Clone, Debug, Default)]
pub struct Capture {
    /// PostgreSQL's slot and publication. The default is the one that the tables remember, or a name from the target.
    pub slot: Option<String>,
    /// Keeps going until it is cancelled, and commits this often.
    pub follow: Option<Duration>,
    /// Accepts a MySQL table whose foreign keys change its rows unlogged.
    pub ignores_cascades: bool,
}

/// What a run knows of a table from one connection to the next.
struct Job<'a> {
    transfer: &'a Transfer,
    /// Why it needs a new snapshot.
    reload: Option<String>,
    /// `--mode replace`, until it has been done.
    replaces: bool,
    error: Option<Error>,
    report: TableCapture,
}

impl Run {
    /// Takes the snapshots that are missing and applies the log up to now. `on_commit` hears of each round of commits.
    /// A table that fails ends the run after the others have committed, and is listed in the report.
    pub fn capture(
        &self,
        transfers: &[Transfer],
        capture: &Capture,
        on_commit: &mut dyn FnMut(&CaptureReport),
    ) -> Result<CaptureReport> {
        transfers.iter().try_for_each(check)?;
        let slot = self.slot_name(transfers, capture)?;
        let job = |transfer| Job {
            transfer,
            reload: None,
            replaces: transfer.mode == Some(Mode::Replace),
            error: None,
            report: TableCapture::new(transfer),
        };
        let mut session = Session::new(self, capture, transfers.iter().map(job).collect());
        let mut failures = 0;
        loop {
            let rounds = session.rounds;
            let error = match session.run(&slot, on_commit) {
                Ok(Next::End) => return Ok(session.report()),
                Ok(Next::Again) => continue,
                Err(_) if self.cancel.is_cancelled() && capture.follow.is_some() => return Ok(session.report()),
                Err(error) => self.cancel.check().err().unwrap_or(error),
            };
            failures = if session.rounds > rounds { 1 } else { failures + 1 };
            if !error.is_transient() || (capture.follow.is_none() && failures > FAILURES) {
                return Err(error);
            }
            let pause = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures.min(10)) / 2);
            self.progress.note(format!("{}; starting again in {pause:?}", error.message));
            self.pool.forget_idle();
            // If it is cancelled, the next attempt says so.
            let _ = sleep_until(Instant::now() + pause, &self.cancel);
        }
    }

    /// How far each table is behind. It changes nothing.
    pub fn capture_status(&self, transfers: &[Transfer], capture: &Capture) -> Result<CaptureStatus> {
        let mut log = log::connect(&self.source.url, &self.slot_name(transfers, capture)?)?;
        let mut tables = Vec::new();
        for transfer in transfers {
            let state = self.log_state(transfer)?;
            let backlog = state.as_ref().map(|state| log.backlogs(&[&state.position])).transpose()?;
            tables.push(TableStatus::new(transfer, state.as_ref(), backlog.and_then(|mut only| only.pop())));
        }
        Ok(CaptureStatus { tables, slot: log.slot(&[])? })
    }

    /// Returns the slot's name. The tables keep their rows, and need a reload to follow the log again.
    pub fn drop_slot(&self, transfers: &[Transfer], capture: &Capture) -> Result<String> {
        let name = self.slot_name(transfers, capture)?;
        log::connect(&self.source.url, &name)?.drop_slot().map(|()| name)
    }

    fn log_state(&self, transfer: &Transfer) -> Result<Option<LogState>> {
        let table = self.warehouse.table(&transfer.target)?;
        Ok(Checkpoint::of(table.as_ref(), &transfer.partition).at(|| &transfer.target)?.and_then(|saved| saved.log))
    }

    fn slot_name(&self, transfers: &[Transfer], capture: &Capture) -> Result<String> {
        if let Some(name) = &capture.slot {
            return Ok(name.clone());
        }
        for transfer in transfers {
            if let Some(name) = self.log_state(transfer)?.as_ref().map(|state| &state.position).and_then(Position::slot)
            {
                return Ok(name.to_owned());
            }
        }
        let first = transfers.first().map(|first| format!("{}/{}", first.target, first.partition));
        let owner =
            format!("{} {} {}", self.warehouse.root().display(), self.source.url.database, first.unwrap_or_default());
        Ok(format!("karez_{:012x}", xxhash_rust::xxh3::xxh3_64(owner.as_bytes()) >> 16))
    }
}

/// The log has whole rows of stored tables, and no server to run SQL on them.
fn check(transfer: &Transfer) -> Result<()> {
    let refused = match transfer {
        _ if matches!(transfer.selection.relation, Relation::Query(_)) => "--query",
        _ if transfer.selection.filter.is_some() => "--where",
        _ if transfer.partition_by.iter().any(|level| level.expression.is_some()) => "an expression in --partition-by",
        Transfer { cursor: Some(_), .. } => "--cursor",
        Transfer { mode: Some(Mode::ReplacePartitions), .. } => "--mode replace-partitions",
        Transfer { reshape: Some(_), .. } => "a type mapping",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("--log can't be used with {refused}"))
        .with_fix("capture the whole table, and derive the rest with karez sql"))
}
