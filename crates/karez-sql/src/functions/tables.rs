//! Functions that make rows or several columns, for `LATERAL VIEW`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Int32Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType::{Int32, List, Map, Null, Struct};

use super::{Call, MANY, Table, collections, json};
use crate::error::Result;
use crate::types::{TEXT, item_of, list_of};
use crate::value::Value;

pub(crate) struct Generated {
    pub columns: Vec<(String, Value)>,
    /// Each column is a list with an item for each new row. Otherwise a row stays one row.
    pub are_lists: bool,
    /// A row whose lists are empty is kept.
    pub outer: bool,
}

pub(crate) type Function = fn(Call) -> Result<Generated>;

pub(super) const FUNCTIONS: Table<Function> = &[
    ("explode,explode_outer", |call| Ok(lists(&call, explode(&call)?))),
    ("posexplode,posexplode_outer", |call| {
        let mut columns = explode(&call)?;
        if let [(name, _)] = columns.as_mut_slice() {
            *name = "val".into();
        }
        let positions = Value::kernel("positions", vec![columns[0].1.clone()], list_of(Int32), |columns| {
            let lists = columns[0].as_list::<i32>();
            let positions: Int32Array = lists.offsets().windows(2).flat_map(|ends| 0..ends[1] - ends[0]).collect();
            collections::list(OffsetBuffer::from_lengths(lists.offsets().lengths()), Arc::new(positions), lists.nulls())
        });
        columns.insert(0, ("pos".into(), positions));
        Ok(lists(&call, columns))
    }),
    ("inline", |call| {
        let [structs] = call.take()?;
        let Some(Struct(fields)) = item_of(&structs.data_type) else { return Err(call.misfit()) };
        let columns = fields.iter().map(|field| {
            Ok((field.name().clone(), collections::field(structs.clone(), &field.name().to_lowercase())?))
        });
        Ok(lists(&call, columns.collect::<Result<_>>()?))
    }),
    ("stack", |call| {
        call.arity(2..=MANY)?;
        let values = &call.arguments[1..];
        let rows = usize::try_from(call.constant_integer(0)?)
            .ok()
            .filter(|rows| (1..=values.len()).contains(rows))
            .ok_or_else(|| call.misfit())?;
        let (width, null) = (values.len().div_ceil(rows), Value::null(&Null)?);
        let column =
            |column| (0..rows).map(|row| values.get(row * width + column).unwrap_or(&null).clone()).collect::<Vec<_>>();
        Ok(lists(
            &call,
            (0..width).map(|n| Ok((format!("col{n}"), call.apply("array", column(n))?))).collect::<Result<_>>()?,
        ))
    }),
    ("json_tuple", |call| {
        call.arity(2..=MANY)?;
        let column = |(n, key): (usize, &Value)| {
            Ok((format!("c{n}"), json::member_text(call.with([call.arguments[0].clone(), key.clone()]))?))
        };
        Ok(Generated {
            columns: call.arguments[1..].iter().enumerate().map(column).collect::<Result<_>>()?,
            are_lists: false,
            outer: false,
        })
    }),
];

fn lists(call: &Call, columns: Vec<(String, Value)>) -> Generated {
    Generated { columns, are_lists: true, outer: call.name.ends_with("_outer") }
}

fn explode(call: &Call) -> Result<Vec<(String, Value)>> {
    let [value] = call.take()?;
    Ok(match value.data_type {
        List(_) => vec![("col".into(), value)],
        Null => vec![("col".into(), Value::null(&list_of(TEXT))?)],
        Map(..) => vec![
            ("key".into(), call.apply("map_keys", [value.clone()])?),
            ("value".into(), call.apply("map_values", [value])?),
        ],
        _ => return Err(call.misfit()),
    })
}
