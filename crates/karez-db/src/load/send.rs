//! Each engine's fastest way to take rows, and the check that it took them all as they were.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use karez_core::{DatabaseUrl, Engine, Error, ErrorKind, Result};
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};

use super::copy;
use super::encode::{Encoder, Form, Mapping};
use super::limits::{Number, has_numeric_affinity, sqlite_number};
use super::stage::ROW_NUMBER;
use crate::connection::quote_name;
use crate::sqlite::{Sqlite, failure};
use crate::{Answer, Connection, connect};

/// Below the smallest max_allowed_packet that servers ship with.
const INSERT_BYTES: usize = 1 << 19;
/// Warnings that a statement is unsafe for, or left out of, the binary log; they say nothing of its rows.
const HARMLESS_WARNINGS: [&str; 2] = ["1592", "1196"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadMethod {
    LoadData,
    BinaryCopy,
    TextCopy,
    Inserts,
}

impl std::fmt::Display for LoadMethod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::LoadData => "LOAD DATA",
            Self::BinaryCopy => "binary COPY",
            Self::TextCopy => "COPY",
            Self::Inserts => "INSERT",
        })
    }
}

pub enum Link {
    Server(Box<dyn Connection>),
    File(Box<Sqlite>),
}

impl Link {
    pub fn open(url: &DatabaseUrl, create: bool) -> Result<Self> {
        match url.engine {
            Engine::Sqlite => {
                let opened = Sqlite::open(url, create).map_err(|error| error.at(format_args!("can't open {url}")))?;
                Ok(Self::File(Box::new(opened)))
            }
            _ => connect(url).map(Self::Server),
        }
    }

    pub fn connection(&mut self) -> &mut dyn Connection {
        match self {
            Self::Server(connection) => &mut **connection,
            Self::File(file) => &mut **file,
        }
    }

    pub fn run(&mut self, sql: &str) -> Result<Answer> {
        self.connection().run(sql)
    }

    /// Runs a statement that writes, and returns its count of rows.
    pub fn write(&mut self, sql: &str) -> Result<u64> {
        let answer = self.run(sql)?;
        self.without_warnings(&answer)
    }

    /// MySQL reports what it cut or skipped in a LOAD DATA LOCAL only as warnings, whatever the mode.
    fn without_warnings(&mut self, answer: &Answer) -> Result<u64> {
        if answer.warnings == 0 {
            return Ok(answer.affected);
        }
        let mut warnings = self.run("SHOW WARNINGS")?.rows;
        let are_all_shown = warnings.len() == usize::from(answer.warnings);
        warnings.retain(|row| !HARMLESS_WARNINGS.contains(&row[1].as_deref().unwrap_or_default()));
        match warnings.first().map(Vec::as_slice) {
            Some([_, Some(code), Some(text)]) => Err(Error::data(format!("{text} (MySQL error {code})"))),
            None if are_all_shown => Ok(answer.affected),
            _ => Err(Error::data("the server changed or skipped a value")),
        }
    }
}

pub struct Sender {
    pub method: LoadMethod,
    sql: String,
    /// For MySQL, what stands before and after each value; for SQLite, whether the column prefers numbers.
    wrappers: Vec<(&'static str, &'static str)>,
    prefers_numbers: Vec<bool>,
}

fn wrapper(mapping: &Mapping) -> (&'static str, &'static str) {
    match mapping.column.kind() {
        "bit" | "year" => ("CAST(", " AS UNSIGNED)"),
        _ if mapping.sent == DataType::Binary => ("UNHEX(", ")"),
        _ => ("", ""),
    }
}

impl Sender {
    /// `table` is quoted.
    pub fn new(link: &mut Link, table: &str, encoder: &Encoder) -> Result<Self> {
        let (engine, mappings) = (link.connection().engine(), || encoder.mappings.iter());
        let numbers = || encoder.is_numbered.then_some(ROW_NUMBER);
        let names = mappings().map(|mapping| mapping.column.name.as_str()).chain(numbers());
        let names: Vec<String> = names.map(|name| quote_name(engine, name)).collect();
        let wrappers: Vec<_> = mappings().map(wrapper).chain(numbers().map(|_| ("", ""))).collect();
        let list = names.join(", ");
        let (method, sql) = match encoder.form {
            Form::PostgresBinary => {
                (LoadMethod::BinaryCopy, format!("COPY {table} ({list}) FROM STDIN (FORMAT binary)"))
            }
            Form::PostgresText => (LoadMethod::TextCopy, format!("COPY {table} ({list}) FROM STDIN")),
            // OR ABORT overrides a table's own rule to ignore or replace.
            Form::SqliteValues => {
                let marks = vec!["?"; names.len()].join(", ");
                (LoadMethod::Inserts, format!("INSERT OR ABORT INTO {table} ({list}) VALUES ({marks})"))
            }
            Form::MysqlText => {
                let sql = load_data(table, &names, &wrappers);
                match link.connection().load(&sql, &mut || Ok(None)) {
                    Err(error) if error.kind != ErrorKind::Connection => {
                        (LoadMethod::Inserts, format!("INSERT INTO {table} ({list}) VALUES "))
                    }
                    outcome => outcome.map(|_| (LoadMethod::LoadData, sql))?,
                }
            }
        };
        let prefers_numbers = mappings().map(|mapping| has_numeric_affinity(&mapping.column)).chain([true]).collect();
        Ok(Self { method, sql, wrappers, prefers_numbers })
    }

