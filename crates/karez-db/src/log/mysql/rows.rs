//! Rows in the form that InnoDB's tables have in memory, turned into what a snapshot gives.

use std::io::Write;

use arrow::datatypes::DataType;
use karez_core::{Error, Result, ZeroDates};

use super::charset::{Charsets, is_utf8};
use super::json::write_json;
use crate::batch::ColumnBuilder;
use crate::load::limits::members;
use crate::log::Feed;
use crate::log::feed::{Cell, Decode};
use crate::log::layout::LogColumn;
use crate::mysql::decode::{Moment, Whole, push_epoch, push_whole};
use crate::mysql::wire::{counted, length};
use crate::socket::Fields;
use crate::values::{MICROS_PER_SECOND, POWERS_OF_TEN};

const ENUM: u8 = 247;
const SET: u8 = 248;
const STRING: u8 = 254;
/// The bytes that hold up to nine decimal digits.
const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub struct TableMap {
    pub schema: String,
    pub table: String,
    codes: Vec<u8>,
    details: Vec<u8>,
}

impl TableMap {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let mut name = || fields.byte().and_then(|_| fields.terminated());
        let (schema, table) = (name()?, name()?);
        let codes = length(&mut fields).and_then(|count| fields.bytes(count))?.to_vec();
        Some(Self { schema, table, codes, details: counted(&mut fields)?.to_vec() })
    }
}

/// A column's type as the log gives it.
#[derive(Clone, Copy)]
struct Logged {
    code: u8,
    details: [u8; 2],
    /// A value takes this many bytes; or, if it is counted, its length does.
    bytes: usize,
    is_counted: bool,
}

impl Logged {
    fn read(code: u8, details: &mut Fields<'_>) -> Option<Self> {
        let [first, second] = match code {
            15 | 16 | 141 | 246 | STRING => details.array()?,
            4 | 5 | 17..=19 | 140 | 242 | 245 | 252 | 255 => [details.byte()?, 0],
            _ => [0; 2],
        };
        let fraction = usize::from(first.div_ceil(2));
        let (code, bytes, is_counted) = match code {
            1 | 13 => (code, 1, false),
            2 => (code, 2, false),
            9..=11 | 14 => (code, 3, false),
            3 | 4 | 7 => (code, 4, false),
            5 | 8 | 12 => (code, 8, false),
            16 => (code, usize::from(second) + usize::from(first > 0), false),
            17 => (code, 4 + fraction, false),
            18 => (code, 5 + fraction, false),
            19 => (code, 3 + fraction, false),
            246 => (code, digit_groups(first, second).map(|digits| DIGIT_BYTES[digits]).sum(), false),
            15 | 141 => (code, 1 + usize::from(second > 0), true),
            140 | 242 | 245 | 252 | 255 => (code, first.into(), true),
            STRING if matches!(first, ENUM | SET) => (first, second.into(), false),
            // Two bits of a long CHAR's length are folded into its type.
            STRING => (code, 1 + usize::from(first & 0x30 != 0x30), true),
            _ => return None,
        };
        Some(Self { code, details: [first, second], bytes, is_counted })
    }
}

enum Kind {
    Absent,
    Integer {
        is_signed: bool,
        to: Whole,
    },
    Bits(Whole),
    Year,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
        as_text: bool,
    },
    Date,
    DateTime,
    Timestamp,
    Time {
        digits: u8,
    },
    Bytes,
    /// The log drops a BINARY's trailing zeros.
    Padded(usize),
    Uuid,
    Address {
        bytes: usize,
    },
    Text {
        charset: String,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Json {
        is_mysql_5: bool,
    },
}

