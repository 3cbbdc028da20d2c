//! Dates and times to and from text.

use arrow::datatypes::TimeUnit;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use karez_core::{Error, Result, Spelling, TextFormat};

use super::Fault;
use super::calendar::{self, SECONDS_A_DAY};
use super::number::write_padded;

const NANOS_A_SECOND: i64 = 1_000_000_000;
/// Spellings that name the month, and so can't be read in two ways.
const NAMED_MONTHS: [&str; 7] = ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"];

/// What a clock showed, and its offset from UTC if the text gave one.
#[derive(Clone, Copy)]
struct Reading {
    seconds: i64,
    nanos: i64,
    offset: Option<i64>,
}

#[derive(Clone)]
pub struct Clock {
    /// `None` is UTC.
    zone: Option<TimeZone>,
    /// In the notation of `strftime`.
    pattern: Option<String>,
    /// Hive knows one spelling, and cuts what doesn't fit.
    like_hive: bool,
    always_fraction: bool,
}

pub fn ticks_a_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => NANOS_A_SECOND,
    }
}

impl Clock {
    pub fn new(format: &TextFormat) -> Result<Self> {
        Ok(Self {
            zone: format.time_zone.as_deref().filter(|name| *name != "UTC").map(find_zone).transpose()?,
            pattern: format.time_pattern.as_deref().map(translate_pattern).transpose()?,
            like_hive: format.bad_values_are_null,
            always_fraction: format.spelling == Spelling::Java,
        })
    }

    #[inline]
    pub fn parse_date(&self, text: &[u8]) -> Result<i32, Fault> {
        let days = match text.try_into().ok().and_then(standard_date) {
            Some(days) => days,
            None => {
                let Reading { seconds, nanos, .. } = self.read_any(text)?;
                if !self.like_hive && (seconds % SECONDS_A_DAY != 0 || nanos != 0) {
                    return Err(Fault::TooPrecise);
                }
                seconds.div_euclid(SECONDS_A_DAY)
            }
        };
        days.try_into().map_err(|_| Fault::OutOfRange)
    }

    #[inline]
    pub fn parse_time(&self, text: &[u8], ticks: i64, is_instant: bool) -> Result<i64, Fault> {
        let reading = match &self.pattern {
            Some(pattern) => read_pattern(pattern, text.trim_ascii()).ok_or(Fault::Malformed)?,
            None => self.read_any(text)?,
        };
        let offset = match (reading.offset, &self.zone) {
            (Some(offset), _) if is_instant => offset,
            (Some(offset), Some(zone)) => offset - offset_at(zone, reading.seconds - offset),
            (Some(0), None) => 0,
            (Some(_), None) => return Err(Fault::Zoned),
            (None, Some(zone)) if is_instant => offset_of_reading(zone, reading.seconds).ok_or(Fault::Skipped)?,
            (None, _) => 0,
        };
        let fraction = if reading.nanos == 0 { 0 } else { reading.nanos * ticks / NANOS_A_SECOND };
        if fraction * NANOS_A_SECOND != reading.nanos * ticks && !self.like_hive {
            return Err(Fault::TooPrecise);
        }
        let total = i128::from(reading.seconds - offset) * i128::from(ticks) + i128::from(fraction);
        total.try_into().map_err(|_| Fault::OutOfRange)
    }

    #[inline]
    fn read_any(&self, text: &[u8]) -> Result<Reading, Fault> {
        let mut cursor = Cursor(text.trim_ascii());
        let standard = cursor.0.split_first_chunk().and_then(|(date, rest)| Some((standard_date(date)?, Cursor(rest))));
        let (days, mut rest) =
            standard.or_else(|| Some((cursor.other_date(self.like_hive)?, cursor))).ok_or(Fault::Malformed)?;
        let time = rest.time_of_day().ok_or(Fault::Malformed)?;
        Ok(Reading { seconds: days * SECONDS_A_DAY + time.seconds, ..time })
    }

