//! The HTTP side of karez.

mod frame;
mod keys;
pub mod sessions;
pub mod tunnel;
pub mod web;

pub use frame::{Server, Tls};
pub use keys::{Key, Keys, Rights};
