//! The files of `_delta_log`. Delta's own "checkpoints" are called summaries here, as a checkpoint is a load's.

use std::fs;
use std::path::{Path, PathBuf};

use deltalake_core::kernel::Action;
use jiff::Timestamp;
use karez_core::{Context, Error, Result};
use serde::Deserialize;

use crate::change::Commit;
use crate::disk;
use crate::table::Table;

pub const LOG_FOLDER: &str = "_delta_log";
const VERSION_DIGITS: usize = 20;

pub fn commit_path(table: &Path, version: u64) -> PathBuf {
    table.join(format!("{LOG_FOLDER}/{version:020}.json"))
}

pub fn committed(table: &Path, version: u64) -> Result<Option<Timestamp>> {
    let path = commit_path(table, version);
    Ok(disk::optional(fs::metadata(&path), &path)?.as_ref().map(disk::modified))
}

/// The numbered files of a log, in order.
pub struct Listing(pub Vec<(u64, String)>);

impl Listing {
    pub fn read(table: &Path) -> Result<Self> {
        let numbered = |name: String| Some((name.get(..VERSION_DIGITS)?.parse().ok()?, name));
        Ok(Self(disk::names(&table.join(LOG_FOLDER))?.into_iter().filter_map(numbered).collect()))
    }

    fn versions(&self, kind: fn(&str) -> bool) -> impl DoubleEndedIterator<Item = u64> {
        self.0.iter().filter(move |(_, name)| kind(&name[VERSION_DIGITS..])).map(|(version, _)| *version)
    }

    pub fn commits(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.versions(|ending| ending == ".json")
    }

    fn summaries(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.versions(|ending| {
            ending.starts_with(".checkpoint.") && (ending.ends_with(".parquet") || ending.ends_with(".json"))
        })
    }

    pub fn newest(&self) -> Option<u64> {
        self.commits().next_back()
    }

    pub fn oldest_readable(&self) -> u64 {
        if self.commits().next() == Some(0) { 0 } else { self.summaries().next().unwrap_or(0) }
    }

    pub fn summary_at_or_before(&self, version: u64) -> Option<u64> {
        self.summaries().rfind(|summary| *summary <= version)
    }
}

fn lines(table: &Path, version: u64) -> Result<(String, impl Fn(serde_json::Error) -> Error)> {
    let path = commit_path(table, version);
    let text = fs::read_to_string(&path).at(|| path.display())?;
    if text.trim().is_empty() {
        return Err(Error::storage(format!("{} is empty", path.display())));
    }
    Ok((text, move |error| Error::storage(format!("{} is damaged: {error}", path.display()))))
}

pub fn read_commit(table: &Path, version: u64) -> Result<Vec<Action>> {
    let (text, damaged) = lines(table, version)?;
    // Writers may put anything into commitInfo, and no state depends on it.
    let stateful = |line: &&str| !line.trim().is_empty() && !line.starts_with(r#"{"commitInfo""#);
    text.lines().filter(stateful).map(|line| serde_json::from_str(line).map_err(&damaged)).collect()
}

pub fn history(table: &Table) -> impl Iterator<Item = Result<Commit>> {
    let entry = |version| match committed(table.location(), version) {
        Ok(time) => time.map(|time| describe(table.location(), version, time)),
        Err(error) => Some(Err(error)),
    };
    (0..=table.version()).rev().map_while(entry)
}

fn describe(table: &Path, version: u64, written: Timestamp) -> Result<Commit> {
    #[derive(Deserialize)]
    struct Line {
        #[serde(rename = "commitInfo")]
        info: Option<Info>,
    }
    #[derive(Default, Deserialize)]
    struct Info {
        timestamp: Option<i64>,
        operation: Option<String>,
        karez: Option<Commit>,
    }
    let (text, damaged) = lines(table, version)?;
    let mut infos = serde_json::Deserializer::from_str(&text).into_iter::<Line>();
    let info = infos.find_map(|line| line.map(|line| line.info).transpose()).transpose().map_err(damaged)?;
    let Info { timestamp, operation, karez } = info.unwrap_or_default();
    Ok(karez.unwrap_or_else(|| Commit {
        version,
        time: timestamp.map_or(written, super::time),
        operation: operation.unwrap_or_default(),
        ..Commit::default()
    }))
}
