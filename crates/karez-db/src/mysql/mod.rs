//! MySQL and MariaDB. Stock drivers allocate for each value, so this is a thin client of our own.

pub mod decode;
mod login;
pub mod wire;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use karez_core::{DatabaseUrl, Engine, Result};

use self::decode::{Decoder, decode_rows, result_column};
use self::wire::{END, Wire};
use crate::batch::BatchBuilder;
use crate::connection::{ColumnFacts, ResultColumn, number, quote_table, quote_text, split_table_name};
use crate::socket::{Row, malformed};
use crate::{Answer, BatchSink, Connection, Interrupt, NulledValues, Scan, TableFacts};

/// A global limit on rows or time would cut a copy short, and a slow disk must not look like a dead client.
const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
                       net_write_timeout = 86400, net_read_timeout = 86400, wait_timeout = 86400, lock_wait_timeout = 600";

pub struct Mysql {
    wire: Wire,
    url: DatabaseUrl,
    product: String,
    session_id: u64,
    /// Tells this server from others behind the same address.
    server: Option<String>,
}

impl Mysql {
    pub fn connect(url: &DatabaseUrl) -> Result<Self> {
        let mut wire = login::log_in(url)?;
        let sql = "SELECT CONNECTION_ID() AS id, VERSION() AS version, CONCAT_WS(':', @@hostname, @@port) AS server";
        let answer = wire.query(sql, None)?;
        let version = answer.field("version").unwrap_or_default();
        let (name, time_limit) = if version.contains("MariaDB") {
            ("MariaDB", "max_statement_time")
        } else {
            ("MySQL", "max_execution_time")
        };
        let own = url.session_variables.as_ref().map(|own| format!(", {own}")).unwrap_or_default();
        wire.query(&format!("{SESSION}, {time_limit} = 0{own}"), None)?;
        wire.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ", None)?;
        Ok(Self {
            wire,
            url: url.clone(),
            product: format!("{name} {}", version.split('-').next().unwrap_or_default()),
            session_id: answer.field("id").and_then(|id| id.parse().ok()).ok_or_else(malformed)?,
            server: answer.field("server").map(str::to_owned),
        })
    }

    pub fn into_wire(self) -> Wire {
        self.wire
    }

    fn schema_facts(&mut self, schema: Option<&str>, tables: &[&str]) -> Result<HashMap<String, TableFacts>> {
        // MariaDB and MySQL 5.7 open every table of the database unless the name is compared with =.
        let names = match tables {
            [only] => format!("= {}", text(only)),
            _ => format!("IN ({})", tables.iter().map(|table| text(table)).collect::<Vec<_>>().join(", ")),
        };
        let mut rows = |list: &str, view: &str, rest: &str| -> Result<Vec<Vec<String>>> {
            let scope = format!("TABLE_SCHEMA = {} AND TABLE_NAME {names}", schema_name(schema));
            let answer =
                self.run(&format!("SELECT TABLE_NAME, {list} FROM information_schema.{view} WHERE {scope} {rest}"))?;
            Ok(answer.rows.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect())
        };
        let said = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let mut found = HashMap::new();
        for row in rows("ENGINE, TABLE_COMMENT, DATA_LENGTH", "TABLES", "")? {
            let [table, engine, comment, bytes] = &row[..] else { return Err(malformed()) };
            let facts = TableFacts {
                // A view has no engine, and "VIEW" for a comment.
                comment: said(comment).filter(|_| !engine.is_empty()),
                is_transactional: engine == "InnoDB",
                bytes: bytes.parse().unwrap_or_default(),
                ..TableFacts::default()
            };
            found.insert(table.clone(), facts);
        }
        let list = "COLUMN_NAME, COLUMN_TYPE, COLUMN_COMMENT, COLLATION_NAME, EXTRA";
        for row in rows(list, "COLUMNS", "ORDER BY ORDINAL_POSITION")? {
            let [table, name, declared, comment, collation, extra] = &row[..] else { return Err(malformed()) };
            let Some(facts) = found.get_mut(table) else { continue };
            facts.hidden.extend(extra.contains("INVISIBLE").then(|| name.clone()));
            let column = ColumnFacts {
                declared: declared.clone(),
                comment: said(comment),
                collation: said(collation),
                is_stamped_on_update: extra.to_lowercase().contains("on update"),
            };
            facts.columns.insert(name.clone(), column);
        }
        for row in rows("COLUMN_NAME", "STATISTICS", "AND INDEX_NAME = 'PRIMARY' ORDER BY SEQ_IN_INDEX")? {
            let [table, name] = &row[..] else { return Err(malformed()) };
            let Some(facts) = found.get_mut(table) else { continue };
            // The key of a system-versioned table ends with a column that is not listed.
            facts.key.extend(facts.columns.contains_key(name).then(|| name.clone()));
        }
        Ok(found)
    }
}

fn text(value: &str) -> String {
    quote_text(Engine::Mysql, value)
}

