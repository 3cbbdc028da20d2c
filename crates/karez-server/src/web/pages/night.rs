//! The overview, the grid and single instances.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use jiff::ToSpan;
use jiff::civil::Date;
use karez_core::{Error, Result};
use karez_scheduler::report::{self, Counts, GridRow};
use karez_scheduler::{History, Moment, State};
use serde_json::json;

use super::drawings::neighbourhood;
use crate::web::Visit;
use crate::web::call::Reply;

const TEXT: &str = "text/plain; charset=utf-8";
const MOST_DAYS: usize = 92;
const ROWS_ON_A_PAGE: usize = 1000;
const LOG_ON_A_PAGE: u64 = 200_000;

pub fn status(visit: &Visit) -> Result<Reply> {
    let (project, history) = visit.open()?;
    let status = report::status(project, &history, Moment::now())?;
    let mut counts = Counts::new();
    status
        .workflows
        .iter()
        .flat_map(|workflow| &workflow.counts)
        .for_each(|(state, count)| *counts.entry(*state).or_default() += count);
    let mut increments = Vec::new();
    for task in &project.tasks {
        if task
            .sync()
            .is_some_and(|sync| sync.cursor.is_some() || sync.overrides.values().any(|table| table.cursor.is_some()))
        {
            let read = report::last_success(&history, &task.name)?.iter().filter_map(|instance| instance.started).min();
            increments.push(json!({ "task": task.name, "last_read": read }));
        }
    }
    let disk = rustix::fs::statvfs(visit.site.web.sessions.warehouse().root()).ok();
    let mut data = json!(status);
    data["counts"] = json!(counts);
    data["increments"] = json!(increments);
    data["disk"] = json!(
        disk.map(|disk| json!({ "free": disk.f_bavail * disk.f_frsize, "total": disk.f_blocks * disk.f_frsize }))
    );
    Ok(Reply::Data(data))
}

pub fn metrics(visit: &Visit) -> Result<Reply> {
    let (project, history) = visit.open()?;
    Ok(Reply::Body(
        "text/plain; version=0.0.4; charset=utf-8",
        report::metrics(project, &history, Moment::now())?.into(),
    ))
}

pub fn grid(visit: &Visit) -> Result<Reply> {
    let ((project, history), call) = (visit.open()?, visit.call);
    let days = call.number("days")?.unwrap_or(30);
    if !(1..=MOST_DAYS).contains(&days) {
        return Err(Error::invalid(format!("the grid shows 1 to {MOST_DAYS} days")));
    }
    let latest =
        project.workflows.iter().map(|workflow| workflow.calendar.bizdate(Moment::now())).max().unwrap_or_default();
    let last = call.date("to")?.unwrap_or(latest);
    let dates: Vec<Date> = last.series((-1).day()).take(days).collect();
    let mut rows = report::grid(&history, &dates)?;
    let shown: HashSet<String> = rows.iter().map(|row| row.task.clone()).collect();
    let idle = project.tasks.iter().filter(|task| !shown.contains(&task.name));
    rows.extend(idle.map(|task| GridRow { task: task.name.clone(), part: String::new(), cells: vec![None; days] }));
    let words = call.text("name").unwrap_or_default().to_lowercase();
    rows.retain(|row| {
        let has = |state: &str| row.cells.iter().flatten().any(|cell| cell.state.name() == state);
        format!("{}.{}", row.task, row.part).to_lowercase().contains(&words) && call.text("state").is_none_or(has)
    });
    rows.sort_by_key(|row| project.task(&row.task).map_or((usize::MAX, 0), |task| (task.workflow, task.rank)));
    let (total, skip) = (rows.len(), call.number::<usize>("skip")?.unwrap_or(0));
    let rows: Vec<GridRow> = rows.into_iter().skip(skip).take(ROWS_ON_A_PAGE).collect();
    let weekends: Vec<bool> = dates.iter().map(|date| date.weekday().to_monday_one_offset() > 5).collect();
    let more = Some(skip.saturating_add(ROWS_ON_A_PAGE)).filter(|&next| next < total);
    let states = State::ALL.map(State::name);
    Ok(Reply::Data(
        json!({ "dates": dates, "weekends": weekends, "rows": rows, "total": total, "next_skip": more, "states": states }),
    ))
}

