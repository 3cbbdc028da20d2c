//! Random records of every type.

use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use karez_tunnel::{ColumnType as T, Record, Schema, Value};
use rand::RngExt;
use rand::rngs::StdRng;

pub const TYPES: [&str; 20] = [
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "float",
    "double",
    "decimal(38,18)",
    "decimal(5,0)",
    "string",
    "varchar(9)",
    "json",
    "binary",
    "date",
    "datetime",
    "timestamp",
    "timestamp_ntz",
    "array<array<boolean>>",
    "map<string,array<datetime>>",
    "struct<a:decimal(4,2),`b``, c`:struct<t:timestamp,m:map<int,string>>>",
];

pub fn records(schema: &Schema, count: usize, random: &mut StdRng) -> Vec<Record> {
    (0..count).map(|_| schema.columns.iter().map(|column| nullable(&column.kind, random)).collect()).collect()
}

fn nullable(kind: &T, random: &mut StdRng) -> Value {
    if random.random_ratio(1, 5) { Value::Null } else { value(kind, random) }
}

fn value(kind: &T, random: &mut StdRng) -> Value {
    let length = random.random_range(0..4);
    let micros = random.random_range(-(1_i64 << 52)..1 << 52);
    let time = |micros| Timestamp::from_microsecond(micros).unwrap();
    match kind {
        T::Boolean => Value::Boolean(random.random()),
        T::TinyInt => Value::Integer(random.random::<i8>().into()),
        T::SmallInt => Value::Integer(random.random::<i16>().into()),
        T::Int => Value::Integer(random.random::<i32>().into()),
        T::BigInt => Value::Integer([i64::MIN, i64::MAX, 0, random.random()][length]),
        T::Float => Value::Float(random.random()),
        T::Double => Value::Double([f64::INFINITY, 5e-324, 0.1, random.random()][length]),
        &T::Decimal(precision, scale) => {
            let limit = 10_i128.pow(random.random_range(1..=precision).into());
            Value::Decimal { digits: random.random_range(1 - limit..limit), scale }
        }
        T::String | T::Char(_) | T::Varchar(_) | T::Json => {
            Value::String((0..length).map(|_| random.random::<char>()).collect())
        }
        T::Binary => Value::Binary((0..length).map(|_| random.random()).collect()),
        T::Date => Value::Date(civil::date(random.random_range(1..=9999), 12, 31)),
        T::DateTime => Value::DateTime(Offset::UTC.to_datetime(time(micros / 1000 * 1000))),
        T::TimestampNtz => Value::DateTime(Offset::UTC.to_datetime(time(micros))),
        T::Timestamp => Value::Timestamp(time(micros)),
        T::Array(item) => Value::Array((0..length).map(|_| nullable(item, random)).collect()),
        T::Map(key, item) => Value::Map((0..length).map(|_| (value(key, random), nullable(item, random))).collect()),
        T::Struct(fields) => Value::Struct(fields.iter().map(|(_, kind)| nullable(kind, random)).collect()),
    }
}
