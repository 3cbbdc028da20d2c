//! One thread's part of a load.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use karez_core::{Context, Error, Mode, Result};
use karez_formats::{cast_exactly, conform};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::output::Output;
use super::router::{Routed, Router};
use super::spool::{Segment, Spool};
use crate::disk::Unsynced;

pub struct Writer {
    plan: Arc<Plan>,
    router: Router,
    spool: Spool,
    edits: Vec<Edit>,
    rows: u64,
    /// A failed write may have staged a part of its batch.
    failure: Option<Error>,
}

/// A batch of a merge: its keys, and their rows unless they are to be deleted.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub keys: Segment,
    pub rows: Option<Segment>,
}

/// What a writer has put on disk. Only that of a session can be committed by another [`super::Load`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    rows: u64,
    pub(super) base_version: u64,
    /// The table's columns without the static partition columns, as they were.
    pub(super) row: SchemaRef,
    key: SchemaRef,
    pub(super) routed: Routed,
    spool: Option<String>,
    pub(crate) edits: Vec<Edit>,
}

impl Staged {
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub(crate) fn read_keys(&self, output: &Output, edit: &Edit, key: &SchemaRef) -> Result<RecordBatch> {
        conform(&self.read(output, edit.keys, &self.key, None)?, key)
    }

    pub(crate) fn read_rows(&self, output: &Output, rows: Segment, columns: &SchemaRef) -> Result<RecordBatch> {
        let held: Vec<usize> =
            columns.fields().iter().filter_map(|field| self.row.index_of(field.name()).ok()).collect();
        conform(&self.read(output, rows, &self.row, Some(&held))?, columns)
    }

    fn read(
        &self,
        output: &Output,
        segment: Segment,
        schema: &SchemaRef,
        columns: Option<&[usize]>,
    ) -> Result<RecordBatch> {
        output.cancel.check()?;
        segment.read(&output.staging.path(self.spool.as_deref().unwrap_or_default()), schema, columns)
    }
}

impl Writer {
    pub(super) fn new(plan: Arc<Plan>) -> Self {
        let router = Router::new(&plan.output, plan.shape.static_values.clone());
        Self { plan, router, spool: Spool::default(), edits: Vec::new(), rows: 0, failure: None }
    }

    /// The columns are those of the request's schema, in its order, without the static partition columns.
    pub fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.attempt(batch, |this, batch| {
            let shape = &this.plan.shape;
            let batch = arrange(batch, &shape.row, &shape.sources, shape.batch_width)?;
            this.rows += batch.num_rows() as u64;
            if this.plan.request.mode == Mode::Merge {
                this.push_edit(&batch.project(&shape.key_columns())?, Some(&batch))?;
            }
            if this.plan.matches_keys { Ok(()) } else { this.router.write(&this.plan.output, &batch) }
        })
    }

    /// Deletes rows in a merge. The columns are the key's, without the static partition columns.
    pub fn delete(&mut self, keys: RecordBatch) -> Result<()> {
        self.attempt(keys, |this, keys| {
            if this.plan.request.mode != Mode::Merge {
                return Err(Error::invalid("only a merge can delete rows by key"));
            }
            let key = this.key_schema()?;
            let sources: Vec<_> = (0..key.fields().len()).map(Some).collect();
            this.push_edit(&arrange(keys, &key, &sources, sources.len())?, None)
        })
    }

    fn attempt(&mut self, batch: RecordBatch, work: impl FnOnce(&mut Self, &RecordBatch) -> Result<()>) -> Result<()> {
        if self.failure.is_none() && batch.num_rows() > 0 {
            self.failure = work(self, &batch).at(|| &self.plan.request.target).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn push_edit(&mut self, keys: &RecordBatch, rows: Option<&RecordBatch>) -> Result<()> {
        if let Some(column) = keys.columns().iter().position(|column| column.null_count() > 0) {
            let name = keys.schema_ref().field(column).name();
            return Err(Error::data(format!("key column {name} holds NULL, so its row could never be matched"))
                .with_fix(format!("choose another --key, or leave such rows out with --where '{name} IS NOT NULL'")));
        }
        if self.plan.matches_keys {
            let mut push = |batch| self.spool.push(&self.plan.output.staging, batch);
            self.edits.push(Edit { keys: push(keys)?, rows: rows.map(push).transpose()? });
        }
        Ok(())
    }

    fn key_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.plan.shape.row.project(&self.plan.shape.key_columns())?))
    }

    pub fn finish(self) -> Result<Staged> {
        let key = self.key_schema()?;
        let Self { plan, router, spool, edits, rows, failure } = self;
        failure.map_or(Ok(()), Err)?;
        let target = || &plan.request.target;
        let (routed, spool) = (router.finish(&plan.output).at(target)?, spool.finish().at(target)?);
        let staging = &plan.output.staging;
        if staging.is_session() {
            let mut unsynced = Unsynced::default();
            for name in routed.files.iter().map(|file| &file.name).chain(&routed.spool).chain(&spool) {
                unsynced.add(&staging.path(name));
                unsynced.add(&staging.path(""));
            }
            unsynced.sync()?;
        }
        Ok(Staged {
            rows,
            base_version: plan.base_version,
            row: Arc::clone(&plan.shape.row),
            key,
            routed,
            spool,
            edits,
        })
    }
}

fn arrange(batch: &RecordBatch, schema: &SchemaRef, sources: &[Option<usize>], width: usize) -> Result<RecordBatch> {
    if batch.num_columns() != width {
        return Err(Error::internal(format!("a batch has {} columns, and the load {width}", batch.num_columns())));
    }
    let columns = schema.fields().iter().zip(sources).map(|(field, source)| match source {
        Some(at) => cast_exactly(batch.column(*at), field.data_type()).at(|| format!("column {}", field.name())),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?)
}
