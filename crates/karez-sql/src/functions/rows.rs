//! Writes a function as it acts on one row: `rows!(call, |text: Text, times: Long| -> Text { ... })`.
//! Arguments are coerced to the named kinds, and NULL in any of them gives NULL.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, Date32Array, Date32Builder,
    ListBuilder, PrimitiveArray, PrimitiveBuilder, StringViewArray, StringViewBuilder, TimestampMicrosecondArray,
    TimestampMicrosecondBuilder,
};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Float64Type, Int32Type, Int64Type};
use jiff::civil::{Date, DateTime};
use karez_core::wall_clock_type;

use super::calendar;
use crate::error::Result;
use crate::types::{TEXT, list_of};

pub(crate) trait Input {
    type Column<'a>;
    type Item<'a>;
    fn data_type() -> DataType;
    fn open(array: &ArrayRef) -> Result<Self::Column<'_>>;
    fn get<'a>(column: &'a Self::Column<'_>, row: usize) -> Option<Self::Item<'a>>;
}

pub(crate) trait Output<T> {
    fn push(&mut self, value: Option<T>);
}

pub(crate) trait Builder: Sized {
    fn result_type() -> DataType;
    fn new(rows: usize) -> Self;
    fn finish(self) -> ArrayRef;
}

macro_rules! input {
    ($kind:ty, $data_type:expr, $array:ty, $open:ident, $item:ty, $convert:expr) => {
        impl Input for $kind {
            type Column<'a> = &'a $array;
            type Item<'a> = $item;
            fn data_type() -> DataType {
                $data_type
            }
            fn open(array: &ArrayRef) -> Result<&$array> {
                Ok(array.$open())
            }
            #[allow(clippy::needless_lifetimes, reason = "only some kinds of item borrow")]
            fn get<'a>(column: &'a &$array, row: usize) -> Option<$item> {
                column.is_valid(row).then(|| column.value(row)).and_then($convert)
            }
        }
    };
}

macro_rules! builder {
    ($kind:ty, $data_type:expr, $new:expr) => {
        impl Builder for $kind {
            fn result_type() -> DataType {
                $data_type
            }
            fn new(rows: usize) -> Self {
                Self($new(rows))
            }
            fn finish(mut self) -> ArrayRef {
                Arc::new(self.0.finish())
            }
        }
    };
}

pub(crate) struct Text(StringViewBuilder);
pub(crate) struct Texts(ListBuilder<StringViewBuilder>);
pub(crate) struct Bytes(BinaryBuilder);
pub(crate) struct Flag(BooleanBuilder);
pub(crate) struct Day(Date32Builder);
/// A reading of the wall clock.
pub(crate) struct Time(TimestampMicrosecondBuilder);
pub(crate) struct Number<T: ArrowPrimitiveType>(PrimitiveBuilder<T>);
pub(crate) type Int = Number<Int32Type>;
pub(crate) type Long = Number<Int64Type>;
pub(crate) type Double = Number<Float64Type>;

