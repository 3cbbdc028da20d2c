//! Hive's casts. A value that the other type can't hold becomes NULL, or an error where that is asked for.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Float64Array, Int64Array, ListArray, MapArray, RecordBatch,
    RecordBatchOptions, StringViewArray, StructArray, TimestampMicrosecondArray, new_null_array,
};
use datafusion::arrow::compute::cast as arrow_cast;
use datafusion::arrow::datatypes::DataType::{
    Binary, Boolean, Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, List, Map, Null, Struct,
    Timestamp, Utf8, Utf8View,
};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, SchemaRef, TimestampMicrosecondType,
    i256,
};
use datafusion::arrow::util::display::array_value_to_string;
use jiff::tz::TimeZone;
use karez_core::{Error, TextFormat, instant_type, type_name, wall_clock_type};
use karez_formats::text::{Speller, parse_strings};

use super::calendar::{self, DAY_SECONDS};
use super::decimal::{self, Rounding};
use crate::error::{Result, invalid};
use crate::settings::Settings;
use crate::types::{self, TEXT};
use crate::value::Value;

const DAY_MICROS: i64 = DAY_SECONDS * 1_000_000;

#[derive(Clone)]
struct Caster {
    zone: TimeZone,
    /// Hive's `CAST` spells a boolean in capitals; its other conversions don't.
    is_explicit: bool,
    is_lenient: bool,
    /// Makes a lost value an error: where it happened, and the fix.
    complaint: Option<(String, &'static str)>,
}

impl Caster {
    fn new(settings: &Settings, is_explicit: bool) -> Self {
        let fix = "clean the value first, or SET odps.sql.udf.strict.mode=false; to get NULL";
        let complaint = settings.is_strict().then(|| ("strict mode".to_owned(), fix));
        Self { zone: settings.zone.clone(), is_explicit, is_lenient: !settings.is_maxcompute(), complaint }
    }
}

pub(crate) fn to(value: Value, to: &DataType, settings: &Settings) -> Result<Value> {
    Caster::new(settings, false).value(value, to)
}

pub(crate) fn explicit(value: Value, to: &DataType, settings: &Settings) -> Result<Value> {
    // An instant stays one, or the hour that happens twice would be lost.
    if value.data_type == instant_type() && *to == wall_clock_type() {
        return Ok(value);
    }
    Caster::new(settings, true).value(value, to)
}

/// For a value on its way into a table.
pub(crate) fn for_column(value: Value, column: &str, to: &DataType, settings: &Settings) -> Result<Value> {
    let fix =
        "check the order of the columns; to store NULL as Hive does, CAST the value or SET karez.insert.strict=false;";
    let complaint = settings.strict_insert.then(|| (format!("column {column}"), fix));
    let caster = Caster { is_lenient: !settings.strict_insert, complaint, ..Caster::new(settings, true) };
    caster.value(value, &types::in_engine(to)).map_err(|fault| fault.within(format!("column {column}")))
}

pub(crate) fn in_zone(column: &ArrayRef, to: &DataType, zone: &TimeZone) -> Result<ArrayRef> {
    Caster { zone: zone.clone(), is_explicit: false, is_lenient: false, complaint: None }.array(column, to)
}

/// Between the engine's and the stored form of the same types.
pub(crate) fn columns(columns: &[ArrayRef], rows: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        columns.iter().zip(schema.fields()).map(|(column, field)| in_zone(column, field.data_type(), &TimeZone::UTC));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

pub(crate) fn batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    columns(batch.columns(), batch.num_rows(), schema)
}

/// Where Arrow's cast gives Hive's answer and can't fail, DataFusion can see through it.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (types::digits(from), types::digits(to)) {
        (Some((p1, s1)), Some((p2, s2))) => s1 <= s2 && p1 - s1 <= p2 - s2 && (from.is_integer() || !to.is_integer()),
        _ => (from.is_integer() && to.is_floating()) || matches!((from, to), (Float32, Float64) | (Null, _)),
    }
}

impl Caster {
    fn value(self, value: Value, to: &DataType) -> Result<Value> {
        if value.data_type == *to || (value.constant().is_none() && is_widening(&value.data_type, to)) {
            return Ok(value.widen(to));
        }
        self.array(&new_null_array(&value.data_type, 0), to)?;
        let place = self.complaint.as_ref().map_or("", |(place, _)| place);
        let name = format!(
            "{}_{}{}",
            if self.is_explicit { "as" } else { "to" },
            type_name(to),
            if place.is_empty() { String::new() } else { format!("[{place}]") }
        );
        let wanted = to.clone();
        Ok(Value::kernel(name, vec![value], to.clone(), move |columns| self.array(&columns[0], &wanted)))
    }

