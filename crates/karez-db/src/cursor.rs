//! A column that rises with each new or changed row, as the source sees it.

use arrow::array::{Array, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use karez_core::{Engine, Error, Result, TableSchema, UnfitValues, type_name, wall_clock_type};
use serde::{Deserialize, Serialize};

use crate::connection::{ResultColumn, number, quote_name};
use crate::values::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::{Connection, Scan};

/// No clock change is larger.
const CLOCK_CHANGE_SECONDS: i64 = 7200;
const SECOND: i128 = MICROS_PER_SECOND as i128;

/// The values of a time count microseconds since 1970, on the column's own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CursorKind {
    Id,
    Instant,
    WallClock,
    /// A Unix time in an integer column.
    Epoch {
        micros_per_unit: i64,
    },
}

/// The source's clock, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: i64,
    /// Of the session's zone from UTC: a while ago, now and in two hours.
    pub offsets: [i64; 3],
}

#[derive(Clone, Debug)]
pub struct CursorColumn {
    pub name: String,
    pub kind: CursorKind,
    column: ResultColumn,
    quoted: String,
    engine: Engine,
}

impl CursorColumn {
    pub fn new(scan: &Scan, name: &str) -> Result<Self> {
        let column = scan.require_column(name)?.clone();
        let kind = match &column.data_type {
            DataType::Timestamp(_, Some(_)) => CursorKind::Instant,
            DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8 => CursorKind::WallClock,
            whole if whole.is_integer() || matches!(whole, DataType::Decimal128(_, 0)) => CursorKind::Id,
            other => return Err(unusable(format!("the cursor {} is a {}", column.name, type_name(other)))),
        };
        let quoted = quote_name(scan.engine, &column.name);
        Ok(Self { name: column.name.clone(), kind, column, quoted, engine: scan.engine })
    }

    pub fn is_stamped_on_update(&self, scan: &Scan) -> bool {
        scan.facts.columns.get(&self.name).is_some_and(|facts| facts.is_stamped_on_update)
    }

    /// The column's position in the scan's batches, at their end if it was not chosen.
    pub fn include_in(&self, scan: &mut Scan) -> usize {
        scan.schema.position(&self.name).unwrap_or_else(|| scan.add_column(&self.column))
    }

