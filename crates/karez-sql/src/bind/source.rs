//! What a `FROM` clause holds: tables, views, joins and lateral views.

use std::sync::Arc;

use datafusion::common::{Column, NullHandling, TableReference, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit};
use karez_core::TableName;
use karez_warehouse::{Table, View};

use super::expression::Scope;
use super::{Binder, Named, NamedQueries, Relation, extend};
use crate::error::{Result, invalid};
use crate::functions::{self, cast};
use crate::scan::Scan;
use crate::settings::Settings;
use crate::syntax::{self, LateralView, Name, Source, parse_view};
use crate::types;
use crate::value::Value;

/// Gives each item of these list columns a row.
pub(super) fn unnest(plan: LogicalPlan, lists: &[Value], outer: bool) -> Result<LogicalPlan> {
    if lists.is_empty() {
        return Ok(plan);
    }
    let null_handling = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let columns = lists.iter().filter_map(|list| list.expr.try_as_col().cloned()).collect();
    let options = UnnestOptions { null_handling, recursions: Vec::new() };
    Ok(LogicalPlanBuilder::new(plan).unnest_columns_with_options(columns, options)?.build()?)
}

/// What a list column is after [`unnest`].
pub(super) fn item(list: Value) -> Value {
    Value::new(list.expr, types::item_of(&list.data_type).unwrap_or(&list.data_type).clone())
}

fn qualified(mut relation: Relation, table: &str) -> Relation {
    relation.columns.retain(|column| !column.hidden);
    relation.columns.iter_mut().for_each(|column| column.table = Some(table.into()));
    relation
}

