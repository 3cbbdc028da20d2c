//! What past commands did: a folder for each, with its state, its log and its discarded records.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::{Timestamp, ZonedDateTime};
use karez_core::{Context, Error, Result};
use karez_formats::text::BadRecord;
use serde::{Deserialize, Serialize};

use super::options::Options;
use super::upload::Plan;

const FORMAT: u32 = 1;
const STATE_FILE: &str = "session.json";
const LOG_FILE: &str = "log.txt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Success,
    /// Succeeded, with records discarded.
    Bad,
    Failed,
    Resume,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub id: String,
    pub status: Status,
    pub command: String,
    pub started: Timestamp,
    /// Of an upload that can be resumed.
    pub plan: Option<Plan>,
}

/// The place and cause of a discarded record.
#[derive(Serialize, Deserialize)]
pub struct Discard {
    pub file: PathBuf,
    pub line: u64,
    pub error: String,
    pub record: String,
}

pub struct Entry {
    folder: PathBuf,
    pub state: State,
    /// Held by the command at work, which tells a running one from a killed one.
    lock: File,
}

pub struct History {
    folder: PathBuf,
    /// Where entries are linked that `-sd` puts elsewhere, so that later commands find them.
    index: Option<PathBuf>,
}

impl History {
    pub fn new(options: &Options) -> Result<Self> {
        let usual = dirs::data_dir().map(|data| data.join("karez").join("tunnel"));
        match (options.text("sd"), usual) {
            (Some(named), index) => Ok(Self { folder: std::path::absolute(named)?.join("sessions"), index }),
            (None, Some(folder)) => Ok(Self { folder, index: None }),
            (None, None) => {
                Err(Error::invalid("there is no home folder for the history").with_fix("name one with -sd"))
            }
        }
    }

    pub fn begin(&self, command: String) -> Result<Entry> {
        let now = ZonedDateTime::now();
        let id =
            format!("{}{:06}{:07}", now.strftime("%Y%m%d%H%M%S"), now.subsec_nanosecond() / 1000, std::process::id());
        let folder = self.folder.join(&id);
        fs::create_dir_all(&folder)
            .at(|| folder.display())
            .map_err(|error| error.with_fix("keep the history elsewhere with -sd"))?;
        if let Some(index) = &self.index {
            // Often -sd is given because the home folder can't be written.
            let _ = fs::create_dir_all(index).and_then(|()| std::os::unix::fs::symlink(&folder, index.join(&id)));
        }
        let state =
            State { format: FORMAT, id, status: Status::Running, command, started: now.timestamp(), plan: None };
        let entry = Entry { lock: File::open(&folder)?, folder, state };
        entry.lock.lock()?;
        entry.save()?;
        entry.log(&entry.state.command);
        Ok(entry)
    }

    /// Newest first.
    pub fn entries(&self) -> Result<impl Iterator<Item = Entry>> {
        let listed =
            if self.folder.exists() { fs::read_dir(&self.folder)?.collect::<Result<Vec<_>, _>>()? } else { Vec::new() };
        let mut folders: Vec<PathBuf> = listed.iter().map(fs::DirEntry::path).collect();
        folders.sort_by_cached_key(|folder| std::cmp::Reverse(Entry::open(folder).map(|entry| entry.state.started)));
        Ok(folders.into_iter().filter_map(|folder| Entry::open(&folder)))
    }

    /// The entry with this id, or else the newest that `fits`.
    pub fn find(&self, id: Option<&String>, what: &str, fits: impl Fn(&State) -> bool) -> Result<Entry> {
        let found = self.entries()?.find(|entry| id.map_or_else(|| fits(&entry.state), |id| entry.state.id == *id));
        found.ok_or_else(|| {
            Error::not_found(format!("the history has no {}", id.map_or(what, String::as_str)))
                .with_fix("see `tunnel show history`")
        })
    }

