//! The folder's next state is built beside it from hard links, and the two are exchanged in one step.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use karez_core::{Context, Error, FileFormat, Result, TableSchema, Target};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use uuid::Uuid;

use super::{Entry, RECORD_FILE, Record, RecordedFile, State, is_hidden};
use crate::catalog::Warehouse;
use crate::change::{Change, Place};
use crate::disk::{self, Lock, Unsynced};
use crate::partition::{self, Values};
use crate::staging::Staging;
use crate::table::{DataFile, Table};

const SUCCESS_FILE: &str = "_SUCCESS";
const BASE_NAME: &str = "part";
const HISTORY_LENGTH: usize = 200;

pub fn publish(
    warehouse: &Warehouse,
    place: &Place,
    table: Option<&Table>,
    mut change: Change,
    staging: &Staging,
    unsynced: &mut Unsynced,
) -> Result<u64> {
    let state = table.and_then(super::state);
    let revived = match state {
        Some(state) => settle_exceptions(state, &mut change, table)?,
        None => BTreeSet::new(),
    };
    if let Some(table) = table {
        refuse_strangers(table, &change.remove)?;
    }
    // The entry goes first: it only ever gains columns or widens them, so it also fits the old files.
    let listed = matches!(place.target, Target::Table(_));
    if let Target::Table(name) = &place.target
        && (change.definition.is_some() || change.exceptions.is_some())
    {
        let old = state.and_then(|state| state.entry.as_ref());
        let entry = Entry {
            id: old.map_or_else(|| Uuid::new_v4().to_string(), |old| old.id.clone()),
            created: old.map_or(change.commit.time, |old| old.created),
            definition: change.definition(table)?.clone(),
            exceptions: change.exceptions.take().or(state.map(State::exceptions)).unwrap_or_default(),
        };
        unsynced.sync()?;
        disk::put_json(&warehouse.entry_path(name), &entry)?;
    }
    if listed && !change.touches_files() && change.checkpoints.is_none() {
        return Ok(table.map_or(0, Table::version));
    }

    let mut record = next_record(state, &change, table)?;
    if change.touches_files() {
        let next = staging.new_path()?;
        let mut folder = NextFolder { current: &place.folder, next: &next, unsynced, seen: HashSet::new() };
        folder.build(table, &change, &revived, staging, &mut record)?;
        folder.exchange()?;
    } else {
        unsynced.sync()?;
        disk::put_json(&place.folder.join(RECORD_FILE), &record)?;
    }
    Ok(change.commit.version)
}

/// Keeps the change away from folders that karez only reads. Returns the dropped partitions that it brings back.
fn settle_exceptions(state: &State, change: &mut Change, table: Option<&Table>) -> Result<BTreeSet<Values>> {
    let mut exceptions = change.exceptions.clone().unwrap_or_else(|| state.exceptions());
    let mut written: BTreeSet<Values> = change.add.iter().map(|file| file.partition.clone()).collect();
    written.extend(change.ensured_partitions.iter().cloned());
    let touched = |values: &Values| written.contains(values) || change.remove.iter().any(|it| it.partition == *values);
    if let Some((values, location)) = exceptions.located.iter().find(|(values, _)| touched(values)) {
        let spec = partition::spec(change.schema(table)?, values);
        return Err(Error::invalid(format!("partition {spec} has a location of its own, which karez only reads"))
            .with_fix(format!("load the folder {} itself, or drop the partition first", location.display())));
    }
    let revived: BTreeSet<Values> = exceptions.dropped.extract_if(.., |values| written.contains(values)).collect();
    if !revived.is_empty() {
        change.exceptions = Some(exceptions);
    }
    Ok(revived)
}

/// A slip in a folder's name must not cost the user their documents.
fn refuse_strangers(table: &Table, removed: &[DataFile]) -> Result<()> {
    let is_stranger = |file: &&DataFile| {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        let hive = name.split_once('_').is_some_and(|(task, _)| task.len() == 6 && task.parse::<u32>().is_ok());
        let sqoop = [".parquet", ".avro", ".orc"].iter().any(|ending| name.ends_with(ending));
        let numbered =
            name.rsplit_once("-m-").is_some_and(|(_, rest)| rest.get(..5).is_some_and(|it| it.parse::<u32>().is_ok()));
        !(name.starts_with("part-") || numbered || hive || (sqoop && name.len() > Uuid::nil().to_string().len()))
    };
    match (table.target(), removed.iter().find(is_stranger)) {
        (Target::Directory(_), Some(file)) => Err(Error::invalid(format!(
            "this would remove {}, which no import seems to have written",
            file.path.display()
        ))
        .with_fix("move it away, or choose another folder")),
        _ => Ok(()),
    }
}

