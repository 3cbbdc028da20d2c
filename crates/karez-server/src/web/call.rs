//! A request and its reply, as blocking code sees them.

use std::net::IpAddr;
use std::str::FromStr;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::civil::Date;
use karez_core::{Context, Error, ErrorKind, Result};
use karez_scheduler::time::parse_date;
use serde_json::Value;

/// Pages load nothing from elsewhere, run no inline script and can't be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub struct Call {
    pub is_post: bool,
    pub path: String,
    pub path_and_query: String,
    pub peer: IpAddr,
    headers: HeaderMap,
    /// From the query, a form or the top level of a JSON body.
    fields: Vec<(String, String)>,
    pub json: Option<Value>,
}

impl Call {
    pub fn new(parts: Parts, body: &[u8], peer: IpAddr) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default().as_bytes();
        let mut call = Self {
            is_post: parts.method == Method::POST,
            path: parts.uri.path().to_owned(),
            path_and_query: parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            peer,
            fields: url::form_urlencoded::parse(query).into_owned().collect(),
            headers: parts.headers,
            json: None,
        };
        if !call.is_api() {
            call.fields.extend(url::form_urlencoded::parse(body).into_owned());
        } else if !body.is_empty() {
            let object: serde_json::Map<String, Value> =
                serde_json::from_slice(body).at(|| "the body must be a JSON object")?;
            for (name, value) in &object {
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let texts = items
                    .iter()
                    .filter(|item| !item.is_null())
                    .map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned));
                call.fields.extend(texts.map(|text| (name.clone(), text)));
            }
            call.json = Some(object.into());
        }
        Ok(call)
    }

    pub fn is_api(&self) -> bool {
        self.path.starts_with("/api/") || self.path == "/metrics"
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn cookie(&self, name: &str) -> Option<&str> {
        let all = self.headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        all.flat_map(|line| line.split(';')).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether a browser says that another site made this request.
    pub fn is_cross_site(&self) -> bool {
        match (self.header("sec-fetch-site"), self.header("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != self.header("host"),
            (None, None) => false,
        }
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Trimmed, and `None` if that leaves nothing.
    pub fn text<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).map(str::trim).find(|value| !value.is_empty())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| !matches!(value, "false" | "0"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.text(name)
            .map(|text| {
                text.parse().map_err(|_| Error::invalid(format!("{name}: {text:?} is not a whole number in range")))
            })
            .transpose()
    }

    pub fn date(&self, name: &str) -> Result<Option<Date>> {
        self.text(name).map(parse_date).transpose().at(|| name)
    }

    /// For a page to show its form again as it was sent.
    pub fn form(&self) -> Value {
        self.fields
            .iter()
            .filter(|(name, _)| name != "password")
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}

pub enum Reply {
    /// Shown by the route's template, or given as JSON.
    Data(Value),
    Body(&'static str, Body),
    Redirect(String),
}

pub fn status_of(error: &Error) -> StatusCode {
    match error.kind {
        ErrorKind::Invalid | ErrorKind::Data | ErrorKind::Database | ErrorKind::Cancelled => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::Connection => StatusCode::BAD_GATEWAY,
        ErrorKind::Storage | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, body.into()).into_response()
}

pub fn json_response(status: StatusCode, value: &Value) -> Response {
    respond(status, "application/json", value.to_string())
}

pub fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, ESCAPED).to_string()
}

const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
