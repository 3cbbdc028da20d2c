//! The Parquet writer.
//!
//! Encoding is most of an import's work, and the library spends it value by value. So flat columns are encoded here,
//! a page at a time. The library encodes nested columns, and writes the page headers and the footer.

mod chunk;
mod column;
mod compress;
mod dictionary;
mod encoding;

use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use karez_core::{Compression, Context, Error, Result};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use self::column::FlatColumn;
use self::compress::Compressor;
pub use self::compress::Efforts;
use super::failure;

const ROW_GROUP_ROWS: usize = 1 << 20;
const SINK_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Tuning {
    /// A row group is held in memory until it is this large.
    pub row_group_bytes: usize,
    /// Gets statistics for each page, so that a merge can skip pages.
    pub search_column: Option<String>,
    /// Packs integers as differences, which is smaller and faster, but which Hive 2 can't read.
    pub delta_encoding: bool,
    pub efforts: Efforts,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { row_group_bytes: 16 << 20, search_column: None, delta_encoding: false, efforts: Efforts::default() }
    }
}

pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<BufWriter<W>>,
    schema: SchemaRef,
    tuning: Tuning,
    compressor: Compressor,
    /// Of the row group in memory; empty between two.
    columns: Vec<Column>,
    rows: usize,
}

enum Column {
    Flat(Box<FlatColumn>),
    /// A writer for each leaf.
    Other(Vec<ArrowColumnWriter>),
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(sink: W, schema: SchemaRef, compression: Compression) -> Result<Self> {
        Self::tuned(sink, schema, compression, Tuning::default())
    }

    pub fn tuned(sink: W, schema: SchemaRef, compression: Compression, tuning: Tuning) -> Result<Self> {
        let compressor = Compressor::new(compression, tuning.efforts.clone())?;
        let properties = Arc::new(WriterProperties::builder().set_compression(compressor.codec()).build());
        let root = ArrowSchemaConverter::new().convert(&schema).map_err(failure)?.root_schema_ptr();
        let sink = BufWriter::with_capacity(SINK_BUFFER_BYTES, sink);
        let file = SerializedFileWriter::new(sink, root, properties).map_err(failure)?;
        Ok(Self { file, schema, tuning, compressor, columns: Vec::new(), rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (fields, given) = (self.schema.fields(), batch.schema_ref().fields());
        if !fields.iter().map(|field| field.data_type()).eq(given.iter().map(|field| field.data_type())) {
            return Err(Error::internal("a batch doesn't have the columns of its Parquet file"));
        }
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.columns.is_empty() {
            self.columns = self.new_columns()?;
        }
        for ((column, field), values) in self.columns.iter_mut().zip(fields).zip(batch.columns()) {
            match column {
                Column::Flat(flat) => flat.push(values, &self.compressor).at(|| format!("column {}", field.name()))?,
                Column::Other(writers) => {
                    let leaves = compute_leaves(field, values).map_err(failure)?;
                    writers
                        .iter_mut()
                        .zip(&leaves)
                        .try_for_each(|(writer, leaf)| writer.write(leaf))
                        .map_err(failure)?;
                }
            }
        }
        self.rows += batch.num_rows();
        let held = self.columns.iter().map(|column| match column {
            Column::Flat(flat) => flat.encoded_bytes(),
            Column::Other(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
        });
        if held.sum::<usize>() >= self.tuning.row_group_bytes || self.rows >= ROW_GROUP_ROWS {
            self.end_row_group()?;
        }
        Ok(())
    }

    /// Without the row group that is still in memory.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written()
    }

    pub fn finish(mut self) -> Result<(W, Vec<RowGroupMetaData>)> {
        self.end_row_group()?;
        let row_groups = self.file.flushed_row_groups().to_vec();
        let sink = self.file.into_inner().map_err(failure)?;
        Ok((sink.into_inner().map_err(std::io::IntoInnerError::into_error)?, row_groups))
    }

    fn new_columns(&self) -> Result<Vec<Column>> {
        let (fields, leaves) = (self.schema.fields(), self.file.schema_descr());
        let mut columns: Vec<_> = fields.iter().map(|_| Column::Other(Vec::new())).collect();
        for (leaf, descriptor) in leaves.columns().iter().enumerate() {
            let root = leaves.get_column_root_idx(leaf);
            if FlatColumn::supports(fields[root].data_type()) {
                let searched = self.tuning.search_column.as_ref() == Some(fields[root].name());
                columns[root] = Column::Flat(Box::new(FlatColumn::new(
                    Arc::clone(descriptor),
                    searched,
                    self.tuning.delta_encoding,
                )));
            }
        }
        if columns.iter().any(|column| matches!(column, Column::Other(_))) {
            let factory = ArrowRowGroupWriterFactory::new(&self.file, Arc::clone(&self.schema));
            let writers = factory.create_column_writers(self.file.flushed_row_groups().len()).map_err(failure)?;
            for (leaf, writer) in writers.into_iter().enumerate() {
                if let Column::Other(writers) = &mut columns[leaves.get_column_root_idx(leaf)] {
                    writers.push(writer);
                }
            }
        }
        Ok(columns)
    }

    fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group().map_err(failure)?;
        for (column, field) in self.columns.drain(..).zip(self.schema.fields()) {
            match column {
                Column::Flat(flat) => {
                    let (pages, close) = flat.finish(&self.compressor).at(|| format!("column {}", field.name()))?;
                    group.append_column(&pages, close)
                }
                Column::Other(writers) => {
                    writers.into_iter().try_for_each(|it| it.close()?.append_to_row_group(&mut group))
                }
            }
            .map_err(failure)?;
        }
        group.close().map(drop).map_err(failure)
    }
}