/// The server turns a character that Unicode lacks into `?` without a word. This SQL makes such a value arrive as
/// bytes that are no UTF-8, so that it stops the run.
pub fn checked_text(column: &str, collation: &str) -> Option<String> {
    let is_whole = ["utf", "ucs2", "latin1", "gb18030", "binary"].iter().any(|charset| collation.starts_with(charset));
    let converted = format!("CONVERT({column} USING utf8mb4)");
    let marks = |text: &str| format!("LENGTH({text}) - LENGTH(REPLACE({text}, '?', ''))");
    (!is_whole).then(|| {
        let kept = format!("IF({} = {}, CAST({converted} AS BINARY), NULL)", marks(column), marks(&converted));
        format!("COALESCE({kept}, CONCAT(X'FF', CAST(LEFT({column}, 50) AS BINARY)))")
    })
}

fn schema_name(schema: Option<&str>) -> String {
    schema.map_or_else(|| "DATABASE()".to_owned(), text)
}

impl Connection for Mysql {
    fn engine(&self) -> Engine {
        Engine::Mysql
    }

    fn product(&self) -> &str {
        &self.product
    }

    fn session_id(&self) -> u64 {
        self.session_id
    }

    fn run(&mut self, sql: &str) -> Result<Answer> {
        self.wire.query(sql, None)
    }

    fn result_columns(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        Ok(self.wire.describe(sql)?.iter().map(result_column).collect())
    }

    fn table_facts(&mut self, tables: &[&str]) -> Result<Vec<Option<TableFacts>>> {
        let parts: Vec<_> = tables.iter().map(|name| split_table_name(name)).collect();
        let mut by_schema: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
        parts.iter().for_each(|&(schema, table)| by_schema.entry(schema).or_default().push(table));
        let found = by_schema.iter().map(|(&schema, tables)| Ok((schema, self.schema_facts(schema, tables)?)));
        let found = found.collect::<Result<BTreeMap<_, _>>>()?;
        Ok(parts.iter().map(|(schema, table)| found.get(schema)?.get(*table).cloned()).collect())
    }

    fn estimate_rows(&mut self, sql: &str) -> Result<u64> {
        let format = if self.product.starts_with("MySQL") { "FORMAT=TRADITIONAL " } else { "" };
        let plan = self.run(&format!("EXPLAIN {format}{sql}"))?;
        Ok(plan.field("rows").and_then(|rows| rows.parse().ok()).unwrap_or_default())
    }

    fn read(&mut self, scan: &Scan, condition: Option<&str>, sink: BatchSink<'_>) -> Result<NulledValues> {
        let sent = self.wire.execute(&scan.sql(condition))?;
        let pairs = sent.iter().zip(scan.schema.columns.fields());
        let decoders =
            pairs.map(|(column, field)| Decoder::new(column, field.data_type())).collect::<Result<Vec<_>>>()?;
        let mut batch = BatchBuilder::new(scan, sink);
        let zero_dates = self.url.zero_dates;
        let mut add = |rows: &mut [Row<'_>]| {
            batch.add_rows(rows, |rows, columns| decode_rows(rows, &decoders, columns, zero_dates))
        };
        loop {
            match &mut self.wire.buffered_rows()[..] {
                [] => {}
                rows => {
                    add(rows)?;
                    continue;
                }
            }
            match self.wire.packet()? {
                [END, ..] => return batch.finish(),
                row => add(&mut [Row::new(row)])?,
            }
        }
    }

    fn load(&mut self, sql: &str, next: &mut dyn FnMut() -> Result<Option<Vec<u8>>>) -> Result<Answer> {
        self.wire.query(sql, Some(next))
    }

    fn interrupt(&self) -> Interrupt {
        let (close, url, id, server) =
            (self.wire.socket.closer(), self.url.clone(), self.session_id, self.server.clone());
        Arc::new(move || {
            close();
            // A server that is sorting or waiting doesn't notice a closed socket.
            let url = DatabaseUrl { connect_timeout: Duration::from_secs(2), ..url.clone() };
            if let Some(mut killer) = Self::connect(&url).ok().filter(|killer| killer.server == server) {
                let _ = killer.run(&format!("KILL {id}"));
            }
        })
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.list("SHOW DATABASES")
    }

    fn tables_in(&mut self, schema: Option<&str>) -> Result<Vec<String>> {
        let from = schema.map(|schema| format!("FROM {}", crate::connection::quote_name(Engine::Mysql, schema)));
        self.list(&format!("SHOW TABLES {}", from.unwrap_or_default()))
    }

    fn indexed_columns(&mut self, table: &str) -> Result<Vec<String>> {
        let table = quote_table(Engine::Mysql, table);
        let indexes = self.run(&format!("SHOW INDEX FROM {table} WHERE Seq_in_index = 1 AND Index_type = 'BTREE'"))?;
        Ok(indexes.rows.into_iter().filter_map(|row| row.into_iter().nth(4)?).collect())
    }

    fn replica_lag(&mut self) -> Result<Option<Duration>> {
        let status = self.run("SHOW REPLICA STATUS").or_else(|_| self.run("SHOW SLAVE STATUS"))?;
        let lag = status.field("Seconds_Behind_Source").or_else(|| status.field("Seconds_Behind_Master"));
        // A stopped replica shows no lag at all.
        let lag = number(&lag.map(str::to_owned)).map_or(Duration::MAX, Duration::from_secs);
        Ok((!status.rows.is_empty()).then_some(lag))
    }
}
