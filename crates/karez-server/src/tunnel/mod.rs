//! The Tunnel service: MaxCompute's REST and Tunnel calls, told apart by their query parameters.

mod bridge;
mod call;
mod downloads;
mod instances;
mod metadata;
mod realtime;
mod reply;
mod uploads;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::routing::any;
use karez_core::{Error, ErrorKind, TableName, Target};
use karez_warehouse::Table;

use self::call::Call;
use self::reply::{Answer, Coded, Reply};
use crate::Keys;
use crate::sessions::{Opener, Sessions, project_zone};

pub struct Service {
    pub sessions: Arc<Sessions>,
    pub keys: Keys,
    /// Folders outside the warehouse that SQL may name.
    pub roots: Vec<PathBuf>,
}

impl Service {
    /// Clients' endpoints may or may not end in `/api`.
    pub fn routes(self) -> Router {
        let paths = ["/projects/{*rest}", "/tenants", "/logview/{*rest}", "/connection/{*rest}"];
        let paths = paths.iter().flat_map(|path| [path.to_string(), format!("/api{path}")]);
        paths.fold(Router::new(), |router, path| router.route(&path, any(bridge::handle))).with_state(Arc::new(self))
    }

    fn answer(&self, call: &mut Call) -> Answer {
        call.authenticate(&self.keys)?;
        let path = call.segments.clone();
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        let ["projects", project, rest @ ..] = &path[..] else {
            return Err(Error::not_found("karez has no such object").into());
        };
        let project = &TableName::part(project)?;
        call.rights.check(project, false)?;
        let (schema, rest) = match rest {
            ["schemas", schema, rest @ ..] => (Some(*schema), rest),
            _ => (call.parameter("curr_schema"), rest),
        };
        if let Some(schema) = schema.filter(|name| !matches!(*name, "" | "default")) {
            return Err(Error::not_found(format!("a project has only the schema \"default\", not {schema:?}")).into());
        }
        let reads = call.method == "GET";
        match rest {
            [] if reads => self.project(project),
            ["tunnel"] if reads => Ok(Reply::text("text/plain", call.host())),
            ["tables"] if reads => self.list_tables(call, project),
            ["tables", table, rest @ ..] => self.table_call(call, &TableName::new(project, table)?, rest),
            ["instances"] if call.method == "POST" => self.submit(call, project),
            ["instances", id] => self.instance_call(call, project, id),
            _ => Err(call.unsupported()),
        }
    }

    fn table_call(&self, call: &mut Call, name: &TableName, rest: &[&str]) -> Answer {
        let reads = call.method == "GET";
        match rest {
            [] if call.has("uploads") || call.has("uploadid") => self.upload_call(call, name),
            [] if call.has("downloads") || call.has("downloadid") => self.download_call(call, name),
            [] if reads && call.has("data") => self.head(call, name),
            [] if reads && call.has("partitions") => self.list_partitions(call, name),
            [] if reads => self.describe(call, name),
            ["preview"] if reads => self.preview(call, name),
            ["streams"] => self.stream_call(call, name),
            ["upserts"] => self.upsert_call(call, name),
            _ => Err(call.unsupported()),
        }
    }

    fn opener(&self, call: &Call, project: &str) -> Answer<Opener> {
        let zone = project_zone(self.sessions.warehouse(), project).coded(ErrorKind::NotFound, "NoSuchProject")?;
        Ok(Opener { owner: call.owner.clone(), project: project.to_owned(), zone })
    }

    fn table(&self, name: &TableName) -> Answer<Table> {
        let warehouse = self.sessions.warehouse();
        let found = warehouse.require(&Target::Table(name.clone()));
        if found.is_err() && warehouse.view(name)?.is_some() {
            let error =
                Error::invalid(format!("{name} is a view")).with_fix("read it with SELECT, or with `karez tunnel`");
            return Err(error).coded(ErrorKind::Invalid, "MethodNotAllowed");
        }
        found.coded(ErrorKind::NotFound, "NoSuchTable")
    }
}
