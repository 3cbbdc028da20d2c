//! Batches to chunks that are ready to send. It needs no connection, so it runs beside the one that sends.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field};
use arrow::util::display::array_value_to_string;
use karez_core::{Engine, Error, Result, SOURCE_TYPE_KEY, TextFormat};
use karez_formats::text;

use super::convert::{convert, hex, map_text, needs_zone, nested, spell};
use super::copy;
use super::limits::{Limit, limits};
use super::target::Column;

/// One statement's worth: large enough to hide the round trip, and small enough to send again to find a bad row.
const CHUNK_BYTES: usize = 4 << 20;
const SHOWN_CHARACTERS: usize = 60;
const FIX: &str = "change the value or the column, or convert it in --query";

/// Names a row by its number, which counts from 1.
pub type RowNamer<'a> = &'a (dyn Fn(u64) -> String + Sync);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    MysqlText,
    PostgresText,
    PostgresBinary,
    SqliteValues,
}

/// What of the server's session decides how a value is read.
#[derive(Clone, Debug, Default)]
pub struct Session {
    /// Unless the server knows it only by an abbreviation.
    pub zone: Option<String>,
    /// MySQL's present offset from UTC.
    pub offset: Option<String>,
    pub money_scale: i8,
}

/// A column of the source, and the one that it goes to.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub source: usize,
    pub column: Column,
    pub sent: DataType,
    pub is_key: bool,
    limits: Vec<Limit>,
    zone: Option<String>,
}

impl Mapping {
    pub fn new(engine: Engine, (source, field): (usize, &Field), column: &Column, session: &Session) -> Result<Self> {
        let from = field.data_type();
        let sent = match engine {
            Engine::Postgres if column.base == "money" => DataType::Decimal128(19, session.money_scale),
            Engine::Sqlite => match crate::sqlite::declared_type(&column.base) {
                Some(DataType::Binary) | None if from.is_nested() => DataType::Utf8,
                Some(DataType::Binary) | None if from.is_temporal() && column.base == "date" => DataType::Date32,
                Some(DataType::Binary) | None => from.clone(),
                Some(declared) => declared,
            },
            _ => column.data_type.clone(),
        };
        let zone = needs_zone(from, &sent).then(|| {
            session.zone.clone().ok_or_else(|| {
                Error::invalid(format!(
                    "column {}: a {} becomes a {} by the server's time zone, whose name the server doesn't tell",
                    column.name,
                    karez_core::type_name(from),
                    column.declared
                ))
                .with_fix("add sessionVariables=time_zone='%2B08:00', or another zone, to the URL")
            })
        });
        let is_padded = field.metadata().get(SOURCE_TYPE_KEY).is_some_and(|declared| declared.contains(":character("));
        let limits = limits(engine, column, &sent, is_padded);
        Ok(Self { source, column: column.clone(), sent, is_key: false, limits, zone: zone.transpose()? })
    }

    pub fn is_instant(&self) -> bool {
        matches!(self.sent, DataType::Timestamp(_, Some(_)))
    }

    /// Fails with the row that doesn't fit.
    fn fit(&self, values: &ArrayRef) -> Result<ArrayRef, (usize, Error)> {
        let converted = |values: &ArrayRef| match values.data_type() {
            DataType::List(_) if self.column.base.ends_with(']') => Ok(Arc::new(nested(values, true)?) as ArrayRef),
            _ => convert(values, &self.sent, self.zone.as_deref()),
        };
        let fitted = converted(values).map_err(|error| {
            let alone = (0..values.len()).find_map(|row| Some((row, converted(&values.slice(row, 1)).err()?)));
            alone.unwrap_or((0, error))
        })?;
        if let Some(row) = fitted
            .logical_nulls()
            .filter(|_| self.column.is_required || self.is_key)
            .and_then(|valid| (valid.null_count() > 0).then(|| valid.iter().position(|is_valid| !is_valid))?)
        {
            let problem = if self.is_key { "NULL can't be a key" } else { "the column takes no NULL" };
            return Err((row, Error::data(problem)));
        }
        for limit in &self.limits {
            if let Some(row) = limit.first_breach(&fitted).map_err(|error| (0, error))? {
                let problem = format!("{} {} {}", show(&fitted, row), limit.problem(), self.column.declared);
                return Err((row, Error::data(problem)));
            }
        }
        Ok(fitted)
    }

    /// Respells the types that the text encoder would write in a way that the server misreads.
    fn respell(&self, values: ArrayRef, form: Form) -> Result<ArrayRef> {
        Ok(match (form, &self.sent) {
            (Form::MysqlText, DataType::Binary) => hex(&values, ""),
            (Form::PostgresText, DataType::Binary) => hex(&values, "\\x"),
            // It counts the locale's smallest unit, and is read in the C locale, which has two decimals.
            (Form::PostgresText, _) if self.column.base == "money" => {
                Arc::new(values.as_primitive::<Decimal128Type>().clone().with_precision_and_scale(19, 2)?)
            }
            (Form::PostgresText, DataType::Date32 | DataType::Timestamp(..)) => {
                let offset = if self.is_instant() { "+00" } else { "" };
                Arc::new(map_text(&spell(&values)?, |text| {
                    match text.strip_prefix('-').unwrap_or(text).split_once('-') {
                        Some((year, rest)) if text.starts_with('-') || year == "0000" => {
                            format!("{:04}-{rest}{offset} BC", year.parse::<u32>().unwrap_or_default() + 1)
                        }
                        _ => format!("{}{offset}", text.trim_start_matches('+')),
                    }
                }))
            }
            (Form::SqliteValues, DataType::Boolean | DataType::Int8 | DataType::Int16 | DataType::Int32) => {
                cast(&values, &DataType::Int64)?
            }
            (Form::SqliteValues, DataType::Float32) => cast(&values, &DataType::Float64)?,
            (Form::SqliteValues, DataType::Int64 | DataType::Float64 | DataType::Binary | DataType::Utf8) => values,
            (Form::SqliteValues, _) => Arc::new(spell(&values)?),
            _ => values,
        })
    }
}

