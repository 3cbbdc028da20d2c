//! Rows from anywhere into a database table: one thread reads and encodes while another sends.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use karez_core::{Cancel, Context, DatabaseUrl, Export, ExportMode, Result, TableSchema};
use karez_db::{Counts, Interrupt, LoadMethod, Loader, RowNamer};
use serde::{Deserialize, Serialize};

use crate::{Progress, counted};

const CANCEL_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportReport {
    pub target: String,
    pub mode: ExportMode,
    /// Sent.
    pub rows: u64,
    #[serde(flatten)]
    pub counts: Counts,
    pub created: bool,
    pub method: LoadMethod,
    pub seconds: f64,
    pub notes: Vec<String>,
}

/// All of the rows arrive unchanged, or the table stays as it was. Columns match by name.
pub fn export(
    url: &DatabaseUrl,
    export: &Export,
    schema: &TableSchema,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
    cancel: &Cancel,
) -> Result<ExportReport> {
    Exporter::connect(url, export, cancel)?.run(schema, batches, &row_number)
}

pub fn row_number(row: u64) -> String {
    format!("row {row}")
}

/// An export in steps, for callers that shape their rows after the target.
pub struct Exporter {
    loader: Loader,
    export: Export,
    cancel: Cancel,
    progress: Arc<Progress>,
    began: Instant,
}

impl Exporter {
    pub fn connect(url: &DatabaseUrl, export: &Export, cancel: &Cancel) -> Result<Self> {
        let (began, loader) = (Instant::now(), Loader::connect(url, export)?);
        Ok(Self { loader, export: export.clone(), cancel: cancel.clone(), progress: Arc::default(), began })
    }

    /// The columns that take values, in order and as an import would type them. `None` if it is yet to be created.
    pub fn target_schema(&mut self) -> Result<Option<TableSchema>> {
        self.loader.target_schema().at(|| &self.export.table)
    }

    pub fn progress(&self, expected_rows: u64) -> Arc<Progress> {
        self.progress.expect_rows(0, expected_rows);
        self.progress.set_activity(self.export.table.clone());
        Arc::clone(&self.progress)
    }

    /// In an error, `name_row` names a row by its place in `batches`, which counts from 1.
    pub fn run(
        mut self,
        schema: &TableSchema,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        name_row: RowNamer<'_>,
    ) -> Result<ExportReport> {
        let outcome = self.load(schema, batches, name_row);
        outcome.map_err(|error| {
            self.loader.abandon();
            error.at(format_args!("can't export to {}", self.export.table))
        })
    }

    fn load(
        &mut self,
        schema: &TableSchema,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        name_row: RowNamer<'_>,
    ) -> Result<ExportReport> {
        let (interrupt, cancel, progress) = (self.loader.interrupt(), &self.cancel, &self.progress);
        let (mut load, rows, counts) = interruptible(&interrupt, cancel, || {
            let (mut load, encoder) = self.loader.begin(schema)?;
            let rows = std::thread::scope(|scope| {
                let ((ready, chunks), encoder) = (mpsc::sync_channel(1), &encoder);
                scope.spawn(move || {
                    for chunk in encoder.chunks(batches, name_row) {
                        let has_failed = chunk.is_err();
                        if ready.send(chunk).is_err() || has_failed {
                            break;
                        }
                    }
                });
                let sent = chunks.into_iter().map(|chunk| {
                    let (chunk, ()) = (chunk?, cancel.check()?);
                    let rows = chunk.rows();
                    load.send(chunk, encoder, name_row)?;
                    progress.add_rows(rows);
                    Ok(rows)
                });
                sent.sum::<Result<u64>>()
            })?;
            let counts = load.finish(name_row)?;
            Ok((load, rows, counts))
        })?;
        let (method, created, notes) = (load.method(), load.is_created, std::mem::take(&mut load.notes));
        load.commit()?;
        let (target, mode, seconds) = (self.export.table.clone(), self.export.mode, self.began.elapsed().as_secs_f64());
        Ok(ExportReport { target, mode, rows, counts, created, method, seconds, notes })
    }
}

/// Cancelling ends the statement that `work` waits for. If this succeeds, the connection was left alone.
pub(crate) fn interruptible<T>(interrupt: &Interrupt, cancel: &Cancel, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (working, done) = mpsc::channel::<()>();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(move || {
            while done.recv_timeout(CANCEL_POLL) == Err(RecvTimeoutError::Timeout) {
                if cancel.is_cancelled() {
                    return interrupt();
                }
            }
        });
        let outcome = work();
        drop(working);
        outcome
    });
    cancel.check().and(outcome)
}

impl fmt::Display for ExportReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { inserted, updated, deleted, unmatched } = self.counts;
        let new = if self.created { "the new table " } else { "" };
        write!(f, "exported {} to {new}{}", counted(self.rows, "row"), self.target)?;
        match self.mode {
            ExportMode::Insert => {}
            ExportMode::Update => write!(f, " ({updated} updated, {unmatched} without a match)")?,
            ExportMode::Upsert => write!(f, " ({inserted} new, {updated} updated)")?,
            ExportMode::Replace => write!(f, " in place of {}", counted(deleted, "row"))?,
        }
        write!(f, " in {:.2} s, by {}", self.seconds, self.method)?;
        self.notes.iter().try_for_each(|note| write!(f, "\n  {note}"))
    }
}
