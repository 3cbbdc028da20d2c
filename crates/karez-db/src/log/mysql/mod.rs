//! The binlog of MySQL and MariaDB, read as a replica reads it.

mod charset;
mod events;
mod json;
mod rows;
mod statement;
mod stream;

use karez_core::{Cancel, DatabaseUrl, Engine, Error, ErrorKind, Result};

use self::stream::BinlogStream;
use super::layout::LogColumn;
use super::position::{BinlogPosition, GtidSet, file_number};
use super::{Followed, Layout, Log, Position, RELOAD, Stream, by_index, refuse, require_unique, rows};
use crate::connection::{quote_text, split_table_name};
use crate::socket::malformed;
use crate::{Connection, connect};

pub struct Binlog {
    connection: Box<dyn Connection>,
    url: DatabaseUrl,
    is_mariadb: bool,
    server: String,
    has_gtids: bool,
    /// The databases that the server logs, if not all, and those that it doesn't.
    filters: (String, String),
    is_locking: bool,
}

fn text(value: &str) -> String {
    quote_text(Engine::Mysql, value)
}

fn scope(layout: &Layout) -> String {
    format!("TABLE_SCHEMA = {} AND TABLE_NAME = {}", text(&layout.schema), text(&layout.table))
}

impl Binlog {
    pub fn connect(url: &DatabaseUrl) -> Result<Self> {
        let mut connection = connect(url)?;
        let is_mariadb = connection.product().starts_with("MariaDB");
        let sql = if is_mariadb { "SELECT @@server_id, 0" } else { "SELECT @@server_uuid, @@gtid_mode = 'ON'" };
        let [server, has_gtids] = connection.row(sql)?.map(Option::unwrap_or_default);
        let (has_gtids, filters) = (has_gtids == "1", Default::default());
        Ok(Self { connection, url: url.clone(), is_mariadb, server, has_gtids, filters, is_locking: false })
    }

    fn grant(&mut self, rights: &str, on: &str) -> Result<String> {
        let account = self.connection.value("SELECT CURRENT_USER()")?.unwrap_or_default();
        let (user, host) = account.rsplit_once('@').unwrap_or_default();
        Ok(format!("GRANT {rights} ON {on} TO '{user}'@'{host}';"))
    }

    fn gtids(&mut self, variable: &str) -> Result<GtidSet> {
        self.connection.value(&format!("SELECT @@global.{variable}"))?.unwrap_or_default().try_into()
    }

    /// Waits for the table's open writers, and keeps new ones out.
    fn lock(&mut self, table: &Followed) -> Result<()> {
        // The server drops the lock if this process stalls while it holds it.
        self.connection.run("SET lock_wait_timeout = 2, wait_timeout = 5")?;
        match self.connection.run(&format!("LOCK TABLES {} READ", table.scan.from)) {
            Err(error) if error.kind == ErrorKind::Denied => {
                let problem = "without GTIDs and a key, only a brief lock ties a snapshot to the log";
                let grant = self.grant("LOCK TABLES", &format!("`{}`.*", table.catalog.schema))?;
                refuse("the user", vec![(problem.into(), grant)])
            }
            locked => locked.map(|_| self.is_locking = true),
        }
    }

    fn unlock(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_locking) {
            self.connection.run("UNLOCK TABLES")?;
            self.connection.run("SET lock_wait_timeout = 600, wait_timeout = 86400")?;
        }
        Ok(())
    }
}

