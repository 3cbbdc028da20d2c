//! SQLite files.

mod decode;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use karez_core::{DatabaseUrl, Engine, Error, ErrorKind, Result};
use rusqlite::{ErrorCode, OpenFlags};

pub use self::decode::declared_type;
use self::decode::{Kinds, push_value, spell};
use crate::batch::BatchBuilder;
use crate::connection::{ColumnFacts, ResultColumn, quote_text, split_table_name};
use crate::scan::quote_all;
use crate::{Answer, BatchSink, Connection, Interrupt, NulledValues, Scan, TableFacts};

pub struct Sqlite {
    pub database: rusqlite::Connection,
    product: String,
}

impl Sqlite {
    pub fn open(url: &DatabaseUrl, create: bool) -> Result<Self> {
        // Writable if the file allows it, since a reader may have to roll a crashed writer's journal back.
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
        let database = rusqlite::Connection::open_with_flags(&url.database, flags).map_err(failure)?;
        database.busy_timeout(Duration::from_secs(60)).map_err(failure)?;
        let mut opened = Self { database, product: format!("SQLite {}", rusqlite::version()) };
        opened.run("PRAGMA schema_version")?;
        Ok(opened)
    }

    fn kinds(&self, sql: &str) -> rusqlite::Result<Vec<Kinds>> {
        let mut statement = self.database.prepare(sql)?;
        let mut found = vec![Kinds::default(); statement.column_count()];
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            for (position, kinds) in found.iter_mut().enumerate() {
                kinds.add(row.get_ref(position)?);
            }
        }
        Ok(found)
    }

    fn facts(&mut self, name: &str) -> Result<Option<TableFacts>> {
        let table = text(split_table_name(name).1);
        let kind =
            self.value(&format!("SELECT type FROM sqlite_master WHERE type IN ('table', 'view') AND name = {table}"))?;
        let key = self.list(&format!("SELECT name FROM pragma_table_info({table}) WHERE pk > 0 ORDER BY pk"))?;
        let sql = format!(
            "SELECT c.name, t.type, c.coll FROM pragma_index_list({table}) i, pragma_index_xinfo(i.name) c \
             JOIN pragma_table_info({table}) t ON t.name = c.name WHERE i.[unique] AND c.key"
        );
        let columns = self.run(&sql)?.rows.into_iter().filter_map(|row| {
            let [name, declared, collation] = row.try_into().ok()?;
            Some((name?, ColumnFacts { declared: declared?.to_lowercase(), collation, ..ColumnFacts::default() }))
        });
        Ok(kind.map(|_| TableFacts { key, columns: columns.collect(), ..TableFacts::default() }))
    }
}

fn text(value: &str) -> String {
    quote_text(Engine::Sqlite, value)
}

pub fn failure(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen) => Error::not_found(error).with_fix("check the path after sqlite:"),
        Some(ErrorCode::NotADatabase) => Error::invalid(error).with_fix("name a SQLite file"),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::conflict(error),
        _ => match error {
            rusqlite::Error::SqlInputError { msg, .. } => Error::invalid(msg).with_fix("check the SQL and its names"),
            other => Error::new(ErrorKind::Database, other),
        },
    }
}

impl Connection for Sqlite {
    fn engine(&self) -> Engine {
        Engine::Sqlite
    }

    fn product(&self) -> &str {
        &self.product
    }

    fn session_id(&self) -> u64 {
        0
    }

    fn run(&mut self, sql: &str) -> Result<Answer> {
        let run = || {
            let before = self.database.total_changes();
            let mut statement = self.database.prepare(sql)?;
            let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
            let rows =
                statement.query_map([], |row| (0..columns.len()).map(|n| row.get_ref(n).map(spell)).collect())?;
            let rows = rows.collect::<rusqlite::Result<_>>()?;
            Ok(Answer { columns, rows, affected: self.database.total_changes() - before, warnings: 0 })
        };
        run().map_err(failure)
    }

    fn result_columns(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        let statement = self.database.prepare(sql).map_err(failure)?;
        let columns = statement.columns().map(|column| {
            let declared = column.decl_type().unwrap_or_default().to_lowercase();
            let data_type = declared_type(&declared).unwrap_or(DataType::Null);
            ResultColumn { name: column.name().to_owned(), data_type, declared, read_as: None }
        });
        let mut columns: Vec<ResultColumn> = columns.collect();
        drop(statement);
        let open: Vec<&mut ResultColumn> = columns.iter_mut().filter(|column| column.data_type.is_null()).collect();
        if !open.is_empty() {
            let names: Vec<String> = open.iter().map(|column| column.name.clone()).collect();
            let found = self.kinds(&format!("SELECT {} FROM ({sql})", quote_all(Engine::Sqlite, &names)));
            for (column, kinds) in open.into_iter().zip(found.map_err(failure)?) {
                column.data_type = kinds.data_type(&column.declared);
            }
        }
        Ok(columns)
    }

    fn table_facts(&mut self, tables: &[&str]) -> Result<Vec<Option<TableFacts>>> {
        tables.iter().map(|name| self.facts(name)).collect()
    }

    fn estimate_rows(&mut self, _sql: &str) -> Result<u64> {
        Ok(0)
    }

    fn read(&mut self, scan: &Scan, condition: Option<&str>, sink: BatchSink<'_>) -> Result<NulledValues> {
        let mut statement = self.database.prepare(&scan.sql(condition)).map_err(failure)?;
        let mut rows = statement.query([]).map_err(failure)?;
        let mut batch = BatchBuilder::new(scan, sink);
        while let Some(row) = rows.next().map_err(failure)? {
            let mut bytes = 0;
            for (position, (column, field)) in batch.columns.iter_mut().zip(scan.schema.columns.fields()).enumerate() {
                bytes += push_value(column, field.data_type(), row.get_ref(position).map_err(failure)?);
            }
            batch.end_row(bytes)?;
        }
        batch.finish()
    }

    fn load(&mut self, _sql: &str, _next: &mut dyn FnMut() -> Result<Option<Vec<u8>>>) -> Result<Answer> {
        Err(Error::internal("SQLite has no statement that reads a stream"))
    }

    fn interrupt(&self) -> Interrupt {
        let handle = self.database.get_interrupt_handle();
        Arc::new(move || handle.interrupt())
    }

    fn databases(&mut self) -> Result<Vec<String>> {
        self.list("SELECT name FROM pragma_database_list")
    }

    fn tables_in(&mut self, _schema: Option<&str>) -> Result<Vec<String>> {
        self.list(
            "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1",
        )
    }

    fn indexed_columns(&mut self, table: &str) -> Result<Vec<String>> {
        let table = text(split_table_name(table).1);
        self.list(&format!(
            "SELECT c.name FROM pragma_index_list({table}) i, pragma_index_info(i.name) c WHERE c.seqno = 0 \
             UNION SELECT name FROM pragma_table_info({table}) WHERE pk = 1"
        ))
    }

    fn replica_lag(&mut self) -> Result<Option<Duration>> {
        Ok(None)
    }
}
