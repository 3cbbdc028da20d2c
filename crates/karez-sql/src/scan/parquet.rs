//! Parquet files through DataFusion's reader, which skips row groups and pages by their statistics.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use karez_core::{Error, Layout};
use karez_warehouse::DataFile;

use super::{Chosen, Scan};
use crate::error::{Fault, Result};
use crate::types;

/// `None` unless every file holds its columns just as the table declares them.
pub(super) fn plan(scan: &Scan, chosen: &[Chosen], threads: usize) -> Result<Option<FileScanConfigBuilder>> {
    let stored = Arc::new(Schema::new(&scan.schema.fields()[..scan.first_partition_column]));
    let files: Option<Vec<PartitionedFile>> =
        chosen.iter().map(|chosen| describe(scan, chosen, &stored)).collect::<Result<_>>()?;
    let Some(files) = files else { return Ok(None) };
    let statistics =
        Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), &scan.schema)?;
    let schema = TableSchema::builder(stored).with_table_partition_cols(scan.partition_fields().to_vec()).build();
    let source = ParquetSource::new(schema).with_parquet_file_reader_factory(Arc::new(Opener));
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
    Ok(Some(config.with_file_groups(FileGroup::new(files).split_files(threads)).with_statistics(statistics)))
}

fn describe(scan: &Scan, (file, values): &Chosen, stored: &SchemaRef) -> Result<Option<PartitionedFile>> {
    if file.format.layout != Layout::Parquet {
        return Ok(None);
    }
    let broken = |error| Error::data(error).at(file.path.display());
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file.open()?).map_err(broken)?;
    let own = footer.file_metadata();
    let own = parquet_to_arrow_schema(own.schema_descr(), own.key_value_metadata()).map_err(broken)?;
    let is_wanted = |found: &Arc<Field>| {
        stored.fields().iter().any(|wanted| wanted.name().to_lowercase() == found.name().to_lowercase())
    };
    if !own.fields().iter().any(is_wanted) {
        let names: Vec<&str> = own.fields().iter().map(|field| field.name().as_str()).collect();
        let error = Error::data(format!("it has none of the table's columns, but {}", names.join(", ")));
        return Err(error
            .at(file.path.display())
            .with_fix("give the table's columns the names that its files have")
            .into());
    }
    let fits = |wanted: &Arc<Field>| match own.fields().find(wanted.name()) {
        Some((_, found)) => types::in_engine(found.data_type()) == types::in_engine(wanted.data_type()),
        None => own.fields().iter().all(|found| found.name().to_lowercase() != wanted.name().to_lowercase()),
    };
    if !stored.fields().iter().all(fits) {
        return Ok(None);
    }
    let mut described = PartitionedFile::new(file.path.to_string_lossy(), file.bytes)
        .with_partition_values(values.clone())
        .with_extension(file.clone());
    let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(&footer, stored)?;
    if file.has_deleted_rows() {
        let rows = usize::try_from(footer.file_metadata().num_rows()).map_err(Error::data)?;
        let (deleted, mut start) = (scan.table.deleted_rows(file)?, 0);
        let ends = deleted.iter().map(|row| usize::try_from(row).unwrap_or(rows)).chain([rows]);
        let live = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
        described =
            described.with_extension(ParquetRowSelection::new(RowSelection::from_consecutive_ranges(live, rows)));
        statistics = statistics.to_inexact();
    }
    Ok(Some(described.with_statistics(Arc::new(statistics))))
}

/// Opens each file through the warehouse, which notices one that a later load has replaced.
#[derive(Debug)]
struct Opener;

impl ParquetFileReaderFactory for Opener {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let opened = file
            .extension::<DataFile>()
            .ok_or_else(|| Error::internal("a scan lost its file"))
            .and_then(DataFile::open);
        Ok(Box::new(Reader(opened.map_err(Fault::from)?)))
    }
}

/// Reads on the thread that decodes, as a local file seldom makes it wait.
struct Reader(File);

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move {
            let mut bytes = vec![0; (range.end - range.start).try_into()?];
            self.0.read_exact_at(&mut bytes, range.start)?;
            Ok(bytes.into())
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        async { ParquetMetaDataReader::new().parse_and_finish(&self.0).map(Arc::new) }.boxed()
    }
}
