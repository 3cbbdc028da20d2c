//! Rounding, mathematics and the spelling of numbers.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
use datafusion::arrow::datatypes::DataType::{
    self, Binary, Boolean, Date32, Decimal128, Float64, Int32, Int64, Null, Utf8View,
};
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::functions::math;
use datafusion_spark::function::math as spark;

use super::arithmetic::number;
use super::decimal::{self, Rounding};
use super::rows::{Double, Long, Text, rows};
use super::{Call, MANY, Scalar, Table};
use crate::error::{Result, unsupported};
use crate::types::{self, MAX_DIGITS, TEXT};
use crate::value::Value;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("round", |call| round(call, Rounding::HalfUp)),
    ("bround", |call| round(call, Rounding::HalfEven)),
    ("floor", |call| whole(&call, Rounding::Floor, f64::floor)),
    ("ceil,ceiling", |call| whole(&call, Rounding::Ceiling, f64::ceil)),
    ("abs", |call| {
        let value = number(&call, call.take::<1>()?[0].clone())?;
        let result = value.data_type.clone();
        Ok(Value::call(spark::abs(), vec![value], result))
    }),
    ("sign", |call| {
        let result = if matches!(call.first_type(), Decimal128(..)) { Int32 } else { Float64 };
        Ok(call.library(math::signum(), &[Float64], Float64)?.widen(&result))
    }),
    ("ln", |call| real(call, |x| (x > 0.0).then(|| x.ln()))),
    ("log10", |call| real(call, |x| (x > 0.0).then(|| x.log10()))),
    ("log2", |call| real(call, |x| (x > 0.0).then(|| x.ln() / std::f64::consts::LN_2))),
    ("log", |call| match call.arguments.len() {
        1 => call.apply("ln", call.take::<1>()?),
        _ => {
            Ok(rows!(call, |base: Double, x: Double| -> Double { (base > 1.0 && x > 0.0).then(|| x.ln() / base.ln()) }))
        }
    }),
    ("exp", |call| real(call, |x| Some(x.exp()))),
    ("sqrt", |call| real(call, |x| (x >= 0.0).then(|| x.sqrt()))),
    ("cbrt", |call| real(call, |x| Some(x.cbrt()))),
    ("sin", |call| real(call, |x| Some(x.sin()))),
    ("cos", |call| real(call, |x| Some(x.cos()))),
    ("tan", |call| real(call, |x| Some(x.tan()))),
    ("asin", |call| real(call, |x| Some(x.asin()))),
    ("acos", |call| real(call, |x| Some(x.acos()))),
    ("atan", |call| real(call, |x| Some(x.atan()))),
    ("degrees", |call| real(call, |x| Some(x.to_degrees()))),
    ("radians", |call| real(call, |x| Some(x.to_radians()))),
    ("pow,power", |call| Ok(rows!(call, |base: Double, exponent: Double| -> Double { Some(base.powf(exponent)) }))),
    ("pi", |call| call.take().map(|[]| Value::literal(std::f64::consts::PI))),
    ("e", |call| call.take().map(|[]| Value::literal(std::f64::consts::E))),
    ("rand", |call| match call.arguments.len() {
        0 => call.library(math::random(), &[], Float64),
        _ => Err(unsupported("rand with a seed").with_fix("use rand(), or hash(key) for a sample that repeats")),
    }),
    ("hex", |call| call.library(spark::hex(), &[if call.first_type().is_integer() { Int64 } else { Binary }], TEXT)),
    ("unhex", |call| call.library(spark::unhex(), &[TEXT], Binary)),
    ("bin", |call| call.library(spark::bin(), &[Int64], TEXT)),
    ("shiftleft,shiftright", |call| {
        let (is_left, result, bits) = (
            call.name == "shiftleft",
            if *call.first_type() == Int64 { Int64 } else { Int32 },
            if *call.first_type() == Int64 { 63 } else { 31 },
        );
        call.cast(
            rows!(call.clone(), |value: Long, by: Long| -> Long {
                Some(if is_left { value << (by & bits) } else { value >> (by & bits) })
            }),
            &result,
        )
    }),
    ("conv", |call| {
        Ok(rows!(call, |text: Text, from: Long, to: Long| -> Text { convert_base(text.trim_ascii(), from, to) }))
    }),
    ("format_number", format_number),
    ("hash", hash),
    ("boolean,tinyint,smallint,int,bigint,float,double,string,binary,date,timestamp", |call| {
        let to = match call.name {
            "boolean" => Boolean,
            "tinyint" => DataType::Int8,
            "smallint" => DataType::Int16,
            "int" => Int32,
            "bigint" => Int64,
            "float" => DataType::Float32,
            "double" => Float64,
            "string" => TEXT,
            "binary" => Binary,
            "date" => Date32,
            _ => karez_core::wall_clock_type(),
        };
        call.take().and_then(|[value]| super::cast::explicit(value, &to, call.settings))
    }),
];

