//! Hive's types: which ones the engine works in, and how two of them meet.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use karez_core::{instant_type, wall_clock_type};

pub(crate) const TEXT: DataType = DataType::Utf8View;
pub(crate) const MAX_DIGITS: i32 = 38;
/// A result with too many digits gives up decimals, down to this many.
const KEPT_PLACES: i32 = 6;

pub(crate) fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair), false)), false)
}

pub(crate) fn item_of(data_type: &DataType) -> Option<&DataType> {
    if let DataType::List(item) = data_type { Some(item.data_type()) } else { None }
}

pub(crate) fn entry_of(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?.data_type(), pair.get(1)?.data_type()))
}

fn with_leaves(data_type: &DataType, leaf: fn(&DataType) -> DataType) -> DataType {
    match (data_type, entry_of(data_type)) {
        (_, Some((key, value))) => map_of(with_leaves(key, leaf), with_leaves(value, leaf)),
        (DataType::List(item), _) => list_of(with_leaves(item.data_type(), leaf)),
        (DataType::Struct(fields), _) => DataType::Struct(
            fields.iter().map(|field| Field::new(field.name(), with_leaves(field.data_type(), leaf), true)).collect(),
        ),
        _ => leaf(data_type),
    }
}

/// Strings are views while a query runs.
pub(crate) fn in_engine(data_type: &DataType) -> DataType {
    with_leaves(data_type, |leaf| if leaf.is_string() { TEXT } else { leaf.clone() })
}

/// The type that a table or a caller gets. A bare NULL becomes a string.
pub(crate) fn stored(data_type: &DataType) -> DataType {
    with_leaves(data_type, |leaf| if leaf.is_string() || leaf.is_null() { DataType::Utf8 } else { leaf.clone() })
}

/// The digits and decimal places of an exact number type.
pub(crate) fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match *data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => (precision.into(), scale.into()),
        _ => return None,
    })
}

pub(crate) fn decimal(precision: i32, scale: i32) -> DataType {
    let precision = precision.clamp(1, MAX_DIGITS);
    DataType::Decimal128(precision as u8, scale.clamp(0, precision) as i8)
}

/// The type of an arithmetic result that would need these digits.
pub(crate) fn adjusted_decimal(precision: i32, scale: i32) -> DataType {
    decimal(precision, scale.min((MAX_DIGITS - (precision - scale)).max(KEPT_PLACES)))
}

pub(crate) fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// The type that holds the branches of a `CASE`, the parts of a `UNION` or the items of an array.
pub(crate) fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::{Date32, Float32, Float64, List, Map, Null, Struct, Timestamp, Utf8View};
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8View, other) | (other, Utf8View) if other.is_numeric() || is_time(other) => TEXT,
        (Timestamp(_, Some(_)), other) | (other, Timestamp(_, Some(_))) if is_time(other) => instant_type(),
        (Timestamp(..), Date32) | (Date32, Timestamp(..)) => wall_clock_type(),
        (Float64, other) | (other, Float64) if other.is_numeric() => Float64,
        (Float32, other) | (other, Float32) if other.is_numeric() => Float32,
        _ if left.is_integer() && right.is_integer() => std::cmp::max_by_key(left, right, |t| digits(t)).clone(),
        (List(left), List(right)) => list_of(common(left.data_type(), right.data_type())?),
        (Map(..), Map(..)) => {
            let (left, right) = (entry_of(left)?, entry_of(right)?);
            map_of(common(left.0, right.0)?, common(left.1, right.1)?)
        }
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let field = |(left, right): (&Arc<Field>, &Arc<Field>)| {
                Some(Field::new(left.name(), common(left.data_type(), right.data_type())?, true))
            };
            Struct(left.iter().zip(right).map(field).collect::<Option<_>>()?)
        }
        _ => {
            let ((p1, s1), (p2, s2)) = (digits(left)?, digits(right)?);
            let whole = (p1 - s1).max(p2 - s2);
            decimal(whole + s1.max(s2), s1.max(s2).min(MAX_DIGITS - whole))
        }
    })
}

/// `7`, `7l`, `7.5`, `7.5bd` or `7e3`, in the narrowest type that Hive gives it.
pub(crate) fn number_literal(text: &str) -> Option<ScalarValue> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let double = || number.parse::<f64>().ok().map(ScalarValue::from);
    match &text[number.len()..] {
        "y" => number.parse::<i8>().ok().map(Into::into),
        "s" => number.parse::<i16>().ok().map(Into::into),
        "l" => number.parse::<i64>().ok().map(Into::into),
        "bd" => decimal_literal(number),
        "" if !number.contains('e') => (number.parse::<i32>().ok().map(Into::into))
            .or_else(|| number.parse::<i64>().ok().map(Into::into))
            .or_else(|| decimal_literal(number))
            .or_else(double),
        _ => double(),
    }
}

fn decimal_literal(number: &str) -> Option<ScalarValue> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let (sign, whole) = whole.split_at(usize::from(whole.starts_with('-')));
    let fraction = fraction.trim_end_matches('0');
    let unscaled: i128 = format!("{sign}0{whole}{fraction}").parse().ok()?;
    let precision = u8::try_from((whole.trim_start_matches('0').len() + fraction.len()).max(1)).ok()?;
    let scale = i8::try_from(fraction.len()).ok()?;
    (i32::from(precision) <= MAX_DIGITS).then_some(ScalarValue::Decimal128(Some(unscaled), precision, scale))
}
