//! Turns what was staged into a change of the table as it is now.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use karez_core::{Context, Error, Mode, Result};
use rayon::prelude::*;

use super::shape::Shape;
use super::{Committed, Load, OpenFile, Output, Routed, Staged, StagedFile, checks, occupied};
use crate::change::{Change, Commit, Counts};
use crate::delta::VECTORS_PROPERTY;
use crate::directory;
use crate::merge::Merge;
use crate::partition::{self, Values};
use crate::table::{DataFile, Table};

impl Load {
    /// Publishes the rows, and the checkpoint with them, in one durable step.
    ///
    /// It conflicts if the checkpoint, or rows that it would replace, changed since the load began.
    pub fn commit(&self, staged: Vec<Staged>, checkpoint: Option<serde_json::Value>) -> Result<Committed> {
        let request = &self.plan.request;
        let mut turn = self.warehouse.turn(&self.place)?;
        let table = self.warehouse.or_foreign_files(turn.latest(self.base.as_ref())?, &self.place, request)?;
        let table = table.as_ref();
        if let Some(earlier) = self.earlier_commit(table, &staged)? {
            return Ok(committed(earlier.version, earlier.counts));
        }
        let change = self.change(table, &staged, checkpoint).at(|| &request.target)?;
        let received: BTreeSet<&Values> =
            change.add.iter().map(|file| &file.partition).filter(|it| !it.is_empty()).collect();
        let partitions = received.into_iter().map(|values| partition::spec(self.schema(), values)).collect();
        let (counts, wrote) = (change.counts(), !change.is_empty());
        let leaves_clutter = table.is_some_and(|table| crate::compact::is_due(table, &change));
        request.cancel.check()?;
        let version = turn.publish(table, change, &self.plan.output.staging).at(|| &request.target)?;
        drop(turn);
        if self.plan.output.staging.is_session() {
            self.plan.output.staging.remove();
        }

        let mut warnings = Vec::new();
        // Scripts count on the files that they append to a folder.
        if leaves_clutter && (request.mode == Mode::Merge || request.mode == Mode::Append && self.place.managed) {
            let compacted = self.warehouse.compact_clutter(&request.target, &request.partition, &request.cancel);
            warnings.extend(compacted.err().map(|error| format!("the rows are in, but compacting failed: {error}")));
        }
        Ok(Committed { wrote, partitions, warnings, ..committed(version, counts) })
    }

    fn earlier_commit(&self, table: Option<&Table>, staged: &[Staged]) -> Result<Option<Commit>> {
        let (Some(table), session @ Some(_)) = (table, &self.plan.request.session) else { return Ok(None) };
        let since = staged.iter().map(|staged| staged.base_version).min().unwrap_or(0);
        let mut recent = table.commits().take_while(|commit| commit.as_ref().map_or(true, |it| it.version >= since));
        recent.find(|commit| commit.as_ref().map_or(true, |commit| commit.session == *session)).transpose()
    }

    fn change(
        &self,
        table: Option<&Table>,
        staged: &[Staged],
        checkpoint: Option<serde_json::Value>,
    ) -> Result<Change> {
        let request = &self.plan.request;
        let shape = Shape::plan(table, request)?;
        let output =
            Output::new(&self.warehouse, Arc::clone(&self.plan.output.staging), &shape.definition, &request.cancel);
        self.check_same_table(table, &shape, &output, staged)?;

        let mut change = Change::new(&request.operation);
        change.commit.partition = request.partition.clone();
        change.commit.session = request.session.clone();
        change.commit.counts.rows = staged.iter().map(Staged::rows).sum();
        let is_defined = |table: &Table| !is_foreign(table) && *table.definition() == shape.definition;
        change.definition = (!table.is_some_and(is_defined)).then(|| shape.definition.clone());
        if checkpoint.is_some() && checkpoint_of(table, &shape)? != checkpoint_of(self.base(), &shape)? {
            return Err(raced("another run moved the checkpoint"));
        }

        change.add = Routed::into_files(&staged.iter().map(|staged| &staged.routed).collect::<Vec<_>>(), &output)?;
        change.commit.counts.inserted = change.add.iter().map(|file| file.rows).sum();
        if staged.iter().any(|staged| !staged.edits.is_empty()) {
            Merge { table, shape: &shape, output: &output, staged, request }.run(&mut change)?;
        }
        if let Some(table) = table {
            self.apply_mode(table, &shape, &mut change)?;
        }
        checks::run(request, table, &shape, &output, &change)?;
        if let Some(table) = table {
            rewrite_where_needed(table, &shape, &output, &mut change)?;
        }
        keep_a_trace(table, &shape, &output, &mut change)?;

        if let Some(checkpoint) = checkpoint {
            let before = table.map(Table::all_checkpoints).transpose()?.unwrap_or_default();
            let mut after = change.checkpoints.take().unwrap_or_else(|| before.clone());
            after.insert(shape.static_values, checkpoint);
            change.checkpoints = (after != before).then_some(after);
        }
        Ok(change)
    }

