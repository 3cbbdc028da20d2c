//! Arrays, maps and structs. Indexes count from zero.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, MapArray, StringViewBuilder, StructArray,
    UInt64Array, make_comparator, new_empty_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, interleave, is_null, nullif, take};
use datafusion::arrow::datatypes::DataType::{Boolean, Int32, Int64, List, Map, Null, Struct};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use karez_core::type_name;

use super::logic::unify;
use super::regex::Pattern;
use super::{Call, MANY, Scalar, Table};
use crate::error::{Result, invalid};
use crate::types::{self, TEXT, entry_of, item_of, list_of, map_of};
use crate::value::Value;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("array", |call| {
        if call.arguments.is_empty() {
            return empty_list(&TEXT);
        }
        let (items, common) = unify(&call, &call.arguments)?;
        let common = if common.is_null() { TEXT } else { common };
        let items = items.into_iter().map(|item| item.widen(&common)).collect();
        Ok(Value::kernel("array", items, list_of(common), |columns| {
            let places: Vec<_> =
                (0..columns[0].len()).flat_map(|row| (0..columns.len()).map(move |column| (column, row))).collect();
            let items = interleave(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?;
            list(OffsetBuffer::from_repeated_length(columns.len(), columns[0].len()), items, None)
        }))
    }),
    ("map", |call| {
        let (pairs, []) = call.arguments.as_chunks::<2>() else {
            return Err(invalid("map takes keys and values in turn"));
        };
        let side = |side: usize| call.apply("array", pairs.iter().map(|pair| pair[side].clone()).collect::<Vec<_>>());
        let (keys, values) = (side(0)?, side(1)?);
        let result = item_of(&keys.data_type).zip(item_of(&values.data_type)).ok_or_else(|| call.misfit())?;
        let result = map_of(result.0.clone(), result.1.clone());
        Ok(Value::kernel("map", vec![keys, values], result, |columns| {
            let (keys, values) = (columns[0].as_list::<i32>(), columns[1].as_list::<i32>());
            map(keys.offsets(), keys.values(), values.values(), None)
        }))
    }),
    ("str_to_map", str_to_map),
    ("struct", |call| call.arity(1..=MANY).map(|()| structure((1..).map(|n| format!("col{n}")).zip(call.arguments)))),
    ("named_struct", |call| {
        let (pairs @ [_, ..], []) = call.arguments.as_chunks::<2>() else {
            return Err(invalid("named_struct takes names and values in turn"));
        };
        let member = |(position, [_, value]): (usize, &[Value; 2])| {
            Ok((call.constant_text(2 * position)?.to_lowercase(), value.clone()))
        };
        Ok(structure(pairs.iter().enumerate().map(member).collect::<Result<Vec<_>>>()?))
    }),
    ("[]", index),
    ("size", |call| match call.take()? {
        [Value { data_type: Null, .. }] => Ok(Value::literal(-1)),
        [value @ Value { data_type: List(_) | Map(..), .. }] => {
            Ok(Value::kernel("size", vec![value], Int32, |columns| {
                let sizes = offsets(&columns[0])
                    .windows(2)
                    .enumerate()
                    .map(|(row, ends)| if columns[0].is_valid(row) { ends[1] - ends[0] } else { -1 });
                Ok(Arc::new(sizes.collect::<Int32Array>()))
            }))
        }
        _ => Err(call.misfit()),
    }),
    ("array_contains", |call| {
        let [items, needle] = call.take()?;
        let common = item_of(&items.data_type)
            .and_then(|item| types::common(item, &needle.data_type))
            .ok_or_else(|| call.misfit())?;
        Ok(Value::kernel("array_contains", call.coerced(&[list_of(common.clone()), common])?, Boolean, |columns| {
            let found = search(&columns[0], columns[0].as_list::<i32>().values(), &columns[1])?;
            Ok(Arc::new(BooleanArray::from(found.iter().map(|place| place.is_some()).collect::<Vec<_>>())))
        }))
    }),
    ("sort_array", |call| {
        let [items] = call.take()?;
        let result = item_of(&items.data_type).map(|_| items.data_type.clone()).ok_or_else(|| call.misfit())?;
        Ok(Value::kernel("sort_array", vec![items], result, |columns| {
            let lists = columns[0].as_list::<i32>();
            let compare = make_comparator(lists.values(), lists.values(), SortOptions::default())?;
            let mut places: Vec<usize> = (0..lists.values().len()).collect();
            (0..lists.len()).for_each(|row| places[span(lists.offsets(), row)].sort_by(|a, b| compare(*a, *b)));
            list(lists.offsets().clone(), pick(lists.values(), places)?, lists.nulls())
        }))
    }),
    ("array_distinct", |call| {
        let [items] = call.take()?;
        let result = item_of(&items.data_type).map(|_| items.data_type.clone()).ok_or_else(|| call.misfit())?;
        Ok(Value::kernel("array_distinct", vec![items], result, |columns| {
            let lists = columns[0].as_list::<i32>();
            let (offsets, kept) = distinct(lists.offsets(), lists.values(), true)?;
            list(offsets, pick(lists.values(), kept)?, lists.nulls())
        }))
    }),
    ("map_keys,map_values", |call| {
        let ([value], side) = (call.take()?, usize::from(call.name == "map_values"));
        let item = <[_; 2]>::from(entry_of(&value.data_type).ok_or_else(|| call.misfit())?)[side].clone();
        Ok(Value::kernel(call.name, vec![value], list_of(item), move |columns| {
            let maps = columns[0].as_map();
            list(maps.offsets().clone(), Arc::clone(maps.entries().column(side)), maps.nulls())
        }))
    }),
];

