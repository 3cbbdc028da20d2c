use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use karez_core::{Error, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::reader::{ChunkReader, Length};

use super::failure;
use crate::conform::{conform, position_by_name};

const BATCH_ROWS: u64 = 8192;
const BATCH_BYTES: u64 = 8 << 20;

/// An open file and its footer. Many threads may read it at once.
#[derive(Clone)]
pub struct ParquetFile {
    source: Source,
    footer: ArrowReaderMetadata,
}

/// Some rows of a file, and the bounds of a column's values in them. A bound is NULL if it isn't known.
pub struct PageRange {
    pub rows: Range<u64>,
    pub min: ArrayRef,
    pub max: ArrayRef,
}

impl ParquetFile {
    pub fn open(file: File) -> Result<Self> {
        let source = Source { length: file.metadata()?.len(), file: Arc::new(file), position: 0 };
        let options =
            ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_page_index_policy(PageIndexPolicy::Optional);
        let mut footer = ArrowReaderMetadata::load(&source, options.clone()).map_err(failure)?;
        if let Some(schema) = with_int96_as_microseconds(&footer) {
            let options = ArrowReaderOptions::new().with_schema(schema);
            footer = ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options).map_err(failure)?;
        }
        Ok(Self { source, footer })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    pub fn rows(&self) -> u64 {
        self.footer.metadata().file_metadata().num_rows().unsigned_abs()
    }

    /// The columns of `schema`, in all rows or in rising ranges of them.
    pub fn read(
        &self,
        schema: &SchemaRef,
        rows: Option<&[Range<u64>]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let wanted = schema.fields().iter().filter_map(|field| position_by_name(self.schema().fields(), field.name()));
        let projection = ProjectionMask::roots(self.footer.parquet_schema(), wanted);
        let groups = self.footer.metadata().row_groups().iter();
        let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        let batch_rows = (BATCH_BYTES / row_bytes.unsigned_abs().max(1)).clamp(1, BATCH_ROWS);
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), self.footer.clone())
            .with_projection(projection)
            .with_batch_size(batch_rows as usize);
        if let Some(rows) = rows {
            let within = |row: u64| row.min(self.rows()) as usize;
            let ranges = rows.iter().map(|range| within(range.start)..within(range.end));
            reader = reader.with_row_selection(RowSelection::from_consecutive_ranges(ranges, self.rows() as usize));
        }
        let schema = Arc::clone(schema);
        Ok(reader.build().map_err(failure)?.map(move |batch| conform(&batch?, &schema)))
    }

    /// The bounds of a column in each page, or in each row group that has no page index.
    pub fn page_ranges(&self, column: &str) -> Result<Vec<PageRange>> {
        let metadata = self.footer.metadata();
        let position = position_by_name(self.schema().fields(), column)
            .ok_or_else(|| Error::data(format!("the file has no column {column}")))?;
        let name = self.schema().field(position).name();
        let bounds =
            StatisticsConverter::try_new(name, self.schema(), self.footer.parquet_schema()).map_err(failure)?;
        let (mut ranges, mut first_row) = (Vec::new(), 0);
        for (number, group) in metadata.row_groups().iter().enumerate() {
            let leaf = bounds.parquet_column_index().filter(|leaf| group.column(*leaf).column_index_offset().is_some());
            let (starts, mins, maxes) = match (leaf, metadata.column_index(), metadata.offset_index()) {
                (Some(leaf), Some(columns), Some(offsets)) => (
                    offsets[number][leaf].page_locations().iter().map(|page| page.first_row_index).collect(),
                    bounds.data_page_mins(columns, offsets, [&number]).map_err(failure)?,
                    bounds.data_page_maxes(columns, offsets, [&number]).map_err(failure)?,
                ),
                _ => (
                    vec![0],
                    bounds.row_group_mins([group]).map_err(failure)?,
                    bounds.row_group_maxes([group]).map_err(failure)?,
                ),
            };
            for (page, start) in starts.iter().enumerate() {
                let end = starts.get(page + 1).copied().unwrap_or(group.num_rows());
                let rows = first_row + start.unsigned_abs()..first_row + end.unsigned_abs();
                ranges.push(PageRange { rows, min: mins.slice(page, 1), max: maxes.slice(page, 1) });
            }
            first_row += group.num_rows().unsigned_abs();
        }
        Ok(ranges)
    }
}

/// Hive's timestamps would otherwise be read as nanoseconds, which end in the year 2262.
fn with_int96_as_microseconds(footer: &ArrowReaderMetadata) -> Option<SchemaRef> {
    let stored = footer.parquet_schema().root_schema().get_fields();
    let is_int96 = |at: usize| stored[at].is_primitive() && stored[at].get_physical_type() == Type::INT96;
    (0..stored.len()).any(is_int96).then(|| {
        let fields = footer.schema().fields().iter().enumerate().map(|(at, field)| match is_int96(at) {
            true => Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))),
            false => Arc::clone(field),
        });
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    })
}

/// Reads at explicit offsets: clones of a `File` would share one cursor.
#[derive(Clone)]
struct Source {
    file: Arc<File>,
    length: u64,
    position: u64,
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.length
    }
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl ChunkReader for Source {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the Parquet file is cut short").into());
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}
