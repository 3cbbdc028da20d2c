//! `INSERT` and `LOAD DATA`: rows go through the warehouse's writers and land in one commit, as an import's do.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use karez_core::{Context, Error, FileFormat, Layout, Mode, PartitionSpec, TableName, TableSchema, Target, TextFormat};
use karez_warehouse::{Load, LoadRequest, NULL_PARTITION, Staged, Table};

use crate::bind::Relation;
use crate::error::{Result, invalid};
use crate::functions::{self, cast};
use crate::session::{Step, Written};
use crate::settings::Dialect;
use crate::syntax::{Insert, Name};
use crate::types;
use crate::value::Value;

/// A load that has begun, and the plan that gives its rows.
pub(crate) struct Planned {
    pub table: TableName,
    pub load: Load,
    pub plan: LogicalPlan,
    pub schema: SchemaRef,
}

impl Step<'_> {
    pub fn insert(&self, inserts: &[Insert]) -> Result<Vec<Written>> {
        let (mut planned, mut targets) = (Vec::new(), Vec::<(TableName, PartitionSpec)>::new());
        for insert in inserts {
            let name = insert.table.resolve(&self.settings.database)?;
            let table = self.binder().snapshot(&insert.table).map_err(|fault| fault.near(insert.table.at))?;
            let partition =
                static_partition(insert, table.schema()).map_err(|fault| fault.within(&name).near(insert.table.at))?;
            let overlaps = |other: &PartitionSpec| other.0.iter().zip(&partition.0).all(|(other, own)| other == own);
            if targets.iter().any(|(table, other)| *table == name && overlaps(other)) {
                return Err(invalid(format!("two inserts of one statement write the same part of {name}"))
                    .with_fix("join them with UNION ALL"));
            }
            targets.push((name.clone(), partition.clone()));
            if insert.if_missing && !table.partitions_in(&partition)?.is_empty() {
                self.notice(format!("{name}/{partition} exists, so nothing was inserted"));
            } else {
                planned.push(
                    self.plan_insert(insert, name, &table, partition).map_err(|fault| fault.near(insert.table.at))?,
                );
            }
        }
        self.write(planned)
    }

    /// Every load is staged before the first is committed.
    pub fn write(&self, planned: Vec<Planned>) -> Result<Vec<Written>> {
        let stage = |Planned { table, load, plan, schema }: &Planned| {
            let drain = |batches: crate::engine::Stream| {
                let mut writer = load.writer();
                for batch in batches {
                    writer.write(cast::batch(&batch?, schema)?)?;
                }
                Ok(writer.finish()?)
            };
            let (staged, _) = self.engine.run(plan, false, drain).map_err(|fault| fault.within(table))?;
            if self.settings.fail_on_empty_insert && staged.iter().all(|staged| staged.rows() == 0) {
                return Err(Error::data(format!(
                    "{table}: the query gave no rows, and hive.error.on.empty.partition is set"
                ))
                .into());
            }
            Ok(staged)
        };
        let staged: Vec<Vec<Staged>> = planned.iter().map(stage).collect::<Result<_>>()?;
        planned
            .into_iter()
            .zip(staged)
            .map(|(Planned { table, load, .. }, staged)| commit(table, &load, staged))
            .collect()
    }

    fn begin(
        &self,
        name: &TableName,
        table: &Table,
        mode: Mode,
        partition: PartitionSpec,
        operation: &str,
    ) -> Result<Load> {
        let warehouse = self.catalog.home(name, true)?;
        let mut request = LoadRequest::new(Target::Table(name.clone()), table.schema().clone(), mode);
        (request.partition, request.operation, request.cancel) =
            (partition, operation.into(), self.engine.cancel.clone());
        if warehouse.root() == self.catalog.warehouse.root() {
            request.checks = self.checks.to_vec();
        }
        let load = warehouse.begin(request)?;
        if load.base().is_none_or(|base| base.id() != table.id()) {
            return Err(Error::conflict(format!("{name} was dropped while the statement was planned")).into());
        }
        Ok(load)
    }

    fn plan_insert(
        &self,
        insert: &Insert,
        name: TableName,
        table: &Table,
        partition: PartitionSpec,
    ) -> Result<Planned> {
        let schema = table.schema();
        let dynamic = &schema.partition_columns()[partition.0.len()..];
        let fields: Vec<Arc<Field>> = schema.data_columns().fields().iter().chain(dynamic).cloned().collect();
        let upserts = !schema.key.is_empty() && table.properties().get("transactional").is_some_and(|on| on == "true");
        let (mode, operation) = match (insert.overwrite, dynamic.is_empty()) {
            (true, true) => (Mode::Replace, "INSERT OVERWRITE"),
            (true, false) => (Mode::ReplacePartitions, "INSERT OVERWRITE"),
            (false, _) => (if upserts { Mode::Merge } else { Mode::Append }, "INSERT INTO"),
        };
        let load = self.begin(&name, table, mode, partition, operation)?;
        // A query that reads its own target must see what the commit will be checked against.
        load.base().into_iter().for_each(|base| self.binder().pin(&name, base));

        let relation = self.binder().query(&insert.query)?;
        let sources =
            self.match_columns(insert, &fields, dynamic.len(), &relation).map_err(|fault| fault.within(&name))?;
        let value = |(position, (field, source)): (usize, (&Arc<Field>, Option<Value>))| {
            let value = source.map_or_else(|| Value::null(&types::in_engine(field.data_type())), Ok)?;
            let value = cast::for_column(value, field.name(), field.data_type(), &self.settings)?;
            if position < fields.len() - dynamic.len() { Ok(value) } else { self.partition_value(value, field.name()) }
        };
        let values: Vec<Value> = fields.iter().zip(sources).enumerate().map(value).collect::<Result<_>>()?;
        Ok(Planned { table: name, load, plan: relation.into_plan(values)?, schema: Arc::new(Schema::new(fields)) })
    }

    /// The query's column for each field. They match by position, or by the insert's list of columns.
    fn match_columns(
        &self,
        insert: &Insert,
        fields: &[Arc<Field>],
        dynamic: usize,
        relation: &Relation,
    ) -> Result<Vec<Option<Value>>> {
        let names: Vec<String> = fields.iter().map(|field| field.name().to_lowercase()).collect();
        let mut targets = if insert.columns.is_empty() { names.clone() } else { insert.columns.clone() };
        if let Some((_, wrong)) = targets
            .iter()
            .enumerate()
            .find(|(position, name)| !names.contains(name) || targets[..*position].contains(name))
        {
            return Err(invalid(format!("{wrong} is named twice or is no column to insert into"))
                .with_fix(format!("the columns are {}", names.join(", "))));
        }
        targets.extend(
            names[names.len() - dynamic..].iter().filter(|name| !targets.contains(name)).cloned().collect::<Vec<_>>(),
        );
        if targets.len() != relation.columns.len() {
            return Err(invalid(format!(
                "the insert needs {} columns, but the query has {}",
                targets.len(),
                relation.columns.len()
            ))
            .with_fix(format!("select, in this order: {}", targets.join(", "))));
        }
        let own: Vec<String> = relation.columns.iter().map(|column| column.name.to_lowercase()).collect();
        for (name, target) in own.iter().zip(&targets) {
            let is_also_in_place = own.iter().zip(&targets).any(|(own, target)| own == name && target == name);
            if targets.contains(name) && !is_also_in_place {
                self.notice(format!(
                    "columns match by position: the query's {name} goes into {target}, not into {name}"
                ));
            }
        }
        Ok(names
            .iter()
            .map(|name| {
                targets
                    .iter()
                    .position(|target| target == name)
                    .map(|position| relation.columns[position].value.clone())
            })
            .collect())
    }

    fn partition_value(&self, value: Value, column: &str) -> Result<Value> {
        let call = |name, arguments| functions::scalar(name, arguments, &self.settings);
        let value = match value.is_text() {
            true => call(
                "if",
                vec![
                    call("in", vec![value.clone(), Value::text(""), Value::text(NULL_PARTITION)])?,
                    Value::null(&types::TEXT)?,
                    value,
                ],
            )?,
            false => value,
        };
        if self.settings.dialect == Dialect::Hive {
            return Ok(value);
        }
        let (column, data_type) = (column.to_owned(), value.data_type.clone());
        Ok(Value::kernel(format!("required_{column}"), vec![value], data_type, move |columns| {
            match columns[0].null_count() {
                0 => Ok(Arc::clone(&columns[0])),
                _ => Err(Error::data(format!("the partition column {column} is NULL or empty in a row"))
                    .with_fix("filter such rows out, or give them a value with nvl")
                    .into()),
            }
        }))
    }

    pub fn load(
        &self,
        path: &str,
        local: bool,
        overwrite: bool,
        table: &Name,
        partition: &PartitionSpec,
    ) -> Result<Written> {
        let (name, table) = (table.resolve(&self.settings.database)?, self.binder().snapshot(table)?);
        let schema = table.schema();
        if partition.0.len() != schema.partition_by.len() {
            return Err(invalid(format!(
                "LOAD DATA into {name} needs a value for each partition column: ({})",
                schema.partition_by.join(", ")
            )));
        }
        let files = files_at(&self.catalog.path(path)?)?;
        files.iter().try_for_each(|file| self.catalog.check_path(file))?;
        let load = self.begin(
            &name,
            &table,
            if overwrite { Mode::Replace } else { Mode::Append },
            partition.clone(),
            "LOAD DATA",
        )?;
        let mut text = table.options().format.as_ref().and_then(FileFormat::as_text).cloned();
        let text =
            text.get_or_insert_with(|| TextFormat { time_zone: Some(self.settings.zone_name()), ..TextFormat::hive() });
        // The table gets the values, not the file, so what doesn't parse would be gone for good.
        text.bad_values_are_null = !self.settings.strict_insert;
        text.allow_ragged_records = !self.settings.strict_insert;
        let mut writer = load.writer();
        for file in &files {
            let layout = karez_formats::detect_layout(file)?.unwrap_or_else(|| Layout::Text(Box::new(text.clone())));
            if layout == Layout::Parquet && self.settings.strict_insert {
                let own = karez_formats::file_schema(file, &layout)?;
                own.fields()
                    .iter()
                    .try_for_each(|field| schema.require(field.name()).map(drop))
                    .at(|| format!("{} doesn't fit {name}", file.display()))?;
            }
            let format = FileFormat { layout, compression: karez_core::Compression::None };
            for batch in karez_formats::read_file(file, &format, &schema.data_columns())? {
                self.engine.cancel.check()?;
                writer.write(batch.map_err(|error| match (&error.fix, error.kind) {
                    (None, karez_core::ErrorKind::Data) => error.with_fix(
                        "correct the file, or SET karez.insert.strict=false; to load NULL as Hive would read it",
                    ),
                    _ => error,
                })?)?;
            }
        }
        if !local {
            self.notice(format!("{path} was copied and is still there; Hive would have moved it"));
        }
        commit(name, &load, vec![writer.finish()?])
    }
}

