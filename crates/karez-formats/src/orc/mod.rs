//! ORC files. They are read by `orc-rust`, and written here because its writer has no decimals or collections.

mod column;
mod write;

use std::fs::File;

use arrow::datatypes::{Schema, SchemaRef};
use karez_core::{Error, Result};
use orc_rust::projection::ProjectionMask;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
pub use write::OrcWriter;

use crate::conform::position_by_name;
use crate::{BATCH_ROWS, Batches, conform, relabel};

pub fn open(file: File) -> Result<ArrowReaderBuilder<File>> {
    let builder = ArrowReaderBuilder::try_new(file).map_err(Error::data)?;
    Ok(builder.with_batch_size(BATCH_ROWS).with_timestamp_precision(TimestampPrecision::Microsecond))
}

pub fn read(file: File, table: &Schema, wanted: SchemaRef) -> Result<Batches> {
    let builder = open(file)?;
    let root = builder.file_metadata().root_data_type();
    // Hive before version 2 stored no names, only `_col0`, `_col1` and so on.
    let is_unnamed =
        root.children().iter().enumerate().all(|(position, column)| column.name() == format!("_col{position}"));
    let (mut ids, mut names) = (Vec::new(), Vec::new());
    for (position, column) in root.children().iter().enumerate() {
        let name = table.fields().get(position).filter(|_| is_unnamed).map_or(column.name(), |field| field.name());
        if position_by_name(wanted.fields(), name).is_some() {
            ids.push(column.data_type().column_index());
            names.push(name.to_owned());
        }
    }
    let projection = ProjectionMask::roots(root, ids);
    let reader = builder.with_projection(projection).build();
    Ok(Box::new(reader.map(move |batch| conform(&relabel(&batch?, &names)?, &wanted))))
}
