//! The words that every part of karez shares: names, schemas, partitions, transfers, errors and secrets.
//! Nothing here does I/O.

mod cancel;
mod database_url;
mod error;
mod format;
mod name;
mod partition;
mod schema;
mod secret;
mod strings;
mod transfer;
mod write;

pub use cancel::Cancel;
pub use database_url::{DatabaseUrl, Engine, Tls, TlsMode, ZeroDates};
pub use error::{Context, Error, ErrorKind, Result, closest_name};
pub use format::*;
pub use name::TableName;
pub use partition::PartitionSpec;
pub use schema::{COMMENT_KEY, SOURCE_TYPE_KEY, TableSchema, instant_type, type_name, wall_clock_type};
pub use secret::Secret;
pub use strings::into_strings;
pub use transfer::*;
pub use write::*;
