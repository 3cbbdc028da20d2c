//! The `karez table` commands that change nothing.

use std::process::ExitCode;

use indicatif::{DecimalBytes, HumanCount};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use karez_core::{COMMENT_KEY, Error, Result, SOURCE_TYPE_KEY, type_name};
use karez_scheduler::time::show_time;
use karez_warehouse::{DataFile, Partition, Table};
use serde::Serialize;
use serde_json::json;

use super::{Subject, each, whole};
use crate::console::columns;
use crate::context::Context;

const PARTITIONS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Summary {
    /// `managed`, or a directory table's format.
    kind: &'static str,
    version: u64,
    rows: Option<u64>,
    bytes: u64,
    files: usize,
    partition_count: usize,
    modified: Timestamp,
}

impl Summary {
    fn new(table: &Table, subject: &Subject) -> Result<Self> {
        let files = table.files(&subject.partition)?;
        Ok(Self {
            kind: table.options().format.as_ref().map_or("managed", |format| format.layout.name()),
            version: table.version(),
            rows: files.iter().map(DataFile::rows).sum(),
            bytes: files.iter().map(|file| file.bytes).sum(),
            files: files.len(),
            partition_count: table.partitions_in(&subject.partition)?.len(),
            modified: table.modified(),
        })
    }
}

pub fn list(context: &Context, database: Option<&str>) -> Result<ExitCode> {
    let warehouse = context.warehouse()?;
    let root = warehouse.root().display();
    let names = match database {
        Some(name) if warehouse.database(name)?.is_none() => {
            return Err(Error::not_found(format!("there is no database {name} in {root}"))
                .with_fix(format!("its databases are {}", warehouse.databases()?.join(", "))));
        }
        Some(name) => warehouse.tables(name)?,
        None => warehouse.all_tables()?,
    };
    if names.is_empty() {
        context.console.note(format_args!("There are no tables in {root}."));
    }
    let summary = |table: &Subject| Summary::new(&warehouse.require(&table.target)?, table);
    Ok(each(context, whole(names), summary, |tables| {
        let rows = tables.iter().map(|(table, it)| {
            [
                table.to_string(),
                it.kind.into(),
                count(it.rows),
                size(it.bytes),
                it.partition_count.to_string(),
                time(it.modified),
            ]
        });
        if tables.is_empty() {
            String::new()
        } else {
            columns(["table", "kind", "rows", "size", "partitions", "changed"], rows)
        }
    }))
}

pub fn show(context: &Context, subject: &Subject) -> Result<()> {
    let table = context.warehouse()?.require(&subject.target)?;
    let (schema, summary, partitions) =
        (table.schema(), Summary::new(&table, subject)?, table.partitions_in(&subject.partition)?);
    if partitions.is_empty() && !subject.partition.is_empty() {
        return Err(Error::not_found(format!("{} has no partition {}", subject.target, subject.partition)));
    }
    let checkpoints = table.checkpoints()?;
    let fields = schema.columns.fields().iter();
    let fields: Vec<_> = fields
        .map(|it| {
            (it.name(), type_name(it.data_type()), it.metadata().get(SOURCE_TYPE_KEY), it.metadata().get(COMMENT_KEY))
        })
        .collect();

    let mut result = json!({
        "table": subject.to_string(),
        "location": table.location(),
        "comment": schema.comment,
        "columns": Vec::from_iter(fields.iter().map(|(name, kind, source, comment)| json!({"name": name, "type": kind, "source_type": source, "comment": comment}))),
        "key": schema.key,
        "partition_by": schema.partition_by,
        "lifecycle_days": table.options().lifecycle_days,
        "properties": table.properties(),
        "partitions": Vec::from_iter(partitions.iter().map(|it| json!({"partition": it.spec.to_string(), "rows": it.rows, "bytes": it.bytes, "files": it.files, "modified": it.modified}))),
        "checkpoints": Vec::from_iter(checkpoints.iter().map(|(spec, state)| json!({"partition": spec.to_string(), "state": state}))),
    });
    if let (Some(result), serde_json::Value::Object(summary)) = (result.as_object_mut(), json!(summary)) {
        result.extend(summary);
    }
    context.console.result(&result, || {
        let mut facts = vec![
            ("location", table.location().display().to_string()),
            ("kind", summary.kind.to_owned()),
            ("comment", schema.comment.clone().unwrap_or_default()),
            ("version", format!("{}, of {}", summary.version, time(summary.modified))),
            ("rows", format!("{} in {} files of {}", count(summary.rows), summary.files, size(summary.bytes))),
            ("key", schema.key.join(", ")),
            ("partitioned by", schema.partition_by.join(", ")),
            ("lifecycle", table.options().lifecycle_days.map(|days| format!("{days} days")).unwrap_or_default()),
        ];
        facts.extend(table.properties().iter().map(|(name, value)| ("property", format!("{name}={value}"))));
        facts.extend(checkpoints.iter().map(|(spec, state)| {
            ("checkpoint", format!("{spec} {}", karez_transfer::describe_checkpoint(state)).trim_start().to_owned())
        }));
        let facts =
            facts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("  {name:<16}{value}\n"));
        let rows = fields.iter().map(|(name, kind, source, comment)| {
            [(*name).clone(), kind.clone(), source.cloned().unwrap_or_default(), comment.cloned().unwrap_or_default()]
        });
        let fields = columns(["column", "type", "source type", "comment"], rows);
        format!("{subject}\n{}\n{fields}{}", String::from_iter(facts), partition_lines(&partitions))
    });
    Ok(())
}

fn partition_lines(partitions: &[Partition]) -> String {
    let (hidden, shown) = partitions.split_at(partitions.len().saturating_sub(PARTITIONS_SHOWN));
    let rows = shown.iter().map(|it| [it.spec.to_string(), count(it.rows), size(it.bytes), time(it.modified)]);
    let lines = columns(["partition", "rows", "size", "changed"], rows);
    match (hidden.len(), shown.len()) {
        (_, 0) => String::new(),
        (0, _) => format!("\n\n{lines}"),
        (more, _) => format!("\n\n{lines}\nand {more} before these, which --json lists"),
    }
}

pub fn history(context: &Context, subject: &Subject, limit: Option<usize>) -> Result<()> {
    if !subject.partition.is_empty() {
        return Err(
            Error::invalid("a history is that of a whole table").with_fix(format!("ask for {}", subject.target))
        );
    }
    let mut commits = context.warehouse()?.require(&subject.target)?.history()?;
    commits.truncate(limit.unwrap_or(usize::MAX));
    let mut result = json!(commits);
    for (entry, commit) in result.as_array_mut().into_iter().flatten().zip(&commits) {
        entry["partition"] = commit.partition.to_string().into();
    }
    context.console.result(&result, || {
        let rows = commits.iter().map(|it| {
            let [inserted, updated, deleted] =
                [it.counts.inserted, it.counts.updated, it.counts.deleted].map(|rows| count(Some(rows)));
            [
                it.version.to_string(),
                time(it.time),
                it.operation.clone(),
                it.partition.to_string(),
                inserted,
                updated,
                deleted,
            ]
        });
        columns(["version", "time", "operation", "partition", "inserted", "updated", "deleted"], rows)
    });
    Ok(())
}

pub fn count(rows: Option<u64>) -> String {
    rows.map_or_else(|| "?".into(), |rows| HumanCount(rows).to_string())
}

pub fn size(bytes: u64) -> String {
    DecimalBytes(bytes).to_string()
}

fn time(instant: Timestamp) -> String {
    show_time(instant, &TimeZone::system())
}
