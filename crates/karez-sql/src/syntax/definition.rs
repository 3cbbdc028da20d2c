//! The grammar of `CREATE TABLE`.

use datafusion::arrow::datatypes::Field;
use karez_core::{COMMENT_KEY, Escape, Nesting, Quote, SOURCE_TYPE_KEY, TextFormat, type_name};

use super::CreateTable;
use super::parser::Parser;
use crate::error::{Result, invalid, unsupported};

/// What the names of Hadoop's input formats and SerDes say about the files.
const CLASSES: &[(&str, &str)] = &[
    ("TextInputFormat", "textfile"),
    ("MapredParquetInputFormat", "parquet"),
    ("ParquetHiveSerDe", "parquet"),
    ("OrcInputFormat", "orc"),
    ("OrcSerde", "orc"),
    ("AvroContainerInputFormat", "avro"),
    ("AvroSerDe", "avro"),
    ("LazySimpleSerDe", "textfile"),
    ("MultiDelimitSerDe", "textfile"),
    ("OpenCSVSerde", "textfile"),
];

type Properties = Vec<(String, String)>;

impl Parser {
    pub fn table_definition(&mut self) -> Result<CreateTable> {
        let (temporary, external) = (self.takes("temporary"), self.takes("external"));
        self.expect("table")?;
        let mut table = CreateTable::new(self.takes("if not exists"), self.name()?);
        (table.temporary, table.external) = (temporary, external);
        if self.sees("(") {
            self.parenthesized_list(|parser| {
                match parser.after("primary key", Self::column_names)? {
                    Some(key) => table.key = key,
                    None => table.columns.push(parser.column()?),
                }
                Ok(())
            })?;
        }
        let (at, mut properties) = (self.at(), Properties::new());
        while self.table_clause(&mut table, &mut properties)? {}
        for (key, value) in properties {
            table.set_property(&key, value).map_err(|fault| fault.near(at))?;
        }
        table.query = self.after("as", Self::query)?;
        let shapes = [!table.columns.is_empty(), table.like.is_some(), table.query.is_some()];
        if shapes.iter().filter(|given| **given).count() != 1 {
            return Err(invalid("a table needs exactly one of a list of columns, LIKE and AS SELECT").near(self.at()));
        }
        if table.columns.is_empty() && !table.partition_by.is_empty() {
            return Err(unsupported("PARTITIONED BY without a list of columns")
                .near(at)
                .with_fix("create the table, then INSERT into it"));
        }
        Ok(table)
    }