    fn array(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let nulls = array.nulls().cloned();
        Ok(match (array.data_type(), to) {
            (from, _) if from == to => Arc::clone(array),
            (Null, _) => new_null_array(to, array.len()),
            (List(_), List(item)) => {
                let list = array.as_list::<i32>();
                Arc::new(ListArray::try_new(
                    Arc::clone(item),
                    list.offsets().clone(),
                    self.array(list.values(), item.data_type())?,
                    nulls,
                )?)
            }
            (Map(..), Map(entry, _)) => {
                let entries: ArrayRef = Arc::new(array.as_map().entries().clone());
                let entries = self.array(&entries, entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(Arc::clone(entry), array.as_map().offsets().clone(), entries, nulls, false)?)
            }
            (Struct(own), Struct(fields)) if own.len() == fields.len() => {
                let columns = array
                    .as_struct()
                    .columns()
                    .iter()
                    .zip(fields)
                    .map(|(column, field)| self.array(column, field.data_type()));
                Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls)?)
            }
            (from, _) => {
                let cast = self
                    .leaf(array, to)?
                    .ok_or_else(|| invalid(format!("{} can't be cast to {}", type_name(from), type_name(to))))?;
                if let Some((place, fix)) = self.complaint.as_ref().filter(|_| cast.null_count() > array.null_count()) {
                    let row = (0..array.len()).find(|row| array.is_valid(*row) && cast.is_null(*row)).unwrap_or(0);
                    let value: String = array_value_to_string(array, row)?.chars().take(60).collect();
                    return Err(Error::data(format!("{place}: the value {value:?} is no {}", type_name(to)))
                        .with_fix(fix)
                        .into());
                }
                cast
            }
        })
    }

    /// `None` if there is no such cast.
    fn leaf(&self, array: &ArrayRef, to: &DataType) -> Result<Option<ArrayRef>> {
        let via = |middle: &DataType| self.leaf(array, middle)?.map_or(Ok(None), |array| self.leaf(&array, to));
        let (from, zone) = (array.data_type(), &self.zone);
        let micros = || array.as_primitive::<TimestampMicrosecondType>();
        let times = |times: TimestampMicrosecondArray| -> ArrayRef { Arc::new(times.with_data_type(to.clone())) };
        let scale = decimal::shape(to).1;
        Ok(Some(match (from, to) {
            _ if from == to => Arc::clone(array),
            (Utf8 | Utf8View, Utf8 | Utf8View | Binary) => arrow_cast(array, to)?,
            (Utf8, _) | (_, Utf8) => return via(&TEXT),
            (Utf8View, _) => return self.parse(array, to),

            (Timestamp(_, Some(_)), Timestamp(_, None)) => {
                times(micros().unary_opt(|instant| calendar::wall_clock(zone, instant)))
            }
            (Timestamp(_, None), Timestamp(_, Some(_))) => {
                times(micros().unary_opt(|wall| calendar::instant(zone, wall)))
            }
            (Timestamp(_, Some(_)), Date32 | Utf8View) | (Date32, Timestamp(_, Some(_))) => {
                return via(&wall_clock_type());
            }
            (Timestamp(..), Date32) => {
                Arc::new(micros().unary_opt::<_, Date32Type>(|wall| wall.div_euclid(DAY_MICROS).try_into().ok()))
            }
            (Date32, Timestamp(..)) => {
                times(array.as_primitive::<Date32Type>().unary_opt(|days| i64::from(days).checked_mul(DAY_MICROS)))
            }
            (Timestamp(_, None), _) if to.is_numeric() => return via(&instant_type()),
            (Timestamp(..), _) if to.is_numeric() => {
                let seconds: ArrayRef = match to.is_integer() {
                    true => Arc::new(micros().unary::<_, Int64Type>(|instant| instant.div_euclid(1_000_000))),
                    false => {
                        Arc::new(micros().unary::<_, Decimal128Type>(i128::from).with_data_type(Decimal128(20, 6)))
                    }
                };
                return self.leaf(&seconds, to);
            }
            (_, Timestamp(_, None)) if from.is_numeric() => return via(&instant_type()),
            // Hive reads a whole number as milliseconds and any other as seconds.
            (_, Timestamp(..)) if from.is_numeric() => {
                let Some(scaled) = self.leaf(array, &Decimal128(38, if from.is_integer() { 3 } else { 6 }))? else {
                    return Ok(None);
                };
                times(scaled.as_primitive::<Decimal128Type>().unary_opt(|micros| micros.try_into().ok()))
            }

            (Boolean, Utf8View) if self.is_explicit => Arc::new(
                array
                    .as_boolean()
                    .iter()
                    .map(|flag| flag.map(|flag| if flag { "TRUE" } else { "FALSE" }))
                    .collect::<StringViewArray>(),
            ),
            (Binary, Utf8View) => Arc::new(
                array
                    .as_binary::<i32>()
                    .iter()
                    .map(|bytes| bytes.map(String::from_utf8_lossy))
                    .collect::<StringViewArray>(),
            ),
            (_, Utf8View) if from.is_primitive() || *from == Boolean => {
                let texts = Speller::new(&TextFormat::hive())?.to_strings(array)?;
                let trims = matches!(from, Decimal128(_, 1..));
                let texts = texts.iter().map(|text| {
                    text.map(|text| if trims { text.trim_end_matches('0').trim_end_matches('.') } else { text })
                });
                Arc::new(texts.collect::<StringViewArray>())
            }

            (Boolean, _) if to.is_numeric() => return self.leaf(&arrow_cast(array, &Int8)?, to),
            _ if !from.is_numeric() => return Ok(None),
            (Decimal128(..), Boolean | Float32) => return via(&Float64),
            (Decimal128(_, places), Float64) => Arc::new(
                array
                    .as_primitive::<Decimal128Type>()
                    .unary_opt::<_, Float64Type>(|value| decimal::to_double(value, (*places).into())),
            ),
            (_, Boolean | Float32 | Float64) => arrow_cast(array, to)?,
            (Float32 | Float64, Decimal128(..)) => {
                let rescale = |digits: Option<(i256, i32)>| {
                    digits.and_then(|(digits, places)| decimal::rescale(digits, places, scale, Rounding::HalfUp))
                };
                match array.as_primitive_opt::<Float32Type>() {
                    Some(floats) => {
                        decimal::collect(floats.iter().map(|value| rescale(decimal::shortest(value?))), to)?
                    }
                    None => decimal::collect(
                        array.as_primitive::<Float64Type>().iter().map(|value| rescale(decimal::shortest(value?))),
                        to,
                    )?,
                }
            }
            (Decimal128(_, places), Decimal128(..)) => decimal::collect(
                decimal::values(array).map(|value| decimal::rescale(value?, (*places).into(), scale, Rounding::HalfUp)),
                to,
            )?,
            (_, Decimal128(..)) => return self.leaf(&arrow_cast(array, &Decimal128(19, 0))?, to),
            _ if !to.is_integer() => return Ok(None),
            // Arrow gives NULL where the value is out of range.
            (Decimal128(..), _) => arrow_cast(array, to)?,
            _ if self.complaint.is_some() => arrow_cast(array, to)?,
            _ => java_integers(array, to)?,
        }))
    }

    fn parse(&self, array: &ArrayRef, to: &DataType) -> Result<Option<ArrayRef>> {
        let texts = array.as_string_view().iter();
        let parsed: ArrayRef = match to {
            Int8 | Int16 | Int32 | Int64 => Arc::new(texts.map(|text| parse_integer(text?)).collect::<Int64Array>()),
            Float64 => Arc::new(texts.map(|text| parse_double(text?)).collect::<Float64Array>()),
            Float32 => Arc::new(
                texts.map(|text| parse_double::<f32>(text?)).collect::<datafusion::arrow::array::Float32Array>(),
            ),
            Decimal128(..) => parse_strings(arrow_cast(array, &Utf8)?.as_string(), to, &TextFormat::hive())?,
            Boolean => {
                let is_true =
                    |text: &str| !["", "false", "0", "no", "off"].iter().any(|no| text.eq_ignore_ascii_case(no));
                Arc::new(texts.map(|text| text.map(is_true)).collect::<BooleanArray>())
            }
            Date32 => Arc::new(
                texts
                    .map(|text| calendar::parse_date(text?, self.is_lenient).map(calendar::days))
                    .collect::<Date32Array>(),
            ),
            Timestamp(..) => {
                let times = texts.map(|text| calendar::parse_time(text?, self.is_lenient).map(calendar::micros));
                return self.leaf(&(Arc::new(times.collect::<TimestampMicrosecondArray>()) as ArrayRef), to);
            }
            _ => return Ok(None),
        };
        Ok(Some(arrow_cast(&parsed, to)?))
    }
}

