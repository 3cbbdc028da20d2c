//! How a load's columns meet the table's: stored types, matching by name, and schema drift.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use karez_core::{
    Context, Error, FileFormat, Mode, Result, TableOptions, TableSchema, Target, instant_type, type_name,
    wall_clock_type,
};
use karez_formats::{digits, widens};

use super::LoadRequest;
use crate::partition::{self, Scope, Values};
use crate::table::{Definition, Properties, Table};

const MAX_DECIMAL_DIGITS: u8 = 38;
const RELOAD: &str = "reload the whole table with --mode replace, or load into a new one";

pub struct Shape {
    /// The table's, after the load.
    pub definition: Definition,
    pub changes: Vec<String>,
    /// Some column's type grew, so files that stay must be rewritten.
    pub widens: bool,
    pub scope: Scope,
    pub static_values: Values,
    /// The table's columns without the static partition columns.
    pub row: SchemaRef,
    /// For each column of `row`, its position in the batches.
    pub sources: Vec<Option<usize>>,
    pub batch_width: usize,
    /// Positions in `row`, with their positions in the key.
    pub key: Vec<(usize, usize)>,
}

impl Shape {
    pub fn plan(table: Option<&Table>, request: &LoadRequest) -> Result<Self> {
        let mut incoming = new_definition(&request.schema, &request.options)?;
        if matches!(request.target, Target::Directory(_)) {
            incoming.options.format.get_or_insert(FileFormat::PARQUET);
        }
        let mut drift = Drift { request, changes: Vec::new(), widens: false };
        let definition = match table {
            None => incoming,
            Some(table) if takes_over(table, request) => drift.take_over(table, incoming)?,
            Some(table) => drift.extend(table, &incoming)?,
        };
        let schema = &definition.schema;
        let scope = Scope::new(schema, &request.partition)?;
        let static_values = scope.prefix(schema)?;
        let mut row = schema.data_columns().fields().to_vec();
        row.extend_from_slice(&schema.partition_columns()[static_values.len()..]);
        let row = TableSchema::new(row);
        let given =
            request.schema.columns.fields().iter().filter(|field| request.partition.value(field.name()).is_none());
        let given = TableSchema::new(given.cloned().collect::<Vec<_>>());
        let key: Vec<_> = (0..).zip(&schema.key).filter_map(|(at, name)| Some((row.position(name)?, at))).collect();
        if request.mode == Mode::Merge && key.is_empty() {
            return Err(Error::invalid("a merge needs a key, and the table has none").with_fix("name one with --key"));
        }
        Ok(Self {
            sources: row.columns.fields().iter().map(|field| given.position(field.name())).collect(),
            batch_width: given.columns.fields().len(),
            row: row.columns,
            changes: drift.changes,
            widens: drift.widens,
            definition,
            scope,
            static_values,
            key,
        })
    }

    pub fn key_columns(&self) -> Vec<usize> {
        self.key.iter().map(|(column, _)| *column).collect()
    }

    pub fn has_dynamic_partitions(&self) -> bool {
        self.static_values.len() < self.definition.schema.partition_by.len()
    }
}

/// A catalog's directory table never does: its entry and its folder can't change in one step.
fn takes_over(table: &Table, request: &LoadRequest) -> bool {
    let is_folder = matches!(request.target, Target::Directory(_));
    request.mode == Mode::Replace && request.partition.is_empty() && (is_folder || request.evolve && table.is_managed())
}

struct Drift<'a> {
    request: &'a LoadRequest,
    changes: Vec<String>,
    widens: bool,
}

