//! The table that `--create` makes.

use arrow::datatypes::{DataType, Field};
use karez_core::{COMMENT_KEY, Engine, Result, SOURCE_TYPE_KEY, TableSchema};

use crate::Connection;
use crate::connection::{quote_name, quote_table, quote_text};
use crate::scan::quote_all;

/// The most digits that SQLite's numbers keep.
const SQLITE_DIGITS: u8 = 15;

pub fn create_table(
    connection: &mut (dyn Connection + '_),
    name: &str,
    schema: &TableSchema,
    key: &[String],
) -> Result<()> {
    let (engine, table) = (connection.engine(), quote_table(connection.engine(), name));
    // MySQL takes only a plain literal here, and no more than this many characters.
    let inline = |comment: &String| {
        let comment: String = comment.chars().take(1024).collect();
        format!(" COMMENT '{}'", comment.replace('\\', "\\\\").replace('\'', "''"))
    };
    let (mut parts, mut comments) = (Vec::new(), Vec::new());
    for field in schema.columns.fields() {
        let (column, is_key) = (quote_name(engine, field.name()), key.contains(field.name()));
        let mut part = format!("{column} {}", column_type(connection, field, is_key)?);
        part.push_str(if is_key { " NOT NULL" } else { " NULL" });
        let comment = field.metadata().get(COMMENT_KEY);
        part.extend(comment.filter(|_| engine == Engine::Mysql).map(inline));
        comments.extend(comment.map(|comment| (format!("COLUMN {table}.{column}"), comment)));
        parts.push(part);
    }
    parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", quote_all(engine, key))));
    let mut sql = format!("CREATE TABLE {table} ({})", parts.join(", "));
    if engine == Engine::Mysql {
        sql.push_str(" ENGINE = InnoDB DEFAULT CHARSET = utf8mb4");
        sql.extend(schema.comment.as_ref().map(inline));
    }
    connection.run(&sql)?;
    comments.extend(schema.comment.as_ref().map(|comment| (format!("TABLE {table}"), comment)));
    for (place, comment) in comments.into_iter().filter(|_| engine == Engine::Postgres) {
        connection.run(&format!("COMMENT ON {place} IS {}", quote_text(engine, comment)))?;
    }
    Ok(())
}

fn column_type(connection: &mut (dyn Connection + '_), field: &Field, is_key: bool) -> Result<String> {
    let engine = connection.engine();
    let source = field.metadata().get(SOURCE_TYPE_KEY).and_then(|source| source.split_once(':'));
    let (source_engine, declared) = source.filter(|(_, declared)| is_type_name(declared)).unwrap_or_default();
    let is_kept = source_engine == engine.to_string()
        && match engine {
            Engine::Mysql => !(is_key && (declared.ends_with("text") || declared.ends_with("blob"))),
            // An enum or a domain may exist only where the rows came from.
            Engine::Postgres => {
                connection.value(&format!("SELECT to_regtype({})", quote_text(engine, declared)))?.is_some()
            }
            Engine::Sqlite => true,
        };
    if is_kept {
        return Ok(declared.to_owned());
    }
    let sizes = declared.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')).unwrap_or_default();
    let length = sizes.parse::<u8>().ok().filter(|&length| length > 0 && declared.contains("char"));
    let is_enforced = source_engine != "sqlite";
    Ok(match (engine, field.data_type()) {
        (Engine::Mysql, DataType::Utf8) if is_key => "varchar(255) COLLATE utf8mb4_bin".into(),
        (Engine::Mysql | Engine::Postgres, DataType::Utf8) if let Some(length) = length.filter(|_| is_enforced) => {
            format!("varchar({length})")
        }
        (Engine::Mysql, DataType::Binary) if is_key => "varbinary(255)".into(),
        (Engine::Postgres, DataType::Utf8) if is_enforced && declared == "json" => "json".into(),
        (Engine::Postgres, DataType::Utf8) if is_enforced && declared.starts_with("decimal(") => "numeric".into(),
        (_, data_type) => mapped(engine, data_type),
    })
}

/// Metadata can be written by anyone, so only what looks like one type goes into a statement.
fn is_type_name(declared: &str) -> bool {
    let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
    let is_plain = declared.chars().all(|character| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match character {
            '\'' if was_escaped => return false,
            '\\' if is_quoted => is_escaped = !was_escaped,
            '\'' if depth == 1 && (declared.starts_with("enum(") || declared.starts_with("set(")) => is_quoted ^= true,
            _ if is_quoted => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            ',' | '-' => return depth == 1,
            _ => return character.is_alphanumeric() || " _.[]".contains(character),
        }
        depth >= 0
    });
    is_plain && depth == 0 && !is_quoted
}

fn mapped(engine: Engine, data_type: &DataType) -> String {
    let by_engine = |mysql: &str, postgres: &str, sqlite: &str| match engine {
        Engine::Mysql => mysql.to_owned(),
        Engine::Postgres => postgres.to_owned(),
        Engine::Sqlite => sqlite.to_owned(),
    };
    match data_type {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => by_engine("tinyint", "smallint", "integer"),
        DataType::Int16 => by_engine("smallint", "smallint", "integer"),
        DataType::Int32 => "integer".into(),
        DataType::Int64 => by_engine("bigint", "bigint", "integer"),
        DataType::Float32 => by_engine("float", "real", "real"),
        DataType::Float64 => by_engine("double", "double precision", "real"),
        DataType::Decimal128(precision, _) if engine == Engine::Sqlite && *precision > SQLITE_DIGITS => "text".into(),
        DataType::Decimal128(_, 31..) if engine == Engine::Mysql => "varchar(41)".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Binary => by_engine("longblob", "bytea", "blob"),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(_, None) => by_engine("datetime(6)", "timestamp", "datetime"),
        DataType::Timestamp(_, Some(_)) => by_engine("timestamp(6)", "timestamptz", "timestamp"),
        DataType::List(item) if engine == Engine::Postgres && !item.data_type().is_nested() => {
            format!("{}[]", mapped(engine, item.data_type()))
        }
        _ if data_type.is_nested() => by_engine("json", "jsonb", "text"),
        _ => by_engine("longtext", "text", "text"),
    }
}
