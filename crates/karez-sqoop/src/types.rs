//! Which name and type each column gets.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use karez_core::{
    Context, DatabaseUrl, Error, Layout, Reshape, Result, SOURCE_TYPE_KEY, TableSchema, TextFormat, wall_clock_type,
};
use karez_formats::cast_exactly;
use karez_formats::text::parse_strings;

use crate::convert::is_time_of_day;
use crate::values::{column_map, java_string};
use crate::{Arguments, Converter};

const JAVA_KEYWORDS: &str = "abstract assert boolean break byte case catch char class const continue default do double \
    else enum extends false final finally float for goto if implements import instanceof int interface long native new \
    null package private protected public return short static strictfp super switch synchronized this throw throws \
    transient true try void volatile while";

/// The name that Sqoop gives a column in Avro and Parquet.
pub fn java_identifier(column: &str) -> String {
    let spell = |character: char| if character.is_alphanumeric() { character } else { '_' };
    let name: String = column.chars().filter(|character| !character.is_whitespace()).map(spell).collect();
    let is_taken = JAVA_KEYWORDS.split_whitespace().any(|keyword| keyword == name);
    if is_taken || name.starts_with(|first: char| first == '_' || first.is_numeric()) {
        format!("_{name}")
    } else {
        name
    }
}

/// What the rows are joining.
#[derive(Clone, Debug)]
pub enum Existing {
    Nothing,
    /// The columns that a folder was last loaded with.
    Folder(SchemaRef),
    /// A catalog table's data columns, which decide both names and types.
    Table(SchemaRef),
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub layout: Layout,
    pub existing: Existing,
    pub converter: Converter,
    is_hive: bool,
    is_native: bool,
    keeps_decimals: bool,
    tiny_int_is_bit: bool,
    /// `None` leaves a column as the source has it.
    java_types: Vec<(String, Option<DataType>)>,
    hive_types: Vec<(String, DataType)>,
    /// For line breaks and `\001` in strings.
    replacement: Option<String>,
}

fn java_type(name: &str) -> Result<Option<DataType>> {
    Ok(Some(match name.rsplit('.').next().unwrap_or(name) {
        "String" => DataType::Utf8,
        "Integer" => DataType::Int32,
        "Long" => DataType::Int64,
        "Float" => DataType::Float32,
        "Double" => DataType::Float64,
        "Boolean" => DataType::Boolean,
        "Date" => DataType::Date32,
        "Timestamp" => wall_clock_type(),
        "BigDecimal" | "Time" | "BytesWritable" => return Ok(None),
        _ => {
            return Err(Error::invalid(format!("the type {name} is not supported"))
                .with_fix("use String, Integer, Long, Float, Double or Boolean"));
        }
    }))
}

fn hive_type(name: &str) -> Result<DataType> {
    let lower = name.to_lowercase();
    let mut parts = lower.split(['(', ',', ')']).map(str::trim).filter(|part| !part.is_empty());
    let found = match parts.next().unwrap_or_default() {
        "string" | "varchar" | "char" => Some(DataType::Utf8),
        "tinyint" => Some(DataType::Int8),
        "smallint" => Some(DataType::Int16),
        "int" | "integer" => Some(DataType::Int32),
        "bigint" => Some(DataType::Int64),
        "float" => Some(DataType::Float32),
        "double" => Some(DataType::Float64),
        "boolean" => Some(DataType::Boolean),
        "binary" => Some(DataType::Binary),
        "date" => Some(DataType::Date32),
        "timestamp" | "datetime" => Some(wall_clock_type()),
        "decimal" | "numeric" => {
            match (parts.next().map_or(Ok(10), str::parse::<u8>), parts.next().map_or(Ok(0), str::parse::<u8>)) {
                (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => {
                    Some(DataType::Decimal128(precision, scale.cast_signed()))
                }
                _ => None,
            }
        }
        _ => None,
    };
    found.ok_or_else(|| {
        Error::invalid(format!("the type {name} is not supported")).with_fix("use one of Hive's primitive types")
    })
}

fn mapped<T>(arguments: &Arguments, flag: &str, parse: fn(&str) -> Result<T>) -> Result<Vec<(String, T)>> {
    let pairs = || {
        column_map(arguments.get(flag).unwrap_or_default())?
            .into_iter()
            .map(|(column, name)| Ok((column, parse(&name)?)))
            .collect::<Result<_>>()
    };
    pairs().at(|| format!("--{flag}"))
}

fn find<'a, T>(pairs: &'a [(String, T)], field: &Field) -> Option<&'a T> {
    pairs.iter().find(|(column, _)| column.to_lowercase() == field.name().to_lowercase()).map(|(_, value)| value)
}