impl Drift<'_> {
    fn take_over(&mut self, table: &Table, mut new: Definition) -> Result<Definition> {
        let old = table.definition();
        let mut fields = new.schema.columns.fields().to_vec();
        for field in &mut fields {
            match old.schema.position(field.name()).map(|at| old.schema.columns.field(at)) {
                None => self.note_added(field),
                Some(before) => {
                    self.note_type(before, field.data_type());
                    *field = annotated(field.as_ref().clone().with_metadata(before.metadata().clone()), field);
                }
            }
        }
        for gone in old.schema.columns.fields().iter().filter(|field| new.schema.position(field.name()).is_none()) {
            self.changes.push(format!("dropped column {}", gone.name()));
        }
        new.schema.columns = Arc::new(Schema::new(fields));
        if table.is_managed() {
            if new.schema.partition_by.is_empty() {
                self.require_partition_columns(&old.schema, &new.schema)?;
                new.schema.partition_by = old.schema.partition_by.clone();
            }
            new.schema.comment = new.schema.comment.or(old.schema.comment.clone());
            new = Definition { schema: stored_schema(&new.schema)?, ..old.clone() };
        }
        Ok(new)
    }

    fn extend(&mut self, table: &Table, incoming: &Definition) -> Result<Definition> {
        let (old, new, request) = (table.schema(), &incoming.schema, self.request);
        check_format(table, request)?;
        let folded = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect::<HashSet<_>>();
        if !folded(&new.partition_by).is_subset(&folded(&old.partition_by)) {
            let has = match old.partition_by.join(", ") {
                none if none.is_empty() => "has no partitions".to_owned(),
                columns => format!("is partitioned by {columns}"),
            };
            return Err(Error::invalid(format!(
                "the table {has}, but the load is partitioned by {}",
                new.partition_by.join(", ")
            ))
            .with_fix("partition the load as the table is, or load into a new table"));
        }
        self.require_partition_columns(old, new)?;
        let mut fields = Vec::new();
        for field in old.columns.fields() {
            fields.push(match new.position(field.name()).map(|at| new.columns.field(at)) {
                _ if request.partition.value(field.name()).is_some() => Arc::clone(field),
                Some(given) => self.join(field, given, old.partition_by.contains(field.name()))?,
                None if request.evolve || request.mode == Mode::Merge => {
                    return Err(Error::data(format!("the table has a column {} that the load lacks", field.name()))
                        .with_fix(RELOAD));
                }
                None => Arc::clone(field),
            });
        }
        for added in new.columns.fields().iter().filter(|field| old.position(field.name()).is_none()) {
            if !request.evolve {
                old.require(added.name())?;
            }
            self.note_added(added);
            fields.push(Arc::clone(added));
        }
        let rekeys = !new.key.is_empty() && (request.evolve || request.mode == Mode::Merge);
        let schema = TableSchema {
            columns: Arc::new(Schema::new(fields)),
            key: if rekeys { &new.key } else { &old.key }.clone(),
            ..old.clone()
        };
        let mut definition = table.definition().clone();
        if matches!(request.target, Target::Directory(_)) && request.options.format.is_some() {
            definition.options.format = request.options.format.clone();
            definition.options.base_name = request.options.base_name.clone();
        }
        // A table that another program made may be spelled in ways that `stored_schema` would change.
        definition.schema = if schema == *old { schema } else { stored_schema(&schema)? };
        Ok(definition)
    }

    fn require_partition_columns(&self, old: &TableSchema, new: &TableSchema) -> Result<()> {
        let given = |name: &&String| new.position(name).is_some() || self.request.partition.value(name).is_some();
        old.partition_by.iter().find(|name| !given(name)).map_or(Ok(()), |name| {
            Err(Error::invalid(format!("the table is partitioned by {name}, for which the load gives no value"))
                .with_fix(format!("add --partition {name}=VALUE, or --partition-by {name}=EXPRESSION")))
        })
    }

    fn join(&mut self, old: &FieldRef, new: &Field, names_partitions: bool) -> Result<FieldRef> {
        let (before, given) = (old.data_type(), new.data_type());
        let common =
            common_type(before, given).filter(|common| !names_partitions || common == before || common.is_integer());
        match common {
            // The cast checks each value.
            _ if !self.request.evolve && before.is_numeric() && given.is_numeric() => Ok(Arc::clone(old)),
            Some(common) if self.request.evolve && (common == *given || common != *before) => {
                self.widens |= common != *before;
                self.note_type(old, &common);
                Ok(annotated(old.as_ref().clone().with_data_type(common), new))
            }
            Some(common) if common == *before => Ok(Arc::clone(old)),
            _ => Err(Error::data(format!(
                "column {} is {} in the table and {} in the load, and neither holds all values of the other",
                old.name(),
                type_name(before),
                type_name(given)
            ))
            .with_fix(RELOAD)),
        }
    }

    fn note_added(&mut self, field: &Field) {
        self.changes.push(format!("added column {} {}", field.name(), type_name(field.data_type())));
    }

    fn note_type(&mut self, old: &Field, new: &DataType) {
        if old.data_type() != new {
            self.changes.push(format!(
                "changed column {} from {} to {}",
                old.name(),
                type_name(old.data_type()),
                type_name(new)
            ));
        }
    }
}

fn annotated(mut field: Field, source: &Field) -> FieldRef {
    field.metadata_mut().extend(source.metadata().clone());
    Arc::new(field)
}

fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    [(b, a), (a, b)].into_iter().find(|(from, to)| widens(from, to)).map(|(_, to)| to.clone()).or_else(|| {
        let ((whole_a, scale_a), (whole_b, scale_b)) = (digits(a)?, digits(b)?);
        let scale = scale_a.max(scale_b);
        let precision = u8::try_from(whole_a.max(whole_b) + scale).ok().filter(|it| *it <= MAX_DECIMAL_DIGITS)?;
        Some(DataType::Decimal128(precision, scale.try_into().ok()?))
    })
}

