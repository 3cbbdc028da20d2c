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

/// The settings that hold whatever faults the file's workflows have.
#[derive(Default, Deserialize)]
struct Head {
    timezone: Option<String>,
    warehouse: Option<PathBuf>,
}

fn head(file: &Path) -> Result<Head> {
    let text = std::fs::read_to_string(file).at(|| file.display())?;
    let head: Option<Head> = serde_saphyr::from_str(&text).map_err(Error::invalid).at(|| file.display())?;
    Ok(head.unwrap_or_default())
}

pub fn project_zone(file: &Path) -> Result<Option<TimeZone>> {
    head(file)?.timezone.map(|zone| parse_zone(&zone).at(|| file.display())).transpose()
}

/// The file's `warehouse`, which is relative to it.
pub fn project_warehouse(file: &Path) -> Result<PathBuf> {
    Ok(file.with_file_name("").join(head(file)?.warehouse.unwrap_or_else(|| "warehouse".into())))
}
