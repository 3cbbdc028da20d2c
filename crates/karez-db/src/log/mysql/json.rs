//! MySQL's binary JSON, spelled as the server spells it.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::rows::{decimal_text, write_clock};
use crate::socket::Fields;

/// The server's own limit is 100.
const MAX_DEPTH: usize = 200;

/// MySQL 5.7 writes a whole double without `.0`, and leaves U+001F and the line breaks of Base64 unescaped.
pub fn write_json(document: &[u8], is_mysql_5: bool, out: &mut Vec<u8>) -> Option<()> {
    match document.split_first() {
        Some((&kind, value)) => write_value(kind, value, (0, is_mysql_5), out),
        None => out.write_all(b"null").ok(),
    }
}

fn write_value(kind: u8, bytes: &[u8], (depth, is_mysql_5): (usize, bool), out: &mut Vec<u8>) -> Option<()> {
    let mut fields = Fields(bytes);
    match kind {
        0..=3 if depth < MAX_DEPTH => return write_members(kind, bytes, (depth, is_mysql_5), out),
        4 => out.write_all(["null", "true", "false"].get(usize::from(fields.byte()?))?.as_bytes()),
        5 => write!(out, "{}", i16::from_le_bytes(fields.array()?)),
        6 => write!(out, "{}", u16::from_le_bytes(fields.array()?)),
        7 => write!(out, "{}", i32::from_le_bytes(fields.array()?)),
        8 => write!(out, "{}", u32::from_le_bytes(fields.array()?)),
        9 => write!(out, "{}", i64::from_le_bytes(fields.array()?)),
        10 => write!(out, "{}", u64::from_le_bytes(fields.array()?)),
        11 => out.write_all(double(f64::from_le_bytes(fields.array()?), is_mysql_5)?.as_bytes()),
        12 => return write_string(counted(&mut fields)?, is_mysql_5, out),
        15 => return write_opaque(fields.byte()?, counted(&mut fields)?, is_mysql_5, out),
        _ => return None,
    }
    .ok()
}

/// A count and a size, an entry for each key, one for each value, and then the keys and values themselves.
fn write_members(kind: u8, bytes: &[u8], (depth, is_mysql_5): (usize, bool), out: &mut Vec<u8>) -> Option<()> {
    let (is_object, width) = (kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 });
    let number = |at: usize, width: usize| {
        Some(bytes.get(at..at + width)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    let count = number(0, width)?;
    let values = 2 * width + if is_object { count * (width + 2) } else { 0 };
    out.push(if is_object { b'{' } else { b'[' });
    for member in 0..count {
        out.extend_from_slice(if member > 0 { b", " } else { b"" });
        if is_object {
            let entry = 2 * width + member * (width + 2);
            write_string(bytes.get(number(entry, width)?..)?.get(..number(entry + width, 2)?)?, is_mysql_5, out)?;
            out.extend_from_slice(b": ");
        }
        let entry = values + member * (width + 1);
        let kind = *bytes.get(entry)?;
        let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
        write_value(
            kind,
            bytes.get(if is_inline { entry + 1 } else { number(entry + 1, width)? }..)?,
            (depth + 1, is_mysql_5),
            out,
        )?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

fn counted<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = fields.byte()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return fields.bytes(length);
        }
    }
    None
}

fn write_string(text: &[u8], is_mysql_5: bool, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    for (position, part) in str::from_utf8(text).ok()?.split(|character| is_mysql_5 && character == '\x1f').enumerate()
    {
        let quoted = serde_json::to_vec(part).ok()?;
        out.extend((position > 0).then_some(0x1F));
        out.extend_from_slice(&quoted[1..quoted.len() - 1]);
    }
    out.push(b'"');
    Some(())
}

/// The shortest digits, with an exponent only beyond fifteen places either way.
fn double(value: f64, is_mysql_5: bool) -> Option<String> {
    // Of two equally near spellings, Rust's shortest takes the larger, and the server the even one.
    let even = |shortest: String, spell: &dyn Fn(usize) -> String| {
        let decimals = shortest.split_once('.').map_or(0, |(_, rest)| rest.find('e').unwrap_or(rest.len()));
        Some(spell(decimals)).filter(|text| text.parse() == Ok(value)).unwrap_or(shortest)
    };
    let scientific = even(format!("{value:e}"), &|decimals| format!("{value:.decimals$e}"));
    let plain = even(value.to_string(), &|decimals| format!("{value:.decimals$}"));
    let exponent: i32 = scientific.split_once('e')?.1.parse().ok()?;
    Some(match exponent {
        -15.. if plain.contains('.') && plain.trim_start_matches('-').len() <= 34 - usize::from(value < 0.0) => plain,
        0..15 if is_mysql_5 => plain,
        0..15 => plain + ".0",
        _ => scientific,
    })
}

/// A value of an SQL type, by that type's code.
fn write_opaque(kind: u8, bytes: &[u8], is_mysql_5: bool, out: &mut Vec<u8>) -> Option<()> {
    const DECIMAL: u8 = 246;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    if let (DECIMAL, [precision, scale, digits @ ..]) = (kind, bytes) {
        return decimal_text(digits, *precision, *scale, out);
    }
    out.push(b'"');
    if matches!(kind, 7 | DATE | TIME | 12) {
        let packed = i64::from_le_bytes(*bytes.first_chunk()?);
        let (whole, micros) = (packed.unsigned_abs() >> 24, packed.unsigned_abs() & 0xFF_FFFF);
        let (months, day) = (whole >> 22, whole >> 17 & 31);
        if kind != TIME {
            write!(out, "{:04}-{:02}-{day:02}{}", months / 13, months % 13, if kind == DATE { "" } else { " " })
                .ok()?;
        }
        if kind != DATE {
            write_clock(packed < 0, if kind == TIME { whole } else { whole & 0x1_FFFF }, micros, 6, out)?;
        }
    } else {
        let text = BASE64_STANDARD.encode(bytes);
        write!(out, "base64:type{kind}:").ok()?;
        out.extend(
            text.as_bytes().chunks(76).collect::<Vec<_>>().join(if is_mysql_5 { "\n" } else { "\\n" }.as_bytes()),
        );
    }
    out.push(b'"');
    Some(())
}
