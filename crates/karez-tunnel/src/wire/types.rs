//! Column types by their MaxCompute names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use karez_core::{Error, Result, SOURCE_TYPE_KEY, instant_type, type_name, wall_clock_type};
use serde::{Deserialize, Serialize};

use super::MAX_NESTING;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum ColumnType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal(u8, i8),
    String,
    Char(u32),
    Varchar(u32),
    Json,
    Binary,
    Date,
    /// Wall-clock time in a table; on the wire, an instant in milliseconds.
    DateTime,
    Timestamp,
    /// Wall-clock time, in a table and on the wire.
    TimestampNtz,
    Array(Box<Self>),
    Map(Box<Self>, Box<Self>),
    Struct(Vec<(String, Self)>),
}

use ColumnType as T;

const PLAIN_TYPES: [(&str, ColumnType); 14] = [
    ("boolean", T::Boolean),
    ("tinyint", T::TinyInt),
    ("smallint", T::SmallInt),
    ("int", T::Int),
    ("bigint", T::BigInt),
    ("float", T::Float),
    ("double", T::Double),
    ("string", T::String),
    ("json", T::Json),
    ("binary", T::Binary),
    ("date", T::Date),
    ("datetime", T::DateTime),
    ("timestamp", T::Timestamp),
    ("timestamp_ntz", T::TimestampNtz),
];

impl ColumnType {
    /// The type of a table's column. What SQL declared is kept, as several of its types share one of Arrow's.
    pub fn of(field: &Field) -> Result<Self> {
        let source = field.metadata().get(SOURCE_TYPE_KEY).and_then(|source| source.split_once(':'));
        let declared = source.filter(|(engine, _)| *engine == "sql").and_then(|(_, name)| name.parse::<Self>().ok());
        if let Some(declared) = declared.filter(|found| type_name(&found.arrow_type()) == type_name(field.data_type()))
        {
            return Ok(declared);
        }
        // A database's column that may hold microseconds wouldn't fit a DATETIME's milliseconds.
        let coarse = |name: &str| name == "datetime" || ["(0)", "(1)", "(2)", "(3)"].iter().any(|p| name.contains(p));
        let fine = source.is_some_and(|(_, name)| !coarse(name));
        Self::of_arrow(field.data_type(), if fine { &T::TimestampNtz } else { &T::DateTime })
    }

    /// `wall_clock` stands for timestamps without a zone.
    pub fn of_arrow(data_type: &DataType, wall_clock: &Self) -> Result<Self> {
        let inner = |field: &FieldRef| Self::of_arrow(field.data_type(), wall_clock);
        Ok(match data_type {
            DataType::Boolean => T::Boolean,
            DataType::Int8 => T::TinyInt,
            DataType::Int16 => T::SmallInt,
            DataType::Int32 => T::Int,
            DataType::Int64 => T::BigInt,
            DataType::Float32 => T::Float,
            DataType::Float64 => T::Double,
            DataType::Decimal128(precision, scale @ 0..) => T::Decimal(*precision, *scale),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Null => T::String,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => T::Binary,
            DataType::Date32 => T::Date,
            DataType::Timestamp(_, None) => wall_clock.clone(),
            DataType::Timestamp(_, Some(_)) => T::Timestamp,
            DataType::List(item) => T::Array(Box::new(inner(item)?)),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => T::Map(inner(&pair[0])?.into(), inner(&pair[1])?.into()),
                other => return Err(Error::invalid(format!("a map of {other} can't be sent"))),
            },
            DataType::Struct(fields) => {
                T::Struct(fields.iter().map(|field| Ok((field.name().clone(), inner(field)?))).collect::<Result<_>>()?)
            }
            other => {
                return Err(Error::invalid(format!("Tunnel has no type for {other}")).with_fix("cast it to a string"));
            }
        })
    }

    /// The type in which tables, readers and writers hold these values.
    pub fn arrow_type(&self) -> DataType {
        self.arrow_type_with(&|_| None)
    }

    /// As [`Self::arrow_type`], but for the types that `exception` answers.
    pub(super) fn arrow_type_with(&self, exception: &dyn Fn(&Self) -> Option<DataType>) -> DataType {
        let field = |name: &str, kind: &Self, nullable| Field::new(name, kind.arrow_type_with(exception), nullable);
        exception(self).unwrap_or_else(|| match self {
            T::Boolean => DataType::Boolean,
            T::TinyInt => DataType::Int8,
            T::SmallInt => DataType::Int16,
            T::Int => DataType::Int32,
            T::BigInt => DataType::Int64,
            T::Float => DataType::Float32,
            T::Double => DataType::Float64,
            T::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale),
            T::String | T::Char(_) | T::Varchar(_) | T::Json => DataType::Utf8,
            T::Binary => DataType::Binary,
            T::Date => DataType::Date32,
            T::DateTime | T::TimestampNtz => wall_clock_type(),
            T::Timestamp => instant_type(),
            T::Array(item) => DataType::List(Arc::new(field("element", item, true))),
            T::Map(key, value) => {
                let pair = Fields::from(vec![field("key", key, false), field("value", value, true)]);
                DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair), false)), false)
            }
            T::Struct(fields) => DataType::Struct(fields.iter().map(|(name, kind)| field(name, kind, true)).collect()),
        })
    }

    /// Changes each type that isn't a container.
    #[must_use]
    pub fn map_leaves(&self, change: &dyn Fn(&Self) -> Self) -> Self {
        match self {
            T::Array(item) => T::Array(item.map_leaves(change).into()),
            T::Map(key, value) => T::Map(key.map_leaves(change).into(), value.map_leaves(change).into()),
            T::Struct(fields) => {
                T::Struct(fields.iter().map(|(name, kind)| (name.clone(), kind.map_leaves(change))).collect())
            }
            leaf => change(leaf),
        }
    }

    /// The protobuf wire type in a column's tag.
    pub(super) fn wire_type(&self) -> u64 {
        match self {
            T::Boolean | T::TinyInt | T::SmallInt | T::Int | T::BigInt | T::Date | T::DateTime => 0,
            T::Double => 1,
            T::Float => 5,
            _ => 2,
        }
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            T::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            T::Char(length) => write!(f, "char({length})"),
            T::Varchar(length) => write!(f, "varchar({length})"),
            T::Array(item) => write!(f, "array<{item}>"),
            T::Map(key, value) => write!(f, "map<{key},{value}>"),
            T::Struct(fields) => {
                f.write_str("struct<")?;
                for (position, (name, kind)) in fields.iter().enumerate() {
                    let comma = if position == 0 { "" } else { "," };
                    let quote = if name.chars().all(is_word) { "" } else { "`" };
                    write!(f, "{comma}{quote}{}{quote}:{kind}", name.replace('`', "``"))?;
                }
                f.write_str(">")
            }
            plain => f.write_str(PLAIN_TYPES.iter().find(|(_, kind)| kind == plain).map_or("", |(name, _)| name)),
        }
    }
}

