//! Syntax tree to DataFusion's logical plan, by Hive's rules for names and types.
//! Every column that a step makes gets a name of its own, so plans never depend on what users call things.

mod expression;
mod grouping;
mod select;
mod source;
mod subquery;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, Union};
use karez_core::TableName;
use karez_warehouse::Table;

use self::expression::Scope;
use crate::catalog::Catalog;
use crate::error::{Result, invalid};
use crate::functions::{self, cast};
use crate::settings::Settings;
use crate::syntax::{self, Body, MAX_DEPTH, NamedQuery, Query, SetOperator};
use crate::value::Value;

/// Views and `WITH` queries are planned anew for each use, which can multiply.
const MAX_QUERY_BLOCKS: usize = 10_000;

/// A column as a query can name it.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub table: Option<String>,
    pub name: String,
    pub value: Value,
    /// Only found under its table's name, as the keys of a `USING` join are.
    pub hidden: bool,
}

impl Named {
    fn new(name: impl Into<String>, value: Value) -> Self {
        Self { table: None, name: name.into(), value, hidden: false }
    }

    fn is_called(&self, name: &str) -> bool {
        self.name == name || self.name.to_lowercase() == name
    }
}

pub(crate) struct Relation {
    plan: LogicalPlan,
    /// Each is a plain column of the plan, which may hold more.
    pub columns: Vec<Named>,
    /// The order that the rows are meant to have. It is applied where it shows: in a limit, a list or the result.
    order: Vec<SortExpr>,
}

impl Relation {
    /// The finished plan, with these expressions over its columns as the result.
    pub fn into_plan(self, outputs: impl IntoIterator<Item = Value>) -> Result<LogicalPlan> {
        let outputs = outputs.into_iter().enumerate().map(|(n, value)| value.expr.alias(format!("_c{n}")));
        project(sorted(self.plan, self.order)?, outputs.collect())
    }

    pub fn values(&self) -> Vec<Value> {
        self.columns.iter().map(|column| column.value.clone()).collect()
    }

    pub fn rename(&mut self, names: &[String]) -> Result<()> {
        if !names.is_empty() && names.len() != self.columns.len() {
            return Err(invalid(format!("{} names are given for {} columns", names.len(), self.columns.len())));
        }
        self.columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(name));
        Ok(())
    }
}

fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

/// The plan with more columns after its own.
fn extend(plan: LogicalPlan, more: Vec<Expr>) -> Result<LogicalPlan> {
    if more.is_empty() {
        return Ok(plan);
    }
    let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain(more).collect();
    project(plan, exprs)
}

fn sorted(plan: LogicalPlan, order: Vec<SortExpr>) -> Result<LogicalPlan> {
    Ok(if order.is_empty() { plan } else { LogicalPlanBuilder::new(plan).sort(order)?.build()? })
}

/// What one statement learns while it is bound.
#[derive(Default)]
pub(crate) struct Findings {
    names: Cell<usize>,
    blocks: Cell<usize>,
    /// A statement sees one version of each table.
    snapshots: RefCell<HashMap<TableName, Table>>,
    pub views: RefCell<Vec<TableName>>,
    pub notices: RefCell<Vec<String>>,
}

