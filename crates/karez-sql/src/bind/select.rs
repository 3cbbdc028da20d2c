//! One `SELECT`: filter, group, window, project.

use std::cell::RefCell;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::expression::Scope;
use super::grouping::Block;
use super::source::{item, unnest};
use super::{Binder, Named, Relation, project};
use crate::error::{Result, invalid, unsupported};
use crate::functions::regex::Pattern;
use crate::syntax::{self, ExprKind, Item, Position, Select, SortKey};
use crate::value::Value;

/// `ORDER BY 2` means the second column.
pub(super) fn ordinal(expr: &syntax::Expr, columns: usize) -> Result<Option<usize>> {
    let ExprKind::Literal(ScalarValue::Int32(Some(number))) = expr.kind else { return Ok(None) };
    let position = usize::try_from(number).ok().filter(|number| (1..=columns).contains(number));
    position
        .map(|number| Some(number - 1))
        .ok_or_else(|| invalid(format!("there is no column number {number}")).near(expr.at))
}

struct Output {
    column: Named,
    /// Of a table function: the value is a list, with a row to be made for each item.
    is_list: bool,
    at: Position,
}

fn filtered(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let Some(condition) = condition else { return Ok(plan) };
    Ok(LogicalPlanBuilder::new(plan).filter(condition)?.build()?)
}

