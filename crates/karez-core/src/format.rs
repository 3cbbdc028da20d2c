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
}

/// Delimited text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextFormat {
    pub field_delimiter: String,
    pub record_delimiter: String,
    pub null_marker: String,
}
