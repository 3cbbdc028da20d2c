//! Brings back an earlier version of a managed table or of some partitions, as a new version.

use deltalake_core::kernel::Action;
use karez_core::{Error, PartitionSpec, Result, TableName, Target};
use serde::Serialize;

use crate::catalog::Warehouse;
use crate::change::Change;
use crate::delta::{self, Listing};
use crate::partition::{self, Scope};
use crate::table::{DataFile, Table};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Restored {
    pub version: u64,
    pub from_version: u64,
    /// In the restored table or partitions.
    pub rows: u64,
    pub warnings: Vec<String>,
}

impl Warehouse {
    /// Without a version, it undoes the last change to the selected rows.
    pub fn restore(&self, name: &TableName, spec: &PartitionSpec, version: Option<u64>) -> Result<Restored> {
        let table = self.require(&Target::Table(name.clone()))?;
        if !table.is_managed() {
            return Err(Error::invalid(format!("{name} is a directory table, which keeps no earlier versions")));
        }
        let mut restored = Restored::default();
        restored.version = self.change(&table, |table, _| {
            let scope = table.scope(spec)?;
            restored.from_version = version.map_or_else(|| before_last_change(table, &scope), Ok)?;
            let old = self.table_at_version(name, restored.from_version)?;
            let mut change = Change::new(&format!("RESTORE version {}", old.version()));
            change.commit.partition = spec.clone();
            if spec.is_empty() {
                change.definition = Some(old.definition().clone()).filter(|old| old != table.definition());
                keep_vectors_allowed(&old, table, &mut change);
            } else {
                check_same_columns(&old, table)?;
            }
            exchange_files(&old, table, &scope, &mut change)?;
            restored.rows = old.count_in(&scope)?;
            restored.warnings = restore_checkpoints(&old, table, &scope, &mut change)?;
            Ok(change)
        })?;
        Ok(restored)
    }
}

/// How a table merges is a setting for its readers, which going back in time must not undo.
fn keep_vectors_allowed(old: &Table, table: &Table, change: &mut Change) {
    if let Some(setting) = table.properties().get(delta::VECTORS_PROPERTY) {
        let mut definition = old.definition().clone();
        definition.properties.insert(delta::VECTORS_PROPERTY.into(), setting.clone());
        change.definition = (definition != *table.definition()).then_some(definition);
    }
}

fn before_last_change(table: &Table, scope: &Scope) -> Result<u64> {
    let oldest = Listing::read(table.location())?.oldest_readable();
    for version in (oldest + 1..=table.version()).rev() {
        for action in delta::read_commit(table.location(), version)? {
            let logged = match action {
                Action::Add(add) if add.data_change => add.partition_values,
                Action::Remove(remove) if remove.data_change => remove.partition_values.unwrap_or_default(),
                _ => continue,
            };
            if scope.contains(&delta::partition_values(table.schema(), &logged)?) {
                return Ok(version - 1);
            }
        }
    }
    Err(Error::not_found("the history holds no change to undo"))
}

fn check_same_columns(old: &Table, table: &Table) -> Result<()> {
    let now = &table.schema().columns;
    let is_kept = |field: &arrow::datatypes::FieldRef| {
        now.field_with_name(field.name()).is_ok_and(|it| it.data_type() == field.data_type())
    };
    if old.schema().partition_by != table.schema().partition_by || !old.schema().columns.fields().iter().all(is_kept) {
        return Err(Error::invalid(format!("the columns have changed since version {}", old.version()))
            .with_fix("restore the whole table, or load the partition again"));
    }
    Ok(())
}

fn exchange_files(old: &Table, table: &Table, scope: &Scope, change: &mut Change) -> Result<()> {
    let identity = |file: &DataFile| {
        let vector = file.add.as_ref().and_then(|add| add.deletion_vector.clone());
        (file.path.clone(), vector.map(|vector| (vector.path_or_inline_dv, vector.offset)))
    };
    let only_in = |table: &Table, other: &Table| -> Vec<DataFile> {
        let shared: std::collections::HashSet<_> = other.0.files.iter().map(identity).collect();
        table
            .0
            .files
            .iter()
            .filter(|file| scope.contains(&file.partition) && !shared.contains(&identity(file)))
            .cloned()
            .collect()
    };
    (change.bring_back, change.remove) = (only_in(old, table), only_in(table, old));
    for file in &change.bring_back {
        if delta::files_of(old.location(), file.add.as_deref())?.iter().any(|path| !path.exists()) {
            return Err(Error::not_found(format!("a vacuum has removed files of version {}", old.version()))
                .with_fix("restore a newer version, or load the table again"));
        }
    }
    change.commit.counts.inserted = change.bring_back.iter().filter_map(DataFile::rows).sum();
    change.commit.counts.deleted = change.remove.iter().filter_map(DataFile::rows).sum();
    Ok(())
}

/// Returns warnings about the checkpoints that cover more than what is restored.
fn restore_checkpoints(old: &Table, table: &Table, scope: &Scope, change: &mut Change) -> Result<Vec<String>> {
    let (then, now) = (old.all_checkpoints()?, table.all_checkpoints()?);
    let mut next = now.clone();
    next.retain(|values, _| !scope.contains(values));
    let ahead = next.iter().filter(|(values, state)| scope.overlaps(values) && then.get(*values) != Some(*state));
    let warnings = ahead.map(|(values, _)| {
        let name = format!("{}/{}", table.target(), partition::spec(table.schema(), values));
        format!(
            "the checkpoint of {} stays, so its next run won't bring back the rows undone here; `karez verify --repair` does",
            name.trim_end_matches('/')
        )
    });
    let warnings = warnings.collect();
    next.extend(then.into_iter().filter(|(values, _)| scope.contains(values)));
    change.checkpoints = (next != now).then_some(next);
    Ok(warnings)
}