pub(crate) fn span(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn offsets(column: &ArrayRef) -> &OffsetBuffer<i32> {
    column.as_list_opt().map_or_else(|| column.as_map().offsets(), ListArray::offsets)
}

fn pick(values: &ArrayRef, places: Vec<usize>) -> Result<ArrayRef> {
    Ok(take(values, &places.into_iter().map(|place| place as u64).collect::<UInt64Array>(), None)?)
}

pub(super) fn list(offsets: OffsetBuffer<i32>, items: ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("element", items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls.cloned())?))
}

pub(super) fn empty_list(item: &DataType) -> Result<Value> {
    Ok(Value::literal(ScalarValue::try_from_array(
        &list(OffsetBuffer::from_lengths([0]), new_empty_array(item), None)?,
        0,
    )?))
}

/// Each row's distinct values in the order of their first appearance, by the place of their last.
fn distinct(
    offsets: &OffsetBuffer<i32>,
    values: &ArrayRef,
    keeps_null: bool,
) -> Result<(OffsetBuffer<i32>, Vec<usize>)> {
    let keys = RowConverter::new(vec![SortField::new(values.data_type().clone())])?
        .convert_columns(std::slice::from_ref(values))?;
    let (mut kept, mut lengths) = (Vec::new(), Vec::new());
    for row in 0..offsets.len() - 1 {
        let mut seen = HashMap::new();
        for place in span(offsets, row).filter(|place| keeps_null || values.is_valid(*place)) {
            match *seen.entry(keys.row(place)).or_insert(kept.len()) {
                slot if slot == kept.len() => kept.push(place),
                slot => kept[slot] = place,
            }
        }
        lengths.push(seen.len());
    }
    Ok((OffsetBuffer::from_lengths(lengths), kept))
}

/// A repeated key keeps its last value.
fn map(
    offsets: &OffsetBuffer<i32>,
    keys: &ArrayRef,
    values: &ArrayRef,
    nulls: Option<&NullBuffer>,
) -> Result<ArrayRef> {
    let (offsets, kept) = distinct(offsets, keys, false)?;
    let Map(entry, _) = map_of(keys.data_type().clone(), values.data_type().clone()) else {
        return Err(invalid("no map"));
    };
    let Struct(pair) = entry.data_type().clone() else { return Err(invalid("no map")) };
    let entries = StructArray::try_new(pair, vec![pick(keys, kept.clone())?, pick(values, kept)?], None)?;
    Ok(Arc::new(MapArray::try_new(entry, offsets, entries, nulls.cloned(), false)?))
}

