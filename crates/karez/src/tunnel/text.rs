//! The text format that the options describe, and advice in terms of those options.

use jiff::tz::TimeZone;
use karez_core::{Error, Quote, Result, Spelling, TextFormat};
use karez_formats::text::{Clash, Fault};
use karez_server::sessions::machine_zone;
use karez_tunnel::wire::parse_zone;

use super::options::{Options, Verb};

pub const CHARSET_FIX: &str = "name the charset that the file is saved in, such as -c gbk";

pub fn format(options: &Options) -> Result<TextFormat> {
    let preset = TextFormat::tunnel();
    let delimiter = |short, default| options.text(short).map_or(default, unescape);
    let (field_delimiter, record_delimiter) =
        (delimiter("fd", preset.field_delimiter.clone()), delimiter("rd", preset.record_delimiter.clone()));
    if field_delimiter.is_empty() || record_delimiter.is_empty() || field_delimiter.contains(&record_delimiter) {
        return Err(Error::invalid("-fd and -rd can't be empty, and -fd can't contain -rd"));
    }
    let header_lines =
        options.number("h").and_then(|lines| u32::try_from(lines).ok()).unwrap_or(options.is_on("h").into());
    if options.verb == Verb::Download && header_lines > 1 {
        return Err(Error::invalid("a download has one header line").with_fix("write -h true"));
    }
    Ok(TextFormat {
        field_delimiter,
        record_delimiter,
        header_lines,
        quote: options.is_on("cf").then_some(Quote::CSV),
        null_marker: options.text("ni").unwrap_or_default().to_owned(),
        // Who spells out the default knows that empty strings will read back as NULL.
        allow_null_lookalikes: options.text("ni") == Some("") && !options.is_on("cf"),
        spelling: if options.is_on("e") { Spelling::Exponential } else { Spelling::Plain },
        // The vendor's default pattern, spelled out, still takes fractions in; karez also keeps them going out.
        time_pattern: options.text("dfp").filter(|pattern| *pattern != "yyyy-MM-dd HH:mm:ss").map(Into::into),
        time_zone: Some(options.text("tz").map_or_else(machine_zone, Into::into)),
        charset: options.text("c").filter(|name| !name.eq_ignore_ascii_case("ignore")).map(Into::into),
        allow_ragged_records: options.is_off("ss"),
        ..preset
    })
}

/// The file's zone and the project's, if DATETIME values must be shifted between them. Only `-tz` asks for that.
pub fn zones(options: &Options, project_zone: Option<&str>) -> Result<Option<(TimeZone, TimeZone)>> {
    let Some(named) = options.text("tz") else { return Ok(None) };
    let (file, project) = (parse_zone(named)?, parse_zone(project_zone.unwrap_or("UTC"))?);
    Ok((file != project).then_some((file, project)))
}

/// Other backslashes stand for themselves.
fn unescape(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let code = || char::from_u32(u32::from_str_radix(after.get(1..5)?, 16).ok()?);
        let (character, length) = match after.chars().next() {
            Some('t') => ('\t', 1),
            Some('r') => ('\r', 1),
            Some('n') => ('\n', 1),
            Some('u') => code().map_or(('\\', 0), |character| (character, 5)),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(character);
        rest = &after[length..];
    }
    plain + rest
}

/// A delimiter as it is typed after `-fd`.
pub fn quoted(delimiter: &str) -> String {
    let spell = |character: char| match character {
        '\t' | '\r' | '\n' => character.escape_default().to_string(),
        _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("'{}'", delimiter.chars().map(spell).collect::<String>())
}

pub fn with_own_fix(error: Error) -> Error {
    let fix = match (Clash::of(&error), error.fix.as_deref()) {
        (Some(Clash::NullMarker), _) => {
            r"add -cf true, or a null marker such as -ni '\N'; -ni '' lets empty strings pass as NULL"
        }
        (Some(Clash::Charset), _) => "leave out -c, or use -c gb18030",
        (Some(_), _) => "add -cf true to quote such values, or choose other delimiters with -fd and -rd",
        (None, Some(Fault::CHARSET_FIX)) => CHARSET_FIX,
        (None, Some(Fault::TIME_FIX)) => {
            "write it as 2027-01-31 08:30:00, or give the file's pattern, such as -dfp 'dd/MM/yyyy HH:mm'"
        }
        _ => return error,
    };
    error.with_fix(fix)
}
