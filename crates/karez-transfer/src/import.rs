//! A source's rows into one commit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use karez_core::{
    COMMENT_KEY, Context, CursorStart, Engine, Error, KeyFold, Mode, Relation, Reshape, Result, SOURCE_TYPE_KEY,
    TableSchema, Transfer, type_name,
};
use karez_db::{Collations, Connection, Scan, TableFacts};
use karez_warehouse::{Keys, LoadRequest, Staged, Table, Writer};

use crate::checkpoint::Checkpoint;
use crate::increment::{Increment, changed};
use crate::read::{Consumer, PARALLEL_BYTES, join};
use crate::reread::Rereads;
use crate::{Plan, PlannedColumn, Report, Run};

/// A small table spends most of its time waiting for the disk, after it has given its connection back.
const SMALL_TABLES_PER_READER: usize = 4;

impl Run {
    pub fn import(&self, transfer: &Transfer) -> Result<Report> {
        self.import_knowing(transfer, None)
    }

    /// Small tables go side by side, large ones in turn on all connections. A failure doesn't stop the others.
    pub fn import_all(&self, transfers: &[Transfer]) -> Vec<Result<Report>> {
        let name = |transfer: &'_ Transfer| match &transfer.selection.relation {
            Relation::Table(name) => Some(name.clone()),
            Relation::Query(_) => None,
        };
        let names: Vec<String> = transfers.iter().filter_map(name).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        // If this fails, each table meets the cause itself and reports it.
        let mut facts =
            self.with_connection(|connection| connection.table_facts(&names)).unwrap_or_default().into_iter();
        let jobs: Vec<_> = transfers
            .iter()
            .map(|transfer| (transfer, name(transfer).and_then(|_| facts.next()?), OnceLock::new()))
            .collect();
        let (small, large): (Vec<_>, Vec<_>) = jobs.iter().partition(|(_, facts, _)| {
            jobs.len() > 1
                && facts
                    .as_ref()
                    .is_some_and(|facts: &TableFacts| facts.is_transactional && facts.bytes < PARALLEL_BYTES)
        });
        let run = |(transfer, facts, outcome): &(&Transfer, Option<TableFacts>, OnceLock<Result<Report>>)| {
            outcome.get_or_init(|| self.import_knowing(transfer, facts.clone()));
        };
        self.has_many_tables.store(jobs.len() > 1, Relaxed);
        let next = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let work = || std::iter::from_fn(|| small.get(next.fetch_add(1, Relaxed))).for_each(|job| run(job));
            let threads = small.len().min(self.pool.readers * SMALL_TABLES_PER_READER);
            (0..threads).map(|_| scope.spawn(work)).collect::<Vec<_>>().into_iter().for_each(join);
        });
        large.into_iter().for_each(run);
        jobs.into_iter().filter_map(|(_, _, outcome)| outcome.into_inner()).collect()
    }

    fn import_knowing(&self, transfer: &Transfer, mut facts: Option<TableFacts>) -> Result<Report> {
        let began = Instant::now();
        self.retrying(&transfer.selection.relation, |attempts| {
            self.progress.set_activity(transfer.selection.relation.to_string());
            let report = self.attempt(transfer, facts.take())?;
            Ok(Report { attempts, seconds: began.elapsed().as_secs_f64(), ..report })
        })
    }

    pub(crate) fn attempt(&self, transfer: &Transfer, facts: Option<TableFacts>) -> Result<Report> {
        let scan =
            self.pool.with(|connection| Scan::plan(connection, &transfer.selection, &transfer.partition_by, facts))?;
        let (request, shape) = self.request(transfer, &scan)?;
        let (mode, has_key) = (request.mode, !request.schema.key.is_empty());
        // The load begins before the snapshot opens, so that an older snapshot can never replace a newer one.
        let load = self.warehouse.begin(request)?;
        let saved = Checkpoint::of(load.base(), &transfer.partition)?;
        let adds =
            matches!(mode, Mode::Append | Mode::Merge | Mode::ReplacePartitions) && holds_rows(load.base(), transfer)?;
        let mut checkpoint = Checkpoint::new(&self.source.url, transfer);

        let mut lead = self.pool.take()?;
        let mut increment =
            self.increment(&mut *lead, transfer, &scan, (mode, has_key, adds), (saved.as_ref(), &checkpoint))?;
        let likely = increment.as_ref().map(|increment| increment.likely(&scan));
        let rereads = OnceLock::new();
        let mut in_snapshot = |connection: &mut dyn Connection, scan: &mut Scan| {
            let found = increment.as_mut().map_or(Ok(None), |increment| increment.in_snapshot(connection, scan))?;
            if let Some(found) = found {
                rereads.get_or_init(|| found);
            }
            Ok(())
        };
        let reshape = transfer.reshape.as_deref().map(|reshape| (reshape, &shape));
        let stage = || Stage { writer: load.writer(), rereads: rereads.get(), reshape };
        let reading = self.read(
            lead,
            (&scan, likely.as_ref().unwrap_or(&scan)),
            transfer.cursor.is_some().then_some(&mut in_snapshot),
            &stage,
        )?;

        let cursor;
        (checkpoint.cursor, cursor) = increment.map(|increment| increment.finish(rereads.get())).unzip();
        if adds && transfer.cursor.is_none() {
            let is_same = saved.as_ref().map_or(checkpoint.is_plain(), |saved| saved.difference(&checkpoint).is_none());
            checkpoint = saved.clone().unwrap_or(checkpoint);
            checkpoint.is_mixed |= !is_same;
        }
        let is_news =
            saved.as_ref().map_or(!checkpoint.is_plain(), |saved| *saved != checkpoint || mode != Mode::Merge);
        let connections = reading.outputs.len();
        self.cancel.check()?;
        Ok(Report {
            source: transfer.selection.relation.to_string(),
            target: transfer.target.to_string(),
            partition: transfer.partition.clone(),
            mode,
            committed: load.commit(
                reading.outputs,
                (is_news || cursor.is_some()).then(|| serde_json::to_value(&checkpoint)).transpose()?,
            )?,
            seconds: 0.0,
            connections,
            snapshot: reading.snapshot,
            splits: reading.splits,
            attempts: 0,
            nulled: reading.nulled,
            schema_changes: load.changes().to_vec(),
            cursor,
        })
    }

    fn increment(
        &self,
        connection: &mut dyn Connection,
        transfer: &Transfer,
        scan: &Scan,
        (mode, has_key, adds): (Mode, bool, bool),
        (saved, checkpoint): (Option<&Checkpoint>, &Checkpoint),
    ) -> Result<Option<Increment>> {
        let Some(cursor) = &transfer.cursor else { return Ok(None) };
        if let CursorStart::Carried { state, .. } = &cursor.start {
            let state = state.as_deref().map(serde_json::from_str).transpose()?;
            return Increment::begin(connection, scan, cursor, state, mode != Mode::Merge, &self.cancel).map(Some);
        }
        let goes_on = matches!(mode, Mode::Append | Mode::Merge) && !matches!(cursor.start, CursorStart::At(_));
        let was_appended = saved.and_then(|saved| saved.cursor.as_ref()).is_some_and(|state| state.seen.is_some());
        let saved = saved.filter(|_| goes_on).and_then(|saved| Some((saved, saved.cursor.clone()?)));
        match &saved {
            Some((saved, state)) if let Some(difference) = saved.difference(checkpoint) => {
                return Err(changed(difference, state));
            }
            None if adds && mode == Mode::Append && cursor.start == CursorStart::Checkpoint => {
                return Err(Error::invalid(format!(
                    "{} holds rows but no checkpoint, so they would be doubled",
                    transfer.target
                ))
                .with_fix("reload it once with --mode replace, or say where to go on with --cursor-from"));
            }
            _ => {}
        }
        let appends = mode == Mode::Append || !has_key || (mode == Mode::Replace && was_appended);
        let increment =
            Increment::begin(connection, scan, cursor, saved.map(|(_, state)| state), appends, &self.cancel)?;
        if appends && transfer.mode.is_none() && increment.marks_changes(scan) {
            return Err(Error::invalid(format!(
                "{} marks changes, and without a key a changed row would be stored twice",
                cursor.column
            ))
            .with_fix("name a key with --key, or pass --mode append to keep every version of a row"));
        }
        Ok(Some(increment))
    }

    /// Also returns the schema of the batches that are written.
    pub(crate) fn request(&self, transfer: &Transfer, scan: &Scan) -> Result<(LoadRequest, TableSchema)> {
        let shape = transfer
            .reshape
            .as_ref()
            .map_or_else(|| Ok(scan.schema.clone()), |reshape| reshape.schema(&scan.schema))?;
        let mut fields = shape.columns.fields().to_vec();
        let dynamic = fields.split_off(fields.len() - transfer.partition_by.len());
        let stored = fields.len();
        for column in transfer.partition.columns() {
            if shape.position(column).is_some() {
                return Err(Error::invalid(format!("the partition column {column} is also a column of the source"))
                    .with_fix(format!(
                        "route rows by it with --partition-by {column}, or leave it out with --exclude-columns"
                    )));
            }
            fields.push(Field::new(column, DataType::Utf8, true).into());
        }
        fields.extend(dynamic);
        let named = if transfer.key.is_empty() { &scan.schema.key } else { &transfer.key };
        let positions = named.iter().map(|name| scan.schema.require(name).or_else(|_| shape.require(name)));
        let positions = positions.collect::<Result<Vec<_>>>().at(|| "--key")?;
        let names = |of: &TableSchema| {
            positions.iter().map(|&position| of.columns.field(position).name().clone()).collect::<Vec<_>>()
        };
        let partition_by = fields[stored..].iter().map(|field| field.name().clone()).collect();
        let schema = TableSchema {
            partition_by,
            key: names(&shape),
            comment: shape.comment.clone(),
            ..TableSchema::new(fields)
        };

        let mode = match (transfer.mode, &transfer.cursor) {
            (Some(Mode::ReplacePartitions), Some(_)) => {
                return Err(Error::invalid(
                    "--mode replace-partitions with --cursor would drop the rows that did not change",
                )
                .with_fix("leave --mode out, to merge"));
            }
            (Some(mode), _) => mode,
            (None, Some(_)) if schema.key.is_empty() => Mode::Append,
            (None, Some(_)) => Mode::Merge,
            (None, None) if transfer.partition.is_empty() => Mode::Create,
            (None, None) => Mode::Replace,
        };
        let source_key = names(&scan.schema);
        // SQLite lets a primary key be NULL in many rows.
        let is_distinct =
            source_key == scan.schema.key && !source_key.is_empty() && self.source.url.engine != Engine::Sqlite;
        let pool = Arc::clone(&self.pool);
        let folds = Collations::of_key(scan, &source_key, Box::new(move |sql| pool.ask(sql)));
        let mut request = LoadRequest::new(transfer.target.clone(), schema, mode);
        request.partition = transfer.partition.clone();
        request.options = transfer.table_options.clone();
        request.checks.clone_from(&transfer.checks);
        request.key_fold = folds.map(|folds| Arc::new(folds) as Arc<dyn KeyFold>);
        request.keys = if is_distinct { Keys::Distinct } else { Keys::Checked };
        request.operation = format!("import {}", transfer.selection.relation);
        request.evolve = true;
        request.cancel = self.cancel.clone();
        Ok((request, shape))
    }

    /// What [`Run::import`] would do. It reads no rows and writes nothing.
    pub fn plan(&self, transfer: &Transfer) -> Result<Plan> {
        let scan = self
            .with_connection(|connection| Scan::plan(connection, &transfer.selection, &transfer.partition_by, None));
        scan.and_then(|scan| self.plan_scan(transfer, scan)).at(|| &transfer.selection.relation)
    }

    fn plan_scan(&self, transfer: &Transfer, mut scan: Scan) -> Result<Plan> {
        let (request, _) = self.request(transfer, &scan)?;
        let (mode, schema) = (request.mode, request.schema.clone());
        let table = self.warehouse.table(&transfer.target)?;
        let schema_changes =
            if table.is_some() { self.warehouse.begin(request)?.changes().to_vec() } else { Vec::new() };
        let saved = Checkpoint::of(table.as_ref(), &transfer.partition)?;
        let facts = (mode, !schema.key.is_empty(), holds_rows(table.as_ref(), transfer)?);
        let column = |field: &Arc<Field>| PlannedColumn {
            name: field.name().clone(),
            source_type: field
                .metadata()
                .get(SOURCE_TYPE_KEY)
                .and_then(|full| full.split_once(':'))
                .unwrap_or_default()
                .1
                .to_owned(),
            target_type: type_name(field.data_type()),
            comment: field.metadata().get(COMMENT_KEY).cloned(),
        };
        self.with_connection(|connection| {
            let checkpoint = Checkpoint::new(&self.source.url, transfer);
            if let Some(increment) =
                self.increment(connection, transfer, &scan, facts, (saved.as_ref(), &checkpoint))?
            {
                scan = increment.likely(&scan);
            }
            let (estimated_rows, splits) = self.divide(connection, &scan)?;
            let conditions =
                std::iter::from_fn(|| splits.next(connection, &scan).transpose()).collect::<Result<Vec<_>>>()?;
            Ok(Plan {
                source: transfer.selection.relation.to_string(),
                product: connection.product().to_owned(),
                target: transfer.target.to_string(),
                partition: transfer.partition.clone(),
                target_exists: table.is_some(),
                mode,
                columns: schema.columns.fields().iter().map(column).collect(),
                key: schema.key,
                partition_by: schema.partition_by,
                schema_changes,
                estimated_rows,
                connections: splits.readers,
                split_method: splits.method,
                splits: conditions.into_iter().flatten().collect(),
                sql: scan.sql(None),
            })
        })
    }
}

fn holds_rows(table: Option<&Table>, transfer: &Transfer) -> Result<bool> {
    table.map_or(Ok(false), |table| Ok(!table.files(&transfer.partition)?.is_empty()))
}

struct Stage<'a> {
    writer: Writer,
    rereads: Option<&'a Rereads>,
    reshape: Option<(&'a dyn Reshape, &'a TableSchema)>,
}

impl Consumer for Stage<'_> {
    type Output = Staged;

    fn consume(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(rereads) = self.rereads {
            batch = rereads.keep_new(&batch)?;
        }
        if let Some((reshape, shape)) = self.reshape {
            batch = reshape.batch(batch, shape)?;
        }
        self.writer.write(batch)
    }

    fn finish(self) -> Result<Staged> {
        self.writer.finish()
    }
}
