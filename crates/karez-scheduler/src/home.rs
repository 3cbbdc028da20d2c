//! The project's `.karez` folder, and the locks by which processes know of each other.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use karez_core::{Context, Error, Result};

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// Shows that this process is alive, for as long as it is held.
pub struct Presence {
    pub name: String,
    path: PathBuf,
    _locks: Vec<File>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether some process holds an exclusive lock on the file.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Home {
    pub fn open(project: &Path) -> Result<Self> {
        let home = Self(project.join(".karez"));
        if !home.run_folder().is_dir() {
            // Logs and history may quote data.
            let mut private = fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(private.recursive(true), 0o700);
            private.create(home.run_folder()).at(|| home.0.display())?;
            fs::write(home.0.join(".gitignore"), "*\n").at(|| home.0.display())?;
        }
        Ok(home)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Holds what matters only while something runs.
    pub fn run_folder(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn log(&self, attempt: i64) -> PathBuf {
        self.0.join(format!("logs/{}/{attempt}.log", attempt / 1000))
    }

    pub fn appear(&self) -> Result<Presence> {
        let name = format!("{}-{}", std::process::id(), uuid::Uuid::new_v4().simple());
        let path = self.presence(&name);
        let lock = File::create(&path).and_then(|file| file.lock().map(|()| file)).at(|| path.display())?;
        Ok(Presence { name, path, _locks: vec![lock] })
    }

    /// As [`Self::appear`], for the one process that may follow the schedules.
    pub fn appear_as_server(&self) -> Result<Presence> {
        let path = self.path("server.lock");
        let lock = File::create(&path).at(|| path.display())?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let folder = self.0.parent().unwrap_or(&self.0).display();
                Err(Error::conflict(format!("another scheduler is running the project in {folder}"))
                    .with_fix("stop it first; `karez status` shows its process id"))
            }
            Err(TryLockError::Error(error)) => Err(error).at(|| path.display()),
            Ok(()) => {
                let mut presence = self.appear()?;
                presence._locks.push(lock);
                Ok(presence)
            }
        }
    }

    pub fn is_present(&self, name: &str) -> bool {
        is_locked(&self.presence(name))
    }

    fn presence(&self, name: &str) -> PathBuf {
        self.run_folder().join(format!("{name}.alive"))
    }
}
