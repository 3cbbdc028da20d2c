//! Submits a request from the command line and, if it starts work, runs that work to its end.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use karez_core::Result;
use karez_scheduler::report::{progress, show_counts};
use karez_scheduler::{
    BatchKind, Caller, Engine, Instance, Moment, Phase, Plan, Project, Request, Role, State, Tick, Verb, operate,
};
use karez_transfer::counted;
use serde_json::json;

use super::ProjectOptions;
use super::courier::Courier;
use super::processes::Processes;
use crate::console::{Console, columns};
use crate::context::Context;

pub const TICK: Duration = Duration::from_millis(200);
const STOP_GRACE: Duration = Duration::from_secs(10);
const MOST_LINES: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Wait,
    Detach,
}

pub fn submit(context: &Context, options: &ProjectOptions, request: &Request, manner: Manner) -> Result<ExitCode> {
    let (mut engine, mut processes) = options.observe(context)?;
    let user = ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let actor = user.unwrap_or_else(|| format!("user {}", rustix::process::getuid().as_raw()));
    context.cancel();
    let caller = Caller { actor: &actor, driver: (manner == Manner::Wait).then(|| engine.name()), now: Moment::now() };
    let plan = operate(&engine.project, &engine.history, request, caller)?;
    plan.notes.iter().for_each(|note| context.console.note(format_args!("note: {note}")));
    let courier = Courier::start(context.console, &engine);
    let status = match plan.batch.filter(|_| manner == Manner::Wait) {
        Some(batch) => {
            engine.role = Role::Batch(batch);
            drive(context, &mut engine, &mut processes, batch, &actor)?;
            conclude(context, &engine, &plan, batch)
        }
        None => {
            while !request.dry_run && is_stopping(&engine)? && matches!(request.action, Verb::Kill | Verb::Cancel) {
                context.cancel().check()?;
                engine.tick(Moment::now(), &mut processes)?;
                processes.wait(TICK / 4);
            }
            let starts =
                !request.dry_run && !matches!(request.action, Verb::Kill | Verb::Freeze | Verb::Pause | Verb::Cancel);
            if starts
                && !engine.has_server()?
                && (plan.batch.is_some() || !engine.history.in_phase(Phase::Live)?.is_empty())
            {
                context
                    .console
                    .note("note: no scheduler is running, so what waits will start only with karez serve or karez run");
            }
            context.console.result(&plan, || describe(&engine.project, request, &plan));
            Ok(ExitCode::SUCCESS)
        }
    };
    courier.finish();
    status
}

fn is_stopping(engine: &Engine) -> Result<bool> {
    let running = engine.history.in_phase(Phase::Running)?;
    Ok(running.iter().any(|instance| instance.running.as_ref().is_some_and(|running| running.stop.is_some())))
}

fn describe(project: &Project, request: &Request, plan: &Plan) -> String {
    let dates: BTreeSet<_> = plan.instances.iter().map(|instance| instance.bizdate).collect();
    let size = format!(
        "{} on {}",
        counted(plan.instances.len() as u64, "instance"),
        counted(dates.len() as u64, "business date")
    );
    if !request.dry_run {
        let names = request.names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        return match (request.action, plan.batch.or(request.batch).unwrap_or_default()) {
            (Verb::Kill, _) => format!("Killed {size}."),
            (Verb::MarkSuccess, _) => format!("Marked {size} as succeeded."),
            (Verb::Freeze, _) => format!("Froze {names}. End it with karez unfreeze."),
            (Verb::Unfreeze, _) => format!("Unfroze {names}."),
            (Verb::Pause, batch) => format!("Paused. Go on with karez backfill --resume {batch}."),
            (Verb::Cancel, batch) => format!("Cancelled backfill {batch}."),
            (_, batch) => format!("Left {size} to the scheduler, as number {batch}."),
        };
    }
    let rows = plan.instances.iter().map(|instance| {
        let zone = project.zone_of(karez_scheduler::Selector::from(instance.name.clone()).head());
        let was = instance.was.map_or("new", State::name).to_owned();
        [
            instance.bizdate.to_string(),
            instance.scheduled.show(zone),
            instance.name.clone(),
            was,
            instance.writes.clone(),
        ]
    });
    format!(
        "{}\n{size}. Nothing was changed.",
        columns(["BUSINESS DATE", "SCHEDULED", "INSTANCE", "NOW", "WRITES"], rows)
    )
}

