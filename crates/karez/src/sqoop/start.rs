//! Where an incremental import begins: at `--last-value`, or at the target's checkpoint where that is safer.

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use karez_core::{CursorStart, Mode, TextFormat, instant_type};
use karez_formats::text::parse_strings;
use karez_transfer::SavedMark;
use serde::{Deserialize, Serialize};

use super::log::Log;

const MICROS_A_DAY: i128 = 86_400_000_000;

/// How far a saved job has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub last_value: Option<String>,
    /// The cursor's whole state, with the ids that may still commit and the rows that will be read again.
    pub state: Option<String>,
}

pub struct Start<'a> {
    pub value: Option<&'a str>,
    pub job: Option<&'a Progress>,
    /// `--incremental append` starts after a time, and `lastmodified` at it.
    pub is_exclusive: bool,
    pub column_type: Option<&'a DataType>,
    pub zone: Option<String>,
}

impl Start<'_> {
    /// A number, or a time in microseconds.
    fn rank(&self, value: &str) -> Option<i128> {
        if self.column_type.is_none_or(DataType::is_numeric)
            && let Ok(number) = value.parse()
        {
            return Some(number);
        }
        let format = TextFormat { time_zone: self.zone.clone(), ..TextFormat::sqoop() };
        let time = parse_strings(&StringArray::from(vec![value]), &instant_type(), &format).ok()?;
        Some(time.as_primitive::<TimestampMicrosecondType>().value(0).into())
    }

    /// The value as a cursor takes it, which includes a time that it starts at.
    fn told(&self) -> Option<String> {
        let value = self.value?;
        let unit = match self.column_type {
            Some(DataType::Timestamp(..)) => 1,
            Some(DataType::Date32) => MICROS_A_DAY,
            _ => return Some(value.to_owned()),
        };
        let step = unit * i128::from(self.is_exclusive);
        let is_instant = matches!(self.column_type, Some(DataType::Timestamp(_, Some(_))));
        let micros = Start { zone: self.zone.clone().filter(|_| is_instant), ..*self }.rank(value);
        let next = micros.and_then(|micros| jiff::Timestamp::from_microsecond((micros + step).try_into().ok()?).ok());
        let pattern = if is_instant { "%F %T%.f+00:00" } else { "%F %T%.f" };
        Some(next.map_or_else(|| value.to_owned(), |next| next.strftime(pattern).to_string()))
    }

    pub fn choose(&self, mode: Mode, saved: &SavedMark, log: Log) -> CursorStart {
        let adds = matches!(mode, Mode::Append | Mode::Merge);
        let rank = |value: Option<&str>| value.and_then(|value| self.rank(value));
        match (self.job, saved) {
            // The target is ahead of the job if a run was killed between its commit and its note.
            (Some(job), SavedMark::At(mark))
                if adds && job.state.is_some() && rank(mark.as_deref()) >= rank(job.last_value.as_deref()) =>
            {
                CursorStart::Checkpoint
            }
            (Some(job), _) if job.state.is_some() || !adds => {
                CursorStart::Carried { state: job.state.clone(), value: self.told() }
            }
            (_, SavedMark::At(Some(mark))) if adds => self.against_mark(mode, mark, log),
            // If an overlapping run commits first, this one goes on from its checkpoint.
            (_, SavedMark::Nothing | SavedMark::At(None)) if adds => {
                self.told().map_or(CursorStart::Checkpoint, CursorStart::CheckpointOr)
            }
            _ => CursorStart::At(self.told()),
        }
    }

    fn against_mark(&self, mode: Mode, mark: &str, log: Log) -> CursorStart {
        let (asked, reached) = (self.value.map(|value| self.rank(value)), self.rank(mark));
        match mode {
            _ if asked == Some(reached) => {}
            // The cursor reports a value that isn't one.
            _ if asked == Some(None) => return CursorStart::At(self.told()),
            Mode::Merge if asked.flatten() < reached => return CursorStart::At(self.told()),
            Mode::Merge => log.info(format_args!(
                "Starting at {mark}, where the last run stopped, so that no change before --last-value is lost."
            )),
            // Times up to the last value may lie above the mark, which is held back for late commits.
            _ if asked.flatten() > reached && self.column_type.is_none_or(DataType::is_numeric) => {
                return CursorStart::At(self.told());
            }
            _ if asked.flatten() > reached => log
                .info(format_args!("Starting at {mark}, where the last run stopped; rows that it took are left out.")),
            _ => log.warn(format_args!(
                "The target already holds the rows up to {mark}, so this run starts there and doesn't add them again."
            )),
        }
        CursorStart::Checkpoint
    }
}
