//! Tasks that talk to a database: sync, verify and export.

use std::path::Path;
use std::time::Duration;

use karez_core::{
    Context as _, Cursor, CursorStart, Error, Export, ExportMode, Mode, PartitionSpec, Relation, Result, Secret,
    Source, Target, Transfer, UnfitValues,
};
use karez_scheduler::alerts::variable;
use karez_scheduler::config::{ExportKind, ExportSpec, SchemaChange, SourceSpec, SyncMode, SyncSpec, VerifySpec};
use karez_scheduler::time::show_duration;
use karez_scheduler::{Moment, Outcome, Summary};
use karez_transfer::{Run, counted};

use super::{Work, summary};
use crate::import::login::resolve_url;
use crate::import::options::partition_levels;
use crate::import::{export_table, show_progress};

/// Relative paths start from the project's `folder`.
pub fn source(spec: &SourceSpec, folder: &Path) -> Result<Source> {
    let mut url = match &spec.url_env {
        Some(name) => resolve_url(&variable(name)?).at(|| name)?,
        None => resolve_url(spec.url.as_deref().unwrap_or_default())?,
    };
    if url.engine == karez_core::Engine::Sqlite {
        url.database = folder.join(&url.database).to_string_lossy().into_owned();
    }
    if let Some(file) = &spec.password_file {
        let text = std::fs::read_to_string(folder.join(file)).at(|| file.display())?;
        url.password = Some(Secret::new(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default()));
    }
    url.password = spec.password_env.as_deref().map(variable).transpose()?.map(Secret::new).or(url.password);
    let (max_connections, max_rows_per_second) =
        (spec.max_connections.map(usize::from), spec.max_rows_per_second.map(u64::from));
    Ok(Source { max_connections, max_rows_per_second, ..Source::new(url) })
}

/// Advice that names the options of `karez import`, in the keys of the project file.
pub(super) fn in_keys(advice: &str) -> String {
    const KEYS: [&str; 11] = [
        "cursor",
        "exclude_columns",
        "key",
        "lookback",
        "max_connections",
        "mode",
        "partition",
        "partition_by",
        "password_file",
        "query",
        "where",
    ];
    let advice = advice.replace("--unfit-values null", "null_unfit_values: true");
    let words = advice.split_inclusive([' ', ',', ';']).map(|word| {
        let option = word.trim_end_matches([' ', ',', ';']);
        let key =
            option.strip_prefix("--").map(|name| name.replace('-', "_")).filter(|key| KEYS.contains(&key.as_str()));
        key.map_or_else(|| word.to_owned(), |key| format!("{key}:{}", &word[option.len()..]))
    });
    words.collect()
}

fn partition(text: Option<&str>) -> Result<PartitionSpec> {
    text.unwrap_or_default().parse()
}

/// Lowers the rendered sync of one table.
pub fn transfer(sync: &SyncSpec) -> Result<Transfer> {
    let relation = sync.query.clone().map_or_else(|| Relation::Table(sync.tables.0.concat()), Relation::Query);
    let mut transfer = Transfer::new(relation, Target::Table(sync.to.as_deref().unwrap_or_default().parse()?));
    transfer.mode = match sync.mode {
        None if sync.cursor.is_some() => None,
        // Replacing the whole table would drop every partition that today's rows don't reach.
        None if !sync.partition_by.is_empty() && sync.filter.is_some() => Some(Mode::ReplacePartitions),
        None | Some(SyncMode::Replace) => Some(Mode::Replace),
        Some(SyncMode::ReplacePartitions) => Some(Mode::ReplacePartitions),
        Some(SyncMode::Append) => Some(Mode::Append),
        Some(SyncMode::Merge) => Some(Mode::Merge),
    };
    transfer.key.clone_from(&sync.key.0);
    transfer.partition = partition(sync.partition.as_deref())?;
    transfer.partition_by = partition_levels(&sync.partition_by.0.join(","))?;
    let lookback = sync.lookback.map(|period| period.0);
    transfer.cursor = sync.cursor.clone().map(|column| Cursor { column, lookback, start: CursorStart::Checkpoint });
    transfer.table_options.lifecycle_days =
        sync.lifecycle.and_then(|period| (period.0.as_secs() / 86_400).try_into().ok());
    let selection = &mut transfer.selection;
    (selection.filter, selection.split_by) = (sync.filter.clone(), sync.split_by.clone());
    (selection.columns, selection.exclude_columns) = (sync.columns.0.clone(), sync.exclude_columns.0.clone());
    selection.unfit_values = if sync.null_unfit_values == Some(true) { UnfitValues::Null } else { UnfitValues::Stop };
    Ok(transfer)
}

