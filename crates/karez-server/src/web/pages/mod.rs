//! The routes, and who may use each.

mod actions;
mod drawings;
mod insert;
mod night;
mod query;
mod sync;
mod tables;

use karez_core::Result;

use super::call::Reply;
use super::{Role, Visit};

pub struct Route {
    pub role: Role,
    pub template: &'static str,
    pub handler: fn(&Visit) -> Result<Reply>,
}

pub fn route(section: &str, has_subject: bool, is_post: bool) -> Option<Route> {
    let viewer = |template, handler| Some(Route { role: Role::Viewer, template, handler });
    let operator = |template, handler| Some(Route { role: Role::Operator, template, handler });
    match (section, has_subject, is_post) {
        ("status", false, false) => viewer("status.html", night::status),
        ("metrics", false, false) => viewer("", night::metrics),
        ("grid", false, false) => viewer("grid.html", night::grid),
        ("instances", true, false) => viewer("instance.html", night::instance),
        ("logs", true, false) => viewer("", night::log),
        ("workflows", false, false) => viewer("workflows.html", night::workflows),
        ("graph", _, false) => viewer("graph.html", drawings::graph),
        ("timeline", false, false) => viewer("timeline.html", drawings::timeline),
        ("backfills", false, false) => viewer("backfills.html", actions::backfills),
        ("audit", false, false) => viewer("audit.html", actions::audit),
        ("actions", false, _) => operator("actions.html", actions::act),
        ("tables", false, false) => viewer("tables.html", tables::list),
        ("tables", true, false) => viewer("table.html", tables::show),
        ("sessions", false, false) => viewer("sessions.html", tables::sessions),
        ("sql", false, _) => viewer("sql.html", query::run),
        ("cancel", true, true) => viewer("", query::cancel),
        ("sync", false, _) => operator("sync.html", sync::build),
        _ => None,
    }
}
