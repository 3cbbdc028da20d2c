//! Where files wait for their commit: a hidden folder on the table's disk, locked for as long as its owner lives.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jiff::{SignedDuration, Timestamp};
use karez_core::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use uuid::Uuid;

use crate::disk::{self, Lock, Unsynced};

pub const STAGING_FOLDER: &str = ".karez-staging";
const SESSION_PREFIX: &str = "session-";
const SESSION_IDLE_LIMIT: SignedDuration = SignedDuration::from_hours(48);

pub struct Staging {
    folder: PathBuf,
    /// A session's files outlive the process.
    is_session: bool,
    lock: OnceLock<Result<Lock>>,
}

impl Staging {
    /// Touches nothing until the first file.
    pub fn new(beside: &Path, session: Option<&str>) -> Self {
        let name = match session {
            Some(name) => format!("{SESSION_PREFIX}{}", utf8_percent_encode(name, NON_ALPHANUMERIC)),
            None => Uuid::new_v4().simple().to_string(),
        };
        Self { folder: beside.join(STAGING_FOLDER).join(name), is_session: session.is_some(), lock: OnceLock::new() }
    }

    pub fn is_session(&self) -> bool {
        self.is_session
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// A name that no other file has or will have.
    pub fn new_name(&self) -> Result<String> {
        self.lock.get_or_init(|| self.create()).as_ref().map_err(Clone::clone)?;
        Ok(Uuid::now_v7().simple().to_string())
    }

    pub fn new_path(&self) -> Result<PathBuf> {
        Ok(self.path(&self.new_name()?))
    }

    fn create(&self) -> Result<Lock> {
        let root = disk::parent(&self.folder);
        self.sweep();
        let mut unsynced = Unsynced::default();
        // These may be the table's own parents.
        unsynced.create_folder(disk::parent(root))?;
        unsynced.sync()?;
        let lock = loop {
            match Lock::shared(&self.folder, &mut unsynced) {
                // Another load, in ending, removed the empty root between our two steps.
                Err(error) if error.kind == karez_core::ErrorKind::NotFound && !root.is_symlink() => {}
                other => break other?,
            }
        };
        if self.is_session {
            unsynced.sync()?;
        }
        Ok(lock)
    }

    /// Removes what killed runs and forgotten sessions left.
    pub fn sweep(&self) {
        sweep(disk::parent(&self.folder), &self.folder);
    }

    /// What can't be removed now is swept later.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.folder);
        let _ = fs::remove_dir(disk::parent(&self.folder));
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_session && self.lock.get().is_some() {
            self.remove();
        }
    }
}

fn sweep(root: &Path, spared: &Path) {
    for name in disk::names(root).unwrap_or_default() {
        let folder = root.join(&name);
        let idle = || fs::metadata(&folder).is_ok_and(|it| disk::modified(&it) + SESSION_IDLE_LIMIT < Timestamp::now());
        if (!name.starts_with(SESSION_PREFIX) || idle())
            && folder != spared
            && let Some(_lock) = Lock::if_free(&folder)
        {
            let _ = fs::remove_dir_all(&folder);
        }
    }
}