    #[inline]
    pub fn write_time(&self, value: i64, ticks: i64, is_instant: bool, out: &mut Vec<u8>) {
        // A division by a constant is a multiplication.
        let (utc, nanos) = match ticks {
            1_000_000 => (value.div_euclid(1_000_000), value.rem_euclid(1_000_000) * 1000),
            _ => (value.div_euclid(ticks), value.rem_euclid(ticks) * (NANOS_A_SECOND / ticks)),
        };
        let zone = self.zone.as_ref().filter(|_| is_instant);
        let offset = zone.map_or(0, |zone| offset_at(zone, utc));
        let seconds = utc.saturating_add(offset);
        if let Some(text) = self.pattern.as_ref().and_then(|pattern| spell_pattern(pattern, seconds, nanos, offset)) {
            return out.extend_from_slice(text.as_bytes());
        }
        write_date(seconds.div_euclid(SECONDS_A_DAY), out);
        out.push(b' ');
        write_clock(seconds.rem_euclid(SECONDS_A_DAY), out);
        if nanos != 0 {
            out.push(b'.');
            write_padded(nanos.unsigned_abs(), 9, out);
            while out.pop_if(|digit| *digit == b'0').is_some() {}
        } else if self.always_fraction {
            out.extend_from_slice(b".0");
        }
        // The second pass of a repeated hour would read back as the first.
        if zone.is_some_and(|zone| offset_of_reading(zone, seconds) != Some(offset)) {
            out.push(if offset < 0 { b'-' } else { b'+' });
            write_clock(offset, out);
            out.truncate(out.len() - if offset % 60 == 0 { 3 } else { 0 });
        }
    }
}

/// Writes `hh:mm:ss`.
#[inline(always)]
fn write_clock(seconds: i64, out: &mut Vec<u8>) {
    let seconds = seconds.unsigned_abs();
    let pairs = (seconds / 3600) | (seconds / 60 % 60) << 24 | (seconds % 60) << 48;
    let tens = ((pairs * 103) >> 10) & 0x000f_0000_0f00_000f;
    out.extend_from_slice(&((tens | (pairs - tens * 10) << 8) + u64::from_le_bytes(*b"00:00:00")).to_le_bytes());
}

#[inline(always)]
pub fn write_date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = calendar::date(days);
    if !(0..=9999).contains(&year) {
        return write_far_date(year, month, day, out);
    }
    // Each pair of digits has a lane, and all are divided by ten at once.
    let year = year.unsigned_abs();
    let pairs = (year / 100) | (year % 100) << 16 | u64::from(month) << 32 | u64::from(day) << 48;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (pairs - tens * 10) << 8;
    let front = ((digits & 0xffff_ffff) | (digits >> 32 & 0xffff) << 40) + u64::from_le_bytes(*b"0000-00-");
    let whole = u128::from(front) | u128::from((digits >> 48) + 0x3030) << 64;
    out.extend_from_slice(&whole.to_le_bytes()[..10]);
}