impl Kind {
    /// `None` if the log and the catalog disagree.
    fn new(logged: Logged, column: &LogColumn, data_type: &DataType, is_mysql_5: bool) -> Option<Self> {
        let (name, [first, second]) = (column.declared.split(['(', ' ']).next()?, logged.details);
        let whole = || match data_type {
            DataType::Boolean => Some(Whole::Boolean),
            DataType::Int8 => Some(Whole::Int8),
            DataType::Int16 => Some(Whole::Int16),
            DataType::Int32 => Some(Whole::Int32),
            DataType::Int64 => Some(Whole::Int64),
            DataType::Decimal128(_, 0) => Some(Whole::Decimal),
            _ => None,
        };
        Some(match (logged.code, name, data_type) {
            (1, "tinyint", _) | (2, "smallint", _) | (9, "mediumint", _) | (3, "int", _) | (8, "bigint", _) => {
                Self::Integer { is_signed: !column.declared.contains("unsigned"), to: whole()? }
            }
            (16, "bit", _) => Self::Bits(whole()?),
            (13, _, DataType::Int16) => Self::Year,
            (4, _, DataType::Float32) => Self::Float32,
            (5, _, DataType::Float64) => Self::Float64,
            (246, _, DataType::Utf8 | DataType::Decimal128(..))
                if column.declared.starts_with(&format!("decimal({first},{second})")) =>
            {
                Self::Decimal { precision: first, scale: second, as_text: *data_type == DataType::Utf8 }
            }
            (10 | 14, _, DataType::Date32) => Self::Date,
            (18, _, DataType::Timestamp(_, None)) => Self::DateTime,
            (17, _, DataType::Timestamp(_, Some(_))) => Self::Timestamp,
            (19, "time", DataType::Utf8) => Self::Time { digits: first.min(6) },
            (ENUM, "enum", DataType::Utf8 | DataType::Binary) => Self::Enum(members(&column.declared)),
            (SET, "set", DataType::Utf8 | DataType::Binary) => Self::Set(members(&column.declared)),
            (245, "json", DataType::Utf8) => Self::Json { is_mysql_5 },
            (STRING, "uuid", DataType::Utf8) => Self::Uuid,
            (STRING, "inet4" | "inet6", DataType::Utf8) => Self::Address { bytes: second.into() },
            (STRING, "binary", DataType::Binary) => Self::Padded(second.into()),
            (15 | 242 | 252 | 255, _, DataType::Binary) => Self::Bytes,
            (15 | 252 | STRING, _, DataType::Utf8) if is_utf8(&column.encoding) => Self::Bytes,
            (15 | 252 | STRING, _, DataType::Utf8) => Self::Text { charset: column.encoding.clone() },
            _ => return None,
        })
    }
}

pub struct RowDecoder {
    logged: Vec<Logged>,
    sources: Vec<Option<usize>>,
    kinds: Vec<Kind>,
    zero_dates: ZeroDates,
    scratch: Vec<u8>,
}

impl RowDecoder {
    pub fn new(map: &TableMap, feed: &Feed<'_>, zero_dates: ZeroDates, is_mysql_5: bool) -> Result<Self> {
        let (mut details, columns) = (Fields(&map.details), &feed.standing.layout.columns);
        let logged: Option<Vec<Logged>> = map.codes.iter().map(|&code| Logged::read(code, &mut details)).collect();
        // After the table's own columns come those that the server adds for an index.
        let logged = logged.filter(|logged| logged.len() >= columns.len());
        let logged =
            logged.ok_or_else(|| Error::data("the binlog has other columns than the table had at this position"))?;
        let (mut sources, mut kinds) = (Vec::new(), Vec::new());
        for field in feed.table.scan.schema.columns.fields() {
            let (name, source) = (field.name(), columns.iter().position(|column| column.name == *field.name()));
            sources.push(source);
            kinds.push(match source.map(|source| (logged[source], &columns[source])) {
                None => Kind::Absent,
                Some((Logged { code: 7 | 11 | 12, .. }, _)) => {
                    return Err(Error::data(format!(
                        "column {name} is stored as before MySQL 5.6, until ALTER TABLE ... FORCE"
                    )));
                }
                Some((logged, column)) => {
                    Kind::new(logged, column, field.data_type(), is_mysql_5).ok_or_else(|| {
                        Error::data(format!(
                            "column {name} is {} in the catalog and of type {} in the binlog",
                            column.declared, logged.code
                        ))
                    })?
                }
            });
        }
        Ok(Self { logged, sources, kinds, zero_dates, scratch: Vec::new() })
    }

    /// Feeds the rows of one event, and counts them.
    pub fn feed(
        &mut self,
        mut rows: Fields<'_>,
        (has_old, has_new): (bool, bool),
        feed: &mut Feed<'_>,
        charsets: &mut Charsets,
        at: i64,
    ) -> Option<u64> {
        let room = |has: bool| has.then(|| Vec::with_capacity(self.logged.len()));
        let (mut old, mut new, mut count) = (room(has_old), room(has_new), 0);
        while !rows.0.is_empty() && feed.is_live() {
            old.iter_mut().chain(&mut new).try_for_each(|cells| self.split(&mut rows, cells))?;
            feed.change((old.as_deref(), new.as_deref()), &mut Decoding { decoder: self, charsets }, at);
            count += 1;
        }
        Some(count)
    }

