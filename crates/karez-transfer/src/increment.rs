//! Where an incremental import begins, and how far its mark may move. A mark passes a value only when no row with
//! that value can still commit; what lies above it is read again.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use karez_core::{Cancel, Cursor, CursorStart, Error, Result, TableSchema};
use karez_db::{Clock, Connection, CursorColumn, CursorKind, OpenWriter, Scan, open_writers};
use serde::{Deserialize, Serialize};

use crate::gaps::{Gap, MAX_GAPS, Sieve, covering};
use crate::progress::sleep_until;
use crate::reread::{Rereads, SeenRows, Window};
use crate::{CursorReport, counted};

const SECOND: i128 = 1_000_000;
const HOUR: i64 = 3600;
const DEFAULT_LOOKBACK: Duration = Duration::from_secs(600);
const GAP_LIFETIME: i64 = 7 * 24 * HOUR;
const WAIT_FOR_WRITERS: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CursorState {
    pub column: String,
    kind: CursorKind,
    /// The mark as users write it.
    pub at: Option<String>,
    /// The next run reads from here on; without one, it reads everything.
    mark: Option<i128>,
    /// How many rows have the mark for their id; `None` if the user said to start after it.
    rows_at_mark: Option<u64>,
    gaps: Vec<Gap>,
    /// When the open writers were last listed, and the earliest that each can have begun, in Unix time.
    looked_at: Option<i64>,
    writers: BTreeMap<String, Option<i64>>,
    /// Only for appends.
    pub seen: Option<SeenRows>,
}

pub struct Increment {
    column: CursorColumn,
    appends: bool,
    is_told_where: bool,
    old: CursorState,
    new: CursorState,
    /// Gaps at or below this id can't be filled any more.
    settled_id: Option<i128>,
    notes: Vec<String>,
}

impl Increment {
    /// Call it before the snapshot opens.
    pub fn begin(
        connection: &mut dyn Connection,
        scan: &Scan,
        cursor: &Cursor,
        saved: Option<CursorState>,
        appends: bool,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut column = CursorColumn::new(scan, &cursor.column)?;
        let now = Clock::read(connection, 0)?.now;
        if let (Some(CursorKind::Epoch { .. }), CursorKind::Id) = (saved.as_ref().map(|saved| saved.kind), column.kind)
        {
            column.kind = saved.as_ref().map_or(column.kind, |saved| saved.kind);
        }
        let newest = column.newest(connection, scan, (column.kind != CursorKind::Id).then_some(now))?;
        let is_unsettled = column.kind == CursorKind::Id && saved.as_ref().is_none_or(|saved| saved.mark.is_none());
        let unit = newest
            .filter(|_| is_unsettled && scan.schema.key != [column.name.clone()])
            .and_then(|id| epoch_unit(&column.name, id, now));
        column.kind = unit.map_or(column.kind, |micros_per_unit| CursorKind::Epoch { micros_per_unit });
        let newest = newest.map(|value| value * i128::from(unit.unwrap_or(1)));
        if column.kind == CursorKind::Id && cursor.lookback.is_some() {
            return Err(Error::invalid(format!("--lookback is for times, and {} holds ids", column.name))
                .with_fix("leave it out"));
        }

        let told = match (&cursor.start, &saved) {
            (CursorStart::At(value), _) => value.as_ref(),
            (CursorStart::CheckpointOr(value), None) => Some(value),
            (CursorStart::Carried { value, .. }, None) => value.as_ref(),
            _ => None,
        };
        let old = match saved {
            Some(saved) if saved.column != column.name || (saved.kind != column.kind && saved.mark.is_some()) => {
                return Err(changed(
                    format!("the cursor was {} and is now {}, or has another type", saved.column, column.name),
                    &saved,
                ));
            }
            Some(saved) if appends && saved.seen.is_none() => {
                return Err(changed("the table was merged, and would now be appended to".into(), &saved));
            }
            Some(saved) => saved,
            None => {
                // A number is one to start after, even if it counts time.
                let after = i128::from(unit.unwrap_or(0));
                CursorState::new(
                    &column,
                    told.map(|text| column.parse(connection, text)).transpose()?.map(|at| at + after),
                )
            }
        };
        let new = CursorState { kind: column.kind, ..old.clone() };
        let mut increment =
            Self { column, appends, is_told_where: told.is_some(), old, new, settled_id: None, notes: Vec::new() };
        if increment.column.kind == CursorKind::Id {
            increment.settle_ids(connection, newest, cancel)?;
        } else {
            increment.move_time_mark(connection, newest, now, cursor.lookback, cancel)?;
        }
        Ok(increment)
    }

    /// Spares a large load the search for gaps in all but its last ids, if the open writers end soon.
    fn settle_ids(&mut self, connection: &mut dyn Connection, newest: Option<i128>, cancel: &Cancel) -> Result<()> {
        if newest < self.old.mark {
            self.notes.push(
                "the source's largest id is below the mark; if the ids began again, reload with --mode replace".into(),
            );
        }
        let floor = newest.map(|id| id - MAX_GAPS as i128 / 2).filter(|&floor| floor > self.old.mark.unwrap_or(0));
        if floor.is_some() && outlasting(connection, |_| true, cancel)?.is_some_and(|left| left.is_empty()) {
            self.settled_id = floor;
        }
        Ok(())
    }

