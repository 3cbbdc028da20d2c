//! `CREATE`, `DROP` and `ALTER`.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::ScalarValue;
use karez_core::{
    Compression, Error, ErrorKind, FileFormat, Layout, Mode, PartitionSpec, TableName, TableOptions, TableSchema,
    Target, TextFormat,
};
use karez_warehouse::{Alter, LoadRequest, NULL_PARTITION, Partition, Properties, Table, View, Warehouse};

use crate::error::{Fault, Result, invalid, unsupported};
use crate::insert::Planned;
use crate::session::{Step, Written, result_schema};
use crate::syntax::{Alteration, CreateTable, CreateView, Level, Name};

fn taken(what: impl std::fmt::Display) -> Fault {
    invalid(format!("{what} already exists")).with_fix("add IF NOT EXISTS, or drop it first")
}

impl Step<'_> {
    pub fn create_database(&self, name: &str, if_missing: bool, comment: Option<&String>) -> Result<()> {
        let warehouse = self.catalog.open(name, true)?;
        match warehouse.database(name)? {
            Some(_) if if_missing => Ok(()),
            Some(_) => Err(taken(format!("the database {name}"))),
            None => Ok(warehouse.put_database(
                name,
                &Properties::from_iter(comment.map(|comment| ("comment".into(), comment.clone()))),
            )?),
        }
    }

    pub fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        let warehouse = self.catalog.open(name, true)?;
        if !if_exists || warehouse.database(name)?.is_some() {
            warehouse.drop_database(name, cascade)?;
        }
        Ok(())
    }

    pub fn create_table(&self, create: &CreateTable, temporary: Option<&Warehouse>) -> Result<Option<Written>> {
        let name = create.name.resolve(&self.settings.database)?;
        let (lasting, target) =
            (self.catalog.require_database(name.database(), temporary.is_none())?, Target::Table(name.clone()));
        let warehouse = temporary.unwrap_or(lasting);
        if warehouse.table(&target)?.is_some() || warehouse.view(&name)?.is_some() {
            return if create.if_missing { Ok(None) } else { Err(taken(name)) };
        }
        let model = create.like.as_ref().map(|other| self.binder().snapshot(other)).transpose()?;
        let options = self.options(create, model.as_ref())?;
        let mut schema = model.map(|model| model.schema().clone()).unwrap_or_else(|| TableSchema {
            partition_by: create.partition_by.iter().map(|column| column.name().clone()).collect(),
            key: create.key.clone(),
            ..TableSchema::new([&create.columns[..], &create.partition_by].concat())
        });
        schema.comment.clone_from(&create.comment);
        let mut written = None;
        if let Some(query) = &create.query {
            let relation = self.binder().query(query)?;
            schema.columns = result_schema(&relation);
            let mut request = LoadRequest::new(target.clone(), schema.clone(), Mode::Create);
            (request.options, request.operation, request.cancel) =
                (options, "CREATE TABLE AS".into(), self.engine.cancel.clone());
            request.checks = if temporary.is_none() { self.checks.to_vec() } else { Vec::new() };
            let values = relation.values();
            let planned = Planned {
                table: name,
                plan: relation.into_plan(values)?,
                load: warehouse.begin(request)?,
                schema: schema.columns,
            };
            written = self.write(vec![planned])?.pop();
        } else if let Err(error) = warehouse.create_table(&name, &schema, &options) {
            // Another script made it first.
            return if create.if_missing && error.kind == ErrorKind::Conflict { Ok(None) } else { Err(error.into()) };
        }
        if !create.properties.is_empty() {
            warehouse.alter(&target, Alter::SetProperties(create.properties.clone()))?;
        }
        Ok(written)
    }

    /// A table that says nothing about its files is a managed one.
    fn options(&self, create: &CreateTable, model: Option<&Table>) -> Result<TableOptions> {
        let text = || {
            let format = create.text.clone().unwrap_or_else(TextFormat::hive);
            FileFormat::text(TextFormat { time_zone: Some(self.settings.zone_name()), ..format })
        };
        let inherited = model
            .and_then(|model| model.options().format.clone().or(create.location.as_ref().map(|_| FileFormat::PARQUET)));
        let mut format = match create.stored_as {
            Some("parquet") => Some(FileFormat::PARQUET),
            Some("orc") => Some(FileFormat { layout: Layout::Orc, compression: Compression::Deflate }),
            Some("avro") => Some(FileFormat { layout: Layout::Avro, compression: Compression::Deflate }),
            Some(_) => Some(text()),
            None if create.text.is_some() => Some(text()),
            None => inherited.or_else(|| (create.external || create.location.is_some()).then(text)),
        };
        match (create.compression.as_deref(), &mut format) {
            (Some(codec), Some(format)) => {
                let known = match codec {
                    "uncompressed" | "null" => "none",
                    "zlib" => "deflate",
                    other => other,
                };
                format.compression =
                    Compression::ALL.into_iter().find(|codec| codec.name() == known).ok_or_else(|| {
                        unsupported(format!("the compression {codec}")).with_fix("use none, gzip, zlib, snappy or zstd")
                    })?;
            }
            (Some(_), None) => self.notice("the compression has no effect: a managed table uses zstd".into()),
            _ => {}
        }
        let location = create.location.as_deref().map(|location| self.catalog.path(location)).transpose()?;
        Ok(TableOptions {
            format,
            location,
            external: create.external,
            lifecycle_days: create.lifecycle,
            base_name: None,
        })
    }

    pub fn create_view(&self, create: &CreateView) -> Result<()> {
        let name = create.name.resolve(&self.settings.database)?;
        let warehouse = self.catalog.require_database(name.database(), true)?;
        if !create.replace && warehouse.view(&name)?.is_some() {
            return if create.if_missing { Ok(()) } else { Err(taken(name)) };
        }
        let mut view = View {
            sql: create.text.clone(),
            database: self.settings.database.clone(),
            columns: Vec::new(),
            comment: create.comment.clone(),
        };
        let mut relation = self.binder().view(&view).map_err(|fault| fault.within("in the view's query"))?;
        if self.findings.views.borrow().contains(&name) {
            return Err(invalid(format!("the view {name} would read itself")));
        }
        relation.rename(&create.columns)?;
        view.columns = relation.columns.into_iter().map(|column| column.name).collect();
        if let Some((_, twice)) =
            view.columns.iter().enumerate().find(|(position, name)| view.columns[..*position].contains(name))
        {
            return Err(invalid(format!("the view has two columns called {twice}")).with_fix("give one an alias"));
        }
        Ok(warehouse.put_view(&name, &view)?)
    }

    pub fn drop(&self, name: &Name, view: bool, if_exists: bool) -> Result<()> {
        let name = name.resolve(&self.settings.database)?;
        let warehouse = self.catalog.home(&name, true)?;
        let (kind, dropped) =
            if view { ("view", warehouse.drop_view(&name)?) } else { ("table", warehouse.drop_table(&name)?) };
        match (dropped || if_exists, warehouse.view(&name)?) {
            (true, _) => Ok(()),
            (_, Some(_)) => Err(invalid(format!("{name} is a view")).with_fix("use DROP VIEW")),
            // Hive's default is to pass over a missing table.
            _ if self.settings.dialect == crate::Dialect::Hive => {
                self.notice(format!("there is no {kind} {name} to drop"));
                Ok(())
            }
            _ => Err(Error::not_found(format!("there is no {kind} {name}")).into()),
        }
    }

    pub fn alter(&self, name: &Name, alteration: &Alteration) -> Result<()> {
        let (table, name) = (self.binder().snapshot(name)?, name.resolve(&self.settings.database)?);
        let warehouse = self.catalog.home(&name, true)?;
        let alter = |change| Ok(warehouse.alter(table.target(), change)?);
        match alteration {
            Alteration::AddColumns(columns) => alter(Alter::AddColumns(columns.clone())),
            Alteration::Lifecycle(days) => alter(Alter::SetLifecycle(*days)),
            Alteration::Truncate(partition) => alter(Alter::Truncate(partition.clone())),
            Alteration::Repair => alter(Alter::RecoverPartitions),
            Alteration::ColumnComment(column, comment) => {
                alter(Alter::SetColumnComment(column.clone(), Some(comment.clone())))
            }
            Alteration::Rename(to) => {
                let to = to.resolve(&self.settings.database)?;
                self.catalog.require_database(to.database(), true)?;
                Ok(warehouse.rename_table(&name, &to)?)
            }
            Alteration::Properties(properties) => {
                let change = |(key, value): &(String, String)| property(&self.catalog.require(&name)?, key, value);
                // All are checked first; each is then made anew, as it builds on the one before.
                properties.iter().try_for_each(|pair| change(pair).map(drop))?;
                properties.iter().try_for_each(|pair| alter(change(pair)?))
            }
            Alteration::AddPartitions { partitions, if_missing } => {
                let change = |(spec, location): &(PartitionSpec, Option<String>)| {
                    if !if_missing && !table.partitions_in(spec)?.is_empty() {
                        return Err(taken(format!("the partition {name}/{spec}")));
                    }
                    // A relative location lies in the table's folder.
                    let is_relative = |location: &str| !location.starts_with('/') && !location.contains(':');
                    let location = location.as_deref().map(|location| match is_relative(location) {
                        true => self.catalog.path(&table.location().join(location).to_string_lossy()),
                        false => self.catalog.path(location),
                    });
                    Ok(Alter::AddPartition { spec: spec.clone(), location: location.transpose()? })
                };
                partitions.iter().map(change).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(alter)
            }
            Alteration::DropPartitions { conditions, if_exists } => {
                let mut dropped = Vec::new();
                for levels in conditions {
                    let found = matching(&name, &table, levels)?;
                    if found.is_empty() && !if_exists {
                        self.notice(format!("no partition of {name} matches, so none was dropped"));
                    }
                    dropped.extend(found.into_iter().map(|partition| partition.spec));
                }
                if dropped.is_empty() { Ok(()) } else { alter(Alter::DropPartitions(dropped)) }
            }
        }
    }
}