    fn table_clause(&mut self, table: &mut CreateTable, properties: &mut Properties) -> Result<bool> {
        self.refuse(&["stored by", "skewed by", "using"])?;
        if let Some(comment) = self.after("comment", Self::text)? {
            table.comment = Some(comment);
        } else if self.takes("partitioned by") {
            table.partition_by = self.parenthesized_list(Self::column)?;
        } else if self.takes_any(&["clustered by", "range clustered by"]).is_some() {
            self.column_names()?;
            self.after("sorted by", |parser| parser.parenthesized_list(Self::sort_key))?;
            self.after("into", |parser| parser.count::<u32>().and_then(|_| parser.expect("buckets")))?;
            self.notices.push("CLUSTERED BY has no effect: the files are not bucketed".into());
        } else if self.takes("row format delimited") {
            table.text.get_or_insert_with(TextFormat::hive);
            self.delimiters(properties)?;
        } else if self.takes("row format serde") {
            let is_csv = self.spelling().contains("OpenCSVSerde");
            table.stored_as = Some(self.class()?);
            if is_csv {
                table.text =
                    Some(TextFormat { field_delimiter: ",".into(), quote: Some(Quote::CSV), ..TextFormat::hive() });
            }
        } else if self.takes("stored as inputformat") {
            table.stored_as = Some(self.class()?);
            self.expect("outputformat")?;
            self.text()?;
        } else if self.takes("stored as") {
            let format = self.takes_any(&["textfile", "parquet", "orc", "avro", "aliorc"]).ok_or_else(|| {
                let fault = unsupported(format!("STORED AS {}", self.spelling().to_uppercase())).near(self.at());
                fault.with_fix("use TEXTFILE, PARQUET, ORC or AVRO, or leave the clause out")
            })?;
            table.stored_as = (format != "aliorc").then_some(format);
        } else if let Some(location) = self.after("location", Self::text)? {
            table.location = Some(location);
        } else if let Some(days) = self.after("lifecycle", Self::lifecycle)? {
            table.lifecycle = Some(days);
        } else if let Some(other) = self.after("like", Self::name)? {
            table.like = Some(other);
        } else if self.takes_any(&["tblproperties", "with serdeproperties"]).is_some() {
            properties.extend(self.properties()?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn class(&mut self) -> Result<&'static str> {
        let (at, class) = (self.at(), self.text()?);
        let known = CLASSES.iter().find(|(name, _)| class.rsplit('.').next() == Some(name));
        known.map(|(_, format)| *format).ok_or_else(|| unsupported(format!("the class {class}")).near(at))
    }

    /// Each clause is short for a SerDe property.
    fn delimiters(&mut self, properties: &mut Properties) -> Result<()> {
        let clauses = [
            ("fields terminated by", "field.delim"),
            ("escaped by", "escape.delim"),
            ("collection items terminated by", "collection.delim"),
            ("map keys terminated by", "mapkey.delim"),
            ("lines terminated by", "line.delim"),
            ("null defined as", "serialization.null.format"),
        ];
        while let Some((_, key)) = clauses.iter().find(|(phrase, _)| self.takes(phrase)) {
            properties.push(((*key).into(), self.text()?));
        }
        Ok(())
    }

    pub fn column(&mut self) -> Result<Field> {
        self.refuse(&["constraint", "foreign key"])?;
        let (name, start) = (self.word()?, self.index);
        let (data_type, declared) = (self.data_type()?, self.spelled_since(start));
        let declared =
            (declared != type_name(&data_type)).then(|| (SOURCE_TYPE_KEY.to_owned(), format!("sql:{declared}")));
        self.takes_any(&["not null", "null"]);
        self.refuse(&["default"])?;
        let comment = self.after("comment", Self::text)?;
        let metadata = comment.map(|comment| (COMMENT_KEY.to_owned(), comment)).into_iter().chain(declared);
        Ok(Field::new(name, data_type, true).with_metadata(metadata.collect()))
    }

    pub fn lifecycle(&mut self) -> Result<u32> {
        let at = self.at();
        Some(self.count()?).filter(|days| *days > 0).ok_or_else(|| invalid("a lifecycle is at least one day").near(at))
    }

    pub fn properties(&mut self) -> Result<Properties> {
        self.parenthesized_list(|parser| Ok((parser.text()?, parser.expect("=").and_then(|()| parser.text())?)))
    }
}

/// Hive reads a delimiter that is a number as that byte.
fn delimiter(value: &str) -> Result<String> {
    match value.parse::<i8>() {
        Ok(code) => {
            u8::try_from(code).map(|code| char::from(code).into()).map_err(|_| unsupported("a delimiter outside ASCII"))
        }
        Err(_) if value.is_empty() => Err(invalid("a delimiter can't be empty")),
        Err(_) => Ok(value.into()),
    }
}

impl CreateTable {
    pub fn set_property(&mut self, key: &str, value: String) -> Result<()> {
        let byte = || match delimiter(&value)?.as_bytes() {
            [byte] => Ok(*byte),
            _ => Err(invalid(format!("{value:?} must be one ASCII character"))),
        };
        let number = || value.parse::<u32>().map_err(|_| invalid(format!("{key} must be a whole number")));
        // Text properties mean nothing to other formats.
        let is_text = self.stored_as == Some("textfile")
            || (self.stored_as.is_none() && (self.text.is_some() || self.location.is_some()));
        let mut text = self.text.clone().unwrap_or_else(TextFormat::hive);
        match (key.to_lowercase().as_str(), &mut text.nesting) {
            ("field.delim" | "separatorchar", _) => text.field_delimiter = delimiter(&value)?,
            ("line.delim", _) => text.record_delimiter = delimiter(&value)?,
            // Hive 2 misspells it.
            ("collection.delim" | "colelction.delim", Nesting::Delimited { items, .. }) => *items = byte()?,
            ("mapkey.delim", Nesting::Delimited { map_keys, .. }) => *map_keys = byte()?,
            ("escape.delim", _) => text.escape = Some(Escape { mark: byte()?, letters: true }),
            ("quotechar", _) => text.quote = Some(Quote { mark: byte()?, ..Quote::CSV }),
            ("escapechar", _) if value != "\"" => text.escape = Some(Escape { mark: byte()?, letters: false }),
            ("serialization.null.format", _) => text.null_marker = value,
            ("serialization.encoding", _) => text.charset = Some(value),
            ("skip.header.line.count", _) => text.header_lines = number()?,
            (
                "skip.footer.line.count"
                | "timestamp.formats"
                | "serialization.last.column.takes.rest"
                | "avro.schema.url"
                | "avro.schema.literal"
                | "parquet.column.index.access",
                _,
            ) => return Err(unsupported(format!("the property {key}"))),
            ("parquet.compression" | "orc.compress" | "avro.output.codec" | "compression", _) => {
                self.compression = Some(value.to_lowercase())
            }
            ("comment", _) => self.comment = Some(value),
            ("lifecycle", _) => self.lifecycle = Some(number()?).filter(|days| *days > 0),
            ("external", _) => self.external |= value.eq_ignore_ascii_case("true"),
            _ => _ = self.properties.insert(key.into(), value),
        }
        if is_text {
            self.text = Some(text);
        }
        Ok(())
    }
}
