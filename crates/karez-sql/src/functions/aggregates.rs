//! Aggregate and window functions, made of DataFusion's. The binder says whether a part runs over a group or a window.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Decimal256, Float64, Int32, Int64};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, i256};
use datafusion::functions_aggregate::{
    array_agg, average, correlation, count, covariance, first_last, min_max, percentile_cont, stddev, sum, variance,
};
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition};

use super::arithmetic::number;
use super::{Call, MANY, Table, collections, condition, decimal};
use crate::error::{Result, invalid, unsupported};
use crate::types::{self, MAX_DIGITS, TEXT, list_of};
use crate::value::Value;

/// One call of one of DataFusion's functions.
pub(crate) struct Measure {
    pub function: WindowFunctionDefinition,
    /// Its counterpart over a window, where that is another function.
    pub over_window: Option<WindowFunctionDefinition>,
    pub arguments: Vec<Value>,
    pub data_type: DataType,
    pub filter: Option<Expr>,
    pub distinct: bool,
    pub skips_nulls: bool,
    /// The order of the rows shows in the result.
    pub follows_order: bool,
}

impl Measure {
    fn new(
        function: impl Into<WindowFunctionDefinition>,
        arguments: impl Into<Vec<Value>>,
        data_type: DataType,
    ) -> Self {
        let (function, arguments) = (function.into(), arguments.into());
        Self {
            function,
            over_window: None,
            arguments,
            data_type,
            filter: None,
            distinct: false,
            skips_nulls: false,
            follows_order: false,
        }
    }

    fn in_order(self) -> Self {
        Self { follows_order: true, ..self }
    }
}

/// Gives the column that will hold the measure.
type Add<'a> = &'a mut dyn FnMut(Measure) -> Result<Value>;
/// The flag is `DISTINCT`.
pub(crate) type Function = fn(Call, bool, Add) -> Result<Value>;

pub(crate) fn find(name: &str) -> Option<Function> {
    super::find(FUNCTIONS, name)
}

pub(crate) fn takes_distinct(name: &str) -> bool {
    matches!(name, "count" | "sum" | "avg" | "min" | "max" | "collect_list" | "collect_set" | "wm_concat")
}

