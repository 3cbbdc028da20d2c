//! The binlog holds text in each column's own character set. The server says what each character stands for, since
//! its tables differ here and there from everyone else's.

use std::collections::HashMap;

use karez_core::{DatabaseUrl, Result};

use crate::{Connection, connect};

const CHARACTERS_PER_QUERY: usize = 500;

pub struct Charsets {
    url: DatabaseUrl,
    connection: Option<Box<dyn Connection>>,
    /// By character set, and by a character's bytes.
    known: HashMap<String, foldhash::HashMap<Box<[u8]>, String>>,
}

pub fn is_utf8(charset: &str) -> bool {
    matches!(charset, "" | "utf8" | "utf8mb3" | "utf8mb4" | "binary")
}

/// The bytes of each character.
fn characters<'a>(charset: &'a str, mut text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        let width = match (charset, *text.first()?, text.get(1).copied().unwrap_or_default()) {
            ("utf32", ..)
            | ("utf16", 0xD8..=0xDB, _)
            | ("utf16le", _, 0xD8..=0xDB)
            | ("gb18030", 0x81.., b'0'..=b'9') => 4,
            ("ujis" | "eucjpms", 0x8F, _) => 3,
            ("ucs2" | "utf16" | "utf16le", ..) | ("sjis" | "cp932", 0x81..=0x9F | 0xE0.., _) => 2,
            ("gbk" | "gb2312" | "gb18030" | "big5" | "euckr" | "ujis" | "eucjpms", 0x81.., _) => 2,
            _ => 1,
        };
        text.split_off(..text.len().min(width))
    })
}

impl Charsets {
    pub fn new(url: &DatabaseUrl) -> Self {
        Self { url: url.clone(), connection: None, known: HashMap::new() }
    }

    /// Appends the text in UTF-8.
    pub fn decode(&mut self, charset: &str, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if text.is_ascii() && !matches!(charset, "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7") {
            out.extend_from_slice(text);
            return Ok(());
        }
        let start = out.len();
        for character in characters(charset, text) {
            let Some(decoded) = self.known.get(charset).and_then(|known| known.get(character)) else {
                out.truncate(start);
                self.learn(charset, text)?;
                return self.decode(charset, text, out);
            };
            out.extend_from_slice(decoded.as_bytes());
        }
        Ok(())
    }

    fn learn(&mut self, charset: &str, text: &[u8]) -> Result<()> {
        let known = self.known.entry(charset.to_owned()).or_default();
        let mut unknown: Vec<&[u8]> =
            characters(charset, text).filter(|character| !known.contains_key(*character)).collect();
        unknown.sort_unstable();
        unknown.dedup();
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(connect(&self.url)?),
        };
        let convert = |character: &&[u8]| {
            let hex: String = character.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("CONVERT(_{charset} X'{hex}' USING utf8mb4)")
        };
        for part in unknown.chunks(CHARACTERS_PER_QUERY) {
            let answer =
                connection.run(&format!("SELECT {}", part.iter().map(convert).collect::<Vec<_>>().join(", ")))?;
            let decoded = answer.rows.into_iter().flatten().flatten().collect::<Vec<_>>();
            if decoded.len() != part.len() {
                return Err(karez_core::Error::data(format!("a value is not valid {charset}")));
            }
            known.extend(part.iter().map(|&character| character.into()).zip(decoded));
        }
        Ok(())
    }
}
