//! One moment of a table on several connections, had without making its writers wait.

use std::fmt;
use std::ops::DerefMut;
use std::time::Duration;

use karez_core::{Engine, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::connection::quote_text;
use crate::{Connection, Scan};

/// The ways without a lock need a moment in which nobody commits.
const ATTEMPTS: u32 = 12;
const OPEN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

type Readers<'a, 'b> = &'a mut [&'b mut dyn Connection];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotMethod {
    OneConnection,
    Exported,
    BinlogPosition,
    Gtid,
    TableLock,
}

impl fmt::Display for SnapshotMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OneConnection => "one connection's snapshot",
            Self::Exported => "an exported snapshot",
            Self::BinlogPosition => "snapshots at one binlog position",
            Self::Gtid => "snapshots at one GTID set",
            Self::TableLock => "snapshots opened under a brief read lock",
        })
    }
}

/// Opens a read-only transaction on each reader, all at one moment; after [`SnapshotMethod::OneConnection`], on the
/// first alone. `spare` gives one more connection, if the budget has one. End the transactions with `COMMIT`.
pub fn open_snapshot<C: DerefMut<Target = dyn Connection>>(
    scan: &Scan,
    readers: &mut [C],
    spare: &mut dyn FnMut() -> Option<C>,
) -> Result<SnapshotMethod> {
    let readers = &mut readers.iter_mut().map(|reader| &mut **reader as &mut dyn Connection).collect::<Vec<_>>()[..];
    let method = match scan.engine {
        Engine::Mysql => open_mysql(scan, readers, spare)?,
        Engine::Postgres => open_postgres(scan, readers)?,
        // One statement reads it all, and checks the type of each value.
        Engine::Sqlite => return readers[0].run("BEGIN").map(|_| SnapshotMethod::OneConnection),
    };
    scan.confirm(&mut *readers[0])?;
    Ok(method)
}

/// Takes the lock that keeps DDL away until the transaction ends.
fn touch(scan: &Scan) -> String {
    format!("SELECT 1 FROM {} LIMIT 0", scan.from)
}

