//! Answers and refusals, in the shapes that the vendor's clients read.

use std::fmt::Display;
use std::io::Write;

use axum::http::{HeaderValue, Response, StatusCode};
use karez_core::{Error, ErrorKind, Result};
use karez_tunnel::wire::ErrorInfo;
use serde::Serialize;

const REQUEST_ID: &str = "x-odps-request-id";

pub type Answer<T = Reply> = Result<T, Refusal>;
type Produce = Box<dyn FnOnce(&mut dyn Write) -> Result<()>>;

pub enum Content {
    Whole(Vec<u8>),
    /// Sent while it is produced.
    Rows(Produce),
}

pub struct Reply {
    pub head: Response<()>,
    pub content: Content,
}

impl Reply {
    fn new(content_type: &str, content: Content) -> Self {
        let reply = Self { head: Response::new(()), content };
        reply.with("content-type", content_type).with(REQUEST_ID, format!("{:024X}", rand::random::<u128>() >> 32))
    }

    pub fn empty() -> Self {
        Self::text("text/plain", "")
    }

    pub fn text(content_type: &str, text: impl Into<Vec<u8>>) -> Self {
        Self::new(content_type, Content::Whole(text.into()))
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::text("application/json", serde_json::json!(value).to_string())
    }

    pub fn xml(root: Xml) -> Self {
        Self::text("application/xml", format!(r#"<?xml version="1.0" encoding="UTF-8"?>{}"#, root.0))
    }

    pub fn rows(produce: impl FnOnce(&mut dyn Write) -> Result<()> + 'static) -> Self {
        Self::new("application/octet-stream", Content::Rows(Box::new(produce)))
    }

    /// A value that can't be a header is left out.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        if let Ok(value) = HeaderValue::try_from(value.to_string()) {
            self.head.headers_mut().insert(name, value);
        }
        self
    }

    #[must_use]
    pub fn with_status(mut self, status: StatusCode) -> Self {
        *self.head.status_mut() = status;
        self
    }
}

/// Markup in which all text has been escaped.
pub struct Xml(String);

impl Xml {
    /// A tag is a name, perhaps with fixed attributes.
    pub fn node(tag: &'static str, children: impl IntoIterator<Item = Self>) -> Self {
        let inside: String = children.into_iter().map(|child| child.0).collect();
        Self(format!("<{tag}>{inside}</{}>", tag.split(' ').next().unwrap_or(tag)))
    }

    pub fn leaf(tag: &'static str, text: impl Display) -> Self {
        Self::node(tag, [Self(escape(&text.to_string()))])
    }

    pub fn partition_column(name: &str, value: &str) -> Self {
        Self(format!(r#"<Column Name="{}" Value="{}"/>"#, escape(name), escape(value)))
    }

    pub fn can_hold(character: char) -> bool {
        matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
    }
}

fn escape(text: &str) -> String {
    quick_xml::escape::escape(text.replace(|c| !Xml::can_hold(c), "\u{fffd}")).replace('\r', "&#13;")
}

/// An error, with the code by which a client picks its exception.
pub struct Refusal {
    code: &'static str,
    error: Error,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::Invalid | ErrorKind::Database => "InvalidArgument",
            ErrorKind::NotFound => "NoSuchObject",
            ErrorKind::Denied => "NoPermission",
            ErrorKind::Data => "MalformedDataStream",
            ErrorKind::Conflict => "StatusConflict",
            ErrorKind::Connection => "RequestTimeout",
            ErrorKind::Storage | ErrorKind::Cancelled | ErrorKind::Internal => "InternalServerError",
        };
        Self { code, error }
    }
}

impl Refusal {
    /// For an error while rows are read: a file that is gone means that the table changed.
    pub fn unsendable(error: Error) -> Self {
        match error.kind {
            ErrorKind::NotFound => {
                Self { code: "TableModified", error: Error::conflict(error).at("the table changed") }
            }
            _ => error.into(),
        }
    }

    pub fn reply(&self, as_json: bool, host: &str) -> Reply {
        // Clients retry a 5xx for minutes, so only what may pass gets one.
        let status = match (self.code, self.error.kind) {
            ("Unauthorized", _) => StatusCode::UNAUTHORIZED,
            ("MethodNotAllowed", _) => StatusCode::METHOD_NOT_ALLOWED,
            (_, ErrorKind::Invalid | ErrorKind::Data | ErrorKind::Database) => StatusCode::BAD_REQUEST,
            (_, ErrorKind::Denied) => StatusCode::FORBIDDEN,
            (_, ErrorKind::NotFound) => StatusCode::NOT_FOUND,
            (_, ErrorKind::Conflict) => StatusCode::CONFLICT,
            (_, ErrorKind::Connection) => StatusCode::REQUEST_TIMEOUT,
            (_, ErrorKind::Storage | ErrorKind::Cancelled | ErrorKind::Internal) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            eprintln!("a Tunnel call failed: {}", self.error);
        }
        let message = self.error.to_string();
        if as_json {
            return Reply::json(&ErrorInfo { code: self.code.into(), message }).with_status(status);
        }
        let code = if status == StatusCode::NOT_FOUND { "NoSuchObject" } else { self.code };
        let id = format!("{:016X}", rand::random::<u64>());
        let fields = [("Code", code), ("Message", &message), ("RequestId", &id), ("HostId", host)];
        Reply::xml(Xml::node("Error", fields.map(|(tag, text)| Xml::leaf(tag, text))))
            .with(REQUEST_ID, id)
            .with_status(status)
    }
}

pub trait Coded<T> {
    /// Gives errors of this kind a more exact code.
    fn coded(self, kind: ErrorKind, code: &'static str) -> Answer<T>;
}

impl<T, E: Into<Refusal>> Coded<T> for Result<T, E> {
    fn coded(self, kind: ErrorKind, code: &'static str) -> Answer<T> {
        self.map_err(Into::into)
            .map_err(|refusal| if refusal.error.kind == kind { Refusal { code, ..refusal } } else { refusal })
    }
}
