//! Directory tables: plain files in Hive's layout, and a record of how karez wrote them.

mod publish;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use karez_core::{Compression, Context, Error, FileFormat, Layout, Result, Target};
pub use publish::publish;
use serde::{Deserialize, Serialize};

use crate::change::{Checkpoints, Commit};
use crate::partition::{self, Values};
use crate::table::{DataFile, Definition, Kind, Snapshot, Table};
use crate::{delta, disk};

pub const RECORD_FOLDER: &str = "_karez";
const RECORD_FILE: &str = "_karez/record.json";

/// A directory table in the catalog.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub created: Timestamp,
    pub definition: Definition,
    pub exceptions: Exceptions,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exceptions {
    /// Dropped from an external table, which leaves their files.
    pub dropped: BTreeSet<Values>,
    /// These lie in folders of their own, which karez only reads.
    pub located: Vec<(Values, PathBuf)>,
}

/// Lies in the folder, and so changes in the same step as the files.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: String,
    created: Timestamp,
    /// As of the last load.
    definition: Definition,
    formats: Vec<FileFormat>,
    /// By path within the folder.
    files: BTreeMap<PathBuf, RecordedFile>,
    checkpoints: Vec<(Values, serde_json::Value)>,
    /// Oldest first.
    history: Vec<Commit>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct RecordedFile {
    bytes: u64,
    rows: u64,
    columns: usize,
    format: usize,
}

pub struct PartitionFolder {
    pub path: PathBuf,
    pub modified: Timestamp,
}

pub struct State {
    record: Option<Record>,
    pub entry: Option<Entry>,
    pub partitions: BTreeMap<Values, PartitionFolder>,
}

impl State {
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Commit> {
        self.record.iter().flat_map(|record| &record.history)
    }

    pub fn checkpoints(&self) -> Checkpoints {
        self.record.iter().flat_map(|record| record.checkpoints.clone()).collect()
    }

    pub fn has_record(&self) -> bool {
        self.record.is_some()
    }

    pub fn exceptions(&self) -> Exceptions {
        self.entry.as_ref().map(|entry| entry.exceptions.clone()).unwrap_or_default()
    }
}

pub fn state(table: &Table) -> Option<&State> {
    match &table.0.kind {
        Kind::Directory(state) => Some(state),
        Kind::Managed(_) => None,
    }
}

pub fn has_record(folder: &Path) -> bool {
    folder.join(RECORD_FILE).exists()
}

/// Where a folder's definition comes from.
#[derive(Clone, Copy)]
pub enum DefinedBy<'a> {
    Record,
    Entry(&'a Entry),
    Caller(&'a Definition),
}

/// None only if the definition was to come from a record, and there is none.
pub fn open(target: &Target, folder: &Path, defined_by: DefinedBy) -> Result<Option<Table>> {
    // A load may exchange the folder under the listing.
    loop {
        let identity = disk::identity(folder)?;
        let table = list(target, folder, defined_by);
        if disk::identity(folder)? == identity {
            return table;
        }
    }
}

fn list(target: &Target, folder: &Path, defined_by: DefinedBy) -> Result<Option<Table>> {
    if folder.is_file() {
        return Err(Error::invalid(format!("{} is a file", folder.display())).with_fix("name a folder"));
    }
    refuse_managed(folder)?;
    let record: Option<Record> = disk::read_json(&folder.join(RECORD_FILE))?;
    let (definition, entry) = match (defined_by, &record) {
        (DefinedBy::Entry(entry), _) => (&entry.definition, Some(entry)),
        (DefinedBy::Caller(definition), _) => (definition, None),
        (DefinedBy::Record, Some(record)) => (&record.definition, None),
        (DefinedBy::Record, None) => return Ok(None),
    };
    let exceptions = entry.map(|entry| entry.exceptions.clone()).unwrap_or_default();
    let mut walk = Walk {
        definition,
        format: Arc::new(definition.options.format.clone().unwrap_or(FileFormat::PARQUET)),
        descends: entry.is_some(),
        dropped: &exceptions.dropped,
        recorded: BTreeMap::new(),
        files: Vec::new(),
        partitions: BTreeMap::new(),
    };
    walk.visit(folder, &Values::new())?;
    for (values, location) in &exceptions.located {
        walk.partitions.insert(values.clone(), PartitionFolder { path: location.clone(), modified: Timestamp::now() });
        walk.visit(location, values)?;
    }
    let Walk { files, partitions, .. } = walk;
    let origin = entry.map(|entry| (&entry.id, entry.created)).or(record.as_ref().map(|it| (&it.id, it.created)));
    let (id, created) = origin.map(|(id, created)| (id.clone(), created)).unwrap_or_default();
    let last = record.as_ref().and_then(|record| record.history.last());
    Ok(Some(Table::new(Snapshot {
        target: target.clone(),
        location: folder.to_owned(),
        id,
        version: last.map_or(0, |commit| commit.version),
        definition: definition.clone(),
        created,
        modified: files.iter().map(|file| file.modified).chain(last.map(|it| it.time)).fold(created, Ord::max),
        files,
        kind: Kind::Directory(Box::new(State { entry: entry.cloned(), record, partitions })),
    })))
}

pub fn refuse_managed(folder: &Path) -> Result<()> {
    if folder.join(delta::LOG_FOLDER).exists() {
        return Err(Error::invalid(format!("{} holds a Delta table, not plain files", folder.display()))
            .with_fix("name the table as DATABASE.TABLE, or choose another folder"));
    }
    Ok(())
}

/// Hadoop's rule, under which a partition column may still start with an underscore.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("._COPYING_")
}

