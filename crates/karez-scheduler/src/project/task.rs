use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jiff::ZonedDateTime;
use jiff::civil::{Time, date};
use jiff::tz::TimeZone;
use karez_core::{Check, Context, Error, Result, TableName};
use wildmatch::WildMatch;

use super::{Edge, Lineage};
use crate::config::{Action, SyncMode, SyncSpec, is_pattern, split_schema};
use crate::time::{parse_duration, parse_time_of_day};
use crate::{Moment, Parameters};

pub struct Task {
    /// `WORKFLOW.TASK`.
    pub name: String,
    pub description: Option<String>,
    pub workflow: usize,
    pub action: Action,
    /// The project's, the workflow's and then the task's own.
    pub params: Vec<(String, String)>,
    pub checks: Vec<Check>,
    pub retries: u16,
    pub retry_delay: Duration,
    pub timeout: Option<Duration>,
    pub deadline: Option<Deadline>,
    pub repeatable: bool,
    pub after_previous: bool,
    /// A sync's targets are not listed here, as they depend on its tables.
    pub lineage: Lineage,
    pub upstream: Vec<Edge>,
    pub downstream: Vec<usize>,
    /// Higher than that of every upstream task.
    pub rank: usize,
    /// The engine asks for every table's targets again and again.
    pub(super) known_targets: Mutex<HashMap<String, Vec<TableName>>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Deadline {
    At(Time),
    After(Duration),
}

impl Deadline {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.contains(':') { parse_time_of_day(text).map(Self::At) } else { parse_duration(text).map(Self::After) }
    }

    pub fn for_run(self, scheduled: Moment, zone: &TimeZone) -> Option<Moment> {
        match self {
            Self::After(duration) => Some(scheduled + duration),
            Self::At(time) => {
                let start = scheduled.zoned(zone);
                let day = if start.time() < time { start.date() } else { start.date().tomorrow().ok()? };
                zone.to_timestamp(day.to_datetime(time)).ok().map(Moment)
            }
        }
    }
}

/// Two times that differ in every field. Text that comes out the same at both holds no date.
pub(super) fn sample_times() -> [ZonedDateTime; 2] {
    [date(2021, 3, 9).at(1, 2, 3, 0), date(2024, 8, 22).at(16, 17, 18, 0)]
        .map(|time| TimeZone::UTC.to_zoned_datetime(time).unwrap_or_default())
}

/// Puts a source table's name into `{table}` and `{schema}`.
fn name_table(template: &str, table: &str) -> String {
    let plain =
        |name: &str| name.trim_matches(['"', '`']).replace(|c: char| !c.is_alphanumeric() && c != '*' && c != '?', "_");
    let (schema, table) = split_schema(table);
    template.replace("{schema}", &plain(schema)).replace("{table}", &plain(table))
}

impl Task {
    pub fn sync(&self) -> Option<&SyncSpec> {
        if let Action::Sync(sync) = &self.action { Some(sync) } else { None }
    }

    /// Whether the source must be asked which tables there are.
    pub fn has_patterns(&self) -> bool {
        self.sync().is_some_and(|sync| sync.tables.0.iter().any(|table| is_pattern(table)))
    }

    /// The instances that a run starts with. That without a table lists a pattern's tables.
    pub fn first_parts(&self) -> Vec<String> {
        let tables = self.sync().map(|sync| sync.tables.0.clone());
        tables.filter(|tables| !tables.is_empty() && !self.has_patterns()).unwrap_or_else(|| vec![String::new()])
    }

    pub fn takes(&self, table: &str) -> bool {
        self.sync().is_some_and(|sync| sync.selects(table))
    }

    /// `given` values take the place of the file's.
    pub fn parameters(&self, scheduled: ZonedDateTime, given: &BTreeMap<String, String>) -> Result<Parameters> {
        let mut parameters = Parameters::new(scheduled);
        for (name, value) in given {
            // Unlike the file's, these are not reviewed, and must not become SQL or shell code.
            let plain = parameters.expand(value)?;
            if plain.contains("--") || !plain.chars().all(|c| c.is_alphanumeric() || " _-.:/,+@".contains(c)) {
                return Err(Error::invalid(format!(
                    "--param {name} may hold only letters, digits, spaces and _-.:/,+@, and no --"
                ))
                .with_fix("put other values under params: in the project file"));
            }
            parameters.define(name, value)?;
        }
        for (name, value) in self.params.iter().filter(|(name, _)| !given.contains_key(name)) {
            parameters.define(name, value)?;
        }
        Ok(parameters)
    }

    /// What one instance does.
    pub fn render(&self, part: &str, parameters: &Parameters) -> Result<Action> {
        match self.sync() {
            Some(sync) if part.is_empty() && self.has_patterns() => Ok(Action::ListTables(sync.tables.0.clone())),
            _ => self.fill(part, parameters),
        }
    }

