//! Finds the columns that an expression names, and hands its calls to the functions.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use karez_core::{Error, closest_name};

use super::grouping::Block;
use super::{Binder, Named};
use crate::error::{Result, invalid, unsupported};
use crate::functions::aggregates::{self, Measure};
use crate::functions::{self, Generated, cast, collections};
use crate::syntax::{self, Call, ExprKind, Name, Position, SortKey, Window};
use crate::value::Value;

const MAX_NODES: usize = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub binder: Binder<'a>,
    pub columns: &'a [Named],
    /// Names from the select list, which win over columns.
    pub aliases: &'a [Named],
    /// Present where aggregates may stand.
    pub block: Option<&'a RefCell<Block>>,
    pub windows: &'a [(String, Window)],
    pub clause: &'static str,
}

fn find<'a>(columns: &'a [Named], table: Option<&str>, name: &str) -> Result<Option<&'a Value>> {
    let belongs = |column: &&Named| if table.is_some() { column.table.as_deref() == table } else { !column.hidden };
    let mut found = columns.iter().filter(belongs).filter(|column| column.is_called(name));
    let Some(first) = found.next() else { return Ok(None) };
    if found.any(|other| other.value != first.value) {
        return Err(invalid(format!("more than one column is called {name}"))
            .with_fix("put its table's name in front, or give it an alias"));
    }
    Ok(Some(&first.value))
}

/// Functions such as `nullif` repeat their arguments, which doubles the size at each level.
fn within_limit(value: Value) -> Result<Value> {
    let mut nodes = 0..MAX_NODES;
    if value.expr.exists(|_| Ok(nodes.next().is_none()))? {
        return Err(invalid("the expression is too large once its functions are written out")
            .with_fix("compute a part of it in a subquery"));
    }
    Ok(value)
}

impl<'a> Scope<'a> {
    pub fn plain(binder: Binder<'a>, columns: &'a [Named], clause: &'static str) -> Self {
        Self { binder, columns, aliases: &[], block: None, windows: &[], clause }
    }

    pub fn condition(self, expr: &syntax::Expr) -> Result<Expr> {
        self.conjunct(expr).and_then(functions::condition).map(|value| value.expr).map_err(|fault| fault.near(expr.at))
    }

    pub fn bind(self, expr: &syntax::Expr) -> Result<Value> {
        self.value(expr).and_then(within_limit).map_err(|fault| fault.near(expr.at))
    }

    fn all(self, exprs: &[syntax::Expr]) -> Result<Vec<Value>> {
        exprs.iter().map(|expr| self.bind(expr)).collect()
    }

    fn value(self, expr: &syntax::Expr) -> Result<Value> {
        let settings = self.binder.settings;
        match &expr.kind {
            ExprKind::Literal(value) => Ok(Value::literal(value.clone())),
            ExprKind::Column(name) => match (self.column(None, name)?, self.block) {
                (Some(value), _) => Ok(value),
                (None, Some(block)) if name == "grouping__id" => block.borrow_mut().grouping_id(self.binder, None),
                _ => Err(self.missing(None, name)),
            },
            ExprKind::Member(inner, name) => self.member(inner, name),
            ExprKind::Cast(inner, to) => cast::explicit(self.bind(inner)?, to, settings),
            ExprKind::Call(call) => self.call(call, expr.at),
            ExprKind::Exists(query) => self.exists(query),
            ExprKind::Subquery(query) => self.scalar(query),
            ExprKind::InQuery(needle, query) => self.membership(needle, query),
        }
    }

    fn column(self, table: Option<&str>, name: &str) -> Result<Option<Value>> {
        for columns in [self.aliases, self.columns] {
            if let Some(value) = find(columns, table, name)? {
                return Ok(Some(value.clone()));
            }
        }
        Ok(find(self.binder.outer, table, name)?.and_then(|Value { expr, data_type }| {
            let field = Arc::new(Field::new(name, data_type.clone(), true));
            Some(Value::new(Expr::OuterReferenceColumn(field, expr.try_as_col()?.clone()), data_type.clone()))
        }))
    }

    fn missing(self, table: Option<&str>, name: &str) -> crate::error::Fault {
        let near = self.columns.iter().filter(|column| table.is_none() || column.table.as_deref() == table);
        let names: Vec<&str> = near.map(|column| column.name.as_str()).collect();
        let error = Error::not_found(format!(
            "there is no column {}{name}",
            table.map_or(String::new(), |table| format!("{table}."))
        ));
        match closest_name(name, names.iter().copied()) {
            Some(close) => error.with_fix(format!("did you mean {close}?")),
            None if names.is_empty() => error,
            None => error.with_fix(format!("the columns are {}", names[..names.len().min(30)].join(", "))),
        }
        .into()
    }