    /// `bytes` are the batches, encoded.
    pub fn send(&self, link: &mut Link, batches: &[RecordBatch], bytes: Vec<u8>) -> Result<()> {
        let taken = match (&mut *link, self.method) {
            (Link::File(file), _) => batches.iter().map(|batch| self.bind_rows(file, batch).map_err(failure)).sum(),
            (_, LoadMethod::Inserts) => self.insert_rows(link, &bytes),
            (Link::Server(connection), method) => {
                let mut blocks = match method {
                    LoadMethod::BinaryCopy => vec![copy::TRAILER.to_vec(), bytes, copy::HEADER.to_vec()],
                    _ => vec![bytes],
                };
                let answer = connection.load(&self.sql, &mut || Ok(blocks.pop()))?;
                link.without_warnings(&answer)
            }
        }?;
        if taken < batches.iter().map(|batch| batch.num_rows() as u64).sum() {
            return Err(skipped());
        }
        Ok(())
    }

    /// Rewrites LOAD DATA's text as lists of values; SQL's literals have the same escapes.
    fn insert_rows(&self, link: &mut Link, mut text: &[u8]) -> Result<u64> {
        let (mut sql, mut taken) = (self.sql.clone().into_bytes(), 0);
        while !text.is_empty() {
            for (position, (before, after)) in self.wrappers.iter().enumerate() {
                sql.push(if position == 0 { b'(' } else { b',' });
                sql.extend_from_slice(before.as_bytes());
                text = write_literal(text, &mut sql).ok_or_else(|| Error::internal("a row ends early"))?;
                sql.extend_from_slice(after.as_bytes());
            }
            sql.push(b')');
            if sql.len() < INSERT_BYTES && !text.is_empty() {
                sql.push(b',');
                continue;
            }
            taken += link.write(simdutf8::basic::from_utf8(&sql).map_err(Error::internal)?)?;
            sql.truncate(self.sql.len());
        }
        Ok(taken)
    }

    fn bind_rows(&self, file: &Sqlite, batch: &RecordBatch) -> rusqlite::Result<u64> {
        let (mut statement, mut taken) = (file.database.prepare(&self.sql)?, 0);
        for row in 0..batch.num_rows() {
            for (position, values) in batch.columns().iter().enumerate() {
                let value = match values.data_type() {
                    _ if values.is_null(row) => ValueRef::Null,
                    DataType::Int64 => ValueRef::Integer(values.as_primitive::<Int64Type>().value(row)),
                    DataType::Float64 => ValueRef::Real(values.as_primitive::<Float64Type>().value(row)),
                    DataType::Binary => ValueRef::Blob(values.as_binary::<i32>().value(row)),
                    // SQLite's own reading of a number may miss the nearest double.
                    _ => match values.as_string::<i32>().value(row) {
                        text if !self.prefers_numbers[position] => ValueRef::Text(text.as_bytes()),
                        text => match sqlite_number(text) {
                            Some(Number::Whole(number)) => ValueRef::Integer(number),
                            Some(Number::Real(number)) => ValueRef::Real(number),
                            None => ValueRef::Text(text.as_bytes()),
                        },
                    },
                };
                statement.raw_bind_parameter(position + 1, value)?;
            }
            taken += statement.raw_execute()? as u64;
        }
        Ok(taken)
    }
}

pub fn skipped() -> Error {
    Error::data("a trigger or a rule of the table, or another writer, made the server skip a row")
}

fn load_data(table: &str, names: &[String], wrappers: &[(&str, &str)]) -> String {
    let (mut fields, mut assignments) = (Vec::new(), Vec::new());
    for (position, (name, (before, after))) in names.iter().zip(wrappers).enumerate() {
        fields.push(if before.is_empty() { name.clone() } else { format!("@karez{position}") });
        assignments.extend((!before.is_empty()).then(|| format!("{name} = {before}@karez{position}{after}")));
    }
    let set = if assignments.is_empty() { "" } else { "SET " };
    let (fields, assignments) = (fields.join(", "), assignments.join(", "));
    format!("LOAD DATA LOCAL INFILE 'karez' INTO TABLE {table} CHARACTER SET utf8mb4 ({fields}) {set}{assignments}")
}

/// Moves the first field into the statement, and returns what follows its delimiter.
fn write_literal<'a>(mut text: &'a [u8], sql: &mut Vec<u8>) -> Option<&'a [u8]> {
    if let [b'\\', b'N', _, rest @ ..] = text {
        sql.extend_from_slice(b"NULL");
        return Some(rest);
    }
    sql.push(b'\'');
    loop {
        let (plain, rest) = text.split_at(text.iter().position(|byte| b"\t\n\\'".contains(byte))?);
        sql.extend_from_slice(plain);
        text = match rest {
            [b'\\', escaped, rest @ ..] => {
                sql.extend_from_slice(&[b'\\', *escaped]);
                rest
            }
            [b'\'', rest @ ..] => {
                sql.extend_from_slice(b"''");
                rest
            }
            _ => {
                sql.push(b'\'');
                return rest.get(1..);
            }
        };
    }
}
