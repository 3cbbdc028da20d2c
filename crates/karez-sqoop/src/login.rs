//! `--connect` and the flags that go with it.

use karez_core::{Context, DatabaseUrl, Engine, Error, Result, Secret};

use crate::Arguments;

fn read(arguments: &Arguments, flag: &str) -> Result<Option<String>> {
    let text = |path: std::path::PathBuf| std::fs::read_to_string(&path).at(|| format!("--{flag} {}", path.display()));
    Ok(arguments.path(flag)?.map(text).transpose()?.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
}

/// Completes the URL of `--connect`, but for a password that must be asked for.
pub fn database_url(arguments: &Arguments, mut url: DatabaseUrl) -> Result<DatabaseUrl> {
    if let Some(text) = read(arguments, "connection-param-file")? {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '!']));
        let pairs = lines.map(|line| line.split_once(['=', ':']).unwrap_or((line, "")));
        url.set_parameters(pairs.map(|(name, value)| (name.trim(), value.trim()))).at(|| "--connection-param-file")?;
    }
    arguments.one_of(&["password", "P", "password-file"])?;
    // Sqoop would send the file's last line break too, which no one wants.
    let from_file = read(arguments, "password-file")?.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
    url.password = from_file.or(arguments.get("password").map(str::to_owned)).map(Secret::new).or(url.password);
    url.user = arguments.get("username").map(str::to_owned).or(url.user);
    let mut rest = arguments.rest.iter().map(String::as_str);
    while let Some(word) = rest.next() {
        let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        match (name.trim_start_matches('-'), url.engine) {
            ("schema", Engine::Postgres) => {
                let schema = attached.or_else(|| rest.next()).ok_or_else(|| Error::invalid("--schema needs a name"))?;
                url.schema = Some(schema.to_owned());
            }
            // Options of mysqldump that change neither the rows nor their text.
            (
                "default-character-set" | "single-transaction" | "quick" | "lock-tables" | "skip-lock-tables",
                Engine::Mysql,
            ) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "the connector argument {name} is not supported for {}",
                    url.engine
                ))
                .with_fix("after a lone --, only PostgreSQL's --schema has an effect"));
            }
        }
    }
    Ok(url)
}

/// The arguments that may be stored, and whether a password was taken out.
pub fn without_password(mut arguments: Arguments) -> (Arguments, bool) {
    let before = arguments.flags.clone();
    arguments.flags.retain(|(name, _)| name != "password");
    for (_, url) in arguments.flags.iter_mut().filter(|(name, _)| name == "connect") {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let is_secret =
            |pair: &str| pair.to_lowercase().split('=').next().is_some_and(|name| name.contains("password"));
        let kept: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty() && !is_secret(pair)).collect();
        let address = match address.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)))
        {
            Some((scheme, (login, host))) => {
                format!("{scheme}://{}@{host}", login.split(':').next().unwrap_or_default())
            }
            None => address.to_owned(),
        };
        *url = if kept.is_empty() { address } else { format!("{address}?{}", kept.join("&")) };
    }
    let had_password = before != arguments.flags;
    arguments
        .properties
        .retain(|(name, _)| !["password", "secret", ".key"].iter().any(|word| name.to_lowercase().contains(word)));
    (arguments, had_password)
}
