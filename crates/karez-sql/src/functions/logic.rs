//! Comparisons, conditions and the choice between values.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use datafusion::arrow::compute::is_not_null;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::datatypes::DataType::{self, Boolean, Decimal256, Float64, Null, Struct, Utf8View};
use datafusion::arrow::datatypes::i256;
use datafusion::functions::core;
use datafusion::logical_expr::{Case, Expr, Operator};
use karez_core::type_name;

use super::decimal::{self, Rounding};
use super::{Call, MANY, Scalar, Table, cast, collections};
use crate::error::{Result, invalid};
use crate::settings::Settings;
use crate::types::{self, MAX_DIGITS, TEXT};
use crate::value::Value;

/// Integers below this are exact as doubles.
const EXACT_DIGITS: i32 = 15;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("=,==", |call| compare(&call, Operator::Eq)),
    ("<>,!=", |call| compare(&call, Operator::NotEq)),
    ("<", |call| compare(&call, Operator::Lt)),
    ("<=", |call| compare(&call, Operator::LtEq)),
    (">", |call| compare(&call, Operator::Gt)),
    (">=", |call| compare(&call, Operator::GtEq)),
    ("<=>", |call| compare(&call, Operator::IsNotDistinctFrom)),
    ("between", |call| {
        let [value, low, high] = call.take()?;
        call.repeatable(&call.arguments[..1])?;
        call.apply("and", [call.apply(">=", [value.clone(), low])?, call.apply("<=", [value, high])?])
    }),
    ("in", one_of),
    ("and", |call| connect(call.arguments, Operator::And)),
    ("or", |call| connect(call.arguments, Operator::Or)),
    ("not", |call| {
        let [operand] = call.take()?;
        Ok(Value::boolean(!condition(operand)?.expr))
    }),
    ("isnull", |call| call.take().map(|[value]| value.test_null())),
    ("isnotnull", |call| call.take().map(|[value]| Value::boolean(value.expr.is_not_null()))),
    ("when", when),
    ("if", |call| call.apply("when", call.take::<3>()?)),
    ("case", |call| choose(&call, "=")),
    ("decode", |call| call.arity(3..=MANY).and_then(|()| choose(&call, "<=>"))),
    ("nvl,ifnull", |call| call.apply("coalesce", call.take::<2>()?)),
    ("nvl2", |call| call.take().and_then(|[test, some, none]| call.apply("if", [test.test_null(), none, some]))),
    ("nullif", |call| {
        let [value, other] = call.take()?;
        call.repeatable(&call.arguments[..1])?;
        call.apply("if", [call.apply("=", [value.clone(), other])?, Value::null(&Null)?, value])
    }),
    ("coalesce", |call| {
        call.arity(1..=MANY)?;
        let (values, common) = unify(&call, &call.arguments)?;
        Ok(Value::kernel("coalesce", values, common, |columns| {
            let fill = |found: ArrayRef, next: &ArrayRef| {
                if found.logical_null_count() == 0 { Ok(found) } else { zip(&is_not_null(&found)?, &found, next) }
            };
            Ok(columns[1..].iter().try_fold(Arc::clone(&columns[0]), fill)?)
        }))
    }),
    ("greatest,least", |call| {
        call.arity(2..=MANY)?;
        let has_number = call.arguments.iter().any(|value| value.data_type.is_numeric());
        let values = call.arguments.iter().map(|value| {
            if has_number && value.is_text() { call.cast(value.clone(), &Float64) } else { Ok(value.clone()) }
        });
        let (values, common) = unify(&call, &values.collect::<Result<Vec<_>>>()?)?;
        let any_null = call.apply("or", values.iter().cloned().map(Value::test_null).collect::<Vec<_>>())?;
        let function = if call.name == "least" { core::least() } else { core::greatest() };
        call.apply("if", [any_null, Value::null(&Null)?, Value::call(function, values, common)])
    }),
];

pub(crate) fn condition(value: Value) -> Result<Value> {
    match value.data_type {
        Boolean | Null => Ok(value.widen(&Boolean)),
        other => Err(invalid(format!("a condition must be a boolean, not {}", type_name(&other)))
            .with_fix("compare it with something")),
    }
}

/// What a condition looks up in a list, and whether it is negated.
fn list_test(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(list) => Some((&list.expr, list.negated)),
        Expr::Not(inner) => list_test(inner).map(|(needle, negated)| (needle, !negated)),
        Expr::BinaryExpr(either) if either.op == Operator::Or => match either.left.as_ref() {
            Expr::BinaryExpr(first) if first.op == Operator::Eq => Some((&first.left, false)),
            other => list_test(other),
        },
        _ => None,
    }
}

