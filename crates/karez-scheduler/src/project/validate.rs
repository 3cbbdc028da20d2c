//! The rules that the file's shape alone doesn't express. A message that starts with a key gets that key's line.

use std::collections::BTreeMap;
use std::time::Duration;

use karez_core::{Context, DatabaseUrl, Error, PartitionSpec, Result, TableName};

use super::{Lineage, Project, SqlReader, Task};
use crate::config::{Action, ExportKind, SourceSpec, SyncMode, SyncSpec, is_pattern};
use crate::{Calendar, Moment};

fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(problem)) }
}

pub fn name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-')) && !name.starts_with('-');
    if plain && (1..=100).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} can't be a name")).with_fix("use up to 100 letters, digits, _ and -"))
}

pub fn variable(name: &str) -> Result<()> {
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    require(is_name, "a key that ends in _env takes the name of an environment variable, not its value")
}

pub fn source(source: &SourceSpec) -> Result<()> {
    require(source.url.is_some() != source.url_env.is_some(), "a source needs either url or url_env")?;
    require(
        source.password_env.is_none() || source.password_file.is_none(),
        "give password_env or password_file, not both",
    )?;
    [&source.url_env, &source.password_env].into_iter().flatten().try_for_each(|name| variable(name))?;
    match source.url.as_deref().map(str::parse::<DatabaseUrl>).transpose()? {
        Some(url) if url.password.is_some() => Err(Error::invalid("the URL holds a password")
            .with_fix("take it out and use password_env or password_file, or put the whole URL in url_env")),
        _ => Ok(()),
    }
}

pub fn checks(task: &Task) -> Result<()> {
    let publishes = matches!(task.action, Action::Sync(_) | Action::Sql { .. });
    require(task.checks.is_empty() || publishes, "only sync and sql tasks take checks")
}

/// Checks a rendered action, and finds the tables that it reads and writes.
pub fn action(project: &Project, action: &Action, read_sql: SqlReader) -> Result<Lineage> {
    let table = |key: &str, name: &str| name.parse::<TableName>().at(|| key).map(|name| vec![name]);
    if let Some(source) = action.source() {
        project.source(source).at(|| if matches!(action, Action::Export(_)) { "to" } else { "from" })?;
    }
    action.partition().map(str::parse::<PartitionSpec>).transpose().at(|| "partition")?;
    let (reads, writes) = match action {
        Action::Sql { text, .. } => return read_sql(text, project.sql_dialect),
        Action::Sync(spec) => sync(spec).map(|()| Default::default())?,
        Action::Export(export) => {
            require(export.to.contains('.'), "to: name the target as SOURCE.TABLE")?;
            require(
                export.filter.is_none() || export.mode == ExportKind::Replace,
                "where: it bounds only mode: replace",
            )?;
            if export.mode == ExportKind::Replace && export.partition.is_some() && export.filter.is_none() {
                return Err(Error::invalid("mode: one partition would replace the whole target table").with_fix(
                    "bound it, as in where: \"ds = '${bizdate}'\", or write where: \"1 = 1\" if you mean that",
                ));
            }
            (table("from", &export.from)?, Vec::new())
        }
        Action::Upload(upload) => (Vec::new(), table("to", &upload.to)?),
        Action::Verify(verify) => (table("to", &verify.to)?, Vec::new()),
        Action::Shell(command) => {
            require(!command.trim().is_empty(), "the command is empty").map(|()| Default::default())?
        }
        Action::ListTables(_) | Action::Upkeep => Default::default(),
    };
    let adds_rows = match action {
        Action::Export(export) => export.mode == ExportKind::Insert,
        Action::Upload(upload) => upload.append,
        _ => false,
    };
    let replaces_a_table = matches!(action, Action::Upload(upload) if !upload.append && upload.partition.is_none());
    Ok(Lineage { reads, writes, adds_rows, replaces_a_table })
}

