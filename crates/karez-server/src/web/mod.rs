//! The operations centre. Each route makes data, which `/ui/NAME` shows by a template and `/api/v1/NAME` gives as JSON.

mod call;
mod gate;
mod logins;
mod pages;
mod render;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use arrow::array::RecordBatch;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use karez_core::{Cancel, Error, Result};
use karez_scheduler::{History, Home, Job, Project, SqlReader};
use serde_json::{Value, json};

use self::call::{Call, Reply, json_response, respond, status_of};
use self::gate::{denied, form_token, same};
pub use self::logins::{Logins, Role, User};
use crate::sessions::Sessions;

const LARGEST_BODY: usize = 1 << 20;
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/karez.css", "text/css; charset=utf-8", include_str!("assets/karez.css")),
    ("/assets/karez.js", "text/javascript; charset=utf-8", include_str!("assets/karez.js")),
    ("/assets/karez.svg", "image/svg+xml", include_str!("assets/karez.svg")),
];

/// What the sync form asks of a project's databases.
pub trait Sources: Send + Sync {
    fn tables(&self, project: &Project, source: &str) -> Result<Vec<String>>;
    /// The table's columns with their types on both sides, and a proposed key and cursor.
    fn describe(&self, project: &Project, source: &str, table: &str) -> Result<Value>;
    /// The plan of a sync and its first rows. It writes nothing.
    fn try_sync(&self, project: &Project, job: &Job, rows: usize) -> Result<(Value, Vec<RecordBatch>)>;
}

pub struct Web {
    /// The version that the scheduler is running, if there is a project.
    pub project: Option<Arc<RwLock<Arc<Project>>>>,
    pub sessions: Arc<Sessions>,
    pub sources: Box<dyn Sources>,
    pub read_sql: SqlReader,
    /// Folders outside the warehouse that SQL may name.
    pub roots: Vec<PathBuf>,
    pub port: u16,
    pub has_tls: bool,
}

struct Site {
    web: Web,
    logins: Logins,
    templates: minijinja::Environment<'static>,
    /// Lets its holder make the first user.
    setup_token: Mutex<Option<String>>,
    /// Running queries, by user and id.
    queries: Mutex<HashMap<(String, String), Cancel>>,
    editing: Mutex<()>,
}

/// One request, with all that its route may need.
struct Visit<'a> {
    site: &'a Site,
    call: &'a Call,
    user: Option<User>,
    form_token: String,
    project: Option<Arc<Project>>,
    /// The first part of the path after `/ui/`, and the rest.
    section: &'a str,
    subject: String,
}

impl Visit<'_> {
    fn project(&self) -> Result<&Project> {
        self.project.as_deref().ok_or_else(|| {
            Error::not_found("This server has no project.")
                .with_fix("Run karez init, then start karez serve in that folder.")
        })
    }

    fn open(&self) -> Result<(&Project, History)> {
        let project = self.project()?;
        Ok((project, History::open(&Home::open(&project.folder)?)?))
    }

    fn id(&self) -> Result<i64> {
        self.subject.parse().map_err(|_| no_page())
    }

    fn actor(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    fn is_operator(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.role == Role::Operator)
    }
}

fn no_page() -> Error {
    Error::not_found("There is no such page.")
}

impl Web {
    /// The routes, and while there is no user the path at which to make the first.
    pub fn routes(self) -> Result<(Router, Option<String>)> {
        let logins = Logins::open(self.sessions.warehouse())?;
        let token = logins.users()?.is_empty().then(logins::random_token);
        let setup_path = token.as_ref().map(|token| format!("/login?setup={token}"));
        let (templates, setup_token) = (render::templates()?, Mutex::new(token));
        let site =
            Site { web: self, logins, templates, setup_token, queries: Mutex::default(), editing: Mutex::default() };
        let paths = ["/", "/login", "/metrics", "/ui/{*rest}", "/api/v1/{*rest}"];
        let router = paths.iter().fold(Router::new(), |router, path| router.route(path, get(handle).post(handle)));
        let router = ASSETS.iter().fold(router, |router, &(path, kind, text)| {
            router.route(path, get(move || async move { respond(StatusCode::OK, kind, text) }))
        });
        Ok((router.layer(DefaultBodyLimit::max(LARGEST_BODY)).with_state(Arc::new(site)), setup_path))
    }
}

async fn handle(
    State(site): State<Arc<Site>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    parts: Parts,
    body: Bytes,
) -> Response {
    let answer = move || match Call::new(parts, &body, peer.ip()) {
        Ok(call) => site.answer(&call),
        Err(error) => json_response(StatusCode::BAD_REQUEST, &json!({ "error": error })),
    };
    tokio::task::spawn_blocking(answer).await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Site {
    fn current_project(&self) -> Option<Arc<Project>> {
        Some(Arc::clone(&self.web.project.as_ref()?.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn answer(&self, call: &Call) -> Response {
        let rest = ["/ui/", "/api/v1/", "/"].iter().find_map(|start| call.path.strip_prefix(start)).unwrap_or_default();
        let (section, subject) = rest.split_once('/').unwrap_or((if rest.is_empty() { "status" } else { rest }, ""));
        let subject = percent_encoding::percent_decode_str(subject).decode_utf8_lossy().into_owned();
        let mut visit = Visit {
            site: self,
            call,
            user: None,
            form_token: String::new(),
            project: self.current_project(),
            section,
            subject,
        };
        self.route(&mut visit).unwrap_or_else(|error| {
            let (status, data) = (status_of(&error), json!({ "error": error }));
            let page = (!call.is_api()).then(|| self.page(&visit, status, "error.html", data.clone()).ok()).flatten();
            page.unwrap_or_else(|| json_response(status, &data))
        })
    }

    fn route(&self, visit: &mut Visit) -> Result<Response> {
        let call = visit.call;
        if call.is_post && call.is_cross_site() {
            return Err(denied("This request came from another site."));
        }
        if visit.section == "login" {
            return self.log_in(visit);
        }
        let Some((user, token)) = self.session(call)? else { return Ok(self.ask_to_log_in(call)) };
        let role = user.role;
        (visit.user, visit.form_token) = (Some(user), form_token(token));
        if call.is_post && !call.is_api() && !same(call.text("token").unwrap_or_default(), &visit.form_token) {
            return Err(denied("This form is out of date. Load its page again."));
        }
        if visit.section == "logout" && call.is_post {
            return self.log_out(call, token);
        }
        let route = pages::route(visit.section, !visit.subject.is_empty(), call.is_post).ok_or_else(no_page)?;
        if role < route.role {
            return Err(denied("Only an operator may do this."));
        }
        Ok(match (route.handler)(visit)? {
            Reply::Data(data) if call.is_api() => json_response(StatusCode::OK, &data),
            Reply::Data(data) => self.page(visit, StatusCode::OK, route.template, data)?,
            Reply::Body(kind, body) => respond(StatusCode::OK, kind, body),
            Reply::Redirect(to) => Redirect::to(&to).into_response(),
        })
    }
}
