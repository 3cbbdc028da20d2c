//! One table under change capture: its plan, its snapshot and its commits.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use jiff::Timestamp;
use karez_core::{Context, Error, Mode, Result, Transfer};
use karez_db::log::{Feed, Followed, Layout, Log, Position, RELOAD, Setback, Standing};
use karez_db::{BatchSink, Connection, Scan};
use karez_warehouse::{Keys, Load, Staged, Writer};
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::report::Applied;
use super::{Capture, Job};
use crate::Run;
use crate::checkpoint::Checkpoint;
use crate::read::Consumer;

/// The part of a checkpoint that says where the log goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogState {
    pub position: Position,
    /// The table has all that the source had committed by then.
    pub as_of: Timestamp,
    /// No log has been applied since the snapshot.
    is_fresh: bool,
    key: Vec<String>,
    layout: Layout,
}

pub struct Tracked {
    pub job: usize,
    pub followed: Followed,
    /// What the table holds; a commit that finds another has lost a race.
    saved: Option<Checkpoint>,
    standing: Option<Standing>,
    committed_at: Instant,
    /// The target's columns.
    stored: Vec<String>,
}

impl Tracked {
    /// Refuses what it can before the source is changed in any way.
    pub fn plan(run: &Run, log: &mut dyn Log, number: usize, job: &Job<'_>, capture: &Capture) -> Result<Self> {
        let transfer = job.transfer;
        let scan = Scan::plan(log.connection(), &transfer.selection, &transfer.partition_by, None)?;
        let named = if transfer.key.is_empty() { &scan.schema.key } else { &transfer.key };
        let key = named.iter().map(|name| scan.schema.require(name)).collect::<Result<Vec<_>>>().at(|| "--key")?;
        match (transfer.mode, key.is_empty()) {
            (Some(Mode::Merge), true) => {
                return Err(Error::invalid("a merge needs a key").with_fix("name one with --key"));
            }
            (Some(Mode::Append), false) => {
                return Err(Error::invalid("--log merges a table that has a key").with_fix("leave out --mode append"));
            }
            _ => {}
        }
        let mut followed = Followed::new(scan, key, Layout::default());
        followed.catalog = log.layouts(&[followed.name()])?.pop().unwrap_or_default();
        log.check_table(&followed, capture.ignores_cascades)?;

        let target = run.warehouse.table(&transfer.target)?;
        let saved = Checkpoint::of(target.as_ref(), &transfer.partition)?;
        let stored =
            target.iter().flat_map(|table| table.schema().columns.fields()).map(|field| field.name().to_lowercase());
        let table = Self {
            job: number,
            followed,
            saved,
            standing: None,
            committed_at: Instant::now(),
            stored: stored.collect(),
        };
        let holds_rows =
            target.map_or(Ok(false), |target| target.files(&transfer.partition).map(|files| !files.is_empty()))?;
        if job.replaces || (table.state().is_none() && !transfer.partition.is_empty()) {
            return Ok(table);
        }
        if table.state().is_none() && holds_rows {
            return Err(
                Error::invalid(format!("{} holds rows but no position in the log", transfer.target)).with_fix(RELOAD)
            );
        }
        let before = table.saved.as_ref().filter(|_| table.state().is_some());
        if let Some(before) = before.filter(|before| before.selection.relation != transfer.selection.relation) {
            return Err(
                Error::invalid(format!("{} follows {}", transfer.target, before.selection.relation)).with_fix(RELOAD)
            );
        }
        // A column that went or became narrower stops the table, even if it is due for a reload.
        table.begin(run, transfer, table.mode())?;
        Ok(table)
    }

    pub fn state(&self) -> Option<&LogState> {
        self.saved.as_ref()?.log.as_ref()
    }

    pub fn is_fresh(&self) -> bool {
        self.state().is_some_and(|state| state.is_fresh)
    }

    pub fn setback(&self) -> Option<&Setback> {
        self.standing.as_ref()?.setback.as_ref()
    }

