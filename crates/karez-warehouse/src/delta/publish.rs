//! A change becomes one new file in the log, after all that it names is on the disk.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use deltalake_core::kernel::{Action, Add, Remove, Transaction};
use karez_core::{Context, Error, FileFormat, Result, TableSchema};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::vectors::VectorFile;
use super::{APPLICATION, CheckpointsFile, State, VECTORS_PROPERTY, checkpoints_path, library, log, metadata, stats};
use crate::change::{Change, Place};
use crate::disk::{self, Unsynced};
use crate::load::OpenFile;
use crate::partition::{self, Values};
use crate::staging::Staging;
use crate::table::{DataFile, Kind, Table};

const SUMMARY_INTERVAL: u64 = 50;
const MAX_NAME_BYTES: usize = 255;

pub fn publish(
    place: &Place,
    table: Option<&Table>,
    mut change: Change,
    staging: &Staging,
    unsynced: &mut Unsynced,
) -> Result<u64> {
    let new = State::default();
    let state = match table.map(|table| &table.0.kind) {
        Some(Kind::Managed(state)) => state,
        _ => &new,
    };
    state.check_writable()?;
    if !change.mark.is_empty() {
        let mut definition = change.definition(table)?.clone();
        if definition.properties.insert(VECTORS_PROPERTY.into(), "true".into()).is_none() {
            change.definition = Some(definition);
        }
    }
    mark_empty_partitions(table, &mut change, staging)?;

    let version = change.commit.version;
    let mut entry = Entry { folder: &place.folder, staging, unsynced, lines: Vec::new(), linked: Vec::new() };
    let appended = entry.describe(state, change.schema(table)?, &change).and_then(|()| entry.append(version));
    if appended.is_err() {
        entry.withdraw();
    }
    appended?;
    disk::sync(&place.folder.join(log::LOG_FOLDER)).map_err(disk::after_publishing)?;
    if version > 0 && version.is_multiple_of(SUMMARY_INTERVAL) {
        // The commit stands either way: a summary only shortens the replay.
        let _ = library::write_summary(&place.folder, version, staging);
    }
    Ok(version)
}

/// Delta has no empty partitions, so a file without rows stands for one, until a real file arrives.
fn mark_empty_partitions(table: Option<&Table>, change: &mut Change, staging: &Staging) -> Result<()> {
    let mut filled: BTreeSet<Values> = change.add.iter().map(|file| file.partition.clone()).collect();
    let removed: HashSet<PathBuf> = change.remove.iter().map(|file| file.path.clone()).collect();
    let mut occupied = BTreeSet::new();
    for file in table.iter().flat_map(|table| &table.0.files).filter(|file| !removed.contains(&file.path)) {
        if file.is_empty() && filled.contains(&file.partition) {
            change.remove.push(file.clone());
        }
        occupied.insert(&file.partition);
    }
    filled.extend(change.bring_back.iter().map(|file| file.partition.clone()));
    let columns = change.schema(table)?.data_columns();
    for values in std::mem::take(&mut change.ensured_partitions) {
        if !values.is_empty() && !filled.contains(&values) && !occupied.contains(&values) {
            change
                .add
                .push(OpenFile::create(staging, &FileFormat::PARQUET, &columns, values, Default::default())?.finish()?);
        }
    }
    Ok(())
}

struct Entry<'a> {
    folder: &'a Path,
    staging: &'a Staging,
    unsynced: &'a mut Unsynced,
    lines: Vec<u8>,
    linked: Vec<PathBuf>,
}

