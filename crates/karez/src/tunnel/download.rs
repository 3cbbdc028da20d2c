//! `tunnel download`: threads turn row ranges into text, and write it in turn, so that a file keeps the rows' order.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use indicatif::ProgressBar;
use jiff::tz::TimeZone;
use karez_core::{Cancel, Error, ErrorKind, PartitionSpec, Result};
use karez_formats::text::Encoder;
use karez_transfer::counted;
use karez_tunnel::wire::{Part, shift_wall_clocks};
use karez_tunnel::{Column, ColumnType, Schema};

use super::history::Status;
use super::link::Rows;
use super::options::Options;
use super::output::Output;
use super::{Report, Shell, in_parallel, text};

/// Text that a thread may hold before it waits for its turn.
const HELD_BYTES: usize = 48 << 20;
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Rows that one thread reads. A file's first unit brings the header.
struct Unit {
    file: usize,
    part: usize,
    rows: Range<u64>,
}

pub fn run(shell: &Shell, options: &Options) -> Result<Report> {
    let (source, path) = (&options.operands[0], &options.operands[1]);
    let encoder = Encoder::new(&text::format(options)?)?;
    let link = shell.link(&shell.place(options)?, options)?;
    let (rows, spec) = match source.strip_prefix("instance://") {
        Some(instance) => {
            let (project, id) = instance.split_once('/').unwrap_or((&shell.project, instance));
            let rows = link.instance_rows(project, id)?;
            (
                rows.ok_or_else(|| Error::invalid(format!("the instance {id} doesn't end in a query")))?,
                PartitionSpec::default(),
            )
        }
        None => {
            let (table, spec) = shell.table(source)?;
            (link.table_rows(&table, &spec)?, spec)
        }
    };
    let (columns, parts) = (chosen_columns(options, rows.schema())?, rows.parts());
    let mut schema = rows.schema().project(&columns);
    if options.is_on("wp") {
        schema
            .columns
            .extend(rows.schema().partition_keys.iter().map(|key| Column::new(&key.name, ColumnType::String)));
    }
    let path = Path::new(if path == "-" { "/dev/stdout" } else { path });
    let by_partition = spec.0.len() < schema.partition_keys.len();
    let slices = if options.number("t").is_some() { options.threads() } else { 1 };
    let (paths, units) = lay_out(path, &parts, by_partition, slices, options.number("limit").unwrap_or(u64::MAX));
    let total = units.iter().map(|unit| unit.rows.end - unit.rows.start).sum();
    let mut header = Vec::new();
    if text::format(options)?.header_lines > 0 {
        encoder.header(&schema.arrow(), &mut header).map_err(text::with_own_fix)?;
    }
    let job = Job {
        output: Output::new(&paths, header),
        zones: text::zones(options, rows.zone())?,
        next: AtomicUsize::new(0),
        cancel: shell.context.cancel(),
        progress: super::progress_bar(total, "{human_pos} of {human_len} rows"),
        rows,
        columns,
        schema,
        parts,
        units,
        encoder,
    };
    let outcomes = in_parallel(options.threads().min(job.units.len()), || {
        job.work().unwrap_or_else(|error| job.output.fail(error))
    });
    job.progress.finish_and_clear();
    let bytes = outcomes.and_then(|_| job.output.publish()).map_err(text::with_own_fix)?;
    let shown = match paths.first().and_then(|first| first.parent()).filter(|_| paths != [path]) {
        Some(folder) => {
            warn_of_others(shell, folder, &paths)?;
            format!("{} files in {}", paths.len(), folder.display())
        }
        None if paths.is_empty() => "no files, as there are no partitions".into(),
        None => path.display().to_string(),
    };
    Ok(Report {
        status: Status::Success,
        summary: format!("Wrote {} to {shown}", counted(total, "row")),
        facts: serde_json::json!({"action": "downloaded", "rows": total, "files": paths}),
        bytes,
        is_on_stdout: path == Path::new("/dev/stdout"),
    })
}

fn chosen_columns(options: &Options, schema: &Schema) -> Result<Vec<usize>> {
    let list = |short| options.text(short).map(|list| list.split(',').map(str::trim).collect::<Vec<_>>());
    let count = schema.columns.len();
    match (list("cn"), list("ci")) {
        (Some(_), Some(_)) => Err(Error::invalid("-cn and -ci can't be used together")),
        (Some(names), None) => schema.positions(&names),
        (None, Some(indices)) => {
            let read = |index: &&str| index.parse().ok().filter(|index| *index < count);
            let positions: Option<Vec<usize>> = indices.iter().map(read).collect();
            positions.ok_or_else(|| Error::invalid(format!("-ci takes numbers from 0 to {}", count - 1)))
        }
        (None, None) => Ok((0..count).collect()),
    }
}

