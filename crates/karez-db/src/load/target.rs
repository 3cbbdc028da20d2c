//! What the catalog says of a table that is about to be written.

use arrow::datatypes::DataType;
use karez_core::{Engine, Error, ErrorKind, Relation, Result, Selection, TableSchema};

use crate::connection::{quote_name, quote_table, quote_text, split_table_name};
use crate::socket::malformed;
use crate::{Connection, Scan};

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// As a column definition spells it.
    pub declared: String,
    /// The declared type, with a domain replaced by what it stands on.
    pub base: String,
    /// Quoted.
    pub collation: Option<String>,
    /// What an import of the column gives.
    pub data_type: DataType,
    /// NULL is neither kept nor replaced by a new id.
    pub is_required: bool,
    pub is_generated: bool,
}

impl Column {
    /// `varchar` of `varchar(20)`, and `int` of `int unsigned`.
    pub fn kind(&self) -> &str {
        self.base.split(['(', ' ', '[']).next().unwrap_or_default()
    }

    /// The numbers in the type's brackets.
    pub fn size(&self, position: usize) -> Option<usize> {
        self.base.split_once('(')?.1.split_once(')')?.0.split(',').nth(position)?.trim().parse().ok()
    }
}

#[derive(Clone, Debug)]
pub struct TargetTable {
    /// In the server's letter case.
    pub name: String,
    /// Of all columns, generated ones included.
    pub schema: TableSchema,
    pub columns: Vec<Column>,
    /// Tables whose rows change or go when a row of this one is deleted.
    pub cascades_to: Vec<String>,
    pub refers_to_itself: bool,
}

impl TargetTable {
    pub fn describe(connection: &mut (dyn Connection + '_), name: &str) -> Result<Self> {
        let scan = Scan::plan(connection, &Selection::new(Relation::Table(name.to_owned())), &[], None)?;
        let (engine, name) = (connection.engine(), scan.table.clone().unwrap_or_else(|| name.to_owned()));
        let [can_roll_back, columns, referrers] = catalog_queries(engine, &name);
        if connection.value(&can_roll_back)?.is_none() {
            return Err(Error::invalid("it is a view, or a table whose engine can't undo a failed export").with_fix(
                match engine {
                    Engine::Mysql => "name a stored table, and convert it with ALTER TABLE ... ENGINE = InnoDB",
                    _ => "name a stored table",
                },
            ));
        }
        let listed = connection.run(&columns)?.rows;
        let columns = scan.schema.columns.fields().iter().map(|field| {
            let row = listed.iter().find(|row| row[0].as_ref() == Some(field.name())).ok_or_else(|| {
                Error::new(ErrorKind::Conflict, format!("the catalog doesn't list the column {}", field.name()))
            })?;
            let [_, Some(declared), Some(base), collation, required, generated] = &row[..] else {
                return Err(malformed());
            };
            let known = || scan.facts.columns.get(field.name())?.collation.as_ref().map(|c| quote_name(engine, c));
            Ok(Column {
                name: field.name().clone(),
                declared: declared.clone(),
                base: base.clone(),
                collation: collation.clone().or_else(known),
                data_type: field.data_type().clone(),
                is_required: is_true(required),
                is_generated: is_true(generated),
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        let referrers = connection.run(&referrers)?.rows;
        Ok(Self {
            name,
            schema: scan.schema,
            columns,
            cascades_to: referrers.iter().filter(|row| is_true(&row[1])).filter_map(|row| row[0].clone()).collect(),
            refers_to_itself: referrers.iter().any(|row| is_true(&row[2])),
        })
    }
}

fn is_true(value: &Option<String>) -> bool {
    matches!(value.as_deref(), Some("1" | "t"))
}

/// A row if the table has transactions; its columns; and the foreign keys that point at it.
fn catalog_queries(engine: Engine, name: &str) -> [String; 3] {
    let (schema, table) = split_table_name(name);
    let table = quote_text(engine, table);
    match engine {
        Engine::Mysql => {
            let schema = schema.map_or_else(|| "DATABASE()".to_owned(), |schema| quote_text(engine, schema));
            let scope = format!("TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}");
            [
                format!(
                    "SELECT 1 FROM information_schema.TABLES WHERE {scope} \
                     AND ENGINE IN (SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'YES')"
                ),
                format!(
                    "SELECT COLUMN_NAME, COLUMN_TYPE, COLUMN_TYPE, NULL, \
                     IS_NULLABLE = 'NO' AND EXTRA NOT LIKE '%auto_increment%', \
                     EXTRA LIKE '%VIRTUAL GENERATED%' OR EXTRA LIKE '%STORED GENERATED%' OR EXTRA LIKE 'ROW %' \
                     FROM information_schema.COLUMNS WHERE {scope}"
                ),
                format!(
                    "SELECT TABLE_NAME, DELETE_RULE NOT IN ('RESTRICT', 'NO ACTION'), 0 \
                     FROM information_schema.REFERENTIAL_CONSTRAINTS \
                     WHERE UNIQUE_CONSTRAINT_SCHEMA = {schema} AND REFERENCED_TABLE_NAME = {table}"
                ),
            ]
        }
        Engine::Postgres => {
            let id = format!("{}::regclass", quote_text(engine, &quote_table(engine, name)));
            [
                format!("SELECT 1 FROM pg_class WHERE oid = {id} AND relkind IN ('r', 'p')"),
                format!(
                    "WITH RECURSIVE base(number, id, modifier) AS (\
                       SELECT attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = {id} UNION ALL \
                       SELECT number, typbasetype, typtypmod FROM base JOIN pg_type t ON t.oid = id AND typtype = 'd') \
                     SELECT attname, format_type(atttypid, atttypmod), format_type(id, modifier), \
                       (SELECT collnamespace::regnamespace || '.' || quote_ident(collname) FROM pg_collation c \
                        WHERE c.oid = attcollation), attnotnull, to_jsonb(a) ->> 'attgenerated' <> '' \
                     FROM pg_attribute a JOIN base ON number = attnum JOIN pg_type t ON t.oid = id AND typtype <> 'd' \
                     WHERE attrelid = {id}"
                ),
                format!(
                    "SELECT conrelid::regclass, confdeltype NOT IN ('a', 'r'), conrelid = confrelid \
                     FROM pg_constraint WHERE contype = 'f' AND confrelid = {id}"
                ),
            ]
        }
        Engine::Sqlite => [
            format!("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = {table}"),
            format!(
                "SELECT name, type, lower(type), NULL, [notnull] AND NOT (pk AND lower(type) = 'integer'), hidden > 1 \
                 FROM pragma_table_xinfo({table})"
            ),
            format!(
                "SELECT t.name, k.on_delete NOT IN ('RESTRICT', 'NO ACTION'), t.name = {table} \
                 FROM sqlite_master t, pragma_foreign_key_list(t.name) k \
                 WHERE t.type = 'table' AND k.[table] = {table} COLLATE NOCASE"
            ),
        ],
    }
}