    #[inline]
    fn split<'a>(&self, row: &mut Fields<'a>, cells: &mut Vec<Cell<'a>>) -> Option<()> {
        let nulls = row.bytes(self.logged.len().div_ceil(8))?;
        cells.clear();
        for (position, logged) in self.logged.iter().enumerate() {
            if nulls[position / 8] & (1 << (position % 8)) != 0 {
                cells.push(Cell::Null);
                continue;
            }
            let bytes = row.bytes(logged.bytes)?;
            cells.push(Cell::Value(if logged.is_counted { row.bytes(little(bytes).try_into().ok()?)? } else { bytes }));
        }
        Some(())
    }

    #[inline]
    fn try_push(&mut self, column: usize, bytes: &[u8], builder: &mut ColumnBuilder) -> Option<()> {
        let (zero_dates, text) = (self.zero_dates, &mut self.scratch);
        text.clear();
        match self.kinds[column] {
            Kind::Integer { is_signed, to } => {
                let shift = 64 - 8 * bytes.len();
                let value = if is_signed {
                    ((little(bytes) << shift).cast_signed() >> shift).into()
                } else {
                    little(bytes).into()
                };
                return push_whole(builder, value, to, zero_dates);
            }
            Kind::Bits(to) => return push_whole(builder, big(bytes).into(), to, zero_dates),
            Kind::Year => builder.push(bytes.first().map(|&year| if year == 0 { 0 } else { 1900 + i16::from(year) })?),
            Kind::Float32 => builder.push(u32::from_le_bytes(*bytes.first_chunk()?)),
            Kind::Float64 => builder.push(u64::from_le_bytes(*bytes.first_chunk()?)),
            Kind::Decimal { precision, scale, as_text: false } => {
                let mut value = 0;
                let is_negative = each_group(bytes, precision, scale, |digits, group| {
                    value = value * POWERS_OF_TEN[digits] + i128::from(group)
                })?;
                builder.push(if is_negative { -value } else { value });
            }
            Kind::Date => {
                let packed = little(bytes);
                moment(packed >> 9, packed >> 5 & 15, packed & 31, 0)?.push_date(builder, zero_dates);
            }
            Kind::DateTime => {
                let (whole, fraction) = bytes.split_at_checked(5)?;
                let (packed, months) = (big(whole), big(whole) >> 22 & 0x1_FFFF);
                let seconds = (packed >> 12 & 31) * 3600 + (packed >> 6 & 63) * 60 + (packed & 63);
                let micros =
                    seconds.cast_signed() * MICROS_PER_SECOND + micros(big(fraction), fraction.len()).cast_signed();
                moment(months / 13, months % 13, packed >> 17 & 31, micros)?.push_date_time(builder, zero_dates);
            }
            Kind::Timestamp => {
                let (seconds, fraction) = bytes.split_at_checked(4)?;
                push_epoch(
                    builder,
                    (big(seconds) * 1_000_000 + micros(big(fraction), fraction.len())).cast_signed(),
                    zero_dates,
                );
            }
            Kind::Bytes => builder.push_bytes(bytes),
            ref kind => {
                spell(kind, bytes, text)?;
                builder.push_bytes(text);
            }
        }
        Some(())
    }
}

/// The kinds that are kept as text or bytes, but logged in another form.
fn spell(kind: &Kind, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let padded = || std::array::from_fn::<u8, 16, _>(|at| bytes.get(at).copied().unwrap_or_default());
    match *kind {
        Kind::Decimal { precision, scale, .. } => decimal_text(bytes, precision, scale, out),
        Kind::Time { digits } => {
            // With its offset taken away, it is one signed number, fraction and all.
            let (packed, fraction_bytes) = (big(bytes).cast_signed() - (1 << (8 * bytes.len() - 1)), bytes.len() - 3);
            let (whole, fraction) =
                (packed.unsigned_abs() >> (8 * fraction_bytes), packed.unsigned_abs() % (1 << (8 * fraction_bytes)));
            write_clock(packed < 0, whole, micros(fraction, fraction_bytes), digits, out)
        }
        Kind::Padded(width) => {
            out.extend(bytes.iter().chain(std::iter::repeat(&0)).take(width));
            Some(())
        }
        Kind::Uuid => {
            let hex = format!("{:032x}", u128::from_be_bytes(padded()));
            write!(out, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]).ok()
        }
        Kind::Address { bytes: 4 } => write!(out, "{}", std::net::Ipv4Addr::from(*padded().first_chunk::<4>()?)).ok(),
        Kind::Address { .. } => out.write_all(inet6(padded().into()).as_bytes()).ok(),
        Kind::Enum(ref members) => match usize::try_from(little(bytes)).ok()?.checked_sub(1) {
            Some(number) => out.write_all(members.get(number)?.as_bytes()).ok(),
            None => Some(()),
        },
        Kind::Set(ref members) => {
            let chosen = members.iter().enumerate().filter(|(bit, _)| little(bytes) >> bit & 1 == 1);
            out.write_all(chosen.map(|(_, member)| member.as_str()).collect::<Vec<_>>().join(",").as_bytes()).ok()
        }
        Kind::Json { is_mysql_5 } => write_json(bytes, is_mysql_5, out),
        _ => None,
    }
}