pub(super) const FUNCTIONS: Table<Function> = &[
    ("count", |call, distinct, add| {
        call.arity(1..=if distinct { MANY } else { 1 })?;
        let value = match call.arguments.as_slice() {
            [one] if one.constant().is_some_and(|one| !one.is_null()) => Value::literal(1_i64),
            [one] => one.clone(),
            all => {
                let any_null = call.apply("or", all.iter().cloned().map(Value::test_null).collect::<Vec<_>>())?;
                call.apply("if", [any_null, Value::null(&DataType::Null)?, call.apply("struct", all)?])?
            }
        };
        add(Measure { distinct, ..Measure::new(count::count_udaf(), [value], Int64) })
    }),
    ("count_if", |call, _, add| {
        let [test] = call.take()?;
        add(Measure {
            filter: Some(condition(test)?.expr),
            ..Measure::new(count::count_udaf(), [Value::literal(1_i64)], Int64)
        })
    }),
    ("sum", total),
    ("avg", |call, distinct, add| {
        let value = number(&call, call.take::<1>()?[0].clone())?;
        let Decimal128(..) = value.data_type else {
            return add(Measure {
                distinct,
                ..Measure::new(average::avg_udaf(), [call.cast(value, &Float64)?], Float64)
            });
        };
        // DataFusion's own would cut digits off where Hive rounds.
        let (precision, scale) = decimal::shape(&value.data_type);
        let result = types::decimal(precision + 4, (scale + 4).min(MAX_DIGITS - (precision - scale)));
        let count = add(Measure { distinct, ..Measure::new(count::count_udaf(), [value], Int64) })?;
        Ok(decimal::operate("/", total(call.clone(), distinct, add)?, call.cast(count, &Decimal128(19, 0))?, result))
    }),
    ("min", |call, _, add| add(Measure::new(min_max::min_udaf(), call.take::<1>()?, call.first_type().clone()))),
    ("max", |call, _, add| add(Measure::new(min_max::max_udaf(), call.take::<1>()?, call.first_type().clone()))),
    ("max_by,min_by,arg_max,arg_min", |call, _, add| {
        let [first, second] = call.take()?;
        let (key, value) = if call.name.starts_with("arg") { (first, second) } else { (second, first) };
        let pair = call.apply("struct", [key.clone(), value])?;
        let (function, data_type) =
            (if call.name.contains("max") { min_max::max_udaf() } else { min_max::min_udaf() }, pair.data_type.clone());
        collections::field(
            add(Measure { filter: Some(key.expr.is_not_null()), ..Measure::new(function, [pair], data_type) })?,
            "col2",
        )
    }),
    ("first,first_value,last,last_value,any_value", |call, _, add| {
        let call = call.clone().defaults(1, &[Value::literal(call.name == "any_value")])?;
        let skips_nulls = bool::try_from(call.arguments[1].constant().cloned().ok_or_else(|| call.misfit())?)
            .map_err(|_| call.misfit())?;
        let (group, window) = match call.name.starts_with("last") {
            true => (first_last::last_value_udaf(), nth_value::last_value_udwf()),
            false => (first_last::first_value_udaf(), nth_value::first_value_udwf()),
        };
        add(Measure {
            skips_nulls,
            over_window: Some(window.into()),
            ..Measure::new(group, &call.arguments[..1], call.first_type().clone()).in_order()
        })
    }),
    ("collect_list", collect),
    ("collect_set", |call, _, add| collect(call, true, add)),
    ("wm_concat", |call, distinct, add| {
        let [separator, value] = call.take()?;
        let items = collect(call.with([call.cast(value, &TEXT)?]), distinct, add)?;
        let has_any = call.apply(">", [call.apply("size", [items.clone()])?, Value::literal(0)])?;
        call.apply("when", [has_any, call.apply("concat_ws", [separator, items])?])
    }),
    ("stddev,std,stddev_pop", |call, _, add| statistic(&call, 1, stddev::stddev_pop_udaf(), add)),
    ("variance,var_pop", |call, _, add| statistic(&call, 1, variance::var_pop_udaf(), add)),
    ("stddev_samp", |call, _, add| statistic(&call, 1, stddev::stddev_udaf(), add)),
    ("var_samp", |call, _, add| statistic(&call, 1, variance::var_samp_udaf(), add)),
    ("corr", |call, _, add| statistic(&call, 2, correlation::corr_udaf(), add)),
    ("covar_pop", |call, _, add| statistic(&call, 2, covariance::covar_pop_udaf(), add)),
    ("covar_samp", |call, _, add| statistic(&call, 2, covariance::covar_samp_udaf(), add)),
    ("percentile", percentile),
    ("median", |call, distinct, add| {
        percentile(call.with([call.take::<1>()?[0].clone(), Value::literal(0.5)]), distinct, add)
    }),
    ("row_number", |call, _, add| ranking(&call, row_number::row_number_udwf(), add)),
    ("rank", |call, _, add| ranking(&call, rank::rank_udwf(), add)),
    ("dense_rank", |call, _, add| ranking(&call, rank::dense_rank_udwf(), add)),
    ("percent_rank", |call, _, add| add(Measure::new(rank::percent_rank_udwf(), call.take::<0>()?, Float64))),
    ("cume_dist", |call, _, add| add(Measure::new(cume_dist::cume_dist_udwf(), call.take::<0>()?, Float64))),
    ("ntile", |call, _, add| {
        let tiles = call.arity(1..=1).and_then(|()| call.constant_integer(0))?;
        Ok(add(Measure::new(ntile::ntile_udwf(), [Value::literal(tiles)], DataType::UInt64).in_order())?.widen(&Int32))
    }),
    ("lag,lead", |call, _, add| {
        let call = call.defaults(1, &[Value::literal(1), Value::null(&DataType::Null)?])?;
        let (distance, data_type) = (Value::literal(call.constant_integer(1)?), call.first_type().clone());
        let (function, default) = (
            if call.name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() },
            call.cast(call.arguments[2].clone(), &data_type)?,
        );
        let mut shifted = |arguments: Vec<Value>, data_type| {
            add(Measure::new(Arc::clone(&function), arguments, data_type).in_order())
        };
        if default.constant().is_some() {
            return shifted(vec![call.arguments[0].clone(), distance, default], data_type);
        }
        let is_past_edge = shifted(vec![Value::literal(1), distance.clone()], Int32)?.test_null();
        call.apply("if", [is_past_edge, default, shifted(vec![call.arguments[0].clone(), distance], data_type)?])
    }),
];

