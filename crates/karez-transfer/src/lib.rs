//! Runs a [`karez_core::Transfer`]: connections, threads, retries, cancellation, progress and the report.

mod checkpoint;
mod compare;
mod export;
mod gaps;
mod import;
mod increment;
mod log;
mod pool;
mod progress;
mod read;
mod report;
mod reread;
mod row_hash;
mod run;
mod verify;

pub use checkpoint::SavedMark;
pub use checkpoint::describe_checkpoint;
pub use export::{ExportReport, Exporter, export, row_number};
pub use log::{Capture, CaptureReport, CaptureStatus, TableCapture, TableStatus};
pub use progress::Progress;
pub use report::{CursorReport, Plan, PlannedColumn, Report, counted};
pub use run::{Run, is_pattern};
pub use verify::{Rows, Verdict};