pub fn instance(visit: &Visit) -> Result<Reply> {
    let (project, history) = visit.open()?;
    let instance = history.instance(visit.id()?)?;
    let attempts = history.attempts(instance.id)?;
    let chosen = visit.call.number::<i64>("attempt")?;
    let shown = attempts.iter().rfind(|attempt| chosen.is_none_or(|id| id == attempt.id));
    let task = project.task(&instance.task);
    let job = match shown {
        Some(attempt) => attempt.job.clone(),
        None => task.and_then(|task| karez_scheduler::Job::render(project, task, &instance, &Default::default()).ok()),
    };
    let name = instance.name().into();
    let mut same_date =
        karez_scheduler::find_instances(project, &history, &name, Some(instance.bizdate), None).unwrap_or_default();
    same_date.retain(|other| other.part == instance.part);
    same_date.drain(..same_date.len().saturating_sub(300));
    let mut earlier = history.earlier(&instance.task, &instance.part, instance.scheduled, 13)?;
    earlier.reverse();
    let path = report::blocking_path(project, &history, instance.clone())?;
    Ok(Reply::Data(json!({
        "instance": instance,
        "name": instance.name(),
        "description": task.and_then(|task| task.description.as_ref()),
        "tables": task.map(|task| task.targets(&instance.part)),
        "usual": report::usual(&history, &instance)?,
        "attempts": attempts,
        "attempt": shown.map(|attempt| attempt.id),
        "log": shown.map(|attempt| log_tail(&history, attempt.id)),
        "rendered": job.as_ref().map(|job| job.action.to_string()),
        "params": job.as_ref().map(|job| &job.params),
        "graph": neighbourhood(project, &history, &path)?,
        "path": path,
        "earlier": earlier,
        "same_date": same_date,
    })))
}

fn log_tail(history: &History, attempt: i64) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(history.home.log(attempt)).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_ON_A_PAGE)))?;
        file.take(LOG_ON_A_PAGE).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

pub fn log(visit: &Visit) -> Result<Reply> {
    let (_, history) = visit.open()?;
    let mut file = File::open(history.home.log(history.attempt(visit.id()?)?.id))?;
    file.seek(SeekFrom::Start(visit.call.number::<u32>("offset")?.unwrap_or(0).into()))?;
    let stream = tokio_util::io::ReaderStream::new(tokio::fs::File::from_std(file));
    Ok(Reply::Body(TEXT, axum::body::Body::from_stream(stream)))
}

pub fn workflows(visit: &Visit) -> Result<Reply> {
    let (project, history) = visit.open()?;
    let workflows = project.workflows.iter().enumerate().map(|(position, workflow)| {
        let tasks = project.tasks.iter().filter(|task| task.workflow == position).map(|task| {
            let mut after: Vec<&str> = task.upstream.iter().map(|edge| project.tasks[edge.task].name.as_str()).collect();
            after.sort_unstable();
            after.dedup();
            json!({ "name": task.name, "kind": task.action.kind(), "description": task.description, "after": after, "after_previous": task.after_previous })
        });
        json!({
            "name": workflow.name,
            "description": workflow.description,
            "schedule": workflow.calendar.schedule(),
            "next": workflow.calendar.next(Moment::now()),
            "tasks": tasks.collect::<Vec<_>>(),
        })
    });
    let mut freezes = history.freezes()?;
    freezes.retain(|freeze| freeze.until.is_none_or(|until| until > Moment::now()));
    Ok(Reply::Data(
        json!({ "version": project.version, "workflows": workflows.collect::<Vec<_>>(), "freezes": freezes }),
    ))
}
