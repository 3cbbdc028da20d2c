//! Log summaries are read and written by `deltalake-core`, which knows all their forms.

use std::path::Path;
use std::sync::Arc;

use deltalake_core::checkpoints::create_checkpoint;
use deltalake_core::kernel::{Action, Transaction};
use deltalake_core::{DeltaResult, DeltaTable, DeltaTableBuilder};
use karez_core::{Context, Error, Result};
use url::Url;

use super::APPLICATION;
use super::log::{LOG_FOLDER, Listing, commit_path};
use crate::disk::{self, Unsynced};
use crate::staging::Staging;

/// The actions that make up the table at a version that has a summary.
pub fn read_summary(folder: &Path, version: u64) -> Result<Vec<Action>> {
    with_table(folder, version, async |table| {
        let state = table.snapshot()?;
        #[expect(deprecated, reason = "removing a file takes its whole action")]
        let mut actions: Vec<Action> = state.log_data().iter().map(|file| file.add_action().into()).collect();
        actions.extend([state.metadata().clone().into(), state.protocol().clone().into()]);
        let number = state.transaction_version(table.log_store().as_ref(), APPLICATION).await?;
        actions.extend(number.map(|number| Transaction::new(APPLICATION, number).into()));
        Ok(actions)
    })
}

/// The library never syncs, and a torn summary would break every reader. So it works on a copy of the log's end.
pub fn write_summary(folder: &Path, version: u64, staging: &Staging) -> Result<()> {
    let (log, copy) = (folder.join(LOG_FOLDER), staging.new_path()?);
    let listing = Listing::read(folder)?;
    let since = listing.summary_at_or_before(version).unwrap_or(0);
    let mut unsynced = Unsynced::default();
    for (_, name) in listing.0.iter().filter(|(numbered, _)| (since..=version).contains(numbered)) {
        unsynced.link(&log.join(name), &copy.join(LOG_FOLDER).join(name))?;
    }
    with_table(&copy, version, async |table| create_checkpoint(&table, None).await)?;
    let summary = commit_path(&copy, version).with_extension("checkpoint.parquet");
    for written in [summary, copy.join(LOG_FOLDER).join("_last_checkpoint")] {
        disk::sync(&written)?;
        let published = log.join(written.file_name().unwrap_or_default());
        std::fs::rename(&written, &published).at(|| published.display())?;
        disk::sync(&log)?;
    }
    Ok(())
}

/// Runs on a thread of its own, as the caller may be inside another runtime.
fn with_table<T: Send>(
    folder: &Path,
    version: u64,
    work: impl AsyncFnOnce(DeltaTable) -> DeltaResult<T> + Send,
) -> Result<T> {
    // Rooted at the table, so that no character of its path has to survive a URL.
    let store = Arc::new(object_store::local::LocalFileSystem::new_with_prefix(folder).map_err(Error::storage)?);
    let url = Url::parse("file:///").map_err(Error::internal)?;
    let run = || {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let result = runtime.block_on(async {
            let builder = DeltaTableBuilder::from_url(url.clone())?.with_storage_backend(store, url);
            work(builder.with_version(version).load().await?).await
        });
        result.map_err(|error| Error::storage(format!("the log summary of version {version}: {error}")))
    };
    std::thread::scope(|scope| scope.spawn(run).join()).map_err(|_| Error::internal("the Delta library panicked"))?
}