/// Java's narrowing: a double stops at the ends of an int or a long, and an integer loses its high bits.
fn java_integers(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let longs: Int64Array = match array.data_type().is_floating() {
        true => arrow_cast(array, &Float64)?
            .as_primitive::<Float64Type>()
            .unary(|value| if *to == Int64 { value as i64 } else { (value as i32).into() }),
        false => arrow_cast(array, &Int64)?.as_primitive().clone(),
    };
    let spare = 64 - 8 * to.primitive_width().unwrap_or(8);
    Ok(arrow_cast(&longs.unary::<_, Int64Type>(|value| value << spare >> spare), to)?)
}

/// A fraction is cut off. Spaces and exponents are not allowed.
fn parse_integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        match text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|byte| byte.is_ascii_digit()))? {
            ("" | "-" | "+", fraction) => (!fraction.is_empty()).then_some(0),
            (whole, _) => whole.parse().ok(),
        }
    })
}

/// Java's grammar, which has `NaN`, `Infinity` and `1d`, but not `inf`.
pub(super) fn parse_double<T: std::str::FromStr>(text: &str) -> Option<T> {
    let text = text.trim_ascii();
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    let is_number = number.ends_with(|c: char| c.is_ascii_digit() || c == '.')
        || matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity");
    is_number.then(|| number.parse().ok())?
}
