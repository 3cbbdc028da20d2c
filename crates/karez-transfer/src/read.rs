//! One consistent read of a scan, on as many connections as pay off.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use arrow::array::RecordBatch;
use karez_core::{Cancel, Error, Result};
use karez_db::{
    BatchSink, Connection, Interrupt, NulledValues, Scan, SnapshotMethod, Splits, is_blocking_writers, open_snapshot,
};

use crate::Run;
use crate::pool::{Lease, lock};

/// Below both, opening more connections costs more than it saves.
const PARALLEL_ROWS: u64 = 20_000;
pub const PARALLEL_BYTES: u64 = 16 << 20;

const WATCH_INTERVAL: Duration = Duration::from_millis(150);
const QUEUED_BATCHES: usize = 8;

/// Takes the batches of one thread.
pub trait Consumer: Send {
    type Output: Send;

    fn consume(&mut self, batch: RecordBatch) -> Result<()>;

    fn finish(self) -> Result<Self::Output>;
}

pub struct Reading<T> {
    pub outputs: Vec<T>,
    pub nulled: NulledValues,
    pub snapshot: SnapshotMethod,
    pub splits: String,
}

/// Runs in the snapshot before any row is read, and may narrow the scan.
pub type InSnapshot<'a> = Option<&'a mut dyn FnMut(&mut dyn Connection, &mut Scan) -> Result<()>>;

/// What the threads of one read share.
struct Shared<'a> {
    run: &'a Run,
    /// Which is a snapshot by itself, and too short to be worth a second thread.
    is_one_statement: bool,
    stop: Cancel,
    failure: OnceLock<Error>,
    /// The way to end the query of each reader that is still at work, by session id.
    sessions: Mutex<HashMap<u64, Interrupt>>,
    rows: AtomicU64,
    nulled: Mutex<NulledValues>,
}

impl Run {
    /// The source's estimate of the rows, and how to divide them.
    pub(crate) fn divide(&self, connection: &mut dyn Connection, scan: &Scan) -> Result<(u64, Splits)> {
        let rows = scan.estimate_rows(connection)?;
        let is_large = rows >= PARALLEL_ROWS
            || (scan.facts.bytes >= PARALLEL_BYTES && rows >= 1000)
            || (self.source.parallel.is_some() && !self.has_many_tables.load(Relaxed));
        Ok((rows, if is_large { Splits::plan(connection, scan, self.pool.readers, rows)? } else { Splits::whole() }))
    }

    /// `likely` is the scan as `in_snapshot` will probably leave it, for planning.
    pub(crate) fn read<'a, C: Consumer>(
        &'a self,
        mut lead: Lease<'a>,
        (scan, likely): (&Scan, &Scan),
        in_snapshot: InSnapshot<'_>,
        consumer: &(dyn Fn() -> C + Sync),
    ) -> Result<Reading<C::Output>> {
        let (estimate, splits) = self.divide(&mut *lead, likely)?;
        let is_small = splits.readers == 1 && estimate < PARALLEL_ROWS && scan.facts.is_transactional;
        let mut readers = vec![lead];
        readers.extend((1..splits.readers).map_while(|_| self.pool.try_take()));
        let shared = Shared {
            run: self,
            is_one_statement: is_small && in_snapshot.is_none(),
            stop: self.cancel.child(),
            failure: OnceLock::new(),
            sessions: Mutex::new(readers.iter().map(|reader| (reader.session_id(), reader.interrupt())).collect()),
            rows: AtomicU64::new(0),
            nulled: Mutex::default(),
        };
        self.progress.expect_rows(0, estimate);
        let outcome = thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let shared = &shared;
            scope.spawn(move || shared.watch(scan, &ended));
            let outcome = shared.read(readers, scan.clone(), splits, in_snapshot, consumer);
            drop(running);
            outcome
        });
        self.progress.expect_rows(estimate, shared.rows.into_inner());
        outcome.map_err(|error| shared.failure.into_inner().unwrap_or(error))
    }
}

impl<'a> Shared<'a> {
    /// The first failure is the cause; it ends the other readers' queries.
    fn fail(&self, error: &Error) {
        if self.failure.set(error.clone()).is_ok() {
            self.stop.cancel();
            lock(&self.sessions).drain().for_each(|(_, interrupt)| interrupt());
        }
    }

    fn release(&self, reader: Lease<'_>) {
        if lock(&self.sessions).remove(&reader.session_id()).is_some() {
            reader.give_back();
        }
    }

