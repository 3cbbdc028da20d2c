//! Gathers the keys, aggregates and windows of one `SELECT`, and builds their steps.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_aggregate::grouping::grouping;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Operator, SortExpr, Window, lit};

use super::{Binder, extend};
use crate::error::{Result, invalid};
use crate::value::Value;

struct Key {
    value: Value,
    /// What holds it on both sides of the aggregate. `None` for a key that is in no grouping set.
    column: Option<Expr>,
}

pub(super) struct Block {
    keys: Vec<Key>,
    /// Computes the keys that are more than a column.
    key_exprs: Vec<Expr>,
    sets: Vec<Vec<Expr>>,
    aggregates: Vec<(Expr, String)>,
    windows: Vec<(WindowFunction, String)>,
    /// The order of a sorted subquery, which lists keep.
    pub input_order: Vec<SortExpr>,
}

impl Block {
    pub fn new(binder: Binder, values: Vec<Value>, sets: Option<Vec<Vec<Value>>>, input_order: Vec<SortExpr>) -> Self {
        let sets = sets.unwrap_or_else(|| vec![values.clone()]);
        let (mut keys, mut key_exprs) = (Vec::<Key>::new(), Vec::new());
        for value in values.iter().chain(sets.iter().flatten()) {
            if keys.iter().all(|key| key.value != *value) {
                let column = sets.iter().any(|set| set.contains(value)).then(|| match value.expr {
                    Expr::Column(_) => value.expr.clone(),
                    _ => binder.place("key", value.clone(), &mut key_exprs).expr,
                });
                keys.push(Key { value: value.clone(), column });
            }
        }
        let columns = |set: &Vec<Value>| {
            keys.iter().filter(|key| set.contains(&key.value)).filter_map(|key| key.column.clone()).collect()
        };
        let sets = sets.iter().map(columns).collect();
        Self { keys, key_exprs, sets, aggregates: Vec::new(), windows: Vec::new(), input_order }
    }

    pub fn is_grouped(&self) -> bool {
        !self.keys.is_empty() || !self.aggregates.is_empty()
    }

    pub fn is_key(&self, value: &Value) -> bool {
        self.keys.iter().any(|key| key.value == *value)
    }

    pub fn add_aggregate(&mut self, binder: Binder, function: Expr, data_type: DataType) -> Value {
        if let Some((_, name)) = self.aggregates.iter().find(|(known, _)| *known == function) {
            return Value::column(name, data_type);
        }
        // DataFusion's rewrite of DISTINCT skips aggregates with an alias, so only clashing names get one.
        let own = function.schema_name().to_string();
        let name =
            if self.aggregates.iter().any(|(_, name)| *name == own) { binder.fresh_name("aggregate") } else { own };
        self.aggregates.push((function, name.clone()));
        Value::column(&name, data_type)
    }

    pub fn add_window(&mut self, binder: Binder, function: WindowFunction, data_type: DataType) -> Value {
        let known = self.windows.iter().find(|(known, _)| *known == function).map(|(_, name)| name.clone());
        let name = known.unwrap_or_else(|| {
            let name = binder.fresh_name("window");
            self.windows.push((function, name.clone()));
            name
        });
        Value::column(&name, data_type)
    }

    /// A bit for each of these keys, or of all, that the row's grouping leaves out. The first key has the highest.
    pub fn grouping_id(&mut self, binder: Binder, values: Option<Vec<Value>>) -> Result<Value> {
        let values = values.unwrap_or_else(|| self.keys.iter().map(|key| key.value.clone()).collect());
        if !(1..32).contains(&values.len()) {
            return Err(invalid("a grouping id needs GROUP BY with 1 to 31 keys"));
        }
        values.iter().enumerate().try_fold(Value::literal(0), |id, (place, value)| {
            let key = self
                .keys
                .iter()
                .find(|key| key.value == *value)
                .ok_or_else(|| invalid("grouping takes keys of GROUP BY"))?;
            let bit = match key.column.clone() {
                Some(column) if self.sets.len() > 1 => self.add_aggregate(binder, grouping(column), DataType::Int32),
                column => Value::literal(i32::from(column.is_none())),
            };
            let bit =
                bit.operate(Operator::Multiply, Value::literal(1_i32 << (values.len() - 1 - place)), DataType::Int32);
            Ok(id.operate(Operator::Plus, bit, DataType::Int32))
        })
    }

    /// Rewrites an expression over the input as one over the groups.
    pub fn regroup(&self, expr: Expr) -> Result<Expr> {
        if !self.is_grouped() {
            return Ok(expr);
        }
        let is_computed = |column: &Column| {
            let mut names =
                self.aggregates.iter().map(|(_, name)| name).chain(self.windows.iter().map(|(_, name)| name));
            column.relation.is_none() && names.any(|name| *name == column.name)
        };
        let rewritten =
            expr.transform_down(|expr| match (self.keys.iter().find(|key| key.value.expr == expr), &expr) {
                (_, Expr::Literal(..)) => Ok(Transformed::no(expr)),
                (Some(Key { value, column }), _) => {
                    let column =
                        column.clone().map_or_else(|| ScalarValue::try_new_null(&value.data_type).map(lit), Ok)?;
                    Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
                }
                (None, Expr::Column(column)) if !is_computed(column) => {
                    let name = column.name.split('#').next().unwrap_or_default();
                    Err(invalid(format!("the column {name} is neither in GROUP BY nor inside an aggregate")).into())
                }
                _ => Ok(Transformed::no(expr)),
            });
        Ok(rewritten?.data)
    }

    pub fn aggregate(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        if !self.is_grouped() {
            return Ok(input);
        }
        let keys = match self.sets.as_slice() {
            [only] => only.clone(),
            sets => vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.to_vec()))],
        };
        let named = |(function, name): &(Expr, String)| {
            if function.schema_name().to_string() == *name { function.clone() } else { function.clone().alias(name) }
        };
        let input = Arc::new(extend(input, self.key_exprs.clone())?);
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, self.aggregates.iter().map(named).collect())?))
    }

    /// One step for each way of sorting the rows.
    pub fn window(&self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut steps: Vec<(&WindowFunctionParams, Vec<Expr>)> = Vec::new();
        for (function, name) in &self.windows {
            let (params, expr) = (&function.params, self.regroup(Expr::from(function.clone()))?.alias(name));
            match steps
                .iter_mut()
                .find(|(step, _)| (&step.partition_by, &step.order_by) == (&params.partition_by, &params.order_by))
            {
                Some((_, exprs)) => exprs.push(expr),
                None => steps.push((params, vec![expr])),
            }
        }
        for (_, exprs) in steps {
            plan = LogicalPlan::Window(Window::try_new(exprs, Arc::new(plan))?);
        }
        Ok(plan)
    }
}
