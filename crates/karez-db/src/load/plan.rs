//! Which column goes where, and the requests that are refused before a row is sent.

use karez_core::{Context, Engine, Error, Export, ExportMode, Result, SOURCE_TYPE_KEY, TableSchema};

use super::encode::{Encoder, Mapping, Session};
use super::target::TargetTable;
use crate::Connection;
use crate::connection::number;

pub fn check_options(export: &Export) -> Result<()> {
    let matches = matches!(export.mode, ExportMode::Update | ExportMode::Upsert);
    let (problem, fix) = match &export.filter {
        _ if export.table.trim().is_empty() => ("the target table has no name", "name it with --to"),
        Some(filter) if filter.trim().is_empty() => ("--where is empty", "give a condition, or leave the option out"),
        Some(_) if export.mode != ExportMode::Replace => (
            "--where chooses the rows that a replace deletes",
            "add --mode replace, or choose the rows to send in --query",
        ),
        _ if !export.key.is_empty() && !matches && !export.create => {
            ("--key has no effect on an insert or a replace", "add --mode upsert or --mode update")
        }
        _ if export.create && export.mode == ExportMode::Update => {
            ("a new table has no rows to update", "use --mode upsert")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(problem).with_fix(fix))
}

pub fn session(connection: &mut (dyn Connection + '_)) -> Result<Session> {
    let is_known = |zone: &String| {
        zone.starts_with(['+', '-']) || zone == "UTC" || (zone.contains('/') && jiff::tz::TimeZone::get(zone).is_ok())
    };
    Ok(match connection.engine() {
        Engine::Mysql => {
            let [zone, minutes] = connection.row(
                "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone), \
                 TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())",
            )?;
            // An abbreviation such as +03 or CST says nothing of the zone's past.
            let zone = zone.filter(|zone| is_known(zone) && (zone.len() > 5 || zone == "UTC"));
            let minutes: i32 = number(&minutes).unwrap_or_default();
            let offset =
                format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
            Session { zone, offset: Some(offset), money_scale: 0 }
        }
        Engine::Postgres => {
            let [zone, scale] = connection.row("SELECT current_setting('TimeZone'), scale(0::money::numeric)")?;
            let zone = zone.filter(|zone| jiff::tz::TimeZone::get(zone).is_ok_and(|zone| !zone.is_unknown()));
            Session { zone, offset: None, money_scale: number(&scale).unwrap_or(2) }
        }
        Engine::Sqlite => Session { zone: Some("UTC".into()), ..Session::default() },
    })
}

/// A source's key tells rows apart only within a partition whose value came from the command line.
pub fn key_of_new_table(export: &Export, schema: &TableSchema) -> Result<Vec<String>> {
    let mut key = if export.key.is_empty() { schema.key.clone() } else { export.key.clone() };
    if export.key.is_empty() && !key.is_empty() {
        let given = schema.partition_columns().iter().filter(|field| !field.metadata().contains_key(SOURCE_TYPE_KEY));
        key.extend(given.map(|field| field.name().clone()).filter(|name| !schema.key.contains(name)));
    }
    key.iter().map(|name| Ok(schema.columns.field(schema.require(name).at(|| "--key")?).name().clone())).collect()
}

/// Also returns what the user should know.
pub fn encoder(
    engine: Engine,
    export: &Export,
    schema: &TableSchema,
    target: &TargetTable,
    session: &Session,
) -> Result<(Encoder, Vec<String>)> {
    let (mut mappings, mut notes): (Vec<Mapping>, _) = (Vec::new(), Vec::new());
    for (position, field) in schema.columns.fields().iter().enumerate() {
        let column = target.schema.require(field.name()).map_err(|error| {
            let fix = format!(
                "{}; leave it out with --exclude-columns, or rename it in --query",
                error.fix.as_deref().unwrap_or_default()
            );
            error.with_fix(fix)
        });
        let column = &target.columns[column?];
        if mappings.iter().any(|mapping| mapping.column.name == column.name) {
            return Err(Error::invalid(format!("two columns go to {}", column.name)).with_fix("rename one with AS"));
        } else if column.is_generated {
            notes.push(format!("{} was not sent, since the database computes it", column.name));
        } else {
            mappings.push(Mapping::new(engine, (position, field), column, session)?);
        }
    }
    if mappings.is_empty() {
        return Err(Error::invalid("no column is left to export"));
    }
    let matches = matches!(export.mode, ExportMode::Update | ExportMode::Upsert);
    let key = if export.key.is_empty() { &target.schema.key } else { &export.key };
    let mut labels = Vec::new();
    for name in key {
        let name = &target.columns[target.schema.require(name).at(|| "--key")?].name;
        match mappings.iter_mut().find(|mapping| mapping.column.name == *name) {
            Some(mapping) => {
                mapping.is_key = matches;
                labels.push(mapping.source);
            }
            None if matches => {
                return Err(Error::invalid(format!("the rows lack the key column {name}"))
                    .with_fix("export it too, or match on other columns with --key"));
            }
            None => {}
        }
    }
    match export.mode {
        ExportMode::Update | ExportMode::Upsert if key.is_empty() => {
            return Err(
                Error::invalid("it has no primary key to match rows on").with_fix("name the columns with --key")
            );
        }
        ExportMode::Update if mappings.iter().all(|mapping| mapping.is_key) => {
            return Err(Error::invalid("every column is part of the key, so there is nothing to update"));
        }
        ExportMode::Replace if !target.cascades_to.is_empty() => {
            let tables = target.cascades_to.join(", ");
            return Err(Error::invalid(format!("deleting its rows would also change {tables}, through a foreign key"))
                .with_fix("use --mode upsert"));
        }
        _ => {}
    }
    let mut encoder = Encoder::new(engine, mappings, session)?;
    if !labels.is_empty() {
        encoder.labels = labels;
    }
    Ok((encoder, notes))
}