    pub(super) fn unfilled(&self, part: &str) -> Action {
        self.sync().map_or_else(|| self.action.clone(), |sync| Action::Sync(Box::new(sync.for_table(part))))
    }

    pub(crate) fn fill(&self, part: &str, parameters: &Parameters) -> Result<Action> {
        let mut action = self.unfilled(part);
        // Scripts may have variables of their own.
        let is_script = matches!(action, Action::Shell(_) | Action::Sql { .. });
        for (key, text) in action.templates() {
            let expanded = if is_script { parameters.expand_shell(text) } else { parameters.expand(text) };
            *text = if key.is_empty() { expanded? } else { expanded.at(|| key)? };
            if !part.is_empty() && matches!(key, "to" | "partition") {
                *text = name_table(text, part);
            }
        }
        Ok(action)
    }

    fn samples(&self, part: &str) -> Option<[Action; 2]> {
        let [early, late] = sample_times().map(|time| self.fill(part, &self.parameters(time, &BTreeMap::new())?));
        Some([early.ok()?, late.ok()?])
    }

    /// The keys whose text changes with the date.
    fn dated_keys(&self, part: &str) -> Vec<&'static str> {
        let Some([mut early, mut late]) = self.samples(part) else { return Vec::new() };
        let pairs = early.templates().into_iter().zip(late.templates());
        pairs.filter(|(early, late)| early.1 != late.1).map(|((key, _), _)| key).collect()
    }

    /// Whether it files the source as it is now under a date, so that a past date can't be made again.
    pub fn is_snapshot(&self, part: &str) -> bool {
        let dated = self.dated_keys(part);
        self.sync().is_some() && !dated.is_empty() && !dated.iter().any(|key| matches!(*key, "where" | "query"))
    }

    /// Whether a later run does all that an earlier one would have done.
    pub fn is_cumulative(&self, part: &str) -> bool {
        let Some(sync) = self.sync().map(|sync| sync.for_table(part)) else {
            return matches!(self.action, Action::Upkeep);
        };
        (sync.cursor.is_some() || sync.mode != Some(SyncMode::Append)) && self.dated_keys(part).is_empty()
    }

    /// Whether runs of different dates write different places.
    pub fn writes_by_date(&self, part: &str) -> bool {
        !self.lineage.replaces_a_table
            && self.dated_keys(part).iter().any(|key| matches!(*key, "" | "to" | "partition"))
    }

    /// Whether running it twice would add its rows twice.
    pub fn adds_rows(&self, part: &str) -> bool {
        let sync = self.sync().filter(|_| !(part.is_empty() && self.has_patterns())).map(|sync| sync.for_table(part));
        sync.map_or(self.lineage.adds_rows, |sync| sync.mode == Some(SyncMode::Append) && sync.cursor.is_none())
    }

    /// Whether each date's run overwrites what the last one left in the same table.
    pub fn is_scratch(&self, part: &str) -> bool {
        let replaces = self
            .sync()
            .map(|sync| sync.for_table(part))
            .is_some_and(|sync| sync.cursor.is_none() && matches!(sync.mode, None | Some(SyncMode::Replace)));
        (replaces || self.lineage.replaces_a_table) && !self.writes_by_date(part)
    }

    /// The tables that one instance writes.
    pub fn targets(&self, part: &str) -> Vec<TableName> {
        if self.sync().is_none() || (part.is_empty() && self.has_patterns()) {
            return self.lineage.writes.clone();
        }
        let target = || match self.samples(part) {
            Some([Action::Sync(sync), _]) => sync.to.and_then(|to| to.parse().ok()).into_iter().collect(),
            _ => Vec::new(),
        };
        let mut known = self.known_targets.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(part.to_owned()).or_insert_with(target).clone()
    }

    /// Whether some table that the patterns take would be written to `table`.
    pub(super) fn may_write(&self, table: &TableName) -> bool {
        let Some(sync) = self.sync() else { return false };
        let names = sync.tables.0.iter().chain(sync.overrides.keys()).filter(|pattern| !pattern.starts_with('!'));
        names
            .flat_map(|pattern| self.targets(pattern))
            .any(|to| WildMatch::new(&to.to_string()).matches(&table.to_string()))
    }

    /// Refuses tables that would overwrite each other.
    pub(crate) fn require_distinct_targets(&self, tables: &[String]) -> Result<()> {
        let mut seen = HashMap::new();
        for table in tables {
            let Some([Action::Sync(sync), _]) = self.samples(table) else { continue };
            let to = sync.to.unwrap_or_default().to_lowercase();
            if let Some(other) = seen.insert((to.clone(), sync.partition), table) {
                return Err(Error::invalid(format!("the tables {other} and {table} would both be written to {to}"))
                    .with_fix("put {table} or {schema} in to or partition, or give one its own to under overrides"));
            }
        }
        Ok(())
    }
}