input!(Text, TEXT, StringViewArray, as_string_view, &'a str, Some);
input!(Bytes, DataType::Binary, BinaryArray, as_binary, &'a [u8], Some);
input!(Flag, DataType::Boolean, BooleanArray, as_boolean, bool, Some);
input!(Day, DataType::Date32, Date32Array, as_primitive, Date, calendar::date_of);
input!(Time, wall_clock_type(), TimestampMicrosecondArray, as_primitive, DateTime, calendar::time_of);
input!(Long, DataType::Int64, PrimitiveArray<Int64Type>, as_primitive, i64, Some);
input!(Double, DataType::Float64, PrimitiveArray<Float64Type>, as_primitive, f64, Some);

builder!(Text, TEXT, StringViewBuilder::with_capacity);
builder!(Texts, list_of(TEXT), |_| ListBuilder::new(StringViewBuilder::new())
    .with_field(Field::new("element", TEXT, true)));
builder!(Bytes, DataType::Binary, |rows| BinaryBuilder::with_capacity(rows, 0));
builder!(Flag, DataType::Boolean, BooleanBuilder::with_capacity);
builder!(Day, DataType::Date32, Date32Builder::with_capacity);
builder!(Time, wall_clock_type(), TimestampMicrosecondBuilder::with_capacity);
builder!(Int, DataType::Int32, PrimitiveBuilder::with_capacity);
builder!(Long, DataType::Int64, PrimitiveBuilder::with_capacity);
builder!(Double, DataType::Float64, PrimitiveBuilder::with_capacity);

impl<T: AsRef<str>> Output<T> for Text {
    fn push(&mut self, value: Option<T>) {
        self.0.append_option(value);
    }
}

impl<'a, T: IntoIterator<Item = &'a str>> Output<T> for Texts {
    fn push(&mut self, value: Option<T>) {
        self.0.append_option(value.map(|items| items.into_iter().map(Some)));
    }
}

impl<T: AsRef<[u8]>> Output<T> for Bytes {
    fn push(&mut self, value: Option<T>) {
        self.0.append_option(value);
    }
}

impl Output<bool> for Flag {
    fn push(&mut self, value: Option<bool>) {
        self.0.append_option(value);
    }
}

impl Output<Date> for Day {
    fn push(&mut self, value: Option<Date>) {
        self.0.append_option(value.map(calendar::days));
    }
}

impl Output<DateTime> for Time {
    fn push(&mut self, value: Option<DateTime>) {
        self.0.append_option(value.map(calendar::micros));
    }
}

impl<T: ArrowPrimitiveType, N: Into<T::Native>> Output<N> for Number<T> {
    fn push(&mut self, value: Option<N>) {
        self.0.append_option(value.map(Into::into));
    }
}

/// A string that stands for something costly to make, such as a regular expression.
pub(crate) trait Compile: Sized + 'static {
    fn compile(text: &str) -> Result<Self>;
}

/// Compiles each distinct string of a batch once.
pub(crate) struct Compiled<T>(PhantomData<T>);

impl<T: Compile> Input for Compiled<T> {
    type Column<'a> = (Vec<T>, Vec<Option<usize>>);
    type Item<'a> = &'a T;

    fn data_type() -> DataType {
        TEXT
    }

    fn open(array: &ArrayRef) -> Result<Self::Column<'_>> {
        let (mut compiled, mut known, mut last) = (Vec::new(), HashMap::new(), (None, None));
        let mut places = Vec::with_capacity(array.len());
        for text in array.as_string_view() {
            if text != last.0 {
                let place = text.map(|text| *known.entry(text).or_insert(compiled.len()));
                if let Some(text) = text.filter(|_| place == Some(compiled.len())) {
                    compiled.push(T::compile(text)?);
                }
                last = (text, place);
            }
            places.push(last.1);
        }
        Ok((compiled, places))
    }

    fn get<'a>((compiled, places): &'a Self::Column<'_>, row: usize) -> Option<&'a T> {
        compiled.get(places[row]?)
    }
}

/// The body gives an `Option`, and may use `?` for NULL. After `try` it gives an `Option` of a `Result`.
macro_rules! rows {
    ($call:expr, |$($name:ident: $kind:ty),+| -> $result:ty $body:block) => {
        $crate::functions::rows::rows!($call, try |$($name: $kind),+| -> $result {
            let value: Option<_> = $body;
            value.map(Ok)
        })
    };
    ($call:expr, try |$($name:ident: $kind:ty),+| -> $result:ty $body:block) => {{
        use $crate::functions::rows::{Builder, Input, Output};
        let call: $crate::functions::Call = $call;
        let name = call.name.to_owned();
        let arguments = call.coerced(&[$(<$kind as Input>::data_type()),+])?;
        $crate::value::Value::kernel(name, arguments, <$result as Builder>::result_type(), move |columns| {
            let [$($name),+] = columns else { return Err($crate::error::invalid("wrong number of arguments")) };
            $(let $name = <$kind as Input>::open($name)?;)+
            let mut output = <$result as Builder>::new(columns[0].len());
            let row = |row: usize| {
                $(let $name = <$kind as Input>::get(&$name, row)?;)+
                $body
            };
            for value in (0..columns[0].len()).map(row) {
                let value: Option<$crate::error::Result<_>> = value;
                Output::push(&mut output, value.transpose()?);
            }
            Ok(Builder::finish(output))
        })
    }};
}

pub(crate) use rows;
