//! Changes to a table that bring no rows.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use jiff::{SignedDuration, Timestamp};
use karez_core::{COMMENT_KEY, Error, FileFormat, PartitionSpec, Result, Target};

use crate::catalog::Warehouse;
use crate::change::Change;
use crate::load::shape;
use crate::partition::Values;
use crate::table::{Definition, Partition, Properties, Table};
use crate::{delta, directory, disk};

#[derive(Clone, Debug)]
pub enum Alter {
    AddColumns(Vec<Field>),
    SetComment(Option<String>),
    SetColumnComment(String, Option<String>),
    SetLifecycle(Option<u32>),
    SetProperties(Properties),
    UnsetProperties(Vec<String>),
    /// For a directory table's new files, and for those that others wrote.
    SetFormat(FileFormat),
    /// Does nothing if the partition exists.
    AddPartition {
        spec: PartitionSpec,
        location: Option<PathBuf>,
    },
    DropPartitions(Vec<PartitionSpec>),
    /// Removes the rows and keeps the partitions.
    Truncate(PartitionSpec),
    /// Brings back the partitions that were dropped from an external table. Other folders are found unasked.
    RecoverPartitions,
    /// Forgets the checkpoints of this partition and those below it.
    ResetCheckpoint(PartitionSpec),
}

impl Warehouse {
    pub fn alter(&self, target: &Target, alter: Alter) -> Result<()> {
        self.change(&self.require(target)?, |table, _| plan(table, alter)).map(drop)
    }

    /// Drops the partitions that are older than the table's lifecycle.
    pub fn expire(&self, target: &Target, dry_run: bool) -> Result<Vec<Partition>> {
        let table = self.require(target)?;
        let mut dropped = expired(&table);
        if !dry_run && !dropped.is_empty() {
            self.change(&table, |table, _| {
                dropped = expired(table);
                drop_partitions(table, "EXPIRE", |values| dropped.iter().any(|it| it.values == *values))
            })?;
        }
        Ok(dropped)
    }
}

fn expired(table: &Table) -> Vec<Partition> {
    let Some(days) = table.options().lifecycle_days else { return Vec::new() };
    let (now, life) = (Timestamp::now(), SignedDuration::from_hours(24 * i64::from(days)));
    table.partitions().into_iter().filter(|partition| now.duration_since(partition.modified) > life).collect()
}

fn plan(table: &Table, alter: Alter) -> Result<Change> {
    let mut definition = table.definition().clone();
    let mut change = Change::new("ALTER TABLE");
    match alter {
        Alter::AddColumns(added) => {
            let mut fields = definition.schema.data_columns().fields().to_vec();
            fields.extend(added.into_iter().map(Arc::new));
            fields.extend_from_slice(definition.schema.partition_columns());
            definition.schema.columns = Arc::new(Schema::new(fields));
            definition.schema = shape::stored_schema(&definition.schema)?;
        }
        Alter::SetComment(comment) => definition.schema.comment = comment,
        Alter::SetColumnComment(column, comment) => set_column_comment(&mut definition, &column, comment)?,
        Alter::SetLifecycle(Some(0)) => return Err(Error::invalid("a lifecycle lasts at least one day")),
        Alter::SetLifecycle(days) => definition.options.lifecycle_days = days,
        Alter::SetProperties(properties) => {
            properties.iter().try_for_each(|(name, value)| delta::check_property(name, value))?;
            definition.properties.extend(properties);
        }
        Alter::UnsetProperties(names) => definition.properties.retain(|name, _| !names.contains(name)),
        Alter::SetFormat(_) if table.is_managed() => return Err(Error::invalid("a managed table is always Parquet")),
        Alter::SetFormat(format) => definition.options.format = Some(format),
        Alter::AddPartition { spec, location } => return add_partition(table, spec, location),
        Alter::DropPartitions(specs) => {
            let scopes = specs.iter().map(|spec| table.scope(spec)).collect::<Result<Vec<_>>>()?;
            let selects = |values: &Values| !values.is_empty() && scopes.iter().any(|scope| scope.contains(values));
            return drop_partitions(table, "DROP PARTITION", selects);
        }
        Alter::Truncate(_) if table.options().external => {
            return Err(Error::invalid("the files of an external table are not karez's to delete"));
        }
        Alter::Truncate(spec) => {
            let scope = table.scope(&spec)?;
            change = Change::new("TRUNCATE");
            change.commit.partition = spec;
            change.clear(table, |values| scope.contains(values));
            change.forget_checkpoints(table, |values| scope.contains(values))?;
            change.ensured_partitions = change.dropped_partitions.clone();
        }
        Alter::RecoverPartitions => {
            let exceptions =
                directory::state(table).map(directory::State::exceptions).filter(|it| !it.dropped.is_empty());
            change.exceptions = exceptions.map(|it| directory::Exceptions { dropped: Default::default(), ..it });
        }
        Alter::ResetCheckpoint(spec) => {
            let scope = table.scope(&spec)?;
            change = Change::new("RESET CHECKPOINT");
            match change.forget_checkpoints(table, |values| scope.contains(values)) {
                // This is also the way out for a table whose file of checkpoints is lost.
                Err(_) if spec.is_empty() => change.checkpoints = Some(Default::default()),
                other => other?,
            }
            change.commit.partition = spec;
        }
    }
    change.definition = (definition != *table.definition()).then_some(definition);
    Ok(change)
}

