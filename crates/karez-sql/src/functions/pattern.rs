//! Date patterns: Java's `SimpleDateFormat`, which Hive uses, and MaxCompute's `yyyymmddhhmiss`.

use std::fmt::Write;

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;

use super::calendar::{self, DAY_SECONDS};
use super::rows::Compile;
use crate::error::{Result, invalid, unsupported};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
/// Two-digit years below this are in our century. Java moves the line each year; a rerun must not.
const PIVOT_YEAR: i64 = 50;

enum Part {
    Literal(char),
    /// One of Java's letters, and how often it is repeated.
    Field(char, usize),
}

pub(super) struct DatePattern(Vec<Part>);
pub(super) struct MaxComputePattern(pub DatePattern);

impl Compile for DatePattern {
    fn compile(text: &str) -> Result<Self> {
        let (mut parts, mut quoted, mut characters) = (Vec::new(), false, text.chars().peekable());
        while let Some(c) = characters.next() {
            if c == '\'' && characters.next_if_eq(&c).is_none() {
                quoted = !quoted;
            } else if quoted || !c.is_ascii_alphabetic() {
                parts.push(Part::Literal(c));
            } else if "yYMLdDHhkKmsSEuawWFZX".contains(c) {
                parts.push(Part::Field(c, 1 + std::iter::from_fn(|| characters.next_if_eq(&c)).count()));
            } else {
                let fix = if c == 'i' {
                    "for MaxCompute's patterns, SET karez.dialect=maxcompute;"
                } else {
                    "put plain letters in single quotes"
                };
                return Err(unsupported(format!("the letter {c} in the date pattern {text:?}")).with_fix(fix));
            }
        }
        Ok(Self(parts))
    }
}

impl Compile for MaxComputePattern {
    fn compile(text: &str) -> Result<Self> {
        if text.contains(":mm") {
            return Err(
                invalid(format!("in the MaxCompute pattern {text:?}, mm is the month")).with_fix("write minutes as mi")
            );
        }
        let fields = [
            ("yyyy", 'y', 4),
            ("mm", 'M', 2),
            ("dd", 'd', 2),
            ("hh", 'H', 2),
            ("mi", 'm', 2),
            ("ss", 's', 2),
            ("ff3", 'S', 3),
        ];
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some(c) = rest.chars().next() {
            let field = fields
                .iter()
                .find(|(name, ..)| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)));
            parts.push(field.map_or(Part::Literal(c), |(_, letter, width)| Part::Field(*letter, *width)));
            rest = &rest[field.map_or(c.len_utf8(), |(name, ..)| name.len())..];
        }
        Ok(Self(DatePattern(parts)))
    }
}

/// In the American calendar: weeks start on Sunday, and the first holds 1 January.
fn week_and_year(date: Date) -> (i64, i64) {
    let saturday = calendar::add_days(date, 6 - i64::from(date.weekday().to_sunday_zero_offset())).unwrap_or(date);
    (i64::from(saturday.day_of_year() + 6) / 7, saturday.year().into())
}

