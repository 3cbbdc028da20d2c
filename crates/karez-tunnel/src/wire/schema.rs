//! A table's columns as sessions describe them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, FieldRef, SchemaRef};
use karez_core::{COMMENT_KEY, Context, Error, Result, TableSchema, type_name};
use serde::{Deserialize, Serialize};

use super::ColumnType;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    #[serde(default)]
    pub comment: String,
    pub nullable: bool,
    /// The position in the table. The Go SDK insists on a string.
    #[serde(default)]
    column_id: String,
}

impl Column {
    pub fn new(name: &str, kind: ColumnType) -> Self {
        Self { name: name.to_owned(), kind, comment: String::new(), nullable: true, column_id: String::new() }
    }

    fn of(position: usize, field: &FieldRef) -> Result<Self> {
        // Reading the name back applies the limit on nesting.
        let kind = ColumnType::of(field).and_then(|kind| kind.to_string().parse());
        Ok(Self {
            name: field.name().clone(),
            kind: kind.at(|| format!("column {}", field.name()))?,
            comment: field.metadata().get(COMMENT_KEY).cloned().unwrap_or_default(),
            nullable: field.is_nullable(),
            column_id: position.to_string(),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schema {
    /// What a body holds: all but the partition columns.
    pub columns: Vec<Column>,
    #[serde(default)]
    pub partition_keys: Vec<Column>,
}

impl Schema {
    pub fn of(table: &TableSchema) -> Result<Self> {
        let fields = table.columns.fields().iter().enumerate();
        let mut columns: Vec<Column> = fields.map(|(at, field)| Column::of(at, field)).collect::<Result<_>>()?;
        let partition_keys = columns.split_off(columns.len() - table.partition_by.len());
        Ok(Self { columns, partition_keys })
    }

    /// The schema of the batches that readers return. Writers take the same types.
    pub fn arrow(&self) -> SchemaRef {
        let field = |column: &Column| Field::new(&column.name, column.kind.arrow_type(), column.nullable);
        Arc::new(arrow_schema::Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()))
    }

    pub fn positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let table = TableSchema::new(self.arrow().fields().clone());
        names.iter().map(|name| table.require(name.as_ref())).collect()
    }

    /// The columns at these positions, which [`Self::positions`] gave.
    #[must_use]
    pub fn project(&self, positions: &[usize]) -> Self {
        let columns = positions.iter().filter_map(|at| self.columns.get(*at).cloned()).collect();
        Self { columns, partition_keys: self.partition_keys.clone() }
    }

    #[must_use]
    pub fn map_types(&self, change: &dyn Fn(&ColumnType) -> ColumnType) -> Self {
        let changed = |column: &Column| Column { kind: column.kind.map_leaves(change), ..column.clone() };
        Self { columns: self.columns.iter().map(changed).collect(), partition_keys: self.partition_keys.clone() }
    }

    /// Refuses a batch whose columns, by position, have other types.
    pub(super) fn check(&self, batch: &RecordBatch) -> Result<()> {
        let given: Vec<String> = batch.columns().iter().map(|column| type_name(column.data_type())).collect();
        let wanted: Vec<String> = self.columns.iter().map(|column| type_name(&column.kind.arrow_type())).collect();
        if given == wanted {
            return Ok(());
        }
        Err(Error::invalid(format!("the batch holds ({}), not ({})", given.join(", "), wanted.join(", "))))
    }
}