impl Binder<'_> {
    pub(super) fn source(self, source: &Source) -> Result<Relation> {
        match source {
            Source::Table(name) => Ok(qualified(self.named(name).map_err(|fault| fault.near(name.at))?, &name.table)),
            Source::Query(query) => self.query(query),
            Source::Alias { source, alias, columns, at } => {
                let mut relation = qualified(self.source(source)?, alias);
                relation.rename(columns).map_err(|fault| fault.near(*at))?;
                Ok(relation)
            }
            Source::Join { left, right, kind, on, using } => {
                self.join(self.source(left)?, self.source(right)?, *kind, on.as_ref(), using)
            }
            Source::Lateral { input, view } => {
                self.lateral(self.source(input)?, view).map_err(|fault| fault.near(view.function.at))
            }
        }
    }

    pub fn named(self, name: &Name) -> Result<Relation> {
        let mut scope = self.named_queries.filter(|_| name.database.is_none());
        while let Some(&NamedQueries { queries, outer }) = scope {
            if let Some(position) = queries.iter().rposition(|query| query.name == name.table) {
                let earlier = NamedQueries { queries: &queries[..position], outer };
                let mut relation =
                    Binder { named_queries: Some(&earlier), outer: &[], ..self }.query(&queries[position].query)?;
                relation.rename(&queries[position].columns)?;
                return Ok(relation);
            }
            scope = outer;
        }
        let full = name.resolve(&self.settings.database)?;
        let view = self.catalog.view(&full)?;
        self.findings.views.borrow_mut().extend(view.as_ref().map(|_| full.clone()));
        match view {
            Some(view) if self.depth < 2 => {
                self.view(&view).map_err(|fault| fault.within(format!("in the view {full}")))
            }
            Some(view) => self.view(&view),
            None => self.scan(self.snapshot(name)?, &name.table),
        }
    }

    pub fn view(self, view: &View) -> Result<Relation> {
        let (dialect, query) = parse_view(&view.sql)?;
        let settings = Settings { database: view.database.clone(), dialect, ..self.settings.clone() };
        let mut relation = Binder { settings: &settings, named_queries: None, outer: &[], ..self }.query(&query)?;
        // A `*` means the columns that there were when the view was made.
        if !view.columns.is_empty() && relation.columns.len() > view.columns.len() {
            relation.columns.retain(|column| view.columns.contains(&column.name));
        }
        relation.rename(&view.columns)?;
        Ok(relation)
    }

    pub fn snapshot(self, name: &Name) -> Result<Table> {
        let name = name.resolve(&self.settings.database)?;
        if let Some(table) = self.findings.snapshots.borrow().get(&name) {
            return Ok(table.clone());
        }
        let table = self.catalog.require(&name)?;
        self.findings.snapshots.borrow_mut().insert(name, table.clone());
        Ok(table)
    }

    pub fn pin(self, name: &TableName, table: &Table) {
        self.findings.snapshots.borrow_mut().insert(name.clone(), table.clone());
    }

    fn scan(self, table: Table, hint: &str) -> Result<Relation> {
        let (alias, scan) = (TableReference::bare(self.fresh_name(hint)), Scan::new(table, self.settings));
        let (mut columns, mut exprs) = (Vec::new(), Vec::new());
        for field in scan.schema.fields() {
            let value =
                Value::new(Expr::Column(Column::new(Some(alias.clone()), field.name())), field.data_type().clone());
            let wanted = types::in_engine(field.data_type());
            let value = if wanted == value.data_type {
                value
            } else {
                self.place(field.name(), cast::to(value, &wanted, self.settings)?, &mut exprs)
            };
            columns.push(Named::new(field.name(), value));
        }
        let plan = LogicalPlanBuilder::scan(alias, provider_as_source(Arc::new(scan)), None)?.build()?;
        Ok(Relation { plan: extend(plan, exprs)?, columns, order: Vec::new() })
    }

    fn join(
        self,
        left: Relation,
        right: Relation,
        kind: JoinType,
        on: Option<&syntax::Expr>,
        using: &[syntax::Expr],
    ) -> Result<Relation> {
        let mut columns = [&left.columns[..], &right.columns].concat();
        let mut conditions = Vec::from_iter(on.map(|on| Scope::plain(self, &columns, "ON").condition(on)).transpose()?);
        let keeps_right = !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti);
        columns.truncate(if keeps_right { columns.len() } else { left.columns.len() });
        let (mut merged, mut exprs) = (Vec::new(), Vec::new());
        for key in using {
            let syntax::ExprKind::Column(name) = &key.kind else {
                return Err(invalid("USING takes names of columns").near(key.at));
            };
            let side = |side: &Relation| Scope::plain(self, &side.columns, "USING").bind(key);
            let pair = vec![side(&left)?, side(&right)?];
            conditions
                .push(functions::scalar("=", pair.clone(), self.settings).map_err(|fault| fault.near(key.at))?.expr);
            columns.iter_mut().filter(|column| pair.contains(&column.value)).for_each(|column| column.hidden = true);
            merged.push(Named::new(
                name,
                match kind {
                    JoinType::Full => self.place(name, functions::scalar("coalesce", pair, self.settings)?, &mut exprs),
                    _ => pair[usize::from(kind == JoinType::Right)].clone(),
                },
            ));
        }
        let builder = LogicalPlanBuilder::new(left.plan);
        let joined = match (kind, conditions.is_empty()) {
            (JoinType::Inner, true) => builder.cross_join(right.plan)?,
            (_, true) => builder.join_on(right.plan, kind, [lit(true)])?,
            _ => builder.join_on(right.plan, kind, conditions)?,
        };
        Ok(Relation { plan: extend(joined.build()?, exprs)?, columns: [merged, columns].concat(), order: Vec::new() })
    }

    fn lateral(self, mut input: Relation, view: &LateralView) -> Result<Relation> {
        let generated =
            Scope::plain(self, &input.columns, "LATERAL VIEW").table_function(&view.function, &view.columns)?;
        let generated = generated.ok_or_else(|| {
            invalid("LATERAL VIEW needs a table function")
                .with_fix("use explode, posexplode, inline, stack or json_tuple")
        })?;
        let (mut exprs, mut lists) = (Vec::new(), Vec::new());
        for (name, value) in generated.columns {
            let column = self.place(&name, value, &mut exprs);
            lists.extend(generated.are_lists.then(|| column.clone()));
            let value = if generated.are_lists { item(column) } else { column };
            input.columns.push(Named { table: view.alias.clone(), name, value, hidden: false });
        }
        Ok(Relation { plan: unnest(extend(input.plan, exprs)?, &lists, view.outer || generated.outer)?, ..input })
    }
}
