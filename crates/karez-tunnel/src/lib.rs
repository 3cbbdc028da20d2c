//! The MaxCompute Tunnel's wire format, and a client for it.
//!
//! Start at [`TableTunnel`]; the `examples` folder holds whole programs. [`wire`] is what client and server share.

mod sdk;
pub mod wire;

pub use karez_core::{Error, ErrorKind, PartitionSpec, Result, TableName};
pub use sdk::*;
pub use wire::{Codec, Column, ColumnType, Credentials, Schema};