    pub fn is_set_back(&self) -> bool {
        self.setback().is_some()
    }

    fn mode(&self) -> Mode {
        if self.followed.key.is_empty() { Mode::Append } else { Mode::Merge }
    }

    fn key(&self) -> Vec<String> {
        self.followed.key_names().into_iter().map(str::to_owned).collect()
    }

    /// Takes the catalog as it is once the table is published, and decides whether the saved position will do.
    pub fn compare(&mut self, run: &Run, log: &mut dyn Log, catalog: Layout, job: &mut Job<'_>) -> Result<()> {
        self.followed.catalog = catalog;
        self.followed.confirm(log.connection())?;
        let Some(state) = self.state().filter(|_| !job.replaces) else { return Ok(()) };
        // A log that is gone stops the table, whatever else has changed.
        self.require_log(run, job.transfer, log.backlogs(&[&state.position])?.pop())?;
        let mut names = self.followed.scan.schema.columns.fields().iter().map(|field| field.name());
        let chosen = names.find(|name| state.layout.has_column(name) && !self.stored.contains(&name.to_lowercase()));
        let reason = state.layout.break_to(&self.followed.catalog);
        let reason = reason.or_else(|| chosen.map(|name| format!("column {name} was left out before")));
        job.reload =
            job.reload.take().or(reason).or_else(|| (state.key != self.key()).then(|| "its key changed".into()));
        Ok(())
    }

    /// Another run that has just committed may be why the slot is past the position that this one read.
    pub fn require_log(&self, run: &Run, transfer: &Transfer, backlog: Option<Result<u64>>) -> Result<()> {
        let Some(Err(gone)) = backlog else { return Ok(()) };
        Err(if run.log_state(transfer)?.as_ref() == self.state() { gone } else { raced() })
    }

    pub fn snapshot_if_due(&mut self, run: &Run, log: &mut dyn Log, job: &mut Job<'_>) -> Result<()> {
        if job.replaces || job.reload.is_some() || self.state().is_none() {
            run.progress.set_activity(job.transfer.selection.relation.to_string());
            let applied = self.snapshot(run, log, job.transfer)?;
            job.report.add_snapshot(applied, job.reload.take());
            job.replaces = false;
        }
        let LogState { position, layout, .. } = self.state().cloned().ok_or_else(|| Error::internal("no position"))?;
        job.report.position = position.to_string();
        let layout = if layout.is_logged() { layout } else { self.followed.catalog.clone() };
        self.standing = Some(Standing { position, layout, setback: None, changes: 0, oldest: None });
        Ok(())
    }

    fn begin(&self, run: &Run, transfer: &Transfer, mode: Mode) -> Result<Load> {
        let (mut request, _) = run.request(&Transfer { mode: Some(mode), ..transfer.clone() }, &self.followed.scan)?;
        if mode != Mode::Replace {
            // The log spells a row's old key exactly, so no collation is needed to find it.
            (request.keys, request.key_fold, request.checks) = (Keys::LastWins, None, Vec::new());
            request.operation = format!("log of {}", transfer.selection.relation);
        }
        let load = run.warehouse.begin(request)?;
        if Checkpoint::of(load.base(), &transfer.partition)? != self.saved {
            return Err(raced());
        }
        Ok(load)
    }

    fn publish(
        &mut self,
        run: &Run,
        transfer: &Transfer,
        load: &Load,
        staged: Vec<Staged>,
        state: LogState,
    ) -> Result<Applied> {
        let mut checkpoint = Checkpoint::new(&run.source.url, transfer);
        let position = state.position.to_string();
        checkpoint.log = Some(state);
        let stored = serde_json::to_value(checkpoint)?;
        let committed = load.commit(staged, Some(stored.clone()))?;
        (self.saved, self.committed_at) = (Some(serde_json::from_value(stored)?), Instant::now());
        Ok(Applied { committed, position, schema_changes: load.changes().to_vec(), ..Applied::default() })
    }

