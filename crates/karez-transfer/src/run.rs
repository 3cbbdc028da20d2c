//! One run against one source: its connections, limits and retries.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use karez_core::{Cancel, Context, Error, Result, Selection, Source, TableSchema};
use karez_db::{Answer, Connection, Scan, split_table_name};
use karez_warehouse::Warehouse;
use wildmatch::WildMatch;

use crate::Progress;
use crate::pool::Pool;
use crate::progress::{Throttle, sleep_until};
use crate::read::Consumer;

/// The pause before each further attempt.
const RETRY_PAUSES: [Duration; 4] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(8)];

pub struct Run {
    pub(crate) source: Source,
    pub(crate) warehouse: Warehouse,
    pub(crate) cancel: Cancel,
    pub(crate) pool: Arc<Pool>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) throttle: Option<Throttle>,
    /// Then `--parallel` is spent on tables side by side, not on dividing small ones.
    pub(crate) has_many_tables: AtomicBool,
}

impl Run {
    /// Connects once, so that a wrong address or login fails here and is not retried.
    pub fn new(source: Source, warehouse: Warehouse, cancel: Cancel) -> Result<Self> {
        let pool = Pool::new(&source, cancel.clone());
        pool.with(|_| Ok(()))?;
        let throttle = source.max_rows_per_second.map(Throttle::new);
        Ok(Self { source, warehouse, cancel, pool, progress: Arc::default(), throttle, has_many_tables: false.into() })
    }

    pub fn progress(&self) -> Arc<Progress> {
        Arc::clone(&self.progress)
    }

    /// Lends one of the run's connections. Leave it outside any transaction.
    pub fn with_connection<T>(&self, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        self.pool.with(work).map_err(|error| self.cancel.check().err().unwrap_or(error))
    }

    pub fn execute(&self, sql: &str) -> Result<Answer> {
        self.with_connection(|connection| connection.run(sql))
    }

    /// Expands `*` and `?`, in any letter case. A plain name stays as it is; a pattern must match something.
    pub fn tables(&self, patterns: &[String], excluded: &[String]) -> Result<Vec<String>> {
        let mut tables: Vec<String> = Vec::new();
        for pattern in patterns {
            let found = if is_pattern(pattern) { self.matching(pattern)? } else { vec![pattern.clone()] };
            let new: Vec<String> = found.into_iter().filter(|table| !tables.contains(table)).collect();
            tables.extend(new);
        }
        for pattern in excluded.iter().map(|pattern| WildMatch::new_case_insensitive(pattern.trim())) {
            tables.retain(|table| !pattern.matches(table) && !pattern.matches(split_table_name(table).1));
        }
        if tables.is_empty() {
            return Err(Error::invalid("every table is excluded"));
        }
        Ok(tables)
    }

    fn matching(&self, pattern: &str) -> Result<Vec<String>> {
        let (schema, glob) = split_table_name(pattern);
        let glob = WildMatch::new_case_insensitive(glob);
        let known = self.with_connection(|connection| connection.tables_in(schema))?;
        let quoted = |name: &str| if name.contains('.') { format!("\"{name}\"") } else { name.to_owned() };
        let prefix = schema.map(|schema| format!("{}.", quoted(schema))).unwrap_or_default();
        let found: Vec<String> =
            known.iter().filter(|name| glob.matches(name)).map(|name| format!("{prefix}{}", quoted(name))).collect();
        if found.is_empty() {
            return Err(Error::not_found(format!("none of the source's {} tables matches {pattern:?}", known.len()))
                .with_fix("use * for any text and ? for one character, and check the database in the URL"));
        }
        Ok(found)
    }

    pub fn describe(&self, selection: &Selection) -> Result<TableSchema> {
        self.with_connection(|connection| connection.describe(selection)).at(|| &selection.relation)
    }

    /// Gives `visit` the selection's rows, from several threads and without retries.
    pub fn scan(&self, selection: &Selection, visit: &(dyn Fn(RecordBatch) -> Result<()> + Sync)) -> Result<()> {
        let mut lead = self.pool.take()?;
        let scan = Scan::plan(&mut *lead, selection, &[], None)?;
        self.read(lead, (&scan, &scan), None, &|| Visitor(visit)).map(drop)
    }

    /// Repeats `attempt`, which counts from 1, after a lost connection or a lost race.
    pub(crate) fn retrying<T>(
        &self,
        what: &dyn std::fmt::Display,
        mut attempt: impl FnMut(u32) -> Result<T>,
    ) -> Result<T> {
        let mut pauses = RETRY_PAUSES.into_iter();
        let mut number = 0;
        loop {
            number += 1;
            let error = match attempt(number) {
                Ok(done) => return Ok(done),
                Err(error) => self.cancel.check().err().unwrap_or(error).at(what),
            };
            let Some(pause) = pauses.next().filter(|_| error.is_transient()) else { return Err(error) };
            self.progress.note(format!("{}; starting again in {pause:?}", error.message));
            self.pool.forget_idle();
            sleep_until(Instant::now() + pause, &self.cancel)?;
        }
    }
}

pub fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?'])
}

pub struct Visitor<'a>(pub &'a (dyn Fn(RecordBatch) -> Result<()> + Sync));

impl Consumer for Visitor<'_> {
    type Output = ();

    fn consume(&mut self, batch: RecordBatch) -> Result<()> {
        self.0(batch)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
