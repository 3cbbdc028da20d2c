//! `+ - * / %`, bit operators and intervals.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::DataType::{
    Date32, Decimal128, Duration, Float64, Int32, Int64, Interval, Null, Utf8View,
};
use datafusion::arrow::datatypes::{
    DataType, Int32Type, IntervalUnit, IntervalYearMonthType, TimeUnit, TimestampMicrosecondType,
};
use datafusion::logical_expr::{Expr, Operator};
use karez_core::wall_clock_type;

use super::rows::{Double, Long, Time, rows};
use super::{Call, Scalar, Table, calendar, cast, decimal};
use crate::error::{Result, unsupported};
use crate::types::{self, MAX_DIGITS};
use crate::value::Value;

const MONTHS: DataType = Interval(IntervalUnit::YearMonth);
const MICROS: DataType = Duration(TimeUnit::Microsecond);

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("+,-,*,/,%", arithmetic),
    ("mod", |call| call.apply("%", call.take::<2>()?)),
    ("div", |call| {
        if !call.arguments.iter().all(|value| value.data_type.is_integer() || value.data_type.is_null()) {
            return Err(call.misfit());
        }
        Ok(rows!(call, |left: Long, right: Long| -> Long { (right != 0).then(|| left.wrapping_div(right)) }))
    }),
    ("pmod", |call| {
        let [left, right] = call.take()?;
        let result = super::common_type([&number(&call, left.clone())?, &number(&call, right.clone())?])?;
        let shifted = call.apply("+", [call.apply("%", [left, right.clone()])?, right.clone()])?;
        cast::to(call.apply("%", [shifted, right])?, &result, call.settings)
    }),
    ("positive", |call| number(&call, call.take::<1>()?[0].clone())),
    ("negative", |call| {
        let value = number(&call, call.take::<1>()?[0].clone())?;
        let negated = value.constant().and_then(|constant| constant.arithmetic_negate().ok());
        Ok(negated.map_or_else(|| Value::new(Expr::Negative(Box::new(value.expr)), value.data_type), Value::literal))
    }),
    ("&", |call| bits(&call, |a, b| a & b)),
    ("|", |call| bits(&call, |a, b| a | b)),
    ("^", |call| bits(&call, |a, b| a ^ b)),
    ("~", |call| call.apply("^", [call.take::<1>()?[0].clone(), Value::literal(-1_i8)])),
    ("interval", interval),
];

/// A string in arithmetic is a double.
pub(super) fn number(call: &Call, value: Value) -> Result<Value> {
    match value.data_type {
        Utf8View | Null => call.cast(value, &Float64),
        _ if value.data_type.is_numeric() => Ok(value),
        _ => Err(call.misfit()),
    }
}

/// A constant integer counts only its own digits.
pub(super) fn as_decimal(call: &Call, value: Value) -> Result<Value> {
    let (precision, scale) =
        match value.constant().filter(|constant| value.data_type.is_integer() && !constant.is_null()) {
            Some(constant) => (constant.to_string().trim_start_matches('-').len() as i32, 0),
            None => decimal::shape(&value.data_type),
        };
    call.cast(value, &types::decimal(precision, scale))
}

