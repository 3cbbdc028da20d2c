//! Finds the project file, and reads the little of it that every command needs.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use karez_core::{Context, Error, Result};
use serde::Deserialize;

use crate::time::parse_zone;

pub const PROJECT_FILE: &str = "karez.yaml";

/// The project file in `folder`, or in the nearest folder above it.
pub fn find_project(folder: &Path) -> Option<PathBuf> {
    folder.ancestors().map(|folder| folder.join(PROJECT_FILE)).find(|file| file.is_file())
}

/// The file's `timezone`, whatever faults its workflows have.
pub fn project_zone(file: &Path) -> Result<Option<TimeZone>> {
    #[derive(Deserialize)]
    struct Head {
        timezone: Option<String>,
    }
    let text = std::fs::read_to_string(file).at(|| file.display())?;
    let head: Option<Head> = serde_saphyr::from_str(&text).map_err(Error::invalid).at(|| file.display())?;
    head.and_then(|head| head.timezone).map(|zone| parse_zone(&zone).at(|| file.display())).transpose()
}