/// DataFusion merges two lists on one value as sets and forgets that it may be NULL, so the second is hidden from it.
fn connect(mut operands: Vec<Value>, operator: Operator) -> Result<Value> {
    let mut needles = HashSet::new();
    for operand in &mut operands {
        let test = list_test(&operand.expr).filter(|(_, negated)| *negated || operator == Operator::And);
        if test.is_some_and(|(needle, _)| !needles.insert(needle.clone())) {
            *operand = Value::kernel("as_is", vec![operand.clone()], Boolean, |columns| Ok(Arc::clone(&columns[0])));
        }
    }
    balanced(&operands, operator)
}

/// A tree of little depth, as the optimiser walks it by recursion.
fn balanced(operands: &[Value], operator: Operator) -> Result<Value> {
    match operands {
        [] => Err(invalid("a condition is missing")),
        [only] => condition(only.clone()),
        _ => {
            let (left, right) = operands.split_at(operands.len() / 2);
            Ok(balanced(left, operator)?.operate(operator, balanced(right, operator)?, Boolean))
        }
    }
}

pub(crate) fn common_type<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<DataType> {
    values.into_iter().try_fold(Null, |common, value| {
        let clash = || {
            invalid(format!("{} and {} have no common type", type_name(&common), type_name(&value.data_type)))
                .with_fix("CAST one of them")
        };
        types::common(&common, &value.data_type).ok_or_else(clash)
    })
}

pub(super) fn unify(call: &Call, values: &[Value]) -> Result<(Vec<Value>, DataType)> {
    let common = common_type(values)?;
    Ok((values.iter().map(|value| cast::to(value.clone(), &common, call.settings)).collect::<Result<_>>()?, common))
}

fn when(call: Call) -> Result<Value> {
    let (pairs, otherwise) = call.arguments.as_chunks::<2>();
    let results: Vec<Value> = pairs.iter().map(|[_, result]| result).chain(otherwise).cloned().collect();
    let (results, common) = unify(&call, &results)?;
    let mut results = results.into_iter().map(|value| Box::new(value.expr));
    let branches =
        pairs.iter().zip(&mut results).map(|([test, _], result)| Ok((Box::new(condition(test.clone())?.expr), result)));
    let branches = branches.collect::<Result<_>>()?;
    Ok(Value::new(Expr::Case(Case::new(None, branches, results.next())), common))
}

fn choose(call: &Call, equals: &str) -> Result<Value> {
    call.repeatable(&call.arguments[..1])?;
    let mut arguments = call.arguments[1..].to_vec();
    for [key, _] in arguments.as_chunks_mut::<2>().0 {
        *key = call.apply(equals, [call.arguments[0].clone(), key.clone()])?;
    }
    call.apply("when", arguments)
}

fn compare(call: &Call, operator: Operator) -> Result<Value> {
    let [left, right] = call.take()?;
    let [left, right] = comparable(left, right, call.settings)?;
    Ok(left.operate(operator, right, Boolean))
}

fn one_of(call: Call) -> Result<Value> {
    call.arity(2..=MANY)?;
    let (needle, items) = (&call.arguments[0], &call.arguments[1..]);
    if let Struct(fields) = &needle.data_type {
        let equals = |item: &Value| {
            let Struct(others) = &item.data_type else { return Err(call.misfit()) };
            let pair = |(own, other): (&Arc<_>, &Arc<_>)| {
                let field = |value: &Value, field: &datafusion::arrow::datatypes::Field| {
                    collections::field(value.clone(), &field.name().to_lowercase())
                };
                call.apply("=", [field(needle, own)?, field(item, other)?])
            };
            if fields.len() != others.len() {
                return Err(call.misfit());
            }
            call.apply("and", fields.iter().zip(others).map(pair).collect::<Result<Vec<_>>>()?)
        };
        return call.apply("or", items.iter().map(equals).collect::<Result<Vec<_>>>()?);
    }
    // Items are grouped by the type in which the needle meets them.
    let mut groups: Vec<(Expr, Vec<Expr>)> = Vec::new();
    let (nulls, items): (Vec<_>, Vec<_>) =
        items.iter().partition(|item| item.constant().is_some_and(|item| item.is_null()));
    for item in items {
        let [needle, item] = comparable_in_list(&call, needle.clone(), item.clone())?;
        match groups.iter_mut().find(|(known, _)| *known == needle.expr) {
            Some((_, list)) => list.push(item.expr),
            None => groups.push((needle.expr, vec![item.expr])),
        }
    }
    call.repeatable(&call.arguments[..usize::from(groups.len() > 1)])?;
    let tests = groups.into_iter().map(|(needle, list)| Ok(Value::boolean(needle.in_list(list, false))));
    call.apply("or", tests.chain(nulls.first().map(|_| Value::null(&Boolean))).collect::<Result<Vec<_>>>()?)
}

