//! Schemas are Arrow schemas over a small set of types: the ones that [`type_name`] lists.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, closest_name};

/// Field metadata: the column's comment.
pub const COMMENT_KEY: &str = "comment";
/// Field metadata: the type as the source declares it, after its engine, such as `mysql:tinyint(1)`.
pub const SOURCE_TYPE_KEY: &str = "karez.source_type";

/// DATETIME: a reading of a wall clock, in no zone.
pub fn wall_clock_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

/// TIMESTAMP: an instant.
pub fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The name that users see for a type.
pub fn type_name(data_type: &DataType) -> String {
    let list = |fields: &mut dyn Iterator<Item = String>| fields.collect::<Vec<_>>().join(",");
    match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "string".into(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(_, None) => "datetime".into(),
        DataType::Timestamp(_, Some(_)) => "timestamp".into(),
        DataType::List(item) => format!("array<{}>", type_name(item.data_type())),
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) => format!("map<{}>", list(&mut pair.iter().map(|f| type_name(f.data_type())))),
            other => type_name(other),
        },
        DataType::Struct(fields) => {
            format!(
                "struct<{}>",
                list(&mut fields.iter().map(|f| format!("{}:{}", f.name(), type_name(f.data_type()))))
            )
        }
        other => other.to_string().to_lowercase(),
    }
}

/// The shape of a table. Column names keep their case and match without it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSchema {
    /// All columns, with the partition columns last and in their order.
    pub columns: SchemaRef,
    pub partition_by: Vec<String>,
    pub key: Vec<String>,
    pub comment: Option<String>,
}

impl TableSchema {
    pub fn new(columns: impl Into<arrow_schema::Fields>) -> Self {
        Self { columns: Arc::new(Schema::new(columns)), partition_by: Vec::new(), key: Vec::new(), comment: None }
    }

    /// The columns that data files hold: all but the partition columns.
    pub fn data_columns(&self) -> SchemaRef {
        let fields = self.columns.fields();
        Arc::new(Schema::new(&fields[..fields.len() - self.partition_by.len()]))
    }

    pub fn partition_columns(&self) -> &[Arc<Field>] {
        let fields = self.columns.fields();
        &fields[fields.len() - self.partition_by.len()..]
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        let names = || self.columns.fields().iter().map(|field| field.name());
        let folded = column.to_lowercase();
        names().position(|name| name == column).or_else(|| names().position(|name| name.to_lowercase() == folded))
    }

    /// The position of a column that the user named.
    pub fn require(&self, column: &str) -> Result<usize> {
        self.position(column).ok_or_else(|| {
            let names: Vec<&str> = self.columns.fields().iter().map(|field| field.name().as_str()).collect();
            Error::not_found(format!("there is no column {column:?}")).with_fix(
                match closest_name(column, names.iter().copied()) {
                    Some(close) => format!("did you mean {close:?}?"),
                    None => format!("the columns are {}", names.join(", ")),
                },
            )
        })
    }
}