fn set_column_comment(definition: &mut Definition, column: &str, comment: Option<String>) -> Result<()> {
    let position = definition.schema.require(column)?;
    let mut fields = definition.schema.columns.fields().to_vec();
    let metadata = Arc::make_mut(&mut fields[position]).metadata_mut();
    metadata.remove(COMMENT_KEY);
    metadata.extend(comment.map(|comment| (COMMENT_KEY.to_owned(), comment)));
    definition.schema.columns = Arc::new(Schema::new(fields));
    Ok(())
}

fn add_partition(table: &Table, spec: PartitionSpec, location: Option<PathBuf>) -> Result<Change> {
    let (values, columns) = (table.scope(&spec)?.prefix(table.schema())?, &table.schema().partition_by);
    if values.len() < columns.len() || values.is_empty() {
        return Err(Error::invalid(format!("a new partition needs a value for each of: {}", columns.join(", "))));
    }
    let mut change = Change::new("ADD PARTITION");
    change.commit.partition = spec;
    if table.partitions().iter().any(|partition| partition.values == values) {
        return Ok(change);
    }
    let usual = table.location().join(crate::partition::folder(table.schema(), &values));
    let location = location.map(|location| disk::resolve(&table.location().join(location))).transpose()?;
    match (location.filter(|location| *location != usual), directory::state(table)) {
        (None, _) => _ = change.ensured_partitions.insert(values),
        (Some(location), Some(state)) if state.entry.is_some() => {
            let mut exceptions = state.exceptions();
            exceptions.located.push((values, location));
            change.exceptions = Some(exceptions);
        }
        (Some(_), _) => {
            return Err(Error::invalid("only a directory table's partitions can have locations of their own"));
        }
    }
    Ok(change)
}

fn drop_partitions(table: &Table, operation: &str, selects: impl Fn(&Values) -> bool) -> Result<Change> {
    let mut change = Change::new(operation);
    let mut exceptions = directory::state(table).map(directory::State::exceptions).unwrap_or_default();
    let located: Vec<Values> = exceptions.located.extract_if(.., |(it, _)| selects(it)).map(|(it, _)| it).collect();
    let own = |values: &Values| selects(values) && !located.contains(values);
    if table.options().external {
        exceptions.dropped.extend(table.partitions().into_iter().map(|partition| partition.values).filter(own));
    } else {
        change.clear(table, own);
        change.forget_checkpoints(table, own)?;
    }
    change.exceptions = (table.options().external || !located.is_empty()).then_some(exceptions);
    Ok(change)
}
