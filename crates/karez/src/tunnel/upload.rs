//! `tunnel upload`, `upsert` and `resume`: threads take blocks in turn, and one commit publishes them in file order.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use indicatif::ProgressBar;
use jiff::tz::TimeZone;
use karez_core::{Cancel, Context, Error, ErrorKind, PartitionSpec, Result, TableName};
use karez_transfer::counted;
use karez_tunnel::wire::{MAX_BLOCK_ID, Status as SessionStatus, shift_wall_clocks};
use karez_tunnel::{Schema, UploadMode, UploadOptions};
use serde::{Deserialize, Serialize};

use super::history::{Entry, Status};
use super::input::{self, Block, Blocks, InputFile};
use super::link::{Place, Sink};
use super::options::{Options, Verb};
use super::{Report, Shell, in_parallel, text};

const MIB: u64 = 1 << 20;
/// A thread holds its block's text, so this bounds the memory. Below the lower end, files would be needlessly small.
const BLOCK_BYTES: std::ops::RangeInclusive<u64> = 8 * MIB..=48 * MIB;

/// All that `resume` needs to cut the same blocks again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    options: Options,
    place: Place,
    table: TableName,
    partition: PartitionSpec,
    source: PathBuf,
    files: Vec<InputFile>,
    block_bytes: u64,
    session: Option<String>,
}

impl Plan {
    fn total_bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    fn is_resumable(&self) -> bool {
        self.files.iter().all(|file| file.stamp.is_some()) && self.options.text("s") != Some("only")
    }

    fn require_same_files(&self) -> Result<()> {
        if !self.is_resumable() || input::list(&self.source)?.0 == self.files {
            return Ok(());
        }
        Err(Error::invalid(format!("{} has changed since the upload began", self.source.display()))
            .with_fix("upload it again; nothing of this upload was loaded"))
    }
}

/// As many equal blocks for each thread, so that all finish together.
fn block_bytes(options: &Options, files: &[InputFile]) -> u64 {
    let (total, threads) = (files.iter().map(|file| file.bytes).sum::<u64>(), options.threads() as u64);
    let rounds = total.div_ceil(threads * BLOCK_BYTES.end()).max(1);
    let even = if total == 0 { *BLOCK_BYTES.end() } else { total.div_ceil(rounds * threads).max(*BLOCK_BYTES.start()) };
    options.number("bs").map_or(even.max(total.div_ceil(MAX_BLOCK_ID.into())), |size| size * MIB)
}

pub fn start(shell: &Shell, options: &Options, entry: &mut Entry) -> Result<Report> {
    let (table, partition) = shell.table(&options.operands[1])?;
    let source = input::absolute(&options.operands[0])?;
    let (files, skipped) = input::list(&source)?;
    skipped.iter().for_each(|path| {
        shell.context.console.note(format_args!("skipped {}: a folder or a hidden file", path.display()))
    });
    text::format(options)?;
    let (place, block_bytes) = (shell.place(options)?, block_bytes(options, &files));
    run(
        shell,
        Plan { options: options.clone(), place, table, partition, source, files, block_bytes, session: None },
        entry,
    )
}

pub fn run(shell: &Shell, mut plan: Plan, entry: &mut Entry) -> Result<Report> {
    let mode = match plan.options.verb {
        Verb::Upsert => UploadMode::Upsert,
        _ if plan.options.is_on("ow") => UploadMode::Overwrite,
        _ => UploadMode::Append,
    };
    let options = UploadOptions { mode, create_partition: plan.options.is_on("acp") };
    let sink =
        shell.link(&plan.place, &plan.options)?.sink(&plan.table, &plan.partition, options, plan.session.as_deref())?;
    let outcome = send(shell, &mut plan, &sink, entry);
    let may_pass =
        |error: &Error| matches!(error.kind, ErrorKind::Connection | ErrorKind::Cancelled | ErrorKind::Storage);
    if outcome.as_ref().is_err_and(|error| !may_pass(error) || !plan.is_resumable()) {
        entry.state.plan = None;
        // If this fails too, the session's blocks go when it expires.
        let _ = sink.abort();
    }
    outcome
}

