//! `karez demo`: real commands on a made-up news site.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Args;
use karez_core::{Context as _, Error, Result};
use serde_json::json;

use crate::context::Context;

const DATABASE: &str = "news.db";

#[derive(Args)]
pub struct Demo {
    /// An empty or new folder to work in [default: a new one among the temporary files]
    folder: Option<PathBuf>,
    /// End with the scheduler and the web pages running
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, require_equals = true, default_missing_value = "127.0.0.1:8470")]
    serve: Option<String>,
}

enum Step {
    Karez(&'static str),
    /// SQL on the source.
    Source(&'static str),
    Project(&'static str),
}

const TOUR: &[(&str, Step)] = &[
    ("Make the site's database: 8 channels, 5,000 users and 100,000 articles", Step::Source(include_str!("demo.sql"))),
    ("See what an import would do", Step::Karez("import sqlite:news.db articles --to ods.articles --dry-run")),
    (
        "Take today's copy of two tables; a rerun replaces that day and no other",
        Step::Karez("import sqlite:news.db users channels --to 'ods.{table}' --partition ds=20270101"),
    ),
    (
        "Import the articles, with a partition for each day",
        Step::Karez(
            "import sqlite:news.db articles --to ods.articles --partition-by 'day=date(created_at)' --cursor updated_at",
        ),
    ),
    ("Look at the result", Step::Karez("table list")),
    ("", Step::Karez("table show ods.articles")),
    (
        "The site goes on",
        Step::Source("UPDATE articles SET views = views + 1, updated_at = datetime('now') WHERE id % 1000 = 0"),
    ),
    (
        "The same command now merges just the changes",
        Step::Karez(
            "import sqlite:news.db articles --to ods.articles --partition-by 'day=date(created_at)' --cursor updated_at",
        ),
    ),
    ("No cursor can see a delete", Step::Source("DELETE FROM articles WHERE id IN (7, 8)")),
    (
        "So compare every value, and mend what differs",
        Step::Karez("verify sqlite:news.db articles --to ods.articles --repair"),
    ),
    (
        "Ask a question in Hive SQL",
        Step::Karez(
            "sql -e 'SELECT substr(day, 1, 7) month, count(*) articles, sum(views) views FROM ods.articles GROUP BY 1 ORDER BY 1 DESC LIMIT 3'",
        ),
    ),
    ("Every version is kept", Step::Karez("table history ods.articles")),
    ("A nightly workflow: take the day's articles, then sum them up", Step::Project(include_str!("demo.yaml"))),
    ("Run it for a week of past dates", Step::Karez("backfill nightly --from 2026-12-25 --to 2026-12-31 --parallel 3")),
    ("", Step::Karez("sql -e 'SELECT ds, sum(views) AS views FROM daily.views GROUP BY ds ORDER BY ds'")),
    ("Send the result back to the site", Step::Karez("export daily.views sqlite:news.db --to daily_views --create")),
];

impl Demo {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        if context.named_warehouse.is_some() {
            context.console.note("the demo makes a warehouse of its own, and leaves yours alone");
        }
        let folder = match self.folder {
            Some(folder) => std::path::absolute(folder)?,
            None => tempfile::Builder::new().prefix("karez-demo-").tempdir()?.keep(),
        };
        std::fs::create_dir_all(&folder).at(|| folder.display())?;
        if folder.read_dir()?.next().is_some() {
            return Err(
                Error::invalid(format!("{} is not empty", folder.display())).with_fix("name a new folder, or none")
            );
        }
        let warehouse = folder.join("warehouse");
        let say = |text: String| {
            if context.console.json { context.console.note(&text) } else { context.console.result(&(), || &text) }
        };
        say(format!("$ cd {}\n$ export KAREZ_WAREHOUSE={}", folder.display(), warehouse.display()));
        for (purpose, step) in TOUR {
            if !purpose.is_empty() {
                say(format!("\n# {purpose}"));
            }
            match step {
                Step::Source(sql) => {
                    if !sql.contains('\n') {
                        say(format!("$ sqlite3 {DATABASE} \"{sql}\""));
                    }
                    rusqlite::Connection::open(folder.join(DATABASE))
                        .and_then(|source| source.execute_batch(sql))
                        .map_err(Error::storage)?;
                }
                Step::Project(text) => {
                    say(format!("$ cat karez.yaml\n{}", text.trim_end()));
                    std::fs::write(folder.join("karez.yaml"), text)?;
                }
                Step::Karez(line) => {
                    say(format!("$ karez {line}"));
                    let mut command = Command::new(std::env::current_exe()?);
                    command
                        .args(shlex::split(line).unwrap_or_default())
                        .current_dir(&folder)
                        .env_remove("KAREZ_PROJECT")
                        .env("KAREZ_WAREHOUSE", &warehouse);
                    let output = command.output()?;
                    say(String::from_utf8_lossy(&output.stdout).trim_end().to_owned());
                    if !output.status.success() {
                        return Err(
                            Error::internal(String::from_utf8_lossy(&output.stderr)).at(format_args!("karez {line}"))
                        );
                    }
                }
            }
        }
        let closing =
            || format!("\nThe tables are plain Delta folders in {}. Next: karez import --help", warehouse.display());
        context.console.result(&json!({ "folder": folder, "warehouse": warehouse }), closing);
        if let Some(address) = self.serve {
            say(format!("\n$ karez serve --listen {address}"));
            let mut serve = Command::new(std::env::current_exe()?);
            serve.args(["serve", "--listen", &address]).current_dir(&folder).env("KAREZ_WAREHOUSE", &warehouse);
            return Err(std::os::unix::process::CommandExt::exec(serve.env("KAREZ_PROJECT", &folder)).into());
        }
        Ok(ExitCode::SUCCESS)
    }
}