fn ranking(call: &Call, function: impl Into<WindowFunctionDefinition>, add: Add) -> Result<Value> {
    let measure = Measure {
        follows_order: call.name == "row_number",
        ..Measure::new(function, call.take::<0>()?, DataType::UInt64)
    };
    Ok(add(measure)?.widen(&Int32))
}

fn statistic(call: &Call, columns: usize, function: Arc<AggregateUDF>, add: Add) -> Result<Value> {
    add(Measure::new(function, call.coerced(&vec![Float64; columns])?, Float64))
}

fn total(call: Call, distinct: bool, add: Add) -> Result<Value> {
    let value = number(&call, call.take::<1>()?[0].clone())?;
    let mut sum =
        |value: Value, data_type| add(Measure { distinct, ..Measure::new(sum::sum_udaf(), [value], data_type) });
    let Decimal128(precision, scale) = value.data_type else {
        let wide = if value.data_type.is_integer() { Int64 } else { Float64 };
        return sum(call.cast(value, &wide)?, wide);
    };
    let result = types::decimal(i32::from(precision) + 10, scale.into());
    if i32::from(precision) + 10 <= MAX_DIGITS {
        return sum(value, result);
    }
    // A sum in 128 bits could wrap around unnoticed.
    let wide = Decimal256(76, scale);
    let widened = Value::kernel("widen", vec![value], wide.clone(), move |columns| {
        Ok(Arc::new(
            columns[0]
                .as_primitive::<Decimal128Type>()
                .unary::<_, Decimal256Type>(i256::from_i128)
                .with_data_type(Decimal256(76, scale)),
        ))
    });
    Ok(Value::kernel("narrow", vec![sum(widened, wide)?], result.clone(), move |columns| {
        decimal::collect(columns[0].as_primitive::<Decimal256Type>().iter(), &result)
    }))
}

/// NULLs are left out, and no rows give an empty array.
fn collect(call: Call, distinct: bool, add: Add) -> Result<Value> {
    let [value] = call.take()?;
    let value = if value.data_type.is_null() { value.widen(&TEXT) } else { value };
    let item = value.data_type.clone();
    let measure = Measure::new(array_agg::array_agg_udaf(), [value], DataType::new_list(item.clone(), true)).in_order();
    let items = call.cast(add(Measure { skips_nulls: true, ..measure })?, &list_of(item.clone()))?;
    call.apply(
        "coalesce",
        [if distinct { call.apply("array_distinct", [items])? } else { items }, collections::empty_list(&item)?],
    )
}

fn percentile(call: Call, _: bool, add: Add) -> Result<Value> {
    let [value, fractions] = call.take()?;
    let value = call.cast(value, &Float64)?;
    let mut one = |fraction: Value| {
        let fraction = call.cast(fraction, &Float64)?;
        match fraction.constant().map(|constant| f64::try_from(constant.clone())) {
            Some(Ok(0.0..=1.0)) => {
                add(Measure::new(percentile_cont::percentile_cont_udaf(), [value.clone(), fraction], Float64))
            }
            Some(_) => Err(invalid("a percentile lies between 0 and 1")),
            None => Err(unsupported("a percentile that is not constant")),
        }
    };
    if !fractions.data_type.is_nested() {
        return one(fractions);
    }
    let count = call.with([call.apply("size", [fractions.clone()])?]).constant_integer(0).map_err(|_| call.misfit())?;
    let results = (0..count).map(|n| one(call.apply("[]", [fractions.clone(), Value::literal(n)])?));
    call.apply("array", results.collect::<Result<Vec<_>>>()?)
}
