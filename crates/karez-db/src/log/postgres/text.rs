//! Values as PostgreSQL spells them in its log, turned into what a snapshot gives.

use arrow::datatypes::DataType;
use karez_core::Result;

use crate::batch::ColumnBuilder;
use crate::log::feed::Decode;
use crate::log::{Followed, Setback};
use crate::postgres::wire::Attribute;
use crate::values::{MICROS_PER_DAY, MICROS_PER_SECOND, epoch_day, parse_decimal};

const MONEY: &str = "790";
const INET: &str = "869";
const DAYS_IN_400_YEARS: i64 = 146_097;

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal { scale: u8 },
    Date,
    Timestamp,
    Binary,
    Money { scale: usize },
    Inet,
    Text,
}

pub struct RowDecoder {
    sources: Vec<Option<usize>>,
    kinds: Vec<Kind>,
    scratch: Vec<u8>,
}

impl RowDecoder {
    pub fn new(logged: &[Attribute], table: &Followed, money_scale: usize) -> Result<Self, Setback> {
        let type_ids = |name: &str| table.catalog.column(name).and_then(|column| column.encoding.split_once(' '));
        for Attribute { name, type_id, .. } in logged {
            match type_ids(name) {
                None => return Err(Setback::NewColumn(name.clone())),
                Some((id, _)) if id.parse() != Ok(*type_id) => {
                    return Err(Setback::Reload(format!("column {name} was changed")));
                }
                Some(_) => {}
            }
        }
        let fields = table.scan.schema.columns.fields();
        let kinds =
            fields.iter().map(|field| match (field.data_type(), type_ids(field.name()).unwrap_or_default().1) {
                (DataType::Boolean, _) => Kind::Boolean,
                (DataType::Int16, _) => Kind::Int16,
                (DataType::Int32, _) => Kind::Int32,
                (DataType::Int64, _) => Kind::Int64,
                (DataType::Float32, _) => Kind::Float32,
                (DataType::Float64, _) => Kind::Float64,
                (DataType::Decimal128(_, scale), _) => Kind::Decimal { scale: scale.unsigned_abs() },
                (DataType::Date32, _) => Kind::Date,
                (DataType::Timestamp(..), _) => Kind::Timestamp,
                (DataType::Binary, _) => Kind::Binary,
                (_, MONEY) => Kind::Money { scale: money_scale },
                (_, INET) => Kind::Inet,
                _ => Kind::Text,
            });
        let sources = fields.iter().map(|field| logged.iter().position(|attribute| attribute.name == *field.name()));
        Ok(Self { sources: sources.collect(), kinds: kinds.collect(), scratch: Vec::new() })
    }

    #[inline]
    fn try_push(&mut self, kind: Kind, text: &[u8], builder: &mut ColumnBuilder) -> Option<()> {
        match kind {
            Kind::Boolean => builder.push(u8::from(text == b"t")),
            Kind::Int16 => builder.push(i16::try_from(parse_decimal(text, 0)?).ok()?),
            Kind::Int32 => builder.push(i32::try_from(parse_decimal(text, 0)?).ok()?),
            Kind::Int64 => builder.push(i64::try_from(parse_decimal(text, 0)?).ok()?),
            Kind::Float32 => builder.push(str::from_utf8(text).ok()?.parse::<f32>().ok()?),
            Kind::Float64 => builder.push(str::from_utf8(text).ok()?.parse::<f64>().ok()?),
            Kind::Decimal { scale } => {
                builder.push_decimal(parse_decimal(text, scale), || text.escape_ascii().to_string())
            }
            Kind::Date => builder.push(i32::try_from(date(text)?.0).ok()?),
            Kind::Timestamp => builder.push(timestamp(text)?),
            Kind::Text => builder.push_bytes(text),
            Kind::Binary => {
                let nibble = |digit: u8| (digit & 15) + 9 * (digit >> 6);
                let pairs = text.strip_prefix(b"\\x")?.as_chunks().0.iter();
                self.scratch.clear();
                self.scratch.extend(pairs.map(|&[high, low]| nibble(high) << 4 | nibble(low)));
                builder.push_bytes(&self.scratch);
            }
            // Its marks depend on the locale, and its digits don't.
            Kind::Money { scale } => {
                let digits: String =
                    text.iter().filter(|byte| byte.is_ascii_digit()).map(|&byte| char::from(byte)).collect();
                let sign = if text.contains(&b'-') || text.contains(&b'(') { "-" } else { "" };
                let (whole, fraction) = digits.split_at_checked(digits.len().checked_sub(scale)?)?;
                builder.push_bytes(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }).as_bytes());
            }
            Kind::Inet if text.contains(&b'/') => builder.push_bytes(text),
            Kind::Inet => builder.push_bytes(&[text, if text.contains(&b':') { b"/128" } else { b"/32" }].concat()),
        }
        Some(())
    }
}

impl Decode for RowDecoder {
    fn sources(&self) -> &[Option<usize>] {
        &self.sources
    }

    #[inline]
    fn push(&mut self, column: usize, text: &[u8], builder: &mut ColumnBuilder) -> Result<()> {
        if self.try_push(self.kinds[column], text, builder).is_none() {
            builder.push_unfit(text.escape_ascii());
        }
        Ok(())
    }
}

/// Takes the digits at the front, and the mark that follows them.
#[inline]
fn take(text: &mut &[u8]) -> Option<(i64, usize, Option<u8>)> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = (1..=9).contains(&count).then(|| text.split_at(count))?;
    *text = rest.get(1..).unwrap_or_default();
    Some((digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), count, rest.first().copied()))
}

/// Days since 1970, and the text after the date.
fn date(mut text: &[u8]) -> Option<(i64, &[u8])> {
    let is_before_christ = text.ends_with(b" BC");
    let (year, month, day) = (take(&mut text)?.0, take(&mut text)?.0, take(&mut text)?.0);
    let year = if is_before_christ { 1 - year } else { year };
    let within = epoch_day(year.rem_euclid(400).try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)?;
    Some((year.div_euclid(400) * DAYS_IN_400_YEARS + i64::from(within), text))
}

fn timestamp(text: &[u8]) -> Option<i64> {
    let (days, mut text) = date(text)?;
    let (hours, minutes, (seconds, _, mut mark)) = (take(&mut text)?.0, take(&mut text)?.0, take(&mut text)?);
    let mut micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
    if mark == Some(b'.') {
        let (fraction, digits, next) = take(&mut text)?;
        (micros, mark) = (micros + fraction * 10_i64.pow(6_u32.checked_sub(digits.try_into().ok()?)?), next);
    }
    let sign = if mark == Some(b'-') { 1 } else { -1 };
    for unit in [3600, 60, 1] {
        if matches!(mark, Some(b'+' | b'-' | b':')) {
            let (count, _, next) = take(&mut text)?;
            (micros, mark) = (micros + sign * count * unit * MICROS_PER_SECOND, next);
        }
    }
    days.checked_mul(MICROS_PER_DAY)?.checked_add(micros)
}