fn str_to_map(call: Call) -> Result<Value> {
    let call = call.defaults(1, &[Value::text(","), Value::text(":")])?;
    let (between, within) = (Pattern::new(call.constant_text(1)?)?, Pattern::new(call.constant_text(2)?)?);
    Ok(Value::kernel("str_to_map", call.coerced(&[TEXT, TEXT, TEXT])?, map_of(TEXT, TEXT), move |columns| {
        let (mut keys, mut values, mut lengths) = (StringViewBuilder::new(), StringViewBuilder::new(), Vec::new());
        for text in columns[0].as_string_view() {
            let mut pairs = text.map(|text| between.split(text, usize::MAX)).transpose()?.unwrap_or_default();
            while pairs.len() > 1 && pairs.pop_if(|pair| pair.is_empty()).is_some() {}
            for pair in &pairs {
                let parts = within.split(pair, 2)?;
                keys.append_option(parts.first());
                values.append_option(parts.get(1));
            }
            lengths.push(pairs.len());
        }
        map(
            &OffsetBuffer::from_lengths(lengths),
            &(Arc::new(keys.finish()) as ArrayRef),
            &(Arc::new(values.finish()) as ArrayRef),
            None,
        )
    }))
}

fn structure(members: impl IntoIterator<Item = (String, Value)>) -> Value {
    let typed = |(name, value): (String, Value)| {
        let value = if value.data_type.is_null() { value.widen(&TEXT) } else { value };
        (Field::new(name, value.data_type.clone(), true), value)
    };
    let (fields, values): (Vec<Field>, Vec<Value>) = members.into_iter().map(typed).unzip();
    let fields = Fields::from(fields);
    let result = Struct(fields.clone());
    Value::kernel(type_name(&result), values, result, move |columns| {
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns.to_vec(), None)?))
    })
}

/// Of an array of structs, the array of their fields.
pub(crate) fn field(value: Value, name: &str) -> Result<Value> {
    let (is_list, own) = item_of(&value.data_type).map_or((false, &value.data_type), |item| (true, item));
    let missing = || invalid(format!("{} has no field {name}", type_name(&value.data_type)));
    let Struct(fields) = own else { return Err(missing()) };
    let position = fields.iter().position(|field| field.name().to_lowercase() == name).ok_or_else(missing)?;
    let item = fields[position].data_type().clone();
    let member = move |structs: &ArrayRef| Ok(nullif(structs.as_struct().column(position), &is_null(structs)?)?);
    Ok(Value::kernel(format!(".{name}"), vec![value], if is_list { list_of(item) } else { item }, move |columns| {
        match columns[0].as_list_opt::<i32>() {
            Some(lists) => list(lists.offsets().clone(), member(lists.values())?, lists.nulls()),
            None => member(&columns[0]),
        }
    }))
}

/// Where each row's needle is among its items.
fn search(rows: &ArrayRef, items: &ArrayRef, needles: &ArrayRef) -> Result<UInt64Array> {
    let (compare, offsets) = (make_comparator(items, needles, SortOptions::default())?, offsets(rows));
    let find = |row: usize| span(offsets, row).find(|item| compare(*item, row).is_eq()).map(|item| item as u64);
    Ok((0..rows.len()).map(|row| if rows.is_valid(row) && needles.is_valid(row) { find(row) } else { None }).collect())
}

fn index(call: Call) -> Result<Value> {
    let container = call.first_type().clone();
    if let Some((key, value)) = entry_of(&container) {
        let key = types::common(key, &call.arguments[1].data_type).ok_or_else(|| call.misfit())?;
        return Ok(Value::kernel(
            "map_value",
            call.coerced(&[map_of(key.clone(), value.clone()), key])?,
            value.clone(),
            |columns| {
                let maps = columns[0].as_map();
                Ok(take(maps.values(), &search(&columns[0], maps.keys(), &columns[1])?, None)?)
            },
        ));
    }
    let item = item_of(&container)
        .ok_or_else(|| invalid(format!("[] needs an array or a map, not {}", type_name(&container))))?
        .clone();
    Ok(Value::kernel("array_item", call.coerced(&[container, Int64])?, item, |columns| {
        let lists = columns[0].as_list::<i32>();
        let place = |(row, index): (usize, Option<i64>)| {
            Some(span(lists.offsets(), row).nth(index?.try_into().ok()?).filter(|_| lists.is_valid(row))? as u64)
        };
        Ok(take(
            lists.values(),
            &columns[1].as_primitive::<Int64Type>().iter().enumerate().map(place).collect::<UInt64Array>(),
            None,
        )?)
    }))
}
