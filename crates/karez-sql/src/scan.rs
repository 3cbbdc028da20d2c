//! A warehouse table as DataFusion reads it. Partitions are pruned here, row groups and pages by DataFusion.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::object_store::path::Path;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt};
use karez_core::{Context, Error, PartitionSpec};
use karez_warehouse::{DataFile, NULL_PARTITION, Table};

use crate::error::{Fault, Result, invalid};
use crate::functions::cast;
use crate::settings::{Dialect, Settings};
use crate::types::TEXT;

const FOOTERS_AT_ONCE: usize = 16;

#[derive(Debug)]
pub(crate) struct Scan {
    table: Table,
    pub schema: SchemaRef,
    first_partition_column: usize,
    allows_full_scan: bool,
    /// Hive reads the partition of NULL as its folder's name.
    null_partition: Option<&'static str>,
}

impl Scan {
    pub fn new(table: Table, settings: &Settings) -> Self {
        let field = |field: &Arc<Field>| {
            Field::new(field.name(), if field.data_type().is_string() { TEXT } else { field.data_type().clone() }, true)
        };
        Self {
            schema: Arc::new(Schema::new(table.schema().columns.fields().iter().map(field).collect::<Fields>())),
            first_partition_column: table.schema().data_columns().fields().len(),
            allows_full_scan: settings.allows_full_scans(),
            null_partition: (settings.dialect == Dialect::Hive).then_some(NULL_PARTITION),
            table,
        }
    }

    fn partition_fields(&self) -> &[Arc<Field>] {
        &self.schema.fields()[self.first_partition_column..]
    }

    fn is_on_partitions(&self, filter: &Expr) -> bool {
        let columns = filter.column_refs();
        let is_partition = |name: &String| self.partition_fields().iter().any(|field| field.name() == name);
        !columns.is_empty() && !filter.is_volatile() && columns.iter().all(|column| is_partition(&column.name))
    }

    /// The files that pass the filters, each with its partition values.
    fn files(&self, state: &dyn Session, filters: &[Expr]) -> Result<Vec<(DataFile, Vec<ScalarValue>)>> {
        let files = self.table.files(&PartitionSpec::default())?;
        let column = |(level, field): (usize, &Arc<Field>)| {
            let null = self.null_partition.filter(|_| field.data_type().is_string());
            let texts: ArrayRef =
                Arc::new(files.iter().map(|file| file.partition[level].as_deref().or(null)).collect::<StringArray>());
            Ok(karez_formats::cast_exactly(&texts, field.data_type())?)
        };
        let columns: Vec<ArrayRef> = self.partition_fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        let condition = filters
            .iter()
            .filter(|filter| self.is_on_partitions(filter))
            .cloned()
            .map(unnormalize_col)
            .reduce(Expr::and);
        let passes = match condition {
            Some(condition) => {
                let values = RecordBatch::try_new(Arc::new(Schema::new(self.partition_fields())), columns.clone())?;
                let condition = state.create_physical_expr(condition, &DFSchema::try_from(values.schema())?)?;
                condition.evaluate(&values)?.into_array(files.len())?.as_boolean().iter().collect()
            }
            None if self.allows_full_scan || columns.is_empty() => vec![Some(true); files.len()],
            None => {
                return Err(invalid(format!(
                    "{} is read without a condition on a partition column",
                    self.table.target()
                ))
                .with_fix("add one, or SET odps.sql.allow.fullscan=true;"));
            }
        };
        let with_values = |(row, file)| {
            Ok((file, columns.iter().map(|column| ScalarValue::try_from_array(column, row)).collect::<Result<_, _>>()?))
        };
        files.into_iter().enumerate().filter(|(row, _)| passes[*row] == Some(true)).map(with_values).collect()
    }

