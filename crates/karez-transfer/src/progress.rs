//! How far a run has come, and how fast it may go.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use karez_core::{Cancel, Result};

use crate::pool::lock;

/// Counts that another thread may watch.
#[derive(Debug, Default)]
pub struct Progress {
    rows: AtomicU64,
    expected_rows: AtomicU64,
    /// What is being done, and messages that have not been shown yet.
    texts: Mutex<(String, Vec<String>)>,
}

impl Progress {
    /// Rows read so far, and the source's estimate for the reads that have begun.
    pub fn rows(&self) -> (u64, u64) {
        (self.rows.load(Relaxed), self.expected_rows.load(Relaxed))
    }

    pub fn activity(&self) -> String {
        lock(&self.texts).0.clone()
    }

    /// Such as the reason for a retry.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.texts).1)
    }

    pub(crate) fn set_activity(&self, activity: String) {
        lock(&self.texts).0 = activity;
    }

    pub(crate) fn note(&self, note: String) {
        lock(&self.texts).1.push(note);
    }

    pub(crate) fn add_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
    }

    /// Puts a better figure in the place of an earlier one.
    pub(crate) fn expect_rows(&self, earlier: u64, rows: u64) {
        self.expected_rows.fetch_add(rows.wrapping_sub(earlier), Relaxed);
    }
}

/// Holds all readers of a run to one rate.
pub struct Throttle {
    rows_per_second: u64,
    free_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(rows_per_second: u64) -> Self {
        Self { rows_per_second: rows_per_second.max(1), free_at: Mutex::new(Instant::now()) }
    }

    pub fn pay_for(&self, rows: u64, cancel: &Cancel) -> Result<()> {
        let mut free_at = lock(&self.free_at);
        // A pause earns a tenth of a second of credit, no more.
        let earliest = Instant::now().checked_sub(Duration::from_millis(100)).unwrap_or(*free_at);
        *free_at = earliest.max(*free_at) + Duration::from_secs_f64(rows as f64 / self.rows_per_second as f64);
        let until = *free_at;
        drop(free_at);
        sleep_until(until, cancel)
    }
}

pub fn sleep_until(until: Instant, cancel: &Cancel) -> Result<()> {
    while let Some(left) = until.checked_duration_since(Instant::now()) {
        cancel.check()?;
        std::thread::sleep(left.min(Duration::from_millis(20)));
    }
    Ok(())
}
