//! The SQL page. Viewers may only read.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use jiff::tz::TimeZone;
use karez_core::{Cancel, Error, Result, type_name};
use karez_scheduler::config::SqlDialect;
use karez_scheduler::{AuditEntry, Moment, Parameters};
use karez_sql::{Confinement, Dialect, Session, Settings, Style, spell};
use serde_json::{Value, json};

use crate::web::Visit;
use crate::web::call::Reply;
use crate::web::gate::denied;
use crate::web::logins::{locked, random_token};

const MOST_ROWS: usize = 10_000;
const MOST_QUERIES: usize = 4;
const MEMORY: usize = 512 << 20;
const TIME_LIMIT: Duration = Duration::from_mins(10);
const LONGEST_VALUE: usize = 2000;
const MOST_TEXT: usize = 16 << 20;

pub fn zone(visit: &Visit) -> TimeZone {
    visit.project.as_ref().map_or_else(TimeZone::system, |project| project.zone.clone())
}

/// The first rows as text, and whether there were more.
pub fn sheet(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    limit: usize,
    zone: &TimeZone,
) -> Result<Value> {
    let (mut rows, mut more, mut bytes, mut cut) = (Vec::new(), false, 0, false);
    'batches: for batch in batches {
        let batch = batch?;
        let shown = batch.slice(0, batch.num_rows().min(limit - rows.len()));
        let columns =
            shown.columns().iter().map(|column| spell(column, Style::Hive, zone)).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            more = rows.len() == limit || bytes > MOST_TEXT;
            if more {
                break 'batches;
            }
            let values = columns.iter().map(|column| {
                let text = column.is_valid(row).then(|| column.value(row))?;
                let end = text.char_indices().nth(LONGEST_VALUE).map(|(end, _)| end);
                (bytes, cut) = (bytes + end.unwrap_or(text.len()) + 8, cut || end.is_some());
                Some(end.map_or_else(|| text.to_owned(), |end| format!("{}…", &text[..end])))
            });
            rows.push(values.collect::<Vec<_>>());
        }
    }
    let columns = schema.fields().iter().map(|field| json!({ "name": field.name(), "type": type_name(field.data_type()), "numeric": field.data_type().is_numeric() }));
    Ok(json!({ "columns": columns.collect::<Vec<_>>(), "rows": rows, "more": more, "values_cut": cut }))
}

pub fn run(visit: &Visit) -> Result<Reply> {
    let Some(text) = visit.call.text("sql").filter(|_| visit.call.is_post) else {
        return if visit.call.is_api() {
            Err(Error::invalid("POST {\"sql\": TEXT}"))
        } else {
            Ok(Reply::Data(json!({})))
        };
    };
    let key = (visit.actor().to_owned(), visit.call.text("id").map_or_else(random_token, str::to_owned));
    let cancel = Cancel::default();
    {
        let mut queries = locked(&visit.site.queries);
        if queries.len() >= MOST_QUERIES || queries.contains_key(&key) {
            return Err(Error::conflict(format!("{MOST_QUERIES} queries are running already, or one with this id")));
        }
        queries.insert(key.clone(), cancel.clone());
    }
    let (working, done) = mpsc::channel::<()>();
    let (site, watched) = (visit.site, cancel.clone());
    let outcome = std::thread::scope(|scope| {
        scope.spawn(move || {
            let _ = done.recv_timeout(TIME_LIMIT);
            watched.cancel();
            let _ = done.recv();
            locked(&site.queries).remove(&key);
        });
        let _working = working;
        execute(visit, text, cancel)
    });
    match outcome {
        Err(error) if !visit.call.is_api() => Ok(Reply::Data(json!({ "error": error }))),
        outcome => outcome.map(Reply::Data),
    }
}

fn execute(visit: &Visit, text: &str, cancel: Cancel) -> Result<Value> {
    let limit = visit.call.number("limit")?.unwrap_or(100);
    if !(1..=MOST_ROWS).contains(&limit) {
        return Err(Error::invalid(format!("the row limit is 1 to {MOST_ROWS}")));
    }
    let (began, zone) = (Instant::now(), zone(visit));
    let is_maxcompute =
        visit.project.as_ref().is_some_and(|project| project.sql_dialect == Some(SqlDialect::Maxcompute));
    let dialect = if is_maxcompute { Dialect::MaxCompute } else { Dialect::Hive };
    let settings = Settings { dialect, zone: zone.clone(), memory_limit: MEMORY, ..Settings::default() };
    let mut session = Session::new(
        visit.site.web.sessions.warehouse().clone().with_label(visit.actor().to_owned()),
        settings,
        cancel,
    );
    let parameters = Parameters::new(Moment::now().zoned(&zone));
    let script = session.parse(text, Some(&|name| parameters.expand(&format!("${{{name}}}"))))?;
    if script.statements().iter().any(|statement| !statement.is_read_only()) {
        if !visit.is_operator() {
            return Err(denied("Only an operator may change the warehouse."));
        }
        let command = format!("karez sql -e {}", shlex::try_quote(text).map_err(Error::invalid)?);
        visit.open()?.1.record(&AuditEntry {
            at: Moment::now(),
            actor: visit.actor().to_owned(),
            command,
            instances: 0,
        })?;
    }
    session.confine(Confinement { roots: visit.site.web.roots.clone(), access: Arc::new(|_, _| Ok(())) });
    let (mut result, mut written, mut notices) = (Value::Null, Vec::new(), Vec::new());
    for statement in script.statements() {
        let outcome = session.execute(statement)?;
        if let Some(rows) = outcome.rows {
            result = sheet(&Arc::clone(rows.schema()), rows, limit, &session.settings.zone)?;
        }
        written.extend(outcome.written);
        notices.extend(outcome.notices);
    }
    Ok(json!({ "result": result, "written": written, "notices": notices, "millis": began.elapsed().as_millis() }))
}

pub fn cancel(visit: &Visit) -> Result<Reply> {
    let found = locked(&visit.site.queries).get(&(visit.actor().to_owned(), visit.subject.clone())).map(Cancel::cancel);
    Ok(Reply::Body("application/json", json!({ "cancelled": found.is_some() }).to_string().into()))
}