#[cold]
fn write_far_date(year: i64, month: u32, day: u32, out: &mut Vec<u8>) {
    out.extend(format!("{}{:04}-{month:02}-{day:02}", if year < 0 { "-" } else { "" }, year.unsigned_abs()).bytes());
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

#[inline(always)]
fn standard_date(text: &[u8; 10]) -> Option<i64> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    let year = two_digits(y0, y1)? * 100 + two_digits(y2, y3)?;
    calendar::day_number(year.cast_signed(), two_digits(m0, m1)?, two_digits(d0, d1)?)
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn eat(&mut self, word: &str) -> bool {
        self.0.strip_prefix(word.as_bytes()).inspect(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let length = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        (length >= fewest).then(|| {
            self.0 = rest;
            digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
        })
    }

    /// A date that starts with its year or names its month. `01/02/2024` is never guessed at.
    #[cold]
    fn other_date(&mut self, dashes_only: bool) -> Option<i64> {
        let text = self.0;
        let sign = if self.eat("-") { -1 } else { 1 };
        let length = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if matches!(length, 8 | 14) && !dashes_only {
            return calendar::day_number(
                sign * self.number(4, 4)?.cast_signed(),
                self.number(2, 2)?,
                self.number(2, 2)?,
            );
        }
        if let Some(year) = self.number(4, 7) {
            let forms = [("-", "-", ""), ("/", "/", ""), (".", ".", ""), ("年", "月", "日")];
            let (_, second, last) = forms[..if dashes_only { 1 } else { 4 }].iter().find(|form| self.eat(form.0))?;
            let month = self.number(1, 2)?;
            let day = self.eat(second).then(|| self.number(1, 2))??;
            return calendar::day_number(sign * year.cast_signed(), month, day).filter(|_| self.eat(last));
        }
        NAMED_MONTHS.iter().filter(|_| !dashes_only).find_map(|pattern| {
            let (parsed, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
            self.0 = &text[length..];
            reading_of(&parsed).filter(|_| parsed.year() > Some(999)).map(|reading| reading.seconds / SECONDS_A_DAY)
        })
    }

    /// All that follows the date.
    #[inline]
    fn time_of_day(&mut self) -> Option<Reading> {
        if self.0.is_empty() {
            return Some(Reading { seconds: 0, nanos: 0, offset: None });
        }
        let is_compact = !(self.eat(" ") || self.eat("T"))
            || self.0.get(1..3).is_some_and(|next| next.iter().all(u8::is_ascii_digit));
        let (mut hour, minute, second) = if is_compact {
            (self.number(2, 2)?, self.number(2, 2)?, self.number(2, 2)?)
        } else {
            let (hour, minute) = (self.number(1, 2)?, self.eat(":").then(|| self.number(1, 2))??);
            (hour, minute, if self.eat(":") { self.number(1, 2)? } else { 0 })
        };
        let mut nanos = 0;
        if self.eat(".") {
            let before = self.0.len();
            nanos = self.number(1, 9)? * 10_u32.pow(9 - (before - self.0.len()) as u32);
        }
        let mut offset = None;
        if !self.0.is_empty() {
            self.eat(" ");
            let is_afternoon = self.eat("PM") || self.eat("pm");
            if is_afternoon || self.eat("AM") || self.eat("am") {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * u32::from(is_afternoon))?;
                self.eat(" ");
            }
            offset = if self.0.is_empty() { None } else { Some(self.offset()?) };
        }
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        (hour < 24 && minute < 60 && second < 60).then_some(Reading { seconds, nanos: nanos.into(), offset })
    }

    /// `Z`, `+08`, `+0800` or `GMT+8:00`, up to the end of the text.
    fn offset(&mut self) -> Option<i64> {
        if (self.eat("Z") || self.eat("UTC") || self.eat("GMT")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat("-") { -1 } else { self.eat("+").then_some(1)? };
        let mut seconds = self.number(1, 2).filter(|hours| *hours <= 18)? * 3600;
        for unit in [60, 1] {
            if self.eat(":") || !self.0.is_empty() {
                seconds += self.number(2, 2).filter(|count| *count < 60)? * unit;
            }
        }
        self.0.is_empty().then_some(sign * i64::from(seconds))
    }
}

fn offset_at(zone: &TimeZone, utc: i64) -> i64 {
    let nearest = if utc < 0 { Timestamp::MIN } else { Timestamp::MAX };
    zone.to_offset(Timestamp::from_second(utc).unwrap_or(nearest)).seconds().into()
}

/// The offset of the first moment at which the zone's clocks showed this reading, if they ever did.
fn offset_of_reading(zone: &TimeZone, seconds: i64) -> Option<i64> {
    let candidates =
        [-SECONDS_A_DAY, SECONDS_A_DAY].into_iter().map(|step| offset_at(zone, seconds.saturating_add(step)));
    candidates.into_iter().find(|&offset| offset_at(zone, seconds.saturating_sub(offset)) == offset)
}

/// An IANA name, or an offset such as `+08:00` or `GMT+8`.
pub fn find_zone(name: &str) -> Result<TimeZone> {
    let fixed =
        Cursor(name.as_bytes()).offset().and_then(|seconds| Offset::from_seconds(seconds.try_into().ok()?).ok());
    fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown())).ok_or_else(|| {
        Error::invalid(format!("{name:?} is not a time zone")).with_fix("name one such as Asia/Shanghai, UTC or +08:00")
    })
}