/// The `WITH` queries in scope, innermost first.
struct NamedQueries<'a> {
    queries: &'a [NamedQuery],
    outer: Option<&'a NamedQueries<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Binder<'a> {
    catalog: &'a Catalog,
    settings: &'a Settings,
    findings: &'a Findings,
    named_queries: Option<&'a NamedQueries<'a>>,
    /// The columns of the query that this one is a subquery of.
    outer: &'a [Named],
    depth: usize,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, settings: &'a Settings, findings: &'a Findings) -> Self {
        Self { catalog, settings, findings, named_queries: None, outer: &[], depth: 0 }
    }

    fn fresh_name(&self, hint: &str) -> String {
        let number = self.findings.names.get() + 1;
        self.findings.names.set(number);
        format!("{hint}#{number}")
    }

    /// Adds the value to a list of projections, and gives the column that it becomes.
    fn place(&self, hint: &str, value: Value, exprs: &mut Vec<Expr>) -> Value {
        let name = self.fresh_name(hint);
        exprs.push(value.expr.alias(&name));
        Value::column(&name, value.data_type)
    }

    pub fn query(self, query: &Query) -> Result<Relation> {
        let blocks = self.findings.blocks.get() + 1;
        self.findings.blocks.set(blocks);
        if self.depth > MAX_DEPTH || blocks > MAX_QUERY_BLOCKS {
            return Err(invalid(format!(
                "with its views and WITH queries put in, the statement nests over {MAX_DEPTH} deep or has over {MAX_QUERY_BLOCKS} queries"
            ))
            .with_fix("store a step in a temporary table"));
        }
        let named_queries = NamedQueries { queries: &query.with, outer: self.named_queries };
        let binder = Binder { named_queries: Some(&named_queries), depth: self.depth + 1, ..self };
        let relation = match &query.body {
            Body::Select(select) => binder.select(select, &query.order_by)?,
            Body::Nested(inner) => binder.reorder(binder.query(inner)?, query)?,
            Body::Values(rows, at) => binder.reorder(binder.values(rows).map_err(|fault| fault.near(*at))?, query)?,
            Body::Set { operator, parts, at } => {
                binder.reorder(binder.set(*operator, parts).map_err(|fault| fault.near(*at))?, query)?
            }
        };
        let Some(limit) = query.limit else { return Ok(relation) };
        let plan = LogicalPlanBuilder::new(sorted(relation.plan, relation.order.clone())?);
        Ok(Relation { plan: plan.limit(query.offset, Some(limit))?.build()?, ..relation })
    }

    fn reorder(self, relation: Relation, query: &Query) -> Result<Relation> {
        if query.order_by.is_empty() {
            return Ok(relation);
        }
        let (mut exprs, mut order) = (Vec::new(), Vec::new());
        for key in &query.order_by {
            let value = match select::ordinal(&key.expr, relation.columns.len())? {
                Some(position) => relation.columns[position].value.clone(),
                None => Scope::plain(self, &relation.columns, "ORDER BY").bind(&key.expr)?,
            };
            order.push(self.place("order", value, &mut exprs).expr.sort(key.ascending, key.nulls_first));
        }
        Ok(Relation { plan: extend(relation.plan, exprs)?, columns: relation.columns, order })
    }

    /// Casts each position of the rows to the type that holds them all.
    fn align(self, mut rows: Vec<Vec<Value>>, what: &str) -> Result<(Vec<Vec<Value>>, Vec<DataType>)> {
        let width = rows.first().map_or(0, Vec::len);
        if let Some(row) = rows.iter().find(|row| row.len() != width) {
            return Err(invalid(format!("the {what} have {width} and {} columns", row.len())));
        }
        let mut types = Vec::new();
        for position in 0..width {
            let common = functions::common_type(rows.iter().map(|row| &row[position]))
                .map_err(|fault| fault.within(format!("column {} of the {what}", position + 1)))?;
            for row in &mut rows {
                row[position] = cast::to(row[position].clone(), &common, self.settings)?;
            }
            types.push(common);
        }
        Ok((rows, types))
    }

    fn values(self, rows: &[Vec<syntax::Expr>]) -> Result<Relation> {
        let scope = Scope::plain(self, &[], "VALUES");
        let rows = rows.iter().map(|row| row.iter().map(|expr| scope.bind(expr)).collect()).collect::<Result<_>>()?;
        let (rows, types) = self.align(rows, "rows of VALUES")?;
        let rows = rows.into_iter().map(|row| row.into_iter().map(|value| value.expr).collect()).collect();
        let plan = LogicalPlanBuilder::values(rows)?.build()?;
        let mut exprs = Vec::new();
        let named = |(n, (column, data_type)): (usize, (Column, DataType))| {
            Named::new(
                format!("col{}", n + 1),
                self.place("value", Value::new(Expr::Column(column), data_type), &mut exprs),
            )
        };
        let columns = plan.schema().columns().into_iter().zip(types).enumerate().map(named).collect();
        Ok(Relation { plan: project(plan, exprs)?, columns, order: Vec::new() })
    }

    fn set(self, operator: SetOperator, parts: &[Query]) -> Result<Relation> {
        let parts: Vec<Relation> = parts.iter().map(|part| self.query(part)).collect::<Result<_>>()?;
        let (rows, _) = self.align(parts.iter().map(Relation::values).collect(), "queries")?;
        let is_union = matches!(operator, SetOperator::UnionAll | SetOperator::Union);
        let (mut columns, mut plans, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for (part, row) in parts.into_iter().zip(rows) {
            if plans.is_empty() || !is_union {
                names = part.columns.iter().map(|column| self.fresh_name(&column.name)).collect();
            }
            if plans.is_empty() {
                let outputs = part.columns.iter().zip(&names).zip(&row);
                columns.extend(outputs.map(|((column, name), value)| {
                    Named::new(&column.name, Value::column(name, value.data_type.clone()))
                }));
            }
            plans.push(project(
                part.plan,
                row.into_iter().zip(&names).map(|(value, name)| value.expr.alias(name)).collect(),
            )?);
        }
        let plan = if is_union {
            let union = LogicalPlan::Union(Union::try_new_with_loose_types(plans.into_iter().map(Arc::new).collect())?);
            if operator == SetOperator::Union { LogicalPlanBuilder::new(union).distinct()?.build()? } else { union }
        } else {
            let combine = if operator == SetOperator::Intersect {
                LogicalPlanBuilder::intersect
            } else {
                LogicalPlanBuilder::except
            };
            let first = plans.remove(0);
            plans.into_iter().try_fold(first, |left, right| combine(left, right, false))?
        };
        Ok(Relation { plan, columns, order: Vec::new() })
    }
}