impl Work<'_> {
    fn source(&self) -> Result<Source> {
        source(self.job.source.as_ref().ok_or_else(|| Error::internal("the job has no source"))?, Path::new(""))
    }

    fn connect(&self, parallel: Option<usize>) -> Result<Run> {
        Run::new(Source { parallel, ..self.source()? }, self.warehouse.clone(), self.context.cancel().clone())
    }

    pub(super) fn list_tables(&self, patterns: &[String]) -> Result<Summary> {
        let excluded: Vec<String> =
            patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).map(str::to_owned).collect();
        let taken: Vec<String> = patterns.iter().filter(|pattern| !pattern.starts_with('!')).cloned().collect();
        let tables = self.connect(None)?.tables(&taken, &excluded)?;
        Ok(Summary {
            message: format!("found {}", counted(tables.len() as u64, "table")),
            tables,
            ..Summary::default()
        })
    }

    /// A replica must be within its limit, and must have reached the scheduled time, or the day would be incomplete.
    fn wait_for_replica(&self, run: &Run) -> Result<Option<Outcome>> {
        let Some(limit) = self.job.source.as_ref().and_then(|source| source.max_replica_lag) else { return Ok(None) };
        let Some(lag) = run.with_connection(|connection| connection.replica_lag())? else { return Ok(None) };
        let now = Moment::now();
        let reason = match lag {
            lag if lag > Duration::from_hours(24 * 3650) => "its replication is not running".to_owned(),
            lag if lag > limit.0 => {
                format!("it is {} behind, and the limit is {}", show_duration(lag), show_duration(limit.0))
            }
            lag if self.job.scheduled <= now && now - lag < self.job.scheduled => {
                format!("it is {} behind, and has not reached the scheduled time", show_duration(lag))
            }
            _ => return Ok(None),
        };
        let retry_in = (lag.min(limit.0) / 2).clamp(Duration::from_secs(1), Duration::from_secs(30));
        Ok(Some(Outcome::Deferred { reason, retry_in }))
    }

    pub(super) fn sync(&self, sync: &SyncSpec) -> Result<Outcome> {
        let transfer = Transfer { checks: self.job.checks.clone(), ..transfer(sync)? };
        let earlier = self.already_done(&sync.to.as_deref().unwrap_or_default().parse()?)?;
        if let Some(done) = earlier.clone().filter(|_| !self.job.reconcile_deletes) {
            return Ok(Outcome::Done(done));
        }
        let run = self.connect(sync.parallel.map(usize::from))?;
        if let Some(deferred) = self.wait_for_replica(&run)? {
            return Ok(deferred);
        }
        let mut done = earlier.map_or_else(|| self.import(&run, sync, &transfer), Ok)?;
        if self.job.reconcile_deletes {
            let verdict = run.verify(&Transfer { checks: Vec::new(), ..transfer }, true).at(|| "reconcile_deletes")?;
            self.log.line(&verdict);
            done.message += &format!("; reconciled, with {} deleted", counted(verdict.extra.count, "row"));
        }
        Ok(Outcome::Done(done))
    }

    fn import(&self, run: &Run, sync: &SyncSpec, transfer: &Transfer) -> Result<Summary> {
        if sync.schema_change == Some(SchemaChange::Stop)
            && let changes @ [_, ..] = &run.plan(transfer)?.schema_changes[..]
        {
            return Err(Error::data(format!(
                "{}: its columns have changed: {}",
                transfer.selection.relation,
                changes.join("; ")
            ))
            .with_fix("change the table to match, list the columns to copy, or set schema_change: add_columns"));
        }
        let report = show_progress(self.context.console, &run.progress(), || run.import(transfer))?;
        self.log.line(&report);
        let slash = if report.partition.is_empty() { "" } else { "/" };
        let message =
            format!("{} -> {}{slash}{}", counted(report.committed.rows, "row"), report.target, report.partition);
        Ok(Summary { notices: report.schema_changes, ..summary(report.committed.rows, message) })
    }

    pub(super) fn verify(&self, spec: &VerifySpec) -> Result<Summary> {
        let mut transfer = Transfer::new(Relation::Table(spec.table.clone()), Target::Table(spec.to.parse()?));
        (transfer.partition, transfer.selection.filter) = (partition(spec.partition.as_deref())?, spec.filter.clone());
        let verdict = self.connect(None)?.verify(&transfer, spec.repair)?;
        if verdict.equal || verdict.repaired.is_some() {
            return Ok(summary(verdict.source_rows, verdict.to_string()));
        }
        Err(Error::data(verdict))
    }

    pub(super) fn export(&self, spec: &ExportSpec) -> Result<Summary> {
        let export = Export {
            table: spec.to.split_once('.').map_or("", |(_, table)| table).to_owned(),
            mode: match spec.mode {
                ExportKind::Insert => ExportMode::Insert,
                ExportKind::Update => ExportMode::Update,
                ExportKind::Upsert => ExportMode::Upsert,
                ExportKind::Replace => ExportMode::Replace,
            },
            key: spec.key.0.clone(),
            filter: spec.filter.clone(),
            create: spec.create,
        };
        let table = self.warehouse.require(&Target::Table(spec.from.parse()?))?;
        let report =
            export_table(self.context, &self.source()?.url, &table, &partition(spec.partition.as_deref())?, &export)?;
        Ok(summary(report.rows, report.to_string()))
    }
}
