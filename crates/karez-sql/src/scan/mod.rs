//! A warehouse table as DataFusion reads it. Partitions are pruned here, row groups and pages by DataFusion.

mod parquet;
mod plain;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use karez_core::PartitionSpec;
use karez_warehouse::{DataFile, NULL_PARTITION, Table};

use self::plain::PlainFiles;
use crate::error::{Result, invalid};
use crate::settings::{Dialect, Settings};
use crate::types::TEXT;

/// A file to read, and its partition values.
type Chosen = (DataFile, Vec<ScalarValue>);

#[derive(Clone, Debug)]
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
        let has_subquery = filter.exists(|expr| Ok(matches!(expr, Expr::ScalarSubquery(_)))).unwrap_or(true);
        !columns.is_empty()
            && !has_subquery
            && !filter.is_volatile()
            && columns.iter().all(|column| is_partition(&column.name))
    }

    /// The files that pass the filters, each with its partition values.
    fn files(&self, state: &dyn Session, filters: &[Expr]) -> Result<Vec<Chosen>> {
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
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (files, schema) = (self.files(state, filters)?, Arc::new(self.schema.project(&columns)?));
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(schema)));
        }
        let threads = state.config().target_partitions();
        if let Some(config) = parquet::plan(self, &files, threads)? {
            return Ok(DataSourceExec::from_data_source(
                config.with_projection_indices(Some(columns))?.with_limit(limit).build(),
            ));
        }
        Ok(DataSourceExec::from_data_source(PlainFiles {
            scan: self.clone(),
            threads: threads.min(files.len()),
            files,
            columns,
            schema,
        }))
    }
}
