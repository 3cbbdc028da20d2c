//! `karez init`, and the search for the warehouse that a command works on.

use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use karez_core::{Context as _, Error, Result};
use karez_scheduler::time::parse_zone;
use karez_scheduler::{PROJECT_FILE, find_project, project_warehouse};
use serde_json::json;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Init {
    /// The project's folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The zone of schedules and business dates [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<()> {
        let zone = match self.timezone {
            Some(zone) => parse_zone(&zone).map(|_| zone)?,
            None => TimeZone::system().iana_name().unwrap_or("UTC").to_owned(),
        };
        let file = std::path::absolute(self.folder.join(PROJECT_FILE))?;
        if file.exists() {
            return Err(Error::invalid(format!("{} already exists", file.display()))
                .with_fix("edit it, or name another folder"));
        }
        let named = context.named_warehouse.as_deref().map(std::path::absolute).transpose()?;
        let setting = named.as_deref().unwrap_or(Path::new("warehouse"));
        let warehouse = karez_warehouse::Warehouse::open(self.folder.join(setting))?;
        for folder in [&self.folder, warehouse.root()] {
            fs::create_dir_all(folder).at(|| folder.display())?;
        }
        let text = format!("timezone: {}\nwarehouse: {}\n", json!(zone), json!(setting.to_string_lossy()));
        fs::write(&file, text).at(|| file.display())?;
        let is_default = offer_as_default(warehouse.root())?;

        let result = json!({"project": file, "warehouse": warehouse.root(), "timezone": zone, "default": is_default});
        context.console.result(&result, || {
            let reach =
                if is_default { "your default from any folder" } else { "used by commands run in this project" };
            format!(
                "Wrote {} (time zone {zone}).\nThe warehouse is {}, {reach}.",
                file.display(),
                warehouse.root().display()
            )
        });
        Ok(())
    }
}

/// That of the nearest project, else the user's default.
pub fn find_warehouse() -> Result<PathBuf> {
    if let Some(file) = find_project(&std::env::current_dir().at(|| "the current folder")?) {
        return project_warehouse(&file);
    }
    let (pointer, fallback) = default_paths()?;
    match fs::read(&pointer) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(fallback),
        read => {
            let path =
                PathBuf::from(std::ffi::OsString::from_vec(read.at(|| pointer.display())?.trim_ascii_end().to_vec()));
            // Starting an empty one in its place would look like lost tables.
            path.is_dir().then(|| path.clone()).ok_or_else(|| {
                Error::not_found(format!("your default warehouse {} is gone", path.display()))
                    .with_fix(format!("name one with --warehouse, or correct or delete {}", pointer.display()))
            })
        }
    }
}

/// The file that names the default warehouse, and the folder that serves without it.
fn default_paths() -> Result<(PathBuf, PathBuf)> {
    let (config, data) = dirs::config_dir().zip(dirs::data_dir()).ok_or_else(|| {
        Error::invalid("you have no home folder for a default warehouse").with_fix("name one with --warehouse")
    })?;
    Ok((config.join("karez/default-warehouse"), data.join("karez/warehouse")))
}

/// A default that is in use never changes, as cron jobs may depend on it.
fn offer_as_default(warehouse: &Path) -> Result<bool> {
    let (pointer, fallback) = default_paths()?;
    if pointer.exists() || fallback.exists() {
        return Ok(false);
    }
    fs::create_dir_all(pointer.parent().unwrap_or(&pointer)).at(|| pointer.display())?;
    fs::write(&pointer, [warehouse.as_os_str().as_bytes(), b"\n"].concat()).at(|| pointer.display())?;
    Ok(true)
}
