//! Functions of text. Positions count characters from one.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, StringViewBuilder};
use datafusion::arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};
use datafusion::functions::{crypto, string, unicode};
use datafusion_spark::function::{hash, string as spark, url};

use super::rows::{Bytes, Int, Long, Text, rows};
use super::{Call, MANY, Scalar, Table};
use crate::error::{Result, invalid};
use crate::types::{TEXT, list_of};
use crate::value::Value;

const MAX_MADE_BYTES: usize = 64 << 20;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("concat,||", |call| {
        call.arity(1..=MANY).and_then(|()| call.library(spark::concat(), &vec![TEXT; call.arguments.len()], TEXT))
    }),
    ("concat_ws", concat_ws),
    ("substr,substring", |call| {
        let zero_is_first = !call.settings.is_maxcompute();
        let call = call.defaults(2, &[Value::literal(i64::MAX)])?;
        if *call.first_type() == Binary {
            return Err(call.misfit());
        }
        Ok(rows!(call, |text: Text, start: Long, length: Long| -> Text {
            (start != 0 || zero_is_first).then(|| substring(text, start, length))
        }))
    }),
    ("length,char_length,character_length", |call| match call.first_type() {
        Binary => call.apply("octet_length", call.arguments.clone()),
        _ => call.library(unicode::character_length(), &[TEXT], Int32),
    }),
    ("octet_length,lengthb", |call| match call.first_type() {
        Binary => Ok(rows!(call, |bytes: Bytes| -> Int { i32::try_from(bytes.len()).ok() })),
        _ => call.library(string::octet_length(), &[TEXT], Int32),
    }),
    ("lower,lcase,tolower", |call| call.library(string::lower(), &[TEXT], TEXT)),
    ("upper,ucase,toupper", |call| call.library(string::upper(), &[TEXT], TEXT)),
    ("initcap", |call| {
        Ok(rows!(call, |text: Text| -> Text {
            let capital = |word: &str| {
                word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect::<String>()
            };
            Some(text.to_lowercase().split_inclusive(char::is_whitespace).map(capital).collect::<String>())
        }))
    }),
    ("trim", |call| call.library(string::btrim(), &[TEXT], TEXT)),
    ("ltrim", |call| call.library(string::ltrim(), &[TEXT], TEXT)),
    ("rtrim", |call| call.library(string::rtrim(), &[TEXT], TEXT)),
    ("lpad,rpad", |call| {
        let is_left = call.name == "lpad";
        Ok(rows!(call, try |text: Text, length: Long, pad: Text| -> Text {
            let missing = usize::try_from(length).ok()?.saturating_sub(text.chars().count());
            let (text, padding) = (substring(text, 1, length), pad.chars().cycle().take(missing));
            (missing == 0 || !pad.is_empty()).then(|| {
                check_size(missing, 1).map(|()| if is_left { padding.chain(text.chars()).collect::<String>() } else { text.chars().chain(padding).collect() })
            })
        }))
    }),
    ("repeat", |call| {
        Ok(rows!(call, try |text: Text, times: Long| -> Text {
            let times = usize::try_from(times).unwrap_or(0);
            Some(check_size(times, text.len()).map(|()| text.repeat(times)))
        }))
    }),
    ("space", |call| call.take().and_then(|[count]| call.apply("repeat", [Value::text(" "), count]))),
    ("reverse", |call| call.library(unicode::reverse(), &[TEXT], TEXT)),
    ("instr", |call| call.library(unicode::strpos(), &[TEXT, TEXT], Int32)),
    ("locate", |call| {
        Ok(rows!(call.defaults(2, &[Value::literal(1)])?, |part: Text, text: Text, start: Long| -> Int {
            let rest = substring(text, start, i64::MAX);
            let found = rest.find(part).filter(|_| start > 0);
            found.map_or(Some(0), |at| i32::try_from(text[..text.len() - rest.len() + at].chars().count() + 1).ok())
        }))
    }),
    ("replace", |call| Ok(rows!(call, |text: Text, old: Text, new: Text| -> Text { Some(text.replace(old, new)) }))),
    ("translate", |call| call.library(unicode::translate(), &[TEXT, TEXT, TEXT], TEXT)),
    ("ascii", |call| Ok(rows!(call, |text: Text| -> Int { Some(text.bytes().next().map_or(0, u8::cast_signed)) }))),
    ("chr", |call| call.library(spark::char(), &[Int64], TEXT)),
    ("find_in_set", |call| call.library(unicode::find_in_set(), &[TEXT, TEXT], Int32)),
    ("substring_index", |call| call.library(unicode::substr_index(), &[TEXT, TEXT, Int64], TEXT)),
    ("split_part", |call| call.library(string::split_part(), &[TEXT, TEXT, Int64], TEXT)),
    ("left", |call| call.take().and_then(|[text, length]| call.apply("substr", [text, Value::literal(1), length]))),
    ("right", |call| {
        Ok(rows!(call, |text: Text, length: Long| -> Text {
            Some(substring(text, -length.clamp(0, text.chars().count().try_into().ok()?), length))
        }))
    }),
    ("levenshtein", |call| call.library(string::levenshtein(), &[TEXT, TEXT], Int32)),
    ("soundex", |call| call.library(spark::soundex(), &[Utf8], TEXT)),
    ("elt", |call| {
        call.arity(2..=MANY)?;
        let choices =
            call.arguments[1..].iter().map(|choice| call.cast(choice.clone(), &TEXT)).collect::<Result<Vec<_>>>()?;
        call.apply(
            "[]",
            [call.apply("array", choices)?, call.apply("-", [call.arguments[0].clone(), Value::literal(1)])?],
        )
    }),
    ("printf,format_string", printf),
    ("md5", |call| call.library(crypto::md5(), &[if *call.first_type() == Binary { Binary } else { TEXT }], TEXT)),
    ("sha,sha1", |call| call.library(hash::sha1(), &[Binary], TEXT)),
    ("sha2", |call| call.library(hash::sha2(), &[Binary, Int32], TEXT)),
    ("crc32", |call| call.library(hash::crc32(), &[Binary], Int64)),
    ("base64", |call| {
        // Spark breaks long lines; Hive doesn't.
        call.apply("replace", [call.library(spark::base64(), &[Binary], TEXT)?, Value::text("\r\n"), Value::text("")])
    }),
    ("unbase64", |call| call.library(spark::unbase64(), &[Binary], Binary)),
    ("uuid", |call| call.library(string::uuid(), &[], TEXT)),
    ("parse_url", |call| {
        call.arity(2..=3).and_then(|()| call.library(url::try_parse_url(), &vec![Utf8; call.arguments.len()], TEXT))
    }),
];

