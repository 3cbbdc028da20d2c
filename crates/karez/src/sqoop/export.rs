//! `export`.

use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::Schema;
use karez_core::{Context, Error, Export, ExportMode, Result, TableSchema};
use karez_formats::open_text;
use karez_formats::text::{Misfit, sniff};
use karez_sqoop::{Converter, FormatFlags};
use karez_transfer::Exporter;

use super::files::{Files, InputFile};
use super::{Call, database};

const SAMPLE_BYTES: u64 = 1 << 16;

fn lower(call: &Call) -> Result<Export> {
    let arguments = &call.arguments;
    let key = arguments.list("update-key")?;
    let mode = match arguments.filled("update-mode")? {
        Some(other) if !["updateonly", "allowinsert"].contains(&other) => {
            return Err(
                Error::invalid(format!("--update-mode can't be {other:?}")).with_fix("use updateonly or allowinsert")
            );
        }
        named if key.is_empty() => {
            named.inspect(|_| call.log.warn("No effect without --update-key: --update-mode."));
            ExportMode::Insert
        }
        Some("allowinsert") => ExportMode::Upsert,
        _ => ExportMode::Update,
    };
    Ok(Export { table: arguments.require("table")?.to_owned(), mode, key, filter: None, create: false })
}

pub fn run(call: &Call) -> Result<()> {
    let (arguments, log) = (&call.arguments, call.log);
    let (export, flags) = (lower(call)?, FormatFlags::input(arguments)?);
    flags.warnings.iter().for_each(|warning| log.warn(warning));
    let mut files =
        Files::find(&call.context.warehouse()?, &arguments.require_path("export-dir")?, &flags.for_folder())?;
    if let Some(difference) =
        files.list.iter().filter(|file| file.is_known).find_map(|file| flags.contradiction(&file.format))
    {
        log.warn(format_args!("The folder is read in the format that it is known to have: {difference}."));
    }
    let url = database::url(call)?;
    let mut exporter = Exporter::connect(&url, &export, call.context.cancel())?;
    let table = exporter
        .target_schema()?
        .ok_or_else(|| Error::not_found(format!("the database has no table {}", export.table)))?;
    let chosen = arguments
        .list("columns")?
        .iter()
        .map(|name| table.require(name))
        .collect::<Result<Vec<_>>>()
        .at(|| "--columns")?;
    let columns: Arc<Schema> =
        if chosen.is_empty() { files.in_file_order(table.columns) } else { Arc::new(table.columns.project(&chosen)?) };
    if let Some(file) = files.list.first().filter(|file| !file.is_known) {
        warn_of_misfit(call, file, &columns)?;
    }
    let zone = || {
        if database::has_instants(&columns) {
            database::session_zone(karez_db::connect(&url)?.as_mut())
        } else {
            Ok(None)
        }
    };
    files.converter = Converter::new(arguments, zone)?;

    // The count of rows in each file that has been opened.
    let counts = Mutex::new(Vec::new());
    let counts = || counts.lock().unwrap_or_else(PoisonError::into_inner);
    let batches = files.list.iter().flat_map(|file| {
        counts().push(0);
        let batches = files.read(file, &columns).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        batches.inspect(|batch| {
            counts()
                .iter_mut()
                .rev()
                .take(1)
                .for_each(|count| *count += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64))
        })
    });
    let name_row = |mut row: u64| {
        let counts = counts();
        let found = files.list.iter().zip(counts.iter()).find(|(_, count)| {
            row <= **count || {
                row -= **count;
                false
            }
        });
        format!("{}record {row}", found.map(|(file, _)| format!("{}, ", file.path.display())).unwrap_or_default())
    };
    let report = exporter.run(&TableSchema::new(columns.fields().clone()), batches, &name_row)?;
    report.to_string().lines().for_each(|line| log.info(line.trim_start()));
    log.from("mapreduce.ExportJobBase").info(format_args!("Exported {} records.", report.rows));
    log.json(&report);
    Ok(())
}

/// These may also be real values, so the file is still read as the flags say.
fn warn_of_misfit(call: &Call, file: &InputFile, columns: &Schema) -> Result<()> {
    let (Some(format), mut sample) = (file.format.as_text(), Vec::new()) else { return Ok(()) };
    open_text(&file.path)
        .and_then(|text| Ok(text.take(SAMPLE_BYTES).read_to_end(&mut sample)?))
        .at(|| file.path.display())?;
    let Some(misfit) = sniff(&sample, format, columns) else { return Ok(()) };
    let advice = match misfit {
        Misfit::Quoted => r#"add --input-optionally-enclosed-by '"' --input-escaped-by '"'"#,
        Misfit::RecordDelimiter(_) => "name that with --input-lines-terminated-by",
        Misfit::Header { .. } => "remove it, as every line is exported",
        // Reading fails on these, and names them.
        Misfit::Delimiter(_) | Misfit::Charset | Misfit::NotText(_) => return Ok(()),
    };
    call.log.warn(format_args!("In {}, it seems that {misfit}. If so, {advice}.", file.path.display()));
    Ok(())
}