    fn watch(&self, scan: &Scan, ended: &mpsc::Receiver<()>) {
        let reading = || lock(&self.sessions).keys().copied().collect::<Vec<_>>();
        while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) && !reading().is_empty() {
            let Some(mut watcher) = self.run.pool.try_spare() else { continue };
            let Ok(is_blocking) = is_blocking_writers(&mut *watcher, scan, &reading()) else { continue };
            watcher.give_back();
            if is_blocking && !reading().is_empty() {
                let error =
                    Error::conflict("a schema change or table lock is waiting for the copy, and writers for it");
                self.fail(&error.with_fix("run it again when the change is over"));
            }
        }
    }

    fn read<C: Consumer>(
        &self,
        mut readers: Vec<Lease<'a>>,
        mut scan: Scan,
        mut splits: Splits,
        in_snapshot: InSnapshot<'_>,
        consumer: &(dyn Fn() -> C + Sync),
    ) -> Result<Reading<C::Output>> {
        let snapshot = match self.is_one_statement {
            true => SnapshotMethod::OneConnection,
            false => open_snapshot(&scan, &mut readers, &mut || self.run.pool.try_spare())?,
        };
        if snapshot == SnapshotMethod::OneConnection {
            readers.drain(1..).for_each(|reader| self.release(reader));
            splits = Splits::whole();
        }
        in_snapshot.map_or(Ok(()), |narrow| narrow(&mut *readers[0], &mut scan))?;
        let (scan, splits) = (&scan, &splits);
        let outputs = thread::scope(|scope| {
            let spawn = |reader| {
                scope.spawn(move || {
                    self.read_and_consume(reader, scan, splits, consumer()).inspect_err(|error| self.fail(error))
                })
            };
            match <[Lease<'_>; 1]>::try_from(readers) {
                Ok([only]) if self.is_one_statement => {
                    Ok(vec![self.read_and_consume(only, scan, splits, consumer())?])
                }
                Ok([only]) => Ok(vec![
                    self.read_beside_consumer(only, scan, splits, consumer()).inspect_err(|error| self.fail(error))?,
                ]),
                Err(readers) => {
                    readers.into_iter().map(spawn).collect::<Vec<_>>().into_iter().map(join).collect::<Result<_>>()
                }
            }
        })?;
        Ok(Reading {
            outputs,
            nulled: std::mem::take(&mut lock(&self.nulled)),
            snapshot,
            splits: splits.method.clone(),
        })
    }

    fn read_and_consume<C: Consumer>(
        &self,
        reader: Lease<'_>,
        scan: &Scan,
        splits: &Splits,
        mut consumer: C,
    ) -> Result<C::Output> {
        self.read_splits(reader, scan, splits, &mut |batch| consumer.consume(batch))?;
        consumer.finish()
    }

    /// With one connection, a second thread encodes while the first decodes. The rows keep their order.
    fn read_beside_consumer<C: Consumer>(
        &self,
        reader: Lease<'_>,
        scan: &Scan,
        splits: &Splits,
        mut consumer: C,
    ) -> Result<C::Output> {
        thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(QUEUED_BATCHES);
            let consuming = scope.spawn(move || {
                let consumed = batches.iter().try_for_each(|batch| consumer.consume(batch));
                consumed.map(|()| consumer).inspect_err(|error| self.fail(error))
            });
            let read = self.read_splits(reader, scan, splits, &mut |batch| sender.send(batch).map_err(Error::internal));
            drop(sender);
            let consumer = join(consuming)?;
            read.and_then(|()| consumer.finish())
        })
    }

    fn read_splits(&self, mut reader: Lease<'_>, scan: &Scan, splits: &Splits, sink: BatchSink<'_>) -> Result<()> {
        let mut counted = |batch: RecordBatch| {
            let rows = batch.num_rows() as u64;
            self.stop.check()?;
            self.rows.fetch_add(rows, Relaxed);
            self.run.progress.add_rows(rows);
            sink(batch)?;
            self.run.throttle.as_ref().map_or(Ok(()), |throttle| throttle.pay_for(rows, &self.stop))
        };
        while let Some(condition) = splits.next(&mut *reader, scan)? {
            for (column, count) in reader.read(scan, condition.as_deref(), &mut counted)? {
                *lock(&self.nulled).entry(column).or_default() += count;
            }
        }
        if !self.is_one_statement {
            reader.run("COMMIT")?;
        }
        self.release(reader);
        Ok(())
    }
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