fn show(values: &ArrayRef, row: usize) -> String {
    let one = values.slice(row, 1);
    let text = match values.data_type() {
        _ if one.logical_null_count() > 0 => return "NULL".into(),
        DataType::Binary => array_value_to_string(values, row).map(|hex| format!("0x{hex}")).ok(),

        _ => spell(&one).ok().map(|text| text.value(0).to_owned()),
    };
    let text = text.unwrap_or_default();
    let shown: String = text.chars().take(SHOWN_CHARACTERS).collect();
    let more = if shown.len() < text.len() { "..." } else { "" };
    if *values.data_type() == DataType::Utf8 { format!("{shown:?}{more}") } else { format!("{shown}{more}") }
}

#[derive(Default)]
pub struct Chunk {
    /// The rows that came before.
    pub(super) offset: u64,
    pub(super) rows: usize,
    pub(super) batches: Vec<RecordBatch>,
    /// For each batch, the source's columns that name a row.
    labels: Vec<RecordBatch>,
    pub(super) bytes: Vec<u8>,
}

impl Chunk {
    pub fn rows(&self) -> u64 {
        self.rows as u64
    }

    pub(super) fn name_row(&self, row: usize, namer: RowNamer<'_>) -> String {
        let (mut name, mut rest) = (namer(self.offset + row as u64 + 1), row);
        for labels in &self.labels {
            if rest < labels.num_rows() {
                let fields = labels.schema_ref().fields().iter().zip(labels.columns());
                let values: Vec<_> =
                    fields.map(|(field, values)| format!("{} = {}", field.name(), show(values, rest))).collect();
                name = format!("{name} ({})", values.join(", "));
                break;
            }
            rest -= labels.num_rows();
        }
        name
    }
}

pub struct Encoder {
    pub(super) form: Form,
    pub(super) mappings: Vec<Mapping>,
    /// Rows that go to a staging table carry their numbers in a last column.
    pub(super) is_numbered: bool,
    /// Positions in the source.
    pub(super) labels: Vec<usize>,
    text: text::Encoder,
}

impl Encoder {
    pub(super) fn new(engine: Engine, mappings: Vec<Mapping>, session: &Session) -> Result<Self> {
        let form = match engine {
            Engine::Mysql => Form::MysqlText,
            Engine::Postgres if mappings.iter().all(|mapping| copy::has_binary_form(&mapping.column)) => {
                Form::PostgresBinary
            }
            Engine::Postgres => Form::PostgresText,
            Engine::Sqlite => Form::SqliteValues,
        };
        let text = text::Encoder::new(&TextFormat { time_zone: session.offset.clone(), ..TextFormat::mysql() })?;
        let labels = mappings.iter().take(1).map(|mapping| mapping.source).collect();
        Ok(Self { form, mappings, is_numbered: false, labels, text })
    }

    pub fn chunks<'a>(
        &'a self,
        mut batches: impl Iterator<Item = Result<RecordBatch>> + 'a,
        namer: RowNamer<'a>,
    ) -> impl Iterator<Item = Result<Chunk>> + 'a {
        let (mut offset, mut has_ended) = (0, false);
        std::iter::from_fn(move || {
            let (mut chunk, mut held) = (Chunk { offset, ..Chunk::default() }, 0);
            while !has_ended && held.max(chunk.bytes.len()) < CHUNK_BYTES {
                match batches.next().map(|batch| self.add(&batch?, &mut chunk, namer)) {
                    Some(Ok(bytes)) => held += bytes,
                    Some(Err(error)) => return Some(Err(error)),
                    None => has_ended = true,
                }
            }
            offset += chunk.rows();
            (chunk.rows > 0).then_some(Ok(chunk))
        })
    }

    /// Returns the memory that the rows hold.
    fn add(&self, batch: &RecordBatch, chunk: &mut Chunk, namer: RowNamer<'_>) -> Result<usize> {
        chunk.labels.push(batch.project(&self.labels)?);
        let columns = self.mappings.iter().map(|mapping| {
            let name = mapping.column.name.as_str();
            let fitted = mapping.fit(batch.column(mapping.source)).map_err(|(row, error)| {
                error.with_fix(FIX).at(format_args!("{}, column {name}", chunk.name_row(chunk.rows + row, namer)))
            })?;
            Ok((name, mapping.respell(fitted, self.form)?, true))
        });
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if self.is_numbered {
            let first = (chunk.offset + chunk.rows()).cast_signed() + 1;
            columns.push(("", Arc::new(Int64Array::from_iter_values((first..).take(batch.num_rows()))), true));
        }
        let sent = RecordBatch::try_from_iter_with_nullable(columns)?;
        self.write(&sent, &mut chunk.bytes)?;
        chunk.rows += sent.num_rows();
        let bytes = sent.get_array_memory_size();
        chunk.batches.push(sent);
        Ok(bytes)
    }

    pub(super) fn write(&self, sent: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        match self.form {
            Form::MysqlText | Form::PostgresText => self.text.encode(sent, out),
            Form::PostgresBinary => copy::encode(sent, out),
            Form::SqliteValues => Ok(()),
        }
    }
}
