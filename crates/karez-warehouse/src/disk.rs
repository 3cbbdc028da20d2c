//! Durable files and folder locks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use karez_core::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The version of every JSON file that karez stores.
const FORMAT_VERSION: u32 = 1;
const SYNC_STEP_BYTES: u64 = 4 << 20;
const PATHS_PER_SYNC_THREAD: usize = 16;
const MAX_SYNC_THREADS: usize = 16;

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at(|| path.display()),
    }
}

/// The sorted names in a folder; none if it is missing.
pub fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| {
        let name = entry.at(|| folder.display())?.file_name().into_string();
        name.map_err(|name| Error::invalid(format!("{}: the name {name:?} is not UTF-8", folder.display())))
    };
    let mut names =
        optional(fs::read_dir(folder), folder)?.into_iter().flatten().map(name).collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

pub fn modified(metadata: &fs::Metadata) -> jiff::Timestamp {
    metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    karez_format: u32,
    #[serde(flatten)]
    body: T,
}

pub fn to_json(body: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { karez_format: FORMAT_VERSION, body })?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = optional(fs::read(path), path)? else { return Ok(None) };
    let damaged = |error| Error::storage(format!("{} is damaged: {error}", path.display()));
    let Versioned { karez_format, body } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if karez_format > FORMAT_VERSION {
        return Err(
            Error::invalid(format!("{} was written by a newer karez", path.display())).with_fix("upgrade karez")
        );
    }
    serde_json::from_value(body).map(Some).map_err(damaged)
}

/// Replaces a small file, durably and in one step.
pub fn put_json(path: &Path, body: &impl Serialize) -> Result<()> {
    let draft = path.with_file_name(format!(".{}.draft", Uuid::new_v4().simple()));
    let mut unsynced = Unsynced::default();
    unsynced.create_folder(parent(path))?;
    let written = unsynced.write(&draft, &to_json(body)?).and_then(|()| unsynced.sync());
    let renamed = written.and_then(|()| fs::rename(&draft, path).at(|| path.display()));
    renamed.inspect_err(|_| _ = fs::remove_file(&draft))?;
    sync(parent(path))
}

/// Returns whether the file was there.
pub fn remove_durably(path: &Path) -> Result<bool> {
    let existed = optional(fs::remove_file(path), path)?.is_some();
    if existed { sync(parent(path)).map(|()| true) } else { Ok(false) }
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(|| path.display())
}

/// For what fails after the step that publishes a change. Running it again could double its rows.
pub fn after_publishing(error: Error) -> Error {
    Error::storage(format!("the change is published, but may not be safe on the disk: {}", error.message))
        .with_fix("check the disk, and look at `karez table history` before you run it again")
}

/// Files and folders that must reach the disk before a commit may name them.
#[derive(Default)]
pub struct Unsynced(BTreeSet<PathBuf>);

impl Unsynced {
    pub fn add(&mut self, path: &Path) {
        self.0.insert(path.to_owned());
    }

    pub fn forget(&mut self, path: &Path) {
        self.0.remove(path);
    }

    /// Whether the folder was created since the last sync.
    pub fn holds_new(&self, folder: &Path) -> bool {
        self.0.contains(parent(folder))
    }

    pub fn create_folder(&mut self, folder: &Path) -> Result<()> {
        match fs::create_dir(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound && !parent(folder).is_symlink() => {
                self.create_folder(parent(folder))?;
                fs::create_dir_all(folder)
            }
            other => other,
        }
        .at(|| folder.display())?;
        self.add(parent(folder));
        Ok(())
    }

    pub fn write(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        File::create_new(path).and_then(|mut file| file.write_all(bytes)).at(|| path.display())?;
        self.add(path);
        Ok(())
    }

    /// Gives a file a second name, creating the folder for it.
    pub fn link(&mut self, from: &Path, to: &Path) -> Result<()> {
        if !self.0.contains(parent(to)) {
            self.create_folder(parent(to))?;
            self.add(parent(to));
        }
        fs::hard_link(from, to).at(|| format!("linking {} to {}", from.display(), to.display()))
    }

    /// Many at once, as the file system then joins their waits.
    pub fn sync(&mut self) -> Result<()> {
        let paths: Vec<PathBuf> = std::mem::take(&mut self.0).into_iter().collect();
        let sync_each = |paths: &[PathBuf]| paths.iter().try_for_each(|path| sync(path));
        let mut shares = paths.chunks(paths.len().div_ceil(MAX_SYNC_THREADS).max(PATHS_PER_SYNC_THREAD));
        let own = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let threads: Vec<_> = shares.map(|share| scope.spawn(move || sync_each(share))).collect();
            sync_each(own)?;
            threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| Error::internal("fsync panicked"))?)
        })
    }
}

/// A new file that is synced in the background as it grows, so that the commit has little left to wait for.
pub struct Sink {
    file: File,
    written: u64,
    synced: u64,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Sink {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { file: File::create_new(path).at(|| path.display())?, written: 0, synced: 0, syncing: None })
    }

    /// Returns the file's length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.end_sync().map(|()| self.written)
    }

    /// The system reports a failed write only once, so the commit's own fsync would not see it.
    fn end_sync(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().map_err(|_| io::Error::other("fsync panicked"))?)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.written += written as u64;
        if self.written - self.synced >= SYNC_STEP_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.end_sync()?;
            let file = self.file.try_clone()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.synced = self.written;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A lock on a folder. The system releases it if the process dies.
pub struct Lock {
    _folder: File,
}

impl Lock {
    /// Waits for the folder, creating it if need be.
    pub fn exclusive(folder: &Path, unsynced: &mut Unsynced) -> Result<Self> {
        Self::wait(folder, unsynced, File::lock)
    }

    pub fn shared(folder: &Path, unsynced: &mut Unsynced) -> Result<Self> {
        Self::wait(folder, unsynced, File::lock_shared)
    }

    pub fn if_free(folder: &Path) -> Option<Self> {
        let file = File::open(folder).ok()?;
        file.try_lock().ok().map(|()| Self { _folder: file })
    }

    fn wait(folder: &Path, unsynced: &mut Unsynced, lock: fn(&File) -> io::Result<()>) -> Result<Self> {
        // The holder may remove or exchange the folder while we wait.
        loop {
            unsynced.create_folder(folder)?;
            let file = match File::open(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => continue,
                other => other.at(|| folder.display())?,
            };
            lock(&file).at(|| format!("locking {}", folder.display()))?;
            if identity(folder)? == Some(file.metadata()?.ino()) {
                return Ok(Self { _folder: file });
            }
        }
    }
}

pub fn identity(path: &Path) -> Result<Option<u64>> {
    Ok(optional(fs::metadata(path), path)?.map(|metadata| metadata.ino()))
}

/// The absolute path with links resolved, as far as it exists.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(Error::invalid("the folder's name is empty"));
    }
    if let Some((scheme, _)) = path.to_string_lossy().split_once("://") {
        return Err(Error::invalid(format!("{}: {scheme}:// storage is not supported", path.display()))
            .with_fix("name a folder on a local disk"));
    }
    let path = std::path::absolute(path).at(|| path.display())?;
    match (optional(path.canonicalize(), &path)?, path.parent(), path.file_name()) {
        (Some(resolved), ..) => Ok(resolved),
        (None, Some(parent), Some(name)) => Ok(resolve(parent)?.join(name)),
        _ => Err(Error::not_found(format!("{}: no such folder", path.display()))),
    }
}
