//! Arrow batches to and from Parquet, Avro, ORC and delimited text.

mod avro;
mod codec;
mod conform;
mod file;
mod orc;
pub mod parquet;
pub mod text;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
pub use avro::avro_name;
pub use codec::open_text;
pub use conform::*;
pub use file::{FileWriter, detect_layout, file_schema, read_columns, read_file};
use karez_core::Result;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

const BATCH_ROWS: usize = 4096;

/// The same columns under other names.
fn relabel(batch: &RecordBatch, names: &[String]) -> Result<RecordBatch> {
    let fields =
        batch.schema_ref().fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, batch.columns().to_vec(), &options)?)
}