/// Unlike `=`, Hive's `IN` compares a number and a string as strings.
fn comparable_in_list(call: &Call, needle: Value, item: Value) -> Result<[Value; 2]> {
    let is_mixed = |text: &Value, number: &Value| text.is_text() && number.data_type.is_numeric();
    if call.settings.is_maxcompute() || !(is_mixed(&needle, &item) || is_mixed(&item, &needle)) {
        return comparable(needle, item, call.settings);
    }
    let narrow = call.cast(item.clone(), &needle.data_type)?;
    if item.constant().is_some() && call.cast(narrow.clone(), &TEXT)? == item {
        return Ok([needle, narrow]);
    }
    Ok([call.cast(needle, &TEXT)?, call.cast(item, &TEXT)?])
}

/// Both values in the type in which Hive compares them.
pub(crate) fn comparable(left: Value, right: Value, settings: &Settings) -> Result<[Value; 2]> {
    if (right.is_text() && !left.is_text())
        || (left.is_text() == right.is_text() && right.constant().is_none() && left.constant().is_some())
    {
        return comparable(right, left, settings).map(|[right, left]| [left, right]);
    }
    let to = |value: &Value, data_type: &DataType| cast::to(value.clone(), data_type, settings);
    let common = match (&left.data_type, &right.data_type, types::digits(&right.data_type)) {
        (Utf8View, _, Some((precision, 0))) if precision > EXACT_DIGITS && !is_small_constant(&right) => {
            let wide = types::decimal(MAX_DIGITS, (MAX_DIGITS - 1 - precision).max(0));
            return comparable(exact_number(left, wide), right, settings);
        }
        (Utf8View, other, _) if other.is_numeric() => Float64,
        (Utf8View, other, _) if types::is_time(other) => other.clone(),
        (Utf8View, Boolean, _) | (Null, Null, _) => TEXT,
        (Boolean, other, _) | (other, Boolean, _) if other.is_numeric() => other.clone(),
        _ => common_type([&left, &right]).map_err(|_| {
            invalid(format!("{} can't be compared with {}", type_name(&left.data_type), type_name(&right.data_type)))
        })?,
    };
    // A constant that the column's own type holds leaves the column as it is, and its statistics of use.
    let lenient = Settings { strict_functions: false, ..settings.clone() };
    let narrowed = |column: &Value, constant: &Value| {
        let is_plain =
            column.data_type.is_primitive() && constant.constant().is_some_and(|constant| !constant.is_null());
        let source = if types::digits(&constant.data_type).is_some() && !common.is_floating() {
            constant.clone()
        } else {
            to(constant, &common).ok().filter(|_| is_plain)?
        };
        let narrow = cast::to(source.clone(), &column.data_type, &lenient).ok().filter(|_| is_plain)?;
        (cast::to(narrow.clone(), &source.data_type, &lenient).ok()? == source).then_some(narrow)
    };
    if let Some(right) = narrowed(&left, &right) {
        return Ok([left, right]);
    }
    if let Some(left) = narrowed(&right, &left) {
        return Ok([left, right]);
    }
    match (types::digits(&left.data_type), types::digits(&right.data_type)) {
        (Some((p1, s1)), Some((p2, s2))) if (p1 - s1).max(p2 - s2) + s1.max(s2) > MAX_DIGITS => {
            Ok([left, right].map(|value| value.widen(&Decimal256(76, s1.max(s2) as i8))))
        }
        _ => Ok([to(&left, &common)?, to(&right, &common)?]),
    }
}

fn is_small_constant(value: &Value) -> bool {
    value.constant().is_some_and(|constant| constant.to_string().len() <= EXACT_DIGITS as usize)
}

/// Hive compares a string and a bigint as doubles, which joins ids that differ. This keeps every digit of an integer.
fn exact_number(text: Value, wide: DataType) -> Value {
    let (scale, result) = (decimal::shape(&wide).1, wide.clone());
    let limit = 10_i128.pow(MAX_DIGITS.unsigned_abs()) - 1;
    Value::kernel("as_number", vec![text], result, move |columns| {
        let number = |text: &str| {
            let whole =
                text.trim_ascii().split_once('.').filter(|(_, fraction)| fraction.bytes().all(|byte| byte == b'0'));
            let (digits, places) = match whole.map_or(text.trim_ascii(), |(whole, _)| whole).parse() {
                Ok(integer) => (i256::from_i128(integer), 0),
                Err(_) => decimal::shortest(cast::parse_double::<f64>(text)?.clamp(f64::MIN, f64::MAX))?,
            };
            let scaled = decimal::rescale(digits, places, scale, Rounding::HalfUp).and_then(i256::to_i128);
            Some(scaled.unwrap_or(if digits.is_negative() { -limit } else { limit }).clamp(-limit, limit))
        };
        let numbers: Decimal128Array = columns[0].as_string_view().iter().map(|text| number(text?)).collect();
        Ok(Arc::new(numbers.with_data_type(wide.clone())))
    })
}