fn send(shell: &Shell, plan: &mut Plan, sink: &Sink, entry: &mut Entry) -> Result<Report> {
    let info = sink.describe()?;
    plan.session = Some(info.id);
    entry.state.plan = plan.is_resumable().then(|| plan.clone());
    entry.save()?;
    let Plan { options, .. } = &*plan;
    let held: BTreeSet<u32> = info.blocks.iter().map(|block| block.id).collect();
    let job = Job {
        plan,
        sink,
        entry,
        zones: text::zones(options, info.origin.time_zone.as_deref())?,
        blocks: Mutex::new(Blocks::new(&plan.files, options, info.schema.arrow(), plan.block_bytes)),
        schema: info.schema,
        discarded: AtomicU64::new(entry.discards(|block| held.contains(&block))?.len() as u64),
        held,
        rows: AtomicU64::new(0),
        has_empty_records: AtomicBool::new(false),
        first_failed: AtomicU32::new(u32::MAX),
        cancel: shell.context.cancel(),
        progress: super::progress_bar(plan.total_bytes(), "{bytes} of {total_bytes}"),
    };
    let blocks: Vec<u32> = match info.status {
        SessionStatus::Normal => {
            plan.require_same_files()?;
            job.send_all()?;
            plan.require_same_files()?;
            (1..=job.blocks().count).collect()
        }
        // The commit had begun, so the blocks are all there, whatever has become of the file.
        SessionStatus::Closing | SessionStatus::Closed => job.held.iter().copied().collect(),
        _ => {
            return Err(
                Error::invalid("the session has expired").with_fix("upload the file again; nothing of it was loaded")
            );
        }
    };
    let (action, rows) = match options.text("s") {
        Some("only") => ("checked", sink.abort().map(|()| job.rows.load(Relaxed))?),
        _ => ("loaded", sink.commit(&blocks)?),
    };
    let (discarded, bytes, id) = (job.discarded.load(Relaxed), job.blocks().text_bytes, &entry.state.id);
    let target = super::table_text(&plan.table, &plan.partition);
    let mut summary = match action {
        "checked" => format!("Checked {} against {target}, and loaded none", counted(rows, "row")),
        _ => format!("Loaded {} into {target} in {}", counted(rows, "row"), plan.place),
    };
    if discarded > 0 {
        summary += &format!("\nDiscarded {}: see `tunnel show bad {id}`", counted(discarded, "bad record"));
    }
    if job.has_empty_records.load(Relaxed) {
        shell
            .context
            .console
            .note("warning: some records hold only delimiters or null markers, and count as rows of NULLs");
    }
    let facts = serde_json::json!({
        "action": action, "table": plan.table, "partition": plan.partition.to_string(), "rows": rows, "discarded": discarded,
        "blocks": blocks.len(), "blocks_sent": blocks.len() - job.held.len(),
    });
    Ok(Report {
        status: if discarded > 0 { Status::Bad } else { Status::Success },
        summary,
        facts,
        bytes,
        is_on_stdout: false,
    })
}

struct Job<'a> {
    plan: &'a Plan,
    sink: &'a Sink,
    entry: &'a Entry,
    schema: Schema,
    zones: Option<(TimeZone, TimeZone)>,
    blocks: Mutex<Blocks<'a>>,
    /// Blocks that the session had before this run.
    held: BTreeSet<u32>,
    rows: AtomicU64,
    discarded: AtomicU64,
    has_empty_records: AtomicBool,
    /// Later blocks stop and earlier ones go on, so that the error reported is the file's first.
    first_failed: AtomicU32,
    cancel: &'a Cancel,
    progress: ProgressBar,
}

impl<'a> Job<'a> {
    fn blocks(&self) -> std::sync::MutexGuard<'_, Blocks<'a>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send_all(&self) -> Result<()> {
        let failures = in_parallel(self.plan.options.threads(), || {
            self.work().inspect_err(|(block, _)| _ = self.first_failed.fetch_min(*block, Relaxed))
        });
        self.progress.finish_and_clear();
        let first = failures?.into_iter().filter_map(Result::err).min_by_key(|(block, _)| *block);
        first.map_or(Ok(()), |(_, error)| Err(text::with_own_fix(error)))
    }

