//! `karez import`.

use std::fmt::Display;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use karez_core::{
    Check, Compression, Cursor, CursorStart, Error, FileFormat, Layout, Mode, Result, TextFormat, Transfer,
};
use karez_scheduler::time::parse_duration;
use karez_transfer::{Plan, Report, counted};
use serde::Serialize;
use serde_json::json;

use super::log::LogOptions;
use super::options::CopyOptions;
use super::show_progress;
use crate::console::columns;
use crate::context::Context;
use crate::workflow::DateOptions;

#[derive(Args)]
pub struct Import {
    /// What happens to the rows already there [default: replace with --partition; with --cursor, merge if there is a
    /// key, else append; otherwise refuse a table that holds rows]
    #[arg(long, value_enum)]
    mode: Option<ModeName>,
    /// Make a directory table of plain files in this format [default with --to-dir: parquet]
    #[arg(long, value_enum)]
    format: Option<FormatName>,
    /// Read only what is new since the last run, by a rising id or a time of last change
    #[arg(long, value_name = "COLUMN")]
    cursor: Option<String>,
    /// Start after this id or at this time, whatever the checkpoint says
    #[arg(long, value_name = "VALUE", requires = "cursor", allow_hyphen_values = true)]
    cursor_from: Option<String>,
    /// How far a time mark is held back, such as 30m [default: 10m, and more where stamps may be in another zone]
    #[arg(long, value_name = "TIME", requires = "cursor", value_parser = parse_duration)]
    lookback: Option<Duration>,
    /// Let a new table's partitions expire this many days after their last change
    #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..))]
    lifecycle: Option<u32>,
    /// Publish nothing if fewer rows arrive
    #[arg(long, value_name = "N")]
    min_rows: Option<u64>,
    /// Show the types, the splits and the target, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    copy: CopyOptions,
    #[command(flatten)]
    capture: LogOptions,
    #[command(flatten)]
    dates: DateOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    /// Replace the table, or all below --partition
    Replace,
    /// Replace only the partitions that receive rows
    ReplacePartitions,
    Append,
    /// Replace the rows that have the same key
    Merge,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// Hive's default: fields divided by \x01, and \N for NULL
    Text,
    /// Commas, quotes where needed, and a header
    Csv,
    Parquet,
    Avro,
    Orc,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let began = Instant::now();
        let dates = self.dates.bind(context)?;
        let run = self.copy.connect(context)?;
        let may_share =
            matches!(self.mode, Some(ModeName::Append | ModeName::Merge)) && self.cursor.is_none() && !self.capture.log;
        let mut transfers = self.copy.transfers(&run, &dates, may_share)?;
        let start = self.cursor_from.as_ref().map(|value| dates.expand(value)).transpose()?;
        transfers.iter_mut().for_each(|transfer| self.complete(transfer, start.clone()));
        if self.capture.log {
            return self.capture.run(context, &run, &transfers);
        }
        if self.dry_run {
            let plans = transfers.iter().map(|transfer| run.plan(transfer)).collect();
            return print_all(context, self.copy.names_many(), plans, describe, |_| String::new());
        }
        let reports = show_progress(context.console, &run.progress(), || run.import_all(&transfers));
        if !self.copy.writes_folder() && reports.iter().any(Result::is_ok) {
            context.console.note(format_args!("warehouse: {}", context.warehouse()?.root().display()));
        }
        print_all(context, self.copy.names_many(), reports, Report::to_string, |reports| {
            let rows = counted(reports.iter().map(|report| report.committed.rows).sum(), "row");
            format!(
                "imported {rows} from {} in {:.2} s",
                counted(reports.len() as u64, "table"),
                began.elapsed().as_secs_f64()
            )
        })
    }

    fn complete(&self, transfer: &mut Transfer, start: Option<String>) {
        transfer.mode = self.mode.map(|mode| match mode {
            ModeName::Replace => Mode::Replace,
            ModeName::ReplacePartitions => Mode::ReplacePartitions,
            ModeName::Append => Mode::Append,
            ModeName::Merge => Mode::Merge,
        });
        transfer.table_options.format = self.format.map(|format| match format {
            FormatName::Text => FileFormat::text(TextFormat::hive()),
            FormatName::Csv => FileFormat::text(TextFormat { header_lines: 1, ..TextFormat::csv() }),
            FormatName::Parquet => FileFormat::PARQUET,
            FormatName::Avro => FileFormat { layout: Layout::Avro, compression: Compression::Snappy },
            FormatName::Orc => FileFormat { layout: Layout::Orc, compression: Compression::None },
        });
        transfer.table_options.lifecycle_days = self.lifecycle;
        transfer.checks.extend(self.min_rows.map(Check::MinRows));
        let start = start.map_or(CursorStart::Checkpoint, |value| CursorStart::At(Some(value)));
        transfer.cursor = self.cursor.clone().map(|column| Cursor { column, lookback: self.lookback, start });
    }
}

