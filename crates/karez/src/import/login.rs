//! A database's URL, and the password that goes with it.

use std::path::PathBuf;

use clap::Args;
use karez_core::{Context, DatabaseUrl, Engine, Error, Result, Secret};

#[derive(Args, Default)]
#[command(next_help_heading = "Login")]
pub struct LoginOptions {
    /// Read the password from this file [default: the URL's, else KAREZ_PASSWORD, MYSQL_PWD or PGPASSWORD]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Ask for the password
    #[arg(long, short = 'P', conflicts_with = "password_file")]
    password_prompt: bool,
}

impl LoginOptions {
    pub fn url(&self, text: &str) -> Result<DatabaseUrl> {
        let mut url = resolve_url(text)?;
        if let Some(path) = &self.password_file {
            let text = std::fs::read_to_string(path).at(|| format!("--password-file {}", path.display()))?;
            url.password = Some(Secret::new(text.trim_start_matches('\u{FEFF}').lines().next().unwrap_or_default()));
        } else if self.password_prompt {
            let typed = rpassword::prompt_password(format!("Password for {url}: "));
            url.password = Some(Secret::new(typed.at(|| "can't ask for the password without a terminal")?));
        }
        Ok(url)
    }
}

/// A URL, or `env:NAME` for the one in that variable. Without a password of its own it takes the environment's.
pub fn resolve_url(text: &str) -> Result<DatabaseUrl> {
    let mut url: DatabaseUrl = match text.strip_prefix("env:") {
        Some(name) => std::env::var(name)
            .map_err(|_| {
                Error::invalid(format!("the variable {name} is not set")).with_fix("set it to the database's URL")
            })?
            .parse()
            .at(|| name)?,
        None => text.parse()?,
    };
    let variables = ["KAREZ_PASSWORD", if url.engine == Engine::Mysql { "MYSQL_PWD" } else { "PGPASSWORD" }];
    url.password = url.password.or_else(|| variables.iter().find_map(|name| std::env::var(name).ok()).map(Secret::new));
    Ok(url)
}
