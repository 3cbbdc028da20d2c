//! Results as text, spelled as Hive prints them.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use jiff::tz::TimeZone;
use karez_core::{TextFormat, wall_clock_type};
use karez_formats::text::Speller;

use crate::error::Result;
use crate::functions::{cast, collections::span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Arrays, maps and structs look like JSON; other values stand bare.
    Hive,
    /// Each value is JSON. Decimals keep all their digits, and binary is Base64.
    Json,
}

/// One string for each value; NULL stays NULL. Instants are shown in `zone`.
pub fn spell(column: &ArrayRef, style: Style, zone: &TimeZone) -> karez_core::Result<StringArray> {
    Ok(Spelling { style, zone }.column(column, style == Style::Json)?)
}

#[derive(Clone, Copy)]
struct Spelling<'a> {
    style: Style,
    zone: &'a TimeZone,
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn or_null(texts: &StringArray, row: usize) -> &str {
    if texts.is_valid(row) { texts.value(row) } else { "null" }
}

impl Spelling<'_> {
    fn column(self, column: &ArrayRef, quotes: bool) -> Result<StringArray> {
        let each = |text: &dyn Fn(usize) -> String| {
            (0..column.len()).map(|row| column.is_valid(row).then(|| text(row))).collect()
        };
        Ok(match column.data_type() {
            DataType::List(_) => {
                let (lists, items) = (column.as_list::<i32>(), self.column(column.as_list::<i32>().values(), true)?);
                each(&|row| {
                    format!(
                        "[{}]",
                        span(lists.offsets(), row).map(|item| or_null(&items, item)).collect::<Vec<_>>().join(",")
                    )
                })
            }
            DataType::Map(..) => {
                let maps = column.as_map();
                let (keys, values) = (self.column(maps.keys(), true)?, self.column(maps.values(), true)?);
                let entry = |entry: usize| match or_null(&keys, entry) {
                    key if self.style == Style::Json && !key.starts_with('"') => {
                        format!("{}:{}", quoted(key), or_null(&values, entry))
                    }
                    key => format!("{key}:{}", or_null(&values, entry)),
                };
                each(&|row| format!("{{{}}}", span(maps.offsets(), row).map(entry).collect::<Vec<_>>().join(",")))
            }
            DataType::Struct(fields) => {
                let members = column
                    .as_struct()
                    .columns()
                    .iter()
                    .map(|member| self.column(member, true))
                    .collect::<Result<Vec<_>>>()?;
                let pairs = |row| {
                    fields
                        .iter()
                        .zip(&members)
                        .map(|(field, texts)| format!("{}:{}", quoted(field.name()), or_null(texts, row)))
                        .collect::<Vec<_>>()
                };
                each(&|row| format!("{{{}}}", pairs(row).join(",")))
            }
            data_type => {
                let texts = match data_type {
                    DataType::Utf8 => column.as_string().clone(),
                    DataType::Decimal128(..) if quotes && self.style == Style::Hive => {
                        cast::in_zone(column, &DataType::Utf8, self.zone)?.as_string().clone()
                    }
                    DataType::Timestamp(..) => Speller::new(&TextFormat::hive())?.to_strings(&cast::in_zone(
                        column,
                        &wall_clock_type(),
                        self.zone,
                    )?)?,
                    _ => Speller::new(&TextFormat::hive())?.to_strings(column)?,
                };
                let is_bare = |text: &str| {
                    *data_type == DataType::Boolean
                        || (data_type.is_numeric()
                            && (self.style == Style::Hive || text.ends_with(|c: char| c.is_ascii_digit())))
                };
                if quotes {
                    each(&|row| {
                        Some(texts.value(row))
                            .filter(|text| is_bare(text))
                            .map_or_else(|| quoted(texts.value(row)), str::to_owned)
                    })
                } else {
                    texts
                }
            }
        })
    }
}
