//! Database URLs, in their own and their JDBC spellings.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Secret, closest_name};

const FORMS: &str = "write mysql://USER@HOST:PORT/DATABASE, postgres://USER@HOST:PORT/DATABASE or sqlite:PATH, \
                     and percent-encode any / ? # in a password";

/// Driver settings that tune a JDBC driver or that karez has no use for: it always speaks UTF-8,
/// streams its results and keeps wall-clock values as they are.
const WITHOUT_EFFECT: &[&str] = &[
    "allowloadlocalinfile",
    "allowmultiqueries",
    "applicationname",
    "autoreconnect",
    "cacheprepstmts",
    "characterencoding",
    "charactersetresults",
    "charset",
    "clientencoding",
    "connectiontimezone",
    "defaultfetchsize",
    "defaultrowfetchsize",
    "donttrackopenresources",
    "failoverreadonly",
    "maxreconnects",
    "nettimeoutforstreamingresults",
    "rewritebatchedinserts",
    "rewritebatchedstatements",
    "servertimezone",
    "stringtype",
    "tcpkeepalive",
    "usecursorfetch",
    "usejdbccomplianttimezoneshift",
    "uselegacydatetimecode",
    "useserverprepstmts",
    "useunicode",
];

const SETTINGS: &[&str] = &[
    "user",
    "password",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "connect_timeout",
    "currentSchema",
    "zeroDateTimeBehavior",
    "sessionVariables",
    "allowPublicKeyRetrieval",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// MariaDB too.
    Mysql,
    Postgres,
    Sqlite,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mysql => "mysql",
            Self::Postgres => "postgres",
            Self::Sqlite => "sqlite",
        })
    }
}

/// From weakest to strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disabled,
    #[default]
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub mode: TlsMode,
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

/// What becomes of MySQL's `0000-00-00`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ZeroDates {
    #[default]
    Null,
    /// 0001-01-01.
    Round,
    Stop,
}

/// A parsed URL. It prints without its password and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub engine: Engine,
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// For SQLite, the path of the file.
    pub database: String,
    /// PostgreSQL's search path.
    pub schema: Option<String>,
    pub tls: Tls,
    pub connect_timeout: Duration,
    /// How long the server may stay silent.
    pub read_timeout: Option<Duration>,
    pub zero_dates: ZeroDates,
    /// MySQL assignments to run on each connection.
    pub session_variables: Option<String>,
    /// Whether a MySQL password may be encrypted with a key that came over a plain connection.
    pub public_key_retrieval: bool,
    /// JDBC's `tinyInt1isBit` and `yearIsDateType`, which only the Sqoop front end acts on.
    pub tiny_int_is_bit: Option<bool>,
    pub year_is_date: Option<bool>,
}

impl DatabaseUrl {
    fn blank(engine: Engine, database: String) -> Self {
        Self {
            engine,
            host: String::new(),
            port: if engine == Engine::Mysql { 3306 } else { 5432 },
            user: None,
            password: None,
            database,
            schema: None,
            tls: Tls::default(),
            connect_timeout: Duration::from_secs(20),
            read_timeout: None,
            zero_dates: ZeroDates::default(),
            session_variables: None,
            public_key_retrieval: true,
            tiny_int_is_bit: None,
            year_is_date: None,
        }
    }