struct Walk<'a> {
    definition: &'a Definition,
    format: Arc<FileFormat>,
    /// A catalog table also holds the files of folders below its partitions.
    descends: bool,
    dropped: &'a BTreeSet<Values>,
    recorded: BTreeMap<PathBuf, (RecordedFile, Arc<FileFormat>)>,
    files: Vec<DataFile>,
    partitions: BTreeMap<Values, PartitionFolder>,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Path, values: &Values) -> Result<()> {
        let names = disk::names(folder)?;
        if names.iter().any(|name| name == RECORD_FOLDER) {
            refuse_managed(folder)?;
            self.note_record(folder)?;
        } else if names.iter().any(|name| name == delta::LOG_FOLDER) {
            refuse_managed(folder)?;
        }
        let columns = self.definition.schema.partition_columns();
        for name in names.iter().filter(|name| !is_hidden(name)) {
            let path = folder.join(name);
            let Some(metadata) = disk::optional(fs::metadata(&path), &path)? else { continue };
            match (columns.get(values.len()), metadata.is_dir()) {
                (Some(column), true) => {
                    let Some(value) = partition::value_of_folder(column, name).at(|| path.display())? else { continue };
                    let values = [values.as_slice(), &[value]].concat();
                    if self.dropped.contains(&values) {
                        continue;
                    }
                    self.visit(&path, &values)?;
                    if values.len() == columns.len() {
                        self.partitions.insert(values, PartitionFolder { path, modified: disk::modified(&metadata) });
                    }
                }
                (None, true) if self.descends => self.visit(&path, values)?,
                (None, false) => self.note_file(path, name, &metadata, values),
                _ => {}
            }
        }
        Ok(())
    }

    /// A partition's folder may have been loaded by itself, and then has a record of its own.
    fn note_record(&mut self, folder: &Path) -> Result<()> {
        let Some(record) = disk::read_json::<Record>(&folder.join(RECORD_FILE))? else { return Ok(()) };
        let for_reading = |mut format: FileFormat| {
            if let Layout::Text(text) = &mut format.layout {
                // The table may have gained columns since.
                text.allow_ragged_records = true;
                text.bad_values_are_null = self.format.as_text().is_some_and(|own| own.bad_values_are_null);
            }
            Arc::new(format)
        };
        let formats: Vec<_> = record.formats.into_iter().map(for_reading).collect();
        for (name, file) in record.files {
            self.recorded
                .extend(formats.get(file.format).map(|format| (folder.join(name), (file, Arc::clone(format)))));
        }
        Ok(())
    }

    fn note_file(&mut self, path: PathBuf, name: &str, metadata: &fs::Metadata, values: &Values) {
        let recorded = self.recorded.get(&path).filter(|(file, _)| file.bytes == metadata.len());
        let format = match (recorded, &self.format.layout) {
            (Some((_, format)), _) => Arc::clone(format),
            (None, Layout::Text(_)) => {
                Arc::new(FileFormat { compression: Compression::of_file(name), ..(*self.format).clone() })
            }
            (None, _) => Arc::clone(&self.format),
        };
        self.files.push(DataFile {
            stored_rows: recorded.map(|(file, _)| file.rows).or((metadata.len() == 0).then_some(0)),
            path,
            bytes: metadata.len(),
            partition: values.clone(),
            format,
            modified: disk::modified(metadata),
            stored_columns: recorded.map(|(file, _)| file.columns),
            add: None,
        });
    }
}
