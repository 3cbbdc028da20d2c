//! Parquet files, written for speed and read by column name.

mod read;
mod write;

use karez_core::Error;
use parquet::errors::ParquetError;
pub use read::{PageRange, ParquetFile};
pub use write::{Efforts, ParquetWriter, Tuning};

fn failure(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<std::io::Error>().map_or_else(Error::data, |io| (*io).into()),
        other => Error::data(other),
    }
}
