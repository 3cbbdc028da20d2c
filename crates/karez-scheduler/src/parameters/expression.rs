//! What stands between the brackets: a date format and its offsets.

use std::fmt::Write;

use jiff::civil::DateTime;
use jiff::{SignedDuration, Span, ZonedDateTime};

const SECONDS_IN_A_DAY: i64 = 86_400;
const ADD_MONTHS: &str = "add_months";

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    /// `${...}`: the business date, moved in the format's smallest unit.
    Business,
    /// `$[...]`: the scheduled time, moved in days and their fractions.
    Scheduled,
}

/// In order from the largest unit to the smallest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Year,
    ShortYear,
    Month,
    Day,
    Hour,
    Hour12,
    Minute,
    Second,
}

/// A longer token comes before its own prefix.
const TOKENS: [(&str, Field); 9] = [
    ("yyyy", Field::Year),
    ("yy", Field::ShortYear),
    ("mm", Field::Month),
    ("dd", Field::Day),
    ("hh24", Field::Hour),
    ("hh12", Field::Hour12),
    ("hh", Field::Hour12),
    ("mi", Field::Minute),
    ("ss", Field::Second),
];

enum Piece {
    Field(Field),
    Text(char),
}

pub struct Fault {
    /// In bytes.
    pub offset: usize,
    pub problem: String,
    pub fix: Option<String>,
}

