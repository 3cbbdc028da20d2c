//! The `karez table` commands that change a table.

use std::process::ExitCode;
use std::time::Duration;

use karez_core::{Error, Result, Target};
use karez_scheduler::time::parse_duration;
use karez_warehouse::{Alter, Vacuumed, Warehouse};
use serde_json::json;

use super::show::{count, size};
use super::{SUBJECT, Subject, each, whole};
use crate::context::Context;

/// A download session reads its version for this long.
const SAFE_KEEP: Duration = Duration::from_hours(24);

pub fn restore(context: &Context, subject: &Subject, version: Option<u64>) -> Result<()> {
    let Target::Table(name) = &subject.target else { return Err(Error::invalid("a folder keeps no earlier versions")) };
    let warehouse = context.warehouse()?;
    let restored = warehouse.restore(name, &subject.partition, version)?;
    restored.warnings.iter().for_each(|warning| context.console.note(format_args!("warning: {warning}")));
    context.console.result(&restored, || {
        let (rows, root) = (count(Some(restored.rows)), warehouse.root().display());
        format!(
            "{subject} in {root} is as it was at version {}: {rows} rows, now version {}",
            restored.from_version, restored.version
        )
    });
    Ok(())
}

pub fn reset_checkpoint(context: &Context, subject: &Subject) -> Result<()> {
    let warehouse = context.warehouse()?;
    let version = || warehouse.require(&subject.target).map(|table| table.version());
    let before = version()?;
    warehouse.alter(&subject.target, Alter::ResetCheckpoint(subject.partition.clone()))?;
    let (reset, root) = (version()? != before, warehouse.root().display());
    context.console.result(&json!({"table": subject.to_string(), "reset": reset}), || match reset {
        true => format!(
            "The checkpoint of {subject} in {root} is reset. Its rows stay; the next merge reads the whole source, and an append must be told where to go on."
        ),
        false => format!("{subject} in {root} has no checkpoint."),
    });
    Ok(())
}

#[derive(clap::Args)]
pub struct Compact {
    /// [default: all tables]
    #[arg(value_name = SUBJECT)]
    tables: Vec<Subject>,
}

impl Compact {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let warehouse = context.warehouse()?;
        let compact = |table: &Subject| warehouse.compact(&table.target, &table.partition);
        Ok(each(context, or_all(self.tables, &warehouse)?, compact, |done| {
            let lines = done.iter().map(|(table, it)| match it.files_removed {
                0 => format!("{table}: nothing to compact\n"),
                removed => format!("{table}: {removed} files became {}\n", it.files_added),
            });
            format!("{}in {}", String::from_iter(lines), warehouse.root().display())
        }))
    }
}

#[derive(clap::Args)]
pub struct Vacuum {
    /// [default: all tables]
    #[arg(value_name = "DB.TABLE")]
    tables: Vec<Subject>,
    /// Keep every version that was current within this time [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_keep)]
    keep: Option<Duration>,
    /// Allow a --keep below a day, which can fail queries and downloads that are running
    #[arg(long)]
    force: bool,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

fn parse_keep(text: &str) -> Result<Duration> {
    if text == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

impl Vacuum {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let keep = self.keep.unwrap_or(Warehouse::DEFAULT_KEEP);
        if keep < SAFE_KEEP && !self.force && !self.dry_run {
            return Err(Error::invalid(
                "a --keep below a day can delete files that a running query or download still reads",
            )
            .with_fix("add --force if nothing is reading earlier versions"));
        }
        if let Some(table) = self.tables.iter().find(|table| !table.partition.is_empty()) {
            return Err(Error::invalid("a vacuum covers whole tables").with_fix(format!("name {}", table.target)));
        }
        let warehouse = context.warehouse()?;
        let vacuum = |table: &Subject| {
            let expired = warehouse.expire(&table.target, self.dry_run)?;
            Ok(Vacuumed { expired, ..warehouse.vacuum(&table.target, keep, self.dry_run)? })
        };
        let (drop, delete) = if self.dry_run { ("would drop", "would delete") } else { ("dropped", "deleted") };
        Ok(each(context, or_all(self.tables, &warehouse)?, vacuum, |done| {
            let lines = done.iter().map(|(table, it)| {
                let expired = it
                    .expired
                    .iter()
                    .map(|partition| format!("{table}: {drop} expired partition {}\n", partition.spec));
                let files = format!(
                    "{delete} {} files of {}; versions from {} on stay whole",
                    it.files,
                    size(it.bytes),
                    it.oldest_version
                );
                format!("{}{table}: {files}\n", String::from_iter(expired))
            });
            format!("{}in {}", String::from_iter(lines), warehouse.root().display())
        }))
    }
}

fn or_all(tables: Vec<Subject>, warehouse: &Warehouse) -> Result<Vec<Subject>> {
    if tables.is_empty() { warehouse.all_tables().map(whole) } else { Ok(tables) }
}
