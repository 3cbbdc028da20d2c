//! When a workflow is due. A run at fixed times happens once on each day, whatever the clocks do;
//! a run at intervals happens at every real interval.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use karez_core::{Error, Result};

use crate::Moment;

#[derive(Clone, Debug)]
pub struct Calendar {
    pub zone: TimeZone,
    cron: Option<Cron>,
    sub_daily: bool,
}

impl Calendar {
    pub fn new(schedule: Option<&str>, zone: TimeZone) -> Result<Self> {
        let Some(schedule) = schedule else { return Ok(Self::on_request(zone)) };
        let bad = |problem: &dyn std::fmt::Display| {
            Error::invalid(format!("the schedule {schedule:?} {problem}"))
                .with_fix("write minute, hour, day, month and weekday, as in \"30 0 * * *\"")
        };
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(schedule).map_err(|error| bad(&format_args!("is not valid: {error}")))?;
        let mut runs = cron.iter_after(date(2023, 12, 31).at(23, 59, 59, 0));
        let first = runs.next().ok_or_else(|| bad(&"never comes"))?;
        let sub_daily = runs.next().is_some_and(|second| second.date() == first.date());
        Ok(Self { zone, cron: Some(cron), sub_daily })
    }

    pub fn on_request(zone: TimeZone) -> Self {
        Self { zone, cron: None, sub_daily: false }
    }

    pub fn schedule(&self) -> Option<&str> {
        self.cron.as_ref().map(Cron::as_str)
    }

    pub fn is_sub_daily(&self) -> bool {
        self.sub_daily
    }

    pub fn next(&self, after: Moment) -> Option<Moment> {
        let found = self.cron.as_ref()?.find_next_occurrence(&after.whole_second().zoned(&self.zone), false).ok()?;
        Some(Moment(found.timestamp()))
    }

    /// The last run that is not after `time`.
    pub fn latest(&self, time: Moment) -> Option<Moment> {
        let found = self.cron.as_ref()?.find_previous_occurrence(&time.whole_second().zoned(&self.zone), true).ok()?;
        Some(Moment(found.timestamp()))
    }

    /// The runs after `after`, up to and including `until`.
    pub fn between(&self, after: Moment, until: Moment) -> impl Iterator<Item = Moment> {
        std::iter::successors(self.next(after), |&run| self.next(run)).take_while(move |&run| run <= until)
    }

    pub fn bizdate(&self, scheduled: Moment) -> Date {
        scheduled.zoned(&self.zone).date().yesterday().unwrap_or(Date::MIN)
    }

    /// The first instant after a business date.
    pub fn end_of(&self, bizdate: Date) -> Moment {
        let start = bizdate.tomorrow().and_then(|day| day.to_zoned_datetime(self.zone.clone()));
        Moment(start.map_or(jiff::Timestamp::MAX, |start| start.timestamp()))
    }

    /// On a day without a run, midnight.
    pub fn first_run_for(&self, bizdate: Date) -> Moment {
        self.runs_for(bizdate).first().copied().unwrap_or_else(|| self.end_of(bizdate))
    }

    /// The runs that have this business date. A workflow without a schedule has one, at midnight.
    pub fn runs_for(&self, bizdate: Date) -> Vec<Moment> {
        const SECOND: Duration = Duration::from_secs(1);
        let start = self.end_of(bizdate);
        if self.cron.is_none() {
            return vec![start];
        }
        self.between(start - SECOND, self.end_of(bizdate.tomorrow().unwrap_or(Date::MAX)) - SECOND).collect()
    }
}