    fn member(self, inner: &syntax::Expr, name: &str) -> Result<Value> {
        let table = match &inner.kind {
            ExprKind::Column(table) => Some(table.as_str()),
            // `database.table.column`
            ExprKind::Member(first, table)
                if matches!(first.kind, ExprKind::Column(_)) && self.value(inner).is_err() =>
            {
                Some(table.as_str())
            }
            _ => None,
        };
        if let Some(value) = table.map(|table| self.column(Some(table), name)).transpose()?.flatten() {
            return Ok(value);
        }
        match (self.value(inner), &inner.kind) {
            (Err(_), ExprKind::Column(table)) => Err(self.missing(Some(table), name)),
            (value, _) => collections::field(value?, name),
        }
    }

    pub fn table_function(self, expr: &syntax::Expr, aliases: &[String]) -> Result<Option<Generated>> {
        let ExprKind::Call(call) = &expr.kind else { return Ok(None) };
        let Some(function) = functions::table_function(&call.name) else { return Ok(None) };
        let arguments =
            functions::Call { name: &call.name, arguments: self.all(&call.arguments)?, settings: self.binder.settings };
        let mut generated = function(arguments).map_err(|fault| fault.near(expr.at))?;
        if !aliases.is_empty() && aliases.len() != generated.columns.len() {
            let (made, named) = (generated.columns.len(), aliases.len());
            return Err(
                invalid(format!("{} makes {made} columns here, but {named} are named", call.name)).near(expr.at)
            );
        }
        generated.columns.iter_mut().zip(aliases).for_each(|((name, _), alias)| name.clone_from(alias));
        Ok(Some(generated))
    }

    fn call(self, call: &Call, at: Position) -> Result<Value> {
        let name = call.name.as_str();
        let block = || self.block.ok_or_else(|| invalid(format!("{name} can't be used in {}", self.clause)));
        if call.distinct && !aggregates::takes_distinct(name) {
            return Err(unsupported(format!("DISTINCT in {name}")));
        }
        if let Some(function) = aggregates::find(name) {
            return self.measure(call, function, block()?);
        }
        if call.filter.is_some() || call.over.is_some() || !call.within_group.is_empty() {
            return Err(invalid(format!("{name} is no aggregate or window function")));
        }
        let arguments = self.all(&call.arguments)?;
        match name {
            "grouping" | "grouping_id" => {
                block()?.borrow_mut().grouping_id(self.binder, Some(arguments).filter(|keys| !keys.is_empty()))
            }
            "max_pt" => self.max_partition(&arguments, at),
            _ => functions::scalar(name, arguments, self.binder.settings),
        }
    }

    /// A constant, so that the scan can be pruned by it.
    fn max_partition(self, arguments: &[Value], at: Position) -> Result<Value> {
        let [Value { expr: Expr::Literal(ScalarValue::Utf8View(Some(name)), _), .. }] = arguments else {
            return Err(invalid("max_pt takes the name of a table, in quotes"));
        };
        let partitions = self.binder.snapshot(&Name::from_text(name, at))?.partitions();
        let filled =
            partitions.into_iter().filter(|partition| partition.rows.map_or(partition.bytes > 0, |rows| rows > 0));
        let greatest = filled.filter_map(|partition| partition.values.into_iter().next()?).max();
        let greatest =
            greatest.ok_or_else(|| Error::not_found(format!("max_pt: no partition of {name} holds data")))?;
        let notice =
            format!("max_pt('{name}') is {greatest}, whatever the business date; a backfill reads that partition too");
        self.binder.findings.notices.borrow_mut().push(notice);
        Ok(Value::text(&greatest))
    }

    fn sort_keys(self, keys: &[SortKey]) -> Result<Vec<SortExpr>> {
        keys.iter().map(|key| Ok(self.bind(&key.expr)?.expr.sort(key.ascending, key.nulls_first))).collect()
    }

