//! Hive's operators and functions. Each takes typed arguments and gives a typed expression.

pub mod aggregates;
mod arithmetic;
pub mod calendar;
pub mod cast;
pub mod collections;
mod dates;
mod decimal;
mod json;
mod logic;
mod maxcompute;
mod numbers;
mod pattern;
pub mod regex;
mod rows;
mod strings;
mod tables;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use karez_core::{closest_name, type_name};

pub(crate) use self::logic::{common_type, comparable, condition};
pub(crate) use self::tables::Generated;
use crate::error::{Fault, Result, invalid, unsupported};
use crate::settings::Settings;
use crate::types::is_time;
use crate::value::Value;

/// Names, divided by commas, and what they do.
type Table<F> = &'static [(&'static str, F)];
type Scalar = fn(Call) -> Result<Value>;

const SCALARS: &[Table<Scalar>] = &[
    arithmetic::FUNCTIONS,
    logic::FUNCTIONS,
    numbers::FUNCTIONS,
    strings::FUNCTIONS,
    regex::FUNCTIONS,
    json::FUNCTIONS,
    dates::FUNCTIONS,
    maxcompute::FUNCTIONS,
    collections::FUNCTIONS,
];

/// These need the query or the catalog, so the binder has them.
const BOUND: &[&str] = &["grouping", "grouping_id", "max_pt"];
const MANY: usize = usize::MAX;

fn find<F: Copy>(table: Table<F>, name: &str) -> Option<F> {
    table.iter().find(|(names, _)| names.split(',').any(|known| known == name)).map(|(_, function)| *function)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    fn of<F>(table: Table<F>) -> impl Iterator<Item = &'static str> {
        table.iter().flat_map(|(names, _)| names.split(','))
    }
    let all = SCALARS.iter().copied().flat_map(of).chain(of(aggregates::FUNCTIONS)).chain(of(tables::FUNCTIONS));
    let is_syntax = |name: &&str| name.contains(' ') || matches!(*name, "when" | "case" | "interval");
    all.chain(BOUND.iter().copied()).filter(move |name| name.starts_with(char::is_alphabetic) && !is_syntax(name))
}

pub(crate) fn check_exists(name: &str) -> Result<()> {
    if names().any(|known| known == name) {
        return Ok(());
    }
    Err(unsupported(format!("the function {name}")).with_fix(match closest_name(name, names()) {
        Some(close) => format!("did you mean {close}? SHOW FUNCTIONS lists all"),
        None => "SHOW FUNCTIONS lists those that are".into(),
    }))
}

pub(crate) fn scalar(name: &str, arguments: Vec<Value>, settings: &Settings) -> Result<Value> {
    match SCALARS.iter().find_map(|table| find(table, name)) {
        Some(function) => function(Call { name, arguments, settings }),
        None if table_function(name).is_some() => {
            Err(invalid(format!("{name} makes rows, so it can't be part of an expression"))
                .with_fix("use LATERAL VIEW"))
        }
        None => Err(unsupported(format!("the function {name}"))),
    }
}

pub(crate) fn table_function(name: &str) -> Option<tables::Function> {
    find(tables::FUNCTIONS, name)
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub arguments: Vec<Value>,
    pub settings: &'a Settings,
}

impl Call<'_> {
    fn arity(&self, range: RangeInclusive<usize>) -> Result<()> {
        let wanted = match (*range.start(), *range.end()) {
            _ if range.contains(&self.arguments.len()) => return Ok(()),
            (1, 1) => "1 argument".into(),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        Err(invalid(format!("{} takes {wanted}, not {}", self.name, self.arguments.len())))
    }

    fn take<const N: usize>(&self) -> Result<[Value; N]> {
        self.arity(N..=N)?;
        Ok(std::array::from_fn(|position| self.arguments[position].clone()))
    }

    /// For a function that is written out with an argument in several places.
    fn repeatable(&self, arguments: &[Value]) -> Result<()> {
        if arguments.iter().any(|value| value.expr.is_volatile()) {
            return Err(unsupported(format!("rand or uuid inside {}", self.name.to_uppercase()))
                .with_fix("compute it in a subquery"));
        }
        Ok(())
    }

    /// Fills in the optional arguments that follow `required` others.
    fn defaults(mut self, required: usize, defaults: &[Value]) -> Result<Self> {
        self.arity(required..=required + defaults.len())?;
        self.arguments.extend_from_slice(&defaults[self.arguments.len() - required..]);
        Ok(self)
    }

    fn with(&self, arguments: impl Into<Vec<Value>>) -> Self {
        Self { arguments: arguments.into(), name: self.name, settings: self.settings }
    }

    /// Calls another function.
    fn apply(&self, name: &str, arguments: impl Into<Vec<Value>>) -> Result<Value> {
        scalar(name, arguments.into(), self.settings)
    }

    fn first_type(&self) -> &DataType {
        self.arguments.first().map_or(&DataType::Null, |value| &value.data_type)
    }

    fn misfit(&self) -> Fault {
        let types: Vec<String> = self.arguments.iter().map(|value| type_name(&value.data_type)).collect();
        invalid(format!("{} can't take ({})", self.name, types.join(", ")))
            .with_fix("CAST the arguments to the types that it needs")
    }

    fn cast(&self, value: Value, to: &DataType) -> Result<Value> {
        let from = &value.data_type;
        let is_unlike = |a: &DataType, b: &DataType| a.is_numeric() && (is_time(b) || *b == DataType::Boolean);
        if is_unlike(from, to) || is_unlike(to, from) {
            return Err(self.misfit());
        }
        cast::to(value, to, self.settings).map_err(|_| self.misfit())
    }

    fn coerced(&self, types: &[DataType]) -> Result<Vec<Value>> {
        self.arity(types.len()..=types.len())?;
        self.arguments.iter().zip(types).map(|(value, to)| self.cast(value.clone(), to)).collect()
    }

    /// For a function of DataFusion or its Spark pack that already answers as Hive does.
    fn library(&self, function: Arc<ScalarUDF>, types: &[DataType], result: DataType) -> Result<Value> {
        Ok(Value::call(function, self.coerced(types)?, result))
    }

    fn constant_text(&self, position: usize) -> Result<&str> {
        let text = self.arguments.get(position).and_then(|value| value.constant()?.try_as_str()?);
        text.ok_or_else(|| invalid(format!("argument {} of {} must be a constant string", position + 1, self.name)))
    }

    fn constant_integer(&self, position: usize) -> Result<i64> {
        let value = self.arguments.get(position).filter(|value| value.data_type.is_integer());
        let integer = value.and_then(|value| i64::try_from(value.constant()?.cast_to(&DataType::Int64).ok()?).ok());
        integer.ok_or_else(|| invalid(format!("argument {} of {} must be a constant integer", position + 1, self.name)))
    }
}