fn arithmetic(call: Call) -> Result<Value> {
    let [left, right] = call.take()?;
    match (call.name, &left.data_type, &right.data_type) {
        ("+" | "-", _, Interval(_) | Duration(_)) => return shift(&call, left, right),
        ("+", Interval(_) | Duration(_), _) => return shift(&call, right, left),
        _ if types::is_time(&left.data_type) => {
            return Err(call.misfit().with_fix("use date_add, datediff or an INTERVAL"));
        }
        _ => {}
    }
    let (left, right) = (number(&call, left)?, number(&call, right)?);
    let common = super::common_type([&left, &right])?;
    let operator = match call.name {
        "+" => Some(Operator::Plus),
        "-" => Some(Operator::Minus),
        "*" => Some(Operator::Multiply),
        _ => None,
    };
    if matches!(common, Decimal128(..)) {
        let (left, right) = (as_decimal(&call, left)?, as_decimal(&call, right)?);
        let (precision, scale) = decimal::result_shape(call.name, &left.data_type, &right.data_type);
        let result = types::adjusted_decimal(precision, scale);
        return Ok(match operator.filter(|_| precision <= MAX_DIGITS) {
            Some(operator) => left.operate(operator, right, result),
            None => decimal::operate(call.name, left, right, result),
        });
    }
    let operands = call.with([left.clone(), right.clone()]);
    match (operator, call.name) {
        (Some(operator), _) => {
            // Hive's int would wrap around at two billion.
            let wide = if common.is_integer() { Int64 } else { common };
            Ok(call.cast(left, &wide)?.operate(operator, call.cast(right, &wide)?, wide))
        }
        (_, "/") => Ok(Value::kernel("divide", operands.coerced(&[Float64, Float64])?, Float64, |columns| {
            let [left, right]: [&Float64Array; 2] = [columns[0].as_primitive(), columns[1].as_primitive()];
            let quotients = datafusion::arrow::compute::kernels::numeric::div(left, right)?;
            let zeros = datafusion::arrow::array::BooleanArray::from_unary(right, |divisor| divisor == 0.0);
            Ok(datafusion::arrow::compute::nullif(&quotients, &zeros)?)
        })),
        _ if common.is_integer() => call.cast(
            rows!(operands, |left: Long, right: Long| -> Long { (right != 0).then(|| left.wrapping_rem(right)) }),
            &common,
        ),
        _ => call.cast(
            rows!(operands, |left: Double, right: Double| -> Double { (right != 0.0).then(|| left % right) }),
            &common,
        ),
    }
}

/// DataFusion's own operators simplify `a ^ a` to 0 even if `a` is NULL.
fn bits(call: &Call, operator: fn(i64, i64) -> i64) -> Result<Value> {
    let [left, right] = call.take()?;
    let common = super::common_type([&left, &right]).ok().filter(DataType::is_integer).ok_or_else(|| call.misfit())?;
    call.cast(rows!(call.clone(), |left: Long, right: Long| -> Long { Some(operator(left, right)) }), &common)
}

fn interval(call: Call) -> Result<Value> {
    let (size, data_type) = match call.constant_text(1)? {
        "year" => (12, MONTHS),
        "month" => (1, MONTHS),
        "week" => (604_800_000_000, MICROS),
        "day" => (86_400_000_000, MICROS),
        "hour" => (3_600_000_000, MICROS),
        "minute" => (60_000_000, MICROS),
        "second" => (1_000_000_i64, MICROS),
        other => return Err(unsupported(format!("an INTERVAL in {other}s"))),
    };
    let amount = call.apply("round", [call.apply("*", [call.arguments[0].clone(), Value::literal(size)])?])?;
    Ok(call.cast(amount, if data_type == MONTHS { &Int32 } else { &Int64 })?.widen(&data_type))
}

/// A date stays one when months are added, and otherwise becomes a time.
fn shift(call: &Call, time: Value, interval: Value) -> Result<Value> {
    let (sign, is_date) = (if call.name == "-" { -1 } else { 1 }, time.data_type == Date32);
    if interval.data_type == MICROS {
        return Ok(rows!(call.with([time, interval.widen(&Int64)]), |time: Time, micros: Long| -> Time {
            calendar::time_of(calendar::micros(time).checked_add(micros.checked_mul(sign)?)?)
        }));
    }
    let arguments = vec![call.cast(time, &wall_clock_type())?, interval];
    let shifted = Value::kernel(format!("months{}", call.name), arguments, wall_clock_type(), move |columns| {
        let months = columns[1].as_primitive::<IntervalYearMonthType>().reinterpret_cast::<Int32Type>();
        let row = |(time, months): (Option<i64>, Option<i32>)| {
            let time = calendar::time_of(time?)?;
            Some(calendar::micros(
                calendar::add_months(time.date(), sign * i64::from(months?))?.to_datetime(time.time()),
            ))
        };
        Ok(Arc::new(
            columns[0]
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .zip(&months)
                .map(row)
                .collect::<TimestampMicrosecondArray>(),
        ))
    });
    if is_date { call.cast(shifted, &Date32) } else { Ok(shifted) }
}