    fn measure(self, call: &Call, function: aggregates::Function, block: &RefCell<Block>) -> Result<Value> {
        let window = call.over.as_deref().map(|window| self.full_window(window)).transpose()?;
        let inner = match window {
            Some(_) => Scope { aliases: &[], ..self },
            None => Scope::plain(self.binder, self.columns, "another aggregate"),
        };
        let arguments = functions::Call {
            name: &call.name,
            arguments: inner.all(&call.arguments)?,
            settings: self.binder.settings,
        };
        let filter = call.filter.as_deref().map(|filter| inner.condition(filter)).transpose()?;
        let within_group = inner.sort_keys(&call.within_group)?;
        let window = window.map(|window| {
            Ok::<_, crate::error::Fault>((inner.all(&window.partition_by)?, inner.window_order(&window)?, window.frame))
        });
        let window = window.transpose()?;
        function(arguments, call.distinct, &mut |measure: Measure| {
            let mut block = block.borrow_mut();
            let filter = filter.clone().into_iter().chain(measure.filter).reduce(Expr::and).map(Box::new);
            let null_treatment = measure.skips_nulls.then_some(NullTreatment::IgnoreNulls);
            let arguments = measure.arguments.into_iter().map(|value| value.expr).collect();
            if !within_group.is_empty() && (window.is_some() || !measure.follows_order) {
                return Err(unsupported(format!("WITHIN GROUP with this use of {}", call.name)));
            }
            let Some((partition_by, order_by, frame)) = window.clone() else {
                let WindowFunctionDefinition::AggregateUDF(function) = measure.function else {
                    return Err(invalid(format!("{} needs an OVER clause", call.name)));
                };
                let order = match (measure.follows_order, within_group.is_empty()) {
                    (true, true) => block.input_order.clone(),
                    _ => within_group.clone(),
                };
                let function =
                    AggregateFunction::new_udf(function, arguments, measure.distinct, filter, order, null_treatment);
                return Ok(block.add_aggregate(self.binder, Expr::AggregateFunction(function), measure.data_type));
            };
            let mut function = WindowFunction::new(measure.over_window.unwrap_or(measure.function), arguments);
            let params = &mut function.params;
            params.window_frame = frame.unwrap_or_else(|| WindowFrame::new((!order_by.is_empty()).then_some(false)));
            let inherits = order_by.is_empty()
                && measure.follows_order
                && !block.is_grouped()
                && params.window_frame.units == WindowFrameUnits::Rows;
            params.order_by = if inherits { block.input_order.clone() } else { order_by };
            params.window_frame.regularize_order_bys(&mut params.order_by)?;
            params.partition_by =
                partition_by.into_iter().filter(|key| key.constant().is_none()).map(|key| key.expr).collect();
            (params.filter, params.null_treatment, params.distinct) = (filter, null_treatment, measure.distinct);
            Ok(block.add_window(self.binder, function, measure.data_type))
        })
    }

    /// A distance in a `RANGE` counts in the sort key's units, which for a date are days.
    fn window_order(self, window: &Window) -> Result<Vec<SortExpr>> {
        let has_distance = |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
        let measures = |frame: &WindowFrame| {
            frame.units == WindowFrameUnits::Range
                && (has_distance(&frame.start_bound) || has_distance(&frame.end_bound))
        };
        let ([key], true) = (window.order_by.as_slice(), window.frame.as_ref().is_some_and(measures)) else {
            return self.sort_keys(&window.order_by);
        };
        let value = self.bind(&key.expr)?;
        let value = match &value.data_type {
            DataType::Date32 => value.widen(&DataType::Int64),
            other if other.is_integer() => value.widen(&DataType::Int64),
            other if other.is_numeric() => value,
            _ => {
                return Err(unsupported("RANGE with a distance over anything but a number or a date")
                    .with_fix("order by unix_timestamp(..)"));
            }
        };
        Ok(vec![value.expr.sort(key.ascending, key.nulls_first)])
    }

    /// Puts in what the window takes from the `WINDOW` clause.
    fn full_window(self, window: &Window) -> Result<Window> {
        let Some(name) = &window.base else { return Ok(window.clone()) };
        let position = self.windows.iter().position(|(known, _)| known == name);
        let position = position.ok_or_else(|| invalid(format!("there is no window {name}")))?;
        let base = Scope { windows: &self.windows[..position], ..self }.full_window(&self.windows[position].1)?;
        let own = window.clone();
        Ok(Window {
            base: None,
            partition_by: if own.partition_by.is_empty() { base.partition_by } else { own.partition_by },
            order_by: if own.order_by.is_empty() { base.order_by } else { own.order_by },
            frame: own.frame.or(base.frame),
        })
    }
}
