//! Request signatures, versions 2 and 4.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use karez_core::{Error, ErrorKind, Result, Secret};
use sha1::Sha1;
use sha2::Sha256;

const ODPS_PREFIX: &str = "x-odps-";

#[derive(Clone, Debug)]
pub struct Credentials {
    pub id: String,
    pub key: Secret,
}

impl Credentials {
    pub fn new(id: impl Into<String>, key: impl Into<String>) -> Self {
        Self { id: id.into(), key: Secret::new(key) }
    }

    /// From `KAREZ_ACCESS_ID` and `KAREZ_ACCESS_KEY`.
    pub fn from_env() -> Result<Self> {
        let read = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        read("KAREZ_ACCESS_ID").zip(read("KAREZ_ACCESS_KEY")).map(|(id, key)| Self::new(id, key)).ok_or_else(|| {
            Error::new(ErrorKind::Denied, "there is no access key")
                .with_fix("set KAREZ_ACCESS_ID and KAREZ_ACCESS_KEY; `karez key create` on the server makes a pair")
        })
    }

    /// The `Authorization` header, in version 2.
    pub fn sign(&self, request: &SignedParts) -> Result<String> {
        let signature = mac::<Hmac<Sha1>>(self.key.expose().as_bytes(), &request.text())?.finalize().into_bytes();
        Ok(format!("ODPS {}:{}", self.id, BASE64_STANDARD.encode(signature)))
    }
}

/// What a signature covers. The body is not part of it.
pub struct SignedParts<'a> {
    pub method: &'a str,
    /// With lower-case names.
    pub headers: &'a BTreeMap<String, String>,
    /// Decoded, and without the endpoint's own prefix.
    pub path: &'a str,
    pub query: &'a BTreeMap<String, String>,
}

impl SignedParts<'_> {
    fn text(&self) -> String {
        let header = |name| self.headers.get(name).map_or("", String::as_str);
        let mut text = [self.method, header("content-md5"), header("content-type"), header("date"), ""].join("\n");
        let own: BTreeMap<_, _> =
            self.headers.iter().chain(self.query).filter(|(name, _)| name.starts_with(ODPS_PREFIX)).collect();
        for (name, value) in own {
            text.extend([name, ":", value, "\n"]);
        }
        text.push_str(self.path);
        for (position, (name, value)) in self.query.iter().enumerate() {
            text.extend([if position == 0 { "?" } else { "&" }, name, if value.is_empty() { "" } else { "=" }, value]);
        }
        text
    }
}

/// A received `Authorization` header.
pub struct Authorization<'a> {
    pub id: &'a str,
    /// In version 4: date, region, service and terminator, from which the signing key is derived.
    scope: Option<&'a str>,
    signature: Vec<u8>,
}

impl<'a> Authorization<'a> {
    pub fn parse(header: &'a str) -> Option<Self> {
        let (signer, signature) = header.strip_prefix("ODPS ")?.rsplit_once(':')?;
        let (id, scope) = signer.split_once('/').map_or((signer, None), |(id, scope)| (id, Some(scope)));
        let well_formed = scope.is_none_or(|scope| scope.split('/').count() == 4);
        well_formed.then_some(Self { id, scope, signature: BASE64_STANDARD.decode(signature).ok()? })
    }

    /// Compares in constant time.
    pub fn is_valid(&self, secret: &Secret, request: &SignedParts) -> Result<bool> {
        let mut key = [self.scope.map_or("", |_| "aliyun_v4"), secret.expose()].concat().into_bytes();
        for part in self.scope.iter().flat_map(|scope| scope.split('/')) {
            key = mac::<Hmac<Sha256>>(&key, part)?.finalize().into_bytes().to_vec();
        }
        Ok(mac::<Hmac<Sha1>>(&key, &request.text())?.verify_slice(&self.signature).is_ok())
    }
}

fn mac<M: Mac + KeyInit>(key: &[u8], text: &str) -> Result<M> {
    Ok(M::new_from_slice(key).map_err(Error::internal)?.chain_update(text))
}

pub fn http_date(time: Timestamp) -> String {
    time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}

pub fn parse_http_date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok()
}