pub fn narrate(console: Console, project: &Project, tick: &Tick) {
    for instance in tick.changed.iter().chain(&tick.held) {
        let zone = project.zone_of(&instance.task);
        let (time, name, date) = (Moment::now().zoned(zone), instance.name(), instance.bizdate);
        let news = match (instance.state, instance.describe(zone)) {
            (State::Running, _) => "started".to_owned(),
            (state, detail) if detail.is_empty() => state.name().to_owned(),
            (state, detail) => format!("{}: {detail}", state.name()),
        };
        console.note(format_args!("{} {name} for {date} {news}", time.strftime("%H:%M:%S")));
    }
}

/// Ctrl-C pauses a backfill, and cancels anything else.
fn drive(context: &Context, engine: &mut Engine, processes: &mut Processes, batch: i64, actor: &str) -> Result<()> {
    let mut interrupted: Option<Instant> = None;
    loop {
        if context.cancel().is_cancelled() && interrupted.is_none() {
            interrupted = Some(Instant::now());
            let action =
                if engine.history.batch(batch)?.kind == BatchKind::Backfill { Verb::Pause } else { Verb::Cancel };
            let request = Request { action, batch: Some(batch), ..Request::default() };
            operate(&engine.project, &engine.history, &request, Caller { actor, driver: None, now: Moment::now() })?;
        }
        if let Some(since) = interrupted {
            processes.stop_all(since.elapsed() > STOP_GRACE);
        }
        let tick = engine.tick(Moment::now(), processes)?;
        narrate(context.console, &engine.project, &tick);
        match (tick.again, tick.busy) {
            (true, _) => {}
            (false, true) => processes.wait(TICK),
            (false, false) => return Ok(()),
        }
    }
}

fn conclude(context: &Context, engine: &Engine, plan: &Plan, batch: i64) -> Result<ExitCode> {
    let instances = engine.history.in_batch(batch)?;
    let progress = progress(&engine.history, engine.history.batch(batch)?)?;
    let mut unfinished: Vec<&Instance> = instances.iter().filter(|instance| !instance.is_satisfied()).collect();
    unfinished.sort_by_key(|instance| instance.state);
    let taken_away = plan.instances.len().saturating_sub(instances.len());
    let succeeded = unfinished.is_empty() && taken_away == 0;
    let text = || {
        let mut lines = Vec::new();
        for instance in unfinished.iter().take(MOST_LINES) {
            let detail = instance.error.as_ref().filter(|_| instance.state == State::Failed).map(ToString::to_string);
            let detail = detail.unwrap_or_else(|| instance.describe(engine.project.zone_of(&instance.task)));
            lines.push(format!("{} for {} {}: {detail}", instance.name(), instance.bizdate, instance.state.name()));
        }
        lines.extend((unfinished.len() > MOST_LINES).then(|| format!("and {} more", unfinished.len() - MOST_LINES)));
        lines.extend(
            (taken_away > 0)
                .then(|| format!("{} left this request before they ran", counted(taken_away as u64, "instance"))),
        );
        let counts =
            if progress.counts.is_empty() { "nothing to do".to_owned() } else { show_counts(&progress.counts) };
        lines.push(format!("{} {batch}: {counts}", progress.batch.kind.name()));
        let resumable = !succeeded && progress.batch.kind == BatchKind::Backfill && !progress.batch.cancelled;
        lines.extend(
            resumable.then(|| format!("Go on with the same command, or with karez backfill --resume {batch}.")),
        );
        lines.join("\n")
    };
    let result = json!({ "batch": batch, "succeeded": succeeded, "counts": progress.counts, "instances": instances, "notes": plan.notes });
    context.console.result(&result, text);
    Ok(match (succeeded, context.cancel().is_cancelled()) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => crate::console::CANCELLED_STATUS.into(),
        (false, false) => ExitCode::FAILURE,
    })
}