impl Fault {
    pub fn new(offset: usize, problem: impl Into<String>) -> Self {
        Self { offset, problem: problem.into(), fix: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Names the whole expression, of which the parsed part began at byte `start`.
    pub fn within(self, written: &str, start: usize) -> Self {
        Self { offset: self.offset + start, problem: format!("in {written}, {}", self.problem), ..self }
    }
}

pub struct Expression {
    base: Base,
    pieces: Vec<Piece>,
    months: i64,
    /// Calendar days, which keep the time of day across a clock change.
    days: i64,
    /// Elapsed time.
    seconds: i64,
    bare_hh: bool,
}

impl Expression {
    pub fn parse(text: &str, base: Base) -> Result<Self, Fault> {
        let expression = Self { base, pieces: Vec::new(), months: 0, days: 0, seconds: 0, bare_hh: false };
        Parser { text, at: 0, expression }.parse()
    }

    pub fn value(&self, scheduled: &ZonedDateTime) -> Result<String, Fault> {
        let time = self.shift(scheduled).filter(|time| time.year() >= 1);
        let time = time.ok_or_else(|| Fault::new(0, "the result lies outside the years 1 to 9999"))?;
        let mut value = String::new();
        for piece in &self.pieces {
            let _ = match piece {
                Piece::Text(character) => value.write_char(*character),
                Piece::Field(Field::Year) => write!(value, "{:04}", time.year()),
                Piece::Field(Field::ShortYear) => write!(value, "{:02}", time.year() % 100),
                Piece::Field(Field::Month) => write!(value, "{:02}", time.month()),
                Piece::Field(Field::Day) => write!(value, "{:02}", time.day()),
                Piece::Field(Field::Hour) => write!(value, "{:02}", time.hour()),
                Piece::Field(Field::Hour12) => write!(value, "{:02}", (time.hour() + 11) % 12 + 1),
                Piece::Field(Field::Minute) => write!(value, "{:02}", time.minute()),
                Piece::Field(Field::Second) => write!(value, "{:02}", time.second()),
            };
        }
        Ok(value)
    }

    pub fn warning(&self) -> Option<&'static str> {
        if self.bare_hh {
            Some("uses hh, the 12-hour clock, so 03:00 and 15:00 look alike; hh24 tells them apart")
        } else if self.base == Base::Scheduled && self.days != 0 && self.smallest_field() < Some(Field::Day) {
            Some("moves by days, not by months or years; add_months(FORMAT,N) moves by months")
        } else {
            None
        }
    }

    fn shift(&self, scheduled: &ZonedDateTime) -> Option<DateTime> {
        let span = Span::new().try_months(self.months).ok()?;
        let days = Span::new().try_days(self.days).ok()?;
        Some(match self.base {
            Base::Business => scheduled.date().yesterday().ok()?.checked_add(span).ok()?.checked_add(days).ok()?.into(),
            Base::Scheduled => {
                let day = scheduled.checked_add(span).ok()?.checked_add(days).ok()?;
                day.checked_add(SignedDuration::from_secs(self.seconds)).ok()?.datetime()
            }
        })
    }

    fn fields(&self) -> impl Iterator<Item = Field> {
        self.pieces.iter().filter_map(|piece| if let Piece::Field(field) = piece { Some(*field) } else { None })
    }

    fn smallest_field(&self) -> Option<Field> {
        self.fields().max()
    }
}

fn starts_with_word(text: &str, word: &str) -> bool {
    text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

fn token(text: &str) -> Option<(&'static str, Field)> {
    TOKENS.into_iter().find(|(word, _)| starts_with_word(text, word))
}

/// Tells a faulty expression from an unknown name such as `min_id`.
pub fn starts_like_a_date(text: &str) -> bool {
    let text = text.trim_start();
    let after_token = token(text).map(|(word, _)| &text[word.len()..]);
    starts_with_word(text, ADD_MONTHS)
        || after_token.is_some_and(|rest| token(rest).is_some() || !rest.starts_with(char::is_alphabetic))
}

/// A product of whole numbers, perhaps divided by others.
struct Term {
    start: usize,
    numerator: i64,
    denominator: Option<i64>,
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    expression: Expression,
}

impl Parser<'_> {
    fn parse(mut self) -> Result<Expression, Fault> {
        self.skip_spaces();
        if starts_with_word(self.rest(), ADD_MONTHS) {
            self.add_months()?;
        } else {
            self.format()?;
        }
        while !self.rest().trim().is_empty() {
            let Some(sign) = self.sign() else { return Err(self.unexpected("+ or -")) };
            let term = self.term(sign)?;
            self.apply(&term)?;
        }
        Ok(self.expression)
    }

    fn add_months(&mut self) -> Result<(), Fault> {
        if self.expression.base == Base::Business {
            return Err(self.fault("add_months needs square brackets").with_fix("write $[add_months(yyyymmdd,-1)]"));
        }
        self.at += ADD_MONTHS.len();
        self.require('(')?;
        self.skip_spaces();
        self.format()?;
        self.require(',')?;
        let sign = self.sign().unwrap_or(1);
        let term = self.term(sign)?;
        if term.denominator.is_some() {
            return Err(Fault::new(term.start, "add_months takes whole months"));
        }
        self.expression.months = term.numerator;
        self.require(')')
    }

    fn format(&mut self) -> Result<(), Fault> {
        while let Some(character) = self.rest().chars().next() {
            let rest = &self.text[self.at..];
            if let Some((word, field)) = token(rest) {
                self.field(word, field)?;
                continue;
            }
            let is_text = match character {
                // A hyphen joins two fields, or else begins an offset.
                '-' => token(&rest[1..]).is_some(),
                ' ' => rest.trim_start().starts_with(char::is_alphanumeric),
                '/' | ':' | '_' | '.' | 'T' | '0'..='9' => true,
                other => !other.is_ascii() && other.is_alphabetic(),
            };
            if !is_text {
                break;
            }
            self.expression.pieces.push(Piece::Text(character));
            self.at += character.len_utf8();
        }
        if self.expression.smallest_field().is_none() || self.rest().starts_with(char::is_alphabetic) {
            let fault = self.unexpected("a date format");
            let fix = "use yyyy, yy, mm, dd, hh24, hh12, mi and ss; the only function is add_months";
            return Err(if fault.fix.is_some() { fault } else { fault.with_fix(fix) });
        }
        Ok(())
    }

    fn field(&mut self, word: &str, field: Field) -> Result<(), Fault> {
        if self.expression.base == Base::Business && field > Field::Day {
            return Err(self
                .fault("the business date has no time of day")
                .with_fix("use $[...] for the scheduled time"));
        }
        if field == Field::Month && matches!(self.expression.fields().last(), Some(Field::Hour | Field::Hour12)) {
            return Err(self.fault("mm after an hour is the month").with_fix("write mi for the minute"));
        }
        self.expression.bare_hh |= word == "hh";
        self.expression.pieces.push(Piece::Field(field));
        self.at += word.len();
        Ok(())
    }

    fn term(&mut self, sign: i64) -> Result<Term, Fault> {
        self.skip_spaces();
        let start = self.at;
        let mut term = Term { start, numerator: sign * self.number()?, denominator: None };
        loop {
            let part = if self.take('*') {
                &mut term.numerator
            } else if self.take('/') {
                term.denominator.get_or_insert(1)
            } else {
                return Ok(term);
            };
            *part = part.checked_mul(self.number()?).ok_or_else(|| too_large(start))?;
        }
    }

    fn number(&mut self) -> Result<i64, Fault> {
        self.skip_spaces();
        let digits = self.text[self.at..].split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        if digits.is_empty() {
            return Err(self.unexpected("a whole number"));
        }
        if digits.len() > 1 && digits.starts_with('0') {
            return Err(self
                .fault(format!("{digits} could be an offset or part of the date"))
                .with_fix("drop the zero for an offset, or put fixed text outside, as in ${yyyy-mm}-01"));
        }
        let number = digits.parse().map_err(|_| too_large(self.at))?;
        self.at += digits.len();
        Ok(number)
    }

    fn apply(&mut self, term: &Term) -> Result<(), Fault> {
        let expression = &mut self.expression;
        let (total, amount) = match (expression.base, term.denominator) {
            (Base::Business, Some(_)) => {
                return Err(Fault::new(term.start, "the business date moves by whole units only")
                    .with_fix("use $[...] to move the scheduled time by hours or minutes"));
            }
            (Base::Business, None) => match expression.smallest_field() {
                Some(Field::Year | Field::ShortYear) => (&mut expression.months, term.numerator.checked_mul(12)),
                Some(Field::Month) => (&mut expression.months, Some(term.numerator)),
                _ => (&mut expression.days, Some(term.numerator)),
            },
            (Base::Scheduled, None) => (&mut expression.days, Some(term.numerator)),
            (Base::Scheduled, Some(denominator)) => {
                let scaled = term.numerator.checked_mul(SECONDS_IN_A_DAY).ok_or_else(|| too_large(term.start))?;
                if scaled.checked_rem(denominator) != Some(0) {
                    return Err(Fault::new(term.start, "the offset is not a whole number of seconds")
                        .with_fix("write N/24 for hours and N/24/60 for minutes"));
                }
                (&mut expression.seconds, Some(scaled / denominator))
            }
        };
        *total = amount.and_then(|amount| total.checked_add(amount)).ok_or_else(|| too_large(term.start))?;
        Ok(())
    }

    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    fn skip_spaces(&mut self) {
        self.at = self.text.len() - self.rest().trim_start_matches(' ').len();
    }

    fn take(&mut self, wanted: char) -> bool {
        self.skip_spaces();
        let found = self.rest().starts_with(wanted);
        self.at += usize::from(found);
        found
    }

    fn require(&mut self, wanted: char) -> Result<(), Fault> {
        if self.take(wanted) { Ok(()) } else { Err(self.unexpected(&format!("'{wanted}'"))) }
    }

    fn sign(&mut self) -> Option<i64> {
        if self.take('-') { Some(-1) } else { self.take('+').then_some(1) }
    }

    fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault::new(self.at, problem)
    }

    fn unexpected(&self, wanted: &str) -> Fault {
        let Some(found) = self.rest().chars().next() else { return self.fault(format!("{wanted} is missing")) };
        // Text copied from web pages and Chinese keyboards brings these.
        let plain = match found {
            '−' | '–' | '—' | '－' => '-',
            '∗' | '×' | '＊' => '*',
            '＋' => '+',
            '，' => ',',
            '：' => ':',
            '（' => '(',
            '）' => ')',
            _ => return self.fault(format!("expected {wanted} but found {found:?}")),
        };
        self.fault(format!("{found:?} (U+{:04X}) is not {plain:?}", u32::from(found)))
            .with_fix(format!("retype it as a plain {plain}"))
    }
}

fn too_large(offset: usize) -> Fault {
    Fault::new(offset, "the offset is too large")
}
