//! Partition values: one spelling for each, and their folders.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use karez_core::{Error, PartitionSpec, Result, TableSchema, type_name};
use karez_formats::cast_exactly;
use percent_encoding::percent_decode_str;

/// How Hive names the partition of NULL.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// One value for each partition column.
pub type Values = Vec<Option<String>>;

pub fn check_type(column: &Field) -> Result<()> {
    let kind = column.data_type();
    if kind.is_floating() || kind.is_nested() || *kind == DataType::Binary {
        return Err(Error::invalid(format!(
            "column {} is a {} and can't name partitions",
            column.name(),
            type_name(kind)
        ))
        .with_fix("partition by a string, an integer or a date"));
    }
    Ok(())
}

/// The value as the Delta protocol spells it.
pub fn spell(column: &Field, values: &dyn Array, row: usize) -> Result<Option<String>> {
    if values.is_null(row) {
        return Ok(None);
    }
    let options = FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.fZ"));
    let text = ArrayFormatter::try_new(values, &options)?.value(row).try_to_string()?;
    if text.is_empty() || text == NULL_PARTITION {
        let name = column.name();
        return Err(Error::data(format!("partition column {name} holds {text:?}, which readers would take for NULL"))
            .with_fix(format!("partition by an expression that replaces it, such as NULLIF({name}, '{text}')")));
    }
    Ok(Some(text))
}

pub fn constant(column: &Field, value: Option<&str>, rows: usize) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![value]));
    let typed = cast_exactly(&text, column.data_type()).map_err(|_| {
        let (name, kind) = (column.name(), type_name(column.data_type()));
        Error::invalid(format!("partition column {name} is a {kind}, and {:?} is not", value.unwrap_or_default()))
    })?;
    Ok(take(&typed, &UInt32Array::from_value(0, rows), None)?)
}

/// Gives `01` and `1` in an integer column the same spelling.
pub fn canonical(column: &Field, text: &str) -> Result<Option<String>> {
    match (text, column.data_type()) {
        ("" | NULL_PARTITION, _) => Ok(None),
        (_, DataType::Utf8) => Ok(Some(text.to_owned())),
        _ => spell(column, &constant(column, Some(text), 1)?, 0),
    }
}

pub fn spec(schema: &TableSchema, values: &[Option<String>]) -> PartitionSpec {
    let texts = values.iter().map(|value| value.as_deref().unwrap_or(NULL_PARTITION).to_owned());
    PartitionSpec(schema.partition_by.iter().cloned().zip(texts).collect())
}

/// The partition's folder as Hive names it, with a slash after each level.
pub fn folder(schema: &TableSchema, values: &[Option<String>]) -> String {
    spec(schema, values).0.iter().map(|(column, value)| format!("{}={}/", escape(column), escape(value))).collect()
}

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
        escaped
    })
}

/// The value that a folder's name gives to the column, if it names that column.
pub fn value_of_folder(column: &Field, name: &str) -> Result<Option<Option<String>>> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    match name.split_once('=') {
        Some((named, value)) if decode(named).to_lowercase() == column.name().to_lowercase() => {
            canonical(column, &decode(value)).map(Some)
        }
        _ => Ok(None),
    }
}

/// The partitions that a spec selects, as pairs of level and value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(Vec<(usize, Option<String>)>);

impl Scope {
    pub fn new(schema: &TableSchema, spec: &PartitionSpec) -> Result<Self> {
        let level = |(name, text): &(String, String)| {
            let columns = schema.partition_columns();
            let level = columns.iter().position(|column| column.name().to_lowercase() == name.to_lowercase());
            let level = level.ok_or_else(|| {
                Error::invalid(match columns {
                    [] => format!("the table has no partitions, so {name} can't select one"),
                    _ => format!("the table is partitioned by {}, not by {name}", schema.partition_by.join(", ")),
                })
            })?;
            Ok((level, canonical(&columns[level], text)?))
        };
        let mut levels = spec.0.iter().map(level).collect::<Result<Vec<_>>>()?;
        levels.sort();
        Ok(Self(levels))
    }

    pub fn contains(&self, values: &[Option<String>]) -> bool {
        self.0.iter().all(|(level, value)| values.get(*level) == Some(value))
    }

    /// Whether some partition below these first values is selected.
    pub fn overlaps(&self, prefix: &[Option<String>]) -> bool {
        self.0.iter().all(|(level, value)| prefix.get(*level).is_none_or(|given| given == value))
    }

    /// The values, if they are those of the first partition columns.
    pub fn prefix(&self, schema: &TableSchema) -> Result<Values> {
        match self.0.iter().enumerate().find(|(expected, (level, _))| expected != level) {
            None => Ok(self.0.iter().map(|(_, value)| value.clone()).collect()),
            Some((missing, _)) => Err(Error::invalid(format!(
                "the partition gives no value for {}, which lies above those that it names",
                schema.partition_by[missing]
            ))),
        }
    }
}
