//! Templates, and the words and formats that they use. Every value is escaped, and none is ever marked safe.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use jiff::tz::TimeZone;
use karez_core::{Error, Result};
use karez_scheduler::time::show_duration;
use karez_scheduler::{Instance, Moment, Project};
use minijinja::value::{Rest, Serde};
use minijinja::{Environment, Value, context};

use super::call::{encode, respond};
use super::{Site, Visit};

macro_rules! embed {
    ($($name:literal)*) => { [$((concat!($name, ".html"), include_str!(concat!("templates/", $name, ".html")))),*] };
}

/// English, a tab and Chinese on each line.
static CHINESE: LazyLock<HashMap<&str, &str>> =
    LazyLock::new(|| include_str!("zh.tsv").lines().filter_map(|line| line.split_once('\t')).collect());

pub fn templates() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    let sources = embed!(
        "layout" "parts" "error" "login" "status" "grid" "instance" "graph" "timeline" "workflows" "backfills" "actions"
        "audit" "tables" "table" "sessions" "sql" "sync"
    );
    for (name, source) in sources {
        environment.add_template(name, source).map_err(Error::internal)?;
    }
    environment.add_filter("number", |count: Option<u64>| count.map_or_else(|| "–".to_owned(), grouped));
    environment.add_filter("short", short);
    environment.add_filter("size", size);
    environment.add_filter("millis", |millis: u64| show_duration(Duration::from_millis(millis)));
    environment.add_filter("path", |text: &str| encode(text));
    environment
        .add_function("between", |Serde(from): Serde<Moment>, Serde(to): Serde<Moment>| show_duration(to.since(from)));
    Ok(environment)
}

fn grouped(count: u64) -> String {
    let digits = count.to_string().into_bytes();
    digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

fn scaled(value: u64, units: [&str; 5]) -> String {
    let power = value.checked_ilog(1000).unwrap_or(0).min(4);
    let value = value as f64 / 1000_f64.powi(power.cast_signed());
    format!("{value:.*}{}", usize::from(power > 0 && value < 100.0), units[power as usize])
}

fn short(count: Option<u64>) -> String {
    count.map_or_else(|| "–".to_owned(), |count| scaled(count, ["", "k", "M", "G", "T"]))
}

fn size(bytes: u64) -> String {
    scaled(bytes, [" B", " kB", " MB", " GB", " TB"])
}

/// `{0}` and `{1}` stand for the values.
fn translate(chinese: bool, text: &str, values: &[Value]) -> String {
    let text = CHINESE.get(text).filter(|_| chinese).unwrap_or(&text);
    let mut pieces = text.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| {
        let filled = piece
            .split_once('}')
            .and_then(|(place, rest)| Some(format!("{}{rest}", values.get(place.parse::<usize>().ok()?)?)));
        done + &filled.unwrap_or_else(|| format!("{{{piece}"))
    })
}

fn zone(project: Option<&Project>, name: Option<&str>) -> TimeZone {
    let of_workflow = |project: &Project| {
        let workflow = project
            .workflows
            .iter()
            .find(|workflow| Some(workflow.name.as_str()) == name.and_then(|name| name.split('.').next()));
        workflow.map_or(&project.zone, |workflow| &workflow.calendar.zone).clone()
    };
    project.map_or_else(TimeZone::system, of_workflow)
}

/// The query that names an instance in a request.
fn target(project: Option<&Project>, instance: &Instance) -> String {
    let sub_daily = project.is_some_and(|project| {
        project.task(&instance.task).is_some_and(|task| project.calendar_of(task).is_sub_daily())
    });
    let time =
        instance.scheduled.zoned(&zone(project, Some(&instance.task))).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string();
    let when = if sub_daily { format!("at={}", encode(&time)) } else { format!("bizdate={}", instance.bizdate) };
    format!("names={}&{when}", encode(&instance.name()))
}

impl Site {
    pub(super) fn page(
        &self,
        visit: &Visit,
        status: StatusCode,
        template: &str,
        data: serde_json::Value,
    ) -> Result<Response> {
        let call = visit.call;
        let chinese =
            call.cookie("karez_language").or(call.header("accept-language")).is_some_and(|tag| tag.starts_with("zh"));
        let formatter = |format: &'static str| {
            let project: Option<Arc<Project>> = visit.project.clone();
            Value::from_function(move |Serde(at): Serde<Option<Moment>>, name: Option<&str>| {
                at.map_or_else(
                    || "–".to_owned(),
                    |at| at.zoned(&zone(project.as_deref(), name)).strftime(format).to_string(),
                )
            })
        };
        let project = visit.project.clone();
        let values = context! {
            data => Serde(&data),
            form => Serde(call.form()),
            user => Serde(&visit.user),
            operator => visit.is_operator(),
            token => visit.form_token.as_str(),
            section => visit.section,
            now => Serde(Moment::now()),
            language => if chinese { "zh-CN" } else { "en" },
            theme => call.cookie("karez_theme").filter(|theme| matches!(*theme, "light" | "dark")).unwrap_or("auto"),
            t => Value::from_function(move |text: &str, values: Rest<Value>| translate(chinese, text, &values)),
            time => formatter("%Y-%m-%d %H:%M:%S %Z"),
            brief => formatter("%m-%d %H:%M"),
            clock => formatter("%H:%M:%S"),
            target => Value::from_function(move |Serde(instance): Serde<Instance>| target(project.as_deref(), &instance)),
        };
        let html = self.templates.get_template(template).and_then(|template| template.render(values));
        Ok(respond(status, "text/html; charset=utf-8", html.map_err(Error::internal)?))
    }
}