fn check_size(times: usize, bytes: usize) -> Result<()> {
    if times.saturating_mul(bytes) > MAX_MADE_BYTES {
        Err(invalid("a padded or repeated string is longer than 64 MiB"))
    } else {
        Ok(())
    }
}

/// A negative start counts from the end.
fn substring(text: &str, start: i64, length: i64) -> &str {
    let count = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
    let after = |text: &str, characters: usize| match text.is_ascii() {
        true => characters.min(text.len()),
        false => text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at),
    };
    let first = match start {
        0.. => after(text, count(start.unsigned_abs()).saturating_sub(1)),
        _ => text.char_indices().nth_back(count(start.unsigned_abs()) - 1).map_or(text.len(), |(at, _)| at),
    };
    let rest = &text[first..];
    &rest[..after(rest, count(length.max(0).unsigned_abs()))]
}

/// Hive skips a NULL argument and spells a NULL in an array; MaxCompute gives NULL for a NULL argument.
fn concat_ws(call: Call) -> Result<Value> {
    call.arity(2..=MANY)?;
    let is_list = |(position, value): (usize, &Value)| position > 0 && value.data_type.is_nested();
    let types: Vec<_> = call
        .arguments
        .iter()
        .enumerate()
        .map(|argument| if is_list(argument) { list_of(TEXT) } else { TEXT })
        .collect();
    let needed = if call.settings.is_maxcompute() { types.len() } else { 1 };
    Ok(Value::kernel("concat_ws", call.coerced(&types)?, TEXT, move |columns| {
        let (mut output, mut parts) = (StringViewBuilder::with_capacity(columns[0].len()), Vec::new());
        for row in 0..columns[0].len() {
            parts.clear();
            for column in columns[1..].iter().filter(|column| column.is_valid(row)) {
                match column.as_list_opt::<i32>() {
                    Some(list) => {
                        let items = list.values().as_string_view();
                        parts.extend(
                            super::collections::span(list.offsets(), row)
                                .map(|item| if items.is_valid(item) { items.value(item) } else { "null" }),
                        );
                    }
                    None => parts.push(column.as_string_view().value(row)),
                }
            }
            let is_whole = columns[..needed].iter().all(|column| column.is_valid(row));
            output.append_option(is_whole.then(|| parts.join(columns[0].as_string_view().value(row))));
        }
        Ok(Arc::new(output.finish()))
    }))
}

/// The library rounds the binary value of a double, where Java rounds its printed digits, so that is done first.
fn printf(mut call: Call) -> Result<Value> {
    let format = call.constant_text(0)?.replace("%%", "").replace("%n", "");
    for (position, field) in format.split('%').enumerate().take(call.arguments.len()).skip(1) {
        let (flags, conversion) = field.split_at(field.find(char::is_alphabetic).unwrap_or(0));
        if flags.contains(['$', '<']) {
            return Err(crate::error::unsupported("a numbered argument in printf"));
        }
        if conversion.starts_with('f') && call.arguments[position].data_type.is_floating() {
            let places = flags.split_once('.').and_then(|(_, places)| places.parse().ok()).unwrap_or(6);
            call.arguments[position] =
                call.apply("round", [call.arguments[position].clone(), Value::literal(places)])?;
        }
    }
    let types: Vec<_> =
        call.arguments.iter().map(|value| if value.is_text() { Utf8 } else { value.data_type.clone() }).collect();
    call.library(spark::format_string(), &types, TEXT)
}