/// The text of a type that is still unread.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, mark: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(mark)?;
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let (word, rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn name(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        while self.eat('`').is_some() {
            let (part, rest) = self.0.split_once('`')?;
            parts.push(part);
            self.0 = rest;
        }
        Some(if parts.is_empty() { self.word().to_owned() } else { parts.join("`") })
    }

    fn enclosed<V>(&mut self, marks: [char; 2], inside: impl FnOnce(&mut Self) -> Option<V>) -> Option<V> {
        self.eat(marks[0])?;
        let value = inside(self)?;
        self.eat(marks[1]).map(|()| value)
    }

    fn kind(&mut self, depth: usize) -> Option<ColumnType> {
        const ROUND: [char; 2] = ['(', ')'];
        const ANGLED: [char; 2] = ['<', '>'];
        let inner = |parser: &mut Self| (depth < MAX_NESTING).then(|| parser.kind(depth + 1))?;
        match self.word().to_ascii_lowercase().as_str() {
            "decimal" if !self.0.trim_start().starts_with('(') => Some(T::Decimal(38, 18)),
            "decimal" => self.enclosed(ROUND, |parser| {
                let precision: u8 = parser.word().parse().ok()?;
                let scale: u8 = if parser.eat(',').is_some() { parser.word().parse().ok()? } else { 0 };
                ((1..=38).contains(&precision) && scale <= precision)
                    .then(|| T::Decimal(precision, scale.cast_signed()))
            }),
            "char" => self.enclosed(ROUND, |parser| parser.word().parse().ok()).map(T::Char),
            "varchar" => self.enclosed(ROUND, |parser| parser.word().parse().ok()).map(T::Varchar),
            "array" => self.enclosed(ANGLED, inner).map(|item| T::Array(item.into())),
            "map" => self.enclosed(ANGLED, |parser| {
                let key = inner(parser)?;
                parser.eat(',')?;
                Some(T::Map(key.into(), inner(parser)?.into()))
            }),
            "struct" => self.enclosed(ANGLED, |parser| {
                let mut fields = Vec::new();
                while fields.is_empty() || parser.eat(',').is_some() {
                    let name = parser.name()?;
                    parser.eat(':')?;
                    fields.push((name, inner(parser)?));
                }
                Some(T::Struct(fields))
            }),
            word => PLAIN_TYPES.into_iter().find(|(name, _)| *name == word).map(|(_, kind)| kind),
        }
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser(text);
        parser.kind(0).filter(|_| parser.0.trim().is_empty()).ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a column type, or is nested deeper than {MAX_NESTING} levels"))
        })
    }
}

impl TryFrom<String> for ColumnType {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ColumnType> for String {
    fn from(kind: ColumnType) -> Self {
        kind.to_string()
    }
}