    fn check_same_table(&self, table: Option<&Table>, shape: &Shape, output: &Output, staged: &[Staged]) -> Result<()> {
        if self.base().is_some_and(|base| !base.id().is_empty() && table.is_none_or(|table| table.id() != base.id())) {
            return Err(raced("the table was dropped"));
        }
        let kept = |field: &arrow::datatypes::FieldRef| {
            shape.row.field_with_name(field.name()).is_ok_and(|now| now.data_type() == field.data_type())
        };
        let before = &self.plan.output;
        // Text is read by position.
        let in_order = |staged: &Staged| {
            let mut pairs = staged.routed.columns.fields().iter().zip(output.data_columns.fields());
            self.place.managed || pairs.all(|(then, now)| then.name() == now.name())
        };
        let fits = staged.iter().all(|staged| staged.row.fields().iter().all(kept) && in_order(staged));
        if !fits || output.format != before.format || output.schema.partition_by != before.schema.partition_by {
            return Err(raced("the table's columns or format changed"));
        }
        Ok(())
    }

    fn apply_mode(&self, table: &Table, shape: &Shape, change: &mut Change) -> Result<()> {
        let request = &self.plan.request;
        let holds_rows = table.files_in(&shape.scope).next().is_some();
        match request.mode {
            Mode::Create if holds_rows => Err(occupied(request)),
            Mode::Merge if holds_rows && !self.plan.matches_keys => Err(raced("another run loaded the table")),
            Mode::Create | Mode::Merge | Mode::Append => Ok(()),
            Mode::Replace | Mode::ReplacePartitions => {
                let is_dynamic = request.mode == Mode::ReplacePartitions && shape.has_dynamic_partitions();
                let received: HashSet<Values> = change.add.iter().map(|file| file.partition.clone()).collect();
                let replaced =
                    |values: &Values| if is_dynamic { received.contains(values) } else { shape.scope.contains(values) };
                // A session may be a day old, and means to replace whatever is there when it ends.
                if request.session.is_none() && contents(Some(table), replaced) != contents(self.base(), replaced) {
                    return Err(raced("another run changed the rows that this one replaces"));
                }
                change.overwrites = true;
                change.clear(table, replaced);
                change.forget_checkpoints(table, replaced)
            }
        }
    }
}

fn committed(version: u64, counts: Counts) -> Committed {
    let Counts { rows, inserted, updated, unchanged, deleted, files, bytes } = counts;
    Committed { version, rows, inserted, updated, unchanged, deleted, files, bytes, ..Committed::default() }
}

fn raced(what: &str) -> Error {
    Error::conflict(format!("{what} while this load was running")).with_fix("run it again; it changed nothing")
}

/// Files that are in the folder, but that neither a record nor the catalog describes.
fn is_foreign(table: &Table) -> bool {
    let listed = matches!(table.target(), karez_core::Target::Table(_));
    directory::state(table).is_some_and(|state| if listed { state.entry.is_none() } else { !state.has_record() })
}

fn checkpoint_of(table: Option<&Table>, shape: &Shape) -> Result<Option<serde_json::Value>> {
    Ok(table.map(Table::all_checkpoints).transpose()?.and_then(|mut all| all.remove(&shape.static_values)))
}

fn contents(table: Option<&Table>, selects: impl Fn(&Values) -> bool) -> Vec<(&Path, jiff::Timestamp, u64)> {
    let files =
        table.iter().flat_map(|table| &table.0.files).filter(|file| !file.is_empty() && selects(&file.partition));
    files.map(|file| (file.path.as_path(), file.modified, file.deleted_count())).collect()
}

/// Files are rewritten where deletion vectors aren't allowed, and where a column grew: readers expect one type in all.
fn rewrite_where_needed(table: &Table, shape: &Shape, output: &Output, change: &mut Change) -> Result<()> {
    let has_vectors = table.is_managed() && table.properties().get(VECTORS_PROPERTY).is_none_or(|on| on != "false");
    let outgrown = |file: &DataFile| shape.widens && file.format.as_text().is_none();
    let mut marks: HashMap<_, _> = change.mark.drain(..).map(|(file, rows)| (file.path, rows)).collect();
    let removed: HashSet<&Path> = change.remove.iter().map(|file| file.path.as_path()).collect();
    let mut rewritten = Vec::new();
    for file in table.0.files.iter().filter(|file| !removed.contains(file.path.as_path())) {
        match marks.remove(&file.path) {
            Some(rows) if has_vectors && !outgrown(file) && file.stored_rows.is_some() => {
                change.mark.push((file.clone(), rows))
            }
            Some(rows) => rewritten.push([(file, rows)]),
            None if outgrown(file) => rewritten.push([(file, table.deleted_rows(file)?)]),
            None => {}
        }
    }
    if !rewritten.is_empty() {
        let files = rewritten.par_iter().map(|file| output.rewrite(file)).collect::<Result<Vec<_>>>()?;
        change.add.splice(..0, files.into_iter().flatten().map(|file| StagedFile { modified: None, ..file }));
        for [(file, _)] in rewritten {
            change.ensured_partitions.insert(file.partition.clone());
            change.remove.push(file.clone());
        }
    }
    Ok(())
}

/// A load of no rows still makes its partition, and gives a new or replaced folder one empty file.
fn keep_a_trace(table: Option<&Table>, shape: &Shape, output: &Output, change: &mut Change) -> Result<()> {
    let values = &shape.static_values;
    if shape.has_dynamic_partitions() || !change.add.is_empty() {
        return Ok(());
    }
    if !values.is_empty() {
        if change.overwrites || table.is_none_or(|table| table.partitions().iter().all(|it| it.values != *values)) {
            change.ensured_partitions.insert(values.clone());
        }
    } else if shape.definition.options.format.is_some() && (table.is_none() || change.overwrites) {
        change.add.push(
            OpenFile::create(&output.staging, &output.format, &output.data_columns, Values::new(), Default::default())?
                .finish()?,
        );
    }
    Ok(())
}
