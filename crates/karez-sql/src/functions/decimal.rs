//! Exact arithmetic on scaled integers, with Hive's rounding. What doesn't fit is NULL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, i256};

use crate::error::Result;
use crate::types::{self, MAX_DIGITS};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    TowardZero,
}

pub(super) fn shape(data_type: &DataType) -> (i32, i32) {
    types::digits(data_type).unwrap_or((MAX_DIGITS, 0))
}

fn power(exponent: i32) -> Option<i256> {
    let exponent = u32::try_from(exponent).ok()?;
    10_i128.checked_pow(exponent).map(i256::from_i128).or_else(|| i256::from_i128(10).checked_pow(exponent))
}

fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Option<i256> {
    let quotient = match dividend.to_i128().zip(divisor.to_i128()) {
        Some((dividend, divisor)) => i256::from_i128(dividend.checked_div(divisor)?),
        None => dividend.checked_div(divisor)?,
    };
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let (is_negative, missing) =
        (dividend.is_negative() != divisor.is_negative(), divisor.wrapping_abs().wrapping_sub(remainder));
    let away = match rounding {
        _ if remainder == i256::ZERO => false,
        Rounding::HalfUp => remainder >= missing,
        Rounding::HalfEven => remainder > missing || (remainder == missing && quotient.as_i128() & 1 == 1),
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
        Rounding::TowardZero => false,
    };
    quotient.checked_add(if !away {
        i256::ZERO
    } else if is_negative {
        i256::MINUS_ONE
    } else {
        i256::ONE
    })
}

pub(super) fn rescale(value: i256, from: i32, to: i32, rounding: Rounding) -> Option<i256> {
    match to.checked_sub(from)? {
        0 => Some(value),
        _ if value == i256::ZERO => Some(value),
        more @ 1.. => value.checked_mul(power(more)?),
        fewer => power(-fewer).map_or(Some(i256::ZERO), |power| divide(value, power, rounding)),
    }
}

/// The digits that Java would print, and their scale.
pub(super) fn shortest(value: impl std::fmt::LowerExp) -> Option<(i256, i32)> {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    Some((i256::from_i128(digits), i32::try_from(fraction.len()).ok()? - exponent.parse::<i32>().ok()?))
}

/// The nearest double, which a plain division gives only for few digits.
pub(super) fn to_double(value: i128, scale: i32) -> Option<f64> {
    if value.unsigned_abs() < 1 << 53 && (0..=22).contains(&scale) {
        return Some(value as i64 as f64 / 10_f64.powi(scale));
    }
    format!("{value}e{}", -scale).parse().ok()
}

/// Collects values that have the scale of `data_type`.
pub(super) fn collect(values: impl Iterator<Item = Option<i256>>, data_type: &DataType) -> Result<ArrayRef> {
    let limit = 10_u128.pow(shape(data_type).0.unsigned_abs());
    let values: Decimal128Array =
        values.map(|value| value?.to_i128().filter(|value| value.unsigned_abs() < limit)).collect();
    Ok(Arc::new(values.with_data_type(data_type.clone())))
}

pub(super) fn values(array: &ArrayRef) -> impl Iterator<Item = Option<i256>> {
    array.as_primitive::<Decimal128Type>().iter().map(|value| value.map(i256::from_i128))
}

/// The digits and places that the result would need if there were no limit.
pub(super) fn result_shape(operator: &str, left: &DataType, right: &DataType) -> (i32, i32) {
    let ((p1, s1), (p2, s2)) = (shape(left), shape(right));
    match operator {
        "+" | "-" => ((p1 - s1).max(p2 - s2) + s1.max(s2) + 1, s1.max(s2)),
        "*" => (p1 + p2 + 1, s1 + s2),
        "/" => (p1 - s1 + s2 + (s1 + p2 + 1).max(6), (s1 + p2 + 1).max(6)),
        _ => ((p1 - s1).min(p2 - s2) + s1.max(s2), s1.max(s2)),
    }
}

/// Both operands are decimals.
pub(super) fn operate(operator: &str, left: Value, right: Value, result: DataType) -> Value {
    let (s1, s2, scale) = (shape(&left.data_type).1, shape(&right.data_type).1, shape(&result).1);
    let (symbol, wanted) = (operator.as_bytes()[0], result.clone());
    Value::kernel(format!("decimal{operator}{scale}"), vec![left, right], result, move |columns| {
        if symbol == b'*'
            && scale == s1 + s2
            && let Some(products) = small_products(&columns[0], &columns[1])
        {
            return Ok(Arc::new(products.with_data_type(wanted.clone())));
        }
        let row = |(left, right): (Option<i256>, Option<i256>)| {
            let (left, right, common) = (left?, right?, s1.max(s2));
            let aligned =
                || rescale(left, s1, common, Rounding::HalfUp).zip(rescale(right, s2, common, Rounding::HalfUp));
            let (exact, places) = match symbol {
                b'*' => (left.checked_mul(right)?, s1 + s2),
                b'/' => {
                    let shift = scale + s2 - s1;
                    (
                        divide(
                            left.checked_mul(power(shift.max(0))?)?,
                            right.checked_mul(power((-shift).max(0))?)?,
                            Rounding::HalfUp,
                        )?,
                        scale,
                    )
                }
                b'+' => (aligned().and_then(|(left, right)| left.checked_add(right))?, common),
                b'-' => (aligned().and_then(|(left, right)| left.checked_sub(right))?, common),
                _ => (aligned().and_then(|(left, right)| left.checked_rem(right))?, common),
            };
            rescale(exact, places, scale, Rounding::HalfUp)
        };
        collect(values(&columns[0]).zip(values(&columns[1])).map(row), &wanted)
    })
}

/// The product of two 64-bit values always has 38 digits or fewer.
fn small_products(left: &ArrayRef, right: &ArrayRef) -> Option<Decimal128Array> {
    let [left, right] = [left, right].map(|array| array.as_primitive::<Decimal128Type>());
    let is_small = |array: &Decimal128Array| {
        array.values().iter().fold(true, |small, value| small & i64::try_from(*value).is_ok())
    };
    let product = |left: i128, right: i128| i128::from(left as i64) * i128::from(right as i64);
    (is_small(left) && is_small(right)).then(|| datafusion::arrow::compute::binary(left, right, product).ok())?
}
