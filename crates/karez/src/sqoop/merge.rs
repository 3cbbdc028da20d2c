//! `merge`, and the `codegen` that tells it the columns of files that karez didn't write.

use std::path::Path;

use karez_core::{
    Context, Error, FileFormat, Layout, Mode, PartitionSpec, Reshape, Result, TableOptions, TableSchema, Target,
};
use karez_sqoop::{Existing, FormatFlags, Import};
use karez_warehouse::{Keys, LoadRequest, put_json, read_json};
use serde::{Deserialize, Serialize};

use super::Call;
use super::files::Files;
use super::import::{Importer, Resolved};
use super::job::Shelf;
use super::place::Place;

/// What Sqoop's generated class would know.
#[derive(Serialize, Deserialize)]
struct Class {
    schema: TableSchema,
    text: FileFormat,
}

pub fn record_class(call: &Call) -> Result<()> {
    let mut arguments = call.arguments.clone();
    // Nothing is written there; an import needs a target.
    arguments.flags.push(("target-dir".into(), ".".into()));
    let import = Import::lower(&arguments, None, false)?;
    let name = arguments.filled("class-name")?.or(arguments.get("table")).unwrap_or("QueryResult");
    let text = FormatFlags::input(&arguments)?.for_folder();
    let options = TableOptions { format: Some(text.clone()), ..TableOptions::default() };
    let place = Place {
        target: Target::Directory(".".into()),
        partition: PartitionSpec::default(),
        options,
        format: text.clone(),
        existing: Existing::Nothing,
    };
    let Resolved { place, mapping, source } = Importer::connect(call)?.resolve_in(place, &import)?;
    let class = Class { schema: mapping.schema(&source)?, text: place.options.format.unwrap_or(text) };
    put_json(&Shelf::open(call, "classes")?.path(simple_name(name)), &class)?;
    call.log.info(format_args!("Recorded the columns of {name} for sqoop merge. No Java is generated."));
    call.log.json(&serde_json::json!({ "class": name }));
    Ok(())
}

/// `--package-name` has no effect, so a class is known without its package.
fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

/// From the folders' own records or files, else from the named class.
fn columns_and_format(call: &Call, folders: [&Path; 2]) -> Result<(TableSchema, FileFormat)> {
    let warehouse = call.context.warehouse()?;
    for folder in folders {
        let files = Files::find(&warehouse, folder, &FormatFlags::default().for_folder())?;
        if let (Some(columns), Some(first)) = (files.declared_columns()?, files.list.first()) {
            return Ok((TableSchema::new(columns.fields().clone()), first.format.clone()));
        }
    }
    let name = call.arguments.require("class-name")?;
    let class: Option<Class> = read_json(&Shelf::open(call, "classes")?.path(simple_name(name)))?;
    class.map(|class| (class.schema, class.text)).ok_or_else(|| {
        Error::not_found(format!(
            "the columns of these files are unknown, as karez didn't write them and has no class {name}"
        ))
        .with_fix(format!("record them with: sqoop codegen --connect URL --table TABLE --class-name {name}"))
    })
}

pub fn run(call: &Call) -> Result<()> {
    let (arguments, warehouse) = (&call.arguments, call.context.warehouse()?);
    let (old, new, target) =
        (arguments.require_path("onto")?, arguments.require_path("new-data")?, arguments.require_path("target-dir")?);
    arguments.require("merge-key")?;
    let (mut schema, format) = columns_and_format(call, [&new, &old])?;
    let key = arguments
        .list("merge-key")?
        .into_iter()
        .map(|name| Ok(schema.columns.field(schema.require(&name)?).name().clone()));
    schema.key = key.collect::<Result<_>>().at(|| "--merge-key")?;
    let unrecorded =
        if matches!(format.layout, Layout::Text(_)) { format.clone() } else { FormatFlags::default().for_folder() };
    let mut request = LoadRequest::new(Target::Directory(target.clone()), schema.clone(), Mode::Merge);
    (request.keys, request.options.format, request.cancel) =
        (Keys::LastWins, Some(format), call.context.cancel().clone());
    let load = warehouse.begin(request)?;
    if load.base().is_some_and(|table| table.bytes() > 0) {
        return Err(Error::invalid(format!("Output directory {} already exists, and holds rows", target.display()))
            .with_fix("name a new folder"));
    }
    let mut writer = load.writer();
    for folder in [old, new] {
        let files = Files::find(&warehouse, &folder, &unrecorded)?;
        for file in &files.list {
            files.read(file, &schema.columns)?.try_for_each(|batch| writer.write(batch?))?;
        }
    }
    let committed = load.commit(vec![writer.finish()?], None)?;
    call.log.info(format_args!(
        "Merged {} records into {} in {}.",
        committed.rows,
        committed.inserted,
        target.display()
    ));
    call.log.json(&committed);
    Ok(())
}
