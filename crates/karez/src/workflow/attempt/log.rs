//! An attempt's log, which never shows a secret.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::tz::TimeZone;
use karez_core::DatabaseUrl;
use karez_scheduler::Moment;

const PASSWORD_VARIABLES: [&str; 3] = ["KAREZ_PASSWORD", "MYSQL_PWD", "PGPASSWORD"];
const MOST_OUTPUT: usize = 64 << 20;

pub struct Log {
    /// The longest first, so that a URL goes as a whole before its password does.
    secrets: Vec<String>,
    zone: TimeZone,
    output: AtomicUsize,
}

impl Log {
    pub fn new(variables: &[String], zone: TimeZone) -> Self {
        let mut secrets = Vec::new();
        for value in
            variables.iter().map(String::as_str).chain(PASSWORD_VARIABLES).filter_map(|name| std::env::var(name).ok())
        {
            match value.parse::<DatabaseUrl>().map(|url| url.password) {
                Ok(None) => continue,
                Ok(Some(password)) => secrets.push(password.expose().to_owned()),
                Err(_) => {}
            }
            secrets.extend(value.lines().map(str::to_owned));
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets, zone, output: AtomicUsize::new(0) }
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }

    pub fn line(&self, text: impl Display) {
        let line =
            format!("{} {}\n", Moment::now().zoned(&self.zone).strftime("%H:%M:%S"), self.redact(&text.to_string()));
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    /// A line of a command's or a query's output, of which there is a limit.
    pub fn output(&self, text: &str) {
        let before = self.output.fetch_add(text.len() + 10, Ordering::Relaxed);
        match before + text.len() + 10 {
            ..MOST_OUTPUT => self.line(text),
            _ if before < MOST_OUTPUT => self.line("(the output passed 64 MiB; the rest is left out)"),
            _ => {}
        }
    }

    /// How many bytes of an unfinished line may be the start of a secret.
    pub fn longest_secret(&self) -> usize {
        self.secrets.first().map_or(0, String::len)
    }
}
