//! How rows are laid out in files.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    Text(Box<TextFormat>),
    Parquet,
    Avro,
    Orc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Deflate,
    Bzip2,
    Snappy,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFormat {
    pub layout: Layout,
    pub compression: Compression,
}

impl FileFormat {
    /// What managed tables are made of.
    pub const PARQUET: Self = Self { layout: Layout::Parquet, compression: Compression::Zstd };

    pub fn text(format: TextFormat) -> Self {
        Self { layout: Layout::Text(Box::new(format)), compression: Compression::None }
    }

    pub fn as_text(&self) -> Option<&TextFormat> {
        match &self.layout {
            Layout::Text(text) => Some(text),
            _ => None,
        }
    }

    /// What a file's name ends in. Hadoop's readers find a text file's codec by it.
    pub fn extension(&self) -> &'static str {
        match (&self.layout, self.compression) {
            (Layout::Parquet, _) => ".parquet",
            (Layout::Avro, _) => ".avro",
            (Layout::Orc, _) => ".orc",
            (Layout::Text(_), compression) => compression.extension(),
        }
    }
}

impl Layout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Text(_) => "text",
            Self::Parquet => "parquet",
            Self::Avro => "avro",
            Self::Orc => "orc",
        }
    }
}

impl Compression {
    pub const ALL: [Self; 6] = [Self::None, Self::Gzip, Self::Deflate, Self::Bzip2, Self::Snappy, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Bzip2 => "bzip2",
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Deflate => ".deflate",
            Self::Bzip2 => ".bz2",
            Self::Snappy => ".snappy",
            Self::Zstd => ".zst",
        }
    }

    /// The codec of a text file, by its name.
    pub fn of_file(name: &str) -> Self {
        let named = |codec: &Self| *codec != Self::None && name.ends_with(codec.extension());
        Self::ALL.into_iter().find(named).unwrap_or(Self::None)
    }
}

/// Delimited text. Start from a preset and change fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextFormat {
    pub field_delimiter: String,
    pub record_delimiter: String,
    /// Where records end in `\n`, `\r\n` ends one too.
    pub accept_crlf: bool,
    pub null_marker: String,
    /// Replaces `null_marker` in columns other than strings.
    pub non_string_null_marker: Option<String>,
    /// Writes a value that equals the null marker instead of stopping, although it will read back as NULL.
    pub allow_null_lookalikes: bool,
    pub quote: Option<Quote>,
    pub escape: Option<Escape>,
    pub spelling: Spelling,
    pub nesting: Nesting,
    /// A pattern of Java's `DateTimeFormatter` for datetimes and timestamps.
    pub time_pattern: Option<String>,
    /// The zone in which instants are spelled. The default is UTC.
    pub time_zone: Option<String>,
    /// A label such as `gbk`. The default is UTF-8, and a byte order mark overrides either.
    pub charset: Option<String>,
    /// Records to skip at the top of each file.
    pub header_lines: u32,
    /// Has no effect on a table of one column, where an empty line is a value.
    pub skip_empty_lines: bool,
    /// Missing fields are NULL and extra ones are dropped.
    pub allow_ragged_records: bool,
    /// A value that doesn't parse is NULL and one with too many decimals is rounded, as in Hive.
    pub bad_values_are_null: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    pub mark: u8,
    /// Encloses every field, not only those that need it.
    pub always: bool,
    /// RFC 4180: a mark inside a value is doubled, and a quoted null marker is text. Otherwise Sqoop's rules hold.
    pub doubled: bool,
}

impl Quote {
    pub const CSV: Self = Self { mark: b'"', always: false, doubled: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Escape {
    pub mark: u8,
    /// Line breaks become the letters `n` and `r` after the mark, so that a record stays on one line.
    pub letters: bool,
}

/// How values are written. Reading accepts any of the spellings, except of binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spelling {
    /// Java's `toString`: `1.0E7`, `07:08:09.0`, and binary as `00 ff`.
    Java,
    /// `1.0E7`, `07:08:09`, and binary in Base64.
    Hive,
    /// Doubles without an exponent (`10000000`), `07:08:09`, and raw binary.
    Plain,
    /// As `Plain`, with doubles as `1.0E7`.
    Exponential,
    /// As `Exponential`, with booleans as `1` and `0`.
    MySql,
}

/// How arrays, maps and structs are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nesting {
    /// Hive's delimiters. Deeper levels use the bytes 4 to 8.
    Delimited { items: u8, map_keys: u8 },
    /// JSON whose leaves are strings, with structs as objects.
    Json,
}

impl TextFormat {
    /// The default of Hive's text tables.
    pub fn hive() -> Self {
        Self {
            field_delimiter: "\x01".into(),
            record_delimiter: "\n".into(),
            accept_crlf: true,
            null_marker: "\\N".into(),
            non_string_null_marker: None,
            allow_null_lookalikes: false,
            quote: None,
            escape: None,
            spelling: Spelling::Hive,
            nesting: Nesting::Delimited { items: 2, map_keys: 3 },
            time_pattern: None,
            time_zone: None,
            charset: None,
            header_lines: 0,
            skip_empty_lines: false,
            allow_ragged_records: true,
            bad_values_are_null: true,
        }
    }

    pub fn sqoop() -> Self {
        Self { field_delimiter: ",".into(), null_marker: "null".into(), spelling: Spelling::Java, ..Self::strict() }
    }

    /// Commas and no quoting, with an empty field for NULL.
    pub fn tunnel() -> Self {
        Self {
            field_delimiter: ",".into(),
            null_marker: String::new(),
            spelling: Spelling::Plain,
            nesting: Nesting::Json,
            ..Self::strict()
        }
    }

    /// RFC 4180, in which an empty field is NULL and `""` is the empty string.
    pub fn csv() -> Self {
        Self { quote: Some(Quote::CSV), ..Self::tunnel() }
    }

    /// The default of MySQL's `LOAD DATA`.
    pub fn mysql() -> Self {
        Self {
            field_delimiter: "\t".into(),
            accept_crlf: false,
            escape: Some(Escape { mark: b'\\', letters: true }),
            spelling: Spelling::MySql,
            nesting: Nesting::Json,
            ..Self::strict()
        }
    }

    fn strict() -> Self {
        Self { skip_empty_lines: true, allow_ragged_records: false, bad_values_are_null: false, ..Self::hive() }
    }
}
