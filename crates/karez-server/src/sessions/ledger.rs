//! The durable record of sessions and their blocks. Each change is one SQLite statement, so racing calls need no lock.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use karez_core::{Error, Result};
use karez_tunnel::wire::{BlockInfo, Status};
use rusqlite::{Connection, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Kind, Opener, Session};

const FORMAT: i64 = 1;
pub const LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, kind TEXT NOT NULL, status TEXT NOT NULL,
        opener TEXT NOT NULL, created INTEGER NOT NULL, expires INTEGER NOT NULL, detail TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS open_sessions ON sessions (kind, status, expires);
    CREATE TABLE IF NOT EXISTS blocks (session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id INTEGER NOT NULL, rows INTEGER NOT NULL, staged TEXT NOT NULL, PRIMARY KEY (session, id));";

pub struct Ledger(Mutex<Connection>);

fn failed(error: rusqlite::Error) -> Error {
    Error::storage(format!("the record of Tunnel sessions: {error}"))
}

/// The bare word for a kind or status.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn now() -> i64 {
    Timestamp::now().as_second()
}

impl Ledger {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite doesn't wait for a rival when it first switches a file to WAL.
        let setting_up = std::fs::File::open(path.parent().unwrap_or(path))?;
        setting_up.lock()?;
        let connection = Connection::open(path).map_err(failed)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        let setup = match format {
            0 => format!("PRAGMA journal_mode = WAL; BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"),
            FORMAT => String::new(),
            _ => return Err(Error::storage(format!("{} is from a newer karez", path.display()))),
        };
        connection
            .execute_batch(&format!("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; {setup}"))
            .map_err(failed)?;
        Ok(Self(Mutex::new(connection)))
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether a row changed.
    fn change(&self, sql: &str, values: impl Params) -> Result<bool> {
        self.connection().execute(sql, values).map(|rows| rows > 0).map_err(failed)
    }

    fn select<T>(&self, sql: &str, values: impl Params, read: impl Fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        self.connection().prepare(sql).and_then(|mut query| query.query_map(values, read)?.collect()).map_err(failed)
    }

    pub fn create<T: Serialize>(&self, kind: Kind, opener: Opener, detail: T) -> Result<Session<T>> {
        let created = Timestamp::now();
        // The vendor's console takes an id's first eight digits for a date.
        let id = format!("{}{:016x}", created.strftime("%Y%m%d%H%M%S"), rand::random::<u64>());
        let (opened, described) = (serde_json::to_string(&opener)?, serde_json::to_string(&detail)?);
        let added = self.change(
            "INSERT INTO sessions SELECT ?1, ?2, 'normal', ?3, ?4, ?4 + ?5, ?6
             WHERE (SELECT count(*) FROM sessions WHERE kind = ?2 AND status = 'normal' AND expires > ?4) < ?7",
            params![id, word(kind), opened, created.as_second(), LIFETIME.as_secs(), described, kind.limit()],
        )?;
        if !added {
            return Err(Error::invalid(format!(
                "{} {} sessions are open, which is the limit",
                kind.limit(),
                word(kind)
            ))
            .with_fix("finish or reuse some; the others expire after 24 hours"));
        }
        Ok(Session { id, kind, status: Status::Normal, opener, created, detail })
    }

    pub fn get<T: DeserializeOwned>(&self, kind: Kind, id: &str) -> Result<Session<T>> {
        self.sessions("kind = ?2 AND id = ?3", params![now(), word(kind), id])?.pop().ok_or_else(|| {
            Error::not_found(format!("there is no {} session {id:?}", word(kind))).with_fix("sessions last 24 hours")
        })
    }

    pub fn latest<T: DeserializeOwned>(&self, count: u32) -> Result<Vec<Session<T>>> {
        self.sessions("1 ORDER BY rowid DESC LIMIT ?2", params![now(), count])
    }

    /// Those that are still marked open although their time is up.
    pub fn overdue<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<Session<T>>> {
        self.sessions("kind = ?2 AND status = 'normal' AND expires <= ?1", params![now(), word(kind)])
    }

    pub fn open_sessions<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<Session<T>>> {
        self.sessions("kind = ?2 AND status = 'normal'", params![now(), word(kind)])
    }

    fn sessions<T: DeserializeOwned>(&self, condition: &str, values: impl Params) -> Result<Vec<Session<T>>> {
        let sql = format!(
            "SELECT json_object('id', id, 'kind', kind, 'opener', json(opener), 'detail', json(detail),
                'status', iif(status = 'normal' AND expires <= ?1, 'expired', status),
                'created', strftime('%Y-%m-%dT%H:%M:%SZ', created, 'unixepoch')) FROM sessions WHERE {condition}"
        );
        let texts: Vec<String> = self.select(&sql, values, |row| row.get(0))?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(Error::storage)).collect()
    }

    /// Says whether the session was in the state `from`.
    pub fn advance(&self, id: &str, from: Status, to: Status) -> Result<bool> {
        self.change("UPDATE sessions SET status = ?3 WHERE id = ?1 AND status = ?2", [id, &word(from), &word(to)])
    }

    pub fn close_with(&self, id: &str, detail: &impl Serialize) -> Result<()> {
        let sql = "UPDATE sessions SET status = 'closed', detail = ?2 WHERE id = ?1 AND status = 'normal'";
        self.change(sql, [id, &serde_json::to_string(detail)?]).map(drop)
    }

    /// Gives the session its full lifetime again, at most once an hour.
    pub fn renew(&self, id: &str) -> Result<()> {
        let sql = "UPDATE sessions SET expires = ?2 WHERE id = ?1 AND expires < ?2 - 3600";
        self.change(sql, params![id, now() + LIFETIME.as_secs()]).map(drop)
    }

    /// Says whether the session still takes blocks. A block without an id goes after all others.
    pub fn put_block(&self, session: &str, id: Option<u32>, rows: u64, staged: &str) -> Result<bool> {
        self.change(
            "INSERT OR REPLACE INTO blocks
             SELECT ?1, coalesce(?2, (SELECT max(id) + 1 FROM blocks WHERE session = ?1), 0), ?3, ?4
             FROM sessions WHERE id = ?1 AND status = 'normal' AND expires > ?5",
            params![session, id, rows.cast_signed(), staged, now()],
        )
    }

    pub fn blocks(&self, session: &str) -> Result<Vec<BlockInfo>> {
        self.select("SELECT id, rows FROM blocks WHERE session = ?1 ORDER BY id", [session], |row| {
            Ok(BlockInfo { id: row.get(0)?, rows: row.get::<_, i64>(1)?.cast_unsigned() })
        })
    }

    pub fn staged(&self, session: &str) -> Result<Vec<String>> {
        self.select("SELECT staged FROM blocks WHERE session = ?1 ORDER BY id", [session], |row| row.get(0))
    }

    /// Forgets sessions a day after they expired; until then a late call learns what became of one.
    pub fn forget_old(&self) -> Result<()> {
        self.change("DELETE FROM sessions WHERE expires <= ?1", [now() - LIFETIME.as_secs()]).map(drop)
    }
}
