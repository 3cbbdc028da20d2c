use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use karez_core::{Compression, Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression as Codec, Encoding, GzipLevel, ZstdLevel};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::failure;

const SAMPLE_ROWS: usize = 4096;

#[derive(Clone, Debug)]
pub struct Tuning {
    /// A row group is held in memory until it is this large.
    pub row_group_bytes: usize,
    /// Gets statistics for each page, so that a merge can skip pages.
    pub search_column: Option<String>,
    /// Packs integers as differences, which is smaller and faster, but which Hive 2 can't read.
    pub delta_encoding: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { row_group_bytes: 16 << 20, search_column: None, delta_encoding: false }
    }
}

/// Chooses each column's encoding from the first rows.
pub struct ParquetWriter<W: Write + Send> {
    schema: SchemaRef,
    codec: Codec,
    tuning: Tuning,
    sink: Option<W>,
    writer: Option<ArrowWriter<W>>,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(sink: W, schema: SchemaRef, compression: Compression) -> Result<Self> {
        Self::tuned(sink, schema, compression, Tuning::default())
    }

    pub fn tuned(sink: W, schema: SchemaRef, compression: Compression, tuning: Tuning) -> Result<Self> {
        let codec = match compression {
            Compression::None => Codec::UNCOMPRESSED,
            Compression::Snappy => Codec::SNAPPY,
            Compression::Gzip | Compression::Deflate => Codec::GZIP(GzipLevel::default()),
            Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
            Compression::Bzip2 => {
                return Err(Error::invalid("Parquet has no bzip2 codec").with_fix("use zstd, snappy or gzip"));
            }
        };
        Ok(Self { schema, codec, tuning, sink: Some(sink), writer: None })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let mut writer = self.started(batch)?;
        writer.write(batch).map_err(failure)?;
        if writer.in_progress_size() >= self.tuning.row_group_bytes {
            writer.flush().map_err(failure)?;
        }
        self.writer = Some(writer);
        Ok(())
    }

    /// Without the row group that is still in memory.
    pub fn bytes_written(&self) -> usize {
        self.writer.as_ref().map_or(0, ArrowWriter::bytes_written)
    }

    pub fn finish(mut self) -> Result<(W, Vec<RowGroupMetaData>)> {
        let mut writer = self.started(&RecordBatch::new_empty(Arc::clone(&self.schema)))?;
        writer.flush().map_err(failure)?;
        let row_groups = writer.flushed_row_groups().to_vec();
        Ok((writer.into_inner().map_err(failure)?, row_groups))
    }

    fn started(&mut self, sample: &RecordBatch) -> Result<ArrowWriter<W>> {
        if let Some(writer) = self.writer.take() {
            return Ok(writer);
        }
        let sink = self.sink.take().ok_or_else(|| Error::internal("a Parquet file was written to after a failure"))?;
        let mut properties = WriterProperties::builder()
            .set_compression(self.codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_write_batch_size(8192);
        for (field, values) in self.schema.fields().iter().zip(sample.columns()) {
            let path = || ColumnPath::new(vec![field.name().clone()]);
            if !repeats(values.slice(0, values.len().min(SAMPLE_ROWS)).as_ref()) {
                properties = properties.set_column_dictionary_enabled(path(), false);
                if self.tuning.delta_encoding && is_stored_as_integer(field.data_type()) {
                    properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
                }
            }
            if self.tuning.search_column.as_ref() == Some(field.name()) {
                properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::Page);
            }
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(sink, Arc::clone(&self.schema), options).map_err(failure)
    }
}

fn is_stored_as_integer(data_type: &DataType) -> bool {
    data_type.is_integer() || data_type.is_temporal() || matches!(data_type, DataType::Decimal128(..=18, _))
}

/// Whether the sample has few enough values for a dictionary to pay.
fn repeats(sample: &dyn Array) -> bool {
    let data = sample.to_data();
    let distinct: HashSet<&[u8]> = match (sample.data_type(), sample.data_type().primitive_width()) {
        (DataType::Utf8, _) => sample.as_string::<i32>().iter().flatten().map(str::as_bytes).collect(),
        (DataType::Binary, _) => sample.as_binary::<i32>().iter().flatten().collect(),
        (_, Some(width)) => data.buffers()[0].chunks_exact(width).skip(data.offset()).take(data.len()).collect(),
        _ => return true,
    };
    distinct.len() * 8 <= sample.len()
}
