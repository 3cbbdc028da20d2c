//! The JSON with which the service describes sessions and errors.

use serde::{Deserialize, Serialize};

use super::Schema;

/// Query parameters that only karez knows.
pub mod extension {
    /// With `arrow`: the body holds [`ArrowTypes::Native`](crate::wire::ArrowTypes::Native).
    pub const NATIVE: &str = "karez_native";
    /// With `uploads`: rows replace those with the same key.
    pub const MERGE: &str = "karez_merge";
    /// With `downloads`: the session covers all partitions that match a partial spec.
    pub const MATCHING: &str = "karez_matching";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Normal,
    /// The commit has begun, and no more blocks are taken.
    Closing,
    Closed,
    Canceled,
    Expired,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct UploadInfo {
    #[serde(rename = "UploadID")]
    pub id: String,
    pub status: Status,
    pub schema: Schema,
    #[serde(default, rename = "UploadedBlockList")]
    pub blocks: Vec<BlockInfo>,
    #[serde(default)]
    pub max_field_size: usize,
    #[serde(default)]
    pub is_overwrite: bool,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockInfo {
    #[serde(rename = "BlockID")]
    pub id: u32,
    #[serde(default, rename = "RecordCount")]
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DownloadInfo {
    #[serde(rename = "DownloadID")]
    pub id: String,
    pub status: Status,
    pub schema: Schema,
    pub record_count: u64,
    /// The session's rows, in order. Only karez sends this.
    #[serde(default)]
    pub parts: Vec<Part>,
    #[serde(flatten)]
    pub origin: Origin,
}

/// The rows of one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Part {
    /// A value for each partition column.
    pub partition: Vec<Option<String>>,
    /// The lengths of row ranges that are cheap to read apart.
    pub splits: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Origin {
    pub owner: String,
    pub initiated: String,
    /// The project's. Only karez sends this, so it also shows that the [`extension`]s are understood.
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ErrorInfo {
    pub code: String,
    pub message: String,
}