impl Mapping {
    pub fn new(
        arguments: &Arguments,
        url: &DatabaseUrl,
        converter: Converter,
        layout: Layout,
        is_hive: bool,
    ) -> Result<Self> {
        let replacement = arguments.one_of(&["hive-drop-import-delims", "hive-delims-replacement"])?;
        Ok(Self {
            is_native: layout == Layout::Orc || arguments.is_on(&["karez.native.types"])?,
            keeps_decimals: arguments
                .is_on(&["sqoop.avro.logical_types.decimal.enable", "sqoop.parquet.logical_types.decimal.enable"])?,
            tiny_int_is_bit: url.tiny_int_is_bit.unwrap_or(true),
            java_types: mapped(arguments, "map-column-java", java_type)?,
            hive_types: mapped(arguments, "map-column-hive", hive_type)?,
            replacement: replacement.and_then(|flag| arguments.get(flag)).map(java_string),
            existing: Existing::Nothing,
            layout,
            converter,
            is_hive,
        })
    }

    /// The type that Sqoop gives a column.
    fn own_type(&self, field: &Field) -> DataType {
        let is_bit = self.tiny_int_is_bit
            && field.metadata().get(SOURCE_TYPE_KEY).is_some_and(|name| name == "mysql:tinyint(1)");
        let java = find(&self.java_types, field);
        let is_text = matches!(self.layout, Layout::Text(_));
        match java.and_then(Option::as_ref).unwrap_or(field.data_type()) {
            _ if let Some(named) = find(&self.hive_types, field).filter(|_| self.is_hive) => named.clone(),
            _ if is_bit && java.is_none() => DataType::Boolean,
            same if self.is_native || (is_text && !self.is_hive) => same.clone(),
            DataType::Int8 if self.is_hive && is_text => DataType::Int8,
            DataType::Int8 | DataType::Int16 => DataType::Int32,
            DataType::Float32 if is_text => DataType::Float64,
            DataType::Date32 | DataType::Timestamp(..) if is_text => DataType::Utf8,
            DataType::Date32 | DataType::Timestamp(..) => DataType::Int64,
            DataType::Utf8 if !is_text && java.is_none() && is_time_of_day(field) => DataType::Int64,
            DataType::Decimal128(..) if !self.is_hive && !self.keeps_decimals => DataType::Utf8,
            same => same.clone(),
        }
    }

    fn own_field(&self, field: &Field) -> Field {
        let is_renamed = matches!(self.layout, Layout::Avro | Layout::Parquet) && !self.is_hive && !self.is_native;
        let name = if is_renamed { java_identifier(field.name()) } else { field.name().clone() };
        field.clone().with_name(name).with_data_type(self.own_type(field))
    }

    /// For each column of the source, its place in the table: by name if all of the table's are there, else by position.
    fn places(source: &TableSchema, table: &SchemaRef) -> Result<Vec<Option<usize>>> {
        let table = TableSchema::new(table.fields().clone());
        let by_name: Vec<_> = source.columns.fields().iter().map(|field| table.position(field.name())).collect();
        let width = table.columns.fields().len();
        if by_name.iter().flatten().count() == width {
            return Ok(by_name);
        }
        if by_name.len() == width
            && by_name.iter().enumerate().all(|(position, place)| place.is_none_or(|place| place == position))
        {
            return Ok((0..width).map(Some).collect());
        }
        let names = |of: &TableSchema| {
            of.columns.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ")
        };
        Err(Error::invalid(format!(
            "the source's columns ({}) match the table's ({}) neither by name nor by position",
            names(source),
            names(&table)
        ))
        .with_fix("choose them with --columns or --query, or change the table"))
    }