fn open_postgres(scan: &Scan, readers: Readers<'_, '_>) -> Result<SnapshotMethod> {
    const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
    let Some((first, others)) = readers.split_first_mut() else { return Ok(SnapshotMethod::OneConnection) };
    // A snapshot from before a TRUNCATE or rewrite sees an empty table. The lock has to come first, and LOCK TABLE
    // takes no query or materialized view, so the file of each relation is checked instead.
    loop {
        first.run(&format!("{BEGIN}; {}", touch(scan)))?;
        let rewritten = "SELECT 1 FROM pg_locks JOIN pg_class c ON c.oid = relation \
                         WHERE pid = pg_backend_pid() AND relfilenode <> 0 AND relfilenode <> pg_relation_filenode(relation)";
        if first.value(rewritten)?.is_none() {
            break;
        }
        first.run("ROLLBACK")?;
    }
    if others.is_empty() {
        return Ok(SnapshotMethod::OneConnection);
    }
    let name = quote_text(Engine::Postgres, &first.value("SELECT pg_export_snapshot()")?.unwrap_or_default());
    for reader in others {
        reader.run(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {name}; {}", touch(scan)))?;
    }
    Ok(SnapshotMethod::Exported)
}

fn open_mysql<C: DerefMut<Target = dyn Connection>>(
    scan: &Scan,
    readers: Readers<'_, '_>,
    spare: &mut dyn FnMut() -> Option<C>,
) -> Result<SnapshotMethod> {
    let mut method = SnapshotMethod::OneConnection;
    if readers.len() > 1 {
        let is_mariadb = readers[0].product().starts_with("MariaDB");
        if is_mariadb && at_one_position(readers)? {
            method = SnapshotMethod::BinlogPosition;
        } else if !is_mariadb && at_one_gtid_set(readers)? {
            method = SnapshotMethod::Gtid;
        } else if scan.table.is_some()
            && spare().map_or(Ok(false), |mut locker| under_lock(scan, readers, &mut *locker))?
        {
            method = SnapshotMethod::TableLock;
        }
    }
    let sharing = if method == SnapshotMethod::OneConnection { 1 } else { readers.len() };
    if sharing == 1 {
        readers[1..].iter_mut().try_for_each(|reader| reader.run("COMMIT").map(drop))?;
        readers[0].run(OPEN)?;
    }
    readers[..sharing].iter_mut().try_for_each(|reader| reader.run(&touch(scan)).map(drop))?;
    Ok(method)
}

fn open_all(readers: Readers<'_, '_>) -> Result<()> {
    readers.iter_mut().try_for_each(|reader| reader.run(OPEN).map(drop))
}

/// Equal positions prove nothing if some writes pass the log by.
fn at_one_position(readers: Readers<'_, '_>) -> Result<bool> {
    let logs_all = "SELECT @@log_bin AND (@@log_slave_updates OR @@gtid_slave_pos = '')";
    if readers[0].value(logs_all)?.as_deref() != Some("1") {
        return Ok(false);
    }
    for attempt in 0..ATTEMPTS {
        open_all(readers)?;
        // The server leaks these values between sessions that ask at once, so each is asked several times.
        let mut positions = Vec::new();
        for reader in (0..readers.len()).cycle().take(3 * readers.len()) {
            positions.push(readers[reader].run("SHOW STATUS LIKE 'Binlog_snapshot_%'")?.rows);
            positions.dedup();
            if positions.len() > 1 {
                break;
            }
        }
        if positions.len() == 1 {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(attempt.into()));
    }
    Ok(false)
}

fn at_one_gtid_set(readers: Readers<'_, '_>) -> Result<bool> {
    if readers[0].value("SELECT @@gtid_mode = 'ON' AND @@log_bin")?.as_deref() != Some("1") {
        return Ok(false);
    }
    for attempt in 0..ATTEMPTS {
        let before = readers[0].value("SELECT @@global.gtid_executed")?;
        open_all(readers)?;
        // A commit is visible just before it joins the set; until then its GTID is owned.
        let is_quiet = readers[0].value("SELECT @@global.gtid_owned")?.unwrap_or_default().is_empty();
        if is_quiet && readers[0].value("SELECT @@global.gtid_executed")? == before {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(attempt.into()));
    }
    Ok(false)
}

/// The lock needs a connection of its own, because starting a transaction drops it.
fn under_lock(scan: &Scan, readers: Readers<'_, '_>, locker: &mut dyn Connection) -> Result<bool> {
    // The server drops the lock if this process stalls while it holds it.
    locker.run("SET lock_wait_timeout = 1, wait_timeout = 2")?;
    match locker.run(&format!("LOCK TABLES {} READ", scan.from)) {
        Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::Conflict) => Ok(false),
        locked => {
            locked?;
            open_all(readers)?;
            locker.run("UNLOCK TABLES").map(|_| true)
        }
    }
}

/// Whether a statement is waiting for these readers to finish. Writers queue behind it, so the copy has to give way.
/// It takes up to a second.
pub fn is_blocking_writers(watcher: &mut dyn Connection, scan: &Scan, readers: &[u64]) -> Result<bool> {
    match scan.engine {
        Engine::Mysql => {
            watcher.run("SET lock_wait_timeout = 1")?;
            let probed = watcher.run(&touch(scan));
            watcher.run("SET lock_wait_timeout = 600")?;
            match probed {
                Err(error) if error.kind == ErrorKind::Conflict => Ok(true),
                probed => probed.map(|_| false),
            }
        }
        Engine::Postgres => {
            let ours = format!("ARRAY{readers:?}");
            let sql = format!(
                "SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND pg_blocking_pids(pid) && {ours}"
            );
            Ok(watcher.value(&sql)?.is_some())
        }
        Engine::Sqlite => Ok(false),
    }
}
