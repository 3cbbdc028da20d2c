//! Seeded rows, and short ways through the reader and the writer.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use karez_core::{Result, TextFormat};
use karez_formats::text::{Chunks, Decoder, Encoder};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const AWKWARD: [&str; 20] = [
    "a", "N", "n", "null", "\\N", ",", "|", "||", "\t", "\n", "\r", "\r\n", "\"", "'", "\\", " ", "\x01", "\x02", "表",
    "🦀",
];
/// From the year 1 to the year 9999.
const MICROS: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_200_000_000_000;

pub struct Dice(pub StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn text(&mut self) -> String {
        (0..self.0.random_range(0..4)).map(|_| AWKWARD[self.0.random_range(0..AWKWARD.len())]).collect()
    }

    fn some<T, A: FromIterator<Option<T>>>(&mut self, rows: usize, mut value: impl FnMut(&mut Self) -> T) -> A {
        (0..rows).map(|_| self.0.random_bool(0.85).then(|| value(self))).collect()
    }

    /// Of any length in digits.
    fn number(&mut self) -> i64 {
        self.0.random::<i64>() >> self.0.random_range(0..64)
    }

    pub fn strings(&mut self, rows: usize) -> ArrayRef {
        Arc::new(self.some::<_, StringArray>(rows, Self::text))
    }

    pub fn flat(&mut self, rows: usize) -> RecordBatch {
        let decimal = |array: Decimal128Array, scale| Arc::new(array.with_precision_and_scale(38, scale).unwrap());
        let finite = |value: f64| if value.is_nan() { f64::INFINITY } else { value };
        batch(vec![
            Arc::new(self.some::<_, Int64Array>(rows, Self::number)),
            self.strings(rows),
            Arc::new(self.some::<_, BooleanArray>(rows, |dice| dice.0.random::<bool>())),
            Arc::new(self.some::<_, Int8Array>(rows, |dice| dice.0.random::<i8>())),
            Arc::new(self.some::<_, Int16Array>(rows, |dice| dice.0.random_range(-3..3_i16))),
            Arc::new(self.some::<_, Float32Array>(rows, |dice| finite(f32::from_bits(dice.0.random()).into()) as f32)),
            Arc::new(self.some::<_, Float64Array>(rows, |dice| finite(f64::from_bits(dice.0.random())))),
            Arc::new(self.some::<_, Float64Array>(rows, |dice| dice.number() as f64 / 1000.0)),
            decimal(self.some(rows, |dice| i128::from(dice.number())), 2),
            decimal(self.some(rows, |dice| i128::from(dice.number()) * i128::from(dice.number())), 30),
            Arc::new(self.some::<_, Date32Array>(rows, |dice| dice.0.random_range(-719_162..2_932_896))),
            Arc::new(self.some::<_, TimestampMicrosecondArray>(rows, |dice| dice.0.random_range(MICROS))),
            Arc::new(
                self.some::<_, TimestampMicrosecondArray>(rows, |dice| dice.0.random_range(MICROS))
                    .with_timezone("UTC"),
            ),
            Arc::new(self.some::<_, BinaryArray>(rows, |dice| [dice.text().as_bytes(), &[dice.0.random()]].concat())),
            self.strings(rows),
        ])
    }

    fn shape(&mut self, rows: usize) -> (OffsetBuffer<i32>, Option<NullBuffer>, usize) {
        let lengths: Vec<Option<usize>> = self.some(rows, |dice| dice.0.random_range(0..3));
        let nulls = lengths.iter().map(Option::is_some).collect();
        (
            OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0))),
            Some(nulls),
            lengths.iter().flatten().sum(),
        )
    }

    /// `array<struct<n:bigint,s:string>>` and `map<string,string>`.
    pub fn nested(&mut self, rows: usize) -> RecordBatch {
        let (offsets, nulls, items) = self.shape(rows);
        let numbers: ArrayRef = Arc::new(self.some::<_, Int64Array>(items, Self::number));
        let fields = vec![Field::new("n", DataType::Int64, true), Field::new("s", DataType::Utf8, true)];
        let structs = StructArray::new(fields.into(), vec![numbers, self.strings(items)], None);
        let list = ListArray::new(
            Field::new("element", structs.data_type().clone(), true).into(),
            offsets,
            Arc::new(structs),
            nulls,
        );
        let (offsets, nulls, items) = self.shape(rows);
        let keys: StringArray = (0..items).map(|index| Some(format!("{index}{}", self.text()))).collect();
        let fields = vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Utf8, true)];
        let pairs = StructArray::new(fields.into(), vec![Arc::new(keys), self.strings(items)], None);
        let map = MapArray::new(
            Field::new("key_value", pairs.data_type().clone(), false).into(),
            offsets,
            pairs,
            nulls,
            false,
        );
        batch(vec![Arc::new(list), Arc::new(map)])
    }
}

pub fn schema(types: &[DataType]) -> SchemaRef {
    let fields =
        types.iter().enumerate().map(|(index, data_type)| Field::new(format!("c{index}"), data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    let types: Vec<DataType> = columns.iter().map(|column| column.data_type().clone()).collect();
    RecordBatch::try_new(schema(&types), columns).unwrap()
}

pub fn encode(format: &TextFormat, batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    Encoder::new(format)?.encode(batch, &mut out).map(|()| out)
}

pub fn decode(format: &TextFormat, schema: &SchemaRef, text: &[u8], chunk_bytes: usize) -> Result<RecordBatch> {
    let decoder = Decoder::new(format, schema.clone())?;
    let batches = Chunks::new(text, format)?.with_size(chunk_bytes).map(|chunk| decoder.decode(&chunk?));
    Ok(concat_batches(schema, &batches.collect::<Result<Vec<_>>>()?)?)
}
