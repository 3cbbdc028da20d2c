//! The warehouse's tables, and Tunnel sessions.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use karez_core::{COMMENT_KEY, PartitionSpec, Result, SOURCE_TYPE_KEY, Target, type_name};
use karez_scheduler::time::parse_date;
use karez_warehouse::{Partition, Table};
use serde_json::{Value, json};

use super::query::{sheet, zone};
use crate::web::Visit;
use crate::web::call::Reply;

const TABLES_ON_A_PAGE: usize = 100;
const MONTHS_ON_A_PAGE: usize = 3;
const SAMPLE_ROWS: usize = 20;
const LISTED: usize = 50;

fn facts(table: &Table) -> Value {
    json!({
        "name": table.target().to_string(),
        "managed": table.options().format.is_none(),
        "rows": table.rows(),
        "bytes": table.bytes(),
        "partition_by": table.schema().partition_by,
        "partition_count": if table.schema().partition_by.is_empty() { 0 } else { table.partitions().len() },
        "modified": table.modified(),
        "version": table.version(),
        "comment": table.schema().comment,
    })
}

pub fn list(visit: &Visit) -> Result<Reply> {
    let warehouse = visit.site.web.sessions.warehouse();
    let (words, skip) =
        (visit.call.text("name").unwrap_or_default().to_lowercase(), visit.call.number::<usize>("skip")?.unwrap_or(0));
    let mut names = warehouse.all_tables()?;
    names.retain(|name| name.to_string().contains(&words));
    let tables = names.iter().skip(skip).take(TABLES_ON_A_PAGE).map(|name| {
        warehouse
            .require(&Target::Table(name.clone()))
            .map_or_else(|error| json!({ "name": name, "error": error }), |table| facts(&table))
    });
    let more = Some(skip.saturating_add(TABLES_ON_A_PAGE)).filter(|&next| next < names.len());
    Ok(Reply::Data(json!({ "tables": tables.collect::<Vec<_>>(), "total": names.len(), "next_skip": more })))
}

pub fn show(visit: &Visit) -> Result<Reply> {
    let table = visit.site.web.sessions.warehouse().require(&Target::Table(visit.subject.parse()?))?;
    let schema = table.schema();
    let columns = schema.columns.fields().iter().map(|field| {
        let (name, notes) = (field.name(), field.metadata());
        json!({
            "name": name,
            "type": type_name(field.data_type()),
            "source_type": notes.get(SOURCE_TYPE_KEY),
            "comment": notes.get(COMMENT_KEY),
            "key": schema.key.contains(name),
            "partition": schema.partition_by.contains(name),
        })
    });
    let partitions = if schema.partition_by.is_empty() { Vec::new() } else { table.partitions() };
    let chosen: Option<PartitionSpec> = visit.call.text("partition").map(str::parse).transpose()?;
    let filled = partitions.iter().rfind(|partition| partition.files > 0);
    let sampled = chosen.or_else(|| filled.map(|partition| partition.spec.clone())).unwrap_or_default();
    let listed =
        partitions.iter().rev().take(LISTED).map(
            |it| json!({ "name": it.spec.to_string(), "rows": it.rows, "bytes": it.bytes, "modified": it.modified }),
        );
    let mut history = table.history()?;
    history.truncate(LISTED);
    let checkpoint = table
        .checkpoint(&PartitionSpec::default())?
        .map_or_else(|| table.checkpoint(&sampled), |found| Ok(Some(found)))?;
    let mut data = facts(&table);
    data["columns"] = columns.collect();
    data["lifecycle_days"] = json!(table.options().lifecycle_days);
    data["partitions"] = listed.collect();
    data["calendar"] = calendar(&partitions, visit.call.date("month")?);
    data["history"] = json!(history);
    data["checkpoint_text"] = json!(checkpoint.as_ref().map(|checkpoint| format!("{checkpoint:#}")));
    data["checkpoint"] = json!(checkpoint);
    data["sampled"] = json!(sampled.to_string());
    data["sample"] = sheet(&schema.columns, table.scan(&sampled, None)?, SAMPLE_ROWS, &zone(visit))?;
    Ok(Reply::Data(data))
}

/// Null unless the first partition column holds dates. A gap is a day without a partition between two that have one.
fn calendar(partitions: &[Partition], last_month: Option<Date>) -> Value {
    let mut days: BTreeMap<Date, (Option<u64>, u64, String)> = BTreeMap::new();
    for (partition, (column, value)) in
        partitions.iter().filter_map(|partition| Some((partition, partition.spec.0.first()?)))
    {
        if let Ok(date) = parse_date(value) {
            let day = days.entry(date).or_insert_with(|| (Some(0), 0, format!("{column}='{value}'")));
            (day.0, day.1) = (day.0.zip(partition.rows).map(|(sum, rows)| sum + rows), day.1 + partition.bytes);
        }
    }
    let Some((&first, &last)) = days.keys().next().zip(days.keys().next_back()) else { return Value::Null };
    let most = days.values().filter_map(|day| day.0).max().unwrap_or(0).max(1);
    let newest = last_month.unwrap_or(last).first_of_month();
    let mut months: Vec<Date> =
        newest.series((-1).month()).take(MONTHS_ON_A_PAGE).filter(|month| month.last_of_month() >= first).collect();
    months.reverse();
    let month = |start: &Date| {
        let day = |date: Date| match days.get(&date) {
            Some((rows, bytes, partition)) => {
                json!({ "date": date, "rows": rows, "bytes": bytes, "partition": partition, "level": (rows.unwrap_or(0) * 3).div_ceil(most) })
            }
            None => json!({ "date": date, "gap": (first..last).contains(&date) }),
        };
        let dates = start.series(1.day()).take_while(|date| date.month() == start.month());
        json!({ "start": start, "blanks": start.weekday().to_monday_zero_offset(), "days": dates.map(day).collect::<Vec<_>>() })
    };
    let shift = |months: i32| newest.saturating_add((months * MONTHS_ON_A_PAGE as i32).months());
    json!({
        "months": months.iter().map(month).collect::<Vec<_>>(),
        "gaps": last.duration_since(first).as_hours() / 24 + 1 - days.len() as i64,
        "earlier": (shift(-1).last_of_month() >= first).then(|| shift(-1)),
        "later": (newest.last_of_month() < last).then(|| shift(1).min(last)),
    })
}

pub fn sessions(visit: &Visit) -> Result<Reply> {
    Ok(Reply::Data(json!({ "sessions": visit.site.web.sessions.list(200)? })))
}
