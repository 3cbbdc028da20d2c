//! Delimited text. [`Chunks`] cuts a stream at record ends, so that any number of threads can share one [`Decoder`].

mod calendar;
mod charset;
mod chunks;
mod clash;
mod column;
mod decode;
mod encode;
mod nested;
mod number;
mod scan;
mod sniff;
mod spell;
mod time;

use arrow::datatypes::Field;
pub use chunks::{Chunk, Chunks, MAX_RECORD_BYTES};
pub use clash::Clash;
pub use decode::{BadRecord, Decoder, Fault, parse_strings};
pub use encode::Encoder;
use karez_core::SOURCE_TYPE_KEY;
pub use sniff::{Misfit, show_delimiter, sniff};
pub use spell::Speller;
pub use time::find_zone;

pub(crate) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// A value as an error message shows it.
fn excerpt(value: &[u8]) -> String {
    const SHOWN_CHARACTERS: usize = 60;
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * SHOWN_CHARACTERS + 4)]);
    let shown: String = text.chars().take(SHOWN_CHARACTERS).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// Whether a column takes the null marker of strings. Times of day and very wide decimals are only carried as strings.
fn is_string(field: &Field) -> bool {
    let declared = field.metadata().get(SOURCE_TYPE_KEY).and_then(|full| full.split([':', '(', ' ']).nth(1));
    field.data_type().is_string() && !matches!(declared, Some("time" | "decimal" | "numeric"))
}