    fn move_time_mark(
        &mut self,
        connection: &mut dyn Connection,
        newest: Option<i128>,
        now: i64,
        lookback: Option<Duration>,
        cancel: &Cancel,
    ) -> Result<()> {
        // A writer whose age is hidden began after the last look, unless it was already open then.
        let began = |writer: &OpenWriter| match (writer.age, self.old.writers.get(&writer.name)) {
            (Some(age), _) => Some(now - age),
            (None, Some(&known)) => known,
            (None, None) if writer.is_prepared() => {
                self.old.writers.values().copied().chain([self.old.looked_at]).min().flatten()
            }
            (None, None) => self.old.looked_at,
        };
        let writers = outlasting(connection, |writer| began(writer).is_none(), cancel)?;
        self.new.looked_at = writers.as_ref().map(|_| now);
        self.new.writers = writers.iter().flatten().map(|writer| (writer.name.clone(), began(writer))).collect();
        let lookback_seconds = i64::try_from(lookback.unwrap_or(DEFAULT_LOOKBACK).as_secs()).map_err(Error::invalid)?;
        let oldest = self.new.writers.iter().min_by_key(|(_, began)| **began);
        if let Some((name, _)) = oldest.filter(|(_, began)| began.is_none_or(|began| now - began > lookback_seconds)) {
            self.notes.push(format!("{name} is still open, and holds the mark back"));
        }
        let (Some(newest), Some(began)) = (newest, oldest.map_or(Some(now), |(_, began)| *began)) else {
            return Ok(());
        };

        let mut back = lookback_seconds + (now - began);
        let Clock { offsets, .. } = Clock::read(connection, back)?;
        let (least, most) = (offsets.into_iter().min().unwrap_or(0), offsets.into_iter().max().unwrap_or(0));
        back += most - least;
        let shift = if self.column.kind == CursorKind::WallClock { offsets[1] } else { 0 };
        let mut clock = now + shift;
        if lookback.is_none() && !matches!(self.column.kind, CursorKind::Epoch { .. }) {
            // Stamps this far behind may be in a zone whose clock changes the server knows nothing of.
            back += if newest < i128::from(clock - HOUR) * SECOND { HOUR } else { 0 };
            // Some writers stamp UTC whatever the session's zone.
            clock -= offsets[1].max(0);
        }
        // The data bounds it too, for a replica that lags and for writers whose clock is behind.
        let safe = (newest.min(i128::from(clock) * SECOND).div_euclid(SECOND) - i128::from(back)) * SECOND;
        self.new.mark = self.old.mark.max(Some(safe));
        Ok(())
    }

    /// The scan for a run in which no gap has been filled.
    pub fn likely(&self, scan: &Scan) -> Scan {
        let mut scan = scan.clone();
        self.narrow(&mut scan, &[]);
        scan
    }

    fn narrow(&self, scan: &mut Scan, late: &[Gap]) {
        let Some(mark) = self.old.mark else { return };
        let is_after = self.column.kind == CursorKind::Id && self.old.rows_at_mark.is_none();
        let own = [self.column.at_least(mark + i128::from(is_after)), self.column.is_null()];
        scan.narrow(&own.into_iter().chain(self.ranges(late)).collect::<Vec<_>>().join(" OR "));
    }

    fn ranges(&self, gaps: &[Gap]) -> Vec<String> {
        covering(gaps).into_iter().map(|Gap(low, high, _)| self.column.between(low, high)).collect()
    }

    /// Narrows the scan to what may be new. For an append, returns what drops the rest.
    pub fn in_snapshot(&mut self, connection: &mut dyn Connection, scan: &mut Scan) -> Result<Option<Rereads>> {
        let mut window = Window { from: self.old.mark, skips_nulls: self.is_told_where, ..Window::default() };
        if self.column.kind == CursorKind::Id {
            self.move_id_mark(connection, scan, &mut window)?;
        }
        window.next = self.new.mark;
        self.narrow(scan, &window.late);
        if !self.appends {
            return Ok(None);
        }
        let stored: TableSchema = scan.schema.clone();
        let position = self.column.include_in(scan);
        let rereads =
            Rereads::new(self.column.clone(), position, &stored, &self.old.seen.clone().unwrap_or_default(), window)?;
        rereads.check_columns().map(|()| Some(rereads))
    }

