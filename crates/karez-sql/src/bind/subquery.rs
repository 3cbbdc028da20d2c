//! Subqueries in expressions. DataFusion turns them into joins, and is given only the shapes that it gets right.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Spans;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery};

use super::expression::Scope;
use super::{Binder, project};
use crate::error::{Result, invalid, unsupported};
use crate::functions;
use crate::syntax::{self, ExprKind, Query};
use crate::value::Value;

/// Conditions on the outer query are lifted out of the subquery, which changes what some steps above them give.
fn liftable(plan: LogicalPlan, is_scalar: bool) -> Result<Subquery> {
    let is_in_the_way = |step: &LogicalPlan| match step {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Distinct(_) => false,
        LogicalPlan::Join(join) => join.join_type != JoinType::Inner,
        LogicalPlan::Aggregate(aggregate) => match aggregate.group_expr.first() {
            Some(key) => matches!(key, Expr::GroupingSet(_)),
            None => !is_scalar,
        },
        _ => true,
    };
    if plan.exists(|step| Ok(is_in_the_way(step) && !step.all_out_ref_exprs().is_empty()))? {
        return Err(unsupported(
            "a column of the outer query below a subquery's window, limit, union, outer join or total",
        )
        .with_fix("write it as a join"));
    }
    Ok(Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() })
}

fn exists(plan: LogicalPlan) -> Result<Value> {
    Ok(Value::boolean(Expr::Exists(Exists::new(liftable(plan, false)?, false))))
}

impl Scope<'_> {
    fn inner(&self) -> Binder<'_> {
        Binder { outer: self.columns, ..self.binder }
    }

    fn one_column(self, query: &Query) -> Result<(LogicalPlan, Value)> {
        let relation = self.inner().query(query)?;
        let [value] = relation.values().try_into().map_err(|_| invalid("this subquery must have one column"))?;
        Ok((relation.plan, value))
    }

    fn check_is_filter(self) -> Result<()> {
        if matches!(self.clause, "WHERE" | "HAVING") {
            return Ok(());
        }
        Err(unsupported(format!("IN or EXISTS with a subquery in {}", self.clause)).with_fix("use a LEFT JOIN"))
    }

    pub fn scalar(self, query: &Query) -> Result<Value> {
        let (plan, value) = self.one_column(query)?;
        Ok(Value::new(Expr::ScalarSubquery(liftable(project(plan, vec![value.expr])?, true)?), value.data_type))
    }

    pub fn exists(self, query: &Query) -> Result<Value> {
        self.check_is_filter()?;
        let limit = query.limit.filter(|limit| *limit == 0 || query.offset > 0);
        exists(self.inner().query(&Query { limit, ..query.clone() })?.plan)
    }

    /// An `IN` that alone decides whether a row stays is a plain semi or anti join.
    pub fn conjunct(self, expr: &syntax::Expr) -> Result<Value> {
        let (test, negated) = match &expr.kind {
            ExprKind::Call(call) if call.name == "and" => {
                let operands = call.arguments.iter().map(|operand| self.conjunct(operand)).collect::<Result<_>>()?;
                return functions::scalar("and", operands, self.binder.settings);
            }
            ExprKind::Call(call) if call.name == "not" => (&call.arguments[0], true),
            _ => (expr, false),
        };
        let (ExprKind::InQuery(needle, query), Ok(())) = (&test.kind, self.check_is_filter()) else {
            return self.bind(expr);
        };
        let (plan, item) = self.one_column(query)?;
        if negated && !plan.all_out_ref_exprs().is_empty() {
            return self.bind(expr);
        }
        let [needle, item] = functions::comparable(self.bind(needle)?, item, self.binder.settings)?;
        let subquery = liftable(project(plan, vec![item.expr.alias(self.binder.fresh_name("item"))])?, false)?;
        Ok(Value::boolean(Expr::InSubquery(InSubquery::new(Box::new(needle.expr), subquery, negated))))
    }

    /// `IN` with all three of its answers: NULL if nothing matches but something might.
    pub fn membership(self, needle: &syntax::Expr, query: &Query) -> Result<Value> {
        self.check_is_filter()?;
        let call = |name, arguments| functions::scalar(name, arguments, self.binder.settings);
        let any = |test: fn(Value, Value) -> Option<Expr>| {
            let (plan, item) = self.one_column(query)?;
            let needle = Scope::plain(self.inner(), &[], "this IN").bind(needle)?;
            let [needle, item] = functions::comparable(needle, item, self.binder.settings)?;
            exists(
                test(needle, item)
                    .into_iter()
                    .try_fold(LogicalPlanBuilder::new(plan), LogicalPlanBuilder::filter)?
                    .build()?,
            )
        };
        let [own, _] = functions::comparable(self.bind(needle)?, self.one_column(query)?.1, self.binder.settings)?;
        let lacks_needle = call("and", vec![own.test_null(), any(|_, _| None)?])?;
        let is_unknown = call("or", vec![lacks_needle, any(|_, item| Some(item.expr.is_null()))?])?;
        let unknown = call("and", vec![is_unknown, Value::null(&DataType::Boolean)?])?;
        call("or", vec![any(|needle, item| Some(item.expr.eq(needle.expr)))?, unknown])
    }
}