    fn work(&self) -> Result<(), (u32, Error)> {
        while self.first_failed.load(Relaxed) == u32::MAX {
            let mut blocks = self.blocks();
            let next = blocks.next_block().map_err(|error| (blocks.count + 1, error))?;
            drop(blocks);
            let Some(block) = next else { break };
            if self.held.contains(&block.id) {
                self.progress.inc(self.plan.block_bytes);
            } else {
                self.send_block(&block).map_err(|error| (block.id, error))?;
            }
        }
        Ok(())
    }

    fn send_block(&self, block: &Block) -> Result<()> {
        let (mut rows, mut bad) = (0, Vec::new());
        if block.id > MAX_BLOCK_ID {
            return Err(Error::invalid(format!("the upload has more than {MAX_BLOCK_ID} blocks")).with_fix("raise -bs"));
        }
        let mut fill = |take: super::link::Take| {
            self.discarded.fetch_sub(bad.len() as u64, Relaxed);
            (rows, bad) = (0, Vec::new());
            for (file, chunk) in &block.chunks {
                self.cancel.check()?;
                if self.first_failed.load(Relaxed) < block.id {
                    return Err(Error::new(ErrorKind::Cancelled, "an earlier block failed"));
                }
                let place = || file.path.display();
                let (mut batch, found) = match self.plan.options.is_on("dbr") {
                    true => file.decoder.decode_discarding(chunk).at(place)?,
                    false => (file.decoder.decode(chunk).map_err(with_discard_hint).at(place)?, Vec::new()),
                };
                let count = found.len() as u64;
                bad.extend(found.into_iter().map(|record| (file.path.clone(), record)));
                if let Some((path, first)) =
                    bad.first().filter(|_| self.discarded.fetch_add(count, Relaxed) + count > self.allowed_discards())
                {
                    let problem = format!(
                        "more than {} records are bad, such as {}: {}",
                        self.allowed_discards(),
                        path.display(),
                        first.error.message
                    );
                    return Err(Error::data(problem).with_fix("mend the file, or raise -mbr"));
                }
                if let Some((file_zone, project_zone)) = &self.zones {
                    batch = shift_wall_clocks(&batch, &self.schema, file_zone, project_zone).at(place)?;
                }
                self.has_empty_records.fetch_or(has_empty_record(&batch), Relaxed);
                rows += batch.num_rows() as u64;
                take(batch)?;
                self.progress.inc(chunk.bytes.len() as u64);
            }
            // Before the block counts, as `resume` won't read it again.
            match bad.is_empty() {
                true => Ok(()),
                false => self.entry.keep_discards(block.id, &bad, &text::format(&self.plan.options)?.record_delimiter),
            }
        };
        if self.plan.options.text("s") == Some("only") {
            fill(&mut |_| Ok(()))
        } else {
            self.sink.write_block(block.id, fill)
        }?;
        self.entry.log(format_args!("block {}: {rows} rows", block.id));
        self.rows.fetch_add(rows, Relaxed);
        Ok(())
    }

    /// The vendor's limit holds for each block of 100 MiB. Ours are cut by the number of cores, so their limits are pooled.
    fn allowed_discards(&self) -> u64 {
        let options = &self.plan.options;
        let vendor_blocks = self.plan.total_bytes().div_ceil(options.number("bs").unwrap_or(100) * MIB).max(1);
        options.number("mbr").unwrap_or(1000).saturating_mul(vendor_blocks)
    }
}

/// Spreadsheets save blank rows so, but a download writes a row of NULLs in the same way.
fn has_empty_record(batch: &RecordBatch) -> bool {
    let columns = batch.columns();
    columns.len() > 1
        && columns.iter().all(|column| column.null_count() > 0)
        && (0..batch.num_rows()).any(|row| columns.iter().all(|column| column.is_null(row)))
}

fn with_discard_hint(error: Error) -> Error {
    if error.fix.is_some() {
        error
    } else {
        error.with_fix("mend the record, or set such records aside with -dbr true")
    }
}