fn reading_of(parsed: &BrokenDownTime) -> Option<Reading> {
    let (date, time) = (parsed.to_date().ok()?, parsed.to_time().ok()?);
    let days = calendar::day_number(date.year().into(), date.month().try_into().ok()?, date.day().try_into().ok()?)?;
    let of_day = i64::from(time.hour()) * 3600 + i64::from(time.minute()) * 60 + i64::from(time.second());
    let offset = parsed.offset().map(|offset| offset.seconds().into());
    Some(Reading { seconds: days * SECONDS_A_DAY + of_day, nanos: time.subsec_nanosecond().into(), offset })
}

fn read_pattern(pattern: &str, text: &[u8]) -> Option<Reading> {
    let zulu = text.strip_suffix(b"Z").filter(|_| pattern.ends_with('z')).map(|rest| {
        let zero: &[u8] = if pattern.ends_with(":z") { b"+00:00" } else { b"+0000" };
        [rest, zero].concat()
    });
    let parsed = BrokenDownTime::parse(pattern, zulu.as_deref().unwrap_or(text)).ok()?;
    // `%Y` would take the 24 of `05/03/24` for the year 24.
    let year = parsed.year().filter(|year| *year < 1000).map(|year| format!("{year:04}"));
    reading_of(&parsed).filter(|_| year.is_none_or(|year| memchr::memmem::find(text, year.as_bytes()).is_some()))
}

fn spell_pattern(pattern: &str, seconds: i64, nanos: i64, offset: i64) -> Option<String> {
    let ((year, month, day), time) =
        (calendar::date(seconds.div_euclid(SECONDS_A_DAY)), seconds.rem_euclid(SECONDS_A_DAY));
    let [month, day, hour, minute, second] =
        [month.into(), day.into(), time / 3600, time / 60 % 60, time % 60].map(|part: i64| part as i8);
    let reading =
        DateTime::new(year.try_into().ok()?, month, day, hour, minute, second, nanos.try_into().ok()?).ok()?;
    let mut parts = BrokenDownTime::from(reading);
    parts.set_offset(Offset::from_seconds(offset.try_into().ok()?).ok());
    parts.to_string(pattern).ok()
}

/// From the notation of Java's `DateTimeFormatter`.
fn translate_pattern(java: &str) -> Result<String> {
    let bad = |problem: String| {
        Error::invalid(format!("the time pattern {java:?} {problem}"))
            .with_fix("write one such as yyyy-MM-dd HH:mm:ss.SSS")
    };
    let (mut pattern, mut in_quotes, mut rest) = (String::new(), false, java);
    while let Some(letter) = rest.chars().next() {
        let count = rest.chars().take_while(|next| *next == letter).count();
        let (run, tail) = rest.split_at(count * letter.len_utf8());
        rest = tail;
        let fraction = format!("%{count}f");
        let (quotes, literal) = ("'".repeat(count / 2), run.replace('%', "%%"));
        in_quotes ^= letter == '\'' && count % 2 == 1;
        pattern += match (letter, count) {
            ('\'', _) => &quotes,
            _ if in_quotes || !(letter.is_ascii_alphabetic() || letter == '[') => &literal,
            ('y' | 'u', 2) => "%y",
            ('y' | 'u', _) => "%Y",
            ('M', 1..=4) => ["%-m", "%m", "%b", "%B"][count - 1],
            ('d', 1..=2) => ["%-d", "%d"][count - 1],
            ('H', 1..=2) => ["%-H", "%H"][count - 1],
            ('h', 1..=2) if java.contains('a') => ["%-I", "%I"][count - 1],
            ('m', 1..=2) => ["%-M", "%M"][count - 1],
            ('s', 1..=2) => ["%-S", "%S"][count - 1],
            ('S', 1..=9) => &fraction,
            ('a', 1) => "%p",
            ('E', 1..=4) => ["%a", "%A"][count / 4],
            ('X' | 'x', 3) => "%:z",
            ('X' | 'x' | 'Z', 1..=3) => "%z",
            ('h', _) => return Err(bad("has the 12-hour h without a for AM and PM".into())),
            _ => return Err(bad(format!("has {run:?}, which is not supported"))),
        };
    }
    if in_quotes { Err(bad("has an open quote".into())) } else { Ok(pattern) }
}