    async fn parquet(
        &self,
        state: &dyn Session,
        files: Vec<(DataFile, Vec<ScalarValue>)>,
        projection: Vec<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (url, format) = (ObjectStoreUrl::local_filesystem(), ParquetFormat::new());
        let store = state.runtime_env().object_store(&url)?;
        let stored = Arc::new(Schema::new(&self.schema.fields()[..self.first_partition_column]));
        let (format, store, stored) = (&format, &store, &stored);
        let describe = |(file, values): (DataFile, Vec<ScalarValue>)| async move {
            let mut described = PartitionedFile::new("", file.bytes).with_partition_values(values);
            described.object_meta.location = Path::from_absolute_path(&file.path).map_err(Error::storage)?;
            let statistics = format.infer_stats(state, store, Arc::clone(stored), &described.object_meta).await;
            let mut statistics = statistics.map_err(|error| Fault::from(error).within(file.path.display()))?;
            if file.has_deleted_rows() {
                let rows = statistics
                    .num_rows
                    .get_value()
                    .copied()
                    .ok_or_else(|| Error::internal("a Parquet file has no row count"))?;
                let (deleted, mut start) = (self.table.deleted_rows(&file)?, 0);
                let ends = deleted.iter().map(|row| usize::try_from(row).unwrap_or(rows)).chain([rows]);
                let live = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
                described = described
                    .with_extension(ParquetRowSelection::new(RowSelection::from_consecutive_ranges(live, rows)));
                statistics = statistics.to_inexact();
            }
            Ok::<_, Fault>(described.with_statistics(Arc::new(statistics)))
        };
        let files: Vec<PartitionedFile> =
            futures::stream::iter(files).map(describe).buffered(FOOTERS_AT_ONCE).try_collect().await?;
        let statistics =
            Statistics::try_merge_iter(files.iter().filter_map(|file| file.statistics.as_deref()), &self.schema)?;
        let schema = TableSchema::builder(Arc::clone(stored))
            .with_table_partition_cols(self.partition_fields().to_vec())
            .build();
        let config = FileScanConfigBuilder::new(url, format.file_source(schema))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(statistics)
            .with_projection_indices(Some(projection))?
            .with_limit(limit);
        Ok(format.create_physical_plan(state, config.build()).await?)
    }
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        Ok(filters.iter().map(|filter| if self.is_on_partitions(filter) { Exact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (files, schema) = (self.files(state, filters)?, Arc::new(self.schema.project(&projection)?));
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(schema)));
        }
        if self.table.is_managed() {
            return Ok(self.parquet(state, files, projection, limit).await?);
        }
        let threads = state.config().target_partitions().min(files.len());
        let part = |first| -> Arc<dyn PartitionStream> {
            Arc::new(PlainFiles {
                table: self.table.clone(),
                files: files.iter().skip(first).step_by(threads).cloned().collect(),
                columns: projection.clone(),
                first_partition_column: self.first_partition_column,
                schema: Arc::clone(&schema),
            })
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&schema),
            (0..threads).map(part).collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// A directory's files go through the warehouse, which knows their formats and notices one that is replaced.
#[derive(Clone, Debug)]
struct PlainFiles {
    table: Table,
    files: Vec<(DataFile, Vec<ScalarValue>)>,
    columns: Vec<usize>,
    first_partition_column: usize,
    schema: SchemaRef,
}

impl PlainFiles {
    fn read(&self, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let stored: Vec<usize> =
            self.columns.iter().copied().filter(|column| *column < self.first_partition_column).collect();
        for (file, values) in &self.files {
            for batch in self.table.read(file, Some(&stored)).at(|| self.table.target())? {
                let batch = batch.at(|| self.table.target())?;
                let mut read = batch.columns().iter();
                let column = |column: &usize| match column.checked_sub(self.first_partition_column) {
                    Some(level) => Ok(values[level].to_array_of_size(batch.num_rows())?),
                    None => read.next().cloned().ok_or_else(|| Error::internal("a column was not read").into()),
                };
                let columns: Vec<ArrayRef> = self.columns.iter().map(column).collect::<Result<_>>()?;
                if !send(cast::columns(&columns, batch.num_rows(), &self.schema)?) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl PartitionStream for PlainFiles {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let (sender, files) = (stream.tx(), self.clone());
        stream.spawn_blocking(move || Ok(files.read(|batch| sender.blocking_send(Ok(batch)).is_ok())?));
        stream.build()
    }
}
