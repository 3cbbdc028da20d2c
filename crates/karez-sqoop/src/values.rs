//! The small languages inside flags' values.

use std::path::PathBuf;

use karez_core::{Context, Error, Result};
use percent_encoding::percent_decode_str;

use crate::Arguments;

/// One character, or `None` for `\0`. Sqoop keeps the first character of a longer value.
pub fn character(text: &str) -> Result<Option<char>> {
    let coded = |digits: &str, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
    let found = match text.strip_prefix('\\') {
        None | Some("") => text.chars().next(),
        Some(code) if let Some(hex) = code.strip_prefix("0x").or(code.strip_prefix("0X")) => coded(hex, 16),
        Some(code) if code.starts_with('0') => coded(code, 8),
        Some(code) => code.parse().ok().and_then(escaped),
    };
    let bad = || {
        Error::invalid(format!("{text:?} is not a character"))
            .with_fix(r"write one such as ',', '\t', '\001' or '\0x7f'")
    };
    Ok(Some(found.ok_or_else(bad)?).filter(|found| *found != '\0'))
}

fn escaped(letter: char) -> Option<char> {
    let pairs =
        [('b', '\x08'), ('f', '\x0c'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\'', '\''), ('\\', '\\')];
    pairs.into_iter().find(|(name, _)| *name == letter).map(|(_, meaning)| meaning)
}

/// The inside of a Java string literal. A backslash that starts no escape stays, so `\N` and `\\N` are alike.
pub fn java_string(mut text: &str) -> String {
    let mut meant = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        let octal = after.bytes().take(3).take_while(|digit| (b'0'..b'8').contains(digit)).count();
        let coded = |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
        let (found, length) = match after.chars().next() {
            Some('u') => (coded(after.get(1..5), 16), 5),
            Some('0'..='7') => (coded(after.get(..octal), 8), octal),
            letter => (letter.and_then(escaped), 1),
        };
        meant.extend(before.chars().chain([found.unwrap_or('\\')]));
        text = found.map_or(after, |_| &after[length..]);
    }
    meant + text
}

/// `a=T,b=DECIMAL(10,2)`, with percent escapes.
pub fn column_map(text: &str) -> Result<Vec<(String, String)>> {
    let mut depth = 0;
    let entries = text.split(|character| {
        depth += i32::from(matches!(character, '(' | '<')) - i32::from(matches!(character, ')' | '>'));
        character == ',' && depth == 0
    });
    let decode =
        |part: &str| percent_decode_str(part).decode_utf8_lossy().trim().trim_matches(['\'', '"', '`']).to_owned();
    let pair = |entry: &str| {
        let (column, kind) =
            entry.split_once('=').ok_or_else(|| Error::invalid(format!("{entry:?} is not column=type")))?;
        Ok((decode(column), decode(kind)))
    };
    entries.filter(|entry| !entry.trim().is_empty()).map(pair).collect()
}

/// A Hadoop path on the local file system.
pub fn local_path(text: &str) -> Result<PathBuf> {
    let path = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
    match path.split_once(":/").filter(|(scheme, _)| scheme.chars().all(|letter| letter.is_ascii_alphanumeric())) {
        Some((scheme, _)) => {
            Err(Error::invalid(format!("{scheme}: paths are not supported"))
                .with_fix("name a local or a mounted folder"))
        }
        None => Ok(path.into()),
    }
}

impl Arguments {
    pub fn path(&self, flag: &str) -> Result<Option<PathBuf>> {
        self.filled(flag)?.map(local_path).transpose().at(|| format!("--{flag}"))
    }

    pub fn require_path(&self, flag: &str) -> Result<PathBuf> {
        local_path(self.require(flag)?).at(|| format!("--{flag}"))
    }

    pub fn check_file_system(&self) -> Result<()> {
        let named = self.get("fs").or(self.property(&["fs.defaultFS", "fs.default.name"]));
        named.map_or(Ok(()), |name| local_path(name).map(drop).at(|| "the default file system"))
    }
}