impl DatePattern {
    /// `later_years` is added to the year, for times past 9999.
    pub fn format(&self, time: DateTime, offset: Offset, later_years: i64) -> Option<String> {
        let (mut text, date, hour) = (String::with_capacity(24), time.date(), i64::from(time.hour()));
        let named = |name: &'static str, width| if width > 3 { name } else { &name[..3] };
        for part in &self.0 {
            let (letter, width) = match *part {
                Part::Field(letter, width) => (letter, width),
                Part::Literal(c) => {
                    text.push(c);
                    continue;
                }
            };
            let year = |year: i64| if width == 2 { (year + later_years) % 100 } else { year + later_years };
            let number = match letter {
                'y' => year(date.year().into()),
                'Y' => year(week_and_year(date).1),
                'M' | 'L' if width < 3 => date.month().into(),
                'd' => date.day().into(),
                'D' => date.day_of_year().into(),
                'H' => hour,
                'h' => (hour + 11) % 12 + 1,
                'k' => (hour + 23) % 24 + 1,
                'K' => hour % 12,
                'm' => time.minute().into(),
                's' => time.second().into(),
                'S' => time.millisecond().into(),
                'u' => date.weekday().to_monday_one_offset().into(),
                'w' => week_and_year(date).0,
                'W' => i64::from(date.day() + date.first_of_month().weekday().to_sunday_zero_offset() + 6) / 7,
                'F' => i64::from(date.day() + 6) / 7,
                _ => {
                    let (sign, minutes) = (if offset.is_negative() { '-' } else { '+' }, offset.seconds().abs() / 60);
                    match (letter, width) {
                        ('M' | 'L', _) => text.write_str(named(MONTHS[usize::try_from(date.month() - 1).ok()?], width)),
                        ('E', _) => text.write_str(named(
                            WEEKDAYS[usize::try_from(date.weekday().to_sunday_zero_offset()).ok()?],
                            width,
                        )),
                        ('a', _) => text.write_str(if hour < 12 { "AM" } else { "PM" }),
                        ('X', _) if minutes == 0 => text.write_str("Z"),
                        ('X', 1) => write!(text, "{sign}{:02}", minutes / 60),
                        ('X', 3) => write!(text, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
                        _ => write!(text, "{sign}{:02}{:02}", minutes / 60, minutes % 60),
                    }
                    .ok()?;
                    continue;
                }
            };
            write!(text, "{number:0width$}").ok()?;
        }
        Some(text)
    }

    /// The wall clock in microseconds, and the offset if the text has one. As lenient as Java:
    /// fields overflow into the next, and what follows the pattern is ignored.
    pub fn parse(&self, mut text: &str) -> Result<Option<(i64, Option<Offset>)>> {
        if let Some(Part::Field(letter, _)) =
            self.0.iter().find(|part| matches!(part, Part::Field('Y' | 'w' | 'W' | 'F' | 'u', _)))
        {
            return Err(
                unsupported(format!("reading a date by the pattern letter {letter}")).with_fix("the year is yyyy")
            );
        }
        Ok(self.read(&mut text))
    }

    fn read(&self, text: &mut &str) -> Option<(i64, Option<Offset>)> {
        let (mut year, mut month, mut day, mut millis, mut offset, mut afternoon) = (1970, 1, 1, 0_i64, None, 0);
        for (position, part) in self.0.iter().enumerate() {
            let (letter, width) = match *part {
                Part::Field(letter, width) => (letter, width),
                Part::Literal(c) => {
                    *text = text.strip_prefix(c)?;
                    continue;
                }
            };
            *text = text.trim_start_matches([' ', '\t']);
            match letter {
                'M' | 'L' if width > 2 => month = name(text, &MONTHS)? + 1,
                'E' => _ = name(text, &WEEKDAYS)?,
                'a' => afternoon = name(text, &["AM", "PM"])?,
                'X' if text.starts_with('Z') => (offset, *text) = (Some(Offset::UTC), &text[1..]),
                'Z' | 'X' => offset = Some(calendar::offset(text)?),
                _ => {
                    // A field that touches the next one keeps to its width, and its sign counts.
                    let most = if matches!(self.0.get(position + 1), Some(Part::Field(..))) { width } else { 9 };
                    let (before, is_negative) = (text.len(), text.starts_with('-'));
                    *text = &text[usize::from(is_negative)..];
                    let number = calendar::digits(text, (most - usize::from(is_negative)).min(9))?
                        * if is_negative { -1 } else { 1 };
                    match letter {
                        'y' if width <= 2 && before - text.len() == 2 => {
                            year = number + if number < PIVOT_YEAR { 2000 } else { 1900 }
                        }
                        'y' => year = number,
                        'M' | 'L' => month = number,
                        'd' => day = number,
                        'D' => (month, day) = (1, number),
                        'h' if number == 12 => {}
                        'k' if number == 24 => {}
                        'm' => millis += number * 60_000,
                        's' => millis += number * 1000,
                        'S' => millis += number,
                        _ => millis += number * 3_600_000,
                    }
                }
            }
        }
        let has_half_days = self.0.iter().any(|part| matches!(part, Part::Field('h' | 'K', _)));
        millis += if has_half_days { afternoon * 12 * 3_600_000 } else { 0 };
        let first = calendar::add_months(Date::new(year.try_into().ok()?, 1, 1).ok()?, month - 1)?;
        let days = i64::from(calendar::days(first)) + day - 1;
        Some(((days * DAY_SECONDS * 1000 + millis).checked_mul(1000)?, offset))
    }
}

/// Takes a name or its first three letters off the front, and gives its place in the list.
fn name(text: &mut &str, names: &[&str]) -> Option<i64> {
    let starts = |name: &str| text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
    let (place, length) = (0..).zip(names).find_map(|(place, name)| {
        [*name, &name[..name.len().min(3)]].into_iter().find(|name| starts(name)).map(|name| (place, name.len()))
    })?;
    *text = &text[length..];
    Some(place)
}
