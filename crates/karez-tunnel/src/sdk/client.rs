//! Signed requests, their retries and their errors.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use karez_core::{Error, ErrorKind, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

use crate::wire::{
    ArrowTypes, BodyFormat, Codec, Credentials, Encoding, ErrorInfo, Origin, Schema, SignedParts, extension, http_date,
    parse_zone,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_DELAYS_MS: [u64; 5] = [100, 400, 1000, 2000, 4000];
const SOCKET_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    endpoint: String,
    credentials: Credentials,
    pub codec: Option<Codec>,
}

impl Client {
    pub fn new(endpoint: &str, credentials: Credentials) -> Result<Self> {
        let uri = endpoint.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.filter(|_| !endpoint.contains('@')).ok_or_else(|| {
            Error::invalid("the endpoint is not a plain HTTP URL")
                .with_fix("write it as https://HOST:PORT or http://HOST:PORT")
        })?;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("karez/", env!("CARGO_PKG_VERSION")))
            .input_buffer_size(SOCKET_BUFFER_BYTES)
            .output_buffer_size(SOCKET_BUFFER_BYTES)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_per_write(Some(SILENCE_TIMEOUT));
        if is_loopback {
            config = config.proxy(None);
        }
        if uri.scheme_str() == Some("https") {
            let trusted = rustls_native_certs::load_native_certs().certs;
            let trusted: Vec<_> = trusted.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
            config = config.tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&trusted)).build());
        }
        let (endpoint, codec) = (endpoint.trim_end_matches('/').to_owned(), (!is_loopback).then_some(Codec::Zstd));
        Ok(Self { agent: config.build().new_agent(), endpoint, credentials, codec })
    }
}

/// A path on the service, with parameters and headers.
#[derive(Clone)]
pub struct Resource {
    client: Client,
    path: Vec<String>,
    query: BTreeMap<String, String>,
    headers: BTreeMap<String, String>,
}

impl Resource {
    pub fn new(client: &Client, path: &[&str]) -> Self {
        let path = path.iter().map(|segment| (*segment).to_owned()).collect();
        let headers = [("x-odps-tunnel-version".into(), "6".into())].into();
        Self { client: client.clone(), path, query: BTreeMap::new(), headers }
    }

    #[must_use]
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut resource = self.clone();
        resource.query.insert(name.to_owned(), value.to_string());
        resource
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), value.to_owned());
        self
    }

    /// This resource and the format of its rows. `codec_header` is where the compression is named.
    pub fn for_rows(
        mut self,
        schema: Schema,
        origin: &Origin,
        arrow: bool,
        codec_header: &str,
    ) -> Result<(Self, BodyFormat)> {
        let zone = origin.time_zone.as_deref().map_or(Ok(TimeZone::UTC), parse_zone)?;
        let encoding = match (arrow, &origin.time_zone) {
            (false, _) => Encoding::Records,
            (true, None) => Encoding::Arrow(ArrowTypes::Standard),
            (true, Some(_)) => {
                self = self.with(extension::NATIVE, "");
                Encoding::Arrow(ArrowTypes::Native)
            }
        };
        if arrow {
            self = self.with("arrow", "");
        }
        let codec = self.client.codec;
        let resource = self.with_header(codec_header, codec.map_or("identity", Codec::name));
        Ok((resource, BodyFormat { schema, zone, encoding, codec }))
    }

    /// One attempt.
    pub fn send(&self, method: &Method, body: impl AsSendBody) -> Result<Response<Body>> {
        let Client { agent, endpoint, credentials, .. } = &self.client;
        let mut headers = self.headers.clone();
        headers.insert("date".into(), http_date(Timestamp::now()));
        if method != Method::GET {
            headers.entry("content-type".into()).or_insert("application/octet-stream".into());
        }
        let path = format!("/{}", self.path.join("/"));
        let parts = SignedParts { method: method.as_str(), headers: &headers, path: &path, query: &self.query };
        let encode = |text: &String| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let segments: Vec<String> = self.path.iter().map(encode).collect();
        let query: Vec<String> = self.query.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        let request = Request::builder()
            .method(method)
            .uri(format!("{endpoint}/{}?{}", segments.join("/"), query.join("&")))
            .header("authorization", credentials.sign(&parts)?);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = agent.run(request.body(body).map_err(Error::invalid)?).map_err(|error| match error {
            ureq::Error::Io(cause) if cause.kind() == std::io::ErrorKind::InvalidData => {
                Error::new(ErrorKind::Denied, format!("{endpoint}: {cause}"))
                    .with_fix("if the server has a certificate of its own making, name it in SSL_CERT_FILE")
            }
            other => Error::connection(format!("{endpoint}: {other}")),
        })?;
        if response.status().is_success() { Ok(response) } else { Err(refusal(response)) }
    }

    /// A call without a body, which can safely be made again.
    pub fn call(&self, method: &Method) -> Result<String> {
        with_retries(|| {
            let mut response = if method == Method::POST { self.send(method, "") } else { self.send(method, ()) }?;
            response.body_mut().with_config().limit(1 << 30).read_to_string().map_err(Error::connection)
        })
    }

    pub fn json<T: DeserializeOwned>(&self, method: &Method) -> Result<T> {
        serde_json::from_str(&self.call(method)?).map_err(unexpected_answer)
    }
}

pub fn unexpected_answer(problem: impl Display) -> Error {
    Error::invalid(format!("the answer is not that of a Tunnel service: {problem}")).with_fix("check the endpoint")
}

/// Tries again, for some seconds, while the service can't be reached.
pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for delay in RETRY_DELAYS_MS {
        match attempt() {
            Err(error) if error.kind == ErrorKind::Connection => std::thread::sleep(Duration::from_millis(delay)),
            outcome => return outcome,
        }
    }
    attempt()
}

fn refusal(mut response: Response<Body>) -> Error {
    let text = response.body_mut().read_to_string().unwrap_or_default();
    let info: Option<ErrorInfo> = serde_json::from_str(&text).ok().or_else(|| quick_xml::de::from_str(&text).ok());
    let kind = match (response.status().as_u16(), info.as_ref().map(|info| info.code.as_str())) {
        (_, Some("MalformedDataStream")) => ErrorKind::Data,
        (401 | 403, _) => ErrorKind::Denied,
        (404, _) => ErrorKind::NotFound,
        (409, _) => ErrorKind::Conflict,
        (408 | 429 | 500.., _) => ErrorKind::Connection,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, info.map_or_else(|| format!("the server answered {}", response.status()), |info| info.message))
}