/// Unlike the standard, MariaDB also shortens a single group of zeros, and dots an address that has only 32 bits.
fn inet6(address: std::net::Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_at = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    let (start, zeros) =
        (0..8).rev().map(|start| (start, zeros_at(start))).max_by_key(|&(_, zeros)| zeros).unwrap_or_default();
    let join = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    match (start, zeros, address.to_ipv4()) {
        (0, 6, Some(short)) => format!("::{short}"),
        (0, 5, Some(short)) => format!("::ffff:{short}"),
        (_, 0, _) => join(&groups),
        _ => format!("{}::{}", join(&groups[..start]), join(&groups[start + zeros..])),
    }
}

struct Decoding<'a> {
    decoder: &'a mut RowDecoder,
    charsets: &'a mut Charsets,
}

impl Decode for Decoding<'_> {
    fn sources(&self) -> &[Option<usize>] {
        &self.decoder.sources
    }

    #[inline]
    fn push(&mut self, column: usize, bytes: &[u8], builder: &mut ColumnBuilder) -> Result<()> {
        if let RowDecoder { kinds, scratch, .. } = self.decoder
            && let Kind::Text { charset } = &kinds[column]
        {
            scratch.clear();
            return self.charsets.decode(charset, bytes, scratch).map(|()| builder.push_bytes(scratch));
        }
        let damaged = || {
            Error::data(format!("value {} of a row in the binlog is damaged", column + 1)).with_fix(crate::log::RELOAD)
        };
        self.decoder.try_push(column, bytes, builder).ok_or_else(damaged)
    }
}

#[inline]
fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

#[inline]
fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Each byte of a fraction holds two digits.
#[inline]
fn micros(fraction: u64, bytes: usize) -> u64 {
    fraction * [0, 10_000, 100, 1][bytes.min(3)]
}

fn moment(year: u64, month: u64, day: u64, micros: i64) -> Option<Moment> {
    Some(Moment {
        year: year.try_into().ok()?,
        month: month.try_into().ok()?,
        day_of_month: day.try_into().ok()?,
        micros,
    })
}

/// `clock` has six bits for the seconds, six for the minutes, and the hours above them.
pub fn write_clock(is_negative: bool, clock: u64, micros: u64, digits: u8, out: &mut Vec<u8>) -> Option<()> {
    let sign = if is_negative { "-" } else { "" };
    write!(out, "{sign}{:02}:{:02}:{:02}.{micros:06}", clock >> 12, clock >> 6 & 63, clock & 63).ok()?;
    out.truncate(out.len() - if digits == 0 { 7 } else { 6 - usize::from(digits) });
    Some(())
}

/// A decimal is stored in groups of nine digits, counted outwards from its point.
fn digit_groups(precision: u8, scale: u8) -> impl Iterator<Item = usize> {
    let (whole, scale) = (usize::from(precision.saturating_sub(scale)), usize::from(scale));
    [whole % 9]
        .into_iter()
        .chain(std::iter::repeat_n(9, whole / 9 + scale / 9))
        .chain([scale % 9])
        .filter(|&digits| digits > 0)
}

/// Gives each group's count of digits and value, and returns whether the decimal is negative.
#[inline]
fn each_group(bytes: &[u8], precision: u8, scale: u8, mut visit: impl FnMut(usize, u64)) -> Option<bool> {
    let (is_negative, mut fields, mut sign) = (bytes.first()? & 0x80 == 0, Fields(bytes), 1);
    for digits in digit_groups(precision, scale) {
        let bits = 8 * DIGIT_BYTES[digits];
        let group = big(fields.bytes(DIGIT_BYTES[digits])?) ^ (std::mem::take(&mut sign) << (bits - 1));
        visit(digits, if is_negative { group ^ ((1 << bits) - 1) } else { group });
    }
    Some(is_negative)
}

pub fn decimal_text(bytes: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let mut all = String::new();
    let is_negative = each_group(bytes, precision, scale, |digits, group| all += &format!("{group:0digits$}"))?;
    let (whole, fraction) = all.split_at_checked(all.len().checked_sub(scale.into())?)?;
    let (sign, point) = (if is_negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    write!(out, "{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')).ok()
}
