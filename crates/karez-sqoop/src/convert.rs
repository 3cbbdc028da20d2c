//! Changes a column's type as writing it with Sqoop and reading it with Hive would, but stops where a value would change.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Field, Int64Type, SchemaRef, TimestampMicrosecondType};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use karez_core::{Error, Result, SOURCE_TYPE_KEY, TextFormat, type_name, wall_clock_type};
use karez_formats::text::{Speller, find_zone, parse_strings};
use karez_formats::{cast_exactly, widens};

use crate::Arguments;

const MILLIS_A_DAY: i64 = 86_400_000;
const MILLIS_FIX: &str = "add --map-column-java COLUMN=String, or keep all types with -D karez.native.types=true";

#[derive(Clone, Debug)]
pub struct Converter {
    /// Names the zone in which instants are spelled.
    text: TextFormat,
    /// What the JVM's zone was to Sqoop: the one in which wall-clock times become milliseconds.
    own_zone: TimeZone,
}

impl Default for Converter {
    fn default() -> Self {
        Self { text: TextFormat::sqoop(), own_zone: TimeZone::system() }
    }
}

/// A column's type in its database, such as `tinyint(1)`.
fn declared(field: &Field) -> &str {
    field.metadata().get(SOURCE_TYPE_KEY).and_then(|full| full.split_once(':')).unwrap_or_default().1
}

pub fn is_time_of_day(field: &Field) -> bool {
    field.data_type() == &DataType::Utf8 && declared(field).split(['(', ' ']).next() == Some("time")
}

impl Converter {
    /// `session_zone` is asked only if the command line names no zone.
    pub fn new(arguments: &Arguments, session_zone: impl FnOnce() -> Result<Option<String>>) -> Result<Self> {
        let named = arguments.property(&["user.timezone"]);
        let time_zone = named.map_or_else(session_zone, |name| Ok(Some(name.to_owned())))?;
        Ok(Self {
            text: TextFormat { time_zone, ..TextFormat::sqoop() },
            own_zone: named.map_or_else(|| Ok(TimeZone::system()), find_zone)?,
        })
    }

    pub fn zone(&self) -> Option<String> {
        self.text.time_zone.clone()
    }

    pub(crate) fn own_zone(&self) -> Option<String> {
        self.own_zone.iana_name().map(str::to_owned).or_else(|| Some(self.own_zone.to_fixed_offset().ok()?.to_string()))
    }

    /// Passes each column through `change`, and names the column and row where that fails.
    pub fn each_column(
        &self,
        batch: &RecordBatch,
        target: &SchemaRef,
        change: impl Fn(usize, &ArrayRef) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let column = |(position, values): (usize, &ArrayRef)| {
            change(position, values).map_err(|error| {
                let name = batch.schema_ref().field(position).name();
                let found =
                    (0..values.len()).find_map(|row| Some((row, change(position, &values.slice(row, 1)).err()?)));
                let key = found.as_ref().filter(|_| position > 0).map(|(row, _)| self.show(batch.column(0), *row));
                let row = key.map(|key| format!(", in the row where {} is {key}", batch.schema_ref().field(0).name()));
                let error = found
                    .map_or(error, |(_, error)| error)
                    .at(format_args!("column {name}{}", row.unwrap_or_default()));
                Error { fix: error.fix.map(|fix| fix.replace("COLUMN", name)), ..error }
            })
        };
        Ok(RecordBatch::try_new(
            Arc::clone(target),
            batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?,
        )?)
    }

    fn show(&self, values: &ArrayRef, row: usize) -> String {
        let spelled = self.spell(&values.slice(row, 1)).ok();
        spelled.as_ref().and_then(|spelled| spelled.iter().next()?).unwrap_or("NULL").to_owned()
    }

    fn spell(&self, values: &dyn Array) -> Result<StringArray> {
        Speller::new(&self.text)?.to_strings(values)
    }

    fn through_text(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let text = self.spell(values)?;
        if to == &DataType::Utf8 { Ok(Arc::new(text)) } else { parse_strings(&text, to, &self.text) }
    }