impl Log for Binlog {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut *self.connection
    }

    fn check_server(&mut self) -> Result<()> {
        let names = "'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_value_options', 'log_slave_updates'";
        let is_replica = self.connection.replica_lag().is_ok_and(|lag| lag.is_some());
        let mut problems = Vec::new();
        for [name, value] in
            rows(&mut *self.connection, &format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))?
        {
            let set =
                |wanted: &str| format!("SET GLOBAL {name} = '{wanted}'; -- also in my.cnf; then reconnect the writers");
            let fix = match (name.as_str(), value.as_str()) {
                ("log_bin", "OFF") => "-- add log_bin and server_id to my.cnf, and restart the server".to_owned(),
                ("log_slave_updates", "OFF") if is_replica => {
                    "-- add log_slave_updates to my.cnf, and restart the server".to_owned()
                }
                ("binlog_format", "STATEMENT" | "MIXED") => set("ROW"),
                ("binlog_row_image", "MINIMAL" | "NOBLOB" | "FULL_NODUP") => set("FULL"),
                ("binlog_row_value_options", "PARTIAL_JSON") => set(""),
                _ => continue,
            };
            problems.push((format!("{name} is {value}"), fix));
        }
        if !problems.iter().any(|(problem, _)| problem.starts_with("log_bin")) {
            match self.now().and_then(|now| self.open(&[&now])) {
                Err(error) if error.kind == ErrorKind::Denied => {
                    let grant = self.grant("REPLICATION SLAVE, REPLICATION CLIENT", "*.*")?;
                    problems.push(("the user may not read the binlog".into(), grant));
                }
                other => drop(other?),
            }
        }
        refuse("the server", problems)
    }

    fn layouts(&mut self, tables: &[&str]) -> Result<Vec<Layout>> {
        let layout = |name: &&str| {
            let (schema, table) = split_table_name(name);
            let listed = rows(
                &mut *self.connection,
                &format!(
                    "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME \
                 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} ORDER BY ORDINAL_POSITION",
                    schema.map_or_else(|| "DATABASE()".to_owned(), text),
                    text(table)
                ),
            )?;
            let [schema, table, ..]: [String; 5] =
                listed.first().cloned().ok_or_else(|| Error::conflict(format!("{name} has gone")))?;
            let column = |[_, _, name, declared, encoding]: [String; 5]| LogColumn {
                name,
                declared,
                encoding,
                is_backfilled: false,
            };
            Ok(Layout { schema, table, columns: listed.into_iter().map(column).collect(), marks: None })
        };
        tables.iter().map(layout).collect()
    }

    fn check_table(&mut self, table: &Followed, ignores_cascades: bool) -> Result<()> {
        let (layout, connection) = (&table.catalog, &mut *self.connection);
        let scope = scope(layout);
        let kind = connection.value(&format!("SELECT TABLE_TYPE FROM information_schema.TABLES WHERE {scope}"))?;
        if !table.scan.facts.is_transactional || kind.as_deref() != Some("BASE TABLE") {
            return Err(Error::invalid("--log follows only InnoDB tables that are not system-versioned")
                .with_fix("use --cursor"));
        }
        let is_among = |list: &str| list.split(',').any(|name| name == layout.schema);
        if is_among(&self.filters.1) || !(self.filters.0.is_empty() || is_among(&self.filters.0)) {
            return Err(Error::invalid(format!("the server leaves the database {} out of its binlog", layout.schema))
                .with_fix("change binlog_do_db or binlog_ignore_db in my.cnf, and restart the server"));
        }
        for column in layout.columns.iter().filter(|column| table.scan.schema.position(&column.name).is_some()) {
            let is_listed = column.declared.starts_with("enum(") || column.declared.starts_with("set(");
            let problem = match () {
                () if is_listed && column.encoding == "utf8mb4" && column.declared.contains('?') => {
                    "has a label with a ?, which is also how the catalog shows a character of four bytes"
                }
                () if column.declared.ends_with("COMPRESSED*/") => "is compressed",
                () => continue,
            };
            return Err(Error::invalid(format!("--log can't read column {}, which {problem}", column.name))
                .with_fix(format_args!("add --exclude-columns {}, or use --cursor", column.name)));
        }
        let unique = rows(
            connection,
            &format!(
                "SELECT INDEX_NAME, IF(NULLABLE = 'YES', NULL, COLUMN_NAME) FROM information_schema.STATISTICS \
             WHERE {scope} AND NON_UNIQUE = 0 ORDER BY INDEX_NAME"
            ),
        )?;
        require_unique(table, &by_index(&unique))?;
        // The catalog's list of rules is hidden from a user who may only read.
        let [_, definition] = connection.row(&format!("SHOW CREATE TABLE {}", table.scan.from))?;
        if !ignores_cascades && statement::has_cascade(&definition.unwrap_or_default()) {
            return Err(Error::invalid(
                "a foreign key's CASCADE or SET NULL changes its rows, and the binlog leaves that out",
            )
            .with_fix("pass --ignore-cascades, and run karez verify --repair to bring those changes in"));
        }
        Ok(())
    }

    /// A transaction is in the binlog a moment before snapshots see it, so the file's end alone would lose it.
    fn before_snapshot(&mut self, table: &Followed, _cancel: &Cancel) -> Result<Position> {
        if self.is_mariadb || (self.has_gtids && !table.key.is_empty()) {
            return self.now();
        }
        self.lock(table)?;
        let position = self.now()?;
        if !table.key.is_empty() {
            self.unlock()?;
        }
        Ok(position)
    }

    fn in_snapshot(&mut self, reader: &mut dyn Connection, position: Position) -> Result<Position> {
        self.unlock()?;
        if !self.is_mariadb {
            return Ok(position);
        }
        // The server leaks these values between sessions that ask at once, so several answers must agree.
        let mut answers = Vec::new();
        while answers.len() < 4 {
            let answer: Vec<[String; 2]> = rows(reader, "SHOW STATUS LIKE 'Binlog_snapshot_%'")?;
            answers.retain(|earlier| *earlier == answer);
            answers.push(answer);
        }
        let [[_, file], [_, offset]] = &answers[0][..] else { return Err(malformed()) };
        let offset = offset.parse().map_err(|_| malformed())?;
        Ok(Position::Binlog(BinlogPosition { file: file.clone(), offset, ..position.binlog()?.clone() }))
    }

    fn now(&mut self) -> Result<Position> {
        // A transaction joins this set only when snapshots see it.
        let gtids = self.has_gtids.then(|| self.gtids("gtid_executed")).transpose()?;
        let status = match self.connection.run("SHOW MASTER STATUS") {
            Err(error) if error.kind == ErrorKind::Invalid => self.connection.run("SHOW BINARY LOG STATUS"),
            other => other,
        }?;
        let field = |name| status.field(name).unwrap_or_default().to_owned();
        self.filters = (field("Binlog_Do_DB"), field("Binlog_Ignore_DB"));
        let offset = field("Position").parse().map_err(|_| malformed())?;
        Ok(Position::Binlog(BinlogPosition {
            server: self.server.clone(),
            file: field("File"),
            offset,
            born: None,
            gtids,
        }))
    }

    fn backlogs(&mut self, positions: &[&Position]) -> Result<Vec<Result<u64>>> {
        let files = self.connection.run("SHOW BINARY LOGS")?.rows;
        let files: Vec<(&str, u64)> =
            files.iter().filter_map(|row| Some((row[0].as_deref()?, row[1].as_ref()?.parse().ok()?))).collect();
        let sets = self
            .has_gtids
            .then(|| Ok::<_, Error>((self.gtids("gtid_purged")?, self.gtids("gtid_executed")?)))
            .transpose()?;
        let backlog = |position: &&Position| {
            let at = position.binlog()?;
            let is_here = at.server == self.server;
            let later = files.iter().filter(|(file, _)| !is_here || file_number(file) >= file_number(&at.file));
            let bytes = later.map(|(_, bytes)| bytes).sum::<u64>().saturating_sub(at.offset);
            let problem = match (at.gtids.as_ref(), &sets) {
                (Some(ours), Some((purged, _))) if !purged.is_within(ours) => {
                    format!("the binlog after {position} was purged")
                }
                (Some(ours), Some((_, all))) if !ours.is_within(all) => {
                    "the server lacks transactions that the table has: it was reset, or is a replica that lags"
                        .to_owned()
                }
                (Some(_), Some(_)) => return Ok(bytes),
                (Some(_), None) | (None, Some(_)) => "the server's gtid_mode has changed".to_owned(),
                _ if !is_here => {
                    format!("the table's position is in the binlog of server {}, not {}", at.server, self.server)
                }
                _ if files.iter().any(|&(file, bytes)| file == at.file && bytes >= at.offset) => return Ok(bytes),
                _ => format!("the binlog after {position} was purged or reset"),
            };
            Err(Error::data(problem).with_fix(RELOAD))
        };
        Ok(positions.iter().map(backlog).collect())
    }

    fn open(&mut self, positions: &[&Position]) -> Result<Box<dyn Stream>> {
        let positions = positions.iter().map(|position| position.binlog()).collect::<Result<Vec<_>>>()?;
        let earliest =
            positions.iter().min_by_key(|position| position.order()).ok_or_else(|| Error::internal("no table"))?;
        let gtids = positions.iter().filter_map(|position| position.gtids.clone()).reduce(|all, one| all.common(&one));
        let start = BinlogPosition { server: self.server.clone(), born: None, gtids, ..(*earliest).clone() };
        Ok(Box::new(BinlogStream::start(&self.url, start)?))
    }
}
