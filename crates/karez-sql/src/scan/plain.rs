//! Text, Avro, ORC and Parquet that needs converting: the warehouse decodes them, a file to a thread.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::DataSource;
use datafusion::error::Result as Planned;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use karez_core::{Context, Error};

use super::{Chosen, Scan};
use crate::error::Result;
use crate::functions::cast;

/// For guessing the rows of files that others wrote.
const BYTES_PER_ROW: u64 = 100;

#[derive(Clone, Debug)]
pub(super) struct PlainFiles {
    pub scan: Scan,
    pub files: Vec<Chosen>,
    pub threads: usize,
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
}

impl PlainFiles {
    fn read(&self, thread: usize, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let stored: Vec<usize> =
            self.columns.iter().copied().filter(|column| *column < self.scan.first_partition_column).collect();
        for (file, values) in self.files.iter().skip(thread).step_by(self.threads) {
            for batch in self.scan.table.read(file, Some(&stored)).at(|| self.scan.table.target())? {
                let batch = batch.at(|| self.scan.table.target())?;
                let mut read = batch.columns().iter();
                let column = |column: &usize| match column.checked_sub(self.scan.first_partition_column) {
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

impl DataSource for PlainFiles {
    fn open(&self, thread: usize, _: Arc<TaskContext>) -> Planned<SendableRecordBatchStream> {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let (sender, files) = (stream.tx(), self.clone());
        stream.spawn_blocking(move || Ok(files.read(thread, |batch| sender.blocking_send(Ok(batch)).is_ok())?));
        Ok(stream.build())
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}, files={}", self.scan.table.target(), self.files.len())
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.threads)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    /// Enough for a join to build its table from the smaller side.
    fn partition_statistics(&self, thread: Option<usize>) -> Planned<Arc<Statistics>> {
        let rows: u64 = self.files.iter().map(|(file, _)| file.rows().unwrap_or(file.bytes / BYTES_PER_ROW)).sum();
        let rows = usize::try_from(rows).unwrap_or(usize::MAX) / thread.map_or(1, |_| self.threads);
        Ok(Arc::new(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(rows))))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Planned<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Planned<TreeNodeRecursion>,
    ) -> Planned<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
