//! What each engine provides. Everything else in this crate is written once, on top of it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use karez_core::{DatabaseUrl, Engine, Error, Result, Selection, TableSchema};

use crate::{BatchSink, NulledValues, Scan, mysql, postgres, sqlite};

pub fn connect(url: &DatabaseUrl) -> Result<Box<dyn Connection>> {
    let opened = match url.engine {
        Engine::Mysql => mysql::Mysql::connect(url).map(|opened| Box::new(opened) as Box<dyn Connection>),
        Engine::Postgres => postgres::Postgres::connect(url).map(|opened| Box::new(opened) as _),
        Engine::Sqlite => sqlite::Sqlite::open(url, false).map(|opened| Box::new(opened) as _),
    };
    opened.map_err(|error| error.at(format_args!("can't connect to {url}")))
}

/// Ends, from any thread, whatever a connection is running. The connection is of no use afterwards.
pub type Interrupt = Arc<dyn Fn() + Send + Sync>;

/// The result of a statement, as the server spells it.
#[derive(Debug, Default)]
pub struct Answer {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    pub affected: u64,
    /// MySQL's count of warnings and notes.
    pub warnings: u16,
}

impl Answer {
    /// The named column of the first row.
    pub(crate) fn field(&self, column: &str) -> Option<&str> {
        let position = self.columns.iter().position(|name| name.eq_ignore_ascii_case(column))?;
        self.rows.first()?.get(position)?.as_deref()
    }
}

/// What the catalog knows of a table beyond its columns' types.
#[derive(Clone, Debug, Default)]
pub struct TableFacts {
    pub(crate) key: Vec<String>,
    pub(crate) comment: Option<String>,
    pub(crate) columns: HashMap<String, ColumnFacts>,
    /// Columns that `*` leaves out.
    pub(crate) hidden: Vec<String>,
    /// A stored table whose snapshots several connections can share; not a view, nor a MyISAM or foreign table.
    pub is_transactional: bool,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnFacts {
    pub declared: String,
    pub comment: Option<String>,
    pub collation: Option<String>,
    /// The server stamps it at each change.
    pub is_stamped_on_update: bool,
}

/// A column of a statement's result.
#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    /// The engine's name for the type, for results that have no catalog entry.
    pub(crate) declared: String,
    /// SQL that makes the value arrive exactly, with `{}` in its place.
    pub(crate) read_as: Option<&'static str>,
}

impl ResultColumn {
    pub(crate) fn read(&self, value: &str) -> String {
        self.read_as.unwrap_or("{}").replace("{}", value)
    }
}

pub trait Connection: Send {
    fn engine(&self) -> Engine;

    /// The server's product and version.
    fn product(&self) -> &str;

    /// The server's number for this connection.
    fn session_id(&self) -> u64;

    /// Runs one statement of any kind and holds its whole result.
    fn run(&mut self, sql: &str) -> Result<Answer>;

    /// Plans a query without running it.
    fn result_columns(&mut self, sql: &str) -> Result<Vec<ResultColumn>>;

    /// One entry for each name, in one go; `None` where there is no such table.
    fn table_facts(&mut self, tables: &[&str]) -> Result<Vec<Option<TableFacts>>>;

    /// The planner's guess at the rows that a query gives.
    fn estimate_rows(&mut self, sql: &str) -> Result<u64>;

    /// Streams the rows of the scan that meet the condition. After an error the connection is of no use.
    fn read(&mut self, scan: &Scan, condition: Option<&str>, sink: BatchSink<'_>) -> Result<NulledValues>;

    /// Runs LOAD DATA LOCAL or COPY FROM STDIN on the blocks that `next` gives. Use a transaction: if `next` fails,
    /// MySQL keeps the rows that it has.
    fn load(&mut self, sql: &str, next: &mut dyn FnMut() -> Result<Option<Vec<u8>>>) -> Result<Answer>;

    fn interrupt(&self) -> Interrupt;

    fn databases(&mut self) -> Result<Vec<String>>;

    /// Tables and views of a schema, or of the URL's own.
    fn tables_in(&mut self, schema: Option<&str>) -> Result<Vec<String>>;

    /// The first column of each index.
    fn indexed_columns(&mut self, table: &str) -> Result<Vec<String>>;

    /// How far this server is behind its primary, or `None` if it is no replica.
    fn replica_lag(&mut self) -> Result<Option<std::time::Duration>>;

    fn tables(&mut self) -> Result<Vec<String>> {
        self.tables_in(None)
    }

    /// The first column of each row.
    fn list(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.run(sql)?.rows.into_iter().filter_map(|row| row.into_iter().next()?).collect())
    }

    /// The first column of the first row.
    fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.list(sql)?.into_iter().next())
    }
}

impl dyn Connection + '_ {
    pub fn describe(&mut self, selection: &Selection) -> Result<TableSchema> {
        Ok(Scan::plan(self, selection, &[], None)?.schema)
    }

    /// The only row of a query.
    pub(crate) fn row<const N: usize>(&mut self, sql: &str) -> Result<[Option<String>; N]> {
        let row = self.run(sql)?.rows.into_iter().next().unwrap_or_else(|| vec![None; N]);
        row.try_into().map_err(|_| Error::internal(format!("unexpected columns from {sql}")))
    }
}

pub fn quote_name(engine: Engine, name: &str) -> String {
    match engine {
        // SQLite reads an unknown name in double quotes as a string.
        Engine::Mysql | Engine::Sqlite => format!("`{}`", name.replace('`', "``")),
        Engine::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// `schema.table` in its parts; quotes let either hold a dot.
pub fn split_table_name(name: &str) -> (Option<&str>, &str) {
    fn unquoted(part: &str) -> &str {
        ['`', '"'].iter().find_map(|&quote| part.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(part)
    }
    let quoted_part = name.chars().next().filter(|c| matches!(c, '`' | '"')).and_then(|quote| name[1..].find(quote));
    let start = quoted_part.unwrap_or(0);
    match name[start..].find('.').map(|dot| start + dot) {
        Some(dot) => (Some(unquoted(&name[..dot])), unquoted(&name[dot + 1..])),
        None => (None, unquoted(name)),
    }
}

pub fn quote_table(engine: Engine, name: &str) -> String {
    match split_table_name(name) {
        (Some(schema), table) => format!("{}.{}", quote_name(engine, schema), quote_name(engine, table)),
        (None, table) => quote_name(engine, table),
    }
}

/// A string literal that means the same under every server setting.
pub fn quote_text(engine: Engine, text: &str) -> String {
    let doubled = text.replace('\'', "''");
    match engine {
        _ if !text.contains('\\') => format!("'{doubled}'"),
        Engine::Mysql => format!("_utf8mb4 X'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()),
        Engine::Postgres => format!("E'{}'", doubled.replace('\\', "\\\\")),
        Engine::Sqlite => format!("'{doubled}'"),
    }
}

/// A number that the server gave as text.
pub(crate) fn number<T: std::str::FromStr>(text: &Option<String>) -> Option<T> {
    text.as_ref()?.parse().ok()
}