    fn snapshot(&mut self, run: &Run, log: &mut dyn Log, transfer: &Transfer) -> Result<Applied> {
        let (load, lead, followed) = (self.begin(run, transfer, Mode::Replace)?, run.pool.take()?, &self.followed);
        let (as_of, mut position) = (Timestamp::now(), log.before_snapshot(followed, &run.cancel)?);
        let mut in_snapshot = |reader: &mut dyn Connection, _: &mut Scan| {
            position = log.in_snapshot(reader, position.clone())?;
            if log.layouts(&[followed.name()])?.first() != Some(&followed.catalog) {
                return Err(Error::conflict("its definition changed just as the copy began"));
            }
            Ok(())
        };
        let reading =
            run.read(lead, (&followed.scan, &followed.scan), Some(&mut in_snapshot), &|| Copying(load.writer()))?;
        let state = LogState { position, as_of, is_fresh: true, key: self.key(), layout: followed.catalog.clone() };
        Ok(Applied { nulled: reading.nulled, ..self.publish(run, transfer, &load, reading.outputs, state)? })
    }

    pub fn feed<'a>(&'a mut self, sink: BatchSink<'a>) -> Option<Feed<'a>> {
        Some(Feed::new(&self.followed, self.standing.as_mut()?, sink))
    }

    /// If the catalog was read after a column was added, and the two still disagree, only a reload will do.
    pub fn review(&mut self, is_at_goal: bool, is_plan_new: bool) {
        let Some(standing) = self.standing.as_mut().filter(|_| is_plan_new) else { return };
        let reason = match &standing.setback {
            Some(Setback::NewColumn(name)) => format!("column {name} came and went"),
            None if is_at_goal && !standing.layout.has_columns_of(&self.followed.catalog) => {
                "a column was added unlogged".into()
            }
            _ => return,
        };
        standing.setback = Some(Setback::Reload(reason));
    }

    pub fn is_due(&self, idle_commits: Duration) -> bool {
        self.state().zip(self.standing.as_ref()).is_some_and(|(state, standing)| {
            let has_news = standing.changes > 0 || state.is_fresh || standing.layout != state.layout;
            has_news || self.committed_at.elapsed() >= idle_commits
        })
    }

    /// `as_of` is given if the log was read to its end. A table that is set back commits nothing.
    pub fn commit(
        &mut self,
        run: &Run,
        transfer: &Transfer,
        mut changes: Changes,
        as_of: Option<Timestamp>,
    ) -> Result<Option<Applied>> {
        let (Some(standing), Some(state)) = (self.standing.clone(), self.state()) else { return Ok(None) };
        match standing.setback {
            Some(Setback::Failed(error)) => return Err(error),
            Some(_) => return Ok(None),
            None => {}
        }
        let Standing { position, layout, changes: count, oldest, .. } = standing;
        let state =
            LogState { position, as_of: as_of.unwrap_or(state.as_of), is_fresh: false, key: self.key(), layout };
        let load = self.begin(run, transfer, self.mode())?;
        let mut writer = load.writer();
        changes.write(&self.followed, (load.base(), &transfer.partition), &mut writer)?;
        let applied = self.publish(run, transfer, &load, vec![writer.finish()?], state)?;
        self.standing.iter_mut().for_each(|standing| (standing.changes, standing.oldest) = (0, None));
        let lag_seconds = oldest.map(|oldest| (Timestamp::now().as_second() - oldest).max(0));
        Ok(Some(Applied { changes: count, lag_seconds, nulled: changes.nulled, ..applied }))
    }
}

fn raced() -> Error {
    Error::conflict("another run moved the checkpoint").with_fix("let one run follow a table at a time")
}

struct Copying(Writer);

impl Consumer for Copying {
    type Output = Staged;

    fn consume(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.write(batch)
    }

    fn finish(self) -> Result<Staged> {
        self.0.finish()
    }
}
