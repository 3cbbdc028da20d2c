//! The connections of one run, within its budget.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use karez_core::{Cancel, DatabaseUrl, Result, Source};
use karez_db::{Answer, Connection, Interrupt, connect};

const MAX_DEFAULT_READERS: usize = 8;
const CANCEL_POLL: Duration = Duration::from_millis(50);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub struct Pool {
    url: DatabaseUrl,
    cancel: Cancel,
    /// Connections that may read at once.
    pub readers: usize,
    /// Those, and the one that takes a lock or watches for DDL.
    limit: usize,
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Box<dyn Connection>>,
    /// By lease; `None` while it connects.
    lent: HashMap<u64, Option<Interrupt>>,
    leases: u64,
}

impl Pool {
    /// Cancelling ends whatever the lent connections are running, on the server too.
    pub fn new(source: &Source, cancel: Cancel) -> Arc<Self> {
        let wanted = source.parallel.unwrap_or_else(|| cores().min(MAX_DEFAULT_READERS));
        let limit = source.max_connections.unwrap_or(wanted + 1).max(1);
        let readers = wanted.min(limit - 1).max(1);
        let pool = Arc::new(Self {
            url: source.url.clone(),
            cancel,
            readers,
            limit,
            state: Mutex::default(),
            freed: Condvar::new(),
        });
        let watched = Arc::downgrade(&pool);
        std::thread::spawn(move || {
            while let Some(()) = watched.upgrade().map(|pool| pool.interrupt_if_cancelled()) {
                std::thread::sleep(CANCEL_POLL);
            }
        });
        pool
    }

    /// The lock is held throughout, so that no lease ends, and with it the process, before the server has been told.
    fn interrupt_if_cancelled(&self) {
        if self.cancel.is_cancelled() {
            lock(&self.state).lent.values_mut().filter_map(Option::take).for_each(|interrupt| interrupt());
        }
    }

    /// Waits for a reader's place.
    pub fn take(&self) -> Result<Lease<'_>> {
        let state = self.freed.wait_while(lock(&self.state), |state| state.lent.len() >= self.readers);
        self.lend(state.unwrap_or_else(PoisonError::into_inner))
    }

    /// Another reader, if there is a place for it and the server lets it in.
    pub fn try_take(&self) -> Option<Lease<'_>> {
        Some(lock(&self.state)).filter(|state| state.lent.len() < self.readers).and_then(|state| self.lend(state).ok())
    }

    pub fn try_spare(&self) -> Option<Lease<'_>> {
        Some(lock(&self.state)).filter(|state| state.lent.len() < self.limit).and_then(|state| self.lend(state).ok())
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let mut lease = self.take()?;
        work(&mut *lease).inspect(|_| lease.give_back())
    }

    /// For a caller that may itself hold a reader's place, and so must not wait for one.
    pub fn ask(&self, sql: &str) -> Result<Answer> {
        let mut lease = self.lend(lock(&self.state))?;
        lease.run(sql).inspect(|_| lease.give_back())
    }

    /// After a failure, those that lay idle may be dead too.
    pub fn forget_idle(&self) {
        lock(&self.state).idle.clear();
    }

    fn lend(&self, mut state: MutexGuard<'_, State>) -> Result<Lease<'_>> {
        self.cancel.check()?;
        state.leases += 1;
        let (number, idle) = (state.leases, state.idle.pop());
        state.lent.insert(number, None);
        drop(state);
        let place = Place { pool: self, number };
        let connection = idle.map_or_else(|| connect(&self.url), Ok)?;
        lock(&self.state).lent.insert(number, Some(connection.interrupt()));
        Ok(Lease { connection, place })
    }
}

struct Place<'a> {
    pool: &'a Pool,
    number: u64,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.pool.interrupt_if_cancelled();
        lock(&self.pool.state).lent.remove(&self.number);
        self.pool.freed.notify_one();
    }
}

/// Dropping it closes the connection, whose state is then unknown.
pub struct Lease<'a> {
    connection: Box<dyn Connection>,
    place: Place<'a>,
}

impl Lease<'_> {
    /// For a connection that is outside any transaction.
    pub fn give_back(self) {
        lock(&self.place.pool.state).idle.push(self.connection);
    }
}

impl Deref for Lease<'_> {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        &*self.connection
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.connection
    }
}
