//! Requests from forms and from the API, and the records that they leave.

use std::collections::BTreeSet;

use jiff::ToSpan;
use karez_core::{Error, Result};
use karez_scheduler::{Caller, Moment, Request, Verb, operate, report};
use serde_json::json;

use crate::web::Visit;
use crate::web::call::{Call, Reply};

const SHOWN_IN_PREVIEW: usize = 200;

fn from_form(call: &Call) -> Result<Request> {
    let text = |name| call.text(name).map(str::to_owned);
    Ok(Request {
        action: serde_json::from_value(json!(call.text("action").unwrap_or("backfill")))?,
        names: call.all("names").filter(|name| !name.is_empty()).map(|name| name.to_owned().into()).collect(),
        bizdate: call.date("bizdate")?,
        at: text("at"),
        from: call.date("from")?,
        to: call.date("to")?,
        downstream: call.flag("downstream"),
        failed: call.flag("failed"),
        skip_exports: call.flag("skip_exports"),
        ignore_upstream: call.flag("ignore_upstream"),
        from_current_source: call.flag("from_current_source"),
        add_again: call.flag("add_again"),
        parallel: call.number("parallel")?,
        descending: call.flag("descending"),
        restart: call.flag("restart"),
        params: Default::default(),
        reason: text("reason"),
        until: text("until"),
        skip: call.flag("skip"),
        batch: call.number("batch")?,
        dry_run: !call.is_post,
    })
}

/// A page's GET is the preview, and its POST the deed.
pub fn act(visit: &Visit) -> Result<Reply> {
    let ((project, history), call) = (visit.open()?, visit.call);
    let caller = Caller { actor: visit.actor(), driver: None, now: Moment::now() };
    if call.is_api() {
        let body =
            call.json.clone().filter(|_| call.is_post).ok_or_else(|| Error::invalid("POST the request as JSON"))?;
        return Ok(Reply::Data(json!(operate(project, &history, &serde_json::from_value(body)?, caller)?)));
    }
    let mut request = from_form(call)?;
    if request.action == Verb::Backfill && request.dry_run {
        let yesterday = caller.now.zoned(&project.zone).date().saturating_sub(1.day());
        request.to = request.to.or(Some(yesterday));
        request.from = request.from.or(request.to.map(|to| to.saturating_sub(6.days())));
    }
    let needs_name = request.names.is_empty() && request.batch.is_none();
    let needs_reason = request.reason.is_none() && matches!(request.action, Verb::Freeze | Verb::MarkSuccess);
    let outcome = (call.is_post || !(needs_name || needs_reason)).then(|| operate(project, &history, &request, caller));
    let (mut plan, error) = outcome.map_or((None, None), |outcome| (outcome.clone().ok(), outcome.err()));
    if call.is_post && plan.is_some() {
        let back = call.number::<i64>("back")?.map(|instance| format!("/ui/instances/{instance}"));
        let is_backfill = request.batch.is_some() || request.action == Verb::Backfill;
        return Ok(Reply::Redirect(if is_backfill {
            "/ui/backfills".to_owned()
        } else {
            back.unwrap_or_else(|| "/".to_owned())
        }));
    }
    let instances = plan.iter().flat_map(|plan| &plan.instances);
    let (count, dates) =
        (instances.clone().count(), instances.map(|instance| instance.bizdate).collect::<BTreeSet<_>>().len());
    plan.iter_mut().for_each(|plan| plan.instances.truncate(SHOWN_IN_PREVIEW));
    let names =
        project.workflows.iter().map(|workflow| &workflow.name).chain(project.tasks.iter().map(|task| &task.name));
    Ok(Reply::Data(json!({
        "request": request,
        "plan": plan,
        "error": error,
        "count": count,
        "dates": dates,
        "choices": names.collect::<BTreeSet<_>>(),
    })))
}

pub fn backfills(visit: &Visit) -> Result<Reply> {
    Ok(Reply::Data(json!({ "backfills": report::backfills(&visit.open()?.1, 30)? })))
}

pub fn audit(visit: &Visit) -> Result<Reply> {
    Ok(Reply::Data(json!({ "entries": visit.open()?.1.audit(visit.call.number("count")?.unwrap_or(200))? })))
}