impl Binder<'_> {
    pub(super) fn select(self, select: &Select, order_by: &[SortKey]) -> Result<Relation> {
        let input = match &select.from {
            Some(source) => self.source(source)?,
            None => Relation { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new(), order: Vec::new() },
        };
        let condition =
            select.filter.as_ref().map(|filter| Scope::plain(self, &input.columns, "WHERE").condition(filter));
        let plan = filtered(input.plan, condition.transpose()?)?;

        let block = RefCell::new(self.block(select, &input.columns, input.order.clone())?);
        let scope =
            Scope { block: Some(&block), windows: &select.windows, ..Scope::plain(self, &input.columns, "SELECT") };
        let (mut outputs, mut keeps_empty) = (Vec::new(), false);
        for item in &select.items {
            keeps_empty |= self.outputs(item, scope, &mut outputs)?;
        }
        let aliases: Vec<Named> =
            outputs.iter().filter(|output| !output.is_list).map(|output| output.column.clone()).collect();
        let is_key = |name: &str| {
            input.columns.iter().any(|column| column.is_called(name) && block.borrow().is_key(&column.value))
        };
        let others: Vec<Named> = aliases.iter().filter(|alias| !is_key(&alias.name)).cloned().collect();
        let having = select
            .having
            .as_ref()
            .map(|having| Scope { aliases: &others, clause: "HAVING", ..scope }.condition(having))
            .transpose()?;
        let qualify = select
            .qualify
            .as_ref()
            .map(|qualify| Scope { aliases: &aliases, ..scope }.condition(qualify))
            .transpose()?;
        let keys = order_by.iter().map(|key| sort_value(&key.expr, &outputs, Scope { aliases: &aliases, ..scope }));
        let keys: Vec<Value> = keys.collect::<Result<_>>()?;

        let block = block.into_inner();
        let after_grouping = |expr: Option<Expr>, source: &Option<syntax::Expr>| {
            expr.zip(source.as_ref())
                .map(|(expr, source)| block.regroup(expr).map_err(|fault| fault.near(source.at)))
                .transpose()
        };
        let plan = filtered(block.aggregate(plan)?, after_grouping(having, &select.having)?)?;
        let plan = filtered(block.window(plan)?, after_grouping(qualify, &select.qualify)?)?;

        let (mut exprs, mut columns, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        let mut place = |hint: &str, value: &Value, at: Position| -> Result<Value> {
            let expr = block.regroup(value.expr.clone()).map_err(|fault| fault.near(at))?;
            Ok(self.place(hint, Value::new(expr, value.data_type.clone()), &mut exprs))
        };
        for Output { column, is_list, at } in &outputs {
            let value = place(&column.name, &column.value, *at)?;
            lists.extend(is_list.then(|| value.clone()));
            columns.push(Named::new(&column.name, if *is_list { item(value) } else { value }));
        }
        let mut order = Vec::new();
        for (key, value) in order_by.iter().zip(keys) {
            let column = match outputs.iter().position(|output| output.column.value == value) {
                Some(position) => columns[position].value.clone(),
                None if select.distinct => {
                    return Err(invalid("SELECT DISTINCT can only be sorted by its own columns").near(key.expr.at));
                }
                None => place("order", &value, key.expr.at)?,
            };
            order.push(column.expr.sort(key.ascending, key.nulls_first));
        }
        if order.is_empty() && !select.distinct && !block.is_grouped() {
            order = input.order;
            for key in &order {
                exprs.extend((!exprs.contains(&key.expr)).then(|| key.expr.clone()));
            }
        }
        let plan = unnest(project(plan, exprs)?, &lists, keeps_empty)?;
        let plan = if select.distinct { LogicalPlanBuilder::new(plan).distinct()?.build()? } else { plan };
        Ok(Relation { plan, columns, order })
    }

    fn block(
        self,
        select: &Select,
        columns: &[Named],
        order: Vec<datafusion::logical_expr::SortExpr>,
    ) -> Result<Block> {
        let scope = Scope::plain(self, columns, "GROUP BY");
        let key = |expr: &syntax::Expr| {
            if let Some(position) = ordinal(expr, select.items.len())? {
                let is_plain = select.items[..position].iter().all(|item| matches!(item, Item::Expr { .. }));
                return match &select.items[position] {
                    Item::Expr { expr, .. } if is_plain => scope.bind(expr),
                    _ => Err(unsupported("GROUP BY a number after *").near(expr.at)),
                };
            }
            scope.bind(expr).or_else(|fault| {
                let aliased = select.items.iter().find_map(|item| match (item, &expr.kind) {
                    (Item::Expr { expr, aliases }, ExprKind::Column(name)) if aliases.contains(name) => Some(expr),
                    _ => None,
                });
                scope.bind(aliased.ok_or(fault)?)
            })
        };
        let keys = |exprs: &Vec<syntax::Expr>| exprs.iter().map(key).collect::<Result<Vec<_>>>();
        let sets =
            select.grouping_sets.as_ref().map(|sets| sets.iter().map(keys).collect::<Result<_>>()).transpose()?;
        Ok(Block::new(self, keys(&select.group_by)?, sets, order))
    }

    /// Says whether the item is a table function that keeps rows with empty lists.
    fn outputs(self, item: &Item, scope: Scope, outputs: &mut Vec<Output>) -> Result<bool> {
        let visible = |table: Option<&str>| -> Vec<&Named> {
            let belongs =
                |column: &&Named| if table.is_some() { column.table.as_deref() == table } else { !column.hidden };
            scope.columns.iter().filter(belongs).collect()
        };
        let plain =
            |column: &Named, at| Output { column: Named::new(&column.name, column.value.clone()), is_list: false, at };
        let (expr, aliases) = match item {
            Item::All { table, except, at } => {
                let columns = visible(table.as_deref());
                if columns.is_empty() {
                    return Err(
                        invalid(format!("there is no table {} here", table.as_deref().unwrap_or("for *"))).near(*at)
                    );
                }
                if let Some(name) = except.iter().find(|name| !columns.iter().any(|column| column.is_called(name))) {
                    return Err(invalid(format!("there is no column {name} to leave out")).near(*at));
                }
                let kept = columns.into_iter().filter(|column| !except.iter().any(|name| column.is_called(name)));
                outputs.extend(kept.map(|column| plain(column, *at)));
                return Ok(false);
            }
            Item::Expr { expr, aliases } => (expr, aliases),
        };
        if let Some(generated) = scope.table_function(expr, aliases)? {
            if generated.are_lists && outputs.iter().any(|output| output.is_list) {
                return Err(unsupported("a second table function in SELECT")
                    .near(expr.at)
                    .with_fix("use LATERAL VIEW"));
            }
            let output =
                |(name, value)| Output { column: Named::new(name, value), is_list: generated.are_lists, at: expr.at };
            outputs.extend(generated.columns.into_iter().map(output));
            return Ok(generated.outer);
        }
        let (table, name) = match &expr.kind {
            ExprKind::Column(name) => (None, Some(name)),
            ExprKind::Member(inner, name) => {
                (if let ExprKind::Column(table) = &inner.kind { Some(table.as_str()) } else { None }, Some(name))
            }
            _ => (None, None),
        };
        let column = name.and_then(|name| visible(table).into_iter().find(|column| column.is_called(name)));
        // As in `(dt)?+.+`, which is every column but dt.
        if let Some(pattern) = name.filter(|name| column.is_none() && name.contains(['+', '*', '?', '|'])) {
            let (pattern, before) =
                (Pattern::new(&format!("(?i)^(?:{pattern})$")).map_err(|fault| fault.near(expr.at))?, outputs.len());
            for column in visible(table) {
                outputs.extend(pattern.finds(&column.name)?.then(|| plain(column, expr.at)));
            }
            if outputs.len() > before {
                return Ok(false);
            }
        }
        let name = match aliases.as_slice() {
            [] => column.map(|column| &column.name).or(name).cloned().unwrap_or_else(|| format!("_c{}", outputs.len())),
            [alias] => alias.clone(),
            _ => return Err(invalid("only a table function has several names").near(expr.at)),
        };
        outputs.push(Output { column: Named::new(name, scope.bind(expr)?), is_list: false, at: expr.at });
        Ok(false)
    }
}

fn sort_value(key: &syntax::Expr, outputs: &[Output], scope: Scope) -> Result<Value> {
    let exploded = |output: &&Output| {
        output.is_list && matches!(&key.kind, ExprKind::Column(name) if output.column.is_called(name))
    };
    match ordinal(key, outputs.len())?.map(|position| &outputs[position]).or_else(|| outputs.iter().find(exploded)) {
        Some(output) => Ok(output.column.value.clone()),
        None => scope.bind(key),
    }
}
