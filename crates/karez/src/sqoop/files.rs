//! The files that `export` and `merge` read. Nothing in them is skipped, padded or taken for NULL.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use karez_core::{Error, FileFormat, Layout, PartitionSpec, Result, Target};
use karez_formats::{Batches, avro_name, detect_layout, file_schema, read_file};
use karez_sqoop::{Converter, java_identifier};
use karez_warehouse::{Warehouse, names, resolve};
use wildmatch::WildMatch;

use super::place::{refuse_managed, table_over};

pub struct InputFile {
    pub path: PathBuf,
    pub format: FileFormat,
    /// The folder's record or its table gave the format.
    pub is_known: bool,
    /// karez wrote it, perhaps before the table gained a column.
    is_own: bool,
}

pub struct Files {
    pub list: Vec<InputFile>,
    /// Those of the folder's record or its table.
    known_columns: Option<SchemaRef>,
    pub converter: Converter,
}

impl Files {
    /// `path` is a folder, a file, or a pattern of either in its last part. Text that nothing describes is `assumed`.
    pub fn find(warehouse: &Warehouse, path: &Path, assumed: &FileFormat) -> Result<Self> {
        let path = resolve(path)?;
        refuse_managed(&path)?;
        let (parent, pattern) =
            (path.parent().unwrap_or(&path), path.file_name().unwrap_or_default().to_string_lossy());
        let roots = if path.exists() { vec![path.clone()] } else { visible(parent, &pattern)? };
        if roots.is_empty() {
            return Err(Error::not_found(format!("Input path does not exist: {}", path.display())));
        }
        let mut files = Self { list: Vec::new(), known_columns: None, converter: Converter::default() };
        let (folders, loose): (Vec<_>, Vec<_>) = roots.into_iter().partition(|root| root.is_dir());
        files.add(warehouse, parent, loose, assumed)?;
        for folder in folders {
            files.add(warehouse, &folder, visible(&folder, "*")?, assumed)?;
        }
        Ok(files)
    }

    fn add(&mut self, warehouse: &Warehouse, folder: &Path, paths: Vec<PathBuf>, assumed: &FileFormat) -> Result<()> {
        if let Some(inner) = paths.iter().find(|path| path.is_dir()) {
            return Err(Error::invalid(format!("{} is a folder inside the input", inner.display())).with_fix(
                "name one partition's folder or a pattern such as 'ds=*', or use karez export for a whole table",
            ));
        }
        if paths.is_empty() {
            return Ok(());
        }
        let target = table_over(warehouse, folder)?
            .map_or(Target::Directory(folder.to_owned()), |(name, _)| Target::Table(name));
        let table = warehouse.table(&target)?;
        let known = table.as_ref().map(|table| table.files(&PartitionSpec::default())).transpose()?.unwrap_or_default();
        for path in
            paths.into_iter().filter(|path| path.metadata().is_ok_and(|metadata| metadata.len() > 0) || !path.exists())
        {
            let found = known.iter().find(|file| file.path == path);
            let is_own = found.is_some_and(|file| file.rows().is_some());
            let found = found.filter(|_| is_own || matches!(target, Target::Table(_)));
            let format = match (found, detect_layout(&path)?) {
                (Some(file), _) => file.format.as_ref().clone(),
                (None, Some(layout)) => FileFormat { layout, compression: karez_core::Compression::Snappy },
                (None, None) => assumed.clone(),
            };
            self.list.push(InputFile { path, format, is_known: found.is_some(), is_own });
        }
        self.known_columns = self.known_columns.take().or(table.map(|table| table.schema().data_columns()));
        Ok(())
    }

    pub fn declared_columns(&self) -> Result<Option<SchemaRef>> {
        let typed = self.list.first().filter(|file| file.format.as_text().is_none());
        self.known_columns
            .clone()
            .map(Ok)
            .or(typed.map(|file| file_schema(&file.path, &file.format.layout)))
            .transpose()
    }

    /// Text goes by position, unless the files are known to hold the same names in another order.
    pub fn in_file_order(&self, columns: SchemaRef) -> SchemaRef {
        let named = |known: &Arc<Field>| {
            columns.fields().iter().find(|field| field.name().eq_ignore_ascii_case(known.name())).cloned()
        };
        let same = self.known_columns.as_ref().filter(|known| known.fields().len() == columns.fields().len());
        same.and_then(|known| known.fields().iter().map(named).collect::<Option<Vec<_>>>())
            .map_or(columns, |fields| Arc::new(Schema::new(fields)))
    }

    pub fn read(&self, file: &InputFile, columns: &SchemaRef) -> Result<Batches> {
        let mut format = file.format.clone();
        let Layout::Text(text) = &mut format.layout else { return self.read_typed(file, columns) };
        let is_as_wide =
            self.known_columns.as_ref().is_some_and(|known| known.fields().len() == columns.fields().len());
        (text.allow_ragged_records, text.bad_values_are_null, text.skip_empty_lines) =
            (file.is_own && is_as_wide, false, true);
        text.time_zone = text.time_zone.take().or(self.converter.zone());
        read_file(&file.path, &format, columns)
    }

    fn read_typed(&self, file: &InputFile, columns: &SchemaRef) -> Result<Batches> {
        let stored = file_schema(&file.path, &file.format.layout)?;
        let place = file.path.display().to_string();
        let find = |column: &Arc<Field>| {
            let (name, java) = (column.name(), java_identifier(column.name()));
            let spellings = [name.clone(), avro_name(name), avro_name(&java), java];
            let among = |schema: &Schema| {
                spellings.iter().find_map(|spelling| {
                    schema.fields().iter().find(|field| field.name().to_lowercase() == spelling.to_lowercase()).cloned()
                })
            };
            among(&stored).or(self.known_columns.as_deref().and_then(among)).ok_or_else(|| {
                Error::invalid(format!("{place} has no column {name}"))
                    .with_fix("list the columns that the files have with --columns")
            })
        };
        let wanted = Arc::new(Schema::new(columns.fields().iter().map(find).collect::<Result<Vec<_>>>()?));
        let (converter, columns) = (self.converter.clone(), Arc::clone(columns));
        let convert = move |batch: RecordBatch| converter.for_table(&batch, &columns).map_err(|error| error.at(&place));
        Ok(Box::new(read_file(&file.path, &file.format, &wanted)?.map(move |batch| convert(batch?))))
    }
}

/// Hadoop passes over names that start with `_` or `.`.
fn visible(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let pattern = WildMatch::new(pattern);
    Ok(names(folder)?
        .iter()
        .filter(|name| !name.starts_with(['_', '.']) && pattern.matches(name))
        .map(|name| folder.join(name))
        .collect())
}
