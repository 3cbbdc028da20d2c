//! Managed tables, which follow the Delta protocol.

mod library;
mod log;
mod metadata;
mod publish;
pub mod stats;
pub mod vectors;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use deltalake_core::kernel::{Action, Add, Metadata};
use jiff::Timestamp;
use karez_core::{Context, Error, FileFormat, Result, TableSchema, Target};
pub use log::{LOG_FOLDER, Listing, history, read_commit};
pub use metadata::{VECTORS_PROPERTY, check_property};
use percent_encoding::percent_decode_str;
pub use publish::publish;
use serde::{Deserialize, Serialize};

use self::metadata::Protocol;
use crate::change::Checkpoints;
use crate::partition::{self, Values};
use crate::table::{DataFile, Kind, Snapshot, Table};
use crate::{directory, disk};

/// The `txn` action of this application names the file of checkpoints.
const APPLICATION: &str = "karez";

/// The log, replayed up to a version.
#[derive(Default)]
pub struct State {
    protocol: Protocol,
    metadata: Option<Metadata>,
    checkpoints_number: Option<i64>,
    /// When the version's log entry was written.
    committed: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct CheckpointsFile {
    checkpoints: Vec<(Values, serde_json::Value)>,
}

pub fn checkpoints_path(table: &Path, number: i64) -> PathBuf {
    table.join(directory::RECORD_FOLDER).join(format!("checkpoints-{number}.json"))
}

/// The file of checkpoints that an action names.
pub fn checkpoints_number(action: &Action) -> Option<i64> {
    match action {
        Action::Txn(txn) if txn.app_id == APPLICATION => Some(txn.version),
        _ => None,
    }
}

impl State {
    pub fn checkpoints_file(&self, table: &Path) -> Option<PathBuf> {
        self.checkpoints_number.map(|number| checkpoints_path(table, number))
    }

    pub fn checkpoints(&self, table: &Path) -> Result<Checkpoints> {
        let Some(path) = self.checkpoints_file(table) else { return Ok(Checkpoints::new()) };
        let file: CheckpointsFile = disk::read_json(&path)?.ok_or_else(|| {
            Error::storage(format!("{} is missing", path.display()))
                .with_fix("bring it back from a backup, or start over with `karez table reset-checkpoint`")
        })?;
        Ok(file.checkpoints.into_iter().collect())
    }

    pub fn check_writable(&self) -> Result<()> {
        self.protocol.check_writable(self.metadata.as_ref())
    }
}

pub fn exists(folder: &Path) -> Result<bool> {
    Ok(Listing::read(folder)?.newest().is_some())
}

pub fn open(target: &Target, folder: &Path, version: Option<u64>) -> Result<Option<Table>> {
    let listing = Listing::read(folder)?;
    let Some(newest) = listing.newest() else { return Ok(None) };
    let version = version.unwrap_or(newest);
    let oldest = listing.oldest_readable();
    if !(oldest..=newest).contains(&version) {
        return Err(Error::not_found(format!("{target} has no version {version}"))
            .with_fix(format!("its versions are {oldest} to {newest}")));
    }
    let mut state = State::default();
    let mut adds = HashMap::new();
    let summary = listing.summary_at_or_before(version);
    if let Some(summary) = summary {
        replay(library::read_summary(folder, summary).at(|| target)?, &mut state, &mut adds)?;
    }
    for version in summary.map_or(0, |summary| summary + 1)..=version {
        replay(read_commit(folder, version)?, &mut state, &mut adds)?;
    }
    state.committed = log::committed(folder, version)?.unwrap_or_default();
    state.protocol.check_readable(state.metadata.as_ref()).at(|| target)?;
    let metadata = state.metadata.as_ref().ok_or_else(|| Error::storage(format!("{target}: the log has no schema")))?;
    let definition = metadata::to_definition(metadata).at(|| target)?;
    Ok(Some(Table::new(Snapshot {
        target: target.clone(),
        location: folder.to_owned(),
        id: metadata.id().to_owned(),
        version,
        created: time(metadata.created_time().unwrap_or_default()),
        modified: state.committed,
        files: data_files(folder, &definition.schema, adds.into_values()).at(|| target)?,
        definition,
        kind: Kind::Managed(Box::new(state)),
    })))
}

/// Whether this is a managed table that has had no commit since it was opened.
pub fn is_newest(table: &Table) -> Result<bool> {
    let Kind::Managed(state) = &table.0.kind else { return Ok(false) };
    let committed = |version| log::committed(table.location(), version);
    Ok(committed(table.version() + 1)?.is_none() && committed(table.version())? == Some(state.committed))
}

fn replay(actions: Vec<Action>, state: &mut State, adds: &mut HashMap<String, Add>) -> Result<()> {
    // A commit that deletes rows removes and adds the same path, in either order.
    for action in &actions {
        if let Action::Remove(remove) = action {
            adds.remove(&remove.path);
        }
    }
    for action in actions {
        state.checkpoints_number = checkpoints_number(&action).or(state.checkpoints_number);
        match action {
            Action::Add(add) => _ = adds.insert(add.path.clone(), add),
            Action::Metadata(metadata) => state.metadata = Some(metadata),
            Action::Protocol(protocol) => state.protocol = serde_json::from_value(serde_json::to_value(protocol)?)?,
            _ => {}
        }
    }
    Ok(())
}

fn data_files(folder: &Path, schema: &TableSchema, adds: impl Iterator<Item = Add>) -> Result<Vec<DataFile>> {
    let format = Arc::new(FileFormat::PARQUET);
    let file = |add: Add| {
        Ok(DataFile {
            path: file_path(folder, &add.path),
            bytes: add.size.unsigned_abs(),
            partition: partition_values(schema, &add.partition_values)?,
            format: Arc::clone(&format),
            modified: time(add.modification_time),
            stored_rows: add.stats.as_deref().and_then(stats::rows),
            stored_columns: None,
            add: Some(Arc::new(add)),
        })
    };
    adds.map(file).collect()
}

pub fn partition_values(schema: &TableSchema, logged: &HashMap<String, Option<String>>) -> Result<Values> {
    let values = schema.partition_columns().iter().map(|column| match logged.get(column.name()) {
        Some(Some(text)) => partition::canonical(column, text),
        _ => Ok(None),
    });
    values.collect()
}

/// The data file that an action adds, and the file of its deletion vector.
pub fn files_of(folder: &Path, add: Option<&Add>) -> Result<Vec<PathBuf>> {
    let vector = add.and_then(|add| add.deletion_vector.as_ref()).map(|vector| vectors::path(folder, vector));
    Ok(add.map(|add| file_path(folder, &add.path)).into_iter().chain(vector.transpose()?.flatten()).collect())
}

fn file_path(folder: &Path, logged: &str) -> PathBuf {
    folder.join(logged.strip_prefix("file:").unwrap_or(logged))
}

fn uri_path(folder: &Path, uri: &str) -> PathBuf {
    file_path(folder, &percent_decode_str(uri).decode_utf8_lossy())
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}
