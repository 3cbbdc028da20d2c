//! Where an import really goes. A folder and a table over it must agree, whichever of them a script names.

use std::path::{Path, PathBuf};

use karez_core::{Error, FileFormat, Mode, PartitionSpec, Result, TableName, TableOptions, Target};
use karez_formats::text::show_delimiter;
use karez_sqoop::{Destination, Existing, Import};
use karez_warehouse::{Table, Warehouse, names, resolve};

use super::log::Log;

pub struct Place {
    pub target: Target,
    pub partition: PartitionSpec,
    pub options: TableOptions,
    /// That of the files that will be written.
    pub format: FileFormat,
    pub existing: Existing,
}

impl Place {
    pub fn find(warehouse: &Warehouse, import: &Import, log: Log) -> Result<Self> {
        let (name, partition, location, is_external, must_be_new) = match &import.destination {
            Destination::Folder(path) => return Self::of_folder(warehouse, import, resolve(path)?),
            Destination::Hive { name, partition, location, is_external, must_be_new } => {
                (name, partition, location, *is_external, *must_be_new)
            }
        };
        let target = Target::Table(name.clone());
        let Some(table) = warehouse.table(&target)? else {
            let format = import.format.for_hive();
            if let Some(folder) = location.as_ref().filter(|_| import.mode != Mode::Replace)
                && names(folder)?.iter().any(|name| !name.starts_with(['.', '_']) && folder.join(name).is_file())
            {
                return Err(Error::invalid(format!(
                    "{} holds files, which would become rows of the new table {name}",
                    folder.display()
                ))
                .with_fix(
                    "replace them with --hive-overwrite, or first create a table over them in their own format",
                ));
            }
            let options = TableOptions {
                format: Some(format.clone()),
                location: location.clone(),
                external: is_external,
                ..TableOptions::default()
            };
            return Ok(Self { target, partition: partition.clone(), options, format, existing: Existing::Nothing });
        };
        if must_be_new {
            return Err(Error::invalid(format!("Table {name} already exists")).with_fix(
                "--create-hive-table means \"fail if it exists\"; use --hive-overwrite instead to replace its rows",
            ));
        }
        let place = Self::of_table(&table, partition.clone());
        if let Some(difference) = import.format.contradiction(&place.format) {
            log.warn(format_args!("{name} is loaded in its own format: {difference}."));
        }
        if location.as_deref().map(resolve).transpose()?.is_some_and(|named| named != table.location()) {
            log.warn(format_args!("{name} is loaded where it already lies, in {}.", table.location().display()));
        }
        Ok(place)
    }

    fn of_table(table: &Table, partition: PartitionSpec) -> Self {
        Self {
            target: table.target().clone(),
            partition,
            options: TableOptions::default(),
            format: table.options().format.clone().unwrap_or(FileFormat::PARQUET),
            existing: Existing::Table(table.schema().data_columns()),
        }
    }

    fn of_folder(warehouse: &Warehouse, import: &Import, folder: PathBuf) -> Result<Self> {
        refuse_managed(&folder)?;
        let target = Target::Directory(folder.clone());
        let own = warehouse.table(&target)?;
        let mut format = import.format.for_folder();
        if let Some((name, partition)) = table_over(warehouse, &folder)? {
            let table = warehouse.require(&Target::Table(name.clone()))?;
            let place = Self::of_table(&table, partition);
            let kept = own
                .as_ref()
                .and_then(|own| own.options().format.clone())
                .filter(|own| differs_only_in_nulls(own, &place.format));
            if let Some(difference) = import.format.contradiction(kept.as_ref().unwrap_or(&place.format)) {
                return Err(Error::invalid(format!(
                    "{} belongs to the table {name}, and the flags contradict it: {difference}",
                    folder.display()
                ))
                .with_fix("remove the flag to load the table in its own format, or change the table"));
            }
            // Outside readers know one null marker a folder, so files go on having the one that they have.
            let Some(kept) = kept else { return Ok(place) };
            format = import.format.over(kept);
        } else if import.mode == Mode::Replace {
            refuse_parent(warehouse, &folder)?;
        }
        let stored = own.filter(|_| import.mode != Mode::Replace);
        Ok(Self {
            target,
            partition: PartitionSpec::default(),
            options: TableOptions {
                format: Some(format.clone()),
                base_name: import.base_name.clone(),
                ..TableOptions::default()
            },
            existing: stored.map_or(Existing::Nothing, |table| Existing::Folder(table.schema().data_columns())),
            format,
        })
    }

    /// What Hive, Spark or Trino must be told, as they don't read the folder's record.
    pub fn advice_on_nulls(&self, warehouse: &Warehouse) -> Result<Option<String>> {
        let Some(text) = self.format.as_text().filter(|text| text.null_marker != "\\N") else { return Ok(None) };
        let name = match &self.target {
            Target::Directory(folder) => {
                table_over(warehouse, folder)?.map_or("<table>".into(), |(name, _)| name.to_string())
            }
            Target::Table(_) if matches!(self.existing, Existing::Table(_)) => return Ok(None),
            Target::Table(name) => name.to_string(),
        };
        let marker = show_delimiter(&text.null_marker.replace('\\', "\\\\").replace('\'', "\\'"));
        Ok(Some(format!(
            "NULL is written as {marker}. karez knows that; other readers need: ALTER TABLE {name} SET SERDEPROPERTIES ('serialization.null.format'={marker})"
        )))
    }
}

fn differs_only_in_nulls(own: &FileFormat, table: &FileFormat) -> bool {
    own.as_text().zip(table.as_text()).is_some_and(|(own, table)| {
        (&own.field_delimiter, &own.record_delimiter) == (&table.field_delimiter, &table.record_delimiter)
            && (&own.null_marker, &own.non_string_null_marker, own.quote, own.escape)
                != (&table.null_marker, &table.non_string_null_marker, table.quote, table.escape)
    })
}

/// The table that lies in this folder, or that has it as a partition.
pub fn table_over(warehouse: &Warehouse, folder: &Path) -> Result<Option<(TableName, PartitionSpec)>> {
    let mut levels = Vec::new();
    for ancestor in folder.ancestors() {
        if let Some(name) = warehouse.table_over(ancestor)? {
            return Ok(Some((name, PartitionSpec(levels))));
        }
        let Some((column, value)) = ancestor.file_name().and_then(|name| name.to_str()?.split_once('=')) else { break };
        levels.insert(
            0,
            (column.to_owned(), percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()),
        );
    }
    Ok(None)
}

pub fn refuse_managed(folder: &Path) -> Result<()> {
    folder.ancestors().find(|ancestor| ancestor.join("_delta_log").exists()).map_or(Ok(()), |table| {
        Err(Error::invalid(format!("{} holds a Delta table, not plain files", table.display())).with_fix(
            "name the table instead: with --hive-import --hive-table DB.TABLE to load it, or karez export to read it",
        ))
    })
}

/// An empty variable in `--target-dir /warehouse/$table` names the parent of every table.
fn refuse_parent(warehouse: &Warehouse, folder: &Path) -> Result<()> {
    let inner = names(folder)?.into_iter().find(|name| !name.starts_with(['.', '_']) && folder.join(name).is_dir());
    let reason = match inner {
        Some(name) => format!("it holds the folder {name}"),
        None if folder == warehouse.root() || folder.extension().is_some_and(|ending| ending == "db") => {
            "it is a warehouse's own folder".into()
        }
        None => return Ok(()),
    };
    Err(Error::invalid(format!("--delete-target-dir won't replace {}: {reason}", folder.display()))
        .with_fix("check for an empty shell variable in the path"))
}
