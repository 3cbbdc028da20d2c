//! Compares every value of a table with its source, and mends what differs.

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use arrow::array::RecordBatch;
use foldhash::{HashMap, HashSet};
use karez_core::{Cursor, CursorStart, Error, Mode, PartitionBy, Result, Selection, Transfer, UnfitValues};
use karez_db::Scan;
use karez_warehouse::{Committed, Table, Writer};
use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::compare::{Comparison, Hashed, Sums, bucket, keep_rows};
use crate::pool::{cores, lock};
use crate::read::{Consumer, join};
use crate::run::Visitor;
use crate::{Run, counted};

const MAX_LISTED: usize = 1000;
const MAX_PRINTED: usize = 10;
/// A source row without a match may be missing or changed, which shows only later; so more are named than listed.
const MAX_NAMED: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verdict {
    pub source: String,
    pub target: String,
    pub source_rows: u64,
    pub target_rows: u64,
    pub equal: bool,
    pub missing: Rows,
    pub extra: Rows,
    pub differing: Rows,
    /// If not, so many rows differ that only some were counted.
    pub counts_are_whole: bool,
    pub repaired: Option<Committed>,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rows {
    pub count: u64,
    /// The first thousand.
    pub keys: Vec<String>,
}

impl Rows {
    fn add(&mut self, name: Option<String>) {
        self.count += 1;
        self.keys.extend(name.filter(|_| self.keys.len() < MAX_LISTED));
    }
}

/// The second pass.
#[derive(Default)]
struct Examination {
    /// How many of the table's rows have each hash and no match yet.
    stored: HashMap<u64, u32>,
    stored_keys: HashSet<u64>,
    has_repeated_key: bool,
    /// By key: the source's rows that have no match, and the first one's name.
    unmatched: HashMap<u64, (u32, Option<String>)>,
    repair: Option<Writer>,
}

impl Examination {
    fn take_stored(&mut self, row: u64) -> bool {
        self.stored.get_mut(&row).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    }
}

impl Run {
    /// What `asked` leaves open is as the table was imported.
    pub fn verify(&self, asked: &Transfer, repair: bool) -> Result<Verdict> {
        let began = Instant::now();
        let verdict = self.retrying(&asked.selection.relation, |_| {
            self.progress.set_activity(asked.selection.relation.to_string());
            self.verify_once(asked, repair)
        })?;
        Ok(Verdict { seconds: began.elapsed().as_secs_f64(), ..verdict })
    }

    fn verify_once(&self, asked: &Transfer, repair: bool) -> Result<Verdict> {
        let mut table = self.warehouse.require(&asked.target)?;
        let saved = Checkpoint::of(Some(&table), &asked.partition)?;
        let mut transfer = self.as_imported(asked, &table, saved.as_ref(), repair)?;
        let scan =
            self.pool.with(|connection| Scan::plan(connection, &transfer.selection, &transfer.partition_by, None));
        let scan = scan.map_err(|error| {
            match &table.schema().partition_by[asked.partition.0.len().min(table.schema().partition_by.len())..] {
                [first, ..] if error.message.contains(&format!("{first:?}")) => {
                    error.with_fix(format!("name the partition with --partition {first}=VALUE"))
                }
                _ => error,
            }
        })?;
        let (request, _) = self.request(&transfer, &scan)?;
        let comparison = Comparison::new(&scan.schema, table.schema(), &request.schema.key, request.key_fold.clone())?;
        let cursor = saved.and_then(|saved| saved.cursor);
        // An append's checkpoint says which rows the table holds, so only a reload keeps the two in step.
        let can_merge = !request.schema.key.is_empty() && cursor.as_ref().is_none_or(|cursor| cursor.seen.is_none());
        let load = (repair && can_merge).then(|| self.warehouse.begin(request)).transpose()?;
        table = load.as_ref().and_then(|load| load.base()).cloned().unwrap_or(table);

        let (ours, theirs) = std::thread::scope(|scope| {
            let ours = scope.spawn(|| self.read_table(&table, &transfer, &|| Sums::new(&comparison)));
            let theirs =
                self.pool.take().and_then(|lead| self.read(lead, (&scan, &scan), None, &|| Sums::new(&comparison)));
            Ok::<_, Error>((Sums::total(&comparison, join(ours)?), Sums::total(&comparison, theirs?.outputs)))
        })?;
        let (buckets, counts_are_whole) = ours.differing(&theirs);
        let mut verdict = Verdict {
            source: transfer.selection.relation.to_string(),
            target: transfer.target.to_string(),
            source_rows: theirs.rows(),
            target_rows: ours.rows(),
            equal: !buckets.contains(&true),
            counts_are_whole,
            ..Verdict::default()
        };
        if verdict.equal {
            return Ok(verdict);
        }

        let load = load.filter(|_| counts_are_whole);
        let examination = Examination { repair: load.as_ref().map(|load| load.writer()), ..Examination::default() };
        let writer = self.examine((&table, &transfer, &scan), (&comparison, &buckets), examination, &mut verdict)?;
        verdict.repaired = match load.zip(writer) {
            Some((load, writer)) => Some(load.commit(vec![writer.finish()?], None)?),
            None if repair => {
                transfer.mode = Some(Mode::Replace);
                transfer.cursor =
                    cursor.map(|saved| Cursor { column: saved.column, lookback: None, start: CursorStart::Checkpoint });
                Some(self.attempt(&transfer, None)?.committed)
            }
            None => None,
        };
        Ok(verdict)
    }

    /// Returns the writer that holds the repair, if a merge can make it.
    fn examine(
        &self,
        (table, transfer, scan): (&Table, &Transfer, &Scan),
        (comparison, buckets): (&Comparison, &[bool]),
        examination: Examination,
        verdict: &mut Verdict,
    ) -> Result<Option<Writer>> {
        let shared = Mutex::new((examination, verdict));
        let chosen = |batch: &RecordBatch| {
            let Hashed { keys, rows } = comparison.hash(batch)?;
            Ok::<_, Error>(
                keys.into_iter()
                    .zip(rows)
                    .map(|(key, row)| buckets[bucket(key)].then_some((key, row)))
                    .collect::<Vec<_>>(),
            )
        };
        let remember = |batch: RecordBatch| {
            let hashes = chosen(&batch)?;
            let (state, _) = &mut *lock(&shared);
            for (key, row) in hashes.into_iter().flatten() {
                *state.stored.entry(row).or_default() += 1;
                state.has_repeated_key |= !state.stored_keys.insert(key);
            }
            Ok(())
        };
        let match_source = |batch: RecordBatch| {
            let mut hashes = chosen(&batch)?;
            let (state, _) = &mut *lock(&shared);
            hashes.iter_mut().for_each(|hash| _ = hash.take_if(|(_, row)| state.take_stored(*row)));
            let unmatched = keep_rows(&batch, hashes.iter().map(Option::is_some).collect())?;
            let mut names =
                if state.unmatched.len() < MAX_NAMED { comparison.names(&unmatched)? } else { Vec::new() }.into_iter();
            hashes
                .into_iter()
                .flatten()
                .for_each(|(key, _)| state.unmatched.entry(key).or_insert((0, names.next())).0 += 1);
            state.repair.as_mut().map_or(Ok(()), |writer| writer.write(unmatched))
        };
        let find_leftovers = |batch: RecordBatch| {
            let mut hashes = chosen(&batch)?;
            let (state, verdict) = &mut *lock(&shared);
            hashes.iter_mut().for_each(|hash| _ = hash.take_if(|(_, row)| !state.take_stored(*row)));
            let leftovers = keep_rows(&batch, hashes.iter().map(Option::is_some).collect())?;
            let is_extra = hashes.into_iter().flatten().zip(comparison.names(&leftovers)?).map(|((key, _), name)| {
                let is_extra =
                    state.unmatched.get_mut(&key).filter(|rows| rows.0 > 0).map(|rows| rows.0 -= 1).is_none();
                if is_extra { &mut verdict.extra } else { &mut verdict.differing }.add(Some(name));
                is_extra
            });
            let extra = keep_rows(&leftovers, is_extra.collect())?;
            state
                .repair
                .as_mut()
                .filter(|_| extra.num_rows() > 0)
                .map_or(Ok(()), |writer| writer.delete(comparison.key_columns(&extra)?))
        };
        self.read_table(table, transfer, &|| Visitor(&remember))?;
        self.read(self.pool.take()?, (scan, scan), None, &|| Visitor(&match_source))?;
        self.read_table(table, transfer, &|| Visitor(&find_leftovers))?;

        let (state, verdict) = &mut *lock(&shared);
        for (count, name) in std::mem::take(&mut state.unmatched).into_values() {
            (0..count).for_each(|_| verdict.missing.add(name.clone()));
        }
        for rows in [&mut verdict.missing, &mut verdict.extra, &mut verdict.differing] {
            rows.keys.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        }
        // The source may have changed back between the passes.
        verdict.equal =
            verdict.counts_are_whole && verdict.missing.count + verdict.extra.count + verdict.differing.count == 0;
        Ok(state.repair.take().filter(|_| !state.has_repeated_key))
    }

    fn read_table<C: Consumer>(
        &self,
        table: &Table,
        transfer: &Transfer,
        consumer: &(dyn Fn() -> C + Sync),
    ) -> Result<Vec<C::Output>> {
        let (files, next) = (table.files(&transfer.partition)?, AtomicUsize::new(0));
        let work = || {
            let mut consumer = consumer();
            while let Some(file) = files.get(next.fetch_add(1, Relaxed)) {
                table
                    .read(file, None)?
                    .try_for_each(|batch| self.cancel.check().and_then(|()| consumer.consume(batch?)))?;
            }
            consumer.finish()
        };
        std::thread::scope(|scope| {
            (0..cores().min(files.len())).map(|_| scope.spawn(work)).collect::<Vec<_>>().into_iter().map(join).collect()
        })
    }

    fn as_imported(
        &self,
        asked: &Transfer,
        table: &Table,
        saved: Option<&Checkpoint>,
        repair: bool,
    ) -> Result<Transfer> {
        let mut transfer = Transfer { mode: Some(Mode::Merge), ..asked.clone() };
        let own = &mut transfer.selection;
        if let Some(Checkpoint {
            selection: Selection { filter, columns, exclude_columns, unfit_values, .. },
            partition_by,
            ..
        }) = saved
        {
            own.filter = own.filter.take().or_else(|| filter.clone());
            if own.columns.is_empty() && own.exclude_columns.is_empty() {
                (own.columns, own.exclude_columns) = (columns.clone(), exclude_columns.clone());
            }
            own.unfit_values = if own.unfit_values == UnfitValues::Stop { *unfit_values } else { own.unfit_values };
            if transfer.partition_by.is_empty() {
                transfer.partition_by.clone_from(partition_by);
            }
        }
        if transfer.partition_by.is_empty() {
            let levels = table.schema().partition_by.iter().filter(|name| asked.partition.value(name).is_none());
            transfer.partition_by = levels.map(|name| PartitionBy { name: name.clone(), expression: None }).collect();
        }
        if transfer.key.is_empty() {
            transfer.key.clone_from(&table.schema().key);
        }
        // A repair deletes what the source lacks, so it must look at the source as the import did.
        let now = Checkpoint::new(&self.source.url, &transfer);
        let doubt = match saved {
            Some(saved) if saved.is_mixed => {
                Some("imports with different filters or queries have filled the table".to_owned())
            }
            Some(saved)
                if saved.selection.columns != now.selection.columns
                    || saved.selection.exclude_columns != now.selection.exclude_columns =>
            {
                Some("the import chose other columns".to_owned())
            }
            Some(saved) => saved.difference(&now),
            None => (!now.is_plain())
                .then(|| "the table was imported whole, without this filter, query or choice of columns".to_owned()),
        };
        match doubt.filter(|_| repair) {
            Some(doubt) => Err(Error::invalid(format!("can't repair {}: {doubt}", asked.target)).with_fix(
                "name only the source, the table and the target, or reload it with karez import --mode replace",
            )),
            None => Ok(transfer),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, target, seconds, .. } = self;
        if self.equal {
            return write!(
                f,
                "{target} equals {source}: {} compared in {seconds:.2} s",
                counted(self.source_rows, "row")
            );
        }
        write!(
            f,
            "{target} ({}) differs from {source} ({})",
            counted(self.target_rows, "row"),
            counted(self.source_rows, "row")
        )?;
        let at_least = if self.counts_are_whole { "" } else { "at least " };
        for (what, rows) in [("missing", &self.missing), ("extra", &self.extra), ("differing", &self.differing)] {
            if rows.count > 0 {
                let more = if rows.count > MAX_PRINTED as u64 { "; ..." } else { "" };
                let keys = rows.keys[..rows.keys.len().min(MAX_PRINTED)].join("; ");
                write!(f, "\n  {at_least}{} {what}: {keys}{more}", counted(rows.count, "row"))?;
            }
        }
        self.repaired.as_ref().map_or(Ok(()), |committed| write!(f, "\n  repaired in version {}", committed.version))
    }
}