fn sync(sync: &SyncSpec) -> Result<()> {
    require(sync.from.is_some(), "a sync needs from, the name of a source")?;
    let to = sync.to.as_ref().ok_or_else(|| Error::invalid("a sync needs to, such as \"ods.{table}\""))?;
    to.parse::<TableName>().at(|| "to")?;
    let unknown_mark = to.replace("{table}", "").replace("{schema}", "").contains(['{', '}']);
    require(!unknown_mark, "to: only {table} and {schema} may stand in braces")?;
    require(sync.lookback.is_none() || sync.cursor.is_some(), "lookback: it needs a cursor")?;
    let merges = sync.mode.map_or(sync.cursor.is_some(), |mode| mode == SyncMode::Merge);
    require(sync.reconcile_deletes.is_none() || merges, "reconcile_deletes: it needs mode: merge")?;
    require(
        sync.reconcile_deletes.is_none() || sync.query.is_none(),
        "reconcile_deletes: it needs tables, not a query",
    )?;
    let whole_days =
        sync.lifecycle.is_none_or(|period| period.0.as_secs() > 0 && period.0.as_secs().is_multiple_of(86_400));
    require(whole_days, "lifecycle: it counts whole days, such as 400d")
}

pub fn tables(task: &Task, calendar: &Calendar) -> Result<()> {
    let Some(sync) = task.sync() else { return distinct_in_repeated_hour(task, "", calendar) };
    require(sync.tables.is_empty() == sync.query.is_some(), "a sync needs either tables or query")?;
    let takes_some = sync.query.is_some() || sync.tables.0.iter().any(|table| !table.starts_with('!'));
    require(takes_some, "the tables are all exclusions; start with \"*\"")?;
    let names_table = sync.to.as_ref().is_some_and(|to| to.contains("{table}") || to.contains("{schema}"));
    require(sync.query.is_none() || !names_table, "a query has no {table}; name the target in full")?;
    for (table, other) in &sync.overrides {
        let chooses = other.from.is_some() || other.query.is_some() || !other.tables.is_empty();
        require(!chooses && other.overrides.is_empty(), "an override can't hold from, tables, query or overrides")?;
        require(
            is_pattern(table) || sync.selects(table) || sync.tables.0.iter().any(|name| name.contains('.')),
            &format!("the override {table} is for none of the tables"),
        )?;
    }
    let named: Vec<String> = sync.tables.0.iter().filter(|table| !is_pattern(table)).cloned().collect();
    task.require_distinct_targets(&named)?;
    task.first_parts()
        .iter()
        .take(1)
        .chain(sync.overrides.keys())
        .try_for_each(|part| distinct_in_repeated_hour(task, part, calendar))
}

/// When clocks go back, two runs have the same wall-clock time. A partition named by the hour would lose one.
fn distinct_in_repeated_hour(task: &Task, part: &str, calendar: &Calendar) -> Result<()> {
    const HOURS: Duration = Duration::from_secs(3 * 3600);
    let mode = task.sync().and_then(|sync| sync.for_table(part).mode);
    let replaces = matches!(task.action, Action::Sync(_) | Action::Upload(_))
        && !matches!(mode, Some(SyncMode::Append | SyncMode::Merge));
    if !replaces || !calendar.is_sub_daily() {
        return Ok(());
    }
    let partition = |run: Moment| {
        let parameters = task.parameters(run.zoned(&calendar.zone), &BTreeMap::new()).ok()?;
        task.fill(part, &parameters).ok()?.partition().map(str::to_owned)
    };
    for change in calendar.zone.following(Moment::now().0).take(2).map(|change| Moment(change.timestamp())) {
        let names: Vec<String> =
            calendar.between(change - HOURS, change + HOURS).take(400).filter_map(partition).collect();
        let mut distinct = names.clone();
        distinct.sort();
        distinct.dedup();
        // On any other day, does each run have a partition of its own?
        let ordinary: Vec<String> =
            calendar.between(change + HOURS, change + 9 * HOURS).take(3).filter_map(partition).collect();
        if distinct.len() < names.len() && ordinary.windows(2).all(|pair| pair[0] != pair[1]) {
            return Err(Error::invalid(format!(
                "when the clocks go back at {}, two runs would write the same partition",
                change.show(&calendar.zone)
            ))
            .with_fix("give this workflow timezone: UTC, or a fixed offset"));
        }
    }
    Ok(())
}
