//! The options that bind date parameters on the command line, and `karez param`.

use std::process::ExitCode;

use clap::Args;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use karez_core::{Error, Result};
use karez_scheduler::time::{parse_date, parse_time, parse_zone};
use karez_scheduler::{Parameters, find_project, project_zone};
use serde_json::json;

use crate::context::Context;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Date parameters")]
pub struct DateOptions {
    /// The business date that ${bizdate} and other date parameters start from [default: yesterday]
    #[arg(long, value_name = "DATE", value_parser = parse_date, conflicts_with = "at")]
    bizdate: Option<Date>,
    /// The scheduled time, one day after the business date [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// The zone of dates and times [default: that of karez.yaml, else the system's]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone)]
    timezone: Option<TimeZone>,
    /// Give ${NAME} a value, which may be a date expression
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
}

impl DateOptions {
    /// Reads the clock once, so that all expressions of a run agree.
    pub fn bind(&self, _context: &Context) -> Result<Parameters> {
        let zone = self.timezone.clone().map_or_else(default_zone, Ok)?;
        let mut parameters = Parameters::new(match (&self.at, self.bizdate) {
            (Some(time), _) => parse_time(time, &zone)?,
            (_, Some(date)) => date.tomorrow().and_then(|day| day.to_zoned_datetime(zone)).map_err(Error::invalid)?,
            _ => Timestamp::now().to_zoned_datetime(zone),
        });
        for (name, value) in &self.params {
            parameters.define(name, value)?;
        }
        Ok(parameters)
    }
}

fn default_zone() -> Result<TimeZone> {
    let project = std::env::current_dir().ok().and_then(|folder| find_project(&folder));
    Ok(project.map_or(Ok(None), |file| project_zone(&file))?.unwrap_or_else(TimeZone::system))
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| Error::invalid("expected NAME=VALUE"))?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

#[derive(Args)]
pub struct Param {
    /// Text with date parameters, in single quotes: '${yyyy-mm-dd}' or 'ds=$[yyyymmdd-7]'
    expression: String,
    #[command(flatten)]
    dates: DateOptions,
}

impl Param {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if !self.expression.contains('$') {
            return Err(Error::invalid(format!("{:?} holds no date parameter", self.expression))
                .with_fix("put it in single quotes, so that the shell leaves it alone: '${yyyymmdd}'"));
        }
        let parameters = self.dates.bind(context)?;
        let value = parameters.expand(&self.expression)?;
        let warnings = parameters.warnings(&self.expression);
        for warning in &warnings {
            context.console.note(format_args!("warning: {warning}"));
        }
        let result = json!({
            "value": value,
            "scheduled": parameters.scheduled().to_string(),
            "bizdate": parameters.bizdate(),
            "warnings": warnings,
        });
        context.console.result(&result, || &value);
        Ok(ExitCode::SUCCESS)
    }
}
