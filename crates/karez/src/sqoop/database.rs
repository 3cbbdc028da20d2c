//! The login, and the tools that only talk to the database.

use arrow::datatypes::{DataType, Schema};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use karez_core::{Context, DatabaseUrl, Engine, Error, Result, Secret};
use karez_db::{Answer, Connection, connect};
use karez_formats::text::find_zone;
use karez_sqoop::{Tool, database_url};

use super::Call;
use crate::import::login::resolve_url;

const CELL_WIDTH: usize = 20;
const SECONDS_A_DAY: i64 = 86_400;

pub fn url(call: &Call) -> Result<DatabaseUrl> {
    let mut url = database_url(&call.arguments, resolve_url(call.arguments.require("connect")?)?)?;
    if call.arguments.has("P") {
        let typed =
            rpassword::prompt_password("Enter password: ").at(|| "can't ask for the password without a terminal");
        url.password =
            Some(Secret::new(typed.map_err(|error| error.with_fix("use --password-file, or set KAREZ_PASSWORD"))?));
    }
    Ok(url)
}

pub fn list(call: &Call, tool: Tool) -> Result<()> {
    let mut connection = connect(&url(call)?)?;
    let names = if tool == Tool::ListDatabases { connection.databases() } else { connection.tables() }?;
    call.log.console.result(&names, || names.join("\n"));
    Ok(())
}

pub fn eval(call: &Call) -> Result<()> {
    let sql = call.arguments.require("query")?;
    let Answer { columns, rows, affected, .. } = connect(&url(call)?)?.run(sql)?;
    if columns.is_empty() {
        call.log.info(format_args!("{affected} row(s) updated."));
        call.log.json(&serde_json::json!({ "updated": affected }));
        return Ok(());
    }
    call.log.console.result(&serde_json::json!({ "columns": columns, "rows": rows }), || {
        let line = |cells: &mut dyn Iterator<Item = &str>| {
            cells.fold("| ".to_owned(), |line, cell| format!("{line}{cell:<CELL_WIDTH$} | "))
        };
        let rule = "-".repeat(1 + (CELL_WIDTH + 3) * columns.len());
        let header = line(&mut columns.iter().map(String::as_str));
        let body: String = rows
            .iter()
            .map(|row| line(&mut row.iter().map(|cell| cell.as_deref().unwrap_or("(null)"))) + "\n")
            .collect();
        format!("{rule}\n{header}\n{rule}\n{body}{rule}")
    });
    Ok(())
}

pub fn has_instants(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, Some(_))))
}

/// The zone in which the server shows instants, as Sqoop's text does.
pub fn session_zone(connection: &mut dyn Connection) -> Result<Option<String>> {
    let (name, offset_at): (&str, fn(i64) -> String) = match connection.engine() {
        Engine::Sqlite => return Ok(None),
        Engine::Mysql => ("SELECT @@session.time_zone", |time| {
            format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({time})) - {time}")
        }),
        Engine::Postgres => ("SHOW TimeZone", |time| format!("extract(timezone FROM to_timestamp({time}))::int")),
    };
    let named = connection.value(name)?.unwrap_or_default();
    // MySQL mostly answers SYSTEM, and an abbreviation such as CST names several zones. So a zone must also show the
    // server's offsets: once a quarter since 1970, and once a week in the last two years.
    let now = Timestamp::now().as_second().min(i32::MAX.into());
    let quarterly = (SECONDS_A_DAY..now).step_by(91 * SECONDS_A_DAY as usize);
    let times: Vec<i64> = quarterly.chain((0..104).map(|weeks| now - weeks * 7 * SECONDS_A_DAY)).collect();
    let answer = connection
        .run(&format!("SELECT {}", times.iter().map(|&time| offset_at(time)).collect::<Vec<_>>().join(", ")))?;
    let offsets: Vec<Option<i32>> = answer.rows.iter().flatten().map(|offset| offset.as_ref()?.parse().ok()).collect();
    let fits = |zone: TimeZone| {
        times
            .iter()
            .map(|&time| Some(zone.to_offset(Timestamp::from_second(time).ok()?).seconds()))
            .eq(offsets.iter().copied())
    };
    let fixed = offsets.first().copied().flatten().map(|seconds| match seconds {
        0 => "UTC".to_owned(),
        _ => {
            format!("{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, seconds.abs() / 3600, seconds.abs() / 60 % 60)
        }
    });
    let likely = [Some(named), fixed, TimeZone::system().iana_name().map(str::to_owned)].into_iter().flatten();
    let all = std::iter::once_with(|| jiff::tz::db().available().map(|name| name.to_string())).flatten();
    likely.chain(all).find(|name| find_zone(name).is_ok_and(fits)).map(Some).ok_or_else(|| {
        Error::invalid("the server's time zone matches none that this machine knows")
            .with_fix("name it with -D user.timezone=ZONE")
    })
}
