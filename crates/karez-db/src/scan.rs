//! A selection, resolved against the source: its columns, their types and the SQL that reads them.

use std::collections::HashMap;

use arrow::datatypes::Field;
use karez_core::{
    COMMENT_KEY, Engine, Error, ErrorKind, PartitionBy, Relation, Result, SOURCE_TYPE_KEY, Selection, TableSchema,
    UnfitValues, closest_name,
};

use crate::connection::{ResultColumn, number, quote_name, quote_table, split_table_name};
use crate::{Connection, TableFacts, mysql};

#[derive(Clone, Debug)]
pub struct Scan {
    /// Of the batches that reading gives.
    pub schema: TableSchema,
    pub(crate) engine: Engine,
    /// The table's name in the source's own letter case, unless this is a query.
    pub(crate) table: Option<String>,
    /// What follows FROM.
    pub(crate) from: String,
    pub(crate) filter: Option<String>,
    pub facts: TableFacts,
    pub(crate) split_by: Option<String>,
    pub(crate) unfit_values: UnfitValues,
    /// The statement that shows every column, chosen or not, and what it showed.
    probe: String,
    available: Vec<ResultColumn>,
    /// The SQL for each column of the schema.
    pub(crate) expressions: Vec<String>,
}

impl Scan {
    /// `facts` saves a visit to the catalog, for callers that fetched them for many tables at once.
    pub fn plan(
        connection: &mut (dyn Connection + '_),
        selection: &Selection,
        partition_by: &[PartitionBy],
        facts: Option<TableFacts>,
    ) -> Result<Self> {
        let engine = connection.engine();
        let (table, facts, from) = match &selection.relation {
            Relation::Table(name) => {
                let (name, facts) = facts.map_or_else(|| find_table(connection, name), |f| Ok((name.clone(), f)))?;
                let from = quote_table(engine, &name);
                (Some(name), facts, from)
            }
            // The line break ends a comment on the query's last line.
            Relation::Query(sql) => {
                (None, TableFacts::default(), format!("({}\n) AS q", sql.trim().trim_end_matches(';')))
            }
        };
        let filter = selection.filter.as_ref().map(|filter| format!("({filter}\n)"));
        let computed: Vec<(&str, String)> = partition_by
            .iter()
            .filter_map(|level| Some((level.name.as_str(), format!("({}\n)", level.expression.as_ref()?))))
            .collect();
        let probe_with = |columns: String| {
            let named = computed.iter().map(|(name, sql)| format!(", {sql} AS {}", quote_name(engine, name)));
            let filter = filter.as_deref().unwrap_or("1 = 1");
            format!("SELECT {columns}{} FROM {from} WHERE {filter}", named.collect::<String>())
        };
        let hidden = facts.hidden.iter().map(|name| format!(", {}", quote_name(engine, name)));
        let mut probe = probe_with(format!("*{}", hidden.collect::<String>()));
        let available = match connection.result_columns(&probe) {
            // The user may have rights on just the columns that they chose.
            Err(error) if error.kind == ErrorKind::Denied && !selection.columns.is_empty() => {
                probe = probe_with(quote_all(engine, &selection.columns));
                connection.result_columns(&probe)
            }
            other => other,
        }?;

        let fields: Vec<Field> = available.iter().map(|column| field_for(engine, column, &facts)).collect();
        let everything = TableSchema::new(fields.clone());
        let stored = available.len() - computed.len();
        let chosen = choose_columns(&everything, stored, selection, partition_by)?;
        let expressions = chosen.iter().map(|&position| {
            let name = &available[position].name;
            let value =
                position.checked_sub(stored).map_or_else(|| quote_name(engine, name), |n| computed[n].1.clone());
            let collation = facts.columns.get(name).and_then(|known| known.collation.as_deref());
            let checked =
                collation.filter(|_| engine == Engine::Mysql).and_then(|name| mysql::checked_text(&value, name));
            checked.unwrap_or_else(|| available[position].read(&value))
        });
        let expressions = expressions.collect();
        let mut schema = TableSchema::new(chosen.iter().map(|&position| fields[position].clone()).collect::<Vec<_>>());
        let levels = &chosen[chosen.len() - partition_by.len()..];
        schema.partition_by = levels.iter().map(|&position| available[position].name.clone()).collect();
        schema.comment.clone_from(&facts.comment);
        if facts.key.iter().all(|column| schema.position(column).is_some()) {
            schema.key.clone_from(&facts.key);
        }
        let split_by = selection.split_by.as_ref().map(|name| everything.require(name)).transpose()?;
        Ok(Self {
            schema,
            engine,
            table,
            from,
            filter,
            facts,
            split_by: split_by.map(|position| available[position].name.clone()),
            unfit_values: selection.unfit_values,
            expressions,
            probe,
            available,
        })
    }

    /// Keeps only the rows that also meet the condition.
    pub fn narrow(&mut self, condition: &str) {
        self.filter = Some(self.condition(Some(condition)));
    }

    /// Adds a column of the source after all others, and returns its position.
    pub(crate) fn add_column(&mut self, column: &ResultColumn) -> usize {
        self.expressions.push(column.read(&quote_name(self.engine, &column.name)));
        let mut fields = self.schema.columns.fields().to_vec();
        fields.push(Field::new(&column.name, column.data_type.clone(), true).into());
        self.schema.columns = TableSchema::new(fields).columns;
        self.expressions.len() - 1
    }

    pub fn estimate_rows(&self, connection: &mut (dyn Connection + '_)) -> Result<u64> {
        match (self.engine, &self.table, &self.filter) {
            // SQLite keeps no estimates, but counts a whole table by its pages.
            (Engine::Sqlite, Some(_), None) => {
                Ok(number(&connection.value(&format!("SELECT count(*) FROM {}", self.from))?).unwrap_or(0))
            }
            _ => connection.estimate_rows(&self.select("*", None)),
        }
    }

    /// The statement that reads the rows.
    pub fn sql(&self, condition: Option<&str>) -> String {
        self.select(&self.expressions.join(", "), condition)
    }

    pub(crate) fn select(&self, list: &str, condition: Option<&str>) -> String {
        format!("SELECT {list} FROM {} WHERE {}", self.from, self.condition(condition))
    }

    fn condition(&self, more: Option<&str>) -> String {
        match (&self.filter, more) {
            (Some(filter), Some(more)) => format!("{filter} AND ({more})"),
            (Some(filter), None) => filter.clone(),
            (None, more) => format!("({})", more.unwrap_or("1 = 1")),
        }
    }

    /// A column of the source, chosen or not.
    pub(crate) fn source_column(&self, name: &str) -> Option<&ResultColumn> {
        self.available.iter().find(|column| column.name == name)
    }

    /// A column of the source that the user named.
    pub(crate) fn require_column(&self, name: &str) -> Result<&ResultColumn> {
        let fields = self.available.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Ok(&self.available[TableSchema::new(fields.collect::<Vec<_>>()).require(name)?])
    }

    /// Fails if the source's columns have changed since the plan was made.
    pub(crate) fn confirm(&self, connection: &mut (dyn Connection + '_)) -> Result<()> {
        if connection.result_columns(&self.probe)? == self.available {
            Ok(())
        } else {
            Err(Error::conflict("the source's columns changed just as the copy began").with_fix("run it again"))
        }
    }
}

pub(crate) fn quote_all(engine: Engine, names: &[String]) -> String {
    names.iter().map(|name| quote_name(engine, name)).collect::<Vec<_>>().join(", ")
}

/// Takes the name as it is or, failing that, in the one other letter case that the source has.
pub(crate) fn find_table(connection: &mut (dyn Connection + '_), name: &str) -> Result<(String, TableFacts)> {
    if let Some(facts) = connection.table_facts(&[name])?.pop().flatten() {
        return Ok((name.to_owned(), facts));
    }
    let (schema, table) = split_table_name(name);
    let known = connection.tables_in(schema)?;
    let alike: Vec<&String> = known.iter().filter(|known| known.to_lowercase() == table.to_lowercase()).collect();
    if let [only] = alike[..] {
        let name = schema.map_or_else(|| only.clone(), |schema| format!("{schema}.{only}"));
        if let Some(facts) = connection.table_facts(&[&name])?.pop().flatten() {
            return Ok((name, facts));
        }
    }
    let fix = match closest_name(table, known.iter().map(String::as_str)) {
        Some(close) => format!("did you mean {close:?}?"),
        None if known.is_empty() => "check the database in the URL, and that the user may read the table".into(),
        None => format!("the tables that this user sees begin with {}", known[..known.len().min(10)].join(", ")),
    };
    Err(Error::not_found(format!("the source has no table {name:?}")).with_fix(fix))
}

fn field_for(engine: Engine, column: &ResultColumn, facts: &TableFacts) -> Field {
    let known = facts.columns.get(&column.name);
    let declared = known.map_or(&column.declared, |known| &known.declared);
    let mut metadata = HashMap::from([(SOURCE_TYPE_KEY.to_owned(), format!("{engine}:{declared}"))]);
    metadata.extend(known.and_then(|known| known.comment.clone()).map(|comment| (COMMENT_KEY.to_owned(), comment)));
    // Always nullable: a zero date becomes NULL, and older rows lack a column that was added later.
    Field::new(&column.name, column.data_type.clone(), true).with_metadata(metadata)
}

/// Positions in `everything`, whose first `stored` columns are the source's own; partition columns come last.
fn choose_columns(
    everything: &TableSchema,
    stored: usize,
    selection: &Selection,
    partition_by: &[PartitionBy],
) -> Result<Vec<usize>> {
    let positions = |names: &[String]| names.iter().map(|name| everything.require(name)).collect::<Result<Vec<_>>>();
    let mut computed = stored..;
    let levels = partition_by.iter().map(|level| match level.expression {
        Some(_) => Ok(computed.next().unwrap_or_default()),
        None => everything.require(&level.name),
    });
    let levels = levels.collect::<Result<Vec<_>>>()?;
    let excluded = positions(&selection.exclude_columns)?;
    let mut chosen = if selection.columns.is_empty() { (0..stored).collect() } else { positions(&selection.columns)? };
    chosen.retain(|position| !excluded.contains(position) && !levels.contains(position));
    if chosen.is_empty() {
        return Err(Error::invalid("no column is left to store").with_fix("choose one that is not a partition column"));
    }
    chosen.extend(levels);
    let mut seen = std::collections::HashSet::new();
    match chosen
        .iter()
        .map(|&position| everything.columns.field(position).name())
        .find(|n| !seen.insert(n.to_lowercase()))
    {
        Some(name) => Err(Error::invalid(format!("two columns are named {name:?}, letter case aside"))
            .with_fix("leave one out, or give it another name with AS in --query")),
        None => Ok(chosen),
    }
}