    /// `is_clock` says that a string on either side is SQL's TIME.
    pub fn convert(&self, values: &ArrayRef, to: &DataType, is_clock: bool) -> Result<ArrayRef> {
        let from = values.data_type();
        match (from, to) {
            _ if from == to => Ok(Arc::clone(values)),
            (_, DataType::Boolean) if from.is_integer() => {
                let numbers = cast(values, &DataType::Int64)?;
                match numbers.as_primitive::<Int64Type>().iter().flatten().find(|number| !(0..=1).contains(number)) {
                    None => Ok(cast(values, to)?),
                    Some(number) => Err(Error::data(format!("the value {number} would become the boolean true")).with_fix(
                        "add tinyInt1isBit=false to the URL or --map-column-java COLUMN=Integer, and give any table over it a number column",
                    )),
                }
            }
            (DataType::Boolean, _) if to.is_numeric() => cast_exactly(&cast(values, &DataType::Int8)?, to),
            (DataType::Date32 | DataType::Timestamp(..), DataType::Int64) => self.to_millis(values),
            (DataType::Int64, DataType::Date32 | DataType::Timestamp(..)) => self.read_millis(values, to),
            (DataType::Utf8, DataType::Int64) if is_clock => {
                let on_first_day: StringArray =
                    values.as_string::<i32>().iter().map(|time| Some(format!("1970-01-01 {}", time?))).collect();
                let beyond =
                    |_| Error::data(format!("{} is not a time of day", self.show(values, 0))).with_fix(MILLIS_FIX);
                self.to_millis(&parse_strings(&on_first_day, &wall_clock_type(), &self.text).map_err(beyond)?)
            }
            (DataType::Int64, DataType::Utf8) if is_clock => {
                let moments = self.spell(&self.read_millis(values, &wall_clock_type())?)?;
                Ok(Arc::new(
                    moments
                        .iter()
                        .map(|moment| moment.map(|moment| moment.trim_start_matches("1970-01-01 ")))
                        .collect::<StringArray>(),
                ))
            }
            (DataType::Utf8, DataType::Binary) => Ok(cast(values, to)?),
            _ if from.is_integer() && (to.is_integer() || widens(from, to)) => cast_exactly(values, to),
            _ if to.is_floating() && from.is_numeric() => {
                let rounded = self.through_text(values, to)?;
                if self.through_text(&rounded, from).is_ok_and(|back| &back == values) {
                    return Ok(rounded);
                }
                Err(Error::data(format!(
                    "the value {} has more digits than {} keeps",
                    self.show(values, 0),
                    type_name(to)
                ))
                .with_fix("make the column a DECIMAL or a STRING"))
            }
            _ => self.through_text(values, to),
        }
    }

    /// Milliseconds since 1970, as Sqoop stores dates and times in Avro and Parquet.
    fn to_millis(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let unfit = |problem: &str| Error::data(format!("{} {problem}", self.show(values, 0))).with_fix(MILLIS_FIX);
        let fixed = self.own_zone.to_fixed_offset().ok().or((self.own_zone.following(Timestamp::MIN).next().is_none())
            .then(|| self.own_zone.to_offset(Timestamp::UNIX_EPOCH)));
        let from_wall_clock = |millis: i64, is_date: bool| {
            if let Some(offset) = fixed {
                return Ok(millis - i64::from(offset.seconds()) * 1000);
            }
            let reading =
                Offset::UTC.to_datetime(Timestamp::from_millisecond(millis).map_err(|_| unfit("is out of range"))?);
            let instant = self.own_zone.to_timestamp(reading).map_err(|_| unfit("is out of range"))?;
            let is_real = is_date || self.own_zone.to_datetime(instant) == reading;
            if is_real {
                Ok(instant.as_millisecond())
            } else {
                Err(unfit("is a time that this machine's zone skipped"))
            }
        };
        let millis: Int64Array = match values.data_type() {
            DataType::Timestamp(_, zone) => {
                values.as_primitive::<TimestampMicrosecondType>().try_unary(|micros| match zone {
                    _ if micros % 1000 != 0 => Err(unfit("would lose its microseconds")),
                    Some(_) => Ok(micros / 1000),
                    None => from_wall_clock(micros / 1000, false),
                })?
            }
            _ => values
                .as_primitive::<Date32Type>()
                .try_unary(|days| from_wall_clock(i64::from(days) * MILLIS_A_DAY, true))?,
        };
        Ok(Arc::new(millis))
    }

    fn read_millis(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let is_instant = matches!(to, DataType::Timestamp(_, Some(_)));
        let micros: TimestampMicrosecondArray = values.as_primitive::<Int64Type>().try_unary(|millis| {
            let nearest = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
            let offset = if is_instant {
                0
            } else {
                self.own_zone.to_offset(Timestamp::from_millisecond(millis).unwrap_or(nearest)).seconds()
            };
            let shifted = millis.checked_add(i64::from(offset) * 1000).and_then(|millis| millis.checked_mul(1000));
            shifted.ok_or_else(|| Error::data(format!("{millis} is out of range for a time in milliseconds")))
        })?;
        match to {
            DataType::Date32 => self.through_text(&(Arc::new(micros) as ArrayRef), to).map_err(|error| {
                error.with_fix("name the zone in which the files were written with -D user.timezone=ZONE")
            }),
            _ => Ok(Arc::new(micros.with_data_type(to.clone()))),
        }
    }

    /// Gives a file's columns the types of a database table's.
    pub fn for_table(&self, batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
        self.each_column(batch, target, |position, values| {
            let field = target.field(position);
            self.convert(values, field.data_type(), is_time_of_day(field))
        })
    }
}