fn commit(table: TableName, load: &Load, staged: Vec<Staged>) -> Result<Written> {
    Ok(Written { table, is_partitioned: !load.schema().partition_by.is_empty(), committed: load.commit(staged, None)? })
}

fn static_partition(insert: &Insert, schema: &TableSchema) -> Result<PartitionSpec> {
    let columns: Vec<String> = schema.partition_by.iter().map(|column| column.to_lowercase()).collect();
    let mut levels = insert.partition.clone();
    if levels.iter().all(|(_, value)| value.is_some()) {
        levels.sort_by_key(|(name, _)| columns.iter().position(|column| column == name));
    }
    if !levels.iter().map(|(name, _)| name).eq(&columns) {
        return Err(match columns.as_slice() {
            [] => invalid("the table has no partitions").with_fix("leave out the PARTITION clause"),
            _ => invalid("the insert must name the table's partition columns, in their order")
                .with_fix(format!("write PARTITION ({}), with =value for those that are fixed", columns.join(", "))),
        });
    }
    let fixed: Vec<_> = levels.iter().map_while(|(name, value)| Some((name.clone(), value.clone()?))).collect();
    if let Some((name, _)) = levels[fixed.len()..].iter().find(|(_, value)| value.is_some()) {
        return Err(invalid(format!("the static partition column {name} lies below a dynamic one"))
            .with_fix("select its value as a constant"));
    }
    if insert.if_missing && (fixed.is_empty() || fixed.len() < levels.len()) {
        return Err(invalid("IF NOT EXISTS needs a static partition"));
    }
    Ok(PartitionSpec(fixed))
}

/// A file, or the files of a folder but for the hidden ones.
fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata().at(|| path.display())?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| !file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '_'])));
    files.sort();
    match files.iter().find(|file| file.is_dir()) {
        Some(folder) => Err(invalid(format!("{} is a folder inside the one to load", folder.display()))),
        None if files.is_empty() => Err(Error::not_found(format!("{} holds no files", path.display())).into()),
        None => Ok(files),
    }
}
