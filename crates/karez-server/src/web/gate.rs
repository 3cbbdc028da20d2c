//! Logging in and out, and making the first user.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use karez_core::{Error, ErrorKind, Result};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::call::{Call, encode, json_response, status_of};
use super::logins::{Role, SESSION_LIFE, User, digest, locked};
use super::{Site, Visit};

/// Proves that a form came from one of this session's own pages.
pub fn form_token(session: &str) -> String {
    digest(&format!("form {session}"))
}

pub fn same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

pub fn denied(message: &str) -> Error {
    Error::new(ErrorKind::Denied, message)
}

impl Site {
    /// Browsers share a host's cookies among its ports.
    fn cookie_name(&self) -> String {
        format!("karez_session_{}", self.web.port)
    }

    fn with_cookie(&self, token: &str, to: &str) -> Response {
        let life = if token.is_empty() { 0 } else { SESSION_LIFE.as_secs() };
        let secure = if self.web.has_tls { "; Secure" } else { "" };
        let cookie = format!("{}={token}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}", self.cookie_name());
        let mut response = Redirect::to(to).into_response();
        response.headers_mut().extend(HeaderValue::try_from(cookie).map(|cookie| (header::SET_COOKIE, cookie)));
        response
    }

    /// The API takes only a bearer token, which no other site can make a browser send. Pages take only the cookie.
    pub(super) fn session<'a>(&self, call: &'a Call) -> Result<Option<(User, &'a str)>> {
        let token = match call.is_api() {
            true => call.header("authorization").and_then(|value| value.strip_prefix("Bearer ")),
            false => call.cookie(&self.cookie_name()),
        };
        let Some(token) = token else { return Ok(None) };
        Ok(self.logins.holder(token)?.map(|user| (user, token)))
    }

    pub(super) fn ask_to_log_in(&self, call: &Call) -> Response {
        if call.is_api() {
            let error =
                denied("a token is needed").with_fix("send Authorization: Bearer TOKEN; karez user token makes one");
            return (
                [(header::WWW_AUTHENTICATE, "Bearer")],
                json_response(StatusCode::UNAUTHORIZED, &json!({ "error": error })),
            )
                .into_response();
        }
        Redirect::to(&format!("/login?next={}", encode(if call.is_post { "/" } else { &call.path_and_query })))
            .into_response()
    }

    pub(super) fn log_in(&self, visit: &Visit) -> Result<Response> {
        let call = visit.call;
        let field = |name| call.all(name).next().unwrap_or_default();
        // Held throughout a first login, so that only one can use the link.
        let setup = locked(&self.setup_token);
        let has_users = !self.logins.users()?.is_empty();
        let first = setup.as_deref().is_some_and(|token| same(token, field("setup"))) && !has_users;
        let _setup = first.then_some(setup);
        let page = |status, error: Option<&Error>| {
            self.page(visit, status, "login.html", json!({ "first": first, "has_users": has_users, "error": error }))
        };
        if !call.is_post {
            return if call.is_api() { Err(Error::invalid("use POST")) } else { page(StatusCode::OK, None) };
        }
        let (name, password) = (field("name").trim(), field("password"));
        let added = if first { self.logins.add(name, Role::Operator, password) } else { Ok(()) };
        match added.and_then(|()| self.logins.log_in(name, password, call.peer)) {
            Ok(token) if call.is_api() => Ok(json_response(StatusCode::OK, &json!({ "token": token }))),
            Ok(token) => {
                let is_ours =
                    |next: &&str| next.starts_with("/ui/") && next.bytes().all(|byte| byte.is_ascii_graphic());
                Ok(self.with_cookie(&token, call.text("next").filter(is_ours).unwrap_or("/")))
            }
            Err(error) => {
                let status = match error.kind {
                    ErrorKind::Conflict => StatusCode::TOO_MANY_REQUESTS,
                    ErrorKind::Denied => StatusCode::UNAUTHORIZED,
                    _ => status_of(&error),
                };
                if call.is_api() {
                    Ok(json_response(status, &json!({ "error": error })))
                } else {
                    page(status, Some(&error))
                }
            }
        }
    }

    pub(super) fn log_out(&self, call: &Call, token: &str) -> Result<Response> {
        self.logins.revoke(token)?;
        Ok(if call.is_api() { json_response(StatusCode::OK, &json!({})) } else { self.with_cookie("", "/login") })
    }
}
