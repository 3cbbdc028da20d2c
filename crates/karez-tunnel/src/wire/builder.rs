//! Collects the values of one column of any type, without an allocation for each.

use arrow_array::{RecordBatch, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use karez_core::{Context, Error, Result, type_name};

use super::Schema;
use super::convert::as_text;

pub(crate) struct Builder {
    data_type: DataType,
    nulls: NullBufferBuilder,
    /// Little-endian values, a byte for each boolean, or the bytes of strings.
    values: MutableBuffer,
    /// Empty where values have a fixed width.
    offsets: Vec<i32>,
    parts: Vec<Self>,
}

impl Builder {
    pub fn for_columns(schema: &Schema) -> Vec<Self> {
        schema.columns.iter().map(|column| Self::new(&column.kind.arrow_type())).collect()
    }

    pub fn batch(builders: Vec<Self>, schema: &Schema) -> Result<RecordBatch> {
        let columns = builders.into_iter().zip(&schema.columns);
        let columns = columns.map(|(builder, column)| builder.finish().at(|| format!("column {}", column.name)));
        Ok(RecordBatch::try_new(schema.arrow(), columns.map(|data| data.map(make_array)).collect::<Result<_>>()?)?)
    }

    fn new(data_type: &DataType) -> Self {
        let (offsets, parts) = match data_type {
            DataType::Utf8 | DataType::Binary => (vec![0], Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => (vec![0], vec![Self::new(item.data_type())]),
            DataType::Struct(fields) => (Vec::new(), fields.iter().map(|field| Self::new(field.data_type())).collect()),
            _ => Default::default(),
        };
        let (nulls, values) = (NullBufferBuilder::new(0), MutableBuffer::new(0));
        Self { data_type: data_type.clone(), nulls, values, offsets, parts }
    }

    /// A list's items, a map's entries or a struct's field.
    pub fn part(&mut self, position: usize) -> &mut Self {
        &mut self.parts[position]
    }

    #[inline]
    pub fn push_fixed(&mut self, little_endian: &[u8]) -> Result<()> {
        self.values.extend_from_slice(little_endian);
        self.nulls.append_non_null();
        Ok(())
    }

    pub fn push_integer(&mut self, value: i64) -> Result<()> {
        let width = self.data_type.primitive_width().unwrap_or(1).min(8);
        let unused_bits = 64 - 8 * width;
        if value << unused_bits >> unused_bits != value {
            return Err(Error::data(format!("{value} doesn't fit {}", type_name(&self.data_type))));
        }
        self.push_fixed(&value.to_le_bytes()[..width])
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.push_fixed(bytes)?;
        self.push_offset(self.values.len())
    }

    /// Closes a list, map or struct whose parts have been pushed.
    pub fn end_container(&mut self) -> Result<()> {
        self.nulls.append_non_null();
        if self.offsets.is_empty() { Ok(()) } else { self.push_offset(self.parts[0].nulls.len()) }
    }

    pub fn push_null(&mut self) -> Result<()> {
        self.nulls.append_null();
        match (self.offsets.last(), &self.data_type) {
            (Some(&last), _) => self.offsets.push(last),
            (None, DataType::Struct(_)) => self.parts.iter_mut().try_for_each(Self::push_null)?,
            (None, fixed) => self.values.extend_zeros(fixed.primitive_width().unwrap_or(1)),
        }
        Ok(())
    }

    fn push_offset(&mut self, end: usize) -> Result<()> {
        self.offsets.push(i32::try_from(end).map_err(|_| Error::data("the values are too large for one batch"))?);
        Ok(())
    }

    fn finish(mut self) -> Result<ArrayData> {
        let (offsets, values) = (Buffer::from_vec(self.offsets), Buffer::from(self.values));
        let buffers = match self.data_type {
            DataType::Boolean => vec![values.iter().map(|byte| *byte != 0).collect::<BooleanBuffer>().into_inner()],
            DataType::Utf8 | DataType::Binary => vec![offsets, values],
            DataType::List(_) | DataType::Map(..) => vec![offsets],
            DataType::Struct(_) => Vec::new(),
            _ => vec![values],
        };
        let parts = self.parts.into_iter().map(Self::finish).collect::<Result<_>>()?;
        let is_text = self.data_type == DataType::Utf8;
        let data_type = if is_text { DataType::Binary } else { self.data_type };
        let data = ArrayData::builder(data_type).len(self.nulls.len()).nulls(self.nulls.finish());
        let data = data.buffers(buffers).child_data(parts).align_buffers(true).build()?;
        if is_text { Ok(as_text(data.into())?.into()) } else { Ok(data) }
    }
}