fn real(call: Call, function: fn(f64) -> Option<f64>) -> Result<Value> {
    Ok(rows!(call, |x: Double| -> Double { function(x) }))
}

fn whole(call: &Call, rounding: Rounding, of_double: fn(f64) -> f64) -> Result<Value> {
    let [value] = call.take()?;
    match value.data_type {
        Decimal128(..) => Ok(round_decimal(call.name, value, 0, rounding)),
        _ if value.data_type.is_integer() => call.cast(value, &Int64),
        _ => Ok(rows!(call.clone(), |x: Double| -> Long { Some(of_double(x) as i64) })),
    }
}

pub(super) fn round(call: Call, rounding: Rounding) -> Result<Value> {
    let call = call.defaults(1, &[Value::literal(0)])?;
    let (value, places) =
        (number(&call, call.arguments[0].clone())?, call.constant_integer(1)?.clamp(-400, 400) as i32);
    let result = value.data_type.clone();
    match result {
        Decimal128(..) => Ok(round_decimal(call.name, value, places, rounding)),
        _ if result.is_integer() && places >= 0 => Ok(value),
        _ if result.is_integer() => {
            call.cast(round_decimal(call.name, call.cast(value, &Decimal128(19, 0))?, places, rounding), &result)
        }
        _ => {
            let rounded = Value::kernel(
                format!("{}{places}", call.name),
                vec![call.cast(value, &Float64)?],
                Float64,
                move |columns| {
                    Ok(Arc::new(
                        columns[0]
                            .as_primitive::<Float64Type>()
                            .unary::<_, Float64Type>(|x| round_double(x, places, rounding).unwrap_or(x)),
                    ))
                },
            );
            call.cast(rounded, &result)
        }
    }
}

fn round_decimal(name: &str, value: Value, places: i32, rounding: Rounding) -> Value {
    let (precision, scale) = decimal::shape(&value.data_type);
    let whole = precision - scale + i32::from(places < scale);
    let kept = places.clamp(0, scale.max(MAX_DIGITS - whole));
    let result = types::decimal(whole + kept, kept);
    Value::kernel(format!("{name}{places}"), vec![value], result.clone(), move |columns| {
        let places = places.min(kept);
        let round =
            |value| decimal::rescale(decimal::rescale(value?, scale, places, rounding)?, places, kept, rounding);
        decimal::collect(decimal::values(&columns[0]).map(round), &result)
    })
}

/// Rounds the digits that the double prints as, so 1.005 goes up. Only near-ties need those digits.
fn round_double(x: f64, places: i32, rounding: Rounding) -> Option<f64> {
    let power = 10_f64.powi(places);
    let scaled = x * power;
    if rounding != Rounding::TowardZero
        && (0..=22).contains(&places)
        && scaled.abs() < 1e12
        && (scaled.fract().abs() - 0.5).abs() > 1e-3
    {
        return Some(scaled.round() / power + 0.0);
    }
    let (digits, scale) = decimal::shortest(x).filter(|(_, scale)| *scale > places)?;
    decimal::to_double(decimal::rescale(digits, scale, places, rounding)?.to_i128()?, places)
}