    /// Applies URL parameters or driver properties. Where several speak of TLS, the strongest wins.
    pub fn set_parameters<'a>(&mut self, parameters: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        let mut asked_tls: Option<TlsMode> = None;
        for (name, value) in parameters {
            asked_tls = asked_tls.max(self.set_parameter(name, value)?);
        }
        if let Some(mode) = asked_tls {
            self.tls.mode = if self.tls.mode > TlsMode::Preferred { self.tls.mode.max(mode) } else { mode };
        }
        // As in both databases' own clients, naming an authority means checking against it.
        if self.tls.root_certificate.is_some() && self.tls.mode != TlsMode::Disabled {
            self.tls.mode = self.tls.mode.max(TlsMode::VerifyCa);
        }
        Ok(())
    }

    fn set_parameter(&mut self, name: &str, value: &str) -> Result<Option<TlsMode>> {
        let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        let bad = |allowed: &str| {
            Error::invalid(format!("the URL parameter {name} can't be {value:?}")).with_fix(format!("use {allowed}"))
        };
        let flag = || match fold(value).as_str() {
            "true" | "1" | "yes" | "" => Ok(true),
            "false" | "0" | "no" => Ok(false),
            _ => Err(bad("true or false")),
        };
        // Connector/J counts milliseconds; libpq, the mysql client and PostgreSQL's JDBC driver count seconds.
        let in_milliseconds = self.engine == Engine::Mysql && !name.contains(['_', '-']);
        let timeout = || {
            let count: u64 = value.parse().map_err(|_| bad("a whole number"))?;
            let unit = if in_milliseconds { Duration::from_millis } else { Duration::from_secs };
            Ok::<_, Error>((count > 0).then(|| unit(count)))
        };
        match fold(name).as_str() {
            "user" => self.user = Some(value.to_owned()),
            "password" => self.password = Some(Secret::new(value)),
            "sslmode" => {
                return Ok(Some(match fold(value).as_str() {
                    "disable" | "disabled" => TlsMode::Disabled,
                    "allow" | "prefer" | "preferred" => TlsMode::Preferred,
                    "require" | "required" | "trust" => TlsMode::Required,
                    "verifyca" => TlsMode::VerifyCa,
                    "verifyfull" | "verifyidentity" => TlsMode::VerifyIdentity,
                    _ => return Err(bad("disable, prefer, require, verify-ca or verify-full")),
                }));
            }
            "ssl" => return Ok(Some(if flag()? { TlsMode::VerifyIdentity } else { TlsMode::Disabled })),
            "usessl" => return Ok(Some(if flag()? { TlsMode::Required } else { TlsMode::Disabled })),
            "requiressl" => return Ok(flag()?.then_some(TlsMode::Required)),
            "verifyservercertificate" => return Ok(flag()?.then_some(TlsMode::VerifyCa)),
            "sslrootcert" | "sslca" => self.tls.root_certificate = Some(value.into()),
            "sslcert" => self.tls.client_certificate = Some(value.into()),
            "sslkey" => self.tls.client_key = Some(value.into()),
            "connecttimeout" | "logintimeout" => self.connect_timeout = timeout()?.unwrap_or(self.connect_timeout),
            "sockettimeout" => self.read_timeout = timeout()?,
            "currentschema" | "schema" if self.engine == Engine::Postgres => self.schema = Some(value.to_owned()),
            "sessionvariables" if self.engine != Engine::Sqlite => self.session_variables = Some(value.to_owned()),
            "allowpublickeyretrieval" => self.public_key_retrieval = flag()?,
            "tinyint1isbit" => self.tiny_int_is_bit = Some(flag()?),
            "yearisdatetype" => self.year_is_date = Some(flag()?),
            "zerodatetimebehavior" => {
                self.zero_dates = match fold(value).as_str() {
                    "converttonull" => ZeroDates::Null,
                    "round" => ZeroDates::Round,
                    "exception" => ZeroDates::Stop,
                    _ => return Err(bad("convertToNull, round or exception")),
                }
            }
            folded if WITHOUT_EFFECT.contains(&folded) => {}
            _ => {
                let fix = match closest_name(name, SETTINGS.iter().copied()) {
                    Some(close) => format!("did you mean {close}?"),
                    None => format!("remove it; karez knows {}", SETTINGS.join(", ")),
                };
                return Err(Error::invalid(format!("the URL parameter {name:?} is not supported")).with_fix(fix));
            }
        }
        Ok(None)
    }
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    /// No error repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let bad = |problem: &str| Error::invalid(format!("the database URL {problem}")).with_fix(FORMS);
        let text = text.trim();
        let text = text.strip_prefix("jdbc:").unwrap_or(text);
        let (scheme, rest) = text.split_once(':').ok_or_else(|| bad("has no scheme"))?;
        let engine = match scheme.to_lowercase().as_str() {
            "mysql" | "mariadb" => Engine::Mysql,
            "postgres" | "postgresql" => Engine::Postgres,
            "sqlite" => {
                return match rest.strip_prefix("//").unwrap_or(rest) {
                    "" => Err(bad("names no file")),
                    path => Ok(Self::blank(Engine::Sqlite, path.to_owned())),
                };
            }
            _ if rest.starts_with("//") || matches!(scheme, "oracle" | "jtds" | "hsqldb") => {
                return Err(bad(&format!("has the scheme {scheme:?}, which is not supported")));
            }
            _ => return Err(bad("has no scheme")),
        };
        let url = url::Url::parse(text).map_err(|error| bad(&format!("can't be read ({error})")))?;
        // An unescaped / ? or # in a password moves the rest of it into the parts that we print.
        let stray_at = url.path().contains('@')
            || url.query().is_some_and(|query| {
                query.split('&').any(|pair| pair.split('=').next().is_some_and(|name| name.contains('@')))
            });
        if stray_at || url.fragment().is_some() {
            return Err(bad("has an @ or # after its host"));
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut parsed = Self::blank(engine, decode(url.path().trim_start_matches('/')));
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or_else(|| bad("names no host"))?;
        parsed.host = decode(host.trim_matches(['[', ']']));
        parsed.port = url.port().unwrap_or(parsed.port);
        parsed.user = Some(decode(url.username())).filter(|user| !user.is_empty());
        parsed.password = url.password().map(|password| Secret::new(decode(password)));
        let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let pairs: Vec<(String, String)> = pairs
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .map(|(name, value)| (decode(name), decode(value)))
            .collect();
        parsed.set_parameters(pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())))?;
        Ok(parsed)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, host, port, database, .. } = self;
        match engine {
            Engine::Sqlite => write!(f, "sqlite:{database}"),
            _ if host.contains(':') => write!(f, "{engine}://[{host}]:{port}/{database}"),
            _ => write!(f, "{engine}://{host}:{port}/{database}"),
        }
    }
}