    pub fn values(&self, array: &dyn Array) -> Result<Vec<Option<i128>>> {
        let unit = match self.kind {
            CursorKind::Id => 1,
            CursorKind::Epoch { micros_per_unit } => micros_per_unit.into(),
            CursorKind::Instant | CursorKind::WallClock => {
                let times =
                    cast_with_options(array, &wall_clock_type(), &CastOptions { safe: false, ..Default::default() })
                        .map_err(|error| {
                            unusable(format!("the cursor {} holds text that is no time: {error}", self.name))
                        })?;
                let micros = cast(&times, &DataType::Int64)?;
                return Ok(micros.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from)).collect());
            }
        };
        let numbers = cast(array, &DataType::Decimal128(38, 0))?;
        Ok(numbers
            .as_primitive::<Decimal128Type>()
            .iter()
            .map(|value| value.map(|value| value.saturating_mul(unit)))
            .collect())
    }

    /// A value as users write it; the inverse of [`CursorColumn::parse`].
    pub fn spell(&self, value: i128) -> String {
        match self.kind {
            CursorKind::Id => value.to_string(),
            CursorKind::Epoch { micros_per_unit } => value.div_euclid(micros_per_unit.into()).to_string(),
            CursorKind::WallClock => time_text(value),
            CursorKind::Instant => format!("{}+00:00", time_text(value)),
        }
    }

    /// An instant without an offset is read in the session's zone, as the source would read it.
    pub fn parse(&self, connection: &mut (dyn Connection + '_), text: &str) -> Result<i128> {
        let text = text.trim();
        let bad = || {
            Error::invalid(format!("{text:?} is no value of the cursor {}", self.name))
                .with_fix("write a whole number for an id, and 2027-01-02 03:04:05 for a time")
        };
        let value = self
            .values(&arrow::array::StringArray::from(vec![text]))
            .ok()
            .and_then(|values| values[0])
            .ok_or_else(bad)?;
        if self.kind != CursorKind::Instant || text.get(10..).is_some_and(|clock| clock.contains(['+', '-', 'Z'])) {
            return Ok(value);
        }
        let sql = match self.engine {
            Engine::Mysql => format!("SELECT FLOOR(UNIX_TIMESTAMP('{}'))", time_text(value)),
            _ => format!("SELECT floor(extract(epoch FROM '{}'::timestamptz))::bigint", time_text(value)),
        };
        Ok(number::<i128>(&connection.value(&sql)?).unwrap_or_default() * SECOND + value.rem_euclid(SECOND))
    }

    pub fn is_null(&self) -> String {
        match (self.engine, self.kind) {
            // The zero date is stored as NULL, so it is treated as one.
            (Engine::Mysql, CursorKind::WallClock | CursorKind::Instant) if self.column.data_type != DataType::Utf8 => {
                format!("{0} IS NULL OR {0} = 0", self.quoted)
            }
            _ => format!("{} IS NULL", self.quoted),
        }
    }

    pub fn between(&self, low: i128, high: i128) -> String {
        format!("{} BETWEEN {low} AND {high}", self.quoted)
    }

    /// Met by every row at or above the value, and for times maybe by some just below.
    pub fn at_least(&self, value: i128) -> String {
        let slack = match (&self.column.data_type, self.engine) {
            _ if matches!(self.kind, CursorKind::Id | CursorKind::Epoch { .. }) => 0,
            // Text compares by its spelling, and may carry an offset.
            (DataType::Utf8, _) => MICROS_PER_DAY,
            // The server compares in local time, which may repeat.
            (DataType::Timestamp(_, Some(_)), Engine::Mysql) => CLOCK_CHANGE_SECONDS * MICROS_PER_SECOND,
            _ => 0,
        };
        let condition = format!("{} >= {}", self.quoted, self.literal(value - i128::from(slack)));
        match (self.kind, self.engine) {
            (CursorKind::Instant, Engine::Mysql) => {
                format!("{condition} AND UNIX_TIMESTAMP({}) >= {}", self.quoted, value / SECOND)
            }
            _ => condition,
        }
    }

    /// Rounded down to what the column can be compared with.
    fn literal(&self, value: i128) -> String {
        let is_textual =
            self.engine == Engine::Sqlite || matches!(self.column.data_type, DataType::Utf8 | DataType::Date32);
        match (self.kind, self.engine) {
            (CursorKind::Id | CursorKind::Epoch { .. }, _) => self.spell(value),
            (CursorKind::Instant, Engine::Mysql) => format!("FROM_UNIXTIME({})", (value / SECOND).max(0)),
            _ if is_textual => format!("'{}'", time_text(value).split(' ').next().unwrap_or_default()),
            _ => format!("'{}'", self.spell(value)),
        }
    }

    /// The largest value, whatever the scan's filter. Times more than a day or so after `now` are slips, and are ignored.
    pub fn newest(
        &self,
        connection: &mut (dyn Connection + '_),
        scan: &Scan,
        now: Option<i64>,
    ) -> Result<Option<i128>> {
        let limit = now.map(|now| format!("{} < {}", self.quoted, self.literal(i128::from(now + 2 * 86_400) * SECOND)));
        let mut newest = None;
        let sql = format!(
            "SELECT MAX({0}) AS {0} FROM {1} WHERE {2}",
            self.quoted,
            scan.from,
            limit.as_deref().unwrap_or("1 = 1")
        );
        if self.column.data_type == DataType::Utf8 {
            let text =
                connection.value(&format!("SELECT MAX({}) FROM {}", self.quoted, scan.from))?.unwrap_or_default();
            if !text.is_empty()
                && text.get(..10).is_none_or(|day| day.parse::<jiff::civil::Date>().is_err() || !day.contains('-'))
            {
                return Err(unusable(format!("the cursor {} holds text such as {text:?}", self.name)));
            }
        }
        self.read_alone(connection, scan, &format!("({sql}) AS newest"), None, &mut |value| newest = Some(value))?;
        Ok(newest)
    }

    /// Calls `visit` with the values that meet the condition, in rising order and whatever the scan's filter.
    pub fn each_value(
        &self,
        connection: &mut (dyn Connection + '_),
        scan: &Scan,
        condition: &str,
        visit: &mut dyn FnMut(i128),
    ) -> Result<()> {
        self.read_alone(connection, scan, &scan.from, Some(format!("({condition}) ORDER BY 1")), visit)
    }

    fn read_alone(
        &self,
        connection: &mut (dyn Connection + '_),
        scan: &Scan,
        from: &str,
        tail: Option<String>,
        visit: &mut dyn FnMut(i128),
    ) -> Result<()> {
        let mut alone = scan.clone();
        (alone.schema, alone.expressions) = (TableSchema::new(arrow::datatypes::Fields::empty()), Vec::new());
        (alone.from, alone.filter, alone.unfit_values) = (from.to_owned(), tail, UnfitValues::Null);
        alone.add_column(&self.column);
        let mut sink = |batch: arrow::array::RecordBatch| {
            self.values(batch.column(0)).map(|values| values.into_iter().flatten().for_each(&mut *visit))
        };
        connection.read(&alone, None, &mut sink).map(drop)
    }
}

impl Clock {
    /// `ago` is in seconds.
    pub fn read(connection: &mut (dyn Connection + '_), ago: i64) -> Result<Self> {
        let engine = connection.engine();
        let offset = |shift: i64| match engine {
            Engine::Mysql => format!(
                "TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME(UNIX_TIMESTAMP() + {shift})) - (UNIX_TIMESTAMP() + {shift})"
            ),
            Engine::Postgres => format!("extract(timezone FROM now() + interval '{shift} seconds')::int"),
            Engine::Sqlite => {
                format!("unixepoch('now', '{shift} seconds', 'localtime') - unixepoch('now', '{shift} seconds')")
            }
        };
        let now = match engine {
            Engine::Mysql => "UNIX_TIMESTAMP()",
            Engine::Postgres => "floor(extract(epoch FROM now()))::bigint",
            Engine::Sqlite => "unixepoch()",
        };
        let offsets = [-ago - CLOCK_CHANGE_SECONDS, 0, CLOCK_CHANGE_SECONDS].map(offset).join(", ");
        let [now, offsets @ ..] = connection.row::<4>(&format!("SELECT {now}, {offsets}"))?;
        let now = number(&now).ok_or_else(|| Error::internal("the source's clock can't be read"))?;
        Ok(Self { now, offsets: offsets.map(|offset| number(&offset).unwrap_or_default()) })
    }
}

fn time_text(micros: i128) -> String {
    i64::try_from(micros).ok().and_then(timestamp_us_to_datetime).unwrap_or_default().to_string()
}

fn unusable(problem: String) -> Error {
    Error::invalid(problem).with_fix("choose a column of rising whole numbers, or of times that begin with YYYY-MM-DD")
}