/// A property that would change how the table behaves is honoured or refused; others are only kept.
fn property(table: &Table, key: &str, value: &str) -> Result<Alter> {
    let mut create = CreateTable {
        text: table.options().format.as_ref().and_then(FileFormat::as_text).cloned(),
        ..CreateTable::default()
    };
    create.set_property(key, value.into())?;
    match (create.comment, &table.options().format) {
        (Some(comment), _) => Ok(Alter::SetComment(Some(comment))),
        _ if create.lifecycle.is_some() => Ok(Alter::SetLifecycle(create.lifecycle)),
        _ if !create.properties.is_empty() => Ok(Alter::SetProperties(create.properties)),
        (_, Some(format))
            if create.text.is_some() && create.compression.is_none() && !key.eq_ignore_ascii_case("external") =>
        {
            Ok(Alter::SetFormat(FileFormat {
                compression: format.compression,
                ..FileFormat::text(create.text.unwrap_or_else(TextFormat::hive))
            }))
        }
        _ => Err(unsupported(format!("changing the property {key} of this table to {value:?}"))),
    }
}

/// Values are compared in their column's type.
fn matching(name: &TableName, table: &Table, levels: &[Level]) -> Result<Vec<Partition>> {
    let (mut partitions, columns) = (table.partitions(), Schema::new(table.schema().partition_columns()));
    for Level { column, comparison, value } in levels {
        let is_named = |field: &Arc<Field>| field.name().to_lowercase() == *column;
        let level = columns
            .fields()
            .iter()
            .position(is_named)
            .ok_or_else(|| invalid(format!("{column} is no partition column of {name}")))?;
        let typed = |text: Option<&str>| {
            Ok::<_, Fault>(ScalarValue::try_from_array(&table.partition_array(level, text, 1)?, 0)?)
        };
        let wanted = typed(Some(value.as_str()).filter(|value| *value != NULL_PARTITION))?;
        let passes = |partition: &Partition| {
            let own = typed(partition.values[level].as_deref())?;
            let order = own.partial_cmp(&wanted).filter(|_| !own.is_null() && !wanted.is_null());
            Ok(match *comparison {
                "<" => order.is_some_and(Ordering::is_lt),
                "<=" => order.is_some_and(Ordering::is_le),
                ">" => order.is_some_and(Ordering::is_gt),
                ">=" => order.is_some_and(Ordering::is_ge),
                "<>" | "!=" => own != wanted,
                _ => own == wanted,
            })
        };
        let passed: Vec<bool> = partitions.iter().map(passes).collect::<Result<_>>()?;
        partitions =
            partitions.into_iter().zip(passed).filter_map(|(partition, passed)| passed.then_some(partition)).collect();
    }
    Ok(partitions)
}
