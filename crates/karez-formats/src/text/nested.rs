//! Reads arrays, maps and structs, from Hive's delimiters or from JSON.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use karez_core::{Error, Nesting, Result, TextFormat};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Fault;
use super::column::{self, Column, FieldRules, NullRows, Rules};
use super::scan::Span;

/// Hive's delimiter for a level of nesting, or `None` in JSON.
pub fn delimiter(format: &TextFormat, level: usize) -> Result<Option<u8>> {
    let Nesting::Delimited { items, map_keys } = format.nesting else { return Ok(None) };
    if format.quote.is_some() {
        return Err(Error::invalid("text with quoted fields can't hold delimited arrays, maps or structs"));
    }
    let delimiter = [items, map_keys, 4, 5, 6, 7, 8].get(level).copied();
    delimiter.map(Some).ok_or_else(|| Error::invalid("delimited text holds at most seven levels of nesting"))
}

/// The types directly inside a collection: the item, the key and value, or the fields.
fn parts(data_type: &DataType) -> Fields {
    match data_type {
        DataType::List(item) => Fields::from([item.clone()]),
        DataType::Map(entries, _) => parts(entries.data_type()),
        DataType::Struct(fields) => fields.clone(),
        _ => Fields::empty(),
    }
}

struct Nested<'a> {
    data_type: &'a DataType,
    rules: &'a Rules,
    children: Vec<(Box<dyn Column + 'a>, FieldRules<'a>)>,
    /// Between items, and between a key and its value.
    delimiters: Option<(u8, u8)>,
    /// Where each row starts in the children.
    offsets: Vec<usize>,
    nulls: NullRows,
}

pub fn new_column<'a>(data_type: &'a DataType, rules: &'a Rules, level: usize) -> Result<Box<dyn Column + 'a>> {
    let (holder, last_level) = match data_type {
        DataType::Map(entries, _) => (entries.data_type(), level + 1),
        other => (other, level),
    };
    let fields = match holder {
        DataType::Struct(fields) => &fields[..],
        DataType::List(item) => std::slice::from_ref(item),
        _ => &[],
    };
    let child = |field: &'a FieldRef| {
        Ok((column::new_column(field.data_type(), rules, false, last_level + 1)?, rules.field(field)))
    };
    Ok(Box::new(Nested {
        data_type,
        rules,
        children: fields.iter().map(child).collect::<Result<_>>()?,
        delimiters: delimiter(&rules.format, level)?.zip(delimiter(&rules.format, last_level)?),
        offsets: vec![0],
        nulls: NullRows::default(),
    }))
}

fn split(text: &[u8], delimiter: u8, escape: Option<u8>, most: usize) -> impl Iterator<Item = &[u8]> {
    let mut is_escaped = false;
    text.splitn(most, move |&byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && Some(byte) == escape;
        !was_escaped && byte == delimiter
    })
}

/// The members of a JSON array or object, unparsed, so that numbers keep their digits.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(Option<String>, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| Ok((None, item?))).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).map(|entry| entry.map(|(k, v)| (Some(k), v))).collect()
    }
}