impl Entry<'_> {
    fn describe(&mut self, state: &State, schema: &TableSchema, change: &Change) -> Result<()> {
        let (now, data_change) = (change.commit.time.as_millisecond(), !change.rearranges);
        self.push(&json!({"commitInfo": {
            "timestamp": now,
            "operation": change.commit.operation,
            "operationParameters": {},
            "engineInfo": concat!("karez/", env!("CARGO_PKG_VERSION")),
            "karez": change.commit,
        }}))?;
        if let Some(definition) = &change.definition {
            let metadata = metadata::from_definition(definition, state.metadata.as_ref())?;
            let protocol = state.protocol.raised_for(&metadata)?;
            if protocol != state.protocol {
                self.push(&json!({ "protocol": protocol }))?;
            }
            self.push(&Action::Metadata(metadata))?;
        }
        if let Some(checkpoints) = &change.checkpoints {
            let number = change.commit.time.as_microsecond().max(state.checkpoints_number.unwrap_or(0) + 1);
            let file = CheckpointsFile { checkpoints: checkpoints.clone().into_iter().collect() };
            self.put(&disk::to_json(&file)?, checkpoints_path(self.folder, number))?;
            self.push(&Action::Txn(Transaction::new(APPLICATION, number)))?;
        }
        for file in change.remove.iter().chain(change.mark.iter().map(|(file, _)| file)) {
            self.push(&Action::Remove(removal(logged(file)?, now, data_change)))?;
        }
        for file in &change.bring_back {
            self.push(&Action::Add(Add { data_change, ..logged(file)?.clone() }))?;
        }
        let mut vectors = VectorFile::new();
        for (file, rows) in &change.mark {
            let old = logged(file)?;
            let stored_rows = file.stored_rows.ok_or_else(|| Error::internal("a marked file has no row count"))?;
            let stats = Some(stats::loosened(old.stats.as_deref(), stored_rows));
            self.push(&Action::Add(Add {
                deletion_vector: Some(vectors.push(rows)?),
                stats,
                data_change,
                ..old.clone()
            }))?;
        }
        if !change.mark.is_empty() {
            self.put(&vectors.bytes, self.folder.join(vectors.name()))?;
        }
        // Names sort in the order in which the rows were written.
        let (version, unique) = (change.commit.version, Uuid::new_v4().simple());
        for (number, file) in change.add.iter().enumerate() {
            let folder = partition::folder(schema, &file.partition);
            let folder = if folder.split('/').all(|level| level.len() <= MAX_NAME_BYTES) { &folder } else { "" };
            let path = format!("{folder}part-{version:08}-{number:05}-{unique}.parquet");
            self.link(&self.staging.path(&file.name), self.folder.join(&path))?;
            self.push(&Action::Add(Add {
                path,
                partition_values: schema.partition_by.iter().cloned().zip(file.partition.iter().cloned()).collect(),
                size: file.bytes.cast_signed(),
                modification_time: file.modified.map_or(now, |time| time.as_millisecond()),
                data_change,
                stats: file.stats.clone(),
                ..Add::default()
            }))?;
        }
        Ok(())
    }

    fn push(&mut self, action: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.lines, action)?;
        self.lines.push(b'\n');
        Ok(())
    }

    fn put(&mut self, bytes: &[u8], path: PathBuf) -> Result<()> {
        let staged = self.staging.new_path()?;
        self.unsynced.write(&staged, bytes)?;
        self.link(&staged, path)
    }

    fn link(&mut self, staged: &Path, path: PathBuf) -> Result<()> {
        self.unsynced.add(staged);
        self.unsynced.link(staged, &path)?;
        self.linked.push(path);
        Ok(())
    }

    fn append(&mut self, version: u64) -> Result<()> {
        let (draft, path) = (self.staging.new_path()?, log::commit_path(self.folder, version));
        self.unsynced.write(&draft, &self.lines)?;
        self.unsynced.create_folder(disk::parent(&path))?;
        self.unsynced.sync()?;
        // Unlike a rename, a link never replaces a file.
        match fs::hard_link(&draft, &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(Error::conflict("another program committed to the table at the same moment")
                    .with_fix("run it again"))
            }
            other => other.at(|| path.display()),
        }
    }

    /// What stays behind is invisible, and vacuum removes it.
    fn withdraw(&self) {
        for path in &self.linked {
            let _ = fs::remove_file(path);
            let _ = path.ancestors().skip(1).take_while(|it| *it != self.folder).try_for_each(fs::remove_dir);
        }
        let _ = fs::remove_dir(self.folder.join(log::LOG_FOLDER));
    }
}

fn logged(file: &DataFile) -> Result<&Add> {
    file.add.as_deref().ok_or_else(|| Error::internal("a managed table's file is not in its log"))
}

fn removal(add: &Add, now: i64, data_change: bool) -> Remove {
    Remove {
        path: add.path.clone(),
        data_change,
        deletion_timestamp: Some(now),
        extended_file_metadata: Some(true),
        partition_values: Some(add.partition_values.clone()),
        size: Some(add.size),
        deletion_vector: add.deletion_vector.clone(),
        ..Remove::default()
    }
}
