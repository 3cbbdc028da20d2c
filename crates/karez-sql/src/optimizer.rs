//! DataFusion's optimiser, and repairs to the plans where they would give wrong answers.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

pub(crate) fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    let guarded = Arc::new(FiltersStayAboveTotals(PushDownFilter::new()));
    Optimizer::new()
        .rules
        .into_iter()
        .map(|rule| if rule.name() == guarded.name() { guarded.clone() } else { rule })
        .collect()
}

/// A total has a row even if its input has none, so a constant condition can't be moved below it.
#[derive(Debug)]
struct FiltersStayAboveTotals(PushDownFilter);

fn is_total(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(filter) => is_total(&filter.input),
        LogicalPlan::Aggregate(aggregate) => matches!(aggregate.group_expr.first(), None | Some(Expr::GroupingSet(_))),
        _ => false,
    }
}

impl OptimizerRule for FiltersStayAboveTotals {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if is_total(&plan) { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

pub(crate) fn finish(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    // A join can make rows for hours from one batch of input, and a query can only be stopped where it yields.
    let yielding = |step: Arc<dyn ExecutionPlan>| match step.name().contains("Join") {
        true => {
            Ok(Transformed::yes(Arc::new(CooperativeExec::new(with_condition_kept(step)?)) as Arc<dyn ExecutionPlan>))
        }
        false => Ok(Transformed::no(step)),
    };
    Ok(plan.transform_up(yielding)?.data)
}

/// A merge join ignores a condition that reads no column, so it is given one.
fn with_condition_kept(step: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let Some(join) = step.downcast_ref::<SortMergeJoinExec>() else { return Ok(step) };
    let Some(constant) = join.filter.as_ref().filter(|filter| filter.column_indices().is_empty()) else {
        return Ok(step);
    };
    let columns = vec![ColumnIndex { index: 0, side: JoinSide::Left }];
    let schema = Schema::new(vec![join.left.schema().field(0).clone().with_nullable(true)]);
    Ok(Arc::new(SortMergeJoinExec::try_new(
        Arc::clone(&join.left),
        Arc::clone(&join.right),
        join.on.clone(),
        Some(JoinFilter::new(Arc::clone(constant.expression()), columns, Arc::new(schema))),
        join.join_type,
        join.sort_options.clone(),
        join.null_equality,
    )?))
}
