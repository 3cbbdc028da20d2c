//! A download's files, which threads write in turn and which appear only when all are complete.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use karez_core::{Context, Error, Result};
use tempfile::TempPath;

#[derive(Default)]
struct State {
    /// The file being written, by its number.
    open: Option<(usize, File)>,
    /// Hidden files, and the names that they are to get.
    hidden: Vec<(TempPath, PathBuf)>,
    bytes: u64,
    failure: Option<Error>,
}

pub struct Output<'a> {
    paths: &'a [PathBuf],
    header: Vec<u8>,
    turn: AtomicUsize,
    state: Mutex<State>,
    changed: Condvar,
}

impl<'a> Output<'a> {
    pub fn new(paths: &'a [PathBuf], header: Vec<u8>) -> Self {
        Self { paths, header, turn: AtomicUsize::new(0), state: Mutex::default(), changed: Condvar::new() }
    }

    /// A pipe or a device, which is written in place.
    pub fn is_stream(path: &Path) -> bool {
        path == Path::new("/dev/stdout") || path.metadata().is_ok_and(|facts| !facts.is_file() && !facts.is_dir())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_turn(&self, turn: usize) -> bool {
        self.turn.load(Relaxed) == turn
    }

    /// Waits for `turn`, and empties `text` into the file.
    pub fn write(&self, turn: usize, file: usize, text: &mut Vec<u8>) -> Result<()> {
        let waited = self.changed.wait_while(self.state(), |state| !self.is_turn(turn) && state.failure.is_none());
        let state = &mut *waited.unwrap_or_else(PoisonError::into_inner);
        state.failure.clone().map_or(Ok(()), Err)?;
        let path = &self.paths[file];
        let open = match state.open.take() {
            Some((number, open)) if number == file => open,
            _ => self.create(path, state).at(|| path.display())?,
        };
        state.open.insert((file, open)).1.write_all(text).at(|| path.display())?;
        state.bytes += text.len() as u64;
        text.clear();
        Ok(())
    }

    pub fn end_turn(&self) {
        let _state = self.state();
        self.turn.fetch_add(1, Relaxed);
        self.changed.notify_all();
    }

    pub fn fail(&self, error: Error) {
        self.state().failure.get_or_insert(error);
        self.changed.notify_all();
    }

    /// Gives the number of bytes.
    pub fn publish(self) -> Result<u64> {
        let state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        state.failure.map_or(Ok(()), Err)?;
        for (hidden, path) in state.hidden {
            hidden.persist(&path).map_err(|failure| failure.error).at(|| path.display())?;
        }
        Ok(state.bytes)
    }

    fn create(&self, path: &Path, state: &mut State) -> Result<File> {
        let mut file = if path == Path::new("/dev/stdout") {
            std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?.into()
        } else if Self::is_stream(path) {
            OpenOptions::new().write(true).open(path)?
        } else if path.is_dir() {
            return Err(Error::invalid("this is a folder").with_fix("name a file"));
        } else {
            // A link keeps pointing at the file, and the file keeps its permissions.
            let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |facts| facts.permissions());
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let (file, hidden) =
                tempfile::Builder::new().prefix(".tunnel-").permissions(permissions).tempfile_in(folder)?.into_parts();
            state.hidden.push((hidden, path));
            file
        };
        file.write_all(&self.header)?;
        Ok(file)
    }
}
