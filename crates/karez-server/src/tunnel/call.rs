//! One request: its parts, and who signed it.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::http::request::Parts;
use jiff::{SignedDuration, Timestamp};
use karez_core::{Error, ErrorKind, PartitionSpec, Result};
use karez_tunnel::wire::{ArrowTypes, Authorization, BodyFormat, Encoding, SignedParts, extension, parse_http_date};
use karez_tunnel::{Codec, ColumnType, Schema};
use percent_encoding::percent_decode_str;
use url::form_urlencoded;

use super::bridge::BodyReader;
use super::reply::{Answer, Coded, Refusal, Reply};
use crate::sessions::Session;
use crate::{Keys, Rights};

const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

pub struct Call {
    pub method: String,
    /// Decoded, and without the endpoint's `/api`.
    pub segments: Vec<String>,
    query: BTreeMap<String, String>,
    raw_query: String,
    headers: BTreeMap<String, String>,
    pub body: BodyReader,
    /// Of the key, once the call is authenticated.
    pub owner: String,
    pub rights: Rights,
}

fn parameters(query: &str) -> BTreeMap<String, String> {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

impl Call {
    pub fn new(head: &Parts, body: BodyReader) -> Self {
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let segments = path.strip_prefix("/api").unwrap_or(path).split('/').skip(1);
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        let authority = head.uri.authority().map(|authority| ("host".to_owned(), authority.to_string()));
        Self {
            method: head.method.to_string(),
            segments: segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into()).collect(),
            query: parameters(query),
            raw_query: query.to_owned(),
            headers: headers.chain(authority).collect(),
            body,
            owner: String::new(),
            rights: Rights::default(),
        }
    }

    pub fn authenticate(&mut self, keys: &Keys) -> Answer<()> {
        let refuse =
            |problem: &str| Err(Error::new(ErrorKind::Denied, problem)).coded(ErrorKind::Denied, "Unauthorized");
        let Some(authorization) = self.header("authorization").and_then(Authorization::parse) else {
            return refuse("the request is not signed with an access key");
        };
        let sent = self.header("date").and_then(parse_http_date);
        if sent.is_none_or(|sent| sent.duration_until(Timestamp::now()).abs() > CLOCK_SKEW) {
            return refuse("the request's Date is more than 15 minutes from the server's clock");
        }
        let path = format!("/{}", self.segments.join("/"));
        // pyodps signs what is left of the query after decoding it twice.
        let twice_decoded = parameters(&percent_decode_str(&self.raw_query).decode_utf8_lossy());
        if let Some((key, secret)) = keys.find(authorization.id)? {
            for query in [&self.query, &twice_decoded] {
                let parts = SignedParts { method: &self.method, headers: &self.headers, path: &path, query };
                if authorization.is_valid(&secret, &parts)? {
                    (self.owner, self.rights) = (key.id, key.rights);
                    return Ok(());
                }
            }
        }
        refuse("the access id is unknown, or the access key is wrong")
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn host(&self) -> &str {
        self.header("host").unwrap_or("localhost")
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// Flags arrive as `x`, `x=`, `x=1` or `x=true`.
    pub fn has(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| Error::invalid(format!("{name} can't be {text:?}")));
        self.parameter(name).map(parse).transpose()
    }

    pub fn partition(&self) -> Answer<PartitionSpec> {
        self.parameter("partition").unwrap_or_default().parse().coded(ErrorKind::Invalid, "InvalidPartitionSpec")
    }

    /// The positions of the columns asked for, or of all.
    pub fn columns(&self, parameter: &str, schema: &Schema) -> Answer<Vec<usize>> {
        let names: Vec<String> = match self.parameter(parameter) {
            None | Some("") => return Ok((0..schema.columns.len()).collect()),
            Some(list) => serde_json::from_str(list).unwrap_or_else(|_| list.split(',').map(Into::into).collect()),
        };
        schema.positions(&names).map_err(Error::invalid).coded(ErrorKind::Invalid, "InvalidColumnSpec")
    }

    pub fn is_from_pyodps(&self) -> bool {
        self.header("user-agent").is_some_and(|agent| agent.to_lowercase().contains("pyodps"))
    }

    /// The schema as this client is told it. In Arrow pyodps takes a decimal's scale of 0 for 18, so it gets 1.
    pub fn schema_for_client(&self, schema: &Schema) -> Schema {
        schema.map_types(&|kind| match kind {
            ColumnType::Decimal(precision, 0) if self.is_from_pyodps() => {
                ColumnType::Decimal((precision + 1).min(38), 1)
            }
            other => other.clone(),
        })
    }

    /// How this call's rows are encoded. Records spell their decimals out, so they need no other schema.
    pub fn body_format<T>(&self, session: &Session<T>, schema: &Schema, codec: Option<Codec>) -> Result<BodyFormat> {
        let (encoding, schema) = match (self.has("arrow"), self.has(extension::NATIVE)) {
            (false, _) => (Encoding::Records, schema.clone()),
            (true, false) => (Encoding::Arrow(ArrowTypes::Standard), self.schema_for_client(schema)),
            (true, true) => (Encoding::Arrow(ArrowTypes::Native), schema.clone()),
        };
        Ok(BodyFormat { schema, zone: session.zone()?, encoding, codec })
    }

    /// A query's result may hold rows of any project that its owner could read.
    pub fn require_owner<T>(&self, session: &Session<T>) -> Result<()> {
        if session.opener.owner == self.owner || self.rights == Rights::default() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Denied, format!("{} belongs to another key", session.id)))
    }

    pub fn unsupported(&self) -> Refusal {
        Error::invalid(format!("karez doesn't support {} /{}", self.method, self.segments.join("/"))).into()
    }

    /// Tunnel calls expect their errors in JSON, and all others in XML.
    pub fn refuse(&self, refusal: &Refusal) -> Reply {
        let is_tunnel = ["uploads", "uploadid", "downloads", "downloadid"].iter().any(|name| self.has(name))
            || matches!(&self.segments[..], [_, _, _, _, .., last] if matches!(last.as_str(), "streams" | "upserts" | "preview"));
        refusal.reply(is_tunnel, self.host())
    }
}
