use karez_core::{Error, ErrorKind, Result};
use quick_xml::escape::escape;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::Method;

use super::DownloadSession;
use super::client::{Client, Resource, unexpected_answer};

const POLL_PAUSE: std::time::Duration = std::time::Duration::from_millis(50);

/// A SQL script that the service runs.
pub struct Instance {
    resource: Resource,
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Progress {
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    tasks: Tasks,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tasks {
    task: Task,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    status: String,
    #[serde(default)]
    result: String,
    /// Present if the script ended in a query.
    result_descriptor: Option<String>,
}

impl Instance {
    pub(super) fn new(client: &Client, project: &str, id: &str) -> Self {
        Self { resource: Resource::new(client, &["projects", project, "instances", id]), id: id.to_owned() }
    }

    /// Never retried: the first attempt may have run.
    pub(super) fn submit(client: &Client, project: &str, sql: &str) -> Result<Self> {
        let task = format!("<SQL><Name>SQLTask</Name><Query>{}</Query></SQL>", escape(sql));
        let job = format!("<Instance><Job><Tasks>{task}</Tasks></Job></Instance>");
        let instances = Resource::new(client, &["projects", project, "instances"]);
        let response = instances.with_header("content-type", "application/xml").send(&Method::POST, &job)?;
        let id = response.headers().get("location").and_then(|location| location.to_str().ok()?.rsplit('/').next());
        Ok(Self::new(client, project, id.ok_or_else(|| unexpected_answer("it names no instance"))?))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for the script's end, and gives its rows if it ended in a query.
    pub fn wait(&self) -> Result<Option<DownloadSession>> {
        while self.get::<Progress>("instancestatus")?.status != "Terminated" {
            std::thread::sleep(POLL_PAUSE);
        }
        match self.get::<Outcome>("taskstatus")?.tasks.task {
            Task { status, .. } if status != "Success" => {
                Err(Error::new(ErrorKind::Database, self.get::<Outcome>("result")?.tasks.task.result))
            }
            Task { result_descriptor: None, .. } => Ok(None),
            _ => DownloadSession::create(self.resource.clone(), &[]).map(Some),
        }
    }

    fn get<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        quick_xml::de::from_str(&self.resource.with(what, "").call(&Method::GET)?).map_err(unexpected_answer)
    }
}