/// One table's result stands alone. Those of many are listed with their errors, and any error fails the command.
pub fn print_all<T: Serialize, D: Display>(
    context: &Context,
    is_list: bool,
    outcomes: Vec<Result<T>>,
    text: impl Fn(&T) -> D,
    summary: impl FnOnce(&[T]) -> String,
) -> Result<ExitCode> {
    let (mut done, mut errors): (Vec<T>, Vec<Error>) = (Vec::new(), Vec::new());
    outcomes
        .into_iter()
        .for_each(|outcome| outcome.map(|value| done.push(value)).unwrap_or_else(|error| errors.push(error)));
    if !is_list {
        done.iter().for_each(|only| context.console.result(only, || text(only)));
        return errors.pop().map_or(Ok(ExitCode::SUCCESS), Err);
    }
    context.console.result(&json!({ "tables": done, "errors": errors }), || {
        let lines: Vec<String> = done.iter().map(|value| text(value).to_string()).chain([summary(&done)]).collect();
        lines.join("\n").trim_end().to_owned()
    });
    context.cancel().check()?;
    errors.iter().for_each(|error| context.console.note(format_args!("error: {error}")));
    if errors.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    context.console.note(format_args!(
        "{} of {} failed",
        errors.len(),
        counted((errors.len() + done.len()) as u64, "table")
    ));
    Ok(ExitCode::FAILURE)
}

fn describe(plan: &Plan) -> String {
    let mode = json!(plan.mode);
    let state = if plan.target_exists { "exists" } else { "is new" };
    let mut lines = vec![format!(
        "{} ({}) -> {}, which {state}; mode {}",
        plan.source,
        plan.product,
        plan.target,
        mode.as_str().unwrap_or_default()
    )];
    lines.extend((!plan.partition.is_empty()).then(|| format!("partition {}", plan.partition)));
    let rows = plan.columns.iter().map(|column| {
        let roles = [(&plan.key, "key"), (&plan.partition_by, "partition")].into_iter();
        let roles: Vec<&str> = roles.filter(|(names, _)| names.contains(&column.name)).map(|(_, role)| role).collect();
        [
            column.name.clone(),
            column.source_type.clone(),
            column.target_type.clone(),
            roles.join(", "),
            column.comment.clone().unwrap_or_default(),
        ]
    });
    lines.push(columns(["column", "source type", "type", "role", "comment"], rows));
    lines.extend(plan.schema_changes.iter().cloned());
    let connections = counted(plan.connections as u64, "connection");
    let rows = (plan.estimated_rows > 0).then(|| format!("about {}, ", counted(plan.estimated_rows, "row")));
    lines.push(format!("{}read by {} on {connections}", rows.unwrap_or_default(), plan.split_method));
    lines.extend(plan.splits.iter().map(|condition| format!("  {condition}")));
    lines.join("\n")
}