    /// Looks at ids without the user's filter, so that the rows it leaves out are not taken for gaps.
    fn move_id_mark(&mut self, connection: &mut dyn Connection, scan: &Scan, window: &mut Window) -> Result<()> {
        let now = jiff::Timestamp::now().as_second();
        let mut asked: Vec<Gap> = self.old.gaps.iter().copied().filter(|gap| now - gap.2 < GAP_LIFETIME).collect();
        let first_new = self.settled_id.or(self.old.mark).map_or(i64::MIN.into(), |id| id + 1);
        let mut conditions = self.ranges(&asked);
        conditions.extend(self.old.mark.map(|mark| self.column.between(mark, mark)));
        conditions.push(self.column.at_least(first_new));
        asked.push(Gap(first_new, i128::MAX, now));

        let mut sieve = Sieve::new(&asked, self.appends);
        let (mut top, mut rows_at_top, mut rows_at_old_mark) = (None, 0, 0);
        self.column.each_value(connection, scan, &conditions.join(" OR "), &mut |id| {
            sieve.see(id, Some(id) < self.old.mark);
            rows_at_top = if top == Some(id) { rows_at_top + 1 } else { 1 };
            rows_at_old_mark += u64::from(Some(id) == self.old.mark);
            top = Some(id);
        })?;
        sieve.pass(i128::MAX);
        window.late = sieve.found.finish()?;
        window.skips_boundary = self.old.rows_at_mark.is_none_or(|rows| rows_at_old_mark <= rows);
        self.new.gaps = sieve.missing.finish()?;
        if self.settled_id > top {
            // The newest rows were deleted just now, and the rest of this load lies below.
            (self.new.mark, self.new.rows_at_mark) = (self.settled_id, None);
        } else if top > self.old.mark || (top == self.old.mark && self.old.rows_at_mark.is_some()) {
            (self.new.mark, self.new.rows_at_mark) = (top, Some(rows_at_top));
        }
        Ok(())
    }

    pub fn finish(mut self, rereads: Option<&Rereads>) -> (CursorState, CursorReport) {
        self.new.seen = rereads.map(Rereads::seen);
        self.new.at = self.new.mark.map(|mark| self.column.spell(mark));
        if let Some(skipped @ 1..) = rereads.map(|rereads| rereads.skipped_nulls.load(Relaxed)) {
            self.notes.push(format!("left out {} whose {} is NULL", counted(skipped, "row"), self.column.name));
        }
        let from = self.old.mark.map(|mark| self.column.spell(mark));
        let report = CursorReport {
            column: self.column.name,
            from,
            mark: self.new.at.clone(),
            gaps: self.new.gaps.len(),
            notes: self.notes,
            state: serde_json::to_string(&self.new).ok(),
        };
        (self.new, report)
    }

    /// Appending by a time of last change would store a changed row twice.
    pub fn marks_changes(&self, scan: &Scan) -> bool {
        let name = self.column.name.to_lowercase();
        let is_named_so = ["updat", "modif", "chang", "mtime"].iter().any(|word| name.contains(word));
        self.column.kind != CursorKind::Id && (is_named_so || self.column.is_stamped_on_update(scan))
    }
}

impl CursorState {
    fn new(column: &CursorColumn, mark: Option<i128>) -> Self {
        Self {
            column: column.name.clone(),
            kind: column.kind,
            at: None,
            mark,
            rows_at_mark: None,
            gaps: Vec::new(),
            looked_at: None,
            writers: BTreeMap::new(),
            seen: None,
        }
    }
}

pub fn changed(what: String, saved: &CursorState) -> Error {
    let go_on = saved
        .at
        .as_ref()
        .map(|at| format!(", or go on from the saved mark with --cursor-from '{at}'"))
        .unwrap_or_default();
    Error::invalid(format!("the checkpoint belongs to another import: {what}"))
        .with_fix(format!("reload the table with --mode replace{go_on}"))
}

/// The microseconds in one unit, if an integer column holds Unix times: its newest value is of this month, or it is
/// named like a time and of this century.
fn epoch_unit(name: &str, newest: i128, now: i64) -> Option<i64> {
    let is_named_so =
        ["time", "date", "stamp", "_at", "_ts", "modif", "creat"].iter().any(|word| name.to_lowercase().contains(word));
    let earliest = if is_named_so { 946_684_800 } else { now - 31 * 24 * HOUR };
    let plausible = i128::from(earliest)..i128::from(now + 48 * HOUR);
    [1_000_000, 1000, 1].into_iter().find(|&unit| plausible.contains(&(newest.saturating_mul(unit.into()) / SECOND)))
}

/// The writers that are open now, less those that end during a short wait for the ones that `matter`.
fn outlasting(
    connection: &mut dyn Connection,
    matter: impl Fn(&OpenWriter) -> bool,
    cancel: &Cancel,
) -> Result<Option<Vec<OpenWriter>>> {
    let Some(mut writers) = open_writers(connection)? else { return Ok(None) };
    let deadline = Instant::now() + WAIT_FOR_WRITERS;
    while writers.iter().any(&matter) && Instant::now() < deadline {
        sleep_until(Instant::now() + Duration::from_millis(120), cancel)?;
        let Some(still) = open_writers(connection)? else { break };
        writers.retain(|writer| still.iter().any(|other| other.continues(writer)));
    }
    Ok(Some(writers))
}
