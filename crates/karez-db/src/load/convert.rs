//! Values from one type to another, exactly or not at all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use karez_core::{Error, Result, TextFormat, type_name};
use karez_formats::text::{Speller, parse_strings};
use karez_formats::{cast_exactly, digits, widens};

use super::limits::survives;

/// Whether the conversion moves between clock readings and instants, and so needs a time zone.
pub fn needs_zone(from: &DataType, to: &DataType) -> bool {
    let is_instant = |data_type: &DataType| matches!(data_type, DataType::Timestamp(_, Some(_)));
    from != &DataType::Null && to.is_temporal() && is_instant(from) != is_instant(to)
}

/// Unlike types meet in text, whose reader refuses to round or cut.
pub fn convert(values: &ArrayRef, to: &DataType, zone: Option<&str>) -> Result<ArrayRef> {
    let from = values.data_type();
    if widens(from, to) || (*from == DataType::Boolean && to.is_integer()) {
        return cast_exactly(values, to);
    }
    if *from == DataType::Boolean && to.is_numeric() {
        return convert(&cast(values, &DataType::Int8)?, to, zone);
    }
    if digits(from).and(digits(to)).is_some()
        && let Ok(converted) = cast_exactly(values, to)
    {
        return Ok(converted);
    }
    let format = TextFormat { time_zone: zone.map(str::to_owned), ..TextFormat::tunnel() };
    let text = match from {
        _ if from.is_nested() => nested(values, false)?,
        DataType::Timestamp(_, Some(_)) if !to.is_temporal() => {
            map_text(&spell(values)?, |text| format!("{text}+00:00"))
        }
        _ => Speller::new(&format)?.to_strings(values)?,
    };
    if matches!(to, DataType::Utf8 | DataType::Binary) {
        return Ok(cast(&text, to)?);
    }
    let converted = parse_strings(&text, to, &format)?;
    let is_kept = |row: usize| match to {
        DataType::Float32 => survives(text.value(row), converted.as_primitive::<Float32Type>().value(row)),
        _ => survives(text.value(row), converted.as_primitive::<Float64Type>().value(row)),
    };
    match (0..text.len()).find(|&row| to.is_floating() && text.is_valid(row) && !is_kept(row)) {
        Some(row) => Err(Error::data(format!("{} would be rounded as a {}", text.value(row), type_name(to)))),
        None => Ok(converted),
    }
}

/// Instants come in UTC, without an offset.
pub fn spell(values: &dyn Array) -> Result<StringArray> {
    Speller::new(&TextFormat::tunnel())?.to_strings(values)
}

pub fn map_text(values: &StringArray, change: impl Fn(&str) -> String) -> StringArray {
    values.iter().map(|text| text.map(&change)).collect()
}

pub fn hex(values: &ArrayRef, prefix: &str) -> ArrayRef {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    let spell = |bytes: &[u8]| {
        let mut text = String::with_capacity(prefix.len() + 2 * bytes.len());
        text.push_str(prefix);
        text.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        text
    };
    Arc::new(values.as_binary::<i32>().iter().map(|bytes| bytes.map(spell)).collect::<StringArray>())
}

/// Collections as JSON, or lists as PostgreSQL's arrays.
pub fn nested(values: &dyn Array, as_array: bool) -> Result<StringArray> {
    let null = if as_array { "NULL" } else { "null" };
    let item = |items: &StringArray, at: usize| if items.is_null(at) { null } else { items.value(at) }.to_owned();
    let rows = |open: char, close: char, members: &dyn Fn(usize) -> Vec<String>| {
        (0..values.len())
            .map(|row| values.is_valid(row).then(|| format!("{open}{}{close}", members(row).join(","))))
            .collect()
    };
    let span =
        |offsets: &[i32], row: usize| offsets[row].unsigned_abs() as usize..offsets[row + 1].unsigned_abs() as usize;
    let json = |text: &str| serde_json::Value::from(text).to_string();
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    Ok(match values.data_type() {
        DataType::List(_) => {
            let list = values.as_list::<i32>();
            let items = nested(list.values(), as_array)?;
            let members = |row| span(list.offsets(), row).map(|at| item(&items, at)).collect();
            if as_array { rows('{', '}', &members) } else { rows('[', ']', &members) }
        }
        DataType::Map(..) | DataType::Struct(_) if as_array => map_text(&nested(values, false)?, quoted),
        DataType::Map(..) => {
            let map = values.as_map();
            let (keys, items) = (spell(map.keys())?, nested(map.values(), false)?);
            let entry = |at| format!("{}:{}", json(keys.value(at)), item(&items, at));
            rows('{', '}', &|row| span(map.offsets(), row).map(entry).collect())
        }
        DataType::Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(|column| nested(column, false));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let named = || fields.iter().map(|field| json(field.name())).zip(&columns);
            rows('{', '}', &|row| named().map(|(name, items)| format!("{name}:{}", item(items, row))).collect())
        }
        DataType::Binary if as_array => map_text(hex(&values.slice(0, values.len()), "\\x").as_string(), quoted),
        leaf => {
            let text = convert(&values.slice(0, values.len()), &DataType::Utf8, None)?;
            map_text(text.as_string(), |text| match leaf {
                _ if as_array => quoted(text),
                DataType::Boolean => text.to_owned(),
                _ if leaf.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => text.to_owned(),
                _ => json(text),
            })
        }
    })
}
