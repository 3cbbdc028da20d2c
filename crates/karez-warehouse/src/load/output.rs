//! Data files on their way into the staging folder.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use jiff::Timestamp;
use karez_core::{Cancel, Error, FileFormat, Layout, Result, TableSchema};
use karez_formats::parquet::{Efforts, ParquetWriter, Tuning};
use karez_formats::{FileWriter, avro_name};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::catalog::Warehouse;
use crate::delta::stats;
use crate::disk::Sink;
use crate::partition::Values;
use crate::read::{ALL_ROWS, Reader, live_ranges};
use crate::staging::Staging;
use crate::table::{DataFile, Definition};

/// What all writers of a warehouse may hold at once.
const MEMORY_BYTES: usize = 128 << 20;
const MIN_SHARE_BYTES: usize = 4 << 20;
/// A managed table's files end at about this size, so that a compaction never has much to rewrite at once.
const FILE_BYTES: usize = 256 << 20;

#[derive(Debug, Default)]
pub struct Budget {
    writers: AtomicUsize,
}

/// One writer's part of the budget, which shrinks as others join.
pub struct Share(Arc<Budget>);

impl Share {
    pub fn bytes(&self) -> usize {
        (MEMORY_BYTES / self.0.writers.load(Ordering::Relaxed).max(2)).max(MIN_SHARE_BYTES)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.writers.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedFile {
    pub name: String,
    pub partition: Values,
    pub rows: u64,
    pub bytes: u64,
    pub stats: Option<String>,
    /// Set where the rows are older than the file, as a lifecycle counts from the rows' last change.
    pub modified: Option<Timestamp>,
}

/// How one table's new files are written.
pub struct Output {
    pub staging: Arc<Staging>,
    pub schema: TableSchema,
    pub data_columns: SchemaRef,
    pub format: FileFormat,
    pub cancel: Cancel,
    managed: bool,
    efforts: Efforts,
    budget: Arc<Budget>,
}

impl Output {
    pub fn new(warehouse: &Warehouse, staging: Arc<Staging>, definition: &Definition, cancel: &Cancel) -> Self {
        Self {
            staging,
            schema: definition.schema.clone(),
            data_columns: definition.schema.data_columns(),
            format: definition.options.format.clone().unwrap_or(FileFormat::PARQUET),
            cancel: cancel.clone(),
            managed: definition.options.format.is_none(),
            efforts: Efforts::default(),
            budget: Arc::clone(&warehouse.budget),
        }
    }

    pub fn share(&self) -> Share {
        self.budget.writers.fetch_add(1, Ordering::Relaxed);
        Share(Arc::clone(&self.budget))
    }

    pub fn series(&self, partition: Values, row_group_bytes: usize) -> Series {
        let search_column = self.schema.key.iter().find(|name| !self.schema.partition_by.contains(name)).cloned();
        let tuning =
            Tuning { row_group_bytes, search_column, delta_encoding: self.managed, efforts: self.efforts.clone() };
        Series { partition, tuning, open: None, finished: Vec::new() }
    }

    /// Copies files of one partition without the given rows.
    pub fn rewrite(&self, files: &[(&DataFile, RoaringTreemap)]) -> Result<Vec<StagedFile>> {
        let Some((first, _)) = files.first() else { return Ok(Vec::new()) };
        let share = self.share();
        let mut series = self.series(first.partition.clone(), share.bytes() / 4);
        let columns: Vec<usize> = (0..self.data_columns.fields().len()).collect();
        for (file, deleted) in files {
            for batch in Reader::open(&self.schema, &self.read_strictly(file)?)?
                .read(&columns, live_ranges(deleted, ALL_ROWS))?
            {
                series.write(self, &batch?)?;
            }
        }
        let modified = files.iter().map(|(file, _)| file.modified).max();
        Ok(series.finish()?.into_iter().map(|file| StagedFile { modified, ..file }).collect())
    }

    /// A table may show less than a folder's file holds, and a copy must lose none of it.
    fn read_strictly(&self, file: &DataFile) -> Result<DataFile> {
        let mut format = FileFormat::clone(&file.format);
        if let Layout::Text(text) = &mut format.layout {
            text.bad_values_are_null = false;
            text.allow_ragged_records =
                file.stored_columns.is_some_and(|columns| columns <= self.data_columns.fields().len());
        } else if !self.managed && file.bytes > 0 {
            let stored = karez_formats::file_schema(&file.path, &format.layout)?;
            let is_known = |name: &str| {
                self.schema.position(name).is_some()
                    || self.data_columns.fields().iter().any(|it| avro_name(it.name()) == name)
            };
            if let Some(lost) = stored.fields().iter().find(|field| !is_known(field.name())) {
                return Err(Error::data(format!(
                    "rewriting {} would lose its column {}",
                    file.path.display(),
                    lost.name()
                ))
                .with_fix("add the column to the table, or replace all of its rows"));
            }
        }
        Ok(DataFile { format: Arc::new(format), ..file.clone() })
    }
}

/// The files that one writer gives to one partition.
pub struct Series {
    partition: Values,
    tuning: Tuning,
    open: Option<OpenFile>,
    finished: Vec<StagedFile>,
}

impl Series {
    pub fn write(&mut self, output: &Output, batch: &RecordBatch) -> Result<()> {
        output.cancel.check()?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let mut file = match self.open.take() {
            Some(file) => file,
            None => OpenFile::create(
                &output.staging,
                &output.format,
                &output.data_columns,
                self.partition.clone(),
                self.tuning.clone(),
            )?,
        };
        file.write(batch)?;
        match &file.encoder {
            Encoder::Parquet(writer) if output.managed && writer.bytes_written() >= FILE_BYTES => {
                self.finished.push(file.finish()?)
            }
            _ => self.open = Some(file),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<StagedFile>> {
        self.finished.extend(self.open.map(OpenFile::finish).transpose()?);
        Ok(self.finished)
    }
}

pub struct OpenFile {
    file: StagedFile,
    columns: SchemaRef,
    encoder: Encoder,
}

enum Encoder {
    Parquet(Box<ParquetWriter<Sink>>),
    Other(FileWriter<Sink>),
}

impl OpenFile {
    pub fn create(
        staging: &Staging,
        format: &FileFormat,
        columns: &SchemaRef,
        partition: Values,
        tuning: Tuning,
    ) -> Result<Self> {
        let name = staging.new_name()?;
        let (sink, schema) = (Sink::create(&staging.path(&name))?, Arc::clone(columns));
        let encoder = match format.layout {
            Layout::Parquet => {
                Encoder::Parquet(Box::new(ParquetWriter::tuned(sink, schema, format.compression, tuning)?))
            }
            _ => Encoder::Other(FileWriter::create(format, schema, sink)?),
        };
        let file = StagedFile { name, partition, rows: 0, bytes: 0, stats: None, modified: None };
        Ok(Self { file, columns: Arc::clone(columns), encoder })
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.file.rows += batch.num_rows() as u64;
        match &mut self.encoder {
            Encoder::Parquet(writer) => writer.write(batch),
            Encoder::Other(writer) => writer.write(batch),
        }
    }

    pub fn finish(self) -> Result<StagedFile> {
        let (sink, stats) = match self.encoder {
            Encoder::Parquet(writer) => {
                writer.finish().map(|(sink, groups)| (sink, Some(stats::describe(&self.columns, &groups))))?
            }
            Encoder::Other(writer) => (writer.finish()?, None),
        };
        Ok(StagedFile { bytes: sink.finish()?, stats, ..self.file })
    }
}