fn next_record(state: Option<&State>, change: &Change, table: Option<&Table>) -> Result<Record> {
    let definition = change.definition(table)?.clone();
    let mut record = match state.and_then(|state| state.record.clone()) {
        Some(record) => Record { definition, ..record },
        None => Record {
            id: Uuid::new_v4().to_string(),
            created: change.commit.time,
            definition,
            formats: Vec::new(),
            files: BTreeMap::new(),
            checkpoints: Vec::new(),
            history: Vec::new(),
        },
    };
    if let Some(checkpoints) = &change.checkpoints {
        record.checkpoints = checkpoints.clone().into_iter().collect();
    }
    record.history.push(change.commit.clone());
    record.history.drain(..record.history.len().saturating_sub(HISTORY_LENGTH));
    Ok(record)
}

struct NextFolder<'a> {
    current: &'a Path,
    next: &'a Path,
    unsynced: &'a mut Unsynced,
    /// The inodes that were carried over or left behind on purpose.
    seen: HashSet<u64>,
}

impl NextFolder<'_> {
    fn build(
        &mut self,
        table: Option<&Table>,
        change: &Change,
        revived: &BTreeSet<Values>,
        staging: &Staging,
        record: &mut Record,
    ) -> Result<()> {
        let (schema, current) = (change.schema(table)?, self.current);
        let folder_of = |values: &Values| partition_folder(table, schema, current, values);
        let mut left: HashSet<PathBuf> = change.remove.iter().map(|file| file.path.clone()).collect();
        left.extend([RECORD_FILE, SUCCESS_FILE].map(|name| current.join(name)));
        // Hadoop's checksum of a removed file would condemn its successor of the same name.
        let checksum =
            |path: &PathBuf| path.with_file_name(format!(".{}.crc", path.file_name().unwrap_or_default().display()));
        left.extend(left.iter().map(checksum).collect::<Vec<_>>());
        let overwritten = revived.iter().filter(|_| change.overwrites);
        let old_folder_of =
            |values: &Values| partition_folder(table, table.map_or(schema, Table::schema), current, values);
        left.extend(
            change.dropped_partitions.iter().chain(overwritten).map(|values| current.join(old_folder_of(values))),
        );
        self.carry_over(current, Some(self.next), &left)?;
        record.files.retain(|name, _| self.next.join(name).exists());

        let format = record.definition.options.format.clone().unwrap_or(FileFormat::PARQUET);
        let format_number = record.formats.iter().position(|known| *known == format).unwrap_or(record.formats.len());
        if format_number == record.formats.len() {
            record.formats.push(format.clone());
        }
        let prefix = format!("{}-m-", record.definition.options.base_name.as_deref().unwrap_or(BASE_NAME));
        let (mut numbers, columns) = (BTreeMap::new(), schema.data_columns().fields().len());
        for file in &change.add {
            let folder = folder_of(&file.partition);
            let number = match numbers.get(&folder) {
                Some(last) => last + 1,
                None => first_free_number(&self.next.join(&folder), &prefix)?,
            };
            let name = folder.join(format!("{prefix}{number:05}{}", format.extension()));
            let staged = staging.path(&file.name);
            if let Some(modified) = file.modified {
                File::open(&staged)
                    .and_then(|file| file.set_modified(modified.try_into().map_err(std::io::Error::other)?))
                    .at(|| staged.display())?;
            }
            self.unsynced.add(&staged);
            self.unsynced.link(&staged, &self.next.join(&name))?;
            record
                .files
                .insert(name, RecordedFile { bytes: file.bytes, rows: file.rows, columns, format: format_number });
            numbers.insert(folder, number);
        }
        for values in &change.ensured_partitions {
            self.unsynced.create_folder(&self.next.join(folder_of(values)))?;
        }
        for values in &change.dropped_partitions {
            let folder = self.next.join(old_folder_of(values));
            let mut upper_levels = folder.ancestors().skip(1).take(values.len().saturating_sub(1));
            let _ = upper_levels.try_for_each(|level| fs::remove_dir(level).map(|()| self.unsynced.forget(level)));
        }

        let record_path = self.next.join(RECORD_FILE);
        self.unsynced.create_folder(disk::parent(&record_path))?;
        self.unsynced.add(disk::parent(&record_path));
        self.unsynced.write(&record_path, &disk::to_json(record)?)?;
        self.unsynced.write(&self.next.join(SUCCESS_FILE), b"")
    }

    /// Links all but what is `left` into `to`. Without `to`, it only notes what it sees.
    fn carry_over(&mut self, from: &Path, to: Option<&Path>, left: &HashSet<PathBuf>) -> Result<()> {
        let Some(entries) = disk::optional(fs::read_dir(from), from)? else { return Ok(()) };
        if let Some(to) = to {
            let like = fs::metadata(from).at(|| from.display())?;
            fs::create_dir(to).and_then(|()| fs::set_permissions(to, like.permissions())).at(|| to.display())?;
            // Only root can give a folder away, and only members can give it to a group.
            let _ = std::os::unix::fs::chown(to, Some(like.uid()), None);
            let _ = std::os::unix::fs::chown(to, None, Some(like.gid()));
            self.unsynced.add(to);
        }
        for entry in entries {
            let entry = entry.at(|| from.display())?;
            let (path, to) = (entry.path(), to.map(|to| to.join(entry.file_name())));
            let to = to.filter(|_| !left.contains(&path));
            if entry.file_type()?.is_dir() {
                self.carry_over(&path, to.as_deref(), left)?;
            } else {
                self.seen.insert(entry.ino());
                to.map(|to| disk::optional(fs::hard_link(&path, to), &path)).transpose()?;
            }
        }
        Ok(())
    }

    fn exchange(&mut self) -> Result<()> {
        self.unsynced.sync()?;
        // The next writer waits until the late files are in.
        let _lock = Lock::exclusive(self.next, self.unsynced)?;
        renameat_with(CWD, self.next, CWD, self.current, RenameFlags::EXCHANGE).map_err(|error| {
            Error::storage(format!("{} can't be exchanged for its next state: {error}", self.current.display()))
                .with_fix("use a folder that is not a mount point, on a file system such as ext4, XFS or Btrfs")
        })?;
        let synced = disk::sync(disk::parent(self.current));
        self.rescue_late_files(self.next, self.current).and(synced).map_err(disk::after_publishing)?;
        // A session keeps its staging folder, and has no use for the old state.
        let _ = fs::remove_dir_all(self.next);
        Ok(())
    }

    /// Other programs take no lock, and may have added files since the folder was listed.
    fn rescue_late_files(&self, old: &Path, new: &Path) -> Result<()> {
        for entry in fs::read_dir(old).at(|| old.display())? {
            let entry = entry.at(|| old.display())?;
            let (from, to) = (entry.path(), new.join(entry.file_name()));
            if is_hidden(&entry.file_name().to_string_lossy()) {
                continue;
            } else if entry.file_type()?.is_dir() {
                self.rescue_late_files(&from, &to)?;
            } else if !self.seen.contains(&entry.ino()) {
                let to = if to.exists() {
                    new.join(format!("late-{}-{}", entry.ino(), entry.file_name().display()))
                } else {
                    to
                };
                fs::create_dir_all(new).and_then(|()| fs::rename(&from, &to)).at(|| to.display())?;
                disk::sync(new)?;
            }
        }
        Ok(())
    }
}

/// Within the table's folder. An existing folder may spell its value in another way, such as `month=01`.
fn partition_folder(table: Option<&Table>, schema: &TableSchema, root: &Path, values: &Values) -> PathBuf {
    let existing = table.filter(|table| table.schema().partition_by == schema.partition_by).and_then(super::state);
    match existing.and_then(|state| state.partitions.get(values)?.path.strip_prefix(root).ok()) {
        Some(path) => path.to_owned(),
        None => partition::folder(schema, values).into(),
    }
}

fn first_free_number(folder: &Path, prefix: &str) -> Result<u64> {
    let number = |name: &String| name.strip_prefix(prefix)?.split('.').next()?.parse::<u64>().ok();
    Ok(disk::names(folder)?.iter().filter_map(number).max().map_or(0, |last| last + 1))
}
