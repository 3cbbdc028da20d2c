//! The statistics that let Delta readers skip files.

use arrow::datatypes::{DataType, Date32Type, Schema};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Delta's default.
const MAX_COLUMNS: usize = 32;
/// The years 1 to 9999: readers disagree on how to spell others.
const SPELLABLE_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// Bounds are given for integers and dates alone: in JSON, readers round those of other types.
pub fn describe(schema: &Schema, row_groups: &[RowGroupMetaData]) -> String {
    let (mut mins, mut maxes, mut nulls) = (Map::new(), Map::new(), Map::new());
    let leaves = row_groups.first().map_or(&[][..], |group| group.schema_descr().columns());
    for (leaf, column) in leaves.iter().enumerate().take(MAX_COLUMNS) {
        let ([name], Some((_, field))) = (column.path().parts(), schema.column_with_name(column.name())) else {
            continue;
        };
        let chunks = || row_groups.iter().map(|group| (group.column(leaf).statistics(), group.num_rows()));
        if let Some(count) = chunks().map(|(stats, _)| stats?.null_count_opt()).sum::<Option<u64>>() {
            nulls.insert(name.clone(), count.into());
        }
        let filled =
            chunks().filter(|(stats, rows)| stats.and_then(Statistics::null_count_opt) != Some(rows.unsigned_abs()));
        let bounds = filled.map(|(stats, _)| bounds(stats?)).reduce(|a, b| Some((a?.0.min(b?.0), a?.1.max(b?.1))));
        let spell = |value: i64| match field.data_type() {
            DataType::Date32 if SPELLABLE_DAYS.contains(&value) => {
                Some(Value::from(Date32Type::to_naive_date_opt(value.try_into().ok()?)?.to_string()))
            }
            kind => kind.is_integer().then(|| value.into()),
        };
        if let Some((min, max)) = bounds.flatten().and_then(|(min, max)| spell(min).zip(spell(max))) {
            mins.insert(name.clone(), min);
            maxes.insert(name.clone(), max);
        }
    }
    let rows: i64 = row_groups.iter().map(RowGroupMetaData::num_rows).sum();
    json!({"numRecords": rows, "minValues": mins, "maxValues": maxes, "nullCount": nulls}).to_string()
}

fn bounds(stats: &Statistics) -> Option<(i64, i64)> {
    match stats {
        Statistics::Int32(stats) => Some(((*stats.min_opt()?).into(), (*stats.max_opt()?).into())),
        Statistics::Int64(stats) => Some((*stats.min_opt()?, *stats.max_opt()?)),
        _ => None,
    }
}

pub fn rows(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(rename = "numRecords")]
        rows: Option<u64>,
    }
    serde_json::from_str::<Head>(stats).ok()?.rows
}

/// Once rows are deleted the bounds may be wider than the rows, and the count must be there.
pub fn loosened(stats: Option<&str>, stored_rows: u64) -> String {
    let mut stats: Map<String, Value> = stats.and_then(|stats| serde_json::from_str(stats).ok()).unwrap_or_default();
    stats.insert("numRecords".into(), stored_rows.into());
    stats.insert("tightBounds".into(), false.into());
    Value::Object(stats).to_string()
}