    /// Counts what it deleted.
    pub fn purge(&self, days: u32) -> Result<usize> {
        let is_old =
            |state: &State| state.started.duration_until(Timestamp::now()).as_secs() >= i64::from(days) * 86_400;
        let mut count = 0;
        for entry in self.entries()?.filter(|entry| is_old(&entry.state) && entry.state.status != Status::Running) {
            fs::remove_dir_all(fs::canonicalize(&entry.folder)?)?;
            let links = self.index.iter().map(|index| index.join(&entry.state.id)).chain([entry.folder.clone()]);
            links.filter(|link| link.is_symlink()).try_for_each(fs::remove_file)?;
            count += 1;
        }
        Ok(count)
    }
}

impl Entry {
    /// None for anything that is not an entry in this format.
    fn open(folder: &Path) -> Option<Self> {
        let mut state: State = serde_json::from_slice(&fs::read(folder.join(STATE_FILE)).ok()?).ok()?;
        if state.status == Status::Running && File::open(folder).ok()?.try_lock_shared().is_ok() {
            state.status = if state.plan.is_some() { Status::Resume } else { Status::Failed };
        }
        (state.format == FORMAT).then_some(Self { lock: File::open(folder).ok()?, folder: folder.to_owned(), state })
    }

    pub fn take_over(&mut self) -> Result<()> {
        self.lock.try_lock().map_err(|_| Error::conflict(format!("{} is still running", self.state.id)))?;
        self.end(Status::Running, "resumed")
    }

    pub fn save(&self) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(&self.state)?)?;
        file.persist(self.folder.join(STATE_FILE)).map(drop).map_err(|failure| failure.error.into())
    }

    pub fn end(&mut self, status: Status, message: impl std::fmt::Display) -> Result<()> {
        self.log(message);
        self.state.status = status;
        self.save()
    }

    /// A log that can't be written doesn't stop the work.
    pub fn log(&self, message: impl std::fmt::Display) {
        let line = format!("{} {message}\n", ZonedDateTime::now().strftime("%F %T"));
        let _ = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.folder.join(LOG_FILE))
            .and_then(|mut log| log.write_all(line.as_bytes()));
    }

    pub fn read_log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join(LOG_FILE))?)
    }

    /// `bad_N` holds a block's bad records byte for byte, to be mended and loaded; `bad_N.json` says where each stood.
    pub fn keep_discards(&self, block: u32, bad: &[(PathBuf, BadRecord)], record_delimiter: &str) -> Result<()> {
        let describe = |(file, bad): &(PathBuf, BadRecord)| Discard {
            file: file.clone(),
            line: bad.line,
            error: bad.error.message.clone(),
            record: String::from_utf8_lossy(&bad.text).into(),
        };
        let records: Vec<&[u8]> =
            bad.iter().flat_map(|(_, bad)| [&bad.text[..], record_delimiter.as_bytes()]).collect();
        let places = serde_json::to_vec(&bad.iter().map(describe).collect::<Vec<_>>())?;
        for (name, bytes) in [(format!("bad_{block}"), records.concat()), (format!("bad_{block}.json"), places)] {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&bytes).and_then(|()| file.as_file().sync_all())?;
            file.persist(self.folder.join(name)).map_err(|failure| failure.error)?;
        }
        Ok(())
    }

    /// Those of the blocks that `wanted` accepts, in file order.
    pub fn discards(&self, wanted: impl Fn(u32) -> bool) -> Result<Vec<Discard>> {
        let block_of = |name: &str| name.strip_prefix("bad_")?.strip_suffix(".json")?.parse::<u32>().ok();
        let mut all = Vec::new();
        for file in fs::read_dir(&self.folder)? {
            let file = file?;
            if block_of(&file.file_name().to_string_lossy()).is_some_and(&wanted) {
                all.extend(serde_json::from_slice::<Vec<Discard>>(&fs::read(file.path())?)?);
            }
        }
        all.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        Ok(all)
    }
}