/// Outside readers take a folder's files to be all alike.
fn check_format(table: &Table, request: &LoadRequest) -> Result<()> {
    let (Target::Directory(_), Some(wanted)) = (&request.target, &request.options.format) else { return Ok(()) };
    let Some(found) = table.options().format.as_ref().filter(|_| table.files_in(&Scope::default()).next().is_some())
    else {
        return Ok(());
    };
    let marks = |format: &FileFormat| {
        format
            .as_text()
            .cloned()
            .map(|it| (it.field_delimiter, it.record_delimiter, it.null_marker, it.quote, it.escape, it.charset))
    };
    let difference = match (found.layout.name(), wanted.layout.name()) {
        (found, wanted) if found != wanted => format!("{found} files, not {wanted}"),
        _ if marks(found) != marks(wanted) => {
            "text with another delimiter, null marker, quote, escape or charset".into()
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the folder holds {difference}"))
        .with_fix("load it in the format it has, or replace all of it"))
}

pub fn new_definition(schema: &TableSchema, options: &TableOptions) -> Result<Definition> {
    let mut options = options.clone();
    options.location = options.location.as_deref().map(crate::disk::resolve).transpose()?;
    if options.lifecycle_days == Some(0) {
        return Err(Error::invalid("a lifecycle lasts at least one day"));
    }
    Ok(Definition { schema: stored_schema(schema)?, options, properties: Properties::new() })
}

/// Checks a schema and gives it the form in which it is stored. Every column is nullable.
pub fn stored_schema(schema: &TableSchema) -> Result<TableSchema> {
    let mut seen = HashSet::new();
    if let Some(field) =
        schema.columns.fields().iter().find(|it| it.name().is_empty() || !seen.insert(it.name().to_lowercase()))
    {
        return Err(Error::invalid(format!("the column name {:?} is empty or appears twice", field.name()))
            .with_fix("give each column a name of its own; case does not tell names apart"));
    }
    let spelled = |names: &[String]| -> Result<Vec<String>> {
        let names: Vec<String> = names
            .iter()
            .map(|name| Ok(schema.columns.field(schema.require(name)?).name().clone()))
            .collect::<Result<_>>()?;
        match names.iter().collect::<HashSet<_>>().len() == names.len() {
            true => Ok(names),
            false => Err(Error::invalid(format!("{} names a column twice", names.join(", ")))),
        }
    };
    let (partition_by, key) = (spelled(&schema.partition_by)?, spelled(&schema.key)?);
    let stored = |field: &FieldRef| {
        let stored = stored_field(field.name(), field, true).at(|| format!("column {}", field.name()))?;
        Ok(stored.with_metadata(field.metadata().clone()))
    };
    let mut fields = schema.columns.fields().iter().map(stored).collect::<Result<Vec<_>>>()?;
    fields.sort_by_key(|field| partition_by.iter().position(|name| name == field.name()));
    if fields.len() == partition_by.len() {
        return Err(Error::invalid("a table needs a column that is not a partition column"));
    }
    fields[fields.len() - partition_by.len()..].iter().try_for_each(partition::check_type)?;
    Ok(TableSchema { columns: Arc::new(Schema::new(fields)), partition_by, key, comment: schema.comment.clone() })
}

fn stored_field(name: &str, field: &Field, nullable: bool) -> Result<Field> {
    Ok(Field::new(name, stored_type(field.data_type())?, nullable))
}

/// The inner names are those that Delta's Arrow readers use.
fn stored_type(given: &DataType) -> Result<DataType> {
    use DataType as T;
    Ok(match given {
        T::Boolean | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::Float32 | T::Float64 | T::Date32 => given.clone(),
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 => T::Int64,
        T::UInt64 => T::Decimal128(20, 0),
        T::Decimal32(precision, scale) | T::Decimal64(precision, scale) | T::Decimal128(precision, scale)
            if *scale >= 0 =>
        {
            T::Decimal128(*precision, *scale)
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Timestamp(_, None) => wall_clock_type(),
        T::Timestamp(_, Some(_)) => instant_type(),
        T::Dictionary(_, values) => stored_type(values)?,
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            T::List(Arc::new(stored_field("element", item, true)?))
        }
        T::Struct(fields) => {
            T::Struct(fields.iter().map(|field| stored_field(field.name(), field, true)).collect::<Result<_>>()?)
        }
        T::Map(entries, _) if let T::Struct(pair) = entries.data_type() => {
            let pair = vec![stored_field("key", &pair[0], false)?, stored_field("value", &pair[1], true)?];
            T::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        other => {
            return Err(Error::invalid(format!("a table can't hold the type {}", type_name(other)))
                .with_fix("cast it to another"));
        }
    })
}