/// `out.txt` stays one file, or becomes `out/out.VALUE_SLICE.txt`. Every file has a unit, if only an empty one.
fn lay_out(path: &Path, parts: &[Part], by_partition: bool, slices: usize, limit: u64) -> (Vec<PathBuf>, Vec<Unit>) {
    let is_single = Output::is_stream(path) || !by_partition && slices == 1;
    let (mut paths, mut units, mut start) = (Vec::new(), Vec::new(), 0);
    if is_single {
        paths.push(path.to_owned());
        units.push(Unit { file: 0, part: 0, rows: 0..0 });
    }
    for (index, part) in parts.iter().enumerate() {
        if start >= limit {
            break;
        }
        let ends: Vec<u64> =
            part.splits.iter().scan(start, |end, rows| Some(*end + rows).inspect(|next| *end = *next)).collect();
        let end = ends.last().map_or(start, |end| limit.min(*end));
        let bound = |slice: usize| start + (end - start) * slice as u64 / slices as u64;
        for slice in 0..slices {
            if !is_single {
                paths.push(slice_path(
                    path,
                    if by_partition { &part.partition } else { &[] },
                    (slices > 1).then_some(slice),
                ));
            }
            let (first, last) = (bound(slice), bound(slice + 1));
            let cuts: Vec<u64> = [first]
                .into_iter()
                .chain(ends.iter().copied().filter(|end| first < *end && *end < last))
                .chain([last])
                .collect();
            units.extend(cuts.windows(2).map(|cut| Unit { file: paths.len() - 1, part: index, rows: cut[0]..cut[1] }));
        }
        start = end;
    }
    (paths, units)
}

fn slice_path(path: &Path, values: &[Option<String>], slice: Option<usize>) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    for value in values {
        // Escaped, so that a value can neither leave the folder nor take another's name.
        let escape = |c: char| {
            if matches!(c, '/' | '%' | '.') || c.is_ascii_control() {
                format!("%{:02X}", u32::from(c))
            } else {
                c.into()
            }
        };
        name.push(format!(".{}", value.as_deref().unwrap_or(NULL_PARTITION).chars().map(escape).collect::<String>()));
    }
    name.push(slice.map(|slice| format!("_{slice}")).unwrap_or_default());
    path.with_extension("").join(name).with_added_extension(path.extension().unwrap_or_default())
}

/// Files of an earlier download would be loaded twice by whoever uploads the folder.
fn warn_of_others(shell: &Shell, folder: &Path, paths: &[PathBuf]) -> Result<()> {
    let own: BTreeSet<&PathBuf> = paths.iter().collect();
    let others = std::fs::read_dir(folder)?.flatten().filter(|entry| !own.contains(&entry.path())).count();
    if others > 0 {
        shell.context.console.note(format_args!(
            "warning: {} also holds {others} files that are not of this download",
            folder.display()
        ));
    }
    Ok(())
}

struct Job<'a> {
    rows: Rows,
    columns: Vec<usize>,
    /// Of the records: the columns, and perhaps the partition's values.
    schema: Schema,
    parts: Vec<Part>,
    units: Vec<Unit>,
    next: AtomicUsize,
    zones: Option<(TimeZone, TimeZone)>,
    encoder: Encoder,
    output: Output<'a>,
    cancel: &'a Cancel,
    progress: ProgressBar,
}

impl Job<'_> {
    fn work(&self) -> Result<()> {
        let mut text = Vec::new();
        loop {
            let turn = self.next.fetch_add(1, Relaxed);
            let Some(unit) = self.units.get(turn) else { return Ok(()) };
            for batch in self.rows.read(unit.rows.clone(), &self.columns)? {
                self.cancel.check()?;
                let batch = self.shape(batch?, unit)?;
                self.encoder.encode(&batch, &mut text)?;
                self.progress.inc(batch.num_rows() as u64);
                if text.len() >= HELD_BYTES || self.output.is_turn(turn) {
                    self.output.write(turn, unit.file, &mut text)?;
                }
            }
            self.output.write(turn, unit.file, &mut text)?;
            self.output.end_turn();
        }
    }

    fn shape(&self, mut batch: RecordBatch, unit: &Unit) -> Result<RecordBatch> {
        if let Some((file_zone, project_zone)) = &self.zones {
            batch = shift_wall_clocks(&batch, &self.schema, project_zone, file_zone)?;
        }
        if self.schema.columns.len() == batch.num_columns() {
            return Ok(batch);
        }
        let constant =
            |value: &Option<String>| Arc::new(StringArray::from(vec![value.as_deref(); batch.num_rows()])) as ArrayRef;
        let names = self.schema.columns.iter().map(|column| &column.name);
        let arrays = batch.columns().iter().cloned().chain(self.parts[unit.part].partition.iter().map(constant));
        RecordBatch::try_from_iter(names.zip(arrays)).map_err(|error| Error::new(ErrorKind::Internal, error))
    }
}
