//! The commands that change the history. Each becomes a [`Request`], as the web pages' forms do.

use std::process::ExitCode;

use clap::Args;
use jiff::civil::Date;
use karez_core::Result;
use karez_scheduler::time::parse_date;
use karez_scheduler::{Request, Selector, Verb};

use super::ProjectOptions;
use super::dates::assignment;
use super::drive::{Manner, submit};
use crate::context::Context;

const NAMES_HELP: &str = "WORKFLOW, WORKFLOW.TASK or WORKFLOW.TASK.TABLE";

#[derive(Args)]
pub struct When {
    /// The business date, which is the day before the scheduled time
    #[arg(long, value_name = "DATE", value_parser = parse_date, conflicts_with = "at")]
    pub bizdate: Option<Date>,
    /// The scheduled time, for one run of a workflow that runs several times a day
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
}

#[derive(Args)]
struct Common {
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

impl Common {
    fn submit(self, context: &Context, request: Request, manner: Manner) -> Result<ExitCode> {
        submit(context, &self.project, &Request { dry_run: self.dry_run, ..request }, manner)
    }
}

#[derive(Args)]
struct Launch {
    /// Also run all that waits for these tasks
    #[arg(long)]
    downstream: bool,
    /// Leave out instances that have succeeded
    #[arg(long)]
    failed: bool,
    /// Leave out export tasks
    #[arg(long)]
    skip_exports: bool,
    /// Start even where an upstream instance outside this request has not succeeded
    #[arg(long)]
    ignore_upstream: bool,
    /// Let a sync without a date filter file the source's current rows under a past date
    #[arg(long)]
    from_current_source: bool,
    /// Let a task that appends, or uses INSERT INTO, add its rows a second time
    #[arg(long)]
    add_again: bool,
    /// Give ${NAME} another value
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    /// Leave the work to karez serve, and return at once
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    common: Common,
}

impl Launch {
    fn submit(self, context: &Context, request: Request) -> Result<ExitCode> {
        let Self { downstream, failed, skip_exports, ignore_upstream, from_current_source, add_again, .. } = self;
        let params = self.params.into_iter().collect();
        let request = Request {
            downstream,
            failed,
            skip_exports,
            ignore_upstream,
            from_current_source,
            add_again,
            params,
            ..request
        };
        self.common.submit(context, request, if self.detach { Manner::Detach } else { Manner::Wait })
    }
}

#[derive(Args)]
pub struct Run {
    #[arg(required = true, value_name = "NAME", help = NAMES_HELP)]
    names: Vec<Selector>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    launch: Launch,
}

impl Run {
    pub fn run(self, context: &Context, action: Verb) -> Result<ExitCode> {
        let When { bizdate, at } = self.when;
        self.launch.submit(context, Request { action, names: self.names, bizdate, at, ..Request::default() })
    }
}

#[derive(Args)]
pub struct Backfill {
    #[arg(required_unless_present = "existing", value_name = "NAME", help = NAMES_HELP)]
    names: Vec<Selector>,
    /// The first business date
    #[arg(long, value_name = "DATE", value_parser = parse_date, required_unless_present = "existing")]
    from: Option<Date>,
    /// The last business date
    #[arg(long, value_name = "DATE", value_parser = parse_date, required_unless_present = "existing")]
    to: Option<Date>,
    /// How many dates run at once [default: 1]
    #[arg(long, value_name = "N")]
    parallel: Option<usize>,
    /// Start with the latest date
    #[arg(long)]
    descending: bool,
    /// Run every date again, where the same command would go on with what it left unfinished
    #[arg(long)]
    restart: bool,
    /// Let a backfill start nothing more
    #[arg(long, value_name = "NUMBER", group = "existing")]
    pause: Option<i64>,
    /// Go on with a backfill that is paused, was cut off or had failures
    #[arg(long, value_name = "NUMBER", group = "existing")]
    resume: Option<i64>,
    /// End a backfill; what it has not started stays as it was
    #[arg(long, value_name = "NUMBER", group = "existing")]
    cancel: Option<i64>,
    #[command(flatten)]
    launch: Launch,
}

impl Backfill {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { names, from, to, parallel, descending, restart, .. } = self;
        let existing = [(Verb::Pause, self.pause), (Verb::Resume, self.resume), (Verb::Cancel, self.cancel)];
        let (action, batch) = existing.into_iter().find(|(_, batch)| batch.is_some()).unwrap_or((Verb::Backfill, None));
        self.launch.submit(
            context,
            Request { action, batch, names, from, to, parallel, descending, restart, ..Request::default() },
        )
    }
}

#[derive(Args)]
pub struct Kill {
    #[arg(required = true, value_name = "NAME", help = NAMES_HELP)]
    names: Vec<Selector>,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    common: Common,
}

impl Kill {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let When { bizdate, at } = self.when;
        self.common.submit(
            context,
            Request { action: Verb::Kill, names: self.names, bizdate, at, ..Request::default() },
            Manner::Wait,
        )
    }
}

#[derive(Args)]
pub struct MarkSuccess {
    #[arg(required = true, value_name = "NAME", help = NAMES_HELP)]
    names: Vec<Selector>,
    /// Why; it is shown with the instance
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    when: When,
    #[command(flatten)]
    common: Common,
}

impl MarkSuccess {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (When { bizdate, at }, reason) = (self.when, Some(self.reason));
        let request =
            Request { action: Verb::MarkSuccess, names: self.names, bizdate, at, reason, ..Request::default() };
        self.common.submit(context, request, Manner::Wait)
    }
}

#[derive(Args)]
pub struct Unfreeze {
    #[arg(required = true, value_name = "NAME", help = NAMES_HELP)]
    names: Vec<Selector>,
    /// Only this business date [default: every date]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    bizdate: Option<Date>,
    #[command(flatten)]
    common: Common,
}

impl Unfreeze {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        self.submit(context, Request { action: Verb::Unfreeze, ..Request::default() })
    }

    fn submit(self, context: &Context, request: Request) -> Result<ExitCode> {
        self.common.submit(context, Request { names: self.names, bizdate: self.bizdate, ..request }, Manner::Wait)
    }
}

#[derive(Args)]
pub struct Freeze {
    /// Why; it is shown with whatever the freeze holds back
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
    /// When it ends by itself: a time, or a duration such as 2h
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Skip the instances instead, so that what waits for them goes on
    #[arg(long)]
    skip: bool,
    #[command(flatten)]
    scope: Unfreeze,
}

impl Freeze {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { reason, until, skip, scope } = self;
        scope.submit(context, Request { action: Verb::Freeze, reason: Some(reason), until, skip, ..Request::default() })
    }
}
