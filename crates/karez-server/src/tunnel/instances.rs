//! SQL instances over HTTP. A SQL error is a failed task, not an HTTP error.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use karez_core::{Cancel, Error, ErrorKind, Result, Spelling, TextFormat};
use karez_formats::text::Encoder;
use karez_tunnel::wire::{Status, http_date};
use md5::{Digest, Md5};
use serde::Deserialize;
use serde_json::json;

use super::Service;
use super::call::Call;
use super::reply::{Answer, Coded, Reply, Xml};
use crate::sessions::{Instance, Outcome, Scope, Session, Snapshot, Source};

/// The most rows in a result sent as text, and in a typed one for which the client asks for the cap.
pub const TEXT_ROWS: u64 = 10_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_JOB_BYTES: u64 = 4 << 20;
const LONG_POLL: Duration = Duration::from_secs(4);
const POLL_PAUSE: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Submission {
    job: Job,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    tasks: Tasks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tasks {
    #[serde(rename = "SQL")]
    sql: Task,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    name: String,
    query: String,
    #[serde(default)]
    config: Config,
}

#[derive(Default, Deserialize)]
struct Config {
    #[serde(default, rename = "Property")]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Property {
    name: String,
    #[serde(default)]
    value: String,
}

impl Service {
    pub(super) fn scope(&self, call: &Call) -> Option<Scope> {
        Some(Scope { rights: call.rights.clone(), roots: self.roots.clone() })
    }

    pub(super) fn submit(&self, call: &mut Call, project: &str) -> Answer {
        let mut body = Vec::new();
        (&mut call.body).take(MAX_JOB_BYTES + 1).read_to_end(&mut body).map_err(Error::from)?;
        if body.len() as u64 > MAX_JOB_BYTES {
            return Err(Error::invalid("the script is larger than the limit of 4 MiB").into());
        }
        let digest = Md5::digest(&body);
        let spellings = [digest.iter().map(|byte| format!("{byte:02x}")).collect(), BASE64_STANDARD.encode(digest)];
        if call.header("content-md5").is_some_and(|sent| !spellings.iter().any(|own| own.eq_ignore_ascii_case(sent))) {
            return Err(Error::invalid("the body doesn't match its Content-MD5").into());
        }
        let submission: Submission = quick_xml::de::from_reader(&body[..])
            .map_err(|error| Error::invalid(format!("karez runs jobs of one SQL task: {error}")))?;
        let Task { name, query, config } = submission.job.tasks.sql;
        let hints = config.properties.iter().find(|property| property.name == "settings");
        let hints: BTreeMap<String, serde_json::Value> =
            hints.and_then(|hints| serde_json::from_str(&hints.value).ok()).unwrap_or_default();
        let hints =
            hints.into_iter().map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), Into::into)));
        let instance = Instance { task: name, query, hints: hints.collect(), outcome: None };
        let session = self.sessions.create_instance(self.opener(call, project)?, instance)?;
        let location = format!("http://{}/projects/{project}/instances/{}", call.host(), session.id);
        let (sessions, scope) = (self.sessions.clone(), self.scope(call));
        std::thread::spawn(move || {
            sessions
                .run(&session, scope, &Cancel::default())
                .inspect_err(|error| eprintln!("instance {}: {error}", session.id))
        });
        Ok(Reply::empty().with("location", location).with_status(StatusCode::CREATED))
    }

    pub(super) fn instance_call(&self, call: &Call, project: &str, id: &str) -> Answer {
        let session = self.sessions.instance(id)?;
        call.require_owner(&session)?;
        if call.has("downloadid") {
            return self.read_download(call, |download| download.detail.source == Source::Result(id.to_owned()));
        }
        match call.method.as_str() {
            "POST" if call.has("downloads") => {
                self.sessions.result(&session).coded(ErrorKind::Invalid, "InstanceTypeNotSupported")?;
                let limit = call.has("instance_tunnel_limit_enabled").then_some(TEXT_ROWS);
                self.describe_download(
                    call,
                    &self.sessions.download_result(self.opener(call, project)?, None, id, limit)?,
                )
            }
            "PUT" => Ok(self.sessions.stop(&session).map(|()| Reply::empty())?),
            "GET" if call.has("source") => {
                let task = [Xml::leaf("Name", &session.detail.task), Xml::leaf("Query", &session.detail.query)];
                Ok(Reply::xml(Xml::node(
                    "Job",
                    [Xml::leaf("Priority", 9), Xml::node("Tasks", [Xml::node("SQL", task)])],
                )))
            }
            "GET" if call.has("result") || call.has("taskstatus") => self.task(&session, call.has("result")),
            "GET" => self.progress(session, if call.has("instancestatus") { LONG_POLL } else { Duration::ZERO }),
            _ => Err(call.unsupported()),
        }
    }

    fn progress(&self, mut session: Session<Instance>, patience: Duration) -> Answer {
        let start = Instant::now();
        while session.status == Status::Normal && start.elapsed() < patience {
            std::thread::sleep(POLL_PAUSE);
            session = self.sessions.instance(&session.id)?;
        }
        let fields = [Xml::leaf("Name", &session.id), Xml::leaf("Status", status(&session))];
        let reply = Reply::xml(Xml::node("Instance", fields))
            .with("x-odps-owner", &session.opener.owner)
            .with("x-odps-start-time", http_date(session.created));
        // The Java SDK needs this header before there is an end, too.
        Ok(reply.with("x-odps-end-time", session.detail.outcome.map(|(end, _)| http_date(end)).unwrap_or_default()))
    }

    fn task(&self, session: &Session<Instance>, with_result: bool) -> Answer {
        let outcome = session.detail.outcome.as_ref().map(|(_, outcome)| outcome);
        let state = match outcome {
            None => "Running",
            Some(Outcome::Failed(error)) if error.kind == ErrorKind::Cancelled => "Cancelled",
            Some(Outcome::Failed(_) | Outcome::Unparsed(_)) => "Failed",
            Some(Outcome::Done | Outcome::Rows { .. }) => "Success",
        };
        let mut fields = vec![Xml::leaf("Name", &session.detail.task), Xml::leaf("Status", state)];
        if let Some(Outcome::Rows { batches, .. }) = outcome {
            let extent = if batches.iter().sum::<u64>() > TEXT_ROWS { "TRUNCATED" } else { "FULL" };
            fields.push(Xml::leaf("ResultDescriptor", json!({"IsSelect": true, "SelectResultStatus": extent})));
        }
        if with_result {
            let text = self.result_text(session, outcome)?;
            fields.push(match text.chars().all(Xml::can_hold) {
                true => Xml::leaf(r#"Result Format="text""#, text),
                false => Xml::leaf(r#"Result Transform="Base64" Format="text""#, BASE64_STANDARD.encode(text)),
            });
        }
        let tasks = Xml::node("Tasks", [Xml::node(r#"Task Type="SQL""#, fields)]);
        Ok(Reply::xml(Xml::node("Instance", [Xml::leaf("Status", status(session)), tasks])))
    }

    /// pyodps picks its exception by the number in front of an error.
    fn result_text(&self, session: &Session<Instance>, outcome: Option<&Outcome>) -> Result<String> {
        Ok(match outcome {
            None | Some(Outcome::Done) => String::new(),
            Some(Outcome::Unparsed(error)) => format!("ODPS-0130161: {error}"),
            Some(Outcome::Failed(error)) => match error.kind {
                ErrorKind::NotFound if error.message.contains("there is no table") => format!("ODPS-0130131: {error}"),
                ErrorKind::Denied => format!("ODPS-0130013: {error}"),
                _ => format!("ODPS-0130071: {error}"),
            },
            Some(Outcome::Rows { .. }) => {
                let result = self.sessions.result(session)?;
                let columns: Vec<usize> = (0..result.schema.columns.len()).collect();
                as_csv(&result, 0..result.rows().min(TEXT_ROWS), &columns, &session.opener.zone)?
            }
        })
    }
}

fn status(session: &Session<Instance>) -> &'static str {
    if session.status == Status::Normal { "Running" } else { "Terminated" }
}

/// With a header, and `\N` for NULL.
pub fn as_csv(snapshot: &Snapshot, rows: Range<u64>, columns: &[usize], zone: &str) -> Result<String> {
    let format = TextFormat {
        null_marker: "\\N".into(),
        spelling: Spelling::Hive,
        time_zone: Some(zone.into()),
        ..TextFormat::csv()
    };
    let (encoder, mut text) = (Encoder::new(&format)?, Vec::new());
    encoder.header(&snapshot.schema.project(columns).arrow(), &mut text)?;
    for batch in snapshot.read(rows, columns) {
        encoder.encode(&batch?, &mut text)?;
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::invalid("these rows are more than 64 MiB of text")
                .with_fix("read them through a download session"));
        }
    }
    String::from_utf8(text).map_err(Error::internal)
}