/// The number is unsigned and has 64 bits, unless the new base is negative.
fn convert_base(text: &str, from: i64, to: i64) -> Option<String> {
    let base = |base: i64| u32::try_from(base.unsigned_abs()).ok().filter(|base| (2..=36).contains(base));
    let (old, new) = (base(from).filter(|_| from > 0)?, u64::from(base(to)?));
    let mut digits = text.trim_start_matches('-').chars().map_while(|c| c.to_digit(old));
    let size = digits
        .try_fold(0_u64, |value, digit| value.checked_mul(old.into())?.checked_add(digit.into()))
        .unwrap_or(u64::MAX);
    let value = if text.starts_with('-') { size.wrapping_neg() } else { size };
    let (sign, size) = if to < 0 && value.cast_signed() < 0 { ("-", value.wrapping_neg()) } else { ("", value) };
    let places = std::iter::successors(Some(size), |rest| Some(rest / new).filter(|rest| *rest > 0));
    let digits: Vec<char> = places.filter_map(|rest| char::from_digit((rest % new) as u32, 36)).collect();
    (!text.is_empty()).then(|| format!("{sign}{}", String::from_iter(digits.iter().rev()).to_uppercase()))
}

fn format_number(call: Call) -> Result<Value> {
    call.arity(2..=2)?;
    let places =
        usize::try_from(call.constant_integer(1)?).ok().filter(|places| *places <= 38).ok_or_else(|| call.misfit())?;
    let (value, count) = (number(&call, call.arguments[0].clone())?, call.arguments[1].clone());
    let plain = match value.data_type.is_floating() {
        true => rows!(call.with([value, count.clone()]), |x: Double, _places: Long| -> Text {
            Some(format!("{x:.places$}"))
        }),
        false => call.apply("bround", [value, count.clone()])?,
    };
    Ok(rows!(Call { name: "with_commas", ..call.with([plain, count]) }, |plain: Text, _places: Long| -> Text {
        let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
        let mut text = whole.to_owned();
        let digits = whole.bytes().filter(u8::is_ascii_digit).count();
        (3..digits).step_by(3).for_each(|back| text.insert(whole.len() - back, ','));
        Some(if places > 0 && digits > 0 { format!("{text}.{fraction:0<places$}") } else { text })
    }))
}

/// Java's hash codes, as Hive's buckets use them.
fn hash(call: Call) -> Result<Value> {
    call.arity(1..=MANY)?;
    let widened = |value: &Value| match value.data_type {
        Int64 | Float64 | Utf8View => Ok(value.clone()),
        Null | Boolean | Date32 => Ok(value.clone().widen(&Int32)),
        _ if value.data_type.is_integer() => call.cast(value.clone(), &Int32),
        _ => Err(call.misfit()),
    };
    let mix = |code: i32, next: i32| code.wrapping_mul(31).wrapping_add(next);
    let of_bits = |bits: u64| (bits ^ (bits >> 32)) as i32;
    let codes = move |column: &ArrayRef| -> Int32Array {
        match column.data_type() {
            Int64 => column.as_primitive::<Int64Type>().unary(|value| of_bits(value.cast_unsigned())),
            Float64 => column.as_primitive::<Float64Type>().unary(|value| of_bits(value.to_bits())),
            Int32 => column.as_primitive().clone(),
            _ => column
                .as_string_view()
                .iter()
                .map(|text| Some(text?.bytes().map(|byte| byte.cast_signed().into()).fold(0, mix)))
                .collect(),
        }
    };
    Ok(Value::kernel("hash", call.arguments.iter().map(widened).collect::<Result<_>>()?, Int32, move |columns| {
        let mut hashes = vec![0; columns[0].len()];
        for column in columns {
            hashes.iter_mut().zip(&codes(column)).for_each(|(hash, code)| *hash = mix(*hash, code.unwrap_or(0)));
        }
        Ok(Arc::new(Int32Array::from(hashes)))
    }))
}