    fn replace_delimiters(&self, values: ArrayRef) -> ArrayRef {
        let (Some(replacement), Some(strings)) = (&self.replacement, values.as_string_opt::<i32>()) else {
            return values;
        };
        if memchr::memchr3(b'\n', b'\r', 1, strings.values()).is_none() {
            return values;
        }
        let mut cleaned = StringBuilder::with_capacity(strings.len(), strings.values().len());
        for text in strings {
            let mut start = 0;
            for at in memchr::memchr3_iter(b'\n', b'\r', 1, text.unwrap_or_default().as_bytes()) {
                let _ = cleaned.write_str(&text.unwrap_or_default()[start..at]);
                let _ = cleaned.write_str(replacement);
                start = at + 1;
            }
            cleaned.append_option(text.map(|text| &text[start..]));
        }
        Arc::new(cleaned.finish())
    }
}

impl Reshape for Mapping {
    fn schema(&self, source: &TableSchema) -> Result<TableSchema> {
        self.java_types
            .iter()
            .try_for_each(|(column, _)| source.require(column).map(drop))
            .at(|| "--map-column-java")?;
        self.hive_types
            .iter()
            .try_for_each(|(column, _)| source.require(column).map(drop))
            .at(|| "--map-column-hive")?;
        let mut fields: Vec<Field> = source.columns.fields().iter().map(|field| self.own_field(field)).collect();
        match &self.existing {
            Existing::Nothing => {}
            // Text that was stored as strings, or in a table's types, is the same text.
            Existing::Folder(stored) => {
                for field in fields.iter_mut().filter(|_| matches!(self.layout, Layout::Text(_))) {
                    let before = stored.fields().iter().find(|before| before.name().eq_ignore_ascii_case(field.name()));
                    if before.is_some_and(|before| before.data_type() == &DataType::Utf8) {
                        field.set_data_type(DataType::Utf8);
                    }
                }
            }
            Existing::Table(table) => {
                for (field, place) in fields.iter_mut().zip(Self::places(source, table)?) {
                    if let Some(column) = place.map(|place| table.field(place)) {
                        *field = column.clone();
                    }
                }
            }
        }
        let key = source.key.iter().filter_map(|name| Some(fields[source.position(name)?].name().clone())).collect();
        Ok(TableSchema { columns: Arc::new(Schema::new(fields)), key, ..source.clone() })
    }

    fn batch(&self, batch: RecordBatch, target: &TableSchema) -> Result<RecordBatch> {
        self.converter.each_column(&batch, &target.columns, |position, values| {
            let (field, to) = (batch.schema_ref().field(position), target.columns.field(position).data_type());
            let java = find(&self.java_types, field);
            let values = match (java, values.data_type()) {
                // JDBC's getString takes the bytes for text.
                (Some(Some(DataType::Utf8)), DataType::Binary) => cast_exactly(values, &DataType::Utf8)?,
                (Some(Some(named)), _) => self.converter.convert(values, named, false)?,
                // In a string column, Sqoop's text for it is true or false.
                (None, _) if to == &DataType::Utf8 && self.own_type(field) == DataType::Boolean => {
                    self.converter.convert(values, &DataType::Boolean, false)?
                }
                _ => Arc::clone(values),
            };
            // Hive's TIMESTAMP shows the text that it was given: a text table's in its own zone, others in the machine's.
            let is_instant = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, Some(_)));
            let time_zone = match &self.layout {
                _ if !is_instant(to) || !matches!(self.existing, Existing::Table(_)) => None,
                Layout::Text(text) => Some(text.time_zone.clone()),
                _ => (!is_instant(values.data_type())).then(|| self.converter.own_zone()),
            };
            if let Some(time_zone) = time_zone {
                let text = self.converter.convert(&values, &DataType::Utf8, false)?;
                return parse_strings(text.as_string(), to, &TextFormat { time_zone, ..TextFormat::sqoop() });
            }
            self.converter.convert(&self.replace_delimiters(values), to, java.is_none() && is_time_of_day(field))
        })
    }
}