impl Nested<'_> {
    /// Returns how many values each child gained.
    fn push_delimited(&mut self, text: &[u8], (items, keys): (u8, u8)) -> Result<usize, Fault> {
        let escape = self.rules.syntax.escape.map(|escape| escape.mark);
        let mut push = |child: usize, raw: Option<&[u8]>| {
            let (column, field) = &mut self.children[child];
            let flags = raw.map_or(Span::ABSENT, |_| Span::ESCAPED);
            let is_value = field.push_value(raw.unwrap_or_default(), flags, column.as_mut(), &mut Vec::new())?;
            let is_key = child == 0 && matches!(self.data_type, DataType::Map(..));
            if !is_value && !is_key {
                column.push_null();
            }
            Ok::<_, Fault>(is_value)
        };
        let mut pieces = split(text, items, escape, usize::MAX);
        match self.data_type {
            DataType::Struct(fields) => {
                (0..fields.len()).try_for_each(|child| push(child, pieces.next()).map(drop))?;
                if pieces.next().is_none() || self.rules.format.allow_ragged_records {
                    Ok(1)
                } else {
                    Err(Fault::Malformed)
                }
            }
            _ if text.is_empty() => Ok(0),
            DataType::Map(..) => pieces.try_fold(0, |count, entry| {
                let mut halves = split(entry, keys, escape, 2);
                // An entry whose key is NULL is left out, as in Hive.
                if !push(0, halves.next())? {
                    return Ok(count);
                }
                push(1, halves.next()).map(|_| count + 1)
            }),
            _ => pieces.try_fold(0, |count, item| push(0, Some(item)).map(|_| count + 1)),
        }
    }

    /// A string stands for its text, be that a number or more JSON.
    fn push_member(&mut self, child: usize, member: Option<&RawValue>) -> Result<(), Fault> {
        let column = &mut self.children[child].0;
        let text = match member.map(RawValue::get) {
            None | Some("null") => {
                column.push_null();
                return Ok(());
            }
            Some(text) if text.starts_with('"') => {
                Cow::Owned(serde_json::from_str(text).map_err(|_| Fault::Malformed)?)
            }
            Some(text) => Cow::Borrowed(text),
        };
        column.push(text.as_bytes())
    }

    fn push_json(&mut self, text: &[u8]) -> Result<usize, Fault> {
        let mut parser = serde_json::Deserializer::from_slice(text);
        let members = parser.deserialize_any(Members).and_then(|members| parser.end().map(|()| members));
        let members = members.map_err(|_| Fault::Malformed)?;
        if let DataType::Struct(fields) = self.data_type {
            let mut values = vec![None; fields.len()];
            for (index, (name, value)) in members.iter().enumerate() {
                let named = |name: &String| fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
                let position = name.as_ref().map_or(Some(index), named);
                let slot = position.and_then(|position| values.get_mut(position)).filter(|slot| slot.is_none());
                *slot.ok_or(Fault::Malformed)? = Some(*value);
            }
            values.into_iter().enumerate().try_for_each(|(child, value)| self.push_member(child, value))?;
            return Ok(1);
        }
        for (key, value) in &members {
            match (self.data_type, key) {
                (DataType::Map(..), Some(key)) => self.children[0].0.push(key.as_bytes())?,
                (DataType::List(_), None) => {}
                _ => return Err(Fault::Malformed),
            }
            self.push_member(self.children.len() - 1, Some(value))?;
        }
        Ok(members.len())
    }

    fn advance(&mut self, count: usize) {
        self.offsets.push(self.offsets[self.offsets.len() - 1] + count);
    }
}

impl Column for Nested<'_> {
    fn push(&mut self, text: &[u8]) -> Result<(), Fault> {
        let count = match self.delimiters {
            Some(delimiters) => self.push_delimited(text, delimiters),
            None => self.push_json(text),
        };
        count.map(|count| self.advance(count)).inspect_err(|_| self.truncate(self.offsets.len() - 1))
    }

    fn push_null(&mut self) {
        self.nulls.0.push(self.offsets.len() - 1);
        let is_struct = matches!(self.data_type, DataType::Struct(_));
        if is_struct {
            self.children.iter_mut().for_each(|(column, _)| column.push_null());
        }
        self.advance(is_struct.into());
    }

    fn truncate(&mut self, rows: usize) {
        self.offsets.truncate(rows + 1);
        self.nulls.truncate(rows);
        self.children.iter_mut().for_each(|(column, _)| column.truncate(self.offsets[rows]));
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef> {
        let rows = self.offsets.len() - 1;
        let nulls = self.nulls.finish(rows);
        let offsets = OffsetBuffer::from_lengths(self.offsets.windows(2).map(|pair| pair[1] - pair[0]));
        let mut children = self.children.into_iter().map(|(column, _)| column.finish()).collect::<Result<Vec<_>>>()?;
        Ok(match self.data_type {
            DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), offsets, children.remove(0), nulls)?),
            DataType::Map(entries, sorted) => {
                let pairs = StructArray::try_new(parts(self.data_type), children, None)?;
                Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
            }
            other => Arc::new(StructArray::try_new_with_length(parts(other), children, nulls, rows)?),
        })
    }
}
