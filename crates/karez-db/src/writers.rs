//! The transactions that may yet commit rows with ids or stamps from the past.

use std::time::Duration;

use karez_core::{Engine, ErrorKind, Result};

use crate::Connection;
use crate::connection::number;

#[derive(Clone, Debug)]
pub struct OpenWriter {
    /// The same for as long as the transaction lasts, and fit to show.
    pub name: String,
    /// In seconds, if this user may see it.
    pub age: Option<i64>,
}

impl OpenWriter {
    /// A MySQL statement may go on as a transaction, and a PostgreSQL transaction as a prepared one.
    pub fn continues(&self, earlier: &Self) -> bool {
        let session = earlier.name.strip_prefix("a statement");
        self.name == earlier.name || session.is_some_and(|session| self.name.ends_with(session)) || self.is_prepared()
    }

    pub fn is_prepared(&self) -> bool {
        self.name.starts_with("prepared")
    }
}

/// `None` where the server doesn't show them: on a replica, to a MySQL user without PROCESS, and in SQLite.
pub fn open_writers(connection: &mut (dyn Connection + '_)) -> Result<Option<Vec<OpenWriter>>> {
    let rows = match connection.engine() {
        Engine::Mysql => mysql_writers(connection)?,
        Engine::Postgres => postgres_writers(connection)?,
        Engine::Sqlite => None,
    };
    let writer = |row: Vec<Option<String>>| Some(OpenWriter { name: row.first()?.clone()?, age: number(row.get(1)?) });
    Ok(rows.map(|rows| rows.into_iter().filter_map(writer).collect()))
}

type Rows = Vec<Vec<Option<String>>>;

/// Every transaction counts: one that has not written yet has already fixed its `now()`.
fn postgres_writers(connection: &mut (dyn Connection + '_)) -> Result<Option<Rows>> {
    if connection.value("SELECT 1 WHERE pg_is_in_recovery()")?.is_some() {
        return Ok(None);
    }
    let mut rows = connection
        .run(
            "SELECT format('transaction %s of process %s', virtualxid, pid), \
               ceil(extract(epoch FROM clock_timestamp() - xact_start))::bigint \
             FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' \
               AND granted AND pid <> pg_backend_pid() AND datname = current_database() AND usesysid IS NOT NULL",
        )?
        .rows;
    // Asked second, so that a transaction that is being prepared shows in one list or the other.
    let prepared =
        "SELECT 'prepared transaction ' || gid, NULL FROM pg_prepared_xacts WHERE database = current_database()";
    rows.extend(connection.run(prepared)?.rows);
    Ok(Some(rows))
}

/// Running statements come first: one that waits for a lock has its stamp, and no transaction yet.
fn mysql_writers(connection: &mut (dyn Connection + '_)) -> Result<Option<Rows>> {
    let applies_changes = "SELECT 1 FROM information_schema.PROCESSLIST \
                           WHERE @@read_only OR USER = 'system user' AND COMMAND <> 'Daemon' LIMIT 1";
    if connection.value(applies_changes)?.is_some() {
        return Ok(None);
    }
    let mut rows = connection
        .run(
            "SELECT CONCAT('a statement of session ', ID), TIME + 1 FROM information_schema.PROCESSLIST \
             WHERE COMMAND IN ('Query', 'Execute', 'Bulk_execute') AND ID <> CONNECTION_ID()",
        )?
        .rows;
    // The list of transactions is a cache, renewed only after a tenth of a second without readers. It is fresh
    // when it shows the very statement that reads it.
    for attempt in 0..8 {
        let token = format!("karez {}", jiff::Timestamp::now().as_nanosecond());
        connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
        let listed = connection.run(&format!(
            "SELECT CONCAT('transaction ', trx_id, ' of session ', trx_mysql_thread_id), \
               GREATEST(0, TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')), \
                 TIMESTAMPDIFF(SECOND, trx_started, NOW()) * (VERSION() LIKE '%MariaDB%')) + 1, \
               trx_mysql_thread_id = CONNECTION_ID() FROM information_schema.INNODB_TRX \
             WHERE IF(trx_mysql_thread_id = CONNECTION_ID(), trx_query LIKE '%{token}%', trx_rows_modified > 0)"
        ));
        connection.run("COMMIT")?;
        let listed = match listed {
            Err(error) if error.kind == ErrorKind::Denied => return Ok(None),
            listed => listed?.rows,
        };
        let (ours, others): (Rows, Rows) = listed.into_iter().partition(|row| row.last() == Some(&Some("1".into())));
        if !ours.is_empty() {
            rows.extend(others);
            return Ok(Some(rows));
        }
        std::thread::sleep(Duration::from_millis(110 + 40 * attempt));
    }
    Ok(None)
}
